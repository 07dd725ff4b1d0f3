"""Choose + update on whole models, beside a compiled nutpie refit.

usage: python benchmarks/cases.py FOLDER...

A folder holds a `model.py` and its `rows.csv`, as those in tests/posteriors do. The bandit makes a decision in each
row's context, and then learns that row. The refit has all the rows.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import pymc as pm
from timing import Trial, race, report, timed, use_one_core

import bayesband as bb
from bayesband.model import BanditModel


def replay(model: pm.Model, rows: np.ndarray) -> Trial:
    schema = BanditModel(model).schema
    steps = [
        (
            {column.name: row[column.field].copy() for column in schema.contexts} or None,
            int(row["time_idx"]) if schema.time else None,
            [model.coords["arm"][row["arm_idx"]]],
            {column.name: row[column.field].copy() for column in schema.outcomes},
        )
        for row in rows
    ]

    def trial(seed: int) -> float:
        bandit = bb.Bandit(model, random_seed=seed)

        def play(steps: list[tuple]) -> None:
            for context, time, available, outcome in steps:
                bandit.update(bandit.choose(context, time=time, available=available), outcome)

        # The first step builds the model's functions. The refit's compilation is not counted either.
        play(steps[:1])
        return timed(lambda: play(steps[1:]), len(steps) - 1)

    return trial


def against_refit(folder: Path) -> bool:
    model = runpy.run_path(str(folder / "model.py"))["model"]
    schema = BanditModel(model).schema
    rows, _ = schema.parse_table(pd.read_csv(folder / "rows.csv"), schema.columns.values(), [])
    data = {name: rows[name].astype(model[name].dtype) for name in rows.dtype.names}
    times = race({"ours": replay(model, rows), "refit": peers.nutpie_refit(model, [data] * 2)}, rounds=3)
    return report(folder.name, times["ours"], "nutpie refit", times["refit"], 200)


if __name__ == "__main__":
    use_one_core("nutpie")
    met = [against_refit(Path(folder)) for folder in sys.argv[1:]]
    sys.exit(not all(met))
