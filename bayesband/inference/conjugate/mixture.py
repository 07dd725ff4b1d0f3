"""A mixture of conjugate priors. Each component updates as usual, and gains weight as it predicts the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.random.op import RandomVariable
from scipy.special import softmax

from bayesband.arrays import Array, Parameters, Rows
from bayesband.errors import ModelError
from bayesband.inference.conjugate import family
from bayesband.inference.conjugate.family import Family, NotConjugateError, Signal, State
from bayesband.inference.tables import Table
from bayesband.model import BanditModel
from bayesband.model.algebra import UnknownFormError, known_value
from bayesband.model.declaration import static_shapes, substitute_groups
from bayesband.randomness import Stream


class MixtureFamily(Family):
    """Its state is the components' states, one after another."""

    likelihoods = ()
    independent = True

    def __init__(self, model: BanditModel, mixture: Variable, recognize: Callable[[BanditModel], Family]) -> None:
        _, weights, *components = mixture.owner.inputs
        if mixture.ndim != 1 or not all(isinstance(part.owner.op, RandomVariable) for part in components):
            raise family.wrong_prior(mixture, "a mixture of conjugate priors")
        family.require_per_arm(model, mixture)
        self._parts = [recognize(_with_prior(model, mixture, part)) for part in _split(components, len(model.arms))]
        try:
            weights = known_value(weights, (len(model.arms), len(self._parts))).T
        except UnknownFormError:
            raise NotConjugateError(f'the weights of "{mixture.name}" depend on other parameters') from None
        if (weights < 0).any() or not np.allclose(weights.sum(0), 1):
            raise ModelError(f'The weights of "{mixture.name}" must be at least 0, and sum to 1.')

        first = self._parts[0]
        self.prior = tuple(array for part in self._parts for array in part.prior)
        with np.errstate(divide="ignore"):
            self._offsets = np.log(weights) - [part.log_normalizer(part.prior) for part in self._parts]
        self.variables = [mixture]
        self.signal = first.signal and {mixture: first.signal[first.variables[0]]}
        self.description = f"a mixture of {len(self._parts)} {first.description.removeprefix('independent ')}"

    def update(self, state: State, rows: Rows, weights: Array | None) -> int:
        # The likelihood is the same for all, so the first refuses whatever any would.
        return max(part.update(own, rows, weights) for part, own in self._each(state))

    def fade(self, state: State, factors: Array) -> None:
        for part, own in self._each(state):
            part.fade(own, factors)

    def draw_signal(self, state: State, draws: int, stream: Stream) -> Array:
        return self._pick(state, [part.draw_signal(own, draws, stream) for part, own in self._each(state)], stream)

    def sample(self, state: State, draws: int, stream: Stream) -> Parameters:
        name = self.variables[0].name
        return {name: self._pick(state, [p.sample(own, draws, stream)[name] for p, own in self._each(state)], stream)}

    def marginals(self, state: State) -> Mixture:
        return Mixture(self._weights(state), [part.marginals(own) for part, own in self._each(state)])

    def _each(self, state: State) -> Iterator[tuple[Family, State]]:
        return zip(self._parts, batched(state, len(state) // len(self._parts), strict=True), strict=True)

    def _weights(self, state: State) -> Array:
        logs = [
            offset + part.log_normalizer(own)
            for offset, (part, own) in zip(self._offsets, self._each(state), strict=True)
        ]
        return softmax(logs, axis=0)

    def _pick(self, state: State, draws: list[Array], stream: Stream) -> Array:
        thresholds = self._weights(state).cumsum(0)[:-1, :, None]
        return np.choose((stream.rng.random(draws[0].shape) >= thresholds).sum(0), draws)


@dataclass(frozen=True)
class Mixture(Signal):
    weights: Array
    parts: list[Signal]

    def mean(self) -> Array:
        return self._average([part.mean() for part in self.parts])

    def sd(self) -> Array:
        return np.sqrt(self._average([part.sd() ** 2 + (part.mean() - self.mean()) ** 2 for part in self.parts]))

    def above(self, value: Array) -> Array:
        return self._average([part.above(value) for part in self.parts])

    def excess(self, value: Array) -> Array:
        return self._average([part.excess(value) for part in self.parts])

    def quantile(self, level: Array | float) -> Array:
        """By bisection between the components' quantiles."""
        ends = [part.quantile(level) for part in self.parts]
        low, high = np.min(ends, axis=0), np.max(ends, axis=0)
        for _ in range(32):
            middle = (low + high) / 2
            below = self.above(middle) > 1 - level
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return high

    def table(self, scores: Array) -> Table:
        """The parts' knots are staggered, so that equal parts do not repeat them."""
        stagger = (scores[1] - scores[0]) / len(self.parts)
        return Table.mix(self.weights, [part.table(scores + i * stagger) for i, part in enumerate(self.parts)])

    def _average(self, values: list[Array]) -> Array:
        return np.sum([w * np.where(w > 0, value, 0) for w, value in zip(self.weights, values, strict=True)], axis=0)


def _split(components: list[Variable], arms: int) -> list[Variable]:
    """One variable for each component, also where they were given as one distribution with an axis for them."""
    if len(components) > 1:
        return components
    [joined], [shape] = components, static_shapes(components)
    arguments = [pt.broadcast_to(argument, shape) for argument in family.arguments(joined)]
    node = joined.owner
    return [
        node.op.make_node(node.inputs[0], (arms,), *(a[..., i] for a in arguments)).outputs[1] for i in range(shape[-1])
    ]


def _with_prior(model: BanditModel, mixture: Variable, component: Variable) -> BanditModel:
    declaration = model.declaration
    groups = [{mixture.name: mixture}, declaration.observed]
    parameters, observed = substitute_groups(groups, {mixture: component})
    parameters[mixture.name].name = mixture.name
    return model.with_declaration(replace(declaration, parameters=parameters, observed=observed))
