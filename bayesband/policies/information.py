"""Policies that weigh what a play would teach, across correlated arms too. Both work from joint draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.errors import DataError, check_count, listing
from bayesband.model import BanditModel
from bayesband.policies.base import Beliefs, Experiment, Player, Settings
from bayesband.policies.problem import Problem
from bayesband.randomness import shuffled

_SIGNIFICANT = 4.0
"""Standard errors within which a covariance from draws is taken to be zero."""

type Quantity = str | Mapping[Any, float] | Callable[[dict[str, Array]], Array]


@dataclass(frozen=True, repr=False)
class InformationDirected(Settings):
    """Mixes at most two arms, to minimise squared expected regret over information about which arm is best.

    Information is the variance of an arm's posterior mean given the best arm, estimated from `draws` draws. It takes
    the arms' outcomes to be equally noisy.
    """

    draws: int = 400

    def __post_init__(self) -> None:
        check_count("draws", self.draws, least=10, most=10**6)

    def start(self, problem: Problem) -> Player:
        return Player(self._chances, problem.posterior, "chances", draws=self.draws)

    def _chances(self, beliefs: Beliefs) -> Array:
        return _direct(beliefs.draws(self.draws), beliefs.available, beliefs.dice)


@dataclass(frozen=True, repr=False)
class MinimumVariance(Settings):
    """Plays the arm whose outcome would most reduce the posterior variance of `quantity`, and ignores rewards.

    A quantity is the name of a variable, weights on the arms' expected rewards such as {"B": 1, "A": -1}, or a
    function of a dict of draws by variable name. For a vector, the variances are summed.
    """

    quantity: Quantity
    draws: int = 1000

    def __post_init__(self) -> None:
        check_count("draws", self.draws, least=10, most=10**6)
        if not isinstance(self.quantity, str | Mapping) and not callable(self.quantity):
            raise TypeError(f"quantity must be a variable's name, weights by arm or a function, not {self.quantity!r}.")

    def start(self, problem: Problem) -> Player:
        return Player(partial(self._reductions, problem.model), problem.posterior, "ranks", draws=4 * self.draws)

    def _reductions(self, model: BanditModel, beliefs: Beliefs) -> Array:
        """The variance that the best linear use of one more outcome would remove.

        That is all of it in Gaussian linear models and for a binary outcome, and otherwise a lower bound.
        """
        experiment = beliefs.experiment(self.draws)
        values, signals = self._values(model, experiment)[:, :, None], experiment.signals
        values = values - values.mean(3, keepdims=True)
        covariances = values.mT @ signals / self.draws
        # Otherwise chance would favour a vague, irrelevant arm once the relevant ones are well known.
        clear = covariances**2 > _SIGNIFICANT**2 * (values**2).mT @ signals**2 / self.draws**2
        certain = experiment.explained(covariances * clear)
        return np.where(certain.any(2, keepdims=True), certain, experiment.explained(covariances))

    def _values(self, model: BanditModel, experiment: Experiment) -> Array:
        """Shape (run, decision or 1, draw, entry)."""
        if isinstance(self.quantity, Mapping):
            return experiment.rewards @ model.schema.parse_by_arm("quantity", self.quantity, default=0)[:, None]
        runs = len(experiment.rewards)
        variables = experiment.parameters | model.forward.deterministics(experiment.parameters)
        if callable(self.quantity):
            values = np.asarray(self.quantity(variables), float)
            if values.shape[:1] != (runs * self.draws,):
                raise DataError("The quantity must have a value for each draw. Draws are on the first axis.")
        elif self.quantity in variables:
            values = variables[self.quantity]
        else:
            raise DataError(f"The model has no variable {self.quantity!r}. It has {listing(variables)}.")
        return values.reshape(runs, 1, self.draws, -1)


@njit(cache=True, error_model="numpy")
def _direct(draws: Array, available: Array, dice: Array) -> Array:
    runs, decisions, count, _ = draws.shape
    chances = np.zeros((runs, decisions, len(available)))
    for run, decision in np.ndindex(runs, decisions):
        own, arms = draws[run, decision], shuffled(available, dice)
        winners, groups = np.empty(count, np.int64), np.full(len(arms), -1)
        for draw in range(count):
            best = 0
            for k in range(1, len(arms)):
                if own[draw, arms[k]] > own[draw, arms[best]]:
                    best = k
            if groups[best] < 0:
                groups[best] = groups.max() + 1
            winners[draw] = best
        sums, sizes, highest = np.zeros((groups.max() + 1, len(arms))), np.zeros(groups.max() + 1), 0.0
        for draw in range(count):
            best = winners[draw]
            sizes[groups[best]] += 1
            highest += own[draw, arms[best]]
            for k, arm in enumerate(arms):
                sums[groups[best], k] += own[draw, arm]
        means, information = sums.sum(0) / count, np.zeros(len(arms))
        for group, size in enumerate(sizes):
            information += size / count * (sums[group] / size - means) ** 2
        first, second, share = _best_pair(np.maximum(highest / count - means, 0), information)
        chances[run, decision, arms[first]] += 1 - share
        chances[run, decision, arms[second]] += share
    return chances


@njit(cache=True, error_model="numpy")
def _best_pair(regrets: Array, information: Array) -> tuple[int, int, float]:
    """Two arms and the second's share. Only arms that teach more than all those with less regret can take part."""
    order = np.argsort(regrets)
    frontier = [order[0]]
    for arm in order[1:]:
        if information[arm] > information[frontier[-1]]:
            frontier.append(arm)
    lowest, best = np.inf, (order[0], order[0], 0.0)
    for i, first in enumerate(frontier):
        for second in frontier[i + 1 :]:
            cost, gain = regrets[second] - regrets[first], information[second] - information[first]
            share = min(max(regrets[first] / cost - 2 * information[first] / gain, 0.0), 1.0) if cost > 0 else 1.0
            ratio = (regrets[first] + share * cost) ** 2 / (information[first] + share * gain)
            if ratio < lowest:
                lowest, best = ratio, (first, second, share)
    return best
