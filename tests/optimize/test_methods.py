"""The methods other than the Gaussian process, and conditional spaces."""

import copy
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import bayesband as bb
from bayesband.optimize.methods.scale import Scale
from bayesband.optimize.space import Space

BANDITS = ["grid", "zooming", "hoo", "bast"]
METHODS = pytest.mark.parametrize("method", ["forest", "direct", *BANDITS])
X, SQUARE = {"x": bb.Float(0, 1)}, {"x": bb.Float(0, 1), "y": bb.Float(0, 1)}
TREE = {
    "model": bb.Choice(["svm", "trees", "plain"]),
    "kernel": bb.Choice(["rbf", "poly"], when={"model": "svm"}),
    "width": bb.Float(1e-3, 10, log=True, when={"kernel": "rbf"}),
    "depth": bb.Int(1, 9, when={"model": ["svm", "trees"]}),
}


def minimize(function, space, budget, method, **options):
    return bb.minimize(function, space, budget, method=method, **{"random_seed": 1, "progressbar": False} | options)


def peak(x, y=0.62):
    return min(1, 2 * max(abs(x - 0.23), abs(y - 0.62)))


def noisy(function, sd, seed=0):
    rng = np.random.default_rng(seed)
    return lambda **params: function(**params) + sd * rng.normal()


def regret(result):
    table = result.history()
    return sum(map(peak, table.x, table.y, strict=True)) if "y" in table else sum(map(peak, table.x))


def tree_loss(model, kernel=None, width=None, depth=None):
    assert (kernel is None, width is None, depth is None) == (model != "svm", kernel != "rbf", model == "plain")
    if kernel == "rbf":
        return abs(np.log10(width) + 1) + 0.1 * abs(depth - 4)
    return 0.5 if model == "plain" else 0.4 + 0.05 * depth


@METHODS
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (-1e9, 1e12)])
def test_a_minimum_or_maximum_is_found_at_any_scale(method, scale, offset):
    search = bb.minimize if scale > 0 else bb.maximize
    result = search(lambda x: offset + scale * (x - 0.3) ** 2, X, 60, method=method, random_seed=1, progressbar=False)
    assert result.best.params["x"] == pytest.approx(0.3, abs=0.012)


@METHODS
def test_a_small_deterministic_space_is_covered_once_and_then_exhausted(method):
    result = minimize(lambda a, b: (a - 1) ** 2 + b, {"a": bb.Int(0, 4), "b": bb.Int(0, 4)}, 40, method, noise=0)
    assert (len(result.history()), len(result.history().drop_duplicates(["a", "b"])), result.best.value) == (25, 25, 0)
    with pytest.raises(bb.ExhaustedError):
        result.ask()


@METHODS
def test_a_constant_or_pending_values_give_distinct_points(method):
    assert minimize(lambda x: 1.0, X, 80, method).history().x.nunique() == 80
    assert len({s.params["x"] for s in bb.Optimizer(X, method=method, random_seed=1).ask_batch(12)}) == 12
    started = minimize(noisy(peak, 0.05 * (method != "direct")), SQUARE, 100, method)
    assert len({tuple(s.params.values()) for s in started.ask_batch(8)}) == 8


@METHODS
def test_failures_constraints_and_limits_are_kept_away_from(method):
    failing = minimize(lambda x: np.nan if x > 0.8 else -x, X, 120, method)
    assert 0.77 < failing.best.params["x"] <= 0.8
    assert (failing.history().status == "failed").mean() < 0.4
    constrained = minimize(lambda x, y: -x - y, SQUARE, 120, method, constraints=lambda x, y: x + 2 * y <= 1.5)
    assert (constrained.history().eval("x + 2 * y") <= 1.5).all()
    assert constrained.best.value < -1.1
    limited = minimize(lambda x: {"value": -x, "cost": x}, X, 80, method, limits={"cost": (None, 0.6)})
    assert 0.57 < limited.best.params["x"] <= 0.6


@METHODS
def test_one_huge_value_does_not_hide_the_optimum(method):
    calls = iter(range(1000))
    result = minimize(
        lambda x: 1e9 if next(calls) == 2 and abs(x - 0.3) > 0.1 else abs(x - 0.3), X, 80, method, noise=0
    )
    assert result.best.value < 0.012


@METHODS
def test_reports_and_copies_change_no_suggestion(method):
    plain, watched = (bb.Optimizer(SQUARE, method=method, random_seed=1) for _ in range(2))
    for optimizer in (plain, watched):
        function = noisy(peak, 0.1 * (method != "direct"))
        for _ in range(20):
            for suggestion in reversed(optimizer.ask_batch(3)):
                optimizer.tell(suggestion, function(**suggestion.params))
                if optimizer is watched:
                    repr(optimizer)
    watched.plot(), watched.plot("x"), watched.plot_convergence()
    assert plain.history().equals(watched.history())
    assert copy.deepcopy(watched).ask() == watched.ask() == plain.ask()


