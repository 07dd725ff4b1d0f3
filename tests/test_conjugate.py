from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import assert_close, assert_moments, counts, data, start, table
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import bayesband as bb
from bayesband.inference.variates import betas, log_gammas
from bayesband.model import BanditModel
from bayesband.model.algebra import RowFunction, UnknownFormError, form_of
from bayesband.model.graphs import evaluate
from bayesband.randomness import Stream

ROWS = table("AAAB", [1, 2, 3, 0], size=[3, 4, 5, 2])


def binomial(a, r):
    pm.Binomial("y", data("size", int), pm.Beta("p", 2, 3, dims="arm")[a], observed=r, dims="obs")
    return stats.beta([8, 2], [9, 5])


def uniform_prior(a, r):
    pm.Binomial("y", 5, pm.Deterministic("q", pm.Uniform("p", dims="arm")[a]), observed=r, dims="obs")
    return stats.beta([7, 1], [10, 6], scale=5)


def poisson(a, r):
    pm.Poisson("y", pm.Gamma("rate", mu=2, sigma=1, dims="arm")[a] * data("size"), observed=r, dims="obs")
    return stats.gamma([10, 4], scale=[1 / 14, 1 / 4])


def exponential_prior(a, r):
    pm.Poisson("y", (pm.Exponential("rate", 2, dims="arm") * np.array([1.0, 3]))[a], observed=r, dims="obs")
    return stats.gamma([7, 1], scale=[1 / 5, 3 / 5])


def waiting_rate(a, r):
    pm.Exponential("y", pm.Gamma("rate", 9, 2, dims="arm")[a], observed=r, dims="obs")
    return stats.invgamma([12, 10], scale=[8, 2])


def waiting_scale(a, r):
    pm.Exponential("y", scale=pm.InverseGamma("wait", 9, 2, dims="arm")[a], observed=r, dims="obs")
    return stats.invgamma([12, 10], scale=[8, 2])


def waiting_censored(a, r):
    pm.Censored(
        "y", pm.Exponential.dist(rate := pm.Gamma("rate", 9, 2, dims="arm")[a]), None, 3, observed=r, dims="obs"
    )
    pm.Deterministic("expected_reward", 1 / rate, dims="obs")
    return stats.invgamma([11, 10], scale=[8, 2])


def known_variance(a, r):
    pm.Normal("y", pm.Normal("mean", dims="arm")[a], 1, observed=r, dims="obs")
    return stats.norm([1.5, 0], np.sqrt([0.25, 0.5]))


def variance_by_row(a, r):
    pm.Normal("y", pm.Normal("mean", 1, 2, dims="arm")[a], tau=data("size"), observed=r, dims="obs")
    return stats.norm([26.25 / 12.25, 0.25 / 2.25], np.array([12.25, 2.25]) ** -0.5)


def unknown_variance(a, r):
    variance = pm.InverseGamma("variance", 5, 2, dims="arm")
    mean = pm.Normal("mean", 0, pt.sqrt(variance / 2), dims="arm")
    pm.Normal("y", mean[a], pt.sqrt(variance)[a], observed=r, dims="obs")
    return stats.t([13, 11], [1.2, 0], np.sqrt([5.4 / 6.5 / 5, 2 / 5.5 / 3]))


def shared_precision(a, r):
    precision = pm.Gamma("precision", 5, 2)
    pm.Normal("y", pm.Normal("mean", 0, tau=2 * precision, dims="arm")[a], tau=precision, observed=r, dims="obs")
    return stats.t(14, [1.2, 0], np.sqrt([5.4 / 7 / 5, 5.4 / 7 / 3]))


def profit(a, r):
    p = pm.Beta("p", 1, 1, dims="arm")
    pm.Binomial("y", 3, p[a], observed=r, dims="obs")
    pm.Deterministic("expected_reward", 10 - (p * np.array([2.0, 4]))[a], dims="obs")
    return stats.beta([4, 4], [7, 1], loc=[8, 6], scale=[2, 4])


