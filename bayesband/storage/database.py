"""The SQLite file behind a store. docs/store-format.md describes it."""

import ctypes
import json
import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bayesband.errors import SnapshotError, StoreError

type Store = str | os.PathLike[str]

FORMAT = 1
_APPLICATION = int.from_bytes(b"bbnd")
_PATIENCE = 600
"""Seconds to wait for other processes. One may hold the store while it refits a model."""
_LANDMARKS = "kind IN ('setup', 'correct')"
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
    "CREATE TABLE log (seq INTEGER PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, data TEXT NOT NULL)",
    f"CREATE INDEX landmarks ON log (seq) WHERE {_LANDMARKS}",
    *(
        f"CREATE TRIGGER no_{change} BEFORE {change} ON log BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END"
        for change in ("update", "delete")
    ),
    "CREATE TABLE snapshot (seq INTEGER NOT NULL, key TEXT NOT NULL, state BLOB NOT NULL)",
    "CREATE TABLE pages (number INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, records BLOB NOT NULL)",
)
_CAUSES = {
    sqlite3.SQLITE_NOTADB: "is not a bayesband store",
    sqlite3.SQLITE_CORRUPT: "is damaged or cut short. Restore it from a copy",
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full",
    sqlite3.SQLITE_IOERR: "could not be read or written: the disk is full, over its quota or failing",
    sqlite3.SQLITE_READONLY: "or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check its permissions, and those of its folder",
    sqlite3.SQLITE_BUSY: f"has been locked by another process for {_PATIENCE} seconds",
}
_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":"), check_circular=False).encode


class Entry(NamedTuple):
    seq: int
    at: float
    """Seconds since 1970."""
    kind: str
    data: dict[str, Any]


