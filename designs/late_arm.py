"""A platform trial of a response. A third drug joins later, and each drug that beats placebo graduates."""

import bayesband as bb
from bayesband import trials

design = trials.Design(
    bb.presets.bernoulli(["placebo", "A", "B", "late"]),
    looks=range(150, 901, 150),
    control="placebo",
    allocation=trials.Blocks(),
    rules=[trials.Superiority(0.995), trials.Futility(0.95, margin=0.05, binding=False)],
    on_success="graduate",
    joins={"late": 300},
)

enrolment = {"accrual": {0: 10, 6: 30}, "delay": 1, "dropout": 0.05}
scenarios = {
    "null": trials.Scenario({"rate": 0.3}, **enrolment),
    "two work": trials.Scenario({"rate": [0.3, 0.3, 0.45, 0.5]}, **enrolment),
}
