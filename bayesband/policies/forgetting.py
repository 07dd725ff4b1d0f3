"""Wrappers that make a policy forget, for rewards that change in ways that the model does not declare."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.errors import check_count, check_number, check_probability
from bayesband.policies.base import Beliefs, Odds, Player, Plays, Policy, Settings, check_policy, start
from bayesband.policies.problem import LightTailed, Problem
from bayesband.policies.tally import divergence, explore

_LEVELS = 24
"""A change is looked for up to about 2 ** _LEVELS of an arm's rewards back."""


@dataclass(frozen=True, repr=False)
class Discounted(Settings):
    """A reward from s steps ago counts `factor ** s` times. Without new ones, a posterior returns to its prior."""

    policy: Policy
    factor: float = 0.99

    def __post_init__(self) -> None:
        check_policy(self.policy)
        check_probability("factor", self.factor)

    def start(self, problem: Problem) -> Player:
        return _Discounting(self.policy, problem, self.factor).player()


@dataclass(frozen=True, repr=False)
class SlidingWindow(Settings):
    """Only the rewards of the last `steps` steps count.

    Old ones are dropped each time the window has moved by 1/64 of its length, or by 1/8 if that means a refit.
    """

    policy: Policy
    steps: int = 500

    def __post_init__(self) -> None:
        check_policy(self.policy)
        check_count("steps", self.steps, most=10**7)

    def start(self, problem: Problem) -> Player:
        return _Window(self.policy, problem, self.steps).player()


@dataclass(frozen=True, repr=False)
class Restarting(Settings):
    """Forgets everything after every `steps` steps."""

    policy: Policy
    steps: int = 1000

    def __post_init__(self) -> None:
        check_policy(self.policy)
        check_count("steps", self.steps, most=10**9)

    def start(self, problem: Problem) -> Player:
        return _Restarts(self.policy, problem, self.steps).player()


@dataclass(frozen=True, repr=False)
class ChangeDetecting(LightTailed):
    """Forgets everything when some arm's recent rewards differ from its earlier ones.

    The test is a generalised likelihood ratio against log(n^1.5 / delta), for an arm with n rewards. A share
    `exploration` of plays is uniform, so that a change in a neglected arm shows too.
    """

    policy: Policy
    delta: float = 0.05
    exploration: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        check_policy(self.policy)
        check_probability("delta", self.delta)
        check_number("exploration", self.exploration, 0, 1)

    def start(self, problem: Problem) -> Player:
        return _Detector(self, problem).player()


class _Forgetting(ABC):
    """Stands between a player and its memory, and keeps that up to date with the latest step."""

    def __init__(self, policy: Policy, problem: Problem) -> None:
        problem.forgets = True
        self._inner, self._ones, self._now = start(policy, problem), np.ones(problem.runs), 0
        self._memory = self._inner.memory

    def player(self) -> Player:
        return replace(self._inner, scores=self.scores, memory=self)

    def scores(self, beliefs: Beliefs) -> Array:
        self._reach(beliefs.step - 1)
        return self._inner.scores(beliefs)

    def learn(self, plays: Plays) -> None:
        self._reach(int(plays.steps.max()))
        self._memory.learn(self._weigh(plays))

    def fade(self, factors: Array) -> None:
        self._memory.fade(factors)

    def means(self, beliefs: Beliefs) -> Array:
        return self._memory.means(beliefs)

    def _reach(self, step: int) -> None:
        if step > self._now:
            before, self._now = self._now, step
            self._age(before)

    @abstractmethod
    def _age(self, before: int) -> None:
        """Forget what the steps since `before` call for."""

    @abstractmethod
    def _weigh(self, plays: Plays) -> Plays:
        """New plays as they count now."""


class _Discounting(_Forgetting):
    def __init__(self, policy: Policy, problem: Problem, factor: float) -> None:
        super().__init__(policy, problem)
        self._factor = factor

    def _age(self, before: int) -> None:
        self._memory.fade(self._ones * self._factor ** (self._now - before))

    def _weigh(self, plays: Plays) -> Plays:
        return plays.weighted(self._factor ** (self._now - plays.steps))


class _Restarts(_Forgetting):
    def __init__(self, policy: Policy, problem: Problem, steps: int) -> None:
        super().__init__(policy, problem)
        self._steps = steps

    def _age(self, before: int) -> None:
        if self._now // self._steps > before // self._steps:
            self._memory.fade(0 * self._ones)

    def _weigh(self, plays: Plays) -> Plays:
        return plays.weighted(plays.steps > self._now - self._now % self._steps)


