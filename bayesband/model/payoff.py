"""What a played row earned, for policies that learn from rewards and not from a posterior."""

from functools import cached_property

import numpy as np
from pymc.distributions.continuous import BetaRV, KumaraswamyRV
from pytensor.graph import Variable
from pytensor.tensor.random import basic

from bayesband.arrays import Array, Rows
from bayesband.errors import DataError, ModelError
from bayesband.model.algebra import RowFunction, UnknownFormError
from bayesband.model.bandit_model import BanditModel
from bayesband.model.declaration import ARM
from bayesband.model.schema import for_each_arm
from bayesband.model.signals import Signals, categories

_UNIT = (basic.BernoulliRV, basic.BetaRV, BetaRV, KumaraswamyRV)
_TRIALS = (basic.BinomialRV, basic.BetaBinomialRV)


class Payoff:
    """The linear function of a row's signals whose mean is the expected reward for one unit of exposure.

    That is the outcome itself, a count over its exposure, price times conversion, or the utility of a rating.
    """

    def __init__(self, model: BanditModel) -> None:
        self._model, declaration, schema = model, model.declaration, model.schema
        self._exposures = [column.field for column in schema.contexts if column.exposure]
        self._units = for_each_arm(schema.blank(()), np.arange(len(model.arms)))
        self.exposure = self._exposures[0] if len(self._exposures) == 1 else None
        self.field = schema.outcomes[0].field if declaration.reward_is_outcome and not self._exposures else None
        """The outcome, if it is the reward itself."""
        self._by_arm: Array | None = None
        """Each arm's intercept and slopes for one unit, if no other context can change them."""
        if self.field:
            return
        probes = for_each_arm(model.probe.row(schema.blank(3)), np.arange(len(model.arms)))
        if any(signal.mean is None for signal in self._signals.each) or np.isnan(self._fit(probes)).any():
            raise ModelError(
                'This needs the reward that each row earned, but "expected_reward" is not known to be a linear '
                "function of the outcomes' means. Make the reward itself the model's outcome, or use what reads the "
                "posterior, such as bb.ThompsonSampling() or bb.stopping.ExpectedLoss."
            )
        used = set(declaration.data_in(declaration.reward)).union(*(s.contexts for s in self._signals.each))
        if used <= {ARM, *self._exposures}:
            self._by_arm = self._fit(self._units)

    def __call__(self, rows: Rows) -> Array:
        """A row with no exposure has an arbitrary, valid reward."""
        if self.field:
            return rows[self.field]
        if self._exposures:
            rows = rows.copy()
            for field in self._exposures:
                rows[field][rows[field] == 0] = 1
        signals = self._signals.of(rows)
        if self._by_arm is not None and (not self._exposures or (self.exposure and signals.shape[-1] == 1)):
            lines, signals = self._by_arm[rows[ARM]], signals / (rows[self.exposure][..., None] if self.exposure else 1)
        else:
            lines = self._fit(rows)
        rewards = lines[..., 0] + np.vecdot(lines[..., 1:], signals)
        if np.isnan(rewards).any():
            raise DataError("In this context, the outcome says nothing about the reward.")
        return rewards

    @cached_property
    def ranges(self) -> Array | None:
        """Each arm's lowest and highest reward, if the likelihood sets them and no context can."""
        declaration = self._model.declaration
        if not self.field and self._by_arm is None:
            return None
        ends = np.zeros((len(self._units), 2)) + (0 if self._by_arm is None else self._by_arm[:, :1])
        for name, rv in declaration.observed.items():
            if (highest := self._highest(rv)) is None:
                return None
            gains = self._slopes(declaration.observes[name]) * np.reshape(highest, (-1, 1))
            ends += np.column_stack([gains.min(1, initial=0), gains.max(1, initial=0)])
        return ends

    @cached_property
    def noise(self) -> Array | None:
        """Each arm's standard deviation, if its rewards are Normal with a known one."""
        outcome = self._model.declaration.sole_outcome(basic.NormalRV)
        if outcome is None or (sd := self.argument(1)) is None or (not self.field and self._by_arm is None):
            return None
        return np.abs(self._slopes(outcome)[:, 0]) * sd

    def argument(self, position: int, rv: Variable | None = None) -> Array | None:
        """A likelihood's argument for each arm and one unit of exposure, unless anything else enters it."""
        declaration = self._model.declaration
        node = (next(iter(declaration.observed.values())) if rv is None else rv).owner
        argument = node.op.dist_params(node)[position]
        if not set(declaration.data_in(argument)) <= {ARM, *self._exposures}:
            return None
        try:
            return RowFunction(argument, self._model)(self._units)
        except UnknownFormError:
            return None

    @cached_property
    def _signals(self) -> Signals:
        return Signals(self._model)

    def _slopes(self, field: str) -> Array:
        """On one outcome's signals, shape (arm, signal)."""
        if self._by_arm is None:
            return np.ones((len(self._units), 1))
        return self._by_arm[:, 1:][:, [signal.field == field for signal in self._signals.each]]

    def _highest(self, rv: Variable) -> Array | float | None:
        """Of an outcome's signals, whose lowest value is 0."""
        op = rv.owner.op
        if rv.ndim != 1:
            return None
        if isinstance(op, _TRIALS):
            return self.argument(0, rv)
        if isinstance(op, basic.CategoricalRV):
            return categories(rv) - 1.0 if self.field else 1.0
        return 1.0 if isinstance(op, _UNIT) else None

    def _fit(self, rows: Rows) -> Array:
        """Each row's line through its rewards at arbitrary parameters, or NaN where they lie on none."""
        flat, per_unit, points = rows.ravel(), self._model.schema.per_unit(rows.ravel()), self._signals.points
        rewards = self._model.forward.rewards_of(points, per_unit).T
        means = [signal.mean.rewards_of(points, flat).T for signal in self._signals.each if signal.mean]
        design = np.nan_to_num(np.stack(np.broadcast_arrays(1.0, *means), axis=-1))
        lines = np.matvec(np.linalg.pinv(design), rewards)
        misfit = np.abs(np.matvec(design, lines) - rewards).max(1)
        lines[~(misfit <= 1e-9 * np.abs(rewards).max(1))] = np.nan
        return _tidy(lines).reshape(*rows.shape, -1)


def _tidy(lines: Array) -> Array:
    """Without the solver's rounding error, so that equal rewards tie."""
    unit = 10.0 ** np.ceil(np.log10(np.fmax(np.abs(lines).max(-1, keepdims=True), 1e-300)))
    return np.round(lines / unit * 1e11) * unit / 1e11
