"""One run's particles between moves, when a row only changes their weights."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from struct import Struct
from typing import Self

import numpy as np
from numba import njit
from pytensor.tensor.random.basic import BernoulliRV, NormalRV

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ImpossibleRowError
from bayesband.inference.particles.population import Population
from bayesband.inference.particles.tempering import FLOOR, REFRESH
from bayesband.inference.quantiles import SortedDraws
from bayesband.model import ARM, BanditModel
from bayesband.randomness import branch, generator

_REMEMBERED_ROWS = 128
_ASTONISHING = 10
_FEW, _FEW_RECURRING = 6, 100
_ARM_AND_OUTCOME = Struct("qd")


class Positions:
    """What can be worked out once from where the particles are, whatever their weights."""

    def __init__(self, model: BanditModel, points: Array, recurring: Sequence[bytes]) -> None:
        self._model, self._points, self._recurring = model, points, recurring
        self._likelihoods: dict[bytes, tuple[Array, float]] = {}

    @cached_property
    def parameters(self) -> Parameters:
        return self._model.density.constrain(self._points)

    @cached_property
    def rewards(self) -> Array:
        """Shape (particle, arm). Only for a model without contexts."""
        return np.ascontiguousarray(self._model.forward.rewards(self.parameters, self._model.schema.blank(1)))

    @cached_property
    def sorted_rewards(self) -> SortedDraws:
        return SortedDraws(self.rewards)

    @cached_property
    def _normal(self) -> list[Array] | None:
        """The mean and sd by arm and particle, where a row is just an arm and a Normal outcome."""
        model = self._model
        if model.schema.settings or not model.declaration.sole_outcome(NormalRV):
            return None
        arguments = model.forward.likelihood_arguments(self.parameters, model.schema.blank(1))
        return [np.ascontiguousarray(values.T, float) for values in arguments]

    def likelihood(self, key: bytes) -> tuple[Array, float]:
        """For the row with these bytes: each particle's likelihood, up to a factor, and the highest log-likelihood."""
        known = self._likelihoods.get(key)
        if known is None and self._normal is not None:
            arm, outcome = _ARM_AND_OUTCOME.unpack(key)
            return _normal_likelihood(self._normal[0][arm], self._normal[1][arm], outcome)
        if known is None:
            # Rows that recur are worked out together, in one call after each move.
            keys = [key, *(k for k in self._recurring if k not in self._likelihoods)]
            rows = np.frombuffer(b"".join(keys), self._model.schema.dtype)
            logs = np.ascontiguousarray(self._model.density.log_likelihood(self._points, rows).T)
            tops = logs.max(1)
            each = list(zip(np.exp(logs - np.maximum(tops, -1e300)[:, None]), tops.tolist(), strict=True))
            known = each[0]
            if len(self._likelihoods) < _REMEMBERED_ROWS:
                self._likelihoods.update(zip(keys, each, strict=True))
        return known


