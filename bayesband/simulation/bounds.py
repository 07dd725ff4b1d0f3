"""The two classic lower bounds on regret, for Bernoulli outcomes or Normal ones with a known noise."""

import numpy as np
from pytensor.tensor.random.basic import BernoulliRV
from scipy.special import rel_entr

from bayesband.arrays import Array
from bayesband.model import BanditModel
from bayesband.model.payoff import Payoff

NAMES = ("Lai-Robbins, asymptotic", "sqrt(KT) / 20, worst case")


def lower_bounds(model: BanditModel, rewards: Array, sign: int, steps: Array) -> Array | None:
    """Shape (bound, step), given each run's true rewards, which are negated when minimising.

    Lai and Robbins's is asymptotic: each worse arm is played log(t) / KL times. That is capped at an equal share of
    the plays, or its mean over a prior would be infinite. The other is for the worst truth of each horizon.
    """
    if not model.declaration.reward_is_outcome or model.contextual:
        return None
    arms, best = rewards.shape[1], rewards.max(1, keepdims=True)
    if model.declaration.sole_outcome(BernoulliRV):
        rates, width = (sign * rewards).clip(0, 1), 1.0
        divergences = rel_entr(rates, sign * best) + rel_entr(1 - rates, 1 - sign * best)
    elif (noise := Payoff(model).noise) is not None:
        divergences, width = (best - rewards) ** 2 / (2 * noise**2), 2 * noise.min()
    else:
        return None
    gaps, per_log = best - rewards, 1 / np.maximum(divergences, 1e-100)
    asymptotic = [np.vdot(gaps, np.minimum(np.log(step) * per_log, step / arms)) / len(gaps) for step in steps]
    return np.array([asymptotic, width * np.minimum(np.sqrt(arms * steps), steps) / 20])
