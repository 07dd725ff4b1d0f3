"""Questions about PyTensor graphs, and the rewrites that make one fit to run over many draws."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import optdb
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import Apply, Constant, FunctionGraph, Variable, clone_replace, node_rewriter, vectorize_graph
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import toposort, walk
from pytensor.scalar import Second
from pytensor.tensor.math import All
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayesband.arrays import Array
from bayesband.model.program import Program


def value_ancestors(outputs: Iterable[Variable], blockers: Collection[Variable] = ()) -> set[Variable]:
    """The variables whose values, and not merely shapes, `outputs` are computed from."""

    def parents(variable: Variable) -> list[Variable]:
        if variable.owner is None or variable in blockers or isinstance(variable.owner.op, Shape | Shape_i):
            return []
        broadcasts = isinstance(getattr(variable.owner.op, "scalar_op", None), Second)
        return variable.owner.inputs[1:] if broadcasts else variable.owner.inputs

    return set(walk(outputs, parents))


def substitute(outputs: Sequence[Variable], replace: Mapping[Variable, Variable]) -> list[Variable]:
    """Copies of `outputs` with some variables replaced. The originals are untouched."""
    return clone_replace(list(outputs), dict(replace))


def constant(like: Variable, value: Array) -> Variable:
    return pt.constant(np.array(value, dtype=like.dtype), name=like.name)


def evaluate(outputs: Sequence[Variable], givens: Mapping[Variable, Array] | None = None) -> list[Array]:
    """Compute `outputs` once, without the rewrites that pay only over many calls."""
    givens = givens or {}
    return program(list(givens), outputs)(*givens.values())


def program(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Program:
    """The function from any variables of a graph to `outputs`, as written."""
    leaves = [variable.type() for variable in inputs]
    return Program(leaves, inline(substitute(outputs, dict(zip(inputs, leaves, strict=True)))))


def inline(outputs: Sequence[Variable]) -> list[Variable]:
    """Open every nested graph, such as a mixture's, into plain operations."""
    graph = FunctionGraph(outputs=list(outputs), copy_inputs=False)
    while any(isinstance(node.op, OpFromGraph) for node in graph.apply_nodes):
        dfs_rewriter(_inline_node).rewrite(graph)
    return graph.outputs


@node_rewriter([OpFromGraph])
def _inline_node(graph: FunctionGraph, node: Apply) -> list[Variable]:
    return inline_ofg_node(node)


@node_rewriter([Shape_i])
def _plain_shape(graph: FunctionGraph, node: Apply) -> list[Variable]:
    """Vectorising would give Shape_i a draw axis, which it does not do to Shape."""
    return [Shape()(node.inputs[0])[node.op.i]]


@node_rewriter([All])
def _sigmoid_is_at_most_one(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """PyMC checks this for every logistic model, at a third of the likelihood's cost."""
    test = node.inputs[0].owner
    if node.outputs[0].ndim or test is None or test.op != pt.le:
        return None
    value, bound = test.inputs
    holds = value.owner and value.owner.op == pt.sigmoid and isinstance(bound, Constant) and (bound.data == 1).all()
    return [pt.constant(np.True_)] if holds else None


def simplify(outputs: Sequence[Variable], *extra: str) -> list[Variable]:
    """PyTensor's algebraic and numerical-stability rewrites, and any `extra` ones by name."""
    graph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False)
    with _REWRITING:
        _rewriter(extra).rewrite(graph)
    return graph.outputs


@cache
def _rewriter(extra: tuple[str, ...]) -> Any:
    """Selecting the rewrites takes longer than applying them to a small graph."""
    # The first spend seconds looking for a BLAS to link to; the second makes an operation that needs compiling.
    exclude = ["cxx_only", "local_pow_to_nested_squaring"]
    return optdb.query(RewriteDatabaseQuery(["ShapeOpt", "canonicalize", "stabilize", *extra], exclude=exclude))


_REWRITING = threading.RLock()


def over_draws(outputs: Sequence[Variable], batched: Mapping[Variable, Variable], *extra: str) -> list[Variable]:
    """`outputs` with a leading draw axis, given inputs that have one. `extra` is as for `simplify`."""
    graph = FunctionGraph(outputs=inline(simplify(outputs)), clone=False)
    dfs_rewriter(_plain_shape, _sigmoid_is_at_most_one).rewrite(graph)
    vectorized = vectorize_graph(graph.outputs, dict(batched))
    draws = next(iter(batched.values())).shape[0]
    vectorized = [
        new if new.ndim > old.ndim else pt.broadcast_to(new, (draws, *new.shape))
        for old, new in zip(outputs, vectorized, strict=True)
    ]
    return inline(simplify(vectorized, "specialize", *extra))


def with_draw_axis(variable: Variable) -> Variable:
    return pt.tensor(variable.name, dtype=variable.dtype, shape=(None, *variable.type.shape))


def batched_program(
    inputs: Sequence[Variable], outputs: Sequence[Variable], shared: Sequence[Variable] = ()
) -> Program:
    """The function in which `inputs` and `outputs` have a draw axis, and the `shared` inputs after them do not."""
    batched = {variable: with_draw_axis(variable) for variable in inputs}
    return Program([*batched.values(), *shared], over_draws(outputs, batched))


def indexed_by(outputs: Sequence[Variable], index: Variable | None) -> list[Apply]:
    """The nodes `variable[..., index, ...]`."""
    return [node for node in toposort(outputs) if isinstance(node.op, AdvancedSubtensor) and index in node.inputs[1:]]


def index_at_zero(outputs: Sequence[Variable], index: Variable) -> list[Variable]:
    """Copies of `outputs` that read position 0 wherever they read position `index`."""
    graph = FunctionGraph(outputs=list(outputs), copy_inputs=False)
    for node in indexed_by(graph.outputs, index):
        graph.change_node_input(node, node.inputs.index(index), pt.zeros_like(index))
    return graph.outputs
