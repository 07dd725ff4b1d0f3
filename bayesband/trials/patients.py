"""Simulated patients: their covariates, their luck in the randomisation, and the outcome that each arm would give."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor.random.basic import BernoulliRV

from bayesband.arrays import Array, Parameters, Rows, join
from bayesband.errors import DataError, ImpossibleRowError
from bayesband.files import Layout
from bayesband.frames import as_table
from bayesband.model import ARM, TIME
from bayesband.model.columns import LARGEST
from bayesband.model.graphs import value_ancestors
from bayesband.randomness import Stream, branch, generator
from bayesband.simulation.chunks import Chunk, split_runs
from bayesband.simulation.world import ModelWorld, impossible_truth, repeat
from bayesband.trials.plan import Plan
from bayesband.trials.population import Population
from bayesband.trials.scenario import Scenario

BLOCK = 100
"""Patients are drawn so many at a time, wherever a design's looks fall."""
_PILOTS = 6
_TOLERANCE = 0.08
"""In posterior standard deviations, the error that a condensed population may add."""


@dataclass(frozen=True)
class Block:
    rows: Rows
    uniforms: Array
    """Shape (run, patient)."""
    outcomes: dict[str, Array]
    """Shape (run, patient, arm, ...), by data name."""

    def played(self, runs: Array, patients: Array, arms: Array) -> Rows:
        """The rows of some consecutive patients, on these arms."""
        rows = self.rows[runs, patients[0] : patients[-1] + 1]
        rows[ARM] = arms
        for name, outcomes in self.outcomes.items():
            rows[name] = outcomes[runs[:, None], patients, arms]
        return rows


