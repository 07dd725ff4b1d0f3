"""The analysis of a real trial's table at one look."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.counts import COUNTS
from bayesband.display import Part, Shown
from bayesband.errors import DataError, listing
from bayesband.frames import as_table
from bayesband.model import ARM
from bayesband.reporting.tables import with_errors
from bayesband.trials.course import CLOSED, GOES_ON, OUTCOMES, STATES, WAITING, Course
from bayesband.trials.evidence import Evidence
from bayesband.trials.look import Look
from bayesband.trials.plan import NO_ARM, Plan
from bayesband.trials.population import Population
from bayesband.trials.posterior import FINAL_DRAWS
from bayesband.trials.rules import Finding
from bayesband.trials.table import Patients, sorted_by_arm

_TOLERANCE = 0.01
"""In posterior standard deviations, the error that a condensed population may add."""
_OVERRUN = 5
"""Up to so many patients an arm past a look, the table is taken to be that look's."""


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Shown):
    """What `Design.analyze` returns: the decision at a look, with its reasons."""

    decision: str
    """"continue", or how the trial ends: "superiority", "equivalence", "futility" or "max"."""
    winner: Any
    control: Any
    """From now on."""
    look: int | None
    """The planned look whose thresholds were used. None before the first."""
    allocation: pd.Series
    """The next patients' shares by arm. All zero if the trial ends."""
    arms: pd.DataFrame
    """By arm: its status, patients, outcomes, posterior, and comparison with the control that the look began with."""
    reasons: list[str]

    @property
    def headline(self) -> str:
        won = f", won by {self.winner}" * (self.winner is not None)
        return {"continue": "continue", "max": "stop undecided at the last look"}.get(
            self.decision, f"stop for {self.decision}{won}"
        )

    def table(self) -> pd.DataFrame:
        """`arms` and the next shares, as text."""
        figures = self.arms.assign(next_share=self.allocation if self.decision == "continue" else np.nan)
        return pd.concat([self.arms.status, with_errors(figures.drop(columns="status"))], axis=1)

    def _parts(self) -> list[Part]:
        return [f"Decision: {self.headline}", self.table(), "\n".join(self.reasons)]


def analyze(
    plan: Plan,
    target: Any,
    table: Any,
    look: int | None,
    active: Sequence[Any] | None,
    control: Any,
    seed: np.random.SeedSequence,
) -> Analysis:
    table, _ = plan.model.expanded(as_table(table, plan.model.schema.layout() | COUNTS))
    patients = Patients.read(plan, table)
    number = patients.look_number(look)
    interim = Interim(patients, target, seed, Course(plan, 1))
    if active is None and control is None:
        interim.replay(number)
    else:
        interim.declare(active, control)
    return interim.analyze(number if number >= 0 else None)


