"""What is true in a simulated trial, apart from what its analysis believes."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pymc as pm

from bayesband.arrays import Array
from bayesband.errors import check_number
from bayesband.trials.plan import Plan

type Values = Mapping[str, Any]


@dataclass(frozen=True)
class Scenario:
    """Patients and their outcomes.

    Parameters
    ----------
    truth
        Values by variable name; a function that gives them for a patient's place in the trial, from 0 to 1; or a
        model. Each trial draws whatever has no value, so a model alone is a design prior.
    model
        The model that the values belong to. By default, the design's.
    null
        Gives every arm the outcomes of the control, or of the first arm.
    drift
        A time trend for any model, from -1 to 1: outcomes rise by about this many standard deviations. The first
        patient has the lower of two outcomes with this probability, and the last the higher.
    contexts
        The patients' covariates, in place of the design's.
    accrual
        Patients for each unit of time; or several such rates, by the time at which each starts.
    delay
        The time until a patient's outcome is known. Those who enter meanwhile take the place of the design's `lag`.
    dropout
        The share of patients, evenly spread, who never have an outcome.
    """

    truth: Values | Callable[[float], Values] | pm.Model | None = None
    _: KW_ONLY
    model: pm.Model | None = None
    null: bool = False
    drift: float = 0.0
    contexts: Any = None
    accrual: float | Mapping[float, float] | None = None
    delay: float | None = None
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.truth, pm.Model):
            if self.model is not None:
                raise ValueError("Give the true model as truth or as model=, not both.")
            object.__setattr__(self, "model", self.truth)
            object.__setattr__(self, "truth", None)
        if not (self.truth is None or isinstance(self.truth, Mapping) or callable(self.truth)):
            raise TypeError(f'A scenario takes values by name, such as {{"rate": [0.25, 0.2]}}, not {self.truth!r}.')
        check_number("drift", self.drift, -1, 1)
        check_number("dropout", self.dropout, 0, 0.99)
        if self.delay is not None:
            check_number("delay", self.delay, 0)
            if self.accrual is None:
                raise ValueError("A delay in time needs accrual=. The design's lag= counts patients.")
        starts = [check_number("A start of accrual", start, 0) for start in self._rates]
        if any(check_number("accrual", rate, 0) == 0 for rate in self._rates.values()) or min(starts, default=1) > 0:
            raise ValueError("accrual must be above 0 from time 0 on, as in {0: 5, 6: 20}.")

    def timeline(self, plan: Plan) -> Timeline:
        if plan.follow_up is not None and self.accrual is None:
            raise ValueError("The design follows patients in time, so each scenario needs accrual=.")
        starts, rates = np.array(sorted(self._rates.items()), float).T
        entered = np.append(0, np.cumsum(np.diff(starts) * rates[:-1]))
        patients = np.arange(1, plan.size + 1)
        stretch = entered.searchsorted(patients) - 1
        entries = starts[stretch] + (patients - entered[stretch]) / rates[stretch]

        if self.delay is None:
            randomised = np.minimum(plan.looks + plan.lag, plan.size)
            dates = entries[plan.looks - 1] + plan.lag / rates[stretch[plan.looks - 1]]
        else:
            dates = entries[plan.looks - 1] + self.delay
            randomised = entries.searchsorted(dates * (1 + 1e-12), "right")
        dates[-1] += plan.follow_up or 0
        kept = np.diff(np.floor(np.arange(plan.size + 1) * self.dropout + 0.5)) == 0
        dates = dates if self.accrual is not None else np.full(len(dates), np.nan)
        return Timeline(entries, dates, randomised, np.union1d(randomised, plan.joins[plan.joins > 0]), kept)

    @property
    def _rates(self) -> Mapping[float, float]:
        return self.accrual if isinstance(self.accrual, Mapping) else {0: 1 if self.accrual is None else self.accrual}


@dataclass(frozen=True)
class Timeline:
    """When things happen. It is the same in every trial of a scenario."""

    entries: Array
    """The time at which each patient enters."""
    dates: Array
    """The time of each look, or NaN."""
    randomised: Array
    """The patients who have entered by each look."""
    stretches: Array
    """The same, and the patients at which an arm joins. Between two of these the allocation does not change."""
    kept: Array
    """Whether each patient ever has an outcome."""
