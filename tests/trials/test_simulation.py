"""Scenarios and operating characteristics, against known answers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import assert_close, data, simulate_trials, start
from scipy import stats

import bayesband as bb
from bayesband import trials

QUIET = {"random_seed": 1, "cores": 1, "progressbar": False}


def z_test(arms=2, looks=(100,), **options):
    """With a flat prior and blocks, each comparison is a one-sided z test."""
    options = {"control": 0, "allocation": trials.Blocks(arms), "rules": [trials.Superiority(0.975)], **options}
    return trials.Design(bb.presets.normal(arms, sigma=1e4), looks, **options)


def assert_measures(row, **expected):
    for name, value in expected.items():
        assert_close(row[name], value, row[f"{name}_se"])


def test_error_rates_and_power_of_two_z_tests_with_one_control():
    scenarios = {"null": {"mean": 0}, "one": {"mean": [0, 0, 0.5]}, "both": {"mean": [0, 0.5, 0.5]}}
    result = z_test(3, [150]).simulate(scenarios, runs=10_000, **QUIET)
    summary, pair = result.summary(), stats.multivariate_normal(cov=[[1, 0.5], [0.5, 1]])
    power = stats.norm.sf(1.96 - 2.5)
    assert_measures(summary.loc["null"], false_positive=1 - pair.cdf([1.96] * 2))
    assert_measures(summary.loc["one"], false_positive=0.025, power=power)
    assert_measures(summary.loc["both"], power=1 - pair.cdf([-0.54] * 2), power_all=pair.cdf([0.54] * 2))
    assert_measures(
        result.by_arm().loc["one", 2], superior=power, bias=0, coverage=0.95, effect_bias=0, effect_coverage=0.95
    )
    assert np.isnan(summary.power["null"])
    assert summary.false_positive_se["one"] == pytest.approx(np.sqrt(0.025 * 0.975 / 10_000), rel=0.1)


def test_stopping_by_look_and_its_bias():
    result = simulate_trials(z_test(looks=[100, 200]), {"mean": [0, 0.3]}, 10_000)
    early = stats.norm.sf(1.96 - 1.5)
    assert_measures(result.by_look().loc["only", 100], stopped=early, superiority=early)
    assert_measures(result.summary().iloc[0], n=200 - 100 * early, mean_outcome=0.15 + 0.0)
    assert_measures(result.by_arm().loc["only", 1], effect_bias=0.1 * stats.norm.pdf(0.46))


def test_a_non_inferiority_claim_is_false_only_beyond_its_margin():
    design = z_test(rules=[trials.Superiority(0.975, margin=-0.5)])
    summary = design.simulate({"edge": {"mean": [0, -0.5]}, "equal": {"mean": 0}}, runs=5000, **QUIET).summary()
    assert_measures(summary.loc["edge"], false_positive=0.025)
    assert_measures(summary.loc["equal"], power=stats.norm.sf(1.96 - 2.5))


def test_false_positives_ignore_futility_that_does_not_bind():
    def rate(*futility):
        design = z_test(looks=[20, 200], rules=[trials.Superiority([None, 0.975]), *futility])
        return simulate_trials(design, {"mean": 0}, 4000).summary().iloc[0]

    none, free, bound = rate(), rate(trials.Futility(0.5, binding=False)), rate(trials.Futility(0.5))
    assert none.false_positive == free.false_positive > bound.false_positive
    assert free.n == bound.n < 200


def test_assurance_under_a_design_prior():
    prior = bb.presets.normal(2, mu=[0, 0.4], sigma=[1e-9, 0.3])
    summary = simulate_trials(z_test(), prior, 10_000).summary().iloc[0]
    assert_measures(summary, success=stats.norm.sf(1.96 * 0.2, 0.4, np.hypot(0.3, 0.2)))


def hierarchy():
    return bb.presets.hierarchical(3), None


def adjusted():
    with start() as (model, arm_idx, reward):
        log_odds = pm.Normal("level", dims="arm")[arm_idx] + pm.Normal("slope") * data("x")
        pm.Bernoulli("y", logit_p=log_odds, observed=reward, dims="obs")
    return model, lambda rng, count: {"x": rng.normal(size=count)}


def unknown_noise():
    with start(outcome=float) as (model, arm_idx, reward):
        pm.Normal("y", pm.Normal("mean", dims="arm")[arm_idx], pm.HalfNormal("sigma", 3), observed=reward, dims="obs")
    return model, None


def subgroups():
    with start(group=["young", "old"]) as (model, arm_idx, reward):
        logs = pm.Normal("log", dims="arm")[:, None] + pm.HalfNormal("tau", 0.5) * pm.Normal("z", dims=("arm", "group"))
        pm.Poisson("y", pm.math.exp(logs[arm_idx, data("group_idx", int)]), observed=reward, dims="obs")
    return model, {"group_idx": ["young", "young", "old"]}


def counts():
    return bb.presets.poisson(3), None


def grades():
    with start(grade=range(3)) as (model, arm_idx, reward):
        shares = pm.Dirichlet("shares", np.ones(3), dims=("arm", "grade"))
        pm.Categorical("y", shares[arm_idx], observed=reward, dims="obs")
    return model, None


def robust_prior():
    with start() as (model, arm_idx, reward):
        rate = pm.Mixture("rate", [0.7, 0.3], [pm.Beta.dist(20, 60), pm.Beta.dist(1, 1)], dims="arm")
        pm.Bernoulli("y", rate[arm_idx], observed=reward, dims="obs")
    return model, None


def periods():
    return bb.presets.period_adjusted(3, 2), None


def survival(prior=pm.Gamma):
    with start(outcome=float) as (model, arm_idx, reward):
        hazard = (prior("hazard", 4, 40, dims="arm") if prior is pm.Gamma else prior("hazard", -2, 0.5, dims="arm"))[
            arm_idx
        ]
        pm.Censored("y", pm.Exponential.dist(hazard), None, data("followed"), observed=reward, dims="obs")
        pm.Deterministic("expected_reward", 1 / hazard, dims="obs")
    return model, None


def lognormal_survival():
    return survival(pm.LogNormal)


@pytest.mark.parametrize(
    "build",
    [
        hierarchy,
        adjusted,
        unknown_noise,
        subgroups,
        counts,
        grades,
        robust_prior,
        periods,
        survival,
        lognormal_survival,
    ],
)
@pytest.mark.long
def test_under_its_own_prior_an_adaptive_trial_is_unbiased_and_covers(build):
    """Stopping and adaptive shares do not disturb this, so any error in patients or posteriors shows."""
    model, contexts = build()
    timed = {"follow_up": 5} if "followed" in model else {"lag": 10}
    design = trials.Design(
        model,
        [45, 90],
        control=model.coords["arm"][0],
        allocation=trials.Adaptive(floor=0.2),
        rules=[trials.Superiority(0.95), trials.Inferiority(0.05)],
        contexts=contexts,
        ci_prob=0.7,
        **timed,
    )
    arms = simulate_trials(design, trials.Scenario(accrual=5, dropout=0.1), 500).by_arm()
    assert_measures(arms, bias=0, coverage=0.7)
    assert_measures(arms.iloc[1:], effect_bias=0, effect_coverage=0.7)


def test_sampled_posteriors_decide_as_exact_ones_do():
    """A Uniform prior that is written so that it is not recognised."""
    with start(range(2)) as (model, arm_idx, reward):
        pm.Bernoulli("y", pm.math.sigmoid(pm.Logistic("odds", dims="arm"))[arm_idx], observed=reward, dims="obs")
    exact = trials.Design(bb.presets.bernoulli(2), [100, 200], control=0, rules=[trials.Superiority(0.99)])
    designs = {"exact": exact, "sampled": exact.replace(model=model)}
    result = trials.compare(designs, {"only": {"rate": [0.3, 0.42]}}, runs=1000, **QUIET)
    assert_measures(result.differences().iloc[0], power=0, n=0)
    outcomes = result.trials.pivot(index="run", columns="design", values="outcome")
    assert (outcomes.exact != outcomes.sampled).mean() < 0.04


def test_designs_and_scenarios_meet_the_same_patients():
    designs = {"one look": z_test(looks=[250]), "three": z_test(looks=[70, 130, 310], rules=[])}
    result = trials.compare(designs, {"first": {"mean": 0}, "second": {"mean": 1}}, runs=20, **QUIET)
    short, long = (result.patients("first", 3, design=name) for name in designs)
    pd.testing.assert_frame_equal(short, long[:250])
    np.testing.assert_allclose(result.patients("second", 3).reward, short.reward + 1)
    assert result.differences().n.tolist() == [60, 60]


@pytest.mark.parametrize("build", [counts, hierarchy, adjusted])
def test_a_seed_gives_the_same_trials_on_any_number_of_cores(build):
    model, contexts = build()
    rules = [trials.Superiority(0.9), trials.Custom("futility", lambda look: look.prob_best() < 0.05)]
    design = trials.Design(model, [30, 60], allocation=trials.Adaptive(), rules=rules, contexts=contexts)
    runs = 1001 if build is counts else 101
    one, two = (
        design.simulate({"prior": None}, runs=runs, random_seed=3, cores=cores, progressbar=False) for cores in (1, 2)
    )
    pd.testing.assert_frame_equal(one.trials, two.trials)


def test_lag_counts_patients_who_enter_while_outcomes_are_awaited():
    result = simulate_trials(z_test(looks=[40, 80, 100], lag=30), {"mean": [0, 5]}, 50)
    assert result.by_look().n.tolist() == [70, 100, 100]
    assert set(result.trials.n) == {70}
    assert result.patients().reward.notna().tolist() == [True] * 40 + [False] * 30
    assert result.by_arm().bias_se.iloc[0] == pytest.approx(np.sqrt(1 / 35 / 50), rel=0.3)


def test_accrual_delay_and_dropout():
    scenario = trials.Scenario({"mean": 0}, accrual={0: 2, 10: 10}, delay=3, dropout=0.2)
    result = simulate_trials(z_test(looks=[10, 50, 200], rules=[]), scenario, 5)
    assert result.by_look().n.tolist() == [16, 80, 200]
    assert set(result.trials.duration) == {10 + 18 + 3}
    assert result.patients().reward.isna().sum() == 40


def test_looks_censor_patients_at_their_date():
    design = trials.Design(survival()[0], [2000], follow_up=4)
    result = simulate_trials(design, trials.Scenario({"hazard": 0.1}, accrual=100), 1)
    patients = result.patients()
    np.testing.assert_allclose(patients.followed, 24 - np.arange(1, 2001) / 100)
    assert_close((patients.reward < patients.followed).mean(), 1 - np.exp(-0.1 * patients.followed).mean(), 0.01)


@pytest.mark.parametrize(
    ("scenario", "first", "last"),
    [
        (trials.Scenario(lambda place: {"rate": 0.2 + 0.4 * place}), 0.3, 0.5),
        (trials.Scenario({"rate": 0.5}, drift=0.8), 0.4, 0.6),
        (trials.Scenario({"rate": [0.5, 0.9]}, drift=-0.8, null=True), 0.6, 0.4),
    ],
)
def test_time_trends(scenario, first, last):
    result = simulate_trials(trials.Design(bb.presets.bernoulli(2), [2000]), scenario, 10)
    halves = np.array([result.patients(run=run).reward for run in range(10)]).reshape(10, 2, -1)
    assert_close(halves.mean((0, 2)), [first, last], 0.005)


def test_concurrent_controls_hold_the_rate_under_drift():
    design = z_test(3, [300], allocation=trials.Blocks(6), joins={2: 150}, on_success="graduate")
    designs = {"concurrent": design, "all": design.replace(concurrent=False)}
    result = trials.compare(designs, {"up": lambda place: {"mean": 0.6 * place}}, runs=4000, **QUIET)
    late = result.by_arm().xs(2, level="arm").loc["up"]
    assert_measures(late.loc["concurrent"], superior=0.025, effect_bias=0.0)
    assert late.superior["all"] > 0.15
    assert set(result.patients().arm[:150]) == {0, 1}


def test_patient_measures_with_a_known_answer():
    design = trials.Design(bb.presets.bernoulli(2), [40])
    summary = simulate_trials(design, {"rate": [0.2, 0.6]}, 10_000).summary().iloc[0]
    assert_measures(summary, mean_outcome=0.4, best_arm_share=0.5, wrong_way=stats.binom.sf(22, 40, 0.5))


@pytest.mark.parametrize(
    ("scenarios", "message"),
    [
        ({"mean": [0, 1]}, "scenarios by name"),
        ({"a": {"rate": 0.3}}, "Scenario 'a'.*no variable 'rate'"),
        ({"a": {"mean": [0, 1, 2]}}, "shape"),
        ({"a": lambda place: {"mean": 0} if place else {}}, "same names"),
        ({"a": bb.presets.normal(3)}, "arms must be"),
    ],
)
def test_bad_scenarios_are_refused(scenarios, message):
    with pytest.raises(ValueError, match=message):
        z_test().simulate(scenarios, **QUIET)


@pytest.mark.long
def test_threshold_is_calibrated_on_the_worst_null_and_confirmed_on_fresh_trials():
    """Pocock's boundary for five looks at a one-sided 2.5% is 2.413. The second null has fewer false positives."""
    nulls = {"harm": {"mean": [0, -0.2]}, "equal": {"mean": 0}}
    found = z_test(looks=range(40, 201, 40)).calibrate(nulls, 0.025, runs=10_000, **QUIET)
    assert_close(stats.norm.ppf(found.value), 2.413, 0.027)
    assert found.design.rules[0].prob == found.value
    assert found.achieved == found.result.summary().false_positive["equal"]
    assert_close(found.achieved, 0.025, np.sqrt(2) * found.achieved_se)


