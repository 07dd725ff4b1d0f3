"""The live bandit: checks what users pass, keeps their decisions, and reports the posterior."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayesband import checking, summaries
from bayesband.agent import NOTES, Strategy, observed_notes
from bayesband.arrays import Array, Rows
from bayesband.beliefs import EngineBeliefs
from bayesband.costs import PASS, Costs
from bayesband.direction import Direction, sign_of
from bayesband.errors import (
    DataError,
    ImpossibleRowError,
    ModelError,
    check_count,
    check_probability,
    describe,
    listing,
)
from bayesband.frames import as_table
from bayesband.inference import Inference
from bayesband.ledger import Decision
from bayesband.live import Live
from bayesband.model import ARM, BanditModel
from bayesband.model.columns import NUMBERS
from bayesband.model.schema import for_each_arm
from bayesband.policies import MinimumVariance, Policy, Problem, ThompsonSampling
from bayesband.policies.information import Quantity
from bayesband.randomness import RandomSeed, Stream, branch, generator, new_dice, seed_sequence
from bayesband.stopping import Rule

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Context = Mapping[str, Any] | None

_new_tuple = tuple.__new__
"""Twice as quick as calling a named tuple's class."""


class Bandit(Live):
    """Chooses arms and learns from their outcomes, under the posterior of a PyMC model.

    Parameters
    ----------
    model
        A model with a coord "arm", a `pm.Data` named "arm_idx", and a likelihood that observes a `pm.Data`.
        Rows already in its data count as observations. It is copied, never changed.
    policy
        Thompson sampling by default.
    inference
        "auto" takes the first of "conjugate", "gaussian" and "particles" that fits. Also "nuts" and "advi".
    direction
        Whether to "maximize" or "minimize" the expected reward.
    random_seed
        The same seed and the same calls to `choose`, `update` and `observe` give the same decisions.
    particles
        How many the particle engine keeps. By default 8 for each parameter, from 512 to 4,096.
    costs
        A `Costs`: what each play costs, a budget, and whether a round may go unplayed.
    stop
        A rule from `bb.stopping`, which `winner` consults.
    """

    def __init__(
        self,
        model: pm.Model,
        policy: Policy | None = None,
        *,
        inference: str = "auto",
        direction: Direction = "maximize",
        random_seed: RandomSeed = None,
        particles: int | None = None,
        costs: Costs | None = None,
        stop: Rule | None = None,
    ) -> None:
        self.policy = ThompsonSampling() if policy is None else policy
        self.direction, self._sign = direction, sign_of(direction)
        strategy = Strategy(self.policy, self._sign, costs, stop)
        super().__init__(BanditModel(model), strategy, (inference, particles), seed_sequence(random_seed))
        self._reports = Stream(generator(branch(self._seed, 0)))

    @property
    def inference(self) -> Inference:
        """The engine now in use: its `name`, whether it is `exact`, and the `reason` for it."""
        engine = self._agent.engine if self._agent.is_faithful else self._reporter
        return (engine and engine.successor) or self._inference

    @property
    def spent(self) -> float:
        """The total cost of the decisions so far."""
        return float(self._agent.purse.spent[0]) if self._agent.purse else 0.0

    def choose(self, context: Context = None, *, time: Any = None, available: Iterable[Any] | None = None) -> Any:
        """Choose an arm for one context, from the `available` arms or from all.

        `time` is a label of the dim "time"; by default, the latest so far. Returns a `Decision`, or None if the
        bandit's costs let it pass and it does.
        """
        ledger, desk, schema = self._ledger, self._desk or self._open_desk(), self._schema
        ledger.at_desk, awaited = None, schema.outcomes
        if schema.settings or context is not None or time is not None:
            awaited = schema.fill_query(desk.rows, context, time, ledger.now)
        self._latest.choose(desk, None if available is None else schema.parse_arms(available))
        if (arm := desk.arms.item()) == PASS:
            return None
        ledger.at_desk = decision = _new_tuple(Decision, (ledger.file_new(awaited), self.arms[arm]))
        return decision

    def choose_distinct(
        self, count: int, context: Context = None, *, time: Any = None, available: Iterable[Any] | None = None
    ) -> list[Decision]:
        """Choose `count` different arms to play together in one round."""
        mask = None if available is None else self._schema.parse_arms(available)
        check_count("count", count, most=len(self.arms) if mask is None else int(mask.sum()))
        query = self._schema.blank(1)
        awaited = self._schema.fill_query(query, context, time, self._ledger.now)
        return [decision for decision in self._choose(np.repeat(query, count), awaited, mask, count) if decision]

    def choose_batch(self, contexts: Any, *, time: Any = None, available: Iterable[Any] | None = None) -> list[Any]:
        """Make independent decisions from the current posterior: a number of them, or one for each table row.

        A round that the bandit's costs leave unplayed is None.
        """
        ledger = self._ledger
        if np.isscalar(contexts):
            check_count("The number of decisions", contexts, least=0, most=10**8)
            contexts = pd.DataFrame(index=pd.RangeIndex(contexts))
        queries, awaited = self._schema.parse_queries(as_table(contexts), time, ledger.now)
        return self._choose(queries, awaited, None if available is None else self._schema.parse_arms(available), 1)

    def update(self, decision: Decision | int, outcome: Any, *, context: Context = None) -> None:
        """Learn a decision's outcome, in any order and after any delay.

        `outcome` is a value, or a dict by data name. Contexts that are known only now, such as an exposure, go in
        that dict or in `context`. Repeating an update does nothing; changing it is refused.
        """
        ledger, desk = self._ledger, self._desk or self._open_desk()
        key = ledger.size - 1 if ledger.at_desk is decision is not None else ledger.fetch(decision)
        row, ledger.at_desk = desk.rows, None
        if (awaited := ledger.pending.get(key)) is None:
            for name, value in self._schema.parse_outcome(outcome, context, self._schema.outcomes).items():
                if not np.array_equal(row[name][0, 0], value):
                    raise DataError(f"Decision {key} already has {name} = {row[name][0, 0].tolist()}, not {value}.")
            return
        if self._latest.player.sees_all:
            raise DataError(f"{self.policy!r} needs every arm's outcome. Use update_all(decision, {{arm: outcome}}).")
        if type(outcome) in NUMBERS and context is None and len(awaited) == 1:
            ledger.desk_fields[awaited[0].field][0, 0] = awaited[0].parse_one(outcome)
        else:
            for name, value in self._schema.parse_outcome(outcome, context, awaited).items():
                row[name] = value
        try:
            self._learn(desk)
        except ImpossibleRowError:
            raise DataError(f"Decision {key}, {self._model.explain_impossible(row[0])}") from None
        ledger.file_outcome(key)

    def update_all(self, decision: Decision | int, outcomes: Mapping[Any, Any]) -> None:
        """Learn what every arm gave in a decision's round, by label. The other arms become observed rows."""
        ledger, schema = self._ledger, self._schema
        key, row, note = ledger.fetch(decision), ledger.desk, ledger.desk_notes
        awaited = ledger.pending.get(key)
        given = {schema.arm.parse_one(label): outcome for label, outcome in dict(outcomes).items()}
        if missing := [label for arm, label in enumerate(self.arms) if arm not in given]:
            raise DataError(f"update_all needs an outcome for every arm. There is none for {listing(missing)}.")
        rows, played = for_each_arm(row[0], np.arange(len(self.arms))), row[ARM].item()
        for arm, outcome in given.items():
            for name, value in schema.parse_outcome(outcome, None, awaited or schema.outcomes).items():
                rows[name][0, arm] = value
        if awaited is None:
            if not np.array_equal(np.sort(ledger.round_of(key), order=ARM), rows[0]):
                raise DataError(f"Decision {key} already has other outcomes, or only its own.")
            return
        if ledger.shares_its_round(key):
            raise DataError(f"Decision {key} was played with others. Give each of them its own outcome with update.")
        notes = np.repeat(note, len(self.arms), axis=1)
        notes["chance"] = 1
        try:
            self._learn(self._agent.view(rows, notes))
        except ImpossibleRowError as error:
            explanation = self._model.explain_impossible(rows[0, [error.row]])
            raise DataError(f"Arm {self.arms[error.row]!r}, {explanation}") from None
        row[0], note[0] = rows[0, played], notes[0, played]
        ledger.file_outcome(key)
        ledger.extend(np.delete(rows[0], played), notes[0, 1:])

    def observe(self, table: Any) -> None:
        """Learn from rows that this bandit did not choose. One bad row refuses them all.

        The columns are "arm", "time" if the model has one, and each data name, with `x[label]` for the entries of
        a vector. Other columns are ignored.
        """
        table = as_table(table)
        columns = self._schema.columns.values()
        parsed, _ = self._schema.parse_table(table, columns, columns)
        if not len(parsed):
            return
        notes = observed_notes(parsed, self._agent.step)
        try:
            self._learn(self._agent.view(parsed[None], notes[None]))
        except ImpossibleRowError as error:
            explanation = self._model.explain_impossible(parsed[[error.row]])
            raise DataError(f"Row {table.index[error.row]}, {explanation}") from None
        self._ledger.extend(parsed, notes)
        self._agent.step += len(parsed)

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
        if larger.arms != (*self.arms, label) or larger.schema.dtype != self._schema.dtype:
            raise ModelError(f"The new model must have the same data, and the arms {listing((*self.arms, label))}.")
        costs = self._strategy.costs
        if cost is not None and costs is None:
            raise DataError("This bandit has no costs. Leave cost= out.")
        self._restart(larger, replace(self._strategy, costs=costs and costs.with_arm(larger.arms, cost)))

    def winner(self) -> Any:
        """The arm that the stopping rule picks, or None while the rule is not met."""
        agent = self._agent
        with agent.aside(self._reports):
            stop, scores = agent.verdict()
        return self.arms[scores.argmax()] if stop[0] else None

    def rank_experiments(self, quantity: Quantity, contexts: Any = None, *, draws: int = 4000) -> pd.DataFrame:
        """How much one more outcome would reduce the variance of `quantity`, for each arm in each of the contexts.

        The most informative comes first. `quantity` is as for `MinimumVariance`.
        """
        table = pd.DataFrame(index=[0]) if contexts is None else as_table(contexts)
        queries, _ = self._schema.parse_queries(table, None, self._ledger.now)
        problem = Problem(self._inference, self._sign, 1, new_dice(self._seed))
        player, beliefs = MinimumVariance(quantity, draws).start(problem), EngineBeliefs(problem, self._reports)
        beliefs.engine, beliefs.queries = self._engine.select(np.zeros(1, int)), queries[None]
        ranked = table.merge(self._schema.arm.index.to_frame(index=False), how="cross")
        ranked["variance_reduction"] = np.broadcast_to(player.scores(beliefs), beliefs.shape).ravel()
        return ranked.sort_values("variance_reduction", ascending=False, ignore_index=True)

    def expected_rewards(self, context: Context = None, time: Any = None, draws: int = 4000) -> xr.DataArray:
        """Joint posterior draws of each arm's expected reward, with dims (draw, arm)."""
        query = self._schema.parse_query(context, time, self._ledger.now)
        return summaries.label_rewards(self._model, self._average_rewards(query, draws))

    def summary(self, context: Context = None, time: Any = None, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """By arm: outcomes seen, the expected reward's mean, sd and central interval, and P(best).

        Where the model needs a context and none is given, rewards are averaged over the contexts seen so far.
        """
        check_probability("ci_prob", ci_prob)
        queries = self._queries(context, time)
        exact = self._engine.marginals(queries[None]) if len(queries) == 1 else None
        if exact is None:
            columns = summaries.from_draws(self._average_rewards(queries), self._sign, ci_prob)
        else:
            columns = summaries.from_marginals(exact, self._sign, ci_prob)
        counts = np.bincount(self._ledger.completed()[ARM], minlength=len(self.arms))
        return pd.DataFrame({"n": counts, **columns}, index=self._schema.arm.index)

    def posterior(self, draws: int = 4000, *, checks: bool | None = None) -> xr.DataTree:
        """The model's variables as one chain, with the rows seen, for ArviZ.

        `checks` adds the prior, the prior and posterior predictive, and the pointwise log-likelihood. By default
        they are added while draws times rows is at most ten million.
        """
        check_count("draws", draws, most=10**7)
        engine, rows = self._engine, self._ledger.completed()
        model = engine.model.covering(rows)
        parameters = engine.sample(draws, self._reports)
        groups = summaries.posterior_groups(model, parameters, rows, self.inference.name)
        if checks or (checks is None and draws * len(rows) <= 10**7):
            groups |= checking.predictive_groups(model, parameters, rows, self._reports.rng)
        return xr.DataTree.from_dict(groups)

    def diagnose(self, against: Literal["nuts"] | None = None) -> pd.Series:
        """The engine, the rows it has seen, and its own measures of accuracy.

        `against="nuts"` also fits the rows afresh, and gives the largest gaps in the rewards that `summary` shows.
        """
        if against not in (None, "nuts"):
            raise ValueError(f'against must be "nuts" or None, not {against!r}.')
        pending = len(self._ledger.pending)
        measures = {"engine": self.inference.name, "exact": self.inference.exact, "rows": self._ledger.size - pending}
        measures |= {"pending": pending} | self._engine.diagnose()
        if against:
            queries, rows = self._queries(None, None), self._ledger.completed()
            ours = self._average_rewards(queries, checking.DRAWS)
            measures |= checking.gap_to_nuts(self._model, rows, queries, ours, self._sign, self._reports.rng)
        return pd.Series(measures, dtype=object)

    def history(self) -> pd.DataFrame:
        """A row for each decision or observed row, in order. An outcome that is still pending is NaN."""
        return self._ledger.to_table()

    def plot(self, context: Context = None, time: Any = None, *, ax: "Axes | None" = None) -> "Axes":
        """The posterior of each arm's expected reward, for the same context as `summary`."""
        from bayesband.reporting import plots

        rewards = self._average_rewards(self._queries(context, time))
        return plots.plot_rewards(summaries.label_rewards(self._model, rewards), ax)

    def plot_allocation(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each arm's share of the rows, over time."""
        from bayesband.reporting import plots

        return plots.plot_allocation(summaries.allocation(self._model, self._ledger.rows), ax)

    def __repr__(self) -> str:
        pending, schema = len(self._ledger.pending), self._schema
        lines = {
            "arms": listing(self.arms),
            "contexts": listing(column.name for column in schema.settings),
            "rows": f"{self._ledger.size - pending:,} seen, {pending:,} pending",
            "policy": f"{self.policy!r}, to {self.direction} the expected reward",
            "costs": self._strategy.costs and f"{self._strategy.costs!r}, {self.spent:g} spent",
            "stop": self._strategy.stop and repr(self._strategy.stop),
            "engine": str(self.inference),
        }
        return describe("Bandit", lines.items())

    def _choose(self, queries: Rows, awaited: Any, available: Array | None, plays: int) -> list[Decision | None]:
        keys, notes = count(self._ledger.size), np.empty(len(queries), NOTES)
        self._agent.choose(self._agent.view(queries[None], notes[None]), available, plays)
        played = queries[ARM] != PASS
        self._ledger.extend(queries[played], notes[played], awaited)
        return [None if arm == PASS else Decision(next(keys), self.arms[arm]) for arm in queries[ARM].tolist()]

    def _queries(self, context: Context, time: Any) -> Rows:
        if context is None and self._schema.required and self._ledger.size:
            return self._schema.typical_queries(self._ledger.rows, time, self._ledger.now)
        return self._schema.parse_query(context, time, self._ledger.now)

    def _average_rewards(self, queries: Rows, draws: int = 4000) -> Array:
        check_count("draws", draws, most=10**7)
        return self._engine.sample_rewards(queries, draws, self._reports)
