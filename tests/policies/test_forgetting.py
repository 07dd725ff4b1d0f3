import numpy as np
import pymc as pm
import pytest
from helpers import assert_close, assert_shares, counts, scores_of, simulate, start, table
from scipy import stats

import bayesband as bb

THOMPSON = bb.ThompsonSampling()
SWITCH = bb.environments.Switching([[0.9, 0.5, 0.1], [0.3, 0.1, 0.9]])


class Quantiles:
    """Shows a posterior: the first arm's quantiles."""

    def scores(self, beliefs):
        return np.stack([beliefs.quantile(level)[..., 0] for level in (0.05, 0.5, 0.95)], axis=-1)


def learned(policy, model, rows, **options):
    bandit = bb.Bandit(model, policy, random_seed=1, **options)
    bandit.observe(rows)
    return bandit


@pytest.mark.parametrize("inference", ["conjugate", "particles"])
def test_discounting_without_data_returns_to_the_prior_and_no_further(inference):
    model, rows = bb.presets.bernoulli(list("ABC"), alpha=2, beta=3), counts(B=(0, 50), A=(50, 50))
    bandit = learned(bb.Discounted(Quantiles(), 0.9), model, rows, inference=inference)
    assert scores_of(bandit)[1] > 0.65
    for _ in range(200):
        bandit.choose()
    np.testing.assert_allclose(
        scores_of(bandit), stats.beta.ppf([0.05, 0.5, 0.95], 2, 3), atol=1e-6 if inference == "conjugate" else 0.05
    )


@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_discounted_posterior_is_that_of_weighted_rows(one_by_one):
    y, weights = np.random.default_rng(0).normal(5, 2, 30), 0.9 ** np.arange(30)[::-1]
    bandit = bb.Bandit(bb.presets.normal(list("ABC"), mu=1, learn_noise=True), bb.Discounted(Quantiles(), 0.9))
    for some in y[:, None] if one_by_one else [y]:
        bandit.observe(table("A" * len(some), some))
    size, mean = weights.sum(), np.average(y, weights=weights)
    shape, rate = 1 + size / 2, 1 + (weights @ (y - mean) ** 2 + size / (size + 1) * (mean - 1) ** 2) / 2
    posterior = stats.t(2 * shape, (1 + size * mean) / (1 + size), np.sqrt(rate / shape / (1 + size)))
    np.testing.assert_allclose(scores_of(bandit), posterior.ppf([0.05, 0.5, 0.95]))


def test_a_late_reward_is_as_old_as_its_decision():
    bandit = bb.Bandit(bb.presets.bernoulli(list("ABC")), bb.Discounted(Quantiles(), 0.5))
    decisions = bandit.choose_batch(3, available=["A"])
    bandit.update(decisions[0], 1)
    np.testing.assert_allclose(scores_of(bandit), stats.beta.ppf([0.05, 0.5, 0.95], 1.25, 1))


@pytest.mark.parametrize(("wrap", "kept"), [(bb.SlidingWindow, 20), (bb.Restarting, 7)])
@pytest.mark.parametrize("inference", ["conjugate", "gaussian"])
def test_only_recent_rows_count(wrap, kept, inference):
    """An outlier that has left must leave no rounding error behind, even under a vague prior."""
    y = np.r_[1e15, np.random.default_rng(0).normal(size=86)]
    bandit = bb.Bandit(bb.presets.normal(list("ABC"), sigma=1e4), wrap(Quantiles(), 20), inference=inference)
    for value in y:
        bandit.update(bandit.choose(available=["A"]), value)
    np.testing.assert_allclose(
        scores_of(bandit), stats.norm.ppf([0.05, 0.5, 0.95], y[-kept:].mean(), kept**-0.5), atol=1e-6
    )