def test_error_rate_of_a_threshold_calibrated_on_few_trials_is_from_fresh_ones():
    founds = [
        z_test().calibrate({"null": {"mean": 0}}, 0.05, runs=1000, **QUIET | {"random_seed": seed}) for seed in range(8)
    ]
    searched = [found.search.set_index("value").false_positive[found.value] for found in founds]
    assert max(searched) <= 0.05 < max(found.achieved for found in founds)
    for found in founds:
        assert_close(found.achieved, 1 - found.value, found.achieved_se)


def test_thresholds_by_look_keep_their_shape():
    """O'Brien and Fleming's boundary for two looks is 2.797, 1.977."""
    design = z_test(looks=[50, 100], rules=[trials.Superiority(lambda seen: stats.norm.cdf(1.5 / np.sqrt(seen)))])
    found = design.calibrate({"null": {"mean": 0}}, runs=20_000, **QUIET)
    assert_close(stats.norm.ppf(found.value), [2.797, 1.977], np.array([0.028, 0.02]))


@pytest.mark.parametrize("start_at", [20, 2000])
@pytest.mark.long
def test_sample_size_of_a_z_test(start_at):
    scenarios = {"null": {"mean": 0}, "small": {"mean": [0, 0.3]}, "large": {"mean": [0, 1]}}
    found = z_test(looks=[start_at]).sample_size(scenarios, 0.8, runs=5000, **QUIET)
    assert_close(found.value, 4 * (2.8016 / 0.3) ** 2, 5.5)
    assert_close(found.achieved, 0.8, np.sqrt(2) * found.achieved_se)
    assert list(found.design.looks) == [found.value]


