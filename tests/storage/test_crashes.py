import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import bayesband as bb

MODEL = bb.presets.bernoulli(["A", "B"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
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
