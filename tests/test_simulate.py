import helpers
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import assert_close, assert_moments, assert_regret, data, logistic_model, start
from scipy import stats

import bayesband as bb

BOTH = {"ts": bb.ThompsonSampling(), "uniform": bb.Uniform()}


def simulate(model, policies=BOTH, **options):
    return helpers.simulate(model, policies, **options)


@pytest.mark.parametrize(
    ("preset", "policy", "inference", "runs", "regret", "se"),
    [
        ("bernoulli", bb.ThompsonSampling(), "auto", 4000, 28.25, 0.23),
        ("bernoulli", bb.BayesUCB(), "auto", 2000, 23.09, 0.22),
        ("normal", bb.ThompsonSampling(), "auto", 4000, 68.85, 0.55),
        ("normal", bb.BayesUCB(), "auto", 4000, 63.88, 0.53),
        ("bernoulli", bb.ThompsonSampling(), "particles", 600, 28.25, 0.23),
    ],
)
@pytest.mark.long
def test_bayesian_regret_matches_an_independent_implementation(preset, policy, inference, runs, regret, se):
    study = simulate(getattr(bb.presets, preset)(10), {"it": policy}, horizon=1000, runs=runs, inference=inference)
    assert_regret(study, "it", regret, se, limit=3)


@pytest.mark.parametrize(("direction", "gap"), [("maximize", 0.4), ("minimize", 0.3)])
def test_uniform_play_against_a_fixed_truth(direction, gap):
    model = bb.presets.bernoulli(list("ABC"))
    study = simulate(model, truth={"rate": {"C": 0.9, "A": 0.2, "B": 0.4}}, horizon=250, runs=400, direction=direction)
    assert study.regret.dims == ("policy", "run", "step")
    assert (study.regret.step[-1], study.regret.sizes["step"]) == (250, 100)
    regret = study.regret.sel(policy="uniform")
    assert_close(regret.mean("run"), gap * regret.step.values, regret.std("run").values / 20)
    uniform = study.summary().loc["uniform"]
    assert_close(uniform.best_arm_share, 1 / 3, uniform.best_arm_share_se)
    assert uniform.simple_regret < 0.005
    last = study.allocation.sel(policy="ts", step=250)
    assert last.idxmax().item() == ("C" if direction == "maximize" else "A")
    assert study.allocation_by_rank.sel(policy="ts", step=250, rank=1) == last.max() > 0.9
    np.testing.assert_allclose(study.allocation.sum("arm"), 1)


def test_simple_regret_after_one_play():
    """Two uniform arms: the recommended arm has mean 7/12 and the better one 2/3."""
    row = simulate(bb.presets.bernoulli(2), horizon=1, runs=20_000).summary().loc["ts"]
    assert_close(row.simple_regret, 1 / 12, row.simple_regret_se)
    assert_close(row.regret, 1 / 6, row.regret_se)


def test_policies_face_the_same_truth_and_noise():
    class Greedy:
        def __init__(self, wasted):
            self.wasted = wasted

        def scores(self, beliefs):
            beliefs.rng.random(self.wasted)
            return beliefs.mean()

    model = bb.presets.normal(3, mu=[0.3, 0.2, 0.1])
    study = simulate(model, {"a": Greedy(0), "b": Greedy(7), **BOTH}, horizon=50, runs=300)
    assert (study.regret.sel(policy="a") == study.regret.sel(policy="b")).all()
    final, summary = study.regret.isel(step=-1), study.summary(baseline="ts")
    differences = final.sel(policy="a") - final.sel(policy="ts")
    assert summary.loc["a", ["difference", "difference_se"]].tolist() == pytest.approx(
        [differences.mean().item(), stats.sem(differences)]
    )


@pytest.mark.parametrize(("preset", "runs"), [("bernoulli", 1300), ("hierarchical", 40)])
def test_a_seed_gives_one_result_on_any_number_of_cores(preset, runs):
    model, options = getattr(bb.presets, preset)(), {"horizon": 60, "runs": runs}
    one = simulate(model, **options)
    for cores in (2, None):
        assert simulate(model, cores=cores, **options).regret.equals(one.regret)
    assert not simulate(model, random_seed=2, **options).regret.equals(one.regret)
    assert len(np.unique(one.regret[0, :, -1])) == runs


