"""How Numba kernels are compiled, and what happens meanwhile."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import njit
from numba.core import event
from numba.extending import is_jitted

from bayesband import progress

lean = njit(cache=True, error_model="numpy", _nrt=False)
"""For a kernel that makes no arrays. Without reference counts on its arguments, a call takes a third less time."""
vectorised = njit(cache=True, error_model="numpy", fastmath={"contract"}, _nrt=False)
"""The same, for a loop with no branch and no library call, which then runs on several numbers at once."""
inlined = njit(inline="always", error_model="numpy", fastmath={"contract"})

postponed: list[Callable[[], object]] = []
"""The compilations that a first decision went without."""
_SMALL = 1000


@inlined
def series(coefficients: tuple[float, ...], x: float) -> float:
    """A polynomial, from its highest power down."""
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def first_in_python(kernel: Any) -> Any:
    """A process's first decision runs this kernel as plain Python. Starting Numba takes half a second at best."""
    compile_for = kernel._compile_for_args

    def instead(*arguments: Any) -> Callable[..., Any]:
        vars(kernel).pop("_compile_for_args", None)  # another thread may have come first
        arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        if any(array.size > _SMALL or (array.ndim == 3 and array.shape[:2] != (1, 1)) for array in arrays):
            return compile_for(*arguments)
        postponed.append(lambda: compile_for(*arguments))
        return np.errstate(all="ignore")(_in_python(kernel))

    kernel._compile_for_args = instead
    return kernel


def catch_up() -> None:
    """With the first update, so that no later call pauses."""
    while postponed:
        postponed.pop()()


@cache
def _in_python(kernel: Any) -> Callable[..., Any]:
    function = kernel.py_func
    used = {name: value for name, value in function.__globals__.items() if name in function.__code__.co_names}
    plain = {name: _in_python(value) for name, value in used.items() if is_jitted(value)}
    return FunctionType(function.__code__, function.__globals__ | plain)


class _Notice(event.Listener):
    def notify(self, happening: Any) -> None:
        """It hears every compilation in the process, and a generated function has no module."""
        if str(happening.data["dispatcher"].py_func.__module__).startswith("bayesband."):
            super().notify(happening)

    def on_start(self, happening: Any) -> None:
        progress.NOTICE.show("Compiling, once after installing")

    def on_end(self, happening: Any) -> None:
        progress.NOTICE.clear()


event.register("numba:compile", _Notice())
