"""A world that is a small class and not a PyMC model: what that class provides, and how a study runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from pytensor.tensor.random import basic

from bayesband.arrays import Array, Rows
from bayesband.errors import DataError, ModelError, check_number
from bayesband.model import TIME, BanditModel
from bayesband.model.declaration import kind
from bayesband.model.payoff import Payoff
from bayesband.model.schema import for_each_arm
from bayesband.simulation.world import Block, Clock, Regret, Seating

_MEANS_ALONE = (
    'An environment gives mean outcomes, and those do not settle this model\'s "expected_reward". '
    "Describe the world as a pm.Model instead."
)


class Environment(ABC):
    """Gives each arm's mean outcome at each step, for many runs at once. Only `means` is required.

    Each policy and each chunk of runs gets its own shallow copy, on which the attributes below are set before
    `start`. Make anything that changes there.
    """

    regret: ClassVar[Literal["dynamic", "static", "own"]] = "dynamic"
    """Against the best arm at each step, against the best single arm so far, or as `respond` returns it."""
    benchmark: ClassVar[str] = "the environment's own benchmark"
    """In words, what its own regret is against."""
    steady: ClassVar[bool] = False
    """Whether the means never change."""
    noise: float | None = None
    """The standard deviation of Normal outcomes, in place of the model's."""

    runs: int
    arms: tuple[Any, ...]
    horizon: int
    plays: int
    sign: int
    """-1 when lower is better, and otherwise 1."""
    rng: np.random.Generator
    forecast: Callable[[], Array]
    """The policy's scores, shape (run, arm), if it were to choose now. For environments that define `respond`."""
    _draw: Callable[[Array], Array]

    def start(self) -> None:  # noqa: B027
        """Set up the runs."""

    @abstractmethod
    def means(self, step: int) -> ArrayLike:
        """Broadcasts to (run, arm). Steps count from 0."""

    def contexts(self, step: int) -> Mapping[str, ArrayLike]:
        """The model's contexts by name, each with a leading axis of runs. It is called just before `means`."""
        return {}

    def outcomes(self, means: Array) -> Array:
        """For means of shape (run, step, arm). By default they follow the model's likelihood."""
        return self._draw(means)

    def respond(self, played: Array, outcomes: Array) -> Array | None:  # noqa: B027
        """Told after each round which arms were played, as a mask of shape (run, arm), and every arm's outcome."""


class Casino:
    """Checks an environment against a model, and opens it for each chunk of runs."""

    truth = None

    def __init__(self, model: BanditModel, environment: Environment, horizon: int, steps_per_time: int | None) -> None:
        if environment.regret not in ("dynamic", "static", "own"):
            raise ValueError(f'An environment\'s regret is "dynamic", "static" or "own", not {environment.regret!r}.')
        if len(model.schema.outcomes) > 1 or model.schema.outcomes[0].shape:
            raise ModelError("An environment gives one number for each play, so the model needs a single outcome.")
        try:
            self.payoff = Payoff(model)
        except ModelError:
            raise ModelError(_MEANS_ALONE) from None
        if not self.payoff.field and model.declaration.sole_outcome(basic.CategoricalRV):
            raise ModelError(_MEANS_ALONE)
        self.model, self.environment, self.horizon = model, environment, horizon
        plain = environment.noise is None and type(environment).outcomes is Environment.outcomes
        self.likelihood = model if plain else None
        """The model that outcomes follow, if any."""
        self.clock = Clock([model], horizon, steps_per_time)
        self.regret: Regret = environment.regret
        self.adaptive = type(environment).respond is not Environment.respond
        self.steady, self.benchmark = environment.steady, environment.benchmark

    def open(self, seating: Seating) -> _Session:
        return _Session(self, seating)


