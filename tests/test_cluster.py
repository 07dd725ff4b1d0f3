"""Simulations on a real Dask cluster, and after an interruption."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import distributed
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesband as bb
from bayesband import trials
from bayesband.cli import main

QUIET = {"random_seed": 1, "progressbar": False}
DESIGN = trials.Design(bb.presets.bernoulli(["old", "new"]), [50, 100], control="old", rules=[trials.Superiority(0.98)])


@pytest.fixture(scope="module")
def client():
    """A scheduler and two worker processes on loopback. A worker that dies is started again."""
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, silence_logs=50) as cluster, distributed.Client(cluster) as client:
        yield client


def test_a_study_survives_a_killed_worker_and_is_the_same(client, tmp_path):
    marks, parent = tmp_path / "marks", os.getpid()

    class Fatal:
        """The third chunk to start on the cluster kills its worker halfway."""

        def scores(self, beliefs):
            if os.getpid() != parent and beliefs.step == 20:
                with marks.open("a") as file:
                    print(os.getpid(), file=file, flush=True)
                if marks.read_text().split()[2:] == [str(os.getpid())]:
                    (tmp_path / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
            return beliefs.draw()

    study = partial(bb.simulate, bb.presets.hierarchical(4), [Fatal(), bb.UCB1()], horizon=40, runs=128, **QUIET)
    there, here = study(client=client), study(cores=1)
    assert (tmp_path / "killed").exists()
    assert len(set(marks.read_text().split())) >= 2
    xr.testing.assert_identical(there.regret, here.regret)
    xr.testing.assert_identical(there.allocation, here.allocation)


def test_trials_and_their_calibration_are_the_same_on_a_cluster(client):
    there, here = (
        DESIGN.calibrate({"null": {"rate": 0.3}}, runs=1500, **QUIET, **how) for how in ({"client": client}, {})
    )
    assert there.value == here.value
    pd.testing.assert_frame_equal(there.result.trials, here.result.trials, check_exact=True)


def test_the_command_line_takes_a_scheduler(client, capsys):
    command = ["simulate", "bernoulli", "--runs", "1200", "--horizon", "20", "--seed", "1", "--no-plot"]
    assert (main([*command, "--scheduler", client.scheduler.address]), main(command)) == (0, 0)
    printed = capsys.readouterr().out
    assert printed[: len(printed) // 2] == printed[len(printed) // 2 :]


def test_an_optimiser_evaluates_side_by_side(client):
    def function(x):
        if x > 0.8:
            raise OSError("out of range")
        time.sleep(0.1)
        return {"value": (x - 0.3) ** 2, "process": os.getpid()}

    client.wait_for_workers(2)
    found = bb.minimize(function, {"x": bb.Float(0, 1)}, 20, limits={"process": (0, None)}, client=client, **QUIET)
    history = found.history()
    assert (len(history), history.x.nunique(), history.process.nunique()) == (20, 20, 2)
    assert set(history.error) == {"", "OSError: out of range"}
    assert found.best.params["x"] == pytest.approx(0.3, abs=0.02)


class Counted:
    def __init__(self, stop_at=None, bonus=0):
        self._chunks, self._stop_at, self._bonus = 0, stop_at, bonus

    def scores(self, beliefs):
        self._chunks += beliefs.step == 1
        if self._chunks == self._stop_at:
            raise KeyboardInterrupt
        return beliefs.draw() + self._bonus * (np.arange(10) == 0)


def test_a_study_resumes_from_its_finished_chunks(tmp_path):
    def study(policy, model=None, **options):
        return bb.simulate(
            model or bb.presets.bernoulli(), policy, horizon=10, runs=4000, cores=1, **QUIET, **options
        ).regret

    with pytest.raises(KeyboardInterrupt):
        study(Counted(stop_at=6), checkpoint=tmp_path)
    next(tmp_path.glob("*/3.chunk")).write_bytes(b"cut short")
    xr.testing.assert_identical(study(resumed := Counted(), checkpoint=tmp_path), study(whole := Counted()))
    assert (whole._chunks, resumed._chunks) == (8, 1 + 1 + 3)
    xr.testing.assert_identical(study(Counted(bonus=1), checkpoint=tmp_path), study(Counted(bonus=1)))
    other = bb.presets.bernoulli(alpha=1 + 1e-9)
    study(afresh := Counted(bonus=1), other, checkpoint=tmp_path)
    assert afresh._chunks == 8
    with pytest.raises(ValueError, match="needs a random_seed"):
        bb.simulate(other, checkpoint=tmp_path)


def test_trials_resume_from_a_checkpoint(tmp_path):
    first, again = (DESIGN.simulate({"null": {"rate": 0.3}}, runs=2000, checkpoint=tmp_path, **QUIET) for _ in range(2))
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")}
    pd.testing.assert_frame_equal(again.trials, first.trials, check_exact=True)
    DESIGN.simulate({"null": {"rate": 0.3}}, runs=2000, checkpoint=tmp_path, **QUIET).plot_trial("null")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*")} == written
    assert len(written) == 4


@pytest.mark.parametrize("where", ["cores", "cluster"])
def test_ctrl_c_stops_cleanly(where, client, tmp_path):
    how = ["--cores", "2"] if where == "cores" else ["--scheduler", client.scheduler.address]
    command = [sys.executable, "-m", "bayesband", "simulate", "bernoulli", "--runs", "500000", "--horizon", "300", *how]
    command += ["--policy", "thompson", "--seed", "1", "--checkpoint", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        while process.poll() is None and len(list(tmp_path.glob("*/*"))) < 4:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate(timeout=60)[1].strip(), process.returncode) == ("", 130)
    assert client.submit(abs, -1).result(timeout=30) == 1
    assert not any(client.processing().values())
