import numpy as np
import pymc as pm
import pytensor
import pytest
from helpers import assert_close, assert_moments, counts, data, logistic_model, start, table
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesband as bb
from bayesband.inference.particles.gaussian import Gaussian
from bayesband.inference.particles.tally import Tally
from bayesband.inference.quantiles import SortedDraws
from bayesband.model import BanditModel
from bayesband.model.program import Program

EFFECTIVE = 500
"""A report's draws are to be worth at least this many independent ones."""


def on_grid(grid, log_density):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


def feed(bandit, rows, size):
    for first in range(0, len(rows), size):
        bandit.observe(rows.iloc[first : first + size])


@pytest.mark.parametrize("size", [1, 1000])
def test_data_that_contradict_a_tight_prior(size):
    bandit = bb.Bandit(bb.presets.bernoulli(["A", "B"], alpha=200, beta=800), inference="particles", random_seed=1)
    feed(bandit, counts(A=(900, 1000)), size)
    answer = stats.beta([1100, 200], [900, 800])
    assert_moments(bandit.expected_rewards(), answer.mean(), answer.std(), EFFECTIVE)


@pytest.mark.parametrize("size", [1, 300])
@pytest.mark.parametrize("flat_share", [0.2, 1e-6])
def test_mass_passes_to_a_mode_with_no_particles(flat_share, size):
    with start("AB") as (model, arm_idx, reward):
        parts = [pm.Beta.dist(400, 1600), pm.Beta.dist(1, 1)]
        rate = pm.Mixture("rate", [1 - flat_share, flat_share], parts, dims="arm")
        pm.Bernoulli("y", rate[arm_idx], observed=reward, dims="obs")
    bandit = bb.Bandit(model, inference="particles", random_seed=1)
    feed(bandit, counts(A=(180, 300)).sample(frac=1, random_state=1), size)
    grid = np.linspace(0, 1, 4001)[1:-1]
    prior = (1 - flat_share) * stats.beta.pdf(grid, 400, 1600) + flat_share
    answer = on_grid(grid, np.log(prior) + stats.binom.logpmf(180, 300, grid))
    assert_moments(bandit.expected_rewards().sel(arm="A"), *answer, EFFECTIVE)


@pytest.mark.parametrize(("rewards", "noise"), [([50.0], 3), ([49.0, 51.0] * 500, 1), ([8.0] * 3, 2), ([200.0], 10)])
@pytest.mark.parametrize("seed", range(3))
def test_heavy_tailed_prior_yields_to_distant_data(rewards, noise, seed):
    with start("AB", float) as (model, arm_idx, reward):
        mean = pm.StudentT("mean", nu=3, sigma=0.1, dims="arm")
        pm.Normal("y", mean[arm_idx], noise, observed=reward, dims="obs")
    bandit = bb.Bandit(model, inference="particles", random_seed=seed)
    bandit.observe(table("A" * len(rewards), rewards))
    grid = np.linspace(-5, 270, 100_001)
    likelihood = stats.norm.logpdf(np.mean(rewards), grid, noise / np.sqrt(len(rewards)))
    answer = on_grid(grid, stats.t.logpdf(grid, 3, scale=0.1) + likelihood)
    assert_moments(bandit.expected_rewards().sel(arm="A"), *answer, EFFECTIVE)


@pytest.mark.parametrize("size", [1, 200])
@pytest.mark.parametrize("inference", ["auto", "particles"])
def test_two_separate_modes_keep_their_weights(size, inference):
    with start("AB", float) as (model, arm_idx, reward):
        root = pm.Normal("root", 0.2, 1, dims="arm")
        pm.Normal("y", root[arm_idx] ** 2, 1, observed=reward, dims="obs")
    bandit = bb.Bandit(model, inference=inference, random_seed=1)
    feed(bandit, table("AB" * 100, np.random.default_rng(1).normal(4, 1, 200)), size)
    positive = (bandit.posterior().posterior["root"] > 0).mean(("chain", "draw"))
    expected = 1 / (1 + np.exp(-2 * 0.2 * 2))
    assert_close(positive, expected, np.sqrt(expected * (1 - expected) / EFFECTIVE))


def test_support_that_moves_past_every_particle():
    with start("AB", float) as (model, arm_idx, reward):
        pm.Uniform("y", 0, pm.Pareto("top", 4, 1, dims="arm")[arm_idx], observed=reward, dims="obs")
    bandit = bb.Bandit(model, inference="particles", random_seed=1)
    feed(bandit, table("A" * 31, [*np.linspace(0.1, 0.9, 30), 3]), 1)
    answer = stats.pareto(35, scale=3 / 2)
    assert_moments(bandit.expected_rewards().sel(arm="A"), answer.mean(), answer.std(), EFFECTIVE)


def test_prior_known_only_by_its_density():
    with start("AB", float) as (model, arm_idx, reward):
        mean = pm.CustomDist("mean", logp=lambda x: -((x - 40) ** 2) / 2, dims="arm")
        pm.Normal("y", mean[arm_idx], 1, observed=reward, dims="obs")
    bandit = bb.Bandit(model, inference="particles", random_seed=1)
    bandit.observe(table("A", [42]))
    assert_moments(bandit.expected_rewards(), [41, 40], np.sqrt([0.5, 1]), EFFECTIVE)


