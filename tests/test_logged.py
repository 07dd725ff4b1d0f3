import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, assert_close
from scipy import special, stats

import bayesband as bb

SMALL = pd.DataFrame({"arm": list("AABB"), "reward": [1, 0, 1, 1], "propensity": [0.8, 0.5, 0.2, 0.5]})


def thompson_logs(rates, steps, runs, rng):
    """Two Beta arms, with each decision's exact propensity."""
    wins, losses = np.ones((2, runs, 2))
    first, logs, every = np.full(runs, 0.5), [], np.arange(runs)
    for _ in range(steps):
        arms = (rng.random(runs) >= first).astype(int)
        rewards = rng.random(runs) < np.take(rates, arms)
        logs.append([arms, rewards, np.where(arms, 1 - first, first)])
        step = np.exp(special.betaln(wins.sum(1), losses.sum(1)) - special.betaln(wins, losses).sum(1))
        first = first + np.where(rewards == (arms == 0), step, -step) / np.where(
            rewards, wins[every, arms], losses[every, arms]
        )
        wins[every, arms], losses[every, arms] = wins[every, arms] + rewards, losses[every, arms] + ~rewards
    return [pd.DataFrame(log, columns=SMALL.columns).astype({"arm": int}) for log in np.transpose(logs, (2, 0, 1))]


def contextual_log(rows, rng, floor=0.1):
    """The policy prefers arm 1 for the young, who do well on either arm. The arms' means are 0 and 1."""
    age = rng.normal(size=rows)
    second = np.clip(special.expit(-2 * age), floor, 1 - floor)
    arms = (rng.random(rows) < second).astype(int)
    rewards = arms - 2 * age + rng.normal(size=rows)
    return pd.DataFrame({"arm": arms, "age": age, "reward": rewards, "propensity": np.where(arms, second, 1 - second)})


def assert_covers(tables, truth, level=0.95, most=1.0):
    covered = np.mean([(t.lower <= truth) & (truth <= t.upper) for t in tables], axis=0)
    assert (covered > level - 3 * np.sqrt(level * (1 - level) / len(tables))).all(), covered
    assert (covered <= most).all(), covered


def test_the_estimators_match_their_formulas():
    predictions = np.tile([0.5, 0.75], (4, 1))
    result = bb.Log(SMALL).evaluate({"A": 0.4, "B": 0.6}, predictions=predictions)
    weights = np.array([0.5, 0.8, 3, 1.2])
    expected = [4.7 / 4, 4.7 / 5.5, 0.65 + (0.25 - 0.4 + 0.75 + 0.3) / 4]
    assert result.estimates.estimate[1:].tolist() == pytest.approx(expected)
    assert result.overlap.effective_rows == pytest.approx(5.5**2 / (weights @ weights))
    assert (result.overlap.largest_weight, result.overlap.verdict) == (pytest.approx(3), "weak")


@pytest.mark.parametrize(
    "target",
    ["B", {"B": 1}, list("BBBB"), [[0, 1]] * 4, lambda table: ["B"] * len(table), pd.DataFrame({"B": [1] * 4, "A": 0})],
)
def test_a_target_can_be_given_in_many_ways(target):
    assert bb.Log(SMALL).evaluate(target).estimates.estimate["inverse propensity"] == pytest.approx(7 / 4)


@pytest.mark.parametrize(
    ("table", "target", "message"),
    [
        (SMALL, "C", "no arm 'C', only 'A', 'B'"),
        (SMALL, {"A": 0.5}, "must sum to 1"),
        (SMALL, np.ones((3, 2)) / 2, r"shape \(4, 2\)"),
        (SMALL.drop(columns="propensity"), "A", "needs the probability that each decision had"),
        (SMALL.assign(propensity=[50, 1, 1, 1]), "A", "Row 0.*50 is not a probability"),
        (SMALL.assign(reward=[1, 1, None, 1]), "A", 'Row 2, column "reward"'),
        (SMALL.rename(columns={"reward": "click"}), "A", "no column 'reward'"),
    ],
)
def test_a_bad_log_or_target_is_named(table, target, message):
    with pytest.raises(bb.DataError, match=message):
        bb.Log(table).evaluate(target)


@pytest.mark.long
def test_intervals_cover_under_a_contextual_policy():
    rng = np.random.default_rng(0)
    logs = [bb.Log(contextual_log(1500, rng), contexts="age") for _ in range(300)]
    results = [log.evaluate(lambda table: (table.age > 0).astype(int), ci_prob=0.8).estimates for log in logs]
    assert_covers(results, 0.5, level=0.8)
    assert_covers([result[1:3] for result in results], 0.5, level=0.8, most=0.88)
    errors = np.array([result.estimate for result in results]) - 0.5
    assert_close(errors.mean(0)[[1, 3]], 0, errors.std(0)[[1, 3]] / np.sqrt(len(logs)))
    assert errors[:, 3].std() < 0.7 * errors[:, 1].std()
    assert_covers([log.arm_means() for log in logs[:100]], np.array([0, 1]))


