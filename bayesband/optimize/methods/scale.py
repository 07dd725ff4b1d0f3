"""How noisy and how steep a function is, as far as its values show."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from bayesband.arrays import Array

_ENOUGH_REPEATS, _MOST_PAIRED = 20, 300


class Scale(NamedTuple):
    noise: float
    lipschitz: float
    """The most that the function changes for each unit of the largest step along any input, in the unit cube."""
    cap: float
    """Worse values count as this, and so do failures. One penalty could otherwise condemn a whole region."""

    @classmethod
    def estimate(cls, places: Array, values: Array, noise: float | None, lipschitz: float | None) -> Self:
        """By default, the function may cross its whole range in half the side of the cube, or in up to an
        eighth of it if the values show slopes as steep.
        """
        low, upper = np.quantile(np.unique(values), [0, 0.75], method="lower")
        early = np.quantile(values[:20], 0.75)
        cap = min(values.max(), low + 4 * (max(upper, early) - low) or np.inf) if upper > low else values.max()
        values = np.minimum(values, cap)
        noise = estimate_noise(places, values) if noise is None else noise
        spread = np.ptp(values) or 1.0
        least = 2 * max(spread - 2 * noise * math.sqrt(math.log(len(values))), spread / 4)
        steep = lipschitz or np.clip(_steepest(places, values, noise), least, 4 * least)
        return cls(float(noise), float(steep), float(cap if np.ptp(values) else cap + spread))


def group_repeats(places: Array, values: Array) -> tuple[Array, Array, Array, float]:
    """The distinct places, their mean values and counts, and the sum of squares within them."""
    distinct, first, groups, counts = np.unique(
        places, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    # From each group's first value, equal ones differ by exactly nothing.
    shifts = values - values[first][groups]
    means = np.bincount(groups, shifts) / counts
    return distinct, values[first] + means, counts, float(((shifts - means[groups]) ** 2).sum())


def _steepest(places: Array, values: Array, noise: float) -> float:
    """The steepest slope between the most played places that noise cannot explain."""
    distinct, means, counts, _ = group_repeats(places, values)
    some = np.lexsort([means, -counts])[:_MOST_PAIRED]
    distances = cdist(distinct[some], distinct[some], "chebyshev")
    rises = means[some] - means[some, None] - 4.5 * noise * np.sqrt(1 / counts[some] + 1 / counts[some, None])
    return float((rises / np.where(distances > 0, distances, np.inf)).max())


def estimate_noise(places: Array, values: Array) -> float:
    """From repeats and, while those are few, from the closest pairs of places.

    A few repeats that agree show a deterministic function, unless its values are so coarse that they might by chance.
    """
    distinct, means, _, squares = group_repeats(places, values)
    kinds, freedom = len(np.unique(means)), len(values) - len(distinct)
    fine = kinds > 2 and (kinds > len(means) / 2 or (means % 1).any())
    if kinds == 1 or freedom >= _ENOUGH_REPEATS or (freedom and not squares and fine):
        return math.sqrt(squares / max(freedom, 1))
    distinct, means = distinct[-2000:], means[-2000:]
    distances, neighbours = (part[:, 1] for part in KDTree(distinct).query(distinct, 2))
    close = np.argsort(distances)[: len(distinct) // 4 if squares else len(distinct)]
    return math.sqrt((squares + ((means - means[neighbours])[close] ** 2).sum() / 2) / (freedom + len(close)))
