"""A costly smooth function, interpolated between values that are worked out when first needed."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numba import njit

from bayesband.arrays import Array


class Lattice:
    """For a function of positive numbers, with nodes `step` apart in their logs.

    Each argument has a range of logs, beyond which the function is taken to be level. A node's value must not depend
    on which others are asked for with it, so that answers do not depend on what was asked before.
    """

    def __init__(self, function: Callable[..., Array], ranges: Sequence[tuple[float, float]], step: float) -> None:
        self._function, self._step = function, step
        self._first, last = np.round(np.array(ranges) / step).T
        self._shape = (last - self._first + 1).astype(int)

    def __call__(self, *arguments: Array | float) -> Array:
        points = np.empty((*np.broadcast(*arguments).shape, len(arguments)))
        for axis, argument in enumerate(arguments):
            points[..., axis] = np.log(argument) / self._step - self._first[axis]
        flat = points.reshape(-1, len(arguments))
        values, missing = _interpolate(self._values, self._shape, flat)
        if missing.size:
            nodes = np.unique(missing)
            logs = (np.array(np.unravel_index(nodes, self._shape)).T + self._first) * self._step
            self._values[nodes] = self._function(*np.exp(logs.T))
            values, _ = _interpolate(self._values, self._shape, flat)
        return values.reshape(points.shape[:-1])

    @cached_property
    def _values(self) -> Array:
        return np.full(self._shape.prod(), np.nan)


@njit(cache=True, fastmath={"contract"})
def _interpolate(values: Array, shape: Array, points: Array) -> tuple[Array, Array]:
    """Multilinear. Also returns the positions of the nodes that it needed and that have no value yet."""
    out, missing = np.empty(len(points)), []
    corners, shares = np.empty(2 ** len(shape)), np.empty(len(shape))
    offsets, stride = np.zeros(len(corners), np.int64), 1
    for axis in range(len(shape) - 1, -1, -1):
        for corner in range(len(corners)):
            offsets[corner] += stride * (corner >> axis & 1)
        stride *= shape[axis]
    for i in range(len(points)):
        base = 0
        for axis in range(len(shape)):
            place = min(points[i, axis], shape[axis] - 1) if points[i, axis] > 0 else 0.0
            cell = min(int(place), shape[axis] - 2)
            base, shares[axis] = base * shape[axis] + cell, place - cell
        for corner in range(len(corners)):
            corners[corner] = values[base + offsets[corner]]
        for axis in range(len(shape) - 1, -1, -1):
            for corner in range(1 << axis):
                corners[corner] += shares[axis] * (corners[corner + (1 << axis)] - corners[corner])
        out[i] = corners[0]
        if np.isnan(out[i]):
            for offset in offsets:
                if np.isnan(values[base + offset]):
                    missing.append(base + offset)
    return out, np.array(missing, np.int64)
