"""What simulated trials ask of inference: exact comparisons, draws for every run, and subsets of runs."""

import json
import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import ROOT, assert_close, assert_moments, start
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesband as bb
from bayesband.inference import choose_inference
from bayesband.inference.conjugate.beta import Beta
from bayesband.inference.conjugate.gamma import Gamma, InverseGamma
from bayesband.inference.conjugate.mixture import Mixture
from bayesband.inference.conjugate.normal import StudentT
from bayesband.inference.importance import for_batches
from bayesband.model import BanditModel
from bayesband.randomness import Stream

SCORES, BOTH = np.linspace(-5, 5, 41), np.ones((1, 2), bool)
FAMILIES = {
    "beta": Beta,
    "gamma": Gamma,
    "inverse gamma": InverseGamma,
    "student": lambda a, b: StudentT(1 + 2 * a, np.log(b / a), 1 / b),
    "mixture": lambda a, b: Mixture(np.full((2, 1, 2), 0.5), [Beta(a, b), Beta(b, a)]),
}
pairs = st.lists(st.floats(-1, 8).map(np.exp), min_size=2, max_size=2).map(lambda pair: np.array([pair]))


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@given(pairs, pairs, st.sampled_from([0, 0.02, -0.1]))
def test_tables_compare_any_two_distributions(family, a, b, margin):
    marginals = family(a, b)
    first = marginals.quantile((np.arange(4000)[:, None] + 0.5) / 4000)[:, :1]
    beats, near = (1 - marginals.above(first - shift)[:, 1].mean() for shift in (margin, 0.05))
    within = 1 - marginals.above(first + 0.05)[:, 1].mean() - near
    table = marginals.table(SCORES)
    assert table.beats(BOTH, np.array([1]), np.full((1, 2), margin, float))[0, 0] == pytest.approx(beats, abs=1e-3)
    assert table.lead(BOTH, margin)[0, 0] == pytest.approx(beats, abs=1e-3)
    assert table.scaled(-1).lead(BOTH, margin)[0, 1] == pytest.approx(beats, abs=1e-3)
    assert table.spread(BOTH, 0.05)[0] == pytest.approx(within, abs=1e-3)


def shifted_walk():
    with start("AB", float, time=range(3)) as (model, arm_idx, reward):
        level = pm.Normal("level", 0, 0.1, dims="time")[pm.Data("time_idx", np.zeros(0, int), dims="obs")]
        pm.Normal("y", level + pm.Normal("mean", dims="arm")[arm_idx], 1, observed=reward, dims="obs")
    return model


def funnel():
    with start("AB", float) as (model, arm_idx, reward):
        pm.Normal("y", pm.Normal("mean", 0, pm.HalfNormal("tau"), dims="arm")[arm_idx], 1, observed=reward, dims="obs")
    return model


def many_arms():
    with start(range(16), float) as (model, arm_idx, reward):
        pm.Normal("y", pm.Laplace("mean", 0, 1, dims="arm")[arm_idx], 1, observed=reward, dims="obs")
    return model


@pytest.mark.parametrize(
    ("build", "engine"),
    [
        *((lambda: bb.presets.normal(2), engine) for engine in ("conjugate", "gaussian", "particles")),
        *((build, engine) for build in (shifted_walk, funnel, many_arms) for engine in ("auto", "batches")),
    ],
)
def test_selected_runs_keep_their_own_rows_and_leave_the_others_alone(build, engine):
    model = BanditModel(build())
    inference = choose_inference(model, "auto" if engine == "batches" else engine, None)
    whole = for_batches(inference, engine == "batches").start(3, np.random.SeedSequence(0))

    def rows(*values):
        some = model.schema.blank((len(values), 200))
        some["reward"] = np.array(values)[:, None]
        return some

    def means(sampler):
        return sampler.rewards_each(model.schema.blank(1), np.ones(1), 512, Stream(np.random.default_rng(0)))[
            ..., 0
        ].mean(1)

    whole.update(rows(-1, 0, 1))
    part = whole.select(np.array([2, 0]))
    part.update(rows(2, 0))
    # The prior pulls each mean by about 0.005.
    assert_close(means(part), [1.5, -0.5], 0.006)
    assert_close(means(whole), [-1, 0, 1], 0.007)


