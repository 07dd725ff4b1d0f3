"""Kills writers at random moments, and checks the store against what they acknowledged.

Usage: python kills.py FOLDER KILLS
"""

import os
import signal
import sqlite3
import sys
import time
import traceback
from contextlib import closing
from pathlib import Path

import numpy as np

import bayesband as bb

WRITERS = 4
MODEL = bb.presets.normal(3)


def write(bandit, acknowledgements):
    """A reward is a function of its id. It also repeats the last update of any earlier writer, as a retry would."""
    for key in bandit.history(-8)["id"].tolist():
        bandit.update(key, key % 97)
    while True:
        decision = bandit.choose()
        os.write(acknowledgements, f"chosen {decision.id} {decision.arm}\n".encode())
        bandit.update(decision, decision.id % 97)
        os.write(acknowledgements, f"updated {decision.id} {decision.arm}\n".encode())


def main(folder, kills):
    store, rng = folder / "run.db", np.random.default_rng(0)
    acknowledgements = os.open(folder / "acknowledged", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    bandit = bb.Bandit(MODEL, store=store)
    bandit.update(bandit.choose(), 0), bandit.summary()

    def spawn():
        """Most inherit the open bandit, and the others open the store afresh."""
        afresh = rng.random() < 0.1
        if child := os.fork():
            return child
        try:
            write(bb.Bandit(MODEL, store=store) if afresh else bandit, acknowledgements)
        finally:
            traceback.print_exc()
            os._exit(1)

    def kill(child):
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL, "a writer failed"

    writers = [spawn() for _ in range(WRITERS)]
    try:
        for victim in rng.integers(WRITERS, size=kills):
            time.sleep(rng.uniform(0, 0.1))
            kill(writers.pop(victim))
            writers.append(spawn())
    finally:
        for child in writers:
            kill(child)
    check(store, [line.split() for line in (folder / "acknowledged").read_text().splitlines()])


def check(store, acknowledged):
    bandit = bb.Bandit(MODEL, store=store)
    history, entries = bandit.history(), bandit.entries()
    chosen, updated = ([(int(key), arm) for kind, key, arm in acknowledged if kind == k] for k in ("chosen", "updated"))
    assert len(dict(chosen)) == len(chosen), "an id was given out twice"
    assert history.arm[[key for key, _ in chosen]].astype(str).tolist() == [arm for _, arm in chosen]
    assert not history.pending[[key for key, _ in updated]].any(), "a reward was lost"
    assert entries.query("kind == 'update'")["id"].is_unique, "a reward was logged twice"
    known = history[~history.pending]
    assert (known.reward == known["id"] % 97).all()
    totals = known.groupby("arm").reward.agg(["sum", "size"]).reindex(bandit.arms, fill_value=0)
    np.testing.assert_allclose(bandit.summary()["mean"], totals["sum"] / (1 + totals["size"]), rtol=1e-9)
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    print(f"{len(updated)} rewards acknowledged, {len(known)} stored, {history.pending.sum()} decisions pending")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
