"""Monte Carlo tree search over posteriors, for Bernoulli problems that are too large to solve."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.errors import check_count, check_horizon
from bayesband.kernels import lean
from bayesband.policies.base import Beliefs, Player, Settings, as_scored
from bayesband.policies.gittins import matching_beta
from bayesband.policies.problem import Problem
from bayesband.randomness import roll, shuffled

_EXPAND_AFTER = 30
"""How often an arm is tried at a node before the tree grows beyond it."""
_OPTIMISM = 1.5
"""The standard errors by which the search favours an arm that it has seldom tried."""
_EVIDENCE = 1.0
"""By how many standard errors an arm must beat the guide's to be preferred."""
_VISITS, _SUM, _SQUARES = range(3)


@dataclass(frozen=True, repr=False)
class TreeSearch(Settings):
    """Searches the tree of future plays and outcomes, for Bernoulli outcomes under any prior.

    Each of the `simulations` takes one joint draw as the truth, descends the tree by upper confidence bounds, and
    lets a guide, a cheap index policy, play on from there to `depth` rounds. It is scored against what the guide
    alone earns from the same luck, which removes most of the noise.
    """

    horizon: int
    simulations: int = 500
    depth: int = 50

    def __post_init__(self) -> None:
        check_horizon(self.horizon)
        check_count("simulations", self.simulations, most=10**6)
        check_count("depth", self.depth, most=10**4)

    def start(self, problem: Problem) -> Player:
        stakes = problem.stakes(self)
        problem.require_steady(self)
        return Player(
            partial(self._scores, *stakes), problem.posterior, "ranks", draws=self.simulations, chances=as_scored
        )

    def _scores(self, worse: Array, stake: Array, beliefs: Beliefs) -> Array:
        left, scores = max(self.horizon - beliefs.rounds, 1), np.zeros(beliefs.shape)
        alpha, beta = (part[:, 0] for part in matching_beta(beliefs, worse, stake))
        rates = (beliefs.draws(self.simulations) - worse) / np.maximum(stake, 1e-150)
        for run, decision in np.ndindex(scores.shape[:2]):
            arms = shuffled(beliefs.available, beliefs.dice)
            prior = np.array([alpha[run, arms], beta[run, arms], worse[arms], stake[arms]])
            own = rates[run, decision].take(arms, axis=1)
            scores[run, decision, arms] = _search(prior, own, left, min(left, self.depth), beliefs.dice)
        return scores


@lean
def _guide(prior: Array, counts: Array, arm: int, left: int) -> float:
    """Wilson's upper bound, at a level that follows the Gittins index for the rounds left."""
    size = prior[0, arm] + prior[1, arm] + counts[1, arm]
    mean = (prior[0, arm] + counts[0, arm]) / size
    reach = 0.85 * np.log(1 + max(left - 1, 0) / size) / (size + 1)
    bound = (mean + reach / 2 + np.sqrt(reach * (mean * (1 - mean) + reach / 4))) / (1 + reach)
    return prior[2, arm] + prior[3, arm] * bound


@lean
def _play(prior: Array, rates: Array, luck: Array, counts: Array, arm: int, dice: Array) -> tuple[float, int]:
    """An arm's n-th play has the same outcome in every line of play. Returns the expected reward and the outcome."""
    play = counts[1, arm]
    if luck[arm, play] < 0:
        luck[arm, play] = roll(dice) < rates[arm]
    counts[0, arm] += luck[arm, play]
    counts[1, arm] += 1
    return prior[2, arm] + prior[3, arm] * rates[arm], luck[arm, play]