def test_an_unreachable_power_is_refused():
    with pytest.raises(ValueError, match=r"No design reaches power 0\.8"):
        z_test(looks=[10]).sample_size({"tiny": {"mean": [0, 0.01]}}, runs=200, **QUIET)


@pytest.mark.parametrize("followed", [{}, {"followed": 12}, {"followed": [2, 5, 7]}, {"followed": [None, 5, None]}])
def test_an_event_column_overrules_the_follow_up_in_any_table(followed, tmp_path):
    model, means = survival()[0], [47 / 4, 47 / 4, 40 / 3]
    rows = pd.DataFrame({"arm": list("AAB"), "reward": [2.0, 5, 7], "event": [1, 0, 1]} | followed)
    assert trials.Design(model, [3]).analyze(rows).arms["mean"].tolist() == pytest.approx(means)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    observing, updating = bb.Bandit(model), bb.Bandit(model)
    observing.observe(tmp_path / "rows.csv")
    updating.update_batch(rows.assign(id=[updating.choose(available=[arm]).id for arm in rows.arm]))
    for bandit in (observing, updating):
        assert bandit.summary()["mean"].tolist() == pytest.approx(means)


def test_an_event_column_cannot_contradict_a_decision_s_own_follow_up():
    bandit = bb.Bandit(survival()[0])
    row = {"id": [bandit.choose({"followed": 12}).id], "reward": [5.0]}
    with pytest.raises(bb.DataError, match='has another "followed"'):
        bandit.update_batch(row | {"event": [0]})
    assert bandit.update_batch(row | {"event": [1]}) == 1


