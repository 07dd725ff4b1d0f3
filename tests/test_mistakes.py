"""A newcomer's mistakes, each with the part of its message that says what to do. test_contract.py has more models."""

import re
import warnings

import numpy as np
import pymc as pm
import pytest
from helpers import data, simulate, start

import bayesband as bb
from bayesband import trials

ABC, SPACE = bb.presets.bernoulli(list("ABC")), {"x": bb.Float(0, 1)}
PATIENTS = bb.presets.logistic(list("AB"), ["age", "dose"])


def built(declare, outcome=int):
    with start(outcome=outcome) as (model, arm_idx, reward):
        declare(arm_idx, {"observed": reward, "dims": "obs"})
    return bb.Bandit(model, random_seed=1)


def rates(**options):
    return pm.Beta("rate", **{"alpha": 1, "beta": 1, "dims": "arm"} | options)


def means(*arguments):
    return pm.Normal("mean", *arguments, dims="arm")


def update(how, bandit=None):
    bandit = bandit or bb.Bandit(ABC, random_seed=1)
    bandit.update(*how(bandit))


def update_by_arm_number():
    bandit = bb.Bandit(bb.presets.bernoulli(1))
    for outcome in (1, 0):
        bandit.update(bandit.choose().arm, outcome)


def design(looks=(50, 100), **options):
    return trials.Design(ABC, looks, **options)


def calibrated(null):
    with start(outcome=float) as (model, arm_idx, reward):
        pm.Normal("y", pm.Normal("base") + pm.Normal("effect") * arm_idx, observed=reward, dims="obs")
    draft = trials.Design(model, [60], control="A", rules=[trials.Superiority(0.9)])
    return draft.calibrate({"null": null}, 0.1, runs=1000, random_seed=1, progressbar=False).value


def minimize(function, space=SPACE, **options):
    bb.minimize(function, space, budget=3, progressbar=False, **options)


