"""A store's contents as tables. The log describes itself, so this needs no model."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd

from bayesband.errors import StoreError
from bayesband.storage.database import Database, Store
from bayesband.storage.settings import differences

_FORMULA = re.compile(r"^(?=\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")
_OPENING = ("choose", "ask")


def read[Result](store: Store, question: Callable[[Database], Result]) -> Result:
    """Of an existing store, as it stands."""
    with closing(Database(store)) as database:
        if database.is_new():
            raise StoreError(f"There is no store {database.name}.")
        return database.transact(False, lambda: question(database))


def entries(database: Database) -> pd.DataFrame:
    """A row for each row of an entry, or for an entry that has none."""
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    heads, count = [], 0
    for seq, at, kind, data in database.entries(0, database.head()):
        rows = data.get("rows") or {"id": [None]}
        size = len(rows["id"])
        for name, cells in rows.items():
            column = columns[name]
            column += [None] * (count - len(column))
            column += cells
        heads.append((seq, at, kind, data.get("note"), size))
        count += size
    head = pd.DataFrame(heads, columns=["entry", "at", "kind", "note", "size"])
    head = head.assign(at=as_times(head["at"]))
    head = head.loc[head.index.repeat(head.pop("size"))].reset_index(drop=True)
    cells = pd.DataFrame({name: _typed(cells + [None] * (count - len(cells))) for name, cells in columns.items()})
    head = _beside(head, cells)
    return pd.concat([head.iloc[:, :-1], cells, head.iloc[:, -1]], axis=1)


def current(database: Database) -> pd.DataFrame:
    """A row for each id, with its latest values, when it was added, and its `state`."""
    log = entries(database)
    cells = log.iloc[:, 3:-1]
    at, kinds = (log.iloc[:, place].groupby(cells["id"]) for place in (1, 2))
    table = cells.groupby("id").last()
    states = dict.fromkeys(_OPENING, "pending") | {"expire": "expired", "correct": "corrected"}
    last = kinds.last()
    extras = {"state": np.where(last.isin(list(states)), last.map(states), "done"), "at": at.first()}
    return pd.concat([table, _beside(pd.DataFrame(extras, table.index), table)], axis=1).reset_index()


def changes(database: Database) -> list[tuple[str, str]]:
    """The time and the words of each correction, and of each change of setup."""
    found, setup = [], None
    for _, at, kind, data in database.landmarks():
        if kind == "correct":
            values = ", ".join(f"{name} = {cells[0]}" for name, cells in data["rows"].items() if name != "id")
            found.append((at, f"Row {data['rows']['id'][0]} now has {values}. {data['note']}"))
        elif setup:
            added = "added" in data and f"The arm {data['added']['arm']!r} was added."
            found.append((at, added or f"The setup changed: {'; '.join(differences(setup, data))}."))
        setup = data if kind == "setup" else setup
    return [(f"{as_times([at])[0]:%Y-%m-%d %H:%M} UTC", text) for at, text in found]


def with_since(pending: pd.DataFrame, seconds: Any) -> pd.DataFrame:
    """With a last column for when each row began to wait. One of the user's may have the same name."""
    return pd.concat([pending, pd.DataFrame({"since": as_times(seconds)}, pending.index)], axis=1)


def as_times(seconds: Any) -> pd.DatetimeIndex:
    return pd.to_datetime((np.asarray(seconds, float) * 1000).astype(np.int64), unit="ms", utc=True)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """For a CSV file. An apostrophe goes before any text that a spreadsheet would take for a formula."""

    def guarded(cell: Any) -> Any:
        return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell

    columns = [cells if cells.dtype.kind != "O" else cells.map(guarded) for _, cells in table.items()]
    return pd.concat(columns, axis=1).set_axis([guarded(name) for name in table.columns], axis=1)


def _beside(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """The user's data keep their names."""
    return ours.rename(columns=lambda name: f"_{name}" if name in theirs else name)


def _typed(cells: list[Any]) -> pd.Series:
    """Gaps must not turn whole numbers into fractions."""
    kinds = set(map(type, cells)) - {type(None)}
    return pd.Series(cells, dtype="Int64" if kinds <= {int} else float if kinds == {float} else object)
