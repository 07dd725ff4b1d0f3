import copy
import pickle
import subprocess
import sys

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import assert_moments, assert_shares, counts, data, logistic_model, start, table
from numba import njit
from scipy import stats

import bayesband as bb

ENGINES = pytest.mark.parametrize("inference", ["conjugate", "particles"])
POLICIES = pytest.mark.parametrize("policy", [bb.ThompsonSampling(), bb.BayesUCB(), bb.Uniform()], ids=repr)
THIRDS = dict.fromkeys("ABC", 1 / 3)


def bernoulli(*policy, **options):
    return bb.Bandit(bb.presets.bernoulli(list("ABC")), *policy, random_seed=1, **options)


def arms_of(decisions):
    return [decision.arm for decision in decisions]


def play(bandit, steps=40, between=lambda: None, **query):
    """The arms chosen when only B succeeds, and only every other time."""
    for step in range(steps):
        decision = bandit.choose(**query)
        between()
        bandit.update(decision, decision.arm == "B" and step % 2)
    return bandit.history().arm.tolist()


@POLICIES
@pytest.mark.parametrize("prior", [1, 0.001])
@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_ties_break_at_random(policy, prior, direction):
    model = bb.presets.bernoulli(list("ABC"), alpha=prior, beta=prior)
    bandit = bb.Bandit(model, policy, direction=direction, random_seed=1)
    assert_shares([bandit.choose().arm for _ in range(3000)], THIRDS)


def dirichlet():
    with start() as (model, arm_idx, reward):
        pm.Categorical("y", pm.Dirichlet("shares", np.ones((3, 4)))[arm_idx], observed=reward, dims="obs")
    return model


@POLICIES
@pytest.mark.parametrize("model", [dirichlet, lambda: bb.presets.hierarchical(list("ABC"))])
def test_monte_carlo_error_does_not_settle_ties(policy, model):
    bandit = bb.Bandit(model(), policy, random_seed=1)
    assert_shares([bandit.choose().arm for _ in range(3000)], THIRDS)


def test_thompson_plays_an_arm_as_often_as_it_is_best():
    bandit = bb.Bandit(bb.presets.bernoulli(["A", "B"], alpha=[8, 4], beta=[4, 8]), random_seed=1)
    assert bandit.summary().prob_best["A"] == pytest.approx(0.957, abs=5e-4)
    assert_shares(arms_of(bandit.choose_batch(20_000)), {"A": 0.957, "B": 0.043})


@ENGINES
@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_bayes_ucb_turns_to_the_uncertain_arm_when_its_quantile_is_higher(inference, direction):
    sign = 1 if direction == "maximize" else -1
    model = bb.presets.normal(["sure", "unsure"], mu=[sign, 0], sigma=[0.01, 1])
    bandit = bb.Bandit(model, bb.BayesUCB(), inference=inference, direction=direction, random_seed=1)
    arms = [bandit.choose().arm for _ in range(20)]
    switch = 1 / stats.norm.sf(1 / 0.99)
    slack = 0 if inference == "conjugate" else 2
    assert arms == sorted(arms)
    assert abs(arms.count("sure") - int(switch)) <= slack


@ENGINES
@pytest.mark.parametrize("reward", [np.nan, np.inf, 5, -1, 0.5, "yes", "1", None, [1], 10**400])
def test_impossible_bernoulli_reward_is_refused_and_leaves_no_trace(inference, reward):
    bandit, twin = bernoulli(inference=inference), bernoulli(inference=inference)
    decision = bandit.choose()
    with pytest.raises(bb.DataError, match='"reward"'):
        bandit.update(decision, reward)
    assert bandit.history().pending.tolist() == [True]
    bandit.update(decision, 1)
    twin.update(twin.choose(), 1)
    assert play(bandit) == play(twin)


@ENGINES
@pytest.mark.parametrize("reward", [0.9, -1])
def test_impossible_count_is_refused(inference, reward):
    with start(outcome=float) as (model, arm_idx, counted):
        pm.Poisson("y", pm.Gamma("rate", 2, 2, dims="arm")[arm_idx], observed=counted, dims="obs")
    bandit = bb.Bandit(model, inference=inference)
    with pytest.raises(bb.DataError, match=str(reward)):
        bandit.update(bandit.choose(), reward)