class World:
    """A scenario for one design. Designs that share `true_model`, `source` and `contexts` meet the same patients.

    `source` is the plan that says which arm a null copies, and whose periods the true model follows if it can.
    """

    def __init__(
        self, plan: Plan, scenario: Scenario, true_model: pm.Model, source: Plan, contexts: Any, target: Any
    ) -> None:
        self.plan, self.timeline, self.drift, horizon = plan, scenario.timeline(plan), scenario.drift, plan.size
        self._copied = max(source.control, 0) if scenario.null else None
        contexts = _with_follow_up(contexts, plan.censor or source.censor, plan.model.schema.layout())
        self._origin = origin = ModelWorld(plan.model, true_model, contexts, horizon, None)
        whole, truth = origin.truth, scenario.truth
        self._trend: Parameters = {}
        if callable(truth):
            several = [truth(float(place)) for place in np.linspace(0, 1, horizon)]
            if not all(isinstance(values, Mapping) and values.keys() == several[0].keys() for values in several):
                raise DataError("A scenario's function must give values for the same names at every place.")
            parsed = whole.parse_values(several)
            self._trend = {name: np.array([values[name] for values in parsed]) for name in parsed[0]}
        self.prior = whole if truth is None else whole.fix(truth(0.0) if callable(truth) else truth)
        """The model of what each trial draws."""
        origin.truth = (
            whole.with_declaration(whole.declaration.release(list(self._trend))) if self._trend else self.prior
        )

        times = whole.times or len(whole.coords.get("time", ())) or 1
        patients = np.arange(horizon)
        own_periods = times == len(source.periods)
        self._times = (
            source.period_of(patients * source.size // horizon) if own_periods else patients * times // horizon
        )
        self.changes = bool(self._trend or whole.schema.time)
        """Whether the true rewards differ from one patient's time to another's."""

        if target is None:
            population, self._true_population = map(Population.of, (plan.model, whole), origin.pool(), strict=True)
        else:
            population, self._true_population = (Population.read(model, target) for model in (plan.model, whole))
        self.population = population if population.is_small else self._condense(population)

    @property
    def drawn(self) -> list[str]:
        """The variables whose values differ from trial to trial."""
        declaration = self.prior.declaration
        used = value_ancestors(declaration.observed.values())
        return [name for name, rv in declaration.parameters.items() if rv in used]

    def blocks(self, chunk: Chunk) -> Iterator[Block]:
        origin = self._origin
        entering, luck, randomising = (generator(branch(chunk.seed, 1, i)) for i in range(3))
        for first in range(0, self.plan.size, BLOCK):
            patients = np.minimum(np.arange(first, first + BLOCK), self.plan.size - 1)
            rows, true_rows = origin.contexts(chunk.runs, patients, entering)
            if self.plan.model.schema.time:
                rows[TIME] = self.plan.period_of(patients)
            draw = partial(self._outcomes, chunk.truths, patients, true_rows, luck)
            outcomes = draw()
            if self.drift:
                tilt = self.drift * (2 * patients / max(1, self.plan.size - 1) - 1)
                outcomes = _tilted(outcomes, draw(), np.sign(tilt) * (luck.random(rows.shape) < np.abs(tilt)))
            yield Block(rows, randomising.random(rows.shape), {name: self._alike(x, 2) for name, x in outcomes.items()})

    def true_rewards(self, chunk: Chunk, runs: Array, patients: Array) -> Array:
        """(run, arm), averaged over the population and over the times of some `patients`."""
        population, plan, steps = self._true_population, self.plan, len(patients)
        each = []
        for run in runs if chunk.truths else runs[:1]:
            true_rows = np.tile(population.queries, (steps, 1)).T.copy()
            truths = repeat({name: values[[run]] for name, values in chunk.truths.items()}, true_rows.size)
            rewards = self._origin.rewards(self._at(patients, truths, true_rows), true_rows)
            each.append(population.weights @ rewards.mean(1))
        return np.broadcast_to(self._alike(np.array(each), 1), (len(runs), len(plan.model.arms)))

    def _condense(self, population: Population) -> Population:
        """Judged by the posteriors of some pilot trials with equal shares, at the first look and at the last."""
        plan, seed = self.plan, np.random.SeedSequence(0)
        [chunk], arms = split_runs(self.prior, _PILOTS, _PILOTS, seed), len(plan.model.arms)
        parts = [
            b.played(np.arange(_PILOTS), np.arange(BLOCK), (b.uniforms * arms).astype(int)) for b in self.blocks(chunk)
        ]
        rows, engine, draws = np.concatenate(parts, axis=1), plan.batches.start(_PILOTS, seed), []
        for some in np.split(rows[:, : plan.size], plan.looks[:1], axis=1):
            try:
                engine.update(some)
            except ImpossibleRowError as error:
                raise impossible_truth(plan.model, some[:, error.row]) from None
            draws.append(engine.sample_each(32, Stream(generator(seed))))
        return population.at(int(plan.period_of(plan.size - 1))).condensed(join(draws), 2 * _PILOTS, _TOLERANCE)

    def _outcomes(
        self, truths: Parameters, patients: Array, true_rows: Rows, rng: np.random.Generator
    ) -> dict[str, Array]:
        origin, truth = self._origin, self._origin.truth
        if not truth.declaration.sole_outcome(BernoulliRV):
            return origin.outcomes(self._at(patients, repeat(truths, BLOCK), true_rows), true_rows, rng)
        # One number decides a patient's outcome on every arm, which is quicker and pairs designs more closely.
        count = BLOCK if self._trend or truth.schema.settings else 1
        rows = true_rows[:, :count].copy()
        [chances] = truth.forward.likelihood_arguments(
            self._at(patients[:count], repeat(truths, count), rows), rows.ravel()
        )
        if not ((chances >= 0) & (chances <= 1)).all():
            raise DataError("Outcomes cannot be drawn from the true values: a probability is not between 0 and 1.")
        events = rng.random(true_rows.shape) < np.ascontiguousarray(chances.T).reshape(-1, *rows.shape)
        return {self.plan.model.schema.outcomes[0].field: events.transpose(1, 2, 0)}

    def _at(self, patients: Array, truths: Parameters, true_rows: Rows) -> Parameters:
        """The true values for rows of shape (any, patient), whose times it sets."""
        if self._origin.truth.schema.time:
            true_rows[TIME] = self._times[patients]
        places = np.tile(patients, len(true_rows)) if self._trend else patients
        return truths | {name: values[places] for name, values in self._trend.items()}

    def _alike(self, values: Array, axis: int) -> Array:
        """Under a null, every arm has the control's values."""
        if self._copied is None:
            return values
        return values.take(np.full(values.shape[axis], self._copied), axis)


def _tilted(first: dict[str, Array], second: dict[str, Array], leaning: Array) -> dict[str, Array]:
    """For each patient, the higher of two outcomes where `leaning` is 1, and the lower where it is -1."""
    name = next(iter(first))
    rise = (second[name].astype(float) - first[name]).reshape(*first[name].shape[:3], -1).sum(-1)
    swap = leaning[..., None] * rise > 0
    return {name: np.where(swap.T, second[name].T, first[name].T).T for name in first}


def _with_follow_up(contexts: Any, censor: str | None, layout: Layout) -> Any:
    """Unless the contexts limit it, a patient's follow-up ends only at a look."""
    if censor is None:
        return contexts
    if callable(contexts):
        return lambda rng, count: _with_follow_up(contexts(rng, count), censor, layout)
    table = pd.DataFrame(index=[0]) if contexts is None else as_table(contexts, layout)
    return table if censor in table else table.assign(**{censor: LARGEST})
