"""Finds the arms, rows and outcomes of a `pm.Model`, and takes a snapshot of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.compile import SharedVariable
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Variable, ancestors
from pytensor.tensor.random.type import RandomType

from bayesband.arrays import Array
from bayesband.errors import ModelError
from bayesband.model.columns import Column
from bayesband.model.declaration import ARM, TIME, substitute_groups

MOST_ARMS, MOST_FEATURES = 100_000, 20_000
DECLARE_ARM_INDEX = 'arm_idx = pm.Data("arm_idx", np.zeros(0, int), dims="obs")'


def read_arms(model: pm.Model) -> tuple[Any, ...]:
    if not isinstance(model, pm.Model):
        raise ModelError(f"Expected a pm.Model, not {type(model).__name__}. bb.presets has ready-made ones.")
    labels = model.coords.get("arm")
    if not labels:
        raise ModelError('The model names no arms. Start it with pm.Model(coords={"arm": ["A", "B"]}).')
    if len(labels) > MOST_ARMS:
        raise ModelError(f"The model has {len(labels):,} arms, over the limit of {MOST_ARMS:,}.")
    arms = tuple(label.item() if isinstance(label, np.number | np.str_) else label for label in labels)
    if len(set(arms)) < len(arms):
        repeated = next(arm for i, arm in enumerate(arms) if arm in arms[:i])
        raise ModelError(f'The coord "arm" lists {repeated!r} twice. Give each arm its own label.')
    return arms


def read_row_data(model: pm.Model) -> dict[str, Variable]:
    """The user's `pm.Data` that have a value for each row, `arm_idx` first."""
    data = _by_name(model, model.data_vars)
    if ARM not in data:
        raise ModelError(f"The model does not say which arm each row played. Add {DECLARE_ARM_INDEX}.")
    if data[ARM].ndim != 1 or not data[ARM].dtype.startswith(("int", "uint")):
        raise ModelError(f"arm_idx must be a vector of integers. Declare it as {DECLARE_ARM_INDEX}.")
    dim = _row_dim(model)
    if dim in (None, "arm"):
        raise ModelError(f"arm_idx needs a dim of its own for the rows. Declare it as {DECLARE_ARM_INDEX}.")

    outcomes = set(_observed_data(model).values())
    rows = {ARM: data[ARM]}
    for name, variable in data.items():
        dims = model.named_vars_to_dims.get(variable.name, ())
        if name in outcomes or dims[:1] == (dim,):
            rows[name] = variable
        elif dim in dims or name == TIME or 0 in variable.get_value().shape:
            raise ModelError(f'"{name}" has a value for each row, so its dims must start with "{dim}".')
    if (
        width := sum(math.prod(variable.get_value(borrow=True).shape[1:]) for variable in rows.values())
    ) > MOST_FEATURES:
        raise ModelError(f"A row of the model's data has {width:,} values, over the limit of {MOST_FEATURES:,}.")
    lengths = {name: variable.get_value().shape[:1] for name, variable in rows.items()}
    for name, length in lengths.items():
        if length != lengths[ARM]:
            raise ModelError(
                f'"{name}" has shape {rows[name].get_value().shape}, but arm_idx has {lengths[ARM][0]} rows. '
                "Give all per-row data the same length; np.zeros(0) starts with none."
            )
    return rows


