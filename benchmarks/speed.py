"""Decisions and studies beside their peers, with default settings. Exits with 1 if a target is missed.

With the argument `cores`, large studies on two cores beside one.
"""

import sys
import warnings
from collections.abc import Callable

import bayesianbandits
import numpy as np
import peers
import pymc as pm
from contextual import logistic, ours
from loky import get_reusable_executor
from timing import Trial, peak_memory, race, report, timed, use_one_core

import bayesband as bb

APPROXIMATORS = {
    "Laplace": bayesianbandits.LaplaceApproximator(),
    "one step": bayesianbandits.LaplaceApproximator(n_iter=1),
    "RVGA": bayesianbandits.RVGAApproximator(),
}


def hierarchical() -> pm.Model:
    with pm.Model(coords={"arm": range(10)}) as model:
        arm_idx = pm.Data("arm_idx", np.zeros(0, int), dims="obs")
        reward = pm.Data("reward", np.zeros(0, int), dims="obs")
        log_odds = pm.Normal("mu", -1, 1) + pm.HalfNormal("tau", 1) * pm.Normal("z", dims="arm")
        pm.Bernoulli("click", logit_p=log_odds[arm_idx], observed=reward, dims="obs")
    return model


def casino(seed: int, steps: int) -> tuple[list[float], list[float]]:
    """Ten rates from the hierarchical prior, and the uniform numbers that decide the outcomes."""
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-1, 1) + abs(rng.normal()) * rng.normal(size=10)
    return (1 / (1 + np.exp(-log_odds))).tolist(), rng.random(steps).tolist()


def live(model: pm.Model, rates: list[float], uniforms: list[float]) -> tuple[float, bb.Bandit]:
    bandit = bb.Bandit(model, random_seed=1)

    def play() -> None:
        for uniform in uniforms:
            decision = bandit.choose()
            bandit.update(decision, uniform < rates[decision.arm])

    return timed(play, len(uniforms)), bandit


def study(model: pm.Model, runs: int, seed: int) -> float:
    """The whole call, with reading the model and building its functions."""
    options = {"runs": runs, "horizon": 1000, "random_seed": seed, "progressbar": False}
    return timed(lambda: bb.simulate(model, bb.ThompsonSampling(), **options), runs * 1000)


def contextual(make: Callable[..., peers.Player], **options: object) -> Trial:
    """3 arms by 20 features, for 1,000 steps after the first."""

    def trial(seed: int) -> float:
        problem, play = logistic(seed), make(3, 20, seed, **options)
        steps = list(zip(problem.contexts, problem.outcomes, strict=True))[:1001]
        play(*steps.pop(0))
        with warnings.catch_warnings(action="ignore"):
            return timed(lambda: [play(*step) for step in steps], len(steps))

    return trial


def two_cores() -> bool:
    """Each call starts its own worker processes, as a script's would. The times are medians of three turns."""

    def trial(model: pm.Model, runs: int, cores: int, seed: int) -> float:
        get_reusable_executor().shutdown()
        options = {"runs": runs, "horizon": 1000, "cores": cores, "random_seed": seed, "progressbar": False}
        return timed(lambda: bb.simulate(model, bb.ThompsonSampling(), **options))

    met = True
    for name, model, runs in (("Beta", bb.presets.bernoulli(10), 300_000), ("hierarchical", hierarchical(), 2500)):
        trial(model, 16, 1, 0)
        one, two = np.median([[trial(model, runs, cores, seed) for cores in (1, 2)] for seed in range(3)], axis=0)
        met &= report(f"two cores, {name}, {runs:,} x 1,000", two, "one core", one, 1.7)
    return met


def large_study() -> None:
    bb.simulate(
        bb.presets.bernoulli(10), bb.ThompsonSampling(), runs=10_000, horizon=10_000, progressbar=False, cores=1
    )


def main() -> bool:
    use_one_core("river", "nutpie", "bayesianbandits", "vowpalwabbit")
    small = peak_memory("Beta study, 10,000 x 10,000", "import speed; speed.large_study()")
    beta, pooled = bb.presets.bernoulli(10), hierarchical()
    rows = live(pooled, *casino(0, 500))[1].history()
    times = race(
        {
            "beta": lambda seed: live(beta, *casino(seed, 20_000))[0],
            "river": lambda seed: peers.river_thompson(*casino(seed, 20_000)),
            "beta study": lambda seed: study(beta, 2000, seed),
            "numpy": lambda seed: peers.numpy_study(2000, 1000, 10, seed),
            "pooled": lambda seed: live(pooled, *casino(seed, 1000))[0],
            "refit": peers.nutpie_refit(
                pooled, [{"arm_idx": rows.arm.to_numpy(), "reward": rows.reward.to_numpy()}] * 9
            ),
            "pooled study": lambda seed: study(pooled, 250, seed),
            "logistic": contextual(ours, policy=bb.ThompsonSampling()),
            "Vowpal Wabbit": contextual(peers.vowpal_wabbit, options="--bag 5"),
        }
        | {
            name: contextual(peers.bayesianbandits_logistic, alpha=1.0, approximator=approximator)
            for name, approximator in APPROXIMATORS.items()
        }
    )
    met = [
        report("choose + update, 10 Beta arms", times["beta"], "river", times["river"], 2),
        report("choose + update, hierarchical, 1,000 steps", times["pooled"], "nutpie refit", times["refit"], 1000),
        report(
            "choose + update, logistic, 3 x 20",
            times["logistic"],
            "bayesianbandits",
            min(map(times.get, APPROXIMATORS)),
            10,
        ),
        report("the same", times["logistic"], "Vowpal Wabbit", times["Vowpal Wabbit"], 1),
        report("study step, Beta, 2,000 x 1,000", times["beta study"], "NumPy by hand", times["numpy"], 2),
        report(
            "study step, hierarchical, 250 x 1,000",
            times["pooled study"],
            "nutpie refit",
            times["refit"],
            4000,
        ),
    ]
    return small and all(met)


if __name__ == "__main__":
    sys.exit(not (two_cores() if sys.argv[1:] == ["cores"] else main()))
