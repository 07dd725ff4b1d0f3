"""Particles for many arms that are independent and alike: one small cloud for each arm, on a model of one arm.

A row then costs the same however many arms there are, and each posterior has only that arm's few dimensions.
"""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ImpossibleRowError
from bayesband.inference.apart import by_arm, one_arm_of
from bayesband.inference.base import Engine
from bayesband.inference.particles.cloud import Cloud
from bayesband.inference.particles.moves import resample
from bayesband.inference.particles.population import Population
from bayesband.inference.quantiles import SortedDraws, by_level
from bayesband.model import BanditModel
from bayesband.randomness import Stream, branch, generator

PARTICLES_FOR_AN_ARM = 2048
_FEWEST_ARMS = 16


def arm_for_particles(model: BanditModel) -> BanditModel | None:
    """The model of one arm, if there are enough arms to gain from inferring them apart."""
    return one_arm_of(model) if len(model.arms) >= _FEWEST_ARMS else None


class ArmsEngine(Engine):
    UNSAVED = ("_reports",)

    def __init__(
        self, model: BanditModel, single: BanditModel, particles: int, runs: int, seed: np.random.SeedSequence
    ) -> None:
        self.model, self.runs, self._single, self._seed = model, runs, single, seed
        self._fresh = Cloud(single, Population.from_prior(single, particles, generator(branch(seed, 0))), seed)
        self._clouds: list[dict[int, Cloud]] = [{} for _ in range(runs)]
        """By run and arm, for the arms that have rows."""
        self._shape = runs, len(model.arms), particles
        # With one sample for all the arms, the luck of its largest value would be repeated in every draw.
        drawn = single.forward.prior(len(model.arms) * particles, generator(branch(seed, 2)))
        self._table = {
            name: np.repeat(values.reshape(1, *self._shape[1:], *values.shape[2:]), runs, axis=0)
            for name, values in drawn.items()
        }
        """Equally weighted particles, by run, arm and particle."""
        self._reports: dict[int | None, Array] = {}
        self.update(np.repeat(model.history[None], runs, axis=0))

    def update(self, rows: Rows) -> None:
        for run, clouds in enumerate(self._clouds):
            own, positions = by_arm(rows[run])
            learned = {arm: self._learn(run, arm, own, some) for arm, some in positions.items()}
            clouds |= learned
            for arm, cloud in learned.items():
                self._reports.pop(arm, None)
                for name, values in cloud.positions.parameters.items():
                    self._table[name][run, arm] = _evenly(cloud, values)

    def select(self, runs: Array) -> Self:
        twin = copy(self)
        twin.runs, twin._shape = len(runs), (len(runs), *self._shape[1:])
        twin._clouds, twin._reports = [self._clouds[run].copy() for run in runs], {}
        twin._table = {name: table[runs] for name, table in self._table.items()}
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        drawn = self.sample_each(queries.shape[1], stream)
        return self.model.forward.rewards(drawn, queries.ravel()).reshape(*queries.shape, -1)

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        _, arms, particles = self._shape
        weights = np.full(particles, 1 / particles)
        unplayed = [np.isin(np.arange(arms), list(clouds), invert=True) for clouds in self._clouds]
        return by_level(
            [
                [
                    SortedDraws(draws).quantiles(weights, levels, unplayed[run])
                    for draws in self._rewards(run, row, stream)
                ]
                for run, row in enumerate(queries)
            ]
        )

    def mean(self, queries: Rows, stream: Stream) -> Array:
        return np.array([[d.mean(0) for d in self._rewards(run, row, stream)] for run, row in enumerate(queries)])

    def sample(self, draws: int, stream: Stream) -> Parameters:
        clouds, each = self._clouds[0], []
        for arm in range(len(self.model.arms)):
            key = arm if arm in clouds else None
            if key not in self._reports:
                population = clouds.get(arm, self._fresh).population
                self._reports[key] = population.enlarge(2 * len(population.points), stream.rng)
            each.append(self._single.density.constrain(stream.rng.choice(self._reports[key], draws)))
        return {name: np.concatenate([one[name] for one in each], axis=1) for name in self._table}

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        runs, arms, particles = self._shape
        index = (
            np.arange(runs)[:, None, None],
            np.arange(arms),
            stream.rng.integers(particles, size=(runs, draws, arms)),
        )
        return {name: table[index].reshape(-1, arms, *table.shape[3:]) for name, table in self._table.items()}

    def diagnose(self) -> dict[str, Any]:
        """The measures of the arm with the fewest effective particles."""
        clouds = self._clouds[0].values() or [self._fresh]
        return max(clouds, key=lambda cloud: cloud.weights @ cloud.weights).population.diagnose()

    def _learn(self, run: int, arm: int, rows: Rows, positions: list[int]) -> Cloud:
        """A new cloud, so that the old one stands if any arm's rows are refused."""
        cloud = self._clouds[run].get(arm) or self._fresh.fork(branch(self._seed, 1, run, arm))
        try:
            return cloud.knowing(rows[positions])
        except ImpossibleRowError as error:
            raise ImpossibleRowError(positions[error.row]) from None

    def _rewards(self, run: int, queries: Rows, stream: Stream) -> Iterator[Array]:
        """Each arm's particles are rotated by its own amount, so that arms are independent in a draw."""
        _, arms, particles = self._shape
        picks = (np.arange(particles)[:, None] + stream.rng.integers(particles, size=arms)) % particles
        return self.model.rewards_for_each(
            {n: table[run, np.arange(arms), picks] for n, table in self._table.items()}, queries
        )


def _evenly(cloud: Cloud, values: Array) -> Array:
    return values[resample(cloud.weights, len(values), 0.5), 0]
