"""When to stop looking for the best arm. Pass a rule as `stop=` to `Bandit` or `simulate`, with any policy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from bayesband.arrays import Array
from bayesband.errors import check_count, check_number, check_probability
from bayesband.policies.base import Beliefs, Learner, Plays, Settings
from bayesband.policies.problem import LightTailed, Problem
from bayesband.policies.tally import Tally

__all__ = ["Budget", "ExpectedLoss", "Guarantee", "Rule", "Watch"]


class Watch(NamedTuple):
    """A rule at work."""

    verdict: Callable[[Beliefs], tuple[Array, Array | None]]
    """Whether each run should stop, and scores, shape (run, 1, arm), for its winner. None leaves that to the policy."""
    memory: Learner
    costly: bool = False
    """Whether a study should ask less often as its runs go on."""


@runtime_checkable
class Rule(Protocol):
    """What `stop=` takes: it says when the best arm is known well enough."""

    @property
    def epsilon(self) -> float:
        """A winner is an error if the best arm beats it by more than this."""

    def start(self, problem: Problem) -> Watch: ...


@dataclass(frozen=True, repr=False)
class Guarantee(LightTailed):
    """Stops once an arm is within `epsilon` of the best, and is wrong with probability at most `delta`.

    That holds for any true rewards and any policy, whatever the prior, and however often it is asked.
    """

    epsilon: float = 0.05
    delta: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("epsilon", self.epsilon, 0)
        check_probability("delta", self.delta)

    def start(self, problem: Problem) -> Watch:
        tally = Tally(problem, problem.scale(self))
        return Watch(partial(self._verdict, tally), tally)

    def _verdict(self, tally: Tally, beliefs: Beliefs) -> tuple[Array, Array]:
        lower, upper = tally.intervals(self.delta)
        ranked = np.sort(np.pad(upper, ((0, 0), (1, 0)), constant_values=-1e300))
        leads = lower - np.where(upper == ranked[:, -1:], ranked[:, -2:-1], ranked[:, -1:])
        stop = leads.max(1) >= -self.epsilon
        return stop, np.where(stop[:, None, None], leads[:, None], tally.means())


@dataclass(frozen=True, repr=False)
class ExpectedLoss(Settings):
    """Stops once picking the best posterior mean is expected to lose at most `most` against the best arm."""

    most: float
    draws: int = 2000
    epsilon = 0.0

    def __post_init__(self) -> None:
        check_number("most", self.most, 0)
        check_count("draws", self.draws, least=100, most=10**6)

    def start(self, problem: Problem) -> Watch:
        return Watch(self._verdict, problem.posterior, costly=True)

    def _verdict(self, beliefs: Beliefs) -> tuple[Array, Array]:
        """Two standard errors are added, so that asking often does not stop on lucky draws."""
        means = beliefs.mean()
        picks, losses = means.argmax(2)[..., None, None], []
        for _ in range(-(-self.draws // 250)):
            draws = beliefs.draws(250)
            losses.append((draws.max(3) - np.take_along_axis(draws, picks, 3)[..., 0])[:, 0])
        loss = np.concatenate(losses, axis=1)
        return loss.mean(1) + 2 * loss.std(1) / np.sqrt(loss.shape[1]) <= self.most, means


@dataclass(frozen=True, repr=False)
class Budget(Settings):
    """Stops once this many `outcomes` are known, observed rows included, with the policy's best estimate."""

    outcomes: int
    epsilon: float = 0.0

    def __post_init__(self) -> None:
        check_count("outcomes", self.outcomes, most=10**9)
        check_number("epsilon", self.epsilon, 0)

    def start(self, problem: Problem) -> Watch:
        counter = _Counter(problem.runs)
        return Watch(partial(self._verdict, counter), counter)

    def _verdict(self, counter: _Counter, beliefs: Beliefs) -> tuple[Array, None]:
        return counter.counts >= self.outcomes, None


class _Counter:
    def __init__(self, runs: int) -> None:
        self.counts = np.zeros(runs)

    def learn(self, plays: Plays) -> None:
        self.counts += plays.arms.shape[1] if plays.weights is None else plays.weights.sum(1)
