"""Indomethacin against pancreatitis, adjusted for the site and a risk score, after Elmunzer et al. (2012).

    bayesband trial designs/site_and_risk.py --contexts PATIENTS.csv --data PATIENTS.csv

The file has the columns arm, reward (1 for pancreatitis), site and risk.
"""

import numpy as np
import pymc as pm

from bayesband import trials

with pm.Model(coords={"arm": ["placebo", "indomethacin"], "centre": ["UM", "IU", "UK", "Case"]}) as model:
    arm_idx = pm.Data("arm_idx", np.zeros(0, int), dims="obs")
    reward = pm.Data("reward", np.zeros(0, int), dims="obs")
    site = pm.Data("site", np.zeros(0, int), dims="obs")
    risk = pm.Data("risk", np.zeros(0), dims="obs")
    base = pm.Normal("base", -1.5, 1) + pm.Normal("by_site", 0, 0.5, dims="centre")[site]
    log_odds = base + pm.Normal("slope", 0, 0.5) * (risk - 2.5) + pm.Normal("effect", 0, 1) * arm_idx
    pm.Bernoulli("pancreatitis", logit_p=log_odds, observed=reward, dims="obs")

design = trials.Design(
    model,
    looks=[200, 300, 400, 500, 600],
    control="placebo",
    direction="minimize",
    allocation=trials.Adaptive(power=0.5, floor=0.3),
    rules=[trials.Superiority(0.99), trials.Futility(0.9, margin=0.02)],
)

usual = {"base": -1.5, "by_site": [0.6, -0.5, -0.1, 0.0], "slope": 0.5}
scenarios = {"null": usual | {"effect": 0}, "odds halved": usual | {"effect": np.log(0.5)}}