@ENGINES
@pytest.mark.parametrize(("column", "value"), [("reward", 2), ("reward", np.nan), ("reward", "x"), ("arm", "D")])
def test_one_bad_row_refuses_the_table(inference, column, value):
    bandit, rows = bernoulli(inference=inference), counts(A=(100, 500), B=(300, 500)).astype(object)
    rows.loc[731, column] = value
    with pytest.raises(bb.DataError, match=f'Row 731, column "{column}"'):
        bandit.observe(rows)
    assert play(bandit) == play(bernoulli(inference=inference))


def test_unknown_arm_lists_the_arms():
    bandit = bernoulli()
    with pytest.raises(bb.DataError, match="'D' is not one of 'A', 'B', 'C'"):
        bandit.observe(table("D", [1]))
    with pytest.raises(bb.DataError, match="'D' is not one of 'A', 'B', 'C'"):
        bandit.choose(available=["A", "D"])
    with pytest.raises(bb.DataError, match="No arm is available"):
        bandit.choose(available=[])


def test_arms_are_labels_and_never_positions():
    bandit = bb.Bandit(bb.presets.bernoulli([2, 1, (0, "x")]))
    bandit.observe(table([2, 2.0, "1", (0, "x")], [1, 1, 1, 1]))
    assert bandit.summary().n.tolist() == [2, 1, 1]
    assert bandit.choose(available=[(0, "x")]).arm == (0, "x")
    with pytest.raises(bb.DataError, match="0 is not one of"):
        bandit.observe(table([0], [1]))


def test_a_reward_counts_once():
    bandit = bernoulli()
    decision = bandit.choose()
    bandit.update(decision, 1)
    bandit.update(decision.id, True)
    with pytest.raises(bb.DataError, match=r"already has reward = 1.0, not 0"):
        bandit.update(decision, 0)
    assert bandit.summary().loc[decision.arm, ["n", "mean"]].tolist() == [1, 2 / 3]


@pytest.mark.parametrize("decision", ["A", 1, -1, True, None, bb.Decision(0, "B")])
def test_update_needs_one_of_this_bandits_decisions(decision):
    bandit = bernoulli()
    bandit.choose(available=["A"])
    with pytest.raises(bb.DataError, match=r"use observe|another bandit"):
        bandit.update(decision, 1)


def timed_model():
    with start("AB", float, time=[2020, 2021, 2022]) as (model, arm_idx, reward):
        level = pm.Normal("level", dims=("arm", "time"))[arm_idx, data("time_idx", int)]
        pm.Normal("y", level * data("x"), 1, observed=reward, dims="obs")
    return model


def test_late_rewards_go_to_their_own_arm_context_and_time():
    bandit = bb.Bandit(timed_model(), random_seed=1)
    first = bandit.choose({"x": 2}, time=2020, available=["A"])
    second = bandit.choose({"x": -1}, time=2021, available=["B"])
    bandit.update(second, 3)
    bandit.update(first, 5)
    assert bandit.history().values.tolist() == [[0, "A", 2020, 5, 2, False], [1, "B", 2021, 3, -1, False]]
    assert_moments(bandit.expected_rewards({"x": 1}, 2020), [2, 0], np.sqrt([0.2, 1]), 500)
    assert_moments(bandit.expected_rewards({"x": 1}), [0, -1.5], np.sqrt([1, 0.5]), 500)


