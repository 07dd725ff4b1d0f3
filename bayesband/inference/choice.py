"""Picks the engine for a model, and says why."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from bayesband.arrays import Parameters, Rows
from bayesband.errors import ModelError, check_count
from bayesband.inference.base import Engine, Inference
from bayesband.inference.composite import Extending, Guarded, Separately
from bayesband.inference.conjugate import BetaFamily, ConjugateEngine, NotConjugateError, linear_reward, recognize
from bayesband.inference.conjugate.engine import LinearReward
from bayesband.inference.conjugate.family import Family
from bayesband.inference.gaussian import (
    GaussianArmsEngine,
    GaussianEngine,
    MixtureEngine,
    NotGaussianError,
    Structure,
    structure_of_one_arm,
)
from bayesband.inference.nested import Hierarchy, NestedEngine
from bayesband.inference.particles import (
    PARTICLES_FOR_AN_ARM,
    ArmsEngine,
    ParticleEngine,
    Population,
    arm_for_particles,
    particle_count,
)
from bayesband.model import TIME, BanditModel
from bayesband.randomness import Stream, branch, generator

ENGINES = ("auto", "conjugate", "gaussian", "particles", "nuts", "advi")
_MOST_STAND_IN_PARAMETERS = 300
"""Past this, particles take minutes, and the Gaussian's own correction has to do."""


def choose_inference(model: BanditModel, requested: str, particles: int | None) -> Inference:
    if requested not in ENGINES:
        raise ValueError(f"inference must be one of {', '.join(map(repr, ENGINES))}, not {requested!r}.")
    if particles is not None:
        check_count("particles", particles, least=100, most=10**6)
    choose = partial(_choose, requested=requested, particles=particles)
    blank = partial(choose_inference, model.with_history(model.history[:0]), requested, particles)
    inference = replace(choose(model), without_history=blank)
    if model.times is None or inference.open_ended:
        return inference
    return replace(inference, start=partial(Extending, inference, choose))


def draw_parameters(model: BanditModel, count: int, seed: np.random.SeedSequence) -> Parameters:
    """Draws in no order from the prior or, if the model has rows, from the posterior."""
    rng = generator(seed)
    if not model.declaration.parameters:
        return {}
    if not len(model.history) and not model.declaration.prior_is_reshaped:
        with suppress(NotImplementedError):
            return model.forward.prior(count, rng)
    drawn = choose_inference(model, "auto", None).start(1, branch(seed, 0)).sample(count, Stream(rng))
    order = rng.permutation(count)
    return {name: values[order] for name, values in drawn.items()}


def is_from_model(part: object) -> bool:
    """Whether a part of an engine or a policy is worked out from the model alone, and so is the same in a new one."""
    kinds = Inference | Family | LinearReward | Structure | Hierarchy | _Safer
    return isinstance(part, kinds) or type(part).__module__.startswith("bayesband.model.")


def _choose(model: BanditModel, requested: str, particles: int | None) -> Inference:
    if requested in ("nuts", "advi"):
        return _refitting(model, requested, particles)
    objections = []
    if requested in ("auto", "conjugate"):
        try:
            return _conjugate(model)
        except NotConjugateError as error:
            objections.append(f"not conjugate: {error}")
    if requested in ("auto", "gaussian"):
        try:
            return _gaussian(model, particles, guarded=requested == "auto")
        except NotGaussianError as error:
            objections.append(f"not Gaussian: {error}")
    if requested in ("conjugate", "gaussian"):
        raise ModelError(f'The model is {objections[0]}. Use inference="auto".')
    return _particles(model, particles, "; ".join(objections) or "requested")


def _conjugate(model: BanditModel) -> Inference:
    family = recognize(model)
    start = partial(ConjugateEngine, model, family, linear_reward(model, family))
    runs, beta = max(1, 5000 // len(model.arms)), isinstance(family, BetaFamily)
    return Inference("conjugate", True, family.description, model, start, runs, beta_arms=beta)


def _gaussian(model: BanditModel, particles: int | None, guarded: bool) -> Inference:
    if structure := structure_of_one_arm(model):
        reason = f"{structure.description}; independent arms are inferred apart"
        apart = partial(_one_by_one, partial(GaussianArmsEngine, model, structure))
        return Inference("gaussian", structure.exact, reason, model, apart, 1)
    structure = Structure(model)
    safer = _Safer(model.with_history(model.history[:0]), particles)

    def one(runs: int, seed: np.random.SeedSequence) -> Engine:
        engine = MixtureEngine(structure, seed) if structure.hyperparameters else GaussianEngine(structure, runs, seed)
        checked = guarded and (structure.hyperparameters or not structure.exact)
        return Guarded(engine, safer, not structure.processes and not structure.exact, seed) if checked else engine

    start = partial(_one_by_one, partial(one, 1)) if structure.hyperparameters else one
    given, timed = bool(structure.hyperparameters), bool(structure.processes)
    runs = 4 if given else int(np.clip(200_000 // structure.size**2, 1, 100))
    return Inference("gaussian", structure.exact and not given, structure.description, model, start, runs, timed, given)


class _Safer:
    """The particle engine for a model that reaches the times of some rows, unless that would be too large."""

    def __init__(self, model: BanditModel, particles: int | None) -> None:
        self._model, self._particles = model, particles

    def __call__(self, rows: Rows) -> Inference | None:
        model = self._model
        times = int(rows[TIME].max(initial=0)) + 1 if model.schema.time else 0
        size = model.declaration.size * max(1, times / (model.times or np.inf))
        if size > _MOST_STAND_IN_PARAMETERS and arm_for_particles(model) is None:
            return None
        try:
            return _particles(model.covering(rows), self._particles, "a stand-in")
        except ModelError:
            return None


def _particles(model: BanditModel, particles: int | None, reason: str) -> Inference:
    if (single := arm_for_particles(model)) is not None:
        start = partial(ArmsEngine, model, single, particle_count(single, particles or PARTICLES_FOR_AN_ARM))
        runs = max(1, 1000 // model.declaration.size)
        return Inference("particles", False, f"{reason}; independent arms are inferred apart", model, start, runs)
    if particles is None and (hierarchy := Hierarchy.of(model)):
        reason += f"; arms are integrated apart, given {', '.join(hierarchy.hyperprior.declaration.parameters)}"
        nested, runs = partial(_one_by_one, partial(NestedEngine, hierarchy)), max(1, 800 // len(model.arms))
        return Inference("particles", False, reason, model, nested, runs, run_by_run=True)
    first = partial(Population.from_prior, model, particle_count(model, particles))
    return Inference("particles", False, reason, model, partial(ParticleEngine, model, first), 16, run_by_run=True)


def _one_by_one(start: Callable[[np.random.SeedSequence], Engine], runs: int, seed: np.random.SeedSequence) -> Engine:
    """For an engine that carries a single run."""
    return start(seed) if runs == 1 else Separately([start(branch(seed, run)) for run in range(runs)])


def _refitting(model: BanditModel, name: str, particles: int | None) -> Inference:
    from bayesband.inference import refitting

    fitter = refitting.FITTERS[name](model)
    first = partial(refitting.Refitted.start, model, fitter, particle_count(model, particles or 2000))
    return Inference(name, False, "requested", model, partial(ParticleEngine, model, first), runs_at_once=4)
