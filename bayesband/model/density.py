"""The model's log-density on the unconstrained scale, for many points at once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.discrete import DiscreteUniformRV
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Constant, Variable, graph_inputs
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ModelError
from bayesband.model.declaration import ARM, Declaration, static_shapes
from bayesband.model.graphs import batched_program, evaluate, over_draws, simplify, substitute, with_draw_axis
from bayesband.model.program import Program

_ROWS_AT_ONCE = 512
_CELLS_AT_ONCE = 2**15
"""Points times rows in one call, so that the intermediate arrays stay in the processor's cache."""


class LogTerms(NamedTuple):
    natural: list[Variable]
    free: list[Variable]
    """The parameters' transformed values, given the `natural` inputs."""
    values: list[Variable]
    """Inputs for those. The rest are in terms of these and of the data."""
    constrained: list[Variable]
    terms: list[Variable]
    """For each parameter, observed variable and potential."""
    reward: Variable
    chance: Variable | None
    """Of a success, if the only outcome is a Bernoulli one."""


def log_terms(declaration: Declaration) -> LogTerms:
    rvs = list(declaration.parameters.values())
    transforms = dict(zip(rvs, declaration.transforms.values(), strict=True))
    natural = [pt.tensor(dtype=rv.dtype, shape=declaration.shapes[n]) for n, rv in declaration.parameters.items()]
    free = [rv if t is None else t.forward(rv, *rv.owner.inputs) for rv, t in transforms.items()]
    free = substitute(free, dict(zip(rvs, natural, strict=True)))
    values = [pt.tensor(dtype=value.dtype, shape=shape) for value, shape in zip(free, static_shapes(free), strict=True)]
    rvs_to_values = dict(zip(rvs, values, strict=True)) | {
        rv: declaration.data[declaration.observes[name]].astype(rv.dtype) for name, rv in declaration.observed.items()
    }
    mappings = {"rvs_to_values": rvs_to_values, "rvs_to_transforms": transforms}
    reward, *rest = replace_rvs_by_values([declaration.reward, *rvs, *declaration.potentials.values()], **mappings)
    terms = transformed_conditional_logp(list(rvs_to_values), **mappings) + rest[len(rvs) :]
    chances = [rv.owner.inputs[2] for rv in declaration.observed.values() if declaration.sole_outcome(BernoulliRV)]
    chance = replace_rvs_by_values(chances, **mappings)[0] if chances else None
    return LogTerms(natural, free, values, rest[: len(rvs)], terms, reward, chance)


