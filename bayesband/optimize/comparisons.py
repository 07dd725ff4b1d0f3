"""A Gaussian process for a utility that is seen only through noisy comparisons, by expectation propagation.

The first of a pair wins with probability Φ(utility of the first - utility of the second).
"""

import math

import gpytorch
import numpy as np
import torch
from linear_operator import to_dense
from scipy import linalg, special
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from bayesband.arrays import Array
from bayesband.optimize.process import cholesky, log_density
from bayesband.optimize.surrogate import above, log_normal, named_kernel

_SWEEPS, _STEPS = 30, 8


def default_kernel(columns: int, inputs: int) -> gpytorch.kernels.Kernel:
    """Utilities are expected to spread over about nine times the judge's noise."""
    kernel = gpytorch.kernels.ScaleKernel(
        named_kernel("matern52", columns, inputs),
        outputscale_prior=log_normal(math.log(80), 1),
        outputscale_constraint=above(0),
    )
    kernel.outputscale = 80.0
    return kernel


class Utility:
    """The posterior given that each of `winners` beat the same row of `losers`. It changes `kernel` to fit them."""

    def __init__(self, kernel: gpytorch.kernels.Kernel, winners: Array, losers: Array) -> None:
        self._kernel, self._pairs = kernel, torch.as_tensor(np.vstack([winners, losers]))
        self._precisions, self._shifts = np.zeros((2, len(winners)))
        self._propagate()
        self._fit_kernel()
        self._propagate()

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The mean and the covariance."""
        x = torch.as_tensor(points)
        whitened, mean = self._project(x)
        return mean, self._covariance(x, x).numpy() - whitened.T @ whitened

    def gaps(self, points: Array, base: Array) -> tuple[Array, Array]:
        """The mean and variance of each point's utility less that of the point `base`."""
        x = torch.as_tensor(np.vstack([points, base]))
        whitened, mean = self._project(x)
        own, shared = self._kernel(x, diag=True).numpy(), self._covariance(x, x[-1:]).numpy()[:, 0]
        variance = own + own[-1] - 2 * shared - ((whitened - whitened[:, -1:]) ** 2).sum(0)
        return (mean - mean[-1])[:-1], np.maximum(variance[:-1], 0)

    def _project(self, x: Tensor) -> tuple[Array, Array]:
        winners, losers = self._covariance(self._pairs, x).chunk(2)
        cross = (winners - losers).numpy()
        return linalg.solve_triangular(self._factor, self._roots[:, None] * cross, lower=True), self._weights @ cross

    def _covariance(self, first: Tensor, second: Tensor) -> Tensor:
        return to_dense(self._kernel(first, second))

    def _differences(self) -> Tensor:
        """The prior covariance of the pairs' differences in utility."""
        winners, losers = self._covariance(self._pairs, self._pairs).chunk(2)
        return torch.sub(*(winners - losers).chunk(2, dim=1))

    def _propagate(self) -> None:
        """All sites move at once, so by half steps."""
        prior = self._differences().numpy()
        for sweep in range(_SWEEPS + 1):
            self._roots = np.sqrt(self._precisions)
            self._factor = np.linalg.cholesky(np.eye(len(prior)) + self._roots[:, None] * prior * self._roots)
            whitened = linalg.solve_triangular(self._factor, self._roots[:, None] * prior, lower=True)
            covariance = prior - whitened.T @ whitened
            mean, variance = covariance @ self._shifts, np.maximum(covariance.diagonal(), 1e-10)
            self._weights = self._shifts - self._precisions * mean
            spread = variance / np.maximum(1 - variance * self._precisions, 1e-10)
            centre = spread * (mean / variance - self._shifts)
            z = centre / np.sqrt(1 + spread)
            ratio = np.exp(-z * z / 2 - special.log_ndtr(z)) / math.sqrt(2 * math.pi)
            slope, bend = ratio / np.sqrt(1 + spread), ratio * (z + ratio) / (1 + spread)
            steps = np.array([bend, slope + centre * bend]) / (1 - spread * bend) - [self._precisions, self._shifts]
            if sweep == _SWEEPS or np.abs(steps).max() < 1e-4:
                return
            self._precisions, self._shifts = [self._precisions, self._shifts] + steps / 2

    def _fit_kernel(self) -> None:
        """With the sites held, they are Normal observations, whose likelihood has the right gradient."""
        kernel, precisions = self._kernel, np.maximum(self._precisions, 1e-8)
        noise, observed = torch.diag(torch.as_tensor(1 / precisions)), torch.as_tensor(self._shifts / precisions)
        if not (free := [parameter for parameter in kernel.parameters() if parameter.requires_grad]):
            return

        @torch.enable_grad()
        def loss(vector: Array) -> tuple[float, Array]:
            vector_to_parameters(torch.tensor(vector), free)
            covariance = self._differences() + noise
            height = log_density(covariance, observed, cholesky(covariance.detach()))
            height = height + sum(
                prior.log_prob(value(module)).sum() for _, module, prior, value, _ in kernel.named_priors()
            )
            return -height.item(), -parameters_to_vector(
                torch.autograd.grad(height, free, materialize_grads=True)
            ).numpy()

        start = parameters_to_vector(free).numpy()
        bounds = np.column_stack([start - 2, start + 2])
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": _STEPS}).x
        vector_to_parameters(torch.tensor(found), free)
