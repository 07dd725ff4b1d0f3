"""The record of an experiment: a row for each decision and each observation."""

import json
from collections.abc import Callable, Iterator
from time import time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesband.agent import NOTES
from bayesband.arrays import Array, Rows
from bayesband.errors import DataError
from bayesband.model import ARM, TIME
from bayesband.model.columns import Column
from bayesband.model.schema import Schema
from bayesband.storage.sources import Sources

type Awaited = tuple[Column, ...]
"""The columns of a row that are still to come."""

NOT_AN_ARM = "A number here is a decision's id, never an arm."
_ELSEWHERE = "For rows from elsewhere, use observe."
_PAGE = 2**14
"""About so many bytes of records are saved together."""


class Decision(NamedTuple):
    """An arm to play. Give the decision, or its id, to `update` with the outcome."""

    id: int
    arm: Any


class Ledger:
    """A row's id is its position. Records are kept as bytes, and a store's older ones are read only when needed.

    Single rows are worked on at the `desk`, whose views are made once: making them anew would take as long as a
    simple policy does. Nothing there counts until it is filed.
    """

    at_desk: Any
    """The decision that was just made, while the desk still holds it as it was filed. Otherwise None."""

    def __init__(self, schema: Schema) -> None:
        extras = [("propensity", float), ("at", float), ("stage", float)]
        self.schema, self.dtype = schema, np.dtype([("row", schema.dtype), ("notes", NOTES), *extras])
        self._bytes, self._width = bytearray(), self.dtype.itemsize
        self.size = self.pending = 0
        self._settled = 0
        """No earlier row is pending."""
        self.now = 0
        """The position of the latest time in any row."""
        self.sources: Sources = {}
        self._stages: list[Awaited] = [()]
        """A record's stage is the position here of what it awaits."""
        self._page, self._first, self._saved = max(1, _PAGE // self._width), 0, 0
        self._changed: set[int] = set()
        self._read: Callable[[int, int], bytes] | None = None
        self._clear_desk()

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a view would no longer be one."""
        return {name: value for name, value in vars(self).items() if "desk" not in name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._clear_desk()

    def file_new(self, awaited: Awaited, propensity: float) -> int:
        """Keep the decision at the desk, and return its id."""
        key, extras, stages = self.size, self._desk_extras, self._stages
        extras[0], extras[1] = propensity, time()
        extras[2] = len(stages) - 1 if stages[-1] is awaited else self._stage(awaited)
        self._bytes[(key - self._first) * self._width :] = self._desk
        self.size, self.pending = key + 1, self.pending + 1
        if self.schema.time:
            self.now = max(self.now, self.desk[TIME].item())
        return key

    def fetch(self, decision: Decision | int) -> int:
        """Bring a decision to the desk, and return its id."""
        key, label = decision if isinstance(decision, Decision) else (decision, _ANY)
        if type(key) is not int and not isinstance(key, np.integer):
            if isinstance(key, list | tuple | np.ndarray):
                raise DataError('Give one decision at a time, or use update_batch with a table that has a column "id".')
            raise DataError(f"Give the decision that you were handed, or its id, not {key!r}. {_ELSEWHERE}")
        if not 0 <= key < self.size:
            raise DataError(f"There is no decision with id {key}. {NOT_AN_ARM} {_ELSEWHERE}")
        self.at_desk, start = None, self._reach(key)
        self._desk[:] = self._bytes[start : start + self._width]
        if label is not _ANY and self.schema.arm.positions.get(label) != self.desk_fields[ARM].item():
            raise DataError(f"{decision} was made by another bandit.")
        return int(key)

    def awaited(self) -> Awaited:
        """By the row at the desk."""
        return self._stages[int(self._desk_extras[2])]

    def file_outcome(self, key: int) -> None:
        """Keep the row at the desk as this one, now complete."""
        start, was_pending = (key - self._first) * self._width, self._desk_extras[2] > 0
        self._desk_extras[2] = 0
        self._bytes[start : start + self._width] = self._desk
        self.pending -= was_pending
        if key < self._saved:
            self._changed.add(key // self._page)

    def file_outcomes(self, keys: Array, rows: Rows) -> None:
        """For several pending decisions."""
        self._reach(int(keys.min()))
        records, self.at_desk = np.frombuffer(self._bytes, self.dtype), None
        records["row"][keys - self._first], records["stage"][keys - self._first] = rows, 0
        self.pending -= len(keys)
        self._changed.update(np.unique(keys[keys < self._saved] // self._page).tolist())

    def extend(self, rows: Rows, notes: Array, propensities: Any, awaited: Awaited = (), at: float = 0) -> None:
        records, self.at_desk = np.empty(len(rows), self.dtype), None
        records["row"], records["notes"], records["propensity"] = rows, notes, propensities
        records["at"], records["stage"] = at or time(), self._stage(awaited)
        self._bytes[(self.size - self._first) * self._width :] = records.tobytes()
        if self.schema.time:
            self.now = int(rows[TIME].max(initial=self.now))
        self.size, self.pending = self.size + len(rows), self.pending + len(rows) * bool(awaited)

    def records(self, start: int = 0, stop: int | None = None) -> Array:
        """A copy: the bytes cannot grow while anything views them."""
        first, count = self._reach(start), min(self.size, stop or self.size) - start
        return np.frombuffer(self._bytes[first : first + count * self._width], self.dtype)

    def waiting(self) -> tuple[Array, Array]:
        """The ids and the records of the pending decisions."""
        records = self.records(self._settled)
        places = np.flatnonzero(records["stage"])
        keys = self._settled + places
        self._settled = int(keys.min(initial=self.size))
        return keys, records[places]

    def pick(self, keys: Array) -> Array:
        """A copy of some records."""
        self._reach(int(keys.min(initial=self.size)))
        return np.frombuffer(self._bytes, self.dtype)[keys - self._first]

    @property
    def rows(self) -> Rows:
        return np.ascontiguousarray(self.records()["row"])

    def completed(self) -> Rows:
        """The rows that have their outcome."""
        records = self.records()
        return records["row"][records["stage"] == 0]

    def awaits(self, records: Array) -> dict[str, Array]:
        """For each field that any of these records await, a mask of those that do."""
        stages = {stage: self._stages[int(stage)] for stage in np.unique(records["stage"])}
        fields = {column.field for awaited in stages.values() for column in awaited}
        return {
            field: np.isin(
                records["stage"], [s for s, awaited in stages.items() if field in (c.field for c in awaited)]
            )
            for field in fields
        }

    def shares_its_round(self, key: int) -> bool:
        """For a decision. Those of one round are filed side by side."""
        steps = self.records(max(key - 1, 0), key + 2)["notes"]["step"]
        return bool((steps == steps[min(key, 1)]).sum() > 1)

    def round_of(self, key: int) -> Rows:
        """The rows that share a step with this one."""
        records = self.records(key)
        return records["row"][records["notes"]["step"] == records["notes"]["step"][0]]

    def to_table(self, records: Array, keys: Array, has_propensities: bool) -> pd.DataFrame:
        table = self.schema.to_table(records["row"])
        for field, waiting in self.awaits(records).items():
            [column] = self.schema.of_fields([field])
            table[column.headers] = table[column.headers].astype(float if column.levels is None else object)
            table.loc[waiting, column.headers] = np.nan
        table.insert(0, "id", keys)
        if has_propensities or not np.isnan(records["propensity"]).all():
            table["propensity"] = records["propensity"]
        return table.assign(pending=records["stage"] > 0)

    def freeze(self) -> tuple[str, Iterator[tuple[int, bytes]]]:
        """All but the records, and the pages of those that are new or changed. They count as saved once read."""

        def pages() -> Iterator[tuple[int, bytes]]:
            for page in sorted(self._changed.union(range(self._saved // self._page, -(-self.size // self._page)))):
                yield page, self.records(page * self._page, (page + 1) * self._page).tobytes()
            self._saved, self._changed = self.size, set()

        stages = [[column.name for column in awaited] for awaited in self._stages]
        self._settled = self._settled if self.pending else self.size
        return json.dumps([self.size, self.pending, self._settled, self.now, self.sources, stages]), pages()

    def thaw(self, frozen: str, read: Callable[[int, int], bytes]) -> None:
        """For an empty ledger."""
        self.size, self.pending, self._settled, self.now, self.sources, stages = json.loads(frozen)
        self._stages = [tuple(self.schema.columns[name] for name in names) for names in stages]
        page, rest = divmod(self.size, self._page)
        self._read, self._first, self._saved = read, self.size - rest, self.size
        self._bytes = bytearray(read(page, page + bool(rest)))

    def _reach(self, key: int) -> int:
        """Where a record starts in the bytes."""
        if key < self._first and self._read:
            page = int(key) // self._page
            self._bytes[:0], self._first = self._read(page, self._first // self._page), page * self._page
        return (key - self._first) * self._width

    def _stage(self, awaited: Awaited) -> int:
        if awaited not in self._stages:
            self._stages.append(awaited)
        return self._stages.index(awaited)

    def _clear_desk(self) -> None:
        self._desk = bytearray(self._width)
        self._desk_extras = memoryview(self._desk)[-24:].cast("d")
        self.at_desk = None
        record = np.frombuffer(self._desk, self.dtype).reshape(1, 1)
        self.desk, self.desk_notes = record["row"], record["notes"]
        self.desk[:] = self.schema.blank(1)
        self.desk_fields = {column.field: self.desk[column.field] for column in self.schema.columns.values()}


_ANY = object()
