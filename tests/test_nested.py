"""Hierarchies of many arms, against closed forms summed over a fine grid of the shared parameters."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import assert_close, assert_moments, data, simulate, start, table
from scipy import special, stats

import bayesband as bb

GRID = np.linspace(-4.5, 4.5, 151)
FIRST, SECOND = (axis.reshape(-1, 1) for axis in np.meshgrid(GRID, GRID))
"""Each model's two shared parameters are standard Normal."""


@pytest.fixture(autouse=True)
def from_fewer_arms(monkeypatch):
    monkeypatch.setattr("bayesband.inference.nested.hierarchy._FEWEST_ARMS", 32)


def is_nested(bandit):
    return "integrated apart" in bandit.inference.reason


def beta_rates(arms, level, size):
    """With a low level and size, most arms' priors have a spike at zero."""
    with start(range(arms)) as (model, arm_idx, reward):
        mean, weight = pm.math.sigmoid(level + pm.Normal("first")), size * pm.math.exp(pm.Normal("second"))
        rate = pm.Beta("rate", mean * weight, (1 - mean) * weight, dims="arm")
        pm.Bernoulli("y", rate[arm_idx], observed=reward, dims="obs")

    def exact(counts, totals):
        mean, weight = special.expit(level + FIRST), size * np.exp(SECOND)
        a, b = mean * weight, (1 - mean) * weight
        after = a + totals, b + counts - totals
        return special.betaln(*after) - special.betaln(a, b), *stats.beta.stats(*after)

    def draw(rng, arm):
        return rng.binomial(1, rng.beta(size * special.expit(level), size * special.expit(-level), arms)[arm])

    return model, exact, draw


def gamma_rates(arms):
    with start(range(arms)) as (model, arm_idx, reward):
        shape, rate = 3 * pm.math.exp(pm.Normal("first")), pm.math.exp(pm.Normal("second"))
        pm.Poisson("y", pm.Gamma("rate", shape, rate, dims="arm")[arm_idx], observed=reward, dims="obs")

    def exact(counts, totals):
        a, b = 3 * np.exp(FIRST), np.exp(SECOND)
        evidence = special.gammaln(a + totals) - special.gammaln(a) + a * np.log(b) - (a + totals) * np.log(b + counts)
        return evidence, (a + totals) / (b + counts), (a + totals) / (b + counts) ** 2

    return model, exact, lambda rng, arm: rng.poisson(rng.gamma(5, 0.5, arms)[arm])


def log_normal_means(arms, spread):
    """Centred, and with the arms' parameter between the shared ones. The reward is the log of the median."""
    with start(range(arms), float) as (model, arm_idx, reward):
        mean = pm.Normal("mean", 0, pm.math.exp(pm.Normal("second")), dims="arm")
        median = pm.Deterministic("expected_reward", pm.Normal("first") + mean[arm_idx], dims="obs")
        pm.LogNormal("y", median, 1, observed=reward, dims="obs")

    def exact(counts, totals):
        precision, pull = np.exp(-2 * SECOND) + counts, totals - counts * FIRST
        evidence = (pull**2 / precision - np.log(precision)) / 2 - SECOND + FIRST * totals - counts * FIRST**2 / 2
        return evidence, FIRST + pull / precision, 1 / precision

    return model, exact, lambda rng, arm: rng.lognormal(rng.normal(1, spread, arms)[arm])


CASES = {
    "common events": (lambda: beta_rates(60, -1, 20), 1500),
    "rare events": (lambda: beta_rates(150, -4, 8), 2500),
    "counts": (lambda: gamma_rates(50), 600),
    "equal arms": (lambda: log_normal_means(40, 0), 400),
    "distant arms": (lambda: log_normal_means(40, 8), 400),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("feed", ["singly", "at once"])
@pytest.mark.long
def test_the_posterior_is_the_closed_form(case, feed):
    make, count = CASES[case]
    (model, exact, draw), rng = make(), np.random.default_rng(1)
    bandit = bb.Bandit(model, random_seed=1)
    arm = rng.integers(len(bandit.arms), size=count) // rng.integers(1, 4, count)
    outcomes = draw(rng, arm)
    if feed == "singly":
        for own, outcome in zip(arm.tolist(), outcomes.tolist(), strict=True):
            bandit.update(bandit.choose(available=[own]), outcome)
    else:
        bandit.observe(table(arm, outcomes))
    totals = np.bincount(arm, np.log(outcomes) if outcomes.dtype == float else outcomes, len(bandit.arms))
    evidence, means, variances = exact(np.bincount(arm, minlength=len(totals)), totals)
    weights = special.softmax(evidence.sum(1) - (FIRST**2 + SECOND**2)[:, 0] / 2)
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))

    assert is_nested(bandit)
    assert_moments(bandit.expected_rewards(draws=40_000), mean, sd, effective=5000)
    posterior = bandit.posterior(checks=False).posterior
    for name, values in (("first", FIRST[:, 0]), ("second", SECOND[:, 0])):
        center = weights @ values
        assert_moments(posterior[name][0], center, np.sqrt(weights @ (values - center) ** 2), effective=1000)
    # Decisions rest on fewer values of the shared parameters.
    engine, query = bandit._agent.engine, bandit.schema.blank((1, 1))
    assert_moments(engine.draws(query, 20_000, bandit._reports)[0, 0], mean, sd, effective=700)
    assert_close(engine.mean(query, bandit._reports)[0, 0], mean, sd / np.sqrt(700))