class _Session:
    def __init__(self, casino: Casino, seating: Seating) -> None:
        self._casino, self._schema, self._seating = casino, casino.model.schema, seating
        self._world = world = copy(casino.environment)
        world.runs, world.arms, world.horizon = seating.chunk.runs, casino.model.arms, casino.horizon
        world.plays, world.sign, world.rng = seating.plays, seating.sign, seating.luck
        world.forecast, world._draw = self._forecast, self._draw
        world.start()
        self._arguments: dict[int, Array | None] = {}

    def block(self, steps: Array) -> Block:
        world, schema = self._world, self._schema
        rows, means = schema.blank((world.runs, len(steps))), np.empty((world.runs, len(steps), len(world.arms)))
        if schema.time:
            rows[TIME] = self._casino.clock.time_of(steps)
        for i, step in enumerate(steps.tolist()):
            self._queries = rows[:, i : i + 1]
            self._set_contexts(rows[:, i], world.contexts(step))
            given = world.means(step)
            try:
                means[:, i] = given
            except ValueError:
                raise DataError(f"means() must give the shape (run, arm) = {means[:, i].shape}, or (arm,).") from None
        if not np.isfinite(means).all():
            raise DataError("The environment's means must be finite.")
        [column] = schema.outcomes
        outcomes = np.broadcast_to(world.outcomes(means), means.shape)
        if type(world).outcomes is not Environment.outcomes:
            column.parse(outcomes.ravel(), None)
        rewards = self._rewards(rows, means)
        self._last = Block(rows, rewards[:, :1] if world.steady else rewards, {column.field: outcomes})
        return self._last

    def respond(self, block: Block, arms: Array) -> Array | None:
        played = (arms[..., None] == np.arange(len(self._world.arms))).any(1)
        [outcomes] = block.outcomes.values()
        regret = self._world.respond(played, outcomes[:, 0])
        if self._world.regret == "own" and (regret is None or np.shape(regret) != (self._world.runs,)):
            raise DataError('With regret = "own", respond() must return the round\'s regret in each run.')
        return regret if self._world.regret == "own" else None

    def test(self) -> Block:
        return Block(self._last.rows[:, -1:], self._last.rewards[:, -1:], {})

    def _set_contexts(self, rows: Rows, given: Mapping[str, ArrayLike]) -> None:
        if given or self._schema.required:
            self._schema.fill_contexts(rows, given)

    def _forecast(self) -> Array:
        if not self._casino.adaptive:
            raise TypeError("forecast() is for an environment that defines respond().")
        return self._seating.score(self._queries)[:, 0].copy()

    def _rewards(self, rows: Rows, means: Array) -> Array:
        if self._casino.payoff.field:
            return means
        each = for_each_arm(rows, np.arange(means.shape[2]))
        each[self._schema.outcomes[0].field] = means
        return self._casino.payoff(each) * (each[exposure] if (exposure := self._casino.payoff.exposure) else 1)

    def _draw(self, means: Array) -> Array:
        [likelihood] = self._casino.model.declaration.observed.values()
        rng, op = self._world.rng, type(likelihood.owner.op)
        if self._world.noise is not None:
            if self._schema.outcomes[0].whole:
                raise ModelError(f"noise= gives Normal outcomes, but the model's are {kind(likelihood)}.")
            return rng.normal(means, check_number("noise", self._world.noise, 0))
        if op is basic.NormalRV and (sd := self._argument(1)) is not None:
            return rng.normal(means, sd)
        highest = self._argument(0) if op is basic.BinomialRV else 1 if op is basic.BernoulliRV else np.inf
        if op not in (basic.BernoulliRV, basic.BinomialRV, basic.PoissonRV, basic.ExponentialRV) or highest is None:
            raise ModelError(
                f"A mean does not settle the model's {kind(likelihood)} outcomes. Give the environment noise= for "
                "Normal ones, or its own method outcomes(means)."
            )
        if (outside := (means < 0) | (means > highest)).any():
            raise DataError(f"{kind(likelihood)} outcomes cannot have the mean {means[outside][0]:g}.")
        if op is basic.BernoulliRV:
            return rng.random(means.shape) < means
        if op is basic.BinomialRV:
            return rng.binomial(np.asarray(highest, int), means / highest)
        return rng.poisson(means) if op is basic.PoissonRV else rng.exponential(means)

    def _argument(self, position: int) -> Array | None:
        """One of the likelihood's, for each arm, if that is all it depends on."""
        if position not in self._arguments:
            exposed = any(column.exposure for column in self._schema.contexts)
            self._arguments[position] = None if exposed else self._casino.payoff.argument(position)
        return self._arguments[position]