def test_potential_by_row_counts_for_every_row():
    with start("AB", float) as (model, arm_idx, reward):
        mean = pm.Normal("mean", dims="arm")[arm_idx]
        pm.Normal("y", mean, 1, observed=reward, dims="obs")
        pm.Potential("again", pm.logp(pm.Normal.dist(mean, 1), reward))
    bandit = bb.Bandit(model, inference="particles", random_seed=1)
    bandit.observe(table("AAAA", [1, 1, 1, 3]))
    assert_moments(bandit.expected_rewards(), [12 / 9, 0], np.array([1 / 3, 1]), EFFECTIVE)


@pytest.mark.parametrize("inference", ["gaussian", "particles"])
def test_a_sum_seen_in_batches_leaves_its_terms_correlated(inference):
    with start("AB", float) as (model, arm_idx, reward):
        total = pm.Normal("a") + pm.Normal("b", dims="arm")
        pm.Normal("y", total[arm_idx], 1, observed=reward, dims="obs")
    bandit = bb.Bandit(model, inference=inference, random_seed=1)
    feed(bandit, table("A" * 100, np.random.default_rng(1).normal(size=100)), 10)
    posterior = bandit.posterior().posterior.sel(chain=0, arm="A")
    assert_close(np.corrcoef(posterior.a, posterior.b)[0, 1], -100 / 101, (1 - 0.99**2) / np.sqrt(EFFECTIVE))
    assert_close((posterior.a + posterior.b).std(), 0.0998, 0.0998 / np.sqrt(2 * EFFECTIVE))


@pytest.mark.parametrize("inference", ["gaussian", "particles"])
def test_nothing_compiles_after_the_first_update(inference, monkeypatch):
    bandit, rng = bb.Bandit(logistic_model(), inference=inference, random_seed=1), np.random.default_rng(1)
    for step in range(50):
        bandit.update(bandit.choose({"age": rng.normal(), "dose": rng.normal()}), step % 2)
        monkeypatch.setattr(Program, "__init__", None)
        monkeypatch.setattr(pytensor, "function", None)
    assert bandit.diagnose()["rows"] == 50
    assert inference == "gaussian" or bandit.diagnose()["moves"] > 0


def test_diagnostics_are_the_particles_own():
    bandit = bb.Bandit(bb.presets.hierarchical(list("ABC")), random_seed=1, particles=300)
    bandit.observe(counts(A=(30, 100), B=(60, 100)))
    measures = bandit.diagnose()
    assert 0.28 * 300 <= measures["weight_ess"] <= measures["particles"] + 1e-6 == 300 + 1e-6
    assert 200 < measures["distinct_particles"] <= 300
    assert 0.3 < measures["acceptance"] < 1
    assert not any("hat" in name for name in measures.index)
    assert bandit.posterior().posterior.sizes["chain"] == 1


@pytest.fixture(scope="module", params=["Bernoulli", "Normal", "Poisson"])
def tallied(request):
    with start(outcome=float) as (model, arm_idx, reward):
        p = pm.math.sigmoid(pm.Normal("mean", dims="arm")[arm_idx] + data("x"))
        options = {"sigma": pm.HalfNormal("sigma")} if request.param == "Normal" else {}
        getattr(pm, request.param)("y", p, **options, observed=reward, dims="obs")
    return BanditModel(model), request.param


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4), st.integers(0, 1)), min_size=1),
    st.integers(0, 9),
)
def test_a_tally_has_the_likelihood_of_its_rows(tallied, values, split):
    model, likelihood = tallied
    rows = np.array(values, model.schema.dtype)
    if likelihood == "Bernoulli":
        rows["reward"] %= 2
    tally = Tally.empty(model).add(rows[:split]).add(rows[split:])
    points = np.random.default_rng(1).normal(size=(5, model.density.size))
    merged = model.density.total_log_likelihood(points, tally.rows, tally.counts)
    np.testing.assert_allclose(merged, model.density.log_likelihood(points, rows).sum(1))
    assert len(tally.rows) <= {"Bernoulli": 6, "Normal": 12, "Poisson": 30}[likelihood]


def test_gaussian_fit_is_exact_from_poor_points():
    rng = np.random.default_rng(1)
    root = rng.normal(size=(6, 6)) * np.logspace(-3, 3, 6)[:, None]
    points = rng.uniform(-1, 1, (40, 6)) @ (root * rng.uniform(0.5, 3, 6)).T
    fit = Gaussian.fit(points, -np.linalg.solve(root @ root.T, points.T).T)
    whitened = fit.inverse @ root
    np.testing.assert_allclose(whitened @ whitened.T, np.eye(6), atol=0.05)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.9999, 0.0001])
