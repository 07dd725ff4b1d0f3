"""The logistic function and its integral, which take most of the time in a binary likelihood.

Without AVX-512, NumPy's exponentials and logarithms run on one number at a time. These loops run on several.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from bayesband.arrays import Array
from bayesband.kernels import inlined, series, vectorised

_FEW = 200
"""Fewer numbers are not worth starting Numba for, which a conjugate model's first decision must not wait on."""
_EXP = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ARTANH = tuple(2 / k for k in range(19, 0, -2))
_LOG_2_HEAD = 0.693359375
_LOG_2_TAIL = -2.121944400546905828e-4
"""The head has so few bits that its multiples are exact."""
_ROUNDER = 1.5 * 2**52
"""Adding it leaves the nearest integer in a float's lowest bits."""


def sigmoid(x: Array) -> Array:
    return expit(x) if x.size < _FEW else _on_a_copy(_sigmoid, x)


def softplus(x: Array) -> Array:
    return np.logaddexp(0.0, x) if x.size < _FEW else _on_a_copy(_softplus, x)


def _on_a_copy(kernel: Callable[[Array], None], x: Array) -> Array:
    out = np.array(x, float)
    kernel(out.ravel("K"))
    return out


@vectorised
def _sigmoid(values: Array) -> None:
    for i in range(len(values)):
        odds = _decay(abs(values[i]))
        values[i] = (1.0 if values[i] > 0 else odds) / (1 + odds)


@vectorised
def _softplus(values: Array) -> None:
    for i in range(len(values)):
        x = values[i]
        odds = _decay(abs(x))
        # The log of 1 + odds, or of half that, which keeps the series short.
        halved = 1.0 if odds > math.sqrt(2) - 1 else 0.0
        ratio = (odds - halved) / (2 + odds + halved)
        values[i] = (x if x > 0 else 0.0) + halved * math.log(2) + ratio * series(_ARTANH, ratio * ratio)


@inlined
def _decay(x: float) -> float:
    """exp(-x) for x of at least zero, or NaN. It is zero where it would be subnormal."""
    rounded = _ROUNDER - x * (1 / math.log(2))
    twos = rounded - _ROUNDER
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    value = power * series(_EXP, -x - twos * _LOG_2_HEAD - twos * _LOG_2_TAIL)
    return 0.0 if x > 708 else value
