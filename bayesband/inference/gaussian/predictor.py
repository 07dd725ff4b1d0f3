"""Splits a row's graph at its linear predictor: features lead from the state to it, and a row map from it on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from numba import njit
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import FunctionGraph, Variable
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.raise_op import Assert
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayesband.arrays import Array, Rows
from bayesband.inference.gaussian.process import NotGaussianError
from bayesband.model import ARM, BanditModel
from bayesband.model.affine import AFFINE, OTHER, degrees, is_affine
from bayesband.model.declaration import Declaration, static_shapes
from bayesband.model.graphs import batched_program, simplify, substitute, value_ancestors
from bayesband.model.schema import for_each_arm

_LARGEST_TABLE = 4_000_000
_REACH = 2.0**60
"""Slopes are read this far from zero, where the offset's rounding error does not matter."""


@dataclass(frozen=True)
class Inputs:
    """What a rewritten graph is a function of, besides the rows."""

    model: BanditModel
    state: Variable
    size: int
    hyperparameters: Sequence[Variable]


def find_predictor(output: Variable, state: Variable, declaration: Declaration, name: str) -> tuple[Variable, Variable]:
    """A copy of `output`, and the last number for each row that is affine in `state` and carries all its effect."""
    graph = FunctionGraph(outputs=[output], copy_inputs=False)
    while _index_earlier(graph, state, declaration):
        pass
    MergeOptimizer().rewrite(graph)
    for variable, degree in reversed(degrees(graph.outputs, [state]).items()):
        by_row = degree == AFFINE and variable.ndim == 1 and declaration.data_in(variable)
        if by_row and state not in value_ancestors(graph.outputs, [variable]):
            return graph.outputs[0], variable
    raise NotGaussianError(f"{name} does not see the parameters through one linear predictor")


def _index_earlier(graph: FunctionGraph, state: Variable, declaration: Declaration) -> bool:
    """Turn one `f(x)[index]` with a nonlinear, elementwise f into `f(x[index])`."""
    degree = degrees(graph.outputs, [state])
    for node in graph.toposort():
        if not isinstance(node.op, AdvancedSubtensor) or degree.get(node.inputs[0]) != OTHER:
            continue
        indexed, *indices = node.inputs
        inner = indexed.owner
        if isinstance(inner.op, Elemwise | TypeCastingOp) and not declaration.data_in(indexed):
            [shape] = static_shapes([indexed])
            operands = [
                x.squeeze() if all(x.broadcastable) else node.op(_broadcast(x, shape), *indices) for x in inner.inputs
            ]
            graph.replace(node.outputs[0], inner.op(*operands))
            return True
    return False


def _broadcast(x: Variable, shape: tuple[int, ...]) -> Variable:
    return pt.broadcast_to(x, shape) if any(x.broadcastable) else x


