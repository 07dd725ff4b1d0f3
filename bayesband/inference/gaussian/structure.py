"""Proves that a model is Gaussian but for one linear predictor, and rewrites it in terms of one state vector.

The state holds the standard Normal noise behind each fixed Gaussian parameter, then each process's current
values. Any other parameter is a hyperparameter: the model is Gaussian only given those.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import ZeroSumNormalRV
from pymc.distributions.timeseries import RandomWalkRV
from pytensor.graph import FunctionGraph, Variable, ancestors
from pytensor.tensor.random.basic import BernoulliRV, MvNormalRV, NormalRV
from pytensor.tensor.random.op import RandomVariable

from bayesband.arrays import Array, Parameters, Rows
from bayesband.inference.gaussian.predictor import Features, Inputs, RowMap, find_predictor
from bayesband.inference.gaussian.process import PROCESSES, Dynamics, NotGaussianError, Process, time_axis
from bayesband.model import TIME, BanditModel
from bayesband.model.affine import is_affine
from bayesband.model.declaration import Declaration, kind, static_shapes
from bayesband.model.graphs import batched_program, index_at_zero, indexed_by, inline, substitute, value_ancestors
from bayesband.model.program import Program

MOST_STATES = 2000
_MOST_HYPERPARAMETERS = 12


class Structure:
    def __init__(self, model: BanditModel) -> None:
        self.model, declaration = model, model.declaration
        self.arms = np.arange(len(model.arms))
        if declaration.potentials:
            raise NotGaussianError(f'it has the potential "{next(iter(declaration.potentials))}"')
        if len(declaration.observed) > 1:
            raise NotGaussianError("it has several outcomes")
        parameters, shapes = declaration.parameters, declaration.shapes
        moving = _moving_processes(model)
        self.hyperparameters = _hyperparameters(declaration, moving)
        hyper_rvs = [parameters[name] for name in self.hyperparameters]
        self.processes = {name: Process(parameters[name], shapes[name], hyper_rvs) for name in moving}

        self._leaves = [pt.tensor(dtype=parameters[n].dtype, shape=shapes[n]) for n in self.hyperparameters]
        self._state, self.size = pt.vector("state", dtype="float64"), 0
        self._fixed = self._lay_out_fixed()
        self._fixed_size = self.size
        self.spans: dict[str, slice] = {}
        """Where each process's current values lie in the state."""
        expressions = self._fixed | {name: self._lay_out_process(name) for name in moving}
        if self.size > MOST_STATES:
            raise NotGaussianError(f"it has {self.size:,} Gaussian parameters, over the limit of {MOST_STATES:,}")

        inputs = Inputs(model, self._state, self.size, self._leaves)
        rewritten = declaration.substitute(expressions)
        [(name, likelihood)], reward = rewritten.observed.items(), rewritten.reward
        if moving:
            likelihood, reward = index_at_zero([likelihood, reward], declaration.data[TIME])
        self._outcome = declaration.observes[name]
        self._likelihood, self._eta = find_predictor(likelihood, self._state, declaration, f'"{name}"')
        reward, reward_eta = find_predictor(reward, self._state, declaration, "the expected reward")
        mean, *others = self._likelihood.owner.inputs[2:] or [None]
        self.exact = (
            type(likelihood.owner.op) is NormalRV
            and mean is self._eta
            and self._eta not in value_ancestors(others)
            and declaration.sole_outcome(NormalRV) is not None
        )
        """Whether the posterior is exactly Gaussian, given any hyperparameters."""
        if self.hyperparameters and not self._beats_particles():
            raise _not_gaussian(hyper_rvs[0])

        self.features, self.reward_features = Features(self._eta, inputs), Features(reward_eta, inputs)
        self.reward = RowMap(reward, reward_eta, inputs)
        is_binary = declaration.sole_outcome(BernoulliRV)
        self.is_logistic = (
            bool(is_binary) and RowMap(self._likelihood.owner.inputs[2], self._eta, inputs).link == "logistic"
        )
        if self.exact:
            self.noise = RowMap(pt.broadcast_to(others[0], self._eta.shape), self._eta, inputs)
            """The standard deviation of an exactly Normal outcome."""
        else:
            self._log_likelihood = self._log_likelihood_of(declaration.data[self._outcome], inputs)
            # Once a Bernoulli outcome is known, half of the graph falls away.
            outcomes = (0, 1) if declaration.sole_outcome(BernoulliRV) else ()
            self._by_outcome = {outcome: self._log_likelihood_of(pt.constant(outcome), inputs) for outcome in outcomes}

    def log_likelihood(self, eta: Array, rows: Rows, hyperparameters: Sequence[Array]) -> Array:
        """Of outcomes that are not exactly Normal. The shapes are those of a `RowMap`."""
        known = self._by_outcome.get(rows[self._outcome].item(0)) if rows.size == 1 else None
        return (known or self._log_likelihood)(eta, rows, hyperparameters)

    @property
    def description(self) -> str:
        given = f", given {', '.join(self.hyperparameters)}" if self.hyperparameters else ""
        method = "Normal outcomes" if self.exact else "expectation propagation on one linear predictor"
        return f"Gaussian {'processes in time' if self.processes else 'priors'}{given}, with {method}"

    @cached_property
    def hyperprior(self) -> BanditModel:
        """The model of the hyperparameters alone."""
        return self.model.prior_of(self.hyperparameters)

    def outcomes(self, rows: Rows) -> Array:
        return rows[self._outcome]

    def dynamics(self, hyperparameters: Sequence[Array], members: int) -> Dynamics:
        """With a leading axis of `members`, each of which has its own hyperparameters if there are any."""

        def one(values: Sequence[Array]) -> Dynamics:
            moving = [process.dynamics(values) for process in self.processes.values()]
            return Dynamics.join([Dynamics.still(self._fixed_size), *moving])

        each = [one(values) for values in zip(*hyperparameters, strict=True)] or [one([])]
        fields = [np.array(field, float) for field in zip(*each, strict=True)]
        return Dynamics(*(np.broadcast_to(field, (members, *field.shape[1:])) for field in fields))

    def fixed_parameters(self, states: Array, hyperparameters: Sequence[Array]) -> Parameters:
        """All parameters but the processes, for draws of the state and of the hyperparameters."""
        return dict(zip(self._fixed, self._fixed_program(states, *hyperparameters), strict=True))

    @cached_property
    def _fixed_program(self) -> Program:
        return batched_program([self._state, *self._leaves], list(self._fixed.values()))

    def _beats_particles(self) -> bool:
        """With hyperparameters, they are faster on a small, static model, unless an unknown scale makes a funnel."""
        parameters = self.model.declaration.parameters
        scales = [parameters[name].owner.inputs[-1] for name in self._fixed if name not in self.hyperparameters]
        funnel = value_ancestors(scales) & {parameters[name] for name in self.hyperparameters}
        return bool(self.processes or (self.exact and (funnel or self.size >= 24)))

    def _lay_out_fixed(self) -> dict[str, Variable]:
        """Every parameter but the processes, in terms of the state and the hyperparameters."""
        parameters = self.model.declaration.parameters
        expressions = dict(zip(self.hyperparameters, self._leaves, strict=True))
        for name in [name for name in parameters if name not in expressions and name not in self.processes]:
            [rv] = substitute([parameters[name]], {parameters[n]: value for n, value in expressions.items()})
            expressions[name] = self._from_noise(rv)
        return expressions

    def _lay_out_process(self, name: str) -> Variable:
        """A path that keeps the state's current values at all times."""
        process, declaration = self.processes[name], self.model.declaration
        self.spans[name] = slice(self.size, self.size + process.width)
        now = self._take(process.size)[: process.width].reshape(process.shape)
        return pt.broadcast_to(pt.expand_dims(now, time_axis(declaration.parameters[name])), declaration.shapes[name])

    def _log_likelihood_of(self, outcome: Variable, inputs: Inputs) -> RowMap:
        eta = self._eta.type()
        [rv] = substitute([self._likelihood], {self._eta: eta})
        term = pm.logp(rv, outcome.astype(rv.dtype))
        return RowMap(term.sum(tuple(range(1, term.ndim))), eta, inputs)

    def _take(self, count: int) -> Variable:
        self.size += count
        return self._state[self.size - count : self.size]

    def _from_noise(self, rv: Variable) -> Variable:
        """A Gaussian variable as an affine function of new entries of the state."""
        graph = FunctionGraph(outputs=inline([rv]), clone=False)
        for node in [node for node in graph.toposort() if isinstance(node.op, RandomVariable)]:
            if type(node.op) not in (NormalRV, MvNormalRV):
                raise _not_gaussian(rv)
            [shape] = static_shapes([node.outputs[1]])
            mean, scale = node.op.dist_params(node)
            z = self._take(int(np.prod(shape))).reshape(shape)
            spread = scale * z if isinstance(node.op, NormalRV) else pt.matvec(pt.linalg.cholesky(scale), z)
            graph.replace(node.outputs[1], pt.specify_shape(mean + spread, shape), import_missing=True)
        [expression] = graph.outputs
        if not is_affine(expression, [self._state]):
            raise NotGaussianError(f'the prior of "{rv.name}" is not linear in the other parameters')
        return expression


