from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bayesband as bb

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


@contextmanager
def start(arms="ABC", outcome=int, **coords):
    """A model with the two data that every model has."""
    with pm.Model(coords={"arm": list(arms), **coords}) as model:
        yield model, data("arm_idx", int), data("reward", outcome)


def data(name, dtype=float):
    return pm.Data(name, np.zeros(0, dtype), dims="obs")


def table(arm, reward, **columns):
    return pd.DataFrame({"arm": list(arm), "reward": reward, **columns})


def counts(**arms):
    """Bernoulli rows from (successes, trials) by arm."""
    rows = [(arm, int(i < wins)) for arm, (wins, trials) in arms.items() for i in range(trials)]
    return pd.DataFrame(rows, columns=["arm", "reward"])


def logistic_model(arms="ABC"):
    """A slope for each arm on two named contexts."""
    with start(arms, feature=["age", "dose"]) as (model, arm_idx, reward):
        age, dose = data("age"), data("dose")
        slope = pm.Normal("slope", dims=("arm", "feature"))
        pm.Bernoulli("y", logit_p=slope[arm_idx, 0] * age + slope[arm_idx, 1] * dose, observed=reward, dims="obs")
    return model


def assert_close(estimate, truth, se, limit=4):
    """Within `limit` standard errors."""
    errors = np.abs((np.asarray(estimate) - truth) / se)
    assert errors.max() < limit, f"{np.asarray(estimate)} is {errors.max():.1f} se from {truth}"


def assert_moments(draws, mean, sd, effective=None):
    """The draws' mean and sd, given how many independent draws they are worth."""
    draws = np.asarray(draws)
    effective = effective or len(draws)
    kurtosis = (((draws - draws.mean(0)) / draws.std(0)) ** 4).mean(0)
    assert_close(draws.mean(0), mean, sd / np.sqrt(effective))
    assert_close(draws.std(0), sd, sd * np.sqrt((kurtosis - 1) / (4 * effective)))


def assert_shares(arms, expected):
    """`expected` gives every arm's probability of being among the independent choices `arms`."""
    assert set(arms) <= set(expected)
    for arm, p in expected.items():
        assert_close(arms.count(arm) / len(arms), p, np.sqrt(p * (1 - p) / len(arms)))


def simulate(model, policies, **options):
    return bb.simulate(model, policies, **{"random_seed": 1, "progressbar": False, "cores": 1} | options)


def assert_regret(study, policy, expected, se=0.0, limit=4):
    row = study.summary().loc[policy]
    assert_close(row.regret, expected, np.hypot(row.regret_se, se), limit)


def scores_of(bandit, context=None):
    """What the policy makes of each arm now."""
    return bandit._agent.score(bandit.schema.parse_query(context, None, 0)[None])[0, 0].copy()


def simulate_trials(design, truth, runs, seed=1):
    return design.simulate({"only": truth}, runs=runs, random_seed=seed, cores=1, progressbar=False)
