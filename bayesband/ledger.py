"""The record of a live bandit: a row for each decision and each observation."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesband.agent import NOTES, observed_notes
from bayesband.arrays import Array, Rows
from bayesband.errors import DataError
from bayesband.model import ARM, TIME
from bayesband.model.columns import Column
from bayesband.model.schema import Schema


class Decision(NamedTuple):
    """An arm to play. Give the decision, or its id, to `Bandit.update` with the outcome."""

    id: int
    arm: Any


class Ledger:
    """A row's id is its position. Rows are kept as bytes, each followed by its notes.

    Single rows are worked on at the `desk`, whose views are made once: making them anew would take as long as a
    simple policy does. Nothing there counts until it is filed.
    """

    at_desk: Any
    """The decision that was just made, while the desk still holds it as it was filed. Otherwise None."""

    def __init__(self, schema: Schema, history: Rows) -> None:
        self.schema, self._dtype = schema, np.dtype([("row", schema.dtype), ("notes", NOTES)])
        self._bytes, self._width = bytearray(), self._dtype.itemsize
        self.size = 0
        self.now = 0
        """The position of the latest time in any row."""
        self.pending: dict[int, tuple[Column, ...]] = {}
        """For each decision without an outcome, the columns that are still to come."""
        self._clear_desk()
        self.extend(history, observed_notes(history, 1))

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a view would no longer be one."""
        return {name: value for name, value in vars(self).items() if "desk" not in name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._clear_desk()

    def file_new(self, awaited: tuple[Column, ...]) -> int:
        """Keep the decision at the desk, and return its id."""
        key = self.size
        self._bytes[key * self._width :] = self._desk
        self.pending[key], self.size = awaited, key + 1
        if self.schema.time:
            self.now = max(self.now, self.desk[TIME].item())
        return key

    def fetch(self, decision: Decision | int) -> int:
        """Bring a decision to the desk, and return its id."""
        key, label = decision if isinstance(decision, Decision) else (decision, _ANY)
        if type(key) is not int and not isinstance(key, np.integer):
            raise DataError(
                f"Expected a decision from choose(), or its id, not {decision!r}. For other rows, use observe()."
            )
        if not 0 <= key < self.size:
            raise DataError(f"There is no decision with id {key}. For rows from elsewhere, use observe().")
        self.at_desk = None
        self._desk[:] = self._bytes[key * self._width : (key + 1) * self._width]
        if label is not _ANY and self.schema.arm.positions.get(label) != self.desk_fields[ARM].item():
            raise DataError(f"{decision} was made by another bandit.")
        return key

    def file_outcome(self, key: int) -> None:
        """Keep the row at the desk as this decision, now complete."""
        self._bytes[key * self._width : (key + 1) * self._width] = self._desk
        del self.pending[key]

    def extend(self, rows: Rows, notes: Array, awaited: tuple[Column, ...] = ()) -> None:
        records, self.at_desk = np.empty(len(rows), self._dtype), None
        records["row"], records["notes"] = rows, notes
        self._bytes[self.size * self._width :] = records.tobytes()
        if awaited:
            self.pending |= dict.fromkeys(range(self.size, self.size + len(rows)), awaited)
        if self.schema.time:
            self.now = int(rows[TIME].max(initial=self.now))
        self.size += len(rows)

    @property
    def rows(self) -> Rows:
        return self._field("row")

    def completed(self, field: str = "row") -> Rows:
        """The rows that have their outcome, or their "notes"."""
        return np.delete(self._field(field), list(self.pending))

    def shares_its_round(self, key: int) -> bool:
        """For a decision. Those of one round are filed side by side."""
        beside = self._bytes[max(key - 1, 0) * self._width : min(key + 2, self.size) * self._width]
        steps = np.frombuffer(beside, self._dtype)["notes"]["step"]
        return bool((steps == steps[min(key, 1)]).sum() > 1)

    def round_of(self, key: int) -> Rows:
        """The rows that share a step with this one."""
        steps = self._field("notes")["step"]
        return self.rows[steps == steps[key]]

    def to_table(self) -> pd.DataFrame:
        table = self.schema.to_table(self.rows)
        for column in self.schema.columns.values():
            if waiting := [
                key for key, awaited in self.pending.items() if any(c.field == column.field for c in awaited)
            ]:
                table[column.headers] = table[column.headers].astype(float if column.levels is None else object)
                table.loc[waiting, column.headers] = np.nan
        table.insert(0, "id", np.arange(self.size), allow_duplicates=True)
        table.insert(
            table.shape[1],
            "pending",
            np.isin(np.arange(self.size), list(self.pending)),
            allow_duplicates=True,
        )
        return table

    def _field(self, name: str) -> Array:
        """From a copy: the bytes cannot grow while anything views them."""
        return np.ascontiguousarray(np.frombuffer(self._bytes[: self.size * self._width], self._dtype)[name])

    def _clear_desk(self) -> None:
        self._desk = bytearray(self._width)
        self.at_desk = None
        record = np.frombuffer(self._desk, self._dtype).reshape(1, 1)
        self.desk, self.desk_notes = record["row"], record["notes"]
        self.desk[:] = self.schema.blank(1)
        self.desk_fields = {column.field: self.desk[column.field] for column in self.schema.columns.values()}


_ANY = object()
