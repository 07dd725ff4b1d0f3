"""What a fixed policy would have earned, from rows that are weighted by its probabilities over the logged ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.display import Part, Shown
from bayesband.logged.sequences import Bounds, fixed_interval, guarded

_FEWEST_ROWS, _LEAST_SHARE = 100, 0.01
"""Overlap is weak if the weights leave fewer effective rows than this, or than this share of the rows."""
_SAFEST = {"weak": "doubly robust", "inconsistent": "self-normalised"}
"""Under these verdicts, every interval takes in this one."""
_ERRORS = 3
"""The weights should average 1, to within so many standard errors."""


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Shown):
    estimates: pd.DataFrame
    """By estimator: the mean reward, its standard error, and the ends of its interval."""
    overlap: pd.Series
    """The rows, how many they are worth, the weights' mean and largest, a `verdict`, and the rows left out."""

    def _parts(self) -> list[Part]:
        overlap = self.overlap
        left_out = [f"{overlap[name]:,} {name.replace('_', ' ')}" for name in overlap.index[-2:] if overlap[name]]
        advice = {
            "good": "",
            "weak": " A few rows decide the estimates.",
            "lacking": " The log hardly makes some of the target's choices, so the intervals allow any reward there.",
            "inconsistent": " The propensities are too small, or rounds are missing. Trust the self-normalised one.",
        }
        verdict = (
            f"Overlap: {overlap.verdict}.{advice[overlap.verdict]}\n"
            f"{overlap.rows:,} rows are worth {overlap.effective_rows:,.0f}. The weights should average 1: they "
            f"average {overlap.mean_weight:.3f} ({overlap.mean_weight_se:.3f}), and the largest is "
            f"{overlap.largest_weight:,.4g}." + f"\nLeft out: {', '.join(left_out)}." * bool(left_out)
        )
        return ["The target's mean reward", self.estimates.map("{:.4g}".format), verdict]


def evaluate(
    weights: Array,
    rewards: Array,
    expected: Array,
    fitted: Array,
    bounds: Bounds,
    ci_prob: float,
    rng: np.random.Generator,
    left_out: dict[str, int],
) -> Evaluation:
    """`expected` is each row's predicted reward under the target, and `fitted` that of the arm that was played."""
    check = overlap(weights)

    def averaged(terms: Array) -> tuple[float, ...]:
        estimate, se = terms.mean(), terms.std() / np.sqrt(max(len(terms) - 1, 1))
        return estimate, se, *guarded(estimate, se, max(check["effective_rows"], 1e-9), rewards, bounds, ci_prob)

    kept = rng.random(len(weights)) * weights.max() < weights
    estimates = pd.DataFrame.from_dict(
        {
            "replay": fixed_interval(rewards, kept.astype(float), bounds, ci_prob),
            "inverse propensity": averaged(weights * rewards),
            "self-normalised": fixed_interval(rewards, weights, bounds, ci_prob),
            "doubly robust": averaged(expected + weights * (rewards - fitted)),
        },
        "index",
        columns=["estimate", "se", "lower", "upper"],
    )
    if check["verdict"] == "lacking":
        unseen, (low, high) = 1 - check["mean_weight"], bounds or (rewards.min(), rewards.max())
        seen = np.where(estimates.index == "inverse propensity", 1, max(1 - unseen, 1e-300))
        estimates["lower"] = np.minimum(estimates.lower, seen * estimates.lower + unseen * low)
        estimates["upper"] = np.maximum(estimates.upper, seen * estimates.upper + unseen * high)
        estimates[["lower", "upper"]] = estimates[["lower", "upper"]].clip(*(bounds or (None, None)))
    if check["verdict"] in _SAFEST:
        safest = estimates.loc[_SAFEST[check["verdict"]]]
        estimates = estimates.assign(
            lower=estimates.lower.clip(upper=safest.lower), upper=estimates.upper.clip(safest.upper)
        )
    return Evaluation(estimates, pd.Series(check | left_out, dtype=object))


def overlap(weights: Array) -> dict[str, Any]:
    mean, se = weights.mean(), weights.std() / np.sqrt(len(weights))
    effective = weights.sum() ** 2 / max(weights @ weights, 1e-300)
    if abs(mean - 1) > _ERRORS * se + 1e-3:
        verdict = "lacking" if mean < 1 else "inconsistent"
    else:
        verdict = "weak" if effective < max(_FEWEST_ROWS, _LEAST_SHARE * len(weights)) else "good"
    return {
        "rows": len(weights),
        "effective_rows": effective,
        "mean_weight": mean,
        "mean_weight_se": se,
        "largest_weight": weights.max(),
        "verdict": verdict,
    }
