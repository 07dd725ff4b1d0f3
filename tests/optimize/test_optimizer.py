import subprocess
import sys

import arviz as az
import gpytorch
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_close, assert_moments
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesband as bb
from bayesband.optimize.space import Space

X, XY = {"x": bb.Float(0, 1)}, {"x": bb.Float(0, 1), "y": bb.Float(0, 1)}
MIXED = {"x": bb.Float(0, 1), "n": bb.Int(1, 8), "kind": bb.Choice(["a", None, (1, 2)])}


def minimize(function, space, budget, seed=1, **options):
    return bb.minimize(function, space, budget=budget, random_seed=seed, progressbar=False, **options)


def bowl(x, y):
    return (x - 0.3) ** 2 + 2 * (y - 0.7) ** 2


def mixed(x, n, kind):
    return (x - 0.4) ** 2 + 0.05 * (n - 6) ** 2 + (kind is not None)


def test_a_minimum_on_the_bound_is_found_and_not_repeated():
    optimizer = minimize(lambda x: x, X, 100)
    assert optimizer.best.value < 1e-6
    assert optimizer.history().x.is_unique
    assert (optimizer.history().x < 1e-3).mean() < 0.1


@pytest.mark.parametrize("noise", [None, 0, 0.1])
def test_a_point_told_twice_keeps_both_values(noise):
    optimizer = minimize(lambda x: (x - 0.3) ** 2, X, 6, noise=noise)
    optimizer.observe({"x": 0.5}, 1.0)
    optimizer.observe({"x": 0.5}, 2.0)
    assert optimizer.history().query("x == 0.5").value.tolist() == [1, 2]
    assert 0 <= optimizer.ask().params["x"] <= 1


@pytest.mark.parametrize("failure", [lambda: np.nan, lambda: 1 / 0, lambda: None, lambda: -np.inf])
def test_failures_are_recorded_never_best_and_avoided(failure):
    optimizer = minimize(lambda x: failure() if x > 0.8 else -x, X, 40)
    history = optimizer.history()
    assert ((history.status == "failed") == (history.x > 0.8)).all()
    assert history.error[history.x > 0.8].str.len().all()
    assert 0.79 < optimizer.best.params["x"] <= 0.8
    assert (history.x > 0.8).sum() <= 10
    assert not (history.x[20:] > 0.81).any()


def test_a_function_that_always_fails_is_reported_with_its_error():
    with pytest.raises(bb.DataError, match=r"All 20 evaluations failed.*division by zero"):
        minimize(lambda x: x / 0, X, 50)


def test_ctrl_c_keeps_what_was_evaluated():
    values = [3, 2, 5]

    def interrupted(x):
        if not values:
            raise KeyboardInterrupt
        return values.pop()

    assert minimize(interrupted, X, 50).best.value == 2


def test_a_constant_function_is_explored():
    assert np.diff(np.sort(minimize(lambda x: 7, X, 20).history().x)).min() > 1e-4


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize("dtype", [float, np.float32])
@pytest.mark.parametrize("outlier", [None, 0, 3, 7])
def test_scale_precision_and_one_outlier_do_not_matter(scale, dtype, outlier):
    calls = iter(range(20))
    optimizer = minimize(lambda x: dtype(1e9 if next(calls) == outlier else scale * (x - 0.3) ** 2), X, 20)
    assert optimizer.best.params["x"] == pytest.approx(0.3, abs=0.01)


def test_a_false_low_value_is_set_aside_once_its_neighbours_deny_it():
    calls = iter(range(20))
    optimizer = minimize(lambda x: 1e-3 if next(calls) == 2 else (x - 0.3) ** 2, X, 20)
    assert optimizer.best.params["x"] == pytest.approx(0.3, abs=0.01)


