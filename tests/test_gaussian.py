import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import assert_close, assert_moments, counts, data, scores_of, start, table
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesband as bb
from bayesband.inference.gaussian import NotGaussianError, Structure
from bayesband.inference.gaussian.chain import Chain
from bayesband.model import BanditModel

PRIORS = {
    "normal": lambda: pm.Normal("f", [0, 1, 2], [1, 2, 3], dims="arm"),
    "joint": lambda: pm.MvNormal("f", np.ones(3), 0.5 + np.eye(3), dims="arm"),
    "nested": lambda: pm.Normal("f", 2 * pm.Normal("top", 1, 3), 0.5, dims="arm"),
    "walk over arms": lambda: pm.GaussianRandomWalk("f", 0.3, 0.5, init_dist=pm.Normal.dist(), dims="arm"),
    "nested, squared": lambda: pm.Normal("f", pm.Normal("top") ** 2, dims="arm"),
    "unknown scale": lambda: pm.Normal("f", 0, pm.math.exp(pm.Normal("top")), dims="arm"),
    "heavy": lambda: pm.StudentT("f", nu=5, dims="arm"),
    "ordered": lambda: pm.Normal("f", dims="arm", transform=pm.distributions.transforms.ordered),
}
BEFORE = {
    "shift": lambda f: f + np.arange(3),
    "cumulate": lambda f: f.cumsum(),
    "centre": lambda f: f - f.mean(),
    "mix": lambda f: (np.eye(3) + 0.3) @ f,
    "soften": lambda f: pt.tanh(f),
    "times the first": lambda f: f * f[0],
    "floor": lambda f: pt.maximum(f, 0),
}
AFTER = {
    "times x": lambda eta, x: eta * x,
    "times x squared": lambda eta, x: eta * x**2,
    "plus a slope": lambda eta, x: eta + pm.Normal("slope") * pt.sin(x),
    "times a slope": lambda eta, x: eta * pm.Normal("factor"),
    "over x": lambda eta, x: eta / x,
    "cube": lambda eta, x: eta**3,
}
LIKELIHOODS = {
    "normal": lambda eta, **o: pm.Normal("y", eta, 0.7, **o),
    "normal, growing noise": lambda eta, **o: pm.Normal("y", eta, 1 + eta**2, **o),
    "probit": lambda eta, **o: pm.Bernoulli("y", pm.math.invprobit(eta / 100), **o),
}
LINEAR = {"normal", "joint", "nested", "walk over arms", "shift", "cumulate", "centre", "mix", "times x", "over x"}


@given(
    st.sampled_from(list(PRIORS)),
    st.lists(st.sampled_from(list(BEFORE)), max_size=2),
    st.lists(st.sampled_from(list(AFTER)), max_size=2, unique=True),
    st.sampled_from(list(LIKELIHOODS)),
)
def test_what_is_recognised_has_the_models_own_log_density(prior, before, after, likelihood):
    with start(outcome=float) as (model, arm_idx, reward):
        f, x = PRIORS[prior](), data("x")
        for step in before:
            f = BEFORE[step](f)
        eta = f[arm_idx]
        for step in after:
            eta = AFTER[step](eta, x)
        LIKELIHOODS[likelihood](eta, observed=reward, dims="obs")
    read, rng = BanditModel(model), np.random.default_rng(1)
    try:
        structure = Structure(read)
    except NotGaussianError:
        assert not {prior, *before, *after} <= LINEAR
        return
    if structure.hyperparameters:
        assert (prior, structure.hyperparameters) == ("unknown scale", ["top"])
        return
    rows = read.schema.blank((1, 6))
    rows["arm_idx"], rows["reward"], rows["x"] = [0, 1, 2] * 2, [0, 1] * 3, rng.uniform(0.5, 2, 6)
    states = rng.normal(size=(5, structure.size))
    features = structure.features(rows, ())[0]
    eta = states @ features[:, :-1].T + features[:, -1]
    if structure.exact:
        terms = stats.norm.logpdf(rows["reward"], eta[:, None], structure.noise(eta[:, None], rows, ()))
    else:
        terms = structure.log_likelihood(eta[:, None], rows, ())
    ours = terms.sum((1, 2)) - (states**2).sum(1) / 2
    points = read.density.unconstrain(structure.fixed_parameters(states, ()))
    own = read.density.evaluate(points, rows[0], np.ones(6))[0]
    np.testing.assert_allclose(ours - ours[0], own - own[0], rtol=1e-7, atol=1e-7)
    assert not structure.exact or likelihood == "normal"


