"""The optimiser's other methods beside random search, theory and PyXAB. Name the studies to run, or none for all."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import problems
from optimizers import space_of
from PyXAB.algos.HOO import T_HOO
from scipy import stats
from timing import duration, race, timed, use_one_core

import bayesband as bb
from bayesband.optimize.space import Space

BANDITS = ("grid", "zooming", "hoo", "bast")
CONDITIONAL = {
    "model": bb.Choice(["kernel", "trees", "linear"]),
    "cost": bb.Float(1e-3, 1e3, log=True, when={"model": "kernel"}),
    "kernel": bb.Choice(["rbf", "poly"], when={"model": "kernel"}),
    "width": bb.Float(1e-4, 10, log=True, when={"kernel": "rbf"}),
    "degree": bb.Int(2, 6, when={"kernel": "poly"}),
    "depth": bb.Int(1, 20, when={"model": "trees"}),
    "share": bb.Float(0, 1, when={"model": "trees"}),
    "penalty": bb.Float(1e-4, 100, log=True, when={"model": "linear"}),
}
pd.options.display.float_format = "{:.3g}".format


def at_random(space: dict[str, Any], count: int, seed: int) -> list[dict[str, Any]]:
    cube = Space(space)
    return cube.decode(cube.at(np.random.default_rng([seed, 2]).random((count, len(cube.varying)))))


def paired(ours: list[float], theirs: list[float]) -> dict[str, float]:
    p = stats.wilcoxon(ours, theirs, alternative="less").pvalue
    return {"mean regret": np.mean(ours), "random": np.mean(theirs), "p(no better)": p}


def peak(inputs: int, seed: int, slope: float = 2.0, height: float = 1.0) -> Callable[..., float]:
    """Falls to 0 at a random place, from a plateau at `height`."""
    centre = np.random.default_rng([seed, 3]).uniform(0.1, 0.9, inputs).tolist()
    return lambda **x: min(height, slope * max(abs(a - b) for a, b in zip(x.values(), centre, strict=True)))


def unit_cube(inputs: int) -> dict[str, bb.Float]:
    return {f"x{i}": bb.Float(0, 1) for i in range(inputs)}


def play(
    method: str, function: Callable[..., float], inputs: int, rounds: int, sd: float, seed: int, **options: Any
) -> tuple[float, float]:
    """Cumulative regret, and that of the recommended point."""
    optimizer = bb.Optimizer(unit_cube(inputs), method=method, budget=rounds, random_seed=seed, **options)
    total = 0.0
    for luck in np.random.default_rng([seed, 4]).normal(0, sd, rounds).tolist():
        suggestion = optimizer.ask()
        total += (value := function(**suggestion.params))
        optimizer.tell(suggestion, value + luck)
    return total, function(**optimizer.best.params)


def deterministic() -> pd.DataFrame:
    """The best of 150 evaluations less the optimum, over 20 paired seeds."""
    cases = {
        name: problems.HELD_OUT[name]
        for name in ("Six-hump camel 2", "Michalewicz 5", "Hartmann 6", "Mixed training 5")
    }
    cases = {name: (p.function, space_of(p), p.minimum) for name, p in cases.items()}
    cases["Conditional 8"], rows = (problems.conditional, CONDITIONAL, 0.0), {}
    for name, (function, space, least) in cases.items():
        random = [min(function(**params) for params in at_random(space, 150, seed)) - least for seed in range(20)]
        for method in ("forest", "direct"):
            found = [
                bb.minimize(function, space, 150, method=method, random_seed=seed, progressbar=False)
                for seed in range(20)
            ]
            rows[name, method] = paired([result.best.value - least for result in found], random)
    return pd.DataFrame(rows).T


def optima() -> pd.DataFrame:
    """DIRECT's distance from the known optimum, by evaluations."""
    rows = {}
    for name in ("Branin 2", "Hartmann 3"):
        problem = problems.TUNING[name]
        search = partial(bb.minimize, problem.function, space_of(problem), method="direct", progressbar=False)
        rows[name] = {budget: search(budget).best.value - problem.minimum for budget in (100, 300, 1000)}
    return pd.DataFrame(rows).T


def noisy() -> pd.DataFrame:
    """A peak in two inputs, with noise of sd 0.2, over 3,000 rounds and 20 paired seeds. Nothing is declared."""
    random = []
    for seed in range(20):
        values = np.array([peak(2, seed)(**params) for params in at_random(unit_cube(2), 3000, seed)])
        random.append((values.sum(), values[(values + np.random.default_rng([seed, 4]).normal(0, 0.2, 3000)).argmin()]))
    results = {
        method: np.array([play(method, peak(2, seed), 2, 3000, 0.2, seed) for seed in range(20)]) for method in BANDITS
    }
    rows = {}
    for method, own in (results | {"random": np.array(random)}).items():
        rows[method] = {"cumulative": own[:, 0].mean(), "se": stats.sem(own[:, 0]), "recommended": own[:, 1].mean()}
        for rival, theirs in (("random", np.array(random)), ("grid", results["grid"])):
            if (own[:, 0] != theirs[:, 0]).any():
                rows[method][f"p(no better than {rival})"] = paired(own[:, 0], theirs[:, 0])["p(no better)"]
    return pd.DataFrame(rows).T


