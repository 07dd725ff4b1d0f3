"""Ask, evaluate and tell, until a budget is spent."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from inspect import signature
from itertools import islice
from typing import Any

from bayesband.cluster import Client, Cluster
from bayesband.direction import Direction
from bayesband.errors import DataError, ExhaustedError, check_count
from bayesband.frames import as_table
from bayesband.optimize.optimizer import Optimizer
from bayesband.optimize.record import VALUE, Suggestion
from bayesband.optimize.space import Dimension, Space
from bayesband.progress import progress_bar

type Evaluations = Generator[tuple[Suggestion, Any]]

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
    client
        A Dask client, on whose threads the function is evaluated side by side.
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
    client: Client = None,
    progressbar: bool = True,
    **options: Any,
) -> Optimizer:
    check_count("budget", budget, most=10**6)
    _check_function(function, space)
    if "direction" in options:
        raise TypeError("Leave direction= out, and call bb.minimize or bb.maximize.")
    if history is not None and options.get("store") is not None:
        raise ValueError("history= would enter the store again at each run. Add it once, with Optimizer.observe.")
    outcomes = dict.fromkeys([VALUE, *(options.get("limits") or ())], float)
    earlier = 0 if history is None else len(history := as_table(history, Space(space).layout() | outcomes))
    optimizer = Optimizer(space, direction=direction, budget=earlier + budget, **options)
    unfinished, made = optimizer.pending()["id"].tolist(), len(optimizer.history())
    if history is not None:
        optimizer.observe(history)
    counts = range(made - len(unfinished) + 1, budget + 1)
    if not counts and not optimizer.history().value.notna().any():
        raise DataError(f"The store's {made:,} evaluations have all failed. Raise the budget, or start a new store.")
    suggestions = islice(_suggestions(optimizer, unfinished), len(counts))
    evaluations = _here(function, suggestions) if client is None else _on_cluster(function, suggestions, client)
    try:
        with (
            progress_bar(progressbar, "Optimising", len(counts)) as bar,
            suppress(KeyboardInterrupt),
            closing(evaluations),
        ):
            for count, (suggestion, result) in zip(counts, evaluations, strict=False):
                _tell(optimizer, suggestion, result)
                bar.update()
                if count == min(budget, _HOPELESS) and not (table := optimizer.history()).value.notna().any():
                    cause = result if isinstance(result, Exception) else None
                    raise DataError(
                        f"All {count} evaluations failed. The last: {table.error[suggestion.id]}"
                    ) from cause
    except Exception as error:
        error.optimizer = optimizer  # type: ignore[attr-defined]
        error.add_note("The evaluations so far are in this error's .optimizer.")
        raise
    return optimizer


def _check_function(function: Callable[..., Any], space: Mapping[str, Dimension]) -> None:
    if not callable(function):
        raise TypeError("The function comes first, and then the space: bb.minimize(function, space).")
    names = Space(space).dimensions
    try:
        signature(function, follow_wrapped=False).bind(**dict.fromkeys(names))
    except TypeError as error:
        example = f"def f({', '.join(names)})"
        raise TypeError(f"The function must take the inputs as keywords, as in {example}: {error}.") from None
    except ValueError:  # compiled functions need not have a signature
        pass


def _suggestions(optimizer: Optimizer, unfinished: list[int]) -> Iterator[Suggestion]:
    yield from map(optimizer.suggestion, unfinished)
    with suppress(ExhaustedError):
        while True:
            yield optimizer.ask()


def _here(function: Callable[..., Any], suggestions: Iterator[Suggestion]) -> Evaluations:
    for suggestion in suggestions:
        yield suggestion, _caught(partial(function, **suggestion.params))


def _on_cluster(function: Callable[..., Any], suggestions: Iterator[Suggestion], client: Client) -> Evaluations:
    """Each of the cluster's threads gets a new suggestion as soon as it is free."""
    with Cluster(client) as cluster:
        while True:
            for suggestion in islice(suggestions, max(cluster.threads - len(cluster), 0)):
                cluster.start(suggestion, partial(function, **suggestion.params))
            if not len(cluster):
                return
            suggestion, result = cluster.next()
            yield suggestion, _caught(result)


def _caught(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        return error


def _tell(optimizer: Optimizer, suggestion: Suggestion, result: Any) -> None:
    """A result of the wrong form is a mistake until one has succeeded, and then only a failure."""
    try:
        optimizer.tell(suggestion, result)
    except DataError as error:
        table = optimizer.history()
        if table.status[suggestion.id] == "pending":  # or else another process has been quicker
            if not table.value.notna().any():
                raise
            optimizer.tell(suggestion, error)
