"""Optimism under a ridge regression for each arm."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import njit

from bayesband.arrays import Array, Rows
from bayesband.errors import ModelError, check_number
from bayesband.policies.base import Beliefs, Player, Plays, Settings
from bayesband.policies.problem import Problem

_MOST_CELLS = 2 * 10**8


@dataclass(frozen=True, repr=False)
class LinUCB(Settings):
    """Plays the highest prediction plus `alpha` standard errors, as if the noise had a standard deviation of one.

    Each arm has an intercept and its own slopes on all the contexts, with a penalty of `ridge` on each. A
    categorical context has an indicator for each label. The model's priors and link play no part.
    """

    alpha: float = 1.0
    ridge: float = 1.0

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 0)
        check_number("ridge", self.ridge, 1e-12)

    def start(self, problem: Problem) -> Player:
        regressions = _Regressions(problem, float(self.ridge))
        return Player(partial(regressions.bounds, float(self.alpha)), regressions)


class _Regressions:
    """For each run and arm, the cross-products of the features and the reward, and their Cholesky factor."""

    def __init__(self, problem: Problem, ridge: float) -> None:
        problem.learn_from_rewards()
        self._columns, self._ridge = problem.model.schema.required, ridge
        size = self._features(problem.model.schema.blank((1, 1))).shape[2]
        if problem.runs * problem.arms * size**2 > _MOST_CELLS:
            raise ModelError(f"LinUCB would need over 3 GB for {problem.arms:,} arms with {size:,} features.")
        self._products = np.zeros((problem.runs, problem.arms, size + 1, size))
        self._factors = np.zeros_like(self._products)
        self._stale = np.ones((problem.runs, problem.arms), bool)

    def learn(self, plays: Plays) -> None:
        weights = plays.weights if plays.sizes is None else plays.weighted(plays.sizes).weights
        _add(self._products, self._stale, self._features(plays.rows), plays.arms, plays.rewards, weights)

    def fade(self, factors: Array) -> None:
        self._products *= factors[:, None, None, None]
        self._stale[factors < 1] = True

    def means(self, beliefs: Beliefs) -> Array:
        return self.bounds(0.0, beliefs)

    def bounds(self, alpha: float, beliefs: Beliefs) -> Array:
        _factorise(self._products, self._ridge, self._stale, self._factors)
        return _predict(self._factors, self._features(beliefs.queries), alpha)

    def _features(self, rows: Rows) -> Array:
        parts = [np.ones((*rows.shape, 1))]
        for column in self._columns:
            values = rows[column.field]
            if column.levels is not None:
                values = values[..., None] == np.arange(len(column.levels))
            parts.append(values.reshape(*rows.shape, -1))
        return np.concatenate(parts, axis=2)


@njit(cache=True)
def _add(products: Array, stale: Array, features: Array, arms: Array, rewards: Array, weights: Array | None) -> None:
    for run, play in np.ndindex(arms.shape):
        x, own = features[run, play], products[run, arms[run, play]]
        weight = 1.0 if weights is None else weights[run, play]
        stale[run, arms[run, play]] = True
        for i in range(len(x)):
            own[-1, i] += weight * rewards[run, play] * x[i]
            for j in range(i + 1):
                own[i, j] += weight * x[i] * x[j]


@njit(cache=True, fastmath={"reassoc", "contract"})
def _factorise(products: Array, ridge: float, stale: Array, factors: Array) -> None:
    """No pivot is truly below the ridge, so collinear features cannot break it. The last row solves for the slopes."""
    size = products.shape[3]
    for run, arm in np.ndindex(stale.shape):
        if stale[run, arm]:
            stale[run, arm], own, factor = False, products[run, arm], factors[run, arm]
            for i in range(size + 1):
                for j in range(min(i + 1, size)):
                    rest = own[i, j]
                    for k in range(j):
                        rest -= factor[i, k] * factor[j, k]
                    factor[i, j] = np.sqrt(max(rest, 1e-13 * own[i, j]) + ridge) if i == j else rest / factor[j, j]


@njit(cache=True, fastmath={"reassoc", "contract"})
def _predict(factors: Array, features: Array, alpha: float) -> Array:
    runs, decisions, size = features.shape
    scores, solved = np.empty((runs, decisions, factors.shape[1])), np.empty(size)
    for run, decision, arm in np.ndindex(scores.shape):
        factor, mean, variance = factors[run, arm], 0.0, 0.0
        for i in range(size):
            rest = features[run, decision, i]
            for j in range(i):
                rest -= factor[i, j] * solved[j]
            solved[i] = rest / factor[i, i]
            mean, variance = mean + factor[size, i] * solved[i], variance + solved[i] ** 2
        scores[run, decision, arm] = mean + alpha * np.sqrt(variance)
    return scores
