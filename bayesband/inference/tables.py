"""Independent distributions as tables, and the probabilities that compare them, by quadrature."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit
from scipy.special import ndtr

from bayesband.arrays import Array

_LARGEST = 1e100


@dataclass(frozen=True)
class Table:
    """Distribution functions that pass through `levels` at `values`, cubic in between. Shape (run, arm, knot).

    With knots at the standard Normal scores -5, -4.75, ... 5, probabilities are right to 0.0001, or to 0.001
    where a density is infinite or has no mean.
    """

    values: Array
    levels: Array

    @classmethod
    def of_quantiles(cls, quantiles: Array, scores: Array) -> Self:
        return cls(*_at_scores(quantiles.reshape(len(quantiles), -1, len(scores)), scores))

    @classmethod
    def mix(cls, weights: Array, parts: Sequence[Self]) -> Self:
        values = np.sort(np.concatenate([part.values for part in parts], axis=2))
        shares = weights.reshape(len(parts), *values.shape[:2], 1)
        return cls(values, np.sum(shares * [part.cdf(values) for part in parts], axis=0))

    def scaled(self, scale: Array | float, shift: Array | float = 0.0) -> Table:
        """Both arguments broadcast to (run, arm)."""
        values, falls = (
            np.atleast_1d(scale)[..., None] * self.values + np.atleast_1d(shift)[..., None],
            np.less(scale, 0),
        )
        if falls.all():
            return Table(values[..., ::-1].copy(), 1 - self.levels[..., ::-1])
        falls = np.atleast_1d(falls)[..., None]
        return Table(
            np.where(falls, values[..., ::-1], values), np.where(falls, 1 - self.levels[..., ::-1], self.levels)
        )

    def cdf(self, points: Array) -> Array:
        """At points of shape (run, arm, point)."""
        return _cdf(self._cubics, points)

    def lead(self, among: Array, margin: float = 0.0) -> Array:
        """For each arm in the mask `among`, the chance that it exceeds all the others by more than `margin`."""
        return _compare_all(self._cubics, among, -float(margin), 0.0) if margin else _lead(self._cubics, among)

    def spread(self, among: Array, margin: float) -> Array:
        """For each run, the chance that the arms in the mask `among` all lie within `margin` of each other."""
        return _compare_all(self._cubics, among, float(margin), 1.0).sum(1).clip(0, 1)

    def beats(self, among: Array, rivals: Array, margins: Array) -> Array:
        """For each arm in the mask `among`, the chance that it exceeds its run's rival by more than its margin."""
        return _compare_pairs(self._cubics, among, rivals, margins)

    @cached_property
    def _cubics(self) -> Array:
        return _fit(self.values, self.levels)


def once_for_each(function: Callable[[Array, Array], Array], parameter: Array, scores: Array) -> Array:
    """A slow quantile function at each score's level, along a new last axis. Runs often share a parameter."""
    distinct, inverse = np.unique(parameter, return_inverse=True)
    return function(distinct[:, None], ndtr(scores))[inverse]


@njit(cache=True)
def _at_scores(quantiles: Array, scores: Array) -> tuple[Array, Array]:
    levels = np.array([math.erfc(-score / math.sqrt(2)) / 2 for score in scores])
    levels[0], levels[-1] = 0, 1
    return np.minimum(np.maximum(quantiles, -_LARGEST), _LARGEST), np.zeros(quantiles.shape) + levels


@njit(cache=True, error_model="numpy")
def _fit(values: Array, levels: Array) -> Array:
    """For each knot: its value, one over the gap to the next, and the cubic's coefficients across that gap."""
    runs, arms, knots = values.shape
    cubics = np.zeros((runs, arms, knots, 6))
    for run, arm in np.ndindex(runs, arms):
        x, y, own = values[run, arm], levels[run, arm], cubics[run, arm]
        for j in range(knots):
            own[j, 0], own[j, 2] = x[j], y[j]
            if j + 1 < knots and x[j + 1] - x[j] > 1e-300:
                own[j, 1] = 1 / (x[j + 1] - x[j])
        entering = 0.0
        for j in range(knots - 1):
            gap, rise, leaving = x[j + 1] - x[j], y[j + 1] - y[j], 0.0
            if j + 2 < knots and x[j + 2] > x[j]:
                # The slope of the parabola through three knots.
                here, after = rise * own[j, 1], (y[j + 2] - y[j + 1]) * own[j + 1, 1]
                leaving = here + (after - here) * (gap / (x[j + 2] - x[j]))
            first, last = min(entering * gap, 3 * rise), min(leaving * gap, 3 * rise)
            own[j, 3], own[j, 4], own[j, 5] = first, 3 * rise - 2 * first - last, first + last - 2 * rise
            entering = leaving
    return cubics


@njit(inline="always", fastmath={"contract"})
def _follow(cubics: Array, run: int, arm: int, shift: float, x: float, passed: int) -> tuple[float, int]:
    """The level at `x + shift`, and how many knots that has passed, which is at least `passed`."""
    while passed < cubics.shape[2] and cubics[run, arm, passed, 0] - shift <= x:
        passed += 1
    if passed == 0:
        return 0.0, passed
    j = passed - 1
    t = (x - (cubics[run, arm, j, 0] - shift)) * cubics[run, arm, j, 1]
    higher = cubics[run, arm, j, 3] + t * (cubics[run, arm, j, 4] + t * cubics[run, arm, j, 5])
    return cubics[run, arm, j, 2] + t * higher, passed


