"""Policies that act on sample means. They keep no posterior, and are blind to contexts."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesband.arrays import Array
from bayesband.errors import check_count, check_horizon, check_number
from bayesband.kernels import lean
from bayesband.policies.base import Beliefs, Odds, Player, Settings
from bayesband.policies.problem import Bounded, LightTailed, Problem
from bayesband.policies.tally import COUNT, SQUARES, SUM, Tally, Turns, explore, total_count, upper_bound

_HOEFFDING, _TUNED, _KL = range(3)


@dataclass(frozen=True, repr=False)
class ExploreThenCommit(Settings):
    """Tries every arm equally often, then keeps to the best sample mean.

    By default each of K arms gets (T / K)^(2/3) (log T)^(1/3) `plays` in a horizon of T, and at most T / K.
    """

    horizon: int
    plays: int | None = None

    def __post_init__(self) -> None:
        check_horizon(self.horizon)
        if self.plays is not None:
            check_count("plays", self.plays, most=self.horizon)

    def start(self, problem: Problem) -> Player:
        share, tally = self.horizon / problem.arms, Tally(problem)
        plays = self.plays or max(1, min(int(share), math.ceil(share ** (2 / 3) * math.log(self.horizon) ** (1 / 3))))
        kept = np.full(tally.scores.shape, np.nan)
        return Player(partial(self._scores, tally, Turns(tally), plays, kept), tally, "ranks", chances=Turns.chances)

    def _scores(self, tally: Tally, turns: Turns, plays: int, kept: Array, beliefs: Beliefs) -> Array:
        """`kept` holds each arm's mean as it was when the arm had had its plays."""
        lacking = tally.sums[..., COUNT] < plays
        if not (exploring := lacking.any()) and not np.isnan(kept).any():
            return kept
        kept[:] = np.where(lacking[:, None], np.nan, np.where(np.isnan(kept), tally.means(), kept))
        return turns.scores(beliefs, lacking, kept) if exploring else kept


@dataclass(frozen=True, repr=False)
class EpsilonGreedy(Settings):
    """Plays a random arm with probability `epsilon`, and otherwise the best sample mean. Untried arms go first.

    By default epsilon is (K log t / t)^(1/3) at step t, for K arms.
    """

    epsilon: float | None = None

    def __post_init__(self) -> None:
        if self.epsilon is not None:
            check_number("epsilon", self.epsilon, 0, 1)

    def start(self, problem: Problem) -> Player:
        tally, epsilon = Tally(problem), -1.0 if self.epsilon is None else float(self.epsilon)
        return Player(partial(self._scores, tally, epsilon), tally, chances=partial(self._chances, tally, epsilon))

    def _chances(self, tally: Tally, epsilon: float, odds: Odds, scores: Array) -> Array:
        greedy, share = np.empty(tally.scores.shape), min(_uniform_share(tally.sums, 0, epsilon), 1)
        _epsilon_greedy(tally.sums, 0.0, np.zeros(1, np.uint64), greedy)
        return (1 - share) * odds.of_scores(greedy[0, 0]) + share * odds.of_scores(np.inf)

    def _scores(self, tally: Tally, epsilon: float, beliefs: Beliefs) -> Array:
        scores = tally.scores if beliefs.queries.shape[1] == 1 else np.empty(beliefs.shape)
        _epsilon_greedy(tally.sums, epsilon, beliefs.dice, scores)
        return scores


@dataclass(frozen=True, repr=False)
class UCB1(LightTailed):
    """Plays the highest mean + sqrt(exploration * log t / n), for rewards scaled to [0, 1] and an arm with n plays."""

    exploration: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("exploration", self.exploration, 0)

    def start(self, problem: Problem) -> Player:
        return _optimist(Tally(problem, problem.scale(self)), _HOEFFDING, self.exploration)


@dataclass(frozen=True, repr=False)
class UCBTuned(Bounded):
    """UCB1 with an upper bound on each arm's variance, at most 1/4, in place of its constant."""

    def start(self, problem: Problem) -> Player:
        return _optimist(Tally(problem, problem.scale(self)), _TUNED, 1.0)


@dataclass(frozen=True, repr=False)
class KLUCB(LightTailed):
    """Plays the arm that could have the highest mean q, given n * KL(sample mean, q) <= exploration * log t."""

    exploration: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("exploration", self.exploration, 0)

    def start(self, problem: Problem) -> Player:
        return _optimist(Tally(problem, problem.scale(self)), _KL, self.exploration)


def _optimist(tally: Tally, bonus: int, exploration: float) -> Player:
    return Player(partial(_optimistic_scores, tally, bonus, float(exploration)), tally)


def _optimistic_scores(tally: Tally, bonus: int, exploration: float, beliefs: Beliefs) -> Array:
    _upper_bounds(tally.sums, bonus, exploration, tally.low, tally.width, tally.bounded, tally.scores)
    return tally.scores


@lean
def _upper_bounds(
    sums: Array, bonus: int, exploration: float, low: float, width: float, bounded: bool, scores: Array
) -> None:
    for run in range(len(sums)):
        log_step = exploration * np.log1p(total_count(sums, run))
        for arm in range(sums.shape[1]):
            count = sums[run, arm, COUNT]
            mean, doubt = sums[run, arm, SUM] / count, log_step / count
            if count < 1e-12:
                bound = np.inf
            elif bonus == _HOEFFDING:
                bound = mean + np.sqrt(doubt)
            elif bonus == _TUNED:
                variance = max(sums[run, arm, SQUARES] / count - mean**2, 0) + np.sqrt(2 * doubt)
                bound = mean + np.sqrt(doubt * min(0.25, variance))
            else:
                bound = upper_bound(mean, doubt, bounded)
            scores[run, 0, arm] = low + width * bound


@lean
def _epsilon_greedy(sums: Array, epsilon: float, dice: Array, scores: Array) -> None:
    runs, decisions, arms = scores.shape
    for run, decision in np.ndindex(runs, decisions):
        for arm in range(arms):
            count = sums[run, arm, COUNT]
            scores[run, decision, arm] = sums[run, arm, SUM] / count if count > 1e-12 else np.inf
        explore(scores, run, decision, _uniform_share(sums, run, epsilon), dice)


@lean
def _uniform_share(sums: Array, run: int, epsilon: float) -> float:
    step = total_count(sums, run) + 1
    return epsilon if epsilon >= 0 else np.cbrt(sums.shape[1] * np.log(step) / step)