@pytest.mark.parametrize("scale", [1, 1e6])
def test_single_updates_with_a_duplicated_feature(scale):
    rng = np.random.default_rng(1)
    x = rng.normal(size=20_000) * scale
    y = 2 * x / scale + rng.normal(size=len(x))
    bandit = bb.Bandit(bb.presets.linear(1, 2), random_seed=1)
    for value, outcome in zip(x, y, strict=True):
        bandit.update(bandit.choose({"x": np.array([value, value])}), outcome)
    # Two equal features act as one with twice the prior variance, and their difference keeps its prior.
    design = np.column_stack([np.ones(len(x)), x / scale])
    covariance = np.linalg.inv(design.T @ design + np.diag([1, 1 / (2 * scale**2)]))
    mean, sd = (covariance @ design.T @ y).sum(), np.sqrt(covariance.sum())
    assert (bandit.inference.name, bandit.inference.exact) == ("gaussian", True)
    assert_moments(bandit.expected_rewards({"x": [scale, scale]}, draws=20_000), mean, sd)
    assert_moments(bandit.expected_rewards({"x": [1, -1]}), (covariance @ design.T @ y)[0], np.sqrt(2))


@pytest.mark.parametrize(("preset", "count"), [("linear", 1_000_000), ("logistic", 300_000)])
def test_very_many_rows(preset, count):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(count, 1))
    eta = 0.5 - x[:, 0]
    y = rng.normal(eta) if preset == "linear" else rng.logistic(eta) > 0
    bandit = bb.Bandit(getattr(bb.presets, preset)(1, 1), random_seed=1)
    bandit.observe({"arm": np.zeros(count, int), "x[0]": x[:, 0], "reward": y})
    design, fit = np.column_stack([np.ones(count), x]), np.zeros(2)
    for _ in range(8):
        mean = design @ fit if preset == "linear" else 1 / (1 + np.exp(-design @ fit))
        weights = np.ones(count) if preset == "linear" else mean * (1 - mean)
        covariance = np.linalg.inv(design.T * weights @ design + np.eye(2))
        fit += covariance @ (design.T @ (y - mean) - fit)
    posterior = bandit.posterior().posterior
    assert bandit.inference.name == "gaussian"
    assert_moments(
        np.column_stack([posterior.intercept[0], posterior.slope[0, :, 0]]), fit, covariance.diagonal() ** 0.5
    )


@pytest.mark.parametrize("count", [0, 5000])
def test_a_count_far_narrower_than_its_prior_or_far_outside_it(count):
    with start("AB") as (model, arm_idx, reward):
        pm.Poisson("y", 50 * pm.math.exp(pm.Normal("f", 0, 0.3, dims="arm")[arm_idx]), observed=reward)
    bandit = bb.Bandit(model, inference="gaussian", random_seed=1)
    bandit.observe(table("A", [count]))
    grid = np.linspace(-4, 6, 20_001)
    weights = stats.norm.logpdf(grid, 0, 0.3) + stats.poisson.logpmf(count, 50 * np.exp(grid))
    weights = np.exp(weights - weights.max())
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    assert_moments(bandit.posterior().posterior["f"][0, :, 0], mean, sd)