@pytest.mark.parametrize("distribution", [stats.norm(), stats.gamma(8), stats.beta(20, 6), stats.beta(2, 50)])
def test_quantiles_reach_past_the_draws(distribution, level):
    count = 500
    draws = distribution.ppf((np.arange(count) + 0.5) / count)[:, None]
    [[value]] = SortedDraws(draws).quantiles(np.full(count, 1 / count), np.array([level]), np.array([False]))
    assert value == pytest.approx(distribution.ppf(level), abs=0.15 * distribution.std())


GRID = np.linspace(0, 1, 2001)[1:-1]
PRIORS = {
    "truncated Beta": (
        lambda: pm.Truncated("p", pm.Beta.dist(2, 2), 0.2, 0.7, dims="arm"),
        GRID * (1 - GRID) * (abs(GRID - 0.45) < 0.25),
    ),
    "truncated Gamma": (
        lambda: pm.Truncated("p", pm.Gamma.dist(2, 5), upper=1, dims="arm"),
        stats.gamma.pdf(5 * GRID, 2),
    ),
    "interpolated": (
        lambda: pm.Interpolated("p", np.array([0, 0.2, 1]), np.array([0.1, 1, 0.1]), dims="arm"),
        np.interp(GRID, [0, 0.2, 1], [0.1, 1, 0.1]),
    ),
    "logit-Normal": (
        lambda: pm.LogitNormal("p", dims="arm"),
        stats.norm.pdf(np.log(GRID / (1 - GRID))) / GRID / (1 - GRID),
    ),
}


@pytest.mark.parametrize(("name", "precision"), [*((name, "float64") for name in PRIORS), ("logit-Normal", "float32")])
def test_any_prior_on_a_rate(name, precision):
    prior, density = PRIORS[name]
    with pytensor.config.change_flags(floatX=precision):
        with start("AB") as (model, arm_idx, reward):
            pm.Bernoulli("y", prior()[arm_idx], observed=reward)
        bandit = bb.Bandit(model, inference="particles", random_seed=1)
        bandit.observe(counts(A=(14, 20)))
        draws = bandit.expected_rewards()
        assert bb.simulate(model, runs=2, horizon=5, progressbar=False, cores=1).regret.sizes["step"] == 5
    for arm, likelihood in {"A": stats.binom.logpmf(14, 20, GRID), "B": 0}.items():
        assert_moments(draws.sel(arm=arm), *on_grid(GRID, np.log(density + 1e-300) + likelihood), EFFECTIVE)


def logit_normal(mu=0.0):
    return pm.LogitNormal("rate", mu, dims="arm")


MANY_ARMS = {
    "alike": (lambda: logit_normal(), True),
    "priors that differ": (lambda: logit_normal(pm.Data("mu", np.linspace(0, 1, 20), dims="arm")), False),
    "priors written out": (lambda: logit_normal(np.linspace(0, 1, 20)), False),
    "neighbours": (lambda: (rate := logit_normal()) / 2 + rate[::-1] / 2, False),
    "shares": (lambda: pm.Dirichlet("rate", np.ones(20), dims="arm"), False),
    "average": (lambda: (rate := logit_normal()) / 2 + rate.mean() / 2, False),
}


@pytest.mark.parametrize("name", MANY_ARMS)
def test_only_arms_that_are_independent_and_alike_are_inferred_apart(name):
    rates, apart = MANY_ARMS[name]
    with start(range(20)) as (model, arm_idx, reward):
        pm.Bernoulli("y", rates()[arm_idx], observed=reward)
    assert ("inferred apart" in bb.Bandit(model).inference.reason) == apart


@pytest.mark.parametrize("policy", [bb.ThompsonSampling(), bb.BayesUCB()], ids=repr)
def test_arms_inferred_apart(policy):
    bandit = bb.Bandit(bb.presets.bernoulli(300, beta=3), policy, inference="particles", random_seed=1)
    bandit.observe(table([7] * 200 + [8], [1] * 199 + [0, 0]))
    with pytest.raises(bb.DataError, match="Row 2"):
        bandit.observe(table([7, 9, 8], [0, 1, 3]))
    answer = stats.beta([200, 1, 1], [4, 4, 3])
    assert_moments(bandit.expected_rewards().sel(arm=[7, 8, 9]), answer.mean(), answer.std(), 1500)
    assert [decision.arm for decision in bandit.choose_batch(100)].count(7) > 95
    assert len({decision.arm for decision in bandit.choose_batch(300, available=range(10, 300))}) > 160


@pytest.mark.parametrize("inference", ["auto", "particles"])
@pytest.mark.parametrize("seed", range(3))
def test_an_early_outlier_does_not_hold_the_posterior(inference, seed):
    with start(outcome=float) as (model, arm_idx, reward):
        pm.StudentT("y", nu=3, mu=pm.Normal("mean", 0, 10, dims="arm")[arm_idx], sigma=0.1, observed=reward)
    bandit = bb.Bandit(model, inference=inference, random_seed=seed)
    feed(bandit, table("ABC" * 3, [8, 1, 2, 1, 1.1, 2, 1.1, 9, 2.1]), 1)
    assert_close(bandit.expected_rewards().median("draw")[:2], 1.05, 0.08 / np.sqrt(EFFECTIVE / 2))
