"""Decisions on given tables, and their agreement with simulated trials."""

import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import assert_close, counts, simulate_trials, start, table
from scipy import integrate, stats

import bayesband as bb
from bayesband import trials

ARMS = ["control", "A", "B"]
BETA = bb.presets.bernoulli(ARMS)


def analyze(rows, rules, looks=(300, 600), model=BETA, **options):
    return trials.Design(model, looks, rules=rules, **{"control": "control", **options}).analyze(rows)


def three(control, a, b):
    return counts(control=(control, 100), A=(a, 100), B=(b, 100))


def beats(first, second, margin=0):
    return integrate.quad(lambda x: first.pdf(x) * second.cdf(x - margin), 0, 1, points=[first.mean()])[0]


@pytest.mark.parametrize(
    ("rows", "rules", "options", "decision", "winner", "status"),
    [
        (three(30, 32, 35), [trials.Superiority()], {}, "continue", None, ["control", "open", "open"]),
        (three(30, 50, 60), [trials.Superiority()], {}, "superiority", "B", ["control", "superior", "superior"]),
        (
            three(30, 32, 60),
            [trials.Superiority()],
            {"on_success": "graduate"},
            "continue",
            None,
            ["control", "open", "superior"],
        ),
        (
            three(30, 55, 60),
            [trials.Superiority()],
            {"on_success": "promote"},
            "continue",
            None,
            ["replaced", "open", "control"],
        ),
        (
            three(30, 32, 60),
            [trials.Superiority(), trials.Inferiority()],
            {"on_success": "promote"},
            "superiority",
            "B",
            ["replaced", "inferior", "control"],
        ),
        (three(60, 30, 32), [trials.Inferiority()], {}, "superiority", "control", ["control", "inferior", "inferior"]),
        (
            three(60, 30, 60),
            [trials.Superiority()],
            {"direction": "minimize"},
            "superiority",
            "A",
            ["control", "superior", "open"],
        ),
        (
            three(30, 31, 10),
            [trials.Equivalence(margin=0.15), trials.Inferiority()],
            {},
            "equivalence",
            None,
            ["control", "equivalent", "inferior"],
        ),
        (three(30, 28, 25), [trials.Futility(margin=0.1)], {}, "futility", None, ["control", "futile", "futile"]),
        (
            three(30, 30, 10),
            [trials.Superiority(0.95, margin=-0.12)],
            {},
            "superiority",
            "A",
            ["control", "superior", "open"],
        ),
        (three(30, 50, 30), [trials.Superiority(margin=0.1)], {}, "continue", None, ["control", "open", "open"]),
        (three(30, 50, 30), [trials.Superiority([0.9999, 0.9])], {}, "continue", None, ["control", "open", "open"]),
        (three(30, 90, 30), [trials.Superiority([None, 0.9])], {}, "continue", None, ["control", "open", "open"]),
        (three(30, 32, 35), [trials.Superiority()], {"looks": [300]}, "max", None, ["control", "open", "open"]),
        (three(10, 50, 52), [trials.Inferiority()], {"control": None}, "continue", None, ["inferior", "open", "open"]),
        (
            three(10, 20, 52),
            [trials.Inferiority()],
            {"control": None},
            "superiority",
            "B",
            ["inferior", "inferior", "superior"],
        ),
        (
            three(30, 31, 32),
            [trials.Equivalence(margin=0.2)],
            {"control": None},
            "equivalence",
            None,
            ["equivalent"] * 3,
        ),
        (three(10, 31, 32), [trials.Futility(margin=0.15)], {"control": None}, "futility", None, ["futile"] * 3),
    ],
)
def test_decisions(rows, rules, options, decision, winner, status):
    analysis = analyze(rows, rules, **options)
    assert (analysis.decision, analysis.winner, analysis.arms.status.tolist()) == (decision, winner, status)
    goes_on = analysis.arms.status.isin(["control", "open"]) & (decision == "continue")
    np.testing.assert_allclose(analysis.allocation, goes_on / max(1, goes_on.sum()))


