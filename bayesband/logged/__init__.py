"""Answers from logged decisions: what another policy would have earned, and each arm's mean."""

from bayesband.logged.evaluation import Evaluation
from bayesband.logged.log import Log

__all__ = ["Evaluation", "Log"]
