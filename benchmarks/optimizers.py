"""Each library behind one interface, with its default settings. All start from the same evaluated points."""

import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from problems import Problem

import bayesband as bb


class Session(NamedTuple):
    ask: Callable[[], dict]
    tell: Callable[[dict, float], None]
    best: Callable[[], dict]


type Library = Callable[[Problem, list[tuple[dict, float]], int], Session]


def run(library: Library, problem: Problem, seed: int) -> tuple[float, list[float]]:
    """The true regret of the point that the library recommends, and the seconds for each ask and its tell."""
    function, seconds = problem.noisy(seed), []
    session = library(problem, [(params, function(**params)) for params in problem.starts(seed)], seed)
    for _ in range(problem.budget - 10):
        seconds.append(step(session, function))
    return problem.function(**session.best()) - problem.minimum, seconds


def step(session: Session, function: Callable[..., float]) -> float:
    start = time.perf_counter()
    params = session.ask()
    asked = time.perf_counter()
    value = function(**params)
    evaluated = time.perf_counter()
    session.tell(params, value)
    return asked - start + time.perf_counter() - evaluated


def space_of(problem: Problem) -> dict:
    kinds = {
        "float": bb.Float,
        "int": bb.Int,
        "log": lambda *b: bb.Float(*b, log=True),
        "choice": lambda *v: bb.Choice(v),
    }
    return {name: kinds[kind](*rest) for name, (kind, *rest) in problem.space.items()}


def bayesband(problem: Problem, known: list[tuple[dict, float]], seed: int) -> Session:
    optimizer = bb.Optimizer(space_of(problem), random_seed=seed)
    for params, value in known:
        optimizer.observe(params, value)
    asked = []

    def ask() -> dict:
        asked.append(optimizer.ask())
        return asked[-1].params

    return Session(ask, lambda _, value: optimizer.tell(asked[-1], value), lambda: optimizer.best.params)


def optuna(problem: Problem, known: list[tuple[dict, float]], seed: int) -> Session:
    import optuna
    from optuna import distributions as d

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    kinds = {
        "float": d.FloatDistribution,
        "int": d.IntDistribution,
        "log": lambda *b: d.FloatDistribution(*b, log=True),
        "choice": lambda *v: d.CategoricalDistribution(v),
    }
    space = {name: kinds[kind](*rest) for name, (kind, *rest) in problem.space.items()}
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))
    study.add_trials(optuna.trial.create_trial(params=p, distributions=space, value=value) for p, value in known)
    asked = []

    def ask() -> dict:
        asked.append(study.ask(space))
        return asked[-1].params

    return Session(ask, lambda _, value: study.tell(asked[-1], value), lambda: study.best_params)


def botorch(problem: Problem, known: list[tuple[dict, float]], seed: int) -> Session:
    """Its tutorial's loop: SingleTaskGP and log EI, on the unit cube, rounding what is not continuous."""
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    warnings.simplefilter("ignore")
    torch.manual_seed(seed)
    cube, known = _Cube(problem), list(known)

    def fit() -> tuple[SingleTaskGP, torch.Tensor]:
        x = torch.tensor(np.array([cube.encode(params) for params, _ in known]))
        model = SingleTaskGP(x, -torch.tensor([[value] for _, value in known], dtype=x.dtype))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        return model, model.posterior(x).mean.detach()[:, 0]

    def ask() -> dict:
        model, means = fit()
        bounds = torch.tensor([[0.0] * cube.size, [1.0] * cube.size], dtype=means.dtype)
        point, _ = optimize_acqf(LogExpectedImprovement(model, means.max()), bounds, 1, 10, raw_samples=512)
        return cube.decode(point[0].numpy())

    def best() -> dict:
        return known[int(fit()[1].argmax())][0] if problem.noise else min(known, key=lambda pair: pair[1])[0]

    return Session(ask, lambda params, value: known.append((params, value)), best)


def bayesian_optimization(problem: Problem, known: list[tuple[dict, float]], seed: int) -> Session:
    from bayes_opt import BayesianOptimization

    warnings.simplefilter("ignore")
    cube = _Cube(problem)
    names = [f"u{i:02}" for i in range(cube.size)]
    optimizer = BayesianOptimization(
        None, dict.fromkeys(names, (0, 1)), random_state=seed, verbose=0, allow_duplicate_points=True
    )
    if problem.noise:
        optimizer.set_gp_params(alpha=0.02)

    def tell(params: dict, value: float) -> None:
        optimizer.register(dict(zip(names, cube.encode(params), strict=True)), -value)

    def decode(point: dict) -> dict:
        return cube.decode(np.array([point[name] for name in names]))

    for params, value in known:
        tell(params, value)
    return Session(lambda: decode(optimizer.suggest()), tell, lambda: decode(optimizer.max["params"]))


class _Cube:
    """For libraries that take only floats. A choice is one-hot."""

    def __init__(self, problem: Problem) -> None:
        self._space = problem.space
        self.size = sum(len(rest) if kind == "choice" else 1 for kind, *rest in problem.space.values())

    def encode(self, params: dict) -> np.ndarray:
        parts = []
        for name, (kind, *rest) in self._space.items():
            scale = np.log if kind == "log" else np.asarray
            own = (
                np.array(rest) == params[name]
                if kind == "choice"
                else np.interp(scale([params[name]]), scale(rest), [0, 1])
            )
            parts.append(own)
        return np.concatenate(parts).astype(float)

    def decode(self, point: np.ndarray) -> dict:
        params = {}
        for name, (kind, *rest) in self._space.items():
            own, point = np.split(point, [len(rest) if kind == "choice" else 1])
            if kind == "choice":
                params[name] = rest[own.argmax()]
            else:
                value = (
                    np.exp(np.interp(own[0], [0, 1], np.log(rest)))
                    if kind == "log"
                    else np.interp(own[0], [0, 1], rest)
                )
                params[name] = round(value) if kind == "int" else float(value)
        return params
