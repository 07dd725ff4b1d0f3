"""What a played row earned, for policies that learn from rewards and not from a posterior."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from pymc.distributions.continuous import BetaRV, KumaraswamyRV
from pytensor.graph import Variable
from pytensor.tensor.random import basic

from bayesband.arrays import Array, Rows
from bayesband.errors import DataError, ModelError
from bayesband.model.algebra import RowFunction, UnknownFormError
from bayesband.model.bandit_model import BanditModel
from bayesband.model.declaration import ARM, REWARD, static_shapes
from bayesband.model.reader import outcome_mean
from bayesband.model.schema import for_each_arm

_UNIT = (basic.BernoulliRV, basic.BetaRV, BetaRV, KumaraswamyRV)
_TRIALS = (basic.BinomialRV, basic.BetaBinomialRV)


class Payoff:
    """The linear function of a row's outcomes whose mean is the expected reward, such as price times conversion."""

    def __init__(self, model: BanditModel) -> None:
        self._model, declaration = model, model.declaration
        self._fields = [declaration.observes[name] for name in declaration.observed]
        self._likelihoods = list(declaration.observed.values())
        self._exposures = [column.field for column in model.schema.contexts if column.exposure]
        self._probes = for_each_arm(model.probe.row(model.schema.blank(5)), np.arange(len(model.arms)))
        self.field = None if REWARD in declaration.deterministics or self._exposures else self._fields[0]
        """The outcome, if it is the reward itself."""
        if self.field:
            self._probed = np.broadcast_to([0.0, 1.0], (*self._probes.shape, 2))
        else:
            self._probed = self._fit(self._probes)
            if np.isnan(self._probed).any():
                raise _not_linear()
        self.by_arm: Array | None = _if_constant(self._probed)
        """Each arm's intercept and its slope on each outcome, if no context changes them."""

    def __call__(self, rows: Rows) -> Array:
        if self.field:
            return rows[self.field]
        line = self._fit(rows) if self.by_arm is None else self.by_arm[rows[ARM]]
        rewards = line[..., 0] + sum(line[..., i] * rows[field] for i, field in enumerate(self._fields, 1))
        if np.isnan(rewards).any():
            raise DataError("With this context or exposure, the outcome says nothing about the reward.")
        return rewards

    @cached_property
    def ranges(self) -> Array | None:
        """Each arm's lowest and highest reward, if the likelihood and no context sets them."""
        ends = []
        for i, rv in enumerate(self._likelihoods, 1):
            if (highest := self._highest(rv)) is None:
                return None
            ends.append(np.sort(self._probed[..., i, None] * highest[..., None] * [0, 1]))
        return _if_constant(self._probed[..., :1] + sum(ends))

    @cached_property
    def noise(self) -> Array | None:
        """Each arm's standard deviation, if its rewards are Normal with a known one."""
        if not self._model.declaration.sole_outcome(basic.NormalRV):
            return None
        sd = self.argument(1)
        return None if sd is None else _if_constant(np.abs(self._probed[..., 1]) * sd)

    def argument(self, position: int, rv: Variable | None = None) -> Array | None:
        """A likelihood's argument for some contexts and each arm, unless it depends on parameters."""
        node = (self._likelihoods[0] if rv is None else rv).owner
        try:
            return RowFunction(node.op.dist_params(node)[position], self._model)(self._probes)
        except UnknownFormError:
            return None

    def _highest(self, rv: Variable) -> Array | None:
        op = rv.owner.op
        if isinstance(op, _TRIALS):
            return self.argument(0, rv)
        if isinstance(op, basic.CategoricalRV):
            [(categories,)] = static_shapes([op.dist_params(rv.owner)[0][(0,) * rv.ndim]])
            return np.array(categories - 1.0)
        return np.ones(()) if isinstance(op, _UNIT) else None

    @cached_property
    def _points(self) -> dict[str, Array]:
        density = self._model.density
        return density.constrain(np.random.default_rng(0).uniform(0, 1, (len(self._fields) + 8, density.size)))

    @cached_property
    def _means(self) -> list[BanditModel]:
        """For each outcome, a model whose expected reward is its mean."""
        declaration, means = self._model.declaration, [outcome_mean(rv) for rv in self._likelihoods]
        for mean in means:
            if mean is None or mean.ndim != 1 or set(declaration.data_in(mean)) & set(self._fields):
                raise _not_linear()
        return [self._model.with_declaration(replace(declaration, reward=mean)) for mean in means]

    def _fit(self, rows: Rows) -> Array:
        """Each row's line through its rewards at arbitrary parameters, or NaN where they lie on none."""
        flat, per_unit = rows.ravel(), rows.flatten()
        for field in self._exposures:
            per_unit[field] = 1
        rewards = self._model.forward.rewards_of(self._points, per_unit).T
        means = [model.forward.rewards_of(self._points, flat).T for model in self._means]
        design = np.nan_to_num(np.stack(np.broadcast_arrays(1.0, *means), axis=-1))
        lines = np.matvec(np.linalg.pinv(design), rewards)
        misfit = np.abs(np.matvec(design, lines) - rewards).max(1)
        lines[~(misfit <= 1e-9 * np.abs(rewards).max(1))] = np.nan
        return _tidy(lines).reshape(*rows.shape, -1)


def _tidy(lines: Array) -> Array:
    """Without the solver's rounding error, so that equal rewards tie."""
    unit = 10.0 ** np.ceil(np.log10(np.fmax(np.abs(lines).max(-1, keepdims=True), 1e-300)))
    return np.round(lines / unit * 1e11) * unit / 1e11


def _if_constant(values: Array) -> Array | None:
    """The values for one context, if they are those for all."""
    return values[0] if np.allclose(values, values[0], rtol=1e-8, atol=0) else None


def _not_linear() -> ModelError:
    return ModelError(
        'This policy learns from the rewards that it receives, but "expected_reward" is not a linear function of '
        "the outcomes' means, so a row's reward is unknown. Make the reward itself the model's outcome, or use a "
        "policy that reads the posterior, such as bb.ThompsonSampling()."
    )
