"""Optimisation of functions. Only this package imports torch, and only when a Gaussian process is needed."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["acquisition"])
