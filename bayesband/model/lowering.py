"""The NumPy call that computes each kind of PyTensor node.

Particles make every array long, so NumPy's SIMD loops match compiled code here and take no time to build.
Draws lie along the first axis of Fortran-ordered arrays, and the operations below keep that order. An
operation with no fast NumPy form is compiled by PyTensor itself.
"""

import importlib
from collections.abc import Callable
from functools import partial, reduce, singledispatch
from operator import itemgetter
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
from pymc.distributions.dist_math import SplineWrapper
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Constant, Op
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)

from bayesband.arrays import Array
from bayesband.errors import CannotDrawError, OutOfRangeError
from bayesband.kernels import lean
from bayesband.model.logistic import sigmoid, softplus
from bayesband.randomness import uniform

type Step = Callable[..., Any]


@singledispatch
def lower(op: Op, node: Apply) -> Step:
    """The function that computes one node. By default, the operation's own Python implementation."""

    def perform(*values: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        op.perform(node, values, storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return perform


@lower.register(Scan)
def _compile(op: Op, node: Apply) -> Step:
    varying = [i for i, variable in enumerate(node.inputs) if not isinstance(variable, Constant)]
    inputs = [variable.type() if i in varying else variable for i, variable in enumerate(node.inputs)]
    outputs = op.make_node(*inputs).outputs
    function = pytensor.function(
        [inputs[i] for i in varying], outputs[0] if len(outputs) == 1 else outputs, on_unused_input="ignore"
    )

    def prepare(value: Any) -> Any:
        # Compiled code draws from a copy of its generator, so it needs a fresh one for each call.
        if isinstance(value, np.random.Generator):
            return np.random.default_rng(value.integers(2**63))
        return np.array(value, order="C")

    return lambda *values: function(*[prepare(values[i]) for i in varying])


@lower.register(TypeCastingOp)
def _(op: Op, node: Apply) -> Step:
    return _identity


@lower.register(Elemwise)
def _(op: Op, node: Apply) -> Step:
    scalar, dtype = op.scalar_op, node.outputs[0].dtype
    if isinstance(scalar, ps.Cast):
        return partial(np.asarray, dtype=dtype)
    function = _ELEMENTWISE.get(type(scalar))
    if function is None:
        if getattr(scalar, "nfunc_spec", None) is None:
            return _compile(op, node)
        name, arity, _ = scalar.nfunc_spec
        function = _resolve(name)
        if isinstance(function, np.ufunc) and node.outputs[0].ndim > 2:
            function = partial(function, order="F")
        if len(node.inputs) != arity:
            # The smallest operands are combined first.
            order = sorted(range(len(node.inputs)), key=lambda i: -sum(node.inputs[i].broadcastable))
            function = partial(_fold, function, itemgetter(*order))
    operands = node.inputs[1:] if isinstance(scalar, ps.Switch) else node.inputs
    if dtype == "bool" or all(variable.dtype == dtype for variable in operands):
        return function
    if isinstance(scalar, ps.Switch):
        return lambda *values: function(*values).astype(dtype, copy=False)
    # NumPy would compute log(int8) in half precision.
    return lambda *values: function(*[np.asarray(value, dtype) for value in values])


@lower.register(DimShuffle)
def _(op: Op, node: Apply) -> Step:
    order = (*op.shuffle, *op.drop)
    index = (*(None if axis == "x" else slice(None) for axis in op.new_order), *(0 for _ in op.drop), ...)
    if order == tuple(range(len(order))):
        return lambda x: np.asarray(x)[index]
    return lambda x: x.transpose(order)[index]


@lower.register(CAReduce)
def _(op: Op, node: Apply) -> Step:
    function = {ps.Add: np.add, ps.AND: np.logical_and}.get(type(op.scalar_op))
    if function is None or node.inputs[0].dtype != node.outputs[0].dtype or node.inputs[0].dtype.startswith("int"):
        return lower.dispatch(Op)(op, node)
    return partial(function.reduce, axis=op.axis)


@lower.register(Shape_i)
def _(op: Op, node: Apply) -> Step:
    return lambda x: np.asarray(x.shape[op.i])


@lower.register(Alloc)
def _(op: Op, node: Apply) -> Step:
    def alloc(value: Array, *lengths: Array) -> Array:
        shape = tuple(map(int, lengths))
        if value.size == 1 and 0 not in shape:  # the same view, far sooner
            return np.ndarray(shape, value.dtype, value.tobytes(), strides=(0,) * len(shape))
        return value if value.shape == shape else np.broadcast_to(value, shape)

    return alloc


@lower.register(Subtensor)
@lower.register(AdvancedSubtensor)
def _(op: Op, node: Apply) -> Step:
    def select(x: Array, *indices: Array) -> Array:
        return x[unflatten_index_variables(indices, op.idx_list)]

    return _naming_indices(select, node)


@lower.register(IncSubtensor)
@lower.register(AdvancedIncSubtensor)
def _(op: Op, node: Apply) -> Step:
    repeats = isinstance(op, AdvancedIncSubtensor) and not op.ignore_duplicates
    x, y, *at = node.inputs
    is_by_column = (
        repeats and not op.set_instead_of_inc and tuple(op.idx_list) == (slice(None), 0) and x.dtype == y.dtype
    )
    is_by_column = is_by_column and x.ndim == 2 and at[0].ndim == 1 and at[0].dtype != "bool"

    def update(x: Array, y: Array, *indices: Array) -> Array:
        index = unflatten_index_variables(indices, op.idx_list)
        out = np.array(x, order="F")
        if is_by_column and y.shape == (len(out), len(indices[0])):
            _scatter_add(out.T, indices[0], np.asfortranarray(y).T)
        elif op.set_instead_of_inc:
            out[index] = y
        elif not repeats:
            out[index] += y
        elif op.idx_list[0] == slice(None) and not op.non_consecutive_adv_indexing(node):
            cells = np.arange(out[0].size).reshape(out.shape[1:], order="F")[index[1:]]
            y = np.asfortranarray(np.broadcast_to(y, (len(out), *cells.shape)), out.dtype)
            _scatter_add(out.T.reshape(-1, len(out)), cells.T.ravel(), y.T.reshape(-1, len(out)))
        else:
            np.add.at(out, index, y)
        return out

    return update


@lower.register(Blockwise)
def _(op: Op, node: Apply) -> Step:
    core, batch_ndim = op.core_op, op.batch_ndim(node)
    if batch_ndim == 0:
        return lower(core, core.make_node(*node.inputs))
    if isinstance(core, SplineWrapper):
        return core.spline
    if isinstance(core, Join):
        return partial(_join, batch_ndim, batch_ndim + core.axis)
    if op.gufunc_spec is not None:
        return _resolve(op.gufunc_spec[0])
    if (
        isinstance(core, AdvancedSubtensor)
        and batch_ndim == 1
        and all(isinstance(entry, int) for entry in core.idx_list)
        and len({index.ndim for index in node.inputs[1:]}) == 1
        and all(index.dtype != "bool" for index in node.inputs[1:])
    ):
        padding = (..., *[None] * (node.inputs[1].ndim - 1))
        return _naming_indices(lambda x, *indices: x[np.arange(len(x))[padding], *indices], node)
    return _compile(op, node)


@lower.register(RandomVariable)
def _(op: Op, node: Apply) -> Step:
    sample = _SAMPLERS.get(type(op), op.rng_fn)

    def draw(rng: np.random.Generator, size: Array | None, *parameters: Array) -> tuple[Any, Array]:
        try:
            return rng, np.asarray(sample(rng, *parameters, None if size is None else tuple(size)), op.dtype)
        except ValueError as error:
            raise CannotDrawError(f"{op.name}: {error}.") from error

    return draw


def _naming_indices(select: Step, node: Apply) -> Step:
    """An index that is computed from a context can be out of range in ways that parsing the context cannot see."""
    names = sorted({source.name for source in explicit_graph_inputs(node.inputs[1:]) if source.name} - {"arm_idx"})

    def checked(*values: Array) -> Array:
        try:
            return select(*values)
        except IndexError as error:
            raise OutOfRangeError(
                f"{' or '.join(names) or 'An index'} is out of range for the model: {error}."
            ) from None

    return checked


def _resolve(name: str) -> Step:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module or "numpy"), function)


