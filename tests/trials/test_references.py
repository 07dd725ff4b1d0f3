"""Operating characteristics against figures from elsewhere, within three combined standard errors."""

import numpy as np
import pymc as pm
import pytest
from helpers import assert_close, simulate_trials, start

import bayesband as bb
from bayesband import trials

DECIDE = [trials.Superiority(0.99), trials.Inferiority(0.01)]


def design_a():
    model = bb.presets.bernoulli(2)
    return trials.Design(model, range(200, 1001, 200), control=0, direction="minimize", rules=DECIDE)


def design_b():
    return trials.Design(
        bb.presets.bernoulli(4),
        range(200, 2001, 200),
        control=0,
        direction="minimize",
        allocation=trials.Adaptive(floor=0.1, control="sqrt"),
        rules=[*DECIDE, trials.Futility(0.9, margin=0.03, first_control_only=True)],
        on_success="promote",
    )


def design_c():
    model = bb.presets.normal(3, mu=50, sigma=1000, noise=10, learn_noise=True)
    return trials.Design(model, range(100, 601, 100), allocation=trials.Adaptive(0.5, floor=0.15), rules=DECIDE)


# From the R package adaptr 1.4.0, 2,000 trials a row, with standard errors. "success" is the first control beaten.
ADAPTR = [
    (design_a, {"rate": 0.3}, {"superiority": (0.055, 0.005), "success": (0.023, 0.003), "n": (975.3, 2.8)}),
    (design_a, {"rate": [0.3, 0.22]}, {"superiority": (0.772, 0.009), "success": (0.772, 0.009), "n": (667.7, 6.6)}),
    (
        design_b,
        {"rate": 0.25},
        {"superiority": (0.012, 0.002), "futility": (0.486, 0.011), "false_positive": (0.0995, 0.007), "n": (1531, 14)},
    ),
    (
        design_b,
        {"rate": [0.25, 0.25, 0.22, 0.18]},
        {"superiority": (0.45, 0.011), "futility": (0.039, 0.004), "success": (0.841, 0.008), "n": (1623, 12)},
    ),
    (design_c, {"mean": 50, "variance": 100}, {"superiority": (0.0145, 0.003), "n": (596.1, 0.9)}),
    (design_c, {"mean": [50, 51, 53], "variance": 100}, {"superiority": (0.45, 0.011), "n": (509.9, 3.2)}),
]


@pytest.mark.parametrize(("design", "truth", "figures"), ADAPTR)
@pytest.mark.long
def test_designs_agree_with_adaptr(design, truth, figures):
    summary = simulate_trials(design(), truth, 10_000).summary().iloc[0]
    assert summary.index[0] == "false_positive"
    for name, (figure, se) in figures.items():
        assert_close(summary[name], figure, np.hypot(se, summary[f"{name}_se"]), limit=3)


@pytest.mark.parametrize(
    ("difference", "success", "futility", "n"),
    [(0, 0.002, 0.8035, 68.1), (2, 0.017, 0.3349, 97.6), (7, 0.6372, 0.0024, 75.4)],
)
@pytest.mark.long
def test_design_agrees_with_gerber_and_gsponer(difference, success, futility, n):
    """doi:10.18637/jss.v069.i11. Their table is interpolated, for which 0.004 is allowed."""
    with start(["control", "treated"], float) as (model, arm_idx, reward):
        mean = pm.Normal("level", 0, 1000) + pm.Normal("difference", 3, np.sqrt(34.3)) * arm_idx
        pm.Normal("y", mean, 7, observed=reward, dims="obs")
    rules = [trials.Superiority(0.8) & trials.Superiority(0.5, margin=7), trials.Futility(0.8, margin=2)]
    design = trials.Design(
        model, [30, 60, 90, 120], control="control", allocation=trials.Blocks(3, [1, 2]), rules=rules
    )
    summary = simulate_trials(design, {"level": 0, "difference": difference}, 5000).summary().iloc[0]
    assert abs(summary.superiority - success) < 3 * summary.superiority_se + 0.004
    assert abs(summary.futility - futility) < 3 * summary.futility_se + 0.004
    assert_close(summary.n, n, summary.n_se, limit=3)


def under_drift(model, allocation, runs):
    """Two equal arms whose rate rises from 0.25 to 0.5. Shares change after every patient, with one final test."""
    rule = trials.Superiority(lambda seen: 0.975 if seen == 1 else None)
    design = trials.Design(model, range(1, 201), control=0, allocation=allocation, rules=[rule])
    rising = trials.Scenario(lambda place: {"rate": 0.25 + 0.25 * place}, model=bb.presets.bernoulli(2))
    return simulate_trials(design, rising, runs).summary().iloc[0]


@pytest.mark.parametrize(("allocation", "rate"), [(trials.Fixed(), 0.024), (trials.Adaptive(), 0.157)])
@pytest.mark.long
def test_drift_inflates_false_positives_only_under_adaptive_shares(allocation, rate):
    """The rates are from a separate implementation, with 50,000 trials."""
    summary = under_drift(bb.presets.bernoulli(2), allocation, 4000)
    se = np.hypot(summary.false_positive_se, np.sqrt(rate * (1 - rate) / 50_000))
    assert_close(summary.false_positive, rate, se, limit=3)


@pytest.mark.long
def test_period_adjusted_model_holds_the_rate_under_drift():
    summary = under_drift(bb.presets.period_adjusted(2), trials.Adaptive(), 1500)
    assert summary.false_positive + 2 * summary.false_positive_se < 0.03