def test_a_skewed_posterior_hands_over_and_says_so():
    with start("AB") as (model, arm_idx, reward):
        pm.Bernoulli("y", logit_p=pm.Normal("f", 0, 5, dims="arm")[arm_idx], observed=reward)
    bandit, forced = bb.Bandit(model, random_seed=1), bb.Bandit(model, inference="gaussian")
    assert bandit.inference.name == "gaussian"
    for each in (bandit, forced):
        each.observe(counts(A=(0, 30)))
    assert (bandit.inference.name, forced.inference.name) == ("particles", "gaussian")
    assert "far from Gaussian" in repr(bandit)
    assert forced.diagnose()["estimated_error"] > 0.15


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_bayes_ucb_on_a_reward_that_peaks(direction):
    with start("AB", float) as (model, arm_idx, reward):
        level = pm.Normal("level", [0, 0.5], [1, 0.01], dims="arm")[arm_idx] + 0 * data("x")
        pm.Normal("y", level + 0.0, 1, observed=reward)
        pm.Deterministic("expected_reward", (-1 if direction == "maximize" else 1) * level**2, dims="obs")
    bandit = bb.Bandit(model, bb.BayesUCB(), inference="gaussian", direction=direction)
    # A is better with probability 0.38, so its quantile passes B's from step 3.
    assert "".join(bandit.choose({"x": 0}).arm for _ in range(8)) == "BBAAAAAA"


@pytest.mark.parametrize(("policy", "regret", "se"), [("ts", 37.88, 0.26), ("ucb", 33.07, 0.25)])
@pytest.mark.long
def test_linear_regret_matches_an_independent_implementation(policy, regret, se):
    rng, means = np.random.default_rng(1), []
    for seed in range(60):
        with start(range(30), float) as (model, arm_idx, reward):
            features = rng.uniform(-1, 1, (30, 5)) / np.sqrt(5)
            pm.Normal("y", (features @ pm.Normal("theta", 0, np.sqrt(10), shape=5))[arm_idx], 1, observed=reward)
        chosen = {"ts": bb.ThompsonSampling(), "ucb": bb.BayesUCB()}[policy]
        study = bb.simulate(model, chosen, horizon=250, runs=100, random_seed=seed, cores=1, progressbar=False)
        means.append(study.summary().regret.item())
    assert_close(np.mean(means), regret, np.hypot(stats.sem(means), se), limit=3)


def walk(step=0.5, times=range(5), by_hand=False):
    with start("AB", float, time=times) as (model, arm_idx, reward):
        if by_hand:
            steps = pm.Normal("steps", dims=("arm", "time"))
            level = steps[:, 0, None] + step * (steps.cumsum(1) - steps[:, 0, None])
        else:
            level = pm.GaussianRandomWalk("level", 0, step, init_dist=pm.Normal.dist(), dims=("arm", "time"))
        pm.Normal("y", level[arm_idx, data("time_idx", int)], 1, observed=reward, dims="obs")
    return model


def kriged(times, outcomes, now):
    """The exact answer for `walk`, as a Gaussian process."""
    times = np.array([*times, now])
    kernel = 1 + 0.25 * np.minimum.outer(times, times)
    weights = np.linalg.solve(kernel[:-1, :-1] + np.eye(len(outcomes)), kernel[:-1, -1])
    return weights @ outcomes, np.sqrt(kernel[-1, -1] - weights @ kernel[:-1, -1])


@pytest.mark.parametrize(("inference", "by_hand"), [("auto", False), ("auto", True), ("particles", False)])
def test_gaps_late_rewards_and_times_past_the_declared(inference, by_hand):
    times, outcomes = [0, 3, 3, 12, 7, 1, 12, 20], [0.5, 1, 2, 4, -1, 0, 3, 5]
    bandit = bb.Bandit(walk(by_hand=by_hand), inference=inference, random_seed=1)
    decisions = [bandit.choose(time=time, available=["A"]) for time in times]
    for decision, outcome in zip(decisions, outcomes, strict=True):
        bandit.update(decision, outcome)
    for now in (2, 7, 20, 33):
        draws = bandit.expected_rewards(time=now, draws=20_000).sel(arm="A")
        assert_moments(draws, *kriged(times, outcomes, now), None if inference == "auto" else 1000)
    assert bandit.history().time.tolist() == times
    if not by_hand:
        level = bandit.posterior().posterior["level"].sel(chain=0, arm="A")
        assert_moments(level.sel(time=9), *kriged(times, outcomes, 9), 1000)