def _identity(x: Array) -> Array:
    return x


def _fold(function: Step, order: Step, *values: Array) -> Array:
    return reduce(function, order(values))


def _switch(condition: Array, yes: Array, no: Array) -> Array:
    # Most conditions are checks that hold everywhere, and testing that costs far less than selecting.
    true = np.count_nonzero(condition)
    if true in (0, condition.size):
        chosen = yes if true else no
        if chosen.size == np.broadcast(condition, yes, no).size and chosen.size:
            return chosen
    return np.where(condition.astype(bool, copy=False), yes, no)


def _join(batch_ndim: int, axis: int, *parts: Array) -> Array:
    batch = np.broadcast_shapes(*[part.shape[:batch_ndim] for part in parts])
    return np.concatenate([np.broadcast_to(part, batch + part.shape[batch_ndim:]) for part in parts], axis)


def _bernoulli(rng: np.random.Generator, p: Array, size: tuple[int, ...] | None) -> Array:
    chances = np.broadcast_to(p, p.shape if size is None else size).T
    out = np.empty(chances.shape, np.int64)
    if not _flip(rng.bit_generator.random_raw(1)[0], np.ravel(chances), out.reshape(-1)):
        raise ValueError("a probability is outside the range 0 to 1")
    return out.T


@lean
def _flip(state: np.uint64, chances: Array, out: Array) -> bool:
    """Says whether all are probabilities."""
    valid = 0
    for i in range(len(out)):
        out[i], valid = uniform(state, i) < chances[i], valid + ((chances[i] >= 0) & (chances[i] <= 1))
    return valid == len(out)


def _categorical(rng: np.random.Generator, p: Array, size: tuple[int, ...] | None) -> Array:
    if not (p.min(initial=0) >= 0 and np.allclose(p.sum(-1), 1)):
        raise ValueError("the probabilities of the categories do not sum to 1")
    uniform = rng.random(p.shape[:-1] if size is None else size)
    return (p[..., :-1].cumsum(-1) <= np.asarray(uniform)[..., None]).sum(-1)


@lean
def _scatter_add(out: Array, cells: Array, values: Array) -> None:
    for i, cell in enumerate(cells):
        for draw in range(out.shape[1]):
            out[cell, draw] += values[i, draw]


_ELEMENTWISE: dict[type, Step] = {
    ps.Identity: _identity,
    ps.Second: lambda x, y: np.broadcast_to(y, np.broadcast(x, y).shape),
    ps.Switch: _switch,
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.minimum(x, high)),
    ps.Reciprocal: np.reciprocal,
    ps.Sigmoid: sigmoid,
    ps.Softplus: softplus,
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}

_SAMPLERS: dict[type, Step] = {
    BernoulliRV: _bernoulli,
    CategoricalRV: _categorical,
}
