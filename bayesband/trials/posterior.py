"""Many trials' posteriors at one look, and the probabilities that compare their arms. Higher is always better."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.inference import Marginals, Sampler
from bayesband.inference.tables import Table
from bayesband.randomness import Stream
from bayesband.trials.population import Population

_SCORES = np.linspace(-5, 5, 41)
DRAWS, CLOSE_DRAWS, FINAL_DRAWS = 512, 4096, 100_000
"""In a simulation; in a simulation where a probability is close to its threshold; and in a real analysis."""


class Posterior(ABC):
    """Masks, margins and results have shape (run, arm). Outside a mask, results mean nothing."""

    exact = False

    def __init__(self, engine: Sampler, population: Population, sign: int, stream: Stream) -> None:
        self.engine, self.stream, self._population, self._sign = engine, stream, population, sign

    @abstractmethod
    def mean(self) -> Array: ...

    @abstractmethod
    def below(self, values: Array) -> Array:
        """The chance that each arm is below its value."""

    @abstractmethod
    def lead(self, among: Array, margin: float) -> Array:
        """The chance that each arm exceeds all the others by more than `margin`."""

    @abstractmethod
    def spread(self, among: Array, margin: float) -> Array:
        """For each run, the chance that the arms all lie within `margin` of each other."""

    @abstractmethod
    def beats(self, among: Array, rivals: Array, margins: Array) -> Array:
        """The chance that each arm exceeds its run's rival by more than its margin."""

    def sharpen(self, among: Array, chances: Array, threshold: float) -> bool:
        """Makes a run's answers more precise if chance alone could put one across `threshold`. Says if it did."""
        return False

    def of(self, engine: Sampler) -> Posterior:
        """The same questions, put to another engine."""
        return posterior_of(engine, self._population, self._sign, self.stream)

    def draws(self, count: int) -> Array:
        """Shape (run, draw, arm)."""
        return np.multiply(self._sign, self._rewards(count), order="C")

    def _rewards(self, count: int) -> Array:
        return self.engine.rewards_each(self._population.queries, self._population.weights, count, self.stream)


def posterior_of(engine: Sampler, population: Population, sign: int, stream: Stream, real: bool = False) -> Posterior:
    """A `real` trial is a single run, and gets all the accuracy that its engine has."""
    if len(population.queries) == 1 and (marginals := engine.marginals(population.queries[None])) is not None:
        return Tabulated(engine, population, sign, stream, marginals)
    return Sampled(engine, population, sign, stream, real)


class Tabulated(Posterior):
    """For independent arms with known distributions."""

    exact = True

    def __init__(
        self, engine: Sampler, population: Population, sign: int, stream: Stream, marginals: Marginals
    ) -> None:
        super().__init__(engine, population, sign, stream)
        self._marginals = marginals
        self._last: tuple[Any, ...] = (False, 0, np.nan, 0)

    def mean(self) -> Array:
        return self._sign * self._marginals.mean().reshape(self.engine.runs, -1)

    def below(self, values: Array) -> Array:
        return self._table.cdf(values[..., None])[..., 0]

    def lead(self, among: Array, margin: float) -> Array:
        return self._table.lead(among, margin)

    def spread(self, among: Array, margin: float) -> Array:
        return self._table.spread(among, margin)

    def beats(self, among: Array, rivals: Array, margins: Array) -> Array:
        """Rules often ask what the one before has asked."""
        asked, old_rivals, old_margins, old = self._last
        known = asked & (margins == old_margins) & (rivals == old_rivals)[:, None]
        chances = np.where(known, old, self._table.beats(among & ~known, rivals, margins))
        self._last = among | known, rivals.copy(), margins, chances
        return chances

    @cached_property
    def _table(self) -> Table:
        table = self._marginals.table(_SCORES)
        return table if self._sign > 0 else table.scaled(-1)


