"""Each policy's scores against a direct calculation."""

import runpy

import numpy as np
import pymc as pm
import pytest
from helpers import ROOT, assert_close, assert_shares, counts, data, scores_of, start, table
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayesband as bb
from bayesband.inference.tails import LEVELS, Scaled, Tabulated
from bayesband.picking import play_by_chance
from bayesband.policies.information import _best_pair
from bayesband.policies.tally import upper_bound

ROWS = counts(A=(3, 10), B=(500, 1000), C=(0, 4))
MEANS, SIZES = np.array([0.3, 0.5, 0]), np.array([10, 1000, 4])


def observed(policy, rows=ROWS, model=None, **options):
    bandit = bb.Bandit(model or bb.presets.bernoulli(list("ABC")), policy, random_seed=1, **options)
    bandit.observe(rows)
    return bandit


def test_upper_confidence_bounds():
    doubt = np.log(1015) / SIZES
    np.testing.assert_allclose(scores_of(observed(bb.UCB1())), MEANS + np.sqrt(2 * doubt))
    variance = np.minimum(0.25, MEANS * (1 - MEANS) + np.sqrt(2 * doubt))
    np.testing.assert_allclose(scores_of(observed(bb.UCBTuned())), MEANS + np.sqrt(doubt * variance))
    bounds = scores_of(observed(bb.KLUCB()))
    np.testing.assert_allclose(special.rel_entr(MEANS, bounds) + special.rel_entr(1 - MEANS, 1 - bounds), doubt, 1e-4)


@given(st.floats(0, 1), st.floats(1e-8, 10))
def test_the_kl_bound_inverts_the_divergence(mean, most):
    bound = upper_bound(mean, most, True)
    assert mean <= bound <= 1
    if bound < 1 - 1e-9:
        assert special.rel_entr(mean, bound) + special.rel_entr(1 - mean, 1 - bound) == pytest.approx(most, rel=1e-3)


def test_the_scale_comes_from_the_model_or_the_user():
    rows, bonus = table("AABC", [3, 5, 0, 8]), np.sqrt(2 * np.log(5) / np.array([2, 1, 1]))
    with start() as (binomial, arm_idx, reward):
        pm.Binomial("y", 8, pm.Beta("p", 1, 1, dims="arm")[arm_idx], observed=reward, dims="obs")
    with start() as (rated, arm_idx, reward):
        pm.Categorical("y", pm.Dirichlet("p", np.ones((3, 9)))[arm_idx], observed=reward, dims="obs")
    normal, poisson = bb.presets.normal(list("ABC"), noise=4), bb.presets.poisson(list("ABC"))
    for model, policy in [
        (binomial, bb.UCB1()),
        (rated, bb.UCB1()),
        (normal, bb.UCB1()),
        (poisson, bb.UCB1(bounds=(0, 8))),
    ]:
        np.testing.assert_allclose(scores_of(observed(policy, rows, model)), [4, 0, 8] + 8 * bonus)
        np.testing.assert_allclose(
            scores_of(observed(policy, rows, model, direction="minimize")), 8 * bonus - [4, 0, 8]
        )
    bandit = observed(bb.UCB1(bounds=(0, 8)), rows, poisson, direction="minimize")
    with pytest.raises(bb.DataError, match="A reward of 9 is outside the bounds 0 to 8"):
        bandit.update(bandit.choose(), 9)
    assert bandit.history().pending.sum() == 1


def test_a_count_is_rewarded_for_each_unit_of_exposure():
    with start("AB") as (model, arm_idx, reward):
        pm.Poisson("y", pm.Gamma("rate", 1, 1, dims="arm")[arm_idx] * data("hours"), observed=reward, dims="obs")
    bandit = observed(bb.EpsilonGreedy(0), table("AB", [30, 4], hours=[10, 0.5]), model)
    np.testing.assert_allclose(scores_of(bandit), [3, 8])


def test_a_reward_that_no_outcome_shows_is_refused():
    with start("AB", float) as (model, arm_idx, reward):
        mean = pm.Normal("mean", dims="arm")[arm_idx]
        pm.Normal("y", mean, observed=reward, dims="obs")
        pm.Deterministic("expected_reward", mean**2, dims="obs")
    with pytest.raises(bb.ModelError, match="not known to be a linear function"):
        bb.Bandit(model, bb.EpsilonGreedy())
    assert bb.Bandit(model, bb.Uniform()).choose().arm in "AB"


