"""The policy that learns nothing, to compare others with."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesband.arrays import Array
from bayesband.errors import ModelError
from bayesband.policies.base import Beliefs, Player, Settings
from bayesband.policies.problem import Problem
from bayesband.policies.tally import Tally


@dataclass(frozen=True, repr=False)
class Uniform(Settings):
    """Plays every available arm with equal probability. It recommends by sample means, where they are enough."""

    def start(self, problem: Problem) -> Player:
        scores = partial(self._scores, np.full((problem.runs, 1, problem.arms), np.inf))
        if problem.model.schema.is_steady:
            with suppress(ModelError):
                return Player(scores, Tally(problem))
        return Player(scores, problem.posterior)

    def _scores(self, tied: Array, beliefs: Beliefs) -> Array:
        return tied
