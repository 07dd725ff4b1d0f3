"""What bandits and trials share: decisions that await their outcomes, and the log of both."""

import json
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesband.arrays import Array, Rows
from bayesband.cells import Cells, Codec
from bayesband.errors import DataError, ImpossibleRowError, StoreError, listing
from bayesband.frames import as_table
from bayesband.ledger import NOT_AN_ARM, Awaited, Decision, Ledger
from bayesband.model import BanditModel
from bayesband.model.columns import NUMBERS, Column
from bayesband.model.fingerprint import fingerprint
from bayesband.model.schema import Schema
from bayesband.storage.database import Entry
from bayesband.storage.export import with_since
from bayesband.storage.journal import Kept, moment_before, reads, writes
from bayesband.storage.settings import Setup, digest, label

type Context = Mapping[str, Any] | None

OWN_ROWS = "own rows"
_MOST_LOGGED = 3 * 10**7
"""Values in one entry. SQLite holds a gigabyte."""


class Experiment(Kept):
    arms: tuple[Any, ...]
    _model: BanditModel
    schema: Schema
    _ledger: Ledger
    _has_propensities = True

    def update(self, decision: Decision | int, outcome: Any, *, context: Context = None) -> None:
        """Learn a decision's outcome, in any order and after any delay.

        `outcome` is a value, or a dict by data name. Contexts that are known only now, such as an exposure, go in
        that dict or in `context`. Repeating an update does nothing; to change one, see `correct`.
        """
        with self._lock:  # as `writes` does, without its cost
            if self._journal and not self._journal.is_inside:
                self._journal.run(True, lambda: Experiment.update(self, decision, outcome, context=context))
                return
            ledger = self._ledger
            key = ledger.size - 1 if ledger.at_desk is decision is not None else ledger.fetch(decision)
            ledger.at_desk, columns = None, ledger.awaited()
            if not columns:
                self._check_repeat(decision, key, outcome, context)
                return
            if type(outcome) in NUMBERS and context is None and len(columns) == 1:
                ledger.desk_fields[columns[0].field][0, 0] = columns[0].parse_one(outcome)
            else:
                columns = self._fill(ledger.desk, outcome, context, columns)
            try:
                self._learn_desk()
            except ImpossibleRowError:
                raise DataError(f"Decision {key}, {self._model.explain_impossible(ledger.desk[0])}") from None
            ledger.file_outcome(key)
            if self._journal:
                self._journal.add("update", {"rows": self._codec.encode([key], ledger.desk[0], columns)})

    @writes
    def correct(self, decision: Decision | int, outcome: Any, *, context: Context = None, note: str = "") -> None:
        """Replace an outcome, and learn from all the rows afresh. A store keeps the old value, and the `note`."""
        ledger = self._ledger
        key = ledger.fetch(decision)
        if ledger.awaited():
            raise DataError(f"Decision {key} has no outcome to correct yet. Use update.")
        row = ledger.desk.copy()
        columns = self._fill(row, outcome, context, self.schema.outcomes)
        if np.array_equal(row, ledger.desk):
            return
        records = ledger.records()
        records["row"][key] = row[0, 0]
        self._start_over(records, "Decision {}")
        ledger.desk[:] = row
        ledger.file_outcome(key)
        self._log("correct", [key], row[0], columns, note=str(note))

    @writes
    def update_batch(self, table: Any) -> int:
        """Learn the outcomes in a table or a file, by its column "id", and return how many were new.

        A row without an outcome is skipped. A column "arm" must agree with the decisions. One bad row refuses them all.
        """
        table, outcomes = as_table(table, self.schema.layout() | {"id": float}), self.schema.outcomes
        if "id" not in table:
            raise DataError(f'The table needs a column "id", with each decision\'s. It has {listing(table)}.')
        headers = [name for column in outcomes for name in {column.name, *column.headers} if name in table]
        table = table[table[headers].notna().any(axis=1)] if headers else table
        schema, ledger = self.schema, self._ledger
        keys = Column("id", "id", np.dtype(np.int64), whole=True).parse(table["id"].to_numpy(), table.index).astype(int)
        if (unknown := (keys < 0) | (keys >= ledger.size)).any():
            raise DataError(f"Row {table.index[unknown][0]}: there is no decision with id {keys[unknown][0]}.")
        records = ledger.pick(keys)
        needed = schema.of_fields({*ledger.awaits(records), *(column.field for column in outcomes)})
        given, filled = schema.parse_table(table, [schema.arm, *needed], needed)
        rows, (_, firsts, groups) = self._completed(records, given), np.unique(keys, True, True)
        settled = rows[firsts[groups]]
        if censor := schema.marked_censor(table):
            given[censor.field] = schema.limits_for_events(table, rows, censor)
            filled.add(censor.field)
        for column in schema.of_fields(filled):
            if len(wrong := np.argwhere(settled[column.field] != given[column.field])):
                row, key = table.index[wrong[0, 0]], keys[wrong[0, 0]]
                raise DataError(f'Row {row}: decision {key} has another "{column.name}". To change it, use correct.')
        new = np.sort(firsts[records["stage"][firsts] > 0])
        self._settle("update", keys[new], rows[new], records[new])
        return len(new)

    @writes
    def expire(self, outcome: Any, *, older_than: timedelta | str, context: Context = None) -> list[int]:
        """Give this outcome to each decision that has been pending for longer than a timedelta, or one such as "7d".

        Returns their ids.
        """
        keys, records = self._ledger.waiting()
        overdue = records["at"] <= moment_before(older_than)
        keys, records, given = keys[overdue], records[overdue], self.schema.blank(int(overdue.sum()))
        self._fill(given, outcome, context, self.schema.of_fields(self._ledger.awaits(records)) or self.schema.outcomes)
        self._settle("expire", keys, self._completed(records, given), records)
        return keys.tolist()

    @reads
    def history(self, start: int | None = None, stop: int | None = None) -> pd.DataFrame:
        """A row for each decision or observed row, in order, or for a slice of the ids. A pending outcome is NaN."""
        keys = range(self._ledger.size)[start:stop]
        records = self._ledger.records(keys.start, keys.stop) if keys else np.zeros(0, self._ledger.dtype)
        return self._ledger.to_table(records, np.arange(keys.start, keys.stop), self._has_propensities)

    @reads
    def pending(self) -> pd.DataFrame:
        """The decisions without an outcome, with the time in UTC `since` which each has waited."""
        keys, records = self._ledger.waiting()
        table = self._ledger.to_table(records, keys, self._has_propensities)
        table = table.drop(columns=["pending", *(name for c in self.schema.outcomes for name in c.headers)])
        return with_since(table, records["at"])

    @abstractmethod
    def _learn(self, rows: Rows, notes: Array) -> None:
        """Take in rows that have just got their outcomes, or raise and take in none."""

    def _learn_outcomes(self, rows: Rows, notes: Array) -> None:
        """The same for decisions."""
        self._learn(rows, notes)

    def _learn_desk(self) -> None:
        self._learn_outcomes(self._ledger.desk[0], self._ledger.desk_notes[0])

    @abstractmethod
    def _relearn(self, records: Array) -> None:
        """Take in these in place of all earlier records, or raise and keep those."""

    def _rebuild(self) -> None:
        self._start_over(self._ledger.records(), "Row {}")

    def _start_over(self, records: Array, place: str) -> None:
        keys = np.flatnonzero(records["stage"] == 0)
        with self._model.explaining(records["row"][keys], place, keys):
            self._relearn(records)

    def _completed(self, records: Array, given: Rows) -> Rows:
        """The records' rows, with what each awaits taken from `given`."""
        rows = records["row"].copy()
        for field, waiting in self._ledger.awaits(records).items():
            rows[field][waiting] = given[field][waiting]
        return rows

    def _settle(self, kind: str, keys: Array, rows: Rows, records: Array) -> None:
        """Learn, file and log the completed rows of pending decisions."""
        if len(keys):
            self._check_size(len(keys))
            with self._model.explaining(rows, "Decision {}", keys):
                self._learn_outcomes(rows, records["notes"].copy())
            self._ledger.file_outcomes(keys, rows)
            self._log(kind, keys.tolist(), rows, self.schema.of_fields(self._ledger.awaits(records)))

    def _use(self, model: BanditModel) -> None:
        self._model, self.schema, self.arms = model, model.schema, model.arms
        vars(self).pop("_codec", None)

    @cached_property
    def _codec(self) -> Codec:
        return Codec(self.schema)

    def _describe_model(self) -> tuple[Setup, str]:
        if len(set(self._codec.arms)) < len(self.arms):
            raise StoreError("A store tells arms apart by their text, and two have the same. Give them names.")
        variables, key = fingerprint(self._model)
        levels = {f'the labels of "{c.name}"': list(map(label, c.levels)) for c in self.schema.settings if c.levels}
        data = [header for column in self.schema.columns.values() for header in column.headers]
        return {"arms": self._codec.arms, "data": data} | levels | variables, key

    def _describe_own_rows(self) -> Setup:
        rows = self._model.history
        return {OWN_ROWS: f"{len(rows):,}, {self._digest(rows)}"} if len(rows) else {}

    def _digest(self, rows: Rows) -> str:
        cells = self._codec.encode((), rows, self.schema.columns.values())
        return digest(*(json.dumps(cells[header]).encode() for header in sorted(cells)))

    def _check_size(self, rows: int) -> None:
        if self._journal and rows * (self.schema.dtype.itemsize // 8) > _MOST_LOGGED:
            raise DataError(f"A store takes at most {_MOST_LOGGED:,} values in one call. Pass the rows in parts.")

    def _log(self, kind: str, keys: Iterable[int], rows: Rows, columns: Collection[Column], **more: Any) -> None:
        if self._journal:
            self._journal.add(kind, {"rows": self._codec.encode(keys, rows, columns)} | more)

    def _new_cells(self, first: int, rows: Rows, awaited: Awaited, propensities: Any) -> Cells:
        """For rows that are new to the ledger."""
        absent = [column.field for column in awaited]
        known = [column for column in self.schema.columns.values() if column.field not in absent]
        cells = self._codec.encode(range(first, first + len(rows)), rows, known)
        if propensities is not None:
            cells["propensity"] = [None if p != p else p for p in propensities.tolist()]
        return cells

    def _new_rows(self, cells: Cells, needed: Iterable[Column]) -> tuple[Rows, Awaited, Array]:
        """The reverse of `_new_cells`."""
        rows = self.schema.blank(len(cells["id"]))
        filled = self._codec.decode(cells, rows, [*needed, *filter(None, [self.schema.time])])
        awaited = () if self.schema.outcomes[0].field in filled else self.schema.awaited(filled)
        return rows, awaited, np.array(cells.get("propensity") or [None] * len(rows), float)

    def _clear(self) -> None:
        self._ledger = Ledger(self.schema)

    def _apply(self, entry: Entry, quietly: bool) -> None:
        ledger, cells = self._ledger, entry.data["rows"]
        if len(cells["id"]) > 1:
            records = ledger.pick(keys := np.array(cells["id"]))
            rows = records["row"].copy()
            self._codec.decode(cells, rows, self.schema.of_fields(ledger.awaits(records)))
            if not quietly:
                self._learn(rows, records["notes"].copy())
            ledger.file_outcomes(keys, rows)
        else:
            key = ledger.fetch(cells["id"][0])
            self._codec.decode(cells, ledger.desk, ledger.awaited())
            if not quietly:
                self._learn_desk()
            ledger.file_outcome(key)

    def _fill(self, rows: Rows, outcome: Any, context: Context, awaited: Collection[Column]) -> Awaited:
        """Write an outcome into the rows, and return the columns that it gave."""
        values = self.schema.parse_outcome(outcome, context, list(awaited))
        for name, value in values.items():
            rows[name] = value
        return self.schema.of_fields(values)

    def _check_repeat(self, decision: Decision | int, key: int, outcome: Any, context: Context) -> None:
        row, could_be_arm = self._ledger.desk, not isinstance(decision, Decision) and key in self.arms
        for name, value in self.schema.parse_outcome(outcome, context, self.schema.outcomes).items():
            if not np.array_equal(row[name][0, 0], value):
                raise DataError(
                    f"Decision {key} already has {name} = {row[name][0, 0].tolist()}, not {value}. "
                    "If that is wrong, or came from expiry, use correct (--correct)." + f" {NOT_AN_ARM}" * could_be_arm
                )
