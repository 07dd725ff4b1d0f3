"""The Gaussian factor that stands in for a row's likelihood, by quadrature on the model's own log-density."""

from collections.abc import Callable

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.errors import ImpossibleRowError

PRECISION, SHIFT, THIRD, CONVEXITY = range(4)
"""A site's entries. THIRD is about the log-likelihood's third derivative, which the Gaussian leaves out. CONVEXITY is
its largest second derivative where the posterior lies, in posterior variances, or zero if it is log-concave."""
ENTRIES = 4

NODES = np.linspace(-7, 7, 40)
_NODE_COLUMN = NODES[:, None, None]
_MOST_TRIES = 100


def fit_sites(
    log_likelihood: Callable[[Array], Array], cavity: tuple[Array, Array], guess: tuple[Array, Array], shared: bool
) -> tuple[Array, Array]:
    """Sites, shape (member, row, entry), that give cavity times site the moments of cavity times likelihood.

    `cavity` and `guess` are each a mean and a variance. The nodes start on the guess, and move until they span
    the product. Also returns the log of its integral, the row's predictive density. If the members have
    `shared` rows, a row is impossible only if it is so for them all.
    """
    center, scale = guess[0].copy(), np.sqrt(guess[1])
    sites, evidence = np.zeros((*center.shape, ENTRIES)), np.empty(center.shape)
    settled = np.empty(center.shape, np.bool_)
    for attempt in range(_MOST_TRIES):
        values = np.ascontiguousarray(log_likelihood(center + scale * _NODE_COLUMN))
        if match(values, NODES, *cavity, center, scale, sites, evidence, settled):
            break
        if attempt >= 8 and not (possible := (np.any if shared else np.all)(evidence > -np.inf, axis=0)).all():
            raise ImpossibleRowError(int(possible.argmin()))
        if attempt >= 5 and shared and settled.all(1).any():
            # A member this far off, as an explosive autoregression is, would have no weight anyway.
            sites[~settled], evidence[~settled] = 0, -np.inf
            break
    return sites, evidence


@njit(cache=True, error_model="numpy")
def match(
    values: Array,
    nodes: Array,
    means: Array,
    variances: Array,
    centers: Array,
    scales: Array,
    sites: Array,
    evidence: Array,
    settled: Array,
) -> bool:
    """Fill in `sites` and `evidence`. Where the nodes fit badly, move `centers` and `scales`; that is not `settled`."""
    weights, spacing = np.empty(len(nodes)), nodes[1] - nodes[0]
    for member, row in np.ndindex(means.shape):
        center, scale = centers[member, row], scales[member, row]
        offset, variance, top = center - means[member, row], variances[member, row], -np.inf
        curve = 0.5 / variance
        for i, node in enumerate(nodes):
            value = values[i, member, row]
            weights[i] = value if value < np.inf else -np.inf
            if scale > 0:
                weights[i] -= (offset + scale * node) ** 2 * curve
            top = max(top, weights[i])
        evidence[member, row], settled[member, row] = top, True
        if top == -np.inf:
            scales[member, row], settled[member, row] = 3 * scale, False
        if top == -np.inf or scale == 0:
            continue

        total = first = second = third = 0.0
        for i, node in enumerate(nodes):
            weights[i] = np.exp(weights[i] - top)
            total += weights[i]
            first += weights[i] * node
        first /= total
        for i, node in enumerate(nodes):
            second += weights[i] * (node - first) ** 2
            third += weights[i] * (node - first) ** 3
        second, third = second / total, third / total
        at_edge = max(weights[0], weights[-1]) > 1e-6
        if at_edge or second < 0.2:
            centers[member, row] += scale * first
            scales[member, row], settled[member, row] = scale * (1.7 if at_edge else max(np.sqrt(second), 0.1)), False

        tilted = max(second, 1e-4) * scale**2
        precision = max(1 / tilted - 1 / variance, 0.0)
        sites[member, row, PRECISION] = precision
        sites[member, row, SHIFT] = precision * (center + scale * first) + (offset + scale * first) / variance
        sites[member, row, THIRD] = third * scale**3 / tilted**3
        first_seen, last_seen = 1, len(nodes) - 2
        while first_seen < last_seen and weights[first_seen] < 1e-4:
            first_seen += 1
        while first_seen < last_seen and weights[last_seen] < 1e-4:
            last_seen -= 1
        most = sites[member, row, CONVEXITY]
        for i in range(first_seen, last_seen + 1):
            bend = values[i - 1, member, row] - 2 * values[i, member, row] + values[i + 1, member, row]
            most = max(most, bend * (second / spacing**2))
        sites[member, row, CONVEXITY] = most
        evidence[member, row] = top + np.log(total * spacing * scale / np.sqrt(2 * np.pi * variance))
    return bool(settled.all())


def normal_sites(sigma: Array, outcomes: Array) -> Array:
    """A Normal likelihood is its own site."""
    if not (valid := ((sigma > 1e-150) & (sigma < 1e150)).all(0)).all():
        raise ImpossibleRowError(int(valid.argmin()))
    sites = np.zeros((*sigma.shape, ENTRIES))
    sites[..., PRECISION] = precision = sigma.astype(float) ** -2
    sites[..., SHIFT] = precision * outcomes
    return sites
