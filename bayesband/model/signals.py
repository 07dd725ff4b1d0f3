"""A row's outcomes as a vector of numbers, and that vector's mean under given parameters."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.random.basic import CategoricalRV

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import CannotDrawError
from bayesband.model.bandit_model import BanditModel
from bayesband.model.declaration import static_shapes
from bayesband.model.forward import Forward
from bayesband.model.reader import outcome_mean

_CHECK_DRAWS = 20_000


class Signal(NamedTuple):
    """One entry of an outcome or, for a Categorical outcome, whether it is one category other than the first."""

    field: str
    entry: tuple[int, ...]
    category: int | None
    mean: Forward | None
    """Its `rewards` are this signal's means, if those are known."""
    contexts: frozenset[str]
    """The data that its mean depends on."""

    def of(self, rows: Rows) -> Array:
        values: Array = rows[self.field]
        for position in reversed(self.entry):
            values = values[..., position]
        return values if self.category is None else (values == self.category).astype(float)


class Signals:
    def __init__(self, model: BanditModel) -> None:
        self._model, declaration = model, model.declaration
        self.each = [s for name, rv in declaration.observed.items() for s in self._read(declaration.observes[name], rv)]

    def of(self, rows: Rows) -> Array:
        return np.stack([signal.of(rows) for signal in self.each], axis=-1)

    @cached_property
    def points(self) -> Parameters:
        """Arbitrary valid parameters, more than there are signals."""
        density = self._model.density
        return density.constrain(np.random.default_rng(0).uniform(0, 1, (len(self.each) + 8, density.size)))

    def _read(self, field: str, rv: Variable) -> list[Signal]:
        if isinstance(rv.owner.op, CategoricalRV) and rv.ndim == 1:
            [p] = rv.owner.op.dist_params(rv.owner)
            means = [pt.broadcast_to(p[..., k], rv.shape) for k in range(categories(rv))]
            return [self._signal(field, (), k, means[k]) for k in range(1, len(means))]
        mean = outcome_mean(rv)
        if mean is None and self._reward_is_mean_of(field):
            mean = self._model.declaration.reward
        entries = np.ndindex(self._model.schema.dtype[field].shape)
        return [self._signal(field, entry, None, None if mean is None else mean[:, *entry]) for entry in entries]

    def _signal(self, field: str, entry: tuple[int, ...], category: int | None, mean: Variable | None) -> Signal:
        declaration = self._model.declaration
        used = frozenset(() if mean is None else declaration.data_in(mean))
        if mean is None or used & set(declaration.outcomes):
            return Signal(field, entry, category, None, used)
        return Signal(field, entry, category, Forward(replace(declaration, reward=mean), len(self._model.arms)), used)

    def _reward_is_mean_of(self, field: str) -> bool:
        """For a sole outcome whose mean has no closed form: whether simulation bears that out at some parameters."""
        model, rng = self._model, np.random.default_rng(0)
        if model.schema.settings or len(model.schema.outcomes) > 1 or model.schema.dtype[field].shape:
            return False
        points = model.density.constrain(rng.uniform(-1, 1, (2, model.density.size)))
        draws = max(200, _CHECK_DRAWS // len(model.arms))
        repeated = {name: np.repeat(values, draws, axis=0) for name, values in points.items()}
        try:
            outcomes = model.forward.outcomes(repeated, model.schema.blank(1), rng)[field].reshape(2, draws, -1)
        except NotImplementedError, CannotDrawError:
            return False
        gaps = outcomes.mean(1) - model.forward.rewards(points, model.schema.blank(1))
        return bool(np.mean(gaps**2 * draws / (outcomes.var(1) + 1e-300)) < 5)


def categories(rv: Variable) -> int:
    [(count,)] = static_shapes([rv.owner.op.dist_params(rv.owner)[0][(0,) * rv.ndim]])
    return count
