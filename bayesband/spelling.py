"""Numbers, dates and names as people type them. Whatever could be read in two ways is refused."""

import re
import unicodedata
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import pandas as pd
from dateutil import parser

WORDS = dict.fromkeys(["true", "t", "yes", "y"], "1") | dict.fromkeys(["false", "f", "no", "n"], "0")
_GROUPING = {
    ".": "[, '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]",
    ",": "[. '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]",
}
_DAY_AND_MONTH = re.compile(r"(?<![\d:])(\d\d?)[-./ ]+(\d\d?)[-./ ]+\d{2,4}\b")
_YEAR_FIRST = re.compile(r"\D*\d{4}")


class AmbiguousError(Exception):
    """Its arguments are the cell, and the rest of a sentence about it."""


def fold(name: str) -> str:
    """What is left of a name without the differences that typing makes."""
    words = re.sub(r"^'|[_\x00]", " ", unicodedata.normalize("NFKC", name)).casefold().split()
    return re.sub(r"\.$|(?<=\d)\.0+$", "", " ".join(words))


def numbers(cells: pd.Series, decimal: str | None, point_is_safe: bool, are_counts: bool) -> pd.Series:
    """From text, with NaN for anything else. The decimal mark is the one under which more of the cells read."""
    plain = cells.str.lower().replace(WORDS).str.replace("\N{MINUS SIGN}", "-")
    if decimal is None:
        marked = plain[plain.str.contains("[.,]")]
        point, comma = (marked.str.fullmatch(_number_pattern(mark)).sum() for mark in ".,")
        if are_counts and point == comma > 0 and not marked.str.endswith("000").all():
            point, comma = (1, 0) if marked.str.contains(",").all() else (0, 1)
        if point == comma > 0 and (not point_is_safe or marked.str.contains(",").any()):
            advice = 'Pass --decimal "." or --decimal "," (in Python, bb.File(path, decimal=...))'
            raise AmbiguousError(cells[marked.index[0]], f"could have decimals or thousands. {advice}")
        decimal = "," if comma > point else "."
    digits = plain.str.replace(_GROUPING[decimal], "", regex=True).str.replace(decimal, ".")
    return digits.where(plain.str.fullmatch(_number_pattern(decimal)), "nan").astype(float)


def dates(cells: list[str], dayfirst: bool | None) -> dict[str, Any]:
    """For those that are dates. A day above 12 in any of them shows whether the day or the month comes first."""
    pairs = {
        cell: (int(found[1]), int(found[2]))
        for cell in cells
        if not _YEAR_FIRST.match(cell) and (found := _DAY_AND_MONTH.search(cell))
    }
    orders = {first > 12 for first, second in pairs.values() if max(first, second) > 12}
    doubtful = [cell for cell, (first, second) in pairs.items() if first != second and max(first, second) <= 12]
    if dayfirst is None and doubtful and len(orders) != 1:
        advice = "Pass --dayfirst or --no-dayfirst (in Python, bb.File(path, dayfirst=...))"
        raise AmbiguousError(doubtful[0], f"could have the day or the month first. {advice}")
    dayfirst, read = True in orders if dayfirst is None else dayfirst, {}
    for cell in cells:
        with suppress(ValueError, OverflowError):
            # A cell without a year or a month would take the default's.
            once, again = (
                parser.parse(cell, default=datetime(2000 + i, 1 + i, 1), dayfirst=dayfirst and cell in pairs)
                for i in (0, 4)
            )
            if once == again and not (cell in pairs and pairs[cell][dayfirst] > 12):
                read[cell] = pd.Timestamp(once)
    return read


def is_date(label: Any) -> bool:
    return isinstance(label, date | pd.Period) or type(label).__name__ == "datetime64"


def _number_pattern(decimal: str) -> str:
    point, whole = re.escape(decimal), rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{_GROUPING[decimal]}[0-9]{{3}})+)"
    return rf"[-+]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:e[-+]?[0-9]+)?"