class Density:
    """`points` has shape (point, size): each parameter's transformed value, flattened and joined."""

    def __init__(self, declaration: Declaration) -> None:
        self._names, rvs = list(declaration.parameters), list(declaration.parameters.values())
        natural, free, values, constrained, terms, _, chance = log_terms(declaration)
        self._shapes = [value.type.shape for value in values]
        self._splits = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in self._shapes)]).tolist()
        self.layout = list(zip(self._shapes, declaration.transforms.values(), strict=True))
        """Each parameter's shape in a point, and its transform."""
        self.size = self._splits[-1]
        self._parts = [
            (slice(start, stop) if shape else start, shape if len(shape) > 1 else None)
            for (start, stop), shape in zip(pairwise(self._splits), self._shapes, strict=True)
        ]
        self._value_dtypes = [value.dtype for value in values]
        self._unconstrain, self._constrain = batched_program(natural, free), batched_program(values, constrained)

        potentials = list(declaration.potentials.values())
        data = dict(declaration.data)
        if outcome := declaration.sole_outcome(BernoulliRV):
            data[outcome] = pt.vector(outcome, dtype="float64")
            terms[len(rvs)] = _of_share(terms[len(rvs)], declaration.data[outcome], data[outcome], chance)
            terms = substitute(
                terms, {declaration.data[outcome]: data[outcome].astype(declaration.data[outcome].dtype)}
            )
        self._dtypes = {name: variable.dtype for name, variable in data.items()}
        by_row = [False] * len(rvs) + [True] * len(declaration.observed)
        by_row += [bool(declaration.data_in(potential)) for potential in potentials]
        prior = sum(term.sum() for term, row in zip(terms, by_row, strict=True) if not row)
        row_terms = [term.sum(tuple(range(1, term.ndim))) for term, row in zip(terms, by_row, strict=True) if row]
        likelihood = sum(row_terms) if row_terms else pt.zeros_like(data[ARM], "float64")
        weights, prior_weight = pt.vector("weights", dtype="float64"), pt.scalar("prior", dtype="float64")
        total = prior_weight * prior + (weights * likelihood).sum()
        # Where a parameter is invalid the value is minus infinity, so the gradient needs no checks.
        [unchecked] = simplify([total], "local_remove_check_parameter")
        likelihood, total = simplify([likelihood, total], "local_check_parameter_to_ninf_switch")
        continuous = [value for value in values if value.dtype.startswith("float")]
        try:
            slopes = iter(pytensor.grad(unchecked, continuous, disconnected_inputs="ignore") if continuous else [])
        except (NotImplementedError, pytensor.gradient.NullTypeGradError) as error:
            raise ModelError(f"The particle engine needs the gradient of the log-density: {error}") from error
        gradients = [next(slopes) if value in continuous else pt.zeros(value.type.shape) for value in values]

        batched = {value: with_draw_axis(value) for value in values}
        likelihood, total, *gradients = over_draws([likelihood, total, *gradients], batched, "local_remove_all_assert")
        inputs = [*batched.values(), *data.values()]
        self._likelihood = Program(inputs, [likelihood])
        self._value = Program([*inputs, weights, prior_weight], [total])
        self._gradient = Program([*inputs, weights, prior_weight], gradients)
        self._value_and_gradient = Program([*inputs, weights, prior_weight], [*gradients, total])

        self.lattice = self._read_lattice(declaration)
        """For each discrete entry of a point, its lowest and highest possible values."""

    @property
    def pymc_order(self) -> Array:
        """The entries of a point in the order that PyMC joins them."""
        return np.concatenate([part.ravel() for part in self._split(np.arange(self.size)[None])])

    def constrain(self, points: Array) -> Parameters:
        return dict(zip(self._names, self._constrain(*self._values(points)), strict=True))

    def unconstrain(self, parameters: Parameters) -> Array:
        return self._join(self._unconstrain(*[parameters[name] for name in self._names]))

    def log_likelihood(self, points: Array, rows: Rows) -> Array:
        """Shape (point, row), with minus infinity wherever the model has no density."""
        [values] = self._likelihood(*self._values(points), *self._columns(rows))
        return _rule_out(values)

    def total_log_likelihood(self, points: Array, rows: Rows, weights: Array) -> Array:
        total = np.zeros(len(points))
        for some, span in _blocks(len(points), len(rows)):
            with np.errstate(over="ignore", invalid="ignore"):
                total[some] += self.log_likelihood(points[some], rows[span]) @ weights[span]
        return _rule_out(total)

    @np.errstate(over="ignore", invalid="ignore")
    def log_density(self, points: Array, rows: Rows, weights: Array) -> Array:
        """The log of prior times weighted likelihood."""
        total = np.zeros(len(points))
        for some, [value] in self._by_block(self._value, points, rows, weights):
            total[some] += value
        return _rule_out(total)

    @np.errstate(over="ignore", invalid="ignore")
    def evaluate(self, points: Array, rows: Rows, weights: Array, value: bool = True) -> tuple[Array, Array]:
        """The same, or zeros unless `value`, and its gradient."""
        total, gradient = np.zeros(len(points)), np.zeros(points.shape, order="F")
        for some, results in self._by_block(
            self._value_and_gradient if value else self._gradient, points, rows, weights
        ):
            if value:
                total[some] += results.pop()
            for view, part in zip(self._split(gradient[some]), results, strict=True):
                view += part
        return _rule_out(total) if value else total, gradient

    def _by_block(
        self, function: Program, points: Array, rows: Rows, weights: Array
    ) -> Iterator[tuple[slice, list[Array]]]:
        for some, span in _blocks(len(points), len(rows)):
            prior_weight = np.float64(span.start == 0)
            yield some, function(*self._values(points[some]), *self._columns(rows[span]), weights[span], prior_weight)

    def _columns(self, rows: Rows) -> list[Array]:
        return [np.asfortranarray(rows[name], dtype) for name, dtype in self._dtypes.items()]

    def _read_lattice(self, declaration: Declaration) -> dict[int, tuple[float, float]]:
        lattice: dict[int, tuple[float, float]] = {}
        for rv, start, stop in zip(declaration.parameters.values(), self._splits, self._splits[1:], strict=False):
            if not rv.dtype.startswith("float"):
                lattice |= dict.fromkeys(range(start, stop), _bounds(rv))
        return lattice

    def _values(self, points: Array) -> list[Array]:
        return list(map(np.asarray, self._split(points), self._value_dtypes, strict=True))

    def _split(self, points: Array) -> list[Array]:
        return [
            points[:, at] if shape is None else points[:, at].reshape(-1, *shape, order="F")
            for at, shape in self._parts
        ]

    def _join(self, parts: Sequence[Array]) -> Array:
        points = np.empty((len(parts[0]), self.size), order="F")
        for view, part in zip(self._split(points), parts, strict=True):
            view[...] = part
        return points


