import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, counts, logistic_model, table
from scipy import integrate, stats

import bayesband as bb

THREE = bb.presets.bernoulli(["A", "B", "C"])
ROWS = counts(A=(5, 10), B=(4, 10), C=(2, 6)).sample(frac=1, random_state=0)


def test_thompson_records_the_chance_of_being_best(tmp_path):
    bandit = bb.Bandit(bb.presets.bernoulli(["A", "B"]), store=tmp_path / "run.db", random_seed=1)
    bandit.observe(counts(A=(7, 10), B=(3, 10)))
    bandit.choose_batch(4000), bandit.choose()
    exact = integrate.quad(lambda x: stats.beta.pdf(x, 8, 4) * stats.beta.cdf(x, 4, 8), 0, 1)[0]
    history = bandit.history()
    assert history.propensity[:20].isna().all()
    np.testing.assert_allclose(history.propensity[20:], np.where(history.arm[20:] == "A", exact, 1 - exact), atol=1e-4)
    assert round(exact, 3) == 0.957
    assert_close((history.arm[20:] == "A").mean(), exact, np.sqrt(exact * (1 - exact) / 4001))


@pytest.mark.parametrize(
    ("policy", "options", "expected"),
    [
        (bb.Uniform(), {}, {"A": 1 / 3, "B": 1 / 3, "C": 1 / 3}),
        (bb.Uniform(), {"available": ["A", "C"]}, {"A": 0.5, "C": 0.5}),
        (bb.EpsilonGreedy(0.3), {}, {"A": 0.8, "B": 0.1, "C": 0.1}),
        (bb.EpsilonGreedy(0.3), {"available": ["B", "C"]}, {"B": 0.85, "C": 0.15}),
        (bb.ChangeDetecting(bb.UCB1(), exploration=0.6), {}, {"A": 0.2, "B": 0.2, "C": 0.6}),
        (bb.BayesUCB(), {}, {"A": 1}),
        (bb.ExploreThenCommit(100, plays=20), {}, {"C": 1}),
        (bb.ExploreThenCommit(100, plays=20), {"available": ["A", "B"]}, {"A": 0.5, "B": 0.5}),
    ],
    ids=str,
)
def test_simple_rules_have_exact_propensities(policy, options, expected):
    bandit = bb.Bandit(THREE, policy, propensities=True, random_seed=1)
    bandit.observe(ROWS)
    for _ in range(60):
        bandit.choose(**options)
    made = bandit.pending()
    assert set(made.arm) == set(expected)
    np.testing.assert_allclose(made.propensity, made.arm.map(expected))


class Coin:
    def scores(self, beliefs):
        return beliefs.mean() + 0.3 * beliefs.rng.random(beliefs.shape)


CONTEXT = {"age": 1.0, "dose": -0.5}


@pytest.mark.parametrize(
    ("model", "options", "plays"),
    [
        (THREE, {"direction": "minimize"}, 1),
        (THREE, {}, 2),
        (THREE, {"inference": "particles"}, 1),
        (THREE, {"policy": bb.TopTwoThompson()}, 1),
        (THREE, {"policy": bb.Exp3()}, 2),
        (THREE, {"policy": bb.EpsilonGreedy()}, 2),
        (THREE, {"policy": Coin()}, 1),
        (THREE, {"policy": bb.ChangeDetecting(bb.ThompsonSampling(), exploration=0.5)}, 1),
        (THREE, {"costs": bb.Costs([0.55, 0.45, 0.4], optional=True)}, 1),
        (THREE, {"costs": bb.Costs([3, 2, 1], budget=2e6, horizon=10**6)}, 1),
        (logistic_model(), {}, 1),
    ],
)
def test_an_arm_is_chosen_as_often_as_its_propensity_says(model, options, plays):
    bandit, rounds = bb.Bandit(model, **options, propensities=True, random_seed=2), 1500
    context = CONTEXT if bandit.schema.required else None
    bandit.observe(ROWS.assign(**CONTEXT))
    for _ in range(rounds):
        bandit.choose(context) if plays == 1 else bandit.choose_distinct(plays, context)
    for _, own in bandit.pending().groupby("arm"):
        chance = own.propensity.mean()
        assert_close(len(own) / rounds, chance, np.sqrt(chance * (1 - chance) / rounds) + 1e-3)


def test_each_context_of_a_batch_has_its_own_propensity():
    bandit = bb.Bandit(logistic_model("AB"), propensities=True, random_seed=1)
    bandit.observe(table("AB" * 10, [1, 0] * 10, age=1.0, dose=0.0))
    bandit.choose_batch(pd.DataFrame({"age": [1, -1, 0] * 20, "dose": [0, 0, 1] * 20}))
    made = bandit.pending()
    chance_of_a = made.propensity.where(made.arm == "A", 1 - made.propensity).groupby(made.age).mean()
    assert chance_of_a[1] > 0.99 > 0.01 > chance_of_a[-1]
    assert_close(chance_of_a[0], 0.5, 0.5 / np.sqrt(1000))