def test_dates_carry_on_at_their_spacing():
    bandit = bb.Bandit(walk(times=np.arange("2024-01-01", "2024-01-22", 7, dtype="datetime64[D]")), random_seed=1)
    bandit.observe(table("AA", [1, 2], time=["2024-01-08", "2024-03-11"]))
    assert str(bandit.history().time[1].date()) == "2024-03-11"
    assert_moments(bandit.expected_rewards().sel(arm="A"), *kriged([1, 10], [1, 2], 10))
    for time in ("2024-01-09", "2023-12-25", 3, "soon"):
        with pytest.raises(bb.DataError, match="is not one of the times '2024-01-01', '2024-01-08'"):
            bandit.choose(time=time)


def test_an_autoregression_far_ahead_is_stationary():
    with start("AB", float, time=range(4)) as (model, arm_idx, reward):
        level = pm.AR("level", [1, 0.8], 0.6, constant=True, init_dist=pm.Normal.dist(), dims=("time",))
        pm.Normal("y", level[data("time_idx", int)] * (1 + arm_idx), 1, observed=reward)
    assert_moments(bb.Bandit(model, random_seed=1).expected_rewards(time=10**8), [5, 10], np.array([1, 2]))


def test_a_row_that_sees_other_times_is_not_filtered():
    with start("AB", float, time=range(5)) as (model, arm_idx, reward):
        level = pm.GaussianRandomWalk("level", init_dist=pm.Normal.dist(), dims=("arm", "time"))
        pm.Normal("y", (level - level[:, 0, None])[arm_idx, data("time_idx", int)], 1, observed=reward)
    assert_moments(bb.Bandit(model, random_seed=1).expected_rewards(time=4), 0, 2)


@pytest.mark.parametrize("unknown_step", [False, True])
def test_work_for_a_step_does_not_grow_with_time(unknown_step, monkeypatch):
    with start("AB", time=range(2)) as (model, arm_idx, reward):
        step = pm.HalfNormal("step", 0.2) if unknown_step else 0.1
        level = pm.GaussianRandomWalk("level", 0, step, init_dist=pm.Normal.dist(), dims=("arm", "time"))
        pm.Bernoulli("y", logit_p=level[arm_idx, data("time_idx", int)], observed=reward)
    fits, fit = [], Chain._fit
    monkeypatch.setattr(Chain, "_fit", lambda *arguments: fits.append(1) or fit(*arguments))
    bandit, rng, work = bb.Bandit(model, random_seed=1), np.random.default_rng(1), []
    for time in range(1600):
        bandit.update(bandit.choose(time=time), rng.random() < 0.5 + 0.3 * np.sin(time / 50))
        work.append(len(fits) / (time + 1))
    assert bandit.inference.name == "gaussian"
    # Sweeps and replays come in bursts. Work that grew with time would average hundreds of fits a step.
    assert max(work[200:]) < (15 if unknown_step else 6)


def test_an_interrupted_update_counts_nothing(monkeypatch):
    bandit = bb.Bandit(bb.presets.drifting(["A", "B"]), random_seed=1)
    rows = counts(A=(30, 40)).assign(time=0)

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Chain, "settle", interrupt)
        with pytest.raises(KeyboardInterrupt):
            bandit.observe(rows)
    assert_moments(bandit.posterior().posterior["level"][0, :, :, 0], 0, 1)
    bandit.observe(rows)
    assert bandit.summary().n.tolist() == [40, 0]


@pytest.mark.parametrize("feed", ["in order", "late"])
@pytest.mark.parametrize("shape", [3, 0.001])
def test_unknown_noise_under_drift(shape, feed):
    with start("AB", float, time=range(5)) as (model, arm_idx, reward):
        level = pm.GaussianRandomWalk("level", 0, 0.5, init_dist=pm.Normal.dist(), dims=("arm", "time"))
        precision = pm.Gamma("precision", shape, shape)
        pm.Normal("y", level[arm_idx, data("time_idx", int)], tau=precision, observed=reward)
    times = np.repeat(np.arange(8), 5)
    outcomes = np.random.default_rng(1).normal(np.sin(times), 0.2)
    bandit, rows = bb.Bandit(model, random_seed=1), table("A" * 40, outcomes, time=times)
    for some in [rows] if feed == "in order" else [rows[25:], rows[:25]]:
        bandit.observe(some)
    grid, kernel = np.linspace(0, 6, 300), 1 + 0.25 * np.minimum.outer(times, times)
    logs = [stats.multivariate_normal.logpdf(outcomes, cov=kernel + np.eye(40) / np.exp(x)) for x in grid]
    weights = np.exp(logs + shape * (grid - np.exp(grid)))
    mean = np.average(grid, weights=weights)
    assert bandit.inference.name == "gaussian"
    draws = np.log(bandit.posterior().posterior["precision"][0])
    assert_moments(draws, mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights)), effective=200)


