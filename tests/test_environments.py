import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, assert_regret, counts, simulate
from scipy import special, stats

import bayesband as bb
from bayesband.environments import Drifting, Environment, Hard, Switching, Table


class First:
    def scores(self, beliefs):
        return -np.arange(beliefs.shape[2])


class Spy:
    """Notes how many rows each run has learned from, and their mean."""

    def __init__(self):
        self.sizes = []

    def scores(self, beliefs):
        tails = beliefs.tails()
        self.sizes.append((1 / tails.sd() ** 2 - 1).sum((1, 2)))
        self.means = tails.mean()
        return beliefs.draw()


@pytest.mark.parametrize(
    ("truth", "regret"),
    [
        (Switching([[1, 0], [0, 0.5]]), [0, 0, 0.5, 1]),
        (Switching(pd.DataFrame({"B": [0, 0.5], "A": [1, 0]}), at=[1]), [0, 0.5, 1, 1.5]),
        (Drifting([{"A": 0, "B": 0}, {"A": 0, "B": 0.3}]), [0, 0.1, 0.3, 0.6]),
        (Table([[1, 0], [0, 1], [0, 1], [1, 0]]), [0, 0, 1, 0]),
    ],
)
def test_regret_in_each_environment(truth, regret):
    study = simulate(bb.presets.bernoulli(list("AB")), First(), truth=truth, horizon=4, runs=2)
    np.testing.assert_allclose(study.regret[0, 0], regret)
    assert study.measure == (
        "the best fixed arm in hindsight" if isinstance(truth, Table) else "the best arm at each step"
    )


def test_static_regret_carries_across_blocks():
    rewards = np.random.default_rng(0).random((300, 3))
    study = simulate(
        bb.presets.normal(3), First(), truth=Table(rewards), horizon=300, runs=1000, direction="minimize", plays=2
    )
    totals = rewards.cumsum(0)[study.regret.step - 1]
    np.testing.assert_allclose(study.regret[0, 7], totals[:, :2].sum(1) - np.sort(totals)[:, :2].sum(1), atol=1e-9)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_the_hard_family_hides_one_better_arm(direction):
    study = simulate(bb.presets.bernoulli(4), First(), truth=Hard(0.2), horizon=100, runs=2000, direction=direction)
    assert_regret(study, "First", 100 * 0.1 * 3 / 4)


@pytest.mark.parametrize(("preset", "variance"), [("bernoulli", 0.21), ("poisson", 0.3), ("normal", 1)])
def test_outcomes_follow_the_models_likelihood(preset, variance):
    seen = []

    class Recording(Environment):
        def means(self, step):
            return [0.3, 0.3]

        def respond(self, played, outcomes):
            assert played.tolist() == [[True, False]] * self.runs
            seen.append(outcomes)

    simulate(getattr(bb.presets, preset)(2), First(), truth=Recording(), horizon=10, runs=1000)
    assert_close([np.mean(seen), np.var(seen)], [0.3, variance], 0.01)


def test_an_environment_can_give_contexts():
    class Signs(Environment):
        def contexts(self, step):
            self.x = self.rng.choice([-1.0, 1], (self.runs, 1))
            return {"x": self.x}

        def means(self, step):
            return self.x * [1, -1]

    study = simulate(bb.presets.linear(2, 1), [bb.Uniform(), bb.LinUCB()], truth=Signs(), horizon=100, runs=50)
    assert_regret(study, "Uniform", 100)
    assert study.summary().regret["LinUCB"] < 8


@pytest.mark.parametrize("inference", ["conjugate", "gaussian"])
def test_random_delays_differ_by_run_and_lose_nothing(inference):
    runs = 400 if inference == "conjugate" else 30
    options = {"horizon": 12, "runs": runs, "inference": inference}
    simulate(bb.presets.normal(2), spy := Spy(), delay=stats.geom(0.3, loc=-1), **options)
    sizes, arrived = np.array(spy.sizes), np.r_[0, 1 - 0.7 ** np.arange(1, 12)]
    assert_close(sizes.mean(1), arrived.cumsum(), 0.02 + np.sqrt((arrived * (1 - arrived)).cumsum() / runs))
    assert sizes[-1].std() > 0.5


def test_a_constant_random_delay_is_a_fixed_one():
    options = {"horizon": 80, "runs": 30, "plays": 2, "batch": 3}
    policies = [bb.UCB1(), bb.Exp3(), bb.Discounted(bb.BayesUCB(), 0.9)]
    fixed, drawn = (
        simulate(bb.presets.bernoulli(4), policies, delay=d, **options)
        for d in (41, lambda rng, size: np.full(size, 41))
    )
    np.testing.assert_allclose(fixed.regret, drawn.regret)


