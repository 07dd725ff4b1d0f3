"""What each policy loses, and whether that follows the theory. Name the studies to run, or none for all."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

import bayesband as bb
from bayesband import environments, presets, stopping

THOMPSON = bb.ThompsonSampling()
pd.options.display.float_format = "{:.4g}".format


def summarise(
    model: Any, policies: Mapping[str, bb.Policy] | list[bb.Policy], seed: int = 2027, **options: Any
) -> pd.DataFrame:
    return bb.simulate(model, policies, random_seed=seed, progressbar=False, **options).summary()


def cells(summary: pd.DataFrame, measure: str = "regret") -> pd.Series:
    return summary.apply(lambda row: f"{row[measure]:.4g} ({row[measure + '_se']:.2g})", axis=1)


def field(horizon: int) -> dict[str, bb.Policy]:
    policies = [
        *(bb.Gittins(), bb.InformationDirected(), bb.BayesUCB(), THOMPSON),
        *(bb.ExpectedImprovement(), bb.ProbabilityOfImprovement(), bb.KLUCB(), bb.UCBTuned(), bb.UCB1()),
        *(bb.ExploreThenCommit(horizon), bb.EpsilonGreedy(), bb.Exp3(horizon=horizon), bb.Uniform()),
    ]
    optimistic = {
        "OptimisticGittins(T)": bb.OptimisticGittins(horizon),
        "the same, not front-loaded": bb.OptimisticGittins(horizon, front_loaded=False),
        "OptimisticGittins()": bb.OptimisticGittins(),
    }
    return optimistic | {type(policy).__name__: policy for policy in policies}


def classic() -> pd.DataFrame:
    """Bayesian regret of ten arms over 1,000 steps."""
    normal = {name: policy for name, policy in field(1000).items() if name not in ("UCBTuned", "Exp3")}
    return pd.DataFrame(
        {
            "Bernoulli": cells(summarise(presets.bernoulli(10), field(1000), runs=2000)),
            "Normal": cells(summarise(presets.normal(10), normal, runs=2000)),
        },
        index=list(field(1000)),
    )


def gittins() -> pd.DataFrame:
    """Optimistic Gittins with a known horizon: its regret, and that of the textbook weight and of Thompson sampling."""
    problems = {
        "10 Bernoulli arms, T = 1,000": (presets.bernoulli(10), 1000, 200_000),
        "4 Bernoulli arms, T = 100": (presets.bernoulli(4), 100, 100_000),
        "5 Bernoulli arms, T = 10,000": (presets.bernoulli(5), 10_000, 4000),
        "50 Bernoulli arms, T = 2,000": (presets.bernoulli(50), 2000, 4000),
        "8 rates near 2%, T = 5,000": (presets.bernoulli(8, alpha=2, beta=100), 5000, 4000),
        "10 Normal arms, T = 1,000": (presets.normal(10), 1000, 20_000),
        "6 Poisson arms, T = 500": (presets.poisson(6), 500, 20_000),
        "10 hierarchical arms, T = 500": (presets.hierarchical(10), 500, 400),
    }
    rows = {}
    for name, (model, horizon, runs) in problems.items():
        policies = dict(list(field(horizon).items())[:2]) | {"Thompson": THOMPSON}
        summary = summarise(model, policies, horizon=horizon, runs=runs)
        rows[name] = [
            *cells(summary),
            cells(summary, "difference").iloc[1],
            summary.regret.iloc[0] / summary.regret.iloc[2],
        ]
    return pd.DataFrame(rows, ["front-loaded", "textbook", "Thompson", "textbook's excess", "share of Thompson's"]).T


def optimum() -> pd.Series:
    """Each policy's regret less the exact optimum's, for two uniform Bernoulli arms and 100 steps."""
    least = 100 * 2 / 3 - bb.BayesOptimal(100).expected_successes()
    print(f"The least possible regret is {least:.4f}.")
    policies = {"BayesOptimal": bb.BayesOptimal(100)} | field(100)
    summary = pd.concat(
        [
            summarise(presets.bernoulli(2), policies, horizon=100, runs=50_000),
            summarise(presets.bernoulli(2), {"TreeSearch": bb.TreeSearch(100)}, horizon=100, runs=2000),
        ]
    )
    return cells(summary.assign(regret=summary.regret - least))


def growth() -> pd.DataFrame:
    """The worst regret over the hard family of two arms by horizon, and the exponent of its growth."""
    horizons, rows = [1000, 4000, 16_000, 64_000], {}
    for horizon in horizons:
        policies = {
            name: field(horizon)[name] for name in ("ExploreThenCommit", "EpsilonGreedy", "UCB1", "ThompsonSampling")
        }
        options = {"horizon": horizon, "runs": 200}
        gaps = np.geomspace(horizon**-0.5, 1, 12)
        regrets = [
            summarise(presets.bernoulli(2), policies, truth=environments.Hard(e), **options).regret for e in gaps
        ]
        rows[horizon] = pd.concat(regrets, axis=1).max(axis=1)
    table = pd.DataFrame(rows)
    return table.assign(exponent=np.polyfit(np.log(horizons), np.log(table.T), 1)[0])


def adversary() -> pd.DataFrame:
    """Regret by horizon against the best fixed arm of three, when an adversary knows the policy."""
    policies = {
        "UCB1": bb.UCB1(),
        "OptimisticGittins()": bb.OptimisticGittins(),
        "Exp3": bb.Exp3(),
        "Hedge": bb.Hedge(),
    }
    options = {"truth": environments.Adversary(), "runs": 200}
    return pd.DataFrame(
        {t: cells(summarise(presets.bernoulli(3), policies, horizon=t, **options)) for t in (1000, 4000, 16_000)}
    )


def change() -> pd.DataFrame:
    """Regret against the best of three arms at each step: over 20,000 steps, and over 200,000 with one switch."""
    means = [[0.8, 0.5, 0.2], [0.2, 0.5, 0.8], [0.3, 0.9, 0.4], [0.7, 0.2, 0.4]]
    worlds = {
        "three switches": (environments.Switching(means), 20_000, 200),
        "drift": (environments.Drifting(means), 20_000, 200),
        "one switch": (environments.Switching(means[:2]), 200_000, 40),
    }
    columns = {}
    for name, (world, horizon, runs) in worlds.items():
        policies: list[bb.Policy] = [bb.Exp3R(horizon)]
        for inner in (THOMPSON, bb.KLUCB(), bb.Exp3()):
            policies += [inner, bb.Discounted(inner, 0.998), bb.SlidingWindow(inner, 1000)]
            policies += [bb.Restarting(inner, 1500), bb.ChangeDetecting(inner)]
        columns[name] = cells(summarise(presets.bernoulli(3), policies, truth=world, horizon=horizon, runs=runs))
    return pd.DataFrame(columns)


def best_arm() -> pd.DataFrame:
    """Five arms at 0.6, 0.49, 0.49, 0.4 and 0.3: plays until the rule stops, and the share of wrong winners."""
    policies = {
        "TopTwoThompson": bb.TopTwoThompson(),
        "SuccessiveElimination": bb.SuccessiveElimination(),
        "Uniform": bb.Uniform(),
    }
    options = {"truth": {"rate": [0.6, 0.49, 0.49, 0.4, 0.3]}, "horizon": 10**6, "runs": 1000}
    rules = [stopping.Guarantee(0.1, 0.05), stopping.ExpectedLoss(0.002), stopping.Budget(500)]
    tables = {repr(rule): summarise(presets.bernoulli(5), policies, stop=rule, **options) for rule in rules}
    return pd.concat({name: t[["plays", "plays_se", "error_rate", "error_rate_se"]] for name, t in tables.items()})


STUDIES: dict[str, Callable[[], Any]] = {
    f.__name__: f for f in (classic, gittins, optimum, growth, adversary, change, best_arm)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        print(f"\n{name}: {STUDIES[name].__doc__}")
        print(STUDIES[name]().to_string(), flush=True)
