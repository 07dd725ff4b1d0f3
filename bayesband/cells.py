"""Rows as a store logs them: a list of plain values under each header, with labels in place of positions."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np

from bayesband.arrays import Rows
from bayesband.errors import DataError, listing
from bayesband.model.columns import Column
from bayesband.model.schema import Schema
from bayesband.storage.settings import label

type Cells = dict[str, list[Any]]


class Codec:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.arms = [label(arm) for arm in schema.arm.levels or ()]
        self._objects = {
            c.field: {label(x): x for x in c.levels or () if not _is_spelled(x)} for c in schema.columns.values()
        }
        """Labels, such as functions, that a column does not know by their text."""
        self._labellers = {column.field: cache(_labeller(column)) for column in schema.columns.values()}

    def encode(self, keys: Iterable[int], rows: Rows, columns: Collection[Column], name: str = "id") -> Cells:
        cells: Cells = {name: list(keys)}
        for column in columns:
            values = column.natural(rows[column.field])
            if column.axes:
                cells.update(
                    zip(column.headers, values.reshape(len(rows), len(column.headers)).T.tolist(), strict=True)
                )
            else:
                cells[column.name] = values.tolist()
            for header in column.headers if column.levels else ():
                cells[header] = list(map(self._labellers[column.field], cells[header]))
        return cells

    def decode(self, cells: Mapping[str, list[Any]], rows: Rows, needed: Iterable[Column] = ()) -> set[str]:
        """Write the cells into `rows`, and return the fields that they filled."""
        filled = set()
        for column in self.schema.columns.values():
            if all(header in cells for header in column.headers):
                rows[column.field] = self._parse(column, cells)
                filled.add(column.field)
        if missing := [column.name for column in needed if column.field not in filled]:
            raise DataError(f"The log has no values for {listing(missing)}.")
        return filled

    def position(self, arm: Any) -> int:
        return self._parse(self.schema.arm, {"arm": [arm]})

    def _parse(self, column: Column, cells: Mapping[str, list[Any]]) -> Any:
        parts = [cells[header] for header in column.headers]
        if own := self._objects[column.field]:
            parts = [[own.get(cell, cell) for cell in part] for part in parts]
        if len(parts[0]) == 1 and not column.axes:
            return column.parse_one(parts[0][0])
        values = np.array(parts, None if column.levels is None else object)
        return column.parse(values.T.reshape(-1, *column.shape), None)


def _is_spelled(level: Any) -> bool:
    return str(label(level)) == str(level)


def _labeller(column: Column) -> Any:
    """A time can lie beyond the declared ones."""
    levels = column.levels or ()
    return lambda place: label(levels[place] if place < len(levels) else column.labels(np.array([place]))[0])