def test_contexts_go_by_name():
    def decisions(context):
        bandit = bb.Bandit(logistic_model(), random_seed=1)
        return arms_of(bandit.choose_batch(context(age=[3.0] * 50, dose=[-1.0] * 50)))

    assert decisions(lambda age, dose: {"age": age, "dose": dose}) == decisions(
        lambda age, dose: pd.DataFrame({"note": "x", "dose": dose, "age": age})
    )


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (None, "Missing a value for 'age', 'dose'"),
        ({"age": 1}, "Missing a value for 'dose'"),
        ({"age": 1, "dosee": 1}, "no use here for 'dosee'"),
        ({"age": np.nan, "dose": 1}, '"age": the value is missing'),
        ({"age": 1, "dose": 1e200}, r'"dose": 1e\+200 is outside'),
        ({"age": [1, 2], "dose": 1}, '"age" takes one value'),
        ([1, 2], "by data name"),
    ],
)
def test_bad_context_is_refused(context, message):
    bandit = bb.Bandit(logistic_model())
    with pytest.raises(bb.DataError, match=message):
        bandit.choose(context)
    assert bandit.history().empty


def test_vector_and_categorical_contexts_in_every_form():
    with start("AB", float, feature=["u", "v"], site=["north", "south"]) as (model, arm_idx, reward):
        x = pm.Data("x", np.zeros((0, 2)), dims=("obs", "feature"))
        mean = (pm.Normal("w", dims=("arm", "feature"))[arm_idx] * x).sum(-1)
        pm.Normal("y", mean + pm.Normal("s", dims="site")[data("place", int)], observed=reward, dims="obs")
    bandit = bb.Bandit(model)
    bandit.choose({"x": [1, 2], "place": "south"})
    bandit.choose({"x": {"v": 2, "u": 1}, "place": 1})
    bandit.choose(pd.Series({"x[v]": 2, "x[u]": 1, "place": "south"}))
    bandit.choose_batch({"x": np.array([[1, 2]]), "place": [1]})
    bandit.choose_batch([{"x": x, "place": 1} for x in (pd.Series({"v": 2, "u": 1}), {"v": 2, "u": 1})])
    bandit.observe({"arm": ["A"], "x": pd.DataFrame({"v": [2], "u": [1]}), "place": [1], "reward": [0]})
    bandit.observe([{"arm": "A", "x[v]": 2, "x[u]": 1, "place": "south", "reward": 0}])
    assert bandit.history()[["x[u]", "x[v]", "place"]].values.tolist() == [[1, 2, "south"]] * 8
    for context in ({"x": [1], "place": 0}, {"x": [1, 2], "place": -1}, {"x": [1, 2], "place": "east"}):
        with pytest.raises(bb.DataError, match=r"must have shape|is not one of"):
            bandit.choose(context)


def test_a_batch_has_an_independent_draw_for_each_context():
    bandit = bb.Bandit(logistic_model(), random_seed=1, particles=20_000)
    assert_shares(arms_of(bandit.choose_batch([{"age": 1, "dose": 2}] * 1000)), THIRDS)
    bandit.observe(table("ABAB" * 25, [1, 0, 0, 1] * 25, age=[1, 1, -1, -1] * 25, dose=0))
    assert arms_of(bandit.choose_batch({"age": [5, -5] * 20, "dose": 0}, available=["A", "B"])) == ["A", "B"] * 20


@ENGINES
def test_exposure_may_come_with_the_outcome(inference):
    with start("AB") as (model, arm_idx, reward):
        pm.Poisson("y", pm.Gamma("rate", 2, 1, dims="arm")[arm_idx] * data("hours"), observed=reward, dims="obs")
    bandit = bb.Bandit(model, inference=inference, random_seed=1)
    first, second = bandit.choose_batch(2, available=["A"])
    assert bandit.history().hours.isna().all()
    with pytest.raises(bb.DataError, match="Missing a value for 'hours'"):
        bandit.update(first, 3)
    with pytest.raises(bb.DataError, match=r"impossible.*hours = 0"):
        bandit.update(first, {"reward": 3, "hours": 0})
    bandit.update(first, {"reward": 3, "hours": 2})
    bandit.update(second, 4, context={"hours": 1})
    bandit.update(bandit.choose({"hours": 6}, available=["A"]), 7)
    assert_moments(bandit.expected_rewards(), [1.6, 2], np.sqrt([0.16, 2]), 1000)