def test_a_deterministic_grid_is_visited_once_and_then_exhausted():
    optimizer = minimize(lambda a, b: (a - 2) ** 2 + abs(b - 4), {"a": bb.Int(1, 5), "b": bb.Int(1, 5)}, 30, noise=0)
    assert len(optimizer.history()) == len(optimizer.history().drop_duplicates(["a", "b"])) == 25
    with pytest.raises(bb.ExhaustedError, match="exhausted"):
        optimizer.ask()


def test_a_noisy_grid_repeats_its_promising_points():
    rng = np.random.default_rng(0)
    counts = minimize(lambda n: (n - 3) ** 2 + rng.normal(), {"n": bb.Int(1, 9)}, 40).history().n.value_counts()
    assert counts.sum() == 40
    assert counts[[2, 3, 4]].sum() > 25


def test_a_log_range_never_passes_its_bound():
    assert minimize(lambda x: -x, {"x": bb.Float(1e-4, 0.2, log=True)}, 20).history().x.max() == 0.2


numbers = st.floats(-1e12, 1e12)
positive = st.floats(1e-30, 1e12)
dimensions = (
    st.tuples(numbers, numbers).map(lambda ends: bb.Float(*sorted(ends)))
    | st.tuples(positive, positive).map(lambda ends: bb.Float(*sorted(ends), log=True))
    | st.builds(
        lambda low, more, log: bb.Int(low, low + more, log=log),
        st.integers(1, 10**6),
        st.integers(0, 10**6),
        st.booleans(),
    )
    | st.lists(st.text(max_size=2) | st.integers(), min_size=1, max_size=5, unique=True).map(bb.Choice)
)


@given(st.lists(dimensions, min_size=1, max_size=4))
def test_every_point_of_the_cube_decodes_to_allowed_values_and_back(listed):
    space = Space({f"x{i}": dimension for i, dimension in enumerate(listed)})
    uniforms = np.vstack([np.random.default_rng(0).random((5, 4)), np.zeros(4), np.ones(4)])
    for params in space.decode(space.at(uniforms)):
        assert space.parse(params) == params
        [again] = space.decode(space.encode([params]))
        assert all(
            a == b or a == pytest.approx(b, rel=1e-9, abs=1e-3)
            for a, b in zip(again.values(), params.values(), strict=True)
        )


