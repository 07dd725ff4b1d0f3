"""Signs of progress. They go to standard error, only where someone is watching, and leave nothing behind."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


def progress_bar(shown: bool) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True, disable=not shown)


class Notice:
    """A line that says what is taking time. It gains a dot for each step within that."""

    def __init__(self) -> None:
        self._depth = self._width = 0

    def show(self, text: str) -> None:
        self._depth += 1
        # A progress bar stands in for standard error while it is shown.
        is_watched = "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())
        if is_watched and not hasattr(sys.stderr, "rich_proxied_file") and self._width < 70:
            self._write("." if self._width else f"{text}...")

    def clear(self) -> None:
        self._depth -= 1
        if self._width and not self._depth:
            self._write(f"\r{' ' * self._width}\r")
            self._width = 0

    @contextmanager
    def __call__(self, text: str) -> Iterator[None]:
        self.show(text)
        try:
            yield
        finally:
            self.clear()

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
        self._width += len(text)


NOTICE = Notice()
