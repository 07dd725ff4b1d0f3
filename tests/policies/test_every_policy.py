"""What all policies must do alike."""

import copy

import numpy as np
import pymc as pm
import pytest
from helpers import assert_close, assert_shares, counts, simulate, start, table

import bayesband as bb

THOMPSON = bb.ThompsonSampling()
FREQUENTIST = [
    *(bb.ExploreThenCommit(400), bb.EpsilonGreedy(), bb.UCB1(), bb.UCBTuned(), bb.KLUCB(), bb.LinUCB()),
    *(bb.Exp3(), bb.Exp3R(400), bb.Exp4(np.eye(3)), bb.SuccessiveElimination(), bb.ChangeDetecting(bb.UCB1())),
]
BAYESIAN = [
    *(bb.ProbabilityOfImprovement(), bb.ExpectedImprovement(), bb.InformationDirected(100), bb.TopTwoThompson(0.8)),
    *(bb.Gittins(0.9), bb.OptimisticGittins(), bb.OptimisticGittins(400), bb.TreeSearch(400, 60, 10)),
    *(bb.Discounted(THOMPSON), bb.SlidingWindow(THOMPSON, 200), bb.Restarting(THOMPSON, 250)),
]
EVERY = pytest.mark.parametrize("policy", [*FREQUENTIST, *BAYESIAN, bb.BayesOptimal(25)], ids=repr)


def bandit_for(policy, model=None, **options):
    return bb.Bandit(model or bb.presets.bernoulli(list("ABC")), policy, random_seed=1, **options)


def play(bandit, steps, rates=(0.1, 0.9, 0.3), **query):
    rng, arms = np.random.default_rng(0), []
    for _ in range(steps):
        decision = bandit.choose(**query)
        bandit.update(decision, rng.random() < rates["ABC".index(decision.arm)])
        arms.append(decision.arm)
    return arms


@EVERY
@pytest.mark.parametrize("prior", [1, 0.001])
@pytest.mark.long
def test_equal_arms_are_chosen_equally(policy, prior):
    model = bb.presets.bernoulli(list("ABC"), alpha=prior, beta=prior)
    one_by_one, together = bandit_for(policy, model), bandit_for(policy, model)
    assert_shares([one_by_one.choose().arm for _ in range(3000)], dict.fromkeys("ABC", 1 / 3))
    assert_shares([decision.arm for decision in together.choose_batch(3000)], dict.fromkeys("ABC", 1 / 3))


@EVERY
@pytest.mark.parametrize(("direction", "best"), [("maximize", "B"), ("minimize", "A")])
def test_the_best_arm_is_played_most_live_and_in_a_study(policy, direction, best):
    rates = [0.05, 0.95, 0.5]
    assert play(bandit_for(policy, direction=direction), 400, rates)[200:].count(best) > 90
    model = bb.presets.bernoulli(list("ABC"))
    study = simulate(model, policy, truth={"rate": rates}, horizon=400, runs=5, direction=direction)
    assert study.allocation.sel(arm=best)[0, 50:].mean() > 0.45
    assert study.simple_regret.mean() < 0.1


@EVERY
def test_an_unavailable_arm_is_never_played(policy):
    bandit = bandit_for(policy)
    bandit.observe(counts(A=(1, 9), B=(9, 9), C=(2, 9)))
    assert "B" not in play(bandit, 30, available=["A", "C"])


@EVERY
def test_reports_refusals_and_copies_change_no_decision(policy):
    plain, meddled = bandit_for(policy), bandit_for(policy)
    assert play(plain, 15) == play(meddled, 15)
    meddled.summary()
    with pytest.raises(bb.DataError, match="impossible"):
        meddled.observe(table("AB", [1, 5]))
    twin = copy.deepcopy(meddled)
    assert play(plain, 30) == play(meddled, 30) == play(twin, 30)
    rows = meddled.history().groupby("arm").reward.agg(["sum", "size"]).reindex(list("ABC"), fill_value=0)
    np.testing.assert_allclose(meddled.summary()["mean"], (rows["sum"] + 1) / (rows["size"] + 2))


