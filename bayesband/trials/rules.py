"""Rules that close arms. Each compares one probability with a threshold, which may differ by look."""

from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayesband.arrays import Array
from bayesband.errors import check_number, listing
from bayesband.trials.look import Look
from bayesband.trials.plan import Plan
from bayesband.trials.schedule import Schedule, by_look, describe

type Verdict = Literal["inferiority", "superiority", "equivalence", "futility"]
VERDICTS: tuple[Verdict, ...] = ("inferiority", "superiority", "equivalence", "futility")
"""The order in which rules are applied."""


class Finding(NamedTuple):
    rule: Rule
    threshold: float
    chances: Array
    met: Array


class Rule:
    """A rule is met when `measure` passes `prob`. In a design any one rule is enough; `a & b` needs both."""

    verdict: Verdict
    prob: Schedule
    margin: float = 0.0
    binding: bool = True
    over: ClassVar[bool] = True
    """Whether it is met above the threshold, or below."""
    thresholds: Array
    """For each look, once it is bound to a design."""

    def measure(self, look: Look) -> Array:
        """A probability for each trial and arm. By default, that of being better by the margin."""
        return look.prob_better(self.margin)

    def describe(self, control: str | None) -> str:
        """That probability in words, given the name of the control."""
        return f"P({_better(control, self.margin)})"

    def check(self, plan: Plan) -> None:
        """Refuses a design in which the rule makes no sense."""

    @property
    def parts(self) -> tuple[Rule, ...]:
        """Itself, or the rules that it joins."""
        return (self,)

    def bind(self, looks: Array) -> Self:
        bound, name = copy(self), f"{type(self).__name__}'s prob"
        bound.thresholds = by_look(name, self.prob, looks)
        if outside := [value for value in bound.thresholds if value <= 0 or value >= 1]:
            raise ValueError(f"{name} must lie between 0 and 1, not {outside[0]:g}. None skips a look.")
        check_number("margin", self.margin)
        return bound

    def judge(self, look: Look) -> list[Finding]:
        """The rule is met where all of its findings are."""
        if np.isnan(threshold := self.thresholds[look.number]):
            return []
        chances = self.measure(look)
        if look.sharpen(chances, threshold):
            chances = self.measure(look)
        return [Finding(self, threshold, chances, chances > threshold if self.over else chances < threshold)]

    def sentence(self, control: str | None) -> str:
        return f"{self.describe(control)} is {'over' if self.over else 'under'} {describe(self.thresholds)}"

    def stricter(self, factor: float) -> Rule:
        """With the standard score of each threshold above one half multiplied by `factor`."""
        moved = np.where(self.thresholds > 0.5, ndtr(factor * ndtri(self.thresholds)), self.thresholds)
        values = [
            None if np.isnan(x) else min(round(float(x), 3 - int(np.log10(1 - x + 1e-12))), 1 - 1e-12) for x in moved
        ]
        return replace(self, prob=values[0] if len(set(values)) == 1 else values)  # type: ignore[type-var]

    def __and__(self, other: Rule) -> Rule:
        return Both(self, other)


@dataclass
class Superiority(Rule):
    """An arm is probably better than the control, or than all others, by `margin`. Below 0 it is non-inferiority."""

    prob: Schedule = 0.99
    _: KW_ONLY
    margin: float = 0.0
    verdict = "superiority"

    def check(self, plan: Plan) -> None:
        if _none_joined(plan) and self.margin <= 0 and (self.thresholds <= 0.1).any():
            raise ValueError(
                "Superiority's prob is the posterior probability that an arm must reach, such as 0.975, and not a "
                "significance level. To aim at a false-positive rate, use design.calibrate."
            )


@dataclass
class Inferiority(Rule):
    """An arm is hardly likely to be better than the control, or to be the best."""

    prob: Schedule = 0.01
    _: KW_ONLY
    margin: float = 0.0
    verdict, over = "inferiority", False

    def check(self, plan: Plan) -> None:
        if (self.thresholds >= 1 / (arms := len(plan.model.arms))).any():
            raise ValueError(
                f"Inferiority's prob must be under 1/{arms}, which is each of {arms} equal arms' chance of being best."
            )


@dataclass
class Equivalence(Rule):
    """An arm is probably within `margin` of the control. With no control, all open arms are, of each other."""

    prob: Schedule = 0.9
    _: KW_ONLY
    margin: float = field()
    verdict = "equivalence"

    def measure(self, look: Look) -> Array:
        return look.prob_equivalent(self.margin)

    def describe(self, control: str | None) -> str:
        return f"P(within {self.margin:g} of {control})" if control else f"P(all within {self.margin:g} of each other)"

    def check(self, plan: Plan) -> None:
        if self.margin <= 0:
            raise ValueError(f"Equivalence needs a margin above 0, not {self.margin}.")