@njit(cache=True)
def _cdf(cubics: Array, points: Array) -> Array:
    out = np.empty(points.shape)
    for run, arm, i in np.ndindex(points.shape):
        out[run, arm, i] = _follow(cubics, run, arm, 0.0, points[run, arm, i], 0)[0]
    return out


@njit(inline="always")
def _cell_end(cubics: Array, run: int, arm: int, shift: float, x: float, passed: int) -> float:
    """Two knots on from `x`. Knots that coincide are a jump, which gets a cell to itself."""
    if passed == cubics.shape[2]:
        return np.inf
    end = cubics[run, arm, min(passed + 1, cubics.shape[2] - 1), 0] - shift
    if end == cubics[run, arm, passed, 0] - shift and passed + 1 < cubics.shape[2]:
        before = np.nextafter(end, -np.inf)
        return before if before > x else end
    return end


@njit(inline="always", fastmath={"contract"})
def _stieltjes(g0: float, g1: float, g2: float, f0: float, f1: float, f2: float) -> float:
    """The integral of g df over a cell, from both ends and the middle: trapezoids with Richardson's correction."""
    return (4 * ((g0 + g1) * (f1 - f0) + (g1 + g2) * (f2 - f1)) - (g0 + g2) * (f2 - f0)) * (1 / 6)


@njit(cache=True)
def _compare_pairs(cubics: Array, among: Array, rivals: Array, margins: Array) -> Array:
    out = np.zeros(among.shape)
    for run, arm in np.ndindex(among.shape):
        rival, shift = rivals[run], -margins[run, arm]
        if not among[run, arm] or np.isnan(shift):
            continue
        x = np.nextafter(max(cubics[run, arm, 0, 0], cubics[run, rival, 0, 0] - shift), -np.inf)
        f0, own = _follow(cubics, run, arm, 0.0, x, 0)
        g0, other = _follow(cubics, run, rival, shift, x, 0)
        total = 0.0
        while own < cubics.shape[2] and other < cubics.shape[2]:
            end = min(_cell_end(cubics, run, arm, 0.0, x, own), _cell_end(cubics, run, rival, shift, x, other))
            f1, own = _follow(cubics, run, arm, 0.0, (x + end) / 2, own)
            g1, other = _follow(cubics, run, rival, shift, (x + end) / 2, other)
            f2, own = _follow(cubics, run, arm, 0.0, end, own)
            g2, other = _follow(cubics, run, rival, shift, end, other)
            total += _stieltjes(g0, g1, g2, f0, f1, f2)
            x, f0, g0 = end, f2, g2
        out[run, arm] = min(max(total + 1 - f0, 0.0), 1.0)
    return out


@njit(cache=True)
def _lead(cubics: Array, among: Array) -> Array:
    chances = _compare_all(cubics, among, 0.0, 0.0)
    for own in chances:
        own /= max(own.sum(), 1e-300)
    return chances


@njit(cache=True)
def _compare_all(cubics: Array, among: Array, shift: float, subtract: float) -> Array:
    """For each arm, the integral over its distribution F of the others' product of F(x + shift) - subtract * F(x)."""
    out, arms = np.zeros(among.shape), np.empty(among.shape[1], np.int64)
    passed, factors = np.empty((2, len(arms)), np.int64), np.empty(len(arms))
    f, g = np.empty((3, len(arms))), np.empty((3, len(arms)))
    for run in range(len(among)):
        count, x = 0, -np.inf
        for arm in range(len(arms)):
            if among[run, arm]:
                arms[count], passed[0, count], passed[1, count] = arm, 0, 0
                count, x = count + 1, max(x, cubics[run, arm, 0, 0] - max(shift, 0.0))
        x = end = np.nextafter(x, -np.inf)
        first = True
        while count and end < np.inf:
            for node in range(1, 3):
                at, product = (x + end) / 2 if node == 1 else end, 1.0
                for i in range(count):
                    level, passed[0, i] = _follow(cubics, run, arms[i], 0.0, at, passed[0, i])
                    f[node, i], g[node, i] = level, product
                    if shift:
                        level, passed[1, i] = _follow(cubics, run, arms[i], shift, at, passed[1, i])
                    factors[i] = level - subtract * f[node, i]
                    product *= factors[i]
                product = 1.0
                for i in range(count - 1, -1, -1):
                    g[node, i] *= product
                    product *= factors[i]
            x, end = end, np.inf
            for i in range(count):
                if not first:
                    out[run, arms[i]] += _stieltjes(g[0, i], g[1, i], g[2, i], f[0, i], f[1, i], f[2, i])
                f[0, i], g[0, i] = f[2, i], g[2, i]
                end = min(end, _cell_end(cubics, run, arms[i], 0.0, x, passed[0, i]))
                if shift:
                    end = min(end, _cell_end(cubics, run, arms[i], shift, x, passed[1, i]))
            first = False
    return np.minimum(np.maximum(out, 0.0), 1.0)
