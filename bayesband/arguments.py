"""A bandit's settings: those that it was given, and for the rest, those of its store."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np

from bayesband import policies, stopping
from bayesband.agent import Strategy
from bayesband.costs import Costs
from bayesband.direction import Direction, sign_of
from bayesband.errors import SnapshotError, StoreError
from bayesband.inference import Inference, choose_inference, is_from_model
from bayesband.model import BanditModel
from bayesband.policies import Policy, ThompsonSampling
from bayesband.stopping import Rule
from bayesband.storage.settings import Setup, built, digest, label, written
from bayesband.storage.snapshot import freeze

_CLASSES = {name: getattr(module, name) for module in (policies, stopping) for name in module.__all__}
_CLASSES = {name: kind for name, kind in _CLASSES.items() if is_dataclass(kind) and name != "Player"} | {"Costs": Costs}
_USUAL: Setup = {"policy": ThompsonSampling(), "direction": "maximize", "inference": "auto"}


@dataclass
class Arguments:
    """None stands for one that was left out."""

    model: BanditModel
    policy: Policy | None
    direction: Direction | None
    inference: str | None
    particles: int | None
    costs: Costs | None
    stop: Rule | None
    larger: dict[int, BanditModel] = field(default_factory=dict)
    """The model with added arms, by their number."""
    _engine: tuple[str, int | None] = ("auto", None)
    """The settled `inference` and `particles`."""
    _chosen: dict[tuple[BanditModel, str, int | None], Inference] = field(default_factory=dict)
    """The latest choice alone."""

    def settle(self, setups: list[Setup]) -> tuple[BanditModel, Strategy, Inference]:
        given = {name: getattr(self, name) for name in (*_USUAL, "particles", "costs", "stop")}
        stored = {name: built(setups[-1][name], _CLASSES) for name in given if setups and given[name] is None}
        settled = given | _USUAL | {name: value for name, value in given.items() if value is not None} | stored
        model, added = self.model, {s["added"]["arm"]: s["added"] for s in setups if "added" in s}
        arms = setups[-1]["arms"] if setups else []
        if arms[: len(model.arms)] == list(map(label, model.arms)) and added.keys() >= set(arms[len(model.arms) :]):
            for arm in arms[len(model.arms) :]:
                model = self._with_arm(model, arm, added[arm]["constants"])
                if self.costs:
                    settled["costs"] = settled["costs"].with_arm(model.arms, added[arm]["cost"])
        strategy = Strategy(settled["policy"], sign_of(settled["direction"]), settled["costs"], settled["stop"])
        self._engine = settled["inference"], settled["particles"]
        return model, strategy, self.inference_for(model)

    def inference_for(self, model: BanditModel) -> Inference:
        """Without the model's own rows."""
        if (key := (model, *self._engine)) not in self._chosen:
            self._chosen = {key: choose_inference(model.with_history(model.history[:0]), *self._engine)}
        return self._chosen[key]

    def describe(self, strategy: Strategy, model: BanditModel) -> Setup:
        costs = strategy.costs
        if costs and not np.isscalar(costs.per_play):
            costs = replace(costs, per_play=model.schema.parse_by_arm("per_play", costs.per_play).tolist())
        settings: Setup = {"policy": strategy.policy, "direction": strategy.direction, "costs": costs}
        settings |= {"stop": strategy.stop, "inference": self._engine[0], "particles": self._engine[1]}
        return {name: written(value) for name, value in settings.items()}

    def key(self, strategy: Strategy, inference: Inference) -> str:
        """A snapshot holds whatever a user's own policy put into its player, which may since have changed."""
        if any(not type(part).__module__.startswith("bayesband.") for part in _parts(strategy)):
            with suppress(SnapshotError):
                return digest(freeze(strategy.check(inference), self.is_fixed(strategy)))
        return ""

    @staticmethod
    def is_fixed(strategy: Strategy) -> Callable[[Any], bool]:
        """Tells the parts of an agent that come from its model or its strategy, and never change."""
        given = {id(part) for part in _parts(strategy)}
        return lambda part: id(part) in given or is_from_model(part)

    def _with_arm(self, model: BanditModel, arm: Any, constants: Any) -> BanditModel:
        if (count := len(model.arms) + 1) not in self.larger or label(self.larger[count].arms[-1]) != arm:
            if constants is None:
                raise StoreError(
                    f"The arm {arm!r} was added to the store with a whole model, or a label that it cannot hold. "
                    "Open it with a model that has the arm."
                )
            self.larger[count] = model.with_arm(arm, built(constants, {}))
        return self.larger[count]


def _parts(setting: Any) -> Iterator[Any]:
    """Policies, rules, and the functions that they hold."""
    if is_dataclass(setting) or callable(setting) or hasattr(setting, "start") or hasattr(setting, "scores"):
        yield setting
    inner = [getattr(setting, f.name) for f in fields(setting)] if is_dataclass(setting) else setting
    for part in inner if isinstance(inner, list | tuple) else ():
        yield from _parts(part)
