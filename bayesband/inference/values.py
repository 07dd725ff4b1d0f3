"""Weighted values of a few hyperparameters, for engines that integrate out all other parameters given each value.

When the weights grow uneven, new values are drawn and the rows replayed. That happens each time the information grows
by a factor, so it adds a constant to a row's average cost.
"""

from collections.abc import Callable

import numpy as np

from bayesband.arrays import Array, Parameters
from bayesband.errors import InferenceError
from bayesband.inference.particles.population import Population
from bayesband.inference.student import StudentT, effective_size
from bayesband.model import BanditModel
from bayesband.randomness import branch, generator

_MOST_REPLAYS = 20
_LARGEST_LOG = 30
"""Transformed values stay within this. Vague priors put mass on scales that no update could represent."""


class Values:
    """Its arrays are replaced and never changed, so a shallow copy stands apart."""

    weights: Array
    _enough: float
    """The effective number of values below which they are renewed."""

    def __init__(self, prior: BanditModel, seed: np.random.SeedSequence) -> None:
        self._prior, self._seed, density = prior, seed, prior.density
        self.count, self._replays = 128 if density.size <= 2 else 256 if density.size <= 5 else 512, 0
        transformed = [np.full(shape, transform is not None).ravel() for shape, transform in density.layout]
        self._limits = np.where(np.concatenate(transformed), _LARGEST_LOG, np.inf)
        drawn = Population.from_prior(prior, 1024, generator(seed))
        self.points, self._log_weights = drawn.points.clip(-self._limits, self._limits), np.log(drawn.weights)
        self._wide = StudentT.fit(self.points, self._log_weights)

    @property
    def parameters(self) -> Parameters:
        return self._prior.density.constrain(self.points)

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def is_uneven(self) -> bool:
        return not self.effective >= self._enough

    def reweight(self, log_likelihood: Array | float) -> None:
        self._weigh(self._log_weights + log_likelihood)

    def renew(self, replay: Callable[[], Array]) -> None:
        """Adaptive importance sampling: draw around the weighted points, until the new weights stop evening out.

        `replay` gives the log marginal likelihood of all the rows, at each of the points as they then are. An eighth of
        them come from the prior's range, so that a second mode is not forgotten.
        """
        rng, share, spare = generator(branch(self._seed, self._replays)), 0.0, self.count // 8
        for _ in range(_MOST_REPLAYS):
            self._replays += 1
            near = StudentT.fit(self.points, self._log_weights)
            points = np.vstack([near.draw(self.count - spare, rng), self._wide.draw(spare, rng)])
            proposal = np.logaddexp(np.log(7) + near.log_density(points), self._wide.log_density(points))
            proposal[(np.abs(points) > self._limits).any(1)] = np.inf
            self.points = np.asfortranarray(points.clip(-self._limits, self._limits))
            prior = self._prior.density.log_density(self.points, self._prior.schema.blank(0), np.zeros(0))
            self._weigh(prior + replay() - proposal)
            last, share = share, effective_size(self._log_weights) / self.count
            if share > 0.45 or 0.15 < share < 1.2 * last:
                break
        self._enough = share * self.count / 2

    def diagnose(self) -> dict[str, float]:
        return {"hyperparameter_values": self.count, "weight_ess": self.effective, "replays": self._replays}

    def _weigh(self, log_weights: Array) -> None:
        log_weights = np.where(log_weights < np.inf, log_weights, -np.inf)
        if (top := log_weights.max()) == -np.inf:
            raise InferenceError(f"No values of {', '.join(self._prior.declaration.parameters)} can explain the rows.")
        weights = np.exp(log_weights - top)
        self._log_weights, self.weights = log_weights, weights / weights.sum()
