"""The conjugate engine: a family's statistics for each run, and the step from parameters to rewards."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ImpossibleRowError
from bayesband.inference.base import Engine, Marginals
from bayesband.inference.conjugate.family import Family, Signal
from bayesband.inference.quantiles import SortedDraws, by_level
from bayesband.inference.tables import Table
from bayesband.inference.tails import Scaled, Tails
from bayesband.model import BanditModel
from bayesband.model.algebra import RowFunction, UnknownFormError, form_of
from bayesband.randomness import Stream

_DRAWS = 1000
"""For quantiles and means of a reward whose distribution has no closed form."""


@dataclass(frozen=True)
class LinearReward:
    """An expected reward of `shift + scale * signal`, which inherits the signal's exact distribution."""

    scale: RowFunction
    shift: RowFunction
    is_signal: bool


def linear_reward(model: BanditModel, family: Family) -> LinearReward | None:
    try:
        form = form_of(model.declaration.reward, model)
        if form.powers != family.signal:
            return None
        return LinearReward(RowFunction(form.scale, model), RowFunction(form.shift, model), form.is_unscaled)
    except UnknownFormError:
        return None


class ConjugateEngine(Engine):
    def __init__(
        self, model: BanditModel, family: Family, linear: LinearReward | None, runs: int, seed: object
    ) -> None:
        self.model, self.runs, self._family, self._linear = model, runs, family, linear
        self._state = tuple(part[None].copy() for part in family.prior)
        if len(model.history):
            self.update(model.history[None])
        self._state = tuple(np.repeat(part, runs, axis=0) for part in self._state)

    def update(self, rows: Rows, weights: Array | None = None) -> None:
        if (row := self._family.update(self._state, rows, weights)) >= 0:
            raise ImpossibleRowError(row)

    def fade(self, factors: Array) -> None:
        self._family.fade(self._state, factors)

    def select(self, runs: Array) -> Self:
        twin = copy(self)
        twin.runs, twin._state = len(runs), tuple(part[runs] for part in self._state)
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        linear = self._linear
        if linear is None:
            parameters = self.sample_each(queries.shape[1], stream)
            return self.model.forward.rewards(parameters, queries.ravel()).reshape(*queries.shape, -1)
        signal = self._family.draw_signal(self._state, queries.shape[1], stream)
        if linear.is_signal:
            return signal
        return linear.shift.for_each_arm(queries) + linear.scale.for_each_arm(queries) * signal

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        if (marginals := self._marginals(queries)) is not None:
            return marginals.quantile(levels.reshape(-1, 1, 1, 1))
        weights = np.full(_DRAWS, 1 / _DRAWS)
        changed = self._state[0] != self._family.prior[0]
        unplayed = ~changed.reshape(*changed.shape[:2], -1).any(-1)
        return by_level(
            [
                [SortedDraws(d).quantiles(weights, levels, unplayed[run]) for d in self._draws(run, row, stream)]
                for run, row in enumerate(queries)
            ]
        )

    def mean(self, queries: Rows, stream: Stream) -> Array:
        if (marginals := self._marginals(queries)) is not None:
            return marginals.mean()
        return np.array([[d.mean(0) for d in self._draws(run, row, stream)] for run, row in enumerate(queries)])

    def tails(self, queries: Rows, stream: Stream) -> Tails:
        return self._marginals(queries) or super().tails(queries, stream)

    def marginals(self, queries: Rows) -> Marginals | None:
        return self._marginals(queries) if self._family.independent else None

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        parameters = self._family.sample(self._state, draws, stream)
        return {name: values.reshape(-1, *values.shape[2:]) for name, values in parameters.items()}

    def _marginals(self, queries: Rows) -> Signal | _Scaled | None:
        linear = self._linear
        if linear is None:
            return None
        signal = self._family.marginals(tuple(part[:, None] for part in self._state))
        if linear.is_signal:
            return signal
        return _Scaled(signal, linear.scale.for_each_arm(queries), linear.shift.for_each_arm(queries))

    def _draws(self, run: int, queries: Rows, stream: Stream) -> Iterator[Array]:
        return self.model.rewards_for_each(self.select(np.array([run])).sample_each(_DRAWS, stream), queries)


@dataclass(frozen=True)
class _Scaled(Scaled):
    signal: Signal
    scale: Array
    shift: Array

    def quantile(self, level: Array | float) -> Array:
        return self.shift + self._scaled(self.signal.quantile(np.where(self.scale < 0, 1 - level, level)))

    def table(self, scores: Array) -> Table:
        return self.signal.table(scores).scaled(*(x.reshape(-1, x.shape[-1]) for x in (self.scale, self.shift)))
