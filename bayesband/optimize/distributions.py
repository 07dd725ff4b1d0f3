"""Reads scikit-learn's `param_distributions` as a space, and turns its points back into an estimator's settings."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from bayesband.optimize.space import Choice, Dimension, Float, Int, Space

_GRID, _SAMPLES, _EDGE = "grid", 1000, 1e-4


class _Reader(NamedTuple):
    """From an input of the space to an estimator's setting, and back."""

    value: Callable[[Any], Any]
    place: Callable[[Any], Any]


class Settings:
    """Several dicts become a choice between them, under which each one's inputs exist."""

    def __init__(
        self, distributions: Mapping[str, Any] | Sequence[Mapping[str, Any]], rng: np.random.RandomState
    ) -> None:
        self._grids = grids = [distributions] if isinstance(distributions, Mapping) else list(distributions)
        if not grids or not all(isinstance(grid, Mapping) for grid in grids):
            raise TypeError("param_distributions must be a dict by parameter name, or a list of such dicts.")
        self.space: dict[str, Dimension] = {_GRID: Choice(range(len(grids)))}
        self._readers: dict[str, tuple[str, _Reader]] = {}
        for number, grid in enumerate(grids):
            parents = {parent for given in grid.values() for parent in getattr(given, "when", None) or ()}
            read = {name: _read(name, given, name in parents, rng) for name, given in grid.items()}
            # Checked under their own names, which are the ones for an error to show.
            Space({_GRID: Choice([0])} | {name: dimension for name, (dimension, _) in read.items()})
            for name, (dimension, reader) in read.items():
                when = {f"{number}: {parent}": values for parent, values in (dimension.when or {}).items()}
                when |= {_GRID: number} if len(grids) > 1 else {}
                self.space[f"{number}: {name}"] = dimension.only_when(when or None)
                self._readers[f"{number}: {name}"] = name, reader

    def __call__(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name: reader.value(params[key]) for key, (name, reader) in self._readers.items() if key in params}

    def locate(self, settings: Mapping[str, Any]) -> dict[str, Any] | None:
        """The point that stands for these settings, in the first dict that can hold them, if any can."""
        for number in range(len(self._grids)):
            with suppress(KeyError, TypeError, ValueError):
                keys = {f"{number}: {name}": value for name, value in settings.items()}
                places = {key: self._readers[key][1].place(value) for key, value in keys.items()}
                return Space(self.space).parse({_GRID: number} | places)
        return None


def _read(name: str, given: Any, is_parent: bool, rng: np.random.RandomState) -> tuple[Dimension, _Reader]:
    """A distribution is searched through its quantiles, and a list of numbers in order."""
    if hasattr(given, "ppf") and np.isfinite(given.ppf(0.5)):
        if not hasattr(given, "pmf"):
            return Float(_EDGE, 1 - _EDGE), _Reader(partial(_quantile, given), given.cdf)
        quantiles = np.unique(given.ppf(np.linspace(_EDGE, 1 - _EDGE, 10 * _SAMPLES)))
        given = (quantiles if (quantiles % 1).any() else quantiles.astype(int)).tolist()
    elif hasattr(given, "rvs"):
        given = list({repr(value): value for value in (given.rvs(random_state=rng) for _ in range(_SAMPLES))}.values())
    if isinstance(given, Float):
        return given, _Reader(_same, _same)
    if not isinstance(given, Choice) and (isinstance(given, str) or not hasattr(given, "__len__") or not len(given)):
        raise TypeError(f"{name!r} needs a list of values, a distribution, or a bb.Float, bb.Int or bb.Choice.")
    if isinstance(given, Choice) or is_parent:
        choice = given if isinstance(given, Choice) else Choice(given)
        return choice, _Reader(_same, lambda value: choice.values[_position(choice.values, value)])
    values = list(given)
    ordered = len(values) > 2 and all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    if ordered:
        values = [value for value, _ in sorted({(value, isinstance(value, Integral)) for value in values})]
    dimension = Int(0, len(values) - 1) if ordered else Choice(range(len(values)))
    return dimension, _Reader(values.__getitem__, partial(_position, values))


def _position(values: Sequence[Any], value: Any) -> int:
    """By how they print, which tells 1 from 1.0 and knows an estimator's clone."""
    return [str(own) for own in values].index(str(value))


def _quantile(distribution: Any, level: float) -> float:
    return float(distribution.ppf(level))


def _same(value: Any) -> Any:
    return value
