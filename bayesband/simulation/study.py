"""The results of a regret study."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesband.agent import Strategy
from bayesband.arrays import Array, Parameters
from bayesband.display import Part, Shown
from bayesband.errors import listing
from bayesband.reporting.tables import with_errors
from bayesband.simulation import bounds
from bayesband.simulation.runner import Rules
from bayesband.summaries import label_variables

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Study(Shown):
    """What `simulate` returns: regret and other measures, by policy and run."""

    regret: xr.DataArray
    """(policy, run, step): the summed gaps in true expected reward from the benchmark that `measure` names."""
    best_arm_share: xr.DataArray
    """(policy, run): the share of plays that went to a best arm."""
    simple_regret: xr.DataArray
    """(policy, run): the gap of the arm with the policy's best estimate, once every outcome is in."""
    allocation: xr.DataArray
    """(policy, step, arm): the share of plays since the previous step listed, over all runs."""
    allocation_by_rank: xr.DataArray
    """(policy, step, rank): the same by each arm's true rank in its run. The best is 1."""
    truth: xr.Dataset
    """The true values that were drawn for each run."""
    engine: str
    measure: str
    """What regret is measured against."""
    plays: xr.DataArray
    """(policy, run): how many plays were made."""
    error: xr.DataArray
    """(policy, run): 1 if the recommended arm is not a best one, or not within the stopping rule's epsilon of it."""
    stopped: xr.DataArray | None
    """(policy, run): whether the stopping rule was met, if there was one."""
    lower_bounds: xr.DataArray | None
    """(bound, step), for steady Bernoulli or Normal arms with one free play in each round."""
    _gains: xr.DataArray | None
    """(run, arm): what each arm truly earns, where that never changes."""

    @classmethod
    def collect(
        cls, rules: Rules, strategy: Strategy, scores: Mapping[str, Sequence[dict[str, Array]]], truths: Parameters
    ) -> Self:
        model, steps = rules.world.model, rules.checkpoints
        runs = sum(len(score["plays"]) for score in next(iter(scores.values())))
        plays = runs * rules.plays * np.diff(steps, prepend=0)[:, None]
        coords = {
            "policy": list(scores),
            "run": np.arange(runs),
            "step": steps,
            "arm": model.schema.arm.index,
            "rank": np.arange(len(model.arms)) + 1,
        }

        def label(values: Array, *dims: str) -> xr.DataArray:
            return xr.DataArray(values, {dim: coords[dim] for dim in ("policy", *dims)}, ("policy", *dims))

        def joined(field: str) -> Array:
            return np.array([np.concatenate([s[field] for s in chunks]) for chunks in scores.values()])

        def summed(field: str) -> Array:
            each = (np.hstack([s[field] for s in chunks]) for chunks in scores.values())
            counts = [np.bincount(places, values, len(steps) * len(model.arms)) for places, values in each]
            return np.reshape(counts, (len(scores), len(steps), -1))

        floors, likelihood = None, rules.world.likelihood
        gains = np.concatenate([score["final_rewards"] for score in next(iter(scores.values()))])
        if likelihood and rules.world.steady and rules.plays == 1 and not strategy.costs:
            floors = bounds.lower_bounds(likelihood, gains, strategy.sign, steps)
        return cls(
            regret=label(joined("regret"), "run", "step").rename("regret"),
            best_arm_share=label(joined("best_plays") / np.maximum(joined("plays"), 1), "run"),
            simple_regret=label(joined("simple_regret"), "run"),
            allocation=label(summed("plays_by_arm") / plays, "step", "arm"),
            allocation_by_rank=label(summed("plays_by_rank") / plays, "step", "rank"),
            truth=label_variables(rules.world.truth or model, truths, ("run",)),
            engine=str(rules.inference),
            measure=_measure(rules, strategy),
            plays=label(joined("plays"), "run"),
            error=label(joined("error"), "run"),
            stopped=label(joined("stopped"), "run") if strategy.stop else None,
            lower_bounds=None if floors is None else xr.DataArray(floors, {"bound": list(bounds.NAMES), "step": steps}),
            _gains=xr.DataArray(gains, dims=("run", "arm")) if rules.world.steady else None,
        )

    @classmethod
    def join(cls, studies: Iterable[Self]) -> Self:
        """Several studies as one, to compare models as well as policies. They need the same truth and seed."""
        first, *others = studies = list(studies)
        names = pd.Index([name for study in studies for name in study.regret.policy.values])
        if names.has_duplicates:
            raise ValueError(f"Two studies have a policy {names[names.duplicated()][0]!r}. Give each its own name.")
        if not all(map(first._faced_the_same, others)):
            raise ValueError(
                "These studies did not face the same problem. Give each the same truth=, random_seed, runs and horizon."
            )
        by_policy = [name for name, value in vars(first).items() if "policy" in getattr(value, "dims", ())]
        joined = {name: xr.concat([getattr(study, name) for study in studies], "policy") for name in by_policy}
        return replace(first, engine=" / ".join(dict.fromkeys(study.engine for study in studies)), **joined)

    def summary(self, baseline: str | None = None) -> pd.DataFrame:
        """Means over runs at the horizon, each with its standard error.

        `difference` is the regret less that of the `baseline` policy, by default the first. It is taken run by
        run, so its standard error is the paired one.
        """
        final = self.regret.isel(step=-1, drop=True)
        measures = {
            "regret": final,
            "difference": final - final.sel(policy=self._policy(baseline), drop=True),
            "best_arm_share": self.best_arm_share,
            "simple_regret": self.simple_regret,
        }
        if self.stopped is not None:
            measures |= {"plays": self.plays, "stopped": self.stopped.astype(float), "error_rate": self.error}
        elif np.ptp(self.plays.values):
            measures |= {"plays": self.plays}
        columns: dict[str, pd.Series] = {}
        for name, values in measures.items():
            if values.isnull().all():
                continue
            table = values.to_pandas()
            columns |= {name: table.mean(axis=1), f"{name}_se": table.sem(axis=1)}
        return pd.DataFrame(columns)

    def plot(self, *, bounds: bool = False, ax: Axes | None = None) -> Axes:
        """Each policy's mean regret by step, with a 95% band for that mean. `bounds` adds the `lower_bounds`."""
        from bayesband.reporting import plots

        if bounds and self.lower_bounds is None:
            raise ValueError(
                "The lower bounds are for Bernoulli arms, or Normal ones of known noise, whose means do not change, "
                "with one play in each round and no costs."
            )
        return plots.plot_regret(self.regret[..., : self._played], self.lower_bounds if bounds else None, ax)

    def plot_allocation(
        self, policy: str | None = None, *, by: Literal["rank", "arm"] = "rank", ax: Axes | None = None
    ) -> Axes:
        """How one policy, by default the first, shares its plays over time."""
        from bayesband.reporting import plots

        if by not in ("rank", "arm"):
            raise ValueError(f'by must be "rank" or "arm", not {by!r}.')
        shares = self.allocation if by == "arm" else self.allocation_by_rank
        return plots.plot_allocation(shares.sel(policy=self._policy(policy))[: self._played], ax)

    def _parts(self) -> list[Part]:
        size = f"{self.regret.sizes['run']:,} runs of {self.regret.step[-1].item():,} steps"
        facts = [("engine", self.engine), ("regret", f"against {self.measure}")]
        return [f"Study of {size}, with standard errors", facts, with_errors(self.summary())]

    def _faced_the_same(self, other: Self) -> bool:
        def setting(study: Self) -> tuple[object, ...]:
            steps, arms = (study.allocation[dim].values.tolist() for dim in ("step", "arm"))
            return study.measure, study.stopped is None, study.regret.sizes["run"], steps, arms

        if setting(self) != setting(other):
            return False
        if self._gains is None or other._gains is None:
            return self.truth.equals(other.truth)
        return np.allclose(self._gains, other._gains, rtol=1e-9, atol=0)

    @property
    def _played(self) -> int:
        """How many of the recorded steps it takes for every run to stop."""
        if self.stopped is None:
            return self.regret.sizes["step"]
        return int(np.flatnonzero(self.allocation.sum(("policy", "arm"))).max(initial=0)) + 1

    def _policy(self, name: str | None) -> str:
        names: list[str] = self.regret.policy.values.tolist()
        if name is not None and name not in names:
            raise ValueError(f"The study has no policy {name!r}. It has {listing(names)}.")
        return names[0] if name is None else name


def _measure(rules: Rules, strategy: Strategy) -> str:
    costs, arms = strategy.costs, "arm" if rules.plays == 1 else f"{rules.plays} arms"
    if costs and costs.budget is not None:
        return "the best way to spend the budget"
    against = {
        "dynamic": f"the best {arms}" + " at each step" * (not rules.world.steady),
        "static": f"the best fixed {arms} in hindsight",
        "own": getattr(rules.world, "benchmark", ""),
    }[rules.world.regret]
    return against + (", net of costs" + ", or not playing" * costs.optional if costs else "")
