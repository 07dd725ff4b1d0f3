import numpy as np
import pandas as pd
import pytest
from helpers import assert_shares

import bayesband as bb
from bayesband import trials

MODEL = bb.presets.bernoulli(["control", "poor", "good"])
RATES = {"control": 0.5, "poor": 0.0, "good": 0.7}
RULES = [trials.Inferiority(0.02), trials.Superiority(0.995)]
DESIGN = trials.Design(
    MODEL, [60, 120, 400], control="control", allocation=trials.Adaptive(0.5, floor=0.1), rules=RULES
)


def enrol(trial, count, rates=RATES):
    for _ in range(count):
        patient = trial.randomize()
        trial.update(patient, np.random.default_rng(patient.id).random() < rates[patient.arm])


def test_a_stored_trial_decides_as_the_analysis_of_its_table_does(tmp_path):
    plain = trials.Trial(DESIGN, random_seed=1)
    for size in (60, 60, 280):
        stored = trials.Trial(DESIGN, random_seed=1, store=tmp_path / "trial.db")
        for trial in (plain, stored):
            enrol(trial, size)
            preview, analysis = trial.analyze(), trial.review()
        expected = DESIGN.analyze(stored.history())
        for found in (preview, analysis):
            pd.testing.assert_series_equal(found.allocation, expected.allocation)
            assert found.arms.status.tolist() == expected.arms.status.tolist()
        if stored.next_look is None:
            break
    reopened = trials.Trial(DESIGN, store=tmp_path / "trial.db")
    pd.testing.assert_frame_equal(reopened.history(), plain.history())
    assert "superiority, won by good" in repr(reopened)
    assert "poor" not in reopened.history().arm[60:].tolist()
    assert reopened.entries().query("kind == 'review'").note.iloc[0].startswith("Decision: continue.")
    final = reopened.analyze()
    assert (final.winner, final.arms.status.tolist()) == ("good", ["control", "inferior", "superior"])
    assert final.arms.prob_best["good"] > 0.99
    assert final.arms.effect["good"] == pytest.approx(final.arms["mean"]["good"] - final.arms["mean"]["control"])
    with pytest.raises(bb.DataError, match="has ended"):
        reopened.randomize()


def test_patients_are_randomised_in_the_looks_shares():
    trial = trials.Trial(DESIGN.replace(looks=[30, 3000], rules=[]), random_seed=2)
    enrol(trial, 30)
    shares = trial.review().allocation
    assert_shares([trial.randomize().arm for _ in range(2000)], shares.to_dict())
    np.testing.assert_allclose(trial.pending().propensity, trial.pending().arm.map(shares))


def test_blocks_stay_balanced_across_reopenings(tmp_path):
    design = DESIGN.replace(allocation=trials.Blocks(6))
    for _ in range(3):
        enrol(trial := trials.Trial(design, store=tmp_path / "trial.db"), 4)
    for block in np.split(trial.history().to_records(), 2):
        assert sorted(block.arm) == sorted([*RATES] * 2)
        assert block.propensity.prod() == pytest.approx(1 / 90)


def test_a_look_is_neither_skipped_nor_held_early():
    trial = trials.Trial(DESIGN.replace(looks=[10, 20], lag=2, rules=[]), random_seed=1)
    enrol(trial, 7)
    assert trial.analyze().look is None
    with pytest.raises(bb.DataError, match="next look is at 10 patients, and there are 7"):
        trial.review()
    waiting = [trial.randomize() for _ in range(5)]
    with pytest.raises(bb.DataError, match="look at 10 is due"):
        trial.randomize()
    with pytest.raises(bb.DataError, match="2 is impossible"):
        trial.update(waiting[0], 2)
    with pytest.raises(bb.DataError, match="lacks 3 outcomes"):
        trial.review(missing=2)
    assert (trial.review(missing=3).look, trial.next_look) == (10, 20)


@pytest.mark.parametrize(("binding_only", "decision"), [(False, "futility"), (True, "continue")])
def test_a_rule_that_is_not_binding_can_be_overruled(binding_only, decision):
    trial = trials.Trial(DESIGN.replace(rules=[trials.Futility(0.8, margin=0.1, binding=False)]), random_seed=1)
    enrol(trial, 60, {"control": 0.9, "poor": 0.1, "good": 0.1})
    assert trial.review(binding_only=binding_only).decision == decision
    assert (trial.next_look is None) == (decision == "futility")


def test_an_amended_design_needs_a_replay_and_keeps_past_decisions(tmp_path):
    enrol(trial := trials.Trial(DESIGN, random_seed=1, store=tmp_path / "trial.db"), 60)
    trial.review()
    amended = DESIGN.replace(looks=[60, 200, 500], rules=RULES[1:])
    with pytest.raises(bb.StoreError, match=r"looks was \[60, 120, 400\], and is now \[60, 200, 500\]; rules was"):
        trials.Trial(amended, store=tmp_path / "trial.db")
    trial = trials.Trial(amended, store=tmp_path / "trial.db", replay=True)
    assert (trial.next_look, "poor (inferior)" in repr(trial)) == (200, True)


def test_an_amendment_that_the_outcomes_contradict_is_refused(tmp_path):
    trial = trials.Trial(DESIGN.replace(model=bb.presets.normal(list(RATES))), store=tmp_path / "trial.db")
    trial.update(trial.randomize(), 3)
    with pytest.raises(bb.StoreError, match="3 is impossible"):
        trials.Trial(DESIGN, store=tmp_path / "trial.db", replay=True)
