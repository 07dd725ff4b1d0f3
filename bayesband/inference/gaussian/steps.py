"""A whole decision, or a whole update, in one compiled call, for predictors that have a table.

Each only strings together the kernels that the general path calls one by one.
"""

import numpy as np
from numba import njit

from bayesband.arrays import Array
from bayesband.inference.gaussian.belief import absorb, predict, project
from bayesband.inference.gaussian.predictor import from_table
from bayesband.inference.gaussian.sites import ENTRIES, NODES, match
from bayesband.inference.variates import fill_normal

_TRIES = 5


@njit(cache=True, error_model="numpy")
def draw(
    table: Array, cells: Array, contexts: Array, mean: Array, root: Array, dice: Array, is_logistic: bool, out: Array
) -> None:
    """Each arm's predictor, or its logistic function, shape (run, decision, arm)."""
    noise = np.empty((1, len(mean), cells.shape[1], root.shape[2]))
    fill_normal(dice, noise.ravel())
    features = from_table(table, cells, contexts, np.arange(len(table)).reshape(1, 1, -1))
    flat = out.ravel()
    for i, eta in enumerate(predict(mean, root, features, noise).ravel()):
        flat[i] = 1 / (1 + np.exp(-eta)) if is_logistic else eta


@njit(cache=True, error_model="numpy")
def add_logistic(
    table: Array,
    cells: Array,
    contexts: Array,
    arms: Array,
    outcomes: Array,
    mean: Array,
    root: Array,
    kept: Array,
    place: int,
) -> bool:
    """Absorb each run's row and keep its site, or change nothing and say so if the fit needs more care."""
    runs = len(mean)
    features = from_table(table, cells, contexts, arms.copy().reshape(runs, 1, 1)).reshape(runs, 1, -1)
    means, variances = project(mean, root, features)
    centers, scales, evidence = means.copy(), np.sqrt(variances), np.empty((runs, 1))
    values, sites, settled = (
        np.empty((len(NODES), runs, 1)),
        np.zeros((runs, 1, ENTRIES)),
        np.empty((runs, 1), np.bool_),
    )
    for _ in range(_TRIES):
        for run in range(runs):
            if outcomes[run, 0] != 0 and outcomes[run, 0] != 1:
                return False
            for i, node in enumerate(NODES):
                odds = (2 * outcomes[run, 0] - 1) * (centers[run, 0] + scales[run, 0] * node)
                values[i, run, 0] = min(odds, 0.0) - np.log(1 + np.exp(-abs(odds)))
        if match(values, NODES, means, variances, centers, scales, sites, evidence, settled):
            absorb(mean, root, features, sites)
            for run, entry in np.ndindex(runs, ENTRIES):
                kept[run, place, entry] = sites[run, 0, entry]
            return True
    return False