@pytest.mark.parametrize(
    ("times", "later", "position"),
    [
        (pd.date_range("2024-07-01", periods=3, freq="MS"), "2025-03-01", 8),
        (pd.bdate_range("2024-01-04", periods=5), "2024-01-15", 7),
        (pd.date_range("2024-03-01", periods=3, tz="Europe/Paris"), "2024-04-02", 32),
        (pd.date_range("2024-01-01", periods=3).date, "2024-01-06", 5),
        (pd.period_range("2024Q1", periods=3, freq="Q"), "2025Q2", 5),
        ([2000, 2005], 2030, 6),
    ],
)
def test_calendars_carry_on(times, later, position):
    bandit = bb.Bandit(walk(times=times), random_seed=1)
    bandit.observe(table("A", [1], time=[later]))
    assert str(bandit.history().time[0]).startswith(str(later))
    assert bandit.posterior(100).posterior.sizes["time"] == position + 1


@pytest.mark.parametrize("outcomes", [[0] * 20, [1, 0, 0, 2] + [0] * 16])
def test_a_skewed_posterior_in_a_model_too_long_for_particles(outcomes):
    with start(time=range(365)) as (model, arm_idx, reward):
        level = pm.GaussianRandomWalk("level", 0, 0.05, init_dist=pm.Normal.dist(0, 3), dims=("arm", "time"))
        pm.Poisson("y", pm.math.exp(level[arm_idx, data("time_idx", int)]), observed=reward)
    bandit = bb.Bandit(model, random_seed=1)
    bandit.observe(table("A" * 20, outcomes, time=0))
    grid = np.linspace(-20, 3, 5000)
    weights = np.exp(stats.norm.logpdf(grid, 0, 3) + sum(outcomes) * grid - 20 * np.exp(grid))
    mean = np.average(np.exp(grid), weights=weights)
    sd = np.sqrt(np.average((np.exp(grid) - mean) ** 2, weights=weights))
    assert_moments(bandit.expected_rewards(draws=20_000).sel(arm="A"), mean, sd)


@pytest.mark.parametrize("likelihood", ["Normal", "Poisson"])
def test_explosive_values_of_an_unknown_coefficient_lose_their_weight(likelihood):
    with start("AB", float, time=range(5)) as (model, arm_idx, reward):
        rho = pm.Normal("rho", shape=1)
        level = pm.AR("level", rho, 0.5, init_dist=pm.Normal.dist(), dims=("arm", "time"))[
            arm_idx, data("time_idx", int)
        ]
        getattr(pm, likelihood)("y", level if likelihood == "Normal" else pm.math.exp(level), observed=reward)
    bandit = bb.Bandit(model, random_seed=1)
    bandit.observe(table("AB" * 40, [3, 6] * 40, time=np.repeat(np.arange(700, 740), 2)))
    summary = bandit.summary()
    assert_close(summary["mean"], [3, 6], summary["sd"], limit=1)
    assert bandit.diagnose()["weight_ess"] > 15


@pytest.mark.parametrize("seed", range(3))
def test_a_centred_hierarchy_whose_spread_may_be_tiny_or_large(seed):
    with start(range(12), float) as (model, arm_idx, reward):
        mean = pm.Normal("mean", 0, pm.HalfCauchy("spread", 1), dims="arm")
        pm.Normal("y", mean[arm_idx], 50, observed=reward)
    outcomes = np.linspace(-110, 110, 12)
    bandit = bb.Bandit(model, random_seed=seed)
    bandit.observe(table(range(12), outcomes))
    spread = np.exp(np.linspace(-8, 8, 2000))
    weights = spread / (1 + spread**2) * stats.norm.pdf(outcomes[:, None], 0, np.hypot(spread, 50)).prod(0)
    shrink = spread**2 / (spread**2 + 50**2)
    mean, square = (np.average(x, weights=weights) for x in (110 * shrink, (110 * shrink) ** 2 + 2500 * shrink))
    assert_moments(bandit.expected_rewards(draws=20_000).sel(arm=11), mean, np.sqrt(square - mean**2), 2000)


