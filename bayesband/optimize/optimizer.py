"""The live optimiser: checks what users pass, keeps their evaluations, and reports on the function."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.direction import Direction, sign_of
from bayesband.display import Part, Shown
from bayesband.errors import DataError, check_count, check_number, in_row, listing
from bayesband.files import name_of
from bayesband.optimize.keeping import KeptSearch
from bayesband.optimize.methods.choice import METHODS
from bayesband.optimize.record import Evaluation, Limits, Record, Suggestion
from bayesband.optimize.space import Dimension, Space
from bayesband.optimize.task import Task
from bayesband.randomness import RandomSeed, branch, generator, seed_sequence
from bayesband.storage.database import Store
from bayesband.storage.export import with_since
from bayesband.storage.journal import moment_before, reads, writes
from bayesband.storage.sources import unseen

if TYPE_CHECKING:
    import torch
    import xarray as xr
    from matplotlib.axes import Axes

    from bayesband.optimize.acquisition import Acquisition
    from bayesband.optimize.surrogate import GP


class Best(NamedTuple):
    id: int
    params: dict[str, Any]
    value: float
    """As it was observed or, if the values are noisy, as the method estimates it."""


class Optimizer(KeptSearch, Shown):
    """Suggests where to evaluate a function next.

    Parameters
    ----------
    space
        A `Float`, `Int` or `Choice` for each input, by name.
    direction
        Whether to "minimize" or "maximize" the value.
    noise
        The standard deviation of a value. None learns it, and 0 says that the function is deterministic.
    method
        "gp", a Gaussian process, for costly and smooth functions; "forest" for rough ones and conditional spaces;
        "direct" for cheap, deterministic ones; "hoo", "bast", "zooming" or "grid" for cheap, noisy ones.
    budget
        How many evaluations there will be, if known. The last four methods size themselves by it.
    lipschitz
        For those four, the steepest slope, for a step in all inputs at once, with each one's range as its unit.
        None estimates it.
    acquisition
        For "gp": "ei", "pi", "ucb", "thompson" or "variance", or an `Acquisition`.
    gp
        A `GP` with another kernel, mean or likelihood.
    constraints
        Functions that take the inputs as keywords, and return whether they are allowed.
    limits
        For each further outcome that is measured, by name, the (low, high) in which it must lie.
    initial
        How many evaluations are spread evenly before the model is used. By default from 5 to 30.
    device
        Where torch works, such as "cuda".
    random_seed
        The same seed and the same calls to `ask`, `tell` and `observe` give the same suggestions.
    store, replay
        As for `Bandit`. Give the same arguments each time that a store is opened.
    """

    def __init__(
        self,
        space: Mapping[str, Dimension],
        *,
        direction: Direction = "minimize",
        noise: float | None = None,
        method: str = "gp",
        budget: int | None = None,
        lipschitz: float | None = None,
        acquisition: str | Acquisition = "ei",
        gp: GP | None = None,
        constraints: Callable[..., bool] | Sequence[Callable[..., bool]] = (),
        limits: Limits | None = None,
        initial: int | None = None,
        device: str | torch.device = "cpu",
        random_seed: RandomSeed = None,
        store: Store | None = None,
        replay: bool = False,
    ) -> None:
        if method not in METHODS:
            raise ValueError(f"method must be one of {listing(METHODS)}, not {method!r}.")
        if (lipschitz is not None and method == "gp") or (acquisition != "ei" and method != "gp"):
            raise ValueError(f'method="{method}" has no use for {"lipschitz" if method == "gp" else "acquisition"}.')
        if lipschitz is not None:
            check_number("lipschitz", lipschitz, 1e-300)
        if budget is not None:
            check_count("budget", budget, most=10**9)
        self.direction, self._sign, self.method = direction, sign_of(direction), method
        self.noise = None if noise is None else check_number("noise", noise, 0)
        self._space = Space(space)
        record = Record(self._space, limits or {}, [constraints] if callable(constraints) else list(constraints))
        inputs = len(self._space.varying)
        initial = max(5, min(2 * inputs + 1, 10 + inputs // 5, 30)) if initial is None else initial
        check_count("initial", initial, least=2, most=10**6)
        self._task = Task(
            record, self._sign, self.noise, initial, budget, lipschitz, seed := seed_sequence(random_seed)
        )
        self._gp_options = acquisition, gp, device
        self._keep(store, replay, seed)

    @writes
    def ask(self) -> Suggestion:
        """The next inputs to evaluate. Suggestions that are still pending are taken into account."""
        key = self._record.add_pending(params := self._suggest(), time.time())
        self._log("ask", [key])
        return Suggestion(key, dict(params))

    @writes
    def ask_batch(self, count: int) -> list[Suggestion]:
        """Suggestions to evaluate side by side. If the space has fewer left, there are none."""
        check_count("count", count, least=0, most=10**4)
        known = len(self._record.evaluations)
        try:
            return [self.ask() for _ in range(count)]
        except BaseException:
            self._record.withdraw(len(self._record.evaluations) - known)
            self._start_method()
            raise

    @writes
    def tell(self, suggestion: Suggestion | int, value: Any) -> None:
        """Record a suggestion's result, in any order. Repeating it does nothing; to change it, see `correct`.

        With `limits`, the result is a dict of "value" and each outcome. NaN, None or an exception is a failure.
        """
        key = self._record.find(suggestion)
        old = self._record.evaluations[key]
        new = self._record.evaluation(old.params, value, old.point)
        if old.results is None:
            self._record.complete(key, new)
            self._log("tell", [key])
        elif not np.array_equal(old.results, new.results or (), equal_nan=True):
            raise DataError(
                f"Suggestion {key} already has the value {old.results[0]}. Add a repeat with observe, or use correct."
            )

    @writes
    def correct(self, suggestion: Suggestion | int, value: Any, *, note: str = "") -> None:
        """Replace a result. A store keeps the old one, and the `note`."""
        key = self._record.find(suggestion)
        if (old := self._record.evaluations[key]).results is None:
            raise DataError(f"Suggestion {key} has no result to correct yet. Use tell.")
        self._record.complete(key, self._record.evaluation(old.params, value, old.point))
        self._rebuild()
        self._log("correct", [key], note=str(note))

    @reads
    def suggestion(self, key: int) -> Suggestion:
        """The one with this id."""
        return Suggestion(key, dict(self._record.evaluations[self._record.find(key)].params))

    @reads
    def pending(self) -> pd.DataFrame:
        """The suggestions without a result, with the time in UTC `since` which each has waited."""
        table = self.history().query("status == 'pending'")[["id", *self._space.dimensions]].reset_index(drop=True)
        return with_since(table, [self._record.evaluations[key].asked_at for key in table["id"]])

    @writes
    def expire(self, value: Any, *, older_than: timedelta | str) -> list[int]:
        """Give this result, or None for a failure, to each suggestion that is older than a timedelta, or "7d".

        Returns their ids.
        """
        record, latest = self._record, moment_before(older_than)
        waiting = {key: e for key, e in enumerate(record.evaluations) if e.results is None and e.asked_at <= latest}
        for key, evaluation in {key: record.evaluation(e.params, value, e.point) for key, e in waiting.items()}.items():
            record.complete(key, evaluation)
        self._log("expire", list(waiting))
        return list(waiting)

    @writes
    def observe(self, params: Any, value: Any = ..., *, source: str | None = None) -> None:
        """Learn from inputs that were not suggested, and their result; or from a table of them, as `history` gives.

        One bad row refuses them all. Other columns are ignored. `source` is as for `Bandit.observe`.
        """
        record, source = self._record, name_of(params) if source is None else source
        evaluations = self._read(params) if value is ... else [record.evaluation(self._space.parse(params), value)]
        known, noted = unseen(self._sources, source, len(evaluations), lambda count: self._digest(evaluations[:count]))
        self._sources |= noted
        self._log("observe", [record.add(new) for new in evaluations[known:]], **{"source": noted} if noted else {})

    @property
    @reads
    def best(self) -> Best:
        """The best evaluation within the limits. Under noise the method's model judges, not the luckiest value."""
        data = self._task.told()
        if not data.feasible.any():
            errors = [e.error for e in self._record.evaluations if e.error]
            why = "is within the limits and constraints" if len(data.ids) else "has succeeded"
            raise DataError(f"No evaluation {why} yet." + (f" The last failure: {errors[-1]}" if errors else ""))
        luckiest = int(np.where(data.feasible, data.values, np.inf).argmin())
        position, value = self._method.judge(data) or (luckiest, data.values[luckiest])
        key = int(data.ids[position])
        return Best(key, dict(self._record.evaluations[key].params), float(-self._sign * value))

    @reads
    def history(self) -> pd.DataFrame:
        """A row for each evaluation: its id, inputs, value, outcomes, status and any error."""
        return self._record.to_table()

    @reads
    def predict(self, params: Any, *, ci_prob: float = 0.89) -> pd.DataFrame:
        """The function's posterior median and central interval, without noise, for a dict or a table of inputs."""
        table = self._space.as_inputs(params)
        return self._gp.belief().predict(self._points(table), ci_prob).set_axis(table.index)

    @reads
    def posterior(self, params: Any = None, draws: int = 1000) -> xr.DataTree:
        """For ArviZ: joint draws of the function at the evaluated points, and at a table of other `params`."""
        check_count("draws", draws, most=10**6)
        others = None if params is None else self._points(self._space.as_inputs(params))
        return self._gp.belief().posterior(others, draws, generator(branch(self._task.seed, 2)))

    @reads
    def loo(self) -> pd.DataFrame:
        """By id: each value, its prediction from all the others, and its place in that as `z` and `pit`."""
        return self._gp.belief().leave_one_out()

    @reads
    def diagnose(self) -> pd.Series:
        """The fitted model, and how well its leave-one-out intervals cover."""
        return self._gp.belief().diagnose()

    @reads
    def plot(self, *names: str, ax: Any = None) -> Any:
        """The posterior and the acquisition over one or two inputs, with any others at their best values.

        With no names and over two inputs, a slice along each. It takes and returns an array of axes. Other methods
        than "gp" show the density of their evaluations in place of an acquisition.
        """
        from bayesband.reporting import optimizer_plots

        optimizer_plots.check_names(self._space, names)
        belief = self._gp.belief()
        return optimizer_plots.plot_posterior(
            belief, self._center(names), names, belief.acquisition if self.method == "gp" else None, ax
        )

    @reads
    def plot_convergence(self, *, ax: Axes | None = None) -> Axes:
        """Each value, and the best so far."""
        from bayesband.reporting import optimizer_plots

        return optimizer_plots.plot_convergence(self.history(), self._sign, ax)

    @reads
    def _parts(self) -> list[Part]:
        counts = self.history().status.value_counts()
        noise = "learned" if self.noise is None else self.noise or "none"
        lines = {
            "space": str(self._space),
            "evaluations": ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "none",
            "search": f"{self._method}, to {self.direction} the value; noise: {noise}",
            "best": f"{self.best.value:.6g} at {self.best.params}" if "done" in counts else "",
        }
        return ["Optimizer", list(lines.items())]

    def _read(self, given: Any) -> list[Evaluation]:
        states = {"status": ("pending", "failed"), "state": ("pending",)}
        table = self._space.as_inputs(given, dict.fromkeys(self._record.names, float) | states)
        table = table[~table.reindex(columns=list(states)).isin(["pending"]).any(axis=1)]
        evaluations, rows = [], zip(table.index, self._space.parse_rows(table), table.to_dict("records"), strict=True)
        for label, inputs, row in rows:
            with in_row(label):
                evaluations.append(self._record.from_row(inputs, row))
        return evaluations

    def _center(self, names: Sequence[str]) -> dict[str, Any]:
        """The best params or, if some of these inputs do not exist there, the best at which they all do."""
        record = self._record
        if self._task.told().feasible.any() and (best := self.best.params).keys() >= set(names):
            return best
        having = [evaluation for evaluation in record.evaluations if evaluation.params.keys() >= set(names)]
        if not having:
            raise ValueError(f"No evaluation has had {listing(names)} together, so there is nothing to plot.")
        return min(having, key=lambda evaluation: record.loss(evaluation, self._sign)).params

    def _points(self, table: pd.DataFrame) -> Array:
        return self._space.encode(self._space.parse_rows(table))
