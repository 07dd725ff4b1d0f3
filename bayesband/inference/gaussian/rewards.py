"""From a chain's beliefs to rewards and parameters. Results have axes (draw, member, decision, arm)."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import scipy
from scipy.special import ndtri

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.gaussian import correction
from bayesband.inference.gaussian.belief import Belief
from bayesband.inference.gaussian.chain import Chain
from bayesband.inference.gaussian.process import time_axis
from bayesband.model import TIME

_SCORES = np.linspace(-5, 5, 41)[:, None, None, None]
_WEIGHTS = np.exp(-(_SCORES.ravel() ** 2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
_CELLS_AT_ONCE = 2**22


def draw_rewards(
    chain: Chain, queries: Rows, draws: int, rng: np.random.Generator, shaped_by: int | None = None
) -> Array:
    """Joint draws. With `shaped_by`, a member, each arm's predictor is corrected to the shape that it has there."""
    parts = []
    for some, belief, features in _groups(chain, queries):
        eta = belief.draw_predictors(features, draws, rng)
        if shaped_by is not None and not chain.structure.exact:
            mean, sd = _moments(belief, features)
            scores = ((eta - mean) / np.maximum(sd, 1e-300)).reshape(draws, chain.members, -1)
            scores = correction.reshape(chain, _time(chain, some), _flat(features), scores, shaped_by)
            eta = mean + sd * scores.reshape(eta.shape)
        parts.append(_link(chain, eta, some))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def draw_averages(chain: Chain, queries: Rows, weights: Array, draws: int, rng: np.random.Generator) -> Array:
    """Weighted averages over queries that share a time, shape (member, draw, arm), from evenly spread draws."""
    structure, belief = chain.structure, chain.at(_time(chain, queries[None]))
    [features] = _flat(structure.reward_features(queries[None], (), structure.arms))
    slopes = np.concatenate([features[:, :-1] @ belief.root, belief.project(features[None])[0][..., None]], axis=2).mT
    # A random shift of Sobol's points leaves each one uniform.
    noise = np.column_stack([ndtri((_sobol(structure.size, draws) + rng.random(structure.size)) % 1), np.ones(draws)])
    averaging, step = np.kron(weights[:, None], np.eye(len(structure.arms))), max(1, 2**16 // (draws * len(features)))
    parts = []
    for start in range(0, chain.members, step):
        eta = (noise @ slopes[start : start + step]).reshape(-1, 1, len(queries), len(structure.arms))
        parts.append(_link(chain, eta, queries[None]).reshape(len(eta), -1) @ averaging)
    return np.concatenate(parts).reshape(chain.members, draws, -1)


@lru_cache(8)
def _sobol(size: int, count: int) -> Array:
    return scipy.stats.qmc.Sobol(size, rng=0).random_base2((count - 1).bit_length())[:count]


def rewards_at(chain: Chain, queries: Rows, scores: Array) -> Array:
    """Each reward with its predictor this many standard deviations from its mean."""
    parts = []
    for some, belief, features in _groups(chain, queries):
        mean, sd = _moments(belief, features)
        parts.append(_link(chain, mean + sd * scores.reshape(-1, 1, 1, 1), some))
    return np.concatenate(parts, axis=2)


def mean_rewards(chain: Chain, queries: Rows) -> Array:
    return np.tensordot(_WEIGHTS, rewards_at(chain, queries, _SCORES), 1)


@np.errstate(all="ignore")
def gaussian_error(chain: Chain, queries: Rows, ignored: int = 0) -> Array:
    """For each member, how far the Gaussian is estimated to misplace its worst arm's reward.

    It is the larger of the errors in the mean and in the sd, relative to the sd, each summed over the queries.
    A skewness too large for this estimate to hold counts too, as does a likelihood that is not log-concave.
    """
    gaps, spreads = np.zeros(1), np.full(1, 1e-300)
    for some, belief, features in _groups(chain, queries):
        mean, sd = _moments(belief, features)
        skewness = correction.skewness(chain, _time(chain, some), _flat(features), ignored).reshape(mean.shape)
        plain, skewed = (_link(chain, mean + sd * z, some) for z in (_SCORES, _skew(_SCORES, skewness)))
        means = [np.tensordot(_WEIGHTS, values, 1) for values in (plain, skewed)]
        sds = [np.tensordot(_WEIGHTS, (v - m) ** 2, 1) ** 0.5 for v, m in zip((plain, skewed), means, strict=True)]
        gap = np.maximum(np.abs(means[0] - means[1]), np.abs(sds[0] - sds[1]))
        gaps = gaps + np.fmax(gap, sds[1] * np.abs(skewness) / 4).sum(1)
        spreads = spreads + (sds[1] + 1e-9 * np.abs(means[1])).sum(1)
    return np.fmax((gaps / spreads).max(1), chain.convexity / 2)


def draw_parameters(chain: Chain, members: Array, rng: np.random.Generator) -> Parameters:
    """One draw of every parameter from each of `members`. Processes reach to the last time declared or seen."""
    structure, model = chain.structure, chain.structure.model
    slots, draws = slots_of(members)
    times = max(model.times or 0, chain.last_time + 1) if structure.processes else 1
    paths: dict[str, list[Array]] = {name: [] for name in structure.processes}
    states = np.empty(0)
    for _, belief, back in chain.backwards(0, range(times)):
        if back is None:
            states = belief.draw(draws, rng)
        else:
            states = states @ back.matrix.mT + Belief(back.drift, back.noise).draw(draws, rng)
        for name, process in structure.processes.items():
            paths[name].append(states[members, slots, structure.spans[name]].reshape(-1, *process.shape))
    parameters = model.declaration.parameters
    drawn = structure.fixed_parameters(states[members, slots], [values[members] for values in chain.hyperparameters])
    drawn |= {name: np.stack(path[::-1], axis=1 + time_axis(parameters[name])) for name, path in paths.items()}
    return {name: drawn[name] for name in parameters}


def slots_of(members: Array) -> tuple[Array, int]:
    """For sorted members: a number for each that differs among its repeats, and how many numbers that takes."""
    slots = np.arange(len(members)) - members.searchsorted(members)
    return slots, int(slots.max()) + 1


def _groups(chain: Chain, queries: Rows) -> Iterator[tuple[Rows, Belief, Array]]:
    """Consecutive queries that share a time, with that time's belief and the features of every arm."""
    structure, count = chain.structure, queries.shape[1]
    times = queries[TIME][0].tolist() if structure.processes else [0] * count
    most = max(1, _CELLS_AT_ONCE // (chain.members * len(structure.arms) * max(structure.size, 48)))
    start = 0
    while start < count:
        stop = start + 1
        while stop < min(count, start + most) and times[stop] == times[start]:
            stop += 1
        some = queries[:, start:stop]
        yield some, chain.at(times[start]), structure.reward_features(some, chain.hyperparameters, structure.arms)
        start = stop


def _moments(belief: Belief, features: Array) -> tuple[Array, Array]:
    mean, variance = belief.project(_flat(features))
    return mean.reshape(-1, *features.shape[1:3]), np.sqrt(variance).reshape(-1, *features.shape[1:3])


def _flat(features: Array) -> Array:
    return features.reshape(len(features), -1, features.shape[-1])


def _time(chain: Chain, queries: Rows) -> int:
    return int(chain.times_of(queries)[0])


def _skew(scores: Array, skewness: Array) -> Array:
    """Standard Normal scores as a shifted lognormal with mean 0, variance 1 and about this skewness."""
    bend = np.where(np.abs(skewness) < 1e-6, 1e-6, skewness.clip(-1.5, 1.5) / 3)
    return np.expm1(bend * scores - bend**2 / 2) / (np.sign(bend) * np.sqrt(np.expm1(bend**2)))


def _link(chain: Chain, eta: Array, queries: Rows) -> Array:
    return chain.structure.reward(eta, queries, chain.hyperparameters, chain.structure.arms)
