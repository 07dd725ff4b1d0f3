"""The Gaussian engine for models without hyperparameters: one chain carries all the runs."""

from copy import copy
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.base import Engine
from bayesband.inference.gaussian import rewards, steps
from bayesband.inference.gaussian.chain import Chain
from bayesband.inference.gaussian.structure import Structure
from bayesband.inference.quantiles import SortedDraws
from bayesband.model import TIME
from bayesband.randomness import Stream

_PROBES = 8
_DRAWS = 1000
"""For the quantiles of a reward that does not rise or fall steadily with its predictor."""


class GaussianEngine(Engine):
    UNSAVED: tuple[str, ...] = ("_report",)

    def __init__(self, structure: Structure, runs: int, seed: np.random.SeedSequence) -> None:
        self.model, self.runs, self.chain = structure.model, runs, Chain(structure, runs)
        self._report: tuple[int, Chain] | None = None
        self.chain.add(np.repeat(self.model.history[None], runs, axis=0))

    def update(self, rows: Rows) -> None:
        self.chain.add(rows)
        self._report = None

    def select(self, runs: Array) -> Self:
        twin = copy(self)
        twin.runs, twin.chain, twin._report = len(runs), self.chain.select(runs), None
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        chain, structure = self.chain, self.chain.structure
        is_single = queries.shape[1] == 1 and not chain.hyperparameters
        if not (tabled := is_single and structure.reward_features.tabled(queries)):
            return rewards.draw_rewards(chain, queries, 1, stream.rng)[0]
        drawn, link = np.empty((self.runs, 1, len(structure.arms))), structure.reward.link
        belief = chain.at(queries[TIME].item(0) if structure.processes else 0)
        steps.draw(*tabled, *belief, stream.dice, link == "logistic", drawn)
        return drawn if link else structure.reward(drawn[None], queries, (), structure.arms)[0]

    def draws(self, queries: Rows, count: int, stream: Stream) -> Array:
        return np.ascontiguousarray(np.moveaxis(rewards.draw_rewards(self.chain, queries, count, stream.rng), 0, 2))

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        scores = ndtri(levels)
        reach = np.abs(scores).max()
        probes = [-reach - 2, -reach / 2, 0, reach / 2, reach + 2]
        order = np.argsort(both := np.concatenate([scores, -scores, probes]))
        values = rewards.rewards_at(self.chain, queries, both)
        rises = np.diff(values[order], axis=0)
        if ((rising := (rises >= 0).all(0)) | (rises <= 0).all(0)).all():
            return np.where(rising, values[: len(levels)], values[len(levels) : 2 * len(levels)])
        evenly = rewards.rewards_at(self.chain, queries, ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS))
        flat = SortedDraws(evenly.reshape(_DRAWS, -1))
        return flat.quantiles(np.full(_DRAWS, 1 / _DRAWS), levels, np.zeros(0, bool)).reshape(-1, *values.shape[1:])

    def mean(self, queries: Rows, stream: Stream) -> Array:
        return rewards.mean_rewards(self.chain, queries)

    def sample(self, draws: int, stream: Stream) -> Parameters:
        return rewards.draw_parameters(self._settled(0), self._members(draws, stream), stream.rng)

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        return rewards.draw_parameters(self.chain, np.repeat(np.arange(self.runs), draws), stream.rng)

    def rewards_each(self, queries: Rows, weights: Array, draws: int, stream: Stream) -> Array:
        if self.chain.hyperparameters:
            return super().rewards_each(queries, weights, draws, stream)
        return rewards.draw_averages(self.chain, queries, weights, draws, stream.rng)

    def sample_rewards(self, queries: Rows, draws: int, stream: Stream) -> Array:
        if len(queries) > 1 and not self.chain.structure.processes:
            return super().sample_rewards(queries, draws, stream)
        chain, members = self._settled_for(queries), self._members(draws, stream)
        slots, count = rewards.slots_of(members)
        shaped_by = int(np.bincount(members).argmax()) if len(queries) == 1 else None
        # Every context gets the same draws of the state.
        seed = stream.rng.integers(2**63)
        each = (
            rewards.draw_rewards(chain, q[None, None], count, np.random.default_rng(seed), shaped_by) for q in queries
        )
        return reduce(np.add, (values[slots, members, 0] for values in each)) / len(queries)

    def error(self, queries: Rows | None = None) -> Array:
        """Each run's estimated error in posterior standard deviations: for a report, or else for a next decision."""
        chain = self.chain
        if chain.structure.exact or not chain.count:
            return np.zeros(len(chain.rows))
        if queries is not None:
            chain = self._settled_for(queries)
            return self._by_run(rewards.gaussian_error(chain, queries[None]), chain)
        # The newest rows stand in for contexts to come, so their own sites must not count.
        contexts = bool(self.model.schema.required)
        if contexts and chain.count <= _PROBES:
            return self._by_run(chain.convexity / 2, chain)
        probes = chain.rows[:, -_PROBES if contexts else -1 :].copy()
        if chain.structure.processes:
            probes[TIME] = chain.last_time
        return self._by_run(rewards.gaussian_error(chain, probes, _PROBES * contexts), chain)

    def diagnose(self) -> dict[str, Any]:
        chain = self.chain
        measures = {"state_size": chain.structure.size}
        if chain.structure.exact:
            return measures
        return measures | {"converged": chain.converged, "estimated_error": float(self.error()[0])}

    def _members(self, draws: int, stream: Stream) -> Array:
        """The member, in order, that each of the first run's draws comes from."""
        return np.zeros(draws, int)

    def _by_run(self, errors: Array, chain: Chain) -> Array:
        return errors if chain.converged else np.maximum(errors, 1)

    def _settled_for(self, queries: Rows) -> Chain:
        time = min(int(self.chain.times_of(queries[None])[0]), self.chain.last_time)
        return self._settled(self.chain.recent_start(time))

    def _settled(self, since: int) -> Chain:
        """A copy whose sites have converged, for reports."""
        if self.chain.structure.exact:
            return self.chain
        if self._report is None or self._report[0] > since:
            self._report = since, self.chain.copy()
            self._report[1].settle(tolerance=0.01, most=40, since=since)
        return self._report[1]
