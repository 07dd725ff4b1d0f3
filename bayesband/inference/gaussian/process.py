"""Random walks and autoregressions, as a state that moves on by one linear step for each time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor.graph import Variable
from pytensor.tensor.random.basic import MvNormalRV, NormalRV

from bayesband.arrays import Array
from bayesband.model.declaration import kind
from bayesband.model.graphs import program

PROCESSES = RandomWalkRV | AutoRegressiveRV


class NotGaussianError(Exception):
    """Says what keeps the model from the Gaussian engine."""


class Dynamics(NamedTuple):
    """The state starts at `mean + root @ z`, and moves to `matrix @ state + drift + noise @ z`."""

    mean: Array
    root: Array
    matrix: Array
    drift: Array
    noise: Array

    @classmethod
    def still(cls, size: int) -> Dynamics:
        """Standard Normal variables that never move."""
        return cls(np.zeros(size), np.eye(size), np.eye(size), np.zeros(size), np.zeros((size, 0)))

    @classmethod
    def join(cls, parts: Sequence[Dynamics]) -> Dynamics:
        fields = zip(*parts, strict=True)
        return cls(
            *(np.concatenate(field) if field[0].ndim == 1 else scipy.linalg.block_diag(*field) for field in fields)
        )


class Process:
    """Its state at a time holds that time's values and, for an autoregression, the next `order - 1` times'."""

    def __init__(self, rv: Variable, shape: tuple[int, ...], hyperparameters: Sequence[Variable]) -> None:
        op = rv.owner.op
        self._is_walk = isinstance(op, RandomWalkRV)
        if self._is_walk:
            start, step, _ = rv.owner.inputs
            self._order, self._constant = 1, False
            parts = [*_arguments(rv, start), *_arguments(rv, step)]
        else:
            rho, sigma, start, *_ = rv.owner.inputs
            self._order, self._constant, step = op.ar_order, op.constant_term, None
            parts = [*_arguments(rv, start), rho, sigma]
        self._joint = [part is not None and isinstance(part.owner.op, MvNormalRV) for part in (start, step)]
        self.shape = shape[: time_axis(rv)] + shape[time_axis(rv) + 1 :]
        """Of one time's values."""
        self.width = int(np.prod(self.shape))
        self.size = self.width * self._order
        self._arguments = program(hyperparameters, parts)

    def dynamics(self, hyperparameters: Sequence[Array]) -> Dynamics:
        start_mean, start_scale, first, second = self._arguments(*hyperparameters)
        width, order = self.width, self._order
        if self._is_walk:
            start = _moments(start_mean, start_scale, (1, *self.shape), self._joint[0])
            return Dynamics(*start, np.eye(width), *_moments(first, second, (1, *self.shape), self._joint[1]))

        mean, root = _moments(start_mean, start_scale, (*self.shape, order), self._joint[0])
        by_time = np.arange(self.size).reshape(width, order).T.ravel()
        rho = np.broadcast_to(first, (*self.shape, order + self._constant)).reshape(width, -1)
        matrix, drift, noise = np.eye(self.size, k=width), np.zeros(self.size), np.zeros((self.size, width))
        matrix[-width:] = np.hstack([np.diag(rho[:, -1 - lag]) for lag in range(order)])
        drift[-width:] = rho[:, 0] * self._constant
        noise[-width:] = np.diag(np.broadcast_to(second, self.shape).ravel())
        return Dynamics(mean[by_time], root[by_time], matrix, drift, noise)


def time_axis(process: Variable) -> int:
    return int(process.ndim - process.owner.op.ndim_supp)


def _arguments(process: Variable, part: Variable) -> list[Variable]:
    if type(part.owner.op) not in (NormalRV, MvNormalRV):
        raise NotGaussianError(f'"{process.name}" is built from {kind(part)} variables')
    return list(part.owner.op.dist_params(part.owner))


def _moments(mean: Array, scale: Array, shape: tuple[int, ...], joint: bool) -> tuple[Array, Array]:
    """The flattened mean and a root of the covariance. `scale` is a covariance if `joint`, else an sd."""
    if joint:
        blocks = np.broadcast_to(np.linalg.cholesky(scale), (*shape, shape[-1])).reshape(-1, shape[-1], shape[-1])
        return np.broadcast_to(mean, shape).ravel(), scipy.linalg.block_diag(*blocks)
    return np.broadcast_to(mean, shape).ravel(), np.diag(np.broadcast_to(scale, shape).ravel())
