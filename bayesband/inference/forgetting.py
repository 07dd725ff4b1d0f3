"""Posteriors in which each run's rows can count for less than one, or for nothing."""

from collections.abc import Callable
from typing import Protocol, cast

import numpy as np

from bayesband.arrays import Array, Rows
from bayesband.inference.base import Engine, Inference
from bayesband.inference.composite import Separately
from bayesband.randomness import branch, generator

_STALE_SHARE = 1 / 8
"""The share of a run's rows that must be due to go before its engine starts afresh without them."""


class Forgetful(Protocol):
    def update(self, rows: Rows, weights: Array | None = None) -> None:
        """`weights` has the shape of `rows`, and lies between 0 and 1."""

    def fade(self, factors: Array) -> None:
        """Multiply the weight of all of each run's rows so far."""


def start_forgetful(inference: Inference, runs: int, seed: np.random.SeedSequence) -> tuple[Engine, Forgetful]:
    """One object under both its interfaces. The model's own rows are left out, for the caller to add."""
    blank = inference.without_history() if len(inference.model.history) else inference
    engine = blank.start(runs, seed) if blank.name == "conjugate" else Thinning(blank, runs, seed)
    return engine, cast(Forgetful, engine)


class Thinning(Separately):
    """For engines that cannot weigh rows. A row is kept with a probability equal to its weight."""

    def __init__(self, inference: Inference, runs: int, seed: np.random.SeedSequence) -> None:
        self.model, self.runs, self._rng = inference.model, runs, generator(branch(seed, 0))
        self._runs = [_Run(inference.start, self.model.history, branch(seed, 1, run)) for run in range(runs)]

    @property
    def _engines(self) -> list[Engine]:  # type: ignore[override]
        return [run.engine() for run in self._runs]

    def update(self, rows: Rows, weights: Array | None = None) -> None:
        lives = (1 if weights is None else weights) / (1 - self._rng.random(rows.shape))
        for run, own, life in zip(self._runs, rows, lives, strict=True):
            run.add(own[life >= 1], life[life >= 1])

    def fade(self, factors: Array) -> None:
        for run, factor in zip(self._runs, factors, strict=True):
            if factor < 1:
                run.fade(factor)


class _Run:
    """A row is due to go once its life falls below one."""

    def __init__(
        self, start: Callable[[int, np.random.SeedSequence], Engine], blank: Rows, seed: np.random.SeedSequence
    ) -> None:
        self._start, self._seed, self._starts = start, seed, 0
        self._rows, self._lives = [blank], [np.zeros(0)]
        self._engine: Engine | None = None

    @property
    def stage(self) -> bool:
        """Whether its engine has started."""
        return self._engine is not None

    @stage.setter
    def stage(self, has_started: bool) -> None:
        if has_started:
            self.engine()

    def engine(self) -> Engine:
        if self._engine is None:
            self._starts += 1
            self._engine = self._start(1, branch(self._seed, self._starts))
            if len(rows := np.concatenate(self._rows)):
                self._engine.update(rows[None])
        return self._engine

    def add(self, rows: Rows, lives: Array) -> None:
        if len(rows):
            if self._engine is not None:
                self._engine.update(rows[None])
            self._rows.append(rows)
            self._lives.append(lives)

    def fade(self, factor: float) -> None:
        self._lives = [lives := factor * np.concatenate(self._lives)]
        if np.count_nonzero(lives < 1) > _STALE_SHARE * len(lives):
            self._rows, self._lives = [np.concatenate(self._rows)[lives >= 1]], [lives[lives >= 1]]
            self._engine = None
