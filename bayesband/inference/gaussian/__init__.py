"""Gaussian priors and one linear predictor: Kalman updates for Normal noise, expectation propagation otherwise."""

from bayesband.inference.gaussian.arms import GaussianArmsEngine, structure_of_one_arm
from bayesband.inference.gaussian.engine import GaussianEngine
from bayesband.inference.gaussian.mixture import MixtureEngine
from bayesband.inference.gaussian.process import NotGaussianError
from bayesband.inference.gaussian.structure import Structure

__all__ = [
    "GaussianArmsEngine",
    "GaussianEngine",
    "MixtureEngine",
    "NotGaussianError",
    "Structure",
    "structure_of_one_arm",
]
