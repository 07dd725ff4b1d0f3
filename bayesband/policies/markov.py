"""Index policies for Markov arms, whose states come with each decision as the context "state"."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.errors import DataError, ModelError, check_probability
from bayesband.policies.base import Beliefs, Player, Plays, Settings
from bayesband.policies.chains import STATE, Chains, whittle
from bayesband.policies.problem import Problem


@dataclass(frozen=True, repr=False)
class Whittle(Settings):
    """Plays the arms whose states have the highest Whittle index, for the long-run average or a `discount`.

    Unknown transitions have uniform Dirichlet priors. They are learned from the states in consecutive rounds, and
    drawn afresh from their posterior at lengthening intervals.
    """

    chains: Chains
    discount: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.chains, Chains):
            raise TypeError(f"{type(self).__name__} takes a bb.Chains, not {type(self.chains).__name__}.")
        if self.discount is not None:
            check_probability("discount", self.discount)

    def start(self, problem: Problem) -> Player:
        if {c.name: c.shape for c in problem.model.schema.contexts}.get(STATE) != (problem.arms,):
            raise ModelError(
                f'Markov arms need a context "{STATE}" with dims (obs, arm). bb.presets.markov(arms, states) has one.'
            )
        memory = _Transitions(self.chains, self.discount, problem)
        return Player(memory.scores, memory)


@dataclass(frozen=True, repr=False)
class MarkovGittins(Whittle):
    """For rested arms, which keep their state while others are played, this maximises the discounted reward."""

    discount: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.chains.rested:
            raise ValueError("The Gittins index is for arms that are frozen while they rest. Use bb.Whittle.")


class _Transitions:
    def __init__(self, chains: Chains, discount: float | None, problem: Problem) -> None:
        rewards, self._moves = chains.arrays(problem.arms)
        self._rewards, self._discount, self._states = problem.sign * rewards, discount, chains.states
        self._learns, self._due = bool(np.isnan(self._moves).any()), 0.0
        if self._learns:
            self._counts = np.zeros((problem.runs, *self._moves.shape))
            self._last = np.zeros((problem.runs, 2, problem.arms), np.int64)
            self._last_steps = np.full(problem.runs, -1)
        else:
            indices = chains.signed(problem.sign).indices(discount)
            self._indices = np.broadcast_to(indices, (1, problem.arms, chains.states))

    def scores(self, beliefs: Beliefs) -> Array:
        states = self._checked(beliefs.queries[STATE])
        if self._learns and beliefs.step >= self._due:
            drawn = beliefs.rng.standard_gamma(1 + self._counts)
            moves = np.where(np.isnan(self._moves), drawn / drawn.sum(-1, keepdims=True), self._moves)
            self._indices, _ = whittle(self._rewards, moves, self._discount)
            self._due = beliefs.step + np.sqrt(2 * beliefs.step)
        return _look_up(self._indices, states)

    def learn(self, plays: Plays) -> None:
        states = self._checked(plays.rows[STATE])
        if self._learns:
            _count(self._counts, self._last, self._last_steps, states, plays.arms, plays.steps, plays.weights)

    def fade(self, factors: Array) -> None:
        if self._learns:
            self._counts *= factors.reshape(-1, 1, 1, 1, 1)
            self._last_steps[factors == 0] = -1

    def means(self, beliefs: Beliefs) -> Array:
        return _look_up(self._rewards[None, :, 1], self._checked(beliefs.queries[STATE]))

    def _checked(self, states: Array) -> Array:
        if not (valid := (states >= 0) & (states < self._states) & (states % 1 == 0)).all():
            raise DataError(f"The chains have the states 0 to {self._states - 1}, not {states[~valid][0]:g}.")
        return states.astype(np.int64)


def _look_up(table: Array, states: Array) -> Array:
    return np.take_along_axis(table, states.mT, axis=2).mT


@njit(cache=True)
def _count(
    counts: Array, last: Array, last_steps: Array, states: Array, arms: Array, steps: Array, weights: Array | None
) -> None:
    """`last` holds the latest round's actions and states. Rounds that are not consecutive show no transition."""
    for run, play in np.ndindex(arms.shape):
        weight = 1.0 if weights is None else weights[run, play]
        if weight == 0 or steps[run, play] < last_steps[run]:
            continue
        if steps[run, play] > last_steps[run]:
            for arm, state in enumerate(states[run, play]):
                if steps[run, play] == last_steps[run] + 1:
                    counts[run, arm, last[run, 0, arm], last[run, 1, arm], state] += weight
                last[run, 0, arm], last[run, 1, arm] = 0, state
            last_steps[run] = steps[run, play]
        last[run, 0, arms[run, play]] = 1
