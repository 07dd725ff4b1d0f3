"""Engines made of other engines."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bayesband.arrays import Array, Parameters, Rows, join
from bayesband.inference.base import Engine, Inference
from bayesband.inference.gaussian import GaussianEngine
from bayesband.model import TIME, BanditModel
from bayesband.randomness import Stream, branch

_TOLERANCE = 0.15
"""The estimated error, in posterior standard deviations, past which the Gaussian is not used."""
_COSTLY_TOLERANCE = 0.5
"""The same where particles would be a hundred times slower. Reports correct an error of this size themselves."""


class Separately(Engine):
    """One engine for each run. Reports are the first one's."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines, self.model, self.runs = engines, engines[0].model, len(engines)

    def update(self, rows: Rows) -> None:
        for engine, own in zip(self._engines, rows, strict=True):
            engine.update(own[None])

    def select(self, runs: Array) -> Self:
        engines = self._engines
        return type(self)([engines[run].select(np.zeros(1, int)) for run in runs])

    def draw(self, queries: Rows, stream: Stream) -> Array:
        return self._gather(queries, lambda engine, own: engine.draw(own, stream))

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        return self._gather(queries, lambda engine, own: engine.quantiles(own, levels, stream))

    def mean(self, queries: Rows, stream: Stream) -> Array:
        return self._gather(queries, lambda engine, own: engine.mean(own, stream))

    def sample(self, draws: int, stream: Stream) -> Parameters:
        return self._engines[0].sample(draws, stream)

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        return join([engine.sample_each(draws, stream) for engine in self._engines])

    def _gather(self, queries: Rows, ask: Callable[[Engine, Rows], Array]) -> Array:
        answers = [ask(engine, own[None]) for engine, own in zip(self._engines, queries, strict=True)]
        return np.concatenate(answers, axis=-3)


class Guarded(Engine):
    """An approximate Gaussian engine that is checked, with a safer engine behind it.

    After each refit of its sites, if `hands_over`, a failed check passes the rows to the safer engine for good. A
    report whose own check fails is answered by a safer engine made for the purpose.
    """

    UNSAVED = ("_stand_in",)

    def __init__(
        self,
        gaussian: GaussianEngine,
        safer: Callable[[Rows], Inference | None],
        hands_over: bool,
        seed: np.random.SeedSequence,
    ) -> None:
        self.model, self.runs, self._gaussian, self._seed = gaussian.model, gaussian.runs, gaussian, seed
        self._safer, self._hands_over = safer, hands_over
        costly = self.model.contextual and self.model.declaration.size > 40
        self._tolerance = _COSTLY_TOLERANCE if costly else _TOLERANCE
        self._engine: Engine = gaussian
        self._checked = 0
        self._stand_in: Engine | None = None
        self._check()

    @property
    def stage(self) -> str | None:
        """Why it has handed over, if it has."""
        return self.successor.reason if self.successor else None

    @stage.setter
    def stage(self, reason: str | None) -> None:
        if reason is not None:
            self._hand_over(reason)

    def update(self, rows: Rows) -> None:
        self._engine.update(rows)
        self._stand_in = None
        if self._checked != self._gaussian.chain.swept:
            self._check()

    def select(self, runs: Array) -> Self:
        twin = copy(self)
        twin.runs, twin._gaussian, twin._stand_in = len(runs), self._gaussian.select(runs), None
        twin._engine = twin._gaussian if self.successor is None else self._engine.select(runs)
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        return self._engine.draw(queries, stream)

    def draws(self, queries: Rows, count: int, stream: Stream) -> Array:
        return self._engine.draws(queries, count, stream)

    def particles(self, query: Rows) -> tuple[Array, Array] | None:
        return self._engine.particles(query)

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        return self._engine.quantiles(queries, levels, stream)

    def mean(self, queries: Rows, stream: Stream) -> Array:
        return self._engine.mean(queries, stream)

    def sample(self, draws: int, stream: Stream) -> Parameters:
        return self._reporter(None).sample(draws, stream)

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        return self._engine.sample_each(draws, stream)

    def rewards_each(self, queries: Rows, weights: Array, draws: int, stream: Stream) -> Array:
        return self._engine.rewards_each(queries, weights, draws, stream)

    def sample_rewards(self, queries: Rows, draws: int, stream: Stream) -> Array:
        return self._reporter(queries).sample_rewards(queries, draws, stream)

    def diagnose(self) -> dict[str, Any]:
        return self._engine.diagnose()

    def _check(self) -> None:
        chain = self._gaussian.chain
        self._checked = chain.swept
        # The runs of a study share an engine, so they change over together.
        if self._hands_over and np.mean(self._gaussian.error() > self._tolerance) > 0.1:
            self._hand_over(f"after {chain.count:,} rows the posterior was far from Gaussian")

    def _hand_over(self, reason: str) -> None:
        if safer := self._safer(self._gaussian.chain.rows[0]):
            self._engine, self.successor = self._start(safer), replace(safer, reason=reason)

    def _reporter(self, queries: Rows | None) -> Engine:
        if self.successor is not None:
            return self._engine
        if self._gaussian.error(queries if queries is not None and len(queries) == 1 else None)[0] <= self._tolerance:
            return self._gaussian
        rows = self._gaussian.chain.rows[0]
        safer = self._safer(rows if queries is None else np.concatenate([rows, queries]))
        if safer is None:
            return self._gaussian
        if self._stand_in is None or self._stand_in.model.times != safer.model.times:
            self._stand_in = self._start(safer)
        return self._stand_in

    def _start(self, safer: Inference) -> Engine:
        rows = self._gaussian.chain.rows
        engine = safer.start(len(rows), branch(self._seed, rows.shape[1]))
        engine.update(rows)
        return engine