class Interim:
    """`target` is the population, if one is stated. The analysis acts on `course`."""

    def __init__(self, patients: Patients, target: Any, seed: np.random.SeedSequence, course: Course) -> None:
        self._patients, self._plan, self._seed, self._course = patients, patients.plan, seed, course
        model = self._plan.model
        is_stated = target is not None and model.schema.required
        self._population = Population.read(model, target) if is_stated else Population.of(model, patients.rows)
        self._reasons: list[str] = []

    def declare(self, active: Sequence[Any] | None, control: Any) -> None:
        plan, course, schema = self._plan, self._course, self._plan.model.schema
        course.admit(len(self._patients.arms) - 1)
        if control is not None and (position := schema.arm.parse_one(control)) != plan.control:
            if plan.on_success != "promote":
                raise DataError('Only a design with on_success="promote" can have another control.')
            course.control[0], course.states[0, plan.control] = position, CLOSED
        if active is not None:
            stays = schema.parse_arms(active)
            if plan.on_success == "promote" and control is None and not stays[plan.control]:
                raise DataError("The first control is not among the active arms. Name the present one in control=.")
            stays |= np.arange(len(stays)) == course.control[0]
            course.states[0] = np.where(stays | (course.states[0] == WAITING), course.states[0], CLOSED)
        if course.open.sum() < 2 and WAITING not in course.states:
            raise DataError("Fewer than two arms are active, so there is nothing to compare.")

    def replay(self, number: int) -> None:
        """Repeat the earlier looks. An arm counts as closed only if the rules said so and it had no later patient."""
        plan, arms, every = self._plan, self._patients.arms, np.arange(len(self._plan.joins))
        labels, idle = np.fromiter(plan.model.arms, object), np.zeros(len(every), bool)
        passed = len(arms) - plan.lag - plan.looks[number] > _OVERRUN * len(every) and number < len(plan.looks) - 1
        for earlier, n in enumerate(plan.looks[: 0 if sorted_by_arm(arms) else max(number + passed, 0)]):
            randomised = min(n + plan.lag, plan.size)
            self._course.admit(randomised - 1)
            open_ = self._course.open[0]
            idle = open_ & ~np.isin(every, arms[randomised:])
            if not idle.any():
                continue
            if plan.censor:
                raise DataError(
                    f"{listing(labels[idle])} had no patient after the look at {n:,}, which cannot be replayed from "
                    "today's follow-up. List the arms that are still in the trial in active=."
                )
            self._replay(earlier, idle)
        if (doubtful := idle & self._course.open[0]).any() and not (idle == open_).all():
            self._reasons.append(
                f"{listing(labels[doubtful])} had no patient since the previous look, but no rule closed it. "
                "If it is closed, list the others in active=."
            )
        self._course.admit(len(arms) - 1)

    def _replay(self, number: int, idle: Array) -> None:
        before, course = self._course, self._course.select(np.zeros(1, int))
        look = course.look(number, self._evidence(int(self._plan.looks[number])))
        course.review(look)
        closed = before.open & ~course.open
        course.reopen(closed & ~idle)
        unheeded_promotion = course.control[0] != before.control[0] and not idle[before.control[0]]
        if unheeded_promotion or (course.open.sum() < 2 and WAITING not in course.states):
            return
        self._course = course
        for arm in np.flatnonzero(closed & idle):
            state = STATES[course.states[0, arm]]
            self._reasons.append(f"{self._plan.model.arms[arm]} closed at the look at {look.n:,}: {state}.")

    def analyze(self, number: int | None) -> Analysis:
        """At the look in this place, or between looks."""
        plan, course, patients = self._plan, self._course, self._patients
        look = course.look(number or 0, self._evidence(len(patients.arms)))
        columns = self._estimates(look)
        counted = f"{len(patients.arms):,} patients, {len(patients.known):,} of them with an outcome"
        if number is None:
            first = f"before the first look, at {plan.looks[0]:,}" if len(patients.arms) < plan.looks[0] else None
            self._reasons.append(f"No rule applies {first or 'outside a look'}. There are {counted}.")
        else:
            self._reasons.append(f"Look {number + 1} of {len(plan.looks)}, planned at {look.n:,}, has {counted}.")
            course.review(look, self._note)
        course.admit(len(patients.arms))
        goes_on, labels = course.outcome[0] == GOES_ON, [*plan.model.arms, None]
        states = [
            "control" if arm == course.control[0] else STATES[state] for arm, state in enumerate(course.states[0])
        ]
        index = plan.model.schema.arm.index
        return Analysis(
            decision="continue" if goes_on else OUTCOMES[course.outcome[0]],
            winner=labels[NO_ARM if goes_on else course.winner[0]],
            control=labels[course.control[0]],
            look=None if number is None else look.n,
            allocation=pd.Series(course.shares[0] * goes_on, index, name="share"),
            arms=pd.DataFrame({"status": states, **columns}, index),
            reasons=self._reasons,
        )

    def _evidence(self, count: int) -> Evidence:
        """From the outcomes of the first `count` patients."""
        patients, evidence = self._patients, Evidence(self._plan, self._population, 1, self._seed, real=True)
        known = patients.known[patients.known < count]
        with self._plan.model.explaining(patients.rows, "Row {}", patients.index[known]):
            evidence.learn(patients.rows[None, : len(known)], known)
        evidence.condense(_TOLERANCE)
        return evidence

    def _estimates(self, look: Look) -> dict[str, Array]:
        plan, open_ = self._plan, look.open[0]
        levels = [(1 - plan.ci_prob) / 2, (1 + plan.ci_prob) / 2]
        lower, upper = np.quantile(look.draws(FINAL_DRAWS)[0], levels, axis=0)
        columns = {"n": np.bincount(self._patients.arms, minlength=len(open_)), "outcomes": look.counts[0]}
        if plan.censor:
            columns["events"] = np.bincount(self._patients.rows[ARM], self._patients.events, len(open_)).astype(int)
        columns |= {"mean": look.mean()[0], "lower": lower, "upper": upper}
        columns["prob_best"] = np.where(open_, look.prob_best()[0], np.nan)
        if not plan.controlled:
            return columns
        lower, upper = np.quantile(plan.sign * look.effect_draws(FINAL_DRAWS)[0], levels, axis=0)
        effects = {"effect": plan.sign * look.effects()[0], "effect_lower": lower, "effect_upper": upper}
        effects["prob_better"] = look.prob_better()[0]
        return columns | {name: np.where(open_ & ~look.is_control[0], x, np.nan) for name, x in effects.items()}

    def _note(self, look: Look, judged: Array, findings: list[Finding], met: Array) -> None:
        labels = self._plan.model.arms
        control = str(labels[look.control[0]]) if self._plan.controlled else None
        for arm in np.flatnonzero(judged[0]):
            clauses = [
                f"{f.rule.describe(control)} is {_digits(f.chances[0, arm], f.threshold)}, "
                f"{'not ' * (not f.met[0, arm])}{'over' if f.rule.over else 'under'} {f.threshold:g}"
                for f in findings
            ]
            rule = findings[0].rule
            verdict = rule.verdict + " (not binding)" * (not rule.binding) if met[0, arm] else f"no {rule.verdict}"
            self._reasons.append(f"{labels[arm]}: {' and '.join(clauses)}: {verdict}.")


def _digits(chance: float, threshold: float) -> str:
    """Enough decimals to show on which side of the threshold it lies."""
    decimals = next((d for d in range(4, 12) if round(chance, d) != round(threshold, d)), 4)
    return f"{chance:.{decimals}f}"
