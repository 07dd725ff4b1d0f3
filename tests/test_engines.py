"""One contract for every engine."""

import numpy as np
import pymc as pm
import pytest
from helpers import assert_moments, start, table
from scipy import stats

import bayesband as bb

ENGINES = pytest.mark.parametrize("inference", ["conjugate", "gaussian", "particles", "nuts", "advi"])
ROWS = table("AAABBA" * 10, np.tile([1.0, 2, 3, -1, 0, 2], 10))


def normal():
    return bb.presets.normal(list("ABC"))


@ENGINES
@pytest.mark.parametrize("feed", ["at once", "singly", "shuffled", "as decisions"])
def test_closed_form_however_the_rows_arrive(inference, feed):
    bandit = bb.Bandit(normal(), inference=inference, random_seed=1)
    if feed == "as decisions":
        decisions = [bandit.choose(available=[arm]) for arm in ROWS.arm]
        for decision in reversed(decisions):
            bandit.update(decision, ROWS.reward[decision.id])
    else:
        rows = ROWS.sample(frac=1, random_state=1) if feed == "shuffled" else ROWS
        size = {"at once": len(rows), "singly": 1, "shuffled": 7}[feed]
        for first in range(0, len(rows), size):
            bandit.observe(rows.iloc[first : first + size])
    assert bandit.inference.name == inference
    effective = None if bandit.inference.exact else 1500
    assert_moments(bandit.expected_rewards(), [80 / 41, -10 / 21, 0], np.array([41, 21, 1]) ** -0.5, effective)


def counted():
    with start() as (model, arm_idx, reward):
        log_rate = pm.MvNormal("log_rate", np.ones(3), 0.1 + 0.2 * np.eye(3), dims="arm")
        pm.Poisson("y", pm.math.exp(log_rate)[arm_idx], observed=reward, dims="obs")
    return model


def robust():
    with start() as (model, arm_idx, reward):
        rate = pm.Mixture("rate", [0.6, 0.4], [pm.Gamma.dist(30, 10), pm.Gamma.dist(1, 0.3)], dims="arm")
        pm.Poisson("y", rate[arm_idx], observed=reward, dims="obs")
    return model


@pytest.mark.parametrize(
    ("inference", "model", "runs"),
    [
        ("conjugate", robust, 3000),
        ("gaussian", counted, 3000),
        ("particles", counted, 600),
        ("nuts", counted, 80),
        ("advi", counted, 40),
    ],
)
@pytest.mark.long
def test_calibration_on_rows_that_the_bandit_chose(inference, model, runs):
    """Where the truth comes from the prior, it is as likely to fall at any rank among posterior draws."""
    horizon, last = 15, []

    class Recorder:
        def scores(self, beliefs):
            if beliefs.step == horizon:
                last.append(np.array([beliefs.draw()[:, 0] for _ in range(99)]))
            return beliefs.draw()

    options = {"horizon": horizon, "runs": runs, "inference": inference, "cores": 1, "progressbar": False}
    study = bb.simulate(model(), Recorder(), random_seed=1, **options)
    truth = study.truth["rate"].values if "rate" in study.truth else np.exp(study.truth["log_rate"].values)
    below = (np.concatenate(last, axis=1) < truth).sum(0)
    ranks = (below + np.random.default_rng(1).random(below.shape)) / 100
    for arm in range(3):
        assert stats.kstest(ranks[:, arm], "uniform").pvalue > 1e-3
        assert stats.kstest(2 * np.abs(ranks[:, arm] - 0.5), "uniform").pvalue > 1e-3


@ENGINES
def test_an_added_arm_starts_from_its_prior_and_the_others_carry_on(inference):
    bandit = bb.Bandit(normal(), inference=inference, random_seed=1)
    bandit.observe(ROWS)
    pending = bandit.choose(available=["C"])
    bandit.add_arm("D")
    bandit.update(pending, 3)
    assert (bandit.arms, bandit.choose(available=["D"]).id) == (tuple("ABCD"), 61)
    assert_moments(bandit.expected_rewards(), [80 / 41, -10 / 21, 1.5, 0], np.array([41, 21, 2, 1]) ** -0.5, 1500)


@pytest.mark.parametrize("inference", ["gaussian", "particles", "nuts", "advi"])
def test_an_impossible_row_is_refused(inference):
    bandit = bb.Bandit(counted(), inference=inference, random_seed=1)
    with pytest.raises(bb.DataError, match='Row 1, column "reward": -2 is impossible'):
        bandit.observe(table("ABC", [1, -2, 3]))
    assert bandit.diagnose()["rows"] == 0


def test_nuts_and_advi_report_arviz_diagnostics():
    nuts, advi = (bb.Bandit(counted(), inference=name, random_seed=1) for name in ("nuts", "advi"))
    for bandit in (nuts, advi):
        bandit.observe(table("ABC" * 30, [2, 3, 5] * 30))
    assert nuts.diagnose()[["fits", "divergences"]].tolist() == [1, 0]
    assert 0.99 < nuts.diagnose()["r_hat"] < 1.02
    assert nuts.diagnose()["ess_bulk"] > 500
    assert advi.diagnose()["pareto_k"] < 0.7
