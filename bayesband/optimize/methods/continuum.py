"""What the continuum-armed bandits share: a pilot that finds the function's scale, and a replay of the record.

They work on places: one coordinate from 0 to 1 for each input that varies.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, ClassVar

import numpy as np

from bayesband.arrays import Array
from bayesband.optimize.methods.base import Method, point_key
from bayesband.optimize.methods.scale import Scale
from bayesband.optimize.record import Data, Evaluation
from bayesband.optimize.region import satisfies
from bayesband.optimize.task import Task
from bayesband.randomness import branch, generator

type Place = tuple[float, ...]

FINEST = 2.0**-21
MOST_MISSES = 12
"""A region is given up once this many of its places have broken the constraints, and none has met them."""
_PILOT_REPEATS, _GROWTH, _TRIES, _MOST_CAUTION = 3, 1.3, 100, 1000


class Structure(ABC):
    """Arms or cells, with a confidence bound for each."""

    description: ClassVar[str]

    def __init__(self, inputs: int, scale: Scale, horizon: int, rng: np.random.Generator) -> None:
        self.inputs, self.scale, self.horizon, self.rng = inputs, scale, horizon, rng
        self.is_stuck = False
        """Set when it has narrowed a deterministic function down to `FINEST`, and has nothing more to learn there."""

    @property
    def width(self) -> float:
        """The half-width of the confidence interval of one value. That of n values is this over sqrt(n)."""
        return self.scale.noise * math.sqrt(2 * math.log(self.horizon))

    @abstractmethod
    def choose(self) -> Place: ...

    @abstractmethod
    def mark(self, place: Place) -> Any:
        """Count a play whose value is still to come, so that the next goes elsewhere. Returns a ticket for `learn`."""

    @abstractmethod
    def refuse(self, place: Place) -> None:
        """The place just chosen breaks the constraints. That says nothing of the values around it."""

    @abstractmethod
    def learn(self, ticket: Any, value: float) -> None: ...

    @abstractmethod
    def rescale(self, scale: Scale, horizon: int) -> bool:
        """Take a new scale, or return False to be built afresh."""

    @abstractmethod
    def recommend(self) -> Place:
        """The place that is most surely good."""


class ContinuumBandit(Method):
    """Its state follows from the record's events alone, whenever it catches up with them."""

    def __init__(self, kind: type[Structure], task: Task) -> None:
        super().__init__(task)
        self._kind, self._rng = kind, generator(branch(task.seed, 3))
        self._structure: Structure | None = None
        self._events, self._due, self._wants_repeats = 0, 0, False
        self._caution, self._rests, self._resumes = 1.0, 0, 0
        self._failures: defaultdict[bytes, float] = defaultdict(float)
        """For each point that has a result, or minus infinity once it has succeeded."""
        self._places: list[Place] = []
        self._tickets: list[Any] = []
        self._values: dict[int, float] = {}
        """By id. A failure's, or that of an evaluation outside the limits, is infinite."""
        self._latest: dict[bytes, int] = {}
        """The last evaluation of each point."""
        self._offered: tuple[bytes, Place] = b"", ()

    def suggest(self) -> Array | None:
        """Where the structure keeps offering what is known, as in a small space, it is asked less and less often."""
        self._catch_up()
        if self._structure is None:
            return self._pilot()
        if len(self._places) >= self._resumes:
            if (point := self._offer(self._structure)) is not None:
                self._rests = 0
                return point
            self._rests = 2 * self._rests + 1
            self._resumes = len(self._places) + self._rests
        return self.random_point(self._latest)

    def judge(self, data: Data) -> tuple[int, float] | None:
        """The value is the mean at that point or, with few repeats, at the nearest ones."""
        self._catch_up()
        if self._structure is None or not self._structure.scale.noise:
            return None
        distances = np.abs(np.array(self._places)[data.ids] - self._structure.recommend()).max(1)
        best = int(np.where(data.feasible, distances, np.inf).argmin())
        away = np.abs(data.points - data.points[best]).max(1)
        nearest = np.argsort(away)[: max(int(np.count_nonzero(away == 0)), 5, math.isqrt(len(away)))]
        return best, data.values[nearest].mean()

    def _offer(self, structure: Structure) -> Array | None:
        space, constraints = self.task.space, self.task.record.constraints
        for _ in range(_TRIES):
            if structure.is_stuck and not self.task.lipschitz and self._caution < _MOST_CAUTION:
                # An estimated bound may have been too low, and so have ruled out the true optimum.
                self._caution, structure.is_stuck = 2 * self._caution, False
                structure.rescale(structure.scale._replace(lipschitz=2 * structure.scale.lipschitz), structure.horizon)
            place = structure.choose()
            [point] = space.at(np.array([place]))
            if constraints and not satisfies(constraints, space.decode(point[None])[0]):
                structure.refuse(place)
                continue
            earlier = self._latest.get(key := point_key(point))
            value = None if earlier is None else self._values.get(earlier)
            # Under noise a point is worth repeating, unless it is pending, or has failed twice and never succeeded.
            if earlier is None or (value is not None and structure.scale.noise and self._failures[key] < 2):
                self._offered = key, place
                return point
            # What is known already costs nothing.
            ticket = structure.mark(place)
            if value is not None:
                structure.learn(ticket, min(value, structure.scale.cap))
        return None

    def __str__(self) -> str:
        scale = self._structure and self._structure.scale
        found = f" (Lipschitz bound {scale.lipschitz:.3g}, noise {scale.noise:.3g})" if scale else ""
        return self._kind.description + found

    def _pilot(self) -> Array | None:
        """After the first points, a few are repeated to show the noise, unless all their values are equal."""
        if self._wants_repeats and (repeats := len(self._places) - len(self._latest)) < _PILOT_REPEATS:
            return self.task.record.evaluations[sorted(self._values, key=self._values.__getitem__)[repeats]].point
        return self.random_point(self._latest) if len(self._places) > 10 * self.task.initial else None

    def _catch_up(self) -> None:
        record = self.task.record
        while self._events < len(record.events) and self.task.space.varying:
            key, told = record.events[self._events]
            evaluation, self._events = record.evaluations[key], self._events + 1
            if key == len(self._places):
                self._add(key, evaluation)
            if told:
                self._values[key] = record.loss(evaluation, self.task.sign)
                self._failures[point_key(evaluation.point)] += 1 if self._values[key] == math.inf else -math.inf
                if self._structure:
                    self._structure.learn(self._tickets[key], min(self._values[key], self._structure.scale.cap))
                if len(self._values) >= self._due:
                    self._rescale()
        if self._structure is None and self.task.noise is not None and self.task.lipschitz and self.task.space.varying:
            self._build(Scale(self.task.noise, self.task.lipschitz, math.inf))

    def _add(self, key: int, evaluation: Evaluation) -> None:
        offered, place = self._offered
        if offered != (own := point_key(evaluation.point)):
            place = tuple(self.task.space.places(evaluation.point[None])[0].tolist())
        self._places.append(place)
        self._tickets.append(self._structure.mark(place) if self._structure else None)
        self._latest[own] = key

    def _rescale(self) -> None:
        task, good = self.task, {key: value for key, value in self._values.items() if value < math.inf}
        places, values = np.array([self._places[key] for key in good]), np.array(list(good.values()))
        if self._structure is None:
            ready = len(good) >= max(task.initial, _PILOT_REPEATS) and np.ptp(values) > 0
            repeats = len(self._values) - len(self._failures)
            self._wants_repeats = bool(ready and task.noise is None and repeats < _PILOT_REPEATS)
            if not ready or self._wants_repeats:
                self._due = len(self._values) + 1 + len(self._values) // 30
                return
        self._due = math.ceil(_GROWTH * len(self._values))
        if len(good) >= task.initial:
            scale = Scale.estimate(places, values, task.noise, task.lipschitz)
            scale = scale._replace(lipschitz=self._caution * scale.lipschitz)
            # Before there was a cap, failures could not be learned from.
            old = self._structure
            if old is None or old.scale.cap == math.inf or not old.rescale(scale, self._horizon()):
                self._build(scale)

    def _build(self, scale: Scale) -> None:
        self._structure = structure = self._kind(len(self.task.space.varying), scale, self._horizon(), self._rng)
        for key, place in enumerate(self._places):
            self._tickets[key] = structure.mark(place)
            if key in self._values:
                structure.learn(self._tickets[key], min(self._values[key], scale.cap))

    def _horizon(self) -> int:
        """The budget or, past it, a power of four."""
        count, budget = len(self._places), self.task.budget or 0
        return max(budget, 2) if count <= budget else 4 ** max(4, math.ceil(math.log(count, 4)))