@pytest.mark.parametrize(("delay", "batch"), [(0, 1), (3, 1), (0, 7), (5, 4), (2, 100), (1000, 1)])
def test_delay_and_batch_decide_what_is_known(delay, batch):
    seen = []

    class Spy:
        def scores(self, beliefs):
            variance = (beliefs.quantile(stats.norm.cdf(1)) - beliefs.mean())[0, 0] ** 2
            seen.extend([round((1 / variance - 1).sum())] * beliefs.shape[1])
            return beliefs.draw()

    simulate(bb.presets.normal(50), Spy(), horizon=90, runs=100, delay=delay, batch=batch)
    assert seen == [max(0, step - step % batch - delay) for step in range(90)]


def test_truth_from_another_model_shows_the_cost_of_a_wrong_prior():
    right, wrong = bb.presets.normal(4), bb.presets.normal(4, sigma=0.05)
    fitting, misled = (simulate(model, truth=right, horizon=100, runs=500) for model in (right, wrong))
    assert fitting.truth.equals(misled.truth)
    assert_regret(misled, "uniform", 100 * 1.0294)
    # From 20,000 runs.
    assert_regret(fitting, "ts", 15.9, 0.06)
    assert_regret(misled, "ts", 47.6, 0.12)


def test_truth_may_fix_part_of_a_hierarchy():
    model = bb.presets.hierarchical(3)
    assert simulate(model, truth={"tau": 0}, horizon=5, runs=4).regret.max() == 0
    assert_regret(simulate(model, truth={"rate": [0.1, 0.1, 0.7]}, horizon=10, runs=100), "uniform", 4)


@pytest.mark.parametrize("inference", ["conjugate", "particles"])
def test_a_study_starts_from_the_models_history(inference):
    model = bb.presets.bernoulli(2)
    pm.set_data({"arm_idx": [0] * 30 + [1] * 30, "reward": [1] * 30 + [0] * 30}, model=model)
    study = simulate(model, horizon=5, runs=500, inference=inference)
    assert_moments(study.truth["rate"], [31 / 32, 1 / 32], stats.beta.std(31, 1))
    assert study.summary().regret["ts"] == 0


def test_truth_obeys_a_potential():
    with start("AB", float) as (model, arm_idx, reward):
        mean = pm.Normal("mean", dims="arm")
        pm.Potential("tilt", 3 * mean[0])
        pm.Normal("y", mean[arm_idx], observed=reward, dims="obs")
    assert_moments(simulate(model, horizon=1, runs=300).truth["mean"], [3, 0], 1, effective=200)


def sloped():
    with start("AB", float) as (model, arm_idx, reward):
        pm.Normal("y", pm.Normal("slope", dims="arm")[arm_idx] * data("x"), 0.5, observed=reward, dims="obs")
    return model


@pytest.mark.parametrize("contexts", [pd.DataFrame({"x": [-1, 1]}), lambda rng, n: {"x": rng.choice([-1, 1], n)}])
def test_contexts_come_from_a_table_or_a_function(contexts):
    study = simulate(sloped(), truth={"slope": [1, -1]}, contexts=contexts, horizon=60, runs=30)
    assert_regret(study, "uniform", 60)
    assert study.summary().regret["ts"] < 6
    assert study.summary().simple_regret["ts"] == 0


