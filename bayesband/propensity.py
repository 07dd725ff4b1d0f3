"""The probability that a decision had, under any policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numba import njit

from bayesband.agent import Agent, Strategy
from bayesband.arrays import Array, Rows
from bayesband.beliefs import EngineBeliefs
from bayesband.costs import PASS
from bayesband.inference import Inference
from bayesband.inference.particles.moves import resample
from bayesband.policies import Player, Plays
from bayesband.randomness import Stream, branch, generator

type Known = dict[tuple[bytes, float], tuple[Array, int]]

_REPEATS, _FEWEST_REPEATS, _MOST_NUMBERS = 1000, 100, 10**6
"""A random rule is tried so many more times, or fewer where that would take more numbers."""
_RANDOM = frozenset({"draw", "draws", "rng", "dice"})
_SCORES = np.linspace(-5, 5, 41)
_LEAST = 1e-7
"""Quadrature does not reach further into the tails."""


class RecordingAgent(Agent):
    """One run, whose plays' chances are their propensities. It makes the decisions that a plain agent would."""

    UNSAVED = (*Agent.UNSAVED, "watched", "is_recording", "_aside")

    def __init__(
        self, inference: Inference, strategy: Strategy, runs: int, seed: np.random.SeedSequence, **options: Any
    ) -> None:
        super().__init__(inference, strategy, runs, seed, **options)
        self.is_recording, self.is_choosing, self.watched = True, False, _Watched(None)
        self.has_settings = bool(inference.model.schema.settings)
        self._aside, self._words = Stream(generator(seed)), branch(seed, 3).generate_state(3, np.uint64)
        self.plain_player, self._plain_pick = self.player, self._pick
        if self.player.kind != "chances":
            self.player, self._pick = replace(self.player, scores=self._watch), self._pick_and_record

    def choose(self, plays: Plays, available: Array | None = None, count: int = 1, offset: int | None = None) -> None:
        """If it fails, it stays `is_choosing`: it may have used up random numbers."""
        self.is_choosing = True
        super().choose(plays, available, count, offset)
        self.is_choosing = offset is not None

    def beliefs_aside(self, step: int) -> EngineBeliefs:
        """With random numbers that depend on the step alone, since a replay does not draw them."""
        self._aside.jump(self._words, step)
        return self.twin(self._aside, self._aside.rng.bit_generator.random_raw(1))

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        was_recording, self.is_recording = self.is_recording, False
        try:
            yield
        finally:
            self.is_recording = was_recording

    def _watch(self, beliefs: Any) -> Array:
        self.watched = _Watched(beliefs)
        return self.plain_player.scores(self.watched)

    def _pick_and_record(
        self,
        dice: Array,
        scores: Array,
        available: Array,
        arms: Array,
        steps: Array,
        chances: Array,
        step: int,
        plays: int,
    ) -> int:
        purse = self.purse
        spent = float(purse.spent[0]) if purse else 0.0
        undefined = self._plain_pick(dice, scores, available, arms, steps, chances, step, plays)
        if undefined >= 0 or not self.is_recording:
            return undefined
        known: Known = {}
        for decision, own in enumerate(arms[0].reshape(-1, plays).tolist()):
            odds = Odds(self, decision, step + decision, plays, spent, known)
            shares = odds.of_player(self.plain_player, scores)
            for slot, arm in enumerate(own, decision * plays):
                chances[0, slot] = min(max(shares[arm], _LEAST), 1.0)
                spent += purse.prices[arm] if purse and arm != PASS else 0.0
        return undefined


class _Watched:
    """Beliefs that note what a policy asks of them."""

    asked: set[str]

    def __init__(self, beliefs: Any) -> None:
        self._beliefs, self.asked, self._drawn = beliefs, set(), b""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.asked.add(name)
        return getattr(self._beliefs, name)

    def draw(self) -> Array:
        self.asked.add("draw")
        self._drawn = (drawn := self._beliefs.draw()).tobytes()
        return drawn

    def gave(self, scores: Array) -> bool:
        """Whether these are one posterior draw, untouched."""
        return np.asarray(scores).tobytes() == self._drawn


