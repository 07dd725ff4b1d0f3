"""What index policies ask about each arm's posterior: its moments, and how much lies beyond a value."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy
from scipy.special import ndtr

from bayesband.arrays import Array

_KNOTS = np.array([-5.5, -4, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 5.5])
LEVELS = ndtr(_KNOTS)
_EDGES = np.linspace(-5.5, 5.5, 111)
_MASSES = np.diff([0, *ndtr(_EDGES[1:-1]), 1])


class Tails(ABC):
    """A distribution for each entry of an array. Arguments broadcast against that array."""

    @abstractmethod
    def mean(self) -> Array: ...

    @abstractmethod
    def sd(self) -> Array: ...

    @abstractmethod
    def above(self, value: Array) -> Array:
        """P(X > value)."""

    @abstractmethod
    def excess(self, value: Array) -> Array:
        """E[(X - value)+]."""

    def expectile(self, odds: Array | float) -> Array:
        """The e at which odds * E[(X - e)+] = E[(e - X)+]. It is the mean at odds of 1, and rises with them."""
        return self.solve_expectile(odds)

    @np.errstate(invalid="ignore")
    def solve_expectile(self, odds: Array | float) -> Array:
        """Newton's method, which from the mean never overshoots."""
        mean, extra = self.mean(), odds - 1
        value, moving = mean, np.isfinite(mean)
        for _ in range(60):
            step = (mean + extra * self.excess(value) - value) / (1 + extra * self.above(value))
            value = np.where(moving, value + step, value)
            moving = moving & (np.abs(step) > 1e-4 * np.abs(value - mean))
            if not moving.any():
                break
        return value


@dataclass(frozen=True)
class Scaled(Tails):
    """`shift + scale * signal`."""

    signal: Tails
    scale: Array | float
    shift: Array | float = 0.0

    def mean(self) -> Array:
        return self.shift + self._scaled(self.signal.mean())

    def sd(self) -> Array:
        return np.abs(self._scaled(self.signal.sd()))

    def above(self, value: Array) -> Array:
        above = self.signal.above(self._unscaled(value))
        return np.select([np.greater(self.scale, 0), np.less(self.scale, 0)], [above, 1 - above], self.shift > value)

    def excess(self, value: Array) -> Array:
        beyond = np.abs(self._scaled(self.signal.excess(self._unscaled(value))))
        return np.maximum(beyond + np.where(np.greater(self.scale, 0), 0, self.mean() - value), 0)

    def expectile(self, odds: Array | float) -> Array:
        return self.shift + self._scaled(self.signal.expectile(np.where(np.less(self.scale, 0), 1 / odds, odds)))

    def _scaled(self, signal: Array) -> Array:
        return self.scale * np.where(self.scale == 0, 0, signal)

    def _unscaled(self, value: Array) -> Array:
        return (value - self.shift) / np.where(self.scale == 0, 1, self.scale)


class Tabulated(Tails):
    """Known by their quantiles at `LEVELS`, on a leading axis. A spline in Normal scores cuts them into slices."""

    def __init__(self, quantiles: Array) -> None:
        self._median = quantiles[len(LEVELS) // 2]
        self._slices = np.moveaxis(quantiles - self._median, 0, -1) @ _spline()
        self._mean = self._slices @ _MASSES

    def mean(self) -> Array:
        return self._median + self._mean

    def sd(self) -> Array:
        return np.sqrt((self._slices - self._mean[..., None]) ** 2 @ _MASSES)

    def above(self, value: Array) -> Array:
        widths = np.maximum(np.gradient(self._slices, axis=-1), 1e-200)
        return np.clip(self._beyond(value) / widths + 0.5, 0, 1) @ _MASSES

    def excess(self, value: Array) -> Array:
        return np.maximum(self._beyond(value), 0) @ _MASSES

    def expectile(self, odds: Array | float) -> Array:
        """The most extreme of the means in which all slices above some point count `odds` times."""
        extra = np.expand_dims(odds - 1, -1)
        sums = np.cumsum((self._slices * _MASSES)[..., ::-1], axis=-1)
        means = (self._mean[..., None] + extra * sums) / (1 + extra * np.cumsum(_MASSES[::-1]))
        return self._median + np.where(np.greater(odds, 1), means.max(-1), means.min(-1))

    def _beyond(self, value: Array) -> Array:
        return self._slices - (value - self._median)[..., None]


@cache
def _spline() -> Array:
    """The matrix that takes values at the knots to those in the middle of each slice."""
    return scipy.interpolate.CubicSpline(_KNOTS, np.eye(len(_KNOTS)), bc_type="natural")(
        (_EDGES[1:] + _EDGES[:-1]) / 2
    ).T
