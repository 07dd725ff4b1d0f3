"""Gaussians fitted to one run's log-density, and weighted draws from them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy
from numba import njit

from bayesband.arrays import Array
from bayesband.inference.particles.moves import resample
from bayesband.inference.particles.tally import Tally
from bayesband.inference.student import StudentT
from bayesband.model.density import Density

_MOST_STEPS = 12
_LONGEST_STEP = 6
"""In posterior standard deviations."""


@dataclass(frozen=True)
class Proposal:
    """Members that each hold the hyperparameters at one value, with a Gaussian for the other parameters."""

    held: Array
    means: Array
    """(member, parameter)"""
    roots: Array
    """(member, parameter, free parameter), with zeros for the hyperparameters."""
    offsets: Array
    """The log of each root's determinant, less the log-density with which the member's values were drawn."""
    log_masses: Array

    @classmethod
    def around(cls, held: Array, points: Array, rng: np.random.Generator) -> Self:
        """From posterior draws."""
        covariance = np.atleast_2d(np.cov(points[:, ~held].T))
        root = np.eye(len(held))[:, ~held] @ np.linalg.cholesky(
            covariance + np.diag(1e-6 * covariance.diagonal() + 1e-24)
        )
        if not held.any():
            return cls(held, points.mean(0)[None], root[None], np.zeros(1), np.zeros(1))
        roots, zeros = np.broadcast_to(root / 2, (len(points), *root.shape)), np.zeros(len(points))
        return cls(held, points, roots, zeros, zeros).renewed(rng)

    def renewed(self, rng: np.random.Generator) -> Self:
        """New values of the hyperparameters. Each starts from the Gaussian of its nearest old member."""
        old = self.means[:, self.held]
        spread = StudentT.fit(old, self.log_masses)
        # Each axis has a value at the middle of each of its equally likely slices, as in the midpoint rule.
        count = 16 * 2 ** min(old.shape[1], 3)
        z = scipy.stats.t.ppf(
            (np.floor(count * scipy.stats.qmc.Sobol(old.shape[1], rng=rng).random(count)) + 0.5) / count, 4
        )
        new = spread.center + z @ spread.root.T
        distances = (((new[:, None] - old) / spread.root.diagonal()) ** 2).sum(2)
        nearest = np.where(self.log_masses > self.log_masses.max() - 20, distances, np.inf).argmin(1)
        means, roots = self.means[nearest], self.roots[nearest]
        means[:, self.held] = new
        return replace(
            self,
            means=means,
            roots=roots,
            offsets=np.linalg.slogdet(roots[:, ~self.held])[1] - scipy.stats.t.logpdf(z, 4).sum(1),
        )

    def fitted(self, density: Density, tally: Tally) -> Self | None:
        """Variational Newton steps, from the gradients at a pair of points along each axis."""
        means, roots, offsets = self.means.copy(), self.roots.copy(), self.offsets.copy()
        for _ in range(_MOST_STEPS):
            values, gradients = density.evaluate(_along_axes(means, roots).T, tally.rows, tally.counts)
            log_masses, settled = _step(means, roots, offsets, values, gradients.T)
            if settled.sum() >= 0.9 * len(settled) and settled[log_masses > log_masses.max() - 4].all():
                return replace(self, means=means, roots=roots, offsets=offsets, log_masses=log_masses)
        return None

    @np.errstate(all="ignore")
    def weighted(self, density: Density, tally: Tally, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points and their log weights. They come in mirrored pairs, and have Student-t tails."""
        size, pairs = self.roots.shape[2], -(-count // 2)
        chances = np.exp(self.log_masses - self.log_masses.max())
        chances += 0.02 * chances.mean()
        members = resample(chances, pairs, rng.random())
        nu = 8 + size
        z = rng.standard_normal((pairs, size)) * np.sqrt(nu / rng.chisquare(nu, (pairs, 1)))
        points = _mirrored(self.means, self.roots, members, z).T
        lifts = (self.offsets - np.log(chances))[members] + (nu + size) / 2 * np.log1p(np.einsum("pj,pj->p", z, z) / nu)
        log_weights = density.log_density(points, tally.rows, tally.counts) + lifts.repeat(2)
        return points, np.where(log_weights < np.inf, log_weights, -np.inf)


@njit(cache=True)
def _mirrored(means: Array, roots: Array, members: Array, z: Array) -> Array:
    """Shape (parameter, point): each of `members`' mean, plus and then minus its root times a row of `z`."""
    points = np.empty((means.shape[1], 2 * len(z)))
    for pair, member in enumerate(members):
        for i in range(len(points)):
            move = 0.0
            for j in range(z.shape[1]):
                move += roots[member, i, j] * z[pair, j]
            points[i, 2 * pair], points[i, 2 * pair + 1] = means[member, i] + move, means[member, i] - move
    return points


def _along_axes(means: Array, roots: Array) -> Array:
    """Points that have each member's mean and covariance."""
    members, _, size = roots.shape
    member, axis = np.divmod(np.arange(members * size), size)
    return _mirrored(means, roots, member, np.sqrt(size) * np.eye(size)[axis])


@njit(cache=True, error_model="numpy")
def _step(means: Array, roots: Array, offsets: Array, values: Array, gradients: Array) -> tuple[Array, Array]:
    """Move each member in place, to the Gaussian that the gradients `_along_axes` imply.

    Returns the log of the mass that it then holds, and whether its move was small.
    """
    members, parameters, size = roots.shape
    log_masses, settled = np.full(members, -np.inf), np.zeros(members, np.bool_)
    pull, curvature = np.empty(size), np.empty((size, size))
    for member in range(members):
        root, first = roots[member], 2 * size * member
        pull[:], curvature[:] = 0, 0
        for axis, i, j in np.ndindex(size, parameters, size):
            ahead, behind = gradients[i, first + 2 * axis], gradients[i, first + 2 * axis + 1]
            pull[j] += (ahead + behind) * root[i, j] / (2 * size)
            curvature[axis, j] += (behind - ahead) * root[i, j] / (2 * np.sqrt(size))
        height, bend = values[first : first + 2 * size].mean(), np.trace(curvature)
        if not np.isfinite(height + bend + pull.sum()):
            continue
        # Cholesky's factor, applied as it is found. A floor keeps a flat or convex direction from growing too fast.
        settled[member] = True
        for j in range(size):
            for i in range(j, size):
                entry = (curvature[i, j] + curvature[j, i]) / 2
                for k in range(j):
                    entry -= curvature[i, k] * curvature[j, k]
                curvature[i, j] = np.sqrt(max(entry, 0.25)) if i == j else entry / curvature[j, j]
            for k in range(j):
                pull[j] -= curvature[j, k] * pull[k]
                for i in range(parameters):
                    root[i, j] -= curvature[j, k] * root[i, k]
            pull[j] /= curvature[j, j]
            root[:, j] /= curvature[j, j]
            offsets[member] -= np.log(curvature[j, j])
            settled[member] &= 0.6 < curvature[j, j] < 1.65
        length = (pull * pull).sum()
        for i, j in np.ndindex(parameters, size):
            means[member, i] += root[i, j] * pull[j] * min(1, _LONGEST_STEP / np.sqrt(length))
        settled[member] &= length < size + 2
        if np.isfinite(length + offsets[member]):
            # A member that has run off to a flat tail would otherwise promise more than all the rest.
            log_masses[member] = height + min(bend + length, 4 * size + _LONGEST_STEP**2) / 2 + offsets[member]
    return log_masses, settled
