"""Continuum-armed bandits that keep a list of arms: a fixed grid, and zooming."""

import heapq
import math
from abc import abstractmethod
from collections import Counter

import numpy as np
from scipy.spatial.distance import cdist

from bayesband.arrays import Array
from bayesband.optimize.methods.continuum import FINEST, MOST_MISSES, Place, Structure
from bayesband.optimize.methods.scale import Scale

_MOST_CELLS = 10**6
_PROBES = 48


class _Arms(Structure):
    """Plays the arm with the lowest bound. A heap holds the bounds, and outdated entries are skipped."""

    def __init__(self, inputs: int, scale: Scale, horizon: int, rng: np.random.Generator) -> None:
        super().__init__(inputs, scale, horizon, rng)
        self.places: list[Place] = []
        self.plays: list[int] = []
        self._counts: list[int] = []
        self._means: list[float] = []
        self._bounds: list[float] = []
        self._heap: list[tuple[float, int]] = []
        self._misses: Counter[int] = Counter()

    def choose(self) -> Place:
        while self._heap[0][0] != self._bounds[self._heap[0][1]]:
            heapq.heappop(self._heap)
        return self.places[self._heap[0][1]]

    def learn(self, ticket: int, value: float) -> None:
        if value < math.inf:
            self._counts[ticket] += 1
            self._means[ticket] += (value - self._means[ticket]) / self._counts[ticket]
            self._rank(ticket)

    def rescale(self, scale: Scale, horizon: int) -> bool:
        self.scale, self.horizon, self._heap = scale, horizon, []
        for arm in range(len(self.places)):
            self._rank(arm)
        return True

    def recommend(self) -> Place:
        counts = np.array(self._counts)
        arm = np.where(counts, self._means + self.width / np.sqrt(np.maximum(counts, 1)), np.inf).argmin()
        return self.places[arm]

    @abstractmethod
    def bonus(self, plays: int) -> float: ...

    def add(self, place: Place) -> int:
        for column, value in zip(
            (self.places, self.plays, self._counts, self._means, self._bounds), (place, 0, 0, 0.0, 0.0), strict=True
        ):
            column.append(value)  # type: ignore[attr-defined]
        self._rank(len(self.places) - 1)
        return len(self.places) - 1

    def play(self, arm: int) -> int:
        self.plays[arm] += 1
        self._rank(arm)
        return arm

    def miss(self, arm: int, count: int = 1) -> None:
        self._misses[arm] += count
        self._rank(arm)

    def _rank(self, arm: int) -> None:
        """An untried arm goes first, and one whose every value is still to come goes last."""
        if self._misses[arm] >= MOST_MISSES:
            self._bounds[arm] = math.inf
        elif self._counts[arm]:
            self._bounds[arm] = self._means[arm] - self.bonus(self.plays[arm])
        else:
            self._bounds[arm] = 1e300 * (1 + self.plays[arm] / 1e6) if self.plays[arm] else -math.inf
        heapq.heappush(self._heap, (self._bounds[arm], arm))


