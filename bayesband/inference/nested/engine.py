"""A row changes one arm's grids and the shared values' weights, so its cost does not grow with the arms."""

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ImpossibleRowError
from bayesband.inference.apart import by_arm
from bayesband.inference.base import Engine
from bayesband.inference.nested.grids import Grids, invert, nodes, scaled
from bayesband.inference.nested.hierarchy import Hierarchy
from bayesband.inference.particles.engine import pick
from bayesband.inference.particles.moves import resample
from bayesband.inference.particles.tally import Tally
from bayesband.inference.quantiles import SortedDraws, by_level
from bayesband.inference.values import Values
from bayesband.randomness import Stream

_EVEN = 4
"""Points for each value, behind the marginal means and quantiles."""
_REPORT_GRIDS = 2**19
"""Arms times values, up to which a report uses more values than decisions do."""
_REMEMBERED_ROWS = 256
_GOLDEN = (np.sqrt(5) - 1) / 2


class _Seen(NamedTuple):
    """An arm's rows. The latest are bytes, which are quicker to add to."""

    tally: Tally
    recent: bytes = b""

    def merged(self) -> _Seen:
        return _Seen(self.tally.add(np.frombuffer(self.recent, self.tally.rows.dtype))) if self.recent else self


class NestedEngine(Engine):
    """For one run."""

    UNSAVED = ("_larger", "_even", "_sorted", "_factors")
    runs = 1
    _grids: Grids
    """With axes (value, arm)."""
    _even: Array | None
    """Evenly spread points of each arm's posterior given each value. Arms are not independent in them."""
    _factors: dict[bytes, tuple[Array, Array]]
    """Recent rows' likelihoods at the nodes, by the bytes of the frames and the row."""

    def __init__(self, hierarchy: Hierarchy, seed: np.random.SeedSequence) -> None:
        self.model, self._hierarchy, self._values = hierarchy.model, hierarchy, Values(hierarchy.hyperprior, seed)
        self._unseen, self._seen = _Seen(Tally.empty(hierarchy.single)), dict[int, _Seen]()
        self._larger: NestedEngine | None = None
        self._sorted: SortedDraws | None = None
        self._values.renew(self._replay)
        self.update(self.model.history[None])

    def update(self, rows: Rows) -> None:
        own, positions = by_arm(rows[0])
        if len(own) > 1:
            self._refuse_impossible(own)
        self._values.reweight(sum(self._learn(arm, own[some]) for arm, some in positions.items()))
        self._larger = None
        if self._values.is_uneven:
            self._values.renew(self._replay)

    def select(self, runs: Array) -> Self:
        twin = self._twin()
        twin._grids = Grids(*(part.copy() for part in self._grids))
        return twin

    def draw(self, queries: Rows, stream: Stream) -> Array:
        members = pick(self._values.weights, stream.rng.random(queries.size))
        return self.model.forward.rewards(self._draw(members, stream), queries[0])[None]

    def quantiles(self, queries: Rows, levels: Array, stream: Stream) -> Array:
        weights, each = self._even_weights, []
        for rewards in self._even_rewards(queries[0]):
            self._sorted = SortedDraws(rewards, self._sorted)
            each.append(self._sorted.quantiles(weights, levels, np.zeros(0, bool)))
        return by_level([each])

    def mean(self, queries: Rows, stream: Stream) -> Array:
        return np.array([[self._even_weights @ rewards for rewards in self._even_rewards(queries[0])]])

    def sample(self, draws: int, stream: Stream) -> Parameters:
        count = min(1024, _REPORT_GRIDS // len(self.model.arms))
        if self._larger is None and count > self._values.count:
            larger = self._twin()
            larger._values.count = count
            larger._values.renew(larger._replay)
            self._larger = larger
        return (self._larger or self).sample_each(draws, stream)

    def sample_each(self, draws: int, stream: Stream) -> Parameters:
        return self._draw(resample(self._values.weights, draws, stream.rng.random()), stream)

    def diagnose(self) -> dict[str, Any]:
        return self._values.diagnose()

    def _twin(self) -> Self:
        """It shares the grids."""
        twin = copy(self)
        twin._values, twin._seen, twin._factors = copy(self._values), self._seen.copy(), {}
        twin._larger = twin._even = twin._sorted = None
        return twin

    def _refuse_impossible(self, rows: Rows) -> None:
        """What these likelihoods allow does not depend on the parameters."""
        best = self._values.weights.argmax(keepdims=True)
        middle = self._grids.frames[best, :1, 0]
        possible = self._hierarchy.log_likelihood(self._values.points[best], middle, rows).ravel() > -np.inf
        if not possible.all():
            raise ImpossibleRowError(int(possible.argmin()))

    @np.errstate(invalid="ignore")
    def _learn(self, arm: int, rows: Rows) -> Array:
        """Returns the rows' log-likelihood for each value, given the earlier ones."""
        old, seen = Grids(*(part[:, arm].copy() for part in self._grids)), self._seen.get(arm, self._unseen)
        seen = _Seen(seen.tally, seen.recent + rows.tobytes())
        new = old.times(*self._factors_of(old.frames, rows)) if len(rows) == 1 else None
        if new is None:
            seen = seen.merged()
            new = self._hierarchy.fit(self._values.points, seen.tally, old.frames)
        elif len(seen.recent) > 2**14 + seen.tally.rows.nbytes:
            seen = seen.merged()
        self._seen[arm], gain = seen, new.log_masses - old.log_masses
        self._store(slice(arm, arm + 1), new)
        if self._even is not None:
            self._even[:, [arm]] = self._spread(slice(arm, arm + 1))
        return gain

    def _factors_of(self, frames: Array, row: Rows) -> tuple[Array, Array]:
        key = frames.tobytes() + row.tobytes()
        if (known := self._factors.pop(key, None)) is None:
            self._refuse_impossible(row)
            known = scaled(self._hierarchy.log_likelihood(self._values.points, nodes(frames), row)[..., 0])
        self._factors[key] = known
        if len(self._factors) > _REMEMBERED_ROWS:
            del self._factors[next(iter(self._factors))]
        return known

    @np.errstate(invalid="ignore")
    def _replay(self) -> Array:
        """Arms with the same rows are fitted once."""
        hierarchy, shared, arms = self._hierarchy, self._values.points, len(self.model.arms)
        prior, alike = hierarchy.fit(shared, self._unseen.tally), dict[bytes, list[int]]()
        self._grids, self._even = Grids(*(np.repeat(part[:, None], arms, axis=1) for part in prior)), None
        self._seen, self._factors = {arm: seen.merged() for arm, seen in self._seen.items()}, {}
        for arm, (tally, _) in self._seen.items():
            alike.setdefault(tally.rows.tobytes() + tally.counts.tobytes(), []).append(arm)
        for some in alike.values():
            self._store(some, hierarchy.fit(shared, self._seen[some[0]].tally, prior.frames))
        return (self._grids.log_masses - prior.log_masses[:, None]).sum(1)

    def _store(self, arms: slice | list[int], grids: Grids) -> None:
        for table, part in zip(self._grids, grids, strict=True):
            table[:, arms] = part[:, None]

    def _draw(self, members: Array, stream: Stream) -> Parameters:
        own = stream.rng.random((len(members), len(self.model.arms)))
        invert(self._grids.frames, self._grids.weights, members, own)
        return self._hierarchy.parameters(self._values.points[members], own)

    @property
    def _even_weights(self) -> Array:
        return np.repeat(self._values.weights / _EVEN, _EVEN)

    def _even_rewards(self, queries: Rows) -> Iterator[Array]:
        if self._even is None:
            self._even = np.asfortranarray(self._spread(slice(None)))
        parameters = self._hierarchy.parameters(np.repeat(self._values.points, _EVEN, axis=0), self._even)
        # A value with no weight may have no finite rewards either.
        return map(np.nan_to_num, self.model.rewards_for_each(parameters, queries))

    def _spread(self, arms: slice) -> Array:
        frames, weights = (np.ascontiguousarray(part[:, arms]) for part in self._grids[:2])
        members, slots = np.divmod(np.arange(len(frames) * _EVEN), _EVEN)
        levels = np.repeat((slots + (0.5 + members * _GOLDEN) % 1)[:, None] / _EVEN, frames.shape[1], axis=1)
        invert(frames, weights, members, levels)
        return levels
