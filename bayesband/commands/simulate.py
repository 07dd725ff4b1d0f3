"""`bayesband simulate`."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bayesband import policies, presets, simulation
from bayesband.cli import DEFAULT_POLICIES, PRESETS, STUDY_POLICIES
from bayesband.commands.options import running, save_plot, unused
from bayesband.commands.scripts import load_model, read_contexts
from bayesband.model import BanditModel


def simulate(options: Namespace) -> None:
    if options.model in PRESETS:
        model = getattr(presets, options.model)(10 if options.arms is None else options.arms)
    elif options.arms is not None:
        raise ValueError("--arms is for presets. A model file names its own arms.")
    else:
        model = load_model(Path(options.model))
    contexts = None
    if options.contexts:
        contexts = read_contexts(options, [BanditModel(model).schema])
    elif options.model in PRESETS and "x" in model:
        contexts = partial(_normal_contexts, len(model.coords["feature"]))
    with running(options) as how:
        study = simulation.simulate(
            model,
            {name: _policy(name, options.horizon) for name in options.policy or DEFAULT_POLICIES},
            horizon=options.horizon,
            runs=options.runs,
            contexts=contexts,
            delay=options.delay,
            batch=options.batch,
            inference=options.inference,
            direction=options.direction,
            **how,
        )
    print(study)
    if not options.no_plot:
        save_plot(study, options.plot or unused("regret", ".png"))


def _policy(name: str, horizon: int) -> policies.Policy:
    kind = getattr(policies, STUDY_POLICIES[name])
    return kind(horizon=horizon) if "horizon" in kind.__dataclass_fields__ else kind()


def _normal_contexts(features: int, rng: np.random.Generator, count: int) -> dict[str, Any]:
    return {"x": rng.normal(0, features**-0.5, (count, features))}