@dataclass
class Futility(Rule):
    """An arm is probably not better than the control by `margin`. With no control, none is better than all others.

    The false-positive rate is reported as if a rule that is not `binding` were ignored. With `first_control_only`
    the rule lapses once an arm is promoted.
    """

    prob: Schedule = 0.9
    _: KW_ONLY
    margin: float = 0.0
    binding: bool = True
    first_control_only: bool = False
    verdict = "futility"

    def measure(self, look: Look) -> Array:
        better = look.prob_better(self.margin)
        if not look.plan.controlled:
            return 1 - np.broadcast_to(better.sum(1, keepdims=True), better.shape)
        return (1 - better) * (look.control == look.plan.control)[:, None] if self.first_control_only else 1 - better

    def describe(self, control: str | None) -> str:
        return f"P({'not' if control else 'no arm'} {_better(control, self.margin)})"

    def sentence(self, control: str | None) -> str:
        return super().sentence(control) + ", until an arm is promoted" * self.first_control_only

    def check(self, plan: Plan) -> None:
        if not plan.controlled and self.margin <= 0:
            raise ValueError("With no control, Futility needs a margin above 0: some arm is always the best.")
        if _none_joined(plan) and (self.thresholds <= 0.25).any():
            raise ValueError(
                "Futility's prob is how sure to be that an arm is not better, such as 0.9. Give a margin as margin=."
            )


@dataclass
class Predictive(Rule):
    """Futility, when the predictive probability of success at the last look is under `prob`.

    Success is what the design's `Superiority` rule asks for there.
    """

    prob: Schedule = 0.1
    _: KW_ONLY
    binding: bool = True
    verdict, over = "futility", False

    def measure(self, look: Look) -> Array:
        [goal] = self._goals(look.plan)
        return look.prob_success(goal.thresholds[-1], goal.margin, near=self.thresholds[look.number])

    def describe(self, control: str | None) -> str:
        return "The predictive probability of success"

    def bind(self, looks: Array) -> Self:
        bound = super().bind(looks)
        bound.thresholds[-1] = np.nan
        return bound

    def check(self, plan: Plan) -> None:
        goals = self._goals(plan)
        if not plan.controlled or len(goals) != 1 or not isinstance(goals[0], Superiority):
            raise ValueError("Predictive needs a control, and one Superiority rule at the last look.")
        if plan.censor:
            raise ValueError("Predictive cannot foresee follow-up that is still running. Use Futility.")

    @staticmethod
    def _goals(plan: Plan) -> list[Rule]:
        return [rule for rule in plan.rules if rule.verdict == "superiority" and not np.isnan(rule.thresholds[-1])]


@dataclass
class Custom(Rule):
    """Passes `verdict` where `function(look)` is true, or is a probability over `prob`.

    The function takes a `Look`, and returns shape (trial, arm), or (trial,) for all of a trial's arms.
    """

    verdict: Verdict
    function: Callable[[Look], Array]
    prob: Schedule = 0.5
    _: KW_ONLY
    binding: bool = True

    def measure(self, look: Look) -> Array:
        values = np.asarray(self.function(look), float)
        if values.shape not in (look.open.shape, look.open.shape[:1]):
            raise ValueError(
                f"{self.describe(None)} must have shape (trial, arm) or (trial,), here {look.open.shape}, "
                f"not {values.shape}."
            )
        return np.broadcast_to(values.reshape(len(values), -1), look.open.shape)

    def describe(self, control: str | None) -> str:
        return f"{getattr(self.function, '__name__', 'function').replace('<lambda>', 'function')}(look)"

    def check(self, plan: Plan) -> None:
        if self.verdict not in VERDICTS or not callable(self.function):
            raise ValueError(f"Custom takes one of {listing(VERDICTS)}, and then a function of a look.")


class Both(Rule):
    def __init__(self, first: Rule, second: Rule) -> None:
        if first.verdict != second.verdict:
            raise ValueError(f"Rules for {first.verdict} and {second.verdict} cannot be joined with &.")
        self._parts, self.verdict = (first, second), first.verdict
        self.margin = min((part.margin for part in self._parts if not isinstance(part, Custom)), default=0.0)
        self.binding = first.binding and second.binding

    @property
    def parts(self) -> tuple[Rule, ...]:
        return tuple(leaf for part in self._parts for leaf in part.parts)

    def bind(self, looks: Array) -> Self:
        bound = type(self)(*(part.bind(looks) for part in self._parts))
        bound.thresholds = np.maximum(*(part.thresholds for part in bound._parts))
        return bound

    def judge(self, look: Look) -> list[Finding]:
        return [] if np.isnan(self.thresholds[look.number]) else [f for p in self._parts for f in p.judge(look)]

    def sentence(self, control: str | None) -> str:
        return " and ".join(part.sentence(control) for part in self._parts)

    def stricter(self, factor: float) -> Rule:
        return Both(*(part.stricter(factor) for part in self._parts))

    def __repr__(self) -> str:
        return " & ".join(map(repr, self._parts))


def _none_joined(plan: Plan) -> bool:
    return not any(isinstance(rule, Both) for rule in plan.rules)


def _better(control: str | None, margin: float) -> str:
    if margin < 0:
        return f"less than {-margin:g} worse than {control or 'the best'}"
    if not control and not margin:
        return "best"
    return f"better than {control or 'all others'}" + (f" by {margin:g}" if margin else "")
