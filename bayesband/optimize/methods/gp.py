"""The Gaussian process as an optimiser's method, and as the model behind every method's reports."""

import numpy as np
import torch

from bayesband.arrays import Array
from bayesband.errors import DataError, listing
from bayesband.optimize import screening
from bayesband.optimize.acquisition import ACQUISITIONS, Acquisition
from bayesband.optimize.methods.base import Method
from bayesband.optimize.record import Data
from bayesband.optimize.reports import Belief
from bayesband.optimize.search import GPSearch, quietly
from bayesband.optimize.surrogate import GP, check_device, check_gp
from bayesband.optimize.task import Task


class GPMethod(Method):
    def __init__(self, task: Task, acquisition: str | Acquisition, gp: GP | None, device: str | torch.device) -> None:
        if not isinstance(acquisition, Acquisition) and acquisition not in ACQUISITIONS:
            raise ValueError(f"acquisition must be one of {listing(ACQUISITIONS)}, not {acquisition!r}.")
        super().__init__(task)
        self._acquisition = ACQUISITIONS[acquisition]() if isinstance(acquisition, str) else acquisition
        self._search = GPSearch(
            task.space, check_gp(gp), self._acquisition, task.noise, task.record.limits, check_device(device)
        )
        self._beliefs: dict[int, Belief] = {}

    def suggest(self) -> Array | None:
        data = self.task.screened()
        if len(data.values) < self.task.initial or not screening.has_signal(data):
            return None
        with quietly(len(data.values)):
            return self._search.suggest(data, self.task.region(data), self.task.rng())

    def judge(self, data: Data) -> tuple[int, float] | None:
        if self.task.noise == 0 or len(data.values) < 3 or not np.ptp(data.values):
            return None
        belief = self.belief()
        if not belief.noisy or not belief.data.feasible.any():
            return None
        position = np.where(belief.data.feasible, belief.fitted, np.inf).argmin()
        return int(data.ids.searchsorted(belief.data.ids[position])), belief.fitted[position]

    def memory(self) -> list[tuple[Array, int]]:
        return [surrogate.fitted for surrogate in self._search.surrogates]

    def remember(self, memory: list[tuple[Array, int]]) -> None:
        for surrogate, fitted in zip(self._search.surrogates, memory, strict=True):
            surrogate.fitted = fitted

    def belief(self) -> Belief:
        if (key := len(self.task.record.events)) not in self._beliefs:
            data = self.task.screened()
            if len(data.values) < 2:
                raise DataError("The model needs at least two successful evaluations.")
            self._beliefs = {key: Belief(self._search.copy(), data, self.task.region(data), self.task.sign)}
        return self._beliefs[key]

    def __str__(self) -> str:
        return f"{self._acquisition!r} on a Gaussian process"