class Sampled(Posterior):
    def __init__(self, engine: Sampler, population: Population, sign: int, stream: Stream, real: bool) -> None:
        super().__init__(engine, population, sign, stream)
        self._real = real
        self._sharp = np.full(engine.runs, real)
        self._sharper: list[tuple[Array, Array]] = []

    def mean(self) -> Array:
        return self._ask(lambda draws: np.ones(draws.shape[1]) @ draws / draws.shape[1])

    def below(self, values: Array) -> Array:
        return self._ask(lambda draws, own: (draws < own[:, None]).mean(1), values)

    def lead(self, among: Array, margin: float) -> Array:
        return self._ask(lambda draws, own: _lead(draws, own, float(margin)), among)

    def spread(self, among: Array, margin: float) -> Array:
        return self._ask(lambda draws, own: _spread(draws, own, float(margin)), among)

    def beats(self, among: Array, rivals: Array, margins: Array) -> Array:
        return self._ask(_beats, among, rivals, margins)

    def sharpen(self, among: Array, chances: Array, threshold: float) -> bool:
        # Draws from weighted particles are worth about half as many independent ones.
        close = np.abs(chances - threshold) < 2.5 * np.sqrt(threshold * (1 - threshold) / (DRAWS / 2))
        runs = np.flatnonzero((close & among).any(1) & ~self._sharp)
        if len(runs):
            self._sharp[runs] = True
            self._sharper.append((runs, self.of(self.engine.select(runs)).draws(CLOSE_DRAWS)))
        return len(runs) > 0

    def _rewards(self, count: int) -> Array:
        if not self._real:
            return super()._rewards(count)
        parameters, population = self.engine.sample(count, self.stream), self._population
        return self.engine.model.average_rewards(parameters, population.queries, population.weights)[None]

    @cached_property
    def _draws(self) -> Array:
        return self.draws(FINAL_DRAWS if self._real else DRAWS)

    def _ask(self, question: Callable[..., Array], *by_run: Array) -> Array:
        answers = question(self._draws, *by_run)
        for runs, draws in self._sharper:
            answers[runs] = question(draws, *(values[runs] for values in by_run))
        return answers


@njit(cache=True)
def _lead(draws: Array, among: Array, margin: float) -> Array:
    """Arms that tie for the best share that draw."""
    chances = np.zeros(among.shape)
    for run in np.flatnonzero(among.sum(1)):
        arms = np.flatnonzero(among[run])
        for draw in range(draws.shape[1]):
            best = second = -np.inf
            for arm in arms:
                second, best = max(second, min(best, draws[run, draw, arm])), max(best, draws[run, draw, arm])
            share = 1.0 if margin or best > second else 1 / (draws[run, draw][arms] == best).sum()
            for arm in arms:
                value = draws[run, draw, arm]
                gap = value - (second if value == best else best)
                chances[run, arm] += share * (gap > margin or gap == margin == 0)
    return chances / draws.shape[1]


@njit(cache=True)
def _spread(draws: Array, among: Array, margin: float) -> Array:
    chances = np.zeros(len(among))
    for run in np.flatnonzero(among.sum(1)):
        arms = np.flatnonzero(among[run])
        for draw in range(draws.shape[1]):
            low, high = np.inf, -np.inf
            for arm in arms:
                low, high = min(low, draws[run, draw, arm]), max(high, draws[run, draw, arm])
            chances[run] += high - low < margin
    return chances / draws.shape[1]


@njit(cache=True)
def _beats(draws: Array, among: Array, rivals: Array, margins: Array) -> Array:
    """A tie counts as half."""
    chances = np.zeros(among.shape)
    for run, arm in np.ndindex(among.shape):
        total, rival, margin = 0, rivals[run], margins[run, arm]
        for draw in range(draws.shape[1] if among[run, arm] else 0):
            gap = draws[run, draw, arm] - draws[run, draw, rival]
            total += int(gap > margin) + int(gap >= margin)
        chances[run, arm] = total / (2 * draws.shape[1])
    return chances
