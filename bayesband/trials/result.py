"""Operating characteristics: the simulated trials, as tables, plots and a report."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesband.display import Part, Shown
from bayesband.errors import check_count, listing
from bayesband.reporting.tables import with_errors
from bayesband.trials.characteristics import Cell, average
from bayesband.trials.course import OUTCOMES
from bayesband.trials.interim import Analysis
from bayesband.trials.runner import Example, censor
from bayesband.trials.scenario import Scenario

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bayesband.trials.design import Design

_DRIFT = 0.6


@dataclass(frozen=True, eq=False, repr=False)
class Result(Shown):
    """Tables are indexed by scenario, and by design where several are compared. Each `_se` is a Monte Carlo error."""

    designs: dict[str, Design]
    scenarios: dict[str, Scenario]
    cells: dict[tuple[str, str], Cell]
    runs: int
    seed: np.random.SeedSequence
    simulate: Callable[[Mapping[str, Any]], Result]
    """Runs the same designs under other scenarios, with the same settings and seed."""

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial: its size, how it ended, and each measure that `summary` averages."""
        return self._stack(self._trial_table).reset_index()

    def summary(self) -> pd.DataFrame:
        """By scenario, led by the familywise false-positive rate."""
        return self._stack(lambda cell: pd.DataFrame([average(cell.by_trial())])).droplevel(-1)

    def by_arm(self) -> pd.DataFrame:
        """How each arm fared, its patients, and its estimates' bias and coverage. `superior` is its power."""
        return self._stack(lambda cell: pd.DataFrame(average(cell.by_arm()), cell.world.plan.model.schema.arm.index))

    def by_look(self) -> pd.DataFrame:
        """The share of trials that stop at each look, and why. With `n`, that is the distribution of their size."""

        def table(cell: Cell) -> pd.DataFrame:
            columns = {"n": cell.world.timeline.randomised, **average(cell.by_look())}
            return pd.DataFrame(columns, pd.Index(cell.world.plan.looks, name="look"))

        return self._stack(table)

    def differences(self, baseline: str | None = None) -> pd.DataFrame:
        """Each design's summary less that of `baseline`, by default the first, with paired standard errors."""
        baseline = self._key(None, baseline)[1]
        rows = {}
        for (scenario, design), cell in self.cells.items():
            if design != baseline:
                own, other = cell.by_trial(), self.cells[scenario, baseline].by_trial()
                rows[scenario, design] = average({name: own[name].astype(float) - other[name] for name in own})
        if not rows:
            raise ValueError("There is only one design. trials.compare simulates several.")
        return pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["scenario", "design"]))

    def patients(self, scenario: str | None = None, run: int = 0, *, design: str | None = None) -> pd.DataFrame:
        """The table that one of the first ten trials had at its last look, as `Design.analyze` takes it."""
        cell, example = self._example(scenario, run, design)
        plan, timeline, number = cell.world.plan, cell.world.timeline, len(example.chances) - 1
        rows = censor(plan, timeline, example.rows, number) if plan.censor else example.rows
        table = plan.model.schema.to_table(rows)
        known = timeline.kept[: len(rows)] & (bool(plan.censor) | (np.arange(len(rows)) < plan.looks[number]))
        for header in (header for column in plan.model.schema.outcomes for header in column.headers):
            table[header] = table[header].where(known)
        return table

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """The distribution of the trial's size: the share of trials that have stopped, by patients randomised."""
        from bayesband.reporting import trial_plots

        curves = {
            self.label(*key): (cell.world.timeline.randomised, cell.by_look()["stopped_by"].mean(0))
            for key, cell in self.cells.items()
        }
        return trial_plots.plot_sizes(curves, ax)

    def plot_allocation(
        self, scenario: str | None = None, *, design: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """The mean allocation of the trials that are still running."""
        from bayesband.reporting import trial_plots

        cell = self.cells[self._key(scenario, design)]
        reached = cell.shares[cell.shares.sum(1) > 0]
        shares = reached / reached.sum(1, keepdims=True)
        return trial_plots.plot_shares(shares, cell.world.timeline.stretches, cell.world.plan.model.arms, ax)

    def plot_trial(
        self, scenario: str | None = None, run: int = 0, *, design: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Each arm's chance of beating the control, or of being best, through one of the first ten trials."""
        from bayesband.reporting import trial_plots

        cell, example = self._example(scenario, run, design)
        plan = cell.world.plan
        ylabel = "P(better than the control)" if plan.controlled else "P(best)"
        return trial_plots.plot_chances(np.array(example.chances), plan.looks, plan.model.arms, ylabel, ax)

    def with_nulls(self) -> Result:
        """Adds a null if there is none, and that null under a rising and a falling time trend."""
        nulls = {name: cell.trials["false_positive"].mean() for (name, _), cell in self.cells.items() if cell.is_null}
        if not nulls and (margin := min(design.plan.margin for design in self.designs.values())) < 0:
            raise ValueError(
                "No scenario tests the false-positive rate. "
                f"Add one in which every arm is {-margin:g} worse than the control."
            )
        base = (
            self.scenarios[max(nulls, key=nulls.__getitem__)]
            if nulls
            else replace(next(iter(self.scenarios.values())), null=True)
        )
        added = {} if nulls else {"null": base}
        added |= {"null, drifting up": replace(base, drift=_DRIFT), "null, drifting down": replace(base, drift=-_DRIFT)}
        more = self.simulate({name + " (added)" * (name in self.scenarios): s for name, s in added.items()})
        return replace(self, scenarios=self.scenarios | more.scenarios, cells=self.cells | more.cells)

    def report(self, path: str | Path, *, title: str = "Trial design", analysis: Analysis | None = None) -> Result:
        """Write one self-contained HTML file. It covers the scenarios of `with_nulls`, whose result is returned."""
        from bayesband.reporting import trial_report

        if not Path(path).parent.is_dir():
            raise ValueError(f"There is no folder {Path(path).parent} for the report.")
        whole = self.with_nulls()
        Path(path).write_text(trial_report.render(whole, title, analysis), encoding="utf-8")
        return whole

    def label(self, scenario: str, design: str) -> str:
        return f"{scenario}: {design}" if len(self.designs) > 1 else str(scenario)

    def _parts(self) -> list[Part]:
        table = with_errors(self.summary()).set_axis([self.label(*key) for key in self.cells])
        return [f"{self.runs:,} trials for each scenario, with Monte Carlo standard errors", table.T]

    def _trial_table(self, cell: Cell) -> pd.DataFrame:
        plan, trials, measures = cell.world.plan, cell.trials, cell.by_trial()
        labels = np.fromiter([*plan.model.arms, None], object)
        columns = {
            "n": measures.pop("n"),
            "outcome": np.array(OUTCOMES)[trials["outcome"]],
            "winner": pd.Series(labels[trials["winner"]], dtype=object),
            "look": plan.looks[trials["look"]],
            **({"control": labels[trials["control"]]} if plan.on_success == "promote" else {}),
            **{name: values for name, values in measures.items() if name not in OUTCOMES},
            **{f"n[{arm}]": sizes for arm, sizes in zip(plan.model.arms, trials["sizes"].T, strict=True)},
        }
        return pd.DataFrame(columns).rename_axis("run")

    def _stack(self, table: Callable[[Cell], pd.DataFrame]) -> pd.DataFrame:
        stacked = pd.concat({key: table(cell) for key, cell in self.cells.items()}, names=["scenario", "design"])
        return stacked if len(self.designs) > 1 else stacked.droplevel("design")

    def _key(self, scenario: str | None, design: str | None) -> tuple[str, str]:
        """By default the first of each."""
        for kind, name, names in (("scenario", scenario, self.scenarios), ("design", design, self.designs)):
            if name is not None and name not in names:
                raise ValueError(f"There is no {kind} {name!r}, only {listing(names)}.")
        first = next(iter(self.cells))
        return first[0] if scenario is None else scenario, first[1] if design is None else design

    def _example(self, scenario: str | None, run: int, design: str | None) -> tuple[Cell, Example]:
        cell = self.cells[self._key(scenario, design)]
        check_count("run", run, least=0, most=len(cell.examples) - 1)
        return cell, cell.examples[run]
