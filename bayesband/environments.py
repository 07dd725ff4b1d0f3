"""Worlds that change or cheat. Pass one to `simulate` as `truth=`, or subclass `Environment` for your own."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesband.arrays import Array
from bayesband.errors import DataError, check_count, check_number, listing
from bayesband.policies.chains import STATE, Chains
from bayesband.simulation.casino import Environment

__all__ = ["Adversary", "Drifting", "Environment", "Hard", "Markov", "Switching", "Table"]


@dataclass
class Switching(Environment):
    """Means that change abruptly. `phases` has a row of them for each phase, and `at` the steps between the phases.

    By default the phases are equally long.
    """

    phases: Any
    at: Sequence[int] | None = None
    _: KW_ONLY
    noise: float | None = None

    def start(self) -> None:
        self._rows = _by_arm("phases", self.phases, self.arms)
        count = len(self._rows)
        self._steps = _steps(self.at, np.arange(1, count) * self.horizon / count)
        if (self._steps >= self.horizon).any():
            raise ValueError(f"A switch at step {self._steps[-1]:g} would come after the horizon of {self.horizon}.")

    def means(self, step: int) -> ArrayLike:
        return self._rows[self._steps.searchsorted(step, side="right")]


@dataclass
class Drifting(Environment):
    """Means that move in straight lines through the rows of `waypoints`, reaching each at its step in `at`.

    By default they are evenly spaced from the first step to the last.
    """

    waypoints: Any
    at: Sequence[int] | None = None
    _: KW_ONLY
    noise: float | None = None

    def start(self) -> None:
        self._rows = _by_arm("waypoints", self.waypoints, self.arms)
        self._steps = _steps(self.at, np.linspace(0, max(self.horizon - 1, 1), len(self._rows)))

    def means(self, step: int) -> ArrayLike:
        place = np.interp(step, self._steps, np.arange(len(self._rows)))
        before, after = self._rows[int(place)], self._rows[int(np.ceil(place))]
        return before + place % 1 * (after - before)


@dataclass
class Table(Environment):
    """Fixed outcomes, with a row for each step and a column for each arm."""

    rewards: Any
    regret = "static"

    def start(self) -> None:
        self._rows = _by_arm("rewards", self.rewards, self.arms)
        if len(self._rows) < self.horizon:
            raise DataError(f"The table has {len(self._rows):,} rows, too few for a horizon of {self.horizon:,}.")

    def means(self, step: int) -> ArrayLike:
        return self._rows[step]

    def outcomes(self, means: Array) -> Array:
        return means


@dataclass
class Hard(Environment):
    """The family behind the sqrt(KT) lower bound: all arms at 1/2, but a random one at (1 + epsilon) / 2.

    By default epsilon is sqrt(K / T). When minimising, that arm is as far below.
    """

    epsilon: float | None = None
    _: KW_ONLY
    noise: float | None = None
    steady = True

    def start(self) -> None:
        count = len(self.arms)
        epsilon = min(1, np.sqrt(count / self.horizon)) if self.epsilon is None else self.epsilon
        best = self.rng.integers(count, size=(self.runs, 1)) == np.arange(count)
        self._means = (1 + self.sign * check_number("epsilon", epsilon, 0, 1) * best) / 2

    def means(self, step: int) -> ArrayLike:
        return self._means


@dataclass
class Adversary(Environment):
    """Knows the policy and the history, but not the policy's random numbers.

    The arms that the policy now scores highest get the worse of `low` and `high`, and all others the better. If all
    tie, one is spared.
    """

    low: float = 0.0
    high: float = 1.0
    regret = "static"

    def means(self, step: int) -> ArrayLike:
        scores = self.forecast()
        favoured = scores == scores.max(1, keepdims=True)
        favoured[favoured.all(1), self.rng.integers(len(self.arms))] = False
        return np.where(favoured == (self.sign > 0), self.low, self.high)

    def outcomes(self, means: Array) -> Array:
        return means

    def respond(self, played: Array, outcomes: Array) -> None:
        """Defining this has the environment consulted round by round."""


@dataclass
class Markov(Environment):
    """Markov arms, which all start in the state `first`. Their states are the context "state".

    Regret is against the index policy that knows the chains and plays its own copy of them, with the same luck.
    It counts the rewards of resting arms too, and can be negative.
    """

    chains: Chains
    discount: float | None = None
    first: int = 0
    _: KW_ONLY
    noise: float | None = None
    regret, benchmark = "own", "the index policy that knows the chains"

    def start(self) -> None:
        check_count("first", self.first, least=0, most=self.chains.states - 1)
        self._rewards, moves = self.chains.known(len(self.arms))
        indices = self.chains.signed(self.sign).indices(self.discount)
        self._indices, self._thresholds = np.broadcast_to(indices, self._rewards[:, 0].shape), moves.cumsum(3)[..., :-1]
        self._states = np.full((2, self.runs, len(self.arms)), self.first)
        self._each = np.arange(len(self.arms))

    def contexts(self, step: int) -> Mapping[str, ArrayLike]:
        return {STATE: self._states[0]}

    def means(self, step: int) -> ArrayLike:
        return self._rewards[self._each, 1, self._states[0]]

    def respond(self, played: Array, outcomes: Array) -> Array:
        ties, luck = self.rng.random((2, *played.shape))
        ranks = np.lexsort((ties, -self._indices[self._each, self._states[1]])).argsort(1)
        where = self._each, np.array([played, ranks < self.plays], int), self._states
        own, benchmark = self._rewards[where].sum(2)
        self._states = (luck[..., None] >= self._thresholds[where]).sum(3)
        return self.sign * (benchmark - own)


def _by_arm(name: str, table: Any, arms: Sequence[Any]) -> Array:
    """A matrix with a column for each arm, in order, from one that may have them by label."""
    if not isinstance(table, np.ndarray | list | tuple) or (len(table) and isinstance(table[0], Mapping)):
        table = pd.DataFrame(table)
        if missing := [arm for arm in arms if arm not in table]:
            raise DataError(f"{name} has no column for the arm {listing(missing)}. It has {listing(table)}.")
        table = table[list(arms)]
    try:
        rows = np.asarray(table, float)
    except TypeError, ValueError:
        rows = np.full(0, np.nan)
    if rows.shape[1:] != (len(arms),) or not len(rows) or not np.isfinite(rows).all():
        raise DataError(f"{name} must be rows of {len(arms)} finite numbers, one for each arm.")
    return rows


def _steps(given: Sequence[int] | None, default: Array) -> Array:
    steps = default if given is None else np.atleast_1d(np.asarray(given, float))
    if steps.shape != default.shape or not (np.diff(steps) > 0).all() or not (steps >= 0).all():
        raise ValueError(f"at must be {len(default)} increasing steps, not {given!r}.")
    return steps
