"""Answers a policy's questions from an engine, with higher always better."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from bayesband.arrays import Array, Rows
from bayesband.inference import Engine
from bayesband.inference.tails import Scaled, Tails
from bayesband.model.schema import for_each_arm
from bayesband.model.signals import Signals
from bayesband.policies.base import Experiment
from bayesband.policies.problem import Problem
from bayesband.randomness import Stream


class EngineBeliefs:
    """Implements `Beliefs`, for the decisions in `queries`."""

    UNSAVED: tuple[str, ...] = ("queries",)
    engine: Engine

    def __init__(self, problem: Problem, stream: Stream) -> None:
        self._problem, self._model, self.sign, self._stream = problem, problem.model, problem.sign, stream
        self.rng, self.dice = stream.rng, problem.dice
        self.step, self.rounds = len(problem.model.history) + 1, 0
        self.queries: Rows = problem.model.schema.blank((problem.runs, 1))
        self.available: Array = np.ones(problem.arms, bool)

    @property
    def shape(self) -> tuple[int, int, int]:
        runs, decisions = self.queries.shape
        return runs, decisions, len(self.available)

    @contextmanager
    def aside(self, stream: Stream) -> Iterator[None]:
        """Answer from another stream for a while, so that a report changes no later decision."""
        own, self._stream = self._stream, stream
        try:
            yield
        finally:
            self._stream = own

    def twin(self, stream: Stream, dice: Array) -> EngineBeliefs:
        """The same beliefs, with other random numbers."""
        twin = object.__new__(EngineBeliefs)
        vars(twin).update(vars(self), _stream=stream, rng=stream.rng, dice=dice)
        return twin

    def draw(self) -> Array:
        return self._signed(self.engine.draw(self.queries, self._stream))

    def draws(self, count: int) -> Array:
        return self._signed(self.engine.draws(self.queries, count, self._stream))

    def quantile(self, level: float) -> Array:
        levels = np.array([level if self.sign > 0 else 1 - level])
        return self._signed(self.engine.quantiles(self._distinct(), levels, self._stream)[0])

    def mean(self) -> Array:
        return self._signed(self.engine.mean(self._distinct(), self._stream))

    def tails(self) -> Tails:
        tails = self.engine.tails(self._distinct(), self._stream)
        return tails if self.sign > 0 else Scaled(tails, -1.0)

    def experiment(self, count: int) -> Experiment:
        queries, arms, each = self._distinct(), np.arange(len(self.available)), self._signals.each
        # An engine that lengthens its model does so when it is asked about a later time.
        self.engine.draw(queries, self._stream)
        parameters, model = self.engine.sample_each(count, self._stream), self.engine.model.covering(queries)
        if model.times != self._model.times:
            each = Signals(model).each
        shape = len(queries), count, len(arms)
        rewards, (means, shown) = [], np.empty((2, *queries.shape, len(arms), count, len(each)))
        for decision in range(queries.shape[1]):
            asked = np.repeat(queries[:, decision], count)
            rewards.append(model.forward.rewards(parameters, model.schema.per_unit(asked)).reshape(shape))
            rows = for_each_arm(asked, arms)
            for field, outcomes in model.forward.outcomes(parameters, asked, self.rng).items():
                rows[field] = outcomes
            for i, signal in enumerate(each):
                drawn = signal.of(rows)
                mean = signal.mean.rewards(parameters, asked) if signal.mean else drawn
                means[:, decision, :, :, i], shown[:, decision, :, :, i] = (x.reshape(shape).mT for x in (mean, drawn))
        noise, means = shown - means, means - means.mean(3, keepdims=True)
        # Half an event keeps a rare outcome that was never drawn from seeming free of noise.
        rare = np.diag([0.5 * model.schema.columns[signal.field].whole for signal in each])
        precision = np.linalg.pinv((means.mT @ means + noise.mT @ noise + rare) / count, hermitian=True)
        return Experiment(parameters, np.stack(rewards, axis=1), means, precision)

    @cached_property
    def _signals(self) -> Signals:
        return Signals(self._model)

    def _distinct(self) -> Rows:
        return self.queries if self._model.contextual else self.queries[:, :1]

    def _signed(self, rewards: Array) -> Array:
        return rewards if self.sign > 0 else -rewards
