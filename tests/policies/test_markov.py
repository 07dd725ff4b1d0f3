import numpy as np
import pytest
from helpers import assert_close, simulate
from hypothesis import given
from hypothesis import strategies as st

import bayesband as bb

UP = (np.eye(4) + np.roll(np.eye(4), 1, axis=1)) / 2
CYCLE = bb.Chains([-1, 0, 0, 1], played=UP, resting=UP.T, resting_rewards=[-1, 0, 0, 1])


def random_chains(seed, states=3, concentration=0.3):
    rng = np.random.default_rng(seed)
    return bb.Chains(
        rng.random(states), *rng.dirichlet(np.full(states, concentration), (2, states)), rng.random(states)
    )


def advantages(chains, charges, discount):
    """Of playing over resting in each state, shape (charge, state), by value iteration."""
    (resting, rewards), (rests, plays) = (part[0] for part in chains.arrays(None))
    values = np.zeros((len(charges), len(rewards)))
    for _ in range(400):
        both = resting + discount * values @ rests.T, rewards - charges[:, None] + discount * values @ plays.T
        values = np.maximum(*both)
    return both[1] - both[0]


def test_whittle_indices_for_the_long_run_average():
    np.testing.assert_allclose(CYCLE.indices(), [[-0.5, 0.5, 1, -1]], atol=1e-6)


@given(st.integers(0, 10**6), st.booleans())
def test_at_its_index_a_state_is_as_good_played_as_rested(seed, rested):
    chains = random_chains(seed, states=4)
    chains = bb.Chains(chains.rewards, chains.played) if rested else chains
    if rested or chains.is_indexable(0.9):
        np.testing.assert_allclose(advantages(chains, chains.indices(0.9)[0], 0.9).diagonal(), 0, atol=1e-8)


def test_chains_without_an_index_are_refused():
    chains = next(c for c in map(random_chains, range(10_000)) if not c.is_indexable(0.95))
    plays = advantages(chains, np.linspace(-3, 3, 6000), 0.95) > 0
    assert (plays[1:] & ~plays[:-1]).any()
    with pytest.raises(bb.ModelError, match="not indexable"):
        bb.Bandit(bb.presets.markov(2, 3), bb.Whittle(chains, 0.95))


def test_known_and_learned_transitions():
    policies = {"known": bb.Whittle(CYCLE), "learned": bb.Whittle(CYCLE.unknown()), "uniform": bb.Uniform()}
    study = simulate(
        bb.presets.markov(5, 4), policies, truth=bb.environments.Markov(CYCLE), plays=2, horizon=1000, runs=16
    )
    assert "index policy that knows the chains" in repr(study)
    late = study.regret.sel(step=1000) - study.regret.sel(step=500)
    assert_close(late[0].mean(), 0, late[0].std() / 4)
    assert late[1].mean() < 0.05 * late[2].mean()


def test_gittins_invests_in_an_arm_that_improves_with_play():
    ladder = np.eye(3)[[1, 2, 2]]
    chains = bb.Chains([[0, 0, 1], [0.5, 0.5, 0.5]], played=ladder)
    np.testing.assert_allclose(chains.indices(0.9), [[0.81, 0.9, 1], [0.5, 0.5, 0.5]])
    for discount, direction, arm in [(0.9, "maximize", 0), (0.5, "maximize", 1), (0.9, "minimize", 0)]:
        bandit = bb.Bandit(bb.presets.markov(2, 3), bb.MarkovGittins(chains, discount), direction=direction)
        assert bandit.choose({"state": [0, 0]}).arm == arm
    with pytest.raises(bb.DataError, match="3 is not one of 0, 1, 2"):
        bandit.choose({"state": [0, 3]})
    with pytest.raises(bb.DataError, match="states 0 to 2, not 3"):
        bb.Bandit(bb.presets.markov(2, 4), bb.MarkovGittins(chains)).choose({"state": [0, 3]})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bb.Chains([0, 1], [[0.5, 0.4], [0, 1]]), "Each row of played"),
        (lambda: bb.Chains([0, 1], np.eye(3)), r"played must be finite numbers of shape \(2, 2\)"),
        (lambda: bb.Chains(np.zeros((3, 2)), [np.eye(2)] * 2), "for 2 and 3 arms"),
        (lambda: CYCLE.unknown().indices(), "needs the chains' transitions"),
        (lambda: bb.MarkovGittins(CYCLE), "Use bb.Whittle"),
        (lambda: bb.Bandit(bb.presets.normal(2), bb.Whittle(CYCLE)), 'need a context "state"'),
    ],
)
def test_bad_chains_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
