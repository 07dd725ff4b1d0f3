"""`bayesband recommend`."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

from bayesband import policies, presets
from bayesband.bandit import Bandit
from bayesband.cli import POLICIES, PRESETS
from bayesband.commands.options import file, save_plot, values
from bayesband.commands.scripts import load_model
from bayesband.counts import COUNTS
from bayesband.errors import DataError, listing
from bayesband.files import File
from bayesband.frames import as_table
from bayesband.model import BanditModel
from bayesband.model.schema import Schema
from bayesband.reporting.tables import summary_table


def recommend(options: Namespace) -> None:
    if options.model in ("correlated", "linear", "logistic", "drifting"):
        raise ValueError(
            f"A file cannot set the scales of the {options.model} preset. Write a model file that calls it."
        )
    if options.model in PRESETS:
        table = labelled_rows(options)
        model = _preset_for(options.model, table)
        schema = BanditModel(model).schema
    else:
        model = load_model(Path(options.model))
        table = outcomes_file(options, schema := BanditModel(model).schema)
    policy = getattr(policies, POLICIES[options.policy])()
    bandit = Bandit(model, policy, inference=options.inference, direction=options.direction, random_seed=options.seed)
    bandit.observe(table)
    context = values(options.context, "--context", schema.layout())
    print(bandit, summary_table(bandit.summary(context)).reset_index().to_string(index=False), sep="\n\n")
    if context is None and schema.required:
        needed = " ".join(f"--context {column.name}=..." for column in schema.required)
        print(f"\nRewards are averaged over the file's contexts. For the next arm, pass {needed}")
    else:
        print(f"\nNext arm: {bandit.choose(context).arm}")
    if options.plot:
        save_plot(bandit, options.plot, context)


def outcomes_file(options: Namespace, schema: Schema | None) -> File:
    """Without a schema, for a preset."""
    if options.reward_column and schema and len(schema.outcomes) > 1:
        raise ValueError("The model has several outcomes. Name each one's column with --column DATA=NAME.")
    headers = {"arm": options.arm_column, schema.outcomes[0].name if schema else "reward": options.reward_column}
    return file(options, options.data, {name: header for name, header in headers.items() if header})


def labelled_rows(options: Namespace) -> pd.DataFrame:
    """For a preset that takes its arms from the file."""
    return as_table(outcomes_file(options, None), {"arm": str, "reward": float} | COUNTS | {"propensity": float})


def arms_of(table: pd.DataFrame) -> list[str]:
    if "arm" not in table:
        raise DataError(f"The table has no column 'arm'. It has {listing(table)}. Name one with --arm-column.")
    labels = sorted(table["arm"].unique(), key=lambda label: (len(label) if label.isdigit() else 0, label))
    if len(labels) < 2:
        raise DataError(f"The file has only the arm {listing(labels)}. To add untried arms, write a model file.")
    return labels


def _preset_for(name: str, table: pd.DataFrame) -> pm.Model:
    """A preset with the file's arms. Priors for unbounded rewards take their scale from the pooled rewards."""
    labels = arms_of(table)
    if name not in ("normal", "poisson"):
        return getattr(presets, name)(labels)
    model = BanditModel(presets.normal(labels))
    rows, _ = model.schema.parse_table(model.expanded(table)[0], model.schema.columns.values(), model.schema.outcomes)
    rewards = rows["reward"]
    if name == "poisson":
        return presets.poisson(labels, beta=len(rewards) / (1 + np.abs(rewards).sum()))
    within = rewards - pd.Series(rewards).groupby(rows["arm_idx"]).transform("mean").to_numpy()
    noise = np.sqrt(within @ within / max(1, len(rewards) - len(labels))) or rewards.std() or 1.0
    sigma = 10 * max(noise, rewards.std())
    return presets.normal(labels, mu=rewards.mean(), sigma=sigma, noise=noise, learn_noise=True)