def growth() -> pd.DataFrame:
    """The grid's regret by horizon on a peak of slope 1 with noise of sd 1/2, and the exponent of its growth."""
    horizons, rows = [1000, 4000, 16_000, 64_000], {}
    for inputs in (1, 2):
        regrets = [
            np.mean(
                [
                    play("grid", peak(inputs, seed, 1), inputs, rounds, 0.5, seed, noise=0.5, lipschitz=1)[0]
                    for seed in range(12)
                ]
            )
            for rounds in horizons
        ]
        exponent = np.polyfit(np.log(horizons), np.log(regrets), 1)[0]
        rows[inputs] = dict(zip(horizons, regrets, strict=True)) | {
            "exponent": exponent,
            "theory": (inputs + 1) / (inputs + 2),
        }
    return pd.DataFrame(rows).T.rename_axis("inputs")


def judged(problem: problems.Problem, sd: float, seed: int, guided: bool) -> float:
    space, rng = space_of(problem), np.random.default_rng([seed, 5])
    optimizer, candidates = bb.PreferenceOptimizer(space, random_seed=seed), at_random(space, 120, seed)

    def first_wins(first: dict, second: dict) -> bool:
        return problem.function(**first) - problem.function(**second) + sd * rng.normal() < 0

    for _ in range(30 if guided else 0):
        pair = optimizer.ask()
        optimizer.tell(pair, "first" if first_wins(pair.first, pair.second) else "second")
    for pair in zip(candidates[::2], candidates[1::2], strict=True) if not guided else ():
        optimizer.observe(*(pair if first_wins(*pair) else pair[::-1]))
    return problem.function(**optimizer.best.params) - problem.minimum


def preference() -> pd.DataFrame:
    """Regret after 30 chosen comparisons and after 60 random ones, under the same model, over 20 paired seeds.

    The judge's noise is a fifth or a fiftieth of the function's interquartile range.
    """
    names, rows = ("Six-hump camel 2", "Powell 4", "Hartmann 6", "Mixed training 5"), {}
    ideal = problems.box(lambda x: np.linalg.norm(x - [0.8, 0.35, 0.15, 0.6]), [(0, 1)] * 4, 0, 30)
    for name, problem in ({"Distance from an ideal 4": ideal} | {n: problems.HELD_OUT[n] for n in names}).items():
        spread = stats.iqr([problem.function(**params) for params in at_random(space_of(problem), 2000, 0)])
        for share in (5, 50):
            regrets = [
                [judged(problem, spread / share, seed, guided) for seed in range(20)] for guided in (True, False)
            ]
            rows[name, f"1/{share}"] = paired(*regrets)
    return pd.DataFrame(rows).T


def pyxab(rounds: int, seed: int) -> float:
    function, algorithm = peak(2, seed), T_HOO(rounds=rounds, domain=[[0, 1], [0, 1]])

    def run() -> None:
        for step, luck in enumerate(np.random.default_rng([seed, 4]).normal(0, 0.2, rounds).tolist(), 1):
            x0, x1 = algorithm.pull(step)
            algorithm.receive_reward(step, 1 - function(x0=x0, x1=x1) - luck)

    return timed(run)


def speed() -> pd.DataFrame:
    """The whole time for a peak in two inputs, on one core."""
    use_one_core("pyxab", "scikit-learn")

    def ours(method: str, rounds: int, seed: int) -> float:
        sd = 0 if method == "direct" else 0.2
        return timed(lambda: play(method, peak(2, seed), 2, rounds, sd, seed))

    methods = (*BANDITS, "direct", "forest")
    short = race({method: partial(ours, method, 1000) for method in methods} | {"PyXAB's HOO": partial(pyxab, 1000)}, 3)
    print(f"HOO is {short["PyXAB's HOO"] / short['hoo']:.1f} times as fast as PyXAB's at 1,000 rounds.")
    long = {method: ours(method, 10_000, 1) for method in methods}
    return pd.DataFrame({1000: short, 10_000: long}).map(duration, na_action="ignore")


STUDIES = {study.__name__: study for study in (deterministic, optima, noisy, growth, preference, speed)}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        print(f"\n{name}: {STUDIES[name].__doc__}")
        print(STUDIES[name]().to_string(), flush=True)