class Extending(Engine):
    """For an engine that covers only a model's declared times. A later time starts one afresh on a longer model."""

    def __init__(
        self, inference: Inference, choose: Callable[[BanditModel], Inference], runs: int, seed: np.random.SeedSequence
    ) -> None:
        self.runs, self._choose, self._seed = runs, choose, seed
        self.model, self._engine = inference.model, inference.start(runs, seed)
        self._rows = [self.model.schema.blank((runs, 0))]
        self._longer: Inference | None = None

    @property
    def successor(self) -> Inference | None:  # type: ignore[override]
        return self._engine.successor or self._longer

    @property
    def stage(self) -> int:
        """The times that it covers."""
        return self.model.times or 0

    @stage.setter
    def stage(self, times: int) -> None:
        if times > self.stage:
            longer = self._choose(self.model.over_times(times))
            self._adopt(longer.start(self.runs, self._seed), longer)

    def update(self, rows: Rows) -> None:
        reached = self._reach(rows)
        reached[0].update(rows)
        self._adopt(*reached)
        self._rows.append(rows.copy())

    def select(self, runs: Array) -> Self:
        twin = copy(self)
        twin.runs, twin._engine, twin._rows = len(runs), self._engine.select(runs), [rows[runs] for rows in self._rows]
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        return self._adopt(*self._reach(queries)).draw(queries, stream)

    def draws(self, queries: Rows, count: int, stream: Stream) -> Array:
        return self._adopt(*self._reach(queries)).draws(queries, count, stream)

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        return self._adopt(*self._reach(queries)).quantiles(queries, levels, stream)

    def mean(self, queries: Rows, stream: Stream) -> Array:
        return self._adopt(*self._reach(queries)).mean(queries, stream)

    def sample(self, draws: int, stream: Stream) -> Parameters:
        return self._engine.sample(draws, stream)

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        return self._engine.sample_each(draws, stream)

    def rewards_each(self, queries: Rows, weights: Array, draws: int, stream: Stream) -> Array:
        return self._engine.rewards_each(queries, weights, draws, stream)

    def sample_rewards(self, queries: Rows, draws: int, stream: Stream) -> Array:
        return self._reach(queries)[0].sample_rewards(queries, draws, stream)

    def diagnose(self) -> dict[str, Any]:
        return self._engine.diagnose()

    def _reach(self, rows: Rows) -> tuple[Engine, Inference | None]:
        times, needed = self.model.times or 0, int(rows[TIME].max(initial=0)) + 1
        if needed <= times:
            return self._engine, None
        inference = self._choose(self.model.over_times(max(needed, times + times // 4)))
        engine = inference.start(self.runs, branch(self._seed, needed))
        engine.update(np.concatenate(self._rows, axis=1))
        return engine, inference

    def _adopt(self, engine: Engine, inference: Inference | None) -> Engine:
        self._engine, self.model, self._longer = engine, engine.model, inference or self._longer
        return engine