def utility(a, r):
    shares = pm.Dirichlet("shares", np.ones((2, 4)))
    pm.Categorical("y", shares[a], observed=r, dims="obs")
    pm.Deterministic("expected_reward", shares[a] @ np.array([0.0, 0, 7, 7]), dims="obs")
    return stats.beta([4, 2], [3, 3], scale=7)


FAMILIES = [
    *(binomial, uniform_prior, poisson, exponential_prior, waiting_rate, waiting_scale, waiting_censored),
    *(known_variance, variance_by_row, unknown_variance, shared_precision, profit, utility),
]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("inference", ["auto", "particles"])
@pytest.mark.parametrize("feed", ["at once", "singly, reversed"])
def test_every_engine_gives_the_closed_form(family, inference, feed):
    with start("AB", float) as (model, arm_idx, reward):
        answer = family(arm_idx, reward)
    bandit = bb.Bandit(model, inference=inference, random_seed=1)
    for rows in [ROWS] if feed == "at once" else [ROWS.iloc[[i]] for i in (3, 2, 1, 0)]:
        bandit.observe(rows)

    exact = inference == "auto"
    assert (bandit.inference.name, bandit.inference.exact) == ("conjugate" if exact else "particles", exact)
    assert_moments(bandit.expected_rewards(draws=10_000), answer.mean(), answer.std(), None if exact else 1500)
    if exact and family not in (shared_precision, utility):
        summary = bandit.summary(ci_prob=0.9)
        expected = [answer.mean(), answer.std(), answer.ppf(0.05), answer.ppf(0.95)]
        np.testing.assert_allclose(summary[["mean", "sd", "lower", "upper"]].T, expected, atol=1e-9)
        second_best, _ = integrate.quad(lambda u: answer.cdf(answer.ppf(u)[1])[0], 0, 1)
        assert summary.prob_best.tolist() == pytest.approx([1 - second_best, second_best], abs=3e-4)


def beta():
    return pm.Beta("p", 2, 2, dims="arm")


def bernoulli(p, r):
    pm.Bernoulli("y", p, observed=r, dims="obs")


def variance():
    return pm.InverseGamma("variance", 3, 2, dims="arm")


def normal(a, r, prior_sd, noise):
    pm.Normal("y", pm.Normal("mean", 0, prior_sd, dims="arm")[a], noise[a], observed=r, dims="obs")


def poisson_of(mu, r):
    pm.Poisson("y", mu, observed=r, dims="obs")


def gamma():
    return pm.Gamma("rate", 2, 2, dims="arm")


def censored(dist, lower, upper, reward, r):
    pm.Censored("y", dist, lower, upper, observed=r, dims="obs")
    pm.Deterministic("expected_reward", reward, dims="obs")


