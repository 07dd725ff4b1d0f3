"""Index policies that look ahead: each arm is scored by the sure reward that it is worth."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from bayesband.arrays import Array
from bayesband.errors import check_horizon, check_number
from bayesband.policies.base import Beliefs, Player, Settings
from bayesband.policies.bayesian import first_if_unbounded
from bayesband.policies.calibration import HIGHEST_DISCOUNT, beta_index, exact_beta_index, normal_bonus
from bayesband.policies.problem import Problem

_NOISE_DRAWS = 400


@dataclass(frozen=True, repr=False)
class Gittins(Settings):
    """The policy with the highest expected discounted reward, for independent Beta or Normal arms.

    Any other posterior is matched by its mean and variance: with a Beta for Bernoulli outcomes, and otherwise with
    a Normal.
    """

    discount: float = 0.99

    def __post_init__(self) -> None:
        check_number("discount", self.discount, 0, HIGHEST_DISCOUNT)

    def beta_index(self, alpha: ArrayLike, beta: ArrayLike) -> Array:
        """The index of a Bernoulli arm whose rate is Beta(alpha, beta)."""
        return exact_beta_index(_positive("alpha", alpha), _positive("beta", beta), float(self.discount))

    def normal_index(self, mean: ArrayLike, sd: ArrayLike, noise: ArrayLike = 1.0) -> Array:
        """The index of an arm whose mean is Normal(mean, sd), and whose rewards have the standard deviation `noise`."""
        sd = _positive("sd", sd)
        return np.asarray(mean) + sd * normal_bonus((_positive("noise", noise) / sd) ** 2, self.discount)

    def start(self, problem: Problem) -> Player:
        if problem.is_binary:
            return Player(partial(self._binary_scores, *problem.stakes(self)), problem.posterior)
        noise = problem.payoff.noise if problem.model.declaration.reward_is_outcome else None
        draws = 3 * _NOISE_DRAWS if noise is None else 1
        return Player(partial(self._normal_scores, noise), problem.posterior, draws=draws)

    def _binary_scores(self, worse: Array, stake: Array, beliefs: Beliefs) -> Array:
        return worse + stake * beta_index(*matching_beta(beliefs, worse, stake), float(self.discount))

    @np.errstate(all="ignore")
    def _normal_scores(self, noise: Array | None, beliefs: Beliefs) -> Array:
        """A posterior is worth n plays if one more would remove 1 / (n + 1) of its variance."""
        tails = beliefs.tails()
        if noise is None:
            experiment = beliefs.experiment(_NOISE_DRAWS)
            rewards = experiment.rewards.mT[..., None, :]
            plays = rewards.var(-1)[..., 0] / experiment.explained(rewards @ experiment.signals / _NOISE_DRAWS) - 1
        else:
            plays = (noise / tails.sd()) ** 2
        bonus = normal_bonus(np.nan_to_num(plays, nan=1e9).clip(1e-3, 1e9), self.discount)
        return first_if_unbounded(tails.mean() + tails.sd() * bonus, tails)


@dataclass(frozen=True, repr=False)
class OptimisticGittins(Settings):
    """Scores an arm as if one play would reveal its mean: index = mean + w * E[(reward's mean - index)+].

    With no `horizon`, w is t + 99 at step t, as for a discount of 1 - 1 / (t + 100). With a horizon of T rounds, of
    which r come after this one, the textbook w is r. If `front_loaded` it is 2.5 T (r / T)^3, which explores sooner
    and loses about 1% less in most problems.
    """

    horizon: int | None = None
    front_loaded: bool = True

    def __post_init__(self) -> None:
        check_horizon(self.horizon, optional=True)

    def scores(self, beliefs: Beliefs) -> Array:
        weight: float = beliefs.step + 99
        if self.horizon is not None:
            weight = max(self.horizon - beliefs.rounds - 1, 0)
            if self.front_loaded:
                weight *= 2.5 * (weight / self.horizon) ** 2
        tails = beliefs.tails()
        return first_if_unbounded(tails.expectile(1 + weight), tails)


def matching_beta(beliefs: Beliefs, worse: Array, stake: Array) -> tuple[Array, Array]:
    """The Beta distribution with the mean and variance of each arm's chance of its better reward."""
    tails, stake = beliefs.tails(), np.maximum(stake, 1e-150)
    mean = ((tails.mean() - worse) / stake).clip(1e-12, 1 - 1e-12)
    size = (mean * (1 - mean) / np.maximum(tails.sd() / stake, 1e-12) ** 2 - 1).clip(1e-6)
    return mean * size, (1 - mean) * size


def _positive(name: str, values: ArrayLike) -> Array:
    numbers = np.asarray(values, float)
    if not ((numbers > 0) & (numbers < np.inf)).all():
        raise ValueError(f"{name} must be positive, not {values!r}.")
    return numbers
