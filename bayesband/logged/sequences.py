"""Intervals for a mean reward."""

import numpy as np
from scipy import special, stats

from bayesband.arrays import Array

type Bounds = tuple[float, float] | None

_POOLED_ROWS = 10
"""An arm's variance is taken to be at least what so many more rows of the pooled variance would make it."""


@np.errstate(divide="ignore", invalid="ignore")
def arm_sequences(arms: Array, rewards: Array, counts: Array, bounds: Bounds, ci_prob: float) -> Array:
    """Each arm's mean, and the ends of its confidence sequence.

    A mean is excluded once a mixture of likelihood ratios against it passes 1 / (1 - ci_prob). That mixture is a
    martingale, so by Ville's inequality the true mean is at most that likely ever to be excluded, under any policy.
    """
    means = np.bincount(arms, rewards, len(counts)) / counts
    if bounds is not None:
        low, width = bounds[0], bounds[1] - bounds[0]
        shares = np.nan_to_num((means - low) / width, nan=0.5).clip(0, 1)
        ends = 1 - _bounded_upper(1 - shares, counts, ci_prob), _bounded_upper(shares, counts, ci_prob)
        return np.array([means, *(low + width * end for end in ends)])
    squares = np.bincount(arms, (rewards - means[arms]) ** 2, len(counts))
    pooled = (squares + _POOLED_ROWS * squares.sum() / counts.sum()) / (counts + _POOLED_ROWS)
    # For Normal rewards of any variance, with a standard Normal mixture over the mean in standard deviations.
    room = -np.expm1(np.log((1 - ci_prob) ** 2 / (counts + 1)) / counts) * (counts + 1)
    reach = np.sqrt(np.maximum(squares / counts, pooled) * room / (counts - room))
    reach, centers = np.where(reach > 0, reach, np.inf), np.nan_to_num(means)
    return np.array([means, centers - reach, centers + reach])


def _bounded_upper(shares: Array, counts: Array, ci_prob: float) -> Array:
    """By bisection, under Jeffreys's mixture of Bernoulli ratios. It holds for any rewards from 0 to 1."""
    wins, losses = counts * shares, counts * (1 - shares)
    least = special.betaln(wins + 0.5, losses + 0.5) - special.betaln(0.5, 0.5) + np.log1p(-ci_prob)
    low, high = shares, np.ones(len(shares))
    for _ in range(60):
        middle = (low + high) / 2
        inside = special.xlogy(wins, middle) + special.xlog1py(losses, -middle) >= least
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return high


def fixed_interval(rewards: Array, weights: Array, bounds: Bounds, ci_prob: float) -> tuple[float, float, float, float]:
    """A weighted mean, its standard error and its interval, for one look at the data."""
    if not (total := weights.sum()):
        return np.nan, np.nan, *(bounds or (-np.inf, np.inf))
    mean, size = weights @ rewards / total, total**2 / (weights @ weights)
    se = float(np.linalg.norm(weights * (rewards - mean)) / total)
    return mean, se, *guarded(mean, se, size, rewards, bounds, ci_prob)


def guarded(
    estimate: float, se: float, size: float, rewards: Array, bounds: Bounds, ci_prob: float
) -> tuple[float, float]:
    """The usual interval, widened to that of `size` plain rewards.

    Where a few rows carry most of the weight, or rewards are rare, a standard error is too small just when the
    estimate is far out.
    """
    level = (1 + ci_prob) / 2
    z = stats.norm.ppf(level)
    if bounds is None:
        reach = stats.t.ppf(level, size - 1) * max(se, rewards.std() / np.sqrt(size - 1)) if size > 1.001 else np.inf
        return estimate - reach, estimate + reach
    low, width = bounds[0], bounds[1] - bounds[0]
    shares, share = (rewards - low) / width, float(np.clip((estimate - low) / width, 0, 1))
    # Wilson's interval, for rewards that vary less than Bernoulli ones with their mean would.
    pull = z**2 / size * (shares.var() * len(shares) + 1) / (shares.mean() * (1 - shares.mean()) * len(shares) + 1)
    ends = (share + pull / 2 + np.array([-1, 1]) * np.sqrt(pull * (share * (1 - share) + pull / 4))) / (1 + pull)
    lower, upper = min(low + width * ends[0], estimate - z * se), max(low + width * ends[1], estimate + z * se)
    return max(lower, bounds[0]), min(upper, bounds[1])