MISTAKES = {
    # Models
    'Start it with pm.Model(coords={"arm"': lambda: bb.Bandit(pm.Model(coords={"arms": ["A", "B"]})),
    'Add arm_idx = pm.Data("arm_idx"': lambda: bb.Bandit(pm.Model(coords={"arm": ["A", "B"]})),
    "a likelihood with observed=reward": lambda: built(lambda a, rows: pm.Bernoulli("y", rates()[a], dims="obs")),
    "Index by arm, as in rate[arm_idx]": lambda: built(lambda a, rows: pm.Bernoulli("y", rates(), **rows)),
    "Give one value for each, or one for all": lambda: built(
        lambda a, rows: pm.Bernoulli("y", rates(alpha=[1, 2])[a], **rows)
    ),
    "2 values for its 3 entries": lambda: built(lambda a, rows: pm.Bernoulli("y", logit_p=means([1, 2])[a], **rows)),
    "Give it a wide, proper prior": lambda: built(
        lambda a, rows: pm.Normal("y", pm.Flat("mean", dims="arm")[a], **rows)
    ),
    "centre and scale with fixed numbers": lambda: built(
        lambda a, rows: pm.Normal("y", means()[a] * ((x := data("x")) - x.mean()), **rows)
    ),
    "Fractions need data such as np.zeros(0)": lambda: update(
        lambda b: (b.choose(), 0.3), built(lambda a, rows: pm.Normal("y", means()[a], **rows))
    ),
    "bb.presets has ready-made ones": lambda: bb.Bandit(["A", "B"]),
    # Bandits
    "an object such as bb.ThompsonSampling(), not 'thompson'": lambda: bb.Bandit(ABC, "thompson"),
    'must be "maximize" or "minimize"': lambda: bb.Bandit(ABC, direction="max"),
    "Give the decision that you were handed": lambda: update(lambda b: (b.choose().arm, 1)),
    "never an arm": update_by_arm_number,
    "use update_batch": lambda: update(lambda b: (b.choose_batch(2), [1, 0])),
    "It takes 'reward'": lambda: update(lambda b: (b.choose(), {"click": 1})),
    "For several decisions, use choose_batch": lambda: bb.Bandit(ABC).choose(3),
    "pass available=": lambda: bb.Bandit(ABC).choose(["A", "B"]),
    'Pass {"x": ...}': lambda: bb.Bandit(PATIENTS).choose(),
    'by data name, as in {"x": ...}': lambda: bb.Bandit(PATIENTS).choose(np.ones(2)),
    "It takes 'x' (with the entries 'age', 'dose')": lambda: bb.Bandit(PATIENTS).choose({"age": 61, "dose": 1}),
    "a row for each play, with the columns 'arm', 'reward'": lambda: bb.Bandit(ABC).observe({"A": [1], "B": [0]}),
    # Studies
    'values by name such as {"rate": ...}': lambda: simulate(ABC, None, truth=[0.1, 0.2, 0.3]),
    "Pass a table to resample as contexts=": lambda: simulate(PATIENTS, None),
    "Give it bounds=(low, high)": lambda: simulate(bb.presets.poisson(3), bb.UCB1()),
    # Trials
    "running totals of patients, so they must increase": lambda: design([100, 100, 100]),
    "not a significance level": lambda: design(control="A", rules=[trials.Superiority(0.025)]),
    'Give scenarios by name, such as {"null"': lambda: design().simulate({"rate": [0.1, 0.2, 0.3]}),
    "Give a margin as margin=": lambda: design(control="A", rules=[trials.Futility(0.03)]),
    "10 percentage points are 0.1": lambda: design(control="A", rules=[trials.Superiority(0.975, margin=-10)]),
    "'runs', 'random_seed'": lambda: design().simulate({"null": {"rate": 0.1}}, seed=1),
    "Use 'nulls', 'false_positive'": lambda: design().calibrate({"null": {"rate": 0.1}}, alpha=0.05),
    "each trial draws 'effect', and in some an arm is truly better. Give those values too": lambda: calibrated(
        {"base": 0}
    ),
    # Optimisation
    "a bb.Float, bb.Int or bb.Choice": lambda: bb.Optimizer({"x": (0, 1)}),
    "The function comes first": lambda: minimize(SPACE, abs),
    "take the inputs as keywords, as in def f(x)": lambda: minimize(lambda params: params["x"]),
    "value was None": lambda: minimize(lambda x: None),
    "call bb.minimize or bb.maximize": lambda: minimize(lambda x: x, direction="maximize"),
    "use observe(params, value)": lambda: bb.Optimizer(SPACE).tell({"x": 0.5}, 1),
}
SLIPS = {
    "Pass it as logit_p=": lambda a, rows: pm.Bernoulli("y", means()[a] + pm.Normal("slope") * data("x"), **rows),
    'mean of "y" is out of range': lambda a, rows: pm.Poisson("y", means()[a], **rows),
    "such as pm.Gamma or pm.HalfNormal": lambda a, rows: pm.Normal("y", means()[a], pm.Normal("sigma"), **rows),
    'name it "expected_reward"': lambda a, rows: pm.Bernoulli(
        "y", pm.Deterministic("expected_rewards", rates()[a]), **rows
    ),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_a_mistake_is_refused_with_advice(advice):
    with pytest.raises((ValueError, TypeError), match=re.escape(advice)):
        MISTAKES[advice]()


@pytest.mark.parametrize("advice", SLIPS)
def test_a_valid_model_that_looks_wrong_gets_a_warning_at_the_user_s_line(advice):
    with pytest.warns(UserWarning, match=re.escape(advice)) as caught:
        built(SLIPS[advice])
    assert [warning.filename for warning in caught] == [__file__]


def test_what_only_resembles_a_mistake_passes_quietly():
    with warnings.catch_warnings(action="error", category=UserWarning):
        built(lambda a, rows: pm.Bernoulli("y", means(0.3, 0.1)[a], **rows))
        built(lambda a, rows: pm.Bernoulli("y", pm.Deterministic("expected_rewards", rates())[a], **rows))
        design(control="A", rules=[trials.Superiority(0.9) & trials.Superiority(0.05)])
        design(control="A", rules=[trials.Futility(0.9, margin=0.5)])
        normal_summary(mu=100, sigma=20, noise=15)


def test_a_null_may_leave_a_nuisance_to_its_prior():
    # The control's two rivals share one effect, so a level of 0.1 needs a threshold near 0.9.
    assert calibrated({"effect": 0}) == pytest.approx(0.9, abs=3 * np.sqrt(0.1 * 0.9 / 1000))


def normal_summary(**priors):
    bandit = bb.Bandit(bb.presets.normal(2, **priors))
    bandit.observe({"arm": [0, 1] * 10, "reward": np.random.default_rng(1).normal(100, 15, 20)})
    return bandit.summary()


@pytest.mark.parametrize("priors", [{}, {"mu": 100, "sigma": 20}])
def test_outcomes_on_another_scale_than_the_model_s_get_a_warning(priors):
    with pytest.warns(UserWarning, match="in the data's units") as caught:
        normal_summary(**priors)
    assert [warning.filename for warning in caught] == [__file__]