def test_reasons_give_each_probability_and_its_threshold():
    rules = [
        trials.Superiority(0.9) & trials.Superiority(0.5, margin=0.1),
        trials.Futility(0.8, margin=0.05, binding=False),
    ]
    reasons = analyze(three(30, 40, 28), rules).reasons
    control, a, b = stats.beta(31, 71), stats.beta(41, 61), stats.beta(29, 73)
    number, told = r"(?<= is )[.0-9]+(?=,)", [reasons[1], reasons[-1]]
    assert [re.sub(number, "x", reason) for reason in told] == [
        "A: P(better than control) is x, over 0.9 and "
        "P(better than control by 0.1) is x, not over 0.5: no superiority.",
        "B: P(not better than control by 0.05) is x, over 0.8: futility (not binding).",
    ]
    expected = [beats(a, control), beats(a, control, 0.1), 1 - beats(b, control, 0.05)]
    assert list(map(float, re.findall(number, " ".join(told)))) == pytest.approx(expected, abs=1.5e-4)


def measured(function, rows, inference="auto", **options):
    seen = []
    rule = trials.Custom("futility", lambda look: seen.append(function(look)) or np.zeros(1))
    analyze(rows, [rule, *options.pop("rules", [])], inference=inference, **options)
    return seen[0]


@pytest.mark.parametrize(("inference", "effective"), [("auto", 10**7), ("particles", 20_000)])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("control", ["control", None])
def test_a_look_gives_the_posterior_s_probabilities(inference, effective, sign, control):
    x = sign * np.random.default_rng(0).beta([31, 38, 28], [71, 64, 74], (4 * 10**6, 3))
    others = np.array([np.delete(x, arm, axis=1).max(1) for arm in range(3)]).T
    gaps = x - (x[:, :1] if control else others)
    within = np.abs(gaps) < 0.1 if control else np.tile(np.ptp(x, axis=1)[:, None] < 0.1, 3)
    expected = np.array([(x > others).mean(0), (gaps > 0.03).mean(0), (gaps > -0.03).mean(0), within.mean(0)])
    found = measured(
        lambda look: np.vstack(
            [look.prob_best(), look.prob_better(0.03), look.prob_better(-0.03), look.prob_equivalent(0.1)]
        ),
        three(30, 37, 27),
        inference,
        control=control,
        direction="maximize" if sign > 0 else "minimize",
    )
    compared = slice(1 if control else 0, None)
    assert_close(found[:, compared], expected[:, compared], 0.5 * np.sqrt(1 / effective + 1 / len(x)))


def test_a_custom_rule_can_read_the_model_s_variables():
    def too_high(look):
        return (look.parameters()["rate"] > 0.4).mean(1)

    analysis = analyze(three(30, 33, 55), [trials.Custom("inferiority", too_high, 0.95)])
    assert analysis.arms.status.tolist() == ["control", "open", "inferior"]
    assert "B: too_high(look) is" in analysis.reasons[-1]


def test_predictive_probability_is_the_beta_binomial_sum():
    rows, model = counts(control=(3, 10), A=(5, 10)), bb.presets.bernoulli(ARMS[:2], alpha=[6, 1], beta=[14, 1])
    expected = sum(
        stats.betabinom.pmf(i, 12, 9, 21) * stats.betabinom.pmf(j, 12, 6, 6)
        for i, j in np.ndindex(13, 13)
        if beats(stats.beta(6 + j, 18 - j), stats.beta(9 + i, 33 - i)) > 0.9
    )
    found = measured(lambda look: look.prob_success(0.9), rows, model=model, looks=[20, 44])
    assert_close(found[0, 1], expected, 0.5 / np.sqrt(20_000))
    for prob, decision in [(expected - 0.03, "continue"), (expected + 0.03, "futility")]:
        assert analyze(rows, [trials.Superiority(0.9), trials.Predictive(prob)], [20, 44], model).decision == decision


def test_predictive_probability_of_a_gaussian_model():
    with start(ARMS[:2], float) as (model, arm_idx, reward):
        pm.Normal("y", pm.Normal("level", 0, 100) + pm.Normal("gain", 0, 100) * arm_idx, 1, observed=reward, dims="obs")
    rows = table(ARMS[:2] * 50, [0, 0.25] * 50)
    now, final = np.sqrt(2 / 50), np.sqrt(2 / 150)
    expected = stats.norm.sf(1.96 * final, 0.25, np.sqrt(now**2 - final**2))
    found = measured(lambda look: look.prob_success(0.975), rows, model=model, looks=[100, 300])
    assert_close(found[0, 1], expected, 0.002)