def test_steps_share_out_the_declared_times():
    with start("AB", float, time=range(2)) as (drifting, arm_idx, reward):
        level = pm.Normal("level", np.array([[1, 0], [0, 3]]), 1e-9, dims=("arm", "time"))
        pm.Normal("y", level[arm_idx, data("time_idx", int)], observed=reward, dims="obs")

    class First:
        def scores(self, beliefs):
            return np.array([1, 0])

    study = simulate(bb.presets.normal(list("AB")), First(), truth=drifting, horizon=6, runs=2)
    np.testing.assert_allclose(study.regret[0, 0], [0, 0, 0, 3, 6, 9], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 0}, "runs must be a whole number from 1"),
        ({"runs": 10**9}, "runs must be a whole number from 1 to 1,000,000"),
        ({"horizon": 2.5}, "horizon must be"),
        ({"delay": -1}, "delay must be"),
        ({"direction": "up"}, "direction must be"),
        ({"truth": {"rates": 0.5}}, "no variable 'rates'. It has 'rate'"),
        ({"truth": {"rate": [0.5, 0.5]}}, r"must have shape \(3,\)"),
        ({"truth": {"rate": [0.5, 0.5, 1.5]}}, "outside the range 0 to 1"),
        ({"truth": lambda: bb.presets.bernoulli(4)}, "arms must be 0, 1, 2"),
        ({"truth": lambda: bb.presets.normal(3)}, "true distribution is continuous"),
        ({"truth": lambda: bb.presets.poisson(3)}, "zero probability"),
        ({"truth": lambda: logistic_model(range(3))}, "needs the contexts 'age', 'dose'"),
    ],
)
def test_bad_study_is_refused(options, message):
    options = {name: value() if callable(value) else value for name, value in options.items()}
    with pytest.raises(ValueError, match=message):
        simulate(bb.presets.bernoulli(3), **{"horizon": 20, "runs": 20} | options)


def test_plots_show_the_results_and_keep_labels_as_text():
    names = ["_hidden", r"$\nonsense$"]
    study = simulate(bb.presets.bernoulli(names), dict(zip(names, BOTH.values(), strict=True)), horizon=30, runs=20)
    ax = study.plot()
    assert [line.get_ydata()[-1] for line in ax.lines] == pytest.approx(study.summary().regret.tolist())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names
    for drawn in (
        ax,
        study.plot_allocation(names[1], by="arm"),
        bb.Bandit(bb.presets.bernoulli(names)).plot(),
    ):
        drawn.figure.canvas.draw()


def test_truth_that_the_likelihood_bypasses_is_refused():
    with start() as (model, arm_idx, reward):
        eta = pm.Normal("eta", dims="arm")
        pm.Deterministic("rate", pm.math.sigmoid(eta), dims="arm")
        pm.Bernoulli("y", logit_p=eta[arm_idx], observed=reward)
    with pytest.raises(bb.DataError, match="reads 'eta' without going through it"):
        simulate(model, truth={"rate": 0.5})
    assert_regret(simulate(model, truth={"eta": [-40, 0, 40]}, horizon=10, runs=100), "uniform", 5)


def test_joined_studies_compare_models_run_by_run():
    flat, sure = bb.presets.bernoulli(3), bb.presets.bernoulli(3, alpha=[90, 1, 1], beta=[10, 99, 99])
    options = {"truth": flat, "horizon": 50, "runs": 200}
    right, wrong = (
        simulate(model, {name: bb.ThompsonSampling()}, **options) for name, model in (("flat", flat), ("sure", sure))
    )
    both = bb.Study.join([right, wrong])
    gaps = (wrong.regret[0, :, -1] - right.regret[0, :, -1]).to_series()
    assert both.summary().loc["sure", ["difference", "difference_se"]].tolist() == pytest.approx(
        [gaps.mean(), gaps.sem()]
    )
    assert both.allocation.sel(policy="sure").equals(wrong.allocation[0])
    fixed = {"truth": {"rate": [0.1, 0.2, 0.3]}, "horizon": 5, "runs": 4}
    models = {"flat": flat, "pooled": bb.presets.hierarchical(3)}
    joined = bb.Study.join(simulate(model, {name: bb.Uniform()}, **fixed) for name, model in models.items())
    assert joined.regret.policy.values.tolist() == ["flat", "pooled"]
    with pytest.raises(ValueError, match="Give each its own name"):
        bb.Study.join([right, right])
    for change in ({"truth": sure}, {"horizon": 60}, {"random_seed": 2}):
        with pytest.raises(ValueError, match="did not face the same problem"):
            bb.Study.join([right, simulate(sure, bb.Uniform(), **options | change)])
