"""The Gaussian-process search: from the data so far to the next point."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from bayesband.arrays import Array
from bayesband.optimize import screening
from bayesband.optimize.acquisition import Acquisition, ExpectedImprovement
from bayesband.optimize.climb import Landscape
from bayesband.optimize.outlook import Outlook
from bayesband.optimize.process import Process
from bayesband.optimize.record import Data
from bayesband.optimize.region import Region
from bayesband.optimize.space import Space
from bayesband.optimize.surrogate import GP, Fit, Surrogate

_CANDIDATES = 384
_TRUST_FROM = 12
"""The number of inputs from which the search keeps to a trust region."""
_SPENT = 1e-7
"""An expected improvement below this share of the values' typical range marks a basin as used up."""


@contextmanager
def quietly(points: int) -> Iterator[None]:
    """No gradients, and for small matrices one thread, which is faster. Both are put back afterwards."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if points < 400 else threads)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(threads)


class GPSearch:
    def __init__(
        self, space: Space, gp: GP, acquisition: Acquisition, noise: float | None, limits: Array, device: torch.device
    ) -> None:
        self._space, self.acquisition, self._limits, self._noise = space, acquisition, limits, noise
        sizes = max(1, space.size), max(1, len(space.varying))
        self._objective = Surrogate(replace(gp, warp=gp.warp and acquisition.seeks_minimum), *sizes, noise, device)
        self._outcomes = [Surrogate(GP(), *sizes, None, device) for _ in limits]
        self.surrogates, self.tensor = [self._objective, *self._outcomes], self._objective.tensor

    def copy(self) -> GPSearch:
        """For reports, which must not move the hyperparameters that later suggestions start from."""
        return deepcopy(self, {id(self._space): self._space, id(self.acquisition): self.acquisition})

    def fit(self, data: Data) -> Fit:
        return self._objective.fit(data.points, data.values)

    def is_noisy(self, fit: Fit) -> bool:
        if self._noise is not None:
            return self._noise > 0
        noise = fit.process.prior.likelihood.noise
        # With few points, a little noise is only what the prior allows. It must be a real part of some prediction.
        return bool(noise.sqrt() > 0.003 * fit.process.y.std() and noise > 0.2 * fit.process.leave_one_out()[1].min())

    def suggest(self, data: Data, region: Region, rng: np.random.Generator) -> Array | None:
        """None if no candidate is allowed, or no basin is left to refine."""
        fit = self.fit(data)
        outlook = self._outlook(fit, data, region)
        if self._space.count < math.inf and self.is_noisy(fit):
            region = replace(region, taken=data.pending)
        if self.acquisition.seeks_minimum and len(self._space.varying) >= _TRUST_FROM and data.feasible.any():
            region = region.trusted(outlook.leaders[0], np.where(data.feasible, data.values, np.inf))

        peak = self._peak(outlook, region, rng)
        if peak and self._is_spent(peak[1], fit, data):
            if (other := outlook.other_basin()) is None:
                return None
            head, reach = other
            peak = self._peak(outlook.from_only(head), region.around(outlook.points[head], reach), rng)
        return peak and peak[0]

    def score(self, data: Data, region: Region, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        """The acquisition over the whole space, for plots."""
        return self._outlook(self.fit(data), data, region).score(self.acquisition, region, rng)

    def _outlook(self, fit: Fit, data: Data, region: Region) -> Outlook:
        pending, feasibility = self.tensor(data.pending), self._feasibility(data, region)
        process, likely = fit.process.expecting(pending), np.ones(len(pending), bool)
        if feasibility and len(pending):
            likely = feasibility(pending).cpu().numpy() > math.log(0.5)
        standing = np.where(np.append(data.feasible, likely), process.fitted.cpu().numpy(), np.inf)
        return Outlook(process, np.concatenate([data.points, data.pending]), standing, feasibility)

    def _peak(self, outlook: Outlook, region: Region, rng: np.random.Generator) -> tuple[Array, float] | None:
        landscape = Landscape(region, outlook.score(self.acquisition, region, rng), self.tensor)
        return landscape.peak(
            [region.everywhere(_CANDIDATES, rng), region.near(outlook.leaders, _CANDIDATES, rng)], rng
        )

    def _is_spent(self, score: float, fit: Fit, data: Data) -> bool:
        """Whether the best basin has nothing left to give."""
        if not isinstance(self.acquisition, ExpectedImprovement) or not data.feasible.any():
            return False
        best = data.values[data.feasible].min(keepdims=True)
        typical = np.median(np.abs(data.values[:10] - best))
        return bool(typical and score < math.log(_SPENT) + math.log(typical) + fit.warp.log_slope(best)[0])

    def _feasibility(self, data: Data, region: Region) -> Callable[[Tensor], Tensor] | None:
        """The log of the chance that a point keeps every outcome within its limits, and does not fail."""
        terms = []
        for surrogate, values, limits in zip(self._outcomes, data.outcomes.T, self._limits, strict=True):
            process, warp = surrogate.fit(data.points, screening.tame(values, limits))
            terms.append(
                partial(
                    _log_within,
                    process.expecting(self.tensor(data.pending)),
                    np.where(np.isfinite(limits), warp(limits), limits),
                )
            )
        if len(region.failed):
            terms.append(partial(_log_success, self.tensor(region.succeeded), self.tensor(region.failed)))
        return (lambda x: reduce(torch.add, (term(x) for term in terms))) if terms else None


def _log_within(process: Process, limits: Array, x: Tensor) -> Tensor:
    at = process.predict(x)
    rooms = [
        side * (end - at.mean) / at.variance.sqrt()
        for side, end in zip((-1, 1), limits.tolist(), strict=True)
        if math.isfinite(end)
    ]
    if len(rooms) == 1:
        return torch.special.log_ndtr(rooms[0])
    # The chance of meeting the harder limit, less that of breaking the easier one.
    met, broken = torch.special.log_ndtr(torch.minimum(*rooms)), torch.special.log_ndtr(-torch.maximum(*rooms))
    return met + torch.log1p(-(broken - met).clamp(max=-1e-12).exp())


def _log_success(succeeded: Tensor, failed: Tensor, x: Tensor) -> Tensor:
    """One half at a third of the way from the nearest success to the nearest failure."""
    good, bad = (torch.cdist(x, points).amin(1) for points in (succeeded, failed))
    return -torch.log1p((2 * good / (bad + 1e-12)) ** 4)
