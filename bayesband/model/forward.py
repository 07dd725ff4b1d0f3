"""Runs the model forwards, for many draws at once: parameters, then expected rewards and outcomes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type_other import NoneTypeT

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ModelError
from bayesband.model.declaration import ARM, Declaration
from bayesband.model.density import Density
from bayesband.model.graphs import constant, inline, over_draws, simplify, substitute, with_draw_axis
from bayesband.model.program import Program


class Forward:
    """Each function is built on first use. `queries` hold one context for each draw, or one for all."""

    def __init__(self, declaration: Declaration, arm_count: int) -> None:
        self._declaration = declaration
        self._arm_count = arm_count

    def prior(self, count: int, rng: np.random.Generator) -> Parameters:
        """Draws from the parameters' distributions, which know nothing of potentials or constraints."""
        return dict(zip(self._declaration.parameters, self._prior(count, [], rng), strict=True))

    def rewards(self, parameters: Parameters, queries: Rows) -> Array:
        """Expected rewards, shape (draw, arm)."""
        return self._call(self._rewards, parameters, queries)[0].astype(float, copy=False)

    def rewards_of(self, parameters: Parameters, rows: Rows) -> Array:
        """Expected rewards, shape (draw, row), each on the row's own arm."""
        return self._on_rows(self._row_rewards, parameters, rows, None)[0].astype(float, copy=False)

    def outcomes(self, parameters: Parameters, queries: Rows, rng: np.random.Generator) -> dict[str, Array]:
        """A random outcome of playing each arm, shape (draw, arm, ...), by data name."""
        values = self._call(self._outcomes, parameters, queries, rng)
        return dict(zip(self._declaration.outcomes, values, strict=True))

    def likelihood_arguments(self, parameters: Parameters, queries: Rows) -> list[Array]:
        """The arguments of the only likelihood for each arm, shape (draw, arm)."""
        return self._call(self._likelihood_arguments, parameters, queries)

    def deterministics(self, parameters: Parameters) -> Parameters:
        """The model's named quantities that do not vary by row."""
        names, function = self._deterministics
        count = len(next(iter(parameters.values())))
        values = function(count, [parameters[name] for name in self._declaration.parameters], None)
        return dict(zip(names, values, strict=True))

    def predictive(self, parameters: Parameters, rows: Rows, rng: np.random.Generator) -> dict[str, Array]:
        """New outcomes for `rows`, shape (draw, row, ...), by the name of the observed variable."""
        return dict(
            zip(self._declaration.observed, self._on_rows(self._predictive, parameters, rows, rng), strict=True)
        )

    @cached_property
    def density(self) -> Density:
        return Density(self._declaration)

    @cached_property
    def _predictive(self) -> _Batched:
        return self._for_rows(list(self._declaration.observed.values()))

    @cached_property
    def _row_rewards(self) -> _Batched:
        return self._for_rows([self._declaration.reward])

    @cached_property
    def _prior(self) -> _Batched:
        return _Batched([], list(self._declaration.parameters.values()))

    @cached_property
    def _rewards(self) -> _Batched:
        return self._for_each_arm([self._declaration.reward])

    @cached_property
    def _likelihood_arguments(self) -> _Batched:
        [rv] = self._declaration.observed.values()
        return self._for_each_arm([pt.broadcast_to(x, (self._arm_count,)) for x in rv.owner.op.dist_params(rv.owner)])

    @cached_property
    def _outcomes(self) -> _Batched:
        declaration = self._declaration
        sources = {data: declaration.observed[name] for name, data in declaration.observes.items()}
        return self._for_each_arm([sources[name] for name in declaration.outcomes])

    @cached_property
    def _deterministics(self) -> tuple[list[str], _Batched]:
        declaration = self._declaration
        fixed = {name: v for name, v in declaration.deterministics.items() if not declaration.data_in(v)}
        empty = {v: constant(v, np.zeros((0, *v.type.shape[1:]))) for v in declaration.data.values()}
        leaves = self._parameter_leaves()
        return list(fixed), _Batched(list(leaves.values()), substitute(list(fixed.values()), leaves | empty))

    def _parameter_leaves(self) -> dict[Variable, Variable]:
        return {
            rv: pt.tensor(name, dtype=rv.dtype, shape=self._declaration.shapes[name])
            for name, rv in self._declaration.parameters.items()
        }

    def _for_rows(self, outputs: Sequence[Variable]) -> _Batched:
        """The function of parameters that gives `outputs` on rows that all draws share."""
        leaves = self._parameter_leaves()
        return _Batched(list(leaves.values()), substitute(outputs, leaves), list(self._declaration.data.values()))

    def _on_rows(
        self, function: _Batched, parameters: Parameters, rows: Rows, rng: np.random.Generator | None
    ) -> list[Array]:
        arguments = [parameters[name] for name in self._declaration.parameters]
        return function(len(arguments[0]), arguments, rng, self._declaration.columns(rows))

    def _for_each_arm(self, outputs: Sequence[Variable]) -> _Batched:
        """The function of parameters and one context that gives `outputs` on one row for each arm."""
        declaration, data = self._declaration, self._declaration.data
        shapes = {name: (self._arm_count, *variable.type.shape[1:]) for name, variable in data.items()}
        contexts = {n: pt.tensor(n, dtype=data[n].dtype, shape=shapes[n][1:]) for n in declaration.contexts}
        outcomes = {n: pt.tensor(n, dtype=data[n].dtype, shape=shapes[n]) for n in declaration.outcomes}
        leaves = self._parameter_leaves()
        rows = {data[name]: pt.broadcast_to(value, shapes[name]) for name, value in contexts.items()}
        rows |= {data[name]: value for name, value in outcomes.items()}
        rows[data[ARM]] = constant(data[ARM], np.arange(self._arm_count))
        outputs = substitute(outputs, leaves | rows)
        return _Batched([*leaves.values(), *contexts.values()], _feed(outputs, list(outcomes.values())))

    def _call(
        self,
        function: _Batched,
        parameters: Parameters,
        queries: Rows,
        rng: np.random.Generator | None = None,
    ) -> list[Array]:
        arguments = [parameters[name] for name in self._declaration.parameters]
        count = len(arguments[0]) if arguments else len(queries)
        for values in self._declaration.columns(queries, self._declaration.contexts):
            arguments.append(values if len(values) == count else np.repeat(values, count, axis=0))
        return function(count, arguments, rng)


