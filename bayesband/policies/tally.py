"""Sample means and their confidence bounds: all that policies without a posterior remember."""

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.kernels import lean
from bayesband.policies.base import Beliefs, Odds, Plays
from bayesband.policies.problem import Problem, Scale
from bayesband.randomness import roll

COUNT, SUM, SQUARES, ESTIMATE = range(4)
"""The last axis of a tally. ESTIMATE sums each reward over its arm's chance, for what the arm would have earned."""
_UNSCALED = Scale(0.0, 1.0, False)


class Tally:
    """Sums for each run and arm, of rewards that are mapped from `scale` to the unit interval.

    If it `pools`, a row counts once for each unit of its exposure.
    """

    def __init__(self, problem: Problem, scale: Scale = _UNSCALED, pools: bool = True) -> None:
        problem.learn_from_rewards()
        self.low, self.width, self.bounded = scale
        self._pools = pools
        self.sums = np.zeros((problem.runs, problem.arms, 4))
        self.scores = np.zeros((problem.runs, 1, problem.arms))
        """Room for a kernel's answer. Making a new array would take as long as the kernel."""

    def learn(self, plays: Plays) -> None:
        _, arms, rewards, _, chances, weights, sizes = plays
        _add(self.sums, arms, rewards, chances, weights, sizes if self._pools else None, self.low, self.width)

    def fade(self, factors: Array) -> None:
        self.sums *= factors[:, None, None]

    def means(self, beliefs: Beliefs | None = None) -> Array:
        """An arm without rewards has minus infinity."""
        counts = self.sums[:, None, :, COUNT]
        means = np.divide(self.sums[:, None, :, SUM], counts, out=np.full(counts.shape, -np.inf), where=counts > 0)
        return self.low + self.width * means

    def intervals(self, delta: float) -> tuple[Array, Array]:
        """Shape (run, arm). With probability 1 - delta they hold every arm's mean at all times, under any policy.

        A mixture of likelihood ratios is a martingale, and is at least exp(n * divergence) / (2 * sqrt(n)). So by
        Ville's inequality it never passes arms / delta.
        """
        lower, upper = _intervals(self.sums, self.sums.shape[1] / delta, self.bounded)
        return self.low + self.width * lower, self.low + self.width * upper


class Turns:
    """Gives the next play to the waiting arm with the fewest, counting those of the batch so far."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self._step = tally, 0

    def scores(self, beliefs: Beliefs, waiting: Array, otherwise: Array | float) -> Array:
        """`waiting` is a mask of shape (run, arm). The other arms come after those, and score `otherwise`."""
        if beliefs.step != self._step or beliefs.shape[1] == 1:
            self._step, self._counts = (
                beliefs.step,
                self._tally.sums[..., COUNT] + beliefs.rng.random(waiting.shape) / 2,
            )
        scores = np.empty(beliefs.shape)
        scores[:] = otherwise
        _take_turns(self._counts, waiting & beliefs.available, scores)
        return scores

    @staticmethod
    def chances(odds: Odds, scores: Array) -> Array:
        """Without the fractions that break ties."""
        own = odds.row(scores).copy()
        own[own > 1e200] = 1e300 / np.floor(1e300 / own[own > 1e200] + 1e-6)
        return odds.of_scores(own)


@lean
def _take_turns(counts: Array, waiting: Array, scores: Array) -> None:
    for run, decision in np.ndindex(scores.shape[:2]):
        first = 0
        for arm in range(scores.shape[2]):
            if waiting[run, arm]:
                scores[run, decision, arm] = 1e300 / (1 + counts[run, arm])
                first = arm if scores[run, decision, arm] > scores[run, decision, first] else first
        counts[run, first] += 1


@lean
def _add(
    sums: Array,
    arms: Array,
    rewards: Array,
    chances: Array,
    weights: Array | None,
    sizes: Array | None,
    low: float,
    width: float,
) -> None:
    for run, play in np.ndindex(arms.shape):
        weight = (1.0 if weights is None else weights[run, play]) * (1.0 if sizes is None else sizes[run, play])
        if weight > 0:
            arm, reward = arms[run, play], (rewards[run, play] - low) / width
            sums[run, arm, COUNT] += weight
            sums[run, arm, SUM] += weight * reward
            # The units behind an average may be as spread out as the bounds allow.
            sums[run, arm, SQUARES] += weight * (reward**2 if sizes is None else reward)
            sums[run, arm, ESTIMATE] += weight * reward / chances[run, play]


@lean
def total_count(sums: Array, run: int) -> float:
    total = 0.0
    for arm in range(sums.shape[1]):
        total += sums[run, arm, COUNT]
    return total


@njit(cache=True, error_model="numpy")
def divergence(mean: float, other: float, bounded: bool) -> float:
    """Kullback-Leibler, between Bernoulli distributions or between Normal ones with a standard deviation of 1/2."""
    if not bounded:
        return 2 * (mean - other) ** 2
    total = mean * np.log(mean / other) if mean > 1e-12 else 0.0
    return total + ((1 - mean) * np.log((1 - mean) / (1 - other)) if mean < 1 - 1e-12 else 0.0)


@njit(cache=True, error_model="numpy")
def upper_bound(mean: float, most: float, bounded: bool) -> float:
    """The highest mean from which this one diverges by at most `most`."""
    bound = mean + np.sqrt(most / 2)
    if not bounded or most <= 0:
        return bound
    if mean >= 1 - 1e-12:
        return 1.0
    # Newton's method in -log(1 - bound), in which the divergence is convex and nearly linear.
    entropy = -mean * np.log(max(mean, 1e-300)) - (1 - mean) * np.log1p(-mean)
    bound = min(bound, mean + most + np.sqrt(most * (most + 2 * mean)))
    depth = -np.log1p(-bound) if bound < 1 else (most + entropy) / (1 - mean)
    for _ in range(30):
        bound = -np.expm1(-depth)
        step = ((1 - mean) * depth - mean * np.log(bound) - entropy - most) / (1 - mean / bound)
        depth -= step
        if not step > 1e-3 * (bound - mean):
            break
    return -np.expm1(-depth)


@njit(cache=True, error_model="numpy")
def _intervals(sums: Array, odds: float, bounded: bool) -> tuple[Array, Array]:
    lower, upper = np.full(sums.shape[:2], -np.inf), np.full(sums.shape[:2], np.inf)
    for run, arm in np.ndindex(lower.shape):
        count = sums[run, arm, COUNT]
        if count >= 1:
            mean, most = sums[run, arm, SUM] / count, (1 + 1 / count) * np.log(2 * np.sqrt(count) * odds) / count
            lower[run, arm], upper[run, arm] = (
                1 - upper_bound(1 - mean, most, bounded),
                upper_bound(mean, most, bounded),
            )
    return lower, upper


@lean
def explore(scores: Array, run: int, decision: int, share: float, dice: Array) -> None:
    """With probability `share`, make all the arms tie, so that one is played at random."""
    if roll(dice) < share:
        for arm in range(scores.shape[2]):
            scores[run, decision, arm] = np.inf