@lean
def _follow_guide(
    prior: Array, rates: Array, luck: Array, counts: Array, indices: Array, left: int, steps: int, dice: Array
) -> float:
    """Its total reward from `counts`, which it changes. Past `steps` rounds, it keeps to one arm."""
    total, arm = 0.0, 0
    for other in range(len(indices)):
        indices[other] = _guide(prior, counts, other, left)
    for step in range(steps + 1):
        # Indices only fall with time, so a stale one needs renewing only when it leads.
        renewed = -1
        while arm != renewed:
            indices[arm], renewed = _guide(prior, counts, arm, left - step), arm
            for other in range(len(indices)):
                if indices[other] > indices[arm]:
                    arm = other
        if step < steps:
            total += _play(prior, rates, luck, counts, arm, dice)[0]
    return total + (left - steps) * (prior[2, arm] + prior[3, arm] * rates[arm])


@lean
def _advantage(stats: Array, node: int, arm: int, errors: float, spread: float) -> float:
    """An arm's mean advantage over the guide at a node, plus some standard errors."""
    visits = stats[node, arm, _VISITS] + 1
    mean = stats[node, arm, _SUM] / visits
    return mean + errors * np.sqrt(max((stats[node, arm, _SQUARES] + spread**2) / visits - mean**2, 0) / visits)


@lean
def _select(stats: Array, node: int, errors: float, spread: float) -> int:
    best, highest = 0, -np.inf
    for arm in range(stats.shape[1]):
        bound = _advantage(stats, node, arm, errors, spread)
        if bound > highest:
            best, highest = arm, bound
    return best


@lean
def _preferred(stats: Array, node: int, prior: Array, counts: Array, left: int, spread: float, indices: Array) -> int:
    """The guide's arm, unless another has proved better. Leaves the guide's scores in `indices`."""
    guides = 0
    for arm in range(len(indices)):
        indices[arm] = _guide(prior, counts, arm, left)
        guides = arm if indices[arm] > indices[guides] else guides
    rival = _select(stats, node, -_EVIDENCE, spread)
    proven = _advantage(stats, node, rival, -_EVIDENCE, spread) > max(0.0, _advantage(stats, node, guides, 0.0, spread))
    return rival if proven else guides


@njit(cache=True, error_model="numpy")
def _search(prior: Array, draws: Array, left: int, depth: int, dice: Array) -> Array:
    """Scores for the arms at the root. `prior` holds their alpha, beta, worse reward and stake."""
    arms, spread = prior.shape[1], prior[3].max()
    stats = np.zeros((1 + len(draws) // _EXPAND_AFTER * 2, arms, 3))
    children, nodes = np.zeros((len(stats), arms, 2), np.int64), 1
    luck, counts, indices = np.empty((arms, depth), np.int8), np.empty((2, arms), np.int64), np.empty(arms)
    path, guided = np.empty((depth, 3), np.int64), np.empty(depth)
    for rates in draws:
        luck[:], counts[:], node, step, earned = -1, 0, 0, 0, 0.0
        while step < depth:
            ahead = _follow_guide(prior, rates, luck, counts.copy(), indices, left - step, depth - step, dice)
            arm = _select(stats, node, _OPTIMISM, spread)
            strays = arm != _preferred(stats, node, prior, counts, left - step, spread, indices)
            path[step, 0], path[step, 1], path[step, 2], guided[step] = node, arm, strays, earned + ahead
            reward, outcome = _play(prior, rates, luck, counts, arm, dice)
            earned, step = earned + reward, step + 1
            if not children[node, arm, outcome]:
                if stats[node, arm, _VISITS] >= _EXPAND_AFTER and nodes < len(stats):
                    children[node, arm, outcome], nodes = nodes, nodes + 1
                break
            node = children[node, arm, outcome]
        earned += _follow_guide(prior, rates, luck, counts, indices, left - step, depth - step, dice)
        for i in range(step - 1, -1, -1):
            for power in (_VISITS, _SUM, _SQUARES):
                stats[path[i, 0], path[i, 1], power] += (earned - guided[i]) ** power
            # A play made only to explore the tree is no fault of the plays before it.
            if path[i, 2]:
                earned = guided[i]
    counts[:] = 0
    arm = _preferred(stats, 0, prior, counts, left, spread, indices)
    if indices[arm] < indices.max():
        indices[arm] = np.inf
    return indices
