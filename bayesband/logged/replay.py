"""Runs a policy that learns over a uniform log. It sees a row only if it would have played that row's arm."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesband.agent import NOTES, Agent, Strategy
from bayesband.arrays import Array
from bayesband.direction import Direction, sign_of
from bayesband.errors import DataError, listing
from bayesband.inference import choose_inference
from bayesband.model import ARM, BanditModel
from bayesband.policies import Policy, ThompsonSampling
from bayesband.randomness import branch


def agreeing_rows(
    table: pd.DataFrame,
    reward: str,
    arms: list[Any],
    declared: pm.Model,
    policy: Policy | None,
    inference: str,
    direction: Direction,
    seed: np.random.SeedSequence,
) -> Array:
    """Their positions in the table."""
    model = BanditModel(declared)
    schema, strategy = model.schema, Strategy(policy or ThompsonSampling(), sign_of(direction))
    if unplayed := [arm for arm in model.arms if str(arm) not in map(str, arms)]:
        raise DataError(f"The log has no arm {listing(unplayed)}, so it cannot say what that would earn.")
    if schema.outcomes[0].name not in table:
        table = table.assign(**{schema.outcomes[0].name: table[reward]})
    logged, _ = schema.parse_table(table, schema.columns.values(), schema.columns.values())
    agent = Agent(choose_inference(model, inference, None), strategy, 1, branch(seed, 0))
    if agent.player.sees_all:
        raise ValueError(f"{strategy.policy!r} needs every arm's outcome, and a log has one.")
    row, kept = schema.blank((1, 1)), []
    plays = agent.view(row, np.empty((1, 1), NOTES))
    for position, arm in enumerate(logged[ARM].tolist()):
        row[:] = logged[position]
        agent.choose(plays)
        if plays.arms.item() != arm:
            agent.step, agent.rounds = agent.step - 1, agent.rounds - 1
            continue
        with model.explaining(row[0], "Row {}", table.index[position:]):
            agent.learn(plays)
        kept.append(position)
    return np.array(kept, int)