REPLAYED = {
    "promotion": {"on_success": "promote", "allocation": trials.Adaptive(floor=0.15, control="sqrt"), "lag": 20},
    "graduation": {"on_success": "graduate", "allocation": trials.Blocks()},
    "no control": {"control": None, "allocation": trials.Adaptive(0.5, floor=0.15)},
    "a late arm": {"joins": {"C": 130}, "on_success": "graduate", "lag": 50},
}


@pytest.mark.parametrize("options", REPLAYED.values(), ids=REPLAYED)
def test_analysis_of_a_simulated_trial_ends_as_the_simulation_did(options):
    rules = [
        trials.Inferiority(0.03),
        trials.Superiority(0.97),
        trials.Equivalence(margin=0.12),
        trials.Futility(0.95, margin=0.05),
    ]
    model = bb.presets.bernoulli([*ARMS, "C"])
    design = trials.Design(model, range(100, 701, 100), rules=rules, **{"control": "control", **options})
    for seed in range(3):
        result = simulate_trials(design, None if seed else {"rate": [0.3, 0.25, 0.42, 0.45]}, 10, seed)
        for trial in result.trials.itertuples():
            patients = result.patients(run=trial.run)
            analysis = design.analyze(patients, look=trial.look)
            assert (analysis.decision, analysis.winner, analysis.arms.n.sum()) == (trial.outcome, trial.winner, trial.n)
            if trial.look > 100 and not design.lag:
                before = design.analyze(patients[: trial.look - 100])
                assert before.decision == "continue"
                assert before.allocation[patients.arm[trial.look - 100 :].unique()].all()


def in_order(*stages):
    return pd.concat([stage.sample(frac=1, random_state=0) for stage in stages], ignore_index=True)


def test_an_arm_that_closed_stays_closed_and_one_that_was_spared_stays_open():
    design = trials.Design(
        BETA, [300, 500, 900], control="control", rules=[trials.Futility(0.95, margin=0.1, binding=False)]
    )
    rows = in_order(three(30, 25, 26), counts(control=(5, 100), B=(50, 100)))
    analysis = design.analyze(rows)
    assert analysis.allocation.tolist() == [0.5, 0, 0.5]
    assert analysis.reasons[0] == "A closed at the look at 300: futile."
    assert design.analyze(rows, active=["A", "B"]).allocation["A"] == pytest.approx(1 / 3)


def test_a_table_sorted_by_arm_is_analysed_whole():
    rows = counts(control=(60, 200), A=(50, 200), B=(70, 200))
    analysis = analyze(rows, [trials.Inferiority(0.05), trials.Superiority(0.9)], [200, 400, 600])
    assert (analysis.decision, analysis.look, analysis.arms.status.tolist()) == (
        "max",
        600,
        ["control", "open", "open"],
    )


def test_no_rule_applies_before_the_first_look():
    analysis = analyze(three(0, 100, 50), [trials.Superiority()], [400, 800])
    assert (analysis.decision, analysis.look) == ("continue", None)


def test_patients_without_an_outcome_count_only_as_randomised():
    rows = pd.concat([three(30, 40, 50), table(ARMS * 10, np.nan)], ignore_index=True)
    analysis = analyze(rows, [], [300, 320, 600], lag=30)
    assert (analysis.look, analysis.arms.n.tolist(), analysis.arms.outcomes.tolist()) == (300, [110] * 3, [100] * 3)
    assert analysis.arms["mean"]["B"] == pytest.approx(51 / 102)


@pytest.mark.parametrize("concurrent", [True, False])
def test_a_late_arm_is_compared_with_concurrent_controls(concurrent):
    rows = in_order(counts(control=(10, 100), A=(10, 100)), counts(control=(20, 40), A=(20, 40), B=(22, 40)))
    arms = analyze(rows, [], [320, 600], joins={"B": 200}, concurrent=concurrent).arms
    control = stats.beta(21, 21) if concurrent else stats.beta(31, 111)
    assert arms.prob_better[["A", "B"]].tolist() == pytest.approx([0.5, beats(stats.beta(23, 19), control)], abs=2e-4)
    assert arms.effect["B"] == pytest.approx(23 / 42 - control.mean())


