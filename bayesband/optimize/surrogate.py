"""The model of one measured quantity: a warp, and a Gaussian process whose hyperparameters follow the data."""

import math
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import GreaterThan
from gpytorch.priors import LogNormalPrior
from linear_operator import to_dense
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from bayesband.arrays import Array
from bayesband.optimize.process import Prior, Process, cholesky, log_density
from bayesband.optimize.warp import Warp

_GROWTH = 1.2
"""Hyperparameters are refitted whenever the data have grown by this factor."""
_MOST_FITTED = 256
"""They are fitted to at most this many of the points."""
_NUGGET = 1e-11
"""The least noise, as a share of the function's variance."""
_STEPS, _FIRST_STEPS = 8, 40
_FAR = 1e4
_SMOOTHNESS = {"matern52": 2.5, "matern32": 1.5}


@dataclass(frozen=True)
class GP:
    """A Gaussian process. GPyTorch modules are copied, and see inputs in the unit cube and standardised values.

    Parameters
    ----------
    kernel
        "matern52", "matern32", "rbf", or a GPyTorch kernel. A named one has a lengthscale for each input.
    mean
        A GPyTorch mean. By default a constant.
    likelihood
        A `GaussianLikelihood`, in place of the optimiser's `noise`.
    warp
        Whether the values may be bent by a logarithm, if that explains them better.
    """

    kernel: Literal["matern52", "matern32", "rbf"] | gpytorch.kernels.Kernel = "matern52"
    _: KW_ONLY
    mean: gpytorch.means.Mean | None = None
    likelihood: gpytorch.likelihoods.GaussianLikelihood | None = None
    warp: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, gpytorch.kernels.Kernel) and self.kernel not in (*_SMOOTHNESS, "rbf"):
            raise ValueError(f'kernel must be "matern52", "matern32", "rbf" or a GPyTorch kernel, not {self.kernel!r}.')
        if not isinstance(self.mean, gpytorch.means.Mean | None):
            raise TypeError(f"mean must be a GPyTorch mean, not {self.mean!r}.")
        if not isinstance(self.likelihood, gpytorch.likelihoods.GaussianLikelihood | None):
            raise TypeError(f"likelihood must be a GaussianLikelihood, not {self.likelihood!r}.")


def check_gp(gp: GP | None) -> GP:
    if not isinstance(gp, GP | None):
        raise TypeError(f"gp must be a bb.GP, as in bb.GP(kernel), not {gp!r}.")
    return gp or GP()