class Features:
    """The predictor's slope on each entry of the state, followed by its offset."""

    def __init__(self, predictor: Variable, inputs: Inputs) -> None:
        model, self._size = inputs.model, inputs.size
        declaration = self._declaration = model.declaration
        self._program = batched_program(
            [inputs.state, *inputs.hyperparameters], [predictor], list(declaration.data.values())
        )
        self._basis = np.asfortranarray(np.eye(self._size + 1, self._size) * _REACH)

        # Most predictors are affine in the contexts too. Then a table by arm replaces the graph.
        [simple] = simplify([predictor])
        contexts = [name for name in declaration.data_in(simple) if name != ARM]
        blank = model.schema.blank(1)
        used = np.zeros(1, blank.dtype)
        for name in contexts:
            used[name] = 1
        self._cells = np.flatnonzero(used.view(float))
        self._table: Array | None = None
        if (
            not value_ancestors([predictor]) & set(inputs.hyperparameters)
            and all(blank.dtype[name].base.kind == "f" for name in contexts)
            and is_affine(simple, [declaration.data[name] for name in contexts])
            and len(model.arms) * (len(self._cells) + 1) * self._size <= _LARGEST_TABLE
        ):
            rows = np.zeros((len(model.arms), len(self._cells) + 1), blank.dtype)
            rows[ARM] = np.arange(len(model.arms))[:, None]
            _cells_of(rows)[:, np.arange(len(self._cells)), self._cells] = 1
            zeros = [np.zeros((1, *leaf.type.shape)) for leaf in inputs.hyperparameters]
            table = self._evaluate(rows, zeros)
            table[:, :-1] -= table[:, -1:]
            self._table = table

    def __call__(self, rows: Rows, hyperparameters: Sequence[Array], arms: Array | None = None) -> Array:
        """Shape (member, row, size + 1), or (member, row, arm, size + 1) with each of `arms` in each row.

        The members are the runs of `rows`, or the values of the hyperparameters if the features depend on them.
        """
        if self._table is not None:
            played = rows[ARM][..., None] if arms is None else arms[None, None]
            features = from_table(self._table, _cells_of(rows), self._cells, played)
            return features[:, :, 0] if arms is None else features
        return self._evaluate(rows if arms is None else for_each_arm(rows, arms), hyperparameters)

    def tabled(self, rows: Rows) -> tuple[Array, Array, Array] | None:
        """The first arguments of `from_table`, if there is a table."""
        return None if self._table is None else (self._table, _cells_of(rows), self._cells)

    def _evaluate(self, rows: Rows, hyperparameters: Sequence[Array]) -> Array:
        members, points = len(hyperparameters[0]) if hyperparameters else 1, self._size + 1
        arguments = [np.tile(self._basis, (members, 1)), *(np.repeat(h, points, axis=0) for h in hyperparameters)]
        flat, step = rows.ravel(), max(1, 2**18 // (members * points))
        blocks = [
            self._program(*arguments, *self._declaration.columns(flat[i : i + step]))[0]
            for i in range(0, len(flat), step)
        ]
        values = np.concatenate(blocks, axis=1).reshape(members, points, -1).mT.copy()
        values[..., :-1] = (values[..., :-1] - values[..., -1:]) / _REACH
        return values.reshape(-1, *rows.shape[1:], points)


class RowMap:
    """A function of the predictor, the row and the hyperparameters."""

    def __init__(self, output: Variable, predictor: Variable, inputs: Inputs) -> None:
        declaration = self._declaration = inputs.model.declaration
        eta = pt.vector("eta", dtype="float64")
        [output] = substitute([output], {predictor: eta})
        self._used = declaration.data_in(output)
        # Whatever else is still mentioned is there for its shape.
        stand_ins = {inputs.state: pt.zeros(inputs.size)} | {
            data: pt.zeros((eta.shape[0], *data.type.shape[1:]), data.dtype)
            for name, data in declaration.data.items()
            if name not in self._used
        }
        outputs = simplify(substitute([output], stand_ins), "local_check_parameter_to_ninf_switch")
        self.link = _link(outputs[0], eta)
        """"identity" or "logistic", if it is just that function of the predictor."""
        self._program = batched_program(
            [eta, *inputs.hyperparameters], outputs, [declaration.data[n] for n in self._used]
        )

    def __call__(self, eta: Array, rows: Rows, hyperparameters: Sequence[Array], arms: Array | None = None) -> Array:
        """`eta` has shape (point, member, row), or (point, member, row, arm) with each of `arms` in each row."""
        if self._used and arms is not None:
            rows = for_each_arm(rows, arms)
        columns = self._declaration.columns(rows.ravel(), self._used) if self._used else ()
        if not hyperparameters:
            return self._program(eta.reshape(len(eta), -1), *columns)[0].reshape(eta.shape)
        repeated = [np.concatenate([values] * len(eta)) for values in hyperparameters]
        return self._program(eta.reshape(len(repeated[0]), -1), *repeated, *columns)[0].reshape(eta.shape)


def _link(output: Variable, eta: Variable) -> str | None:
    while output.owner and isinstance(output.owner.op, Alloc | SpecifyShape | Assert):
        output = output.owner.inputs[0]
    is_logistic = output.owner and output.owner.op == pt.sigmoid and output.owner.inputs[0] is eta
    return "identity" if output is eta else "logistic" if is_logistic else None


def _cells_of(rows: Rows) -> Array:
    """Each row's fields as one vector. Only the float fields mean anything in it."""
    return np.ndarray((*rows.shape, rows.itemsize // 8), float, np.ascontiguousarray(rows))


@njit(cache=True, fastmath={"contract"})
def from_table(table: Array, cells: Array, contexts: Array, arms: Array) -> Array:
    out = np.empty((cells.shape[0], cells.shape[1], arms.shape[2], table.shape[2]))
    for run, row, k in np.ndindex(out.shape[0], out.shape[1], out.shape[2]):
        slopes, target = table[arms[run % arms.shape[0], row % arms.shape[1], k]], out[run, row, k]
        for j in range(len(target)):
            target[j] = slopes[-1, j]
        for i, cell in enumerate(contexts):
            x = cells[run, row, cell]
            if x != 0:
                for j in range(len(target)):
                    target[j] += x * slopes[i, j]
    return out
