"""A world that a PyMC model describes: true parameters, contexts and outcomes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import CannotDrawError, DataError, ModelError, listing
from bayesband.model import TIME, BanditModel
from bayesband.simulation.chunks import Chunk

type Regret = Literal["dynamic", "static", "own"]

_POOL, _TEST_CONTEXTS = 10_000, 20


@dataclass(frozen=True)
class Block:
    """Some steps of every run, with what each arm would give. So all policies face the same luck."""

    rows: Rows
    """Shape (run, step), with the contexts filled in."""
    rewards: Array
    """True expected rewards, shape (run, step, arm), or (run, 1, arm) where they do not change."""
    outcomes: dict[str, Array]
    """Shape (run, step, arm, ...), by the learner's data name."""


class Seating(NamedTuple):
    """What a world needs to know of the runs that are about to play in it."""

    chunk: Chunk
    luck: np.random.Generator
    sign: int
    plays: int
    score: Callable[[Rows], Array]
    """The policy's scores for some queries."""


class Clock:
    """The time of each step. By default the steps share out the declared times that no model's rows have passed."""

    def __init__(self, models: Sequence[BanditModel], horizon: int, steps_per_time: int | None) -> None:
        timed = [model for model in models if model.schema.time]
        if steps_per_time and not timed:
            raise ValueError("steps_per_time needs a model with time.")
        self._first = max((int(m.history[TIME].max(initial=0)) for m in timed), default=0)
        declared = min((m.times or len(m.coords.get("time", ())) or horizon for m in timed), default=horizon)
        self._pace = (1, steps_per_time) if steps_per_time else (np.clip(declared - self._first, 1, horizon), horizon)

    def time_of(self, steps: Array) -> Array:
        return self._first + steps * self._pace[0] // self._pace[1]


class ModelWorld:
    """`model` is what the policies believe; `truth` is what generates the outcomes."""

    regret: Regret = "dynamic"
    adaptive = False

    def __init__(self, model: BanditModel, truth: Any, contexts: Any, horizon: int, steps_per_time: int | None) -> None:
        self.model, self.horizon = model, horizon
        source = _true_model(model, truth)
        self._clock = Clock([model, source], horizon, steps_per_time)
        source = source.over_times(int(self._clock.time_of(np.array(horizon - 1))) + 1)
        self.truth = source.fix(truth) if isinstance(truth, Mapping) else source
        self._names = _match_outcomes(model, self.truth)
        self._contexts = contexts
        if not callable(contexts):
            self._pools = self._parse(self._default_contexts() if contexts is None else contexts)
            if not len(self._pools[0]):
                raise DataError("contexts= has no rows.")

    @property
    def steady(self) -> bool:
        return self.truth.schema.is_steady

    @property
    def likelihood(self) -> BanditModel:
        return self.truth

    def open(self, seating: Seating) -> _Session:
        return _Session(self, seating.chunk, seating.luck)

    def block(self, truths: Parameters, runs: int, steps: Array, rng: np.random.Generator) -> Block:
        rows, true_rows = self.contexts(runs, steps, rng)
        repeated = repeat(truths, len(steps))
        values, some = (repeated, true_rows) if self.truth.contextual else (truths, true_rows[:, :1])
        rewards = self.rewards(values, some)
        return Block(rows, rewards, self.outcomes(repeated, true_rows, rng))

    def rewards(self, truths: Parameters, true_rows: Rows) -> Array:
        """Shape (run, step, arm), from true values for each row."""
        rewards = self.truth.forward.rewards(truths, true_rows.ravel())
        if not np.isfinite(rewards).all():
            raise DataError("Some true expected rewards are not finite. Give truth= values or a tighter prior.")
        return rewards.reshape(*true_rows.shape, -1)

    def outcomes(self, truths: Parameters, true_rows: Rows, rng: np.random.Generator) -> dict[str, Array]:
        """Likewise what each arm would give, by the learner's data name."""
        try:
            drawn = self.truth.forward.outcomes(truths, true_rows.ravel(), rng)
        except NotImplementedError as error:
            raise ModelError(f"A simulation needs a likelihood that can be drawn from: {error}") from error
        except CannotDrawError as error:
            raise DataError(f"Outcomes cannot be drawn from the true values: {error}") from error
        return {n: drawn[true].reshape(true_rows.shape + drawn[true].shape[1:]) for n, true in self._names.items()}

    def pool(self) -> list[Rows]:
        """Rows that stand for all the contexts, as the learner's and as the true model's."""
        return self._generated(np.random.default_rng(0), _POOL) if callable(self._contexts) else self._pools

    def contexts(self, runs: int, steps: Array, rng: np.random.Generator) -> list[Rows]:
        """The same contexts as the learner's rows and as the true model's."""
        models, shape = (self.model, self.truth), (runs, len(steps))
        if callable(self._contexts):
            both = self._generated(rng, runs * len(steps))
        elif any(model.schema.contexts for model in models):
            chosen = rng.integers(len(self._pools[0]), size=runs * len(steps))
            both = [pool.take(chosen) for pool in self._pools]
        else:
            both = [model.schema.blank(shape) for model in models]
        both = [rows.reshape(shape) for rows in both]
        for model, rows in zip(models, both, strict=True):
            if model.schema.time:
                rows[TIME] = self._clock.time_of(steps)
        return both

    def _generated(self, rng: np.random.Generator, count: int) -> list[Rows]:
        both = self._parse(self._contexts(rng, count))
        if len(both[0]) != count:
            raise DataError(f"contexts(rng, {count}) returned {len(both[0])} rows.")
        return both

    def _parse(self, contexts: Any) -> list[Rows]:
        parsed = []
        for schema in (self.model.schema, self.truth.schema):
            required = [column for column in schema.contexts if not column.exposure]
            parsed.append(schema.parse_table(schema.spread(contexts), schema.contexts, required)[0])
        return parsed

    def _default_contexts(self) -> Any:
        for model in (self.model, self.truth):
            if len(model.history):
                return model.schema.to_table(model.history)
        needed = {c.name for model in (self.model, self.truth) for c in model.schema.contexts if not c.exposure}
        if needed:
            raise DataError(
                f"The model needs the contexts {listing(sorted(needed))}. "
                "Pass a table to resample as contexts= (--contexts on the command line), or a function that makes one."
            )
        return [{}]


