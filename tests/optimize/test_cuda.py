"""The optimiser on a GPU, beside the same on the CPU."""

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch

import bayesband as bb

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")

XY = {"x": bb.Float(0, 1), "y": bb.Float(0, 1)}
OPTIONS = {"device": "cuda", "random_seed": 1}


def bowl(x, y):
    return (x - 0.3) ** 2 + 2 * (y - 0.7) ** 2


def minimize(function, space, budget, **options):
    return bb.minimize(function, space, budget=budget, progressbar=False, **OPTIONS, **options)


def observed(device, **options):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.random((40, 2)), columns=["x", "y"])
    optimizer = bb.Optimizer(XY, direction="minimize", device=device, random_seed=1, **options)
    optimizer.observe(table.assign(value=bowl(table.x, table.y) + rng.normal(0, 0.05, 40)))
    return optimizer


@pytest.mark.parametrize(("acquisition", "within"), [("ei", 1e-3), ("pi", 1e-2), ("ucb", 1e-2), ("thompson", 1e-2)])
def test_each_acquisition_finds_the_optimum(acquisition, within):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert minimize(bowl, XY, 20, acquisition=acquisition).best.value < within
    assert torch.cuda.max_memory_allocated() > before + 10_000


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise": 0.05},
        {"acquisition": "variance"},
        {"gp": bb.GP(gpytorch.kernels.ScaleKernel(gpytorch.kernels.RQKernel()), mean=gpytorch.means.LinearMean(2))},
    ],
)
def test_reports_and_suggestions_match_the_cpu(options):
    gpu, cpu = observed("cuda", **options), observed("cpu", **options)
    points = pd.DataFrame({"x": [0.1, 0.5], "y": [0.9, 0.2]})
    pd.testing.assert_frame_equal(gpu.predict(points), cpu.predict(points), atol=1e-4)
    pd.testing.assert_frame_equal(gpu.loo(), cpu.loo(), atol=1e-3)
    assert gpu.best.params == cpu.best.params
    assert gpu.ask().params == pytest.approx(cpu.ask().params, abs=1e-2)


def test_limits_failures_and_batches():
    def measure(x, y):
        return {"value": bowl(x, y) if x < 0.8 else np.nan, "size": x + y}

    optimizer = minimize(measure, XY, 35, limits={"size": (0.2, 0.7)})
    assert optimizer.best.params == pytest.approx({"x": 0.1, "y": 0.6}, abs=0.05)
    assert len({tuple(suggestion.params.values()) for suggestion in optimizer.ask_batch(4)}) == 4


def test_a_mixed_space_with_a_trust_region():
    space = {f"x{i}": bb.Float(0, 1) for i in range(12)} | {"n": bb.Int(1, 8), "kind": bb.Choice(["a", "b"])}

    def function(n, kind, **x):
        return sum((value - 0.3) ** 2 for value in x.values()) + 0.1 * abs(n - 3) + (kind == "a")

    values = minimize(function, space, 60).history().value
    assert values.min() < values[:20].min() / 2


def test_plots_and_draws():
    optimizer = observed("cuda")
    assert optimizer.plot("x") is not None
    assert optimizer.diagnose()["loo_z_sd"] == pytest.approx(observed("cpu").diagnose()["loo_z_sd"], abs=1e-3)
    draws = optimizer.posterior().posterior.f.mean(["chain", "draw"])
    assert np.abs(draws.values - optimizer.history().value.values).max() < 0.2


def test_a_store_moves_between_devices(tmp_path):
    first = observed("cuda", store=tmp_path / "search.db")
    first.tell(suggestion := first.ask(), bowl(**suggestion.params))
    second = bb.Optimizer(XY, direction="minimize", random_seed=1, store=tmp_path / "search.db")
    assert second.best.params == first.best.params
    assert len(second.history()) == 41
