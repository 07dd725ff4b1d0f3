"""A random forest as the surrogate, in the manner of SMAC. It suits rough functions and conditional spaces."""

import math
from dataclasses import replace

import numpy as np
import sklearn
from scipy import special, stats
from sklearn.tree import ExtraTreeRegressor

from bayesband.arrays import Array
from bayesband.optimize.methods.base import Method, point_key
from bayesband.optimize.methods.scale import group_repeats
from bayesband.optimize.record import Data
from bayesband.optimize.region import Region
from bayesband.optimize.task import Task

_TREES, _CANDIDATES, _CLIMBS = 24, 400, 3
_RANDOM_EVERY = 10
_RIVAL_SHARE, _APART = 0.3, 0.3
"""How often another basin is refined, and how far apart basins are. Two values of a choice are 0.5 apart."""
_MOST_POINTS = 2000


class Forest:
    """Trees with random thresholds, which slope between the data where ordinary ones would step."""

    def __init__(self, points: Array, values: Array, leaf: int, rng: np.random.Generator) -> None:
        x, state = points.astype(np.float32), np.random.RandomState(rng.integers(2**32))
        with sklearn.config_context(skip_parameter_validation=True):
            self._trees = [
                ExtraTreeRegressor(min_samples_leaf=leaf, max_features=0.85, random_state=state)
                .fit(x, values, check_input=False)
                .tree_
                for _ in range(_TREES)
            ]

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The mean, and the standard deviation between the trees."""
        x = np.ascontiguousarray(points, np.float32)
        each = np.array([tree.predict(x)[:, 0] for tree in self._trees])
        return each.mean(0), each.std(0)


class ForestSearch(Method):
    """Expected improvement, climbed from the best points. Every tenth point is spread evenly instead."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._queue: list[Array] = []
        self._known: set[bytes] = set()
        self._seen = 0

    def suggest(self) -> Array | None:
        """From 200 points on, one forest makes a suggestion for every hundred of them."""
        evaluations = self.task.record.evaluations
        self._known.update(point_key(evaluation.point) for evaluation in evaluations[self._seen :])
        self._seen = len(evaluations)
        if self._seen % _RANDOM_EVERY == 0:
            return self.random_point(self._known) if self._seen > 100 else None
        self._queue = [point for point in self._queue if point_key(point) not in self._known]
        self._queue = self._queue or self._promising(max(1, self._seen // 100))
        return self._queue.pop(0) if self._queue else None

    def memory(self) -> list[Array]:
        return self._queue

    def remember(self, memory: list[Array]) -> None:
        self._queue = memory

    def _promising(self, count: int) -> list[Array]:
        task, data = self.task, self.task.told()
        region, rng = task.region(data), task.rng()
        if len(data.values) < task.initial or not np.ptp(data.values):
            return []
        noisy, order = self._is_noisy(data), np.lexsort([data.values, ~data.feasible])
        points, losses = self._training(data, rng)
        forest = Forest(points, losses, 3 if noisy else 1, rng)
        leaders, anywhere = data.points[order[:5]], _CANDIDATES
        if len(order) > 3 * task.initial and rng.random() < _RIVAL_SHARE:
            leaders = _rival(data.points[order], rng)
            region, anywhere = region.around(leaders[0], _APART / 2), 0
        incumbent = forest.predict(leaders)[0].min()
        if noisy and task.space.count < math.inf:
            region = replace(region, taken=data.pending)

        def gains(candidates: Array) -> Array:
            mean, sd = forest.predict(candidates)
            z = (incumbent - mean) / (sd := np.maximum(sd, 1e-9))
            near = anywhere or np.linalg.norm(candidates - leaders[0], axis=1) < 1.5 * _APART
            return near * sd * (z * special.ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))

        candidates = np.vstack([region.everywhere(anywhere, rng), region.near(leaders, _CANDIDATES, rng)])
        scores = gains(candidates)
        for _ in range(_CLIMBS):
            further = region.near(candidates[np.argsort(-scores)[:5]], _CANDIDATES // 2, rng)
            candidates, scores = np.vstack([candidates, further]), np.append(scores, gains(further))
        return _first_allowed(candidates[np.argsort(-scores, kind="stable")], region, count)

    def judge(self, data: Data) -> tuple[int, float] | None:
        if not self._is_noisy(data):
            return None
        means, _ = Forest(data.points, data.values, 3, np.random.default_rng(0)).predict(data.points)
        position = int(np.where(data.feasible, means, np.inf).argmin())
        return position, means[position]

    def __str__(self) -> str:
        return "expected improvement on a random forest"

    def _is_noisy(self, data: Data) -> bool:
        """A forest cannot tell roughness from noise, so noise must be declared or shown by a repeat."""
        return bool(self.task.noise or (self.task.noise is None and group_repeats(data.points, data.values)[3]))

    def _training(self, data: Data, rng: np.random.Generator) -> tuple[Array, Array]:
        """Losses are the logs of ranks, which no outlier sways. Failures rank last, and pending points midway."""
        values = np.where(data.feasible, data.values, np.inf)
        ranks = stats.rankdata(values, "min")
        ranks = np.concatenate(
            [ranks, np.full(len(data.failed), len(ranks) + 1), np.full(len(data.pending), len(ranks) / 2)]
        )
        points = np.vstack([data.points, data.failed, data.pending])
        if len(points) > _MOST_POINTS:
            best, rest = np.split(np.argsort(ranks), [_MOST_POINTS // 2])
            kept = np.append(best, rng.choice(rest, _MOST_POINTS // 2, replace=False))
            points, ranks = points[kept], ranks[kept]
        return points, np.log(ranks)


def _rival(ranked: Array, rng: np.random.Generator) -> Array:
    """The best point of the second, third or fourth best basin."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        apart = np.linalg.norm(ranked - ranked[0], axis=1) > _APART
        ranked = ranked[apart] if apart.any() else ranked
    return ranked[:1]


def _first_allowed(candidates: Array, region: Region, count: int) -> list[Array]:
    """Users' constraints may be slow, so few are checked at first."""
    for some in np.split(candidates, [4 * count, 32 * count, 256 * count]):
        if len(allowed := some[region.allowed(some)]):
            return list(allowed[::3][:count])
    return []
