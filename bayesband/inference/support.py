"""Refuses rows that the model makes impossible, for a bandit whose policy does not pass them to an engine."""

from functools import cached_property

import numpy as np

from bayesband.arrays import Array, Rows
from bayesband.errors import ImpossibleRowError
from bayesband.inference.base import Engine, Inference
from bayesband.model import TIME

_REMEMBERED = 10_000


class Support:
    def __init__(self, inference: Inference) -> None:
        self._inference, self._model = inference, inference.model
        self._passed: set[bytes] = set()

    def check(self, rows: Rows) -> None:
        """For rows of shape (1, row). Raises `ImpossibleRowError`."""
        key = rows.tobytes() if rows.size == 1 else b""
        if key in self._passed:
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
    def _points(self) -> Array:
        return np.asfortranarray(np.random.default_rng(0).normal(size=(4, self._model.density.size)))

    @cached_property
    def _conjugate(self) -> Engine:
        """Its own check is the quickest."""
        return self._start()

    def _start(self) -> Engine:
        return self._inference.without_history().start(1, np.random.SeedSequence(0))
