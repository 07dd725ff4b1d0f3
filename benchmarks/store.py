"""A stored choose + update beside two bare SQLite commits, and the time to reopen a small and a large store."""

import argparse
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pymc as pm

import bayesband as bb

MODELS: dict[str, Callable[[], pm.Model]] = {
    "10 Beta arms": lambda: bb.presets.bernoulli(10),
    "10 Normal arms": lambda: bb.presets.normal(10),
    "100 Beta arms": lambda: bb.presets.bernoulli(100),
    "hierarchical": lambda: bb.presets.hierarchical(10),
    "logistic, 3 x 20": lambda: bb.presets.logistic(3, 20),
}
STEPS, ROUNDS = 200, 15


def bare(path: Path) -> Callable[[], None]:
    """As durable as a store, and as quick as SQLite can be at that."""
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        "CREATE TABLE log (seq INTEGER PRIMARY KEY, arm INTEGER, reward REAL)"
    )

    def step() -> None:
        for reward in (None, 1.0):
            connection.execute("INSERT INTO log VALUES (NULL, 3, ?)", (reward,))

    return step


def stepper(bandit: bb.Bandit) -> Callable[[], None]:
    rng, contextual = np.random.default_rng(0), bool(bandit.schema.required)
    rates, contexts = dict(zip(bandit.arms, rng.random(len(bandit.arms)), strict=True)), rng.normal(0, 0.2, (999, 20))

    def step() -> None:
        decision = bandit.choose({"x": contexts[rng.integers(999)]} if contextual else None)
        bandit.update(decision, int(rng.random() < rates[decision.arm]))

    return step


def medians(contenders: dict[str, Callable[[], object]], calls: int) -> list[float]:
    """In turns, so that a busy disk slows all alike. The first round is not counted."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS + 1):
        for name, call in contenders.items():
            start = time.perf_counter()
            for _ in range(calls):
                call()
            seconds[name].append((time.perf_counter() - start) / calls)
    return [statistics.median(each[1:]) for each in seconds.values()]


def filled(model: pm.Model, path: Path, rows: int, live: int) -> Callable[[], object]:
    """The last `live` rows are chosen and updated one by one. Reopening includes a first decision."""
    with bb.Bandit(model, store=path, random_seed=1) as bandit:
        rng, count = np.random.default_rng(1), rows - min(live, rows)
        table = {"arm": rng.choice(np.array(bandit.arms), count), "reward": rng.integers(2, size=count)}
        table |= {"x": rng.normal(0, 0.2, (count, 20))} if bandit.schema.required else {}
        bandit.observe(bandit.schema.spread(table))
        step = stepper(bandit)
        for _ in range(rows - count):
            step()
    return lambda: stepper(bb.Bandit(model, store=path))()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=".", help="on the disk to measure")
    parser.add_argument("--live", type=int, default=1000, help="how many of a large store's rows are decisions")
    parser.add_argument("--model", action="append", choices=MODELS)
    options = parser.parse_args()
    print(f"{'':18}  two commits    stored  ratio  no propensities  reopen 1,000  1,000,000  ratio")
    for name in options.model or MODELS:
        with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
            folder, model = Path(temporary), MODELS[name]()
            steps = {"bare": bare(folder / "bare.db")} | {
                str(asked): stepper(bb.Bandit(model, store=folder / f"{asked}.db", propensities=asked, random_seed=1))
                for asked in (True, False)
            }
            commits, stored, plain = medians(steps, STEPS)
            small, large = medians(
                {str(n): filled(model, folder / f"{n}.db", n, options.live) for n in (1000, 10**6)}, 1
            )
            print(
                f"{name:18}{commits * 1e6:10.0f} µs{stored * 1e6:7.0f} µs{stored / commits:7.2f}{plain / commits:17.2f}"
                f"{small * 1e3:11.0f} ms{large * 1e3:8.0f} ms{large / small:7.2f}",
                flush=True,
            )
