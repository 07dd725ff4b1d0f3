"""The probability that a decision had, under any policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numba import njit

from bayesband.agent import Agent, Strategy
from bayesband.arrays import Array
from bayesband.beliefs import EngineBeliefs
from bayesband.costs import PASS
from bayesband.inference import Inference
from bayesband.policies import Player
from bayesband.randomness import Stream, branch, generator, new_dice

_REPEATS, _MOST_NUMBERS = 1000, 10**6
"""A random rule is tried so many more times, or fewer where that would take more numbers."""
_RANDOM = frozenset({"draw", "draws", "rng", "dice"})
_SCORES = np.linspace(-5, 5, 41)
_LEAST = 1e-7
"""Quadrature does not reach further into the tails."""


class RecordingAgent(Agent):
    """One run, whose plays' chances are their propensities. It makes the decisions that a plain agent would."""

    UNSAVED = (*Agent.UNSAVED, "watched", "is_recording")

    def __init__(
        self, inference: Inference, strategy: Strategy, runs: int, seed: np.random.SeedSequence, **options: Any
    ) -> None:
        super().__init__(inference, strategy, runs, seed, **options)
        self.seed, self.is_recording, self.watched = seed, True, _Watched(None)
        self.sign, self.has_settings = strategy.sign, bool(inference.model.schema.settings)
        self.plain_player, self._plain_pick = self.player, self._pick
        if self.player.kind != "chances":
            self.player, self._pick = replace(self.player, scores=self._watch), self._pick_and_record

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
        known: dict[bytes, Array] = {}
        for decision, own in enumerate(arms[0].reshape(-1, plays).tolist()):
            odds = Odds(self, decision, step + decision, plays, spent, known)
            shares = odds.of_player(self.plain_player, scores)
            for slot, arm in enumerate(own, decision * plays):
                chances[0, slot] = min(max(shares[arm], _LEAST), 1.0)
                spent += purse.prices[arm] if purse and arm != PASS else 0.0
        return undefined


class _Watched:
    """Beliefs that note what a policy asks of them."""

    def __init__(self, beliefs: Any) -> None:
        self._beliefs, self.asked, self.drawn = beliefs, set[str](), None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.asked.add(name)
        return getattr(self._beliefs, name)

    def draw(self) -> Array:
        self.asked.add("draw")
        self.drawn = self._beliefs.draw()
        return self.drawn.copy()


class Odds:
    """Implements `policies.base.Odds` for one decision. `known` holds what others of its batch have worked out."""

    def __init__(
        self, agent: RecordingAgent, decision: int, step: int, plays: int, spent: float, known: dict[bytes, Array]
    ) -> None:
        self._agent, self._decision, self._step, self._plays = agent, decision, step, plays
        self._spent, self._known = spent, known

    def row(self, scores: Array) -> Array:
        scores = scores if np.ndim(scores) == 3 else np.broadcast_to(scores, self._agent.shape)
        return scores[0, min(self._decision, scores.shape[1] - 1)]

    def of_scores(self, scores: Array | float) -> Array:
        agent, purse = self._agent, self._agent.purse
        rows = np.atleast_2d(scores) + np.zeros(len(agent.available))
        if purse is None:
            return _shares(rows, agent.available, self._plays, -np.inf)
        if purse.costs.budget is None:
            return _shares(purse.gains(rows), agent.available, self._plays, 0.0 if purse.costs.optional else -np.inf)
        rows = np.repeat(rows, -(-_REPEATS // len(rows)), axis=0)
        arms = purse.would_play(
            self._spent, agent.step - agent.rounds, self._aside.dice, rows, agent.available, self._step
        )
        return np.bincount(arms[arms != PASS], minlength=len(agent.available)) / len(arms)

    def of_player(self, player: Player, scores: Array) -> Array:
        """An estimate counts the decision itself among the tries, which makes its reciprocal all but unbiased."""
        agent, watched = self._agent, self._agent.watched
        if player.chances is not None:
            return player.chances(self, scores)
        if not watched.asked & _RANDOM:
            return self.of_scores(self.row(scores))
        is_draw = watched.drawn is not None and np.array_equal(watched.drawn, scores)
        query = agent.queries[:, self._decision : self._decision + 1]
        key = query.tobytes() if agent.has_settings else b""
        if is_draw and self._plays == 1 and not agent.purse and (exact := agent.engine.marginals(query)) is not None:
            if key not in self._known:
                table = exact.table(_SCORES)
                self._known[key] = (table if agent.sign > 0 else table.scaled(-1)).lead(agent.available[None])[0]
            return self._known[key]
        count = int(np.clip(_MOST_NUMBERS // (len(agent.available) * player.draws), 100, _REPEATS))
        if key not in self._known:
            if len(self._known) > 100:
                self._known.clear()
            aside = self._aside
            aside.queries = query if is_draw else np.repeat(query, count, axis=1)
            self._known[key] = (
                aside.draws(count)[0, 0] if is_draw else np.broadcast_to(player.scores(aside), aside.shape)[0]
            )
        return (count * self.of_scores(self._known[key]) + self.of_scores(self.row(scores))) / (count + 1)

    @cached_property
    def _aside(self) -> EngineBeliefs:
        """The agent's beliefs, with random numbers that depend on the step alone."""
        agent, seed = self._agent, branch(self._agent.seed, 3, self._step)
        return agent.twin(Stream(generator(seed)), new_dice(seed))


@njit(cache=True)
def _shares(scores: Array, available: Array, plays: int, least: float) -> Array:
    """How often each arm is among a row's `plays` highest scores, if that reaches `least`. Ties share their places."""
    shares = np.zeros(len(available))
    for row in scores:
        left, above = plays, np.inf
        for _ in range(plays):
            best, ties = -np.inf, 0
            for arm, score in enumerate(row):
                if available[arm] and score >= best and (score < above or left == plays):
                    best, ties = score, ties + 1 if score == best else 1
            if left <= 0 or best < least:
                break
            for arm, score in enumerate(row):
                if available[arm] and score == best:
                    shares[arm] += min(left / ties, 1.0)
            left, above = left - ties, best
    return shares / len(scores)