def test_an_arm_added_to_ucb1_is_tried():
    bandit = observed(bb.UCB1(), counts(A=(90, 100), B=(10, 100), C=(50, 100)))
    before = scores_of(bandit)
    bandit.add_arm("D")
    np.testing.assert_allclose(scores_of(bandit), [*before, np.inf])
    assert bandit.choose().arm == "D"


def test_explore_then_commit_keeps_to_its_arm():
    bandit, plays = bb.Bandit(bb.presets.bernoulli(2), bb.ExploreThenCommit(2000), random_seed=1), 197
    for step in range(2000):
        decision = bandit.choose()
        bandit.update(decision, step % 5 > 0 if step > 2 * plays + 500 or decision.arm == 0 else step < 2 * plays)
    assert bandit.history().arm.value_counts()[0] == plays == np.ceil(1000 ** (2 / 3) * np.log(2000) ** (1 / 3))


@pytest.mark.parametrize(("epsilon", "share"), [(0.3, 0.3), (None, (3 * np.log(1015) / 1015) ** (1 / 3))])
def test_epsilon_greedy_explores_its_share(epsilon, share):
    arms = [decision.arm for decision in observed(bb.EpsilonGreedy(epsilon)).choose_batch(20_000)]
    assert_shares(arms, {"A": share / 3, "B": 1 - 2 * share / 3, "C": share / 3})


def test_lin_ucb_is_a_ridge_regression_for_each_arm():
    rng = np.random.default_rng(0)
    x, y, query = rng.normal(size=(60, 2)), rng.normal(size=60), np.array([1, 0.5, -2])
    bandit = observed(bb.LinUCB(0.7, 3), table("ABC" * 20, y, x=list(x)), bb.presets.linear(list("ABC"), 2))
    for arm, score in enumerate(scores_of(bandit, {"x": query[1:]})):
        design = np.column_stack([np.ones(20), x[arm::3]])
        inverse = np.linalg.inv(design.T @ design + 3 * np.eye(3))
        assert score == pytest.approx(query @ inverse @ design.T @ y[arm::3] + 0.7 * np.sqrt(query @ inverse @ query))


def test_exp3_plays_by_its_weights():
    """An observed row's chance is its arm's share, so this makes the weights 8, 1, 1."""
    bandit = observed(
        bb.Exp3(0.3, bounds=(0, 1)), table("ABC" * 7, [np.log(8) / 2.1, 0, 0] * 7), bb.presets.normal(list("ABC"))
    )
    np.testing.assert_allclose(scores_of(bandit), [0.66, 0.17, 0.17])
    assert_shares([d.arm for d in bandit.choose_batch(5000)], {"A": 0.66, "B": 0.17, "C": 0.17})
    assert_shares([d.arm for d in bandit.choose_batch(5000, available=["A", "B"])], {"A": 66 / 83, "B": 17 / 83})


def test_exp3_does_not_overflow_in_a_million_steps():
    bandit = bb.Bandit(bb.presets.bernoulli(3), bb.Exp3(0.3), random_seed=1)
    for _ in range(10**6):
        decision = bandit.choose()
        bandit.update(decision, decision.arm == 0)
    np.testing.assert_allclose(scores_of(bandit), [0.8, 0.1, 0.1])


def test_exp3_weighs_a_late_reward_by_the_chance_that_it_had():
    bandit = bb.Bandit(bb.presets.bernoulli(2), bb.Exp3(0.5), random_seed=1)
    late = [decision for decision in bandit.choose_batch(20) if decision.arm == 0][:3]
    for decision in late:
        bandit.update(decision, 1)
    bandit.add_arm(2)
    np.testing.assert_allclose(scores_of(bandit), 0.5 * special.softmax([0.5 / 3 * 3 / 0.5, 0, 0]) + 0.5 / 3)


def test_exp4_follows_the_expert_that_reads_the_context():
    def reader(contexts):
        return np.eye(2)[(contexts["x"][:, 0] > 0).astype(int)]

    bandit = bb.Bandit(bb.presets.logistic(2, 1), bb.Exp4([[1, 0], [0, 1], reader], gamma=0.1), random_seed=1)
    for x in np.random.default_rng(0).normal(size=(600, 1)):
        decision = bandit.choose({"x": x})
        bandit.update(decision, decision.arm == (x[0] > 0))
    np.testing.assert_allclose(
        [scores_of(bandit, {"x": [x]}) for x in (-1, 1)], [[0.95, 0.05], [0.05, 0.95]], atol=0.01
    )
    with pytest.raises(bb.DataError, match=r"sum to 1, not 0\.5, 0\.2"):
        bb.Bandit(bb.presets.bernoulli(2), bb.Exp4([[0.5, 0.2]])).choose()


