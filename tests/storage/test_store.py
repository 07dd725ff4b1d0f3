import copy
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import timedelta

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import ROOT, counts, data, logistic_model, start, table

import bayesband as bb
from bayesband.storage import export, journal, snapshot

MODEL = bb.presets.bernoulli(["A", "B"])
SAMPLES = ROOT / "tests" / "storage" / "format_1"


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "run.db"
    with bb.Bandit(MODEL, store=path, random_seed=1) as bandit:
        bandit.observe(counts(A=(3, 10), B=(6, 10)))
        bandit.choose(available=["B"])
    return path


def beta_model(alpha=1.0, beta=1.0, arms="AB", price=None):
    with start(arms) as (model, arm_idx, reward):
        rate = pm.Beta("rate", alpha, beta, dims="arm")
        pm.Bernoulli("y", rate[arm_idx], observed=reward, dims="obs")
        if price is not None:
            pm.Deterministic("expected_reward", price * rate[arm_idx], dims="obs")
    return model


def threshold_model(age_from=60, noise=1.0, tail=None):
    with start("AB", float) as (model, arm_idx, reward):
        effect = pm.Normal("effect", 0, pm.HalfNormal("spread"), dims="arm")
        pm.Normal("y", effect[arm_idx] * (data("age") > age_from), noise, observed=reward, dims="obs")
        if tail:
            pm.Potential("pull", -tail * effect.sum() ** 2)
    return model


def censored_model(upper):
    with start("AB", float) as (model, arm_idx, reward):
        rate = pm.Gamma("rate", 1, 10, dims="arm")[arm_idx]
        pm.Deterministic("expected_reward", 1 / rate, dims="obs")
        pm.Censored("y", pm.Exponential.dist(rate), lower=None, upper=upper, observed=reward, dims="obs")
    return model


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (beta_model(), beta_model(2), r'"rate" was Beta\(1, 1\), and is now Beta\(2, 1\)\. To carry on'),
        (beta_model([1, 2]), beta_model([2, 1]), r"was Beta\(\[1 2\], 1\), and is now Beta\(\[2 1\], 1\)"),
        (beta_model(20), beta_model(20.01), '"rate" was'),
        (beta_model(), beta_model(arms="BA"), r"arms was \['A', 'B'\], and is now \['B', 'A'\]"),
        (beta_model(), beta_model(arms="ABC"), "arms was"),
        (beta_model(), beta_model(price=2), '"expected_reward"'),
        (threshold_model(), threshold_model(noise=2), r'"y" was Normal\(\.\.\., 1\), and is now Normal\(\.\.\., 2\)'),
        (threshold_model(), threshold_model(age_from=65), '"y"'),
        (threshold_model(), threshold_model(tail=1), '"pull" was absent'),
        (beta_model(), logistic_model("AB"), "data was"),
        (censored_model(30), censored_model(90), '"y"'),
    ],
)
def test_another_model_is_refused_with_what_differs(first, second, message, tmp_path):
    bb.Bandit(first, store=tmp_path / "run.db").close()
    before = (tmp_path / "run.db").read_bytes()
    with pytest.raises(bb.StoreError, match=message):
        bb.Bandit(second, store=tmp_path / "run.db")
    assert (tmp_path / "run.db").read_bytes() == before


def test_the_same_model_may_be_written_another_way(tmp_path):
    bb.Bandit(beta_model(2, 2), store=tmp_path / "run.db").observe(counts(A=(1, 1)))
    reopened = bb.Bandit(beta_model(np.sqrt([4, 4]), 4 / 2), store=tmp_path / "run.db")
    assert reopened.summary()["mean"].tolist() == [0.6, 0.5]


