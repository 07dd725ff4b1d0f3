"""Three drugs against standard care, for a harmful event. Shares adapt, and a winner becomes the new control."""

import bayesband as bb
from bayesband import trials

design = trials.Design(
    bb.presets.bernoulli(["standard care", "A", "B", "C"]),
    looks=range(200, 2001, 200),
    control="standard care",
    direction="minimize",
    allocation=trials.Adaptive(floor=0.1, control="sqrt"),
    rules=[
        trials.Inferiority(0.01),
        trials.Superiority(0.99),
        trials.Futility(0.9, margin=0.03, first_control_only=True),
    ],
    on_success="promote",
)

scenarios = {"null": {"rate": 0.25}, "C is best": {"rate": [0.25, 0.25, 0.22, 0.18]}}
