"""The commands that run a bandit on a store."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import pymc as pm

from bayesband import policies, presets
from bayesband.bandit import Bandit
from bayesband.cli import POLICIES, PRESETS
from bayesband.commands.export import show
from bayesband.commands.options import file, unused, values
from bayesband.commands.recommend import arms_of, labelled_rows, outcomes_file
from bayesband.commands.scripts import load_model
from bayesband.errors import StoreError
from bayesband.frames import as_table
from bayesband.reporting.tables import summary_table
from bayesband.storage import export
from bayesband.storage.database import Database
from bayesband.storage.settings import label

_SCALE_FREE = ("bernoulli", "hierarchical")


def choose(options: Namespace) -> None:
    with _open(options) as bandit:
        schema = bandit.schema
        context, available = values(options.context, "--context", schema.layout()), options.available
        if options.contexts and (context or options.count is not None):
            raise ValueError("--contexts gives each decision its own row. Leave --context and --count out.")
        needed = [name for name in schema.required if not {name.name, *name.headers} & (context or {}).keys()]
        if needed and not options.contexts:
            raise ValueError(f"The model needs {' '.join(f'--context {column.name}=...' for column in needed)}")
        if options.contexts:
            table = as_table(file(options, options.contexts), schema.layout(schema.settings))
            decisions = bandit.choose_batch(table, available=available)
        elif options.count is None:
            decisions = [bandit.choose(context, available=available)]
        else:
            schema.parse_query(context, None, 0)
            decisions = bandit.choose_batch(
                [context] * options.count if context else options.count, available=available
            )
        keys = [decision.id for decision in decisions if decision]
        chances = iter(bandit.history(keys[0], keys[-1] + 1)["propensity"] if keys else ())
        made = [d and {"id": d.id, "arm": label(d.arm), "propensity": next(chances)} for d in decisions]
        lines = ["pass" if one is None else "{id}\t{arm}\t{propensity:.4g}".format(**one) for one in made]
        show(options, made if options.contexts or options.count is not None else made[0], "\n".join(lines))


def update(options: Namespace) -> None:
    if bool(options.data) == bool(options.outcome) or (options.data and (options.id is not None or options.correct)):
        raise ValueError("Give an ID and its OUTCOME, or else --file.")
    if options.note and not options.correct:
        raise ValueError("--note goes with --correct.")
    with _open(options) as bandit:
        if options.data:
            count = bandit.update_batch(file(options, options.data))
            show(options, {"rows": count}, f"New outcomes: {count:,}.")
            return
        if options.correct:
            bandit.correct(options.id, _outcome(options, bandit), note=options.note or "")
        else:
            bandit.update(options.id, _outcome(options, bandit))
        show(options, {"id": options.id}, f"Decision {options.id} is {'corrected' if options.correct else 'recorded'}.")


def expire(options: Namespace) -> None:
    with _open(options) as bandit:
        keys = bandit.expire(_outcome(options, bandit), older_than=options.older_than)
        show(options, {"ids": keys}, f"Expired decisions: {len(keys):,}.")


def observe(options: Namespace) -> None:
    with _open(options) as bandit:
        count = bandit.observe(outcomes_file(options, bandit.schema), source=options.source)
        seen = " The store has all of the file's rows." * (not count)
        show(options, {"rows": count}, f"New rows: {count:,}.{seen}")


def status(options: Namespace) -> None:
    with _open(options) as bandit:
        if options.pending:
            pending = bandit.pending()
            show(options, pending, pending.to_string(index=False) if len(pending) else "Nothing is pending.")
            return
        summary = bandit.summary(values(options.context, "--context", bandit.schema.layout()))
        facts = {"rows": summary.n.sum(), "pending": len(bandit.pending()), "policy": repr(bandit.policy)}
        facts |= {"direction": bandit.direction, "engine": bandit.inference.name}
        text = f"{bandit}\n\n{summary_table(summary).reset_index().to_string(index=False)}"
        show(options, facts | {"arms": summary.rename(index=label).reset_index()}, text)


def report(options: Namespace) -> None:
    with _open(options) as bandit:
        path = options.report or unused(options.store.stem, ".html")
        bandit.report(path, title=options.store.stem.replace("_", " ").capitalize())
        show(options, {"report": str(path)}, f"Report: {path}")


def _open(options: Namespace) -> Bandit:
    database = Database(options.store)
    is_new = database.is_new()
    database.close()
    if is_new and options.command not in ("choose", "observe"):
        raise StoreError(f"There is no store {options.store}. `choose` or `observe` starts one.")
    policy = options.policy and getattr(policies, POLICIES[options.policy])()
    settings = {name: getattr(options, name) for name in ("inference", "direction", "store", "replay")}
    bandit = Bandit(_model(options, is_new), policy, random_seed=options.seed, **settings)
    if is_new:
        print(f"bayesband: started the store {options.store}.", file=sys.stderr)
    elif options.replay:
        print(f"bayesband: {options.store} has this model and these settings from now on.", file=sys.stderr)
    return bandit


def _model(options: Namespace, is_new: bool) -> pm.Model:
    if options.model not in PRESETS:
        if options.arms:
            raise ValueError("--arms is for presets. A model file names its own arms.")
        return load_model(Path(options.model))
    if options.model not in _SCALE_FREE:
        raise ValueError(f"The {options.model} preset needs your rewards' scale. Write a model file that calls it.")
    if options.arms:
        arms = [arm.strip() for arm in options.arms.split(",")]
        if len(arms) < 2 or not all(arms):
            raise ValueError(f"--arms takes labels with commas between them, such as A,B,C, not {options.arms!r}.")
    elif not is_new:
        arms = export.read(options.store, Database.setups)[-1].data.get("arms", 2)
    elif options.command == "observe":
        arms = arms_of(labelled_rows(options))
    else:
        raise ValueError("A new store needs the preset's arms, as in --arms A,B,C.")
    return getattr(presets, options.model)(arms)


def _outcome(options: Namespace, bandit: Bandit) -> Any:
    schema, given = bandit.schema, options.outcome
    named = (
        given if "=" in given[0] or len(schema.outcomes) > 1 else [f"{schema.outcomes[0].name}={given[0]}", *given[1:]]
    )
    return values(named, "An outcome", schema.layout())
