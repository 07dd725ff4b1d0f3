"""What every engine offers. All arrays have a leading run axis; a live bandit is one run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.tables import Table
from bayesband.inference.tails import LEVELS, Tabulated, Tails
from bayesband.model import BanditModel
from bayesband.randomness import Stream


class Marginals(Protocol):
    """Exact distributions, one for each entry of an array. Arguments broadcast against that array."""

    def mean(self) -> Array: ...

    def sd(self) -> Array: ...

    def quantile(self, level: Array | float) -> Array: ...

    def table(self, scores: Array) -> Table:
        """With a knot at about the quantile of each of some evenly spaced standard Normal scores."""


class Sampler(ABC):
    """The posteriors of independent runs, each starting from the model's prior and history."""

    model: BanditModel
    runs: int

    @abstractmethod
    def update(self, rows: Rows) -> None:
        """Learn from rows of shape (run, row), or raise `ImpossibleRowError` and learn nothing."""

    @abstractmethod
    def select(self, runs: Array) -> Self:
        """The runs at these positions. Updating either one does not change the other."""

    @abstractmethod
    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        """Draws of every run's parameters, one run after another, as accurate as those behind a decision."""

    def rewards_each(self, queries: Rows, weights: Array, draws: int, stream: Stream) -> Array:
        """Likewise the expected rewards, shape (run, draw, arm), averaged over weighted queries that share a time."""
        return self.model.average_rewards(self.sample_each(draws, stream), queries, weights).reshape(
            self.runs, draws, -1
        )

    def sample(self, draws: int, stream: Stream) -> Parameters:
        """Draws of the first run's parameters, as accurate as they can be made."""
        return self.select(np.zeros(1, int)).sample_each(draws, stream)

    def marginals(self, queries: Rows) -> Marginals | None:
        """The expected rewards' exact distributions, where they are known and the arms are independent."""
        return None


class Engine(Sampler):
    """A sampler that is quick enough to consult after every row.

    `queries` has shape (run, decision) and holds contexts. Answers are about expected rewards, and have shape
    (run, decision, arm) or broadcast to it. Only `update` changes what later calls return.
    """

    successor: Inference | None = None
    """What it has handed over to, if it found itself too inaccurate."""

    @abstractmethod
    def draw(self, queries: Rows, stream: Stream) -> Array:
        """One joint draw for each decision, independent of the others."""

    def draws(self, queries: Rows, count: int, stream: Stream) -> Array:
        """Several for each decision, shape (run, decision, draw, arm)."""
        return self.draw(np.repeat(queries, count, axis=1), stream).reshape(*queries.shape, count, -1)

    @abstractmethod
    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        """With a leading axis for the levels."""

    @abstractmethod
    def mean(self, queries: Rows, stream: Stream) -> Array: ...

    def particles(self, query: Rows) -> tuple[Array, Array] | None:
        """For one run and decision: the rewards, shape (particle, arm), and their weights, where it keeps any."""
        return None

    def tails(self, queries: Rows, stream: Stream) -> Tails:
        return Tabulated(self.quantiles(queries, LEVELS, stream))

    def sample_rewards(self, queries: Rows, draws: int, stream: Stream) -> Array:
        """As `sample`, but the expected rewards, shape (draw, arm), averaged over queries that share a time."""
        return self.model.average_rewards(self.sample(draws, stream), queries)

    def diagnose(self) -> dict[str, Any]:
        """Measures of how far the first run's posterior can be trusted."""
        return {}


@dataclass(frozen=True)
class Inference:
    """The engine chosen for a model."""

    name: str
    exact: bool
    reason: str
    model: BanditModel = field(repr=False, compare=False)
    start: Callable[[int, np.random.SeedSequence], Engine] = field(repr=False, compare=False)
    """Makes the engine for a number of runs."""
    runs_at_once: int = field(repr=False)
    """How many runs of a study one engine should carry."""
    open_ended: bool = field(default=False, repr=False)
    """Whether it carries the model's processes past the declared times by itself."""
    run_by_run: bool = field(default=False, repr=False)
    """Whether each run keeps its own weighted points, which makes many runs slow."""
    beta_arms: bool = field(default=False, repr=False)
    """Whether the arms' rates are independent, with Beta posteriors."""
    without_history: Callable[[], Inference] = field(default=NotImplemented, repr=False, compare=False)
    """The same for the model without its own rows."""

    def __str__(self) -> str:
        return f"{self.name}, {'exact' if self.exact else 'approximate'} ({self.reason})"
