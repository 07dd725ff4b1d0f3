"""What plays cost, and how that changes which arm is played, if any."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.errors import DataError, check_horizon, check_number
from bayesband.model import BanditModel
from bayesband.picking import play_best
from bayesband.policies.base import Settings
from bayesband.randomness import roll

PASS = -1
"""The arm of a round in which nothing is played."""


@dataclass(frozen=True, repr=False)
class Costs(Settings):
    """A known cost for each play.

    Parameters
    ----------
    per_play
        One cost for all arms, or one for each, in order or by label.
    budget
        Without one, costs are in the reward's units and count against it. With one, they are paid from it instead,
        and the aim is the most reward before it runs out.
    optional
        Whether to play nothing when no arm looks worth its cost. A budget always allows that.
    horizon
        The rounds that a budget has to last, by default those of the study. With none, the best reward per unit of
        cost is played.
    """

    per_play: float | Sequence[float] | Mapping[Any, float]
    budget: float | None = None
    optional: bool = False
    horizon: int | None = None

    def __post_init__(self) -> None:
        check_horizon(self.horizon, optional=True)
        if self.budget is not None:
            check_number("budget", self.budget, 0)

    def with_arm(self, arms: Sequence[Any], cost: float | None) -> Self:
        """For `arms`, of which the last is new."""
        own: Any = self.per_play
        if cost is None and not np.isscalar(own):
            raise DataError("Each arm has its own cost, so add_arm needs cost= for the new one.")
        if cost is None:
            return self
        earlier = (
            dict(own)
            if hasattr(own, "keys")
            else dict(zip(arms, np.broadcast_to(own, len(arms) - 1).tolist(), strict=False))
        )
        return replace(self, per_play=earlier | {arms[-1]: cost})


class Purse:
    """Applies costs to many runs."""

    def __init__(self, costs: Costs, model: BanditModel, sign: int, runs: int) -> None:
        if not isinstance(costs, Costs):
            raise TypeError(f"costs must be a bb.Costs, such as bb.Costs(0.1), not {costs!r}.")
        self.costs, self.spent = costs, np.zeros(runs)
        self.prices = model.schema.parse_by_arm("per_play", costs.per_play)
        self.may_pass = costs.optional or costs.budget is not None
        if costs.budget is not None and (sign < 0 or (self.prices <= 0).any()):
            raise ValueError("With a budget, every cost must be positive, and rewards must be maximised.")

    def play(
        self,
        first_step: int,
        dice: Array,
        scores: Array,
        available: Array,
        arms: Array,
        steps: Array,
        chances: Array,
        step: int,
        plays: int,
    ) -> int:
        """As the kernels of `picking`. The horizon counts from `first_step`."""
        costs = self.costs
        if costs.budget is not None:
            if plays > 1:
                raise ValueError("A budget allows one play in each round.")
            left = float(costs.horizon - (step - first_step)) if costs.horizon else np.inf
            return _spend(
                dice, scores, available, arms, steps, chances, step, self.prices, costs.budget, self.spent, left
            )
        gains = self.gains(scores)
        if (undefined := play_best(dice, gains, available, arms, steps, chances, step, plays)) < 0:
            if costs.optional:
                decisions = np.minimum(np.arange(arms.shape[1]) // plays, gains.shape[1] - 1)
                arms[gains[np.arange(len(arms))[:, None], decisions, arms] < 0] = PASS
            self.spent += np.where(arms == PASS, 0, self.prices[arms]).sum(1)
        return undefined

    def would_play(
        self, spent: float, first_step: int, dice: Array, scores: Array, available: Array, step: int
    ) -> Array:
        """The arm for each row of scores, had so much been spent."""
        twin, (arms, steps) = copy(self), np.zeros((2, len(scores), 1), np.int64)
        twin.spent = np.full(len(scores), spent)
        twin.play(first_step, dice, scores[:, None], available, arms, steps, np.zeros(arms.shape), step, 1)
        return arms[:, 0]

    @contextmanager
    def undoing(self) -> Iterator[None]:
        """Nothing is spent if the work inside fails."""
        before = self.spent.copy()
        try:
            yield
        except BaseException:
            self.spent = before
            raise

    def gains(self, rewards: Array) -> Array:
        return rewards - self.prices if self.costs.budget is None else rewards

    def most_per_round(self, rewards: Array, steps: Array, horizon: int, steady: bool) -> Array:
        """What a player who knew the rewards, shape (run, step or 1, arm), could earn at each of these steps.

        It spends the budget evenly. But if the rewards are steady, it takes any idle rounds last, as policies do.
        """
        values, busy = _values(rewards, self.prices, (self.costs.budget or 0) / horizon)
        if not steady:
            return values
        return values / np.maximum(busy, 1e-300) * np.clip(busy * horizon - steps, 0, 1)


@njit(cache=True, error_model="numpy")
def _mix(gains: Array, prices: Array, allowed: Array, pace: float, dice: Array) -> tuple[int, int, float]:
    """The best way to spend `pace` a round: a cheaper arm or PASS, a dearer arm, and the dearer one's share.

    It climbs the upper hull of gain against price, starting from playing nothing.
    """
    cheaper, price, gain = PASS, 0.0, 0.0
    while True:
        dearer, steepest, ties = PASS, 0.0, 0
        for arm in range(len(gains)):
            if allowed[arm] and prices[arm] > price and gains[arm] > gain:
                slope = (gains[arm] - gain) / (prices[arm] - price)
                if slope >= steepest:
                    ties = ties + 1 if slope == steepest else 1
                    if ties == 1 or roll(dice) * ties < 1:
                        dearer, steepest = arm, slope
        if dearer == PASS:
            return cheaper, cheaper, 0.0
        if prices[dearer] >= pace:
            return cheaper, dearer, (pace - price) / (prices[dearer] - price)
        cheaper, price, gain = dearer, prices[dearer], gains[dearer]


@njit(cache=True, error_model="numpy")
def _spend(
    dice: Array,
    scores: Array,
    available: Array,
    arms: Array,
    steps: Array,
    chances: Array,
    step: int,
    prices: Array,
    budget: float,
    spent: Array,
    left: float,
) -> int:
    """Where the best mix includes playing nothing, it plays now and stops sooner."""
    for index in np.ndindex(scores.shape):
        if available[index[2]] and np.isnan(scores[index]):
            return index[2]
    for run, decision in np.ndindex(arms.shape):
        affordable = available & (spent[run] + prices <= budget * (1 + 1e-9))
        pace = (budget - spent[run]) / max(left - decision, 1)
        cheaper, dearer, share = _mix(scores[run, min(decision, scores.shape[1] - 1)], prices, affordable, pace, dice)
        arms[run, decision] = arm = dearer if cheaper == PASS or roll(dice) < share else cheaper
        steps[run, decision], chances[run, decision] = step + decision, 1.0
        spent[run] += 0.0 if arm == PASS else prices[arm]
    return -1


@njit(cache=True)
def _values(rewards: Array, prices: Array, pace: float) -> tuple[Array, Array]:
    """The best mix's reward for each round, and the share of rounds in which it plays."""
    busy = np.ones(rewards.shape[:2])
    values, allowed, dice = np.zeros(rewards.shape[:2]), np.ones(len(prices), np.bool_), np.zeros(1, np.uint64)
    for run, step in np.ndindex(values.shape):
        cheaper, dearer, share = _mix(rewards[run, step], prices, allowed, pace, dice)
        for arm, part in ((cheaper, 1 - share), (dearer, share)):
            values[run, step] += 0.0 if arm == PASS else part * rewards[run, step, arm]
        busy[run, step] = share if cheaper == PASS else 1.0
    return values, busy
