"""Tells when arms can be inferred apart, on a model of one arm, and sorts rows for that."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from bayesband.arrays import Parameters, Rows
from bayesband.errors import CannotDrawError, ModelError
from bayesband.model import ARM, BanditModel

_PROBES = 16


def one_arm_of(model: BanditModel, hyperprior: BanditModel | None = None) -> BanditModel | None:
    """The model of one arm, if the whole model's log-density is that one's, summed over the arms.

    The parameters of a `hyperprior` are shared, so their density counts once.
    """
    declaration, arms = model.declaration, len(model.arms)
    shared = hyperprior.declaration.parameters if hyperprior else {}
    is_by_arm = all(model.dims.get(name, ())[:1] == ("arm",) for name in declaration.parameters if name not in shared)
    if not is_by_arm or model.schema.time or declaration.prior_is_reshaped:
        return None
    rng, row = np.random.default_rng(0), model.probe.row(model.schema.blank(1))
    try:
        single = model.first_arm()
        common = hyperprior.density.size if hyperprior else 0
        if (
            single.schema.dtype != model.schema.dtype
            or (single.density.size - common) * arms + common != model.density.size
        ):
            return None
        parameters = model.forward.prior(_PROBES, rng)
        for name, outcomes in model.forward.outcomes(parameters, row, rng).items():
            row[name] = outcomes[0, 0]
        apart = single.density.unconstrain(_as_draws(parameters, arms, shared))
    except ModelError, CannotDrawError, NotImplementedError:
        return None
    rows, weights, nothing = np.repeat(row, arms), rng.uniform(1, 2, arms), (row[:0], np.zeros(0))
    rows[ARM] = np.arange(arms)
    whole = model.density.log_density(model.density.unconstrain(parameters), rows, weights)
    with np.errstate(invalid="ignore"):
        parts = single.density.log_density(apart, *nothing).reshape(-1, arms).sum(1)
        parts += single.density.log_likelihood(apart, row).reshape(-1, arms) @ weights
        if hyperprior:
            parts -= (arms - 1) * hyperprior.density.log_density(hyperprior.density.unconstrain(parameters), *nothing)
    # Some draws from a vague prior round to the edge of their support.
    finite = np.isfinite(whole)
    return single if finite.any() and np.allclose(whole[finite], parts[finite], rtol=1e-10, atol=1e-9 * arms) else None


def has_same_reward(model: BanditModel, single: BanditModel) -> bool:
    """Whether every arm's reward is the single arm's function of that arm's own parameters."""
    parameters, query = model.forward.prior(_PROBES, np.random.default_rng(0)), model.probe.row(model.schema.blank(1))
    apart = single.forward.rewards(_as_draws(parameters, len(model.arms)), query)
    return np.allclose(model.forward.rewards(parameters, query).ravel(), apart.ravel(), rtol=1e-9, atol=1e-12)


def by_arm(rows: Rows) -> tuple[Rows, dict[int, list[int]]]:
    """The rows as the model of one arm takes them, and the positions of each arm's."""
    own, positions = rows.copy(), defaultdict(list)
    own[ARM] = 0
    for position, arm in enumerate(rows[ARM].tolist()):
        positions[arm].append(position)
    return own, positions


def _as_draws(parameters: Parameters, arms: int, shared: Collection[str] = ()) -> Parameters:
    """Each arm of each draw, as a draw for the model of one arm."""
    return {
        name: np.repeat(values, arms, axis=0) if name in shared else values.reshape(-1, 1, *values.shape[2:])
        for name, values in parameters.items()
    }
