"""The command line's options. The work, and its slow imports, are in `commands`."""

import argparse
import sys
from collections.abc import Sequence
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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayesband: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="bayesband", description="Bayesian bandits and adaptive trials from a PyMC model.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument("--seed", "--random-seed", type=int, help="makes the result repeatable")
        sub.add_argument(
            "--decimal", choices=".,", metavar="MARK", help="a CSV file's decimal mark, where it is ambiguous"
        )
        return sub

    def model_command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = command(name, summary)
        sub.add_argument(
            "model",
            metavar="MODEL",
            help=f"a Python file that defines `model`, or one of: {', '.join(PRESETS)}",
        )
        sub.add_argument("--direction", choices=("maximize", "minimize"), default="maximize")
        sub.add_argument("--minimize", dest="direction", action="store_const", const="minimize", help="lower is better")
        sub.add_argument(
            "--inference", default="auto", metavar="ENGINE", help="auto, conjugate, gaussian, particles, nuts or advi"
        )
        return sub

    simulate = model_command("simulate", "Compare policies by their Bayesian regret.")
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
    simulate.add_argument("--cores", type=int, help="default: all")
    simulate.add_argument(
        "--plot", type=Path, metavar="FILE", help="default: regret.png, or regret-2.png if that is taken"
    )
    simulate.add_argument("--no-plot", action="store_true")

    recommend = model_command("recommend", "Show each arm's posterior and P(best), and choose the next arm.")
    recommend.add_argument("data", type=Path, metavar="DATA.csv", help="one row for each outcome so far")
    recommend.add_argument("--arm-column", default="arm", metavar="NAME", help="default: arm")
    recommend.add_argument("--reward-column", metavar="NAME", help="default: the name of the model's outcome")
    recommend.add_argument(
        "--column", action="append", default=[], metavar="DATA=NAME", help="the column for any other data"
    )
    recommend.add_argument(
        "--context", action="append", default=[], metavar="DATA=VALUE", help="the next decision's context"
    )
    recommend.add_argument("--policy", choices=POLICIES, default="thompson", metavar="NAME", help=", ".join(POLICIES))
    recommend.add_argument("--plot", type=Path, metavar="FILE", help="save a plot of the posterior")

    trial = command("trial", "Simulate an adaptive trial's design, and write its report.")
    trial.add_argument("design", type=Path, metavar="DESIGN.py", help="a file that defines `design` and `scenarios`")
    trial.add_argument("--runs", type=int, default=10_000, help="trials for each scenario; default: %(default)s")
    trial.add_argument("--contexts", type=Path, metavar="FILE.csv", help="patients' covariates to resample")
    trial.add_argument("--data", type=Path, metavar="FILE.csv", help="a real trial's patients, in order, to analyse")
    trial.add_argument("--look", type=int, metavar="N", help="the look that the data are for, where that is unclear")
    trial.add_argument("--active", action="append", metavar="ARM", help="an arm that is still open; may be repeated")
    trial.add_argument("--cores", type=int, help="default: all")
    trial.add_argument(
        "--report", "-o", type=Path, metavar="FILE.html", help="default: DESIGN.html, or DESIGN-2.html if that is taken"
    )
    return parser


def _check_paths(options: argparse.Namespace) -> None:
    """Before the slow imports, and before any work that a bad path would waste."""
    if options.command == "trial":
        if not options.design.is_file():
            raise ValueError(f"There is no file {options.design}.")
        kind, output, suffixes = "report", options.report, [".html", ".htm"]
    else:
        if options.model not in PRESETS and not Path(options.model).is_file():
            raise ValueError(f"{options.model} is neither a file nor a preset ({', '.join(PRESETS)}).")
        kind, output, suffixes = "plot", options.plot, [".png", ".pdf", ".svg", ".jpg"]
    if output and not output.parent.is_dir():
        raise ValueError(f"There is no folder {output.parent} for the {kind}.")
    if output and output.suffix.lower() not in suffixes:
        raise ValueError(f"The {kind}'s file name must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    try:
        _check_paths(options)
        from bayesband import commands

        getattr(commands, options.command)(options)
    except (ValueError, OSError, InferenceError) as error:
        message = (
            f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
        )
        print("bayesband:", *message.split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