@dataclass(frozen=True)
class Source:
    """A copy of the user's graph, with its data as they were when it was read. A dim can be given more labels."""

    coords: dict[str, tuple[Any, ...]]
    dims: dict[str, tuple[str, ...]]
    groups: list[dict[str, Variable]]
    """The parameters, observed variables, potentials and deterministics."""
    data: dict[str, Variable]
    per_row: list[str]
    values: dict[Variable, Array]
    lengths: dict[str, Variable]
    transforms: dict[str, Any]
    observes: dict[str, str]

    @classmethod
    def read(cls, model: pm.Model) -> Self:
        arms, per_row = read_arms(model), list(read_row_data(model))
        named = [model.free_RVs, model.observed_RVs, model.potentials, model.deterministics, model.data_vars]
        groups = [*(_by_name(model, group) for group in named), model.dim_lengths]
        leaves = {
            variable: variable.type(variable.name)
            for variable in ancestors([variable for group in groups for variable in group.values()])
            if isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType)
        }
        *copies, data, lengths = substitute_groups(groups, leaves)
        return cls(
            coords={dim: labels for dim, labels in model.coords.items() if labels is not None} | {"arm": arms},
            dims={model.name_of(name): dims for name, dims in model.named_vars_to_dims.items()},
            groups=copies,
            data=data,
            per_row=per_row,
            values={leaf: variable.get_value() for variable, leaf in leaves.items()},
            lengths=lengths,
            transforms={model.name_of(rv.name): model.rvs_to_transforms[rv] for rv in model.free_RVs},
            observes=_observed_data(model),
        )

    def value(self, name: str) -> Array:
        return self.values[self.data[name]]

    def first_of(self, dim: str) -> Self:
        """With only the first label of `dim`, and no rows."""
        values = self.values | {self.lengths[dim]: np.array(1)}
        for name, variable in self.data.items():
            if dim in self.dims.get(name, ()):
                values[variable] = values[variable].take([0], self.dims[name].index(dim))
            if name in self.per_row:
                values[variable] = values[variable][:0]
        return replace(self, coords=self.coords | {dim: self.coords[dim][:1]}, values=values)

    def extended(self, dim: str, labels: Sequence[Any], constants: Mapping[str, Any]) -> Self:
        """With more `labels` at the end of `dim`. `constants` has their entries of each data with that dim."""
        values = self.values | {self.lengths[dim]: np.array(len(self.coords[dim]) + len(labels))}
        along = [name for name in self.data if dim in self.dims.get(name, ())]
        if unknown := set(constants) - set(along):
            raise ModelError(f'The model has no pm.Data "{min(unknown)}" with the dim "{dim}".')
        for name in along:
            if name in self.per_row or name not in constants:
                raise ModelError(f'The pm.Data "{name}" has the dim "{dim}", and no value for {labels[0]!r}.')
            old, axis = self.value(name), self.dims[name].index(dim)
            axes = tuple(tuple(range(length)) for length in np.delete(old.shape, axis))
            new = Column(name, name, old.dtype, axes, whole=old.dtype.kind != "f").parse_one(constants[name])
            values[self.data[name]] = np.concatenate([old, np.expand_dims(new, axis).astype(old.dtype)], axis)
        return replace(self, coords=self.coords | {dim: (*self.coords[dim], *labels)}, values=values)


def _by_name(model: pm.Model, variables: list[Variable]) -> dict[str, Variable]:
    return {model.name_of(variable.name): variable for variable in variables}


def _row_dim(model: pm.Model) -> str | None:
    return model.named_vars_to_dims.get(model[ARM].name, (None,))[0]


def _observed_data(model: pm.Model) -> dict[str, str]:
    declare = f'reward = pm.Data("reward", np.zeros(0), dims="{_row_dim(model)}")'
    if not model.observed_RVs:
        raise ModelError(f"The model has no outcome. Add {declare} and a likelihood with observed=reward.")
    observes = {}
    for name, rv in _by_name(model, model.observed_RVs).items():
        value = model.rvs_to_values[rv]
        while value.owner and (
            isinstance(value.owner.op, TypeCastingOp) or isinstance(getattr(value.owner.op, "scalar_op", None), ps.Cast)
        ):
            value = value.owner.inputs[0]
        if value not in model.data_vars or value is model[ARM]:
            raise ModelError(
                f'"{name}" must observe a pm.Data, with nothing done to it. Add {declare} and pass observed=reward. '
                "Transform outcomes before passing them in."
            )
        observes[name] = model.name_of(value.name)
    return observes
