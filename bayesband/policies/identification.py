"""Policies for finding the best arm in few plays, whatever those plays earn."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.errors import check_probability
from bayesband.kernels import lean
from bayesband.policies.base import Beliefs, Player, Settings
from bayesband.policies.problem import LightTailed, Problem
from bayesband.policies.tally import COUNT, Tally
from bayesband.randomness import roll, shuffled

_DRAWS = 48


@dataclass(frozen=True, repr=False)
class TopTwoThompson(Settings):
    """With probability `leader`, plays the winner of a posterior draw, and otherwise the next different winner.

    If 48 draws all have one winner, the challenger is the arm that trails it by the fewest standard deviations.
    """

    leader: float = 0.5

    def __post_init__(self) -> None:
        check_probability("leader", self.leader)

    def start(self, problem: Problem) -> Player:
        return Player(self._scores, problem.posterior, "ranks", draws=_DRAWS)

    def _scores(self, beliefs: Beliefs) -> Array:
        return _top_two(beliefs.draws(_DRAWS), beliefs.available, float(self.leader), beliefs.dice)


@dataclass(frozen=True, repr=False)
class SuccessiveElimination(LightTailed):
    """Plays in turn the arms that could still be best. With probability 1 - `delta`, the best is never dropped."""

    delta: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability("delta", self.delta)

    def start(self, problem: Problem) -> Player:
        tally = Tally(problem, problem.scale(self))
        return Player(partial(self._scores, tally), tally, "ranks")

    def _scores(self, tally: Tally, beliefs: Beliefs) -> Array:
        scores = np.empty(beliefs.shape)
        _in_turn(tally.sums, *tally.intervals(self.delta), beliefs.available, beliefs.dice, scores)
        return scores


@lean
def _winner(values: Array, arms: Array) -> int:
    best = arms[0]
    for arm in arms:
        if values[arm] > values[best]:
            best = arm
    return best


@njit(cache=True, error_model="numpy")
def _top_two(draws: Array, available: Array, share: float, dice: Array) -> Array:
    scores = draws[:, :, 0].copy()
    for run, decision in np.ndindex(scores.shape[:2]):
        if roll(dice) < share:
            continue
        own, arms = draws[run, decision], shuffled(available, dice)
        leader = _winner(own[0], arms)
        for draw in own[1:]:
            if _winner(draw, arms) != leader:
                scores[run, decision] = draw
                break
        else:
            for arm in arms:
                lead = own[:, leader] - own[:, arm]
                scores[run, decision, arm] = -lead.mean() / (lead.std() + 1e-100) if arm != leader else -np.inf
    return scores


@njit(cache=True)
def _in_turn(sums: Array, lower: Array, upper: Array, available: Array, dice: Array, scores: Array) -> None:
    """The arm with the fewest plays goes next, counting those of this batch."""
    arms, turns = np.flatnonzero(available), np.empty(len(available))
    for run in range(len(sums)):
        bar = lower[run, _winner(lower[run], arms)]
        for arm in range(len(turns)):
            turns[arm] = roll(dice) / 2 - sums[run, arm, COUNT] - 1e12 * (upper[run, arm] < bar)
        for decision in range(scores.shape[1]):
            for arm in range(len(turns)):
                scores[run, decision, arm] = turns[arm]
            turns[_winner(turns, arms)] -= 1
