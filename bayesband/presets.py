"""One-line builders of plain PyMC models. `arms` is a number of arms or a list of their labels."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from bayesband.errors import check_count

type Arms = int | Iterable[Any]


def bernoulli(arms: Arms = 10, *, alpha: ArrayLike = 1.0, beta: ArrayLike = 1.0) -> pm.Model:
    """Independent success rates with Beta priors."""
    model, arm_idx, reward = _start(arms, int)
    with model:
        rate = pm.Beta("rate", alpha, beta, dims="arm")
        pm.Bernoulli("outcome", rate[arm_idx], observed=reward, dims="obs")
    return model


def normal(
    arms: Arms = 10,
    *,
    mu: ArrayLike = 0.0,
    sigma: ArrayLike = 1.0,
    noise: float = 1.0,
    learn_noise: bool = False,
) -> pm.Model:
    """Independent means with Normal(mu, sigma) priors, and outcomes with standard deviation `noise`.

    With `learn_noise`, each arm has its own unknown noise. `noise` is then a guess worth two observations, and
    the prior of the mean scales with the noise, which keeps the model conjugate.
    """
    model, arm_idx, reward = _start(arms, float)
    with model:
        if learn_noise:
            sd = pm.math.sqrt(pm.InverseGamma("variance", 1.0, noise**2, dims="arm"))
            mean = pm.Normal("mean", mu, np.asarray(sigma) / noise * sd, dims="arm")
            pm.Normal("outcome", mean[arm_idx], sd[arm_idx], observed=reward, dims="obs")
        else:
            mean = pm.Normal("mean", mu, sigma, dims="arm")
            pm.Normal("outcome", mean[arm_idx], noise, observed=reward, dims="obs")
    return model


def poisson(arms: Arms = 10, *, alpha: ArrayLike = 1.0, beta: ArrayLike = 1.0) -> pm.Model:
    """Independent event rates with Gamma(alpha, beta) priors, whose mean is alpha / beta."""
    model, arm_idx, reward = _start(arms, int)
    with model:
        rate = pm.Gamma("rate", alpha, beta, dims="arm")
        pm.Poisson("outcome", rate[arm_idx], observed=reward, dims="obs")
    return model


def hierarchical(arms: Arms = 10, *, mu: float = 0.0, sigma: float = 1.5, spread: float = 1.0) -> pm.Model:
    """Success rates whose log-odds share a Normal(mu, sigma) mean and a HalfNormal(spread) standard deviation."""
    model, arm_idx, reward = _start(arms, int)
    with model:
        log_odds = pm.Normal("mu", mu, sigma) + pm.HalfNormal("tau", spread) * pm.Normal("z", dims="arm")
        pm.Deterministic("rate", pm.math.sigmoid(log_odds), dims="arm")
        pm.Bernoulli("outcome", model["rate"][arm_idx], observed=reward, dims="obs")
    return model


def correlated(
    arms: Arms = 10, *, positions: ArrayLike | None = None, lengthscale: float = 3.0, noise: float = 1.0
) -> pm.Model:
    """Normal outcomes whose means follow a Gaussian process of variance 1 over the arms' `positions`.

    Positions are numbers or feature vectors, by default 0, 1, 2, ... A new arm needs `{"position": ...}`.
    """
    model, arm_idx, reward = _start(arms, float)
    count = len(model.coords["arm"])
    places = np.reshape(np.arange(count) if positions is None else positions, (count, -1)).astype(float)
    with model:
        position = (
            pm.Data("position", places[:, 0], dims="arm")[:, None]
            if places.shape[1] == 1
            else pm.Data("position", places, dims=("arm", "axis"))
        )
        kernel = pm.gp.cov.Matern52(places.shape[1], lengthscale) + pm.gp.cov.WhiteNoise(1e-3)
        mean = pm.MvNormal("mean", 0.0, kernel(position), dims="arm")
        pm.Normal("outcome", mean[arm_idx], noise, observed=reward, dims="obs")
    return model


def linear(arms: Arms = 10, features: Arms = 5, *, sigma: float = 1.0, noise: float = 1.0) -> pm.Model:
    """Normal outcomes, with an intercept and slopes on the context vector `x` for each arm, all Normal(0, sigma)."""
    model, arm_idx, reward = _start(arms, float, feature=_labels("features", features))
    with model:
        pm.Normal("outcome", _regression(arm_idx, sigma, model), noise, observed=reward, dims="obs")
    return model


def logistic(arms: Arms = 10, features: Arms = 5, *, sigma: float = 1.0) -> pm.Model:
    """The same on the log-odds of a success."""
    model, arm_idx, reward = _start(arms, int, feature=_labels("features", features))
    with model:
        pm.Bernoulli("outcome", logit_p=_regression(arm_idx, sigma, model), observed=reward, dims="obs")
    return model


def drifting(arms: Arms = 10, times: Arms = 100, *, step: float = 0.1, sigma: float = 1.0) -> pm.Model:
    """Success rates whose log-odds start at Normal(0, sigma), and change by Normal(0, step) at each time."""
    model, arm_idx, reward = _start(arms, int, time=_labels("times", times))
    with model:
        time_idx = pm.Data("time_idx", np.zeros(0, int), dims="obs")
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=pm.Normal.dist(0, sigma), dims=("arm", "time"))
        pm.Bernoulli("outcome", logit_p=level[arm_idx, time_idx], observed=reward, dims="obs")
    return model


def period_adjusted(arms: Arms = 2, periods: Arms = 10, *, sigma: float = 0.5, step: float = 0.5) -> pm.Model:
    """Success rates for a trial under drift. Each arm's log-odds differ by Normal(0, sigma) from a shared level.

    The level starts at Normal(0, 1.5), and changes by Normal(0, step) from each period to the next.
    """
    model, arm_idx, reward = _start(arms, int, time=_labels("periods", periods))
    with model:
        time_idx = pm.Data("time_idx", np.zeros(0, int), dims="obs")
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=pm.Normal.dist(0, 1.5), dims="time")
        effect = pm.Normal("effect", 0, sigma, dims="arm")
        pm.Bernoulli("outcome", logit_p=level[time_idx] + effect[arm_idx], observed=reward, dims="obs")
    return model


def markov(arms: Arms = 10, states: int = 2, *, sigma: float = 1.0, noise: float = 1.0) -> pm.Model:
    """Normal outcomes with a Normal(0, sigma) mean for each arm and state. The context `state` has every arm's."""
    check_count("states", states, most=10**4)
    model, arm_idx, reward = _start(arms, float, level=list(range(states)))
    each = np.arange(len(model.coords["arm"]))
    with model:
        state = pm.Data("state", np.zeros((0, len(each)), int), dims=("obs", "arm"))
        means = pm.Normal("mean", 0, sigma, dims=("arm", "level"))[each, state]
        pm.Normal("outcome", (means * pm.math.eq(arm_idx[:, None], each)).sum(1), noise, observed=reward, dims="obs")
    return model


def _regression(arm_idx: Any, sigma: float, model: pm.Model) -> Any:
    x = pm.Data("x", np.zeros((0, len(model.coords["feature"]))), dims=("obs", "feature"))
    slope = pm.Normal("slope", 0, sigma, dims=("arm", "feature"))
    return pm.Normal("intercept", 0, sigma, dims="arm")[arm_idx] + (slope[arm_idx] * x).sum(-1)


def _labels(name: str, labels: Any) -> list[Any]:
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        check_count(f"{name}, unless it lists labels,", labels, most=10**6)
        return list(range(int(labels)))
    return list(labels)


def _start(arms: Arms, reward_type: type, **coords: list[Any]) -> tuple[pm.Model, Any, Any]:
    with pm.Model(coords={"arm": _labels("arms", arms), **coords}, model=None) as model:
        arm_idx = pm.Data("arm_idx", np.zeros(0, int), dims="obs")
        reward = pm.Data("reward", np.zeros(0, reward_type), dims="obs")
    return model, arm_idx, reward