def test_equal_bounds_are_a_constant():
    optimizer = minimize(lambda x, c, k: (x - c) ** 2, X | {"c": bb.Float(0.6, 0.6), "k": bb.Choice(["only"])}, 12)
    assert optimizer.best.params == {"x": pytest.approx(0.6, abs=0.01), "c": 0.6, "k": "only"}
    assert minimize(lambda c: c, {"c": bb.Int(4, 4)}, 3, noise=0).history().c.tolist() == [4]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bb.Float(1, 0), "reversed"),
        (lambda: bb.Float(0, 1, log=True), "above 0"),
        (lambda: bb.Float(0, np.inf), "high must be a number"),
        (lambda: bb.Int(0, 2.5), "whole numbers"),
        (lambda: bb.Choice([]), "from 1 to"),
        (lambda: bb.Choice("abc"), "list of values"),
        (lambda: bb.Choice(["a", "a"]), "'a' twice"),
        (lambda: bb.Optimizer({"x": (0, 1)}), "bb.Float"),
        (lambda: bb.Optimizer({"value": bb.Float(0, 1)}), "another name"),
        (lambda: bb.Optimizer(X, noise=-1), "noise"),
        (lambda: bb.Optimizer(X, acquisition="best"), "'ei', 'pi'"),
        (lambda: bb.Optimizer(X, method="simplex"), "method must be"),
        (lambda: bb.Optimizer(X, device="abacus"), "device 'abacus'"),
        (lambda: bb.Optimizer(X, limits={"cost": 5}), r"\(low, high\)"),
        (lambda: bb.Optimizer(X, gp=bb.GP(gpytorch.kernels.RBFKernel(ard_num_dims=3))), "1 columns"),
        (lambda: bb.Optimizer(X, constraints=lambda x: x - 0.5).ask(), "True or False"),
        (lambda: bb.Optimizer(X, constraints=lambda x: x > 2).ask(), "met the constraints"),
        (lambda: bb.Optimizer(X).best, "No evaluation"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda o: o.tell(0, 2.0), "already has the value 1.0"),
        (lambda o: o.tell(1, "0.5"), "one number"),
        (lambda o: o.tell(1, [1, 2]), "one number"),
        (lambda o: o.tell(1, {"value": 1, "cost": 2}), "limits="),
        (lambda o: o.tell(9, 1.0), "no suggestion 9"),
        (lambda o: o.tell(bb.Suggestion(1, {"x": 0.5, "n": 1, "kind": "a"}), 1.0), "other params"),
        (lambda o: o.observe({"x": 1.5, "n": 1, "kind": "a"}, 1.0), '"x" must be a number from 0 to 1'),
        (lambda o: o.observe({"x": 0.5, "n": 1.5, "kind": "a"}, 1.0), "whole number"),
        (lambda o: o.observe({"x": 0.5, "kind": "a"}, 1.0), "no value for 'n'"),
        (lambda o: o.observe({"x": [0.5, 0.5], "n": [1, 2], "kind": ["a", "z"], "value": [1, 2]}), "Row 1.*'z'"),
        (lambda o: o.observe({"x": 0.5, "n": 1, "kind": "a"}), "no column 'value'"),
    ],
)
def test_bad_results_are_refused_and_change_nothing(act, message):
    optimizer = bb.Optimizer(MIXED, random_seed=1)
    first, _ = optimizer.ask_batch(2)
    optimizer.tell(first, 1.0)
    optimizer.tell(first.id, torch.tensor([1.0]))
    before = optimizer.history()
    with pytest.raises(bb.DataError, match=message):
        act(optimizer)
    pd.testing.assert_frame_equal(optimizer.history(), before)


@pytest.mark.parametrize("known", [0, 8, 30])
@pytest.mark.parametrize("acquisition", ["ei", "pi", "ucb", "thompson", "variance"])
def test_asks_without_tells_are_distinct(known, acquisition):
    optimizer = bb.Optimizer(XY, acquisition=acquisition, random_seed=1)
    if known:
        optimizer.observe(minimize(lambda x, y: np.sin(9 * x) * np.cos(7 * y), XY, known, initial=30).history())
    points = np.array([list(optimizer.ask().params.values()) for _ in range(4)])
    gaps = np.linalg.norm(points[:, None] - points, axis=2)[np.triu_indices(4, 1)]
    assert gaps.min() > 1e-7
    assert gaps.max() > 0.01


@pytest.mark.parametrize("acquisition", ["ei", "pi", "ucb", "thompson"])
@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_each_acquisition_finds_the_optimum_of_a_mixed_space(acquisition, direction):
    sign = 1 if direction == "minimize" else -1
    run = getattr(bb, direction)
    best = run(
        lambda **p: sign * mixed(**p) + 3, MIXED, 40, acquisition=acquisition, random_seed=1, progressbar=False
    ).best
    assert best.params == {"x": pytest.approx(0.4, abs=0.05), "n": 6, "kind": None}
    assert best.value == pytest.approx(3, abs=0.003)


def test_variance_reduction_learns_the_function_better_than_random_points():
    def wave(x, y):
        return np.sin(8 * x) + 0.5 * y

    test = pd.DataFrame(np.random.default_rng(0).random((500, 2)), columns=["x", "y"])

    def error(table):
        model = bb.Optimizer(XY)
        model.observe(table)
        return (model.predict(test)["median"] - wave(test.x, test.y)).std()

    random = [error(some.assign(value=wave(some.x, some.y))) for some in (test[i : i + 20] for i in range(0, 100, 20))]
    assert error(minimize(wave, XY, 20, acquisition="variance").history()) < min(random)


