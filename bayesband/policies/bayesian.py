"""Policies that score each arm from its posterior alone."""

from dataclasses import dataclass

import numpy as np

from bayesband.arrays import Array
from bayesband.errors import check_number
from bayesband.inference.tails import Tails
from bayesband.policies.base import Beliefs, Player, Settings
from bayesband.policies.problem import Problem


@dataclass(frozen=True, repr=False)
class ThompsonSampling(Settings):
    """Plays each arm with the posterior probability that it is best."""

    def scores(self, beliefs: Beliefs) -> Array:
        return beliefs.draw()


@dataclass(frozen=True, repr=False)
class BayesUCB(Settings):
    """At step t, plays the arm with the highest 1 - 1/t posterior quantile, or median if that is higher.

    A fixed `level` explores less. That pays where varied contexts do some of the exploring, but it can settle on a
    worse arm for good.
    """

    level: float | None = None

    def __post_init__(self) -> None:
        if self.level is not None and not 0.5 <= self.level < 1:
            raise ValueError(f"level must be at least 0.5 and below 1, not {self.level!r}.")

    def scores(self, beliefs: Beliefs) -> Array:
        return beliefs.quantile(self.level or max(0.5, 1 - 1 / beliefs.step))


def first_if_unbounded(scores: Array, tails: Tails) -> Array:
    """An arm whose posterior has no finite mean, as some priors do, is played until it has."""
    return np.where(np.isfinite(tails.mean()), scores, np.inf)


@dataclass(frozen=True, repr=False)
class _Improvement(Settings):
    margin: float = 0.0

    def __post_init__(self) -> None:
        check_number("margin", self.margin, 0)

    def start(self, problem: Problem) -> Player:
        return Player(self._scores, problem.posterior, "ranks")

    def _scores(self, beliefs: Beliefs) -> Array:
        tails = beliefs.tails()
        means = tails.mean()
        best = np.where(beliefs.available & np.isfinite(means), means, -np.inf).max(-1, keepdims=True)
        with np.errstate(invalid="ignore"):
            scores = self._measure(tails, best + self.margin)
            # Where every measure has underflowed, the means decide.
            return first_if_unbounded(np.where(scores > 0, scores, means - best), tails)

    def _measure(self, tails: Tails, target: Array) -> Array:
        raise NotImplementedError


class ProbabilityOfImprovement(_Improvement):
    """Plays the arm most likely to beat the best posterior mean by `margin`. With none, it is nearly greedy."""

    def _measure(self, tails: Tails, target: Array) -> Array:
        return tails.above(target)


class ExpectedImprovement(_Improvement):
    """Plays the arm with the largest expected excess over the best posterior mean plus `margin`."""

    def _measure(self, tails: Tails, target: Array) -> Array:
        return tails.excess(target)
