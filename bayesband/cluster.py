"""Runs calls on a Dask cluster. Only this module uses Dask, which is an extra."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

type Client = Any
"""A `distributed.Client`."""


class Cluster:
    """Leaving it cancels whatever has not finished. Dask repeats a call whose worker has died."""

    def __init__(self, client: Client) -> None:
        if not all(hasattr(client, name) for name in ("submit", "nthreads")):
            raise TypeError(f'client must be a Dask client, such as distributed.Client("tcp://..."), not {client!r}.')
        from distributed import as_completed

        self._client, self._finished = client, as_completed(loop=client.loop)
        self._running: dict[Any, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, RuntimeError):  # the scheduler may be gone
            self._client.cancel(list(self._running))

    def __len__(self) -> int:
        return len(self._running)

    @property
    def threads(self) -> int:
        return max(1, sum(self._client.nthreads().values()))

    def share(self, value: bytes) -> Any:
        """An argument for many calls. Unlike scattered data, it outlives the workers that hold it."""
        return self._client.submit(bytes, value, pure=False)

    def start(self, tag: Any, function: Callable[..., Any], *arguments: Any) -> None:
        future = self._client.submit(function, *arguments, pure=False)
        self._running[future] = tag
        self._finished.add(future)

    def next(self) -> tuple[Any, Callable[[], Any]]:
        """The tag of a call that has finished, and a function that returns its result or raises its error."""
        future = next(self._finished)
        return self._running.pop(future), future.result


@contextmanager
def connected(address: str | None) -> Iterator[Client]:
    """To a scheduler, or None without an address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("A scheduler needs Dask. In the clone, run: pip install '.[dask]'") from None
    with Client(address, timeout=10, set_as_default=False) as client:
        yield client
