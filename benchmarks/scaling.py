"""Time and memory at 10 and 100 times the usual arms, features, rows, horizon and runs."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from timing import duration

import bayesband as bb

Figures = dict[str, float]


def rows_for(bandit: bb.Bandit, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Success rates from 0.1 to 0.5, by arm."""
    arms = rng.integers(len(bandit.arms), size=count)
    rows = {"arm": arms, "reward": rng.random(count) < 0.1 + 0.4 * arms / len(bandit.arms)}
    return rows | {c.name: rng.normal(0, c.shape[0] ** -0.5, (count, *c.shape)) for c in bandit.schema.required}


def live(preset: str, *sizes: int, rows: int = 0, steps: int = 2000) -> Figures:
    """The mean time of choose + update, and the slowest update, after any observed rows."""
    bandit, rng = bb.Bandit(getattr(bb.presets, preset)(*sizes), random_seed=1), np.random.default_rng(1)
    earlier, later = bandit.schema.spread(rows_for(bandit, rows, rng)), rows_for(bandit, steps, rng)
    start = time.perf_counter()
    bandit.observe(earlier)
    observing, both, slowest = time.perf_counter() - start, 0.0, 0.0
    for step, luck in enumerate(rng.random(steps).tolist()):
        context, start = {"x": later["x"][step]} if "x" in later else None, time.perf_counter()
        decision = bandit.choose(context)
        chosen = time.perf_counter()
        bandit.update(decision, luck < 0.1 + 0.4 * decision.arm / len(bandit.arms))
        now = time.perf_counter()
        both, slowest = both + (now - start) * (step > 0), max(slowest, (now - chosen) * (step > 0))
    return {"a step": both / (steps - 1), "slowest update": slowest} | (
        {"an observed row": observing / rows} if rows else {}
    )


def study(preset: str, arms: int, horizon: int, runs: int) -> Figures:
    start, options = time.perf_counter(), {"cores": 1, "progressbar": False, "random_seed": 1}
    bb.simulate(getattr(bb.presets, preset)(arms), bb.ThompsonSampling(), horizon=horizon, runs=runs, **options)
    return {"a step": (time.perf_counter() - start) / (horizon * runs)}


def trial(arms: int) -> Figures:
    """Ten looks of 200 patients, with adaptive shares."""
    start, runs = time.perf_counter(), 800 // arms
    design = bb.trials.Design(
        bb.presets.hierarchical(arms), range(200, 2001, 200), control=0, allocation=bb.trials.Adaptive()
    )
    design.simulate({"": {"rate": np.linspace(0.2, 0.3, arms)}}, runs=runs, cores=1, progressbar=False, random_seed=1)
    return {"a trial": (time.perf_counter() - start) / runs}


SERIES: dict[str, tuple[Callable[[int], Figures], tuple[int, ...]]] = {
    "Beta, arms": (partial(live, "bernoulli"), (10, 100, 1000, 10_000)),
    "Normal, arms": (partial(live, "normal"), (10, 100, 1000, 10_000)),
    "hierarchical, arms": (partial(live, "hierarchical"), (10, 100, 1000, 10_000)),
    "logistic, 3 arms, features": (partial(live, "logistic", 3), (2, 20, 200)),
    "linear, 3 arms, features": (partial(live, "linear", 3), (2, 20, 200)),
    "logistic, 5 features, arms": (lambda arms: live("logistic", arms, 5), (3, 30, 300, 3000)),
    "Beta, steps": (lambda steps: live("bernoulli", 10, steps=steps), (10**4, 10**5, 10**6)),
    "hierarchical, steps": (lambda steps: live("hierarchical", 10, steps=steps), (10**4, 10**5, 10**6)),
    "logistic, steps": (lambda steps: live("logistic", 3, 20, steps=steps), (10**4, 10**5, 10**6)),
    "Beta, rows": (lambda rows: live("bernoulli", 10, rows=rows), (10**4, 10**5, 10**6)),
    "hierarchical, rows": (lambda rows: live("hierarchical", 10, rows=rows), (10**4, 10**5, 10**6)),
    "logistic, rows": (lambda rows: live("logistic", 3, 20, rows=rows), (10**4, 10**5, 10**6)),
    "Beta study, horizon": (lambda horizon: study("bernoulli", 10, horizon, 500), (10**3, 10**4, 10**5)),
    "Beta study, runs": (partial(study, "bernoulli", 10, 1000), (10**3, 10**4, 10**5)),
    "Beta study, arms": (lambda arms: study("bernoulli", arms, 1000, 50), (10, 100, 1000, 10_000)),
    "hierarchical study, horizon": (lambda horizon: study("hierarchical", 10, horizon, 16), (10**3, 10**4, 10**5)),
    "hierarchical trial, arms": (trial, (4, 40)),
}


def measure(name: str, size: int) -> Figures:
    """The smallest size comes first, uncounted, so that Numba has started."""
    work, sizes = SERIES[name]
    work(sizes[0])
    return work(size) | {
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
    }


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
        sys.exit()
    for name in sys.argv[1:] or SERIES:
        for size in SERIES[name][1]:
            figures = json.loads(subprocess.check_output([sys.executable, __file__, "--measure", name, str(size)]))
            peak, times = (
                figures.pop("peak"),
                ", ".join(f"{what} {duration(x)}" for what, x in figures.items() if what != "peak"),
            )
            print(f"{name:28}{size:>10,}   peak {peak:5.0f} MiB   {times}", flush=True)
