"""Tables as text for people to read."""

import numpy as np
import pandas as pd


def with_errors(table: pd.DataFrame) -> pd.DataFrame:
    """Each column with its `_se` column in brackets. Columns without any value are left out."""
    columns = {
        name: list(map(with_error, values, table.get(f"{name}_se", 0 * values), strict=True))
        for name, values in table.items()
        if not name.endswith("_se") and values.notna().any()
    }
    return pd.DataFrame(columns, table.index)


def with_error(mean: float, error: float) -> str:
    """A mean and its standard error, to two digits of the error."""
    if np.isnan(mean):
        return "-"
    if not error > 1e-12 * abs(mean):
        return f"{mean:,.0f}" if abs(mean) >= 1e4 else f"{mean:,.4g}"
    decimals = int(np.clip(1 - np.floor(np.log10(error)), 0, 12))
    return f"{mean:,.{decimals}f} ({error:,.{decimals}f})"


def summary_table(summary: pd.DataFrame) -> pd.DataFrame:
    """With enough decimals to show two digits of the narrowest interval."""
    widths = (summary.upper - summary.lower).loc[lambda width: (width > 0) & (width < np.inf)]
    decimals = int(np.clip(2 - np.floor(np.log10(widths.min() if len(widths) else 1)), 0, 15))
    formats = {"n": "{:,}", "prob_best": "{:.3f}"}
    return summary.apply(
        lambda cells: cells.map(formats.get(cells.name, f"{{:.{decimals}f}}").format, "ignore")
    ).fillna("-")
