"""Keeps an object in step with a store's log.

Every call first catches up with what other processes have logged. A call that changes anything does so under the
store's write lock, and logs it before it returns. So each process is in the state that one would be in that had made
all the calls itself.
"""

import re
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial, wraps
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesband.errors import DataError, SnapshotError, StoreError
from bayesband.randomness import RandomSeed, seed_sequence
from bayesband.storage import export
from bayesband.storage.database import Database, Entry, Store
from bayesband.storage.settings import Setup, differences, digest, plain_seed

_LEAST_WORK, _WORK_PER_SAVE = 0.06, 20
"""A snapshot is due once the calls since the last have taken so many seconds, and so many times as long as it took."""
_UNITS = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LARGEST_SNAPSHOT, _SECONDS_PER_BYTE = 9 * 10**8, 5e-9


class Snapshot(NamedTuple):
    state: bytes
    pages: Callable[[int, int], bytes]
    """Joins those in a range of numbers."""
    skipped: Iterator[Entry]
    """The entries that lead up to it, from the last that was applied."""


def reads[F: Callable[..., Any]](method: F) -> F:
    return _guarded(method, False)


def writes[F: Callable[..., Any]](method: F) -> F:
    return _guarded(method, True)


def _guarded(method: Any, writes: bool) -> Any:
    @wraps(method)
    def guarded(self: Kept, /, *arguments: Any, **keywords: Any) -> Any:
        with self._lock:
            if self._journal is None or self._journal.is_inside:
                return method(self, *arguments, **keywords)
            return self._journal.run(writes, partial(method, self, *arguments, **keywords))

    return guarded


class Kept(ABC):
    """An object that threads can share, and that a store can keep. Its methods are marked `reads` or `writes`."""

    KIND: ClassVar[str]
    _journal: Journal | None = None
    _lock: threading.RLock

    def _keep(self, store: Store | None, replay: bool, random_seed: RandomSeed) -> None:
        self._seed = seed_sequence(random_seed)
        if store is not None:
            self._journal = journal = Journal(Database(store), self)
            self._lock = journal.database.lock
            journal.open(replay)
        elif replay:
            raise ValueError("replay=True is for a store. Pass store= too.")
        else:
            self._lock = threading.RLock()
            self._configure([])
            self._begin()

    @reads
    def entries(self) -> pd.DataFrame:
        """The store's log, with a row for each row that an entry added or changed. Nothing in it is ever altered."""
        if self._journal is None:
            raise ValueError("Only a store keeps a log of entries. See history(), or pass store=.")
        return export.entries(self._journal.database)

    def close(self) -> None:
        """Let go of the store, until the next call. Once every process has, the store is a single file."""
        if self._journal:
            self._journal.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self._journal:
            raise TypeError(f"A {self.KIND} with a store cannot be copied. Open the store again in each process.")
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock = threading.RLock()

    def _configure(self, setups: list[Setup]) -> None:  # noqa: B027
        """Settle the settings, from the arguments and from any setups that the store has had, oldest first."""

    @abstractmethod
    def _describe(self) -> tuple[Setup, str]:
        """The settings, and a key for whatever else a snapshot depends on."""

    @abstractmethod
    def _clear(self) -> None:
        """Forget every entry."""

    @abstractmethod
    def _apply(self, entry: Entry, quietly: bool) -> None:
        """Repeat a logged call. `quietly`, only its record matters, since `_rebuild` will follow."""

    def _rebuild(self) -> None:  # noqa: B027
        """Learn everything afresh from the record."""

    def _is_spoilt(self) -> bool:
        """Whether a call that was refused has left some trace."""
        return False

    def _begin(self) -> None:
        """Start with no log."""
        self._clear()

    def _founding(self) -> Iterable[tuple[str, dict[str, Any]]]:
        """The entries that stand for what `_begin` recorded."""
        return ()

    def _freeze(self) -> tuple[bytes, Iterable[tuple[int, bytes]]]:
        """The state, and the pages that have changed since the last snapshot."""
        raise SnapshotError("replaying is quick")

    def _thaw(self, snapshot: Snapshot) -> None:
        raise SnapshotError("replaying is quick")


def moment_before(age: timedelta | str) -> float:
    """In seconds since 1970. A bare number, or a lone "m", could be meant in more than one unit."""
    if isinstance(age, str) and (
        found := re.fullmatch(r"([\d.]+) *(s|min|h|d|w)(?:econd|ute|our|ay|eek)?s?", age.strip().lower())
    ):
        age = timedelta(**{_UNITS[found[2]]: float(found[1])})
    if not isinstance(age, timedelta | np.timedelta64) or pd.Timedelta(age) < timedelta():
        raise ValueError(
            f"older_than is a timedelta, or a time with its unit such as 90s, 30min, 12h or 7d, not {age!r}."
        )
    return time.time() - pd.Timedelta(age).total_seconds()