def _feed(outputs: Sequence[Variable], data: Sequence[Variable]) -> list[Variable]:
    """Where one outcome's distribution uses another's data, make it use that outcome's draw."""
    graph = FunctionGraph(outputs=simplify(outputs), clone=False)
    for position, variable in enumerate(data):
        if variable in graph.variables:
            draw = graph.outputs[position]
            if any(variable in node.inputs for node in toposort([draw])):
                raise ModelError(f'The distribution of "{variable.name}" uses its own value: it cannot be drawn.')
            graph.replace(variable, pt.specify_shape(draw.astype(variable.dtype), variable.type.shape))
    return graph.outputs


class _Batched:
    """A graph run for `count` draws, each with its own `inputs` and random numbers, and the same `shared` ones."""

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], shared: Sequence[Variable] = ()
    ) -> None:
        graph = FunctionGraph(outputs=inline(simplify(outputs)), clone=False)
        random = [n for n in graph.toposort() if any(isinstance(v.type, RandomType) for v in n.inputs)]
        # A sampler that loops, such as a rejection sampler, cannot take a draw axis.
        self._looped = not all(isinstance(node.op, RandomVariable) for node in random)
        if self._looped:
            self._program = Program([*inputs, *shared], graph.outputs)
            return
        # Adding a zero that has the draw axis gives that axis to variables with constant arguments too.
        zero = pt.scalar("zero", dtype="int8")
        for node in random:
            rng, size, *arguments = node.inputs
            if not arguments:
                raise NotImplementedError(f"{node.op.name} has no draws")
            first = arguments[0] + zero
            if not isinstance(size.type, NoneTypeT):
                first = pt.broadcast_to(first, (*size, *tuple(first.shape)[first.ndim - node.op.ndims_params[0] :]))
            sized = node.op.make_node(rng, None, first, *arguments[1:])
            graph.replace_all(list(zip(node.outputs, sized.outputs, strict=True)), import_missing=True)
        batched = {variable: with_draw_axis(variable) for variable in [zero, *inputs]}
        self._program = Program([*batched.values(), *shared], over_draws(graph.outputs, batched))

    def __call__(
        self, count: int, arguments: Sequence[Array], rng: np.random.Generator | None, shared: Sequence[Array] = ()
    ) -> list[Array]:
        if not self._looped:
            return self._program(np.zeros(count, np.int8), *arguments, *shared, rng=rng)
        draws = [self._program(*[values[i] for values in arguments], *shared, rng=rng) for i in range(count)]
        return [np.stack(values) for values in zip(*draws, strict=True)]
