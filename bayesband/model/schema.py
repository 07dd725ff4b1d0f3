"""Turns what users pass (values, dicts, tables) into rows, and rows back into tables."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesband.arrays import Array, Rows
from bayesband.errors import DataError, listing
from bayesband.files import Layout
from bayesband.frames import as_table
from bayesband.model.columns import LARGEST, Column
from bayesband.model.declaration import ARM, TIME

EVENT = "event"
_INSTEAD = "To choose among some arms, pass available=. For several decisions, use choose_batch."


class Schema:
    """The columns of a model's rows. `decisive` names the contexts that the expected reward depends on."""

    def __init__(
        self, columns: Sequence[Column], outcomes: Collection[str], decisive: Collection[str], censor: str | None
    ) -> None:
        self.columns = {column.name: column for column in columns}
        # Every field is 8 bytes wide, so rows have no padding and equal rows have equal bytes.
        fields = [(c.field, float if c.levels is None else np.int64, c.shape) for c in columns]
        self.dtype = np.dtype(fields)
        self.arm = self.columns["arm"]
        self.time = next((column for column in columns if column.field == TIME), None)
        self.outcomes = tuple(column for column in columns if column.field in outcomes)
        self.contexts = [c for c in columns if c.field not in (ARM, TIME) and c.field not in outcomes]
        self.settings = [*self.contexts, self.time] if self.time else self.contexts
        self._setting_names = {column.name for column in self.settings}
        self.required = [c for c in self.contexts if c.field in decisive and not c.exposure]
        """The contexts without which no arm can be chosen. The others may wait for the outcome."""
        self.censor = self.columns[censor] if censor else None
        """The context at which the outcome is censored from above."""

    @property
    def is_steady(self) -> bool:
        """Whether the arms' rewards for one unit of exposure are the same in every row."""
        return not self.required and not self.time

    def of_fields(self, fields: Collection[str]) -> tuple[Column, ...]:
        return tuple(column for column in self.columns.values() if column.field in fields)

    def layout(self, columns: Iterable[Column] | None = None) -> Layout:
        """How to read a file with these columns, or with all."""
        events: Layout = {EVENT: float} if columns is None and self.marked_censor([EVENT]) else {}
        columns = self.columns.values() if columns is None else columns
        return {header: column.levels or float for column in columns for header in column.headers} | events

    def blank(self, shape: int | tuple[int, ...]) -> Rows:
        """Rows with nothing filled in, but for one unit of each exposure."""
        return self.per_unit(np.zeros(shape, self.dtype))

    def per_unit(self, rows: Rows) -> Rows:
        """A copy with one unit of each exposure."""
        rows = rows.copy()
        for column in self.contexts:
            if column.exposure:
                rows[column.field] = 1
        return rows

    def fill_query(self, row: Rows, context: Any, time: Any, now: int) -> tuple[Column, ...]:
        """Set a row's context and time. Returns the columns that must still come with its outcome."""
        if type(context) is dict and time is None and context.keys() == self._setting_names:
            for column in self.settings:
                row[column.field] = column.parse_one(context[column.name])
            return self.outcomes
        if context is not None and not hasattr(context, "keys"):
            example = ", ".join(f'"{column.name}": ...' for column in self.contexts)
            takes = f"Give it by data name, as in {{{example}}}" if example else "This model takes none"
            raise DataError(f"The first argument is a context, not a {type(context).__name__}. {takes}. {_INSTEAD}")
        given = _merge(context, None if time is None else {"time": time})
        values = self._parse_values(given, self.settings, self.required)
        for name, value in values.items():
            row[name] = value
        if len(values) == len(self.settings):
            return self.outcomes
        for column in self.settings:
            if column.field not in values:
                row[column.field] = now if column is self.time else column.exposure
        return self.awaited(values)

    def parse_query(self, context: Any, time: Any, now: int) -> Rows:
        row = self.blank(1)
        self.fill_query(row, context, time, now)
        return row

    def parse_queries(self, table: pd.DataFrame, time: Any, now: int) -> tuple[Rows, tuple[Column, ...]]:
        """A table's rows as queries, and the columns that must still come with their outcomes."""
        if time is not None and "time" in table:
            raise DataError("Give the time as a column or as time=, not both.")
        rows, filled = self.parse_table(table, self.settings, self.required)
        if TIME not in filled:
            self._set_time(rows, time, now)
        return rows, self.awaited(filled)

    def typical_queries(self, rows: Rows, time: Any, now: int, most: int = 500) -> Rows:
        """Contexts that stand for those of `rows`, at one time and for one unit of exposure."""
        if len(rows) > most:
            rows = np.random.default_rng(0).choice(rows, most, replace=False)
        queries = self.blank(len(rows))
        for column in self.required:
            queries[column.field] = rows[column.field]
        self._set_time(queries, time, now)
        return queries

    def parse_outcome(self, outcome: Any, context: Any, awaited: Sequence[Column]) -> dict[str, Any]:
        """The values, by field, that complete a row."""
        if not hasattr(outcome, "keys") and len(self.outcomes) == 1:
            outcome = {self.outcomes[0].name: outcome}
        return self._parse_values(_merge(outcome, context), [*self.outcomes, *self.contexts], awaited)

    def parse_arms(self, labels: Iterable[Any]) -> Array:
        """A mask of the arms with these labels."""
        mask = np.zeros(len(self.arm.levels or ()), bool)
        for label in [labels] if isinstance(labels, str) or not hasattr(labels, "__iter__") else labels:
            if isinstance(label, bool | np.bool_) and self.arm.index.dtype != bool:
                raise DataError("available= takes the labels of arms, not a mask.")
            mask[self.arm.parse_one(label)] = True
        if not np.count_nonzero(mask):
            raise DataError("No arm is available. List at least one, or leave available= out.")
        return mask

    def parse_by_arm(self, name: str, values: Any, default: float | None = None) -> Array:
        """A number for each arm, from one for all, a sequence or a mapping by label."""
        arms = self.arm.levels or ()
        if isinstance(values, Mapping) and default is not None:
            values = dict.fromkeys(arms, default) | dict(values)
        column = Column(name, name, np.dtype(float), (arms,))
        return column.parse_one([values] * len(arms) if np.isscalar(values) else values).astype(float)

    def fill_contexts(self, rows: Rows, contexts: Mapping[str, Any]) -> None:
        """Set the contexts of a vector of rows, from arrays by data name."""
        if missing := [column for column in self.required if column.name not in contexts]:
            raise DataError(f"The model needs the contexts {_names(missing)}. Return them from contexts(step).")
        for column in self.contexts:
            if column.name in contexts:
                values = np.asarray(contexts[column.name])
                if values.shape[:1] != rows.shape:
                    raise DataError(f'The context "{column.name}" must have a first axis of {len(rows)} runs.')
                rows[column.field] = column.parse(values, None)

    def parse_table(
        self, table: pd.DataFrame, allowed: Iterable[Column], required: Collection[Column]
    ) -> tuple[Rows, set[str]]:
        """A table's rows, and the fields that it filled. Columns that the model has no use for are ignored."""
        rows, filled, allowed = self.blank(len(table)), set(), list(allowed)
        censor = self.marked_censor(table) if self.censor in allowed and self.outcomes[0] in allowed else None
        if censor and (censor.name not in table or table[censor.name].isna().any(axis=None)):
            allowed.remove(censor)
        for column in allowed:
            headers = [column.name] if column.name in table else column.headers
            if column.name != column.field and column.name not in table and column.field in table:
                raise DataError(f'Name the column "{column.name}", not "{column.field}", and give it labels.')
            if missing := [header for header in headers if header not in table]:
                if column in required or len(missing) < len(headers):
                    needed = listing(dict.fromkeys(header for own in (*required, column) for header in own.headers))
                    raise DataError(
                        f"The table has no column {listing(missing)}. It has {listing(table) or 'none'}. "
                        f"Give it a row for each play, with the columns {needed}."
                    )
                continue
            cells = table[headers[0]] if len(headers) == 1 else table[headers]
            if cells.size != len(table) * len(headers):
                raise DataError(f'The table has more than one column named "{column.name}".')
            if column.axes and column.name in table:
                values = cells.tolist() or np.zeros((0, *column.shape))
            else:
                values = cells.to_numpy().reshape(len(table), *column.shape)
            rows[column.field] = column.parse(values, table.index)
            filled.add(column.field)
        if censor:
            rows[censor.field] = self.limits_for_events(table, rows, censor)
            filled.add(censor.field)
        return rows, filled

    def marked_censor(self, headers: Container[str]) -> Column | None:
        """`censor`, if a table with these headers says which times are events. That overrules it."""
        return self.censor if EVENT in headers and EVENT not in self.columns else None

    def limits_for_events(self, table: pd.DataFrame, rows: Rows, censor: Column) -> Array:
        """The rows' own, changed where they disagree with the table's events."""
        events = Column(EVENT, EVENT, np.dtype(bool), whole=True).parse(table[EVENT], table.index)
        times, limits = rows[self.outcomes[0].field], rows[censor.field]
        return np.where(events, np.where(limits > times, limits, LARGEST), times)

    def spread(self, table: Any) -> pd.DataFrame:
        """`as_table`, but a vector's matrix becomes its columns, which are far quicker to parse than its rows."""
        if not isinstance(table, Mapping):
            return as_table(table, self.layout(self.contexts))
        columns: dict[str, Any] = {}
        for name, cells in table.items():
            column = self.columns.get(name)
            if column and column.axes and isinstance(cells, np.ndarray) and cells.shape[1:] == column.shape:
                columns |= dict(zip(column.headers, cells.reshape(len(cells), len(column.headers)).T, strict=True))
            else:
                columns[name] = cells
        return as_table(columns)

    def to_table(self, rows: Rows) -> pd.DataFrame:
        parts = [column.display(rows[column.field]) for column in self.columns.values()]
        return pd.DataFrame({header: values for part in parts for header, values in part.items()})

    def _parse_values(
        self, unused: dict[str, Any], allowed: Sequence[Column], required: Sequence[Column]
    ) -> dict[str, Any]:
        parsed = {}
        for column in allowed:
            if column.name in unused:
                parsed[column.field] = column.parse_one(unused.pop(column.name))
            elif column.axes and all(header in unused for header in column.headers):
                entries = np.array([unused.pop(header) for header in column.headers], object)
                parsed[column.field] = column.parse_one(entries.reshape(column.shape))
        if unused:
            raise DataError(
                f"The model has no use here for {listing(unused)}. It takes {_takes(allowed) or 'no context'}."
            )
        if missing := [column for column in required if column.field not in parsed]:
            example = ", ".join(f'"{column.name}": ...' for column in required)
            raise DataError(f"Missing a value for {_names(missing)}. Pass {{{example}}}.")
        return parsed

    def awaited(self, filled: Collection[str]) -> tuple[Column, ...]:
        return (*self.outcomes, *(column for column in self.contexts if column.field not in filled))

    def _set_time(self, rows: Rows, time: Any, now: int) -> None:
        if self.time:
            rows[TIME] = now if time is None else self.time.parse_one(time)
        elif time is not None:
            raise DataError('The model has no time. That needs a pm.Data named "time_idx".')


def for_each_arm(rows: Rows, arms: Array) -> Rows:
    """Copies of `rows` along a new last axis, played on each of `arms`."""
    rows = np.repeat(rows[..., None], len(arms), axis=-1)
    rows[ARM] = arms
    return rows


def _merge(first: Any, second: Any) -> dict[str, Any]:
    merged = _as_dict(first)
    if second is not None:
        for name, value in _as_dict(second).items():
            if name in merged:
                raise DataError(f"{name!r} is given twice.")
            merged[name] = value
    return merged


def _as_dict(values: Any) -> dict[str, Any]:
    if values is not None and not hasattr(values, "keys"):
        raise DataError(f'Expected values by data name, such as {{"age": 61}}, not {type(values).__name__}.')
    return {} if values is None else dict(values)


def _takes(columns: Iterable[Column]) -> str:
    return ", ".join(f"{c.name!r} (with the entries {listing(c.axes[0])})" if c.axes else repr(c.name) for c in columns)


def _names(columns: Iterable[Column]) -> str:
    return listing(column.name for column in columns)
