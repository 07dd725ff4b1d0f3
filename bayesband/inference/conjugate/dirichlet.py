"""A Dirichlet prior with Categorical outcomes."""

import numpy as np
from numba import njit
from pytensor.graph import Variable
from pytensor.tensor.random.basic import CategoricalRV, DirichletRV
from scipy.special import softmax

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.conjugate import family
from bayesband.inference.conjugate.family import Family, State
from bayesband.inference.variates import log_gammas
from bayesband.model import ARM, BanditModel
from bayesband.model.algebra import is_indexed_by_arm
from bayesband.randomness import Stream


class DirichletFamily(Family):
    likelihoods = (CategoricalRV,)
    independent = True
    signal = None

    def __init__(self, model: BanditModel, likelihood: Variable, outcome: str) -> None:
        [p] = family.arguments(likelihood)
        if not (p.ndim == 2 and p.owner and is_indexed_by_arm(p, model)):
            raise family.not_direct(likelihood)
        shares = p.owner.inputs[0]
        if shares not in model.declaration.parameters.values():
            raise family.not_direct(likelihood)
        if not isinstance(shares.owner.op, DirichletRV):
            raise family.wrong_prior(shares, "Dirichlet")
        family.require_per_arm(model, shares)
        self._outcome = outcome
        self.prior = (family.hyperparameter(model, shares, *family.arguments(shares)),)
        self.variables = [shares]
        self.description = "independent Dirichlet priors with Categorical outcomes"

    def update(self, state: State, rows: Rows, weights: Array | None) -> int:
        return _update(*state, rows[ARM], rows[self._outcome], weights)

    def sample(self, state: State, draws: int, stream: Stream) -> Parameters:
        [counts] = state
        logs = log_gammas(stream.dice, counts.reshape(len(counts), -1), draws)
        return {self.variables[0].name: softmax(logs.reshape(len(counts), draws, *counts.shape[1:]), axis=-1)}


@njit(cache=True)
def _update(counts: Array, arms: Array, categories: Array, weights: Array | None) -> int:
    for run, row in np.ndindex(arms.shape):
        if not 0 <= categories[run, row] < counts.shape[2]:
            return row
    for run, row in np.ndindex(arms.shape):
        counts[run, arms[run, row], int(categories[run, row])] += 1.0 if weights is None else weights[run, row]
    return -1