@METHODS
def test_a_search_carries_on_from_its_history_in_a_file(method):
    first = minimize(peak, SQUARE, 60, method, noise=0)
    table = pd.read_csv(io.StringIO(first.history().to_csv()))
    more = minimize(peak, SQUARE, 60, method, noise=0, history=table).history()
    assert len(more.round(10).drop_duplicates(["x", "y"])) == 120
    assert more.value.min() < (max(first.best.value, 1e-6) if method != "grid" else 0.12)


@pytest.mark.parametrize("method", BANDITS)
@pytest.mark.parametrize("budget", [1000, None])
def test_bandits_beat_random_search_and_see_through_noise(method, budget):
    optimizer, function = bb.Optimizer(SQUARE, method=method, budget=budget, random_seed=1), noisy(peak, 0.2)
    for _ in range(1000):
        optimizer.tell(suggestion := optimizer.ask(), function(**suggestion.params))
    at_random = np.mean([peak(*point) for point in np.random.default_rng(0).random((5000, 2))])
    assert regret(optimizer) < 0.62 * 1000 * at_random
    assert optimizer.best.value == pytest.approx(peak(**optimizer.best.params), abs=0.1)
    assert peak(**optimizer.best.params) < 0.25
    assert optimizer.history().value.min() < -0.3


def test_zooming_and_hoo_lose_less_than_the_grid():
    def total(method, seed):
        x, y = np.random.default_rng(seed).uniform(-0.2, 0.2, 2)
        space = {"x": bb.Float(x, 1 + x), "y": bb.Float(y, 1 + y)}
        return regret(minimize(noisy(peak, 0.2, seed), space, 1500, method, random_seed=seed))

    totals = {method: [total(method, seed) for seed in range(12)] for method in ("grid", "zooming", "hoo")}
    for method in ("zooming", "hoo"):
        assert stats.ttest_rel(totals[method], totals["grid"], alternative="less").pvalue < 0.01


@pytest.mark.parametrize(("inputs", "budget", "side"), [(1, 1000, 5), (1, 30_000, 14), (2, 30_000, 7)])
def test_the_grid_is_sized_from_the_horizon_and_dimension(inputs, budget, side):
    optimizer = bb.Optimizer(X if inputs == 1 else SQUARE, method="grid", budget=budget, noise=0.5, lipschitz=1)
    assert side == round((budget / np.log(budget)) ** (1 / (inputs + 2)))
    for _ in range(200):
        optimizer.tell(optimizer.ask(), 0.0)
    np.testing.assert_allclose(np.unique(optimizer.history().x), (np.arange(side) + 0.5) / side)


@pytest.mark.parametrize("method", BANDITS)
def test_successes_and_failures_are_not_taken_for_a_deterministic_function(method):
    rng = np.random.default_rng(3)
    result = minimize(lambda x: float(rng.random() < 0.2 + 0.7 * peak(x)), X, 1500, method)
    assert peak(result.best.params["x"]) < 0.25
    assert result.best.value == pytest.approx(0.25, abs=0.12)