def test_settings_that_are_left_out_are_the_stores(tmp_path):
    settings = {"direction": "minimize", "costs": bb.Costs({"A": 0.1, "B": 0.2}), "inference": "conjugate"}
    policy = bb.Discounted(bb.UCB1(exploration=1, bounds=(0, 1)), 0.9)
    first = bb.Bandit(MODEL, policy, store=tmp_path / "run.db", **settings)
    again = bb.Bandit(MODEL, store=tmp_path / "run.db")
    assert (again.direction, again.policy.policy.exploration, again.policy.factor) == ("minimize", 1, 0.9)
    assert again.choose(available=["B"]).id == 0
    assert first.spent == 0.2
    with pytest.raises(bb.StoreError, match="direction was 'minimize', and is now 'maximize'"):
        bb.Bandit(MODEL, direction="maximize", store=tmp_path / "run.db")
    with pytest.raises(bb.StoreError, match=r"policy was Discounted\(policy=UCB1\(.*and is now BayesUCB\(\)"):
        bb.Bandit(MODEL, bb.BayesUCB(), store=tmp_path / "run.db")


def test_replay_keeps_the_rows_under_a_new_prior_and_arm(store):
    earlier, model = bb.Bandit(MODEL, store=store), beta_model(5, 5, "CBA")
    replayed = bb.Bandit(model, store=store, replay=True)
    replayed.update(20, 1)
    for bandit in (replayed, bb.Bandit(model, store=store), bb.Bandit(model, store=store, replay=True)):
        assert bandit.summary()["mean"].to_dict() == pytest.approx({"C": 0.5, "B": 12 / 21, "A": 8 / 20})
    assert replayed.entries().kind.tolist().count("setup") == 2
    with pytest.raises(bb.StoreError, match="has another setup"):
        earlier.choose()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (beta_model(arms="AC"), "'B' is not one of 'A', 'C'"),
        (logistic_model("AB"), "no values for 'age', 'dose'"),
        (beta_model([1, 0]), "invalid argument"),
    ],
)
def test_a_replay_that_cannot_keep_every_row_changes_nothing(model, message, store):
    before = store.read_bytes()
    with pytest.raises(ValueError, match=message):
        bb.Bandit(model, store=store, replay=True)
    assert store.read_bytes() == before


def test_an_added_arm_reaches_other_processes_and_either_model_opens_it(store):
    other = bb.Bandit(MODEL, store=store)
    bb.Bandit(MODEL, store=store).add_arm("C")
    other.update(other.choose(available=["C"]), 1)
    for model in (MODEL, bb.presets.bernoulli(["A", "B", "C"])):
        assert bb.Bandit(model, store=store).summary().n.to_dict() == {"A": 10, "B": 10, "C": 1}
    other.add_arm("D", model=(whole := bb.presets.bernoulli(list("ABCD"), alpha=[1, 1, 1, 9])))
    assert bb.Bandit(whole, store=store).summary()["mean"]["D"] == 0.9
    with pytest.raises(bb.StoreError, match="'D' was added to the store with a whole model"):
        bb.Bandit(MODEL, store=store)


def test_a_models_own_rows_count_once(tmp_path):
    model = beta_model()
    pm.set_data({"arm_idx": [0, 0, 1], "reward": [1, 1, 0]}, model=model, coords={"obs": range(3)})
    for opened in (model, model, beta_model()):
        assert bb.Bandit(opened, store=tmp_path / "run.db").summary().n.tolist() == [2, 1]
    pm.set_data({"reward": [1, 0, 0]}, model=model)
    with pytest.raises(bb.StoreError, match="own rows are not those"):
        bb.Bandit(model, store=tmp_path / "run.db", replay=True)


