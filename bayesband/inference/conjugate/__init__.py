"""Exact posteriors from sufficient statistics. Each family is one file, listed in `recognition.FAMILIES`."""

from bayesband.inference.conjugate.beta import BetaFamily
from bayesband.inference.conjugate.engine import ConjugateEngine, linear_reward
from bayesband.inference.conjugate.family import NotConjugateError
from bayesband.inference.conjugate.recognition import recognize

__all__ = ["BetaFamily", "ConjugateEngine", "NotConjugateError", "linear_reward", "recognize"]
