"""Simulates designs under scenarios, on the same patients."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesband.arrays import join
from bayesband.errors import DataError, ModelError, check_count, listing
from bayesband.simulation.chunks import Chunk, check_size, split_runs
from bayesband.simulation.workers import Contender, Running, Workers
from bayesband.trials.characteristics import Cell
from bayesband.trials.patients import World
from bayesband.trials.plan import Plan
from bayesband.trials.posterior import CLOSE_DRAWS
from bayesband.trials.result import Result
from bayesband.trials.runner import Example, run_trials
from bayesband.trials.scenario import Scenario

if TYPE_CHECKING:
    from bayesband.trials.design import Design

type Scenarios = Mapping[str, Any]

_EXAMPLES = 10
_MOST_RUNS_AT_ONCE = 500
_BYTES_AT_ONCE = 2**27


@dataclass(frozen=True)
class Settings:
    runs: int
    running: Running

    def __post_init__(self) -> None:
        check_count("runs", self.runs, most=10**7)


def simulate_designs(designs: Mapping[str, Design], scenarios: Scenarios, settings: Settings) -> Result:
    """All scenarios share their random numbers too, so one's result does not depend on which others are run."""
    first, plans = next(iter(designs.values())), [design.plan for design in designs.values()]
    for plan in plans:
        if plan.model.arms != first.plan.model.arms:
            raise ModelError(f"The designs must have the same arms: {listing(first.plan.model.arms)}.")
    at_once = min(map(_runs_at_once, plans))
    named, model = _name_scenarios(scenarios), first.plan.model
    check_size(settings.runs, len(named) * len(designs), model.declaration.size + 12 * len(model.arms))

    with Workers(settings.running, settings.runs * len(named) * len(designs)) as workers:
        worlds, contenders = {}, []
        for name, scenario in named.items():
            try:
                own = {key: _world(design, scenario, first) for key, design in designs.items()}
            except (DataError, ModelError) as error:
                raise type(error)(f"Scenario {name!r}: {error}") from None
            chunks = split_runs(next(iter(own.values())).prior, settings.runs, at_once, settings.running.seed)
            for key, world in own.items():
                worlds[name, key] = world
                given = [designs[key], first, scenario, settings.runs, at_once]
                contenders.append(Contender(partial(_run, world), chunks, given))
        results = workers.run(contenders)

    cells = {}
    for (pair, world), records in zip(worlds.items(), results, strict=True):
        trials, shares = join([record["trials"] for record in records]), sum(record["shares"] for record in records)
        cells[pair] = Cell(world, trials, np.asarray(shares), [Example(**one) for one in records[0]["examples"]])
    return Result(dict(designs), named, cells, settings.runs, settings.running.seed, partial(_again, designs, settings))


def _runs_at_once(plan: Plan) -> int:
    """As many as the engine likes, while their rows and their largest sets of draws stay small."""
    model = plan.model
    largest = max(
        plan.size * model.schema.dtype.itemsize, 8 * CLOSE_DRAWS * max(len(model.arms), model.declaration.size)
    )
    return max(1, min(_MOST_RUNS_AT_ONCE, plan.batches.runs_at_once, _BYTES_AT_ONCE // largest))


def _name_scenarios(scenarios: Scenarios) -> dict[str, Scenario]:
    if isinstance(scenarios, Scenario):
        return {"scenario": scenarios}
    if not isinstance(scenarios, Mapping) or not scenarios or any(map(_is_value, scenarios.values())):
        raise ValueError('Give scenarios by name, such as {"null": {"rate": [0.25, 0.25]}}.')
    return {name: given if isinstance(given, Scenario) else Scenario(given) for name, given in scenarios.items()}


def _is_value(given: Any) -> bool:
    return np.isscalar(given) or isinstance(given, list | tuple | np.ndarray)


def _world(design: Design, scenario: Scenario, first: Design) -> World:
    choices = (scenario.contexts, first.contexts, design.contexts)
    contexts = next((contexts for contexts in choices if contexts is not None), None)
    true_model = first.model if scenario.model is None else scenario.model
    return World(design.plan, scenario, true_model, first.plan, contexts, design.population)


def _run(world: World, chunk: Chunk) -> dict[str, Any]:
    """Rules that do not bind may be overruled, so false positives are counted in trials that ignore them."""
    plan = world.plan
    record = run_trials(plan, world, chunk, _EXAMPLES * chunk.is_first)
    binding = tuple(rule for rule in plan.rules if rule.binding)
    unheeding = record if len(binding) == len(plan.rules) else run_trials(replace(plan, rules=binding), world, chunk, 0)
    record.trials["false_positive"] = unheeding.trials["false"].any(1)
    return asdict(record)


def _again(designs: Mapping[str, Design], settings: Settings, scenarios: Scenarios) -> Result:
    client = settings.running.client
    if client is not None and client.status != "running":
        settings = replace(settings, running=replace(settings.running, client=None))
    return simulate_designs(designs, scenarios, settings)
