"""A multivariate Student-t distribution to propose points from."""

from typing import NamedTuple, Self

import numpy as np
import scipy
from scipy import special

from bayesband.arrays import Array


class StudentT(NamedTuple):
    center: Array
    root: Array
    nu: float = 6

    @classmethod
    def fit(cls, points: Array, log_weights: Array) -> Self:
        """Uneven weights are softened first, so that a few points do not make it too narrow."""
        while effective_size(log_weights) < min(len(points) / 8, np.isfinite(log_weights).sum() / 2):
            log_weights = 0.7 * log_weights
        weights = special.softmax(log_weights)
        return cls(weights @ points, np.linalg.cholesky(np.atleast_2d(np.cov(points.T, aweights=weights))))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Evenly spread."""
        uniforms = scipy.stats.qmc.Halton(len(self.center) + 1, rng=rng).random(count).clip(1e-9, 1 - 1e-9)
        z = special.ndtri(uniforms[:, :-1]) * np.sqrt(self.nu / special.chdtri(self.nu, uniforms[:, -1:]))
        return self.center + z @ self.root.T

    def log_density(self, points: Array) -> Array:
        """Up to a constant that depends only on the number of dimensions."""
        z = np.linalg.solve(self.root, (points - self.center).T)
        return -(self.nu + len(z)) / 2 * np.log1p((z * z).sum(0) / self.nu) - np.log(self.root.diagonal()).sum()


def effective_size(log_weights: Array) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))