@ENGINES
@POLICIES
def test_unavailable_arm_is_never_chosen_and_keeps_its_posterior(inference, policy):
    bandit = bernoulli(policy, inference=inference)
    bandit.observe(counts(C=(45, 50)))
    assert set(play(bandit, available=["A", "B"])[50:]) == {"A", "B"}
    assert_moments(bandit.expected_rewards().sel(arm="C"), stats.beta.mean(46, 6), stats.beta.std(46, 6), 1000)


@ENGINES
def test_minimising_prefers_the_lowest_and_reports_plain_values(inference):
    bandit = bernoulli(inference=inference, direction="minimize")
    bandit.observe(counts(A=(80, 100), B=(10, 100), C=(60, 100)))
    assert set(arms_of(bandit.choose_batch(200))) == {"B"}
    assert bandit.summary().loc["B", ["mean", "prob_best"]].tolist() == pytest.approx([11 / 102, 1], abs=0.005)


@ENGINES
def test_reports_and_global_randomness_do_not_change_decisions(inference):
    bandit = bernoulli(inference=inference)

    def meddle():
        np.random.seed(0)  # noqa: NPY002
        bandit.summary(), bandit.posterior(100), bandit.expected_rewards(), bandit.diagnose(), repr(bandit)
        if len(bandit.history()) == 20:
            bandit.plot(), bandit.plot_allocation()

    assert play(bandit, between=meddle) == play(bernoulli(inference=inference))


@ENGINES
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda bandit: pickle.loads(cloudpickle.dumps(bandit))])
def test_a_copy_carries_on_alike_and_apart(inference, clone):
    bandit = bernoulli(inference=inference)
    play(bandit)
    twin = clone(bandit)
    assert play(bandit) == play(twin)
    assert len(bandit.history()) == 80


@ENGINES
def test_posterior_works_in_arviz(inference):
    bandit = bernoulli(inference=inference)
    bandit.observe(counts(A=(8, 10)))
    bandit.choose()
    tree = bandit.posterior()
    row = az.summary(tree, round_to="none").loc["rate[A]"]
    assert [row["mean"], row["sd"]] == pytest.approx([0.75, stats.beta.std(9, 3)], abs=0.015)
    assert np.isnan(row["r_hat"])
    assert tree.observed_data["outcome"].values.tolist() == [1] * 8 + [0] * 2
    for plot in (az.plot_dist, az.plot_forest, az.plot_trace):
        assert "rate" in plot(tree).data


def test_summary_averages_over_the_contexts_seen():
    bandit = bb.Bandit(timed_model(), random_seed=1)
    with pytest.raises(bb.DataError, match="'x'"):
        bandit.summary()
    bandit.observe(table("AA", [100, 300], x=[10, 30], time=2020))
    assert bandit.summary()["mean"]["A"] == pytest.approx(20 * 10_000 / 1001, abs=0.1)


def test_printing_shows_arms_rows_and_the_reason_for_the_engine():
    bandit = bb.Bandit(bb.presets.hierarchical(["low", "high"]))
    bandit.observe(counts(low=(1, 3)))
    bandit.choose()
    for part in ("'low', 'high'", "3 seen, 1 pending", "particles, approximate (not conjugate: "):
        assert part in repr(bandit)


def test_own_policy_needs_only_scores():
    class Greedy:
        def scores(self, beliefs):
            return beliefs.mean()

    bandit = bernoulli(Greedy(), direction="minimize")
    bandit.observe(counts(A=(2, 3), C=(1, 3)))
    assert set(arms_of(bandit.choose_batch(20))) == {"C"}
    with pytest.raises(TypeError, match=r"bb.ThompsonSampling\(\)"):
        bernoulli(bb.ThompsonSampling)


def test_numbered_categories_go_by_label_alone():
    with start("AB", site=[1, 2, 3]) as (model, arm_idx, reward):
        effect = (pm.Normal("z", dims="site") * pm.HalfNormal("spread", 3))[data("place", int)]
        pm.Bernoulli("y", logit_p=effect + pm.Normal("base", 0, 0.1, dims="arm")[arm_idx], observed=reward)
    bandit = bb.Bandit(model, random_seed=1)
    bandit.observe(table("A" * 60, [1] * 40 + [0] * 20, place=np.repeat([1, 2, 3], 20)))
    assert [bandit.summary({"place": site})["mean"]["A"] > 0.5 for site in (1, 2, 3)] == [True, True, False]
    assert bandit.history().place.unique().tolist() == [1, 2, 3]
    with pytest.raises(bb.DataError, match="0 is not one of 1, 2, 3"):
        bandit.choose({"place": 0})


