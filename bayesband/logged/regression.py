"""The doubly robust estimator's predictions. Each comes from earlier rows alone, as an adaptive log requires."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from bayesband.arrays import Array

_FIRST, _MOST_FITTED, _MOST_LABELS = 16, 100_000, 50
_PENALTY, _OWN_SLOPES = 10.0, 0.5
"""The ridge, in rows, and the size of an arm's own slopes beside the shared ones."""


def predict_rewards(contexts: pd.DataFrame, arms: Array, rewards: Array, count: int) -> Iterator[tuple[slice, Array]]:
    """For blocks of doubling length, shape (row, arm), by a ridge regression on the contexts for each arm."""
    features, start = _features(contexts), 0
    while start < len(arms):
        block, past = slice(start, max(2 * start, _FIRST)), slice(max(0, start - _MOST_FITTED), start)
        size, level = len(arms[block]), rewards[past].mean() if start else 0.0
        slopes = _fit(features[past], arms[past], rewards[past] - level, count)
        own = features[block] if contexts.shape[1] else features[:1]
        yield block, np.broadcast_to(level + own @ slopes, (size, count))
        start += size


def _fit(features: Array, arms: Array, rewards: Array, count: int) -> Array:
    """Shape (feature, arm)."""
    rows, width = features.shape
    if not rows:
        return np.zeros((width, count))
    scales = np.append(1.0, np.full(width - 1, _OWN_SLOPES))
    places = (arms[:, None] * width + np.arange(width)).ravel()
    own = sparse.csr_array(((features * scales).ravel(), places, width * np.arange(rows + 1)), (rows, count * width))
    solved = lsqr(sparse.hstack([sparse.csr_array(features), own], "csr"), rewards, _PENALTY**0.5, iter_lim=100)[0]
    return solved[:width, None] + (solved[width:].reshape(count, width) * scales).T


def _features(contexts: pd.DataFrame) -> Array:
    """A constant, standardised numbers, and an indicator for each common label."""
    parts = [np.ones((len(contexts), 1))]
    for _, cells in contexts.items():
        if cells.dtype.kind in "biufMm":
            values = pd.to_numeric(cells).to_numpy(float)
            parts.append((values - values.mean())[:, None] / (values.std() or 1))
        else:
            codes = pd.factorize(cells)[0]
            parts.append(codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:_MOST_LABELS])
    return np.hstack(parts)
