"""Hierarchies of many arms: weighted values of the shared parameters, and given each, a grid for each arm's own."""

from bayesband.inference.nested.engine import NestedEngine
from bayesband.inference.nested.hierarchy import Hierarchy

__all__ = ["Hierarchy", "NestedEngine"]
