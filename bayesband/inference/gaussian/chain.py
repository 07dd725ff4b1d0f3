"""The posterior as a chain of beliefs, one for each time that has rows. Without a process there is just one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from bayesband.arrays import Array, Rows
from bayesband.errors import ImpossibleRowError
from bayesband.inference.gaussian.belief import Belief, Step
from bayesband.inference.gaussian.sites import CONVEXITY, ENTRIES, PRECISION, SHIFT, fit_sites, normal_sites
from bayesband.inference.gaussian.steps import add_logistic
from bayesband.inference.gaussian.structure import Structure
from bayesband.model import ARM, TIME

_GROWTH = 1.5
"""All sites are refitted whenever the rows have grown by this factor, which adds a constant to a row's cost."""
_CELLS_AT_ONCE = 2**19
_NO_EVIDENCE = np.zeros(0)


@dataclass
class Knot:
    time: int
    rows: list[int]
    belief: Belief
    """Given the rows up to this time."""


class Chain:
    """Members are runs, each with its own rows, or else values of the hyperparameters that share one run's rows.

    All members' rows have the same times.
    """

    def __init__(self, structure: Structure, runs: int, hyperparameters: Sequence[Array] = ()) -> None:
        self.structure, self.hyperparameters = structure, hyperparameters
        self.members = len(hyperparameters[0]) if hyperparameters else runs
        dynamics = structure.dynamics(hyperparameters, self.members)
        self._prior = Belief(dynamics.mean.copy(), dynamics.root.copy())
        self._steps = {1: Step(dynamics.matrix, dynamics.drift, dynamics.noise)}
        self._knots = [Knot(0, [], self._prior.copy())]
        self._rows = structure.model.schema.blank((runs, 0))
        self._sites, self._raw = np.zeros((self.members, 0, ENTRIES)), np.dtype((np.void, self._rows.itemsize))
        self._block = max(1, _CELLS_AT_ONCE // (self.members * max(structure.size, 48)))
        self._latest: tuple[int, Belief] | None = None
        self.count = self.swept = 0
        self.converged = True
        self._convexity = np.zeros(self.members)

    @property
    def rows(self) -> Rows:
        return self._rows[:, : self.count]

    @property
    def sites(self) -> Array:
        return self._sites[:, : self.count]

    @property
    def last_time(self) -> int:
        return self._knots[-1].time

    @property
    def convexity(self) -> Array:
        """The largest in any site as first fitted. Where it is large there may be modes that the chain missed."""
        return np.maximum(self._convexity, self._sites[:, self.swept : self.count, CONVEXITY].max(1, initial=0))

    def times_of(self, rows: Rows) -> Array:
        return rows[TIME][0] if self.structure.processes else np.zeros(rows.shape[1], int)

    def copy(self) -> Self:
        twin = copy(self)
        twin._rows, twin._sites = self.rows.copy(), self.sites.copy()
        twin._knots = [Knot(knot.time, knot.rows.copy(), knot.belief) for knot in self._knots]
        twin._knots[-1].belief = twin._knots[-1].belief.copy()
        return twin

    def select(self, runs: Array) -> Self:
        """A copy with some of the members, which are runs."""
        twin = copy(self)
        twin.members, twin._rows, twin._sites = len(runs), self.rows[runs], self.sites[runs]
        twin._prior, twin._convexity, twin._latest = self._prior.select(runs), self._convexity[runs], None
        twin._steps = {1: Step(*(part[runs] for part in self._steps[1]))}
        twin._knots = [Knot(knot.time, knot.rows.copy(), knot.belief.select(runs)) for knot in self._knots]
        return twin

    def at(self, time: int) -> Belief:
        """The belief about a time's state, given all the rows."""
        if time == self.last_time:
            return self._knots[-1].belief
        if self._latest is None or self._latest[0] != time:
            *_, (_, belief, _) = self.backwards(time, [time])
            self._latest = time, belief
        return self._latest[1]

    def add(self, rows: Rows) -> Array:
        """Learn from rows, or from none if one is impossible.

        Where there are hyperparameters, returns each member's log predictive density, up to a constant.
        """
        count = rows.shape[1]
        if count == 1:
            time = rows[TIME].item(0) if self.structure.processes else 0
            return _NO_EVIDENCE if self._add_logistic(time, rows) else self._add_at(time, rows)
        for start in range(0, count, self._block):
            some = rows[:, start : start + self._block]
            try:
                self._fit(self._knots[-1].belief, some)
            except ImpossibleRowError as error:
                raise ImpossibleRowError(start + error.row) from None
        times, evidence, start = self.times_of(rows), np.zeros(self.members), 0
        order = np.argsort(times, kind="stable")
        times = times[order]
        while start < count:
            # Sites fitted side by side ignore each other, which is safe once earlier rows far outnumber them.
            known = len(self._knots[-1].rows) if times[start] == self.last_time and not self.hyperparameters else 0
            size = self._block if self.structure.exact else min(self._block, max(1, (known - 256) // 8))
            stop = min(start + size, times.searchsorted(times[start], "right"))
            evidence += self._add_at(int(times[start]), rows[:, order[start:stop]])
            start = stop
        return evidence

    @np.errstate(over="ignore", invalid="ignore")
    def settle(self, tolerance: float, most: int, since: int = 0) -> None:
        """Refit the sites of the rows from time `since` on, until the newest rows' predictors stop changing."""
        if self.structure.exact or not self.count:
            return
        self._convexity, self.swept = self.convexity, self.count
        features = self.structure.features(self._rows[:, self._knots[-1].rows[-64:]], self.hyperparameters)
        before, share, last = self._knots[-1].belief.project(features), 1.0, np.inf
        for _ in range(most):
            self._sweep(since, share)
            after = self._knots[-1].belief.project(features)
            sd, old_sd = np.sqrt(after[1] + 1e-300), np.sqrt(before[1] + 1e-300)
            changes = ((np.abs(after[0] - before[0]) + np.abs(sd - old_sd)) / sd).max(1) / share
            # Implausible values of the hyperparameters need not converge.
            change = np.nanmedian(changes) if self.hyperparameters else changes.max()
            self.converged = bool(change < tolerance)
            if self.converged:
                return
            before, share, last = after, share / 2 if change > 0.7 * last else share, change

    def backwards(self, until: int, extra: Sequence[int] = ()) -> Iterator[tuple[Knot, Belief, Step | None]]:
        """From the last time back to `until`: each knot, its belief given all rows, and the step back to it.

        `extra` times get knots without rows.
        """
        first = bisect_right(self._knots, until, key=_time) - 1
        knots = {knot.time: knot for knot in self._knots[first:]}
        earlier = self._knots[first]
        for time in sorted({*knots, *extra}):
            if time not in knots:
                knots[time] = Knot(time, [], self._step(time - earlier.time).apply(earlier.belief))
            earlier = knots[time]
        later, belief, back = earlier, earlier.belief, None
        for time in sorted((time for time in knots if time >= until), reverse=True):
            if time < later.time:
                back = self._step(later.time - time).reverse(knots[time].belief)
                later, belief = knots[time], back.apply(belief)
            yield later, belief, back

    def recent_start(self, time: int, rows: int = 2000) -> int:
        """The time from which at least this many rows lead up to `time`, or else the first."""
        for knot in reversed(self._knots[: bisect_right(self._knots, time, key=_time)]):
            if (rows := rows - len(knot.rows)) <= 0:
                return knot.time
        return 0

    def blocks(self, positions: list[int]) -> Iterator[tuple[Array, Array]]:
        """Rows by their positions and features."""
        for start in range(0, len(positions), self._block):
            some = np.array(positions[start : start + self._block])
            yield some, self.structure.features(self._rows.take(some, 1), self.hyperparameters)

    def _add_logistic(self, time: int, rows: Rows) -> bool:
        """The commonest update in one call, if there is room for the row and nothing else is due."""
        structure, knot, place = self.structure, self._knots[-1], self.count
        is_plain = structure.is_logistic and not self.hyperparameters and time == knot.time
        if not is_plain or place >= self._rows.shape[1] or place + 1 >= _GROWTH * self.swept:
            return False
        tabled = structure.features.tabled(rows)
        if not (
            tabled and add_logistic(*tabled, rows[ARM], structure.outcomes(rows), *knot.belief, self._sites, place)
        ):
            return False
        # As bytes: NumPy copies a structured row field by field.
        self._rows.view(self._raw)[:, place] = rows.view(self._raw)[:, 0]
        knot.rows.append(place)
        self.count, self._latest = place + 1, None
        return True

    def _add_at(self, time: int, rows: Rows) -> Array:
        belief = self.at(time)
        features, sites, evidence = self._fit(belief, rows)
        if self.structure.exact and self.hyperparameters:
            evidence = belief.copy().absorb(features, sites)[:, None]
        start, self.count = self.count, self.count + rows.shape[1]
        if self.count > self._rows.shape[1]:
            self._rows = np.concatenate([self._rows, np.zeros((len(rows), self.count), rows.dtype)], axis=1)
            self._sites = np.concatenate([self._sites, np.zeros((self.members, self.count, ENTRIES))], axis=1)
        self._rows[:, start : self.count], self._sites[:, start : self.count] = rows, sites

        index = len(self._knots) - 1 if time == self.last_time else bisect_left(self._knots, time, key=_time)
        if index == len(self._knots):
            self._knots.append(Knot(time, [], belief))
        elif self._knots[index].time != time:
            self._knots.insert(index, Knot(time, [], self._start_of(time, index)))
        knot, self._latest = self._knots[index], None
        knot.rows += range(start, self.count)
        knot.belief.absorb_many(features, sites)
        if index + 1 < len(self._knots):
            self._refilter(index + 1)
        if not self.structure.exact and self.count >= _GROWTH * self.swept:
            self.settle(tolerance=0.2, most=12)
        return evidence[:, 0] if evidence.shape[1] == 1 else evidence.sum(1)

    def _fit(self, belief: Belief, rows: Rows, old: Array | None = None) -> tuple[Array, Array, Array]:
        """Features, sites and log predictive densities for rows, whose `old` sites may be in `belief`."""
        structure, hyperparameters = self.structure, self.hyperparameters
        features = structure.features(rows, hyperparameters)
        mean, variance = cavity = belief.project(features)
        if structure.exact:
            sigma = structure.noise(mean[None], rows, hyperparameters)[0]
            return features, normal_sites(sigma, structure.outcomes(rows)), np.zeros_like(mean)
        if old is not None:
            kept = np.maximum(1 - old[..., PRECISION] * variance, 1e-12)
            cavity = (mean - old[..., SHIFT] * variance) / kept, variance / kept
        log_likelihood = partial(structure.log_likelihood, rows=rows, hyperparameters=hyperparameters)
        return features, *fit_sites(log_likelihood, cavity, (mean, variance), bool(hyperparameters))

    def _sweep(self, since: int, share: float) -> None:
        for knot, belief, _ in self.backwards(since):
            for start in range(0, len(knot.rows), self._block):
                some = np.array(knot.rows[start : start + self._block])
                old = self._sites[:, some]
                self._sites[:, some] = old + share * (self._fit(belief, self._rows.take(some, 1), old)[1] - old)
        self._refilter(bisect_left(self._knots, since, key=_time))

    def _refilter(self, first: int) -> None:
        for index in range(first, len(self._knots)):
            knot = self._knots[index]
            knot.belief = self._start_of(knot.time, index)
            for some, features in self.blocks(knot.rows):
                knot.belief.absorb_many(features, self._sites.take(some, 1))
        self._latest = None

    def _start_of(self, time: int, index: int) -> Belief:
        """The belief at `time` from the knots before position `index`."""
        if index == 0:
            return self._prior.copy()
        return self._step(time - self._knots[index - 1].time).apply(self._knots[index - 1].belief)

    def _step(self, gap: int) -> Step:
        step = self._steps.get(gap)
        if step is None:
            half = self._step(gap // 2)
            step = half.then(half) if gap % 2 == 0 else half.then(half).then(self._steps[1])
            if len(self._steps) < 64:
                self._steps[gap] = step
        return step


def _time(knot: Knot) -> int:
    return knot.time