def test_constraints_on_inputs_always_hold():
    optimizer = minimize(bowl, XY, 30, constraints=[lambda x, y: x + y <= 0.7])
    assert optimizer.history().eval("x + y").max() <= 0.7
    assert optimizer.best.value == pytest.approx(0.06, abs=0.003)


@pytest.mark.parametrize(("limits", "least"), [((None, 0.7), 0.06), ((1.6, 1.63), 0.24), ((None, 0.1), 0.81)])
def test_limits_on_measured_outcomes(limits, least):
    optimizer = minimize(lambda x, y: {"value": bowl(x, y), "sum": x + y}, XY, 30, limits={"sum": limits})
    assert optimizer.history().status[optimizer.best.id] == "done"
    assert least - 1e-9 <= optimizer.best.value < least + 0.005


def test_under_noise_the_posterior_judges_the_best():
    rng, optimizer = np.random.default_rng(0), bb.Optimizer(X)
    x = np.linspace(0, 1, 101)
    optimizer.observe({"x": x, "value": np.where(x == 0.5, -0.5, 4 * (x - 0.25) ** 2 + 0.2 * rng.normal(size=101))})
    assert optimizer.history().value.idxmin() == 50
    assert optimizer.best.params["x"] == pytest.approx(0.25, abs=0.08)
    assert optimizer.best.value == pytest.approx(0, abs=0.12)


def test_a_used_up_basin_is_left_for_a_deeper_one():
    def wells(x, y):
        return -np.exp(-10 * ((x - 0.2) ** 2 + (y - 0.2) ** 2)) - 2 * np.exp(-60 * ((x - 0.8) ** 2 + (y - 0.7) ** 2))

    start = pd.DataFrame(0.5 * np.random.default_rng(0).random((25, 2)), columns=["x", "y"])
    assert minimize(wells, XY, 45, history=start.assign(value=wells(start.x, start.y))).best.value < -1.99


def test_fifty_inputs_beat_random_search_by_far():
    def sphere(**x):
        return ((np.array(list(x.values())) - np.linspace(0.1, 0.9, 50)) ** 2).sum()

    values = minimize(sphere, {f"x{i}": bb.Float(0, 1) for i in range(50)}, 100).history().value
    assert values.min() < 0.4 * values[:20].min()


def test_a_seed_fixes_the_suggestions_whatever_is_asked_between_them():
    watched, threads = bb.Optimizer(MIXED, acquisition="thompson", random_seed=1), torch.get_num_threads()
    for step in range(14):
        suggestion = watched.ask()
        watched.tell(suggestion, mixed(**suggestion.params))
        if step > 2:
            repr(watched), watched.diagnose(), watched.posterior(draws=2), torch.manual_seed(step)
    pd.testing.assert_frame_equal(watched.history(), minimize(mixed, MIXED, 14, acquisition="thompson").history())
    assert (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()) == (
        threads,
        True,
        torch.float32,
    )


def test_a_history_starts_another_optimiser():
    first = minimize(lambda x, n, kind: np.nan if n == 1 else mixed(x, n, kind), MIXED, 12)
    first.ask()
    second = bb.Optimizer(MIXED)
    second.observe(first.history())
    pd.testing.assert_frame_equal(second.history().drop(columns="error"), first.history().drop(columns="error")[:12])


@pytest.fixture(scope="module")
def noisy():
    rng, optimizer = np.random.default_rng(1), bb.Optimizer(XY, direction="maximize")
    table = pd.DataFrame(rng.random((200, 2)), columns=["x", "y"])
    optimizer.observe(table.assign(value=50 + 10 * np.sin(5 * table.x) * table.y + rng.normal(size=200)))
    return optimizer


