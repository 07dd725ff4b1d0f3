"""Trial simulation beside hand-written loops and nutpie refits. Exits with 1 if a target is missed."""

import sys

import numpy as np
import pandas as pd
import peers
import pymc as pm
from timing import Trial, peak_memory, race, report, timed, use_one_core

import bayesband as bb
from bayesband import trials

ARMS = ["control", "A", "B", "C"]
RATES = np.array([0.25, 0.25, 0.22, 0.18])


def four_arms(model: pm.Model, size: int = 2000, **options: object) -> trials.Design:
    """A control and three arms, ten looks, adaptive shares, futility, and promotion of a winner."""
    return trials.Design(
        model,
        looks=range(size // 10, size + 1, size // 10),
        control="control",
        direction="minimize",
        allocation=trials.Adaptive(floor=0.1, control="sqrt"),
        rules=[
            trials.Inferiority(0.01),
            trials.Superiority(0.99),
            trials.Futility(0.9, margin=0.03, first_control_only=True),
        ],
        on_success="promote",
        **options,
    )


def adjusted_model() -> pm.Model:
    with pm.Model(coords={"arm": ARMS, "covariate": ["age", "severity", "sex"]}) as model:
        arm_idx, reward = (pm.Data(name, np.zeros(0, int), dims="obs") for name in ("arm_idx", "reward"))
        x = pm.Data("x", np.zeros((0, 3)), dims=("obs", "covariate"))
        level, slope = pm.Normal("level", 0, 1.5, dims="arm"), pm.Normal("slope", 0, 1, dims="covariate")
        pm.Bernoulli("event", logit_p=level[arm_idx] + x @ slope, observed=reward, dims="obs")
    return model


def patients(rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
    return {"x": np.column_stack([rng.normal(size=(count, 2)), rng.integers(2, size=count) - 0.5])}


def simulate(design: trials.Design, truth: dict, runs: int, seed: int) -> trials.Result:
    return design.simulate({"effect": truth}, runs=runs, random_seed=seed, cores=1, progressbar=False)


def per_look(design: trials.Design, truth: dict, runs: int) -> Trial:
    def trial(seed: int) -> float:
        results = []
        seconds = timed(lambda: results.append(simulate(design, truth, runs, seed)))
        return seconds / (results[0].trials.look / design.plan.looks[0]).sum()

    return trial


def refits(design: trials.Design, truth: dict) -> Trial:
    """One fit at each look that a simulated trial reached, on that trial's rows."""
    result = simulate(design, truth, 10, 0)
    tables = [result.patients(run=run) for run in range(3)]
    looks = [table.iloc[:n] for table in tables for n in design.looks if n <= len(table)]
    return peers.nutpie_refit(design.model, [_data(table) for table in looks])


def _data(table: pd.DataFrame) -> dict[str, np.ndarray]:
    data = {"arm_idx": table.arm.map(ARMS.index).to_numpy(int), "reward": table.reward.to_numpy(int)}
    return data | ({"x": x.to_numpy()} if (x := table.filter(like="x[")).size else {})


def many_trials() -> None:
    simulate(four_arms(bb.presets.bernoulli(ARMS)), {"rate": RATES}, 100_000, 0).summary()


def main() -> bool:
    use_one_core("nutpie")
    met = [peak_memory("100,000 trials, four Beta arms", "import trials; trials.many_trials()")]
    design = four_arms(bb.presets.bernoulli(ARMS))
    for name, rates in (("equal arms", 0.25), ("one better arm", RATES)):
        times = race(
            {
                "ours": lambda seed, rates=rates: timed(
                    lambda: simulate(design, {"rate": rates}, 10_000, seed), 10_000
                ),
                "loop": lambda seed: peers.numpy_trials(RATES, 30, seed),
            }
        )
        met.append(report(f"a trial, four Beta arms, {name}", times["ours"], "NumPy loop", times["loop"], 40))

    log_odds = np.log(RATES / (1 - RATES))
    cases = {
        "adjusted logistic": (adjusted_model(), {"level": log_odds, "slope": [0.5, 0.7, -0.3]}, {"contexts": patients}),
        "hierarchical": (bb.presets.hierarchical(ARMS), {"rate": RATES}, {}),
    }
    for size in (2000, 600):
        for name, (model, truth, options) in cases.items():
            design = four_arms(model, size, **options)
            times = race({"ours": per_look(design, truth, 200), "refit": refits(design, truth)}, rounds=3)
            met.append(report(f"a look, {name}, {size:,} patients", times["ours"], "nutpie refit", times["refit"], 30))

    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
