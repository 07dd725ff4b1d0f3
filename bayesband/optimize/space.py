"""The inputs of a function, and their place in the unit cube where the search works."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.errors import DataError, check_number, in_row, listing
from bayesband.files import Layout
from bayesband.frames import as_table

_MOST_COLUMNS = 1000
_SMOOTH_FROM = 100
"""Integers with this many values are moved like floats, and then rounded."""


@dataclass(frozen=True)
class Float:
    """A number from `low` to `high`. With `log`, each factor of ten gets equal attention.

    With `when={"kind": "a"}`, or a list of such values, the input exists only under that value of an earlier choice.
    """

    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    when: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        if check_number("low", self.low, -1e300, 1e300) > check_number("high", self.high, -1e300, 1e300):
            raise ValueError(f"The bounds are reversed: low is {self.low} and high is {self.high}.")
        if self.log and self.low <= 0:
            raise ValueError(f"A log range must lie above 0, but low is {self.low}.")

    @property
    def count(self) -> float:
        """How many values it can take."""
        return math.inf if self.low < self.high else 1

    @property
    def width(self) -> int:
        """Its columns in the cube."""
        return int(self.count > 1)

    @property
    def values(self) -> Iterable[Any]:
        """All of them, where they can be counted."""
        return [float(self.low)]

    def only_when(self, when: Mapping[str, Any] | None) -> Self:
        return replace(self, when=when)

    def parse(self, name: str, value: Any) -> Any:
        return check_number(f'"{name}"', value, self.low, self.high)

    def encode(self, values: Any) -> Array:
        """Shape (value, width)."""
        low, high = self._ends
        return ((self._scale(np.asarray(values, float)) - low) / (high - low or 1))[:, None][:, : self.width]

    def decode(self, columns: Array) -> list[Any]:
        return self._numbers(columns).tolist()

    def snap(self, columns: Array) -> Array:
        """The nearest places that stand for a value."""
        return columns

    def neighbours(self, columns: Array) -> Array:
        """For one place, others that a gradient does not lead to."""
        return np.zeros((0, self.width))

    def _numbers(self, columns: Array) -> Array:
        (low, high), places = self._ends, columns.sum(1)
        numbers = np.exp(low + places * (high - low)) if self.log else low + places * (high - low)
        return np.where(
            places <= 0, self.low, np.where(places >= 1, self.high, numbers.clip(self.low, self.high))
        ).astype(float)

    @property
    def _ends(self) -> tuple[float, float]:
        return self._scale(self.low), self._scale(self.high)

    def _scale(self, numbers: Any) -> Any:
        return np.log(numbers) if self.log else numbers


@dataclass(frozen=True)
class Int(Float):
    """A whole number from `low` to `high`, both included."""

    low: int
    high: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(end, Integral) and abs(end) <= 10**15 for end in (self.low, self.high)):
            raise ValueError(f"An Int's bounds are whole numbers within ±10**15, not {self.low!r} and {self.high!r}.")

    @property
    def count(self) -> float:
        return int(self.high - self.low + 1)

    @property
    def values(self) -> Iterable[Any]:
        return range(self.low, self.high + 1)

    def parse(self, name: str, value: Any) -> Any:
        if super().parse(name, value) % 1:
            raise ValueError(f'"{name}" must be a whole number, not {value!r}.')
        return int(value)

    def decode(self, columns: Array) -> list[Any]:
        return self._numbers(columns).round().astype(np.int64).tolist()

    def snap(self, columns: Array) -> Array:
        return self.encode(self._numbers(columns).round())

    def neighbours(self, columns: Array) -> Array:
        steps = 2 ** np.arange(min(6, int(self.count - 1).bit_length()))
        return self.encode((self._numbers(columns[None]).round() + np.append(steps, -steps)).clip(self.low, self.high))

    @property
    def _ends(self) -> tuple[float, float]:
        """Each value, the first and last too, has a whole cell."""
        return self._scale(self.low - 0.5), self._scale(self.high + 0.5)


class Choice:
    """One of some values that have no order. `when` is as for `Float`."""

    def __init__(self, values: Iterable[Any], *, when: Mapping[str, Any] | None = None) -> None:
        self.when = when
        if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
            raise ValueError(f'A Choice takes a list of values, such as ["a", "b"], not {values!r}.')
        self.values = tuple(values)
        self.count = len(self.values)
        self.width = self.count if self.count > 2 else self.count - 1
        if not 0 < self.count <= _MOST_COLUMNS:
            raise ValueError(f"A Choice has from 1 to {_MOST_COLUMNS:,} values, not {self.count:,}.")
        if repeated := [value for i, value in enumerate(self.values) if self.position(value) != i]:
            raise ValueError(f"A Choice lists {repeated[0]!r} twice.")
        # Any two values lie half the side of the cube apart.
        self._places = np.eye(self.count)[:, : self.width] * (0.5 if self.count == 2 else 0.5**1.5)

    def only_when(self, when: Mapping[str, Any] | None) -> Choice:
        return Choice(self.values, when=when)

    def parse(self, name: str, value: Any) -> Any:
        if (position := self.position(value)) is None and (position := self._position_as_written(value)) is None:
            raise ValueError(f'"{name}" must be one of {listing(self.values)}, not {value!r}.')
        return self.values[position]

    def encode(self, values: Any) -> Array:
        return self._places[np.array([self.position(value) for value in values], int)]

    def decode(self, columns: Array) -> list[Any]:
        return [self.values[position] for position in self.positions(columns)]

    def snap(self, columns: Array) -> Array:
        return self._places[self.positions(columns)]

    def neighbours(self, columns: Array) -> Array:
        return self._places

    def at(self, uniforms: Array) -> Array:
        return self._places[np.minimum(uniforms * self.count, self.count - 1).astype(int)]

    def positions(self, columns: Array) -> Array:
        return (2 * columns @ self._places.T - (self._places**2).sum(1)).argmax(1)

    def __repr__(self) -> str:
        return f"Choice([{listing(self.values)}])"

    def position(self, value: Any) -> int | None:
        """An equal value of the same type comes first, so that 1 and True can both be listed."""
        equal = [i for i, own in enumerate(self.values) if own is value or _equal(own, value)]
        return next((i for i in equal if type(self.values[i]) is type(value)), next(iter(equal), None))

    def _position_as_written(self, value: Any) -> int | None:
        """For a value that has been through a CSV file, where None is empty and a tuple is text."""
        spellings = {"None", "NA", "nan"} if isinstance(value, float) and math.isnan(value) else {str(value) or "None"}
        found = [i for i, own in enumerate(self.values) if str(own) in spellings]
        return found[0] if len(found) == 1 else None


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray | np.generic) or isinstance(second, np.ndarray | np.generic):
        return np.array_equal(np.asarray(first, object), np.asarray(second, object))
    return (first == second) is True


type Dimension = Float | Int | Choice


class Space:
    """Points are rows of the unit cube, with a column for each number and one for each value of a choice.

    An input that does not exist at a point is left out of its params, and its columns hold a stand-in value.
    """

    def __init__(self, dimensions: Mapping[str, Dimension]) -> None:
        if not isinstance(dimensions, Mapping) or not dimensions:
            raise TypeError('A space names its inputs, as in {"x": bb.Float(0, 1), "kind": bb.Choice(["a", "b"])}.')
        for name, dimension in dimensions.items():
            if not isinstance(name, str) or not isinstance(dimension, Float | Choice):
                raise TypeError(
                    f"A space maps each name to a bb.Float, bb.Int or bb.Choice, as in {{'x': bb.Float(0, 1)}}, "
                    f"not {name!r} to {dimension!r}."
                )
        self.dimensions = dict(dimensions)
        edges = np.cumsum([0, *(dimension.width for dimension in dimensions.values())]).tolist()
        self.spans = {name: slice(*ends) for name, ends in zip(dimensions, pairwise(edges), strict=True)}
        self.varying = {name: dimension for name, dimension in dimensions.items() if dimension.width}
        self.size, self.count = edges[-1], math.prod(float(dimension.count) for dimension in dimensions.values())
        if self.size > _MOST_COLUMNS:
            raise ValueError(f"A space has at most {_MOST_COLUMNS:,} numbers and values of choices, not {self.size:,}.")
        self._stepped = [(d, self.spans[name]) for name, d in self.varying.items() if d.count < math.inf]
        smooth = [isinstance(d, Float) and d.count >= _SMOOTH_FROM for d in self.varying.values()]
        self.owners = np.repeat(np.arange(len(self.varying)), [d.width for d in self.varying.values()])
        """For each column, its place among the inputs that vary."""
        self.smooth = np.array(smooth, bool)[self.owners]
        self._conditions = {name: self._condition(name) for name, d in dimensions.items() if d.when is not None}
        """For each conditional input, the choices that it depends on, with a mask of the values that it needs."""
        self.stand_ins = {name: d.decode(np.full((1, d.width), 0.5))[0] for name, d in dimensions.items()}
        self._blanks = {name: dimensions[name].encode([self.stand_ins[name]])[0] for name in self._conditions}

    def parse(self, params: Any) -> dict[str, Any]:
        """Checked values, in the space's order. A constant may be left out, and what does not exist is dropped."""
        if not hasattr(params, "keys"):
            raise DataError(f"Expected values by name for {listing(self.dimensions)}, not {params!r}.")
        params = {name: self.stand_ins[name] for name, d in self.dimensions.items() if not d.width} | dict(params)
        if missing := [name for name in self.dimensions if name not in params and name not in self._conditions]:
            raise DataError(f"There is no value for {listing(missing)}, only for {listing(params)}.")
        if unknown := [name for name in params if name not in self.dimensions]:
            raise DataError(f"The space has no input {listing(unknown)}. It has {listing(self.dimensions)}.")
        parsed: dict[str, Any] = {}
        for name, dimension in self.dimensions.items():
            if self.exists(name, parsed):
                if name not in params:
                    raise DataError(f"There is no value for {name!r}, which exists when {dimension.when}.")
                try:
                    parsed[name] = dimension.parse(name, params[name])
                except ValueError as error:
                    raise DataError(str(error)) from None
        return parsed

    def layout(self, header: str = "{}") -> Layout:
        return {header.format(n): d.values if isinstance(d, Choice) else float for n, d in self.dimensions.items()}

    def as_inputs(self, given: Any, others: Mapping[str, Any] = {}) -> pd.DataFrame:
        """A table with the inputs and the numbers among `others`.

        A dict is one point if it can be, as a value may be a list.
        """
        if isinstance(given, Mapping) and not others:
            with suppress(DataError):
                return pd.DataFrame([self.parse(given)], dtype=object)
        table, needed = (
            as_table(given, self.layout() | dict(others)),
            [name for name in self.varying if name not in self._conditions],
        )
        if missing := [name for name in (*needed, *(n for n in others if others[n] is float)) if name not in table]:
            raise DataError(f"The table has no column {listing(missing)}. It has {listing(table)}.")
        return table

    def parse_rows(self, table: pd.DataFrame) -> list[dict[str, Any]]:
        rows, parsed = table[[name for name in self.dimensions if name in table]].to_dict("records"), []
        for i, label in enumerate(table.index):
            with in_row(label):
                parsed.append(self.parse(rows[i] if rows else {}))
        return parsed

    def __str__(self) -> str:
        return ", ".join(f"{name}: {dimension}" for name, dimension in self.dimensions.items())

    def encode(self, several: list[dict[str, Any]]) -> Array:
        columns = [
            dimension.encode([params.get(name, self.stand_ins[name]) for params in several])
            for name, dimension in self.dimensions.items()
        ]
        return self._blank(np.concatenate(columns, axis=1))

    def decode(self, points: Array) -> list[dict[str, Any]]:
        columns = [dimension.decode(points[:, self.spans[name]]) for name, dimension in self.dimensions.items()]
        several = [dict(zip(self.dimensions, values, strict=True)) for values in zip(*columns, strict=True)]
        for name, absent in self._absences(points).items():
            for row in np.flatnonzero(absent):
                del several[row][name]
        return several

    def places(self, points: Array) -> Array:
        """The reverse of `at`. A choice's value lies in the middle of its share."""
        columns = [
            (d.positions(points[:, self.spans[name]]) + 0.5) / d.count
            if isinstance(d, Choice)
            else points[:, self.spans[name].start]
            for name, d in self.varying.items()
        ]
        return np.array(columns).T.reshape(len(points), len(columns))

    def at(self, uniforms: Array) -> Array:
        """Points from a uniform number for each input that varies."""
        points = uniforms[:, self.owners]
        for dimension, span in self._stepped:
            points[:, span] = (
                dimension.at(points[:, span.start])
                if isinstance(dimension, Choice)
                else dimension.snap(points[:, span])
            )
        return self._blank(points)

    def snap(self, points: Array) -> Array:
        points = points.clip(0, 1)
        for dimension, span in self._stepped:
            points[:, span] = dimension.snap(points[:, span])
        return self._blank(points)

    def neighbours(self, point: Array) -> Array:
        """Points that differ from this one in one integer or choice."""
        parts = [np.zeros((0, self.size))]
        for dimension, span in self._stepped:
            own = dimension.neighbours(point[span])
            parts.append(np.tile(point, (len(own), 1)))
            parts[-1][:, span] = own
        return self._blank(np.concatenate(parts))

    def everything(self) -> list[dict[str, Any]]:
        """Every set of values of a space that can be counted."""
        several: list[dict[str, Any]] = [{}]
        for name, dimension in self.dimensions.items():
            extensions = [{name: value} for value in dimension.values]
            several = [some | more for some in several for more in (extensions if self.exists(name, some) else [{}])]
        return several

    def _condition(self, name: str) -> dict[str, tuple[Choice, Array]]:
        when, earlier, condition = (
            self.dimensions[name].when,
            list(self.dimensions)[: list(self.dimensions).index(name)],
            {},
        )
        if not isinstance(when, Mapping):
            raise TypeError(f'when= names a choice and its values, as in {{"kind": ["a", "b"]}}, not {when!r}.')
        for parent, values in when.items():
            if parent not in earlier or not isinstance(choice := self.dimensions[parent], Choice):
                raise ValueError(f'"{name}" depends on {parent!r}, which must be a Choice that comes before it.')
            several = values if isinstance(values, list | tuple | set) and choice.position(values) is None else [values]
            needed = [choice.position(choice.parse(parent, value)) for value in several]
            if not needed:
                raise ValueError(f'"{name}" would never exist: when= lists no value of "{parent}".')
            condition[parent] = choice, np.isin(np.arange(choice.count), np.array(needed, int))
        return condition

    def exists(self, name: str, params: Mapping[str, Any]) -> bool:
        needs = self._conditions.get(name, {}).items()
        return all(parent in params and mask[choice.position(params[parent])] for parent, (choice, mask) in needs)

    def _absences(self, points: Array) -> dict[str, Array]:
        absences: dict[str, Array] = {}
        positions: dict[str, Array] = {}
        for name, condition in self._conditions.items():
            absences[name] = np.zeros(len(points), bool)
            for parent, (choice, mask) in condition.items():
                if parent not in positions:
                    positions[parent] = choice.positions(points[:, self.spans[parent]])
                absences[name] |= ~mask[positions[parent]] | absences.get(parent, False)
        return absences

    def _blank(self, points: Array) -> Array:
        for name, absent in self._absences(points).items():
            points[absent, self.spans[name]] = self._blanks[name]
        return points
