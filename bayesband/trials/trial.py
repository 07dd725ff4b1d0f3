"""A real trial as it runs: it randomises patients, records their outcomes, and acts on its looks."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from bayesband.agent import NOTES
from bayesband.arrays import Array, Rows
from bayesband.display import Part, Shown
from bayesband.errors import DataError
from bayesband.experiment import Context, Experiment
from bayesband.inference.support import Support
from bayesband.ledger import Awaited, Decision
from bayesband.model import ARM
from bayesband.randomness import RandomSeed, branch, generator
from bayesband.storage.database import Entry, Store
from bayesband.storage.journal import reads, writes
from bayesband.storage.settings import Setup, label, written
from bayesband.trials.course import GOES_ON, OUTCOMES, STATES, Course
from bayesband.trials.design import Design
from bayesband.trials.interim import Analysis, Interim
from bayesband.trials.plan import NO_ARM
from bayesband.trials.table import Patients


class Trial(Experiment, Shown):
    """Runs a design on real patients. A patient's id is their place in the order of randomisation.

    Parameters
    ----------
    store, replay, random_seed
        As for `Bandit`. With `replay`, an amended design keeps the patients, and the decisions of past looks.
    """

    KIND = "trial"
    _places_left: Array
    """In the current permuted block, by arm."""

    def __init__(
        self, design: Design, *, store: Store | None = None, replay: bool = False, random_seed: RandomSeed = None
    ) -> None:
        if not isinstance(design, Design):
            raise TypeError(f"A trial takes a trials.Design, not {type(design).__name__}.")
        self.design, self._plan = design, design.plan
        self._use(design.plan.model)
        self._support = Support(design.plan.inference.without_history())
        self._keep(store, replay, random_seed)

    @property
    @reads
    def next_look(self) -> int | None:
        """The planned size of the look that comes next, or None once the trial has ended."""
        looks = self._plan.looks[self._plan.looks > self._reviewed]
        return int(looks[0]) if len(looks) and self._course.outcome[0] == GOES_ON else None

    @writes
    def randomize(self, context: Context = None) -> Decision:
        """Assign the next patient. It is refused while a look is due, and once the trial has ended."""
        plan, key, look = self._plan, self._ledger.size, self._due()
        if key >= min(look + plan.lag, plan.size):
            raise DataError(f"The look at {look:,} is due. Call review() before the next patient.")
        row = self.schema.blank(1)
        awaited = self.schema.fill_query(row, context, None, int(plan.period_of(key)) if self.schema.time else 0)
        weights = self._weights()
        uniform = generator(branch(self._seed, 0, key)).random((1, 1))
        row[ARM] = arm = plan.allocator.assign(self._course.shares, uniform, self._places_left.copy()).item()
        chances = weights[[arm]] / weights.sum()
        self._enrol(row, awaited, chances)
        if self._journal:
            self._journal.add("choose", {"rows": self._new_cells(key, row, awaited, chances)})
        return Decision(key, self.arms[arm])

    @reads
    def analyze(self) -> Analysis:
        """What `review` would decide from the outcomes so far. Nothing changes.

        If no look is due it has only estimates, and after the end it compares every arm again.
        """
        look, course = self.next_look, self._course
        if look is not None:
            return self._analyzed(course, look if self._ledger.size >= look else None, False)[0]
        everyone = Course(self._plan, 1)
        everyone.admit(self._ledger.size - 1)
        final, labels = self._analyzed(everyone, None, False)[0], [*self.arms, None]
        states = [
            "control" if arm == course.control[0] else STATES[state] for arm, state in enumerate(course.states[0])
        ]
        ending = {"decision": OUTCOMES[course.outcome[0]], "winner": labels[course.winner[0]], "look": self._reviewed}
        reasons = [f"The trial ended at the look at {self._reviewed:,}. The estimates use every outcome so far."]
        return replace(
            final, **ending, arms=final.arms.assign(status=states), allocation=0 * final.allocation, reasons=reasons
        )

    @writes
    def review(self, *, missing: int = 0, binding_only: bool = False) -> Analysis:
        """Hold the next look and act on it: close arms, set the next shares, or end the trial.

        Up to so many of the look's outcomes may be `missing`. With `binding_only`, the other rules are overruled.
        """
        look, ledger = self._due(), self._ledger
        if ledger.size < look:
            raise DataError(f"The next look is at {look:,} patients, and there are {ledger.size:,}. See analyze().")
        if self._plan.censor and ledger.pending:
            raise DataError(f"{ledger.pending:,} patients have no outcome. Give each one's time so far, as censored.")
        if (lacking := look - (ledger.size - ledger.pending)) > missing:
            raise DataError(f"The look at {look:,} lacks {lacking:,} outcomes. To go ahead, pass missing={lacking}.")
        analysis, course = self._analyzed(self._course, look, binding_only)
        arms = [*self._codec.arms, None]
        columns = zip(course.states[0], course.shares[0].tolist(), course.superior[0].tolist(), strict=True)
        decided = {
            "look": look,
            "decision": analysis.decision,
            "winner": arms[course.winner[0]],
            "control": arms[course.control[0]],
            "last_closed": STATES[course.last_closed[0]],
            "arms": [[arm, STATES[state], *rest] for arm, (state, *rest) in zip(arms, columns, strict=False)],
            "note": " ".join([f"Decision: {analysis.headline}.", *analysis.reasons]),
        }
        self._act(decided)
        if self._journal:
            self._journal.add("review", decided)
        return analysis

    @reads
    def _parts(self) -> list[Part]:
        course, ledger = self._course, self._ledger
        states = (f"{arm} ({STATES[state]})" for arm, state in zip(self.arms, course.states[0], strict=True))
        won = f", won by {self.arms[course.winner[0]]}" * bool(course.winner[0] != NO_ARM)
        lines = {
            "arms": ", ".join(states),
            "patients": f"{ledger.size:,} randomised, {ledger.pending:,} without an outcome",
            "next look": self.next_look and f"at {self.next_look:,}",
            "ended": course.outcome[0] != GOES_ON and OUTCOMES[course.outcome[0]] + won,
            "store": self._journal and self._journal.database.name,
        }
        return ["Trial", list(lines.items())]

    def _due(self) -> int:
        if (look := self.next_look) is None:
            raise DataError(f"The trial has ended, at the look at {self._reviewed:,}.")
        return look

    def _weights(self) -> Array:
        """Each arm's share of the next patient, or its places left in their block."""
        self._course.admit(self._ledger.size)
        shares, places = self._course.shares, self._plan.allocator.places
        if places is None:
            return shares[0]
        self._places_left *= shares > 0
        if not self._places_left.any():
            self._places_left = places * (shares > 0)
        return self._places_left[0]

    def _enrol(self, row: Rows, awaited: Awaited, chances: Array, at: float = 0) -> None:
        self._places_left[0, row[ARM]] = np.maximum(self._places_left[0, row[ARM]] - 1, 0)
        self._ledger.extend(row, np.array([(self._ledger.size + 1, chances[0])], NOTES), chances, awaited, at)

    def _analyzed(self, course: Course, look: int | None, binding_only: bool) -> tuple[Analysis, Course]:
        plan, course = self._plan, course.select(np.zeros(1, int))
        course.plan = plan = replace(plan, rules=tuple(rule for rule in plan.rules if rule.binding or not binding_only))
        interim = Interim(Patients.read(plan, self.history()), self.design.target, branch(self._seed, 1), course)
        return interim.analyze(None if look is None else plan.looks.tolist().index(look)), course

    def _act(self, decided: dict[str, Any]) -> None:
        course, position = self._course, self._codec.position
        for arm, state, share, superior in decided["arms"]:
            place = 0, position(arm)
            course.states[place], course.shares[place], course.superior[place] = STATES.index(state), share, superior
        for name in ("winner", "control"):
            getattr(course, name)[0] = NO_ARM if decided[name] is None else position(decided[name])
        course.outcome[0] = OUTCOMES.index(decided["decision"]) if decided["decision"] in OUTCOMES else GOES_ON
        course.last_closed[0], self._reviewed = STATES.index(decided["last_closed"]), decided["look"]

    def _learn(self, rows: Rows, notes: Array) -> None:
        self._support.check(np.ascontiguousarray(rows)[None])

    def _relearn(self, records: Array) -> None:
        if len(known := records[records["stage"] == 0]):
            self._learn(known["row"], known["notes"])

    def _describe(self) -> tuple[Setup, str]:
        """Simulated patients' covariates matter only as the population."""
        design, (model, key) = self.design, self._describe_model()
        given = {
            f.name: getattr(design, f.name) for f in fields(design) if f.init and f.name not in ("model", "contexts")
        }
        given |= {"population": design.target, "control": None if design.control is None else label(design.control)}
        return model | {name: written(value) for name, value in given.items()} | self._describe_own_rows(), key

    def _clear(self) -> None:
        super()._clear()
        self._course, self._reviewed = Course(self._plan, 1), 0
        self._places_left = np.zeros((1, len(self.arms)), int)

    def _apply(self, entry: Entry, quietly: bool) -> None:
        if entry.kind == "review":
            self._act(entry.data)
        elif entry.kind == "choose":
            self._weights()
            self._enrol(*self._new_rows(entry.data["rows"], [self.schema.arm, *self.schema.required]), entry.at)
        else:
            super()._apply(entry, quietly)
