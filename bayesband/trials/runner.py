"""Simulates a chunk of trials from the first patient to the last look."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bayesband.arrays import Array, Rows, join
from bayesband.errors import ImpossibleRowError
from bayesband.randomness import branch
from bayesband.simulation.chunks import Chunk
from bayesband.simulation.world import impossible_truth
from bayesband.trials.course import GOES_ON, Course
from bayesband.trials.evidence import Evidence, count_arms
from bayesband.trials.look import Look
from bayesband.trials.patients import BLOCK, Block, World
from bayesband.trials.plan import Plan
from bayesband.trials.scenario import Timeline
from bayesband.trials.truth import Truth


@dataclass
class Example:
    """One trial in full."""

    rows: Rows
    """Every patient who was randomised, with the outcome that they have in the end."""
    chances: list[Array] = field(default_factory=list)
    """At each look, of being better than the control, or the best. NaN for an arm that was not compared."""


@dataclass(frozen=True)
class Record:
    trials: dict[str, Array]
    """Arrays with a leading run axis."""
    shares: Array
    """(stretch, arm): the allocation, summed over the trials that were running."""
    examples: list[Example]


def run_trials(plan: Plan, world: World, chunk: Chunk, examples: int) -> Record:
    trials = _Trials(plan, world, chunk, examples)
    ended = []
    for number in range(len(plan.looks)):
        trials.enrol(int(world.timeline.randomised[number]))
        trials.review(trials.look(number))
        if (over := trials.course.outcome != GOES_ON).any():
            ended.append(trials.conclude(np.flatnonzero(over), number))
            if over.all():
                break
            trials.keep(np.flatnonzero(~over))
    joined = join(ended)
    order = joined.pop("run").argsort()
    return Record({name: values[order] for name, values in joined.items()}, trials.shares, trials.examples)


class _Trials:
    """Those that are still running."""

    def __init__(self, plan: Plan, world: World, chunk: Chunk, examples: int) -> None:
        self._plan, self._world, self._chunk = plan, world, chunk
        self._runs, self.course = np.arange(chunk.runs), Course(plan, chunk.runs)
        self._evidence = self._no_evidence(chunk.runs)
        self._blocks: Iterator[Block] = world.blocks(chunk)
        self._truth, self._false = Truth(world, chunk), np.zeros(self.course.states.shape, bool)
        self._randomised = self._seen = 0
        self._waiting = plan.model.schema.blank((chunk.runs, 0))
        """The rows that the evidence lacks."""
        self._places_left, self._sizes = np.zeros((2, chunk.runs, len(plan.model.arms)), int)
        self._earlier = self._sizes.copy()
        """The arms' sizes when the last of them joined."""
        self._outcome_sums = np.zeros(chunk.runs)
        self.shares = np.zeros((len(world.timeline.stretches), len(plan.model.arms)))
        self.examples = [Example(plan.model.schema.blank(0)) for _ in range(min(examples, chunk.runs))]

    def enrol(self, until: int) -> None:
        plan, stretches, parts = self._plan, self._world.timeline.stretches, [self._waiting]
        while (first := self._randomised) < until:
            self.course.admit(first)
            if first in plan.joins:
                self._earlier = self._sizes.copy()
            if first % BLOCK == 0:
                self._block = next(self._blocks)
            stretch = stretches.searchsorted(first, "right")
            self.shares[stretch] = self.course.shares.sum(0)
            self._randomised = min(int(stretches[stretch]), first - first % BLOCK + BLOCK)
            parts.append(self._randomise(np.arange(first, self._randomised)))
        self._waiting = np.concatenate(parts, axis=1)

    def look(self, number: int) -> Look:
        seen = int(self._plan.looks[number])
        if self._plan.censor:
            self._evidence = self._censored(self._waiting, number)
        else:
            self._learn(self._evidence, self._waiting[:, : seen - self._seen], self._seen)
            self._waiting, self._seen = self._waiting[:, seen - self._seen :], seen
        look = self.course.look(number, self._evidence)
        if shown := self._shown():
            # An example gets a look of its own, so that the trials do not depend on how many are shown.
            some = np.arange(len(shown))
            own = self.course.select(some).look(number, self._evidence.aside(some))
            for example, chances in zip(shown, np.where(own.judged, own.prob_better(), np.nan), strict=True):
                example.chances.append(chances)
        return look

    def keep(self, some: Array) -> None:
        self._runs, self.course, self._evidence = (
            self._runs[some],
            self.course.select(some),
            self._evidence.select(some),
        )
        self._waiting, self._places_left = self._waiting[some], self._places_left[some]
        self._sizes, self._earlier, self._outcome_sums = (
            self._sizes[some],
            self._earlier[some],
            self._outcome_sums[some],
        )

    def review(self, look: Look) -> None:
        """Decide, and hold each new finding of superiority against what was true when it was made."""
        course, before = self.course, self.course.superior.copy()
        course.review(look)
        if len(some := np.flatnonzero((found := course.superior & ~before).any(1))):
            effects = self._truth.effects(self._runs[some], self._analysed(look.number), course.rivals[some])
            self._false[self._runs[some]] |= found[some] & (effects <= self._plan.margin)

    def conclude(self, some: Array, number: int) -> dict[str, Array]:
        """The record of the trials at these positions. Estimates wait for every patient's outcome."""
        plan, runs, course, evidence = (
            self._plan,
            self._runs[some],
            self.course.select(some),
            self._evidence.select(some),
        )
        if not plan.censor:
            self._learn(evidence, self._waiting[some], self._seen)
        truth = self._truth.rewards(runs, self._randomised)
        look = Look(plan, number, evidence, np.ones(truth.shape, bool), np.full(len(some), plan.control))
        record = {
            "run": runs,
            "look": np.full(len(some), number),
            "sizes": self._sizes[some],
            "concurrent_sizes": (self._sizes - self._earlier)[some],
            "outcome_sum": self._outcome_sums[some],
            "false": self._false[runs],
            "advantage": self._truth.effects(runs, self._analysed(number), plan.control),
            "truth": truth,
            "estimate": look.mean(),
            "covered": self._within(look.prob_below(truth)),
        }
        if plan.controlled:
            effects = self._truth.effects(runs, self._randomised, plan.control)
            compared = look.judged & (evidence.counts[:, plan.cohorts, plan.control] > 0)
            record["effect_error"] = np.where(compared, plan.sign * (look.effects() - effects), np.nan)
            record["effect_covered"] = self._within(look.prob_better(effects))
        return record | {name: getattr(course, name) for name in ("outcome", "winner", "control", "states", "superior")}

    def _analysed(self, number: int) -> int:
        return self._randomised if self._plan.censor else int(self._plan.looks[number])

    def _randomise(self, patients: Array) -> Rows:
        block, runs, places = self._block, self._runs, patients % BLOCK
        uniforms = block.uniforms[runs, places[0] : places[-1] + 1]
        arms = self._plan.allocator.assign(self.course.shares, uniforms, self._places_left)
        rows = block.played(runs, places, arms)
        self._sizes += count_arms(arms, self._sizes.shape[1])
        first = rows[self._plan.model.schema.outcomes[0].field]
        self._outcome_sums += first.reshape(len(runs), len(patients), -1).sum(2) @ self._world.timeline.kept[patients]
        for example, own in zip(self._shown(), rows, strict=False):
            example.rows = np.concatenate([example.rows, own])
        return rows

    def _censored(self, rows: Rows, number: int) -> Evidence:
        """What is known on the look's date. Every patient's follow-up has grown, so the evidence starts afresh."""
        evidence = self._no_evidence(len(rows))
        self._learn(evidence, censor(self._plan, self._world.timeline, rows, number), 0)
        return evidence

    def _learn(self, evidence: Evidence, rows: Rows, first: int) -> None:
        kept = self._world.timeline.kept[first : first + rows.shape[1]]
        rows = rows if kept.all() else rows[:, kept]
        try:
            evidence.learn(rows, first + np.flatnonzero(kept))
        except ImpossibleRowError as error:
            raise impossible_truth(self._plan.model, rows[:, error.row]) from None

    def _no_evidence(self, runs: int) -> Evidence:
        return Evidence(self._plan, self._world.population, runs, branch(self._chunk.seed, 0))

    def _shown(self) -> list[Example]:
        return [self.examples[run] for run in self._runs[: len(self.examples)] if run < len(self.examples)]

    def _within(self, levels: Array) -> Array:
        """Whether the central interval holds a value that lies at these levels of the posterior."""
        return np.abs(levels - 0.5) <= self._plan.ci_prob / 2


def censor(plan: Plan, timeline: Timeline, rows: Rows, number: int) -> Rows:
    """A copy of the first patients' rows, as they stand on the date of a look."""
    rows, [outcome] = rows.copy(), plan.model.schema.outcomes
    # The patient whose entry brings on a look has been followed for no time at all.
    followed = np.maximum(timeline.dates[number] - timeline.entries[: rows.shape[-1]], 1e-9)
    rows[plan.censor] = np.minimum(rows[plan.censor], followed)
    rows[outcome.field] = np.minimum(rows[outcome.field], rows[plan.censor])
    return rows
