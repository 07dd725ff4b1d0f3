"""The functions built from a model's graph, against PyMC's own."""

import runpy

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import ROOT, assert_close, data, start
from scipy.special import expit, log_expit

from bayesband.model import BanditModel
from bayesband.model.logistic import sigmoid, softplus

CASES = sorted(path.parent for path in ROOT.glob("tests/posteriors/*/model.py"))


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_density_and_gradient_match_pymc(folder):
    model = runpy.run_path(str(folder / "model.py"))["model"]
    read = BanditModel(model)
    columns = read.schema.columns.values()
    rows, _ = read.schema.parse_table(pd.read_csv(folder / "rows.csv").head(25), columns, columns)
    pm.set_data({name: rows[name].astype(model[name].dtype) for name in rows.dtype.names}, model=model)
    logp = model.compile_logp(mode="FAST_COMPILE")
    density, rng = read.density, np.random.default_rng(1)
    points = rng.normal(0, 0.4, (3, density.size))
    discrete = list(density.lattice)
    points[:, discrete] = points[:, discrete] > 0
    values, gradients = density.evaluate(points, rows, np.ones(len(rows)))

    def expected(point):
        parts = density._values(point[None])
        return logp({model.rvs_to_values[rv].name: part[0] for rv, part in zip(model.free_RVs, parts, strict=True)})

    for point, value, gradient in zip(points, values, gradients, strict=True):
        assert value == pytest.approx(expected(point), rel=1e-7)
        step = rng.normal(0, 1e-6, density.size)
        step[discrete] = 0
        assert gradient @ step == pytest.approx((expected(point + step) - expected(point - step)) / 2, rel=1e-3)
    np.testing.assert_allclose(density.unconstrain(density.constrain(points)), points, atol=1e-8)


LIKELIHOODS = {
    "Bernoulli": lambda x, **o: pm.Bernoulli("y", x, **o),
    "BetaBinomial": lambda x, **o: pm.BetaBinomial("y", n=9, alpha=x, beta=2, **o),
    "Categorical": lambda x, **o: pm.Categorical("y", pm.math.stack([x / 2, 1 - x, x / 2], axis=1), **o),
    "Geometric": lambda x, **o: pm.Geometric("y", x, **o),
    "NegativeBinomial": lambda x, **o: pm.NegativeBinomial("y", 5 * x, 2, **o),
    "ZeroInflatedPoisson": lambda x, **o: pm.ZeroInflatedPoisson("y", x, 3, **o),
    "OrderedLogistic": lambda x, **o: pm.OrderedLogistic("y", x, np.array([-1.0, 1]), **o),
    "Beta": lambda x, **o: pm.Beta("y", mu=x, nu=4, **o),
    "Exponential": lambda x, **o: pm.Exponential("y", x, **o),
    "Gamma": lambda x, **o: pm.Gamma("y", 3, x, **o),
    "HalfNormal": lambda x, **o: pm.HalfNormal("y", x, **o),
    "LogNormal": lambda x, **o: pm.LogNormal("y", x, 0.5, **o),
    "NormalMixture": lambda x, **o: pm.NormalMixture("y", [0.3, 0.7], x[:, None] * np.array([1, 5]), 1, **o),
    "SkewNormal": lambda x, **o: pm.SkewNormal("y", mu=x, sigma=2, alpha=3, **o),
    "StudentT": lambda x, **o: pm.StudentT("y", nu=6, mu=x, **o),
    "Weibull": lambda x, **o: pm.Weibull("y", 1.5, x, **o),
}


def drawn(model, count=4000):
    read, rng = BanditModel(model), np.random.default_rng(1)
    parameters, query = {"x": np.tile([0.2, 0.7], (count, 1))}, read.schema.blank(1)
    return read.forward.rewards(parameters, query)[0], read.forward.outcomes(parameters, query, rng)


def assert_mean(outcomes, mean):
    assert_close(outcomes.mean(0), mean, outcomes.std(0) / np.sqrt(len(outcomes)))


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_outcomes_average_to_the_expected_reward(name):
    with start("AB", float) as (model, arm_idx, reward):
        LIKELIHOODS[name](pm.Beta("x", 1, 1, dims="arm")[arm_idx], observed=reward, dims="obs")
    rewards, outcomes = drawn(model)
    assert_mean(outcomes["reward"], rewards)


def test_outcomes_that_need_rejection_sampling():
    with start("AB") as (model, arm_idx, reward):
        x = pm.Beta("x", 1, 1, dims="arm")[arm_idx]
        pm.Truncated("y", pm.Poisson.dist(x), lower=1, observed=reward, dims="obs")
        pm.Deterministic("expected_reward", x / (1 - pm.math.exp(-x)), dims="obs")
    rewards, outcomes = drawn(model, 1000)
    assert_mean(outcomes["reward"], rewards)


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_censored_outcomes_pile_up_at_their_bound(side):
    with start("AB", float) as (model, arm_idx, reward):
        x = pm.Beta("x", 1, 1, dims="arm")[arm_idx]
        pm.Censored("y", pm.Normal.dist(x, 1), **{"lower": None, "upper": None, side: x}, observed=reward)
        pm.Deterministic("expected_reward", x + {"lower": 1, "upper": -1}[side] / np.sqrt(2 * np.pi), dims="obs")
    rewards, outcomes = drawn(model)
    assert_mean(outcomes["reward"], rewards)


def test_an_outcome_that_depends_on_another():
    with start("AB", float) as (model, arm_idx, reward):
        x, bought = pm.Beta("x", 1, 1, dims="arm")[arm_idx], data("bought", int)
        pm.Normal("y", 10 * bought, 0.01, observed=reward, dims="obs")
        pm.Bernoulli("buys", x, observed=bought, dims="obs")
        pm.Deterministic("expected_reward", 10 * x, dims="obs")
    rewards, outcomes = drawn(model)
    assert_mean(outcomes["reward"], rewards)
    np.testing.assert_allclose(outcomes["reward"], 10 * outcomes["bought"], atol=0.1)


@pytest.mark.parametrize("layout", [np.asarray, np.transpose, lambda x: x[::-2, ::3], lambda x: x[:1, :9]])
def test_the_logistic_functions_are_right_to_the_last_digits(layout):
    rng = np.random.default_rng(1)
    x = np.concatenate([rng.normal(0, 3, 4000), rng.uniform(-700, 700, 4000)]).reshape(80, 100)
    x[::7, :7] = np.nan, np.inf, -np.inf, 0, 1e300, -1e300, 1e-300
    x, before = layout(x), layout(x).copy()
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(sigmoid(x), expit(x), rtol=2e-15)
        np.testing.assert_allclose(softplus(x), -log_expit(-x), rtol=2e-15)
    np.testing.assert_array_equal(x, before)
