"""Keeps a live bandit's agent, and the posterior behind its reports, in step with its ledger."""

from typing import Any

import numpy as np

from bayesband.agent import Agent, Strategy, impossible_history
from bayesband.arrays import Array, Rows
from bayesband.errors import DataError, ImpossibleRowError
from bayesband.inference import Engine, choose_inference
from bayesband.inference.support import Support
from bayesband.ledger import Ledger
from bayesband.model import BanditModel
from bayesband.policies import Plays
from bayesband.randomness import branch


class Live:
    """The rows are the truth: everything else can be rebuilt from them."""

    _latest: Agent
    _is_torn: bool
    """Whether an update was cut short, so that the latest agent cannot be trusted."""
    _desk: Plays | None
    """The ledger's desk as the latest agent views it. While there is one, that agent is not torn."""
    _strategy: Strategy
    _reporter: Engine | None
    _unreported: list[Rows]

    def __init__(
        self, model: BanditModel, strategy: Strategy, requested: tuple[str, int | None], seed: np.random.SeedSequence
    ) -> None:
        self._requested, self._seed = requested, seed
        self._start(model, strategy)
        self._ledger = Ledger(model.schema, model.history)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_desk": None}

    @property
    def _agent(self) -> Agent:
        if self._is_torn:
            self._restart(self._model, self._strategy)
        return self._latest

    def _open_desk(self) -> Plays:
        self._desk = self._agent.view(self._ledger.desk, self._ledger.desk_notes)
        return self._desk

    @property
    def _engine(self) -> Engine:
        """The posterior given every row. If the policy keeps none, it is brought up to date only for reports."""
        if self._agent.is_faithful:
            return self._agent.engine
        engine, rows = self._reporter, self._unreported
        self._reporter, self._unreported = None, []
        if engine is None:
            engine = self._inference.without_history().start(1, branch(self._seed, 1))
            rows = [self._ledger.completed()[None]]
        if sum(some.size for some in rows):
            engine.update(np.concatenate(rows, axis=1))
        self._reporter = engine
        return engine

    def _start(self, model: BanditModel, strategy: Strategy, notes: Array | None = None) -> None:
        inference = choose_inference(model, *self._requested)
        seed, support = branch(self._seed, len(model.arms), len(model.history)), Support(inference)
        agent = Agent(inference, strategy, 1, seed, notes=notes, supported=True)
        if len(model.history) and not agent.is_faithful:
            try:
                support.check(model.history[None])
            except ImpossibleRowError as error:
                raise impossible_history(model, error) from None
        if notes is not None:
            agent.resume(self._latest)
        self._latest, self._is_torn, self._desk = agent, False, None
        self._inference, self._model, self._schema, self.arms = inference, model, model.schema, model.arms
        self._strategy, self._support, self._reporter, self._unreported = strategy, support, None, []

    def _restart(self, model: BanditModel, strategy: Strategy) -> None:
        self._start(model.with_history(self._ledger.completed()), strategy, self._ledger.completed("notes"))
        self._ledger.schema = self._schema

    def _learn(self, plays: Plays) -> None:
        """For the latest agent's view of at least one row. If it fails, nothing is learned."""
        agent = self._latest
        if not agent.is_faithful:
            self._support.check(plays.rows)
        if agent.must_prepare:
            agent.prepare(plays)
        memory = None
        try:
            for memory in agent.memories:
                memory.learn(plays)
        except BaseException as error:
            # An engine refuses rows whole, and it is the first memory.
            if not (isinstance(error, DataError) and agent.is_faithful and memory is agent.memories[0]):
                self._is_torn, self._desk = True, None
            raise
        if self._reporter is not None:
            self._unreported.append(plays.rows.copy())