def test_quantiles_follow_the_rows_and_unplayed_arms_tie():
    bandit = bb.Bandit(bb.presets.hierarchical(40), bb.BayesUCB(), random_seed=1)
    for outcome in [1, 0, 1, 1] * 20:
        bandit.update(bandit.choose(available=[0, 1, 2]), outcome)
    [[[upper]]] = bandit._agent.engine.quantiles(bandit.schema.blank((1, 1)), np.array([0.8]), bandit._reports)
    assert np.ptp(upper[3:]) == 0
    assert_close((bandit.expected_rewards(draws=20_000).values < upper).mean(0), 0.8, np.sqrt(0.16 / 400))


def test_a_shared_slope_on_a_context_agrees_with_particles():
    with start(range(32)) as (model, arm_idx, reward):
        level = pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", dims="arm")
        pm.Bernoulli("y", logit_p=level[arm_idx] + pm.Normal("slope") * data("x"), observed=reward, dims="obs")
    rng = np.random.default_rng(1)
    arm, x = rng.integers(32, size=300), rng.normal(size=300)
    rows = table(arm, rng.binomial(1, special.expit(rng.normal(size=32)[arm] + x)), x=x)
    nested, plain = bb.Bandit(model, random_seed=1), bb.Bandit(model, particles=2000, random_seed=1)
    for bandit in (nested, plain):
        bandit.observe(rows)
    assert (is_nested(nested), is_nested(plain)) == (True, False)
    draws = plain.expected_rewards({"x": 1.0}).values
    assert_moments(nested.expected_rewards({"x": 1.0}), draws.mean(0), draws.std(0), effective=1000)


@pytest.mark.parametrize(
    "log_odds",
    [
        lambda mu, tau: mu + tau * pm.StudentT("z", 2, dims="arm"),
        lambda mu, tau: mu + tau * pm.Normal("z", dims="arm") ** 2,
        lambda mu, tau: mu + tau * (pm.Normal("z", dims="arm") > 0),
        lambda mu, tau: mu + tau * pm.Normal("z", dims="arm")[::-1],
        lambda mu, tau: mu + tau * pm.Normal("z", dims="arm").cumsum(),
        lambda mu, tau: mu + tau * (z := pm.Normal("z", dims="arm")) - z.mean(),
        lambda mu, tau: mu * pm.Data("dose", np.arange(32.0), dims="arm") + tau * pm.Normal("z", dims="arm"),
    ],
)
def test_look_alikes_go_to_the_general_engine(log_odds):
    with start(range(32)) as (model, arm_idx, reward):
        each = log_odds(pm.Normal("mu"), pm.HalfNormal("tau"))
        pm.Bernoulli("y", logit_p=each[arm_idx], observed=reward, dims="obs")
    assert not is_nested(bb.Bandit(model))


def test_an_impossible_row_leaves_no_trace():
    refused, clean = (bb.Bandit(gamma_rates(40)[0], random_seed=1) for _ in range(2))
    with pytest.raises(bb.DataError, match='Row 2, column "reward": -2 is impossible'):
        refused.observe(table([0, 1, 2], [1, 3, -2]))
    pd.testing.assert_frame_equal(refused.summary(), clean.summary())


def test_a_study_is_calibrated():
    """Where the truth comes from the prior, it is as likely to fall at any rank among posterior draws."""
    horizon, last = 40, []

    class Recorder:
        def scores(self, beliefs):
            if beliefs.step == horizon:
                last.append(beliefs.draws(99)[:, 0])
            return beliefs.draw()

    study = simulate(bb.presets.hierarchical(32), Recorder(), horizon=horizon, runs=80)
    mu, tau, z = (study.truth[name].values for name in ("mu", "tau", "z"))
    below = (np.concatenate(last) < special.expit(mu[:, None] + tau[:, None] * z)[:, None]).sum(1)
    ranks = (below + np.random.default_rng(1).random(below.shape)) / 100
    # A run's arms share their luck, so runs are the independent units.
    for measure, expected in ((ranks.mean(1), 0.5), (np.abs(ranks - 0.5).mean(1), 0.25)):
        assert_close(measure.mean(), expected, stats.sem(measure))
