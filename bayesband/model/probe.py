"""Learns how a model treats its rows by evaluating it on a few made-up ones."""

import numpy as np
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph import Variable
from pytensor.tensor.random.op import RandomVariable

from bayesband.arrays import Array, Rows
from bayesband.errors import ModelError
from bayesband.model.declaration import ARM, REWARD, TIME, Declaration
from bayesband.model.graphs import index_at_zero, program, substitute, value_ancestors
from bayesband.model.reader import outcome_mean


class Probe:
    """Arbitrary parameter values and rows. `bounds` gives the length of each axis that a data indexes."""

    def __init__(self, declaration: Declaration, bounds: dict[str, int]) -> None:
        self._declaration = declaration
        self._inputs = [*declaration.parameters.values(), *declaration.data.values(), *declaration.observed.values()]
        rng = np.random.default_rng(0)
        # No axis of a parameter has this length, so one cannot pass for the rows.
        taken = {length for shape in declaration.shapes.values() for length in shape} | set(bounds.values())
        self._count = min(set(range(7, 8 + len(taken))) - taken)

        def fill(variable: Variable, shape: tuple[int, ...], low: int, high: int) -> Array:
            if variable.dtype.startswith("float"):
                return rng.uniform(0.2, 0.8, shape).astype(variable.dtype)
            return rng.permuted(low + np.arange(np.prod(shape, dtype=int)) % (high - low)).reshape(shape)

        self._parameters = [fill(rv, declaration.shapes[n], 0, 2) for n, rv in declaration.parameters.items()]
        self._rows = {}
        for name, data in declaration.data.items():
            span = (0, bounds[name]) if name in bounds else (0, 2) if data.dtype == "bool" else (1, 3)
            self._rows[name] = fill(data, (self._count, *data.type.shape[1:]), *span).astype(data.dtype)

    def row(self, blank: Rows) -> Rows:
        """`blank`, of up to seven rows, with made-up contexts."""
        for name in self._declaration.contexts:
            blank[name] = self._rows[name][: len(blank)]
        return blank

    def check_rows_are_separate(self) -> None:
        """Refuse a model in which one row's likelihood or reward involves other rows."""
        declaration = self._declaration
        terms = [(name, part) for name, rv in declaration.observed.items() for part in self._arguments(rv)]
        terms += [(name, term) for name, term in declaration.potentials.items() if declaration.data_in(term)]
        for name, term in [*terms, (REWARD, declaration.reward)]:
            alone = [{key: rows[[i]] for key, rows in self._rows.items()} for i in range(self._count)]
            try:
                together, *apart = self._evaluate(term, self._rows, *alone)
            except (ValueError, IndexError, AssertionError) as error:
                raise ModelError(_fixed_length(name)) from error
            if any(np.shape(part)[:1] not in ((), (1,)) for part in apart):
                raise ModelError(_fixed_length(name))
            if name in declaration.potentials and np.shape(together)[:1] != (self._count,):
                raise ModelError(f'The potential "{name}" must keep one term for each row. Remove its sum.')
            if not np.allclose(together, np.concatenate([np.atleast_1d(x) for x in apart]), equal_nan=True):
                used = [data for data in declaration.data_in(term) if data != ARM] or [ARM]
                raise ModelError(
                    f'In "{name}", a row depends on other rows or on their number, as through '
                    f"{used[0]}.mean(). Rows arrive one at a time: centre and scale with fixed numbers."
                )

    def exposures(self) -> set[str]:
        """The contexts to which both a count's mean and the reward are proportional."""
        declaration = self._declaration
        means = [outcome_mean(rv) for rv in declaration.observed.values() if rv.dtype.startswith("int")]
        return {
            name
            for name in declaration.data_in(declaration.reward)
            if declaration.data[name].ndim == 1
            and name != ARM
            and self._proportional(declaration.reward, name)
            and any(mean is not None and self._proportional(mean, name) for mean in means)
        }

    def sees_only_its_own_time(self, time_axes: dict[str, int]) -> bool:
        """Whether a row at any time would be the same if these parameters kept that time's values throughout."""
        declaration = self._declaration
        terms = [declaration.reward, *(part for rv in declaration.observed.values() for part in self._arguments(rv))]
        leaves = [variable.type() for variable in self._inputs]
        terms = substitute(terms, dict(zip(self._inputs, leaves, strict=True)))
        time = leaves[self._inputs.index(declaration.data[TIME])]
        actual, steady = program(leaves, terms), program(leaves, index_at_zero(terms, time))
        times = min(declaration.shapes[name][axis] for name, axis in time_axes.items())
        for now in np.unique(np.linspace(0, times - 1, 100).astype(int)):
            rows = self._values(self._rows | {TIME: np.full_like(self._rows[TIME], now)})
            held = [
                np.broadcast_to(value.take([now], time_axes[name]), value.shape) if name in time_axes else value
                for name, value in zip(declaration.parameters, self._parameters, strict=True)
            ]
            pairs = zip(actual(*self._parameters, *rows), steady(*held, *rows), strict=True)
            if not all(np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True) for a, b in pairs):
                return False
        return True

    def _proportional(self, term: Variable, name: str) -> bool:
        """Over many orders of magnitude, since a cap or a floor could lie anywhere."""
        values = self._rows[name]
        factors = [1, 3, 10**3, 10**8] + [1e-8] * (values.dtype.kind == "f")
        try:
            once, *others = self._evaluate(term, *[self._rows | {name: factor * values} for factor in factors])
        except IndexError, OverflowError:
            return False
        return bool(np.any(once) and np.allclose(others, np.outer(factors[1:], once), rtol=1e-6, atol=0))

    def _evaluate(self, term: Variable, *tables: dict[str, Array]) -> list[Array]:
        function = program(self._inputs, [term])
        return [function(*self._parameters, *self._values(rows))[0] for rows in tables]

    def _values(self, rows: dict[str, Array]) -> list[Array]:
        return [*rows.values(), *(rows[name] for name in self._declaration.observes.values())]

    def _arguments(self, rv: Variable) -> list[Variable]:
        """The arguments of a distribution, and those of the distributions that it is built from."""
        named = {*self._declaration.parameters.values(), *self._declaration.observed.values()}
        op, node = rv.owner.op, rv.owner
        if op.ndims_params is None:
            candidates = [v for v in node.inputs if hasattr(v, "ndim") and self._declaration.data_in(v)]
        else:
            candidates = [
                argument
                for argument, core_ndim in zip(op.dist_params(node), op.ndims_params, strict=True)
                if argument.ndim - core_ndim >= rv.ndim - op.ndim_supp
            ]
        arguments = []
        for argument in candidates:
            inner = [v for v in value_ancestors([argument], named) if v not in named and _is_random(v)]
            arguments += [part for v in inner for part in self._arguments(v)] if inner else [argument]
        return arguments


def _is_random(variable: Variable) -> bool:
    op = variable.owner and variable.owner.op
    return hasattr(variable, "ndim") and isinstance(op, RandomVariable | SymbolicRandomVariable)


def _fixed_length(name: str) -> str:
    return (
        f'"{name}" does not have one value for each row. Index anything per arm, as in rate[arm_idx], '
        "and put anything per row in a pm.Data with the same first dim as arm_idx. "
        "Give a likelihood dims, not a fixed shape."
    )
