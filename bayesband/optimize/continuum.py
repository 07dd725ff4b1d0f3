"""A Gaussian process over a space, as a model for `Bandit` and `simulate`."""

from collections.abc import Mapping
from copy import deepcopy

import gpytorch
import numpy as np
import pymc as pm
import torch
from linear_operator import to_dense
from scipy.stats import qmc

from bayesband.errors import check_count, check_number
from bayesband.optimize.space import Dimension, Space
from bayesband.optimize.surrogate import GP, named_kernel


def gp_bandit(
    space: Mapping[str, Dimension],
    kernel: str | gpytorch.kernels.Kernel = "matern52",
    *,
    lengthscale: float = 0.2,
    noise: float = 0.1,
    points: int = 256,
) -> pm.Model:
    """A continuum-armed bandit, whose expected reward is a function drawn from a Gaussian process.

    Its arms are so many `points`, spread evenly over the space. A label is the input's value, or a tuple of them.

    Parameters
    ----------
    kernel
        A GPyTorch kernel on the unit cube, as it stands; or a name as for `GP`, with variance 1 and this `lengthscale`.
    noise
        The standard deviation of a reward.
    """
    check_count("points", points, least=2, most=2000)
    cube, kernel = Space(space), GP(kernel).kernel
    if min(check_number("noise", noise), check_number("lengthscale", lengthscale) - 0.005) <= 0 or not cube.varying:
        raise ValueError("A bandit needs an input that varies, noise above 0, and a lengthscale above 0.005.")
    if isinstance(kernel, str):
        kernel = named_kernel(kernel, cube.size, len(cube.varying))
        kernel.lengthscale = lengthscale
    if cube.count <= points:
        places = cube.encode(cube.everything())
    else:
        even = qmc.Halton(len(cube.varying), scramble=len(cube.varying) > 1, rng=0).random(points)
        places = np.unique(cube.at(np.linspace(0, 1, points)[:, None] if even.shape[1] == 1 else even), axis=0)
    with torch.no_grad():
        covariance = to_dense(deepcopy(kernel).to("cpu", torch.float64)(torch.as_tensor(places))).numpy()
    covariance += np.diag(1e-8 * covariance.diagonal())

    labels = [tuple(params.values()) for params in cube.decode(places)]
    with pm.Model(coords={"arm": labels if len(space) > 1 else [x for (x,) in labels]}, model=None) as model:
        arm_idx = pm.Data("arm_idx", np.zeros(0, int), dims="obs")
        reward = pm.Data("reward", np.zeros(0), dims="obs")
        f = pm.MvNormal("f", 0.0, covariance, dims="arm")
        pm.Normal("outcome", f[arm_idx], noise, observed=reward, dims="obs")
    return model
