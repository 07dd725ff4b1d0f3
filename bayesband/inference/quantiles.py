"""Quantiles from weighted draws, also further into the tail than the draws reach."""

import numpy as np
from numba import njit
from scipy.special import betainc, betaincinv, gammainc, gammaincinv, ndtr, ndtri

from bayesband.arrays import Array

_TAIL_DRAWS = 14
"""The fewest effective draws beyond a quantile that is read off directly."""
_INNER, _OUTER = np.array([-2.0, -1.5, -1.0]), np.array([-0.5, -1 / 6, 1 / 6, 0.5])
"""The Normal scores that a tail is fitted to, relative to that of the last direct quantile."""


class SortedDraws:
    """Draws of each arm's reward, shape (draw, arm), sorted once for use under changing weights.

    Arms whose draws are those of an `earlier` one are not sorted again. That one is then spent.
    """

    def __init__(self, draws: Array, earlier: SortedDraws | None = None) -> None:
        self._draws, arms = draws, np.arange(draws.shape[1])
        self._order, self._values = np.empty(draws.T.shape, int), np.empty(draws.T.shape)
        if earlier is not None and earlier._draws.shape == draws.shape:
            self._order, self._values, arms = earlier._order, earlier._values, arms[(draws != earlier._draws).any(0)]
        values = draws.T[arms]
        self._order[arms] = order = np.argsort(values, axis=1)
        self._values[arms] = np.take_along_axis(values, order, axis=1)
        self._low, self._high = self._values[:, 0].min(), self._values[:, -1].max()

    def quantiles(self, weights: Array, levels: Array, unplayed: Array) -> Array:
        """Shape (level, arm), given weights that sum to one.

        Unplayed arms whose draws differ only by Monte Carlo error get one value, so that noise settles no tie.
        """
        effective = 1 / (weights @ weights)
        scores, edge = ndtri(levels), max(1.0, -ndtri(min(0.5, _TAIL_DRAWS / effective)))
        values = np.empty((len(levels), len(self._values)))
        if (direct := np.abs(scores) <= edge).any():
            values[direct] = _read(self._values, self._order, weights, levels[direct])
        for side in (-1, 1):
            if (far := side * scores > edge).any():
                anchors = side * (edge + np.concatenate([_INNER, _OUTER]))
                quantiles = _read(self._values, self._order, weights, ndtr(anchors))
                values[far] = self._extend(quantiles, (side * scores[far, None] - edge) / -_INNER[1], weights)
        if np.count_nonzero(unplayed) > 1:
            body = _read(self._values[unplayed], self._order[unplayed], weights, ndtr([-1, 0, 1]))
            spread = (body[2] - body[0]) / 2
            values[:, unplayed] = _tie(values[:, unplayed], body.mean(0), spread, tolerance=6 / np.sqrt(effective))
        return values

    @np.errstate(all="ignore")
    def _extend(self, quantiles: Array, distance: Array, weights: Array) -> Array:
        """Carry on the line from the inner quantiles to the outer ones, as in a quantile-quantile plot.

        The reference is a Beta for rates, a Gamma for positive amounts and otherwise a Normal, with the draws' mean
        and variance. Fitting the tail's curvature as well adds so much noise that Bayes-UCB's regret doubles.
        """

        def line(scores: Array) -> Array:
            inner, outer = (
                scores[: len(_INNER)].sum(0) / len(_INNER),
                scores[len(_INNER) :].sum(0) / len(_OUTER),
            )
            return outer + distance * (outer - inner)

        if self._low < 0:
            return line(quantiles)
        mean = weights @ self._draws
        variance = weights @ (self._draws - mean) ** 2
        if self._high <= 1:
            size = mean * (1 - mean) / variance - 1
            a, b = mean * size, (1 - mean) * size
            values = betaincinv(a, b, ndtr(line(ndtri(betainc(a, b, quantiles)))))
        else:
            scale = variance / mean
            values = scale * gammaincinv(mean / scale, ndtr(line(ndtri(gammainc(mean / scale, quantiles / scale)))))
        return np.where(np.isfinite(values), values, quantiles[-1])


def by_level(quantiles: list[list[Array]]) -> Array:
    """Quantiles for each run and decision, as one array of shape (level, run, decision, arm)."""
    return np.array(quantiles).transpose(2, 0, 1, 3)


@njit(cache=True, error_model="numpy")
def _read(values: Array, order: Array, weights: Array, levels: Array) -> Array:
    """Weighted quantiles, shape (level, arm)."""
    out, cumulative = np.empty((len(levels), len(values))), np.empty(len(weights))
    for arm in range(len(values)):
        total = 0.0
        for i in range(len(weights)):
            total += weights[order[arm, i]]
            cumulative[i] = total
        for j, level in enumerate(levels):
            out[j, arm] = values[arm, np.searchsorted(cumulative, level * total)]
    return out


def _tie(values: Array, location: Array, spread: Array, tolerance: float) -> Array:
    """Give one value to each group of arms whose locations and spreads agree. `tolerance` is relative to spread."""
    tied, free = values.copy(), np.ones(len(location), bool)
    while free.any():
        first = free.argmax()
        gap = np.maximum(np.abs(location - location[first]), np.abs(spread - spread[first]))
        group = free & (gap <= tolerance * spread[first])
        group[first] = True
        tied[:, group] = values[:, group].mean(1, keepdims=True)
        free &= ~group
    return tied
