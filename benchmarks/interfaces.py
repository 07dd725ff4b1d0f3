"""Times each command, and each call on tables and reports, at a usual size and a large one."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import duration, race, timed, use_one_core

import bayesband as bb

ROOT = Path(__file__).resolve().parent.parent
SIZES = (10, 10_000), (1000, 1_000_000)
"""Arms and rows."""

type Work = Iterator[tuple[str, Callable[[], object]]]


def log(arms: int, rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    arm = rng.integers(arms, size=rows)
    return pd.DataFrame({"arm": arm, "reward": rng.binomial(1, rng.beta(2, 8, arms)[arm]), "propensity": 1 / arms})


def commands(folder: Path, arms: int, rows: int) -> Work:
    def run(line: str) -> None:
        subprocess.run([sys.executable, "-m", "bayesband", *line.split()], cwd=folder, check=True, capture_output=True)

    log(arms, rows).to_csv(folder / "rows.csv", index=False)
    (folder / "model.py").write_text(f"import bayesband as bb\nmodel = bb.presets.bernoulli({arms})")
    (folder / "design.py").write_text((ROOT / "designs/four_arms.py").read_text())
    run("observe model.py store.db rows.csv")
    run("choose model.py store.db")
    yield "python -c 'import pymc'", partial(subprocess.run, [sys.executable, "-c", "import pymc"], check=True)
    for line in (
        "--help",
        "recommend bernoulli rows.csv",
        "recommend hierarchical rows.csv",
        "choose model.py store.db",
        f"update model.py store.db {rows} 1",
        "status model.py store.db",
        "report model.py store.db",
        "export store.db -o out.csv",
        f"simulate bernoulli --arms {arms} --runs 100 --horizon 1000",
        f"trial design.py --runs {rows // 50}",
    ):
        yield " ".join(line.split()[: 1 + line.startswith("recommend")]), partial(run, line)


def calls(folder: Path, arms: int, rows: int) -> Work:
    table = log(arms, rows)
    for preset in (bb.presets.bernoulli, bb.presets.hierarchical):

        def observed(preset: Callable[[int], object] = preset) -> bb.Bandit:
            bandit = bb.Bandit(preset(arms), random_seed=1)
            bandit.observe(table)
            return bandit

        bandit, name = observed(), preset.__name__
        yield f"{name}: build and observe", observed
        yield f"{name}: a step and summary", lambda b=bandit: (b.update(b.choose(), 0), b.summary())
        yield f"{name}: posterior", bandit.posterior
        yield f"{name}: choose_batch(1000)", partial(bandit.choose_batch, 1000)
    yield "history", bandit.history
    yield "Log.evaluate", lambda: bb.Log(table).evaluate(0)
    yield "Log.arm_means", lambda: bb.Log(table).arm_means()


def main() -> None:
    use_one_core()
    columns = {}
    for arms, rows in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            works = {name: work for kind in (commands, calls) for name, work in kind(Path(folder), arms, rows)}
            times = race({name: lambda _, work=work: timed(work) for name, work in works.items()}, rounds=1)
        columns[f"{arms:,} arms, {rows:,} rows"] = pd.Series(times).map(duration)
    print(pd.DataFrame(columns).to_string())


if __name__ == "__main__":
    main()
