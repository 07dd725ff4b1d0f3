"""Signs of progress. They are shown only in a terminal or a notebook, and leave nothing behind."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from tqdm import tqdm


@contextmanager
def progress_bar(shown: bool, title: str, total: int) -> Iterator[tqdm]:
    """It takes the place of any notice."""
    from tqdm import tqdm

    screen, layout = _screen() if shown else None, "{desc}: {percentage:.0f}% |{bar:30}| {remaining} left"
    bar = tqdm(desc=title, total=total, file=screen, disable=not screen, leave=False, smoothing=0, bar_format=layout)
    with bar, NOTICE(""):
        yield bar


class Notice:
    """A line that says what is taking time, and gains a dot for each step within that. With no text it hides those."""

    def __init__(self) -> None:
        self._depth = self._width = 0

    def show(self, text: str) -> None:
        self._depth += 1
        if self._depth == 1 and text:
            self._write(f"{text}...")
        elif 0 < self._width < 70:
            self._write(".")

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
        if screen := _screen():
            print(text, end="", file=screen, flush=True)
            self._width += len(text)


def _screen() -> TextIO | None:
    """A notebook would colour standard error as a fault."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None


NOTICE = Notice()