def test_a_mixture_prior_forgets_which_component_fitted():
    with start("AB") as (model, arm_idx, reward):
        rate = pm.Mixture("rate", [0.5, 0.5], [pm.Beta.dist(90, 10), pm.Beta.dist(10, 90)], dims="arm")
        pm.Bernoulli("y", rate[arm_idx], observed=reward, dims="obs")
    bandit = learned(bb.Discounted(THOMPSON, 0.9), model, counts(A=(20, 20), B=(0, 20)))
    bandit.choose_batch(300)
    assert_shares([decision.arm for decision in bandit.choose_batch(2000)], {"A": 0.5, "B": 0.5})


@pytest.mark.parametrize("inner", [THOMPSON, bb.KLUCB(), bb.Exp3(0.1)], ids=repr)
def test_forgetting_recovers_after_a_switch(inner):
    wrapped = [
        bb.Discounted(inner, 0.998),
        bb.SlidingWindow(inner),
        bb.Restarting(inner, 700),
        bb.ChangeDetecting(inner),
    ]
    study = simulate(bb.presets.bernoulli(3), [inner, *wrapped], truth=SWITCH, horizon=4000, runs=30)
    late = study.regret.sel(step=4000) - study.regret.sel(step=2000)
    gains = late[0] - late[1:]
    if isinstance(inner, bb.KLUCB):
        # It finds an arm that has improved by itself, if slowly.
        assert (late[1:].mean("run") < 120).all()
    else:
        assert (gains.mean("run") > 4 * gains.std("run") / np.sqrt(30)).all()


def test_exp3r_recovers_after_a_switch():
    study = simulate(
        bb.presets.bernoulli(3), [bb.Exp3(0.1), bb.Exp3R(20_000, 0.1)], truth=SWITCH, horizon=20_000, runs=20
    )
    shares = study.allocation.sel(arm=2, step=slice(15_000, 18_000)).mean("step")
    assert shares[0] < 0.1
    assert_close(shares[1], 1 - 0.1 * 2 / 3, 0.002)


@pytest.mark.parametrize("preset", ["bernoulli", "normal"])
def test_change_detection_seldom_fires_without_a_change(preset):
    class Counting:
        def start(self, problem):
            self.tally = bb.policies.Tally(problem)
            return bb.policies.Player(lambda beliefs: np.zeros(2), self.tally)

    simulate(getattr(bb.presets, preset)(2), bb.ChangeDetecting(inner := Counting()), horizon=2000, runs=1000)
    assert 0 < (inner.tally.sums[..., 0].sum(1) < 2000).mean() < 0.1


def test_a_window_leaves_what_it_wraps_with_each_row_once():
    chains = bb.Chains([0, 1], None, None)
    bandit = bb.Bandit(bb.presets.markov(4, 2), bb.SlidingWindow(bb.Whittle(chains), 50), random_seed=1)
    watched = bb.Bandit(bb.presets.bernoulli(4), bb.SlidingWindow(bb.ChangeDetecting(bb.UCB1()), 50), random_seed=1)
    for _ in range(200):
        bandit.update(bandit.choose({"state": [0, 1, 0, 1]}), 0)
        watched.update(watched.choose(), 0)
    assert bandit._agent.player.memory._memory._counts.sum() == 4 * 49
    assert watched._agent.player.memory._memory._counts.sum() == 50


def test_each_run_restarts_by_itself_under_any_engine():
    class OneRunChanges(bb.environments.Environment):
        def means(self, step):
            return np.where((np.arange(self.runs)[:, None] == 0) & (step >= 150), [-3.0, 0], [3.0, 0])

    policy = bb.ChangeDetecting(THOMPSON, delta=1e-4, exploration=0)
    study = simulate(
        bb.presets.normal(2, sigma=3), policy, truth=OneRunChanges(), horizon=300, runs=3, inference="gaussian"
    )
    late = (study.regret.sel(step=300) - study.regret.sel(step=150))[0]
    assert 3 <= late[0] <= 21
    assert (late[1:] == 0).all()
