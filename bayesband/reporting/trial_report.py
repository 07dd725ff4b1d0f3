"""A trial's report, as one HTML page."""

from collections.abc import Mapping
from functools import partial
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesband.arrays import Parameters
from bayesband.inference import draw_parameters
from bayesband.model import BanditModel
from bayesband.reporting import plots
from bayesband.reporting.pages import grid, image, page, versions
from bayesband.reporting.tables import with_errors
from bayesband.summaries import label_rewards, label_variables

if TYPE_CHECKING:
    from bayesband.trials import Analysis, Design, Result, Scenario
    from bayesband.trials.patients import World

MEASURES = {
    "false_positive": ("False-positive rate", "any arm is found superior that is not truly so (familywise)"),
    "power": ("Power, any", "at least one truly better arm is found superior"),
    "power_all": ("Power, all", "every truly better arm is found superior"),
    "success": ("Any arm superior", "truly or not; under a design prior, the assurance"),
    "superiority": ("Ends in superiority", "the trial ends with a winner, which may be the control"),
    "equivalence": ("Ends in equivalence", ""),
    "futility": ("Ends in futility", ""),
    "max": ("Ends undecided", "the last look leaves several arms"),
    "n": ("Patients", ""),
    "duration": ("Duration", ""),
    "mean_outcome": ("Mean outcome", "of the trial's own patients"),
    "best_arm_share": ("Share on the best arm", ""),
    "wrong_way": ("Wrong-way imbalance", "a worse arm outnumbers the best by over a tenth of all patients"),
}
_HEADINGS = {name: heading for name, (heading, _) in MEASURES.items()}
_EXAMPLES = 2
_MOST_ENTRIES = 12


def render(result: Result, title: str, analysis: Analysis | None) -> str:
    summary, by_arm, by_look = result.summary(), result.by_arm(), result.by_look()
    labels = [result.label(*key) for key in result.cells]
    worst = int(summary.false_positive.argmax())
    first = {design: cell.world for (_, design), cell in reversed(result.cells.items())}
    sections = [
        {
            "name": label,
            "arms": grid(with_errors(_part(by_arm, result, *key)).T),
            "looks": grid(with_errors(_part(by_look, result, *key).drop(columns=["stopped_by", "stopped_by_se"]))),
            "allocation": image(partial(result.plot_allocation, key[0], design=key[1])),
            "examples": [_example(result, *key, run) for run in range(min(_EXAMPLES, result.runs))],
        }
        for key, label in zip(result.cells, labels, strict=True)
    ]
    return page(
        "trial_report.html",
        title=title,
        runs=f"{result.runs:,}",
        worst={
            "name": labels[worst],
            "rate": summary.false_positive.iloc[worst],
            "se": summary.false_positive_se.iloc[worst],
        },
        summary=grid(with_errors(summary).set_axis(labels).rename(columns=_HEADINGS).T),
        differences=_differences(result),
        notes=[MEASURES[name] for name in with_errors(summary) if MEASURES[name][1]],
        sizes=image(result.plot, (7.5, 3.4)),
        designs=[_design(name, design, first[name]) for name, design in result.designs.items()],
        scenarios=[
            (name, _scenario(s, result.cells[name, next(iter(result.designs))].world))
            for name, s in result.scenarios.items()
        ],
        sections=sections,
        analysis=analysis and {"result": analysis, "arms": grid(analysis.table())},
        seed=f"{result.seed.entropy}" + f", branch {result.seed.spawn_key}" * bool(result.seed.spawn_key),
        versions=versions(),
    )


def _part(table: pd.DataFrame, result: Result, scenario: str, design: str) -> pd.DataFrame:
    own = table.xs(scenario)
    return own.xs(design) if len(result.designs) > 1 else own


def _differences(result: Result) -> dict[str, Any] | None:
    if len(result.designs) == 1:
        return None
    table = with_errors(result.differences())
    return grid(table.set_axis([result.label(*key) for key in table.index]).rename(columns=_HEADINGS).T)


def _design(name: str, design: Design, world: World) -> dict[str, Any]:
    model = design.plan.model
    parameters = draw_parameters(model, 20_000, np.random.SeedSequence(0))
    rewards = model.average_rewards(parameters, world.population.queries, world.population.weights)
    return {
        "name": name,
        "lines": design.describe(),
        "model": "\n".join(line for line in design.model.str_repr().splitlines() if "= Data(" not in line),
        "parameters": grid(_prior_table(model, parameters)),
        "history": len(model.history),
        "prior": image(
            partial(plots.plot_rewards, label_rewards(model, rewards)), (7.5, 1.2 + 0.35 * min(len(model.arms), 20))
        ),
    }


def _prior_table(model: BanditModel, parameters: Parameters) -> pd.DataFrame:
    """PyMC's own text leaves out the numbers of any prior that has several."""
    rows = {}
    for name, draws in label_variables(model, parameters, ("draw",)).items():
        entries = product(*(draws[dim].values for dim in draws.dims[1:]))
        quantiles = np.quantile(draws.values.reshape(len(draws), -1), [0.025, 0.5, 0.975], axis=0).T
        for labels, values in islice(zip(entries, quantiles, strict=True), _MOST_ENTRIES):
            rows[f"{name}[{', '.join(map(str, labels))}]" if labels else name] = [f"{value:.3g}" for value in values]
    return pd.DataFrame.from_dict(rows, "index", columns=["2.5%", "median", "97.5%"])


def _scenario(scenario: Scenario, world: World) -> str:
    truth, parts = scenario.truth, []
    if callable(truth):
        parts.append(f"From {_values(truth(0.0))} for the first patient, to {_values(truth(1.0))} for the last.")
    elif truth:
        parts.append(f"{_values(truth)}.")
    if drawn := world.drawn:
        source = "the design's" if scenario.model is None else "its own"
        parts.append(f"Each trial draws {', '.join(drawn)} from {source} model.")
    parts += ["Every arm has the same outcomes."] * scenario.null
    if scenario.drift:
        way = "rise" if scenario.drift > 0 else "fall"
        parts.append(f"Outcomes {way} by about {abs(scenario.drift):g} standard deviations over the trial.")
    given = {"accrual": scenario.accrual, "delay": scenario.delay, "dropout": scenario.dropout or None}
    return " ".join([*parts, *(f"{name.capitalize()} {value}." for name, value in given.items() if value is not None)])


def _values(values: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        if hasattr(value, "keys"):
            return "(" + ", ".join(f"{label}: {text(value[label])}" for label in value.keys()) + ")"  # noqa: SIM118
        return "(" + ", ".join(map(text, value)) + ")" if np.ndim(value) else f"{value:.4g}"

    return "; ".join(f"{name} = {text(value)}" for name, value in values.items())


def _example(result: Result, scenario: str, design: str, run: int) -> dict[str, str]:
    trial = result.trials.iloc[list(result.cells).index((scenario, design)) * result.runs + run]
    ending = "undecided" if trial.outcome == "max" else f"in {trial.outcome}"
    return {
        "caption": f"Trial {run + 1} ended {ending} after {trial.n:,} patients"
        + f", won by {trial.winner}" * (trial.winner is not None),
        "image": image(partial(result.plot_trial, scenario, run, design=design)),
    }
