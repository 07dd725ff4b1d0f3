"""The live bandit: checks what users pass, and keeps their decisions and outcomes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesband.agent import NOTES
from bayesband.arguments import Arguments
from bayesband.arrays import Array, Rows
from bayesband.bandit_reports import Reports
from bayesband.costs import PASS, Costs
from bayesband.counts import COUNTS, MOST_ROWS
from bayesband.direction import Direction
from bayesband.errors import DataError, ModelError, check_count, listing
from bayesband.experiment import Context
from bayesband.files import name_of
from bayesband.frames import as_table, parse_propensities
from bayesband.ledger import Awaited, Decision
from bayesband.model import ARM, BanditModel
from bayesband.model.schema import for_each_arm
from bayesband.policies import Policy
from bayesband.randomness import RandomSeed
from bayesband.stopping import Rule
from bayesband.storage.database import Store
from bayesband.storage.journal import reads, writes
from bayesband.storage.sources import unseen

_new_tuple = tuple.__new__
"""Twice as quick as calling a named tuple's class."""


class Bandit(Reports):
    """Chooses arms and learns from their outcomes, under the posterior of a PyMC model.

    Parameters
    ----------
    model
        A model with a coord "arm", a `pm.Data` named "arm_idx", and a likelihood that observes a `pm.Data`.
        Rows already in its data count as observations. It is copied, never changed.
    policy
        Thompson sampling by default.
    inference
        By default "auto", the first of "conjugate", "gaussian" and "particles" that fits. Also "nuts" and "advi".
    direction
        Whether to "maximize", the default, or "minimize" the expected reward.
    random_seed
        The same seed and the same calls to `choose`, `update` and `observe` give the same decisions.
    particles
        How many the particle engine keeps. By default 8 for each parameter, from 512 to 4,096.
    costs
        A `Costs`: what each play costs, a budget, and whether a round may go unplayed.
    stop
        A rule from `bb.stopping`, which `winner` consults.
    store
        A file to create or resume, which any number of processes can share. It keeps its first seed, and supplies the
        arguments above that are left out.
    replay
        Whether a store that has another model or other arguments should change over to these, keeping its rows.
    propensities
        Whether to work out the probability that each decision had. By default, only with a store.
    """

    def __init__(
        self,
        model: pm.Model,
        policy: Policy | None = None,
        *,
        inference: str | None = None,
        direction: Direction | None = None,
        random_seed: RandomSeed = None,
        particles: int | None = None,
        costs: Costs | None = None,
        stop: Rule | None = None,
        store: Store | None = None,
        replay: bool = False,
        propensities: bool | None = None,
    ) -> None:
        self._arguments = Arguments(BanditModel(model), policy, direction, inference, particles, costs, stop)
        self._has_propensities = store is not None if propensities is None else propensities
        self._keep(store, replay, random_seed)

    def choose(self, context: Context = None, *, time: Any = None, available: Iterable[Any] | None = None) -> Any:
        """Choose an arm for one context, from the `available` arms or from all.

        `time` is a label of the dim "time"; by default, the latest so far. Returns a `Decision`, or None if the
        bandit's costs let it pass and it does.
        """
        with self._lock:  # as `writes` does, without its cost
            if self._journal and not self._journal.is_inside:
                return self._journal.run(True, lambda: Bandit.choose(self, context, time=time, available=available))
            ledger, desk, schema = self._ledger, self._desk or self._open_desk(), self.schema
            ledger.at_desk, awaited = None, schema.outcomes
            if schema.settings or context is not None or time is not None:
                awaited = schema.fill_query(desk.rows, context, time, ledger.now)
            self._latest.choose(desk, mask := None if available is None else schema.parse_arms(available))
            if (arm := desk.arms.item()) != PASS:
                key = ledger.file_new(awaited, desk.chances.item() if self._has_propensities else nan)
                ledger.at_desk = _new_tuple(Decision, (key, self.arms[arm]))
            if self._journal:
                self._log_choices(ledger.desk[0], ledger.desk_notes[0], awaited, mask, 1)
            return ledger.at_desk

    @writes
    def choose_distinct(
        self, count: int, context: Context = None, *, time: Any = None, available: Iterable[Any] | None = None
    ) -> list[Decision]:
        """Choose `count` different arms to play together in one round."""
        mask = None if available is None else self.schema.parse_arms(available)
        check_count("count", count, most=len(self.arms) if mask is None else int(mask.sum()))
        query = self.schema.blank(1)
        awaited = self.schema.fill_query(query, context, time, self._ledger.now)
        return [decision for decision in self._choose(np.repeat(query, count), awaited, mask, int(count)) if decision]

    @writes
    def choose_batch(self, contexts: Any, *, time: Any = None, available: Iterable[Any] | None = None) -> list[Any]:
        """Make independent decisions from the current posterior: a number of them, or one for each table row.

        A round that the bandit's costs leave unplayed is None.
        """
        if np.isscalar(contexts) and not (isinstance(contexts, str) and Path(contexts).suffix):
            check_count("The number of decisions", contexts, least=0, most=MOST_ROWS)
            contexts = pd.DataFrame(index=pd.RangeIndex(contexts))
        table = as_table(contexts, self.schema.layout(self.schema.settings))
        queries, awaited = self.schema.parse_queries(table, time, self._ledger.now)
        return self._choose(queries, awaited, None if available is None else self.schema.parse_arms(available), 1)

    @writes
    def update_all(self, decision: Decision | int, outcomes: Mapping[Any, Any]) -> None:
        """Learn what every arm gave in a decision's round, by label. The other arms become observed rows."""
        ledger, schema = self._ledger, self.schema
        key, first = ledger.fetch(decision), ledger.size
        given = {schema.arm.parse_one(label): outcome for label, outcome in dict(outcomes).items()}
        if missing := [label for arm, label in enumerate(self.arms) if arm not in given]:
            raise DataError(f"update_all needs an outcome for every arm. There is none for {listing(missing)}.")
        rows = for_each_arm(ledger.desk[0, 0], np.arange(len(self.arms)))
        for arm, outcome in given.items():
            self._fill(rows[arm : arm + 1], outcome, None, ledger.awaited() or schema.outcomes)
        if not ledger.awaited():
            if not np.array_equal(np.sort(ledger.round_of(key), order=ARM), rows):
                raise DataError(f"Decision {key} already has other outcomes, or only its own.")
            return
        if ledger.shares_its_round(key):
            raise DataError(f"Decision {key} was played with others. Give each of them its own outcome with update.")
        with self._model.explaining(rows, "Arm {!r}", self.arms):
            filed = self._add_round(key, rows, False)
        self._log("update_all", [key, *range(first, ledger.size)], filed, schema.columns.values())

    @writes
    def observe(self, table: Any, *, source: str | None = None) -> int:
        """Learn from a table or a file of rows that this bandit did not choose, and return how many were new.

        The columns are "arm", "time" if the model has one, and each data name, with `x[label]` for the entries of
        a vector. With "trials" or "count", a row stands for many. One bad row refuses them all. Rows that a `source`
        has already given are skipped; a file's name is its source.
        """
        schema = self.schema
        given = as_table(table, schema.layout() | COUNTS | {"propensity": float, "id": float})
        table, origins, source = *self._model.expanded(given), name_of(table) if source is None else source
        rows, _ = schema.parse_table(table, schema.columns.values(), schema.columns.values())
        order = np.argsort(origins, kind="stable")
        known, noted = unseen(
            self._ledger.sources, source, len(given), lambda n: self._digest(rows[order[origins[order] < n]])
        )
        if known:
            table, rows = table[origins >= known], rows[origins >= known]
        if not len(rows):
            return 0
        propensities = parse_propensities(table)
        self._refuse_own_rows(table, rows)
        self._check_size(len(rows))
        with self._model.explaining(rows, "Row {}", table.index):
            self._add_observed(rows, propensities, False)
        self._ledger.sources |= noted
        if self._journal:
            stated = None if np.isnan(propensities).all() else propensities
            cells = self._new_cells(self._ledger.size - len(rows), rows, (), stated)
            self._journal.add("observe", {"rows": cells} | ({"source": noted} if noted else {}))
        return len(rows)

    @writes
    def add_arm(
        self,
        label: Any,
        constants: Mapping[str, Any] | None = None,
        *,
        model: pm.Model | None = None,
        cost: float | None = None,
    ) -> None:
        """Add an arm, keeping all rows and pending decisions.

        `constants` gives its entry of each `pm.Data` with the dim "arm". If the model has other numbers for each
        arm, pass a whole `model` whose arms end with the new one. `cost` is its entry of the bandit's costs.
        """
        larger = self._model.with_arm(label, constants or {}) if model is None else BanditModel(model)
        if larger.arms != (*self.arms, label) or larger.schema.dtype != self.schema.dtype:
            raise ModelError(f"The new model must have the same data, and the arms {listing((*self.arms, label))}.")
        costs = self._strategy.costs
        if cost is not None and costs is None:
            raise DataError("This bandit has no costs. Leave cost= out.")
        strategy = replace(self._strategy, costs=costs and costs.with_arm(larger.arms, cost))
        self._grow(larger, strategy, None if model else constants or {}, cost)

    @reads
    def winner(self) -> Any:
        """The arm that the stopping rule picks, or None while the rule is not met."""
        agent = self._agent
        with agent.aside(self._reports):
            stop, scores = agent.verdict()
        return self.arms[scores.argmax()] if stop[0] else None

    def _refuse_own_rows(self, table: pd.DataFrame, rows: Rows) -> None:
        """A few ids can match by chance, which matters only if they are pending."""
        keys = pd.to_numeric(table["id"], errors="coerce").to_numpy(float) if "id" in table else np.zeros(0)
        if (inside := (keys >= 0) & (keys < self._ledger.size) & (keys % 1 == 0)).any():
            own = self._ledger.pick(keys[inside].astype(int))
            if (own["row"][ARM] == rows[ARM][inside]).all() and (len(own) > 5 or own["stage"].any()):
                raise DataError(
                    "The table's ids and arms are those of this bandit's own rows. For their outcomes, use "
                    'update_batch (update --file). If they are other rows, drop the column "id".'
                )

    def _choose(self, queries: Rows, awaited: Awaited, available: Array | None, plays: int) -> list[Decision | None]:
        if not len(queries):
            return []
        self._check_size(len(queries))
        keys, notes = count(self._ledger.size), np.empty(len(queries), NOTES)
        self._agent.choose(self._agent.view(queries[None], notes[None]), available, plays)
        played = queries[ARM] != PASS
        propensities = notes["chance"][played] if self._has_propensities else nan
        self._ledger.extend(queries[played], notes[played], propensities, awaited)
        self._log_choices(queries, notes, awaited, available, plays)
        return [None if arm == PASS else Decision(next(keys), self.arms[arm]) for arm in queries[ARM].tolist()]
