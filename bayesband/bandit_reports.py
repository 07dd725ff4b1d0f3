"""What a live bandit says about its posterior. Nothing here changes a later decision."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesband import checking, summaries
from bayesband.arrays import Array, Rows
from bayesband.beliefs import EngineBeliefs
from bayesband.direction import Direction
from bayesband.display import Part, Shown
from bayesband.errors import check_count, check_probability, listing
from bayesband.experiment import Context
from bayesband.frames import as_table
from bayesband.inference import Inference
from bayesband.live import Live
from bayesband.model import ARM
from bayesband.policies import MinimumVariance, Policy, Problem
from bayesband.policies.information import Quantity
from bayesband.randomness import new_dice
from bayesband.storage import export
from bayesband.storage.journal import reads

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Reports(Live, Shown):
    @property
    def policy(self) -> Policy:
        return self._strategy.policy

    @property
    def direction(self) -> Direction:
        return self._strategy.direction

    @property
    @reads
    def spent(self) -> float:
        """The total cost of the decisions so far."""
        return float(self._agent.purse.spent[0]) if self._agent.purse else 0.0

    @property
    @reads
    def inference(self) -> Inference:
        """The engine now in use: its `name`, whether it is `exact`, and the `reason` for it."""
        engine = self._agent.engine if self._agent.is_faithful else self._reporter
        return (engine and engine.successor) or self._inference

    @reads
    def rank_experiments(self, quantity: Quantity, contexts: Any = None, *, draws: int = 4000) -> pd.DataFrame:
        """How much one more outcome would reduce the variance of `quantity`, for each arm in each of the contexts.

        The most informative comes first. `quantity` is as for `MinimumVariance`.
        """
        table = (
            pd.DataFrame(index=[0])
            if contexts is None
            else as_table(contexts, self.schema.layout(self.schema.settings))
        )
        queries, _ = self.schema.parse_queries(table, None, self._ledger.now)
        problem = Problem(self._inference, self._strategy.sign, 1, new_dice(self._seed))
        player, beliefs = MinimumVariance(quantity, draws).start(problem), EngineBeliefs(problem, self._reports)
        beliefs.engine, beliefs.queries = self._engine.select(np.zeros(1, int)), queries[None]
        ranked = table.merge(self.schema.arm.index.to_frame(index=False), how="cross")
        ranked["variance_reduction"] = np.broadcast_to(player.scores(beliefs), beliefs.shape).ravel()
        return ranked.sort_values("variance_reduction", ascending=False, ignore_index=True)

    @reads
    def expected_rewards(self, context: Context = None, time: Any = None, draws: int = 4000) -> xr.DataArray:
        """Joint posterior draws of each arm's expected reward, with dims (draw, arm)."""
        query = self.schema.parse_query(context, time, self._ledger.now)
        return summaries.label_rewards(self._model, self._average_rewards(query, draws))

    @reads
    def summary(self, context: Context = None, time: Any = None, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """By arm: outcomes seen, the expected reward's mean, sd and central interval, and P(best).

        Where the model needs a context and none is given, rewards are averaged over the contexts seen so far.
        """
        check_probability("ci_prob", ci_prob)
        queries = self._queries(context, time)
        exact = self._engine.marginals(queries[None]) if len(queries) == 1 else None
        if exact is None:
            columns = summaries.from_draws(self._average_rewards(queries), self._strategy.sign, ci_prob)
        else:
            columns = summaries.from_marginals(exact, self._strategy.sign, ci_prob)
        rows = self._ledger.completed()
        checking.warn_of_scale(self._model, rows, columns["mean"])
        counts = np.bincount(rows[ARM], minlength=len(self.arms))
        return pd.DataFrame({"n": counts, **columns}, index=self.schema.arm.index)

    @reads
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

    @reads
    def diagnose(self, against: Literal["nuts"] | None = None) -> pd.Series:
        """The engine, the rows it has seen, and its own measures of accuracy.

        `against="nuts"` also fits the rows afresh, and gives the largest gaps in the rewards that `summary` shows.
        """
        if against not in (None, "nuts"):
            raise ValueError(f'against must be "nuts" or None, not {against!r}.')
        pending = self._ledger.pending
        measures = {"engine": self.inference.name, "exact": self.inference.exact, "rows": self._ledger.size - pending}
        measures |= {"pending": pending} | self._engine.diagnose()
        if against:
            queries, rows = self._queries(None, None), self._ledger.completed()
            ours = self._average_rewards(queries, checking.DRAWS)
            measures |= checking.gap_to_nuts(self._model, rows, queries, ours, self._strategy.sign, self._reports.rng)
        return pd.Series(measures, dtype=object)

    @reads
    def plot(self, context: Context = None, time: Any = None, *, ax: Axes | None = None) -> Axes:
        """The posterior of each arm's expected reward, for the same context as `summary`."""
        from bayesband.reporting import plots

        rewards = self._average_rewards(self._queries(context, time))
        return plots.plot_rewards(summaries.label_rewards(self._model, rewards), ax)

    @reads
    def plot_allocation(self, *, ax: Axes | None = None) -> Axes:
        """Each arm's share of the rows, over time."""
        from bayesband.reporting import plots

        return plots.plot_allocation(summaries.allocation(self._model, self._ledger.rows), ax)

    @reads
    def report(self, path: str | os.PathLike[str], *, title: str = "Bandit") -> None:
        """Write one HTML page: the posterior, each arm's plain mean, the allocation, and a store's corrections."""
        from bayesband.logged import Log
        from bayesband.reporting.bandit_report import render

        schema, rows, means = self.schema, self._ledger.completed(), None
        if len(rows) and not schema.settings and self._model.declaration.reward_is_outcome:
            table = {"arm": schema.arm.labels(rows[ARM]), "reward": rows[schema.outcomes[0].field]}
            means = Log(table, arms=self.arms).arm_means()
        changes = export.changes(self._journal.database) if self._journal else []
        setup = [(name, text) for name, text in self._facts().items() if text and name != "rows"]
        Path(path).write_text(render(self, title, setup, means, changes), encoding="utf-8")

    @reads
    def _parts(self) -> list[Part]:
        return ["Bandit", list(self._facts().items())]

    def _facts(self) -> dict[str, Any]:
        pending, schema = self._ledger.pending, self.schema
        return {
            "arms": listing(self.arms),
            "contexts": listing(column.name for column in schema.settings),
            "rows": f"{self._ledger.size - pending:,} seen, {pending:,} pending",
            "policy": f"{self.policy!r}, to {self.direction} the expected reward",
            "costs": self._strategy.costs and f"{self._strategy.costs!r}, {self.spent:g} spent",
            "stop": self._strategy.stop and repr(self._strategy.stop),
            "engine": str(self.inference),
            "store": self._journal and self._journal.database.name,
        }

    def _queries(self, context: Context, time: Any) -> Rows:
        if context is None and self.schema.required and self._ledger.size:
            return self.schema.typical_queries(self._ledger.rows, time, self._ledger.now)
        return self.schema.parse_query(context, time, self._ledger.now)

    def _average_rewards(self, queries: Rows, draws: int = 4000) -> Array:
        check_count("draws", draws, most=10**7)
        return self._engine.sample_rewards(queries, draws, self._reports)
