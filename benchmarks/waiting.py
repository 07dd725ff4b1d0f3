"""The time from a declared model to its first decision, in new processes, with empty and with filled compile caches."""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = Path(__file__).parent.parent / "models"
PRESETS = ("bernoulli", "normal", "poisson", "hierarchical", "logistic", "drifting")


def measure(name: str, task: str) -> dict[str, float]:
    """bayesband's own import counts towards its time."""
    start = time.perf_counter()
    import numpy as np
    import pymc as pm

    imported = time.perf_counter()
    import bayesband as bb

    own_import = time.perf_counter() - imported
    model = getattr(bb.presets, name)(3) if name in PRESETS else runpy.run_path(str(MODELS / f"{name}.py"))["model"]
    declared = time.perf_counter()
    if task == "sample":
        rows = {
            data.name: data.get_value() for data in model.data_vars if model.named_vars_to_dims[data.name][0] == "obs"
        }
        rows = {key: x if len(x) else np.ones((20, *x.shape[1:]), x.dtype) for key, x in rows.items()}
        pm.set_data(rows, model=model, coords={"obs": range(len(rows["arm_idx"]))})
        pm.sample(model=model, cores=1, progressbar=False, random_seed=1)
        return {"seconds": time.perf_counter() - declared}
    bandit = bb.Bandit(model, random_seed=1)
    decision = bandit.choose({c.name: c.levels[0] if c.levels else np.ones(c.shape) for c in bandit.schema.required})
    chosen = time.perf_counter()
    bandit.update(
        decision,
        {c.name: 1 for c in (*bandit.schema.outcomes, *bandit.schema.contexts) if c not in bandit.schema.required},
    )
    times = {
        "import": imported - start,
        "seconds": chosen - declared + own_import,
        "update": time.perf_counter() - chosen,
    }
    return times | {"conjugate": bandit.inference.name == "conjugate"}


def in_new_process(name: str, task: str, caches: str) -> dict[str, float]:
    settings = {"NUMBA_CACHE_DIR": f"{caches}/numba", "PYTENSOR_FLAGS": f"base_compiledir={caches}/pytensor"}
    command = [sys.executable, __file__, "--measure", name, task]
    return json.loads(subprocess.run(command, env=os.environ | settings, check=True, capture_output=True).stdout)


def compare(name: str) -> bool:
    with tempfile.TemporaryDirectory() as caches:
        first, second = (in_new_process(name, "choose", caches) for _ in range(2))
    peer, theirs, share = "import pymc", first["import"], 1.0
    if not first["conjugate"]:
        with tempfile.TemporaryDirectory() as caches:
            peer, theirs, share = "first pm.sample", in_new_process(name, "sample", caches)["seconds"], 0.5
    met = first["seconds"] <= share * theirs
    print(
        f"{name:22}first decision {first['seconds']:5.2f} s, update {first['update']:5.2f} s   "
        f"second process {second['seconds']:5.2f} s, {second['update']:5.2f} s   {peer:16}{theirs:6.2f} s   "
        f"{first['seconds'] / theirs:.2f} of it, target {share:g}   {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        met = [compare(name) for name in sys.argv[1:] or (*PRESETS, "dose_response", "star_ratings")]
        sys.exit(not all(met))
