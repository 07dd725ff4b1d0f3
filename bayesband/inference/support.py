"""Refuses rows that the model makes impossible, for a bandit whose policy does not pass them to an engine."""

from functools import cached_property

import numpy as np
from pytensor.scalar import Sigmoid
from pytensor.tensor.random.basic import BernoulliRV, NormalRV

from bayesband.arrays import Array, Rows
from bayesband.errors import ImpossibleRowError
from bayesband.inference.base import Engine, Inference
from bayesband.model import TIME, BanditModel
from bayesband.model.affine import is_affine
from bayesband.model.graphs import simplify

_REMEMBERED = 10_000


class Support:
    """For a model without rows of its own."""

    def __init__(self, inference: Inference) -> None:
        self._inference, self._model = inference, inference.model
        self._passed: set[bytes] = set()

    def check(self, rows: Rows) -> None:
        """For rows of shape (1, row). Raises `ImpossibleRowError`."""
        if (key := rows.tobytes() if rows.size == 1 else None) in self._passed:
            return
        if self._outcomes_alone is not None:
            field, values = self._outcomes_alone
            if values is None or (rows.size == 1 and rows[field].item() in values):
                return
        if self._inference.name == "conjugate":
            self._conjugate.update(rows)
        elif len(doubtful := self._doubtful(rows[0])):
            try:
                self._start().update(rows[:, doubtful])
            except ImpossibleRowError as error:
                raise ImpossibleRowError(int(doubtful[error.row])) from None
        if key and len(self._passed) < _REMEMBERED:
            self._passed.add(key)

    def _doubtful(self, rows: Rows) -> Array:
        """The positions of the rows that a few arbitrary parameter values cannot explain."""
        if self._model.times:
            rows = rows.copy()
            rows[TIME] = np.minimum(rows[TIME], self._model.times - 1)
        return np.flatnonzero(~(self._model.density.log_likelihood(self._points, rows) > -np.inf).any(0))

    @cached_property
    def _outcomes_alone(self) -> tuple[str, tuple[int, ...] | None] | None:
        return _outcomes_alone(self._model)

    @cached_property
    def _points(self) -> Array:
        return np.asfortranarray(np.random.default_rng(0).normal(size=(4, self._model.density.size)))

    @cached_property
    def _conjugate(self) -> Engine:
        """Its own check is the quickest."""
        return self._start()

    def _start(self) -> Engine:
        return self._inference.start(1, np.random.SeedSequence(0))


def _outcomes_alone(model: BanditModel) -> tuple[str, tuple[int, ...] | None] | None:
    """For a linear or logistic regression, where no context can make a row impossible: the outcome and its values."""
    declaration = model.declaration
    binary, normal = declaration.sole_outcome(BernoulliRV), declaration.sole_outcome(NormalRV)
    if declaration.potentials or not (outcome := binary or normal) or not model.schema.contexts:
        return None
    [likelihood], contexts = declaration.observed.values(), [column.field for column in model.schema.contexts]
    predictor, *noise = simplify(likelihood.owner.op.dist_params(likelihood.owner))
    if binary:
        if not isinstance(getattr(predictor.owner and predictor.owner.op, "scalar_op", None), Sigmoid):
            return None
        [predictor] = predictor.owner.inputs
    if set(declaration.data_in(*noise)) & set(contexts) or not is_affine(
        predictor, [declaration.data[c] for c in contexts]
    ):
        return None
    return outcome, (0, 1) if binary else None