def test_rewards_are_averaged_over_the_patients_or_a_stated_population():
    with start(ARMS[:2], float) as (model, arm_idx, reward):
        age = pm.Data("age", np.zeros(0), dims="obs")
        pm.Normal("y", pm.Normal("slope", 0, 10, dims="arm")[arm_idx] * age**2, 0.01, observed=reward, dims="obs")
    ages = np.random.default_rng(0).uniform(0, 2, 400)
    rows = table(ARMS[:2] * 200, np.tile([1, 3], 200) * ages**2, age=ages)
    assert analyze(rows, [], model=model).arms.effect["A"] == pytest.approx(2 * (ages**2).mean(), abs=1e-3)
    assert analyze(rows, [], model=model, population={"age": 3}).arms.effect["A"] == pytest.approx(18, abs=1e-3)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (table("AD", [1, 0]), "Row 1.*'D' is not one of"),
        (table("AAA", [1, None, 2]), "Row 2.*impossible"),
        (table("AB", [1, 0]), "Row 1 is on 'B', which joins after 100"),
        (pd.DataFrame({"arm": ["A"]}), "no column 'reward'"),
        (table("A", [None]), "no outcome"),
    ],
)
def test_bad_tables_are_refused(rows, message):
    with pytest.raises(bb.DataError, match=message):
        analyze(rows, [], joins={"B": 100})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": [trials.Inferiority(1 / 3)]}, "under 1/3"),
        ({"looks": [200, 200]}, "must increase"),
        ({"looks": [200, 100]}, "must increase"),
        ({"looks": []}, "whole number"),
        ({"looks": [0.5, 1]}, "whole number"),
        ({"looks": [10**9]}, "1,000,000"),
        ({"control": "placebo"}, "'placebo', is not one of the arms 'control', 'A', 'B'"),
        ({"rules": [trials.Superiority(99)]}, "between 0 and 1"),
        ({"rules": [trials.Superiority([0.99] * 3)]}, "3 values, but there are 2 looks"),
        ({"rules": [trials.Equivalence(margin=0)]}, "margin above 0"),
        ({"rules": [trials.Futility()], "control": None}, "margin above 0"),
        ({"rules": [trials.Predictive()]}, "one Superiority rule"),
        ({"rules": [trials.Custom("stop", len)]}, "Custom takes"),
        ({"on_success": "promote", "control": None}, "needs a control"),
        ({"joins": {"control": 50}}, "with its control"),
        ({"joins": {"A": 200}}, "from 0 to 199"),
        ({"periods": [100, 200]}, "time_idx"),
        ({"follow_up": 12}, "censored"),
        ({"lag": -1}, "lag"),
    ],
)
def test_bad_designs_are_refused_when_built(options, message):
    with pytest.raises(ValueError, match=message):
        trials.Design(BETA, **{"looks": [100, 200], "control": "control", **options})


def test_an_arm_stays_closed_between_looks():
    rows = in_order(counts(control=(25, 50), A=(12, 50), B=(25, 50)), counts(control=(12, 50), B=(15, 50)))
    assert analyze(rows, [trials.Inferiority()], [150, 300]).allocation.tolist() == [0.5, 0, 0.5]


@pytest.mark.parametrize(("missing", "lag"), [(1, 20), (150, 0)])
def test_missing_outcomes_at_the_end_do_not_choose_the_look(missing, lag):
    rows = in_order(three(30, 40, 50)).astype({"reward": float})
    rows.loc[300 - missing :, "reward"] = np.nan
    design = trials.Design(BETA, [150, 300], lag=lag)
    with pytest.raises(bb.DataError, match=r"pending this is the look at 150; if lost, the one at 300"):
        design.analyze(rows)
    assert design.analyze(rows, look=300).decision == "max"


def test_predictive_probability_counts_only_the_patients_still_to_come():
    rows, model = counts(control=(60, 195), A=(72, 195)), bb.presets.bernoulli(ARMS[:2])
    assert measured(lambda look: look.prob_success(0.975), rows, model=model, looks=[200, 400])[0, 1] < 0.01


def test_periods_are_not_read_from_a_table_sorted_by_arm():
    with pytest.raises(bb.DataError, match="sorted by arm"):
        analyze(three(30, 40, 50), [], model=bb.presets.period_adjusted(ARMS, 2))


def test_one_arm_against_a_known_rate():
    model = bb.presets.bernoulli(ARMS[:2], alpha=[3e8, 1], beta=[7e8, 1])
    analysis = analyze(counts(A=(17, 40)), [], [40, 80], model, allocation=trials.Fixed([1e-9, 1]))
    assert analysis.arms.prob_better["A"] == pytest.approx(stats.beta.sf(0.3, 18, 24), abs=1e-4)
    assert analysis.allocation["A"] == pytest.approx(1)
