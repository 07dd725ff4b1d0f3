"""The Bayes-optimal policy for a few Beta arms, by dynamic programming over every possible history.

A state counts each arm's successes and failures. The states with one total form a layer, in which they are ranked by
their running sums in the combinatorial number system, so no state needs to be stored or searched for.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from bayesband.arrays import Array
from bayesband.errors import ModelError, check_horizon
from bayesband.policies.base import Beliefs, Player, Settings
from bayesband.policies.gittins import matching_beta
from bayesband.policies.problem import Problem

_MOST_STATES, _MOST_ARMS = 4 * 10**8, 8
_ADVICE = "bb.TreeSearch(horizon) and bb.OptimisticGittins(horizon) take"


@dataclass(frozen=True, repr=False)
class BayesOptimal(Settings):
    """The highest expected total reward over `horizon` rounds, for independent Beta priors and Bernoulli outcomes.

    It plans for each outcome to be known before the next round. After the horizon it plays the best mean.
    """

    horizon: int

    def __post_init__(self) -> None:
        check_horizon(self.horizon)

    def expected_successes(self, alpha: ArrayLike = (1, 1), beta: ArrayLike = (1, 1)) -> float:
        """What it earns on average from arms whose rates are Beta(alpha, beta)."""
        priors = np.stack(np.broadcast_arrays(alpha, beta), axis=-1).astype(float)
        if priors.ndim != 2 or not ((priors > 0) & (priors < np.inf)).all():
            raise ValueError("alpha and beta must hold a positive number for each arm.")
        _check_size(len(priors), self.horizon)
        return _solve(tuple(priors.ravel()), (0.0,) * len(priors), (1.0,) * len(priors), self.horizon)[0]

    def start(self, problem: Problem) -> Player:
        stakes = problem.stakes(self)
        problem.require_steady(self)
        if not problem.inference.beta_arms:
            raise ModelError(f"BayesOptimal needs independent Beta priors and the conjugate engine. {_ADVICE} others.")
        if problem.forgets:
            raise ModelError("BayesOptimal plans on remembering every outcome, so it cannot forget.")
        _check_size(problem.arms, self.horizon)
        return Player(_Planner(self.horizon, *stakes).scores, problem.posterior, "ranks")


class _Planner:
    """Follows one plan for as long as the posterior is one that it foresaw."""

    def __init__(self, horizon: int, worse: Array, stake: Array) -> None:
        self._horizon, self._worse, self._stake = horizon, worse, stake
        self._priors, self._first = np.full(2 * len(worse), np.inf), 0

    def scores(self, beliefs: Beliefs) -> Array:
        means = beliefs.mean()
        if beliefs.rounds >= self._horizon:
            return means
        states = np.stack(matching_beta(beliefs, self._worse, self._stake), axis=-1).reshape(len(means), -1)
        counts = np.round(states - self._priors)
        if counts.min() < 0 or counts.sum(1).max() > beliefs.rounds - self._first:
            if np.ptp(states, axis=0).any():
                raise ModelError("BayesOptimal plans for one play in each round.")
            self._priors, self._first, counts = states[0], beliefs.rounds, 0 * states
            rounds = self._horizon - self._first
            _, self._best = _solve(tuple(self._priors), tuple(self._worse), tuple(self._stake), rounds)
            self._binomials = _binomials(rounds, len(self._priors))
        masks = self._best[_positions(counts.astype(np.int64), self._binomials)]
        return np.where(masks[:, None, None] >> np.arange(means.shape[2]) & 1, np.inf, means)


def _check_size(arms: int, horizon: int) -> None:
    if arms > _MOST_ARMS:
        raise ModelError(f"BayesOptimal takes at most {_MOST_ARMS} arms, not {arms:,}. {_ADVICE} any number.")
    longest = next(h for h in range(10**5) if math.comb(h + 1 + 2 * arms, 2 * arms) > _MOST_STATES)
    if horizon > longest:
        raise ModelError(f"With {arms} arms, BayesOptimal takes a horizon of at most {longest}. {_ADVICE} any.")


@lru_cache(4)
def _binomials(rounds: int, size: int) -> Array:
    """Entry (j, c) is C(c + j - 1, j): how many vectors of j counts sum to less than c."""
    return np.array([[math.comb(c + j - 1, j) if c else 0 for c in range(rounds + 2)] for j in range(size + 1)])


@lru_cache(1)
def _solve(
    priors: tuple[float, ...], worse: tuple[float, ...], stake: tuple[float, ...], rounds: int
) -> tuple[float, Array]:
    return _induct(np.array(priors), np.array(worse), np.array(stake), rounds, _binomials(rounds, len(priors)))


@njit(cache=True)
def _positions(counts: Array, binomials: Array) -> Array:
    """The place of each state among those of all layers."""
    positions = np.zeros(len(counts), np.int64)
    for run in range(len(counts)):
        for j, total in enumerate(np.cumsum(counts[run])):
            positions[run] += binomials[j + 1, total]
    return positions


@njit(cache=True, error_model="numpy")
def _induct(priors: Array, worse: Array, stake: Array, rounds: int, binomials: Array) -> tuple[float, Array]:
    """The value of the first state, and for every state a bit for each optimal arm."""
    size = len(priors)
    best = np.zeros(binomials[size, rounds], np.uint8)
    later, now = np.zeros(binomials[size - 1, rounds + 1]), np.zeros(binomials[size - 1, rounds + 1])
    sums, tolerance = np.zeros(size + 1, np.int64), 1e-11 * np.abs(stake).max()
    for played in range(rounds - 1, -1, -1):
        sums[:], sums[size] = 0, played
        for rank in range(binomials[size - 1, played + 1]):
            highest, mask, failed = -np.inf, 0, rank
            for arm in range(size // 2 - 1, -1, -1):
                # One more in a count raises its running sum and all later ones, and so the rank.
                j = 2 * arm
                succeeded = failed + binomials[j, sums[j + 1] + 1]
                wins = priors[j] + sums[j + 1] - sums[j]
                p = wins / (wins + priors[j + 1] + sums[j + 2] - sums[j + 1])
                value = worse[arm] + p * (stake[arm] + later[succeeded]) + (1 - p) * later[failed]
                if value > highest + tolerance:
                    mask = 0
                if value >= highest - tolerance:
                    highest, mask = max(highest, value), mask | 1 << arm
                failed = succeeded + binomials[max(j - 1, 0), sums[j] + 1]
            now[rank], best[binomials[size, played] + rank] = highest, mask
            j = 1
            while j < size - 1 and sums[j] == sums[j + 1]:
                sums[j], j = 0, j + 1
            sums[j] += 1
        later, now = now, later
    return later[0], best
