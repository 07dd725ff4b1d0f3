"""What each command of the command line does."""

from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayesband import policies, presets, simulation, trials
from bayesband.bandit import Bandit
from bayesband.cli import DEFAULT_POLICIES, POLICIES, PRESETS, STUDY_POLICIES
from bayesband.errors import DataError, listing
from bayesband.files import Sheet, load, load_model
from bayesband.model import BanditModel
from bayesband.model.columns import Column
from bayesband.trials.table import EVENT


def simulate(options: Namespace) -> None:
    if options.model in PRESETS:
        model = getattr(presets, options.model)(10 if options.arms is None else options.arms)
    elif options.arms is not None:
        raise ValueError("--arms is for presets. A model file names its own arms.")
    else:
        model = load_model(Path(options.model))
    contexts = None
    if options.contexts:
        contexts = _read_contexts(options, BanditModel(model).schema.contexts)
    elif options.model in PRESETS and "x" in model:
        contexts = partial(_normal_contexts, len(model.coords["feature"]))
    study = simulation.simulate(
        model,
        {name: _policy(name, options.horizon) for name in options.policy or DEFAULT_POLICIES},
        horizon=options.horizon,
        runs=options.runs,
        contexts=contexts,
        delay=options.delay,
        batch=options.batch,
        inference=options.inference,
        direction=options.direction,
        random_seed=options.seed,
        cores=options.cores,
    )
    print(study)
    if not options.no_plot:
        _save(study, options.plot or _unused("regret", ".png"))


def recommend(options: Namespace) -> None:
    sheet = Sheet(options.data, options.arm_column, options.decimal)
    headers = _pairs(options.column, "--column") | {"arm": options.arm_column}
    if options.model in ("correlated", "linear", "logistic", "drifting"):
        raise ValueError(
            f"A file cannot set the scales of the {options.model} preset. Write a model file that calls it."
        )
    if options.model in PRESETS:
        rewards = sheet.numbers(options.reward_column or headers.get("reward", "reward"))
        model = _preset_for(options.model, sheet.labels(options.arm_column), rewards)
    else:
        model = load_model(Path(options.model))
    schema = BanditModel(model).schema
    if options.reward_column:
        if len(schema.outcomes) > 1:
            raise ValueError("The model has several outcomes. Name each one's column with --column DATA=NAME.")
        headers[schema.outcomes[0].name] = options.reward_column

    policy = getattr(policies, POLICIES[options.policy])()
    bandit = Bandit(model, policy, inference=options.inference, direction=options.direction, random_seed=options.seed)
    bandit.observe(_read(sheet, schema.columns.values(), headers))
    context = {name: _value(text) for name, text in _pairs(options.context, "--context").items()} or None
    summary = bandit.summary(context)
    formats = {"n": "{:,}".format, "prob_best": "{:.3f}".format}
    print(
        bandit,
        summary.reset_index().to_string(index=False, formatters=formats, float_format=_formatter(summary)),
        sep="\n\n",
    )
    if context is None and schema.required:
        needed = " ".join(f"--context {column.name}=..." for column in schema.required)
        print(f"\nRewards are averaged over the file's contexts. For the next arm, pass {needed}")
    else:
        print(f"\nNext arm: {bandit.choose(context).arm}")
    if options.plot:
        _save(bandit, options.plot, context)


def trial(options: Namespace) -> None:
    example = 'design = trials.Design(model, looks=[100, 200]); scenarios = {"null": {"rate": 0.3}}'
    given, scenarios = load(options.design, example, "design", "scenarios")
    designs = given if isinstance(given, Mapping) else {"": given}
    if not designs or not all(isinstance(design, trials.Design) for design in designs.values()):
        raise ValueError(f"{options.design}: `design` must be a trials.Design, or several in a dict by name.")
    if options.contexts:
        plans = [design.plan for design in designs.values()]
        columns = {c.name: c for plan in plans for c in plan.model.schema.contexts if c.field != plan.censor}
        contexts = _read_contexts(options, list(columns.values()))
        designs = {name: design.replace(contexts=contexts) for name, design in designs.items()}
    first, analysis = next(iter(designs.values())), None
    if options.data:
        sheet, schema = Sheet(options.data, "arm", options.decimal), first.plan.model.schema
        flagged = first.plan.censor and EVENT in sheet
        unneeded = {None if "time" in sheet else "time", first.plan.censor if flagged else None}
        table = _read(sheet, [column for column in schema.columns.values() if column.name not in unneeded], {})
        table = table.assign(**{EVENT: sheet.numbers(EVENT)} if flagged else {})
        analysis = first.analyze(
            table.mask(table.isin(("", "NA"))).assign(arm=table.arm), look=options.look, active=options.active
        )
        print(analysis, end="\n\n")
    result = trials.compare(designs, scenarios, runs=options.runs, random_seed=options.seed, cores=options.cores)
    path = options.report or _unused(options.design.stem, ".html")
    print(result.report(path, title=options.design.stem.replace("_", " ").capitalize(), analysis=analysis))
    print(f"\nReport: {path}")


