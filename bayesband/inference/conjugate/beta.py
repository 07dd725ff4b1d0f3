"""A Beta prior with Bernoulli or Binomial outcomes."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from pytensor.graph import Variable
from pytensor.tensor.random.basic import BernoulliRV, BetaRV, BinomialRV, UniformRV
from scipy import special

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.conjugate import family
from bayesband.inference.conjugate.family import Family, Signal, State
from bayesband.inference.conjugate.variates import betas
from bayesband.inference.tables import Table, once_for_each
from bayesband.kernels import lean
from bayesband.model import ARM, BanditModel
from bayesband.model.algebra import RowFunction
from bayesband.model.declaration import kind
from bayesband.randomness import Stream


class BetaFamily(Family):
    likelihoods = (BernoulliRV, BinomialRV)
    independent = True

    def __init__(self, model: BanditModel, likelihood: Variable, outcome: str) -> None:
        rate = family.argument_form(model, likelihood, -1).bare()
        if rate is None:
            raise family.not_direct(likelihood)
        if not isinstance(rate.owner.op, BetaRV | UniformRV):
            raise family.wrong_prior(rate, "Beta")
        family.require_per_arm(model, rate)
        is_beta = isinstance(rate.owner.op, BetaRV)
        alpha, beta = (family.hyperparameter(model, rate, a, positive=is_beta) for a in family.arguments(rate))
        if not is_beta:
            if alpha.any() or (beta != 1).any():
                raise family.wrong_prior(rate, "Beta")
            alpha = beta
        *trials, _ = family.arguments(likelihood)
        self._trials = RowFunction(trials[0] if trials else 1.0, model)
        self._outcome = outcome
        self.prior = alpha, beta
        self.variables = [rate]
        self.signal = {rate: 1}
        self.description = f"independent Beta priors with {kind(likelihood)} outcomes"

    def update(self, state: State, rows: Rows, weights: Array | None) -> int:
        return _update(*state, rows[ARM], rows[self._outcome], self._trials(rows), weights)

    def draw_signal(self, state: State, draws: int, stream: Stream) -> Array:
        return betas(stream.boxed, *state, draws)

    def sample(self, state: State, draws: int, stream: Stream) -> Parameters:
        return {self.variables[0].name: self.draw_signal(state, draws, stream)}

    def log_normalizer(self, state: State) -> Array:
        return special.betaln(*state)

    def marginals(self, state: State) -> "Beta":
        return Beta(*state)


@dataclass(frozen=True)
class Beta(Signal):
    alpha: Array
    beta: Array

    def mean(self) -> Array:
        return self.alpha / (self.alpha + self.beta)

    def sd(self) -> Array:
        return np.sqrt(self.mean() * (1 - self.mean()) / (self.alpha + self.beta + 1))

    def quantile(self, level: Array | float) -> Array:
        return special.betaincinv(self.alpha, self.beta, level)

    def above(self, value: Array) -> Array:
        return special.betainc(self.beta, self.alpha, np.clip(1 - value, 0, 1))

    def excess(self, value: Array) -> Array:
        return self.mean() * Beta(self.alpha + 1, self.beta).above(value) - value * self.above(value)

    def expectile(self, odds: Array | float) -> Array:
        return self.mean() + self.sd() * _EXPECTILES(self.alpha, self.beta, odds)

    def table(self, scores: Array) -> Table:
        alpha, beta = (part.reshape(len(part), -1) for part in (self.alpha, self.beta))
        table = _tabulate(np.maximum(alpha, 0.5), np.maximum(beta, 0.5), scores)
        if (spiked := np.minimum(alpha, beta) < 0.5).any():
            quantiles = once_for_each(
                lambda both, levels: special.betaincinv(both.real, both.imag, levels),
                (alpha + 1j * beta)[spiked],
                scores,
            )
            exact = Table.of_quantiles(quantiles[None], scores)
            table.values[spiked], table.levels[spiked] = exact.values[0], exact.levels[0]
        return table


_EXPECTILES = family.standard_expectiles(Beta, 2)


def _tabulate(alpha: Array, beta: Array, scores: Array) -> Table:
    """Integrates the density of the log-odds, which is smooth, without the slow quantile function.

    The knots are a cubic in the scores: Normal near the mode, and stretched to reach along each exponential tail.
    """
    a, b = alpha.reshape(-1, 1), beta.reshape(-1, 1)
    cubic = np.hstack([np.sqrt(1 / a + 1 / b), (1 / b - 1 / a) / 5, (1 / a + 1 / b) / 25])
    powers = scores ** np.arange(4)[:, None]
    offsets, stretch = cubic @ powers[1:], (cubic * [1, 2, 3]) @ powers[:-1]
    odds, mode = np.expm1(offsets), a / (a + b)
    density = np.exp(a * offsets - (a + b) * np.log1p(mode * odds)) * stretch
    values = mode * (odds + 1) / (1 + mode * odds)
    return Table(values.reshape(*alpha.shape, -1), _accumulate(density).reshape(*alpha.shape, -1))


@njit(cache=True, error_model="numpy")
def _accumulate(density: Array) -> Array:
    """Running integrals over even steps, of the cubic through each four points, scaled to end at one."""
    levels, last = np.zeros(density.shape), density.shape[1] - 1
    for i in range(len(density)):
        total = 0.0
        for j in range(last):
            outer = density[i, max(j - 1, 0)] + density[i, min(j + 2, last)]
            total += max(13 * (density[i, j] + density[i, j + 1]) - outer, 0.0)
            levels[i, j + 1] = total
        for j in range(last + 1):
            levels[i, j] *= 1 / total
    return levels


@lean
def _update(alpha: Array, beta: Array, arms: Array, successes: Array, trials: Array, weights: Array | None) -> int:
    for run, row in np.ndindex(arms.shape):
        if not 0 <= successes[run, row] <= trials[run, row]:
            return row
    for run, row in np.ndindex(arms.shape):
        weight = 1.0 if weights is None else weights[run, row]
        alpha[run, arms[run, row]] += weight * successes[run, row]
        beta[run, arms[run, row]] += weight * (trials[run, row] - successes[run, row])
    return -1
