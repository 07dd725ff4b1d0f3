"""A stored run, reopened or shared, makes the decisions of a plain one."""

import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import ROOT, assert_shares, logistic_model, start

import bayesband as bb
from bayesband.storage import journal

BERNOULLI = bb.presets.bernoulli(3)
CHAINS = bb.Chains([0.0, 1.0], None, None)


class Alternating:
    """Its state is in a closure, where no snapshot can see it."""

    def start(self, problem):
        calls = []

        def scores(beliefs):
            calls.append(0)
            return np.arange(3) == len(calls) // 2 % 3

        return bb.policies.Player(scores, bb.policies.Tally(problem))


def example(name):
    return runpy.run_path(str(ROOT / "tests" / "posteriors" / name / "model.py"))["model"]


def custom_prior(arms):
    with start(range(arms)) as (model, arm_idx, reward):
        rate = pm.Kumaraswamy("rate", 2, 3, dims="arm")
        pm.Bernoulli("y", rate[arm_idx], observed=reward, dims="obs")
    return model


def vague_logit():
    """Soon too skewed for the Gaussian engine."""
    with start() as (model, arm_idx, reward):
        pm.Bernoulli("y", logit_p=pm.Normal("logit", 0, 30, dims="arm")[arm_idx], observed=reward, dims="obs")
    return model


def heavy_walk():
    """Its engine has to lengthen the model."""
    with start("AB", time=range(3)) as (model, arm_idx, reward):
        time_idx = pm.Data("time_idx", np.zeros(0, int), dims="obs")
        steps = pm.StudentT("steps", 4, sigma=0.3, dims=("arm", "time"))
        pm.Bernoulli("y", logit_p=steps.cumsum(1)[arm_idx, time_idx], observed=reward, dims="obs")
    return model


POLICIES = [
    *(getattr(bb, name)() for name in ("BayesUCB", "Gittins", "OptimisticGittins", "TopTwoThompson", "Uniform")),
    *(getattr(bb, name)() for name in ("InformationDirected", "SuccessiveElimination", "EpsilonGreedy", "KLUCB")),
    *(getattr(bb, name)(30) for name in ("BayesOptimal", "ExploreThenCommit", "Exp3R")),
    *(wrap(bb.ThompsonSampling(), value) for wrap, value in ((bb.Discounted, 0.9), (bb.SlidingWindow, 7))),
    bb.TreeSearch(30, simulations=20),
    bb.MinimumVariance("rate", draws=50),
    bb.Exp4([[1, 0, 0], lambda contexts: [0, 0.5, 0.5]]),
    bb.Restarting(bb.UCB1(), 9),
    bb.ChangeDetecting(bb.EpsilonGreedy(), exploration=0.3),
]
CASES = {repr(policy)[:40]: (lambda: BERNOULLI, {"policy": policy}) for policy in POLICIES} | {
    "budget": (lambda: BERNOULLI, {"costs": bb.Costs([1, 2, 3], budget=40, horizon=30)}),
    "optional": (lambda: BERNOULLI, {"costs": bb.Costs(0.5, optional=True)}),
    "watched": (lambda: BERNOULLI, {"stop": bb.stopping.Guarantee()}),
    "normal": (lambda: bb.presets.normal(3, learn_noise=True), {"direction": "minimize"}),
    "logistic": (logistic_model, {}),
    "LinUCB": (logistic_model, {"policy": bb.LinUCB()}),
    "thinned": (logistic_model, {"policy": bb.Discounted(bb.ThompsonSampling(), 0.95)}),
    "hierarchical": (lambda: bb.presets.hierarchical(3), {}),
    "nested": (lambda: bb.presets.hierarchical(100), {}),
    "regressions": (lambda: logistic_model(range(200)), {}),
    "many arms": (lambda: custom_prior(16), {}),
    "drifting": (lambda: bb.presets.drifting(2), {}),
    "unknown step": (lambda: example("unknown_step"), {}),
    "handed over": (vague_logit, {}),
    "lengthened": (heavy_walk, {}),
    "markov": (lambda: bb.presets.markov(3, 2), {"policy": bb.Whittle(CHAINS)}),
}


@pytest.fixture
def eager(monkeypatch):
    """A snapshot after every call."""
    monkeypatch.setattr(journal, "_LEAST_WORK", 0)
    monkeypatch.setattr(journal, "_WORK_PER_SAVE", 0)


