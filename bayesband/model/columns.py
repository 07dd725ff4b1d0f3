"""One per-row `pm.Data` as the user sees it: its public name, its labels, and the values it can hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.errors import DataError, listing

LARGEST = 1e30
"""Larger values are mistakes, and their powers would overflow in a log-density."""
_LARGEST_WHOLE = 2**53
"""Rows hold floats."""


@dataclass(frozen=True, eq=False)
class Column:
    field: str
    """The name of the `pm.Data`."""
    name: str
    """What users call it: the same, but "arm" for `arm_idx` and "time" for `time_idx`."""
    dtype: np.dtype
    axes: tuple[tuple[Any, ...], ...] = ()
    """The labels along each dim after the first."""
    levels: tuple[Any, ...] | None = None
    """For an index, the label of each position."""
    whole: bool = False
    exposure: bool = False

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes)

    @cached_property
    def headers(self) -> list[str]:
        """Its columns in a table: `x` for a number, `x[label]` for each entry of a vector."""
        if not self.axes:
            return [self.name]
        return [f"{self.name}[{', '.join(map(str, labels))}]" for labels in product(*self.axes)]

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.levels, name=self.name, tupleize_cols=False)

    @cached_property
    def limits(self) -> tuple[float, float]:
        low, high = -LARGEST, LARGEST
        if self.levels is not None:
            low, high = 0, len(self.levels) - 1
        elif self.dtype.kind == "b":
            low, high = 0, 1
        elif self.dtype.kind in "iu":
            low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        if self.whole:
            low, high = max(low, -_LARGEST_WHOLE), min(high, _LARGEST_WHOLE)
        return 0 if self.exposure else low, high

    @cached_property
    def _plain_limits(self) -> tuple[float, float] | None:
        return self.limits if self.levels is None and not self.axes else None

    @cached_property
    def positions(self) -> dict[Any, int]:
        """The position for each label, also as it would be typed."""
        levels = self.levels or ()
        positions = {spelling: i for i, level in enumerate(levels) for spelling in _spellings(level)}
        # A context may also give the position, as its data would, where no label could be taken for one.
        if self.name == self.field and all(isinstance(level, str) and not level.isdigit() for level in levels):
            positions |= {i: i for i in range(len(levels))}
        return positions | {level: i for i, level in enumerate(levels)}

    def parse_one(self, value: Any) -> Any:
        """The value for a single row."""
        if type(value) in NUMBERS and (limits := self._plain_limits):
            low, high = limits
            if low <= value <= high and not (self.whole and value % 1):
                return value
        if type(value) in (str, int, tuple) and not self.axes and self.levels and value in self.positions:
            return self.positions[value]
        plain = type(value) is np.ndarray and value.dtype == float and value.shape == self.shape and not self.whole
        if plain and self.axes and np.vdot(value, value) <= LARGEST**2:
            return value
        if self.axes:
            return self.parse([value], rows=None)[0]
        if np.ndim(value) and not isinstance(value, tuple):
            raise DataError(f'"{self.name}" takes one value, not an array of shape {np.shape(value)}.')
        cell = np.empty(1, object)
        cell[0] = value
        return self.parse(cell, rows=None).item()

    def parse(self, values: Any, rows: Sequence[Any] | None) -> Array:
        """The values for many rows. `rows` names them in errors."""
        if self.axes and isinstance(values, list):
            values = [self._aligned(value, self.axes) for value in values]
        try:
            cells = np.asarray(values)
        except ValueError:
            raise DataError(f'"{self.name}" must have shape {self.shape} in every row.') from None
        if cells.shape[1:] != self.shape:
            raise DataError(f'"{self.name}" must have shape {self.shape}, not {cells.shape[1:]}.')
        numbers = self._look_up(cells) if self.levels is not None else _to_numbers(cells)
        low, high = self.limits
        valid = (numbers >= low) & (numbers <= high)
        if self.whole:
            valid &= numbers == np.floor(numbers)
        if not valid.all():
            first = int(valid.argmin())
            row, entry = divmod(first, len(self.headers))
            place = f'"{self.headers[entry]}"' if rows is None else f'Row {rows[row]}, column "{self.headers[entry]}"'
            raise DataError(f"{place}: {self._explain(cells.item(first), numbers.item(first))}.")
        return numbers if self.levels is None else numbers.astype(np.int64)

    def labels(self, positions: Array) -> pd.Index:
        return self.index[positions]

    def natural(self, values: Array) -> Array:
        """Stored values, as integers if they must be whole."""
        return values.astype(np.int64) if self.whole else values

    def display(self, values: Array) -> dict[str, Any]:
        """Stored values as table columns."""
        if self.levels is not None and not self.axes:
            return {self.name: self.labels(values)}
        values = self.natural(values) if self.levels is None else self.index.to_numpy()[values]
        return dict(zip(self.headers, values.reshape(len(values), len(self.headers)).T, strict=True))

    def _aligned(self, value: Any, axes: tuple[tuple[Any, ...], ...]) -> Any:
        """One row's entries in the model's order, if they come with labels."""
        if isinstance(value, pd.DataFrame):
            value = value.T
        if not axes or not hasattr(value, "keys"):
            return value
        keys = value.keys()
        if set(keys) == set(axes[0]):
            keys = axes[0]
        elif not (isinstance(keys, pd.RangeIndex) and keys.equals(pd.RangeIndex(len(keys)))):
            raise DataError(f'"{self.name}" has the entries {listing(axes[0])}, not {listing(keys)}.')
        return [self._aligned(value[key], axes[1:]) for key in keys]

    @cached_property
    def _is_numbered(self) -> bool:
        return all(type(level) is int and level == i for i, level in enumerate(self.levels or ()))

    def _look_up(self, cells: Array) -> Array:
        if cells.dtype.kind in "iu" and self._is_numbered:
            return cells.astype(float)
        try:
            codes, distinct = pd.factorize(cells.ravel(), use_na_sentinel=False)
        except TypeError:
            return np.full(cells.shape, np.nan)
        found = [self._position(label) for label in pd.Index(distinct, tupleize_cols=False)]
        return np.array(found, float)[codes].reshape(cells.shape)

    def _position(self, label: Any) -> float:
        return self.positions.get(label, np.nan)

    def _explain(self, cell: Any, number: float) -> str:
        cell = cell.item() if isinstance(cell, np.generic) else cell
        if pd.isna(cell) is True or cell == "":
            return "the value is missing"
        if self.levels is not None:
            return f"{cell!r} is not one of {listing(self.levels)}"
        low, high = self.limits
        if np.isnan(number):
            return f"{cell!r} is not a number"
        if not low <= number <= high:
            return f"{cell!r} is outside the range {low:g} to {high:g}"
        return (
            f"{cell!r} is not a whole number, and the model declares this data or its likelihood as integer. "
            "Fractions need data such as np.zeros(0), and for an outcome, a continuous likelihood"
        )


NUMBERS = frozenset({int, float, bool, np.float64, np.int64, np.int32, np.bool_})


def _spellings(label: Any) -> list[Any]:
    if isinstance(label, date | np.datetime64) and (moment := pd.Timestamp(label)) == moment.normalize():
        return [str(label), moment, moment.date(), moment.date().isoformat()]
    return [str(label)]


def _to_numbers(cells: Array) -> Array:
    """Floats, with NaN for anything else. Text is never read as a number here."""
    if cells.dtype.kind in "biuf":
        return cells.astype(float)

    def number(cell: Any) -> float:
        try:
            return np.nan if isinstance(cell, str | bytes | np.datetime64) else float(cell)
        except TypeError, ValueError:
            return np.nan
        except OverflowError:
            return np.inf

    return np.array([number(cell) for cell in cells.flat], float).reshape(cells.shape)
