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
        grids = [distributions] if isinstance(distributions, Mapping) else list(distributions)
        if not grids or not all(isinstance(grid, Mapping) for grid in grids):
            raise TypeError("param_distributions must be a dict by parameter name, or a list of such dicts.")
        self.space: dict[str, Dimension] = {_GRID: Choice(range(len(grids)))}
        self._readers: dict[str, tuple[str, _Reader]] = {}
        for number, grid in enumerate(grids):
            parents = {parent for given in grid.values() for parent in getattr(given, "when", None) or ()}
            for name, given in grid.items():
                dimension, reader = _read(
                    name, Choice(given) if name in parents and isinstance(given, list) else given, rng
                )
                when = {f"{number}: {parent}": values for parent, values in (dimension.when or {}).items()}
                when |= {_GRID: number} if len(grids) > 1 else {}
                self.space[f"{number}: {name}"] = dimension.only_when(when or None)
                self._readers[f"{number}: {name}"] = name, reader

    def __call__(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name: reader.value(params[key]) for key, (name, reader) in self._readers.items() if key in params}

    def locate(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The point that stands for these settings, in the first dict that can hold them."""
        space = Space(self.space)
        for number in range(self.space[_GRID].count):  # type: ignore[arg-type]
            keys = {f"{number}: {name}": value for name, value in settings.items()}
            if keys.keys() <= self._readers.keys():
                with suppress(ValueError):
                    return space.parse(
                        {_GRID: number} | {key: self._readers[key][1].place(x) for key, x in keys.items()}
                    )
        raise ValueError(f"first= has {settings}, which is not a whole set of values from param_distributions.")


def _read(name: str, given: Any, rng: np.random.RandomState) -> tuple[Dimension, _Reader]:
    """A distribution is searched through its quantiles, and a list of numbers in order."""
    if isinstance(given, Float | Choice):
        return given, _Reader(lambda value: value, lambda value: value)
    if hasattr(given, "ppf"):
        low, high = given.support()
        if hasattr(given, "pmf") and high - low < _SAMPLES:
            given = [value for value in range(int(low), int(high) + 1) if given.pmf(value) > 0]
        else:
            return Float(_EDGE, 1 - _EDGE), _Reader(
                partial(_quantile, given), lambda value: np.clip(given.cdf(value), _EDGE, 1 - _EDGE)
            )
    elif hasattr(given, "rvs"):
        given = [given.rvs(random_state=rng) for _ in range(_SAMPLES)]
    if isinstance(given, str) or not hasattr(given, "__len__") or not len(given):
        raise TypeError(f"{name!r} needs a list of values, a distribution, or a bb.Float, bb.Int or bb.Choice.")
    values = list(given)
    if len(values) > 2 and all(isinstance(value, Real) and not isinstance(value, bool) for value in values):
        values = [value for value, _ in sorted({(value, isinstance(value, Integral)) for value in values})]
        return Int(0, len(values) - 1), _Reader(values.__getitem__, values.index)
    return Choice(range(len(values))), _Reader(values.__getitem__, values.index)


def _quantile(distribution: Any, level: float) -> float:
    return (int if hasattr(distribution, "pmf") else float)(distribution.ppf(level))
