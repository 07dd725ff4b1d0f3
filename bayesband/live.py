"""Keeps a live bandit's agent, and the posterior behind its reports, in step with its ledger and its store."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, cast

import numpy as np

from bayesband.agent import NOTES, Agent, Strategy, impossible_history, observed_notes
from bayesband.arguments import Arguments
from bayesband.arrays import Array, Rows
from bayesband.costs import PASS
from bayesband.errors import DataError, ImpossibleRowError, StoreError
from bayesband.experiment import OWN_ROWS, Experiment
from bayesband.inference import Engine, Inference
from bayesband.inference.support import Support
from bayesband.ledger import Awaited, Ledger
from bayesband.model import ARM, BanditModel
from bayesband.policies import Plays
from bayesband.progress import NOTICE
from bayesband.propensity import RecordingAgent
from bayesband.randomness import Stream, branch, generator
from bayesband.storage.database import Entry
from bayesband.storage.journal import Snapshot
from bayesband.storage.settings import Setup, written
from bayesband.storage.snapshot import freeze, thaw


class Live(Experiment):
    """The rows are the truth: everything else can be rebuilt from them."""

    KIND = "bandit"
    _arguments: Arguments
    _strategy: Strategy
    _inference: Inference
    """For the model without its own rows, which the ledger holds."""
    _latest: Agent
    """It cannot be trusted if it is torn, by an update that was cut short."""
    _desk: Plays | None
    """The ledger's desk as the latest agent views it. While there is one, that agent is not torn."""
    _reporter: Engine | None
    _unreported: list[Rows]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_desk": None}

    @property
    def _agent(self) -> Agent:
        if self._latest.is_torn:
            self._rebuild()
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
            engine, rows = self._inference.start(1, branch(self._seed, 1)), [self._ledger.completed()[None]]
        if sum(some.size for some in rows):
            engine.update(np.concatenate(rows, axis=1))
        self._reporter = engine
        return engine

    def _learn(self, rows: Rows, notes: Array) -> None:
        self._take_in(self._agent.view(rows[None], notes[None]))

    def _learn_outcomes(self, rows: Rows, notes: Array) -> None:
        if self._latest.player.sees_all:
            raise self._needs_all()
        self._learn(rows, notes)

    def _learn_desk(self) -> None:
        if self._latest.player.sees_all:
            raise self._needs_all()
        self._take_in(self._desk or self._open_desk())

    def _needs_all(self) -> DataError:
        policy = self._strategy.policy
        return DataError(f"{policy!r} needs every arm's outcome. Use update_all(decision, {{arm: outcome}}).")

    def _take_in(self, plays: Plays) -> None:
        """For the latest agent's view of at least one row. If it fails, nothing is learned."""
        agent = self._latest
        if not agent.is_faithful:
            self._support.check(plays.rows)
        try:
            agent.learn(plays)
        except BaseException:
            self._desk = None
            raise
        if self._reporter is not None:
            self._unreported.append(plays.rows.copy())

    def _add_observed(self, rows: Rows, propensities: Array, quietly: bool, at: float = 0) -> None:
        notes = observed_notes(rows, self._agent.step)
        notes["chance"] = np.where(np.isnan(propensities), notes["chance"], propensities)
        if not quietly:
            self._learn(rows, notes)
        self._ledger.extend(rows, notes, propensities, at=at)
        self._agent.step += len(rows)

    def _add_round(self, key: int, rows: Rows, quietly: bool, at: float = 0) -> Rows:
        """For the decision at the desk and a row for each arm. Returns the rows with the decision's first."""
        ledger, played = self._ledger, self._ledger.desk[ARM].item()
        notes = np.repeat(ledger.desk_notes[0], len(rows))
        notes["chance"] = 1
        if not quietly:
            self._learn(rows, notes)
        own = rows[ARM] == played
        ledger.desk[0], ledger.desk_notes[0] = rows[own], notes[own]
        ledger.file_outcome(key)
        ledger.extend(rows[~own], notes[~own], np.nan, at=at)
        return np.concatenate([rows[own], rows[~own]])

    def _log_choices(self, rows: Rows, notes: Array, awaited: Awaited, available: Array | None, plays: int) -> None:
        """For rows that have just been filed, and any passes among them."""
        if self._journal is None:
            return
        chances = notes["chance"] if self._has_propensities or self._latest.player.kind == "chances" else None
        data: dict[str, Any] = {"plays": plays} if plays > 1 else {}
        if available is not None:
            data["available"] = [self._codec.arms[arm] for arm in np.flatnonzero(available)]
        if self._latest.purse and (passed := rows[ARM] == PASS).any():
            known = [column for column in self.schema.settings if column not in awaited]
            data["passes"] = self._codec.encode(np.flatnonzero(passed).tolist(), rows[passed], known, "place")
            rows, chances = rows[~passed], None if chances is None else chances[~passed]
        cells = self._new_cells(self._ledger.size - len(rows), rows, awaited, chances)
        self._journal.add("choose", data | {"rows": cells})

    def _grow(self, larger: BanditModel, strategy: Strategy, constants: Any, cost: float | None) -> None:
        """For one more arm. Without `constants`, only the whole model can tell another process about it."""
        inference = self._arguments.inference_for(larger)
        self._install(self._informed(inference, strategy, self._ledger.records()))
        self._strategy, self._inference, self._support = strategy, inference, Support(inference)
        self._use(larger)
        self._ledger.schema, self._arguments.larger[len(larger.arms)] = larger.schema, larger
        if self._journal:
            arm = self._codec.arms[-1]
            added = {
                "arm": arm,
                "constants": written(constants) if arm == self.arms[-1] else None,
                "cost": written(cost),
            }
            self._journal.add_setup(added=added)

    def _configure(self, setups: list[Setup]) -> None:
        model, self._strategy, self._inference = self._arguments.settle(setups)
        self._use(model)
        self._support, self._reports = Support(self._inference), Stream(generator(branch(self._seed, 0)))
        own = self._describe_own_rows() if self._journal else {}
        self._own_rows = {name: rows for name, rows in setups[-1].items() if name == OWN_ROWS} if setups else own
        if own and own != self._own_rows:
            raise StoreError("The model's own rows are not those that the store began with. Add rows with observe.")

    def _describe(self) -> tuple[Setup, str]:
        model, key = self._describe_model()
        arguments, strategy = self._arguments, self._strategy
        setup = model | self._own_rows | arguments.describe(strategy, self._model)
        return setup, key + arguments.key(strategy, self._inference)

    def _clear(self) -> None:
        super()._clear()
        self._install(self._new_agent(self._inference, self._strategy, 0))

    def _begin(self) -> None:
        self._clear()
        if len(rows := self._model.history):
            try:
                self._add_observed(rows, np.full(len(rows), np.nan), False)
            except ImpossibleRowError as error:
                raise impossible_history(self._model, error) from None

    def _is_spoilt(self) -> bool:
        return self._latest.is_torn or cast(RecordingAgent, self._latest).is_choosing

    def _relearn(self, records: Array) -> None:
        self._install(self._informed(self._inference, self._strategy, records))

    def _informed(self, inference: Inference, strategy: Strategy, records: Array) -> Agent:
        """A new agent that knows these records, and carries on the latest one's steps and spending."""
        agent, known = self._new_agent(inference, strategy, len(records)), records[records["stage"] == 0]
        rows = np.ascontiguousarray(known["row"])
        if len(rows):
            if agent.is_faithful:
                agent.engine.update(rows[None])
            else:
                Support(inference).check(rows[None])
            agent.recall(rows, known["notes"])
        agent.resume(self._latest)
        return agent

    def _new_agent(self, inference: Inference, strategy: Strategy, size: int) -> Agent:
        kind = RecordingAgent if self._has_propensities or self._journal else Agent
        with nullcontext() if inference.name == "conjugate" else NOTICE("Preparing the model"):
            agent = kind(inference, strategy, 1, branch(self._seed, len(inference.model.arms), size), supported=True)
        if isinstance(agent, RecordingAgent):
            agent.is_recording = self._has_propensities
        return agent

    def _install(self, agent: Agent) -> None:
        self._latest, self._desk, self._reporter, self._unreported = agent, None, None, []

    def _apply(self, entry: Entry, quietly: bool) -> None:
        cells, schema = entry.data["rows"], self.schema
        if entry.kind == "choose":
            self._choose_again(entry, quietly)
        elif entry.kind == "observe":
            rows, _, propensities = self._new_rows(cells, schema.columns.values())
            self._add_observed(rows, propensities, quietly, entry.at)
            self._ledger.sources |= entry.data.get("source", {})
        elif entry.kind == "update_all":
            rows = np.sort(self._new_rows(cells, schema.columns.values())[0], order=ARM)
            self._add_round(self._ledger.fetch(cells["id"][0]), rows, quietly, entry.at)
        else:
            super()._apply(entry, quietly)

    def _choose_again(self, entry: Entry, quietly: bool) -> None:
        """The agent chooses again, to be left as it then was. Whatever it now picks, the logged arm stands."""
        data, agent, schema = entry.data, self._agent, self.schema
        rows, awaited, chances = self._new_rows(data["rows"], [schema.arm, *schema.required])
        queries, played, plays = rows.copy(), np.ones(len(rows), bool), data.get("plays", 1)
        if passes := data.get("passes"):
            played = np.isin(np.arange(len(rows) + len(passes["place"])), passes["place"], invert=True)
            queries, passed = schema.blank(len(played)), schema.blank(len(passes["place"]))
            self._codec.decode(passes, passed)
            queries[played], queries[~played] = rows, passed
        notes, spent = np.ones(len(queries), NOTES), agent.purse and agent.purse.spent.copy()
        if quietly:
            notes["step"] = agent.step + np.arange(len(queries)) // plays
            agent.advance(len(queries) // plays)
        else:
            available = self._mask(data["available"]) if "available" in data else None
            with cast(RecordingAgent, agent).unrecorded():
                agent.choose(agent.view(queries[None], notes[None]), available, plays)
        if agent.purse and (quietly or not np.array_equal(queries[ARM][played], rows[ARM])):
            agent.purse.spent = spent + agent.purse.prices[rows[ARM]].sum()
        notes = notes[played]
        if "propensity" in data["rows"]:
            notes["chance"] = chances
        self._ledger.extend(rows, notes, chances, awaited, entry.at)

    def _mask(self, arms: list[Any]) -> Array:
        mask = np.zeros(len(self.arms), bool)
        mask[list(map(self._codec.position, arms))] = True
        return mask

    def _founding(self) -> Iterable[tuple[str, dict[str, Any]]]:
        if len(rows := self._model.history):
            yield "observe", {"rows": self._new_cells(0, rows, (), None)}

    def _freeze(self) -> tuple[bytes, Iterable[tuple[int, bytes]]]:
        ledger, pages = self._ledger.freeze()
        return freeze([ledger, self._agent], self._arguments.is_fixed(self._strategy)), pages

    def _thaw(self, snapshot: Snapshot) -> None:
        fresh = self._latest if self._latest.step == 1 else self._new_agent(self._inference, self._strategy, 0)
        ledger, agent = thaw(snapshot.state, [None, fresh])
        self._ledger = Ledger(self.schema)
        self._ledger.thaw(ledger, snapshot.pages)
        self._install(agent)
