"""How the kernels on the path of a live decision are compiled."""

from numba import njit

lean = njit(cache=True, error_model="numpy", _nrt=False)
"""For a kernel that makes no arrays. Without reference counts on its arguments, a call takes a third less time."""
