"""Adaptive clinical trials: design, simulate, calibrate and analyse, from a PyMC model."""

from bayesband.trials.allocation import Adaptive, Blocks, Fixed
from bayesband.trials.calibration import Calibration
from bayesband.trials.design import Design, compare
from bayesband.trials.interim import Analysis
from bayesband.trials.look import Look
from bayesband.trials.result import Result
from bayesband.trials.rules import Custom, Equivalence, Futility, Inferiority, Predictive, Rule, Superiority
from bayesband.trials.scenario import Scenario
from bayesband.trials.trial import Trial

__all__ = [
    "Adaptive",
    "Analysis",
    "Blocks",
    "Calibration",
    "Custom",
    "Design",
    "Equivalence",
    "Fixed",
    "Futility",
    "Inferiority",
    "Look",
    "Predictive",
    "Result",
    "Rule",
    "Scenario",
    "Superiority",
    "Trial",
    "compare",
]
