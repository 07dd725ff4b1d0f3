"""A table of outcomes from elsewhere, in which one row may stand for many."""

import numpy as np
import pandas as pd
from pytensor.tensor.random.basic import BernoulliRV

from bayesband.arrays import Array, Rows
from bayesband.errors import DataError
from bayesband.frames import parse_propensities
from bayesband.model.bandit_model import BanditModel
from bayesband.model.columns import Column
from bayesband.model.declaration import ARM

MOST_ROWS = 2 * 10**7
"""In one call."""
_COUNTS = ("count", "trials", "n", "successes", "failures")
EXTRA_COLUMNS = dict.fromkeys([*_COUNTS, "propensity"], float)


def parse_observed(model: BanditModel, table: pd.DataFrame) -> tuple[Rows, Array, pd.Index]:
    """The rows, their propensities or NaN, and the table's label for each."""
    schema, outcome = model.schema, model.schema.outcomes[0]
    given = {name for name in _COUNTS if name in table and name not in schema.columns}
    if "successes" in given and outcome.name not in table:
        table = table.assign(**{outcome.name: table["successes"]})
    rows, _ = schema.parse_table(table, schema.columns.values(), schema.columns.values())
    propensities = parse_propensities(table["propensity"]) if "propensity" in table else np.full(len(rows), np.nan)
    trials = _trials(model, table, given, rows[outcome.field])
    if trials is None and "count" not in given:
        return rows, propensities, table.index
    sizes = (np.ones(len(rows)) if trials is None else trials) * (_whole(table, "count") if "count" in given else 1)
    if sizes.sum() > MOST_ROWS:
        raise DataError(
            f"The counts stand for {sizes.sum():,.0f} rows, over the limit of {MOST_ROWS:,}. "
            "A pm.Binomial likelihood, with its trials as a pm.Data, takes counts of any size."
        )
    kinds = np.unique(rows.view(f"V{rows.itemsize}"), return_inverse=True)[1] if trials is None else rows[ARM]
    origins, places = _interleaved(sizes.astype(np.int64), kinds)
    rows = rows[origins]
    if trials is not None:
        successes, trials = rows[outcome.field].astype(np.int64), trials.astype(np.int64)[origins]
        rows[outcome.field] = (places + 1) * successes // trials - places * successes // trials
    return rows, propensities[origins], table.index[origins]


def _trials(model: BanditModel, table: pd.DataFrame, given: set[str], outcomes: Array) -> Array | None:
    """How many Bernoulli outcomes each row stands for, if the table counts successes."""
    is_binary, name = bool(model.declaration.sole_outcome(BernoulliRV)), model.schema.outcomes[0].name
    if "n" in given and given <= {"n"}:
        if (np.diff(pd.to_numeric(table["n"], errors="coerce")) == 1).all() and len(table) > len(model.arms):
            return None
        if not (is_binary and (outcomes > 1).any()):
            raise DataError(
                f'The column "n" is unclear. Name it "trials" if "{name}" counts the successes in so many, "count" if '
                "each row occurred so often, or anything else to have it ignored."
            )
    totals = [total for total in ("trials", "failures", "n") if total in given]
    if not totals or (not is_binary and totals != ["trials"]):
        return None
    if not is_binary:
        raise DataError('A column "trials" needs a model with one Bernoulli outcome. For repeated rows, use "count".')
    trials = _whole(table, totals[0]) + (outcomes if totals[0] == "failures" else 0)
    if (wrong := (outcomes < 0) | (outcomes > trials)).any():
        row = wrong.argmax()
        raise DataError(
            f"Row {table.index[row]}: there cannot be {outcomes[row]:g} successes in {trials[row]:g} trials."
        )
    return trials


def _interleaved(sizes: Array, kinds: Array) -> tuple[Array, Array]:
    """For each new row, its origin and its place among that one's. The k-th of every kind share one stretch.

    Left in blocks, they would look like a change to a policy that forgets.
    """
    origins = np.repeat(np.arange(len(sizes)), sizes)
    places = np.arange(len(origins)) - (sizes.cumsum() - sizes)[origins]
    stretches = pd.Series(kinds).groupby(kinds).cumcount().to_numpy()
    order = np.argsort(stretches[origins] + (places + 0.5) / sizes[origins], kind="stable")
    return origins[order], places[order]


def _whole(table: pd.DataFrame, name: str) -> Array:
    return Column(name, name, np.dtype(np.uint64), whole=True).parse(table[name].to_numpy(), table.index)
