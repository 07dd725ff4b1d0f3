"""Normal draws, and Gamma and Beta ones for arrays of shape (run, arm) by the method of Marsaglia and Tsang (2000).

The loops that do nearly all the work have no branch and no library call, so the compiler runs them on several numbers
at once. That is ten times as fast as NumPy. The few proposals that they cannot accept are finished one by one.
"""

import math

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.kernels import first_in_python, inlined, series, vectorised
from bayesband.randomness import roll, skip, uniform

_BLOCK = 512
"""So many draws are made together, which keeps them in the processor's fastest cache."""
_ARTANH = tuple(2 / k for k in range(17, 0, -2))
_SINE = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(19, 0, -2))
_COSINE = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(18, -1, -2))


def betas(dice: Array, alpha: Array, beta: Array, draws: int) -> Array:
    """Shape (run, draw, arm)."""
    out = np.empty((len(alpha), draws, alpha.shape[1]))
    _betas(dice, alpha, beta, out)
    return out


def log_gammas(dice: Array, shape: Array, draws: int) -> Array:
    """Draws with a small shape underflow, but their logs do not."""
    out = np.empty((len(shape), draws, shape.shape[1]))
    _boosted_gammas(dice, shape, out)
    np.log(out, out=out)
    _lower(dice, shape, out)
    return out


@first_in_python
@njit(cache=True, error_model="numpy")
def _betas(dice: Array, alpha: Array, beta: Array, out: Array) -> None:
    flat, work = out.ravel(), np.empty((5, min(out.size, _BLOCK)))
    for start in range(0, len(flat), _BLOCK):
        own = flat[start : start + _BLOCK]
        a, b, first, second = work[0, : len(own)], work[1, : len(own)], work[2, : len(own)], work[3, : len(own)]
        has_small = _gather(alpha, out.shape[1], start, a) | _gather(beta, out.shape[1], start, b)
        _gammas(dice, a, work[4, : len(own)], first)
        _gammas(dice, b, work[4, : len(own)], second)
        for i in range(len(own)):
            own[i] = first[i] / (first[i] + second[i])
        for i in range(len(own) if has_small else 0):
            if a[i] < 1 or b[i] < 1:
                own[i] = 1 / (1 + second[i] / first[i] * np.exp(_fall(dice, b[i]) - _fall(dice, a[i])))


@first_in_python
@njit(cache=True, error_model="numpy")
def _boosted_gammas(dice: Array, shape: Array, out: Array) -> None:
    flat, work = out.ravel(), np.empty((2, min(out.size, _BLOCK)))
    for start in range(0, len(flat), _BLOCK):
        own = flat[start : start + _BLOCK]
        _gather(shape, out.shape[1], start, work[0, : len(own)])
        _gammas(dice, work[0], work[1, : len(own)], own)


@first_in_python
@vectorised
def _lower(dice: Array, shape: Array, logs: Array) -> None:
    for run, arm in np.ndindex(shape.shape):
        for draw in range(logs.shape[1] if shape[run, arm] < 1 else 0):
            logs[run, draw, arm] += _fall(dice, shape[run, arm])


@inlined
def _fall(dice: Array, shape: float) -> float:
    """A shape below one is drawn as one higher. This is then added to the draw's log."""
    return np.log(1 - roll(dice)) / shape if shape < 1 else 0.0


@vectorised
def _gather(values: Array, draws: int, start: int, out: Array) -> bool:
    """The parameters of the draws from position `start` on, and whether any is below one."""
    row, arm = divmod(start, values.shape[1])
    run, draw = divmod(row, draws)
    done, is_small = 0, False
    while done < len(out):
        count = min(values.shape[1] - arm, len(out) - done)
        for i in range(count):
            out[np.uint64(done + i)] = value = values[run, np.uint64(arm + i)]
            is_small |= value < 1
        done, arm, draw = done + count, 0, draw + 1
        if draw == draws:
            run, draw = run + 1, 0
    return is_small


@vectorised
def fill_normal(dice: Array, out: Array) -> None:
    half, state = len(out) // 2, skip(dice, len(out) + 1)
    first, second = out[:half], out[half:]
    for i in range(half):
        first[i], second[i] = _normal_pair(uniform(state, 2 * i), uniform(state, 2 * i + 1))
    if len(out) % 2:
        second[half] = _normal_pair(uniform(state, 2 * half), uniform(state, 2 * half + 1))[0]


@vectorised
def _gammas(dice: Array, shapes: Array, normals: Array, out: Array) -> None:
    """A proposal is accepted with a probability of at least 1 - x^4 / (108 d min(1, t)). `normals` is scratch."""
    fill_normal(dice, normals)
    state = skip(dice, len(out))
    for i in range(len(out)):
        d, x = shapes[i] + (2 / 3 if shapes[i] < 1 else -1 / 3), normals[i]
        t = 1 + x / np.sqrt(9 * d)
        out[i] = d * t * t * t if uniform(state, i) * 108 * d * min(t, 1.0) > x * x * x * x else 0.0
    for i in range(len(out)):
        if out[i] == 0:
            out[i] = _finish(dice, shapes[i] + (2 / 3 if shapes[i] < 1 else -1 / 3), normals[i], uniform(state, i))


@vectorised
def _finish(dice: Array, d: float, x: float, u: float) -> float:
    while True:
        t = 1 + x / np.sqrt(9 * d)
        if t > 0 and _log(1 - u) < x * x / 2 + d * (1 - t**3 + 3 * _log(t)):
            return d * t**3
        x, u = _normal_pair(roll(dice), roll(dice))[0], roll(dice)


@inlined
def _normal_pair(first: float, second: float) -> tuple[float, float]:
    """Box and Muller's, from two uniform numbers and half the angle."""
    radius, angle = np.sqrt(-2 * _log(1 - first)), np.pi * (second - 0.5)
    sine, cosine = angle * series(_SINE, angle * angle), series(_COSINE, angle * angle)
    return radius * (cosine * cosine - sine * sine), 2 * radius * sine * cosine


@inlined
def _log(x: float) -> float:
    """For a positive number, to fourteen digits."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    return np.int32(exponent) * math.log(2) + ratio * series(_ARTANH, ratio * ratio)
