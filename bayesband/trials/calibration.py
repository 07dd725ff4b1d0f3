"""Searches for a threshold or a size on one set of simulated patients, and reports the result on another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesband.display import Part, Shown
from bayesband.errors import check_number, check_probability, listing
from bayesband.randomness import branch
from bayesband.reporting.tables import with_error
from bayesband.trials.allocation import Adaptive
from bayesband.trials.result import Result
from bayesband.trials.simulation import Scenarios, Settings, simulate_designs

if TYPE_CHECKING:
    from bayesband.trials.design import Design

_MOST_TRIES = 25
_LARGEST_GROWTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Shown):
    """What `Design.calibrate` and `Design.sample_size` return: the changed design, checked on fresh trials."""

    design: Design
    value: Any
    """The superiority threshold, or the largest number of patients."""
    measure: str
    target: float
    result: Result
    """Fresh trials, which the search never saw."""
    achieved: float
    """The measure in those trials, in the scenario where it is worst."""
    achieved_se: float
    search: pd.DataFrame
    """Each value that was tried, with the measure that it had on the trials of the search."""

    def _parts(self) -> list[Part]:
        value = f"{self.value:.5g}" if isinstance(self.value, float) else self.value
        found = f"{'Size' if self.measure == 'power' else 'Threshold'} {value} for {self.measure} {self.target:g}"
        return [f"{found}. On fresh trials: {with_error(self.achieved, self.achieved_se)}", *self.result._parts()]


def find_threshold(design: Design, nulls: Scenarios, target: float, settings: Settings) -> Calibration:
    rules = design.plan.rules
    moving = [rule for rule in rules if rule.verdict == "superiority" and (rule.thresholds > 0.5).any()]
    if not moving:
        raise ValueError("Calibration needs a Superiority rule with a threshold above 0.5 to start from.")
    if check_number("false_positive", target, 0, 0.5) * settings.runs < 10:
        raise ValueError(f"{settings.runs:,} trials are too few to see a false-positive rate of {target:g}.")
    score = ndtri(np.nanmax(moving[0].thresholds))

    def candidate(x: float) -> tuple[Design, Any]:
        moved = [rule.stricter(x / score) if rule.verdict == "superiority" else rule for rule in rules]
        first = next(new for new, old in zip(moved, rules, strict=True) if old is moving[0])
        return design.replace(rules=moved), getattr(first, "prob", first)

    return _Search(candidate, nulls, "false_positive", target, settings).run(score, 1.0, (0.1, 5.5), 0.002)


def find_size(design: Design, scenarios: Scenarios, target: float, settings: Settings) -> Calibration:
    check_probability("power", target)
    plan = design.plan
    unit = int(np.gcd.reduce([*plan.looks, *plan.joins, *(() if design.periods is None else design.periods)]))
    # Evenly spaced looks stay so, unless that would make the steps in size coarse.
    step = plan.size // unit if plan.size // unit <= plan.size / 20 else 1

    def candidate(x: float) -> tuple[Design, int]:
        size = step * max(1, round(x * x / step))

        def scaled(patients: int) -> int:
            return int(-(-patients * size // plan.size))

        changes: dict[str, Any] = {"looks": [scaled(n) for n in plan.looks]}
        changes["joins"] = {arm: min(scaled(n), size - 1) for arm, n in design.joins.items()}
        changes["periods"] = None if design.periods is None else [scaled(n) for n in design.periods]
        if isinstance(allocation := design.allocation, Adaptive):
            changes["allocation"] = replace(allocation, burn_in=scaled(allocation.burn_in))
        return design.replace(**changes), size

    # Standard scores of power are about linear in the root of the size.
    smallest = plan.size / np.diff([0, *plan.looks]).min() * len(plan.model.arms)
    limits = np.sqrt(min(smallest, plan.size)), np.sqrt(min(_LARGEST_GROWTH * plan.size, 10**6))
    start = np.sqrt(plan.size)
    return _Search(candidate, scenarios, "power", target, settings).run(start, 2.5 / start, limits, 0.001 * start)


def _check_nulls(result: Result) -> None:
    """A design prior may leave the effect open. Values that do so have missed a variable."""
    for (name, _), cell in result.cells.items():
        if result.scenarios[name].truth and cell.is_left_to_chance:
            raise ValueError(
                f"Scenario {name!r} is not a null: each trial draws {listing(cell.world.drawn)}, and in some an arm is "
                "truly better. Give those values too, or use trials.Scenario(values, null=True)."
            )


class _Search:
    """For the least x at which a measure is good enough. Its standard score should improve about linearly with x."""

    def __init__(
        self,
        candidate: Callable[[float], tuple[Design, Any]],
        scenarios: Scenarios,
        measure: str,
        target: float,
        settings: Settings,
    ) -> None:
        self._candidate, self._scenarios, self._settings = candidate, scenarios, settings
        self._measure, self._target, self._sign = measure, target, 1 if measure == "power" else -1
        self._tried: dict[str, tuple[Any, float]] = {}

    def run(self, x: float, slope: float, limits: tuple[float, float], resolution: float) -> Calibration:
        """Secant steps, kept inside the bracket once there is one, until the measure is within half an error."""
        error = np.sqrt(self._target * (1 - self._target) / self._settings.runs)
        low, high = (limits[0], -np.inf), (np.inf, np.inf)
        x = max(x, limits[0])
        for _ in range(_MOST_TRIES):
            rate = self._try(x)
            gap = self._sign * (self._score(rate) - ndtri(self._target))
            low, high = (low, (x, gap)) if gap >= 0 else ((x, gap), high)
            if 0 <= self._sign * (rate - self._target) < error / 2 or high[0] - low[0] < resolution or x == limits[1]:
                break
            if np.isfinite([low[1], high[1]]).all():
                x = low[0] + (high[0] - low[0]) * np.clip(low[1] / (low[1] - high[1]), 0.15, 0.85)
            else:
                x = float(
                    np.clip(
                        x - 1.1 * gap / slope - np.sign(gap or 1) * 10 * resolution, max(limits[0], x / 2), limits[1]
                    )
                )
        if high[0] == np.inf:
            value, rate = list(self._tried.values())[-1]
            raise ValueError(f"No design reaches {self._measure} {self._target:g}. At {value} it is still {rate:.3g}.")
        design, value = self._candidate(high[0])
        if high[0] <= limits[0] + 2 * resolution:
            reason = (
                "Its looks are too close to shrink further" if self._sign > 0 else "No scenario is a null that tests it"
            )
            raise ValueError(
                f"Even at {value}, the least that can be tried, {self._measure} is {self._try(high[0]):.3g}. {reason}."
            )
        result = self._simulate(design, 1)
        search = pd.DataFrame(self._tried.values(), columns=["value", self._measure])
        return Calibration(design, value, self._measure, self._target, result, *self._worst(result), search)

    def _try(self, x: float) -> float:
        design, value = self._candidate(x)
        if repr(value) not in self._tried:
            self._tried[repr(value)] = value, self._worst(self._simulate(design, 0))[0]
        return self._tried[repr(value)][1]

    def _simulate(self, design: Design, patients: int) -> Result:
        running = self._settings.running
        settings = replace(self._settings, running=replace(running, seed=branch(running.seed, patients)))
        result = simulate_designs({"": design}, self._scenarios, settings)
        if self._measure == "false_positive":
            _check_nulls(result)
        return result

    def _worst(self, result: Result) -> tuple[float, float]:
        rates = result.summary()[[self._measure, f"{self._measure}_se"]].dropna().to_numpy()
        if not len(rates):
            raise ValueError("No scenario has an arm that is truly better, so none has any power.")
        rate, error = rates[np.argmin(self._sign * rates[:, 0])]
        return float(rate), float(error)

    def _score(self, rate: float) -> float:
        least = 0.5 / self._settings.runs
        return float(ndtri(np.clip(rate, least, 1 - least)))
