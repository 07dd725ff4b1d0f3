"""The engines that keep a posterior up to date, and the choice among them."""

from bayesband.inference.base import Engine, Inference, Marginals, Sampler
from bayesband.inference.choice import choose_inference, draw_parameters, is_from_model

__all__ = ["Engine", "Inference", "Marginals", "Sampler", "choose_inference", "draw_parameters", "is_from_model"]
