import io

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_close
from scipy import special, stats

import bayesband as bb
from bayesband.optimize.comparisons import Utility

SPACE = {"x": bb.Float(0, 1), "y": bb.Float(0, 1), "z": bb.Float(0, 1)}


def loss(x, y, z):
    return np.linalg.norm([x - 0.2, y - 0.7, z - 0.85])


def first_wins(first, second, rng):
    return loss(**first) - loss(**second) + 0.05 * rng.normal() < 0


def search(count, seed=1, between=lambda optimizer: None, **options):
    optimizer, rng = bb.PreferenceOptimizer(SPACE, random_seed=seed, **options), np.random.default_rng(seed)
    for _ in range(count):
        pair = optimizer.ask()
        optimizer.tell(pair, "first" if first_wins(pair.first, pair.second, rng) else "second")
        between(optimizer)
    return optimizer


def test_the_posterior_matches_importance_sampling():
    rng, kernel = np.random.default_rng(0), gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel()).double()
    kernel.outputscale, kernel.base_kernel.lengthscale = 4.0, 0.3
    points, pairs = np.linspace(0, 1, 5)[:, None], np.array([[1, 0], [2, 1], [2, 4], [3, 2], [2, 3], [2, 0]])
    with torch.no_grad():
        utility = Utility(kernel.requires_grad_(False), points[pairs[:, 0]], points[pairs[:, 1]])
        draws = rng.multivariate_normal(np.zeros(5), kernel(torch.tensor(points)).to_dense().numpy(), 400_000)
        mean, variance = utility.gaps(points[1:], points[0])
    weights = special.ndtr(draws[:, pairs[:, 0]] - draws[:, pairs[:, 1]]).prod(1)
    gaps = draws[:, 1:] - draws[:, :1]
    expected = np.average(gaps, 0, weights)
    sd = np.sqrt(np.average((gaps - expected) ** 2, 0, weights))
    assert_close(mean, expected, sd / np.sqrt(weights.sum() ** 2 / (weights @ weights)))
    np.testing.assert_allclose(np.sqrt(variance), sd, rtol=0.03)


def test_thirty_chosen_pairs_beat_sixty_random_ones():
    chosen, random = [loss(**search(30, seed).best.params) for seed in range(6)], []
    for seed in range(20):
        optimizer, rng = bb.PreferenceOptimizer(SPACE), np.random.default_rng(seed)
        for points in rng.random((60, 2, 3)):
            pair = [dict(zip(SPACE, point, strict=True)) for point in points]
            optimizer.observe(*(pair if first_wins(*pair, rng) else pair[::-1]))
        random.append(loss(**optimizer.best.params))
    assert stats.mannwhitneyu(chosen, random, alternative="less").pvalue < 0.01


def test_reports_change_nothing_and_the_history_rebuilds_it():
    plain, watched = (
        search(8),
        search(8, between=lambda optimizer: (repr(optimizer), optimizer.predict(optimizer.best.params))),
    )
    assert plain.history().equals(watched.history())
    watched.ask(), watched.plot(), watched.plot("x"), watched.plot("x", "y")
    rebuilt = bb.PreferenceOptimizer(SPACE)
    rebuilt.observe(pd.read_csv(io.StringIO(watched.history().to_csv())))
    assert rebuilt.best.params == pytest.approx(plain.best.params)
    assert rebuilt.predict(rebuilt.best.params).iloc[0].tolist() == pytest.approx([0, 0, 0, 0.5], abs=1e-6)


def test_pending_pairs_differ_and_keep_to_the_constraints():
    optimizer = search(8, constraints=lambda x, y, z: x + y < 0.7)
    pairs = [optimizer.ask() for _ in range(4)]
    assert len({frozenset([tuple(pair.first.values()), tuple(pair.second.values())]) for pair in pairs}) == 4
    table = optimizer.history()
    assert all((table[f"{side}[x]"] + table[f"{side}[y]"] < 0.7).all() for side in ("first", "second"))


def test_a_few_options_can_be_compared_again_and_again():
    optimizer = bb.PreferenceOptimizer({"tea": bb.Choice(["green", "black", "white"])}, random_seed=1)
    for _ in range(12):
        pair = optimizer.ask()
        teas = [pair.first["tea"], pair.second["tea"]]
        assert teas[0] != teas[1]
        optimizer.tell(pair, ["first", "second"][teas.index("white")] if "white" in teas else "tie")
    assert optimizer.best.params == {"tea": "white"}


def test_bad_verdicts_are_refused():
    optimizer = bb.PreferenceOptimizer(SPACE, random_seed=1)
    pair = optimizer.ask()
    with pytest.raises(bb.DataError, match="No comparison has been judged"):
        _ = optimizer.best
    for comparison, winner, message in [(pair, 1, "one of 'first'"), (5, "first", "no comparison 5")]:
        with pytest.raises(bb.DataError, match=message):
            optimizer.tell(comparison, winner)
    optimizer.tell(pair, "first"), optimizer.tell(pair.id, "first")
    with pytest.raises(bb.DataError, match="already has the winner 'first'"):
        optimizer.tell(pair, "second")
    with pytest.raises(bb.DataError, match="Row 1: The winner is one of"):
        optimizer.observe(pd.concat([optimizer.history(), optimizer.history().assign(winner="A")], ignore_index=True))
    assert len(optimizer.history()) == 1


def test_the_best_keeps_to_the_constraints_and_a_kernel_must_fit():
    optimizer = bb.PreferenceOptimizer({"x": bb.Float(0, 1)}, constraints=lambda x: x < 0.5)
    optimizer.observe({"x": 0.7}, {"x": 0.9})
    with pytest.raises(bb.DataError, match="meets the constraints"):
        _ = optimizer.best
    with pytest.raises(ValueError, match="cannot take this space's 3 columns"):
        bb.PreferenceOptimizer(SPACE, kernel=gpytorch.kernels.RBFKernel(ard_num_dims=2))
