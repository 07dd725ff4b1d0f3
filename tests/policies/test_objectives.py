"""Finding the best arm, costs and budgets, and experimental design."""

import numpy as np
import pymc as pm
import pytest
from helpers import assert_close, assert_regret, assert_shares, counts, data, simulate, start
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import bayesband as bb
from bayesband import stopping
from bayesband.costs import _values

THOMPSON = bb.ThompsonSampling()


@pytest.mark.parametrize(
    ("preset", "truth"), [("bernoulli", {"rate": [0.6, 0.39, 0.39]}), ("normal", {"mean": [0.6, 0.39, 0]})]
)
def test_the_guarantee_holds_even_under_a_wrong_prior(preset, truth):
    model = getattr(bb.presets, preset)(3, **({"alpha": [1, 9, 9]} if preset == "bernoulli" else {"mu": [-1, 1, 1]}))
    policies, rule = [bb.SuccessiveElimination(0.2), bb.Uniform()], stopping.Guarantee(0.2, 0.2)
    summary = simulate(model, policies, truth=truth, stop=rule, horizon=10**8, runs=400).summary()
    assert (summary.stopped == 1).all()
    assert (summary.error_rate <= 0.2).all()
    assert (summary.plays < 3000).all()


def test_confidence_sequences_cover_at_all_times():
    class Watching:
        def start(self, problem):
            self.tally, self.missed = bb.policies.Tally(problem, problem.scale(bb.UCB1())), np.zeros(problem.runs, bool)
            return bb.policies.Player(self.scores, self.tally)

        def scores(self, beliefs):
            lower, upper = self.tally.intervals(0.3)
            self.missed |= ((lower > [0.05, 0.5]) | (upper < [0.05, 0.5])).any(1)
            return -lower[:, None]

    simulate(bb.presets.bernoulli(2), policy := Watching(), truth={"rate": [0.05, 0.5]}, horizon=500, runs=2000)
    assert 0.005 < policy.missed.mean() < 0.3


def test_expected_loss_is_what_stopping_loses_and_top_two_stops_sooner():
    policies = [bb.TopTwoThompson(), bb.Uniform()]
    summary = simulate(
        bb.presets.normal(6), policies, stop=stopping.ExpectedLoss(0.02, 250), horizon=3000, runs=300
    ).summary()
    assert (summary.stopped == 1).all()
    assert (summary.simple_regret < 0.02 + 3 * summary.simple_regret_se).all()
    assert (summary.simple_regret > 0.002).all()
    assert summary.plays.iloc[0] < 0.7 * summary.plays.iloc[1]


def test_a_budget_stops_exactly_and_reports_the_error_rate():
    """After one play of each arm, the better of two Normal arms one apart leads with probability Phi(1 / sqrt 2)."""
    options = {"truth": {"mean": [0, 1]}, "runs": 4000}
    study = simulate(bb.presets.normal(2), bb.SuccessiveElimination(), stop=stopping.Budget(2), horizon=500, **options)
    row = study.summary().iloc[0]
    assert (row.plays, row.regret) == (2, 1)
    assert_close(row.error_rate, 0.2398, row.error_rate_se)
    assert (simulate(bb.presets.normal(2), THOMPSON, stop=stopping.Budget(333), horizon=500, runs=3).plays == 333).all()


@pytest.mark.parametrize("rule", [stopping.Guarantee(0.1), stopping.ExpectedLoss(0.001)], ids=repr)
@pytest.mark.parametrize("policy", [THOMPSON, bb.UCB1()], ids=repr)
@pytest.mark.parametrize(("direction", "winner"), [("maximize", "B"), ("minimize", "A")])
def test_a_live_bandit_names_its_winner(rule, policy, direction, winner):
    options = {"stop": rule, "direction": direction, "random_seed": 1}
    asked, left = (bb.Bandit(bb.presets.bernoulli(list("AB")), policy, **options) for _ in range(2))
    for bandit in (asked, left):
        bandit.observe(counts(A=(2, 5), B=(3, 5)))
    assert asked.winner() is None
    assert asked.choose_batch(20) == left.choose_batch(20)
    asked.observe(counts(A=(100, 400), B=(200, 400)))
    assert asked.winner() == winner


def test_top_two_shares_its_plays():
    bandit = bb.Bandit(bb.presets.bernoulli(list("ABC")), bb.TopTwoThompson(0.7), random_seed=1)
    bandit.observe(counts(A=(900, 1000), B=(700, 1000), C=(100, 1000)))
    assert_shares([decision.arm for decision in bandit.choose_batch(3000)], {"A": 0.7, "B": 0.3})


