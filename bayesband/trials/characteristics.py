"""What is measured in each simulated trial. A measure that does not apply to a trial is NaN there."""

from dataclasses import dataclass

import numpy as np

from bayesband.arrays import Array
from bayesband.trials.course import EQUIVALENT, FUTILE, INFERIOR, OUTCOMES
from bayesband.trials.patients import World
from bayesband.trials.runner import Example
from bayesband.trials.truth import rounding

_WRONG_WAY = 0.1
"""The share of the patients since the last arm joined by which a worse arm must outnumber the best."""


@dataclass(frozen=True)
class Cell:
    """The trials of one design under one scenario."""

    world: World
    trials: dict[str, Array]
    shares: Array
    examples: list[Example]

    @property
    def is_null(self) -> bool:
        """Whether every arm is as good as it can be without being better: equal, or at a non-inferiority margin."""
        margin, advantages = self.world.plan.margin, self.trials["advantage"][:, self._compared]
        advantages = advantages[np.isfinite(advantages)]
        return bool(((advantages <= margin) & (advantages >= 1.05 * min(margin, 0))).all())

    @property
    def is_left_to_chance(self) -> bool:
        """Whether what is drawn for each trial decides if an arm is truly better."""
        advantages = self.trials["advantage"][:, self._compared]
        better = advantages > self.world.plan.margin
        return bool(self.world.drawn and (better.any(0) & (~better & np.isfinite(advantages)).any(0)).any())

    @property
    def _compared(self) -> Array:
        return np.arange(len(self.world.plan.joins)) != self.world.plan.control

    def by_trial(self) -> dict[str, Array]:
        plan, timeline, trials = self.world.plan, self.world.timeline, self.trials
        n, sizes, found = trials["sizes"].sum(1), trials["sizes"], trials["superior"] & ~trials["false"]
        effective = found | (self._compared & (trials["advantage"] > plan.margin))
        possible = effective.any(1)
        truth = plan.sign * trials["truth"]
        worse = truth < truth.max(1, keepdims=True) - rounding(truth)
        concurrent = trials["concurrent_sizes"]
        excess = ((concurrent * worse).max(1) - (concurrent * ~worse).max(1)) / concurrent.sum(1)
        measures = {
            "false_positive": trials["false_positive"],
            "power": np.where(possible, found.any(1), np.nan),
            "power_all": np.where(possible, (found == effective).all(1), np.nan),
            "success": trials["superior"].any(1),
            **{outcome: trials["outcome"] == i for i, outcome in enumerate(OUTCOMES)},
            "n": n,
            "duration": timeline.dates[trials["look"]],
            "mean_outcome": trials["outcome_sum"] / np.maximum(timeline.kept.cumsum()[n - 1], 1),
            "best_arm_share": np.where(worse.any(1), (sizes * ~worse).sum(1) / n, np.nan),
            "wrong_way": np.where(worse.any(1), excess > _WRONG_WAY, np.nan),
        }
        return {name: values for name, values in measures.items() if name != "duration" or not np.isnan(values[0])}

    def by_arm(self) -> dict[str, Array]:
        """Shape (trial, arm)."""
        plan, trials = self.world.plan, self.trials
        sizes, truth = trials["sizes"], trials["truth"]
        # The true means under `drift` are not known, though equal arms stay equal.
        known = (sizes > 0) & (not self.world.drift)
        measures = {
            "truth": truth,
            "superior": trials["superior"],
            "inferior": trials["states"] == INFERIOR,
            "equivalent": trials["states"] == EQUIVALENT,
            "futile": trials["states"] == FUTILE,
            "n": sizes,
            "share": sizes / sizes.sum(1, keepdims=True),
            "bias": np.where(known, trials["estimate"] - truth, np.nan),
            "coverage": np.where(known, trials["covered"], np.nan),
        }
        if not plan.controlled:
            return measures
        known = (known | (trials["advantage"] == 0)) & ~np.isnan(trials["effect_error"])
        return measures | {
            "effect_bias": np.where(known, trials["effect_error"], np.nan),
            "effect_coverage": np.where(known, trials["effect_covered"], np.nan),
        }

    def by_look(self) -> dict[str, Array]:
        """Shape (trial, look)."""
        looks = np.arange(len(self.world.plan.looks))
        here = self.trials["look"][:, None] == looks
        outcomes = {outcome: here & (self.trials["outcome"] == i)[:, None] for i, outcome in enumerate(OUTCOMES)}
        return {"stopped": here, "stopped_by": self.trials["look"][:, None] <= looks, **outcomes}


@np.errstate(invalid="ignore", divide="ignore")
def average(measures: dict[str, Array]) -> dict[str, Array]:
    """Means over the trials, each followed by its standard error."""
    columns: dict[str, Array] = {}
    for name, values in measures.items():
        if values.dtype == bool:
            mean, count = values.mean(0), np.array(len(values))
            variance = mean * (1 - mean)
        else:
            count = (~np.isnan(values)).sum(0)
            mean = np.nansum(values, 0) / count
            variance = np.nansum((values - mean) ** 2, 0) / count
        columns |= {name: mean, f"{name}_se": np.sqrt(variance / (count - 1))}
    return columns
