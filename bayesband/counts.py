"""Tables in which one row stands for many."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.errors import DataError

MOST_ROWS = 2 * 10**7
"""In one call."""
_UNCLEAR = ("n", "counts", "freq", "frequency", "len")
COUNTS = dict.fromkeys(["count", "trials", "successes", "failures", *_UNCLEAR], int)
"""Their layout in a file."""


def expanded(
    table: pd.DataFrame, arm: str, outcome: str, own: Collection[str], is_binary: bool
) -> tuple[pd.DataFrame, Array]:
    """A row for each outcome, with its origin's label, and the origins' positions.

    `own` are the columns that have another meaning. Rows are mixed evenly: in blocks, they would
    look like a change to a policy that forgets.
    """
    headers = {str(name).lower(): name for name in table if name not in own and str(name).lower() in COUNTS}
    if "successes" in headers and outcome not in table:
        table = table.assign(**{outcome: table[headers["successes"]]})
    if not headers or not len(table) or arm not in table or outcome not in table:
        return table, np.arange(len(table))
    counts, others = (
        table[list(headers.values())].set_axis(list(headers), axis=1),
        table.drop(columns=[*headers.values()]),
    )
    trials = _trials(counts, table[[arm, outcome]], set(others) <= {*own, arm, outcome}, is_binary)
    if trials is None and "count" not in counts:
        return table, np.arange(len(table))
    sizes: Array = (np.ones(len(table)) if trials is None else trials) * (
        _whole(counts["count"]) if "count" in counts else 1
    )
    if sizes.sum() > MOST_ROWS:
        raise DataError(
            f"The counts stand for {sizes.sum():,.0f} rows, over the limit of {MOST_ROWS:,}. "
            "A pm.Binomial likelihood, with its trials as a pm.Data, takes counts of any size."
        )
    is_fractional = (pd.to_numeric(table[outcome], errors="coerce") % 1 > 0).any()
    if trials is None and is_fractional and table[arm].is_unique and sizes.min() > 1:
        raise DataError(
            f'With one row for each arm, "{outcome}" looks like a mean, which hides the spread. Give the rows.'
        )
    kinds = table.groupby([arm] if trials is not None else [arm, outcome], dropna=False, sort=False)
    sizes = sizes.astype(np.int64)
    origins = np.repeat(np.arange(len(sizes)), sizes)
    places = np.arange(len(origins)) - (sizes.cumsum() - sizes)[origins]
    order = np.argsort(kinds.cumcount().to_numpy()[origins] + (places + 0.5) / sizes[origins], kind="stable")
    origins, places = origins[order], places[order]
    rows = others.take(origins)
    if trials is None:
        return rows, origins
    successes, trials = (part.astype(np.int64)[origins] for part in (_whole(table[outcome]), trials))
    return rows.assign(**{outcome: (places + 1) * successes // trials - places * successes // trials}), origins


def _trials(counts: pd.DataFrame, plays: pd.DataFrame, is_bare: bool, is_binary: bool) -> Array | None:
    """How many Bernoulli outcomes each row stands for, if the table counts successes. `is_bare` if it has no more."""
    arms, outcomes = plays.iloc[:, 0], plays.iloc[:, 1]
    is_counted = "successes" in counts or bool((pd.to_numeric(outcomes, errors="coerce") > 1).any())
    totals = [name for name in ("trials", "failures", *["n"] * (is_binary and is_counted)) if name in counts]
    could_be_repeats = not is_counted and not plays.duplicated().any() and not arms.is_unique
    unclear = [name for name in _UNCLEAR if name in counts and is_bare and not totals and "count" not in counts]
    for name in unclear + ["trials"] * (totals == ["trials"] and could_be_repeats):
        if name == "trials" or not (len(arms) > arms.nunique() and (np.diff(_whole(counts[name])) == 1).all()):
            raise DataError(
                f'The column "{name}" is unclear. If each row occurred so often, name it "count". For successes among '
                f'so many, name the two columns "successes" and "trials". Otherwise drop it.'
            )
    if not totals or (not is_binary and "trials" not in totals):
        return None
    if not is_binary:
        raise DataError('A column "trials" needs a model with one Bernoulli outcome. For repeated rows, use "count".')
    successes = _whole(outcomes.rename("successes" if "successes" in counts else outcomes.name))
    trials, *others = (
        _whole(counts[name]) + successes * (name == "failures") for name in totals if name != "n" or name == totals[0]
    )
    if (wrong := (successes > trials) | np.any([other != trials for other in others], axis=0)).any():
        row, given = wrong.argmax(), ", ".join(f"{counts[name].iloc[wrong.argmax()]:g} {name}" for name in totals)
        raise DataError(f"Row {counts.index[row]}: {successes[row]:g} successes do not fit {given}.")
    return trials


def _whole(cells: pd.Series) -> Array:
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := ~((numbers >= 0) & (numbers < np.inf) & (numbers == np.floor(numbers)))).any():
        row, [cell] = cells.index[wrong][0], cells[wrong][:1].tolist()
        raise DataError(f'Row {row}, column "{cells.name}": {cell!r} is not a count.')
    return numbers
