"""Gaussian beliefs about the state, for many members at once.

A covariance is held as a square root, and never formed. It so stays positive over millions of updates, also when
features are collinear and differ in scale by many orders of magnitude.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from bayesband.arrays import Array

_FAST = {"reassoc", "contract"}
_MANY, _MOST_INFORMATION = 16, 1e6


class Belief(NamedTuple):
    """`mean + root @ z` for standard Normal z. The shapes are (member, size) and (member, size, size)."""

    mean: Array
    root: Array

    def copy(self) -> Belief:
        return Belief(self.mean.copy(), self.root.copy())

    def select(self, members: Array) -> Belief:
        return Belief(self.mean[members], self.root[members])

    def project(self, features: Array) -> tuple[Array, Array]:
        """The mean and variance of each predictor. `features` has shape (member or 1, row, size + 1)."""
        return project(*self, features)

    def absorb(self, features: Array, sites: Array) -> Array:
        """Multiply, in place, by exp(shift * eta - precision * eta ** 2 / 2) for each row in turn.

        `sites[member, row]` starts with the precision and shift. Returns each member's log predictive density of
        the observations shift / precision, up to a constant.
        """
        return absorb(*self, features, sites)

    def absorb_many(self, features: Array, sites: Array) -> None:
        """The same, without the density. Many rows go in by one factorisation, unless that would lose digits."""
        if sites.shape[1] < max(self.root.shape[2], _MANY):
            absorb(*self, features, sites)
            return
        slopes = features[..., :-1] @ self.root
        information = slopes.mT @ (sites[..., :1] * slopes) + np.eye(slopes.shape[2])
        if not information.max() < _MOST_INFORMATION:
            absorb(*self, features, sites)
            return
        centers = np.matvec(features[..., :-1], self.mean) + features[..., -1]
        shrinking = np.linalg.inv(np.linalg.cholesky(information))
        pull = np.matvec(shrinking, np.vecmat(sites[..., 1] - sites[..., 0] * centers, slopes))
        self.root[:] = self.root @ shrinking.mT
        self.mean[:] += np.matvec(self.root, pull)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Shape (member, count, size)."""
        return self.mean[:, None] + rng.standard_normal((len(self.mean), count, self.root.shape[2])) @ self.root.mT

    def draw_predictors(self, features: Array, count: int, rng: np.random.Generator) -> Array:
        """For features of shape (member or 1, decision, arm, size + 1), shape (count, member, decision, arm).

        The arms of a decision share a draw of the state.
        """
        if count >= _MANY:
            # With fewer arms than the state has entries, a root of the arms' own covariance is smaller.
            slopes = features[..., :-1]
            root = np.linalg.qr((slopes @ self.root[:, None]).mT, mode="r")
            deviations = rng.standard_normal((*root.shape[:2], count, root.shape[2])) @ root
            return np.moveaxis(deviations, 2, 0) + np.matvec(slopes, self.mean[:, None]) + features[..., -1]
        return predict(
            *self, features, rng.standard_normal((count, len(self.mean), features.shape[1], self.root.shape[2]))
        )


class Step(NamedTuple):
    """The state moves to `matrix @ state + drift + noise @ z`."""

    matrix: Array
    drift: Array
    noise: Array

    def apply(self, belief: Belief) -> Belief:
        mean = np.matvec(self.matrix, belief.mean) + self.drift
        return Belief(_finite(mean), _compact(_finite(self.matrix @ belief.root), self.noise))

    def then(self, later: Step) -> Step:
        return Step(_finite(later.matrix @ self.matrix), *later.apply(Belief(self.drift, self.noise)))

    def reverse(self, belief: Belief) -> Step:
        """The step back: from the later state to the earlier one, about which `belief` was held."""
        size = belief.mean.shape[1]
        earlier = np.concatenate([belief.root, np.zeros_like(self.noise)], axis=2)
        later = np.concatenate([self.matrix @ belief.root, self.noise], axis=2)
        joint = _compact(np.concatenate([later, earlier], axis=1))
        gain = _finite(np.linalg.solve(joint[:, :size, :size].mT + 1e-150 * np.eye(size), joint[:, size:, :size].mT).mT)
        expected = np.matvec(self.matrix, belief.mean) + self.drift
        return Step(gain, belief.mean - np.matvec(gain, expected), joint[:, size:, size:])


def _finite(values: Array) -> Array:
    """An explosive autoregression would overflow across a long gap. Capped, it stays as implausible."""
    return np.minimum(np.maximum(values, -1e60), 1e60)


def _compact(*roots: Array) -> Array:
    """A lower triangular root of the summed covariances."""
    return np.ascontiguousarray(np.linalg.qr(np.concatenate(roots, axis=2).mT, mode="r").mT)


@njit(inline="always", fastmath=_FAST)
def _lean(mean: Array, root: Array, features: Array, spread: Array) -> tuple[float, float]:
    """One predictor's mean and variance. Leaves root.T @ slopes in `spread`."""
    center, variance = features[-1], 0.0
    for j in range(len(spread)):
        spread[j] = 0.0
    for i in range(len(mean)):
        slope = features[i]
        if slope != 0:
            center += slope * mean[i]
            for j in range(len(spread)):
                spread[j] += slope * root[i, j]
    for j in range(len(spread)):
        variance += spread[j] * spread[j]
    return center, variance


@njit(cache=True, fastmath=_FAST)
def project(mean: Array, root: Array, features: Array) -> tuple[Array, Array]:
    centers, variances = np.empty((len(mean), features.shape[1])), np.empty((len(mean), features.shape[1]))
    spread = np.empty(root.shape[2])
    for member, row in np.ndindex(centers.shape):
        own = features[member % len(features), row]
        centers[member, row], variances[member, row] = _lean(mean[member], root[member], own, spread)
    return centers, variances


@njit(cache=True, fastmath=_FAST)
def predict(mean: Array, root: Array, features: Array, noise: Array) -> Array:
    count, members, decisions, _ = noise.shape
    out, state = np.empty((count, members, decisions, features.shape[2])), np.ones(features.shape[3])
    for draw, member, decision in np.ndindex(count, members, decisions):
        for i in range(mean.shape[1]):
            total = mean[member, i]
            for j in range(noise.shape[3]):
                total += root[member, i, j] * noise[draw, member, decision, j]
            state[i] = total
        own = features[member % len(features), decision]
        for arm in range(len(own)):
            total = 0.0
            for i in range(len(state)):
                total += own[arm, i] * state[i]
            out[draw, member, decision, arm] = total
    return out


@njit(cache=True, fastmath=_FAST, error_model="numpy")
def absorb(mean: Array, root: Array, features: Array, sites: Array) -> Array:
    """Potter's square-root form of the Kalman update."""
    evidence, spread = np.zeros(len(mean)), np.empty(root.shape[2])
    for member, row in np.ndindex(len(sites), sites.shape[1]):
        own = root[member]
        center, variance = _lean(mean[member], own, features[member % len(features), row], spread)
        precision = sites[member, row, 0]
        pull, growth = sites[member, row, 1] - precision * center, 1 + precision * variance
        shrink = precision / (growth + np.sqrt(growth))
        for i in range(len(own)):
            covariance = 0.0
            for j in range(len(spread)):
                covariance += own[i, j] * spread[j]
            if covariance != 0:
                mean[member, i] += covariance * pull / growth
                for j in range(len(spread)):
                    own[i, j] -= shrink * covariance * spread[j]
        evidence[member] -= (np.log(growth / precision) + pull * pull / (precision * growth)) / 2
    return evidence
