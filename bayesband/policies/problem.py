"""What a policy is told when it starts: the arms, the scale of their rewards, and a posterior if it wants one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor.random.basic import BernoulliRV

from bayesband.arrays import Array
from bayesband.errors import ModelError, check_number
from bayesband.inference import Engine, Inference
from bayesband.inference.forgetting import Forgetful, start_forgetful
from bayesband.model.payoff import Payoff
from bayesband.policies.base import Beliefs, Plays, Settings

type Bounds = tuple[float, float]


class Scale(NamedTuple):
    """Rewards lie from `low` to `low + width`, or else have Normal tails with a standard deviation of half the width.

    Either way, Hoeffding's inequality holds for that width.
    """

    low: float
    width: float
    bounded: bool


@dataclass(frozen=True, repr=False, kw_only=True)
class Bounded(Settings):
    """For what needs rewards in a known range. `bounds` gives the lowest and highest, where the model does not."""

    bounds: Bounds | None = None

    def __post_init__(self) -> None:
        if self.bounds is not None:
            if np.shape(self.bounds) != (2,):
                raise ValueError(f"bounds must be a pair (low, high), not {self.bounds!r}.")
            low, high = (check_number("Each of the bounds", bound) for bound in self.bounds)
            if low >= high:
                raise ValueError(f"bounds must go from low to high, not {self.bounds!r}.")


@dataclass(frozen=True, repr=False, kw_only=True)
class LightTailed(Bounded):
    """For what needs that, or else the standard deviation `noise` of rewards with Normal tails."""

    noise: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noise is not None and (self.bounds is not None or check_number("noise", self.noise) <= 0):
            raise ValueError("Give either bounds or a positive noise.")


class Posterior:
    """The model's posterior, as a memory."""

    engine: Engine

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._forgetful: Forgetful | None = None

    def start(self, runs: int, seed: np.random.SeedSequence, weighted: bool) -> None:
        """Unless it is `weighted`, it starts with the model's own rows."""
        if weighted:
            self.engine, self._forgetful = start_forgetful(self._inference, runs, seed)
        else:
            self.engine = self._inference.start(runs, seed)

    def learn(self, plays: Plays) -> None:
        if self._forgetful is None:
            self.engine.update(plays.rows)
        else:
            self._forgetful.update(plays.rows, plays.weights)

    def fade(self, factors: Array) -> None:
        if self._forgetful is None:
            raise TypeError("A policy that forgets must set problem.forgets = True when it starts.")
        self._forgetful.fade(factors)

    def means(self, beliefs: Beliefs) -> Array:
        return beliefs.mean()


class Problem:
    """Only what is asked for is worked out. Rewards are negated when minimising."""

    def __init__(self, inference: Inference, sign: int, runs: int, dice: Array) -> None:
        self.inference, self.model, self.sign, self.runs, self.dice = inference, inference.model, sign, runs, dice
        self.arms = len(self.model.arms)
        self.forgets = False
        """Set by a policy that will fade its memory."""
        self.rewards_of: Payoff | None = None
        self.limits: Bounds | None = None
        """Rewards outside these are refused, because something relies on them."""
        self.limits_are_stated = False
        """Whether they come from the user, and so may be narrower than the model's support."""

    @cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.inference)

    @property
    def has_posterior(self) -> bool:
        return "posterior" in vars(self)

    @cached_property
    def payoff(self) -> Payoff:
        return Payoff(self.model)

    def learn_from_rewards(self) -> Payoff:
        """Has the rewards of `Plays` filled in, or says why this model has none."""
        self.rewards_of = self.payoff
        return self.payoff

    def scale(self, user: Bounded) -> Scale:
        payoff, light = self.learn_from_rewards(), isinstance(user, LightTailed)
        bounds, noise = user.bounds, getattr(user, "noise", None)
        if bounds is None and noise is None:
            if payoff.ranges is not None:
                bounds = payoff.ranges.min(), payoff.ranges.max()
            elif light and payoff.noise is not None:
                noise = payoff.noise.max()
        if noise is not None:
            return Scale(0.0, 2.0 * noise, False)
        if bounds is None:
            raise ModelError(
                f"{type(user).__name__} needs bounded rewards, and the model sets no bounds. Give it bounds=(low, high)"
                + (", or noise= with the rewards' standard deviation." if light else ".")
            )
        low, high = sorted(self.sign * float(bound) for bound in bounds)
        lowest, highest = self.limits or (low, high)
        self.limits_are_stated |= user.bounds is not None
        self.limits = max(low, lowest), min(high, highest)
        return Scale(low, high - low, True)

    @property
    def is_binary(self) -> bool:
        """Whether outcomes are Bernoulli, with a fixed reward for each."""
        try:
            return bool(self.model.declaration.sole_outcome(BernoulliRV)) and self.payoff.ranges is not None
        except ModelError:
            return False

    def stakes(self, user: Any) -> tuple[Array, Array]:
        """For binary outcomes: each arm's worse reward, and how much more its better one is."""
        if not self.is_binary:
            raise ModelError(
                f"{type(user).__name__} needs Bernoulli outcomes, with a fixed reward for each. "
                "bb.OptimisticGittins(horizon) suits any model."
            )
        worse, better = np.sort(self.sign * np.asarray(self.payoff.ranges)).T
        return worse, better - worse

    def require_steady(self, user: Any) -> None:
        if not self.model.schema.is_steady:
            raise ModelError(f"{type(user).__name__} needs expected rewards that no context or time changes.")
