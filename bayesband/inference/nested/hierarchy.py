"""Recognises a model whose arms have one number each, and are independent and alike given a few shared parameters."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Self

import numpy as np
from pytensor.tensor.random import basic

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.apart import one_arm_of
from bayesband.inference.nested.grids import Grids
from bayesband.inference.particles.tally import Tally
from bayesband.model import BanditModel
from bayesband.model.graphs import value_ancestors

_FEWEST_ARMS = 100
"""With fewer, particles for the whole model are quicker."""
_MOST_SHARED = 5
_UNBOUNDED = basic.NormalRV, basic.LogisticRV
_POSITIVE = basic.GammaRV, basic.InvGammaRV, basic.ExponentialRV, basic.LogNormalRV
_PRIORS = *_UNBOUNDED, *_POSITIVE, basic.HalfNormalRV, basic.BetaRV
"""Those that are smooth and log-concave once transformed."""
_LIKELIHOODS = basic.BernoulliRV, basic.BinomialRV, basic.PoissonRV, basic.NegBinomialRV, basic.NormalRV, *_POSITIVE


@dataclass(frozen=True)
class Hierarchy:
    """`shared` holds values of the shared parameters, and `own` of the arms' one. Both are transformed."""

    model: BanditModel
    single: BanditModel
    """The same with one arm."""
    hyperprior: BanditModel
    name: str
    """Of the arms' own parameter."""

    @classmethod
    def of(cls, model: BanditModel) -> Self | None:
        declaration, arms = model.declaration, len(model.arms)
        own = [name for name in declaration.parameters if "arm" in model.dims.get(name, ())]
        shared = {name: rv for name, rv in declaration.parameters.items() if name not in own}
        if arms < _FEWEST_ARMS or len(own) != 1 or not 0 < declaration.size - arms <= _MOST_SHARED:
            return None
        [name], (likelihood, *others) = own, declaration.observed.values()
        rv = declaration.parameters[name]
        is_smooth = (
            isinstance(rv.owner.op, _PRIORS if declaration.transforms[name] else _UNBOUNDED)
            and isinstance(likelihood.owner.op, _LIKELIHOODS)
            and all(parameter.dtype == "float64" for parameter in declaration.parameters.values())
        )
        if not is_smooth or others or declaration.potentials or rv in value_ancestors(shared.values()):
            return None
        hyperprior = model.prior_of(shared)
        if (single := one_arm_of(model, hyperprior)) is None:
            return None
        hierarchy = cls(model, single, hyperprior, name)
        return hierarchy if hierarchy._has_monotone_link() else None

    def fit(self, shared: Array, tally: Tally, frames: Array | None = None) -> Grids:
        """An arm's posterior given each of the values, up to a factor that no rows affect."""

        def log_density(some: Array, own: Array) -> Array:
            points = self._points(shared[some], own)
            return self.single.density.log_density(points, tally.rows, tally.counts).reshape(own.shape)

        return Grids.fit(log_density, np.tile([0.0, 1.0], (len(shared), 1)) if frames is None else frames)

    def log_likelihood(self, shared: Array, own: Array, rows: Rows) -> Array:
        """Shape (value, node, row), for rows that name the first arm."""
        return self.single.density.log_likelihood(self._points(shared, own), rows).reshape(*own.shape, -1)

    def parameters(self, shared: Array, own: Array) -> Parameters:
        """For draws of the shared parameters, and with each, of every arm's own."""
        points = np.empty((len(own), shared.shape[1] + own.shape[1]), order="F")
        start, stop = self._place, self._place + own.shape[1]
        points[:, :start], points[:, start:stop], points[:, stop:] = shared[:, :start], own, shared[:, start:]
        return self.model.density.constrain(points)

    @cached_property
    def _place(self) -> int:
        """Where the arms' parameter starts in a point."""
        layout = zip(self.model.declaration.parameters, self.single.density.layout, strict=True)
        return sum(math.prod(shape) for _, (shape, _) in takewhile(lambda part: part[0] != self.name, layout))

    def _points(self, shared: Array, own: Array) -> Array:
        """Of the single arm's model, for each value with each of its nodes."""
        points, place = np.empty((shared.shape[1] + 1, *own.shape)), self._place
        points[:place], points[place], points[place + 1 :] = shared.T[:place, :, None], own, shared.T[place:, :, None]
        return points.reshape(len(points), -1).T

    def _has_monotone_link(self) -> bool:
        """Otherwise an arm's posterior could have a step or several peaks."""
        single, drawn = self.single, self.hyperprior.forward.prior(21, np.random.default_rng(0))
        typical = np.median(self.hyperprior.density.unconstrain(drawn), axis=0, keepdims=True)
        [(center, scale)] = self.fit(typical, Tally.empty(single)).frames
        own = center + scale * np.linspace(-3, 3, 200)[None]
        parameters, query = (
            single.density.constrain(self._points(typical, own)),
            single.probe.row(single.schema.blank(1)),
        )
        slopes = [np.sign(np.diff(values[:, 0])) for values in single.forward.likelihood_arguments(parameters, query)]
        return all(np.ptp(signs) == 0 for signs in slopes) and any(signs[0] for signs in slopes)
