"""The Gaussian that a set of particles and their gradients suggest."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from bayesband.arrays import Array

_PARTICLES_PER_PARAMETER = 20
"""With fewer, a fit follows its own particles' noise so closely that moving them by it would bias them."""


@dataclass(frozen=True)
class Gaussian:
    """`mean + root @ z` for standard Normal z. Without correlations, `root` and `inverse` are vectors."""

    mean: Array
    root: Array
    inverse: Array

    @classmethod
    def fit(cls, points: Array, gradient: Array, dense: bool = True) -> Self:
        """The geometric mean of the points' covariance and the gradients' inverse covariance.

        For a Gaussian target that is its covariance exactly, however the points lie.
        """
        count, size = points.shape
        # Stray points with huge gradients would otherwise decide the fit.
        force = np.abs(gradient) @ np.abs(points[:32] - points[-32:]).sum(0)
        typical = force.argpartition(count * 97 // 100)[: count * 97 // 100]
        both, (centers, variances) = np.empty((2 * size, len(typical))), np.empty((2, 2 * size))
        _center(points.T, typical, both[:size], centers[:size], variances[:size])
        _center(gradient.T, typical, both[size:], centers[size:], variances[size:])
        mean, pull = centers[:size], centers[size:]
        x_variance = np.maximum(variances[:size], (1e-14 * (1 + np.abs(mean))) ** 2)
        # Gradients vary this much at least under a smooth density. They may not where it ends at a wall.
        g_variance = np.maximum(variances[size:], 1 / x_variance)
        scale = (x_variance / g_variance) ** 0.25
        if not dense:
            return cls(mean, scale, 1 / scale)

        units = np.array([1 / scale, scale]) / np.sqrt(len(typical))
        covariances = (
            np.array([part @ part.T for part in (both[:size], both[size:])]) * units[:, None] * units[..., None]
        )
        covariances.reshape(2, -1)[:, :: size + 1] = np.sqrt(x_variance * g_variance) * (1 + 1e-9)
        lower = np.linalg.cholesky(covariances[1])
        values, vectors = np.linalg.eigh(lower.T @ covariances[0] @ lower)
        inverse = (lower @ vectors / np.maximum(values, 1e-18) ** 0.25).T / scale
        root = np.linalg.inv(inverse)
        return cls(mean + root @ np.minimum(np.maximum(pull @ root, -0.25), 0.25), root, inverse)

    def __call__(self, points: Array, *, value: bool = True) -> tuple[Array, Array]:
        """Its log-density, up to a constant, and the gradient."""
        z = self.whiten(points)
        return -(z * z).sum(1) / 2, -_transform(self.inverse.T, z)

    def whiten(self, points: Array) -> Array:
        return _transform(self.inverse, points - self.mean)

    def color(self, z: Array) -> Array:
        return _transform(self.root, z) + self.mean

    def force(self, gradient: Array) -> Array:
        """On z. Under the Gaussian itself it is -z."""
        return _transform(self.root.T, gradient)


def fit_groups(points: Array, gradient: Array) -> list[tuple[slice, Gaussian]]:
    """The Gaussian for moving each group of particles.

    In many dimensions each half moves by the fit to the other, with or without correlations, whichever explains
    its own gradients better.
    """
    count, size = points.shape
    if count >= _PARTICLES_PER_PARAMETER * size:
        return [(slice(None), Gaussian.fit(points, gradient))]
    halves = slice(count // 2), slice(count // 2, None)
    groups = []
    for own, other in (halves, halves[::-1]):
        fits = [
            Gaussian.fit(points[other], gradient[other], dense) for dense in (False, True)[: 1 + (count > 3 * size)]
        ]
        forces = [fit.force(gradient[own]) + fit.whiten(points[own]) for fit in fits]
        groups.append((own, fits[np.argmin([np.median((force**2).sum(1)) for force in forces])]))
    return groups


@njit(cache=True, fastmath={"reassoc"}, error_model="numpy")
def _center(values: Array, some: Array, out: Array, means: Array, variances: Array) -> None:
    """Some of each row's values, less their mean."""
    for d in range(len(values)):
        own, total, squares = out[d], 0.0, 0.0
        for i in range(len(own)):
            own[i] = min(max(values[d, np.uint64(some[i])], -1e100), 1e100)
            total += own[i]
        mean = total / len(own)
        for i in range(len(own)):
            own[i] -= mean
            squares += own[i] ** 2
        means[d], variances[d] = mean, squares / len(own)


def _transform(matrix: Array, points: Array) -> Array:
    return points * matrix if matrix.ndim == 1 else (matrix @ points.T).T
