"""Ask, evaluate and tell, until a budget is spent."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from bayesband.direction import Direction
from bayesband.errors import DataError, ExhaustedError, check_count
from bayesband.frames import as_table
from bayesband.optimize.optimizer import Optimizer
from bayesband.optimize.record import VALUE, Suggestion
from bayesband.optimize.space import Dimension, Space
from bayesband.progress import progress_bar

_HOPELESS = 20
"""So many failures with no success at all mean that the function is broken."""


def minimize(
    function: Callable[..., Any], space: Mapping[str, Dimension], budget: int = 50, **options: Any
) -> Optimizer:
    """Evaluate `function` up to `budget` times, and return the optimiser, whose `best` is the result.

    The function takes the inputs as keywords. An exception in it, or NaN, is recorded as a failure, and the search goes
    on. Ctrl-C ends the search early and keeps its evaluations.

    Parameters
    ----------
    history
        A table of earlier evaluations to start from. They do not count towards the budget.
    store
        A file to resume. Its evaluations count towards the budget, and any that are pending are made first.
    progressbar
        True by default.
    options
        As for `Optimizer`.
    """
    return _run(function, space, budget, "minimize", **options)


def maximize(
    function: Callable[..., Any], space: Mapping[str, Dimension], budget: int = 50, **options: Any
) -> Optimizer:
    """As `minimize`, for the highest value."""
    return _run(function, space, budget, "maximize", **options)


def _run(
    function: Callable[..., Any],
    space: Mapping[str, Dimension],
    budget: int,
    direction: Direction,
    /,
    history: Any = None,
    progressbar: bool = True,
    **options: Any,
) -> Optimizer:
    check_count("budget", budget, most=10**6)
    if history is not None and options.get("store") is not None:
        raise ValueError("history= would enter the store again at each run. Add it once, with Optimizer.observe.")
    outcomes = dict.fromkeys([VALUE, *(options.get("limits") or ())], float)
    earlier = 0 if history is None else len(history := as_table(history, Space(space).layout() | outcomes))
    optimizer = Optimizer(space, direction=direction, budget=earlier + budget, **options)
    unfinished, made = optimizer.pending()["id"].tolist(), len(optimizer.history())
    if history is not None:
        optimizer.observe(history)
    try:
        with progress_bar(progressbar) as bar, suppress(ExhaustedError, KeyboardInterrupt):
            for count in bar.track(range(made - len(unfinished) + 1, budget + 1), description="Optimising"):
                suggestion = optimizer.suggestion(unfinished.pop(0)) if unfinished else optimizer.ask()
                result = _evaluate(function, optimizer, suggestion)
                if count == min(budget, _HOPELESS) and ((table := optimizer.history()).status == "failed").all():
                    cause = result if isinstance(result, Exception) else None
                    raise DataError(f"All {count} evaluations failed. The last: {table.error.iloc[-1]}") from cause
    except Exception as error:
        error.optimizer = optimizer  # type: ignore[attr-defined]
        error.add_note("The evaluations so far are in this error's .optimizer.")
        raise
    return optimizer


def _evaluate(function: Callable[..., Any], optimizer: Optimizer, suggestion: Suggestion) -> Any:
    """A result of the wrong form is a mistake until one has succeeded, and then only a failure."""
    try:
        result = function(**suggestion.params)
    except Exception as error:
        result = error
    try:
        optimizer.tell(suggestion, result)
    except DataError as error:
        table = optimizer.history()
        if table.status[suggestion.id] == "pending":  # or else another process has been quicker
            if not table.value.notna().any():
                raise
            optimizer.tell(suggestion, error)
    return result
