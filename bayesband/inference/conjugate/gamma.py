"""A Gamma prior on a rate, with Poisson counts or Exponential waiting times, which may be censored above."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from pymc.distributions.censored import CensoredRV
from pytensor.graph import Variable
from pytensor.tensor.random.basic import ExponentialRV, PoissonRV
from scipy import special

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.conjugate import family
from bayesband.inference.conjugate.family import Family, Signal, State
from bayesband.inference.tables import Table, once_for_each
from bayesband.inference.variates import log_gammas
from bayesband.model import ARM, BanditModel
from bayesband.model.algebra import RowFunction, form_of, known_value
from bayesband.model.declaration import kind
from bayesband.randomness import Stream


class GammaFamily(Family):
    """The outcome's mean is `scale * rate` for a count, and `scale / rate` for a waiting time."""

    likelihoods = (PoissonRV, ExponentialRV, CensoredRV)
    independent = True

    def __init__(self, model: BanditModel, likelihood: Variable, outcome: str) -> None:
        plain, limit = _uncensored(likelihood) if isinstance(likelihood.owner.op, CensoredRV) else (likelihood, np.inf)
        form = form_of(family.arguments(plain)[0], model)
        if (only := form.only()) is None:
            raise family.not_direct(likelihood)
        variable, power = only
        shape, rate, self._variable_power = family.gamma_prior(model, variable)
        self._waits = isinstance(plain.owner.op, ExponentialRV)
        self._signal_power = -1 if self._waits else 1
        if power * self._variable_power != self._signal_power:
            raise family.not_direct(likelihood)
        family.require_per_arm(model, variable)
        self._scale, self._limit = RowFunction(form.scale, model), RowFunction(limit, model)
        self._outcome = outcome
        self.prior = shape, rate
        self.variables = [variable]
        self.signal = form.powers
        censored = "" if plain is likelihood else "censored "
        self.description = f"independent {kind(variable)} priors with {censored}{kind(plain)} outcomes"

    def update(self, state: State, rows: Rows, weights: Array | None) -> int:
        scales, limits = self._scale(rows), self._limit(rows)
        return _update(*state, rows[ARM], rows[self._outcome], scales, limits, self._waits, weights)

    def draw_signal(self, state: State, draws: int, stream: Stream) -> Array:
        return gamma_power(state, self._signal_power, draws, stream)

    def sample(self, state: State, draws: int, stream: Stream) -> Parameters:
        return {self.variables[0].name: gamma_power(state, self._variable_power, draws, stream)}

    def log_normalizer(self, state: State) -> Array:
        shape, rate = state
        return special.gammaln(shape) - shape * np.log(rate)

    def marginals(self, state: State) -> Gamma | InverseGamma:
        return InverseGamma(*state) if self._waits else Gamma(*state)


def _uncensored(likelihood: Variable) -> tuple[Variable, Variable]:
    """The Exponential variable that is censored, and its upper limit."""
    plain, lower, upper = likelihood.owner.inputs
    if type(plain.owner.op) is not ExponentialRV or known_value(lower, (1,)).item() != -np.inf:
        raise family.NotConjugateError(f'"{likelihood.name}" is censored, and not as an Exponential time from above')
    return plain, upper


def gamma_power(state: State, power: float, draws: int, stream: Stream) -> Array:
    """Draws of Gamma(shape, rate) ** power, kept finite."""
    shape, rate = state
    logs = log_gammas(stream.dice, shape, draws) - np.log(rate)[:, None]
    return np.exp(np.minimum(power * logs, 600))


@dataclass(frozen=True)
class Gamma(Signal):
    shape: Array
    rate: Array

    def mean(self) -> Array:
        return self.shape / self.rate

    def sd(self) -> Array:
        return np.sqrt(self.shape) / self.rate

    def quantile(self, level: Array | float) -> Array:
        return special.gammaincinv(self.shape, level) / self.rate

    def above(self, value: Array) -> Array:
        return special.gammaincc(self.shape, np.maximum(value, 0) * self.rate)

    def excess(self, value: Array) -> Array:
        return self.mean() * Gamma(self.shape + 1, self.rate).above(value) - value * self.above(value)

    def expectile(self, odds: Array | float) -> Array:
        return self.mean() + self.sd() * _EXPECTILES(self.shape, odds)

    def table(self, scores: Array) -> Table:
        return Table.of_quantiles(once_for_each(special.gammaincinv, self.shape, scores) / self.rate[..., None], scores)


_EXPECTILES = family.standard_expectiles(lambda shape: Gamma(shape, np.ones(())), 1)


@dataclass(frozen=True)
class InverseGamma(Signal):
    shape: Array
    scale: Array

    @np.errstate(divide="ignore")
    def mean(self) -> Array:
        return self.scale / np.maximum(self.shape - 1, 0)

    @np.errstate(divide="ignore")
    def sd(self) -> Array:
        return self.mean() / np.sqrt(np.maximum(self.shape - 2, 0))

    @np.errstate(divide="ignore", over="ignore")
    def quantile(self, level: Array | float) -> Array:
        return self.scale / special.gammainccinv(self.shape, level)

    @np.errstate(divide="ignore", over="ignore")
    def above(self, value: Array) -> Array:
        return special.gammainc(self.shape, self.scale / np.maximum(value, 0))

    @np.errstate(invalid="ignore")
    def excess(self, value: Array) -> Array:
        partial = self.mean() * InverseGamma(self.shape - 1, self.scale).above(value)
        return np.where(self.shape > 1, partial - value * self.above(value), np.inf)

    @np.errstate(divide="ignore", over="ignore")
    def table(self, scores: Array) -> Table:
        return Table.of_quantiles(
            self.scale[..., None] / once_for_each(special.gammainccinv, self.shape, scores), scores
        )


@njit(cache=True)
def _update(
    shape: Array,
    rate: Array,
    arms: Array,
    outcomes: Array,
    scales: Array,
    limits: Array,
    waits: bool,
    weights: Array | None,
) -> int:
    for run, row in np.ndindex(arms.shape):
        outcome, scale = outcomes[run, row], scales[run, row]
        if not (
            0 <= outcome <= limits[run, row] and (0 < scale < np.inf or (scale == 0 and outcome == 0 and not waits))
        ):
            return row
    for run, row in np.ndindex(arms.shape):
        outcome, scale = outcomes[run, row], scales[run, row]
        weight = 1.0 if weights is None else weights[run, row]
        shape[run, arms[run, row]] += weight * ((outcome < limits[run, row]) if waits else outcome)
        rate[run, arms[run, row]] += weight * (outcome / scale if waits else scale)
    return -1
