"""Exponential weights, which assume nothing about how rewards arise. Weights are kept as logs, so none overflows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
from scipy.special import softmax

from bayesband.arrays import Array, Rows
from bayesband.errors import DataError, ModelError, check_horizon, check_number, check_probability, listing
from bayesband.kernels import lean
from bayesband.policies.base import Beliefs, Player, Plays
from bayesband.policies.problem import Bounded, Problem, Scale
from bayesband.policies.tally import COUNT, ESTIMATE, SUM, Tally, total_count
from bayesband.randomness import roll

type Expert = ArrayLike | Mapping[Any, float] | Callable[[Mapping[str, Array]], ArrayLike]


@dataclass(frozen=True, repr=False)
class Hedge(Bounded):
    """For full information, where every arm's outcome is seen in each round.

    An arm's weight is exp(rate * its total reward), for rewards scaled to [0, 1]. By default the rate is
    sqrt(8 log K / T), where T is the `horizon`, or else the rounds so far.
    """

    horizon: int | None = None
    rate: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_horizon(self.horizon, optional=True)
        if self.rate is not None:
            check_number("rate", self.rate, 0)

    def start(self, problem: Problem) -> Player:
        tally = Tally(problem, problem.scale(self), pools=False)
        return Player(partial(self._chances, tally), tally, "chances", sees_all=True)

    def _chances(self, tally: Tally, beliefs: Beliefs) -> Array:
        _hedge(tally.sums, -1.0 if self.rate is None else float(self.rate), self.horizon or 0, tally.scores)
        return tally.scores


@dataclass(frozen=True, repr=False)
class _Exploring(Bounded):
    def _check(self, gamma: float | None, horizon: int | None) -> None:
        check_horizon(horizon, optional=True)
        if gamma is not None and not check_number("gamma", gamma, 0, 1):
            raise ValueError("gamma must be above 0: without exploration nothing is learned.")


@dataclass(frozen=True, repr=False)
class Exp3(_Exploring):
    """Plays uniformly with probability `gamma`, and otherwise by exponential weights on estimated total rewards.

    By default gamma is sqrt(K log K / ((e - 1) T)), where T is the `horizon`, or else the rewards seen so far.
    """

    gamma: float | None = None
    horizon: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(self.gamma, self.horizon)

    def start(self, problem: Problem) -> Player:
        tally = Tally(problem, problem.scale(self), pools=False)
        return Player(partial(_exp3_chances, tally, float(self.gamma or 0), self.horizon or 0), tally, "chances")


@dataclass(frozen=True, repr=False)
class Exp3R(_Exploring):
    """EXP3 that starts afresh when its uniform plays show another arm ahead of its favourite by `gap` of the range.

    It tests each time every arm has 2 log(1 / delta) / gap^2 new uniform plays. By default `gamma` is
    sqrt(K log K log T / T) and `delta` is sqrt(log T / (K T)).
    """

    horizon: int
    gamma: float | None = None
    gap: float = 0.4
    delta: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_horizon(self.horizon)
        self._check(self.gamma, None)
        check_probability("gap", self.gap)
        if self.delta is not None:
            check_probability("delta", self.delta)

    def start(self, problem: Problem) -> Player:
        arms, pace = max(problem.arms, 2), math.log(max(self.horizon, 2)) / self.horizon
        gamma = float(self.gamma or min(1, math.sqrt(arms * math.log(arms) * pace)))
        plays = 2 * -math.log(self.delta or math.sqrt(pace / arms)) / self.gap**2
        tally = _Resetting(problem, problem.scale(self), gamma, plays, self.gap)
        return Player(partial(_exp3_chances, tally, gamma, 0), tally, "chances")


class _Resetting(Tally):
    def __init__(self, problem: Problem, scale: Scale, gamma: float, plays: float, gap: float) -> None:
        super().__init__(problem, scale, pools=False)
        self._uniform, self._dice = Tally(problem, scale, pools=False), problem.dice
        self._floor, self._plays, self._gap = gamma / problem.arms, plays, gap

    def learn(self, plays: Plays) -> None:
        super().learn(plays)
        self._uniform.learn(plays.weighted(_were_uniform(plays.chances, self._floor, self._dice)))
        _reset_on_change(self.sums, self._uniform.sums, self._plays, self._gap)

    def fade(self, factors: Array) -> None:
        super().fade(factors)
        self._uniform.sums[factors == 0] = 0


@dataclass(frozen=True, repr=False)
class Exp4(_Exploring):
    """EXP3 over experts, each of which advises a probability for every arm. It earns nearly what the best one would.

    An expert is fixed, in order or by label, or a function from a dict of contexts, each with a row for each decision,
    to an array (decision, arm). Or `experts` names a context with dims (obs, expert, arm) that holds the advice. By
    default `gamma` is sqrt(K log N / ((e - 1) T)) for N experts, with T as for `Exp3`.
    """

    experts: Sequence[Expert] | str
    gamma: float | None = None
    horizon: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(self.gamma, self.horizon)
        if not hasattr(self.experts, "__len__") or not len(self.experts):
            raise ValueError("experts must be a list with at least one expert, or the name of a context.")

    def start(self, problem: Problem) -> Player:
        panel = _Panel(problem, problem.scale(self), self.experts)
        return Player(partial(self._chances, panel), panel, "chances", draws=panel.gains.shape[1])

    def _chances(self, panel: _Panel, beliefs: Beliefs) -> Array:
        arms, experts = len(beliefs.available), panel.gains.shape[1]
        rounds = self.horizon or panel.sums[..., COUNT].sum(1, keepdims=True) + 1
        gamma = np.reshape(self.gamma or _default_gamma(arms, experts, rounds), (-1, 1))
        trust = softmax(gamma / arms * panel.gains, axis=1)
        advised = np.vecmat(trust[:, None], panel.advice(beliefs.queries))
        return (1 - gamma[..., None]) * advised + gamma[..., None] / arms


class _Panel(Tally):
    """Also holds each expert's estimated total reward."""

    def __init__(self, problem: Problem, scale: Scale, experts: Sequence[Expert] | str) -> None:
        super().__init__(problem, scale, pools=False)
        self._experts, self._contexts, self._arms = experts, problem.model.schema.contexts, problem.arms
        count, schema = len(experts), problem.model.schema
        if isinstance(experts, str):
            shapes = {column.name: column.shape for column in self._contexts}
            if shapes.get(experts, ())[1:] != (problem.arms,):
                raise ModelError(f'Exp4 needs a context "{experts}" with dims (obs, expert, arm). There is none.')
            count = shapes[experts][0]
        else:
            self._experts = [schema.parse_by_arm("An expert", x, 0) if isinstance(x, Mapping) else x for x in experts]
        self.gains = np.zeros((problem.runs, count))

    def learn(self, plays: Plays) -> None:
        advice = np.take_along_axis(self.advice(plays.rows), plays.arms[..., None, None], axis=3)[..., 0]
        estimates = (plays.rewards - self.low) / self.width / plays.chances
        self.gains += np.vecmat(estimates if plays.weights is None else estimates * plays.weights, advice)
        super().learn(plays)

    def fade(self, factors: Array) -> None:
        super().fade(factors)
        self.gains *= factors[:, None]

    def advice(self, rows: Rows) -> Array:
        """Shape (run, decision, expert, arm)."""
        if isinstance(self._experts, str):
            advice = rows[self._experts]
        else:
            flat, advice = rows.ravel(), np.empty((rows.size, len(self._experts), self._arms))
            contexts = {
                c.name: flat[c.field] if c.levels is None else c.index.to_numpy()[flat[c.field]] for c in self._contexts
            }
            for i, expert in enumerate(self._experts):
                given = np.asarray(expert(contexts) if callable(expert) else expert, float)
                if given.shape not in ((self._arms,), (rows.size, self._arms)):
                    raise DataError(
                        f"Expert {i} must give {self._arms} probabilities, not an array of shape {given.shape}."
                    )
                advice[:, i] = given
        if not (valid := (advice >= 0).all(-1) & (np.abs(advice.sum(-1) - 1) < 1e-5)).all():
            raise DataError(f"Advice must be probabilities that sum to 1, not {listing(advice[~valid][0].tolist())}.")
        return advice.reshape(*rows.shape, -1, self._arms)