def test_the_self_check_looks_at_the_time_of_the_latest_row():
    with start("AB", time=range(5)) as (model, arm_idx, reward):
        f = pm.Normal("f", 0, 5, dims=("arm", "time"))
        pm.Bernoulli("y", logit_p=f[arm_idx, data("time_idx", int)], observed=reward)
    bandit = bb.Bandit(model, random_seed=1)
    bandit.observe(counts(A=(0, 30)).assign(time=3))
    bandit.choose()
    assert bandit.inference.name == "particles"


def regression_rows(arms, features, outcome):
    rng = np.random.default_rng(1)
    arm, x = rng.integers(4, size=120) * (arms // 4), rng.normal(size=(120, features))
    return table(arm, outcome(rng, x[:, 0] - arm / arms), **{f"x[{i}]": column for i, column in enumerate(x.T)})


@pytest.mark.parametrize(
    ("preset", "outcome"),
    [
        (bb.presets.linear, lambda rng, eta: rng.normal(eta)),
        (bb.presets.logistic, lambda rng, eta: rng.binomial(1, 1 / (1 + np.exp(-eta)))),
    ],
)
def test_regressions_for_many_arms_are_those_of_one_gaussian(preset, outcome, monkeypatch):
    rows, context = regression_rows(100, 3, outcome), {"x": [1.0, -0.5, 0.2]}
    apart = bb.Bandit(preset(100, 3), bb.BayesUCB(), random_seed=1)
    monkeypatch.setattr("bayesband.inference.gaussian.arms._FEWEST_PARAMETERS", 10**6)
    whole = bb.Bandit(preset(100, 3), bb.BayesUCB(), random_seed=1)
    assert ["apart" in bandit.inference.reason for bandit in (apart, whole)] == [True, False]
    for bandit in (apart, whole):
        for some in np.split(np.arange(120), range(100, 120)):
            bandit.observe(rows.iloc[some])
    draws = whole.expected_rewards(context, draws=40_000).values
    mean, sd = draws.mean(0), draws.std(0)
    assert_moments(apart.expected_rewards(context), mean, sd, effective=3000)
    assert np.abs((scores_of(apart, context) - scores_of(whole, context)) / sd).max() < 0.1
    engine, query = apart._agent.engine, apart.schema.parse_query(context, None, 0)
    for decided in (
        engine.draws(query[None], 2000, apart._reports)[0, 0],
        engine.rewards_each(query, None, 2000, apart._reports)[0],
    ):
        assert_moments(decided, mean, sd, effective=500)  # their sites are not refitted to convergence
    slopes = [bandit.posterior(checks=False).posterior.slope[0, :, ::25] for bandit in (apart, whole)]
    assert_moments(slopes[0], slopes[1].mean("draw").values, slopes[1].std("draw").values, effective=2000)


def test_regressions_with_a_price_for_each_arm_stay_together():
    with bb.presets.linear(100, 3) as model:
        price = pm.Data("price", np.arange(100.0), dims="arm")[model["arm_idx"]]
        pm.Deterministic("expected_reward", price * model["outcome"].owner.inputs[2], dims="obs")
    assert "apart" not in bb.Bandit(model).inference.reason


def test_an_impossible_row_changes_no_arm_s_regression():
    bandit = bb.Bandit(bb.presets.logistic(100, 3), bb.BayesUCB())
    rows, context = regression_rows(100, 3, lambda rng, eta: (eta > 0).astype(int)), {"x": [1.0, 0, 0]}
    bandit.observe(rows)
    before, rows.loc[119, "reward"] = scores_of(bandit, context), 2
    with pytest.raises(bb.DataError, match="Row 119"):
        bandit.observe(rows)
    assert np.array_equal(scores_of(bandit, context), before)