class Cloud:
    def __init__(self, model: BanditModel, population: Population, seed: np.random.SeedSequence) -> None:
        self._model, self._seed, self._recurring = model, seed, _binary_rows(model)
        self._settled, self.weights, self._recent = population, population.weights.copy(), bytearray()
        self._spare = self.weights.copy()
        """The next weights are written here, so no one else may keep either array."""
        self._settlements = self._astonished = 0
        self._expected = -20.0
        """The highest log-likelihood that any row has had."""
        self.positions = Positions(model, population.points, self._recurring)

    @property
    def population(self) -> Population:
        return self._with(self.weights, b"")

    def fork(self, seed: np.random.SeedSequence | None = None) -> Self:
        twin = copy(self)
        twin._recent, twin._seed = self._recent.copy(), seed or self._seed
        twin.weights, twin._spare = self.weights.copy(), self.weights.copy()
        return twin

    def learn_one(self, key: bytes) -> None:
        """Add the row with these bytes."""
        likelihood, top = self.positions.likelihood(key)
        effective = _reweight(self.weights, likelihood, weights := self._spare)
        if top < self._expected - _ASTONISHING or not effective >= FLOOR:
            self._learn(np.frombuffer(key, self._model.schema.dtype))
            return
        if effective >= REFRESH:
            self.weights, self._spare = weights, self.weights
            self._recent += key
        else:
            self._settle(self._with(weights, key).refresh(self._rng()))
        if top > self._expected:
            self._expected = top

    def knowing(self, rows: Rows) -> Self:
        """A new cloud that also has these rows. A few go in one by one, which is quicker, and more if they recur."""
        twin = self.fork()
        if len(rows) > (_FEW_RECURRING if self._recurring else _FEW):
            twin._learn(rows)
            return twin
        for position, key in enumerate(row_keys(rows)):
            try:
                twin.learn_one(key)
            except ImpossibleRowError:
                raise ImpossibleRowError(position) from None
        return twin

    def _learn(self, rows: Rows) -> None:
        """Rows far less likely than the likeliest so far may belong to another mode. Heavy tails can hide that."""
        tops = self._model.density.log_likelihood(self._settled.points, rows[:: 1 + len(rows) // 64]).max(0)
        astonished = self._astonished + int((tops < self._expected - _ASTONISHING).sum())
        # Outliers astonish too, so the doubt is raised only each time their number doubles.
        doubt = astonished.bit_length() > self._astonished.bit_length()
        self._settle(self.population.learn(rows, self._rng(), doubt))
        self._expected, self._astonished = max(self._expected, tops.max()), astonished

    def _with(self, weights: Array, key: bytes) -> Population:
        rows = np.frombuffer(self._recent + key, self._model.schema.dtype)
        return replace(self._settled, weights=weights.copy(), tally=self._settled.tally.add(rows))

    def _rng(self) -> np.random.Generator:
        """It depends only on the updates that succeeded, so a refused one leaves no trace."""
        return generator(branch(self._seed, self._settlements))

    def _settle(self, population: Population) -> None:
        if population.points is not self._settled.points:
            self.positions = Positions(self._model, population.points, self._recurring)
        self._settled, self.weights, self._recent = population, population.weights.copy(), bytearray()
        self._settlements += 1


def _binary_rows(model: BanditModel) -> list[bytes]:
    """Every row that can occur, where there are just two for each of a few arms."""
    outcome = model.declaration.sole_outcome(BernoulliRV)
    if outcome is None or model.schema.settings or len(model.arms) > _REMEMBERED_ROWS / 2:
        return []
    rows = model.schema.blank((2, len(model.arms)))
    rows[ARM], rows[outcome] = np.arange(len(model.arms)), [[0], [1]]
    return row_keys(rows.ravel())


def row_keys(rows: Rows) -> list[bytes]:
    joined, size = rows.tobytes(), rows.itemsize
    return [joined[start : start + size] for start in range(0, len(joined), size)]


@njit(cache=True, error_model="numpy")
def _normal_likelihood(mean: Array, sd: Array, outcome: float) -> tuple[Array, float]:
    out, highest = np.zeros(len(mean)), 0.0
    for i in range(len(out)):
        if sd[i] > 0 and abs(outcome - mean[i]) < 30 * sd[i]:
            out[i] = np.exp(-(((outcome - mean[i]) / sd[i]) ** 2) / 2) / sd[i]
            highest = max(highest, out[i])
    return out, np.log(highest / np.sqrt(2 * np.pi))


@njit(cache=True, fastmath={"reassoc"}, error_model="numpy", _nrt=False)
def _reweight(weights: Array, likelihood: Array, out: Array) -> float:
    """Fills in the new weights, and returns their effective share."""
    total = squares = 0.0
    for i in range(len(out)):
        out[i] = weights[i] * likelihood[i]
        total += out[i]
    for i in range(len(out)):
        out[i] *= 1 / total
        squares += out[i] ** 2
    return 1 / (squares * len(out))