@pytest.mark.parametrize(
    "name", ["censored", "funnel", "hurdle", "lkj", "ordinal", "potential", "sites", "unknown_kernel"]
)
@pytest.mark.long
def test_importance_sampling_agrees_with_nuts(name):
    folder = ROOT / "tests/posteriors" / name
    case = runpy.run_path(str(folder / "model.py"))
    model, stream = BanditModel(case["model"]), Stream(np.random.default_rng(0))
    rows, _ = model.schema.parse_table(pd.read_csv(folder / "rows.csv"), model.schema.columns.values(), [])
    batches = for_batches(choose_inference(model, "auto", None), free=True)
    assert "importance" in batches.remark
    sampler = batches.start(3, np.random.SeedSequence(0))
    for some in np.array_split(rows, 3):
        sampler.update(np.tile(some, (3, 1)))
        sampler.sample_each(512, stream)
    query = model.schema.parse_query(case["QUERIES"][0].get("context"), None, 0)
    answer = json.loads((folder / "reference.json").read_text())["queries"][0]
    for draws in sampler.rewards_each(query, np.ones(1), 4096, stream):
        assert_moments(draws, answer["mean"], np.array(answer["sd"]), effective=1000)


def test_importance_sampling_does_not_lose_a_second_mode():
    with start("AB", float) as (model, arm_idx, reward):
        pm.Normal("y", pm.Normal("root", 0.1, 1, dims="arm")[arm_idx] ** 2, 1, observed=reward, dims="obs")
    model = BanditModel(model)
    sampler = for_batches(choose_inference(model, "auto", None), free=True).start(3, np.random.SeedSequence(0))
    rows = model.schema.blank((3, 30))
    rows["reward"] = 4
    sampler.update(rows)
    roots = sampler.sample_each(4096, Stream(np.random.default_rng(0)))["root"][:, 0].reshape(3, -1)
    assert_close((roots > 0).mean(1), stats.logistic.cdf(0.4), 0.05)


def test_importance_sampling_weighs_a_hyperparameter_rightly_without_help():
    """Two arms with 50 outcomes each at ±0.6, so each arm's mean outcome is Normal(0, √(tau² + 1/50))."""
    model = BanditModel(funnel())
    sampler = for_batches(choose_inference(model, "auto", None), free=True).start(3, np.random.SeedSequence(0))
    rows = model.schema.blank((3, 100))
    rows["arm_idx"], rows["reward"] = np.tile([0, 1], 50), np.tile([0.6, -0.6], 50)
    sampler.update(rows)
    taus = sampler.sample_each(4096, Stream(np.random.default_rng(0)))["tau"].reshape(3, -1)
    grid = np.linspace(0, 8, 4001)
    weights = stats.halfnorm.pdf(grid) * stats.norm.pdf(0.6, 0, np.sqrt(grid**2 + 1 / 50)) ** 2
    mean = np.average(grid, weights=weights)
    assert not any(run.safe for run in sampler._runs)
    assert_moments(taus.T, mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights)), effective=2000)


def test_importance_sampling_seldom_needs_particles_on_a_few_rows():
    inference = choose_inference(BanditModel(bb.presets.hierarchical(4)), "auto", None)
    starts, rng = [], np.random.default_rng(1)
    counted = replace(inference, start=lambda *arguments: starts.append(1) or inference.start(*arguments))
    sampler = for_batches(counted, True).start(100, np.random.SeedSequence(1))
    for _ in range(3):
        rows = inference.model.schema.blank((100, 60))
        rows["arm_idx"], rows["reward"] = rng.integers(4, size=rows.shape), rng.random(rows.shape) < 0.2
        sampler.update(rows)
        sampler.sample_each(512, Stream(rng))
    assert len(starts) <= 5
