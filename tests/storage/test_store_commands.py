import json
import runpy
import subprocess
import sys

import pandas as pd
import pytest
from helpers import ROOT

import bayesband as bb
from bayesband.cli import main

STORE = ("bernoulli", "run.db")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in arguments else out

    return run


def test_an_experiment_runs_from_the_command_line(run, tmp_path):
    first = run("choose", *STORE, "--arms", "NA,007", "--minimize", "--available", "007", "--json")
    assert first == {"id": 0, "arm": "007", "propensity": 1}
    assert run("update", *STORE, 0, "yes") == run("update", *STORE, 0, 1)
    assert "use correct" in run("update", *STORE, 0, 0, status=1)
    run("update", *STORE, 0, 0, "--correct", "--note", "typo")
    (tmp_path / "pilot.csv").write_text("Arm;Clicks;Views\nna;7;10\n007;3;9\n")
    columns = "--reward-column", "clicks", "--column", "trials=views", "--json"
    assert [run("observe", *STORE, "pilot.csv", *columns)["rows"] for _ in range(2)] == [19, 0]
    batch = run("choose", *STORE, "--count", 30, "--json")
    assert {round(one["propensity"], 3) for one in batch if one["arm"] == "007"} == {0.957}
    assert len(run("status", *STORE, "--pending", "--json")) == 30
    status = run("status", *STORE, "--json")
    assert (status["rows"], status["pending"], status["direction"]) == (20, 30, "minimize")
    assert [(arm["arm"], arm["n"], arm["mean"]) for arm in status["arms"]] == [("NA", 10, 8 / 12), ("007", 10, 4 / 12)]
    assert run("expire", *STORE, 0, "--older-than", "7d", "--json") == {"ids": []}
    (tmp_path / "late.csv").write_text("ID;Reward\n20;ja\n21;\n".replace("ja", "Y"))
    assert run("update", *STORE, "--file", "late.csv", "--json") == {"rows": 1}
    assert len(run("expire", *STORE, 0, "--older-than", "0s", "--json")["ids"]) == 29
    exported = run("export", "run.db", "--json")
    assert [(row["reward"], row["state"]) for row in (exported[0], exported[-1])] == [(0, "corrected"), (0, "expired")]
    assert [row["reward"] for row in run("export", "run.db", "--entries", "--json") if row["id"] == 0] == [None, 1, 0]


def test_contexts_and_several_outcomes(run, tmp_path):
    store = ROOT / "models" / "failure_counts.py", "run.db"
    schema = bb.Bandit(runpy.run_path(str(store[0]))["model"]).schema
    [outcome], [exposure] = schema.outcomes, schema.contexts
    run("choose", *store)
    assert exposure.name in run("update", *store, 0, 3, status=1)
    run("update", *store, 0, 3, f"{exposure.name}=2.5")
    [row] = run("export", "run.db", "--json")
    assert (row[outcome.name], row[exposure.name]) == (3, 2.5)


def test_text_stays_text_in_a_spreadsheet_and_a_page(run, tmp_path):
    arms = ["=1+1", "@x", "-a", "<script>alert(1)</script>"]
    bandit = bb.Bandit(bb.presets.bernoulli(arms), store=tmp_path / "run.db")
    bandit.observe({"arm": arms, "reward": [1, 0, 1, 0]})
    bandit.correct(0, 0, note="+<b>cmd")
    run("export", "run.db", "--entries", "-o", "log.csv"), run("export", "run.db", "-o", "rows.csv")
    log = pd.read_csv(tmp_path / "log.csv")
    assert (log.arm.dropna().tolist(), log.note.iloc[-1]) == (["'=1+1", "'@x", "'-a", arms[3]], "'+<b>cmd")
    run("export", "run.db", "-o", "rows.parquet")
    for name in ("rows.csv", "rows.parquet"):
        again = bb.Bandit(bb.presets.bernoulli(arms))
        again.observe(tmp_path / name)
        pd.testing.assert_frame_equal(again.summary(), bandit.summary())
    assert run("report", *STORE) == "Report: run.html\n"
    page = (tmp_path / "run.html").read_text()
    assert "no outcomes of its own" not in page
    bandit.observe({"arm": arms, "successes": [0] * 4, "trials": [20] * 4}), bandit.add_arm("new")
    bandit.report(tmp_path / "later.html")
    assert "no outcomes of its own" in (tmp_path / "later.html").read_text()
    assert ("<script>" in page, "<b>" in page, "&lt;script&gt;" in page, "+&lt;b&gt;cmd" in page) == (0, 0, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("status", "bernoulli", "typo.db"), "There is no store typo.db"),
        (("export", "typo.db"), "There is no store typo.db"),
        (("choose", "bernoulli", "typo.db"), "needs the preset's arms"),
        (("choose", "normal", "typo.db"), "needs your rewards' scale"),
        (("choose", "hierarchical", "run.db"), "--replay"),
        (("choose", *STORE, "--policy", "ucb1"), "policy was ThompsonSampling(), and is now UCB1()"),
        (("choose", *STORE, "--context", "age=3"), "no use here for 'age'"),
        (("update", *STORE, 5, 1), "no decision with id 5"),
        (("update", *STORE, 0, "maybe"), "'maybe' is not a number"),
        (("expire", *STORE, 0, "--older-than", "7"), "with its unit"),
        (("export", "run.db", "-o", "run.db"), "must end in .csv"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(run, tmp_path, arguments, message):
    run("choose", *STORE, "--arms", "A,B")
    before = (tmp_path / "run.db").read_bytes()
    [line] = run(*arguments, status=1).splitlines()
    assert message in line
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_export_needs_neither_the_model_nor_pymc(run):
    run("choose", *STORE, "--arms", "A,B")
    script = "import sys; from bayesband.cli import main; main(['export', 'run.db']); assert 'pymc' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout.startswith(b"id,arm,")
