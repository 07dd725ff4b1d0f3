"""The Gaussian engine for models with a few hyperparameters, such as the size of a random walk's steps.

It keeps weighted values of them, each with its own Gaussian posterior.
"""

from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.gaussian import rewards
from bayesband.inference.gaussian.chain import Chain
from bayesband.inference.gaussian.engine import GaussianEngine
from bayesband.inference.gaussian.structure import Structure
from bayesband.inference.particles.engine import pick
from bayesband.inference.particles.moves import resample
from bayesband.inference.quantiles import SortedDraws
from bayesband.inference.values import Values
from bayesband.randomness import Stream

_REPORT_WORK = 4e8
"""Rows times values times the cost of one, up to which a report uses more values than decisions do."""


class MixtureEngine(GaussianEngine):
    """For one run."""

    UNSAVED = ("_report", "_larger")
    runs = 1

    def __init__(self, structure: Structure, seed: np.random.SeedSequence) -> None:
        self.model, self._structure, self._values = structure.model, structure, Values(structure.hyperprior, seed)
        self._larger: MixtureEngine | None = None
        self._report = None
        self._values.renew(partial(self._replay, self.model.history[None]))

    def update(self, rows: Rows) -> None:
        self._values.reweight(self.chain.add(rows))
        self._report = self._larger = None
        if self._values.is_uneven:
            self._values.renew(partial(self._replay, self.chain.rows))

    def select(self, runs: Array) -> Self:
        twin = copy(self)
        twin.chain, twin._values, twin._report, twin._larger = self.chain.copy(), copy(self._values), None, None
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        decisions = np.arange(queries.shape[1])
        members = pick(self._values.weights, stream.rng.random(len(decisions)))
        return super().draw(queries, stream)[None, members, decisions]

    def draws(self, queries: Rows, count: int, stream: Stream) -> Array:
        each = []
        for query in queries[0]:
            members = np.sort(pick(self._values.weights, stream.rng.random(count)))
            slots, most = rewards.slots_of(members)
            drawn = rewards.draw_rewards(self.chain, np.array([[query]]), most, stream.rng)[slots, members, 0]
            each.append(stream.rng.permutation(drawn))
        return np.array([each])

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        alive = self._values.weights > 1e-9
        draws = rewards.draw_rewards(self.chain, queries, 8, stream.rng)[:, alive]
        weights = np.tile(self._values.weights[alive], len(draws)) / len(draws)
        flat = SortedDraws(draws.reshape(len(weights), -1))
        return flat.quantiles(weights, levels, np.zeros(0, bool)).reshape(len(levels), 1, *draws.shape[2:])

    def mean(self, queries: Rows, stream: Stream) -> Array:
        alive = self._values.weights > 1e-9
        return np.tensordot(self._values.weights[alive], super().mean(queries, stream)[alive], 1)[None]

    def sample(self, draws: int, stream: Stream) -> Parameters:
        return GaussianEngine.sample(self._for_reports(), draws, stream)

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        return rewards.draw_parameters(self.chain, self._members(draws, stream), stream.rng)

    def sample_rewards(self, queries: Rows, draws: int, stream: Stream) -> Array:
        return GaussianEngine.sample_rewards(self._for_reports(), queries, draws, stream)

    def diagnose(self) -> dict[str, Any]:
        return super().diagnose() | self._values.diagnose()

    def _members(self, draws: int, stream: Stream) -> Array:
        return resample(self._values.weights, draws, stream.rng.random())

    def _by_run(self, errors: Array, chain: Chain) -> Array:
        return np.array([self._values.weights @ np.fmin(errors, 1) + (self._values.effective < 15)])

    def _for_reports(self) -> MixtureEngine:
        usual = self._values.count
        work = max(1, self.chain.count) * usual * (self._structure.size**2 + 1000)
        count = min(1024, usual * 2 ** int(np.log2(max(1, _REPORT_WORK / work))))
        if count <= usual:
            return self
        if self._larger is None:
            larger = copy(self)
            larger._values, larger._report = copy(self._values), None
            larger._values.count = count
            larger._values.renew(partial(larger._replay, self.chain.rows))
            self._larger = larger._larger = larger
        return self._larger

    def _replay(self, rows: Rows) -> Array:
        self.chain = Chain(self._structure, 1, list(self._values.parameters.values()))
        return self.chain.add(rows)
