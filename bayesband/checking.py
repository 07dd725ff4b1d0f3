"""Model checking: predictive draws and the pointwise log-likelihood for ArviZ, and the gap to a fresh NUTS fit."""

from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr
from pytensor.tensor.random.basic import NormalRV

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import CannotDrawError, warn
from bayesband.inference import draw_parameters
from bayesband.model import ARM, BanditModel
from bayesband.model.payoff import Payoff
from bayesband.randomness import seed_sequence
from bayesband.summaries import best_share, label_draws, label_variables

DRAWS = 12_000
_PRIOR_DRAWS = 500
_ROWS_AT_ONCE = 200


def predictive_groups(
    model: BanditModel, posterior: Parameters, rows: Rows, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """A predictive group is left out if it cannot be drawn, as when a vague prior gives a Poisson mean of 1e30."""
    prior = draw_parameters(model.with_history(rows[:0]), _PRIOR_DRAWS, seed_sequence(rng))
    groups = {"prior": label_draws(model, prior)}
    if not len(rows):
        return groups
    blocks = [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]

    def by_row(parts: list[dict[str, Array]]) -> xr.Dataset:
        joined = {name: np.concatenate([part[name] for part in parts], axis=1)[None] for name in parts[0]}
        return label_variables(model, joined, ("chain", "draw", *model.dims[ARM][:1]))

    for group, parameters in (("prior_predictive", prior), ("posterior_predictive", posterior)):
        with suppress(NotImplementedError, CannotDrawError):
            groups[group] = by_row([model.forward.predictive(parameters, block, rng) for block in blocks])
    # A row is the unit that can be left out, so several outcomes share one joint term.
    name, points = "+".join(model.declaration.observed), model.density.unconstrain(posterior)
    groups["log_likelihood"] = by_row([{name: model.density.log_likelihood(points, block)} for block in blocks])
    return groups


def gap_to_nuts(
    model: BanditModel, rows: Rows, queries: Rows, ours: Array, sign: int, rng: np.random.Generator
) -> dict[str, Any]:
    """How `ours`, draws of the rewards averaged over `queries`, differ from NUTS at the worst arm."""
    from bayesband.inference.refitting import NUTS

    model = model.covering(np.concatenate([rows, queries]))
    nuts = NUTS(model)
    # PyMC's own starting point may break a constraint such as `ordered`. The transformed origin cannot.
    starts = rng.uniform(-1, 1, (64, model.density.size)) if model.declaration.constrained else None
    trace = nuts.sample(rows, starts, DRAWS, rng)
    theirs = model.average_rewards(nuts.parameters(trace), queries)
    sd = np.maximum(theirs.std(0), 1e-9 * np.abs(theirs.mean(0)) + 1e-300)
    gaps = {
        "mean_gap": (ours.mean(0) - theirs.mean(0)) / sd,
        "sd_gap": (ours.std(0) - theirs.std(0)) / sd,
        "prob_best_gap": best_share(sign * ours).mean(0) - best_share(sign * theirs).mean(0),
    }
    own = {f"nuts_{name}": value for name, value in nuts.measure(trace).items()}
    return {name: float(np.abs(gap).max()) for name, gap in gaps.items()} | own


def warn_of_scale(model: BanditModel, rows: Rows, means: Array) -> None:
    """If recent Normal outcomes are far further from their arms' posterior `means` than a known noise allows."""
    if not len(rows) or model.contextual or not model.declaration.reward_is_outcome:
        return
    outcome, rows = model.declaration.sole_outcome(NormalRV), rows[-1000:]
    if outcome and (noise := Payoff(model).noise) is not None:
        distance = np.median(np.abs(rows[outcome] - means[rows[ARM]]) / noise[rows[ARM]])
        if distance > 5:
            warn(
                f"Outcomes are typically {distance:.0f} standard deviations from the model's means, so its intervals "
                "are wrong. Give the priors and the noise in the data's units: a preset takes mu, sigma and noise."
            )
