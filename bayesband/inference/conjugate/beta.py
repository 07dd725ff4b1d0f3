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
from bayesband.inference.tables import Table, once_for_each
from bayesband.inference.variates import betas
from bayesband.kernels import lean
from bayesband.model import ARM, BanditModel
from bayesband.model.algebra import RowFunction
from bayesband.model.declaration import kind
from bayesband.randomness import Stream

_SMOOTH = 0.5
"""With a parameter below this, the density is too spiked to integrate."""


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
        return betas(stream.dice, state[0], state[1], draws)

    def sample(self, state: State, draws: int, stream: Stream) -> Parameters:
        return {self.variables[0].name: self.draw_signal(state, draws, stream)}

    def log_normalizer(self, state: State) -> Array:
        return special.betaln(*state)

    def marginals(self, state: State) -> Beta:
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
        alpha, beta = self.alpha.reshape(len(self.alpha), -1), self.beta.reshape(len(self.beta), -1)
        # NumPy's exponentials are quicker, but each of its calls has a fixed cost.
        values, density, has_spikes = (_densities if alpha.size < 64 else _densities.py_func)(alpha, beta, scores)
        table = Table(values, _accumulate(density))
        if has_spikes:
            spiked = np.minimum(alpha, beta) < _SMOOTH
            quantiles = once_for_each(
                lambda both, levels: special.betaincinv(both.real, both.imag, levels),
                (alpha + 1j * beta)[spiked],
                scores,
            )
            exact = Table.of_quantiles(quantiles[None], scores)
            table.values[spiked], table.levels[spiked] = exact.values[0], exact.levels[0]
        return table


_EXPECTILES = family.standard_expectiles(Beta, 2)


@njit(cache=True, error_model="numpy")
def _densities(alpha: Array, beta: Array, scores: Array) -> tuple[Array, Array, bool]:
    """Knots, and the density of the log-odds there, which spares the slow quantile function. Also if any has a spike.

    The knots are a cubic in the scores: Normal near the mode, and stretched to reach along each exponential tail.
    """
    a, b = np.expand_dims(np.maximum(alpha, _SMOOTH), 2), np.expand_dims(np.maximum(beta, _SMOOTH), 2)
    first, second, third, mode = np.sqrt(1 / a + 1 / b), (1 / b - 1 / a) / 5, (1 / a + 1 / b) / 25, a / (a + b)
    offsets = scores * (first + scores * (second + scores * third))
    shares = mode * np.exp(offsets)
    totals = (1 - mode) + shares
    density = np.exp(a * offsets - (a + b) * np.log(totals)) * (first + scores * (2 * second + scores * (3 * third)))
    return shares / totals, density, np.minimum(alpha, beta).min() < _SMOOTH


@njit(cache=True, error_model="numpy")
def _accumulate(density: Array) -> Array:
    """Running integrals over even steps, of the cubic through each four points, scaled to end at one."""
    levels, last = np.zeros(density.shape), density.shape[2] - 1
    for run, arm in np.ndindex(density.shape[:2]):
        own, total = density[run, arm], 0.0
        for j in range(last):
            total += max(13 * (own[j] + own[j + 1]) - own[max(j - 1, 0)] - own[min(j + 2, last)], 0.0)
            levels[run, arm, j + 1] = total
        for j in range(last + 1):
            levels[run, arm, j] *= 1 / total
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
