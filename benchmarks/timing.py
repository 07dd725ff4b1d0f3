"""Times contenders in turn, on one core, and prints a table."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from statistics import median

from threadpoolctl import threadpool_limits

type Trial = Callable[[int], float]
"""Takes a seed and returns the seconds for one unit of work."""


def use_one_core(*packages: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    threadpool_limits(1)
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "pymc", *packages))
    print(f"Python {platform.python_version()} on {platform.machine()}; {versions}\n")


def timed(work: Callable[[], object], units: int = 1) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) / units


def race(trials: Mapping[str, Trial], rounds: int = 5) -> dict[str, float]:
    """Median seconds. One round warms up, then all take turns, so that a slow spell hits them alike."""
    times = [{name: trial(seed) for name, trial in trials.items()} for seed in range(rounds + 1)]
    return {name: median(one[name] for one in times[1:]) for name in trials}


def report(work: str, ours: float, peer: str, theirs: float, target: float) -> bool:
    met = theirs / ours >= target
    print(
        f"{work:44}{duration(ours):>10}   {peer:16}{duration(theirs):>10}   {theirs / ours:9,.2f}x"
        f"   target {target:,g}x   {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


def peak_memory(work: str, code: str) -> bool:
    """Runs `code` in a new process. Call it first: a child's peak starts from its parent's size."""
    code += "; import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    peak = int(subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent))
    peak *= 1 if sys.platform == "darwin" else 2**10
    print(
        f"peak memory, {work}: {peak / 2**20:.0f} MiB   target 1 GB   {'met' if peak < 1e9 else 'MISSED'}", flush=True
    )
    return peak < 1e9


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"
