"""What a conjugate family provides, and the checks that families share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from pytensor.graph import Variable
from pytensor.tensor.random.basic import ExponentialRV, GammaRV, InvGammaRV

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ModelError
from bayesband.inference.base import Marginals
from bayesband.inference.tails import Tails
from bayesband.lattice import Lattice
from bayesband.model import BanditModel
from bayesband.model.algebra import Form, Known, UnknownFormError, form_of, known_value
from bayesband.model.declaration import kind
from bayesband.randomness import Stream

type State = tuple[Array, ...]
"""The posterior's parameters, each with leading axes (run, arm)."""


class Signal(Tails, Marginals):
    """The exact distribution of each arm's signal."""


def standard_expectiles(signal: Callable[..., Signal], shapes: int) -> Lattice:
    """A table of (expectile - mean) / sd by a distribution's shape parameters and the odds, good to about 0.002."""

    def solve(*arguments: Array) -> Array:
        distribution = signal(*arguments[:-1])
        return (distribution.solve_expectile(arguments[-1]) - distribution.mean()) / distribution.sd()

    return Lattice(solve, [(-7, 21)] * shapes + [(-21, 21)], step=0.25)


class NotConjugateError(Exception):
    """Says what keeps the model from being conjugate."""


class Family(ABC):
    """Built from a model, its likelihood and its outcome. That proves the form or raises `NotConjugateError`."""

    likelihoods: ClassVar[tuple[type, ...]]
    description: str
    variables: list[Variable]
    """The parameters that it accounts for."""
    prior: State
    """Without the run axis."""
    signal: dict[Variable, float] | None
    """The power of a parameter to which an arm's mean outcome is proportional, if there is one."""
    independent: bool

    @abstractmethod
    def update(self, state: State, rows: Rows, weights: Array | None) -> int:
        """Add rows in place and return -1, or add none and return the position of an impossible one.

        Each row's likelihood is raised to the power of its weight.
        """

    def fade(self, state: State, factors: Array) -> None:
        """Raise each run's likelihood so far to a power, in place. This form is for states that are sums over rows."""
        for part, prior in zip(state, self.prior, strict=True):
            part[:] = prior + (factors * (part - prior).T).T

    @abstractmethod
    def sample(self, state: State, draws: int, stream: Stream) -> Parameters:
        """Parameters with leading axes (run, draw)."""

    def draw_signal(self, state: State, draws: int, stream: Stream) -> Array:
        """Shape (run, draw, arm). This and the methods below are for families that have a signal."""
        raise NotImplementedError

    def marginals(self, state: State) -> Signal:
        """The signal's distribution."""
        raise NotImplementedError

    def log_normalizer(self, state: State) -> Array:
        """Shape (run, arm). It rises by the rows' log marginal likelihood, up to a term that no prior affects."""
        raise NotImplementedError


def arguments(rv: Variable) -> list[Variable]:
    return list(rv.owner.op.dist_params(rv.owner))


def argument_form(model: BanditModel, rv: Variable, position: int) -> Form:
    try:
        return form_of(arguments(rv)[position], model)
    except UnknownFormError:
        raise not_direct(rv) from None


def not_direct(rv: Variable) -> NotConjugateError:
    return NotConjugateError(f'"{rv.name}" does not take one parameter for each arm in a conjugate form')


def wrong_prior(rv: Variable, expected: str) -> NotConjugateError:
    return NotConjugateError(f'the prior of "{rv.name}" is {kind(rv)}, not {expected}')


def shape_of(model: BanditModel, rv: Variable) -> tuple[int, ...]:
    return model.declaration.shapes[rv.name]


def require_per_arm(model: BanditModel, rv: Variable) -> None:
    if shape_of(model, rv)[:1] != (len(model.arms),):
        raise NotConjugateError(f'the arms share "{rv.name}"')


def hyperparameter(model: BanditModel, rv: Variable, known: Known, positive: bool = True) -> Array:
    """An argument of a prior, which must be a fixed number for each entry."""
    try:
        value = known_value(known, shape_of(model, rv))
    except UnknownFormError:
        raise NotConjugateError(f'the prior of "{rv.name}" depends on other parameters') from None
    if not np.isfinite(value).all() or (positive and (value <= 0).any()):
        raise ModelError(f'The prior of "{rv.name}" has an invalid argument: {value}.')
    return value


def gamma_prior(model: BanditModel, rv: Variable) -> tuple[Array, Array, int]:
    """The shape, rate and power for which `rv` is Gamma(shape, rate) ** power."""
    op = rv.owner.op
    if not isinstance(op, GammaRV | InvGammaRV | ExponentialRV):
        raise wrong_prior(rv, "Gamma or InverseGamma")
    *shape, scale = (hyperparameter(model, rv, argument) for argument in arguments(rv))
    if isinstance(op, InvGammaRV):
        return shape[0], scale, -1
    return shape[0] if shape else np.ones_like(scale), 1 / scale, 1