@pytest.mark.parametrize("policy", [*FREQUENTIST[:6], *BAYESIAN[4:7], BAYESIAN[8]], ids=repr)
def test_the_models_own_rows_count_as_observed_ones(policy):
    rows, model = counts(A=(9, 70), B=(20, 70), C=(60, 70)), bb.presets.bernoulli(list("ABC"))
    observed = bandit_for(policy)
    observed.observe(rows)
    pm.set_data({"arm_idx": rows.arm.map("ABC".index).to_numpy(), "reward": rows.reward.to_numpy()}, model=model)
    shares = [np.mean([d.arm == "C" for d in b.choose_batch(2000)]) for b in (observed, bandit_for(policy, model))]
    assert shares[0] > 0.6
    assert_close(shares[0], shares[1], np.sqrt(0.5 / 2000))


@pytest.mark.parametrize("policy", BAYESIAN, ids=repr)
@pytest.mark.parametrize(("preset", "inference"), [("hierarchical", "particles"), ("drifting", "gaussian")])
def test_bayesian_policies_work_with_other_engines(policy, preset, inference):
    if preset == "drifting" and isinstance(policy, bb.TreeSearch):
        with pytest.raises(bb.ModelError, match="no context or time"):
            bandit_for(policy, bb.presets.drifting(list("ABC")))
        return
    bandit = bandit_for(policy, getattr(bb.presets, preset)(list("ABC")), inference=inference)
    assert play(bandit, 80)[40:].count("B") > 24


@pytest.mark.parametrize("policy", [*FREQUENTIST, bb.Uniform()], ids=repr)
def test_policies_without_a_posterior_start_no_engine(policy, monkeypatch):
    model = bb.presets.hierarchical(list("ABC"))
    with monkeypatch.context() as patch:
        patch.delattr("bayesband.inference.particles.ParticleEngine.__init__")
        bandit = bandit_for(policy, model)
        play(bandit, 60)
        simulate(model, policy, horizon=20, runs=3)
    with pytest.raises(bb.DataError, match="impossible"):
        bandit.update(bandit.choose(), 2)
    assert bandit.summary()["mean"]["B"] == pytest.approx(0.85, abs=0.15)


def priced():
    with start() as (model, arm_idx, reward):
        rate, price = pm.Beta("rate", 1, 1, dims="arm"), pm.Data("price", [10.0, 1, 2], dims="arm")
        pm.Bernoulli("y", rate[arm_idx], observed=reward, dims="obs")
        pm.Deterministic("expected_reward", (price * rate - 0.1)[arm_idx], dims="obs")
    return model


@pytest.mark.parametrize("policy", [bb.KLUCB(), bb.EpsilonGreedy(0.1), bb.Gittins(0.9), bb.BayesOptimal(30)], ids=repr)
def test_rewards_are_what_expected_reward_is_the_mean_of(policy):
    assert play(bandit_for(policy, priced()), 200, rates=(0.5, 0.9, 0.9))[100:].count("A") > 80


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bb.UCB1(bounds=(1, 0)), "from low to high"),
        (lambda: bb.UCB1(bounds=1), "a pair"),
        (lambda: bb.KLUCB(bounds=(0, 1), noise=1), "either bounds or"),
        (lambda: bb.EpsilonGreedy(1.5), "epsilon must be a number from 0 to 1"),
        (lambda: bb.Exp3(0), "gamma must be above 0"),
        (lambda: bb.Exp4([]), "at least one expert"),
        (lambda: bb.ExploreThenCommit(10.5), "horizon must be a whole number"),
        (lambda: bb.Gittins(1), "discount must be a number from 0 to 0.999"),
        (lambda: bb.Discounted(THOMPSON, 1), "factor must lie between"),
        (lambda: bb.Discounted(bb.UCB1), "A policy is an object"),
        (lambda: bb.Bandit(bb.presets.poisson(), bb.UCB1()), r"UCB1 needs bounded rewards.*bounds=\(low, high\)"),
        (lambda: bb.Bandit(bb.presets.normal(), bb.Exp3()), "Exp3 needs bounded rewards"),
        (lambda: bb.Bandit(bb.presets.normal(), bb.TreeSearch(10)), "needs Bernoulli outcomes"),
        (lambda: bb.Bandit(bb.presets.hierarchical(2), bb.BayesOptimal(10)), "independent Beta priors"),
        (lambda: bb.Bandit(bb.presets.bernoulli(10), bb.BayesOptimal(1000)), "at most 8 arms.*TreeSearch"),
        (lambda: bb.Bandit(bb.presets.bernoulli(2), bb.BayesOptimal(10**9)), "horizon of at most 310"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_policy_prints_as_the_call_that_made_it():
    assert repr(bb.Discounted(bb.UCB1(bounds=(0, 5)), 0.9)) == "Discounted(policy=UCB1(bounds=(0, 5)), factor=0.9)"