@pytest.mark.parametrize(("sd", "repeats"), [(0, 1), (0.3, 1), (0.3, 5), (2, 1)])
def test_noise_is_estimated(sd, repeats):
    rng = np.random.default_rng(0)
    places = np.repeat(rng.random((1000 // repeats, 1)), repeats, axis=0)
    scale = Scale.estimate(places, np.abs(3 * places[:, 0] - 1) + sd * rng.normal(size=1000), None, None)
    assert scale.noise == pytest.approx(sd, rel=0.2, abs=0.003)
    assert 3 <= scale.lipschitz < 20


def branin(x, y):
    return (y - 5.1 / (4 * np.pi**2) * x**2 + 5 / np.pi * x - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def hartmann3(x, y, z):
    widths = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]) / 1e4
    return -np.array([1, 1.2, 3, 3.2]) @ np.exp(-(widths * ([x, y, z] - centres) ** 2).sum(1))


@pytest.mark.parametrize(
    ("function", "bounds", "least"), [(branin, [(-5, 10), (0, 15)], 0.397887), (hartmann3, [(0, 1)] * 3, -3.86278)]
)
def test_direct_finds_known_optima_by_scipys_own_steps(function, bounds, least):
    result = minimize(
        function, {name: bb.Float(*pair) for name, pair in zip("xyz", bounds, strict=False)}, 500, "direct"
    )
    assert result.best.value == pytest.approx(least, abs=1e-4)
    called = []
    optimize.direct(lambda point: called.append(point) or function(*point), bounds, maxfun=60)
    np.testing.assert_allclose(result.history().iloc[:50, 1 : 1 + len(bounds)], called[:50])


def test_the_forest_beats_random_search_on_a_conditional_space():
    space, rng = Space(TREE), np.random.default_rng(0)
    ours = [minimize(tree_loss, TREE, 70, "forest", random_seed=seed).best.value for seed in range(8)]
    random = [min(tree_loss(**params) for params in space.decode(space.at(rng.random((70, 4))))) for _ in range(200)]
    assert stats.mannwhitneyu(ours, random, alternative="less").pvalue < 0.001


def test_the_forest_sees_through_declared_noise():
    result = minimize(noisy(peak, 0.3), X, 250, "forest", noise=0.3)
    assert result.history().value.min() < result.best.value - 0.15
    assert peak(result.best.params["x"]) < 0.2


@pytest.mark.parametrize("method", ["gp", "forest", "direct", "hoo"])
def test_inputs_exist_only_under_their_choices(method):
    result = minimize(tree_loss, TREE, 40, method)
    table = result.history()
    assert (table.status == "done").all()
    assert (table.width.notna() == (table.kernel == "rbf")).all()
    again = bb.Optimizer(TREE, method=method)
    again.observe(pd.read_csv(io.StringIO(table.to_csv())))
    pd.testing.assert_frame_equal(again.history(), table)
    result.plot(), result.plot("width"), result.plot("kernel", "depth")


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_a_conditional_point_has_one_place(uniforms):
    space = Space(TREE)
    point = space.at(np.array([uniforms]))
    [params] = space.decode(point)
    np.testing.assert_allclose(
        space.encode([space.parse(params | {"depth": params.get("depth", np.nan)})]), point, atol=1e-12
    )
    np.testing.assert_allclose(space.at(space.places(point)), point, atol=1e-12)


def test_a_conditional_space_is_counted_without_what_does_not_exist():
    space = {"kind": bb.Choice(["a", "b"]), "n": bb.Int(1, 4, when={"kind": "a"})}
    assert len(minimize(lambda kind, n=0: n, space, 20, "forest", noise=0).history()) == 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bb.Optimizer({"x": bb.Float(0, 1, when={"kind": "a"})}), "must be a Choice that comes before it"),
        (lambda: bb.Optimizer({"k": bb.Choice(["a", "b"]), "x": bb.Int(0, 1, when={"k": "c"})}), "one of 'a', 'b'"),
        (lambda: bb.Optimizer(TREE).observe({"model": "trees"}, 1), "no value for 'depth', which exists when"),
        (lambda: bb.Optimizer(X, method="direct", noise=0.1), "for deterministic functions"),
        (lambda: bb.Optimizer(X, method="hoo", acquisition="ucb"), "no use for acquisition"),
        (lambda: bb.Optimizer(X, method="forest", lipschitz=1), "no use for lipschitz"),
        (lambda: bb.Optimizer(X, method="hoo", lipschitz=-1), "lipschitz must be a number"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_cheap_methods_load_neither_torch_nor_pymc():
    code = "import sys, bayesband as bb; print(bb.minimize(lambda x: x, {'x': bb.Float(0, 1)}, 30, method='hoo'))"
    subprocess.run([sys.executable, "-c", f"{code}; assert not {{'torch', 'pymc'}} & set(sys.modules)"], check=True)


@pytest.mark.parametrize("method", BANDITS)
def test_chance_failures_do_not_ban_good_points(method):
    rng = np.random.default_rng(0)

    def flaky(n):
        return None if rng.random() < 0.02 else abs(n - 3) + 0.3 * rng.normal()

    result = minimize(flaky, {"n": bb.Int(0, 9)}, 1000, method)
    assert (result.history().n[500:] == 3).mean() > 0.8
    assert (result.best.params, result.best.value) == ({"n": 3}, pytest.approx(0, abs=0.06))


@pytest.mark.parametrize("method", ["zooming", "hoo", "bast"])
@pytest.mark.parametrize("declared", [{}, {"noise": 0, "lipschitz": 3}])
def test_a_forbidden_centre_does_not_condemn_its_cell(method, declared):
    options = {"constraints": lambda x, y: x + y < 0.9} | declared
    assert minimize(lambda x, y: abs(x - 0.62) + abs(y - 0.2), SQUARE, 400, method, **options).best.value < 0.02


def test_direct_resumes_a_long_search():
    whole = minimize(branin, SQUARE, 900, "direct").history()
    resumed = minimize(branin, SQUARE, 300, "direct", history=whole[:600]).history()
    pd.testing.assert_frame_equal(resumed, whole)


@METHODS
def test_spaces_with_little_or_nothing_to_search(method):
    assert minimize(lambda c: c, {"c": bb.Choice([1, 0, 2])}, 200, method).best.params == {"c": 0}
    assert minimize(noisy(lambda x: x, 1), {"x": bb.Float(1, 1)}, 30, method).best.params == {"x": 1}
