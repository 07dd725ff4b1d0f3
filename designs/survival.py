"""Months until relapse. Each look censors the patients at its date, and the last comes a year after the last entry."""

import numpy as np
import pymc as pm

from bayesband import trials

with pm.Model(coords={"arm": ["standard", "new"]}) as model:
    arm_idx = pm.Data("arm_idx", np.zeros(0, int), dims="obs")
    months = pm.Data("months", np.zeros(0), dims="obs")
    followed = pm.Data("followed", np.zeros(0), dims="obs")
    hazard = pm.Gamma("hazard", 1, 12, dims="arm")
    pm.Censored("relapse", pm.Exponential.dist(hazard[arm_idx]), None, followed, observed=months, dims="obs")
    pm.Deterministic("expected_reward", np.log(2) / hazard[arm_idx], dims="obs")  # the median

design = trials.Design(
    model,
    looks=[200, 300, 400],
    control="standard",
    allocation=trials.Blocks(4),
    rules=[trials.Superiority([0.999, 0.995, 0.978]), trials.Futility(0.8)],
    follow_up=12,
)

scenarios = {
    "null": trials.Scenario({"hazard": 0.08}, accrual=15),
    "hazard ratio 0.7": trials.Scenario({"hazard": [0.08, 0.056]}, accrual=15),
}
