"""`bayesband trial`."""

from argparse import Namespace
from collections.abc import Mapping

from bayesband import trials
from bayesband.commands.options import file, running, unused
from bayesband.commands.scripts import load, read_contexts


def trial(options: Namespace) -> None:
    example = 'design = trials.Design(model, looks=[100, 200]); scenarios = {"null": {"rate": 0.3}}'
    given, scenarios = load(options.design, example, "design", "scenarios")
    designs = given if isinstance(given, Mapping) else {"": given}
    if not designs or not all(isinstance(design, trials.Design) for design in designs.values()):
        raise ValueError(f"{options.design}: `design` must be a trials.Design, or several in a dict by name.")
    if options.contexts:
        contexts = read_contexts(options, [design.plan.model.schema for design in designs.values()])
        designs = {name: design.replace(contexts=contexts) for name, design in designs.items()}
    first, analysis = next(iter(designs.values())), None
    if options.data:
        analysis = first.analyze(file(options, options.data), look=options.look, active=options.active)
        print(analysis, end="\n\n")
    path, title = options.report or unused(options.design.stem, ".html"), options.design.stem.replace("_", " ")
    with running(options) as how:
        result = trials.compare(designs, scenarios, runs=options.runs, **how)
        print(result.report(path, title=title.capitalize(), analysis=analysis))
    print(f"\nReport: {path}")