def test_an_infinite_delay_loses_the_outcome():
    simulate(bb.presets.normal(2), spy := Spy(), delay=lambda rng, size: np.full(size, np.inf), horizon=9, runs=3)
    assert not np.any(spy.sizes)


def test_several_plays_are_distinct_and_scored_against_the_best_few():
    truth = {"rate": [0.1, 0.2, 0.6, 0.9]}
    policies = [bb.Uniform(), bb.ThompsonSampling(), bb.Exp3()]
    study = simulate(bb.presets.bernoulli(4), policies, truth=truth, plays=2, horizon=300, runs=200)
    assert_regret(study, "Uniform", 300 * (1.5 - 0.9))
    assert study.allocation.max() <= 0.5
    assert (study.allocation.sel(step=300, arm=2)[1:] > 0.35).all()
    bandit = bb.Bandit(bb.presets.bernoulli(list("ABCD")), random_seed=1)
    bandit.observe(counts(A=(0, 50), B=(50, 50), C=(25, 50), D=(40, 50)))
    assert [d.arm for d in bandit.choose_distinct(2, available=list("ABC"))] == ["B", "C"]
    with pytest.raises(ValueError, match="count must be a whole number from 1 to 4"):
        bandit.choose_distinct(5)


def test_hedge_sees_every_arm_in_a_study():
    rewards = np.tile([[0.0, 1.0]], (30, 1))
    study = simulate(bb.presets.bernoulli(2), bb.Hedge(rate=0.3), truth=Table(rewards), horizon=30, runs=4000, delay=2)
    assert_regret(study, "Hedge", special.expit(-0.3 * np.maximum(np.arange(30) - 2, 0)).sum())


def test_lower_bounds():
    study = simulate(bb.presets.bernoulli(2), bb.ThompsonSampling(), truth={"rate": [0.3, 0.5]}, horizon=1000, runs=5)
    divergence = stats.entropy([0.3, 0.7], [0.5, 0.5])
    np.testing.assert_allclose(study.lower_bounds[:, -1], [0.2 * np.log(1000) / divergence, np.sqrt(2000) / 20])
    assert [line.get_ydata()[-1] for line in study.plot(bounds=True).lines[1:]] == study.lower_bounds[
        :, -1
    ].values.tolist()
    normal = simulate(
        bb.presets.normal(2, noise=2), bb.UCB1(), truth={"mean": [0, 1]}, horizon=1000, runs=2, direction="minimize"
    )
    assert normal.lower_bounds[0, -1] == pytest.approx(8 * np.log(1000))
    assert simulate(bb.presets.normal(2), First(), truth=Hard(noise=5), horizon=4, runs=2).lower_bounds is None
    with pytest.raises(ValueError, match="whose means do not change"):
        simulate(bb.presets.bernoulli(2), First(), truth=Switching([[0, 1], [1, 0]]), horizon=4, runs=2).plot(
            bounds=True
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": Switching([[0.1, 0.2, 0.3]])}, "rows of 2 finite numbers"),
        ({"truth": Switching([[0.1, 0.2], [0.3, 0.1]], at=[5, 9])}, "at must be 1 increasing"),
        ({"truth": Switching([[0.1, 0.2], [0.3, 0.1]], at=[20])}, "after the horizon"),
        ({"truth": Switching([[0.1, 1.2]])}, "cannot have the mean 1.2"),
        ({"truth": Switching([[0.1, 0.2]], noise=1)}, "noise= gives Normal outcomes"),
        ({"truth": Table([[0, 1]] * 5)}, "5 rows, too few"),
        ({"truth": Table([[0, 0.5]] * 20)}, "0.5 is not a whole number"),
        ({"truth": Table([[2, 2]] * 20)}, "outside the bounds 0 to 1"),
        ({"truth": Table({0: [1] * 20, 2: [0] * 20})}, "no column for the arm 1"),
        ({"truth": Hard(), "contexts": {"x": [1]}}, "gives its own contexts"),
        ({"delay": lambda rng, size: -np.ones(size)}, "no negative delay"),
        ({"plays": 3}, "plays must be a whole number from 1 to 2"),
    ],
)
def test_bad_environments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        simulate(bb.presets.bernoulli(2), bb.UCB1(), horizon=20, runs=3, **options)