def test_hedge_needs_and_uses_every_outcome():
    bandit = bb.Bandit(bb.presets.bernoulli(list("ABC")), bb.Hedge(rate=0.5), random_seed=1)
    decision = bandit.choose()
    with pytest.raises(bb.DataError, match="Use update_all"):
        bandit.update(decision, 1)
    for outcomes, message in [({"A": 1, "B": 0}, "none for 'C'"), ({"A": 1, "B": 0, "C": 3}, "Arm 'C'.*impossible")]:
        with pytest.raises(bb.DataError, match=message):
            bandit.update_all(decision, outcomes)
    for _ in range(2):
        bandit.update_all(decision, {"C": 1, "A": 1, "B": 0})
    with pytest.raises(bb.DataError, match="already has other outcomes"):
        bandit.update_all(decision, {"C": 1, "A": 1, "B": 1})
    bandit.update_all(bandit.choose(), {"A": 1, "B": 0, "C": 0})
    np.testing.assert_allclose(scores_of(bandit), special.softmax([1, 0, 0.5]))
    assert bandit.summary().n.tolist() == [2, 2, 2]


@given(st.lists(st.floats(0, 1), min_size=2, max_size=6), st.integers(1, 6))
def test_several_draws_are_distinct_and_have_their_stated_chances(weights, plays):
    plays, rounds = min(plays, len(weights)), 3000
    arms, steps, chances = (np.zeros((1, rounds * plays), kind) for kind in (int, int, float))
    everything = np.ones(len(weights), bool)
    play_by_chance(np.ones(1, np.uint64), np.array([[weights]]), everything, arms, steps, chances, 1, plays)
    assert (np.diff(arms.reshape(rounds, plays)) > 0).all()
    for arm in np.unique(arms):
        [chance] = np.unique(chances[arms == arm])
        assert_close((arms == arm).sum() / rounds, chance, np.sqrt((chance * (1 - chance) + 1 / rounds) / rounds), 5)


def mixed():
    with start() as (model, arm_idx, reward):
        rate = pm.Mixture("rate", [0.5, 0.5], [pm.Beta.dist(1, 1), pm.Beta.dist(30, 20)], dims="arm")
        pm.Bernoulli("y", rate[arm_idx], observed=reward, dims="obs")
    return model


def waiting():
    with start(outcome=float) as (model, arm_idx, reward):
        pm.Exponential("y", pm.Gamma("rate", 6, 2, dims="arm")[arm_idx], observed=reward, dims="obs")
    return model


