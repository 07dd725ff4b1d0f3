"""Everything that bayesband knows about a user's model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph import ancestors
from pytensor.tensor.random.basic import BernoulliRV
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayesband import counts
from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import DataError, ImpossibleRowError, ModelError, listing
from bayesband.model.columns import Column
from bayesband.model.declaration import ARM, TIME, Declaration, kind, static_shapes
from bayesband.model.density import Density
from bayesband.model.forward import Forward
from bayesband.model.graphs import value_ancestors
from bayesband.model.probe import Probe
from bayesband.model.reader import read_declaration
from bayesband.model.schema import Schema, for_each_arm
from bayesband.model.slips import warn_of_slips
from bayesband.model.source import Source
from bayesband.model.time import TimeColumn

_MOST_TIMES = 100_000
_CELLS_AT_ONCE = 2**16


class BanditModel:
    """A snapshot of a `pm.Model` that follows the contract. Neither one is affected by changes to the other."""

    def __init__(self, model: pm.Model | Source) -> None:
        self._source = source = model if isinstance(model, Source) else Source.read(model)
        self.arms, self.coords, self.dims = source.coords["arm"], source.coords, source.dims
        self.declaration = declaration = read_declaration(source)
        self.forward = Forward(declaration, len(self.arms))

        levels = self._read_levels()
        self.times = len(levels[TIME]) if TIME in levels else None
        """How many times the model's variables cover, if time indexes any."""
        self.probe = probe = Probe(declaration, {name: len(labels) for name, labels in levels.items()})
        probe.check_rows_are_separate()
        exposures = probe.exposures() - set(levels)
        columns = [self._column(name, levels.get(name), name in exposures) for name in declaration.data]
        reserved = {"id", "pending", "propensity", *["time"] * (TIME in declaration.data)}
        if taken := declaration.data.keys() & reserved:
            raise ModelError(f'The history has a column "{min(taken)}" of its own. Rename that pm.Data.')
        columns.sort(key=lambda column: column.name == column.field)
        decisive = declaration.data_in(declaration.reward)
        self.schema = Schema(columns, declaration.outcomes, decisive, declaration.censor)
        self.contextual = decisive != [ARM]
        """Whether an arm's expected reward can differ from one decision to the next."""

        self.history = self.schema.blank(len(source.value(ARM)))
        for column in columns:
            bounded = column.levels and (column.field != TIME or self.times)
            positions = tuple(range(len(column.index))) if bounded else None
            by_position = Column(column.field, column.field, column.dtype, column.axes, positions, column.whole)
            try:
                values = by_position.parse(source.value(column.field), range(len(self.history)))
            except DataError as error:
                raise ModelError(f"The model's own data do not fit it. {error}") from None
            self.history[column.field] = values
        if source is not model:
            warn_of_slips(declaration, self.forward, probe.row(self.schema.blank(1)))

    @property
    def density(self) -> Density:
        return self.forward.density

    def rewards_for_each(self, parameters: Parameters, queries: Rows) -> Iterator[Array]:
        """Expected rewards of shape (draw, arm) for each query, or just once where all would be the same."""
        for i in range(len(queries) if self.contextual else 1):
            yield self.forward.rewards(parameters, queries[i : i + 1])

    def reward_table(self, parameters: Parameters, queries: Rows) -> Array:
        """Expected rewards of shape (query, arm, draw)."""
        rows = for_each_arm(queries, np.arange(len(self.arms)))
        return self.forward.rewards_of(parameters, rows.ravel()).T.reshape(*rows.shape, -1)

    def average_rewards(self, parameters: Parameters, queries: Rows, weights: Array | None = None) -> Array:
        """Shape (draw, arm). The `weights` sum to one, and are equal by default."""
        if len(queries) == 1 or not self.contextual:
            return self.forward.rewards(parameters, queries[:1])
        weights = np.full(len(queries), 1 / len(queries)) if weights is None else weights
        count, step = len(next(iter(parameters.values()))), max(16, _CELLS_AT_ONCE // (len(queries) * len(self.arms)))
        tables = (
            self.reward_table({name: values[start : start + step] for name, values in parameters.items()}, queries)
            for start in range(0, count, step)
        )
        return np.concatenate([np.tensordot(weights, table, 1).T for table in tables])

    def expanded(self, table: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
        """With a row for each outcome, if it has counts, and the position of each one's origin."""
        own = [*self.schema.layout(), *self.schema.columns, "propensity"]
        is_binary = bool(self.declaration.sole_outcome(BernoulliRV))
        return counts.expanded(table, "arm", self.schema.outcomes[0].name, own, is_binary)

    @contextmanager
    def explaining(self, rows: Rows, place: str, labels: Any) -> Iterator[None]:
        """Says which of the rows is impossible, by its label in `place`, and why."""
        try:
            yield
        except ImpossibleRowError as error:
            raise DataError(
                f"{place.format(labels[error.row])}, {self.explain_impossible(rows[[error.row]])}"
            ) from None

    def explain_impossible(self, row: Rows) -> str:
        """The end of a message about one row that the model gives zero probability."""
        values = {column.name: column.natural(row[column.field])[0].tolist() for column in self.schema.columns.values()}
        outcomes = " and ".join(f'column "{c.name}": {values[c.name]}' for c in self.schema.outcomes)
        likelihoods = " and ".join(f'"{n}" ({kind(rv)})' for n, rv in self.declaration.observed.items())
        given = ", ".join(f"{c.name} = {values[c.name]}" for c in self.schema.contexts if not c.axes)
        return f"{outcomes} is impossible under {likelihoods}{given and ' with ' + given}."

    def fix(self, values: Mapping[str, Any]) -> Self:
        """This model with some variables set to known values, and with no history."""
        [known] = self.parse_values([values])
        return self.with_declaration(self.declaration.fix(known)).with_history(self.history[:0])

    def parse_values(self, several: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Checks sets of values that all name the same variables."""
        declaration, values = self.declaration, several[0]
        named = declaration.parameters | {
            name: v for name, v in declaration.deterministics.items() if not declaration.data_in(v)
        }
        if unknown := [name for name in values if name not in named]:
            raise DataError(f"The model has no variable {listing(unknown)}. It has {listing(named)}.")
        for name in values.keys() - declaration.parameters.keys():
            sources = value_ancestors([named[name]]) & set(declaration.parameters.values())
            for users in (declaration.observed.values(), [declaration.reward]):
                used = value_ancestors(users)
                if named[name] not in used and (bypassed := sorted(rv.name for rv in sources & used)):
                    raise DataError(
                        f'Fixing "{name}" would not fix the truth: the model reads {listing(bypassed)} without going '
                        "through it. Fix those instead."
                    )
        shapes = dict(zip(values, static_shapes([named[name] for name in values]), strict=True))
        return [{name: self._known_value(name, one[name], shape) for name, shape in shapes.items()} for one in several]

    def with_declaration(self, declaration: Declaration) -> Self:
        """The same arms and rows under another graph."""
        other = copy(self)
        other.declaration, other.forward = declaration, Forward(declaration, len(self.arms))
        return other

    def with_history(self, rows: Rows) -> Self:
        other = copy(self)
        other.history = rows
        return other

    def with_arm(self, label: Any, constants: Mapping[str, Any]) -> BanditModel:
        if label in self.schema.arm.positions:
            raise DataError(f"There is already an arm {label!r}.")
        try:
            return self._extended("arm", [label], constants)
        except ModelError as error:
            raise ModelError(f"{error} add_arm takes such values by name, or else a whole new model=.") from error

    def prior_of(self, names: Collection[str]) -> Self:
        """The model of some parameters alone, which depend on no others."""
        whole = self.declaration
        parameters, transforms = ({n: group[n] for n in names} for group in (whole.parameters, whole.transforms))
        return self.with_declaration(replace(whole, parameters=parameters, transforms=transforms, observed={}))

    def first_arm(self) -> BanditModel:
        return self._resized(self._source.first_of("arm"), "arm")

    def covering(self, rows: Rows) -> BanditModel:
        """This model, carried on to the times of `rows`."""
        return self.over_times(int(rows[TIME].max(initial=0)) + 1) if self.times else self

    def over_times(self, count: int) -> BanditModel:
        """This model, with its variables carried on to at least `count` times."""
        if self.times is None or count <= self.times:
            return self
        advice = f"The model has {self.times:,} times and cannot be carried on to {count:,}"
        if count > _MOST_TIMES:
            raise ModelError(f"{advice}. Whole paths stop at {_MOST_TIMES:,} times.")
        if "time" not in self.coords or self.schema.time is None:
            raise ModelError(f'{advice}. Give it a coord "time".')
        try:
            longer = self._extended("time", self.schema.time.labels(np.arange(self.times, count)).tolist(), {})
        except ModelError as error:
            raise ModelError(f"{advice}. {error}") from None
        if longer.times != count:
            raise ModelError(f'{advice}. Size its variables with dims="time" alone, not with shape= or steps=.')
        return longer

    def _extended(self, dim: str, labels: list[Any], constants: Mapping[str, Any]) -> BanditModel:
        return self._resized(self._source.extended(dim, labels, constants), dim).with_history(self.history)

    @staticmethod
    def _resized(source: Source, dim: str) -> BanditModel:
        try:
            resized = BanditModel(source)
            with suppress(NotImplementedError):
                drawn = resized.forward.prior(2, np.random.default_rng(0))
                if any(drawn[name].shape[1:] != shape for name, shape in resized.declaration.shapes.items()):
                    raise ValueError("a variable kept its length")
        except (ValueError, AssertionError, IndexError, TypeError) as error:
            raise ModelError(
                f'Something in the model has a fixed length along "{dim}". Size variables with dims, and put '
                f'numbers that differ by {dim} in a pm.Data with dims="{dim}".'
            ) from error
        return resized

    def _known_value(self, name: str, value: Any, shape: tuple[int, ...]) -> Any:
        if np.isscalar(value):
            value = np.full(shape, value)
        return Column(name, name, np.dtype(float), self._axes(self.dims.get(name, ()), shape)).parse_one(value)

    def _axes(self, dims: tuple[str, ...], shape: tuple[int, ...]) -> tuple[tuple[Any, ...], ...]:
        dims = dims or ("",) * len(shape)
        return tuple(tuple(self.coords.get(dim, range(n))) for dim, n in zip(dims, shape, strict=True))

    def _column(self, name: str, levels: tuple[Any, ...] | None, exposure: bool) -> Column:
        declaration = self.declaration
        data = declaration.data[name]
        dtypes = [
            data.dtype,
            *(rv.dtype for n, rv in declaration.observed.items() if declaration.observes[n] == name),
        ]
        if name == TIME:
            return TimeColumn(
                name, "time", np.dtype(data.dtype), levels=levels or self.coords.get("time", (0,)), whole=True
            )
        return Column(
            field=name,
            name="arm" if name == ARM else name,
            dtype=np.dtype(data.dtype),
            axes=self._axes(self.dims.get(name, ())[1:], data.type.shape[1:]),
            levels=levels,
            whole=not all(dtype.startswith("float") for dtype in dtypes),
            exposure=exposure,
        )

    def _read_levels(self) -> dict[str, tuple[Any, ...]]:
        """The labels of the positions that each index data can point at."""
        levels = {ARM: self.arms}
        for name, indexed, axis, length in _indexings(self.declaration):
            if name == ARM:
                if length < len(self.arms):
                    raise ModelError(
                        f"arm_idx indexes {indexed.name or 'a variable'} of length {length}, but there are "
                        f'{len(self.arms)} arms. Declare it with dims="arm".'
                    )
            elif name not in self.declaration.outcomes:
                declared = self.dims.get(indexed.name, ())[axis : axis + 1]
                inherited = {dim for variable in ancestors([indexed]) for dim in self.dims.get(variable.name, ())}
                inherited = {dim for dim in inherited - {"arm"} if len(self.coords.get(dim, ())) == length}
                dims = (*declared, name.removesuffix("_idx"), *(inherited if len(inherited) == 1 else ()))
                candidates = [self.coords.get(dim, ()) for dim in dims]
                labels = next((c for c in candidates if len(c) == length), range(length))
                if name not in levels or length < len(levels[name]):
                    levels[name] = tuple(labels)
        return levels


def _indexings(declaration: Declaration) -> list[tuple[str, Any, int, int]]:
    """For each `variable[data]`: the data's name, the variable, the axis and its length."""
    names = {variable: name for name, variable in declaration.data.items()}
    roots = [*declaration.observed.values(), *declaration.potentials.values(), declaration.reward]
    uses = [
        (names[node.inputs[1 + entry]], node.inputs[0], axis)
        for node in [variable.owner for variable in ancestors(roots) if variable.owner]
        if isinstance(node.op, AdvancedSubtensor)
        for axis, entry in enumerate(node.op.idx_list)
        if isinstance(entry, int) and node.inputs[1 + entry] in names and node.inputs[1 + entry].dtype != "bool"
        if not names.keys() & set(ancestors([node.inputs[0]]))
    ]
    shapes = static_shapes([indexed for _, indexed, _ in uses])
    return [(name, x, axis, shape[axis]) for (name, x, axis), shape in zip(uses, shapes, strict=True)]
