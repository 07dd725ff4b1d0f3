"""The methods by name. Each is imported only when it is chosen, since some need torch or scikit-learn."""

from importlib import import_module

from bayesband.optimize.methods.base import Method
from bayesband.optimize.methods.continuum import ContinuumBandit, Structure
from bayesband.optimize.task import Task

_OTHERS = {
    "forest": "forest.ForestSearch",
    "direct": "direct.Direct",
    "hoo": "trees.HOO",
    "bast": "trees.BAST",
    "zooming": "arms.Zooming",
    "grid": "arms.Grid",
}
METHODS = ("gp", *_OTHERS)


def start_method(name: str, task: Task) -> Method:
    """Any but "gp", which has options of its own."""
    module, attribute = _OTHERS[name].split(".")
    kind = getattr(import_module(f"{__package__}.{module}"), attribute)
    if issubclass(kind, Structure):
        return ContinuumBandit(kind, task)
    if task.lipschitz is not None:
        raise ValueError(f'method="{name}" has no use for lipschitz.')
    return kind(task)
