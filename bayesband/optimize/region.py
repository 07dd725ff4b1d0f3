"""Where a search may look, and candidates to start from there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from bayesband.arrays import Array
from bayesband.optimize.space import Space

_SAME = 1e-7
"""Points that are closer than this are one point."""
_WIDEST, _NARROWEST = 0.8, 0.01


@dataclass(frozen=True, eq=False)
class Region:
    space: Space
    constraints: Sequence[Callable[..., bool]]
    taken: Array
    """Points not to repeat."""
    succeeded: Array
    failed: Array
    low: Array
    high: Array

    def allowed(self, points: Array) -> Array:
        mask = _nearest(points, self.taken) > _SAME * (self.space.count == np.inf)
        if len(self.failed) and len(self.succeeded):
            distances = cdist(points, self.failed)
            mask &= ~((distances <= _nearest(points, self.succeeded)[:, None]) & (distances <= self._reaches)).any(1)
        if self.constraints and mask.any():
            mask[mask] = [satisfies(self.constraints, params) for params in self.space.decode(points[mask])]
        return mask

    def everywhere(self, count: int, rng: np.random.Generator) -> Array:
        """Random points of the box."""
        points = self.space.at(rng.random((count, len(self.space.varying))))
        narrow = self.high - self.low < 1
        return (
            self.space.snap(np.where(narrow, self.low + points * (self.high - self.low), points))
            if narrow.any()
            else points
        )

    def near(self, centers: Array, count: int, rng: np.random.Generator) -> Array:
        """Steps from the `centers`, of many sizes, each in a few of the inputs."""
        space, inputs = self.space, len(self.space.varying)
        points = centers[rng.integers(len(centers), size=count)]
        moved = (rng.random((count, inputs)) < np.maximum(rng.random((count, 1)), 1 / inputs))[:, space.owners]
        steps = 10 ** rng.uniform(-3, -0.4, (count, 1)) * rng.standard_normal(points.shape) * (self.high - self.low)
        points = np.where(moved & space.smooth, (points + steps).clip(self.low, self.high), points)
        if not space.smooth.all():
            redrawn = (rng.random((count, inputs)) < min(0.3, 2 / inputs))[:, space.owners] & ~space.smooth
            points = np.where(redrawn, self.everywhere(count, rng), points)
        return space.snap(points)

    def trusted(self, center: Array, values: Array) -> Self:
        """A box around the best point, which widens after successes and narrows after failures.

        It follows TuRBO (Eriksson et al., 2019), but opens again where that would forget the data and restart.
        """
        width, streak, patience = _WIDEST, 0, max(4, len(self.space.varying) // 4)
        for improved in (values[1:] < np.minimum.accumulate(values)[:-1])[10:]:
            streak = max(streak, 0) + 1 if improved else min(streak, 0) - 1
            if streak in (3, -patience):
                width, streak = min(2 * width, 2 * _WIDEST) if improved else width / 2, 0
            width = _WIDEST if width < _NARROWEST else width
        return self.around(center, width / 2)

    def around(self, center: Array, distance: float) -> Self:
        """A box, which leaves small integers and choices free."""
        reach = np.where(self.space.smooth, distance, 1)
        return replace(self, low=(center - reach).clip(0, 1), high=(center + reach).clip(0, 1))

    @cached_property
    def _reaches(self) -> Array:
        """How far each failure rules out the points that are nearer to it than to any success.

        Two failures with no success between them mark a region, so without limit. A lone one may be an accident, and
        reaches half way to its nearest success.
        """
        apart = cdist(self.failed, self.failed) + np.diag(np.full(len(self.failed), np.inf))
        paired = _nearest((self.failed + self.failed[apart.argmin(1)]) / 2, self.succeeded) > apart.min(1) / 2
        return np.where(paired, np.inf, _nearest(self.failed, self.succeeded) / 2)

    def remaining(self) -> Array:
        """Every allowed point of a space that can be counted."""
        everything = self.space.everything()
        points = self.space.encode(list(compress(everything, (satisfies(self.constraints, p) for p in everything))))
        return points[replace(self, constraints=()).allowed(points)]


def satisfies(constraints: Sequence[Callable[..., bool]], params: dict) -> bool:
    for constraint in constraints:
        met = constraint(**params)
        if not isinstance(met, bool | np.bool_):
            raise TypeError(f"A constraint returns True or False, as in lambda x, y: x + y <= 1, not {met!r}.")
        if not met:
            return False
    return True


def _nearest(points: Array, others: Array) -> Array:
    return cdist(points, others).min(1, initial=np.inf)
