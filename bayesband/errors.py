"""The errors that bayesband raises on purpose. Each leaves the object that raised it unchanged."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from typing import Any


class ModelError(ValueError):
    """The PyMC model is outside the contract, or the requested engine cannot fit it."""


class DataError(ValueError):
    """An arm, outcome, context or table does not fit the model."""


class OutOfRangeError(DataError, IndexError):
    """An index that the model computes from a row points outside what it indexes."""


class CannotDrawError(ValueError):
    """A distribution's arguments are not valid for drawing from it."""


class ExhaustedError(ValueError):
    """A deterministic function has been asked for at every point of its space."""


class StoreError(ValueError):
    """A store cannot be read or written, or was made with another setup."""


class SnapshotError(Exception):
    """A state is not plain data, or its snapshot does not fit. The log serves instead."""


class InferenceError(RuntimeError):
    """An engine could not reach the posterior."""


class ImpossibleRowError(DataError):
    """The model gives a row zero probability. `row` is its position among the rows being added."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        return f"The model gives row {self.row} zero probability."


def check_count(name: str, value: object, *, least: int = 1, most: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def check_horizon(horizon: object, *, optional: bool = False) -> None:
    if horizon is not None or not optional:
        check_count("horizon", horizon, most=10**9)


def check_number(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
        within = f" from {least:g} to {most:g}" if most < math.inf else f" of at least {least:g}" * (least > -math.inf)
        raise ValueError(f"{name} must be a number{within}, not {value!r}.")
    return float(value)


def check_probability(name: str, value: object) -> float:
    if not 0 < (number := check_number(name, value)) < 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}.")
    return number


@contextmanager
def in_row(label: Any) -> Iterator[None]:
    """Says which of a table's rows a `DataError` is about."""
    try:
        yield
    except DataError as error:
        raise DataError(f"Row {label}: {error}") from None


def listing(items: Any, most: int = 12) -> str:
    """Labels for a message, cut short where there are many."""
    labels = [repr(item) for item in items]
    if len(labels) > most:
        labels = [*labels[: most - 2], f"... ({len(labels)} in all)", labels[-1]]
    return ", ".join(labels)


def warn(message: str) -> None:
    """At the user's own line."""
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),), stacklevel=2)
