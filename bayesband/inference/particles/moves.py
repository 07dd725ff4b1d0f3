"""Markov moves that make resampled particles independent again.

Hamiltonian dynamics are split into a Gaussian fitted to the particles, which is solved exactly as a rotation,
and the remaining force. The nearer the target is to Gaussian, the fewer gradients a move needs, down to one in
any dimension. Where trajectories cannot cross between modes, particles jump by the difference of two others.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.inference.particles.gaussian import Gaussian, fit_groups
from bayesband.inference.variates import fill_normal
from bayesband.kernels import lean
from bayesband.randomness import roll

_ACCEPTANCE = 0.72
_MOST_STEPS = 16
_MOST_ROUNDS = 60
_ANGLE, _COSINE, _SINE, _KINETIC = range(4)


class Target(Protocol):
    def __call__(self, points: Array, *, value: bool = True) -> tuple[Array, Array]:
        """The log-density, which is needed only if `value`, and its gradient."""


@dataclass(frozen=True)
class Tuning:
    """What the last move learned and achieved."""

    step: float = 0.9
    acceptance: float = np.nan
    correlation: float = np.nan
    """The largest correlation, over parameters, between particles before and after."""
    moves: int = 0
    lattice: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """The bounds of each discrete parameter, by its position in a point."""


class _State(NamedTuple):
    points: Array
    density: Array
    gradient: Array

    @classmethod
    def at(cls, points: Array, target: Target, value: bool = True) -> Self:
        density, gradient = target(points, value=value)
        if not np.isfinite(gradient.sum()):
            # Any force that is a function of position keeps a move valid, so an undefined one can be zero.
            gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
        return cls(points, density, gradient)

    def take(self, indices: Array) -> _State:
        return _State(*(part.T.take(indices, axis=-1).T for part in self))

    def view(self, some: slice) -> _State:
        return _State(*(part[some] for part in self))

    def accept(self, proposal: Self, log_ratio: Array, rng: np.random.Generator) -> Array:
        """The Metropolis rule, in place. Returns which particles moved."""
        accepted = -log_ratio < rng.standard_exponential(len(log_ratio))
        for old, new in zip(self, proposal, strict=True):
            _replace(np.atleast_2d(old.T), np.atleast_2d(new.T), accepted)
        return accepted


@np.errstate(all="ignore")
def rejuvenate(
    points: Array,
    weights: Array,
    count: int,
    target: Target,
    tuning: Tuning,
    rng: np.random.Generator,
    until: float = 0.6,
) -> tuple[Array, Tuning]:
    """Resample `count` particles, and move them `until` their correlation with where they began is this low."""
    chosen = resample(weights, count, rng.random())
    is_first = np.append(True, chosen[1:] != chosen[:-1])
    parents, children = chosen[is_first], is_first.cumsum() - 1
    state = _State.at(points.T.take(parents, axis=1).T, target).take(children)
    origin = np.vstack([state.points.T, state.density])
    moved, step, short = np.zeros(count, bool), tuning.step, 0.1
    history, accepted = [1.0], np.ones(count, bool)
    smooth = np.array([i for i in range(points.shape[1]) if i not in tuning.lattice], int)

    def target_for(some: slice) -> Target:
        return partial(_with_others_held, target, state.points[some], smooth) if tuning.lattice else target

    for turn in range(_MOST_ROUNDS):
        if smooth.size:
            part = (
                _State(state.points[:, smooth], state.density, state.gradient[:, smooth]) if tuning.lattice else state
            )
            if turn % 3 == 0:
                groups = fit_groups(part.points, part.gradient)
            accepted = np.concatenate(
                [_glide(part.view(some), target_for(some), fit, step, short, rng) for some, fit in groups]
            )
            if tuning.lattice:
                state.points[:, smooth], state.gradient[:, smooth] = part.points, part.gradient
        for position, bounds in tuning.lattice.items():
            _hop(state, target, position, bounds, rng)
        moved |= accepted
        step = min(np.pi / 2, step * np.exp(1.5 * (accepted.mean() - _ACCEPTANCE)))
        correlations = _correlations(origin, np.vstack([state.points.T, state.density]))
        history.append(correlation := correlations.max())

        # Copies of one heavy particle that all sit still matter more than their share of the correlation.
        stuck = np.bincount(children[~moved], minlength=1).max() > max(3, count * until / 40)
        short = 0.4 if stuck and turn else 0.1
        stalled = turn >= 8 and correlation > 0.97 * history[-6]
        mixed = (stalled or correlation < until) and not stuck and len(parents) * 2**turn > count / 20
        if mixed and (turn >= 8 or not _lagging(state.gradient)):
            break
        if turn >= 2 and correlation > 0.9 * history[-2] and (slow := np.flatnonzero(correlations[:-1] > until)).size:
            for _ in range(4 + min(len(slow), 20)):
                _jump(state, target, slow, tuning.lattice, rng)
    return state.points, Tuning(max(step, 1e-3), accepted.mean(), correlation, tuning.moves + 1, tuning.lattice)


def resample(weights: Array, count: int, uniform: float) -> Array:
    """Systematic resampling: indices in order, each about `count * weight` times."""
    cumulative = weights.cumsum()
    return cumulative.searchsorted((np.arange(count) + 1 - uniform) / count * cumulative[-1])


def _lagging(gradient: Array) -> bool:
    """Whether the particles are pulled one way. Under the target the mean gradient is zero, walls aside."""
    return bool((gradient.sum(0) ** 2 > 4**2 * np.einsum("pd,pd->d", gradient, gradient)).any())


def _glide(
    state: _State, target: Target, gaussian: Gaussian, step: float, short: float, rng: np.random.Generator
) -> Array:
    """One trajectory for each particle, of about a quarter turn."""
    count, size = state.points.shape
    steps = min(_MOST_STEPS, round(np.pi / 2 / step))
    z, momentum, turns = (
        np.ascontiguousarray(gaussian.whiten(state.points).T),
        np.empty((size, count)),
        np.empty((4, count)),
    )
    _launch(rng.bit_generator.random_raw(1), min(step, 1.7 / steps), short, momentum, turns)
    proposal = state
    for done in range(steps + 1):
        force = np.ascontiguousarray(gaussian.force(proposal.gradient).T)
        _kick_and_turn(z, momentum, force, turns, 1.0 if 0 < done < steps else 0.5, done == steps)
        if done < steps:
            proposal = _State.at(gaussian.color(z.T), target, value=done == steps - 1)
    return state.accept(proposal, proposal.density - state.density + turns[_KINETIC], rng)


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _launch(dice: Array, angle: float, short: float, momentum: Array, turns: Array) -> None:
    """The share `short` take much shorter steps, so that none is stuck where the density curves sharply."""
    fill_normal(dice, momentum.ravel())
    for i in range(turns.shape[1]):
        own = angle * (0.8 + 0.4 * roll(dice)) * min(1.0, roll(dice) / short) ** 2
        turns[_ANGLE, i], turns[_COSINE, i], turns[_SINE, i], turns[_KINETIC, i] = own, np.cos(own), np.sin(own), 0
    for d in range(len(momentum)):
        for i in range(turns.shape[1]):
            turns[_KINETIC, i] += momentum[d, i] ** 2 / 2


@lean
def _kick_and_turn(z: Array, momentum: Array, force: Array, turns: Array, share: float, is_last: bool) -> None:
    """Apply the force that the Gaussian leaves out. Then rotate or, at the end, take off the kinetic energy."""
    angles, cosines, sines, kinetic = turns[_ANGLE], turns[_COSINE], turns[_SINE], turns[_KINETIC]
    for d in range(len(z)):
        places, speeds, pulls = z[d], momentum[d], force[d]
        for i in range(len(places)):
            speeds[i] += share * angles[i] * (pulls[i] + places[i])
        for i in range(len(places) * is_last):
            kinetic[i] -= speeds[i] ** 2 / 2
        for i in range(len(places) * (not is_last)):
            place, speed = places[i], speeds[i]
            places[i], speeds[i] = cosines[i] * place + sines[i] * speed, cosines[i] * speed - sines[i] * place


@lean
def _replace(old: Array, new: Array, accepted: Array) -> None:
    for d in range(len(old)):
        for i in range(len(accepted)):
            before, after = old[d, i], new[d, i]
            old[d, i] = after if accepted[i] else before


def _with_others_held(
    target: Target, held: Array, free: Array, points: Array, *, value: bool = True
) -> tuple[Array, Array]:
    whole = np.array(held, order="F")
    whole[:, free] = points
    density, gradient = target(whole, value=value)
    return density, gradient[:, free]


def _hop(state: _State, target: Target, position: int, bounds: tuple[float, float], rng: np.random.Generator) -> None:
    """Move one discrete parameter by a step of either sign, which wraps around its bounds."""
    points, (low, high) = state.points.copy("F"), bounds
    values = points[:, position]
    # Some particles stay, or a binary parameter on which the data are silent would only alternate.
    steps = rng.geometric(1 / (1 + values.std()), len(values)) * rng.choice([-1, -1, 0, 1, 1], len(values))
    values[:] = (values + steps - low) % (high - low + 1) + low if high - low < np.inf else values + steps
    proposal = _State.at(points, target)
    state.accept(proposal, proposal.density - state.density, rng)


def _jump(
    state: _State, target: Target, slow: Array, lattice: Mapping[int, tuple[float, float]], rng: np.random.Generator
) -> None:
    """Add the difference of two other particles: in one `slow` parameter, in all the slow ones, or in all."""
    count, size = state.points.shape
    kind: Array = rng.integers(0, 4, (count,))
    mask = np.zeros((count, size), bool, order="F")
    mask[np.arange(count), rng.choice(slow, count)] = True
    mask[:, slow] |= kind[:, None] == 0
    mask[kind == 1] = True
    first, second = rng.integers(count, size=(2, count))
    points = np.asfortranarray(state.points + mask * (state.points[first] - state.points[second]))
    for position, (low, high) in lattice.items():
        outside = (points[:, position] < low) | (points[:, position] > high)
        points[outside] = state.points[outside]
    proposal = _State.at(points, target)
    state.accept(proposal, proposal.density - state.density, rng)


@njit(cache=True, fastmath={"reassoc"}, error_model="numpy")
def _correlations(before: Array, after: Array) -> Array:
    """Absolute correlations between matching rows, with outliers drawn in. Zero where undefined."""
    out, count = np.zeros(len(before)), before.shape[1]
    for row in range(len(before)):
        center = spread = 0.0
        for i in range(count):
            center += after[row, i]
        center /= count
        for i in range(count):
            spread += abs(after[row, i] - center)
        spread *= 2 / count
        sum_x = sum_y = xx = yy = xy = 0.0
        for i in range(count):
            x, y = before[row, i] - center, after[row, i] - center
            x, y = x / (abs(x) + spread), y / (abs(y) + spread)
            sum_x, sum_y, xx, yy, xy = sum_x + x, sum_y + y, xx + x * x, yy + y * y, xy + x * y
        correlation = (xy - sum_x * sum_y / count) / np.sqrt((xx - sum_x**2 / count) * (yy - sum_y**2 / count))
        if abs(correlation) > 0:
            out[row] = abs(correlation)
    return out