def test_costs_count_against_rewards_and_allow_a_pass():
    rows = counts(A=(900, 1000), B=(500, 1000))

    def bandit(*costs, **options):
        made = bb.Bandit(bb.presets.bernoulli(list("AB")), costs=bb.Costs(*costs, **options), random_seed=1)
        made.observe(rows)
        return made

    assert bandit({"B": 0.1, "A": 0.8}).choose().arm == "B"
    assert bandit([1.2, 1]).choose().arm == "A"
    passing = bandit([1.2, 1], optional=True)
    assert (passing.choose(), passing.choose_batch(2), passing.spent, len(passing.history())) == (
        None,
        [None] * 2,
        0,
        2000,
    )
    doubtful = bandit([0.9, 1], optional=True)
    made = [decision for decision in doubtful.choose_batch(100) if decision]
    assert [decision.id for decision in made] == list(range(2000, 2000 + len(made)))
    assert 25 < len(made) < 75
    assert doubtful.spent == pytest.approx(0.9 * len(made))
    thrifty = bandit([3, 1], budget=5.5)
    assert [decision and decision.arm for decision in thrifty.choose_batch(7)] == ["B"] * 5 + [None] * 2
    paced = bandit([3, 1], budget=2000, horizon=1000)
    assert_close([decision.arm for decision in paced.choose_batch(1000)].count("A"), 500, 1)


@pytest.mark.parametrize("inference", ["conjugate", "gaussian"])
def test_a_run_that_passes_learns_nothing_from_it(inference):
    class Known:
        def scores(self, beliefs):
            self.sizes = (1 / beliefs.tails().sd() ** 2 - 1).sum((1, 2))
            return beliefs.draw() if beliefs.rounds < 59 else -np.ones(2)

    options = {"costs": bb.Costs(0.5, optional=True), "inference": inference, "horizon": 60, "runs": 12}
    study = simulate(bb.presets.normal(2), policy := Known(), **options)
    np.testing.assert_allclose(policy.sizes, study.plays[0], rtol=0.01, atol=0.01)
    assert study.plays.min() < 15
    assert study.plays.max() > 50


def test_regret_with_costs_and_a_budget():
    options = {"truth": {"rate": [0.2, 0.6]}, "horizon": 100, "runs": 400}
    model = bb.presets.bernoulli(2)
    assert_regret(simulate(model, bb.Uniform(), costs=bb.Costs([0, 0.5]), **options), "Uniform", 5)
    assert_regret(simulate(model, bb.Uniform(), costs=bb.Costs(1, optional=True), **options), "Uniform", 60)
    study = simulate(model, [bb.Uniform(), THOMPSON], costs=bb.Costs(2, budget=101), **options)
    assert (study.plays == 50).all()
    assert_regret(study, "Uniform", 50.5 * 0.6 - 50 * 0.4)
    assert study.regret.min() > -1e-9