class _Window(_Forgetting):
    """It relearns what is left. Subtracting a row could leave a rounding error as large as the prior."""

    def __init__(self, policy: Policy, problem: Problem, steps: int) -> None:
        super().__init__(policy, problem)
        refits = problem.has_posterior and problem.inference.name != "conjugate"
        self._steps, self._stride = steps, math.ceil(steps / (8 if refits else 64))
        self._kept: list[Plays] = []

    def fade(self, factors: Array) -> None:
        super().fade(factors)
        self._kept = [self._joined().weighted(factors[:, None])] if self._kept else []

    def _age(self, before: int) -> None:
        if self._kept and self._now > self._steps and self._now // self._stride > before // self._stride:
            plays, self._kept = self._joined(), []
            self._memory.fade(0 * self._ones)
            if (recent := (plays.steps > self._now - self._steps).any(0)).any():
                self._memory.learn(self._weigh(plays.among(recent)))

    def _weigh(self, plays: Plays) -> Plays:
        plays = plays.weighted(plays.steps > self._now - self._steps)
        self._kept.append(plays.among(np.arange(plays.arms.shape[1])))
        return plays

    def _joined(self) -> Plays:
        # Naming the type spares NumPy a slow comparison of each row's fields.
        columns = zip(*self._kept, strict=True)
        return Plays._make(None if c[0] is None else np.concatenate(c, axis=1, dtype=c[0].dtype) for c in columns)


class _Detector(_Forgetting):
    def __init__(self, settings: ChangeDetecting, problem: Problem) -> None:
        super().__init__(settings.policy, problem)
        self._settings, self._scale, self._dice = settings, problem.scale(settings), problem.dice
        self._marks = np.zeros((problem.runs, problem.arms, _LEVELS, 2))
        self._counts = np.zeros((problem.runs, problem.arms), np.int64)

    def player(self) -> Player:
        return replace(super().player(), chances=self._chances)

    def scores(self, beliefs: Beliefs) -> Array:
        scores, share = super().scores(beliefs), self._settings.exploration
        self._unexplored = scores
        if self._inner.kind == "chances":
            return (1 - share) * scores + share / len(beliefs.available)
        explored = np.empty(beliefs.shape)
        explored[:] = scores
        _explore(explored, share, self._dice)
        return explored

    def _chances(self, odds: Odds, scores: Array) -> Array:
        share = self._settings.exploration
        return (1 - share) * odds.of_player(self._inner, self._unexplored) + share * odds.of_scores(np.inf)

    def fade(self, factors: Array) -> None:
        super().fade(factors)
        self._marks[factors == 0], self._counts[factors == 0] = 0, 0

    def _age(self, before: int) -> None:
        pass

    def _weigh(self, plays: Plays) -> Plays:
        rewards = (plays.rewards - self._scale.low) / self._scale.width
        kept, delta = np.ones(rewards.shape), self._settings.delta
        weights = plays.weights if plays.sizes is None else plays.weighted(plays.sizes).weights
        if _detect(self._marks, self._counts, plays.arms, rewards, weights, self._scale.bounded, delta, kept):
            self._memory.fade(kept[:, 0])
            return plays.weighted(kept)
        return plays


@njit(cache=True)
def _explore(scores: Array, share: float, dice: Array) -> None:
    for run, decision in np.ndindex(scores.shape[:2]):
        explore(scores, run, decision, share, dice)


@njit(cache=True, error_model="numpy")
def _detect(
    marks: Array,
    counts: Array,
    arms: Array,
    rewards: Array,
    weights: Array | None,
    bounded: bool,
    delta: float,
    kept: Array,
) -> bool:
    """Sets `kept` to zero up to each run's last change, and says whether there was any.

    `marks[run, arm, level]` holds the arm's total reward at the last two multiples of 2 ** level plays. The earlier
    ones are the places at which a change is looked for, so a test takes logarithmic time.
    """
    found = False
    for run, play in np.ndindex(arms.shape):
        if weights is not None and weights[run, play] == 0:
            continue
        arm = arms[run, play]
        counts[run, arm] += 1
        own, count = marks[run, arm], counts[run, arm]
        total, threshold = own[0, 0] + rewards[run, play], 1.5 * np.log(count) - np.log(delta)
        for level in range(_LEVELS):
            if count % (1 << level) == 0:
                own[level, 0], own[level, 1] = total, own[level, 0]
            early = ((count >> level) - 1) << level
            if early <= 0:
                break
            late, mean = count - early, total / count
            ratio = early * divergence(own[level, 1] / early, mean, bounded)
            if ratio + late * divergence((total - own[level, 1]) / late, mean, bounded) > threshold:
                marks[run], counts[run], kept[run, : play + 1], found = 0, 0, 0, True
                break
    return found