def test_an_event_column_marks_the_times_that_are_not_censored():
    design = trials.Design(survival()[0], [3], follow_up=4)
    rows = pd.DataFrame({"arm": list("AAB"), "reward": [2.0, 5, 7]})
    arms = design.analyze(rows.assign(event=[1, 0, 1])).arms
    assert (arms.events.tolist(), arms["mean"].tolist()) == ([1, 1, 0], pytest.approx([47 / 4, 47 / 4, 40 / 3]))
    with pytest.raises(bb.DataError, match="no events"):
        design.analyze(rows.assign(followed=rows.reward))


def test_many_sites_with_effects_of_their_own_keep_their_power():
    """The average of 30 site effects has about the variance of one pooled effect."""
    with start(range(2), float, site=range(30)) as (model, arm_idx, reward):
        mean = pm.Normal("mean", 0, 10, dims=("arm", "site"))[arm_idx, data("site_idx", int)]
        pm.Normal("y", mean, 1, observed=reward, dims="obs")
    design = z_test(looks=[1800]).replace(model=model, contexts={"site_idx": range(30)})
    summary = simulate_trials(design, {"mean": np.repeat([[0], [0.13]], 30, axis=1)}, 400).summary().iloc[0]
    assert_measures(summary, power=stats.norm.sf(1.96 - 0.13 / np.sqrt(4 / 1800 * 31 / 30)))


