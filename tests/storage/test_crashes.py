import os
import resource
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

import bayesband as bb

MODEL = bb.presets.bernoulli(["A", "B"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.long
def test_200_kills_of_four_writers_lose_nothing_and_count_nothing_twice(tmp_path):
    command = [sys.executable, "-W", "ignore", Path(__file__).with_name("kills.py"), tmp_path, "200"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert int(result.stdout.split()[0]) > 200


@pytest.mark.parametrize("sharing", ["memory", "one object", "an object each"])
def test_threads_choose_and_update_at_once(sharing, tmp_path):
    store = None if sharing == "memory" else tmp_path / "run.db"
    shared = None if sharing == "an object each" else bb.Bandit(MODEL, store=store)
    models = [bb.presets.bernoulli(["A", "B"]) for _ in range(4)]

    def work(model):
        bandit, made = shared or bb.Bandit(model, store=store), []
        for _ in range(2000 if store is None else 100):
            made.append(decision := bandit.choose())
            bandit.update(decision, decision.arm == "A")
        return made

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            made = sorted(decision for some in pool.map(work, models) for decision in some)
    finally:
        sys.setswitchinterval(interval)
    bandit = shared if store is None else bb.Bandit(MODEL, store=store)
    assert list(bandit.history()[["id", "arm"]].itertuples(index=False)) == made
    a, b = bandit.summary().n
    assert bandit.summary()["mean"].tolist() == pytest.approx([(a + 1) / (a + 2), 1 / (b + 2)])
    assert a + b == len(made)


@pytest.mark.parametrize("limit", ["the system's", "SQLite's"])
def test_a_full_disk_is_named_and_loses_nothing(limit, tmp_path):
    bandit = bb.Bandit(MODEL, store=tmp_path / "run.db")
    bandit.update(bandit.choose(), 1)
    acknowledged, before = 1, resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        nonlocal acknowledged
        while True:
            acknowledged += bandit.observe({"arm": ["A"] * 50, "reward": [1] * 50})

    if limit == "SQLite's":
        bandit._journal.database._run("PRAGMA max_page_count = 30")
    else:
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, before[1]))
    try:
        with pytest.raises(bb.StoreError, match=r"the disk is full.*Nothing was changed"):
            fill()
        assert bandit.summary().n.sum() == acknowledged > 100
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    bandit.close()
    bandit.update(bandit.choose(), 1)
    assert bb.Bandit(MODEL, store=tmp_path / "run.db").summary().n.sum() == acknowledged + 1


def test_ctrl_c_at_any_moment_leaves_the_store_in_step_and_unlocked(tmp_path):
    bandit, rng, acknowledged = bb.Bandit(MODEL, store=tmp_path / "run.db"), np.random.default_rng(0), []
    bandit.update(bandit.choose(), 1)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with closing(sqlite3.connect(tmp_path / "run.db", timeout=0)) as other:
            for _ in range(150):
                bandit.pending()
                with suppress(KeyboardInterrupt, SystemError):  # Numba wraps the one in the other
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 2e-3))
                    for _ in range(100):
                        bandit.update(decision := bandit.choose(), 1)
                        acknowledged.append(decision.id)
                other.executescript("BEGIN IMMEDIATE; ROLLBACK")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0), signal.signal(signal.SIGALRM, before)
    history = bb.Bandit(MODEL, store=tmp_path / "run.db").history()
    assert history.equals(bandit.history())
    assert acknowledged
    assert not history.pending[acknowledged].any()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_users_function_may_fork_during_a_call(tmp_path):
    class Forking:
        def scores(self, beliefs):
            if not (child := os.fork()):
                os._exit(0)
            os.waitpid(child, 0)
            return beliefs.mean()

    bandit = bb.Bandit(MODEL, Forking(), store=tmp_path / "run.db")
    assert [bandit.choose().id for _ in range(2)] == bandit.entries()["id"].dropna().tolist() == [0, 1]
