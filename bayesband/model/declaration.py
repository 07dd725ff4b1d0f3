"""A private copy of the user's graph, with the part that each variable plays."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.exceptions import NotConstantValueError
from pymc.logprob.transforms import Transform
from pymc.pytensorf import constant_fold
from pytensor.graph import Variable

from bayesband.arrays import Array, Rows
from bayesband.errors import ModelError
from bayesband.model.graphs import constant, substitute, value_ancestors

ARM, TIME, REWARD = "arm_idx", "time_idx", "expected_reward"


@dataclass(frozen=True)
class Declaration:
    """Every mapping is keyed by the variable's name in the user's model."""

    data: dict[str, Variable]
    """The per-row data, as symbolic inputs. All other data are constants of the graph."""
    parameters: dict[str, Variable]
    transforms: dict[str, Transform | None]
    constrained: frozenset[str]
    """Parameters whose transform narrows their distribution, as `ordered` does."""
    observed: dict[str, Variable]
    observes: dict[str, str]
    """The name of the data that each observed variable observes."""
    potentials: dict[str, Variable]
    deterministics: dict[str, Variable]
    reward: Variable

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict(zip(self.parameters, static_shapes(list(self.parameters.values())), strict=True))

    @property
    def size(self) -> int:
        """How many numbers the parameters hold."""
        return sum(math.prod(shape) for shape in self.shapes.values())

    @property
    def outcomes(self) -> list[str]:
        return list(dict.fromkeys(self.observes.values()))

    @property
    def contexts(self) -> list[str]:
        return [name for name in self.data if name != ARM and name not in self.outcomes]

    @property
    def reward_is_outcome(self) -> bool:
        """Whether the expected reward is just the only outcome's mean."""
        return REWARD not in self.deterministics

    def sole_outcome(self, distribution: type) -> str | None:
        """The outcome's name, if it is one number that enters only through one likelihood of this kind."""
        outcome, family = self._sole
        return outcome if family is distribution else None

    @cached_property
    def _sole(self) -> tuple[str, type] | tuple[None, None]:
        if len(self.observed) != 1:
            return None, None
        [(name, likelihood)] = self.observed.items()
        outcome = self.observes[name]
        uses = value_ancestors([*likelihood.owner.inputs, *self.potentials.values()])
        is_plain = self.data[outcome].ndim == 1 and not uses & {likelihood, self.data[outcome]}
        return (outcome, type(likelihood.owner.op)) if is_plain else (None, None)

    @property
    def censor(self) -> str | None:
        """The context at which the only outcome is censored from above."""
        [likelihood, *others] = self.observed.values()
        if others or not isinstance(likelihood.owner.op, CensoredRV):
            return None
        return next((name for name in self.contexts if self.data[name] is likelihood.owner.inputs[-1]), None)

    @property
    def prior_potentials(self) -> list[Variable]:
        return [potential for potential in self.potentials.values() if not self.data_in(potential)]

    @property
    def prior_is_reshaped(self) -> bool:
        """Whether the prior differs from what the parameters' own distributions would draw."""
        return bool(self.constrained or self.prior_potentials)

    def columns(self, rows: Rows, names: Iterable[str] | None = None) -> list[Array]:
        """Fields of `rows` in the types that the graph expects."""
        return [np.asfortranarray(rows[n], self.data[n].dtype) for n in (self.data if names is None else names)]

    def data_in(self, *variables: Variable) -> list[str]:
        """The per-row data on whose values `variables` depend."""
        ancestors = value_ancestors(variables)
        return [name for name, variable in self.data.items() if variable in ancestors]

    def fix(self, values: Mapping[str, Any]) -> Self:
        """The same model with some parameters or deterministics set to known values."""
        named = self.parameters | self.deterministics
        return self.substitute({name: constant(named[name], value) for name, value in values.items()})

    def release(self, names: Sequence[str]) -> Self:
        """The same model with some parameters or deterministics as parameters that have no prior."""
        named = [(self.parameters | self.deterministics)[name] for name in names]
        inputs = {
            name: pt.tensor(name, dtype=variable.dtype, shape=shape)
            for name, variable, shape in zip(names, named, static_shapes(named), strict=True)
        }
        rest = self.substitute(inputs)
        return replace(rest, parameters=rest.parameters | inputs, transforms=rest.transforms | dict.fromkeys(names))

    def substitute(self, expressions: Mapping[str, Variable]) -> Self:
        """The same model with some parameters or deterministics replaced, and so no longer free."""
        named = self.parameters | self.deterministics
        known = {named[name]: expression for name, expression in expressions.items()}
        free = {name: variable for name, variable in self.parameters.items() if name not in expressions}
        groups = [free, self.observed, self.potentials, self.deterministics, {REWARD: self.reward}]
        parameters, observed, potentials, deterministics, reward = substitute_groups(groups, known)
        return replace(
            self,
            parameters=parameters,
            transforms={name: self.transforms[name] for name in free},
            constrained=self.constrained.intersection(free),
            observed=observed,
            potentials=potentials,
            deterministics=deterministics,
            reward=reward[REWARD],
        )


def kind(rv: Variable) -> str:
    """The name of a random variable's distribution."""
    name = getattr(rv.owner.op, "_print_name", ["Unknown"])[0]
    return type(rv.owner.op).__name__.removesuffix("RV") if name == "Unknown" else str(name)


def substitute_groups(
    groups: Sequence[Mapping[str, Variable]], replacements: Mapping[Variable, Variable]
) -> list[dict[str, Variable]]:
    """Substitute in several groups at once, so that they still share their common variables."""
    copies = iter(substitute([variable for group in groups for variable in group.values()], replacements))
    return [{name: next(copies) for name in group} for group in groups]


def static_shapes(variables: Sequence[Variable]) -> list[tuple[int, ...]]:
    try:
        shapes = constant_fold([variable.shape for variable in variables]) if variables else []
    except NotConstantValueError:
        raise ModelError("The model's shapes do not fit together. pm.draw on its likelihood shows where.") from None
    return [tuple(np.asarray(shape).tolist()) for shape in shapes]
