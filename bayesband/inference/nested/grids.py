"""Densities of one number with one peak, each on its own grid. The grids move and shrink to follow the peaks.

A grid's nodes lie at `center + scale * sinh(u)`, for evenly spaced u. They are dense near the peak and reach forty
scales from it, and sums over them converge exponentially for a smooth density.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from bayesband.arrays import Array

_NODES, _STEP = 48, 0.19
_U = _STEP * (np.arange(_NODES) - (_NODES - 1) / 2)
_OFFSETS, _WIDTHS = np.sinh(_U), _STEP * np.cosh(_U)
_NARROWNESS = 1 / _WIDTHS
_MOST_PASSES = 30
_LEAST_LOG, _LEAST = -40, np.float32(1e-18)
"""Nothing is smaller, so that no product underflows, which is slow."""


class Grids(NamedTuple):
    """The arrays have the same leading axes."""

    frames: Array
    """Each grid's center and scale."""
    weights: Array
    """Of its nodes. They sum to one."""
    log_masses: Array
    """Minus infinity for a density that is nowhere positive, or that no grid could follow."""

    @classmethod
    def fit(cls, log_density: Callable[[Array, Array], Array], frames: Array) -> Self:
        """Starting from `frames`. `log_density` takes the positions of some densities, and the nodes for each."""
        count = len(frames)
        grids = cls(frames.copy(), np.empty((count, _NODES), np.float32), np.empty(count))
        some = np.arange(count)
        for _ in range(_MOST_PASSES):
            frames = grids.frames[some]
            weights, tops = scaled(log_density(some, nodes(frames)) + np.log(_WIDTHS))
            log_totals, better, is_astray = _reframe(weights, frames)
            grids.weights[some], grids.log_masses[some] = weights, tops + log_totals + np.log(frames[:, 1])
            is_astray &= tops > -np.inf
            if not len(some := some[is_astray]):
                break
            grids.frames[some] = better[is_astray]
        grids.log_masses[some] = -np.inf
        return grids

    def times(self, factors: Array, tops: Array) -> Grids | None:
        """Each density times `scaled` factors at its nodes, unless the grids would no longer suit them all."""
        weights = self.weights * factors
        log_totals, _, is_astray = _reframe(weights, self.frames)
        log_masses = self.log_masses + tops
        return None if is_astray[log_masses > -np.inf].any() else Grids(self.frames, weights, log_masses + log_totals)


def nodes(frames: Array) -> Array:
    return frames[:, :1] + frames[:, 1:] * _OFFSETS


def scaled(logs: Array) -> tuple[Array, Array]:
    """For the logs of values at the nodes: those values as shares of each grid's highest, and its log."""
    tops = logs.max(1)
    return np.exp(np.maximum(logs - np.maximum(tops, -1e300)[:, None], _LEAST_LOG).astype(np.float32)), tops


@njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def _reframe(weights: Array, frames: Array) -> tuple[Array, Array, Array]:
    """Normalises the weights. Returns the log of their total, a better frame, and whether this one is far from it.

    A frame follows the density's eighth power, to stay at the peak of a skewed one.
    """
    totals, better, is_astray = np.empty(len(frames)), np.empty(frames.shape), np.empty(len(frames), np.bool_)
    for i, own in enumerate(weights):
        total, mass, first, second = own.sum(), 0.0, 0.0, 0.0
        for k in range(_NODES):
            own[k] = max(own[k] * (np.float32(1) / total), _LEAST)
            power = (own[k] * _NARROWNESS[k]) ** 8 * _WIDTHS[k]
            mass, first, second = mass + power, first + power * _OFFSETS[k], second + power * _OFFSETS[k] ** 2
        shift = first / mass
        # The peak may lie between two nodes, or beyond the last.
        stretch = np.sqrt(max(8 * (second / mass - shift**2), (1 + shift**2) * (_STEP / 8) ** 2))
        stretch = abs(shift) if abs(shift) > _OFFSETS[-2] else stretch
        totals[i], is_astray[i] = np.log(np.float64(total)), not (abs(shift) < 0.7 and 0.6 < stretch < 1.5)
        better[i, 0], better[i, 1] = frames[i, 0] + frames[i, 1] * shift, frames[i, 1] * stretch
    return totals, better, is_astray


@njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def invert(frames: Array, weights: Array, members: Array, levels: Array) -> None:
    """For grids with axes (member, arm): turns `levels`, of shape (draw, arm), into quantiles of each draw's member.

    A node's weight is spread evenly over its cell. The weights are first sharpened by as much as that blurs them.
    """
    masses = np.zeros(_NODES, np.float32)
    for draw, member in enumerate(members):
        for arm in range(levels.shape[1]):
            own, total = weights[member, arm], np.float32(0)
            for k in range(1, _NODES - 1):
                masses[k] = max(26 * own[k] - own[k - 1] - own[k + 1], np.float32(1e-30))
                total += masses[k]
            left, k = levels[draw, arm] * total, 1
            while left > masses[k] and k < _NODES - 2:
                left, k = left - masses[k], k + 1
            growth = np.exp(_U[k] + _STEP * (min(left / masses[k], 1.0) - 0.5))
            levels[draw, arm] = frames[member, arm, 0] + frames[member, arm, 1] * (growth - 1 / growth) / 2
