"""Normal outcomes with a Normal prior on each mean, and a known variance or a conjugate prior on it."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from pytensor.graph import Variable
from pytensor.tensor.random.basic import NormalRV
from scipy import special

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.conjugate import family
from bayesband.inference.conjugate.family import Family, NotConjugateError, Signal, State
from bayesband.inference.conjugate.gamma import gamma_power
from bayesband.inference.tables import Table, once_for_each
from bayesband.lattice import Lattice
from bayesband.model import ARM, BanditModel
from bayesband.model.algebra import RowFunction
from bayesband.randomness import Stream


class NormalFamily(Family):
    """precision ~ Gamma(shape, rate); mean ~ Normal(center, 1 / (weight * precision)).

    An outcome has variance `noise ** 2 / precision`. The precision is one for each arm, or one for all, or, where
    the variance is known, just the number 1.
    """

    likelihoods = (NormalRV,)

    def __init__(self, model: BanditModel, likelihood: Variable, outcome: str) -> None:
        mean = family.argument_form(model, likelihood, 0).bare()
        if mean is None:
            raise family.not_direct(likelihood)
        if not isinstance(mean.owner.op, NormalRV):
            raise family.wrong_prior(mean, "Normal")
        family.require_per_arm(model, mean)
        center = family.hyperparameter(model, mean, family.arguments(mean)[0], positive=False)
        noise, spread = (family.argument_form(model, rv, 1) for rv in (likelihood, mean))
        if noise.powers != spread.powers or not (noise.is_product and spread.is_product):
            raise NotConjugateError(f'the prior of "{mean.name}" does not scale with the noise')

        self.variables = [mean]
        shape = rate = np.ones(len(model.arms))
        if noise.powers:
            if (only := noise.only()) is None:
                raise family.not_direct(likelihood)
            variance, power = only
            shape, rate, self._variance_power = family.gamma_prior(model, variance)
            if power * self._variance_power != -0.5:
                raise NotConjugateError(f'"{variance.name}" is neither a precision nor a variance')
            self.variables.append(variance)
        self._known = not noise.powers
        self._noise = RowFunction(noise.scale, model)
        self._outcome = outcome
        self.prior = (
            center,
            family.hyperparameter(model, mean, spread.scale) ** -2,
            shape.ravel(),
            rate.ravel(),
        )
        self.signal = {mean: 1}
        self.independent = self._known or shape.ndim == 1
        variance_is = "a known" if self._known else "an unknown" if self.independent else "a shared, unknown"
        self.description = f"Normal priors with Normal outcomes of {variance_is} variance"

    def update(self, state: State, rows: Rows, weights: Array | None) -> int:
        return _update(*state, rows[ARM], rows[self._outcome], self._noise(rows), weights)

    def fade(self, state: State, factors: Array) -> None:
        (center, weight, _, rate), (first_center, first_weight, *_) = state, self.prior
        pull, shift = factors[:, None] * weight, center - first_center
        super().fade(state, factors)
        center[:] = first_center + shift * pull / weight
        conflict = pull * shift**2 * (1 - factors[:, None]) * first_weight / weight / 2
        rate += conflict if rate.shape == conflict.shape else conflict.sum(1, keepdims=True)

    def draw_signal(self, state: State, draws: int, stream: Stream) -> Array:
        return self.sample(state, draws, stream)[self.variables[0].name]

    def sample(self, state: State, draws: int, stream: Stream) -> Parameters:
        center, weight = state[:2]
        deviation = stream.rng.standard_normal((len(center), draws, center.shape[1])) / np.sqrt(weight)[:, None]
        parameters = {}
        if not self._known:
            variance = gamma_power(state[2:], -1, draws, stream)
            deviation *= np.sqrt(variance)
            declared = variance**-self._variance_power
            parameters[self.variables[1].name] = declared if self.independent else declared[..., 0]
        return {self.variables[0].name: center[:, None] + deviation, **parameters}

    def log_normalizer(self, state: State) -> Array:
        """For a known variance, where `rate` only gathers half the squared, standardised surprises."""
        _, weight, _, rate = state
        return -np.log(weight) / 2 - rate

    def marginals(self, state: State) -> StudentT:
        center, weight, shape, rate = state
        if self._known:
            return StudentT(None, center, weight**-0.5)
        return StudentT(2 * shape, center, np.sqrt(rate / (shape * weight)))


@dataclass(frozen=True)
class StudentT(Signal):
    """A Normal where `nu` is None."""

    nu: Array | None
    center: Array
    scale: Array

    def mean(self) -> Array:
        return self.center

    @np.errstate(divide="ignore")
    def sd(self) -> Array:
        return self.scale if self.nu is None else self.scale * np.sqrt(self.nu / np.maximum(self.nu - 2, 0))

    def quantile(self, level: Array | float) -> Array:
        score = special.ndtri(level) if self.nu is None else special.stdtrit(self.nu, level)
        return self.center + self.scale * score

    def above(self, value: Array) -> Array:
        score = (self.center - value) / self.scale
        return special.ndtr(score) if self.nu is None else special.stdtr(self.nu, score)

    @np.errstate(divide="ignore")
    def excess(self, value: Array) -> Array:
        squared, nu = ((value - self.center) / self.scale) ** 2, self.nu
        if nu is None:
            partial = np.exp(-squared / 2) / np.sqrt(2 * np.pi)
        else:
            decay = np.exp((1 - nu) / 2 * np.log1p(squared / nu) - special.betaln(nu / 2, 0.5))
            partial = decay * np.sqrt(nu) / np.maximum(nu - 1, 0)
        return self.scale * partial + (self.center - value) * self.above(value)

    def expectile(self, odds: Array | float) -> Array:
        if self.nu is None:
            return self.center + self.scale * _NORMAL_EXPECTILES(odds)
        score = _STUDENT_EXPECTILES(np.maximum(self.nu - 1, 1e-3), odds)
        return self.center + self.scale * score

    def table(self, scores: Array) -> Table:
        standard = scores if self.nu is None else once_for_each(special.stdtrit, self.nu, scores)
        return Table.of_quantiles(self.center[..., None] + self.scale[..., None] * standard, scores)


_NORMAL_EXPECTILES = family.standard_expectiles(lambda: StudentT(None, np.zeros(()), np.ones(())), 0)
_STUDENT_EXPECTILES = Lattice(
    lambda spare, odds: StudentT(spare + 1, np.zeros(()), np.ones(())).solve_expectile(odds), [(-3, 14), (-21, 21)], 0.1
)
"""By the degrees of freedom less one. With no more than one there is no mean, and the lowest entry stands in."""


@njit(cache=True)
def _update(
    center: Array,
    weight: Array,
    shape: Array,
    rate: Array,
    arms: Array,
    outcomes: Array,
    noise: Array,
    powers: Array | None,
) -> int:
    for run, row in np.ndindex(arms.shape):
        if not 1e-150 < noise[run, row] < 1e150:
            return row
    for run, row in np.ndindex(arms.shape):
        # Deviations from the running mean keep their precision where sums of squares would not.
        arm = arms[run, row]
        deviation = outcomes[run, row] - center[run, arm]
        power = 1.0 if powers is None else powers[run, row]
        gain = power / (power + weight[run, arm] * noise[run, row] ** 2)
        variance = arm % shape.shape[1]
        shape[run, variance] += 0.5 * power
        rate[run, variance] += 0.5 * weight[run, arm] * gain * deviation**2
        center[run, arm] += gain * deviation
        weight[run, arm] += power * noise[run, row] ** -2
    return -1