def check_device(name: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(f"torch cannot work in float64 on the device {name!r}: {error}") from error


class Fit(NamedTuple):
    process: Process
    warp: Warp


class Surrogate:
    """`noise` is the known standard deviation, or None."""

    def __init__(self, gp: GP, columns: int, inputs: int, noise: float | None, device: torch.device) -> None:
        if gp.likelihood is not None and noise is not None:
            raise ValueError("Give the noise as noise= or as the GP's likelihood, not both.")
        self._noise, self._bends, self._device = noise, gp.warp and not noise, device
        self._profiled = isinstance(gp.kernel, str) and gp.mean is None and gp.likelihood is None and not noise
        """Whether the values' level and scale are found in closed form, so that the modules need neither."""
        kernel = named_kernel(gp.kernel, columns, inputs) if isinstance(gp.kernel, str) else gp.kernel
        if isinstance(gp.kernel, str) and not self._profiled:
            kernel = gpytorch.kernels.ScaleKernel(
                kernel, outputscale_prior=log_normal(0, 2), outputscale_constraint=above(0)
            )
        mean = gp.mean or (gpytorch.means.ZeroMean() if self._profiled else gpytorch.means.ConstantMean())
        self.prior = deepcopy(Prior(kernel, mean, gp.likelihood or _likelihood(noise))).to(device, torch.float64)
        self._free = [parameter for parameter in self.prior.parameters() if parameter.requires_grad]
        self.prior.requires_grad_(False)
        self._fitted_to = 0
        self._first = self.fitted[0]
        check_prior(self.prior, self.tensor(np.eye(3, columns)))

    @property
    def fitted(self) -> tuple[Array, int]:
        """The hyperparameters, and the number of points at which they were fitted."""
        return parameters_to_vector(self._free).detach().cpu().numpy() if self._free else np.zeros(0), self._fitted_to

    @fitted.setter
    def fitted(self, fitted: tuple[Array, int]) -> None:
        vector_to_parameters(self.tensor(fitted[0].copy()), self._free)
        self._fitted_to = fitted[1]

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float64, device=self._device)

    def fit(self, points: Array, values: Array) -> Fit:
        warps = Warp.candidates(values, self._bends)
        x, columns = self.tensor(points), self.tensor(np.array([warp(values) for warp in warps]).T)
        slopes = np.array([warp.log_slope(values) for warp in warps]).T
        if self._noise:
            self.prior.likelihood.noise = max((self._noise / warps[0].scale) ** 2, 2 * _NUGGET)
        if self._free and not self._fitted_to <= len(x) < _GROWTH * self._fitted_to:
            some = np.linspace(0, len(x) - 1, min(len(x), _MOST_FITTED)).astype(int)
            self._climb(x[some], columns[some], self.tensor(slopes[some].sum(0)))
            self._fitted_to = len(x)
        factor = cholesky(self.prior.noisy_covariance(x))
        best, shift, scale = self._choose(factor, columns - self.prior.mean(x)[:, None], self.tensor(slopes.sum(0)))
        process = Process(self.prior, x, (columns[:, best] - shift) / scale, factor=factor)
        return Fit(process, warps[best].then(shift, scale))

    @torch.no_grad()
    def _choose(self, factor: Tensor, residuals: Tensor, log_slopes: Tensor) -> tuple[int, float, float]:
        """The column that is likeliest on the values' own scale, with its best shift and scale."""
        whitened = torch.linalg.solve_triangular(
            factor, torch.nn.functional.pad(residuals, (0, 1), value=1.0), upper=False
        )
        whitened, gains = whitened.cpu().numpy(), log_slopes.cpu().numpy()
        whitened, ones = whitened[:, :-1], whitened[:, -1]
        if not self._profiled:
            return int((gains - (whitened**2).sum(0) / 2).argmax()), 0.0, 1.0
        shifts = ones @ whitened / (ones @ ones)
        scales = np.sqrt(((whitened - ones[:, None] * shifts) ** 2).mean(0)).clip(1e-12)
        best = int((gains - len(ones) * np.log(scales)).argmax())
        return best, shifts[best], scales[best]

    def _climb(self, x: Tensor, columns: Tensor, log_slopes: Tensor) -> None:
        """Maximise the hyperparameters' posterior, under whichever warp is best at each step."""
        prior, free = self.prior, self._free

        def loss(vector: Array) -> tuple[float, Array]:
            vector_to_parameters(self.tensor(vector.copy()), free)
            try:
                log_prior = prior.log_prior()
            except ValueError:  # outside a prior's support
                return _FAR, np.zeros_like(vector)
            covariance, means = prior.noisy_covariance(x), prior.mean(x)
            factor = cholesky(covariance.detach())
            best, shift, scale = self._choose(factor, columns - means[:, None], log_slopes)
            height = log_density(covariance, (columns[:, best] - shift) / scale - means, factor) + log_prior
            gradient = parameters_to_vector(torch.autograd.grad(height, free, materialize_grads=True))
            return len(x) * math.log(scale) - float(
                log_slopes[best] - log_slopes[0]
            ) - height.item(), -gradient.cpu().numpy()

        start = parameters_to_vector(free).cpu().numpy()
        bounds = np.column_stack([self._first - 22, self._first + 16])
        options = {"maxfun": _STEPS if self._fitted_to else _FIRST_STEPS, "ftol": 1e-4, "gtol": 0.02, "maxls": 8}
        try:
            with torch.enable_grad():
                for parameter in free:
                    parameter.requires_grad_(True)
                start = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        finally:
            prior.requires_grad_(False)
            vector_to_parameters(self.tensor(start.copy()), free)


def named_kernel(name: str, columns: int, inputs: int) -> gpytorch.kernels.Kernel:
    """Lengthscales grow with the root of the number of inputs, as distances in the cube do."""
    center = math.log(0.3 * math.sqrt(inputs))
    options = {
        "ard_num_dims": columns,
        "lengthscale_prior": log_normal(center, 1),
        "lengthscale_constraint": above(0.005),
    }
    kernel = (
        gpytorch.kernels.RBFKernel(**options)
        if name == "rbf"
        else gpytorch.kernels.MaternKernel(_SMOOTHNESS[name], **options)
    )
    kernel.lengthscale = math.exp(center)
    return kernel


def _likelihood(noise: float | None) -> gpytorch.likelihoods.GaussianLikelihood:
    prior = log_normal(-10, 5) if noise is None else None
    likelihood = gpytorch.likelihoods.GaussianLikelihood(prior, above(_NUGGET)).double()
    likelihood.noise = 1e-3 if noise is None else 10 * _NUGGET
    return likelihood.requires_grad_(noise is None)


def log_normal(center: float, spread: float) -> LogNormalPrior:
    """With its mode, which is what a fit is drawn to, at `exp(center)`."""
    return LogNormalPrior(center + spread**2, spread)


def above(least: float) -> GreaterThan:
    return GreaterThan(torch.tensor(least, dtype=torch.float64), transform=torch.exp, inv_transform=torch.log)


def check_prior(prior: Prior, x: Tensor) -> None:
    try:
        shapes = to_dense(prior.kernel(x)).shape, prior.mean(x).shape
    except (RuntimeError, IndexError) as error:
        raise ValueError(f"The GP cannot take this space's {x.shape[1]} columns: {error}") from error
    if shapes != ((3, 3), (3,)):
        raise ValueError("The GP's kernel and mean must have one output and no batch shape.")
