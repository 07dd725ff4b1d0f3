"""A design once it is checked, in positions rather than labels. It is all that a running trial consults."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from bayesband.arrays import Array
from bayesband.inference import Inference
from bayesband.inference.importance import Batches
from bayesband.model import BanditModel
from bayesband.trials.allocation import Allocator

if TYPE_CHECKING:
    from bayesband.trials.rules import Rule

type OnSuccess = Literal["stop", "graduate", "promote"]
NO_ARM = -1


@dataclass(frozen=True)
class Plan:
    model: BanditModel
    inference: Inference
    batches: Batches
    """What simulations use in its place."""
    sign: int
    looks: Array
    lag: int
    control: int
    allocator: Allocator
    rules: tuple[Rule, ...]
    on_success: OnSuccess
    joins: Array
    """For each arm, how many patients are randomised before it opens."""
    concurrent: bool
    periods: Array
    """How many patients are randomised by the end of each of the model's times."""
    follow_up: float | None
    """The time from the last patient's entry to the last look, if looks censor the outcome."""
    censor: str | None
    """The data at which the outcome is censored, if looks censor it."""
    ci_prob: float

    @property
    def size(self) -> int:
        return int(self.looks[-1])

    @property
    def controlled(self) -> bool:
        return self.control != NO_ARM

    @cached_property
    def cohort_starts(self) -> Array:
        """Comparisons use the patients from one of these positions on: the last at which any of their arms opened."""
        return np.unique(self.joins) if self.concurrent else np.zeros(1, int)

    @cached_property
    def cohorts(self) -> Array:
        """Each arm's place among `cohort_starts`."""
        return self.cohort_starts.searchsorted(self.joins, "right") - 1

    @property
    def margin(self) -> float:
        """A finding of superiority is false unless the arm is truly better by more than this."""
        return min((rule.margin for rule in self.rules if rule.verdict == "superiority"), default=0.0)

    def period_of(self, patients: Array | int) -> Array:
        return self.periods.searchsorted(patients, "right").clip(max=len(self.periods) - 1)
