"""The Gaussian engine for models with a few hyperparameters, such as the size of a random walk's steps.

It keeps weighted hyperparameter values, each with its own Gaussian posterior. When the weights
grow uneven it draws new values and replays the rows. That happens each time the information grows by a factor, so
it adds a constant to a row's average cost.
"""

from copy import copy
from typing import Any, Self

import numpy as np
from scipy import special

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import InferenceError
from bayesband.inference.gaussian import rewards
from bayesband.inference.gaussian.chain import Chain
from bayesband.inference.gaussian.engine import GaussianEngine
from bayesband.inference.gaussian.structure import Structure
from bayesband.inference.particles.engine import pick
from bayesband.inference.particles.moves import resample
from bayesband.inference.particles.population import Population
from bayesband.inference.quantiles import SortedDraws
from bayesband.inference.student import StudentT, effective_size
from bayesband.randomness import Stream, branch, generator

_MOST_REPLAYS = 20
_LARGEST_LOG = 30
"""Transformed values stay within this. Vague priors put mass on scales that no Kalman update could represent."""
_REPORT_WORK = 4e8
"""Rows times values times the cost of one, up to which a report uses more values than decisions do."""


class MixtureEngine(GaussianEngine):
    """For one run."""

    UNSAVED = ("_report", "_larger")
    runs = 1
    _points: Array
    _log_weights: Array
    _weights: Array
    _enough: float
    """The effective number of values below which they are renewed."""

    def __init__(self, structure: Structure, seed: np.random.SeedSequence) -> None:
        self.model, self._structure, self._seed = structure.model, structure, seed
        self._density = density = structure.hyperprior.density
        self._count = 128 if density.size <= 2 else 256 if density.size <= 5 else 512
        transformed = [np.full(shape, transform is not None).ravel() for shape, transform in density.layout]
        self._limits = np.where(np.concatenate(transformed), _LARGEST_LOG, np.inf)
        prior = Population.from_prior(structure.hyperprior, 1024, generator(seed))
        self._points, self._log_weights = prior.points.clip(-self._limits, self._limits), np.log(prior.weights)
        self._wide = StudentT.fit(self._points, self._log_weights)
        self._larger: MixtureEngine | None = None
        self.replays = 0
        self._renew(self.model.history[None])

    def update(self, rows: Rows) -> None:
        self._weigh(self._log_weights + self.chain.add(rows))
        if not effective_size(self._log_weights) >= self._enough:
            self._renew(self.chain.rows)

    def select(self, runs: Array) -> Self:
        twin = copy(self)
        twin.chain, twin._report, twin._larger = self.chain.copy(), None, None
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        decisions = np.arange(queries.shape[1])
        members = pick(self._weights, stream.rng.random(len(decisions)))
        return super().draw(queries, stream)[None, members, decisions]

    def draws(self, queries: Rows, count: int, stream: Stream) -> Array:
        each = []
        for query in queries[0]:
            members = np.sort(pick(self._weights, stream.rng.random(count)))
            slots, most = rewards.slots_of(members)
            drawn = rewards.draw_rewards(self.chain, np.array([[query]]), most, stream.rng)[slots, members, 0]
            each.append(stream.rng.permutation(drawn))
        return np.array([each])

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        alive = self._weights > 1e-9
        draws = rewards.draw_rewards(self.chain, queries, 8, stream.rng)[:, alive]
        weights = np.tile(self._weights[alive], len(draws)) / len(draws)
        flat = SortedDraws(draws.reshape(len(weights), -1))
        return flat.quantiles(weights, levels, np.zeros(0, bool)).reshape(len(levels), 1, *draws.shape[2:])

    def mean(self, queries: Rows, stream: Stream) -> Array:
        alive = self._weights > 1e-9
        return np.tensordot(self._weights[alive], super().mean(queries, stream)[alive], 1)[None]

    def sample(self, draws: int, stream: Stream) -> Parameters:
        return GaussianEngine.sample(self._for_reports(), draws, stream)

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        return rewards.draw_parameters(self.chain, self._members(draws, stream), stream.rng)

    def sample_rewards(self, queries: Rows, draws: int, stream: Stream) -> Array:
        return GaussianEngine.sample_rewards(self._for_reports(), queries, draws, stream)

    def diagnose(self) -> dict[str, Any]:
        own = {
            "hyperparameter_values": self._count,
            "weight_ess": effective_size(self._log_weights),
            "replays": self.replays,
        }
        return super().diagnose() | own

    def _members(self, draws: int, stream: Stream) -> Array:
        return resample(self._weights, draws, stream.rng.random())

    def _by_run(self, errors: Array, chain: Chain) -> Array:
        return np.array([self._weights @ np.fmin(errors, 1) + (effective_size(self._log_weights) < 15)])

    def _for_reports(self) -> "MixtureEngine":
        work = max(1, self.chain.count) * self._count * (self._structure.size**2 + 1000)
        count = min(1024, self._count * 2 ** int(np.log2(max(1, _REPORT_WORK / work))))
        if count <= self._count:
            return self
        if self._larger is None:
            larger = copy(self)
            larger._count = count
            larger._renew(self.chain.rows)
            self._larger = larger._larger = larger
        return self._larger

    def _weigh(self, log_weights: Array) -> None:
        self._log_weights = np.where(log_weights < np.inf, log_weights, -np.inf)
        if self._log_weights.max() == -np.inf:
            raise InferenceError(f"No values of {', '.join(self._structure.hyperparameters)} can explain the rows.")
        self._weights, self._report, self._larger = special.softmax(self._log_weights), None, None

    def _renew(self, rows: Rows) -> None:
        """Adaptive importance sampling: draw around the weighted points, until the new weights stop evening out.

        An eighth of the values come from the prior's range, so that a second mode is not forgotten.
        """
        rng, share, spare = generator(branch(self._seed, self.replays)), 0.0, self._count // 8
        for _ in range(_MOST_REPLAYS):
            self.replays += 1
            near = StudentT.fit(self._points, self._log_weights)
            points = np.vstack([near.draw(self._count - spare, rng), self._wide.draw(spare, rng)])
            proposal = np.logaddexp(np.log(7) + near.log_density(points), self._wide.log_density(points))
            proposal[(np.abs(points) > self._limits).any(1)] = np.inf
            self._points = np.asfortranarray(points.clip(-self._limits, self._limits))
            prior = self._density.log_density(self._points, rows[0, :0], np.zeros(0))
            self.chain = Chain(self._structure, 1, list(self._density.constrain(self._points).values()))
            self._weigh(prior + self.chain.add(rows) - proposal)
            last, share = share, effective_size(self._log_weights) / self._count
            if share > 0.45 or 0.15 < share < 1.2 * last:
                break
        self._enough = share * self._count / 2
