"""Warns of models that follow the contract, but are probably not what was meant."""

from difflib import get_close_matches

import numpy as np
from pytensor.tensor.random import basic

from bayesband.arrays import Rows
from bayesband.errors import CannotDrawError, warn
from bayesband.model.affine import AFFINE, degrees
from bayesband.model.declaration import REWARD, Declaration
from bayesband.model.forward import Forward

_LOGIT = "Pass it as logit_p=, or give it a prior such as pm.Beta"
_LOG = "Wrap it in pm.math.exp, or give it a prior such as pm.Gamma or pm.HalfNormal"
_LAST_ARGUMENTS = {
    basic.BernoulliRV: ("probability", 1, _LOGIT),
    basic.BinomialRV: ("probability", 1, _LOGIT),
    basic.PoissonRV: ("mean", np.inf, _LOG),
    basic.NormalRV: ("standard deviation", np.inf, _LOG),
}
"""For each likelihood: what its last argument is, its highest value, and how to keep it in range."""
_INVALID_SHARE = 0.2


def warn_of_slips(declaration: Declaration, forward: Forward, query: Rows) -> None:
    for slip in filter(None, (_misspelt_reward(declaration), _missing_link(declaration, forward, query))):
        warn(slip)


def _misspelt_reward(declaration: Declaration) -> str | None:
    names = get_close_matches(REWARD, declaration.deterministics, cutoff=0.85) if declaration.reward_is_outcome else []
    if near := [name for name in names if declaration.data_in(declaration.deterministics[name])]:
        return f'The mean outcome is what will be optimised. To optimise "{near[0]}", name it "{REWARD}".'
    return None


def _missing_link(declaration: Declaration, forward: Forward, query: Rows) -> str | None:
    """An argument with a range that is linear in Normal parameters, and often leaves that range."""
    (name, rv), *others = declaration.observed.items()
    normals = [x for x in declaration.parameters.values() if isinstance(x.owner.op, basic.NormalRV | basic.MvNormalRV)]
    argument = rv.owner.inputs[-1]
    if others or type(rv.owner.op) not in _LAST_ARGUMENTS or degrees([argument], normals).get(argument) != AFFINE:
        return None
    meaning, highest, advice = _LAST_ARGUMENTS[type(rv.owner.op)]
    try:
        values = forward.likelihood_arguments(forward.prior(200, np.random.default_rng(0)), query)[-1]
    except CannotDrawError, NotImplementedError:
        return None
    if (share := np.mean((values < 0) | (values > highest))) > _INVALID_SHARE:
        return f'The {meaning} of "{name}" is out of range in {share:.0%} of draws from the prior. {advice}.'
    return None
