import numpy as np
import pandas as pd
import pytest

import bayesband as bb
from bayesband.storage import journal

SPACE = {"x": bb.Float(0, 1), "n": bb.Int(1, 8)}


def bowl(x, n, **others):
    return (x - 0.3) ** 2 + 0.01 * (n - 5) ** 2


def rounds(optimizers, count):
    for i in range(count):
        suggestion = optimizers[i % len(optimizers)].ask()
        optimizers[-1].tell(suggestion, bowl(**suggestion.params))
    return optimizers[0].history()


@pytest.mark.parametrize("least_work", [0, np.inf])
@pytest.mark.parametrize("method", ["gp", "forest", "direct", "hoo", "bast", "zooming", "grid"])
def test_5_rounds_and_15_after_reopening_are_20_straight(method, least_work, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "_LEAST_WORK", least_work), monkeypatch.setattr(journal, "_WORK_PER_SAVE", 0)
    straight = rounds([bb.Optimizer(SPACE, method=method, random_seed=1)], 20)
    rounds([bb.Optimizer(SPACE, method=method, random_seed=1, store=tmp_path / "run.db")], 5)
    rounds([bb.Optimizer(SPACE, method=method, store=tmp_path / "run.db")], 8)
    sharing = [bb.Optimizer(SPACE, method=method, store=tmp_path / "run.db") for _ in range(2)]
    pd.testing.assert_frame_equal(rounds(sharing, 7), straight, check_exact=True)


def test_minimize_resumes_after_an_interruption(tmp_path):
    calls, options = [], {"random_seed": 1, "progressbar": False}

    def interrupted(**params):
        calls.append(params)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return bowl(**params)

    for _ in range(3):
        stored = bb.minimize(interrupted, SPACE, 12, store=tmp_path / "run.db", **options)
    pd.testing.assert_frame_equal(stored.history(), bb.minimize(bowl, SPACE, 12, **options).history())
    assert len(calls) == 13


def test_choices_failures_corrections_and_expiry_are_kept(tmp_path):
    space = SPACE | {
        "f": bb.Choice([None, 1, True, "1", (1, 2), lambda: 0, lambda: 1]),
        "y": bb.Float(0, 1, when={"f": 1}),
    }
    optimizer = bb.Optimizer(space, method="forest", limits={"cost": (0, 1)}, store=tmp_path / "run.db")
    for value in space["f"].values:
        optimizer.observe({"x": 0.1, "n": 2, "f": value, "y": 0.5}, {"value": 1, "cost": 0.5})
    first, second, _ = optimizer.ask_batch(3)
    optimizer.tell(first, OSError("no licence")), optimizer.tell(second, {"value": -5, "cost": 0})
    optimizer.correct(second, {"value": 5, "cost": 2}, note="sign")
    assert optimizer.pending()["id"].tolist() == optimizer.expire(None, older_than="0s") == [9]
    reopened = bb.Optimizer(space, method="forest", limits={"cost": (0, 1)}, store=tmp_path / "run.db")
    assert all(a is b for a, b in zip(reopened.history().f, space["f"].values, strict=False))
    pd.testing.assert_frame_equal(reopened.history(), optimizer.history())
    assert reopened.history().status[7:].tolist() == ["failed", "infeasible", "failed"]
    assert reopened.entries().query("id == 8").value[1:].tolist() == [-5, 5]


def test_another_space_needs_a_replay_that_keeps_every_point(tmp_path):
    path, wider = tmp_path / "run.db", SPACE | {"x": bb.Float(0, 2)}
    before = rounds([bb.Optimizer(SPACE, method="hoo", store=path)], 6)
    with pytest.raises(bb.StoreError, match=r'"x" was Float\(low=0, high=1\), and is now Float\(low=0, high=2\)'):
        bb.Optimizer(wider, method="hoo", store=path)
    with pytest.raises(bb.StoreError, match="direction was 'minimize', and is now 'maximize'"):
        bb.Optimizer(SPACE, method="hoo", direction="maximize", store=path)
    with pytest.raises(bb.StoreError, match="does not fit this setup"):
        bb.Optimizer(SPACE | {"x": bb.Float(0, 0.1)}, method="hoo", store=path, replay=True)
    pd.testing.assert_frame_equal(bb.Optimizer(wider, method="forest", store=path, replay=True).history(), before)


def test_a_preference_search_resumes(tmp_path):
    def judge(optimizer, count):
        for _ in range(count):
            pair = optimizer.ask()
            optimizer.tell(pair, "first" if bowl(**pair.first) < bowl(**pair.second) else "second")
        return optimizer.history()

    judge(bb.PreferenceOptimizer(SPACE, random_seed=1, store=tmp_path / "run.db"), 5)
    resumed = judge(bb.PreferenceOptimizer(SPACE, store=tmp_path / "run.db"), 3)
    pd.testing.assert_frame_equal(resumed, judge(bb.PreferenceOptimizer(SPACE, random_seed=1), 8))


def test_a_file_of_evaluations_counts_once(tmp_path):
    (tmp_path / "runs.csv").write_text("x,n,value\n0.5,2,1\n0.25,3,\n")
    for _ in range(2):
        optimizer = bb.Optimizer(SPACE, method="forest", store=tmp_path / "run.db")
        optimizer.observe(tmp_path / "runs.csv")
    assert optimizer.history().status.tolist() == ["done", "failed"]


def test_a_budget_that_failures_have_used_up_is_named(tmp_path):
    for function, message in ((lambda **_: 1 / 0, "All 4 evaluations failed"), (bowl, "Raise the budget")):
        with pytest.raises(bb.DataError, match=message):
            bb.minimize(function, SPACE, 4, method="forest", store=tmp_path / "run.db", progressbar=False)
