"""What a policy is, what it may ask, and what it is told."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from bayesband.arrays import Array, Parameters, Rows

if TYPE_CHECKING:
    from bayesband.inference.tails import Tails
    from bayesband.policies.problem import Problem


class Beliefs(Protocol):
    """The posterior of each arm's expected reward, for a batch of decisions in each of many runs.

    Answers broadcast to `shape`. Higher is always better: when minimising, rewards are negated.
    """

    step: int
    """One more than the number of earlier rounds and observed rows."""
    rounds: int
    """The number of earlier rounds. A round is one decision, or several distinct arms played together."""
    queries: Rows
    """Shape (run, decision), with a field for each context."""
    available: Array
    """A mask of the arms that can be played."""
    rng: np.random.Generator
    dice: Array
    """Randomness for a Numba kernel, through `randomness.roll`."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """(run, decision, arm)."""

    def draw(self) -> Array:
        """One joint draw for each decision."""

    def draws(self, count: int) -> Array:
        """Joint draws for each decision, shape (run, decision, draw, arm)."""

    def quantile(self, level: float) -> Array: ...

    def mean(self) -> Array: ...

    def tails(self) -> Tails: ...

    def experiment(self, count: int) -> Experiment: ...


class Experiment(NamedTuple):
    """Posterior draws, and what playing each arm would show under each. Nothing here is negated."""

    parameters: Parameters
    """With a leading axis of the runs' draws, one run after another."""
    rewards: Array
    """Expected rewards for one unit of exposure, shape (run, decision, draw, arm)."""
    signals: Array
    """The means of the outcomes' numbers, centred, shape (run, decision, arm, draw, signal)."""
    precision: Array
    """The inverse of those numbers' predictive covariance, shape (run, decision, arm, signal, signal)."""

    def explained(self, covariances: Array) -> Array:
        """The variance that the best linear use of one outcome removes, given covariances with the signals."""
        return np.vecdot(covariances @ self.precision, covariances).sum(-1)


class Plays(NamedTuple):
    """Outcomes that have just become known. Arrays have shape (run, play). Copy any that you keep: they are reused."""

    rows: Rows
    arms: Array
    rewards: Array
    """Negated when minimising."""
    steps: Array
    """The step at which each was played."""
    chances: Array
    """The probability that each arm had, if the policy states probabilities."""
    weights: Array | None
    """How much each counts, from 0 to 1. None stands for ones."""
    sizes: Array | None
    """Each row's exposure, if the model has one. Rewards are for one unit of it."""

    def among(self, positions: Array | slice) -> Plays:
        return Plays._make(None if part is None else part[:, positions] for part in self)

    def weighted(self, factors: Array) -> Plays:
        return self._replace(weights=factors * (1.0 if self.weights is None else self.weights))


class Learner(Protocol):
    def learn(self, plays: Plays) -> None: ...


class Memory(Learner, Protocol):
    """What a policy has learned, in each run."""

    def fade(self, factors: Array) -> None:
        """Multiply the weight of everything learned in each run. Zero forgets it all."""

    def means(self, beliefs: Beliefs) -> Array:
        """Estimates of the expected rewards, which say what arm to recommend."""


@dataclass(frozen=True)
class Player:
    """A policy at work."""

    scores: Callable[[Beliefs], Array]
    memory: Memory
    kind: Literal["rewards", "ranks", "chances"] = "rewards"
    """What the scores are. The highest of "rewards" or "ranks" is played, and only "rewards" can be weighed against
    costs. With "chances", an arm is drawn."""
    sees_all: bool = False
    """Whether it needs every arm's outcome in each round."""
    draws: int = 1
    """How many numbers it holds for each arm while it scores a decision."""
    chances: Callable[[Odds, Array], Array] | None = None
    """For propensities: each arm's probability in a decision that had these scores. By default, a policy that asked
    for draws or random numbers scores the decision many more times, which must not change it."""


class Odds(Protocol):
    """Each arm's probability in one decision, given the available arms, the costs and the plays in a round."""

    def row(self, scores: Array) -> Array:
        """The decision's own part of its batch's scores."""

    def of_scores(self, scores: Array | float) -> Array:
        """If it has these scores by arm, or one of these rows of scores at random."""

    def of_player(self, player: Player, scores: Array) -> Array:
        """Under a player that gave its batch these scores."""


def as_scored(odds: Odds, scores: Array) -> Array:
    """The chances of a policy whose random numbers only serve to compute its scores."""
    return odds.of_scores(odds.row(scores))


@runtime_checkable
class PosteriorPolicy(Protocol):
    def scores(self, beliefs: Beliefs) -> Array:
        """A score that broadcasts to `beliefs.shape`. The best available arm is played; ties break at random."""


@runtime_checkable
class LearningPolicy(Protocol):
    def start(self, problem: Problem) -> Player:
        """A new player. The policy itself never changes, so it can serve any number of bandits and studies."""


type Policy = PosteriorPolicy | LearningPolicy


def check_policy(policy: Any) -> None:
    if isinstance(policy, type) or not isinstance(policy, PosteriorPolicy | LearningPolicy):
        raise TypeError(f"A policy is an object such as bb.ThompsonSampling(), not {policy!r}.")


def start(policy: Policy, problem: Problem) -> Player:
    if isinstance(policy, LearningPolicy):
        return policy.start(problem)
    return Player(policy.scores, problem.posterior)


class Settings:
    """For a dataclass that prints as the call that made it, without the defaults."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __repr__(self) -> str:
        given = [(f.name, getattr(self, f.name)) for f in fields(self) if f.init]
        shown = [f"{n}={x!r}" for n, x in given if repr(x) != repr(self.__dataclass_fields__[n].default)]
        return f"{type(self).__name__}({', '.join(shown)})"