class Grid(_Arms):
    """UCB on the centres of equal cells, so many that coarseness and exploration cost about the same.

    That is (T / log T) ** (1 / (d + 2)) to a side if the Lipschitz bound is twice the noise, and regret then
    grows as T ** ((d + 1) / (d + 2)).
    """

    description = "UCB on a fixed grid"

    def __init__(self, inputs: int, scale: Scale, horizon: int, rng: np.random.Generator) -> None:
        super().__init__(inputs, scale, horizon, rng)
        steepness = scale.lipschitz / (2 * scale.noise) if scale.noise else 1e100
        side = (horizon / math.log(horizon) * min(steepness, 1e100) ** 2) ** (1 / (inputs + 2))
        most = min(horizon if not scale.noise else horizon / 2, _MOST_CELLS)
        self._sides = np.full(inputs, max(1, min(round(side), int(most ** (1 / inputs) + 1e-9))))
        for axis in range(inputs):
            if self._sides[axis] < max(2, round(side)) and self._sides.prod() * (1 + 1 / self._sides[axis]) <= most:
                self._sides[axis] += 1
        # Arms are tried in random order, so that a short run does not stay in one corner.
        cells = rng.permutation(self._sides.prod())
        self._arms, self._strides = cells.argsort(), np.cumprod([1, *self._sides[:-1]])
        for centre in (cells[:, None] // self._strides % self._sides + 0.5) / self._sides:
            self.add(tuple(centre.tolist()))

    def mark(self, place: Place) -> int:
        return self.play(self._arms[self._cell(place) @ self._strides])

    def refuse(self, place: Place) -> None:
        """The arm moves to another place in its cell."""
        arm = self._arms[(cell := self._cell(place)) @ self._strides]
        self.places[arm] = tuple(((cell + self.rng.random(self.inputs)) / self._sides).tolist())
        self.miss(arm)

    def bonus(self, plays: int) -> float:
        return self.width / math.sqrt(plays)

    def rescale(self, scale: Scale, horizon: int) -> bool:
        return horizon == self.horizon and super().rescale(scale, horizon)

    def _cell(self, place: Place) -> Array:
        return np.minimum(place * self._sides, self._sides - 1).astype(int)


class Zooming(_Arms):
    """Each arm covers a ball that shrinks as it is played, and a place that no ball covers becomes an arm.

    A ball reaches as far as the function can change by the arm's confidence width. So that small noise does not
    call for a fine cover at once, it shrinks by no more than a factor of sqrt(2) for each play.
    """

    description = "zooming"

    def __init__(self, inputs: int, scale: Scale, horizon: int, rng: np.random.Generator) -> None:
        super().__init__(inputs, scale, horizon, rng)
        self._positions: dict[Place, int] = {}
        self._centres, self._radii, self._probed = np.empty((64, inputs)), np.empty(64), np.empty(64)
        """`_probed` is each ball's radius when it was last known to cover what others do not."""
        self._unchecked: list[int] = []
        self._refusals = 0

    def choose(self) -> Place:
        """Only a ball that has shrunk can have uncovered a place, and it is probed each time it has by a tenth."""
        if not self.places:
            return tuple(self.rng.random(self.inputs).tolist())
        while self._unchecked:
            arm, count = self._unchecked[-1], len(self.places)
            low, high = (np.clip(self._centres[arm] + side * self._probed[arm], 0, 1) for side in (-1, 1))
            probes = self.rng.uniform(low, high, (_PROBES, self.inputs))
            gaps = (cdist(probes, self._centres[:count], "chebyshev") - self._radii[:count]).min(1)
            if gaps.max() > 0 and self._refusals < MOST_MISSES:
                # The widest gap may lie deep in a forbidden region, so after a refusal any will do.
                return tuple(probes[(gaps > 0 if self._refusals else gaps).argmax()].tolist())
            self._probed[self._unchecked.pop()], self._refusals = self._radii[arm], 0
        return super().choose()

    def mark(self, place: Place) -> int:
        arm = self._positions[place] if place in self._positions else self._activate(place)
        self._shrink(self.play(arm))
        self.is_stuck |= not self.scale.noise and self._radii[arm] == FINEST < self._radius(self.plays[arm] - 1)
        return arm

    def refuse(self, place: Place) -> None:
        if place in self._positions:
            self.miss(self._positions[place], MOST_MISSES)
        else:
            self._refusals += 1

    def bonus(self, plays: int) -> float:
        if not self.scale.noise and self._radius(plays) == FINEST:
            return -math.inf
        return self.width / math.sqrt(plays) + self.scale.lipschitz * self._radius(plays)

    def rescale(self, scale: Scale, horizon: int) -> bool:
        super().rescale(scale, horizon)
        for arm in range(len(self.places)):
            self._shrink(arm)
        return True

    def _radius(self, plays: int) -> float:
        return max(self.width / self.scale.lipschitz / math.sqrt(plays or 1), 2 ** (-1 - plays / 2), FINEST)

    def _activate(self, place: Place) -> int:
        arm = self._positions[place] = self.add(place)
        self._refusals = 0
        if arm == len(self._radii):
            self._centres, self._radii, self._probed = (
                np.concatenate([part, part]) for part in (self._centres, self._radii, self._probed)
            )
        self._centres[arm], self._radii[arm] = place, self._radius(0)
        self._probed[arm] = 1.0 if arm == 0 else self._radii[arm]
        return arm

    def _shrink(self, arm: int) -> None:
        self._radii[arm] = self._radius(self.plays[arm])
        self._probed[arm] = max(self._probed[arm], self._radii[arm])
        if self._radii[arm] < 0.9 * self._probed[arm] and arm not in self._unchecked:
            self._unchecked.append(arm)
