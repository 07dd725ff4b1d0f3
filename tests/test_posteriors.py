"""Default posteriors against long NUTS runs, on models written to be hard."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SHARED

import bayesband as bb

CASES = sorted(path.parent for base in (ROOT / "tests", SHARED) for path in base.glob("posteriors/*/model.py"))


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
@pytest.mark.parametrize("feed", ["singly", "at once"])
@pytest.mark.long
def test_posterior_agrees_with_nuts(folder, feed):
    case = runpy.run_path(str(folder / "model.py"))
    rows = pd.read_csv(folder / "rows.csv")
    bandit = bb.Bandit(case["model"], random_seed=1)
    for some in [rows] if feed == "at once" else [rows.iloc[[i]] for i in range(len(rows))]:
        bandit.observe(some)
    answers = json.loads((folder / "reference.json").read_text())["queries"]
    for query, answer in zip(case["QUERIES"], answers, strict=True):
        draws = bandit.expected_rewards(**query, draws=20_000).values
        best = np.bincount(draws.argmax(1), minlength=draws.shape[1]) / len(draws)
        # Each limit is about four standard errors of 700 independent draws.
        assert np.abs((draws.mean(0) - answer["mean"]) / answer["sd"]).max() < 0.15
        assert np.abs(draws.std(0) / answer["sd"] - 1).max() < 0.12
        assert np.abs(best - answer["prob_best"]).max() < 0.05


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_model_runs_in_a_study(folder):
    model, rows = runpy.run_path(str(folder / "model.py"))["model"], pd.read_csv(folder / "rows.csv")
    # Prior draws from the vague model give outcomes that no instrument could record.
    truth = {"vague": {"mean": [1, 2, 3], "precision": 1}}.get(folder.name)
    options = {"horizon": 12, "runs": 3, "random_seed": 1, "cores": 1, "progressbar": False}
    study = bb.simulate(model, contexts=rows, truth=truth, **options)
    assert (study.regret.diff("step") >= 0).all()
    assert 0 < study.regret.max() < np.inf
