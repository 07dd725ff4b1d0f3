"""`bayesband export`, which needs no model, and the JSON that every store command can print."""

import json
import sys
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from bayesband.storage import export as tables


def export(options: Namespace) -> None:
    table = tables.read(options.store, tables.entries if options.entries else tables.current)
    path = options.output
    if path is None:
        show(options, table, None)
        return
    if path.suffix.lower() == ".parquet":
        mixed = [name for name, cells in table.items() if cells.dtype == object]
        table.astype(dict.fromkeys(mixed, "str")).to_parquet(path, index=False)
    elif path.suffix.lower() == ".json":
        path.write_text(_json(table), encoding="utf-8")
    else:
        # Without the byte-order mark, Excel takes the file for Windows-1252.
        tables.as_text(table).to_csv(path, index=False, encoding="utf-8-sig")
    show(options, {"rows": len(table), "export": str(path)}, f"Exported {len(table):,} rows to {path}.")


def show(options: Namespace, result: Any, text: str | None) -> None:
    """Without a text, the result is a table to print as CSV."""
    if options.json:
        print(_json(result))
    elif text is None:
        tables.as_text(result).to_csv(sys.stdout, index=False)
    else:
        print(text)


def _json(result: Any) -> str:
    return json.dumps(result, default=_plain, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.astype(object).where(value.notna() & ~value.isin([np.inf, -np.inf]), None).to_dict("records")
    return value.item() if isinstance(value, np.generic) else getattr(value, "isoformat", value.__str__)()
