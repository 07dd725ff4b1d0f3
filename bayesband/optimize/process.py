"""A Gaussian process on GPyTorch's modules, with an exact Cholesky factor that is worked out once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import gpytorch
import torch
from linear_operator import to_dense
from torch import Tensor

from bayesband.errors import InferenceError


class Prior(gpytorch.Module):
    def __init__(
        self,
        kernel: gpytorch.kernels.Kernel,
        mean: gpytorch.means.Mean,
        likelihood: gpytorch.likelihoods.GaussianLikelihood,
    ) -> None:
        super().__init__()
        self.kernel, self.mean, self.likelihood = kernel, mean, likelihood

    def covariance(self, first: Tensor, second: Tensor) -> Tensor:
        """The kernel's own `forward`, without the lazy wrappers of its call, which cost more than it does."""
        if (active := self.kernel.active_dims) is not None:
            first, second = first[..., active], second[..., active]
        return to_dense(self.kernel.forward(first, second))

    def noisy_covariance(self, x: Tensor, exact: int = 0) -> Tensor:
        """Of observations at `x`, of which the last `exact` have no noise."""
        noise = self.likelihood.noise.expand(len(x))
        if exact:
            noise = torch.cat([noise[:-exact], noise[-exact:].clamp(max=1e-8)])
        return self.covariance(x, x) + torch.diag(noise)

    def log_prior(self) -> Tensor | float:
        return sum(prior.log_prob(value(module)).sum() for _, module, prior, value, _ in self.named_priors())


def cholesky(covariance: Tensor) -> Tensor:
    """Rounding can spoil a smooth kernel's matrix. Then, and only then, its diagonal is raised."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    jitter = 1e-12
    while failed:
        if not (jitter := 10 * jitter) < 1e-2:
            raise InferenceError("The kernel's matrix is not a covariance. Check its parameters and constraints.")
        factor, failed = torch.linalg.cholesky_ex(covariance + torch.diag(jitter * covariance.diagonal()))
    return factor


def log_density(covariance: Tensor, residuals: Tensor, factor: Tensor) -> Tensor:
    """Of a centred Normal. The gradient is attached in closed form, far quicker than through the factor."""
    with torch.no_grad():
        inverse = torch.cholesky_inverse(factor)
        weights = inverse @ residuals
        whitened = torch.linalg.solve_triangular(factor, residuals[:, None], upper=False)
        value = -whitened.square().sum() / 2 - factor.diagonal().log().sum() - len(factor) * math.log(2 * math.pi) / 2
        slope = (torch.outer(weights, weights) - inverse) / 2
    linear = (slope * covariance).sum() - weights @ residuals
    return value + (linear - linear.detach())


@dataclass(frozen=True)
class Prediction:
    """Of the function itself, without noise, at some points."""

    x: Tensor
    mean: Tensor
    variance: Tensor
    cross: Tensor
    """The prior covariance with the data, shape (point, datum)."""
    whitened: Tensor
    """The same through the inverse of the factor, so that its inner products are what the data explain."""


class Process:
    """The posterior given values `y` at points `x`."""

    def __init__(self, prior: Prior, x: Tensor, y: Tensor, exact: int = 0, factor: Tensor | None = None) -> None:
        self.prior, self.x, self.y = prior, x, y
        self.factor = cholesky(prior.noisy_covariance(x, exact)) if factor is None else factor
        self._residuals = self._whiten((y - prior.mean(x))[None])[0]
        self._flat_mean = isinstance(prior.mean, gpytorch.means.ZeroMean)

    def predict(self, x: Tensor) -> Prediction:
        cross = self.prior.covariance(x, self.x)
        whitened = self._whiten(cross)
        mean, before = whitened @ self._residuals, self._prior_variance(x)
        variance = (before - torch.linalg.vecdot(whitened, whitened)).clamp(min=1e-14 * self.typical_variance)
        return Prediction(x, mean if self._flat_mean else mean + self.prior.mean(x), variance, cross, whitened)

    def covariance(self, first: Prediction, second: Prediction) -> Tensor:
        return self.prior.covariance(first.x, second.x) - first.whitened @ second.whitened.T

    def draw(self, at: Prediction, normals: Tensor) -> Tensor:
        """Joint draws, from standard Normals of shape (draw, point)."""
        return at.mean + normals @ self._root(at).T

    def path(self, anchors: Tensor, normals: Tensor) -> Callable[[Prediction], Tensor]:
        """A draw of the whole function: exact at the `anchors`, and between them the mean given those values."""
        at = self.predict(anchors)
        weights = torch.linalg.solve_triangular(self._root(at).T, normals[:, None], upper=True)[:, 0]
        return lambda prediction: prediction.mean + self.covariance(prediction, at) @ weights

    def expecting(self, x: Tensor) -> Process:
        """As if the values at `x` had turned out as predicted."""
        if not len(x):
            return self
        return Process(self.prior, torch.cat([self.x, x]), torch.cat([self.y, self.predict(x).mean]), len(x))

    def leave_one_out(self) -> tuple[Tensor, Tensor]:
        """The mean and variance of each observation, given the others."""
        inverse = torch.cholesky_inverse(self.factor)
        return self.y - inverse @ (self.y - self.prior.mean(self.x)) / inverse.diagonal(), 1 / inverse.diagonal()

    @cached_property
    def fitted(self) -> Tensor:
        """The posterior mean at the data. The noise explains what is left of each value."""
        weights = torch.linalg.solve_triangular(self.factor.T, self._residuals[:, None], upper=True)[:, 0]
        return self.y - self.prior.likelihood.noise * weights

    @cached_property
    def typical_variance(self) -> float:
        return float(self._variances.mean())

    @cached_property
    def _variances(self) -> Tensor:
        return self.prior.kernel(self.x, diag=True)

    @cached_property
    def _stationary(self) -> bool:
        return (
            len(self.x) > 2 and self.prior.kernel.is_stationary and bool((self._variances == self._variances[0]).all())
        )

    def _prior_variance(self, x: Tensor) -> Tensor | float:
        return self.typical_variance if self._stationary else self.prior.kernel(x, diag=True)

    def _whiten(self, rows: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.factor.T, rows, upper=True, left=False)

    def _root(self, at: Prediction) -> Tensor:
        covariance = self.covariance(at, at)
        return cholesky(covariance + torch.diag(covariance.new_full((len(covariance),), 1e-10 * self.typical_variance)))
