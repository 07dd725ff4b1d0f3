"""The particle engine: one cloud of particles for each run."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np
from numba import njit
from pymc.distributions.continuous import FlatRV, HalfFlatRV

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ModelError
from bayesband.inference.base import Engine
from bayesband.inference.particles.cloud import Cloud, row_keys
from bayesband.inference.particles.population import Population
from bayesband.inference.quantiles import SortedDraws, by_level
from bayesband.kernels import lean
from bayesband.model import ARM, BanditModel
from bayesband.model.graphs import value_ancestors
from bayesband.randomness import Stream, branch, generator, roll

MOST_PARAMETERS = 5000
_BLOCK = 32
_REPORT_WORK = 2e7
"""Particles times numbers in the rows, past which a report repeats draws and does not make more."""


def particle_count(model: BanditModel, particles: int | None) -> int:
    """How many particles to use, once it is clear that they can fit the model."""
    declaration = model.declaration
    shaped = value_ancestors(declaration.prior_potentials)
    if not declaration.parameters:
        raise ModelError("The model has no parameters, so there is nothing to learn. Give it a prior.")
    for name, rv in declaration.parameters.items():
        if not rv.dtype.startswith("float") and rv.owner.op.ndim_supp:
            raise ModelError(
                f'"{name}" is a vector of counts with a fixed sum, which particles cannot move. Sum it out.'
            )
        if isinstance(rv.owner.op, FlatRV | HalfFlatRV) and rv not in shaped:
            raise ModelError(
                f'The prior of "{name}" is improper, so there is nothing to draw before the data arrive. '
                "Give it a wide, proper prior such as pm.Normal or pm.HalfNormal."
            )
    if (size := declaration.size) > MOST_PARAMETERS:
        raise ModelError(f"The model has {size:,} parameters; particles take at most {MOST_PARAMETERS:,}.")
    return particles or int(np.clip(8 * size, 512, 4096))


class ParticleEngine(Engine):
    UNSAVED = ("_report",)

    def __init__(
        self,
        model: BanditModel,
        first: Callable[[np.random.Generator], Population],
        runs: int,
        seed: np.random.SeedSequence,
    ) -> None:
        self.model, self.runs = model, runs
        rng = generator(seed)
        population = first(rng)
        if len(model.history):
            population = population.learn(model.history, rng)
        self._clouds = [Cloud(model, population, branch(seed, run)) for run in range(runs)]
        self._unplayed = np.ones((runs, len(model.arms)), bool)
        self._unplayed[:, model.history[ARM]] = False
        self._report: Array | None = None

    def update(self, rows: Rows) -> None:
        if rows.shape[1] == 1:
            for cloud, key in zip(self._clouds, row_keys(rows), strict=True):
                cloud.learn_one(key)
        elif rows.size:
            self._clouds = [cloud.knowing(some) for cloud, some in zip(self._clouds, rows, strict=True)]
        _mark_played(self._unplayed, rows[ARM])
        self._report = None

    def select(self, runs: Array) -> Self:
        twin = copy(self)
        twin.runs, twin._clouds = len(runs), [self._clouds[run].fork() for run in runs]
        twin._unplayed, twin._report = self._unplayed[runs], None
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        if not self.model.contextual and queries.shape[1] == 1:
            rewards = np.empty((self.runs, 1, len(self.model.arms)))
            for run, cloud in enumerate(self._clouds):
                _copy_picked(cloud.positions.rewards, cloud.weights, stream.dice, rewards, run)
            return rewards
        uniforms = stream.rng.random(queries.shape)
        picks = [(cloud.positions, pick(cloud.weights, u)) for cloud, u in zip(self._clouds, uniforms, strict=True)]
        if not self.model.contextual:
            return np.array([positions.rewards[chosen] for positions, chosen in picks])
        parameters = {
            name: np.concatenate([positions.parameters[name][chosen] for positions, chosen in picks])
            for name in self.model.declaration.parameters
        }
        return self.model.forward.rewards(parameters, queries.ravel()).reshape(*queries.shape, -1)

    def particles(self, query: Rows) -> tuple[Array, Array]:
        [cloud], model = self._clouds, self.model
        positions = cloud.positions
        return model.forward.rewards(
            positions.parameters, query[0]
        ) if model.contextual else positions.rewards, cloud.weights

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        def sorted_draws(cloud: Cloud, row: Rows) -> Iterator[SortedDraws]:
            if self.model.contextual:
                return map(SortedDraws, self.model.rewards_for_each(cloud.positions.parameters, row))
            return iter([cloud.positions.sorted_rewards])

        return by_level(
            [
                [draws.quantiles(cloud.weights, levels, unplayed) for draws in sorted_draws(cloud, row)]
                for cloud, row, unplayed in zip(self._clouds, queries, self._unplayed, strict=True)
            ]
        )

    def mean(self, queries: Rows, stream: Stream) -> Array:
        return np.array(
            [
                [cloud.weights @ draws for draws in self.model.rewards_for_each(cloud.positions.parameters, row)]
                for cloud, row in zip(self._clouds, queries, strict=True)
            ]
        )

    def sample(self, draws: int, stream: Stream) -> Parameters:
        """A larger, freshly moved copy of the particles. Related draws stay adjacent, as in a Markov chain."""
        population, density = self._clouds[0].population, self.model.density
        affordable = _REPORT_WORK / (density.size + population.tally.rows.nbytes / 8)
        count = int(max(2048, len(population.points), min(draws, affordable)))
        if self._report is None or len(self._report) < count:
            self._report = population.enlarge(count, stream.rng)
        available = len(self._report)
        chosen = ((np.arange(draws) + stream.rng.random()) * available / draws).astype(int) % available
        return density.constrain(self._report[chosen])

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        points = np.concatenate([cloud.population.resampled(draws, stream.rng) for cloud in self._clouds])
        return self.model.density.constrain(points)

    def diagnose(self) -> dict[str, Any]:
        return self._clouds[0].population.diagnose()


@njit(cache=True, fastmath={"reassoc"}, _nrt=False)
def _copy_picked(table: Array, weights: Array, dice: Array, out: Array, run: int) -> None:
    """For one decision. Whole blocks of weights are passed at once."""
    left, first = 1 - roll(dice), 0
    while first + _BLOCK < len(weights):
        block = 0.0
        for i in range(_BLOCK):
            block += weights[np.uint64(first + i)]
        if block >= left:
            break
        left, first = left - block, first + _BLOCK
    while first + 1 < len(weights) and weights[first] < left:
        left, first = left - weights[first], first + 1
    while not weights[first]:  # by rounding
        first -= 1
    for arm in range(table.shape[1]):
        out[run, 0, arm] = table[first, arm]


@lean
def _mark_played(unplayed: Array, arms: Array) -> None:
    for run, row in np.ndindex(arms.shape):
        unplayed[run, arms[run, row]] = False


@njit(cache=True)
def pick(weights: Array, uniforms: Array) -> Array:
    """Independent draws of a particle's index."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (1 - uniforms) * cumulative[-1])
