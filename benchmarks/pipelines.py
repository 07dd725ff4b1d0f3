"""The pipeline search beside random search, hyperopt and Optuna's TPE: one space, the same folds, equal seconds.

Each is scored on a held-out third of the rows. The peers also start from each model's usual settings, and search for as
long as bayesband took in all, its final fits included.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import Any

import hyperopt
import joblib
import numpy as np
import optuna
import pandas as pd
from hyperopt import hp
from hyperopt.fmin import generate_trials_to_calculate
from sklearn import datasets
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score, train_test_split

import bayesband as bb
from bayesband.optimize.pipelines import pipeline_space
from bayesband.optimize.space import Space

DATA = {
    "breast cancer": (datasets.load_breast_cancer, "classification"),
    "digits": (datasets.load_digits, "classification"),
    "diabetes": (datasets.load_diabetes, "regression"),
}
Params = dict[str, Any]
Score = Callable[[Params], float]


def usual_only(space: Space, usual: list[Params], score: Score, seconds: float, seed: int) -> None:
    for params in usual:
        score(params)


def random_search(space: Space, usual: list[Params], score: Score, seconds: float, seed: int) -> None:
    rng, end = np.random.default_rng(seed), time.monotonic() + seconds
    while time.monotonic() < end:
        score(usual.pop(0) if usual else space.decode(space.at(rng.random((1, len(space.varying)))))[0])


def positions(space: Space, params: Params) -> Params:
    """Both peers take a choice by its position."""
    return {
        n: d.position(params[n]) if isinstance(d, bb.Choice) else params[n]
        for n, d in space.dimensions.items()
        if n in params
    }


def tpe(space: Space, usual: list[Params], score: Score, seconds: float, seed: int) -> None:
    def objective(trial: optuna.Trial) -> float:
        params: Params = {}
        for name, d in space.dimensions.items():
            if not space.exists(name, params):
                continue
            if isinstance(d, bb.Choice):
                params[name] = d.values[trial.suggest_categorical(name, range(d.count))]
            else:
                suggest = trial.suggest_int if isinstance(d, bb.Int) else trial.suggest_float
                params[name] = suggest(name, d.low, d.high, log=d.log)
        return score(params)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    for params in usual:
        study.enqueue_trial(positions(space, params))
    study.optimize(objective, timeout=seconds)


def hyperopt_tpe(space: Space, usual: list[Params], score: Score, seconds: float, seed: int) -> None:
    nodes: Params = {}
    for name, d in reversed(space.dimensions.items()):
        if isinstance(d, bb.Choice):
            below = [
                [c for c in nodes if name in (space.dimensions[c].when or {}) and space.exists(c, {name: v})]
                for v in d.values
            ]
            nodes[name] = hp.choice(
                name, [[{name: i}, *(nodes[c] for c in children)] for i, children in enumerate(below)]
            )
        else:
            ends = np.log([d.low, d.high]) if d.log else (d.low, d.high)
            nodes[name] = {name: (hp.loguniform if d.log else hp.uniform)(name, *ends)}

    def flatten(node: Any) -> Params:
        return (
            node if isinstance(node, dict) else {name: value for part in node for name, value in flatten(part).items()}
        )

    def objective(drawn: Any) -> Params:
        params = flatten(drawn)
        for name, d in space.dimensions.items():
            if name in params and isinstance(d, bb.Choice | bb.Int):
                params[name] = d.values[params[name]] if isinstance(d, bb.Choice) else round(params[name])
        value = score(params)
        return {"status": hyperopt.STATUS_FAIL} if np.isnan(value) else {"status": hyperopt.STATUS_OK, "loss": -value}

    roots = [nodes[name] for name, d in space.dimensions.items() if d.when is None]
    trials = generate_trials_to_calculate([positions(space, params) for params in usual])
    for trial in trials._dynamic_trials:
        for part in ("idxs", "vals"):
            trial["misc"][part] = {name: [] for name in space.dimensions} | trial["misc"][part]
    options = {"timeout": seconds, "rstate": np.random.default_rng(seed), "verbose": False, "return_argmin": False}
    hyperopt.fmin(objective, roots, hyperopt.tpe.suggest, 10**6, trials=trials, **options)


def contest(data: str, seed: int, seconds: float) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    load, kind = DATA[data]
    x, y = load(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x, y, test_size=1 / 3, random_state=seed)
    cv = (StratifiedKFold if kind == "classification" else KFold)(5, shuffle=True, random_state=seed)
    bb.PipelineSearchCV(kind, n_iter=1).fit(x, y)  # so that no search pays for the imports
    started = time.monotonic()
    search = bb.PipelineSearchCV(kind, time_budget=seconds, cv=cv, random_state=seed).fit(x, y)
    seconds, found = time.monotonic() - started, (search.best_score_, len(search.cv_results_["params"]))
    results = {"bayesband": (search.score(x_test, y_test), *found)}
    results["bayesband's best pipeline"] = search.best_estimator_.score(x_test, y_test), *found
    pipeline, dimensions, usual = pipeline_space(kind, True, seed)
    space = Space(dimensions)
    for name, peer in {
        "usual settings": usual_only,
        "random": random_search,
        "hyperopt": hyperopt_tpe,
        "Optuna TPE": tpe,
    }.items():
        tried: list[tuple[float, Any]] = []

        def score(params: Params, tried: list = tried) -> float:
            candidate = clone(pipeline).set_params(**clone(params, safe=False))
            try:
                tried.append((cross_val_score(candidate, x, y, cv=cv).mean(), candidate))
            except ValueError:
                tried.append((np.nan, candidate))
            return tried[-1][0]

        peer(space, [space.parse(params) for params in usual], score, seconds, seed)
        best, winner = tried[np.nanargmax([value for value, _ in tried])]
        results[name] = winner.fit(x, y).score(x_test, y_test), best, len(tried)
    columns = ("held out", "cross-validated", "candidates")
    return [
        {"data": data, "seed": seed, "search": name} | dict(zip(columns, row, strict=True))
        for name, row in results.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--seeds", type=int, default=12)
    options = parser.parse_args()
    jobs = (joblib.delayed(contest)(data, seed, options.seconds) for data in DATA for seed in range(options.seeds))
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        table = pd.DataFrame([row for rows in joblib.Parallel(-1)(jobs) for row in rows]).set_index(
            ["data", "seed", "search"]
        )
    table["behind bayesband"] = table["held out"].xs("bayesband", level="search") - table["held out"]
    groups = table.groupby(["data", "search"], sort=False)
    print(groups.mean().assign(se=groups["behind bayesband"].sem()).to_string(float_format="{:.4f}".format))
