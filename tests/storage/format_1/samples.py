"""How the stores in this folder are opened, and how they were made. They must never be made again."""

from pathlib import Path

import numpy as np
import pymc as pm

import bayesband as bb
from bayesband import trials

SPACE = {"x": bb.Float(0, 1), "kind": bb.Choice(["a", None, 3]), "n": bb.Int(1, 8, when={"kind": "a"})}
CONTEXT = {"x": [0.5, -1.0], "site": "north"}


def model(sigma=1.0):
    with pm.Model(coords={"arm": ["NA", "007"], "feature": ["age", "dose"], "place": ["north", "south"]}) as declared:
        arm_idx, reward, site = (pm.Data(name, np.zeros(0, int), dims="obs") for name in ("arm_idx", "reward", "site"))
        x = pm.Data("x", np.zeros((0, 2)), dims=("obs", "feature"))
        slope, shift = pm.Normal("slope", 0, sigma, dims=("arm", "feature")), pm.Normal("shift", dims="place")
        pm.Bernoulli("y", logit_p=(slope[arm_idx] * x).sum(1) + shift[site], observed=reward, dims="obs")
    return declared


def design():
    arms = bb.presets.bernoulli(["control", "new"])
    return trials.Design(
        arms, [8, 40], control="control", allocation=trials.Blocks(4), rules=[trials.Superiority(0.999)]
    )


OPENERS = {
    "bandit": lambda store: bb.Bandit(model(), store=store),
    "trial": lambda store: trials.Trial(design(), store=store),
    "optimiser": lambda store: bb.Optimizer(SPACE, limits={"cost": (None, 5)}, store=store),
    "preference": lambda store: bb.PreferenceOptimizer(SPACE, store=store),
}
CARRY_ON = {
    "bandit": lambda bandit: bandit.choose_batch([CONTEXT] * 50),
    "trial": trials.Trial.randomize,
    "optimiser": bb.Optimizer.ask,
    "preference": bb.PreferenceOptimizer.ask,
}


def fill_bandit(store):
    bandit = bb.Bandit(model(2), bb.ThompsonSampling(), costs=bb.Costs(0.5, optional=True), random_seed=1, store=store)
    bandit.observe({"arm": ["NA", "007"], "reward": [1, 0], "x": np.eye(2), "site": ["north", "south"]}, source="pilot")
    batch = [decision for decision in bandit.choose_batch([CONTEXT] * 12) if decision]
    bandit.choose_distinct(2, CONTEXT)
    bandit.update(batch[1], 0)
    bandit.correct(batch[1], 1, note="misread")
    bandit.update_all(batch[0], {"NA": 0, "007": 1})
    bandit.expire(0, older_than="0s")
    bandit = bb.Bandit(model(), store=store, replay=True)
    bandit.add_arm("third")
    bandit.choose_batch([CONTEXT] * 6, available=["third", "NA"])


def fill_trial(store):
    trial = trials.Trial(design(), random_seed=1, store=store)
    for patient in range(8):
        trial.update(trial.randomize(), patient % 2)
    trial.review()
    trial.randomize()


def fill_optimiser(store):
    optimizer = bb.Optimizer(SPACE, limits={"cost": (None, 5)}, random_seed=1, store=store)
    optimizer.observe({"x": 0.25, "kind": None}, {"value": 1.5, "cost": 9})
    for suggestion in optimizer.ask_batch(8)[:6]:
        optimizer.tell(
            suggestion, {"value": suggestion.params["x"], "cost": 1} if suggestion.id > 1 else OSError("lost")
        )
    optimizer.correct(2, {"value": 7, "cost": 2})
    optimizer.expire(None, older_than="0s")
    optimizer.ask()


def fill_preference(store):
    optimizer = bb.PreferenceOptimizer(SPACE, random_seed=1, store=store)
    optimizer.observe({"x": 0.25, "kind": 3}, {"x": 1, "kind": "a", "n": 2})
    optimizer.tell(optimizer.ask(), "tie")
    optimizer.ask()


if __name__ == "__main__":
    for name, open_it in OPENERS.items():
        path = Path(__file__).with_name(f"{name}.db")
        path.touch(exist_ok=False)
        globals()[f"fill_{name}"](path)
        open_it(path).history().to_csv(path.with_suffix(".csv"), index=False)