class Odds:
    """Implements `policies.base.Odds` for one decision. `known` holds what others of its batch have worked out."""

    def __init__(self, agent: RecordingAgent, decision: int, step: int, plays: int, spent: float, known: Known) -> None:
        self._agent, self._decision, self._step, self._plays = agent, decision, step, plays
        self._spent, self._known = spent, known

    def row(self, scores: Array) -> Array:
        scores = (
            scores
            if np.shape(scores)[2:] == self._agent.available.shape
            else np.broadcast_to(scores, self._agent.shape)
        )
        return scores[0, min(self._decision, scores.shape[1] - 1)]

    def of_scores(self, scores: Array | float, weights: Array | None = None) -> Array:
        agent, purse = self._agent, self._agent.purse
        rows = np.atleast_2d(scores) if np.ndim(scores) else np.full((1, len(agent.available)), scores)
        if purse is None or purse.costs.budget is None:
            least = 0.0 if purse and purse.costs.optional else -np.inf
            return _shares(purse.gains(rows) if purse else rows, weights, agent.available, self._plays, least)
        rows = rows[resample(np.ones(len(rows)) / len(rows) if weights is None else weights, _REPEATS, 0.5)]
        first_step, dice = agent.step - agent.rounds, agent.beliefs_aside(self._step).dice
        arms = purse.would_play(self._spent, first_step, dice, rows.astype(float), agent.available, self._step)
        return np.bincount(arms[arms != PASS], minlength=len(agent.available)) / len(arms)

    def of_player(self, player: Player, scores: Array) -> Array:
        """An estimate counts the decision itself among the tries, which makes its reciprocal all but unbiased."""
        agent, decision = self._agent, self._decision
        if player.chances is not None:
            return player.chances(self, scores)
        if not agent.watched.asked & _RANDOM:
            return self.of_scores(self.row(scores))
        query = agent.queries[:, decision : decision + 1]
        key = (
            query.tobytes() if agent.has_settings else b"",
            self._spent * bool(agent.purse and agent.purse.costs.budget),
        )
        if key not in self._known:
            self._known[key] = self._tried(player, query, agent.watched.gave(scores))
        shares, tries = self._known[key]
        return (tries * shares + self.of_scores(self.row(scores))) / (tries + 1) if tries else shares

    def _tried(self, player: Player, query: Rows, is_draw: bool) -> tuple[Array, int]:
        """The chances, and the number of tries behind them, or 0 if they are exact."""
        agent = self._agent
        if is_draw and self._plays == 1 and not agent.purse and (exact := agent.engine.marginals(query)) is not None:
            table = exact.table(_SCORES)
            return (table if agent.sign > 0 else table.scaled(-1)).lead(agent.available[None])[0], 0
        if is_draw and (particles := agent.engine.particles(query)):
            return self.of_scores(particles[0] if agent.sign > 0 else -particles[0], particles[1]), 0
        count = min(max(_MOST_NUMBERS // (len(agent.available) * player.draws), _FEWEST_REPEATS), _REPEATS)
        aside = agent.beliefs_aside(self._step)
        aside.queries = query if is_draw else np.repeat(query, count, axis=1)
        tries = aside.draws(count)[0, 0] if is_draw else np.broadcast_to(player.scores(aside), aside.shape)[0]
        return self.of_scores(tries), count


@njit(cache=True)
def _shares(scores: Array, weights: Array | None, available: Array, plays: int, least: float) -> Array:
    """How often each arm is among a row's `plays` highest scores, if that reaches `least`. Ties share their places."""
    shares = np.zeros(len(available))
    for row in range(len(scores)):
        left, above, weight = plays, np.inf, 1 / len(scores) if weights is None else weights[row]
        while left > 0:
            best, ties = -np.inf, 0
            for arm in range(len(shares)):
                counts = available[arm] and (scores[row, arm] < above or left == plays)
                best = max(best, scores[row, arm] if counts else -np.inf)
            for arm in range(len(shares)):
                ties += available[arm] & (scores[row, arm] == best)
            if best < least or not ties:
                break
            for arm in range(len(shares)):
                shares[arm] += (available[arm] & (scores[row, arm] == best)) * weight * min(left / ties, 1.0)
            left, above = left - ties, best
    return shares
