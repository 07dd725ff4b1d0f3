"""Keeps score of one policy over one chunk of runs."""

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.costs import PASS, Purse
from bayesband.simulation.casino import Casino
from bayesband.simulation.world import Block, ModelWorld
from bayesband.summaries import best_share


class Score:
    """Steps are counted in windows, each of which ends at a checkpoint. A run that has stopped plays no more."""

    def __init__(
        self,
        runs: int,
        arms: int,
        checkpoints: Array,
        plays: int,
        sign: int,
        world: ModelWorld | Casino,
        purse: Purse | None,
    ) -> None:
        self._checkpoints, self._plays, self._sign, self._kind, self._purse = (
            checkpoints,
            plays,
            sign,
            world.regret,
            purse,
        )
        self._steady = world.steady
        self._gaps, self._totals = np.zeros((runs, len(checkpoints))), np.zeros((runs, 1, arms))
        self._ends, self._winners = np.full(runs, checkpoints[-1]), np.full((runs, 1, arms), np.nan)
        self.stopped = np.zeros(runs, bool)
        self.plays, self.best_plays = np.zeros((2, runs))
        self.simple_regret, self.error = np.zeros((2, runs))
        self._by_arm, self._by_rank = np.zeros((2, len(checkpoints), arms))
        self.final_rewards = np.zeros((runs, arms))

    def results(self) -> dict[str, Array]:
        public = {name: values for name, values in vars(self).items() if not name.startswith("_")}
        counts = {"plays_by_arm": _sparse(self._by_arm), "plays_by_rank": _sparse(self._by_rank)}
        return public | counts | {"regret": self._gaps.cumsum(1)}

    def add(self, block: Block, arms: Array, steps: Array, own_regret: Array | None) -> None:
        gains = np.ascontiguousarray(self._sign * block.rewards)
        if self._purse:
            gains = self._purse.gains(gains)
        if own_regret is None:
            benchmark = self._benchmark(gains, steps)
        else:
            benchmark = (own_regret + np.take_along_axis(gains[:, 0], arms, 1).sum(1))[:, None]
        windows, counts = self._checkpoints.searchsorted(steps + 1), (self._by_arm, self._by_rank)
        _add(gains, benchmark, arms, windows, self._ends - steps[0], self._gaps, self.plays, self.best_plays, *counts)

    def stop(self, step: int, met: Array, winners: Array, last: bool = False) -> bool:
        """Stop the runs whose rule is newly `met`, and say whether all have stopped."""
        ending = ~self.stopped & (met | last)
        self._ends[ending], self._winners[ending] = step, winners[ending]
        self.stopped |= met
        return bool(self.stopped.all())

    def recommend(self, block: Block, means: Array, epsilon: float) -> None:
        rewards = self._totals / self._ends[:, None, None] if self._kind == "static" else self._sign * block.rewards
        if self._purse:
            means, rewards = self._purse.gains(means), rewards if self._kind == "static" else self._purse.gains(rewards)
        shares = best_share(np.where(np.isnan(self._winners), means, self._winners))
        gaps = rewards.max(-1, keepdims=True) - rewards
        self.simple_regret = (shares * gaps).sum(-1).mean(1)
        self.error = (shares * (gaps > epsilon * (1 + 1e-9))).sum(-1).mean(1)
        self.final_rewards = rewards[:, 0]
        if self._kind == "own":
            # The arm that gives most now need not be the best to play.
            self.simple_regret[:] = self.error[:] = self.best_plays[:] = np.nan

    def _benchmark(self, gains: Array, steps: Array) -> Array:
        """What there was to earn at each step, shape (run, step or 1)."""
        if self._purse and self._purse.costs.budget is not None:
            return self._purse.most_per_round(gains, steps, self._checkpoints[-1], self._steady)
        if self._kind != "static":
            return self._best(gains)
        each = np.broadcast_to(gains, (len(gains), len(steps), gains.shape[2]))
        totals = np.concatenate([self._totals, each], axis=1).cumsum(1)
        self._totals = totals[:, -1:]
        return np.diff(self._best(totals), axis=1)

    def _best(self, gains: Array) -> Array:
        best = gains.max(2, keepdims=True) if self._plays == 1 else np.sort(gains)[..., -self._plays :]
        return (np.maximum(best, 0) if self._purse and self._purse.may_pass else best).sum(2)


def _sparse(counts: Array) -> Array:
    """The flat positions of those that are not zero, and their values. With many arms, that is few of them."""
    places = np.flatnonzero(counts)
    return np.array([places, counts.ravel()[places]], int)


@njit(cache=True)
def _add(
    gains: Array,
    benchmark: Array,
    arms: Array,
    windows: Array,
    ends: Array,
    gaps: Array,
    plays: Array,
    best_plays: Array,
    by_arm: Array,
    by_rank: Array,
) -> None:
    each = arms.shape[1] // len(windows)
    for run in range(len(arms)):
        for step in range(min(len(windows), ends[run])):
            window, now, gap = (
                windows[step],
                min(step, gains.shape[1] - 1),
                benchmark[run, min(step, benchmark.shape[1] - 1)],
            )
            for slot in range(step * each, (step + 1) * each):
                arm = arms[run, slot]
                if arm != PASS:
                    rank = 0
                    for other in range(gains.shape[2]):
                        rank += gains[run, now, other] > gains[run, now, arm]
                    gap -= gains[run, now, arm]
                    plays[run] += 1
                    best_plays[run] += rank < each
                    by_arm[window, arm] += 1
                    by_rank[window, rank] += 1
            gaps[run, window] += gap