def _policy(name: str, horizon: int) -> policies.Policy:
    kind = getattr(policies, STUDY_POLICIES[name])
    return kind(horizon=horizon) if "horizon" in kind.__dataclass_fields__ else kind()


def _unused(stem: str, suffix: str) -> Path:
    names = chain([stem + suffix], (f"{stem}-{n}{suffix}" for n in count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def _read_contexts(options: Namespace, columns: Sequence[Column]) -> pd.DataFrame:
    if not columns:
        raise ValueError("The model has no contexts. Leave --contexts out.")
    return _read(Sheet(options.contexts, columns[0].headers[0], options.decimal), columns, {})


def _normal_contexts(features: int, rng: np.random.Generator, count: int) -> dict[str, Any]:
    return {"x": rng.normal(0, features**-0.5, (count, features))}


def _preset_for(name: str, arms: pd.Series, rewards: pd.Series) -> pm.Model:
    """A preset with the file's arms. Priors for unbounded rewards take their scale from the pooled rewards."""
    labels = sorted(arms.unique(), key=lambda label: (len(label) if label.isdigit() else 0, label))
    values = Column("reward", str(rewards.name), np.dtype(float)).parse(rewards.to_numpy(), rewards.index)
    if len(labels) < 2:
        raise DataError(f"The file has only the arm {listing(labels)}. To add untried arms, write a model file.")
    if name == "normal":
        within = values - pd.Series(values).groupby(arms.to_numpy()).transform("mean").to_numpy()
        noise = np.sqrt(within @ within / max(1, len(values) - len(labels))) or values.std() or 1.0
        sigma = 10 * max(noise, values.std())
        return presets.normal(labels, mu=values.mean(), sigma=sigma, noise=noise, learn_noise=True)
    if name == "poisson":
        return presets.poisson(labels, beta=len(values) / (1 + np.abs(values).sum()))
    return getattr(presets, name)(labels)


def _read(sheet: Sheet, columns: Iterable[Column], headers: Mapping[str, str]) -> pd.DataFrame:
    table = {}
    for column in columns:
        for name in column.headers:
            header = headers.get(name, name)
            table[name] = sheet.numbers(header) if column.levels is None else sheet.labels(header, column.levels)
    if unused := set(headers) - set(table):
        raise DataError(f"The model has no data {listing(sorted(unused))}. It has {listing(table)}.")
    return pd.DataFrame(table)


def _pairs(arguments: Iterable[str], option: str) -> dict[str, str]:
    pairs = [argument.partition("=") for argument in arguments]
    for name, equals, _ in pairs:
        if not equals:
            raise ValueError(f"{option} takes a pair such as age=..., not {name!r}.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _value(text: str) -> Any:
    """A number, a vector of numbers with commas between them, or a label."""
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        return text
    return numbers if len(numbers) > 1 else numbers[0]


def _formatter(summary: pd.DataFrame) -> Any:
    """Enough decimals to show two digits of the narrowest interval."""
    widths = summary.upper - summary.lower
    decimals = int(np.clip(2 - np.floor(np.log10(widths[widths > 0].min() if widths.any() else 1)), 0, 15))
    return f"{{:.{decimals}f}}".format


def _save(result: Any, path: Path, *arguments: Any) -> None:
    from bayesband.reporting.plots import save

    save(lambda ax: result.plot(*arguments, ax=ax), path)
    print(f"\nPlot: {path}")