def test_leave_one_out_check_is_calibrated_and_agrees_with_arviz(noisy):
    measures, table = noisy.diagnose(), noisy.loo()
    assert_close(measures.loo_coverage_89, 0.89, np.sqrt(0.89 * 0.11 / 200))
    assert_close(measures.noise, 1, 0.05)
    assert stats.kstest(table.pit, "uniform").pvalue > 0.01
    assert (np.sign(table.z) == np.sign(table.value - table["median"])).all()
    exact = stats.norm.logpdf(table.value, table["median"], (table.upper - table.lower) / 3.196).sum()
    assert az.loo(noisy.posterior(draws=4000)).elpd == pytest.approx(exact, abs=4)


def test_posterior_draws_match_predictions(noisy):
    new = {"x": [0.3, 0.9], "y": [0.9, 0.5]}
    table, draws = noisy.predict(new), noisy.posterior(new, draws=4000).predictions.f[0]
    sd = ((table.upper - table.lower) / 3.196).to_numpy()
    assert_moments(draws, table["median"].to_numpy(), sd)
    assert_close(table["median"], 50 + 10 * np.sin([1.5, 4.5]) * [0.9, 0.5], sd)


@pytest.mark.parametrize(("names", "panels"), [(["x"], 2), (["kind"], 2), (["n", "kind"], 3), ([], 3)])
def test_plots_show_the_best_point(names, panels):
    optimizer = minimize(mixed, MIXED, 15)
    axes = optimizer.plot(*names)
    axes[0].figure.canvas.draw()
    first = (names or ["x"])[0]
    best = optimizer.best.params[first]
    assert len(axes) == panels
    assert axes[0].lines[-1].get_xdata()[0] == (MIXED["kind"].values.index(best) if first == "kind" else best)
    assert optimizer.plot_convergence().lines[1].get_ydata()[-1] == optimizer.history().value.min()
    plt.close("all")


def test_gp_bandit_has_the_kernel_s_prior_and_a_regret_study():
    model = bb.gp_bandit(X, "rbf", lengthscale=0.25, points=33)
    study = bb.simulate(
        model, [bb.Uniform(), bb.ThompsonSampling()], horizon=60, runs=600, random_seed=1, progressbar=False
    )
    f = study.truth.f
    assert_close((f.sel(arm=0.25) * f.sel(arm=0.5)).mean(), np.exp(-0.5), np.sqrt((1 + np.exp(-1)) / 600))
    uniform, thompson = (study.summary().iloc[i] for i in range(2))
    assert_close(uniform.regret, 60 * (f.max("arm") - f.mean("arm")).mean().item(), 0.3)
    assert thompson.regret < uniform.regret / 5
    assert thompson.simple_regret < 0.01
    assert set(bb.Bandit(bb.gp_bandit(MIXED, points=50)).choose().arm[1:2]) <= set(range(1, 9))


def test_an_optimiser_does_not_load_pymc():
    code = "import sys, bayesband as bb; ucb = bb.acquisition.UCB(3); "
    code += "bb.Optimizer({'x': bb.Float(0, 1)}, acquisition=ucb).ask(); assert 'pymc' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_penalty_over_most_of_the_space_is_avoided(seed):
    best = minimize(lambda x, y: 1e9 if x + y > 0.7 else bowl(x, y), XY, 40, seed).best
    assert 0.06 <= best.value < 0.075


def test_a_limit_that_never_binds_leaves_a_batch_spread_out():
    optimizer = minimize(lambda x, y: {"value": bowl(x, y), "sum": x + y}, XY, 6, limits={"sum": (None, 2.5)})
    points = np.array([list(suggestion.params.values()) for suggestion in optimizer.ask_batch(8)])
    assert np.median(np.linalg.norm(points[:, None] - points, axis=2)) > 0.05


def test_a_narrow_optimum_that_is_seen_once_is_followed_up():
    def well(x, y):
        return bowl(x, y) - 30 * np.exp(-((x - 0.8) ** 2 + (y - 0.2) ** 2) / 0.0008)

    seen = pd.concat(
        [minimize(bowl, XY, 12).history(), pd.DataFrame([{"x": 0.81, "y": 0.21, "value": well(0.81, 0.21)}])]
    )
    assert minimize(well, XY, 30, history=seen).best.value < -28.5


