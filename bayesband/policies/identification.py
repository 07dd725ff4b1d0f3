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
from bayesband.policies.tally import Tally, Turns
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
        return Player(partial(self._scores, tally, Turns(tally)), tally, "ranks", chances=Turns.chances)

    def _scores(self, tally: Tally, turns: Turns, beliefs: Beliefs) -> Array:
        lower, upper = tally.intervals(self.delta)
        return turns.scores(beliefs, upper >= lower[:, beliefs.available].max(1, keepdims=True), upper[:, None])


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