@pytest.fixture
def replayed(monkeypatch):
    entries, apply = [], bb.Bandit._apply
    monkeypatch.setattr(bb.Bandit, "_apply", lambda *arguments: (entries.append(arguments[1]), apply(*arguments)))
    return entries


def play(bandits, steps):
    """They take turns. Each outcome is a step late, and every fifth step is a batch."""
    for step in steps:
        bandit, rng = bandits[step % len(bandits)], np.random.default_rng(step)
        context = {c.name: rng.integers(2, size=c.shape) if c.shape else rng.normal() for c in bandit.schema.required}
        time = bandit.schema.time and bandit.schema.time.labels(np.array([step // 4]))[0]
        late = bandit.pending()["id"]
        if step % 5:
            bandit.choose(context, time=time)
        else:
            bandit.choose_batch([context] * 2, time=time, available=bandit.arms[:2] if step % 10 else None)
        for key in late[::-1]:
            bandit.update(key, int(rng.random() < 0.3))
    return bandit.history().drop(columns="propensity", errors="ignore")


@pytest.mark.parametrize("case", CASES)
def test_a_snapshot_resumes_exactly(case, tmp_path, eager, replayed):
    build, options = CASES[case]
    model, store = build(), tmp_path / "run.db"
    plain = bb.Bandit(model, **options, random_seed=3)
    straight = play([plain], range(30))
    play([bb.Bandit(model, **options, random_seed=3, store=store)], range(18))
    resumed = bb.Bandit(model, **options, store=store)
    pd.testing.assert_frame_equal(play([resumed], range(18, 30)), straight)
    assert replayed == []
    assert (resumed.spent, str(resumed.inference)) == (plain.spent, str(plain.inference))
    assert ("far from Gaussian" in resumed.inference.reason) == (case == "handed over")


@pytest.mark.parametrize("case", CASES)
def test_replaying_the_log_resumes_exactly(case, tmp_path, monkeypatch):
    monkeypatch.setattr(journal.Journal, "_save_if_due", lambda self: None)
    build, options = CASES[case]
    model = build()
    sharing = [bb.Bandit(model, **options, random_seed=3, store=tmp_path / "run.db") for _ in range(2)]
    plain = bb.Bandit(model, **options, random_seed=3, propensities=True)
    play(sharing, range(16)), play([plain], range(16))
    pd.testing.assert_frame_equal(sharing[0].history(), plain.history())


def test_a_refitting_engine_resumes_exactly(tmp_path, eager, replayed):
    options = {"inference": "nuts", "particles": 100, "random_seed": 1}
    play([bb.Bandit(BERNOULLI, **options, store=tmp_path / "run.db")], range(10))
    resumed = play([bb.Bandit(BERNOULLI, store=tmp_path / "run.db")], range(10, 16))
    pd.testing.assert_frame_equal(resumed, play([bb.Bandit(BERNOULLI, **options)], range(16)))
    assert replayed == []


def test_state_that_a_snapshot_cannot_hold_is_replayed(tmp_path, eager):
    play([bb.Bandit(BERNOULLI, Alternating(), store=tmp_path / "run.db")], range(1, 4))
    resumed = play([bb.Bandit(BERNOULLI, Alternating(), store=tmp_path / "run.db")], [4])
    assert resumed.arm.tolist() == [BERNOULLI.coords["arm"][i] for i in (0, 1, 1, 2)]
    with pytest.raises(bb.StoreError, match="made with Alternating, which it cannot hold"):
        bb.Bandit(BERNOULLI, store=tmp_path / "run.db")


@pytest.mark.parametrize("damage", ["DELETE FROM snapshot", "UPDATE snapshot SET key = 'other code'", "flip"])
def test_the_log_serves_where_the_snapshot_does_not(damage, tmp_path, eager):
    play([bb.Bandit(BERNOULLI, random_seed=1, store=tmp_path / "run.db")], range(10))
    with closing(sqlite3.connect(tmp_path / "run.db")) as connection, connection:
        [[state]] = connection.execute("SELECT state FROM snapshot")
        flip = "UPDATE snapshot SET state = ?", [state[:-1] + bytes([state[-1] ^ 1])]
        connection.execute(*flip) if damage == "flip" else connection.execute(damage)
    resumed = play([bb.Bandit(BERNOULLI, store=tmp_path / "run.db")], range(10, 20))
    pd.testing.assert_frame_equal(resumed, play([bb.Bandit(BERNOULLI, random_seed=1)], range(20)))


def test_a_snapshot_does_not_bring_back_a_policys_old_settings(tmp_path, eager):
    class Own:
        def __init__(self, epsilon, name="mine"):
            self._epsilon, self.name = epsilon, name

        def start(self, problem):
            return bb.EpsilonGreedy(self._epsilon).start(problem)

    play([bb.Bandit(BERNOULLI, Own(1), random_seed=1, store=tmp_path / "run.db")], range(20))
    greedy = bb.Bandit(BERNOULLI, Own(0), store=tmp_path / "run.db")
    assert len({decision.arm for decision in greedy.choose_batch(30)}) == 1
    with pytest.raises(bb.StoreError, match=r"name='mine'.*name='other'"):
        bb.Bandit(BERNOULLI, Own(0, "other"), store=tmp_path / "run.db")


def test_a_refused_choice_leaves_no_trace(tmp_path):
    options = {"costs": bb.Costs(1, budget=100), "random_seed": 1}
    bandit = bb.Bandit(BERNOULLI, **options, store=tmp_path / "run.db")
    with pytest.raises(ValueError, match="one play in each round"):
        bandit.choose_distinct(2)
    assert bandit.choose_batch(20) == bb.Bandit(BERNOULLI, **options).choose_batch(20)


def test_100_steps_and_100_in_a_new_process_are_200_straight(tmp_path):
    script = """
import bayesband as bb
bandit = bb.Bandit(bb.presets.hierarchical(4), random_seed=1, store=store)
for _ in range(steps):
    decision = bandit.choose()
    bandit.update(decision, decision.id % 3 == 0)
"""
    straight, first = {"store": None, "steps": 200}, {"store": tmp_path / "run.db", "steps": 100}
    exec(script, straight), exec(script, first)
    subprocess.run([sys.executable, "-c", f"store, steps = 'run.db', 100{script}"], cwd=tmp_path, check=True)
    assert first["bandit"].history().arm.tolist() == straight["bandit"].history().arm.tolist()


def test_reopening_for_each_request_gives_independent_draws(tmp_path):
    arms = [bb.Bandit(BERNOULLI, random_seed=1, store=tmp_path / "run.db").choose().arm for _ in range(100)]
    assert_shares(arms, dict.fromkeys(BERNOULLI.coords["arm"], 1 / 3))


@pytest.mark.parametrize("seed", range(6))
def test_any_calls_on_a_shared_store_match_a_plain_bandit(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("bayesband.ledger._PAGE", 200)
    rng, model = np.random.default_rng(seed), bb.presets.bernoulli(["A", "B"])
    monkeypatch.setattr(journal, "_WORK_PER_SAVE", 0)
    options = {
        "policy": [bb.ThompsonSampling(), bb.Exp3(), bb.SlidingWindow(bb.UCB1(), 20)][seed % 3],
        "random_seed": 1,
    }
    plain = bb.Bandit(model, **options, propensities=True)
    sharing = [bb.Bandit(model, **options, store=tmp_path / "run.db") for _ in range(3)]
    for _ in range(120):
        monkeypatch.setattr(journal, "_LEAST_WORK", rng.choice([0, 1e9], p=[0.2, 0.8]))
        key, reward, arms = int(rng.integers(len(plain.history()) + 1)), int(rng.integers(2)), plain.arms
        calls = [
            ("choose", ()),
            ("choose_batch", (3,)),
            ("choose_distinct", (2,)),
            ("update", (key, reward)),
            ("update", (key, 7)),
            ("update_all", (key, dict.fromkeys(arms, reward))),
            ("correct", (key, reward)),
            ("observe", ({"arm": [arms[-1], "A"], "reward": [reward, 1]},)),
            ("add_arm", ("CDE"[key % 3],)),
        ]
        name, arguments = calls[rng.choice(len(calls), p=np.array([6, 2, 1, 8, 1, 2, 1, 2, 1]) / 24)]
        if rng.random() < 0.1:
            sharing[0] = bb.Bandit(model, store=tmp_path / "run.db")
        results = []
        for bandit in (plain, sharing[rng.integers(3)]):
            try:
                results.append(getattr(bandit, name)(*arguments))
            except bb.DataError as error:
                results.append(str(error))
        assert results[0] == results[1]
    assert plain.expire(0, older_than="0s") == sharing[0].expire(0, older_than="0s")
    for bandit in sharing:
        pd.testing.assert_frame_equal(bandit.history(), plain.history())
        pd.testing.assert_frame_equal(bandit.summary(), plain.summary())