ORDERED = {"transform": pm.distributions.transforms.ordered, "initval": [0.2, 0.4, 0.6]}
NARROWED = {"default_transform": pm.distributions.transforms.Interval(0.2, 0.6)}
LOOK_ALIKES = {
    "affine": lambda a, r: bernoulli(0.2 + 0.6 * beta()[a], r),
    "scaled": lambda a, r: bernoulli(beta()[a] * data("x"), r),
    "squared": lambda a, r: bernoulli(beta()[a] ** 2, r),
    "complement": lambda a, r: bernoulli(1 - beta()[a], r),
    "logit": lambda a, r: pm.Bernoulli("y", logit_p=beta()[a], observed=r, dims="obs"),
    "reversed": lambda a, r: bernoulli(beta()[::-1][a], r),
    "grouped": lambda a, r: bernoulli(beta()[a // 2], r),
    "times the first": lambda a, r: bernoulli((p := beta())[a] * p[0], r),
    "hyperprior": lambda a, r: bernoulli(pm.Beta("p", pm.Gamma("a", 2, 1), 2, dims="arm")[a], r),
    "potential": lambda a, r: (bernoulli((p := beta())[a], r), pm.Potential("tilt", p.sum())),
    "ordered": lambda a, r: bernoulli(pm.Beta("p", 2, 2, dims="arm", **ORDERED)[a], r),
    "narrowed": lambda a, r: bernoulli(pm.Uniform("p", dims="arm", **NARROWED)[a], r),
    "narrow uniform": lambda a, r: bernoulli(pm.Uniform("p", 0, 0.5, dims="arm")[a], r),
    "truncated": lambda a, r: bernoulli(pm.Truncated("p", pm.Beta.dist(2, 2), upper=0.5, dims="arm")[a], r),
    "second outcome": lambda a, r: (
        bernoulli(p := beta()[a], r),
        pm.Bernoulli("z", p, observed=data("other", int), dims="obs"),
        pm.Deterministic("expected_reward", p, dims="obs"),
    ),
    "censored below": lambda a, r: censored(pm.Exponential.dist(rate := gamma()[a]), 1, None, rate, r),
    "censored count": lambda a, r: censored(pm.Poisson.dist(rate := gamma()[a]), None, 5, rate, r),
    "censored at a parameter": lambda a, r: censored(pm.Exponential.dist(rate := gamma()[a]), None, rate, rate, r),
    "background": lambda a, r: poisson_of(gamma()[a] + 1, r),
    "inverse rate": lambda a, r: poisson_of(1 / gamma()[a], r),
    "shared factor": lambda a, r: poisson_of(gamma()[a] * pm.Gamma("g", 2, 2), r),
    "gamma on a scale": lambda a, r: pm.Exponential("y", scale=gamma()[a], observed=r, dims="obs"),
    "independent variance": lambda a, r: normal(a, r, 1, pt.sqrt(variance())),
    "variance as sd": lambda a, r: normal(a, r, v := variance(), v),
    "gamma on a variance": lambda a, r: normal(a, r, sd := pt.sqrt(gamma()), sd),
    "noise floor": lambda a, r: normal(a, r, sd := pt.sqrt(variance()), sd + 0.1),
    "another arm's variance": lambda a, r: normal(a, r, sd := pt.sqrt(variance()), sd[::-1]),
    "absolute mean": lambda a, r: pm.Normal("y", pt.sqrt(pm.Normal("m", dims="arm") ** 2)[a], observed=r, dims="obs"),
    "reversed shares": lambda a, r: pm.Categorical(
        "y", pm.Dirichlet("shares", np.ones((3, 2)))[a][:, ::-1], observed=r, dims="obs"
    ),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_not_conjugate(name):
    with start() as (model, arm_idx, reward):
        LOOK_ALIKES[name](arm_idx, reward)
    with pytest.raises(bb.ModelError, match="not conjugate"):
        bb.Bandit(model, inference="conjugate")


STEPS = {
    "scale": lambda x, g, m: x * np.array([0.5, 2, 3]),
    "shift": lambda x, g, m: x + 0.7,
    "negate": lambda x, g, m: 2 - x,
    "root": lambda x, g, m: pt.sqrt(x),
    "square": lambda x, g, m: x**2,
    "invert": lambda x, g, m: 3 / x,
    "absolute": lambda x, g, m: abs(x),
    "sign": lambda x, g, m: x * pt.sign(x),
    "times g": lambda x, g, m: x * g,
    "over g": lambda x, g, m: x / g,
    "plus g": lambda x, g, m: x + g,
    "times m": lambda x, g, m: x * m,
    "reverse": lambda x, g, m: x[::-1],
    "total": lambda x, g, m: x * g.sum(),
    "exp": lambda x, g, m: pt.exp(x),
}


@given(st.lists(st.sampled_from(list(STEPS)), max_size=4))
def test_a_proved_form_equals_the_expression(steps):
    with start(outcome=float) as (model, arm_idx, reward):
        g, m = gamma(), pm.Normal("m", dims="arm")
        x = g
        for step in steps:
            x = STEPS[step](x, g, m)
        pm.Normal("y", x[arm_idx], observed=reward, dims="obs")
    read = BanditModel(model)
    declaration, rows = read.declaration, read.schema.blank(4)
    rows["arm_idx"] = arms = np.array([2, 0, 1, 2])
    try:
        form = form_of(declaration.reward, read)
    except UnknownFormError:
        assert set(steps) - {"scale", "shift", "negate"}
        return
    values = dict(zip(declaration.parameters.values(), np.array([[0.3, 1.7, 4], [-2, 0.5, -1]]), strict=True))
    product = np.prod([values[rv][arms] ** power for rv, power in form.powers.items()], axis=0)
    proved = RowFunction(form.shift, read)(rows) + RowFunction(form.scale, read)(rows) * product
    np.testing.assert_allclose(proved, evaluate([declaration.reward], values | {declaration.data["arm_idx"]: arms})[0])


@pytest.mark.parametrize("inference", ["conjugate", "particles"])
def test_variance_of_rewards_near_a_billion(inference):
    rewards = 1e9 + np.random.default_rng(1).normal(size=2000)
    model = bb.presets.normal(["A", "B"], sigma=1e10, learn_noise=True)
    bandit = bb.Bandit(model, inference=inference, random_seed=1)
    bandit.observe(table("AB" * 1000, rewards))
    variance = bandit.posterior().posterior["variance"].mean(("chain", "draw"))
    assert_close(variance, [rewards[::2].var(), rewards[1::2].var()], 0.045 / np.sqrt(100))


def test_prob_best_of_a_published_trial():
    """Elmunzer et al. (2012): pancreatitis in 27 of 295 on indomethacin, and 52 of 307 on placebo."""
    bandit = bb.Bandit(bb.presets.bernoulli(["drug", "placebo"]), direction="minimize")
    bandit.observe(counts(drug=(27, 295), placebo=(52, 307)))
    assert bandit.summary().prob_best["drug"] == pytest.approx(0.9977, abs=5e-5)


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
@pytest.mark.parametrize("prior", [0.001, 1, 1e6])
@pytest.mark.parametrize("arms", [3, 2000])
def test_equal_arms_are_equally_likely_to_be_best(arms, prior, direction):
    summary = bb.Bandit(bb.presets.bernoulli(arms, alpha=prior, beta=prior), direction=direction).summary()
    np.testing.assert_allclose(summary.prob_best, 1 / arms)


def test_prob_best_against_a_certain_reward():
    with start("AB") as (model, arm_idx, reward):
        bernoulli(p := beta()[arm_idx], reward)
        pm.Deterministic("expected_reward", p * arm_idx + 0.3 * (1 - arm_idx), dims="obs")
    assert bb.Bandit(model).summary().prob_best["A"] == pytest.approx(stats.beta.cdf(0.3, 2, 2), abs=1e-6)


@pytest.mark.parametrize(("a", "b"), [(0.05, 0.3), (0.5, 4), (1, 1), (2.5, 1), (40, 7000), (3e8, 1e9)])
def test_variates_follow_their_distributions(a, b):
    stream = Stream(np.random.default_rng(1))
    alpha, beta = np.full((1, 1), float(a)), np.full((1, 1), float(b))
    assert stats.kstest(betas(stream.dice, alpha, beta, 1_000_000).ravel(), stats.beta(a, b).cdf).pvalue > 1e-4
    assert stats.kstest(log_gammas(stream.dice, alpha, 1_000_001).ravel(), stats.loggamma(a).cdf).pvalue > 1e-4


@pytest.mark.parametrize(("runs", "draws", "arms"), [(3, 4001, 7), (2, 300, 601), (700, 1, 9)])
def test_each_variate_has_its_own_parameters_and_luck(runs, draws, arms):
    dice, (alpha, beta) = np.array([1], np.uint64), np.exp(np.random.default_rng(2).uniform(-0.5, 6, (2, runs, arms)))
    for levels in (
        stats.beta.cdf(betas(dice, alpha, beta, draws), alpha[:, None], beta[:, None]),
        stats.loggamma.cdf(log_gammas(dice, alpha, draws), alpha[:, None]),
    ):
        flat = levels.ravel()
        assert stats.kstest(flat, "uniform").pvalue > 1e-4
        for lag, power in product((1, 256, 512), (1, 2)):
            sizes = (flat - 0.5) ** power
            assert_close(np.corrcoef(sizes[lag:], sizes[:-lag])[0, 1], 0, len(flat) ** -0.5)
