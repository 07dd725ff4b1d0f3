"""What is really so in a chunk of simulated trials, for the very patients that each comparison used."""

import numpy as np

from bayesband.arrays import Array
from bayesband.simulation.chunks import Chunk
from bayesband.trials.patients import World


class Truth:
    """`runs` are positions in the chunk, and `seen` counts patients. Results have shape (run, arm)."""

    def __init__(self, world: World, chunk: Chunk) -> None:
        self._world, self._plan, self._chunk = world, world.plan, chunk
        self._steady = None if world.changes else world.true_rewards(chunk, np.arange(chunk.runs), np.zeros(1, int))

    def rewards(self, runs: Array, seen: int) -> Array:
        """Each arm's, since it opened."""
        return np.choose(self._plan.cohorts, self._by_cohort(runs, seen))

    def effects(self, runs: Array, seen: int, rivals: Array | int) -> Array:
        """How much better each arm is than its rival or, with no control, than the best other arm that has opened."""
        plan, each = self._plan, self._plan.sign * self._by_cohort(runs, seen)
        if plan.controlled:
            rivals = np.broadcast_to(rivals, each.shape[1:])
            cohorts = np.maximum(plan.cohorts, plan.cohorts[rivals])
            gaps = np.choose(cohorts, each - np.take_along_axis(each, rivals[None], axis=2))
        else:
            opened = plan.joins < seen
            own = np.where(opened, each[plan.cohorts[opened].max()], -np.inf)
            second, best = np.sort(own, axis=1)[:, -2:, None].swapaxes(0, 1)
            gaps = own - np.where(own == best, second, best)
        # What differs only by rounding is equal, or at the margin.
        for level in (0, plan.margin):
            gaps[np.abs(gaps - level) <= rounding(each[0])] = level
        return gaps

    def _by_cohort(self, runs: Array, seen: int) -> Array:
        plan, each = self._plan, []
        if self._steady is not None:
            return np.repeat(self._steady[None, runs], len(plan.cohort_starts), axis=0)
        for start in plan.cohort_starts:
            patients = np.arange(min(start, seen - 1), seen)
            if plan.model.schema.time:
                patients = patients[plan.period_of(patients) == plan.period_of(seen - 1)]
            steps = min(len(patients), 32)
            some = patients[((np.arange(steps) + 0.5) * len(patients) / steps).astype(int)]
            each.append(self._world.true_rewards(self._chunk, runs, some))
        return np.array(each)


def rounding(rewards: Array) -> Array:
    return 1e-9 * np.abs(rewards).max(1, keepdims=True)