def halves(first, second):
    return trials.Scenario(
        lambda place: {"rate": first if place < 0.5 else second}, model=bb.presets.bernoulli(len(first))
    )


def test_a_verdict_is_judged_by_what_was_true_of_the_patients_behind_it():
    rules = [trials.Superiority(0.9)]
    timed = trials.Design(bb.presets.period_adjusted(2, 2), [200, 400], control=0, lag=1, rules=rules)
    summary = simulate_trials(timed, halves([0.3, 0.7], [0.3, 0.3]), 100).summary().iloc[0]
    assert (summary.false_positive, summary.power) == (0, 1)

    late = trials.Design(bb.presets.bernoulli(3), [900], control=0, joins={2: 450}, rules=rules)
    result = simulate_trials(late, halves([0.3, 0.1, 0.6], [0.3, 0.1, 0.3]), 2000)
    assert_measures(result.summary().iloc[0], false_positive=0.1)
    assert_measures(result.by_arm().iloc[2], effect_bias=0, effect_coverage=0.95)

    unopened = late.replace(looks=[200, 900], control=None)
    assert simulate_trials(unopened, {"rate": [0.1, 0.6, 0.6]}, 100).summary().false_positive.item() == 0


def test_an_effect_is_not_estimated_against_a_control_with_no_concurrent_patients():
    options = {"control": 0, "joins": {2: 300}, "on_success": "promote", "rules": [trials.Superiority()]}
    design = trials.Design(bb.presets.bernoulli(3), [200, 600], **options)
    assert np.isnan(simulate_trials(design, {"rate": [0.1, 0.7, 0.7]}, 20).by_arm().effect_bias.iloc[2])


def test_a_design_s_figures_do_not_depend_on_the_size_of_those_beside_it():
    small, scenario = z_test(allocation=trials.Adaptive(), looks=[20, 60, 100]), trials.Scenario({"mean": 0}, drift=0.8)
    both = trials.compare({"large": z_test(looks=[500]), "small": small}, {"only": scenario}, runs=200, **QUIET)
    pd.testing.assert_series_equal(
        both.summary().iloc[1], simulate_trials(small, scenario, 200).summary().iloc[0], check_names=False
    )


def test_only_equal_arms_or_the_margin_count_as_a_null():
    with_nulls = simulate_trials(z_test(), {"mean": [0, -1]}, 2000).with_nulls()
    assert_measures(with_nulls.summary().loc["null"], false_positive=0.025)
    non_inferiority = z_test(rules=[trials.Superiority(0.975, margin=-0.5)])
    assert (
        list(simulate_trials(non_inferiority, {"mean": [0.2, -0.3]}, 10).with_nulls().scenarios)[1]
        == "null, drifting up"
    )
    with pytest.raises(ValueError, match=r"every arm is 0\.5 worse"):
        simulate_trials(non_inferiority, {"mean": 0}, 10).with_nulls()
    with pytest.raises(ValueError, match="No scenario is a null"):
        non_inferiority.calibrate({"equal": {"mean": 0}}, runs=400, **QUIET)


def test_a_size_at_the_limit_of_the_search_is_refused():
    with pytest.raises(ValueError, match="too close to shrink"):
        z_test(looks=[500, 998, 1000]).sample_size({"large": {"mean": [0, 1]}}, runs=100, **QUIET)


def test_periods_follow_the_times_of_the_model_s_own_rows():
    model = bb.presets.period_adjusted(2, 4)
    pm.set_data({"arm_idx": [0, 0], "reward": [1, 0], "time_idx": [0, 1]}, model=model)
    result = simulate_trials(trials.Design(model, [10, 30]), {"level": [9, 9, -9, -9], "effect": 0}, 1)
    assert result.patients().time.tolist() == [2] * 10 + [3] * 20
    assert not result.patients().reward.any()
