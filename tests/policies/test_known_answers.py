"""Figures from independent implementations, and the growth of regret that theory gives."""

import numpy as np
import pytest
from helpers import assert_close, assert_regret, simulate

import bayesband as bb
from bayesband.policies.calibration import beta_index


@pytest.mark.parametrize(
    ("preset", "policy", "regret", "se"),
    [
        ("bernoulli", bb.UCB1(), 130.72, 0.31),
        ("bernoulli", bb.UCBTuned(), 35.95, 0.17),
        ("bernoulli", bb.OptimisticGittins(), 17.39, 0.27),
        ("bernoulli", bb.OptimisticGittins(1000, front_loaded=False), 15.1, 0.3),
        ("bernoulli", bb.OptimisticGittins(1000), 15.1, 0.3),
        ("normal", bb.OptimisticGittins(), 52.76, 0.96),
    ],
    ids=repr,
)
def test_bayesian_regret(preset, policy, regret, se):
    study = simulate(getattr(bb.presets, preset)(10), {"it": policy}, horizon=1000, runs=4000)
    assert_regret(study, "it", regret, se, limit=3)


@pytest.mark.parametrize(("horizon", "value"), [(10, 6.021786), (60, 38.562343), (100, 64.918421), (200, 131.094081)])
def test_the_bayes_optimal_value(horizon, value):
    """From the repositories mskyt88/info-relax-sampling and PeterJacko/BinaryBandit."""
    assert bb.BayesOptimal(horizon).expected_successes() == pytest.approx(value, abs=1e-6)


def test_the_bayes_optimal_policy_earns_its_value():
    alpha, beta = np.array([1, 4, 0.3]), np.array([2, 5, 0.9])
    model = bb.presets.bernoulli(3, alpha=alpha, beta=beta)
    study = simulate(model, [bb.BayesOptimal(12), bb.ProbabilityOfImprovement()], horizon=12, runs=40_000)
    earned = 12 * study.truth["rate"].max("arm") - study.regret.sel(policy="BayesOptimal", step=12)
    assert_close(earned.mean(), bb.BayesOptimal(12).expected_successes(alpha, beta), earned.std() / 200)
    rival = study.summary().iloc[1]
    assert rival.difference > 4 * rival.difference_se


def test_tree_search_finds_what_its_guide_misses():
    """With four rounds left, the guide overrates a vague arm that is likely to be worse."""
    model = bb.presets.bernoulli(2, alpha=[0.56, 4.48], beta=[1.09, 4.2])
    firsts = [
        [decision.arm for decision in bb.Bandit(model, policy, random_seed=1).choose_batch(200)]
        for policy in (bb.BayesOptimal(4), bb.TreeSearch(4, simulations=3000), bb.TreeSearch(4, simulations=1))
    ]
    assert firsts[0] == [1] * 200
    assert np.mean(firsts[2]) < 0.05
    assert np.mean(firsts[1]) > 0.94 - 4 * np.sqrt(0.94 * 0.06 / 200)


@pytest.mark.parametrize(
    ("discount", "indices"), [(0.9, [0.7029, 0.8001, 0.5001, 0.6010]), (0.99, [0.8699, 0.9102, 0.7005, 0.7308])]
)
def test_bernoulli_gittins_indices(discount, indices):
    alpha, beta = np.array([[1.0, 2, 1, 3], [1, 1, 2, 3]])
    np.testing.assert_allclose(bb.Gittins(discount).beta_index(alpha, beta), indices, atol=6e-5)
    np.testing.assert_allclose(beta_index(alpha, beta, discount), indices, atol=3e-4)


@pytest.mark.parametrize(
    ("discount", "indices"), [(0.95, [0.9957, 0.6343, 0.3281, 0.1899]), (0.99, [1.5758, 1.0415, 0.5747, 0.3529])]
)
def test_normal_gittins_indices(discount, indices):
    sd = np.array([1, 2, 5, 10]) ** -0.5
    np.testing.assert_allclose(bb.Gittins(discount).normal_index(0, sd), indices, atol=1e-4)
    np.testing.assert_allclose(
        bb.Gittins(discount).normal_index(7, 3 * sd, noise=3), 7 + 3 * np.array(indices), atol=3e-4
    )


def test_worst_case_regret_grows_as_theory_says():
    """Logarithmic factors add up to 0.07 to an exponent at these horizons."""
    horizons, worst = [500, 8000], []
    for horizon in horizons:
        policies = [bb.ExploreThenCommit(horizon), bb.EpsilonGreedy(), bb.UCB1(), bb.ThompsonSampling()]
        truths = [bb.environments.Hard(min(1, scale / horizon**0.5)) for scale in (3, 6, 12, np.inf)]
        studies = [simulate(bb.presets.bernoulli(2), policies, truth=t, horizon=horizon, runs=150) for t in truths]
        worst.append(np.max([study.summary().regret for study in studies], axis=0))
    exponents = np.log(worst[1] / worst[0]) / np.log(horizons[1] / horizons[0])
    np.testing.assert_allclose(exponents, [0.71, 0.71, 0.55, 0.5], atol=0.07)


def test_an_adversary_forces_linear_regret_on_ucb1_but_not_on_exp3():
    study = simulate(
        bb.presets.bernoulli(3), [bb.UCB1(), bb.Exp3()], truth=bb.environments.Adversary(), horizon=3000, runs=50
    )
    assert "best fixed arm in hindsight" in repr(study)
    regret = study.regret.mean("run").sel(step=[750, 3000])
    np.testing.assert_allclose(regret.sel(policy="UCB1") / regret.step, 2 / 3, atol=0.03)
    assert (regret.sel(policy="Exp3") < 2.63 * np.sqrt(3 * np.log(3) * regret.step)).all()