def _exp3_chances(tally: Tally, gamma: float, horizon: int, beliefs: Beliefs) -> Array:
    _exp3(tally.sums, gamma, horizon, tally.scores)
    return tally.scores


@njit(cache=True)
def _default_gamma(arms: int, experts: int, rounds: Array | float) -> Array:
    return np.minimum(1.0, np.sqrt(arms * np.log(max(experts, 2)) / ((math.e - 1) * rounds)))


@lean
def _exp3(sums: Array, gamma: float, horizon: int, chances: Array) -> None:
    arms = sums.shape[1]
    for run in range(len(sums)):
        share = gamma or _default_gamma(arms, arms, horizon or total_count(sums, run) + 1)
        for arm in range(arms):
            chances[run, 0, arm] = share / arms * sums[run, arm, ESTIMATE]
        _to_chances(chances, run, share)


@lean
def _hedge(sums: Array, rate: float, horizon: int, chances: Array) -> None:
    arms = sums.shape[1]
    for run in range(len(sums)):
        # Means stand in for totals, in case some arms have more rows than others.
        rounds = total_count(sums, run) / arms
        scale = rounds * (rate if rate >= 0 else np.sqrt(8 * np.log(arms) / (horizon or rounds + 1)))
        for arm in range(arms):
            count = sums[run, arm, COUNT]
            chances[run, 0, arm] = scale * (sums[run, arm, SUM] / count if count > 0 else 1.0)
        _to_chances(chances, run, 0.0)


@lean
def _to_chances(logs: Array, run: int, uniform: float) -> None:
    arms, highest, total = logs.shape[2], -np.inf, 0.0
    for arm in range(arms):
        highest = max(highest, logs[run, 0, arm])
    for arm in range(arms):
        logs[run, 0, arm] = np.exp(logs[run, 0, arm] - highest)
        total += logs[run, 0, arm]
    for arm in range(arms):
        logs[run, 0, arm] = (1 - uniform) * logs[run, 0, arm] / total + uniform / arms


@njit(cache=True)
def _were_uniform(chances: Array, floor: float, dice: Array) -> Array:
    """Drawn after the fact, which gives the same distribution as noting it when the arm was chosen."""
    uniform = np.empty(chances.shape)
    for index in np.ndindex(chances.shape):
        uniform[index] = roll(dice) * chances[index] < floor
    return uniform


@njit(cache=True)
def _reset_on_change(sums: Array, uniform: Array, plays: float, gap: float) -> None:
    for run in range(len(sums)):
        if uniform[run, :, COUNT].min() >= plays:
            means = uniform[run, :, SUM] / uniform[run, :, COUNT]
            if means.max() - means[sums[run, :, ESTIMATE].argmax()] >= gap:
                sums[run] = 0
            uniform[run] = 0
