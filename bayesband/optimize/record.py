"""Every evaluation that an optimiser has suggested or been told of."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.errors import DataError, check_number, listing
from bayesband.optimize.region import satisfies
from bayesband.optimize.space import Choice, Space

VALUE = "value"
_COLUMNS = ("id", "status", VALUE, "error")

type Limits = Mapping[str, tuple[float | None, float | None]]


class Suggestion(NamedTuple):
    """Inputs to evaluate. Give the suggestion, or its id, to `Optimizer.tell` with the result."""

    id: int
    params: dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    params: dict[str, Any]
    point: Array
    results: tuple[float, ...] | None = None
    """The value and then each limited outcome, or None while pending. A failure's are NaN."""
    error: str = ""
    allowed: bool = True
    """Whether its inputs meet the constraints, as those from elsewhere may not."""
    asked_at: float = 0.0
    """While it is pending, in seconds since 1970."""


@dataclass(frozen=True)
class Data:
    """The record as arrays. Values are negated when maximising, so lower is always better."""

    ids: Array
    points: Array
    values: Array
    outcomes: Array
    """Shape (point, limit)."""
    feasible: Array
    failed: Array
    pending: Array
    """These two are points."""


class Record:
    """An evaluation's id is its position."""

    def __init__(self, space: Space, limits: Limits, constraints: Sequence[Callable[..., bool]]) -> None:
        self.constraints = constraints
        self.space, self.names = space, (VALUE, *limits)
        if taken := (space.dimensions.keys() | limits.keys()) & set(_COLUMNS) | space.dimensions.keys() & limits.keys():
            raise ValueError(
                f'The history already has a column "{min(taken)}". Give that input or outcome another name.'
            )
        self.limits = np.array([_bounds(name, pair) for name, pair in limits.items()]).reshape(-1, 2)
        self.evaluations: list[Evaluation] = []
        self.events: list[tuple[int, bool]] = []
        """In order, the id of each evaluation that was added or completed, and whether it then had its result."""

    def emptied(self) -> Record:
        twin = copy(self)
        twin.evaluations, twin.events = [], []
        return twin

    def add_pending(self, params: dict[str, Any], at: float) -> int:
        return self.add(Evaluation(params, self.space.encode([params])[0], asked_at=at))

    def add(self, evaluation: Evaluation) -> int:
        self.evaluations.append(evaluation)
        self.events.append((key := len(self.evaluations) - 1, evaluation.results is not None))
        return key

    def complete(self, key: int, evaluation: Evaluation) -> None:
        """Or correct it, after which a method must start afresh."""
        if self.evaluations[key].results is None:
            self.events.append((key, True))
        self.evaluations[key] = evaluation

    def withdraw(self, count: int) -> None:
        """Take back the latest suggestions, which must be the latest events."""
        del self.evaluations[len(self.evaluations) - count :], self.events[len(self.events) - count :]

    def points(self) -> Array:
        return np.array([e.point for e in self.evaluations]).reshape(len(self.evaluations), self.space.size)

    def loss(self, evaluation: Evaluation, sign: int) -> float:
        """Its value with lower being better, or infinity if it is pending, failed or infeasible."""
        value, *outcomes = evaluation.results or (math.nan,)
        feasible = evaluation.allowed and all(a <= x <= b for x, (a, b) in zip(outcomes, self.limits, strict=False))
        return -sign * value if feasible and not math.isnan(value) else math.inf

    def find(self, suggestion: Suggestion | int) -> int:
        key = suggestion.id if isinstance(suggestion, Suggestion) else suggestion
        if not isinstance(key, Integral) or isinstance(key, bool) or not 0 <= key < len(self.evaluations):
            raise DataError(f"There is no suggestion {key!r}. For inputs from elsewhere, use observe(params, value).")
        if isinstance(suggestion, Suggestion) and not self._matches(suggestion.params, self.evaluations[key]):
            raise DataError(
                f"Suggestion {key} had other params. For inputs from elsewhere, use observe(params, value)."
            )
        return int(key)

    def evaluation(self, params: dict[str, Any], result: Any, point: Array | None = None) -> Evaluation:
        """A result is a number, or a dict with "value" and each limited outcome. An exception or None is a failure."""
        point, failure = self.space.encode([params])[0] if point is None else point, (np.nan,) * len(self.names)
        if isinstance(result, BaseException):
            return Evaluation(params, point, failure, f"{type(result).__name__}: {result}")
        given = dict(result) if hasattr(result, "keys") else {VALUE: result}
        if unknown := [name for name in given if name not in self.names]:
            raise DataError(
                f"A result has only {listing(self.names)}, not {listing(unknown)}. Outcomes are named in limits=."
            )
        numbers = {name: _number(name, value) for name, value in given.items()}
        if bad := [name for name, number in numbers.items() if not math.isfinite(number)]:
            return Evaluation(
                params, point, failure, f"{bad[0]} was {None if given[bad[0]] is None else numbers[bad[0]]}"
            )
        if missing := [name for name in self.names if name not in given]:
            raise DataError(f"The result has no {listing(missing)}. Give a dict with {listing(self.names)}.")
        return Evaluation(
            params, point, tuple(numbers[name] for name in self.names), "", satisfies(self.constraints, params)
        )

    def from_row(self, params: dict[str, Any], row: Mapping[str, Any]) -> Evaluation:
        """From a table such as `to_table` gives."""
        if row.get("status") != "failed":
            return self.evaluation(params, {name: row[name] for name in self.names})
        return replace(
            self.evaluation(params, None), error=row["error"] if isinstance(row.get("error"), str) else "failed"
        )

    def data(self, sign: int) -> Data:
        results, points = self._results(), self.points()
        pending, done = np.array([e.results is None for e in self.evaluations], bool), ~np.isnan(results[:, 0])
        values, outcomes = -sign * results[done, 0], results[done, 1:]
        return Data(
            np.flatnonzero(done),
            points[done],
            values,
            outcomes,
            self._feasible(results)[done],
            points[~done & ~pending],
            points[pending],
        )

    def to_table(self) -> pd.DataFrame:
        results = self._results()
        states = [
            [e.results is None for e in self.evaluations],
            np.isnan(results[:, 0]),
            self._feasible(results),
        ]
        columns: dict[str, Any] = {"id": np.arange(len(results))}
        for name, dimension in self.space.dimensions.items():
            values = [e.params.get(name, np.nan) for e in self.evaluations]
            columns[name] = pd.Series(values, dtype=object if isinstance(dimension, Choice) else None)
        columns |= dict(zip(self.names, results.T, strict=True))
        columns["status"] = np.select(np.array(states, bool), ["pending", "failed", "done"], "infeasible")
        return pd.DataFrame(columns | {"error": [e.error for e in self.evaluations]})

    def _matches(self, params: dict[str, Any], evaluation: Evaluation) -> bool:
        own = evaluation.params
        if len(params) == len(own) and all(params.get(name) is value for name, value in own.items()):
            return True
        return bool((self.space.encode([self.space.parse(params)]) == evaluation.point).all())

    def _results(self) -> Array:
        unknown = (np.nan,) * len(self.names)
        return np.array([e.results or unknown for e in self.evaluations]).reshape(-1, len(self.names))

    def _feasible(self, results: Array) -> Array:
        within = ((results[:, 1:] >= self.limits[:, 0]) & (results[:, 1:] <= self.limits[:, 1])).all(1)
        return within & np.array([e.allowed for e in self.evaluations], bool)


def _bounds(name: str, pair: Any) -> tuple[float, float]:
    if not isinstance(pair, tuple | list) or len(pair) != 2 or list(pair) == [None, None]:
        raise ValueError(f'The limits of "{name}" are (low, high), with None for an open end, not {pair!r}.')
    low, high = (
        side * np.inf if end is None else check_number(f'A limit of "{name}"', end)
        for side, end in zip((-1, 1), pair, strict=True)
    )
    if low >= high:
        raise ValueError(f'The limits of "{name}" leave no room: {pair!r}.')
    return low, high


def _number(name: str, value: Any) -> float:
    if isinstance(value, float):
        return float(value)
    if value is None or value is pd.NA:
        return np.nan
    if hasattr(value, "item") and np.prod(np.shape(value)) == 1:
        value = value.item()
    if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__") or np.ndim(value):
        raise DataError(f'"{name}" must be one number, not {value!r}.')
    return float(value)