def test_a_correction_replaces_the_outcome_and_keeps_the_old_one(store):
    bandit = bb.Bandit(MODEL, store=store)
    with pytest.raises(bb.DataError, match="no outcome to correct"):
        bandit.correct(20, 1)
    bandit.update(20, 0)
    with pytest.raises(bb.DataError, match="use correct"):
        bandit.update(20, 1)
    with pytest.raises(bb.DataError, match="5 is impossible"):
        bandit.correct(20, 5)
    bandit.correct(20, 1, note="misread")
    bandit.correct(20, 1)
    for opened in (bandit, bb.Bandit(MODEL, store=store)):
        assert opened.summary()["mean"]["B"] == 8 / 13
    own = bandit.entries().query("id == 20")
    assert (own.kind.tolist(), own.reward[1:].tolist()) == (["choose", "update", "correct"], [0, 1])
    assert own.note.iloc[-1] == "misread"
    for statement in ("DELETE FROM log", "UPDATE log SET at = 0"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            execute(store, statement)


@pytest.mark.parametrize("stored", [True, False])
def test_pending_decisions_are_listed_and_expire(stored, tmp_path, monkeypatch):
    bandit = bb.Bandit(MODEL, store=tmp_path / "run.db" if stored else None)
    old = bandit.choose_batch(3, available=["A"])
    bandit.update(old[1], 1)
    now = time.time() + 7200
    monkeypatch.setattr("time.time", lambda: now), monkeypatch.setattr("bayesband.ledger.time", lambda: now)
    bandit.choose(available=["B"])
    bandit = bb.Bandit(MODEL, store=tmp_path / "run.db") if stored else bandit
    pending = bandit.pending()
    assert (pending.id.tolist(), pending.arm.tolist()) == ([0, 2, 3], ["A", "A", "B"])
    assert (pending.since[2] - pending.since[0]).total_seconds() == pytest.approx(7200, abs=60)
    with pytest.raises(bb.DataError, match=r"Decision 0.*2 is impossible"):
        bandit.expire(2, older_than="1min")
    assert bandit.expire(0, older_than=timedelta(hours=1)) == [0, 2]
    assert bandit.expire(0, older_than="1 hour") == []
    assert (bandit.pending().id.tolist(), bandit.summary()["mean"]["A"]) == ([3], 2 / 5)


@pytest.mark.parametrize("age", [7, "7", "1m", "soon", timedelta(-1)])
def test_an_age_needs_a_clear_unit(age):
    with pytest.raises(ValueError, match="with its unit"):
        bb.Bandit(MODEL).expire(0, older_than=age)


def test_a_filled_in_history_updates_its_decisions_once(store):
    bandit = bb.Bandit(MODEL, store=store)
    bandit.choose_batch(3, available=["A"])
    filled = bandit.history().fillna({"reward": pd.Series([1, 0, 1], [20, 22, 23])})
    with pytest.raises(bb.DataError, match="use update_batch"):
        bandit.observe(filled.dropna(subset="reward"))
    for wrong, message in (
        (filled.replace({"arm": {"A": "B"}}), 'Row 0: decision 0 has another "arm"'),
        (pd.concat([filled, filled[22:23].assign(reward=1)]), 'decision 22 has another "reward"'),
        (filled.assign(id=filled["id"] + 1), "no decision with id 24"),
        (filled[20:].assign(reward=[1, 1, 1, 4]), "Decision 23.*4 is impossible"),
    ):
        with pytest.raises(bb.DataError, match=message):
            bandit.update_batch(wrong)
    assert [bandit.update_batch(pd.concat([filled[::-1], filled])) for _ in range(2)] == [3, 0]
    for opened in (bandit, bb.Bandit(MODEL, store=store)):
        assert (opened.summary()["mean"].tolist(), opened.pending()["id"].tolist()) == ([5 / 14, 8 / 13], [21])


def test_an_export_keeps_data_that_are_named_like_its_own_columns(tmp_path):
    bb.Optimizer({"state": bb.Choice(["NY"]), "at": bb.Int(3, 3)}, method="forest", store=tmp_path / "run.db").ask()
    assert export.read(tmp_path / "run.db", export.current).loc[0, ["state", "at", "_state"]].tolist() == [
        "NY",
        3,
        "pending",
    ]
    assert export.read(tmp_path / "run.db", export.entries).columns.is_unique


def test_expiry_keeps_an_exposure_that_was_given():
    with start() as (model, arm_idx, reward):
        pm.Poisson("y", pm.Gamma("rate", 1, 1, dims="arm")[arm_idx] * data("days"), observed=reward, dims="obs")
    bandit = bb.Bandit(model)
    bandit.choose({"days": 3}), bandit.choose()
    bandit.expire({"reward": 0, "days": 10}, older_than="0s")
    assert bandit.history().days.tolist() == [3, 10]


def test_rows_from_a_source_count_once(store, tmp_path):
    rows, path = table("ABAB", [1, 0, 0, 0]), tmp_path / "site.csv"
    rows[:3].to_csv(path, index=False)
    assert [bb.Bandit(MODEL, store=store).observe(path) for _ in range(2)] == [3, 0]
    rows.to_csv(path, index=False)
    bandit = bb.Bandit(MODEL, store=store)
    assert bandit.observe(path) == 1
    rows[::-1].to_csv(path, index=False)
    with pytest.raises(bb.DataError, match=r"site\.csv has already given 4 rows"):
        bandit.observe(path)
    assert [bandit.observe(path, source="second site"), bandit.observe(rows), bandit.observe(rows)] == [4, 4, 4]


@pytest.mark.parametrize(
    "arms",
    [
        ["NA", "007", "", "=1+1", "ü\n"],
        [0.1, 2, -3],
        [(1, "a"), (2, "b")],
        list(pd.date_range("2027", periods=2)),
        [1, "1"],
        [np.mean, int, table],
    ],
)
def test_labels_of_any_kind_survive(arms, tmp_path):
    model, path = bb.presets.bernoulli(arms), tmp_path / "run.db"
    first = bb.Bandit(model, bb.Uniform(), store=path)
    chosen = [first.choose(available=[arm]).arm for arm in arms] + [d.arm for d in first.choose_batch(9)]
    execute(path, "DELETE FROM snapshot")
    assert bb.Bandit(model, store=path).history().arm.tolist() == chosen


def damaged(path, how):
    whole = path.read_bytes()
    if how == "newer":
        execute(path, "PRAGMA user_version = 2")
    elif how == "foreign":
        path.unlink()
        execute(path, "CREATE TABLE customers (name)")
    elif how == "gap":
        for statement in ("DROP TRIGGER no_delete", "DELETE FROM log WHERE seq = 2", "DELETE FROM snapshot"):
            execute(path, statement)
    else:
        path.write_bytes(how if isinstance(how, bytes) else whole[:how])
    return path.read_bytes()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (b"arm,reward\nA,1\n" * 500, "not a bayesband store"),
        (b"x", "not a bayesband store"),
        ("foreign", "another program's SQLite database"),
        ("newer", "has format 2, and this bayesband reads up to 1"),
        ("gap", "entry 2 of its log is missing"),
        *((length, "damaged or cut short") for length in (50, 100, 4096, 10_000, -4096, -10)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_that_cannot_be_used_is_named_and_left_alone(how, message, store):
    before = damaged(store, how)
    for replay in (False, True):
        with pytest.raises(bb.StoreError, match=message):
            bb.Bandit(MODEL, store=store, replay=replay)
    assert store.read_bytes() == before
    assert [path.name for path in store.parent.iterdir()] == [store.name]


def test_a_table_of_counts_may_grow(store):
    rows = pd.DataFrame({"arm": list("AAB"), "reward": [1, 0, 1], "count": [5, 7, 9]})
    assert [bb.Bandit(MODEL, store=store).observe(rows[:size], source=0) for size in (2, 3, 3)] == [12, 9, 0]


def test_a_damaged_page_is_read_from_the_log(store):
    bb.Bandit(MODEL, store=store).observe({"arm": ["A"], "successes": [100], "trials": [2000]})
    expected = bb.Bandit(MODEL, bb.BayesUCB(), store=store, replay=True).history()
    execute(store, "UPDATE pages SET records = zeroblob(length(records)) WHERE number = 1")
    bandit = bb.Bandit(MODEL, store=store)
    pd.testing.assert_frame_equal(bandit.history(), expected)
    bandit.choose()
    assert not execute(store, "SELECT * FROM pages WHERE records = zeroblob(length(records))")


def test_a_bad_path_or_kind_is_refused(store, tmp_path):
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "no" / "x.db", "no folder"), (":memory:", "path of")):
        with pytest.raises(bb.StoreError, match=message):
            bb.Bandit(MODEL, store=path)
    with pytest.raises(bb.StoreError, match="store of a bayesband bandit, not of this optimiser"):
        bb.Optimizer({"x": bb.Float(0, 1)}, method="hoo", store=store)
    with pytest.raises(bb.ModelError):
        bb.Bandit(bb.presets.normal(), bb.Exp3(), store=tmp_path / "never.db")
    assert not (tmp_path / "never.db").exists()
    bandit = bb.Bandit(MODEL, store=store)
    with pytest.raises(TypeError, match="Open the store again"):
        copy.deepcopy(bandit)
    store.unlink()
    with pytest.raises(bb.StoreError, match="moved, replaced or deleted"):
        bandit.choose()