class Journal:
    """Its methods need the database's lock."""

    def __init__(self, database: Database, owner: Kept) -> None:
        self.database, self._owner = database, weakref.proxy(owner)
        self.is_inside = False
        """Whether a call is running."""
        self._is_stale = True
        """Whether the owner may hold something that the log does not, and so must be restored."""
        self._trusts_snapshot, self._seen = True, 0
        self._work = self._cost = 0.0

    def open(self, replay: bool) -> None:
        database = self.database
        with database.lock:
            try:
                if database.is_new():
                    self._adopt([])
                    self._owner._begin()
                    database.create(self._found)
                self._transact(replay, self._set_up_again if replay else self._catch_up)
            except BaseException:
                database.close()
                raise

    def run[Result](self, writes: bool, call: Callable[[], Result]) -> Result:
        """As one transaction. The owner counts as stale until that has ended well, wherever Ctrl-C may fall."""
        is_clean = False

        def work() -> Result:
            nonlocal is_clean
            self._catch_up()
            seen, started, self._is_stale = self._seen, time.perf_counter(), True
            try:
                result = call()
            except ValueError:
                is_clean = self._seen == seen and not self._owner._is_spoilt()
                raise
            if self._seen > seen:
                self._work += time.perf_counter() - started
                self._save_if_due()
            return result

        try:
            result, is_clean = self._transact(writes, work), True
            return result
        finally:
            self._is_stale &= not is_clean

    def add(self, kind: str, data: dict[str, Any]) -> None:
        self._seen += 1
        self.database.append(self._seen, time.time(), kind, data)

    def add_setup(self, **notes: Any) -> None:
        """For an owner whose settings are no longer the store's."""
        self._describe()
        self.add("setup", self._setup | notes)
        self._work = np.inf

    def _transact[Result](self, writes: bool, work: Callable[[], Result]) -> Result:
        try:
            self.is_inside = True
            try:
                return self.database.transact(writes, work)
            except SnapshotError:  # from a damaged page
                self._trusts_snapshot, self._is_stale, self._work = False, True, np.inf
                return self.database.transact(writes, work)
        finally:
            self.is_inside = False

    def _found(self) -> None:
        if not self.database.head():
            for kind, data in self._owner._founding():
                self.add(kind, data)
            self.add_setup()
            self._is_stale = False
            self._save_if_due()

    def _set_up_again(self) -> None:
        self._adopt(setups := self.database.setups())
        if any(differences(setups[-1].data, self._setup)):
            self._seen, self._is_stale = self.database.head(), True
            self.add_setup()
        self._catch_up()
        self._save_if_due()

    def _adopt(self, setups: list[Entry]) -> None:
        owner = self._owner
        if setups:
            if (kind := setups[-1].data["kind"]) != owner.KIND:
                raise StoreError(f"{self.database.name} is the store of a bayesband {kind}, not of this {owner.KIND}.")
            entropy, key = setups[0].data["seed"]
            owner._seed = np.random.SeedSequence(entropy, spawn_key=key)
        owner._configure([setup.data for setup in setups])
        self._describe()

    def _describe(self) -> None:
        settings, key = self._owner._describe()
        seed = plain_seed(self._owner._seed)
        self._setup = {"kind": self._owner.KIND, "version": _release()[0], "seed": seed} | settings
        self._key = digest(_release()[1].encode(), key.encode())

    def _catch_up(self) -> None:
        database, head = self.database, self.database.head()
        if head == self._seen and not self._is_stale:
            return
        seen, self._is_stale = 0 if self._is_stale or head < self._seen else self._seen, True
        landmarks = database.last_landmarks(seen)
        if not seen and "setup" not in landmarks:
            raise StoreError(f"{database.name} is damaged: its log has no setup.")
        if "setup" in landmarks:
            self._adopt(setups := database.setups())
            if found := list(differences(setups[-1].data, self._setup)):
                raise StoreError(
                    f"{database.name} has another setup: {'; '.join(found)}. "
                    "To carry on under this one, open it with replay=True (on the command line, --replay)."
                )
            seen = 0
        seen, started = self._restore(seen, landmarks.get("setup", 0)), time.perf_counter()
        rebuilt = max(database.last_landmarks(seen).values(), default=0)
        for entry in database.entries(seen, head):
            try:
                if entry.kind != "setup":
                    self._owner._apply(entry, entry.seq <= rebuilt)
                if entry.seq == rebuilt:
                    self._owner._rebuild()
            except DataError as error:
                raise StoreError(f"{database.name} does not fit this setup, at entry {entry.seq}. {error}") from error
        self._seen, self._is_stale, self._work = head, False, self._work + time.perf_counter() - started

    def _restore(self, seen: int, least: int) -> int:
        """Take up a newer snapshot, whose pages have replaced those that the owner would read. Returns its place."""
        if not seen:
            self._owner._clear()
        if (found := self.database.snapshot(seen)) is None:
            return seen
        seq, key, state = found
        if key == self._key and seq >= least and self._trusts_snapshot:
            with suppress(SnapshotError):
                self._owner._thaw(Snapshot(state, self.database.pages, self.database.entries(seen, seq)))
                self._work, self._cost = 0.0, self._cost or len(state) * _SECONDS_PER_BYTE
                return seq
        self._owner._clear()
        return 0

    def _save_if_due(self) -> None:
        """Pages are written once or twice in all, so only the state counts towards the cost."""
        if self._work > max(_LEAST_WORK, _WORK_PER_SAVE * self._cost):
            started, self._work = time.perf_counter(), 0.0
            with suppress(SnapshotError):
                state, pages = self._owner._freeze()
                self._cost = time.perf_counter() - started + len(state) * _SECONDS_PER_BYTE
                if len(state) < _LARGEST_SNAPSHOT:
                    self.database.save_snapshot(self._seen, self._key, state, pages)
                    self._trusts_snapshot = True


@cache
def _release() -> tuple[str, str]:
    """Its version, and a digest of its code. A snapshot serves only the code that wrote it."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return version("bayesband"), digest(*(file.read_bytes() for file in files))
