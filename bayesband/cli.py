"""The command line's options. The work, and its slow imports, are in `commands`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from bayesband.errors import InferenceError

PRESETS = ("bernoulli", "normal", "poisson", "hierarchical", "correlated", "linear", "logistic", "drifting")
POLICIES = {
    "thompson": "ThompsonSampling",
    "bayes-ucb": "BayesUCB",
    "uniform": "Uniform",
    "optimistic-gittins": "OptimisticGittins",
    "gittins": "Gittins",
    "information-directed": "InformationDirected",
    "expected-improvement": "ExpectedImprovement",
    "probability-of-improvement": "ProbabilityOfImprovement",
    "top-two": "TopTwoThompson",
    "successive-elimination": "SuccessiveElimination",
    "epsilon-greedy": "EpsilonGreedy",
    "ucb1": "UCB1",
    "ucb-tuned": "UCBTuned",
    "kl-ucb": "KLUCB",
    "lin-ucb": "LinUCB",
    "exp3": "Exp3",
}
STUDY_POLICIES = POLICIES | {
    "explore-then-commit": "ExploreThenCommit",
    "bayes-optimal": "BayesOptimal",
    "tree-search": "TreeSearch",
    "exp3r": "Exp3R",
    "hedge": "Hedge",
}
"""Those that need a horizon, or every arm's outcome, cannot recommend from a file."""
DEFAULT_POLICIES = ("thompson", "bayes-ucb", "uniform")
_OUTPUTS = {
    "plot": (".png", ".pdf", ".svg", ".jpg"),
    "report": (".html", ".htm"),
    "output": (".csv", ".parquet", ".json"),
}

type Parser = argparse.ArgumentParser


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayesband: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="bayesband", description="Bayesian bandits and adaptive trials from a PyMC model.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, module: str, summary: str, *groups: Callable[[Parser], None]) -> Parser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(module=module)
        for add in groups:
            add(sub)
        return sub

    simulate = command("simulate", "simulate", "Compare policies by their Bayesian regret.", _model, _running, _reading)
    simulate.add_argument("--runs", type=int, default=200, help="default: %(default)s")
    simulate.add_argument("--horizon", type=int, default=1000, help="decisions in a run; default: %(default)s")
    simulate.add_argument("--arms", type=int, help="a preset's number of arms; default: 10")
    simulate.add_argument(
        "--policy",
        action="append",
        choices=STUDY_POLICIES,
        metavar="NAME",
        help=f"one of {', '.join(STUDY_POLICIES)}; may be repeated; default: {', '.join(DEFAULT_POLICIES)}",
    )
    simulate.add_argument("--delay", type=int, default=0, help="decisions made before an outcome is known")
    simulate.add_argument("--batch", type=int, default=1, help="decisions made from each posterior")
    simulate.add_argument("--contexts", type=Path, metavar="FILE.csv", help="rows to resample as contexts")
    simulate.add_argument(
        "--plot", type=Path, metavar="FILE", help="default: regret.png, or regret-2.png if that is taken"
    )
    simulate.add_argument("--no-plot", action="store_true")

    summary = "Show each arm's posterior and P(best), and choose the next arm."
    recommend = command("recommend", "recommend", summary, _model, _outcomes, _context, _reading)
    recommend.add_argument("--policy", choices=POLICIES, default="thompson", metavar="NAME", help=", ".join(POLICIES))
    recommend.add_argument("--plot", type=Path, metavar="FILE", help="save a plot of the posterior")

    trial = command(
        "trial", "trial", "Simulate an adaptive trial's design, and write its report.", _seed, _running, _reading
    )
    trial.add_argument("design", type=Path, metavar="DESIGN.py", help="a file that defines `design` and `scenarios`")
    trial.add_argument("--runs", type=int, default=10_000, help="trials for each scenario; default: %(default)s")
    trial.add_argument("--contexts", type=Path, metavar="FILE.csv", help="patients' covariates to resample")
    trial.add_argument("--data", type=Path, metavar="FILE.csv", help="a real trial's patients, in order, to analyse")
    trial.add_argument("--look", type=int, metavar="N", help="the look that the data are for, where that is unclear")
    trial.add_argument("--active", action="append", metavar="ARM", help="an arm that is still open; may be repeated")
    trial.add_argument(
        "--report", "-o", type=Path, metavar="FILE.html", help="default: DESIGN.html, or DESIGN-2.html if that is taken"
    )

    choose = command("choose", "experiment", "Choose an arm, and log the decision.", _store, _context, _reading)
    choose.add_argument("--count", type=int, metavar="N", help="make so many independent decisions")
    choose.add_argument("--contexts", type=Path, metavar="FILE", help="make a decision for each of its rows")
    choose.add_argument("--available", action="append", metavar="ARM", help="an arm to choose from; may be repeated")

    update = command("update", "experiment", "Log a decision's outcome.", _store, _reading)
    update.add_argument("--file", dest="data", type=Path, metavar="FILE", help="many outcomes, with a column id")
    update.add_argument("id", type=int, nargs="?", metavar="ID", help="as `choose` printed it")
    update.add_argument("outcome", nargs="*", metavar="OUTCOME", help="a value, or several as DATA=VALUE")
    update.add_argument("--correct", action="store_true", help="replace an outcome; the old one stays in the log")
    update.add_argument("--note", metavar="TEXT", help="why it is corrected")

    expire = command("expire", "experiment", "Give an outcome to the decisions that have waited too long.", _store)
    expire.add_argument("outcome", nargs="+", metavar="OUTCOME", help="a value, or several as DATA=VALUE")
    expire.add_argument("--older-than", required=True, metavar="TIME", help="such as 30min, 12h or 7d")

    observe = command("observe", "experiment", "Log rows from a file.", _store, _outcomes, _reading)
    observe.add_argument(
        "--source", metavar="NAME", help="rows that it has given are skipped; default: the file's name"
    )

    status = command("status", "experiment", "Show each arm's posterior and P(best).", _store, _context)
    status.add_argument("--pending", action="store_true", help="list the decisions without an outcome instead")

    report = command("report", "experiment", "Write an HTML report on the experiment.", _store)
    report.add_argument("--report", "-o", type=Path, metavar="FILE.html", help="default: STORE.html, numbered if taken")

    export = command("export", "export", "Print the rows of any store as CSV, or save them.", _json)
    export.add_argument("store", type=Path, metavar="STORE")
    export.add_argument("--entries", action="store_true", help="the whole log, with replaced values too")
    export.add_argument("--output", "-o", type=Path, metavar="FILE", help="a .csv, .parquet or .json file")
    return parser


