"""Played rows on their way back to an agent."""

from collections import deque
from collections.abc import Callable

import numpy as np

from bayesband.agent import Agent
from bayesband.arrays import Array, Rows
from bayesband.costs import PASS
from bayesband.errors import ImpossibleRowError
from bayesband.model import ARM, BanditModel
from bayesband.simulation.world import impossible_truth

type Delays = Callable[[np.random.Generator, tuple[int, ...]], Array]
type _Pool = tuple[Array, ...]
"""For some rows: the round at which each is due, its run, itself and its notes."""

_NEAR = 32


class Feedback:
    """Every outcome takes `delay` further rounds. A round has `width` rows in each run."""

    def __init__(self, agent: Agent, model: BanditModel, width: int, delay: int) -> None:
        self._agent, self._model, self._width, self._delay = agent, model, width, delay
        self._passes = agent.purse is not None and agent.purse.may_pass
        self._waiting: deque[tuple[Rows, Array]] = deque()
        self._delivered = 0

    def send(self, rows: Rows, notes: Array) -> None:
        self._waiting.append((rows, notes))

    def deliver(self, step: float) -> None:
        """Let the agent know what is due by the start of the round `step`, which counts from 0."""
        due = []
        while self._waiting and (wanted := (step - self._delay) * self._width - self._delivered) > 0:
            rows, notes = self._waiting.popleft()
            if rows.shape[1] > wanted:
                self._waiting.appendleft((rows[:, int(wanted) :], notes[:, int(wanted) :]))
                rows, notes = rows[:, : int(wanted)], notes[:, : int(wanted)]
            due.append((rows, notes))
            self._delivered += rows.shape[1]
        if due:
            self._tell(
                *(due[0] if len(due) == 1 else (np.concatenate(parts, axis=1) for parts in zip(*due, strict=True)))
            )

    def _tell(self, rows: Rows, notes: Array, known: Array | None = None) -> None:
        if self._passes or known is not None:
            known = rows[ARM] != PASS if known is None else known & (rows[ARM] != PASS)
            if not known.any():
                return
            if len(rows) == 1:
                rows, notes, known = rows[known][None], notes[known][None], None
            else:
                # Any true row can stand in a gap, where it has no weight.
                rows, notes = (np.where(known, part, part[known][:1]) for part in (rows, notes))
        plays = self._agent.view(rows, notes, None if known is None else known.astype(float))
        try:
            self._agent.learn(plays)
        except ImpossibleRowError as error:
            raise impossible_truth(self._model, rows[:, error.row]) from None


class ScatteredFeedback(Feedback):
    """Each round of each run has its own delay, so runs hear of different numbers of rows."""

    def __init__(self, agent: Agent, model: BanditModel, width: int, delays: Delays, rng: np.random.Generator) -> None:
        super().__init__(agent, model, width, 0)
        self._delays, self._rng, self._sent = delays, rng, 0
        self._near: list[_Pool] = []
        self._far: list[_Pool] = []
        self._sorted_until = 0.0
        """Nothing far is due by this round, so that long delays are not looked through at every one."""

    def send(self, rows: Rows, notes: Array) -> None:
        shape = len(rows), rows.shape[1] // self._width
        delays = np.asarray(self._delays(self._rng, shape), float)
        if delays.shape != shape or not (delays >= 0).all():
            raise ValueError("delay(rng, size) must return an array of that size, with no negative delay.")
        due = np.repeat(self._sent + np.arange(shape[1]) + 1 + delays, self._width, axis=1)
        self._near.append(tuple(part[due < np.inf] for part in (due, np.indices(rows.shape)[0], rows, notes)))
        self._sent, self._runs = self._sent + shape[1], len(rows)

    def deliver(self, step: float) -> None:
        if not self._near:
            return
        if step > self._sorted_until:
            self._sorted_until = step + _NEAR
            self._near, self._far = ([part] for part in _split(self._far + self._near, self._sorted_until))
        (_, runs, rows, notes), waiting = _split(self._near, step)
        self._near = [waiting]
        if len(runs):
            order = np.argsort(runs, kind="stable")
            slots = np.arange(len(runs)) - runs[order].searchsorted(runs[order])
            places = np.full((self._runs, slots.max() + 1), -1)
            places[runs[order], slots] = order
            self._tell(rows.take(places), notes.take(places), places >= 0)


def _split(pools: list[_Pool], step: float) -> tuple[_Pool, _Pool]:
    """What is due by that step, and the rest."""
    pool = [np.concatenate(parts, dtype=parts[0].dtype) for parts in zip(*pools, strict=True)]
    due = pool[0] <= step
    return tuple(part.compress(due) for part in pool), tuple(part.compress(~due) for part in pool)