def test_a_call_that_is_interrupted_counts_for_nothing(store, monkeypatch):
    bandit = bb.Bandit(MODEL, store=store)
    before = bandit.history()
    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "_save_if_due", lambda self: (_ for _ in ()).throw(KeyboardInterrupt))
        for call in (bandit.choose, lambda: bandit.update(20, 1), lambda: bandit.add_arm("C")):
            with pytest.raises(KeyboardInterrupt):
                call()
    pd.testing.assert_frame_equal(bandit.history(), before)
    assert bandit.summary()["mean"].tolist() == [4 / 12, 7 / 12]


@pytest.mark.parametrize(
    "node",
    [
        ["object", "subprocess", "Popen", None, {}],
        ["object", "bayesband.files", "Sheet", None, {}],
        ["object", "bayesband.policies.tally", "njit", None, {}],
        ["object", "bayesband.policies.base", "Protocol", None, {}],
        ["fixed", "function"],
        ["method", None],
    ],
)
def test_a_snapshot_can_name_no_code(node, monkeypatch):
    monkeypatch.setattr(snapshot._Freezer, "node", lambda self, value: node)
    with pytest.raises(snapshot.SnapshotError):
        snapshot.thaw(snapshot.freeze(None, bool), None)


def test_reopening_reads_only_the_latest_rows(store, monkeypatch):
    monkeypatch.setattr(journal, "_LEAST_WORK", 0), monkeypatch.setattr(journal, "_WORK_PER_SAVE", 0)
    bb.Bandit(MODEL, store=store).observe({"arm": ["A", "B"], "successes": [100, 200], "trials": [25_000, 25_000]})
    bandit = bb.Bandit(MODEL, store=store)
    bandit.update(bandit.choose(), 1)
    assert len(bandit._ledger._bytes) < 50_000
    bandit.update(20, 1)
    assert (bandit.summary().n.sum(), len(bandit.pending())) == (50_022, 0)


def test_the_sample_stores_of_format_1_open(tmp_path):
    namespace = {"__name__": "samples"}
    exec((SAMPLES / "samples.py").read_text(), namespace)
    for name, open_it in namespace["OPENERS"].items():
        opened = open_it(shutil.copy(SAMPLES / f"{name}.db", tmp_path))
        assert opened.history().to_csv(index=False) == (SAMPLES / f"{name}.csv").read_text()
        assert len(export.read(tmp_path / f"{name}.db", export.current)) == len(opened.history())
        size = len(opened.history())
        namespace["CARRY_ON"][name](opened)
        assert len(opened.history()) > size