class Database:
    """It connects when it is first used, and again after `close`. Threads must hold its `lock`."""

    def __init__(self, store: Store) -> None:
        if not isinstance(store, str | os.PathLike) or os.fspath(store) in ("", ":memory:"):
            raise StoreError(f'store is the path of a file, such as "experiment.db", not {store!r}.')
        self.name, self._path = os.fspath(store), Path(store).expanduser().resolve()
        self._text = os.fsencode(self._path)
        if self._path.is_dir():
            raise StoreError(f"{self.name} is a folder. A store is one file, such as experiment.db.")
        if not self._path.parent.is_dir():
            raise StoreError(f"There is no folder {Path(store).parent} for the store.")
        self.lock = threading.RLock()
        self._connections: list[sqlite3.Connection] = []
        self._inode: int | None = None
        weakref.finalize(self, _close, self._connections)
        _DATABASES.add(self)

    def is_new(self) -> bool:
        """Whether there is no file yet, or an empty one. Anything else must be a whole store that we can read."""
        beside = Path(f"{self._path}-wal")
        has_more, size = _size(beside) > 0, _size(self._path)
        if not size:
            # SQLite would delete the latest entries, which are in the file beside it.
            if has_more:
                raise self._error(f"is empty or gone, but {beside.name} is not. Restore the one or delete the other")
            return True
        is_new = not self._check()
        # SQLite reads a last page that is cut short as if it ended in zeros.
        if size % self._one("PRAGMA page_size") and not has_more:
            raise self._error(_CAUSES[sqlite3.SQLITE_NOTADB if is_new else sqlite3.SQLITE_CORRUPT])
        return is_new

    def transact[Result](self, writes: bool, work: Callable[[], Result]) -> Result:
        if self._inode is not None and self._inode != self._present_inode():
            raise self._error("was moved, replaced or deleted while it was open")
        if not self._connections:
            self._run("SELECT 1")
        # The connection's own exit rolls back, and is not Python code that Ctrl-C could cut short.
        with self._connections[0]:
            self._run("BEGIN IMMEDIATE" if writes else "BEGIN")
            result = work()
            self._run("COMMIT")
        return result

    def create(self, fill: Callable[[], None]) -> None:
        """Another process may be doing the same."""

        def work() -> None:
            for statement in () if self._check() else _SCHEMA:
                self._run(statement)
            fill()

        self._run("PRAGMA journal_mode = WAL")
        self.transact(True, work)

    def close(self) -> None:
        with self.lock:
            _close(self._connections)

    def head(self) -> int:
        return self._one("SELECT max(seq) FROM log") or 0

    def append(self, seq: int, at: float, kind: str, data: dict[str, Any]) -> None:
        self._run("INSERT INTO log VALUES (?, ?, ?, ?)", seq, at, kind, _encode(data))

    def entries(self, after: int, until: int) -> Iterator[Entry]:
        while after < until:
            found = self._run("SELECT * FROM log WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT 1000", after, until)
            for row in found or [(None,)]:
                if row[0] != (after := after + 1):
                    raise self._error(f"is damaged: entry {after} of its log is missing")
                yield self._entry(*row)

    def landmarks(self) -> list[Entry]:
        """The setups and corrections."""
        return [self._entry(*row) for row in self._run(f"SELECT * FROM log WHERE {_LANDMARKS} ORDER BY seq")]

    def setups(self) -> list[Entry]:
        found = self._run(f"SELECT * FROM log WHERE {_LANDMARKS} AND +kind = 'setup' ORDER BY seq")
        return [self._entry(*row) for row in found]

    def last_landmarks(self, after: int) -> dict[str, int]:
        """The last of each kind, where it comes after that entry."""
        return dict(self._run(f"SELECT kind, seq FROM log WHERE {_LANDMARKS} AND seq > ? ORDER BY seq", after))

    def snapshot(self, after: int) -> tuple[int, str, bytes] | None:
        return next(iter(self._run("SELECT * FROM snapshot WHERE seq > ?", after)), None)

    def save_snapshot(self, seq: int, key: str, state: bytes, pages: Iterable[tuple[int, bytes]]) -> None:
        self._run("DELETE FROM snapshot")
        self._run("INSERT INTO snapshot VALUES (?, ?, ?)", seq, key, state)
        for number, records in pages:
            self._run("REPLACE INTO pages VALUES (?, ?, ?)", number, zlib.crc32(records), records)

    def pages(self, first: int, stop: int) -> bytes:
        found = self._run("SELECT * FROM pages WHERE number >= ? AND number < ? ORDER BY number", first, stop)
        if sum(zlib.crc32(records) == checksum for _, checksum, records in found) != stop - first:
            raise SnapshotError("a page is damaged")
        return b"".join(records for *_, records in found)

    def _check(self) -> bool:
        """Whether it has any tables."""
        [(application, version, tables)] = self._run(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if (tables or application) and application != _APPLICATION:
            raise self._error("is another program's SQLite database, not a bayesband store")
        if version > FORMAT:
            raise self._error(f"has format {version}, and this bayesband reads up to {FORMAT}. Upgrade bayesband")
        return bool(tables)

    def _present_inode(self) -> int | None:
        try:
            return os.stat(self._text).st_ino
        except FileNotFoundError:
            return None

    def _entry(self, seq: int, at: float, kind: str, data: str) -> Entry:
        try:
            return Entry(seq, at, kind, json.loads(data))
        except ValueError:
            raise self._error(f"is damaged: entry {seq} of its log cannot be read") from None

    def _one(self, statement: str) -> Any:
        return self._run(statement)[0][0]

    def _run(self, statement: str, *values: Any) -> list[Any]:
        """Waits in short spells, so that Ctrl-C works and no process starves."""
        deadline = None
        while True:
            try:
                return (self._connections or self._connect())[0].execute(statement, values).fetchall()
            except sqlite3.Error as error:
                code, deadline = getattr(error, "sqlite_errorcode", 0) & 0xFF, deadline or time.monotonic() + _PATIENCE
                if code != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise self._error(_CAUSES.get(code, f"cannot be used: {error}")) from error
                time.sleep(1e-4)

    def _connect(self) -> list[sqlite3.Connection]:
        if self._path in _INHERITED:
            raise self._error("cannot be used by a process that was forked during one of its calls")
        connection = sqlite3.connect(self._path, timeout=0.003, isolation_level=None, check_same_thread=False)
        try:
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA trusted_schema = OFF")
        except BaseException:
            connection.close()
            raise
        self._connections.append(connection)
        self._inode = self._present_inode()
        return self._connections

    def _error(self, cause: str) -> StoreError:
        return StoreError(f"{self.name} {cause}. Nothing was changed.")


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _close(connections: list[sqlite3.Connection]) -> None:
    while connections:
        connections.pop().close()


def _before_fork() -> None:
    """A child that inherited a connection would believe that it held the parent's locks."""
    for database in list(_DATABASES):
        database.lock.acquire()
        _PAUSED.append(database)
        if not any(connection.in_transaction for connection in database._connections):
            database.close()


def _after_fork(is_child: bool) -> None:
    """A user's function may fork within a call. The child must then not touch the connection, even to close it."""
    while _PAUSED:
        database = _PAUSED.pop()
        if is_child and database._connections:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(database._connections.pop()))
            _INHERITED.add(database._path)
        database.lock.release()


_INHERITED: set[Path] = set()
_DATABASES: weakref.WeakSet[Database] = weakref.WeakSet()
_PAUSED: list[Database] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=partial(_after_fork, False), after_in_child=partial(_after_fork, True)
    )