def _seed(parser: Parser) -> None:
    parser.add_argument("--seed", "--random-seed", type=int, help="makes the result repeatable")


def _model(parser: Parser) -> None:
    presets = ", ".join(PRESETS)
    parser.add_argument("model", metavar="MODEL", help=f"a Python file that defines `model`, or one of: {presets}")
    parser.add_argument("--direction", choices=("maximize", "minimize"), default="maximize")
    parser.add_argument("--minimize", dest="direction", action="store_const", const="minimize", help="lower is better")
    parser.add_argument(
        "--inference", default="auto", metavar="ENGINE", help="auto, conjugate, gaussian, particles, nuts or advi"
    )
    _seed(parser)


def _store(parser: Parser) -> None:
    _model(parser)
    parser.set_defaults(direction=None, inference=None)
    parser.add_argument("store", type=Path, metavar="STORE", help="the experiment's file, which keeps its settings")
    parser.add_argument("--arms", metavar="A,B,C", help="a preset's arms, for a new store")
    parser.add_argument("--policy", choices=POLICIES, metavar="NAME", help=", ".join(POLICIES))
    parser.add_argument("--replay", action="store_true", help="change the store over to this model and these settings")
    _json(parser)


def _running(parser: Parser) -> None:
    parser.add_argument("--cores", type=int, help="default: all")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on, such as tcp://host:8786")
    parser.add_argument(
        "--checkpoint", type=Path, metavar="FOLDER", help="keep finished runs there, and resume from them"
    )


def _json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _context(parser: Parser) -> None:
    parser.add_argument("--context", action="append", default=[], metavar="DATA=VALUE", help="may be repeated")


def _outcomes(parser: Parser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a CSV, Excel or Parquet file of outcomes or counts")
    parser.add_argument("--arm-column", metavar="NAME", help="default: arm")
    parser.add_argument("--reward-column", metavar="NAME", help="default: the name of the model's outcome")


def _reading(parser: Parser) -> None:
    group = parser.add_argument_group("reading a file")
    group.add_argument("--column", action="append", default=[], metavar="DATA=NAME", help="the column for some data")
    group.add_argument("--sheet", metavar="NAME", help="a workbook's sheet, where several have the columns")
    group.add_argument("--decimal", choices=".,", metavar="MARK", help="the decimal mark, where it is ambiguous")
    group.add_argument("--dayfirst", action=argparse.BooleanOptionalAction, help="how to read 01/02/2027")
    group.add_argument("--encoding", default="utf-8-sig", metavar="NAME", help="default: UTF-8")


def _check_paths(options: argparse.Namespace) -> None:
    """Before the slow imports, and before any work that a bad path would waste."""
    if "design" in options and not options.design.is_file():
        raise ValueError(f"There is no file {options.design}.")
    if "model" in options and options.model not in PRESETS and not Path(options.model).is_file():
        raise ValueError(f"{options.model} is neither a file nor a preset ({', '.join(PRESETS)}).")
    for kind, suffixes in _OUTPUTS.items():
        if (output := getattr(options, kind, None)) is None:
            continue
        if not output.parent.is_dir():
            raise ValueError(f"There is no folder {output.parent} for the {kind}.")
        if output.suffix.lower() not in suffixes:
            raise ValueError(f"The {kind}'s file name must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
        if "store" in options and output.resolve() == options.store.resolve():
            raise ValueError(f"The {kind} would overwrite the store.")


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    try:
        _check_paths(options)
        getattr(import_module(f"bayesband.commands.{options.module}"), options.command)(options)
    except BrokenPipeError:
        return 141
    except (ValueError, OSError, InferenceError) as error:
        message = (
            f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
        )
        print("bayesband:", *message.split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except SystemError as error:
        if not isinstance(error.__cause__, KeyboardInterrupt):  # as Numba reports it
            raise
        return 130
    return 0
