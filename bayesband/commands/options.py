"""Turns options into what the Python interface takes."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

from bayesband.cluster import connected
from bayesband.files import File
from bayesband.spelling import WORDS


def file(options: Namespace, path: Path, columns: Mapping[str, str] = {}) -> File:
    reading = {name: getattr(options, name) for name in ("sheet", "decimal", "dayfirst", "encoding")}
    return File(path, columns={**pairs(options.column, "--column"), **columns}, **reading)


def pairs(arguments: Iterable[str], option: str) -> dict[str, str]:
    split = [argument.partition("=") for argument in arguments]
    for name, equals, _ in split:
        if not equals:
            raise ValueError(f"{option} takes a pair such as age=..., not {name!r}.")
    if len(named := {name.strip(): value.strip() for name, _, value in split}) < len(split):
        raise ValueError(f"{option} has a name twice.")
    return named


def values(arguments: Iterable[str], option: str, layout: Mapping[str, Any]) -> dict[str, Any] | None:
    """A label, a number, or a vector of numbers with commas between them, for each name."""
    named = pairs(arguments, option).items()
    return {name: text if text in map(str, _labels(layout.get(name))) else _value(text) for name, text in named} or None


@contextmanager
def running(options: Namespace) -> Iterator[dict[str, Any]]:
    """A simulation's arguments for how it is run."""
    with connected(options.scheduler) as client:
        yield {"random_seed": options.seed, "cores": options.cores, "client": client, "checkpoint": options.checkpoint}


def unused(stem: str, suffix: str) -> Path:
    names = chain([stem + suffix], (f"{stem}-{n}{suffix}" for n in count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def save_plot(result: Any, path: Path, *arguments: Any) -> None:
    from bayesband.reporting.plots import save

    save(lambda ax: result.plot(*arguments, ax=ax), path)
    print(f"\nPlot: {path}")


def _labels(kind: Any) -> tuple[Any, ...]:
    return kind if isinstance(kind, tuple) else ()


def _value(text: str) -> Any:
    try:
        numbers = [float(WORDS.get(part.strip().lower(), part)) for part in text.split(",")]
    except ValueError:
        return text
    return numbers if len(numbers) > 1 else numbers[0]