def _not_gaussian(rv: Variable) -> NotGaussianError:
    return NotGaussianError(f'"{rv.name}" is {kind(rv)}, or sets a scale')


def _moving_processes(model: BanditModel) -> list[str]:
    """The processes, if they are all that time indexes and a row sees only its own time. Otherwise none."""
    declaration = model.declaration
    processes = {rv: name for name, rv in declaration.parameters.items() if isinstance(rv.owner.op, PROCESSES)}
    uses = indexed_by([*declaration.observed.values(), declaration.reward], declaration.data.get(TIME))
    indexed = [value_ancestors([node.inputs[0]]) & set(processes) for node in uses]
    axes = {name: time_axis(rv) for rv, name in processes.items() if any(rv in some for some in indexed)}
    plain = axes and all(indexed) and not declaration.constrained & set(axes)
    return list(axes) if plain and model.probe.sees_only_its_own_time(axes) else []


def _hyperparameters(declaration: Declaration, moving: Sequence[str]) -> list[str]:
    """The parameters that are not Gaussian, those that set a scale or a process, and those that they depend on."""
    roots = []
    for name, rv in declaration.parameters.items():
        op = type(rv.owner.op)
        if name in moving or op is ZeroSumNormalRV:
            roots += rv.owner.inputs
        elif name in declaration.constrained or op not in (NormalRV, MvNormalRV, RandomWalkRV):
            roots.append(rv)
        elif op is not RandomWalkRV:
            roots.append(rv.owner.inputs[-1])
    reached = set(ancestors(roots))
    names = [name for name, rv in declaration.parameters.items() if rv in reached]
    size = sum(np.prod(declaration.shapes[name]) for name in names)
    for name in names:
        rv = declaration.parameters[name]
        if size > _MOST_HYPERPARAMETERS or name in moving or rv.dtype != "float64" or "Flat" in kind(rv):
            raise _not_gaussian(rv)
    return names