@dataclass(frozen=True)
class _Session:
    world: ModelWorld
    chunk: Chunk
    luck: np.random.Generator

    def block(self, steps: Array) -> Block:
        return self.world.block(self.chunk.truths, self.chunk.runs, steps, self.luck)

    def respond(self, block: Block, arms: Array) -> None:
        """What is played changes nothing here."""

    def test(self) -> Block:
        """New contexts at the last step, for one unit of exposure, on which to judge a recommendation."""
        varied = self.world.truth.schema.contexts or self.world.model.schema.contexts
        steps = np.full(_TEST_CONTEXTS if varied else 1, self.world.horizon - 1)
        rows, true_rows = self.world.contexts(self.chunk.runs, steps, self.luck)
        rewards = self.world.rewards(repeat(self.chunk.truths, len(steps)), self.world.truth.schema.per_unit(true_rows))
        return Block(self.world.model.schema.per_unit(rows), rewards, {})


def repeat(truths: Parameters, steps: int) -> Parameters:
    """Each run's values, once for each of its steps."""
    return truths if steps == 1 else {name: np.repeat(x.T, steps, axis=-1).T for name, x in truths.items()}


def impossible_truth(model: BanditModel, rows: Rows) -> ModelError:
    """For simulated rows, of which the model refused one."""
    among = "; ".join(f"{c.name} in {listing(np.unique(rows[c.field]).tolist())}" for c in model.schema.outcomes)
    return ModelError(f"The truth gave an outcome with zero probability under the model: {among}.")


def _true_model(model: BanditModel, truth: Any) -> BanditModel:
    if truth is None or isinstance(truth, Mapping):
        return model
    if not isinstance(truth, pm.Model):
        example = next(iter(model.declaration.parameters))
        raise TypeError(
            f'truth must be a pm.Model, one of bb.environments, or values by name such as {{"{example}": ...}}.'
        )
    other = BanditModel(truth)
    if other.arms != model.arms:
        raise ModelError(f"The true model's arms must be {listing(model.arms)}, not {listing(other.arms)}.")
    return other


def _match_outcomes(model: BanditModel, truth: BanditModel) -> dict[str, str]:
    """The true model's name for each outcome. Single outcomes match whatever their names."""
    sources = {column.field: column for column in truth.schema.outcomes}
    if len(sources) == len(model.schema.outcomes) == 1:
        sources = {model.schema.outcomes[0].field: truth.schema.outcomes[0]}
    continuous = {
        d for n, d in truth.declaration.observes.items() if truth.declaration.observed[n].dtype.startswith("float")
    }
    for column in model.schema.outcomes:
        source = sources.get(column.field)
        if source is None or source.shape != column.shape:
            raise ModelError(f'The true model must have an outcome "{column.name}" of the same shape.')
        if column.whole and source.field in continuous:
            raise ModelError(f'"{column.name}" is declared as integer, but its true distribution is continuous.')
    return {column.field: sources[column.field].field for column in model.schema.outcomes}
