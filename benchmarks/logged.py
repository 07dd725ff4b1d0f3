"""How often intervals from a log cover the truth, and what the Open Bandit Thompson log says of the uniform policy."""

import argparse
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy import special

import bayesband as bb

ROWS = 1000
CASES = {
    "uniform, rates 0.3 0.4 0.5": (bb.Uniform(), (0.3, 0.4, 0.5), "binary"),
    "epsilon-greedy, the same": (bb.EpsilonGreedy(0.2), (0.3, 0.4, 0.5), "binary"),
    "Thompson, the same": (bb.ThompsonSampling(), (0.3, 0.4, 0.5), "binary"),
    "Thompson, equal rates": (bb.ThompsonSampling(), (0.4, 0.4, 0.4), "binary"),
    "Thompson, rates 0.01 0.02 0.03": (bb.ThompsonSampling(), (0.01, 0.02, 0.03), "binary"),
    "Thompson, Normal means 0 0.2 0.4": (bb.ThompsonSampling(), (0, 0.2, 0.4), "normal"),
    "Thompson, skewed revenue": (bb.ThompsonSampling(), (0.2, 0.3, 0.4), "skewed"),
    "Thompson, logistic context": (bb.ThompsonSampling(), (-0.5, 0, 0.5), "context"),
}


def covered(case: str, seeds: np.ndarray) -> list[dict[str, float]]:
    policy, means, kind = CASES[case]
    model = {"binary": bb.presets.bernoulli, "context": lambda arms: bb.presets.logistic(arms, 2)}.get(
        kind, bb.presets.normal
    )(3)
    slopes, means, results = np.array([1.0, -1.0, 0.0]), np.array(means, float), []
    for seed in seeds:
        rng, bandit = np.random.default_rng([1, seed]), bb.Bandit(model, policy, propensities=True, random_seed=seed)
        ages = rng.normal(size=ROWS)
        truth = special.expit(means + ages[:, None] * slopes) if kind == "context" else np.tile(means, (ROWS, 1))
        outcomes = {
            "normal": truth + rng.normal(size=truth.shape),
            "skewed": (rng.random(truth.shape) < truth / 2) * rng.exponential(2, truth.shape),
        }.get(kind, rng.random(truth.shape) < truth)
        for age, own in zip(ages, outcomes, strict=True):
            decision = bandit.choose({"x": [1, age]} if kind == "context" else None)
            bandit.update(decision, own[bandit.arms.index(decision.arm)])
        log = bb.Log(bandit.history().assign(age=ages), contexts=["age"] * (kind == "context"), arms=bandit.arms)
        values, evaluation = truth.mean(0), log.evaluate("uniform")
        estimates, arms = evaluation.estimates, log.arm_means()
        plain = log.table.groupby("arm").reward.agg(["mean", "sem"]).reindex(bandit.arms)
        results.append(
            dict((estimates.lower <= values.mean()) & (values.mean() <= estimates.upper))
            | dict(((arms.lower <= values) & (values <= arms.upper)).rename("arm {}".format))
            | dict(((plain["mean"] - values).abs() <= 1.96 * plain["sem"]).rename("plain {}".format))
            | {"good overlap": evaluation.overlap.verdict == "good"}
        )
    return results


def open_bandit(path: Path) -> None:
    table = pd.read_csv(path)
    uniform, features = table[table.policy == "random"], ["position", *table.filter(like="user_feature")]
    thompson = table[table.policy != "random"].sort_values("timestamp").astype(dict.fromkeys(features, str))
    log = bb.Log(thompson, arm="item_id", reward="click", propensity="propensity_score", contexts=features)
    print(f"Uniform policy, observed: {uniform.click.mean():.4f} ({uniform.click.sem():.4f})")
    print(f"Thompson policy, observed: {thompson.click.mean():.4f}\n\n{log.evaluate('uniform')}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("open_bandit", type=Path, nargs="?", help="the sample, as a CSV file")
    parser.add_argument("--runs", type=int, default=400)
    options = parser.parse_args()
    if options.open_bandit:
        open_bandit(options.open_bandit)
    shares = {}
    for case in CASES if options.runs else ():
        jobs = (joblib.delayed(covered)(case, some) for some in np.array_split(np.arange(options.runs), 8))
        share = pd.DataFrame([row for rows in joblib.Parallel(-1)(jobs) for row in rows]).mean()
        worst = {"arm means, worst": share.filter(like="arm ").min(), "plain, worst": share.filter(like="plain").min()}
        shares[case] = dict(share[:4]) | worst | {"good overlap": share["good overlap"]}
    print(pd.DataFrame(shares).T.to_string(float_format="{:.3f}".format))
