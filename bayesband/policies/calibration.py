"""Gittins indices: the sure reward for which one would just give up an arm for good."""

import math
from functools import lru_cache, partial

import numpy as np
import scipy
from numba import njit
from scipy import special

from bayesband.arrays import Array
from bayesband.lattice import Lattice

HIGHEST_DISCOUNT = 0.999


def beta_index(alpha: Array, beta: Array, discount: float) -> Array:
    """For Bernoulli rewards under a Beta(alpha, beta) posterior. Interpolated, and good to about 0.0002."""
    mean, sd = _beta_moments(alpha, beta)
    return mean + sd * _beta_bonuses(discount)(alpha, beta)


def exact_beta_index(alpha: Array, beta: Array, discount: float) -> Array:
    return np.vectorize(_calibrate, otypes=[float])(alpha, beta, discount, _depth(discount))


def normal_bonus(plays: Array, discount: float) -> Array:
    """(index - mean) / sd, for Normal rewards and a Normal posterior that is worth this many plays."""
    return _normal_bonuses(discount)(plays)


@lru_cache(8)
def _beta_bonuses(discount: float) -> Lattice:
    return Lattice(partial(_beta_nodes, discount), [(-7, 16)] * 2, math.log(2) / 4)


@lru_cache(8)
def _normal_bonuses(discount: float) -> Lattice:
    return Lattice(np.vectorize(partial(_normal_node, discount)), [(-9, 16)], math.log(2) / 6)


def _beta_moments(alpha: Array, beta: Array) -> tuple[Array, Array]:
    mean = alpha / (alpha + beta)
    return mean, np.sqrt(mean * (1 - mean) / (alpha + beta + 1))


def _depth(discount: float) -> int:
    """After this many plays, what is still to be learned is ignored."""
    return 5 + math.ceil(3.5 / (1 - discount))


def _beta_nodes(discount: float, alpha: Array, beta: Array) -> Array:
    mean, sd = _beta_moments(alpha, beta)
    return (exact_beta_index(alpha, beta, discount) - mean) / sd


@njit(cache=True, fastmath=True)
def _calibrate(alpha: float, beta: float, discount: float, depth: int) -> float:
    """Newton's method on the sure reward. A pass finds the best gain over it, and the discounted plays behind that."""
    index = mean = alpha / (alpha + beta)
    gains, plays = np.empty((2, depth + 1)), np.empty((2, depth + 1))
    for _ in range(40):
        for wins in range(depth + 1):
            edge = (alpha + wins) / (alpha + beta + depth) - index
            gains[depth % 2, wins], plays[depth % 2, wins] = max(edge, 0) / (1 - discount), (edge > 0) / (1 - discount)
        for played in range(depth - 1, -1, -1):
            gain, time, scale = gains[played % 2], plays[played % 2], 1 / (alpha + beta + played)
            later_gain, later_time = gains[1 - played % 2], plays[1 - played % 2]
            for wins in range(played + 1):
                p = (alpha + wins) * scale
                more = p - index + discount * (p * later_gain[wins + 1] + (1 - p) * later_gain[wins])
                longer = 1 + discount * (p * later_time[wins + 1] + (1 - p) * later_time[wins])
                goes_on = (more > 0) | (played == 0)
                gain[wins], time[wins] = more if goes_on else 0.0, longer if goes_on else 0.0
        step = gains[0, 0] / plays[0, 0]
        index += step
        if step <= 1e-3 * (index - mean):
            break
    return index


def _normal_node(discount: float, plays: float) -> float:
    """Backward induction on a grid of the posterior mean, in units of today's sd, against a sure reward of zero."""
    depth = _depth(discount)
    variances = plays / (plays + np.arange(depth + 1))
    means, spacing = np.linspace(-5, 5, 3001) * np.sqrt(1 - variances[-1]), np.sqrt(1 - variances[-1]) / 300
    worth = means / (1 - discount)
    for change in -np.diff(variances)[::-1] / spacing**2:
        # The discrete analogue of a Normal kernel has the right variance even when narrower than the grid.
        reach = 3 + int(6 * np.sqrt(change))
        kernel = special.ive(np.arange(-reach, reach + 1), change)
        worth = means + discount * scipy.ndimage.correlate1d(np.maximum(worth, 0), kernel, mode="nearest")
    return -float(np.interp(0, worth, means))