def test_thinning_many_noisy_points_does_not_favour_lucky_ones():
    rng, optimizer = np.random.default_rng(0), bb.Optimizer(XY)
    table = pd.DataFrame(rng.random((3000, 2)), columns=["x", "y"])
    optimizer.observe(table.assign(value=bowl(table.x, table.y) + rng.normal(size=3000)))
    assert_close(optimizer.predict({"x": 0.3, "y": 0.7})["median"], 0, 0.05)


@pytest.mark.parametrize(
    ("cost", "limit"), [(lambda x, y: 1e9 if x > 0.8 else x + y, 0.7), (lambda x, y: np.exp(10 * (x + y)), np.exp(7))]
)
def test_a_limited_outcome_may_time_out_or_have_a_heavy_tail(cost, limit):
    for seed in range(2):
        found = minimize(
            lambda x, y: {"value": bowl(x, y), "cost": cost(x, y)}, XY, 30, seed, limits={"cost": (None, limit)}
        )
        assert found.best.value < 0.066


def test_minimize_never_loses_its_evaluations():
    assert (minimize(lambda x: (x - 0.01) ** 0.5, X, 12).history().error.str.contains("one number")).any()
    calls = iter(range(10**6))
    with pytest.raises(ZeroDivisionError) as raised:
        minimize(lambda x: x, X, 20, constraints=lambda x: next(calls) < 100 or 1 / 0)
    assert (raised.value.optimizer.history().status == "done").sum() >= 3


def test_a_prior_with_bounds_is_kept_within_them():
    kernel = gpytorch.kernels.RBFKernel(lengthscale_prior=gpytorch.priors.UniformPrior(0.05, 1.0))
    optimizer = minimize(lambda x: (x - 0.3) ** 2, X, 12, gp=bb.GP(gpytorch.kernels.ScaleKernel(kernel)))
    assert 0.05 <= optimizer.diagnose()["lengthscale[x]"] <= 1
    assert optimizer.best.value < 1e-3


def test_rows_that_break_a_constraint_or_are_marked_failed_are_never_best():
    rows = {"x": [0.3, 0.9, 0.8], "value": [0, 1, -5], "status": ["done", "done", "failed"], "error": ["", "", "oom"]}
    optimizer = bb.Optimizer(X, constraints=lambda x: x > 0.5)
    optimizer.observe(rows)
    assert (optimizer.best.id, optimizer.history().status[0], optimizer.history().error[2]) == (1, "infeasible", "oom")


def test_a_point_that_failed_once_is_tried_again_before_any_is_repeated():
    failures = [ZeroDivisionError()]
    optimizer = minimize(lambda n: failures.pop() if n == 3 and failures else (n - 3) ** 2, {"n": bb.Int(1, 6)}, 7)
    assert optimizer.best.params == {"n": 3}


@pytest.mark.parametrize("values", [[None, 3, 5], [None, "sqrt", 0.5], ["None", "l2"], ["1", "2"], [(64,), (64, 64)]])
def test_choices_survive_a_csv_file_and_a_prediction(values, tmp_path):
    space = X | {"c": bb.Choice(values)}
    first = minimize(lambda x, c: x + values.index(c), space, 7)
    first.history().to_csv(tmp_path / "history.csv")
    second = bb.Optimizer(space)
    second.observe(pd.read_csv(tmp_path / "history.csv"))
    assert second.history().c.tolist() == first.history().c.tolist()
    assert len(first.predict(first.best.params)) == 1


def test_arrays_can_be_choices():
    assert len(minimize(lambda c: c.sum(), {"c": bb.Choice([np.ones(2), np.zeros(3)])}, 2).best.params["c"]) == 3
