"""Regressions for arms that are independent and alike: a small Gaussian for each, in place of one large one."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ImpossibleRowError
from bayesband.inference.apart import by_arm, has_same_reward, one_arm_of
from bayesband.inference.base import Engine
from bayesband.inference.gaussian.engine import GaussianEngine
from bayesband.inference.gaussian.structure import Structure
from bayesband.model import BanditModel
from bayesband.randomness import Stream

_FEWEST_PARAMETERS = 400
"""With fewer, one Gaussian for all the arms is quicker."""
_FIRST = np.zeros(1, int)


def structure_of_one_arm(model: BanditModel) -> Structure | None:
    """If the model is a large linear or logistic regression for each arm."""
    is_large = model.declaration.size >= _FEWEST_PARAMETERS and len(model.arms) > 1 and model.schema.required
    if not is_large or (single := one_arm_of(model)) is None or not has_same_reward(model, single):
        return None
    structure = Structure(single.with_history(single.history[:0]))
    return structure if not structure.hyperparameters and (structure.exact or structure.is_logistic) else None


class GaussianArmsEngine(Engine):
    """For one run."""

    runs = 1

    def __init__(self, model: BanditModel, structure: Structure, seed: np.random.SeedSequence) -> None:
        self.model, self._fresh, self._played = model, GaussianEngine(structure, 1, seed), dict[int, GaussianEngine]()
        self._all = GaussianEngine(structure, len(model.arms), seed)
        """Each arm as a run, for decisions. It has their beliefs, and none of their rows."""
        self.update(model.history[None])

    def update(self, rows: Rows) -> None:
        own, positions = by_arm(rows[0])
        learned = {arm: self._learn(arm, own, some, len(positions) > 1) for arm, some in positions.items()}
        self._played |= learned
        for arm, engine in learned.items():
            for table, [part] in zip(self._all.chain.at(0), engine.chain.at(0), strict=True):
                table[arm] = part

    def select(self, runs: Array) -> Self:
        twin = copy(self)
        twin._played = {arm: engine.select(_FIRST) for arm, engine in self._played.items()}
        twin._all = self._all.select(np.arange(self._all.runs))
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        return self._ask(queries, lambda each: self._all.draw(each, stream))

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        return self._ask(queries, lambda each: self._all.quantiles(each, levels, stream))

    def mean(self, queries: Rows, stream: Stream) -> Array:
        return self._ask(queries, lambda each: self._all.mean(each, stream))

    def sample(self, draws: int, stream: Stream) -> Parameters:
        each = [engine.sample(draws, stream) for engine in self._engines]
        return {name: np.concatenate([one[name] for one in each], axis=1) for name in each[0]}

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        drawn = self._all.sample_each(draws, stream)
        return {name: x.reshape(-1, draws, *x.shape[2:]).swapaxes(0, 1) for name, x in drawn.items()}

    def sample_rewards(self, queries: Rows, draws: int, stream: Stream) -> Array:
        return np.hstack([engine.sample_rewards(by_arm(queries)[0], draws, stream) for engine in self._engines])

    def diagnose(self) -> dict[str, Any]:
        """The measures of the arm with the largest estimated error."""
        measures = (engine.diagnose() for engine in self._played.values() or [self._fresh])
        return max(measures, key=lambda own: own.get("estimated_error", 0))

    @property
    def _engines(self) -> list[GaussianEngine]:
        return [self._played.get(arm, self._fresh) for arm in range(self._all.runs)]

    def _learn(self, arm: int, rows: Rows, positions: list[int], aside: bool) -> GaussianEngine:
        """On a copy if `aside`, so that the old engine stands if another arm's rows are refused."""
        engine = self._played.get(arm, self._fresh)
        engine = engine.select(_FIRST) if aside or engine is self._fresh else engine
        try:
            engine.update(rows[None, positions])
        except ImpossibleRowError as error:
            raise ImpossibleRowError(positions[error.row]) from None
        return engine

    def _ask(self, queries: Rows, question: Callable[[Rows], Array]) -> Array:
        """The answers of runs with one arm, as those of one run's arms."""
        return np.ascontiguousarray(question(np.repeat(queries, self._all.runs, axis=0)).swapaxes(-1, -3))