MODELS = {
    "beta": (lambda: bb.presets.bernoulli(list("ABC")), "auto"),
    "gamma": (lambda: bb.presets.poisson(list("ABC")), "auto"),
    "normal": (lambda: bb.presets.normal(list("ABC")), "auto"),
    "student": (lambda: bb.presets.normal(list("ABC"), learn_noise=True), "auto"),
    "inverse gamma": (waiting, "auto"),
    "mixture": (mixed, "auto"),
    "gaussian": (lambda: bb.presets.normal(list("ABC")), "gaussian"),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("sign", [1, -1])
def test_indices_agree_with_posterior_draws(name, sign):
    make, inference = MODELS[name]
    rows, options = counts(A=(3, 10), B=(9, 20), C=(4, 8)), {"inference": inference}
    policies = bb.ProbabilityOfImprovement(0.02), bb.ExpectedImprovement(0.02), bb.OptimisticGittins(41, False)
    bandits = [observed(p, rows, make(), direction="maximize" if sign > 0 else "minimize", **options) for p in policies]
    chance, excess, index = map(scores_of, bandits)
    draws = sign * bandits[0].expected_rewards(draws=200_000).values
    target = (sign * bandits[0].summary()["mean"]).max() + 0.02 if inference == "auto" else draws.mean(0).max() + 0.02
    for score, values in [(chance, draws > target), (excess, np.maximum(draws - target, 0))]:
        assert_close(score, values.mean(0), (values.std(0) + 1e-3) / 300)
    solved = [optimize.brentq(lambda x, d=d: d.mean() + 40 * np.maximum(d - x, 0).mean() - x, -9, 9) for d in draws.T]
    assert_close(index, solved, draws.std(0) / 100)


@pytest.mark.parametrize("distribution", [stats.norm(1e9, 2), stats.beta(2, 30), stats.lognorm(0.5)])
@pytest.mark.parametrize("sign", [1, -1])
def test_tails_from_a_few_quantiles(distribution, sign):
    tails, sd = Scaled(Tabulated(distribution.ppf(LEVELS)[:, None]), sign), distribution.std()
    values = sign * distribution.ppf((np.arange(400_000) + 0.5) / 400_000)
    index = tails.expectile(1000.0)
    np.testing.assert_allclose([tails.mean()[0], tails.sd()[0]], [values.mean(), sd], 0, 0.005 * sd)
    assert abs(index - values.mean() - 999 * np.maximum(values - index, 0).mean()) < 0.1 * sd
    assert tails.above(np.quantile(values, [0.9])) == pytest.approx(0.1, abs=0.002)


@given(st.lists(st.tuples(st.floats(0.01, 1), st.floats(0.01, 1)), min_size=2, max_size=5))
def test_information_directed_mix_has_the_least_ratio(arms):
    regrets, information = np.array(arms).T.copy()
    shares = np.linspace(0, 1, 201)[:, None, None]
    ratios = (shares * regrets + (1 - shares) * regrets[:, None]) ** 2
    least = (ratios / (shares * information + (1 - shares) * information[:, None])).min()
    first, second, share = _best_pair(regrets, information)
    mix = np.array([1 - share, share])
    assert (mix @ regrets[[first, second]]) ** 2 / (mix @ information[[first, second]]) <= least * (1 + 1e-9)


def test_information_directed_sampling_plays_a_bad_arm_that_reveals_the_best():
    with start(outcome=float) as (cheap, arm_idx, reward):
        theta = pm.Uniform("theta", -1, 1)
        pm.Normal("y", pm.math.stack([theta, -theta, 6 * theta - 5.01])[arm_idx], 1, observed=reward)
    arms = [decision.arm for decision in bb.Bandit(cheap, bb.InformationDirected(), random_seed=1).choose_batch(2000)]
    # C has 5.01 more regret than the others' 1/2, and 36 times their information.
    assert_close(arms.count("C") / 2000, 0.5 / 5.01 - 2 / 35, 0.005)


def trials():
    with start("AB") as (model, arm_idx, reward):
        pm.Binomial("y", data("n", int), pm.Beta("p", 1, 1, dims="arm")[arm_idx], observed=reward, dims="obs")
    return model


@pytest.mark.parametrize("policy", [bb.EpsilonGreedy(0), bb.KLUCB(), bb.UCBTuned(), bb.LinUCB()], ids=repr)
def test_totals_count_as_their_trials(policy):
    totals = table("AAAB", [1, 100, 0, 800], n=[1, 1000, 0, 2000])
    singly = observed(policy, counts(A=(101, 1001), B=(800, 2000)), bb.presets.bernoulli(list("AB")))
    np.testing.assert_allclose(scores_of(observed(policy, totals, trials())), scores_of(singly))


def test_a_reward_is_worked_out_for_each_rows_own_context():
    with start("AB") as (model, arm_idx, reward):
        rate = pm.Beta("rate", 1, 1, dims="arm")[arm_idx]
        pm.Bernoulli("y", rate, observed=reward, dims="obs")
        pm.Deterministic("expected_reward", rate * pm.math.maximum(0.1 * data("basket"), 1), dims="obs")
    bandit = observed(bb.EpsilonGreedy(0), table("AB", [1, 1], basket=[500, 2]), model)
    np.testing.assert_allclose(scores_of(bandit, {"basket": 1}), [50, 1])
    with pytest.raises(bb.ModelError, match="sets no bounds"):
        bb.Bandit(model, bb.UCB1())


def test_a_rating_earns_its_utility():
    with start("AB") as (model, arm_idx, reward):
        shares = pm.Dirichlet("shares", np.ones((2, 3)))
        pm.Categorical("y", shares[arm_idx], observed=reward, dims="obs")
        pm.Deterministic("expected_reward", shares[arm_idx] @ np.array([-2.0, 5, 3]), dims="obs")
    bandit = observed(bb.UCB1(), table("AAB", [0, 1, 2]), model)
    np.testing.assert_allclose(scores_of(bandit), [1.5, 3] + 7 * np.sqrt(2 * np.log(4) / np.array([2, 1])))


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.py")), ids=lambda path: path.stem)
def test_the_worked_models_have_rewards_and_gittins_indices(path):
    model = runpy.run_path(path)["model"]
    for policy in (bb.EpsilonGreedy(), bb.Gittins(0.9)):
        bandit = bb.Bandit(model, policy, random_seed=1)
        context = {
            column.name: column.levels[0] if column.levels else np.ones(column.shape)
            for column in bandit.schema.required
        }
        assert not np.isnan(scores_of(bandit, context or None)).any()


def test_gittins_matches_a_normal_where_the_noise_is_not_stated():
    with start(outcome=float) as (model, arm_idx, reward):
        mean = pm.Normal("mean", dims="arm")[arm_idx]
        pm.Normal("y", mean, 2, observed=reward, dims="obs")
        pm.Deterministic("expected_reward", 3 * mean, dims="obs")
    bandit = bb.Bandit(model, bb.Gittins(0.95), random_seed=1)
    assert_close(np.mean([scores_of(bandit) for _ in range(30)]), bb.Gittins(0.95).normal_index(0, 3, 6), 0.015)


@pytest.mark.parametrize("policy", [bb.OptimisticGittins(), bb.Gittins(0.9), bb.ExpectedImprovement()], ids=repr)
def test_arms_without_a_prior_mean_are_tried_when_minimising(policy):
    with start(outcome=float) as (model, arm_idx, reward):
        pm.Exponential("y", pm.Gamma("rate", 1, 1, dims="arm")[arm_idx], observed=reward, dims="obs")
    bandit = bb.Bandit(model, policy, direction="minimize", random_seed=1)
    for _ in range(3):
        bandit.update(bandit.choose(), 100)
    assert set(bandit.history().arm) == set("ABC")


def test_a_chance_of_exactly_one_ends_the_capping():
    bandit = bb.Bandit(bb.presets.bernoulli(5), bb.Exp4([{2: 0.25, 3: 0.35, 4: 0.4}], gamma=0.2), random_seed=1)
    assert {3, 4} < {decision.arm for decision in bandit.choose_distinct(3)}


@pytest.mark.parametrize("policy", [bb.ExploreThenCommit(10**5), bb.SuccessiveElimination()], ids=repr)
def test_a_large_batch_goes_round_the_arms(policy):
    assert len({decision.arm for decision in bb.Bandit(bb.presets.bernoulli(1000), policy).choose_batch(1000)}) == 1000


def test_a_new_models_rewards_do_not_alter_the_outcomes():
    with start("ABC", float) as (tenfold, arm_idx, reward):
        mean = pm.Normal("mean", dims="arm")[arm_idx]
        pm.Normal("y", mean, observed=reward, dims="obs")
        pm.Deterministic("expected_reward", 10 * mean, dims="obs")
    bandit = bb.Bandit(bb.presets.normal(list("AB")), bb.EpsilonGreedy(0))
    bandit.update(bandit.choose(available=["A"]), 1)
    bandit.add_arm("C", model=tenfold)
    bandit.update(bandit.choose(available=["B"]), 2)
    assert (bandit.history().reward.tolist(), scores_of(bandit).tolist()) == ([1, 2], [10, 20, np.inf])


def test_a_row_that_the_policy_refuses_leaves_the_posterior_alone():
    with start("AB", float) as (model, arm_idx, reward):
        pm.Normal("y", pm.Normal("mean", dims="arm")[arm_idx], data("sd"), observed=reward, dims="obs")
    policy = bb.Exp4([lambda contexts: np.outer(contexts["sd"], [0.5, 0.5])], bounds=(-9, 9))
    bandit = bb.Bandit(model, policy, stop=bb.stopping.ExpectedLoss(0.01))
    with pytest.raises(bb.DataError, match="Advice must be"):
        bandit.observe(table("A", [5], sd=2))
    assert bandit.summary()["mean"].tolist() == [0, 0]


def test_update_all_refuses_a_round_of_several_plays():
    bandit = bb.Bandit(bb.presets.bernoulli(3))
    with pytest.raises(bb.DataError, match="played with others"):
        bandit.update_all(bandit.choose_distinct(2)[1], {0: 1, 1: 1, 2: 1})


@pytest.mark.parametrize(
    ("link", "x", "outcome"), [(pm.math.sigmoid, 1, 2), (lambda eta: pm.math.clip(eta**2, 0, 1), 0, 1)]
)
def test_rows_are_checked_without_an_engine(link, x, outcome):
    with start("AB") as (model, arm_idx, reward):
        pm.Bernoulli("y", link(pm.Normal("slope", dims="arm")[arm_idx] * data("x")), observed=reward, dims="obs")
    bandit = bb.Bandit(model, bb.LinUCB())
    bandit.update(bandit.choose({"x": 0.5}), 1)
    with pytest.raises(bb.DataError, match="impossible"):
        bandit.update(bandit.choose({"x": x}), outcome)
