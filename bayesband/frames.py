"""Turns the kinds of table that users pass into a DataFrame."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesband.arrays import Array
from bayesband.errors import DataError
from bayesband.files import File, Layout, Sheet


def as_table(table: Any, layout: Layout | None = None) -> pd.DataFrame:
    """A DataFrame from one of pandas, Polars or Arrow, a file, a list of dicts, or a dict of columns.

    In a dict, a vector's column is a matrix. `layout` says how to read a file.
    """
    if isinstance(table, pd.DataFrame):
        levels = [name for name in table.index.names if name in (layout or ()) and name not in table]
        return table.reset_index(levels) if levels else table
    if hasattr(table, "history"):
        raise DataError(f"Expected a table, not a {type(table).__name__}. Its history() gives one.")
    if isinstance(table, str | os.PathLike | File):
        return Sheet(table, layout or {}).table(layout or {})
    if hasattr(table, "collect"):
        table = table.collect()
    if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pd.Series):
        import pyarrow

        return pyarrow.table(table).to_pandas()
    try:
        if isinstance(table, Mapping):
            if table and all(np.isscalar(cells) for cells in table.values()):
                return pd.DataFrame([table])
            table = {name: _by_row(cells) for name, cells in table.items()}
        return pd.DataFrame(table)
    except (TypeError, ValueError) as error:
        raise DataError(f"Expected a DataFrame, a list of dicts or a dict of columns: {error}") from error


def parse_propensities(table: pd.DataFrame, name: str = "propensity") -> Array:
    """NaN where there is none."""
    if name not in table:
        return np.full(len(table), np.nan)
    cells = table[name]
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := cells.notna().to_numpy() & ~((numbers > 0) & (numbers <= 1))).any():
        row, [cell] = cells.index[wrong][0], cells[wrong][:1].tolist()
        raise DataError(f'Row {row}, column "{cells.name}": {cell!r} is not a probability above 0.')
    return numbers


def _by_row(cells: Any) -> Any:
    if isinstance(cells, pd.DataFrame):
        return pd.Series(cells.to_dict("records"), cells.index)
    return list(cells) if isinstance(cells, np.ndarray) and cells.ndim > 1 else cells