def test_a_matrix_context_is_aligned_on_both_axes():
    with start("AB", float, feature=["u", "v"]) as (model, arm_idx, reward):
        x = pm.Data("x", np.zeros((0, 2, 2)), dims=("obs", "arm", "feature"))
        pm.Normal("y", x[pm.math.arange(x.shape[0]), arm_idx] @ pm.Normal("w", dims="feature"), observed=reward)
    bandit = bb.Bandit(model)
    bandit.choose({"x": pd.DataFrame([[4, 3], [2, 1]], index=["B", "A"], columns=["v", "u"])})
    assert bandit.history().filter(like="x[").values.tolist() == [[1, 2, 3, 4]]


def test_a_capped_context_is_not_an_exposure():
    with start() as (model, arm_idx, reward):
        pm.Poisson("y", pm.Gamma("rate", 2, 1, dims="arm")[arm_idx] * pm.math.minimum(data("x"), 500), observed=reward)
    with pytest.raises(bb.DataError, match="Missing a value for 'x'"):
        bb.Bandit(model).choose()


def test_a_mask_is_not_taken_for_numbered_arms():
    with pytest.raises(bb.DataError, match="not a mask"):
        bb.Bandit(bb.presets.bernoulli(3)).choose(available=[False, False, True])


@pytest.mark.parametrize("inference", ["gaussian", "particles"])
def test_a_computed_index_out_of_range_names_its_context(inference):
    with start() as (model, arm_idx, reward):
        eta = pm.Normal("effect", dims="arm")[arm_idx] + pm.Normal("weekday", shape=7)[data("day", int) - 1]
        pm.Bernoulli("y", logit_p=eta, observed=reward)
    bandit = bb.Bandit(model, inference=inference)
    for call in (lambda: bandit.choose({"day": 8}), lambda: bandit.observe(table("AB", [1, 1], day=[1, 8]))):
        with pytest.raises(bb.DataError, match="day is out of range"):
            call()
    assert bandit.history().empty


def test_bayes_ucb_at_a_fixed_level():
    model = bb.presets.normal(["sure", "unsure"], mu=[1, 0], sigma=[0.01, 1])
    assert [bb.Bandit(model, bb.BayesUCB(level)).choose().arm for level in (0.8, 0.9)] == ["sure", "unsure"]
    with pytest.raises(ValueError, match="level must be"):
        bb.BayesUCB(95)


def test_a_first_decision_waits_for_no_compiler_and_later_ones_for_none_either():
    script = """
import sys
import bayesband as bb
from bayesband import picking
bandit = bb.Bandit(bb.presets.bernoulli(5), random_seed=1)
decision = bandit.choose()
assert not picking.play_best.signatures and "scipy.stats" not in sys.modules
bandit.update(decision, 1)
assert picking.play_best.signatures
print(decision.arm, *(bandit.choose().arm for _ in range(9)))
"""
    bandit = bb.Bandit(bb.presets.bernoulli(5), random_seed=1)
    bandit.update(first := bandit.choose(), 1)
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert list(map(int, printed.split())) == [first.arm, *(bandit.choose().arm for _ in range(9))]


def test_other_libraries_generated_functions_still_compile():
    bb.Bandit(bb.presets.bernoulli(2))
    assert njit(eval("lambda x: x + 1", {}))(1) == 2


def test_a_terminal_is_told_that_a_model_is_being_prepared(capsys, monkeypatch):
    bb.Bandit(bb.presets.hierarchical(2))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    bb.Bandit(bb.presets.hierarchical(2))
    shown, wiped, _ = capsys.readouterr().err.split("\r")
    assert (shown.rstrip("."), wiped) == ("Preparing the model", " " * len(shown))