@given(st.lists(st.tuples(st.floats(-1, 1), st.floats(0.1, 2)), min_size=1, max_size=6), st.floats(0.01, 3))
def test_the_budgets_benchmark_solves_the_linear_programme(arms, pace):
    gains, prices = np.array(arms).T.copy()
    solved = optimize.linprog(-gains, [prices, np.ones(len(prices))], [pace, 1])
    assert _values(gains[None, None], prices, pace)[0].item() == pytest.approx(-solved.fun, abs=1e-6)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (bb.Exp3(), {"costs": bb.Costs(1)}, "does not estimate rewards"),
        (THOMPSON, {"costs": bb.Costs([1, 2])}, r"must have shape \(3,\)"),
        (THOMPSON, {"costs": bb.Costs({"A": 1, "B": 1, "D": 1})}, "has the entries 'A', 'B', 'C'"),
        (THOMPSON, {"costs": bb.Costs(0, budget=5)}, "every cost must be positive"),
        (THOMPSON, {"costs": 0.1}, "must be a bb.Costs"),
        (THOMPSON, {"stop": 0.05}, "must be a rule"),
    ],
)
def test_bad_objectives_are_refused(policy, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bb.Bandit(bb.presets.bernoulli(list("ABC")), policy, **options)


def test_minimum_variance_finds_neymans_allocation():
    with start(outcome=float) as (model, arm_idx, reward):
        noise = pm.Data("noise", [1.0, 3, 1], dims="arm")
        pm.Normal("y", pm.Normal("mean", 0, 10, dims="arm")[arm_idx], noise[arm_idx], observed=reward, dims="obs")
    study = simulate(model, bb.MinimumVariance({"B": 1, "A": -1}), horizon=200, runs=4)
    np.testing.assert_allclose(study.allocation.mean("step")[0], [0.25, 0.75, 0], atol=0.02)


@pytest.mark.parametrize("quantity", ["slope", lambda draws: draws["slope"][:, 0]])
def test_experiments_are_ranked_by_the_variance_that_they_remove(quantity):
    with start("AB", float) as (model, arm_idx, reward):
        slope = pm.Normal("slope", 0, [1, 1e-6], dims="arm")
        pm.Normal("y", slope[arm_idx] * data("x"), 1, observed=reward, dims="obs")
    ranked = bb.Bandit(model, random_seed=1).rank_experiments(quantity, {"x": [0.5, -2, 1]}, draws=40_000)
    assert ranked[["x", "arm"]][:3].values.tolist() == [[-2, "A"], [1, "A"], [0.5, "A"]]
    np.testing.assert_allclose(ranked.variance_reduction, [0.8, 0.5, 0.2, 0, 0, 0], atol=0.025)
    with pytest.raises(bb.DataError, match="no variable 'slop'"):
        bb.Bandit(model).rank_experiments("slop", {"x": [1]})


def totals():
    with start("AB") as (model, arm_idx, reward):
        pm.Binomial("y", data("n", int), pm.Beta("p", 1, 1, dims="arm")[arm_idx], observed=reward, dims="obs")
    return model


@pytest.mark.parametrize("quantity", [{"A": 1}, lambda draws: draws["p"][:, 0]])
def test_more_trials_remove_more_variance(quantity):
    ranked = bb.Bandit(totals(), random_seed=1).rank_experiments(quantity, {"n": [1, 10, 100]}, draws=20_000)
    trials = np.array([100, 10, 1])
    np.testing.assert_allclose(ranked.variance_reduction, [*(trials / (trials + 2) / 12), 0, 0, 0], rtol=0.04)


def test_minimum_variance_leaves_an_irrelevant_arm_alone():
    bandit = bb.Bandit(bb.presets.bernoulli(list("ABC")), bb.MinimumVariance({"A": 1, "B": -1}), random_seed=1)
    bandit.observe(counts(A=(5000, 10_000), B=(5000, 10_000)))
    assert {bandit.choose().arm for _ in range(40)} == {"A", "B"}


@pytest.mark.parametrize("rule", [stopping.Guarantee(0.01), stopping.ExpectedLoss(1e-4), stopping.Budget(2)], ids=repr)
def test_daily_totals_can_name_a_winner_once_they_are_known(rule):
    bandit = bb.Bandit(totals(), stop=rule, random_seed=1)
    decisions = [bandit.choose(available=[arm]) for arm in "AB"]
    assert bandit.winner() is None
    for decision, successes in zip(decisions, (1000, 1500), strict=True):
        bandit.update(decision, {"reward": successes, "n": 10_000})
    assert bandit.winner() == "B"


def test_stopping_needs_a_steady_truth_and_no_costs():
    model, rule = bb.presets.bernoulli(2), stopping.Budget(5)
    with pytest.raises(ValueError, match="do not change"):
        simulate(model, THOMPSON, truth=bb.environments.Switching([[0, 1], [1, 0]]), stop=rule)
    with pytest.raises(ValueError, match="knows nothing of costs"):
        bb.Bandit(model, stop=rule, costs=bb.Costs(1))
    study = simulate(model, THOMPSON, truth=bb.environments.Hard(1), stop=stopping.Budget(50), horizon=10**6, runs=20)
    assert study.summary().error_rate.item() == 0
    assert 50 <= study.plot().get_xlim()[1] < 60


def test_every_measure_is_net_of_costs():
    options = {"truth": {"rate": [0.1, 0.5, 0.8]}, "costs": bb.Costs([0, 0, 0.7]), "horizon": 300, "runs": 20}
    row = simulate(bb.presets.bernoulli(3), THOMPSON, **options).summary().iloc[0]
    assert (row.best_arm_share > 0.9, row.simple_regret) == (True, 0)


def test_an_added_arm_has_its_own_cost():
    bandit = bb.Bandit(bb.presets.bernoulli(list("AB")), costs=bb.Costs([1, 3], budget=50))
    bandit.choose(available=["B"])
    with pytest.raises(bb.DataError, match="needs cost="):
        bandit.add_arm("C")
    bandit.add_arm("C", cost=7)
    bandit.choose(available=["C"])
    assert bandit.spent == 10


def test_a_refused_batch_spends_nothing():
    bandit = bb.Bandit(
        bb.presets.markov(300, 3), bb.Whittle(bb.Chains([1, 2], np.eye(2))), costs=bb.Costs(1, budget=5000)
    )
    states = np.zeros((1000, 300), int)
    states[-1] = 2
    with pytest.raises(bb.DataError, match="states 0 to 1"):
        bandit.choose_batch({"state": list(states)})
    assert (bandit.spent, len(bandit.history())) == (0, 0)
