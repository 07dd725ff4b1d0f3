"""What every search method works from."""

from dataclasses import dataclass

import numpy as np

from bayesband.optimize import screening
from bayesband.optimize.record import Data, Record
from bayesband.optimize.region import Region
from bayesband.optimize.space import Space
from bayesband.randomness import branch, generator


@dataclass(frozen=True)
class Task:
    record: Record
    sign: int
    noise: float | None
    initial: int
    budget: int | None
    lipschitz: float | None
    seed: np.random.SeedSequence

    @property
    def space(self) -> Space:
        return self.record.space

    def rng(self) -> np.random.Generator:
        """For the next suggestion."""
        return generator(branch(self.seed, 1, len(self.record.evaluations)))

    def told(self) -> Data:
        data = self.record.data(self.sign)
        return screening.merge_repeats(data) if self.noise == 0 else data

    def screened(self) -> Data:
        return screening.screen(self.told(), self.initial)

    def region(self, data: Data) -> Region:
        sides = np.zeros(self.space.size), np.ones(self.space.size)
        return Region(self.space, self.record.constraints, self.record.points(), data.points, data.failed, *sides)