def _of_share(term: Variable, outcome: Variable, share: Variable, chance: Variable) -> Variable:
    """A Bernoulli log-likelihood that also takes a share of successes, so that one row can stand for many."""
    if (odds := _log_odds(chance)) is not None:
        return pt.switch((share >= 0) & (share <= 1), share * odds - pt.softplus(odds), -np.inf)
    failure, success = (substitute([term], {outcome: pt.full_like(share, y, outcome.dtype)})[0] for y in (0, 1))
    mixed = pt.switch(share > 0, share * success, 0) + pt.switch(share < 1, (1 - share) * failure, 0)
    return pt.switch((share >= 0) & (share <= 1), mixed, -np.inf)


def _log_odds(chance: Variable) -> Variable | None:
    """If the chance is a logistic function, or entries of one. Its likelihood then takes one exponential, not two."""
    node = chance.owner
    if node and isinstance(node.op, AdvancedSubtensor) and (inner := _log_odds(node.inputs[0])) is not None:
        return node.op(inner, *node.inputs[1:])
    if node and isinstance(node.op, TypeCastingOp):
        return _log_odds(node.inputs[0])
    return node.inputs[0] if node and node.op == pt.sigmoid and node.inputs[0].dtype == "float64" else None


def _bounds(rv: Variable) -> tuple[float, float]:
    """Of a discrete variable. Only those that can serve as an index need to be tight."""
    op, arguments = rv.owner.op, rv.owner.inputs[2:]
    if isinstance(op, BernoulliRV):
        return 0, 1
    if isinstance(op, CategoricalRV):
        return 0, static_shapes(arguments)[0][-1] - 1
    if isinstance(op, DiscreteUniformRV) and all(isinstance(v, Constant) for v in graph_inputs(arguments)):
        low, high = evaluate(arguments)
        return low.min(), high.max()
    return -np.inf, np.inf


def _rule_out(log_density: Array) -> Array:
    return np.where(log_density < np.inf, log_density, -np.inf)


def _blocks(points: int, rows: int) -> Iterator[tuple[slice, slice]]:
    step = max(128, _CELLS_AT_ONCE // max(1, min(rows, _ROWS_AT_ONCE)))
    for row in range(0, max(rows, 1), _ROWS_AT_ONCE):
        for point in range(0, points, step):
            yield slice(point, point + step), slice(row, row + _ROWS_AT_ONCE)
