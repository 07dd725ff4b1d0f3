"""Copies a snapshot's graph into a `Declaration`, and checks the part that each variable plays."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.distributions.transforms import _default_transform
from pymc.exceptions import UndefinedMomentException
from pytensor.graph import Variable, ancestors
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable

from bayesband.errors import ModelError
from bayesband.model.declaration import ARM, REWARD, Declaration, substitute_groups
from bayesband.model.graphs import constant, value_ancestors
from bayesband.model.source import Source

DECLARE_REWARD = 'pm.Deterministic("expected_reward", ..., dims="{}")'


def read_declaration(source: Source) -> Declaration:
    dim, groups = source.dims[ARM][0], source.groups
    data = {
        name: pt.tensor(name, dtype=source.data[name].dtype, shape=(None, *source.value(name).shape[1:]))
        for name in source.per_row
    }
    replacements = {variable: constant(variable, value) for variable, value in source.values.items()}
    replacements |= {source.data[name]: variable for name, variable in data.items()}
    replacements[source.lengths[dim]] = data[ARM].shape[0]
    parameters, observed, potentials, deterministics = substitute_groups(groups, replacements)
    for name, variable in (parameters | observed | deterministics).items():
        variable.name = name

    defaults, declared = {name: _default(rv) for name, rv in groups[0].items()}, source.transforms
    constrained = frozenset(name for name in parameters if _narrows(declared[name], defaults[name]))
    declaration = Declaration(
        data=data,
        parameters=parameters,
        transforms={name: (declared if name in constrained else defaults)[name] for name in parameters},
        constrained=constrained,
        observed=observed,
        observes=source.observes,
        potentials=potentials,
        deterministics=deterministics,
        reward=deterministics[REWARD] if REWARD in deterministics else _mean_outcome(observed, dim),
    )
    _check_roles(declaration, dim)
    return declaration


def outcome_mean(rv: Variable) -> Variable | None:
    """The mean of an observed variable for each row, where it is known in closed form."""
    if isinstance(rv.owner.op, CategoricalRV):
        [p] = rv.owner.op.dist_params(rv.owner)
        return pt.broadcast_to((p * pt.arange(p.shape[-1])).sum(-1), rv.shape)
    try:
        return mean(rv)
    except NotImplementedError, UndefinedMomentException:
        return None


def _default(rv: Variable) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return _default_transform(rv.owner.op, rv)


def _narrows(declared: Any, default: Any) -> bool:
    def identity(transform: Any) -> tuple[type, Any]:
        return type(transform), getattr(getattr(transform, "args_fn", None), "__code__", None)

    return declared is not None and identity(declared) != identity(default)


def _mean_outcome(observed: Mapping[str, Variable], dim: str | None) -> Variable:
    advice = f"Say what to optimise with {DECLARE_REWARD.format(dim)}."
    if len(observed) > 1:
        raise ModelError(f"The model has several outcomes: {', '.join(observed)}. {advice}")
    [(name, rv)] = observed.items()
    reward = outcome_mean(rv)
    if reward is None or reward.ndim != 1:
        raise ModelError(f'"{name}" has no single mean that can be read from its distribution. {advice}')
    return reward


def _check_roles(declaration: Declaration, dim: str | None) -> None:
    for name, rv in declaration.parameters.items():
        if used := [variable.name for variable in ancestors([rv]) if variable in declaration.data.values()]:
            raise ModelError(
                f'"{name}" depends on the per-row data "{used[0]}", so its prior or size would change with '
                f'each row. Give it a fixed prior and no "{dim}" dim; noise for each row belongs in the '
                "likelihood, as in pm.NegativeBinomial or pm.StudentT."
            )
    for name, rv in declaration.parameters.items():
        if isinstance(op := rv.owner.op, RandomVariable) and not op.ndim_supp and not any(op.ndims_params):
            _check_lengths(name, declaration.shapes[name], op.dist_params(rv.owner))
    reward = declaration.reward
    if reward.ndim != 1 or not declaration.data_in(reward):
        raise ModelError(
            "The expected reward must have one value for each row, and depend on the row's arm. "
            f"Index by arm, as in rate[arm_idx], in the likelihood or in {DECLARE_REWARD.format(dim)}."
        )
    outcomes = {name: declaration.data[name] for name in declaration.outcomes} | declaration.observed
    inputs = value_ancestors([reward])
    for name, variable in outcomes.items():
        if variable in inputs:
            raise ModelError(
                f'The expected reward depends on the outcome "{name}", which is unknown when an arm is '
                f"chosen. Write it from parameters and contexts alone: {DECLARE_REWARD.format(dim)}."
            )
    if ARM not in declaration.data_in(reward):
        raise ModelError("The expected reward is the same for all arms. Index by arm, as in rate[arm_idx].")


def _check_lengths(name: str, shape: tuple[int, ...], arguments: Sequence[Variable]) -> None:
    for argument in arguments:
        for given, needed in zip(argument.type.shape[::-1], shape[::-1], strict=False):
            if given not in (None, 1, needed):
                raise ModelError(
                    f'The prior of "{name}" has an argument with {given} values for its {needed} entries. '
                    "Give one value for each, or one for all."
                )
