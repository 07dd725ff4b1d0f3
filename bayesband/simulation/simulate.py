"""Sets up a study, shares its chunks among the cores, and collects the results."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from bayesband.agent import Strategy
from bayesband.arrays import join
from bayesband.cluster import Client
from bayesband.costs import Costs
from bayesband.direction import Direction, sign_of
from bayesband.errors import check_count
from bayesband.inference import choose_inference
from bayesband.model import BanditModel
from bayesband.policies import BayesUCB, Policy, ThompsonSampling
from bayesband.randomness import RandomSeed
from bayesband.simulation.casino import Casino, Environment
from bayesband.simulation.chunks import Chunk, check_size, split_runs
from bayesband.simulation.feedback import Delays
from bayesband.simulation.runner import Rules, play
from bayesband.simulation.study import Study
from bayesband.simulation.workers import Contender, Running, Workers
from bayesband.simulation.world import ModelWorld
from bayesband.stopping import Rule

_CHECKPOINTS = 100


def simulate(
    model: pm.Model,
    policies: Mapping[str, Policy] | Sequence[Policy] | Policy | None = None,
    *,
    horizon: int = 1000,
    runs: int = 1000,
    truth: pm.Model | Mapping[str, Any] | Environment | None = None,
    contexts: Any | Callable[[np.random.Generator, int], Any] = None,
    delay: int | Delays | Any = 0,
    batch: int = 1,
    plays: int = 1,
    costs: Costs | None = None,
    stop: Rule | None = None,
    steps_per_time: int | None = None,
    inference: str = "auto",
    direction: Direction = "maximize",
    particles: int | None = None,
    random_seed: RandomSeed = None,
    cores: int | None = None,
    client: Client = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progressbar: bool = True,
) -> Study:
    """Measure the regret of policies that all face the same true parameters and the same outcome noise.

    Parameters
    ----------
    model
        What the policies believe, as for `Bandit`.
    policies
        Policies by name. By default, Thompson sampling and Bayes-UCB.
    horizon, runs
        Rounds in a run, and the number of independent runs.
    truth
        By default each run draws its truth from `model`, which gives Bayesian regret. Values by variable name
        fix it, and another model draws it from that model. One of `bb.environments` gives a world that changes.
    contexts
        A table whose rows are resampled, or a function of a generator and a count that returns that many rows.
        By default, the model's own rows.
    delay
        How many further rounds pass before an outcome is known: a number, a SciPy distribution, or a function of a
        generator and a shape. An infinite delay loses the outcome.
    batch
        How many rounds are played from each posterior.
    plays
        How many distinct arms are played in each round.
    costs, stop
        As for `Bandit`. A run that has stopped plays no more.
    steps_per_time
        For a model with time. By default the steps are spread evenly over the declared times.
    inference, direction, particles
        As for `Bandit`.
    random_seed
        A seed gives the same study on any number of cores or workers.
    cores
        The most processes to use. By default all cores, once the study is long enough to gain from them.
    client
        A Dask client, whose workers play the runs instead.
    checkpoint
        A folder in which to keep finished runs. The same call then resumes from them.
    """
    named = _name_policies(policies)
    check_count("horizon", horizon, most=10**9)
    check_count("runs", runs, most=10**6)
    if hasattr(delay, "rvs"):
        delay = partial(_draw_delays, delay)
    elif not callable(delay):
        check_count("delay", delay, least=0, most=10**9)
    check_count("batch", batch, most=10**9)
    if steps_per_time is not None:
        check_count("steps_per_time", steps_per_time, most=10**9)
    sign = sign_of(direction)
    running = Running.read(random_seed, cores=cores, client=client, checkpoint=checkpoint, progressbar=progressbar)

    believed = BanditModel(model)
    check_count("plays", plays, most=len(believed.arms))
    check_size(runs, len(named), _CHECKPOINTS + believed.declaration.size + 2 * len(believed.arms))
    world = _world(believed, truth, contexts, horizon, steps_per_time)
    if isinstance(costs, Costs):
        if world.regret == "own" or (costs.budget is not None and world.regret == "static"):
            raise ValueError(f"{type(truth).__name__} measures a regret that has no place for these costs.")
        costs = replace(costs, horizon=costs.horizon or horizon)
    strategies = [Strategy(policy, sign, costs, stop) for policy in named.values()]
    checkpoints = np.unique(np.ceil(np.arange(1, _CHECKPOINTS + 1) * horizon / _CHECKPOINTS).astype(int))
    if stop is not None:
        if not world.steady:
            raise ValueError("stop= looks for one best arm, so it needs a truth whose expected rewards do not change.")
        checkpoints = np.unique(np.geomspace(1, horizon, _CHECKPOINTS).round().astype(int))
    rules = Rules(world, choose_inference(believed, inference, particles), checkpoints, delay, batch, plays)
    for strategy in strategies:
        strategy.check(rules.inference)

    with Workers(running, runs * len(named)) as workers:
        chunks = split_runs(world.truth, runs, rules.inference.runs_at_once, running.seed)
        settings = [believed, truth, contexts, horizon, runs, delay, batch, plays, steps_per_time, inference, particles]
        contenders = [Contender(partial(play, rules, own), chunks, [own, settings]) for own in strategies]
        scores = workers.run(contenders, partial(_estimate, rules, strategies, chunks))
    by_policy = dict(zip(named, scores, strict=True))
    return Study.collect(rules, strategies[0], by_policy, join([chunk.truths for chunk in chunks]))


def _world(
    model: BanditModel, truth: Any, contexts: Any, horizon: int, steps_per_time: int | None
) -> ModelWorld | Casino:
    if not isinstance(truth, Environment):
        return ModelWorld(model, truth, contexts, horizon, steps_per_time)
    if contexts is not None:
        raise ValueError("An environment gives its own contexts, from its method contexts(step). Leave contexts= out.")
    return Casino(model, truth, horizon, steps_per_time)


def _draw_delays(distribution: Any, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
    return distribution.rvs(size=size, random_state=rng)


def _name_policies(policies: Any) -> dict[str, Policy]:
    if policies is None:
        policies = [ThompsonSampling(), BayesUCB()]
    if not isinstance(policies, Mapping):
        listed = policies if isinstance(policies, list | tuple) else [policies]
        policies = {_kind(policy): policy for policy in listed}
        if len(policies) < len(listed):
            raise ValueError('Two policies are of one kind. Name them: {"first": ..., "second": ...}.')
    if not policies:
        raise ValueError("Give at least one policy, such as bb.ThompsonSampling().")
    return dict(policies)


def _kind(policy: Any) -> str:
    """With that of any policy that it wraps."""
    return type(policy).__name__ + (f" {_kind(policy.policy)}" if hasattr(policy, "policy") else "")


def _estimate(rules: Rules, strategies: Iterable[Strategy], chunks: Sequence[Chunk]) -> float:
    """Roughly the study's seconds on one core, from a short trial that also compiles what workers will need."""
    horizon = rules.checkpoints[-1]
    steps = np.clip(horizon // 50, 1, 200)
    seconds = 0.0
    for strategy in strategies:
        play(replace(rules, checkpoints=np.array([1])), strategy, chunks[0])
        start = time.perf_counter()
        play(replace(rules, checkpoints=np.array([steps])), strategy, chunks[0])
        seconds += time.perf_counter() - start
    return float(seconds * len(chunks) * horizon / steps)
