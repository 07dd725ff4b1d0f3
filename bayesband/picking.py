"""Kernels that turn scores into plays. Scores have shape (run, decision or 1, arm).

Each writes a round's arms side by side in `arms`, shape (run, decision * plays), with their steps and chances. It
returns -1, or an arm whose score is NaN.
"""

import numpy as np

from bayesband.arrays import Array
from bayesband.kernels import first_in_python, lean
from bayesband.randomness import roll


@first_in_python
@lean
def play_best(
    dice: Array, scores: Array, available: Array, arms: Array, steps: Array, chances: Array, step: int, plays: int
) -> int:
    """The highest scores, with ties broken at random."""
    for run, slot in np.ndindex(arms.shape):
        decision = slot if plays == 1 else slot // plays
        first = decision * plays
        best, ties, row = -np.inf, 0, min(decision, scores.shape[1] - 1)
        steps[run, slot], chances[run, slot] = step + decision, 1.0
        if plays == 1:
            # Without branches, which the processor would mispredict. It nearly always settles the matter.
            top, winner, leaders = -np.inf, 0, 0
            for arm in range(len(available)):
                if available[arm]:
                    top = np.fmax(top, scores[run, row, arm])
            for arm in range(len(available)):
                leads = available[arm] & (not scores[run, row, arm] < top)  # as does NaN
                winner, leaders = winner + arm * leads, leaders + leads
            if leaders == 1 and top > -np.inf:
                arms[run, slot] = winner
                continue
        for arm in range(len(available)):
            score = scores[run, row, arm]
            if not available[arm] or score < best or (slot > first and arm in arms[run, first:slot]):
                continue
            if np.isnan(score):
                return arm
            ties = ties + 1 if score == best else 1
            if ties == 1 or roll(dice) * ties < 1:
                best, arms[run, slot] = score, arm
    return -1


@lean
def play_by_chance(
    dice: Array, scores: Array, available: Array, arms: Array, steps: Array, chances: Array, step: int, plays: int
) -> int:
    """Systematic sampling. An arm's chance is in proportion to its score, but at most one, and they sum to `plays`."""
    for run, decision in np.ndindex(len(arms), arms.shape[1] // plays):
        row, scale, capped = min(decision, scores.shape[1] - 1), 0.0, -1
        while True:
            full, rest = 0, 0.0
            for arm in range(len(available)):
                if available[arm]:
                    score = scores[run, row, arm] + 1e-200
                    if np.isnan(score):
                        return arm
                    full, rest = (full + 1, rest) if scale * score >= 1 else (full, rest + score)
            if full <= capped or full >= plays:
                break
            scale, capped = (plays - full) / rest, full
        # Rounding could leave the chances' sum just short of the last mark.
        mark, slot = roll(dice) * (1 - 1e-9), decision * plays
        for arm in range(len(available)):
            if available[arm] and slot < (decision + 1) * plays:
                chance = min(scale * (scores[run, row, arm] + 1e-200), 1.0)
                mark -= chance
                if mark < 0:
                    arms[run, slot], steps[run, slot], chances[run, slot] = arm, step + decision, chance
                    mark, slot = mark + 1, slot + 1
    return -1