@pytest.mark.parametrize("rates", [(0.5, 0.5), (0.3, 0.6), (0.01, 0.03)])
@pytest.mark.long
def test_intervals_cover_under_thompson_sampling(rates):
    logs = [bb.Log(table, arms=[0, 1]) for table in thompson_logs(rates, 500, 300, np.random.default_rng(1))]
    assert_covers([log.evaluate("uniform").estimates for log in logs], np.mean(rates))
    assert_covers([log.evaluate(0).estimates for log in logs], rates[0])
    assert_covers([log.arm_means() for log in logs], np.array(rates))


@pytest.mark.parametrize("draw", [lambda rng: rng.random(400) < 0.3, lambda rng: rng.normal(0.3, 5, 400)])
def test_arm_means_cover_when_sampling_stops_at_a_lucky_moment(draw):
    rng, tables, plain = np.random.default_rng(2), [], []
    for _ in range(300):
        rewards = draw(rng).astype(float)
        scores = np.abs(np.cumsum(rewards - 0.3)) / np.sqrt(np.arange(1, 401))
        rewards = rewards[: 10 + scores[9:].argmax()]
        tables.append(bb.Log({"arm": ["A"] * len(rewards), "reward": rewards}).arm_means(ci_prob=0.8))
        plain.append(stats.ttest_1samp(rewards, 0.3).pvalue > 0.2)
    assert np.mean(plain) < 0.4
    assert_covers(tables, 0.3, level=0.8, most=0.97)


def test_a_choice_that_the_log_never_makes_is_not_guessed():
    table = pd.DataFrame({"arm": "A", "reward": [0, 0, 0, 1] * 500, "propensity": 1.0})
    result = bb.Log(table, arms=["A", "B"]).evaluate("uniform")
    assert (result.overlap.verdict, result.overlap.mean_weight) == ("lacking", 0.5)
    assert (result.estimates.lower < 0.125).all()
    assert (result.estimates.upper > 0.625).all()
    assert "hardly makes" in repr(result)
    assert bb.Log(table.assign(propensity=0.5)).evaluate("A").overlap.verdict == "inconsistent"
    assert (bb.Log(table.assign(propensity=0.5)).evaluate("A").estimates.lower < 0.25).all()
    with pytest.raises(bb.DataError, match="hardly plays some arms"):
        bb.Log(table.assign(arm=["A", "B"] * 1000)).replay(bb.presets.bernoulli(["A", "B"]))


def test_replay_earns_what_the_policy_would():
    rng, rates = np.random.default_rng(3), np.array([0.2, 0.8])
    arms = (rng.random(6000) < 0.25).astype(int)
    table = pd.DataFrame(
        {"arm": arms, "click": rng.random(6000) < rates[arms], "propensity": np.where(arms, 0.25, 0.75)}
    )
    log, model = bb.Log(table, reward="click"), bb.presets.bernoulli([0, 1])
    for policy, value in ((bb.Uniform(), 0.5), (bb.EpsilonGreedy(0.2), 0.74), (None, 0.8)):
        result = log.replay(model, policy, random_seed=1)
        assert_close(result.estimate, value, result.se)
        assert_close(result.rows, 1500, np.sqrt(1500 * 0.75))
    with pytest.raises(bb.DataError, match="has no arm 2"):
        log.replay(bb.presets.bernoulli([0, 1, 2]))


def test_a_bandits_history_is_a_log():
    bandit = bb.Bandit(bb.presets.bernoulli(["A", "B"]), bb.Uniform(), propensities=True, random_seed=1)
    bandit.observe({"arm": ["A"], "reward": [1]})
    for decision in bandit.choose_batch(200)[2:]:
        bandit.update(decision, decision.arm == "A")
    result = bb.Log(bandit.history()).evaluate("A")
    assert result.estimates.estimate["self-normalised"] == 1
    assert (result.overlap.rows, result.overlap.pending, result.overlap.without_propensity) == (198, 2, 1)


@pytest.mark.skipif(not (SHARED / "data").exists(), reason="needs the Open Bandit sample")
def test_the_thompson_log_of_open_bandit_covers_the_uniform_click_rate():
    table = pd.read_csv(SHARED / "data" / "open_bandit.csv")
    log = bb.Log(table[table.policy != "random"], arm="item_id", reward="click", propensity="propensity_score")
    estimates = log.evaluate("uniform").estimates
    assert ((estimates.lower < 0.0046) & (estimates.upper > 0.0046)).all()
