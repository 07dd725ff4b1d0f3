"""Reads a CSV, Excel or Parquet file as people save them."""

import csv
import io
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from itertools import zip_longest
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesband import spelling
from bayesband.errors import DataError, listing
from bayesband.spelling import fold

type Layout = dict[str, Any]
"""What each column holds, by name: `float`, `int`, labels (`str`), one of some labels, or any (`object`)."""

MOST_BYTES, MOST_CELLS = 10**9, 10**8
_EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_SEARCHED = 100
"""The lines among which the header must be."""
_TOTALS = ("total", "grand total", "subtotal", "sum", "average", "mean")
_TOTAL = r"total|totaal|gesamt|^(?:sum|summe|somme|suma|all|overall|both)\b"
_ABSENT = ("", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null")


@dataclass(frozen=True)
class File:
    """A file with options for reading it. Wherever a table is taken, so is this, or just a path.

    Parameters
    ----------
    columns
        The file's header for each name that it spells otherwise, as in {"reward": "Clicks"}.
    sheet
        A workbook's sheet, where more than one has the columns.
    decimal, dayfirst
        The decimal mark, and the order in dates such as 01/02/2027, where the file does not show them.
    encoding
        Of a text file.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    columns: Mapping[str, str] = field(default_factory=dict)
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    dayfirst: bool | None = None
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}.')


def name_of(table: Any) -> str | None:
    """If it is a file."""
    if isinstance(table, File):
        return Path(table.path).name + (f", sheet {table.sheet}" if table.sheet else "")
    return Path(table).name if isinstance(table, str | os.PathLike) else None


class Sheet:
    """A file's cells, below the line that has most of the `names`. Rows are known by line number."""

    def __init__(self, file: File | str | os.PathLike[str], names: Collection[str]) -> None:
        self._file = file = file if isinstance(file, File) else File(file)
        self._path, self._separator = Path(file.path).expanduser(), ""
        self._wanted = [file.columns.get(name, name) for name in names]
        if not self._path.is_file():
            raise DataError(f"There is no file {file.path}.")
        self._check_size(self._path.stat().st_size, MOST_BYTES, "bytes")
        suffix = self._path.suffix.lower()
        if suffix in (".db", ".sqlite", ".json", ".gz", ".zip"):
            advice = " `bayesband export` saves a store as one." * (suffix in (".db", ".sqlite"))
            raise DataError(f"{self._path} is not a CSV, Excel or Parquet file.{advice}")
        read = self._read_excel if suffix in _EXCEL else self._read_parquet if suffix in _PARQUET else self._read_csv
        self._headers, cells = read()
        cells = cells.set_axis(range(cells.shape[1]), axis=1).apply(_stripped) if len(cells) else cells
        filled = cells.notna() & (cells != "")
        if (beyond := filled.iloc[:, len(self._headers) :].any(axis=1)).any():
            raise DataError(f"{self._path}, line {beyond.idxmax()}: there are more cells than the header has names.")
        self._cells = cells[filled.any(axis=1)].reindex(columns=range(len(self._headers)), fill_value="")
        if self._cells.empty:
            raise DataError(f"{self._path} has no rows below its header.")

    def table(self, layout: Layout) -> pd.DataFrame:
        """The layout's columns under its names, where the file has them, and then the others as they are."""
        if unknown := [name for name in self._file.columns if name not in layout]:
            raise DataError(f"There is no use for a column {listing(unknown)}, only for {listing(layout)}.")
        columns, used = {}, {self._file.columns.get(name, name) for name in layout} & set(self._file.columns.values())
        for name, kind in layout.items():
            if name in self._file.columns or (self._places(name) and fold(name) not in map(fold, used)):
                cells = self.cells(name)
                if kind is object:
                    kind = float if self._numbers(cells).dtype == float else str
                columns[name] = self._numbers(cells, kind is int) if kind in (float, int) else self._labels(cells, kind)
        taken = {fold(str(header)) for header in (*columns, *used)}
        others = {header: self._cells[i] for i, header in enumerate(self._headers) if fold(header) not in taken}
        self._refuse_totals([cells for cells in columns.values() if cells.dtype == float])
        return pd.DataFrame(columns | others, self._cells.index)

    def cells(self, name: str) -> pd.Series:
        header = self._file.columns.get(name, name)
        if len(found := self._places(header)) != 1:
            problem = "more than one column" if found else "no column"
            raise DataError(f'{self._path} has {problem} "{header}". Its columns: {", ".join(self._headers)}.')
        return self._cells[found[0]].rename(header)

    def _refuse_totals(self, numbers: list[pd.Series]) -> None:
        """A row that is called a total, and whose largest number is the sum of the rows above it, or of all others."""
        named = pd.Series(False, self._cells.index)
        for _, cells in self._cells.items() if numbers else ():
            if cells.dtype.kind == "O":
                named |= cells.astype("str").str.contains(_TOTAL, case=False)
        values = max(numbers, key=lambda cells: cells[named].max()).fillna(0) if named.any() else named
        for line in values.index[named & (values > 1)][:100]:
            sums = values[~named].loc[:line][::-1].cumsum()[1:]
            if np.isclose([*sums, values[~named].sum()], values[line]).any():
                raise DataError(f"{self._path}, line {line}: this is a total. Remove it.")

    def _places(self, header: str) -> list[int]:
        exact = [i for i, name in enumerate(self._headers) if name == header]
        return exact or [i for i, name in enumerate(self._headers) if fold(name) == fold(header)]

    def _labels(self, cells: pd.Series, known: Sequence[Any] | type) -> pd.Series:
        """Letter case matters only where it tells `known` labels apart."""
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        texts = ["" if pd.isna(cell) is True else str(cell) for cell in distinct]
        known = self._own_labels(cells, codes, texts) if isinstance(known, type) else known
        exact = {str(label): label for label in known}
        folded = pd.Series(list(exact.values()), [fold(text) for text in exact], object)
        spellings = folded[~folded.index.duplicated(keep=False)].to_dict() | exact
        if known and spelling.is_date(known[0]):
            with self._naming(cells):
                spellings = spelling.dates(texts, self._file.dayfirst) | spellings

        def label(text: str) -> Any:
            if text in spellings or fold(text) in spellings:
                return spellings.get(text, spellings.get(fold(text)))
            number = pd.to_numeric(text.replace(",", ".") if self._separator == ";" else text, errors="coerce")
            return text if pd.isna(number) or isinstance(next(iter(known), ""), str) else number

        return pd.Series(np.fromiter(map(label, texts), object)[codes], cells.index, object, cells.name)

    def _own_labels(self, cells: pd.Series, codes: Any, texts: list[str]) -> list[str]:
        """The commonest spelling of each."""
        counts = pd.Series(np.bincount(codes), texts).sort_values(ascending=False, kind="stable")
        folded = counts.index.map(fold)
        for code, text in enumerate(texts):
            if not text:
                raise DataError(f'Row {cells.index[codes == code][0]}, column "{cells.name}": the value is missing.')
            if fold(text).removesuffix(":").removesuffix("s") in _TOTALS and counts[folded == fold(text)].sum() == 1:
                raise DataError(f"{self._path}, line {cells.index[codes == code][0]}: this is a total. Remove it.")
        return counts.index[~folded.duplicated()].tolist()

    def _numbers(self, cells: pd.Series, are_counts: bool = False) -> pd.Series:
        """An empty cell is NaN. Anything else that is no number stays as it is, to be refused by name."""
        if cells.dtype.kind in "biuf":
            return cells.astype(float)
        codes, distinct = pd.factorize(cells.where(cells.notna(), ""))
        given = pd.Series(distinct)
        is_text = given.map(lambda cell: isinstance(cell, str)) if given.dtype != "str" else given.notna()
        numbers = given[~is_text].map(lambda cell: float(cell) if isinstance(cell, Real) else np.nan).astype(float)
        with self._naming(cells):
            read = spelling.numbers(
                given[is_text].astype("str"), self._file.decimal, self._separator != ";", are_counts
            )
        numbers = pd.concat([numbers, read]).sort_index()
        if (unread := numbers.isna() & ~given.isin(_ABSENT)).any():
            numbers = numbers.astype(object).mask(unread, given)
        return numbers.take(codes).set_axis(cells.index).rename(cells.name)

    @contextmanager
    def _naming(self, cells: pd.Series) -> Iterator[None]:
        try:
            yield
        except spelling.AmbiguousError as error:
            cell, rest = error.args
            place = f'{self._path}, line {(cells == cell).idxmax()}, column "{cells.name}"'
            raise DataError(f"{place}: {cell} {rest}.") from None

    def _read_csv(self) -> tuple[list[str], pd.DataFrame]:
        try:
            text = self._path.read_text(encoding=self._file.encoding)
        except UnicodeDecodeError, LookupError:
            encoding = self._file.encoding.removesuffix("-sig").upper()
            raise DataError(
                f'{self._path} is not {encoding} text. Save it as "CSV UTF-8", or give its encoding.'
            ) from None
        lines = [line[: 10**5] for line in text.split("\n", _SEARCHED)[:_SEARCHED]]
        tops = {
            mark: [next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for line in lines]
            for mark in ",;\t|"
        }
        self._separator, skipped = self._find_header(tops)
        self._check_size(text.count(self._separator), MOST_CELLS, "cells")
        stream = io.StringIO(text.split("\n", skipped)[-1])
        reader = csv.reader(stream, delimiter=self._separator, skipinitialspace=True, strict=True)
        try:
            records = dict((skipped + reader.line_num, cells) for cells in reader)  # noqa: C402
        except csv.Error as error:
            raise DataError(f"{self._path}, line {skipped + reader.line_num}: {error}.") from None
        headers = [name.strip() for name in records.pop(min(records))]
        columns = dict(enumerate(zip_longest(*records.values(), fillvalue="")))
        return headers, pd.DataFrame(columns, list(records), dtype="str")

    def _read_excel(self) -> tuple[list[str], pd.DataFrame]:
        if zipfile.is_zipfile(self._path):
            with zipfile.ZipFile(self._path) as archive:
                self._check_size(sum(part.file_size for part in archive.infolist()), MOST_BYTES, "bytes unpacked")
        with self._as_kind("an Excel workbook"):
            options = {"header": None, "dtype": object, "na_filter": False, "engine": "calamine"}
            sheets = pd.read_excel(self._path, None, **options)
        if (wanted := self._file.sheet) is not None and wanted not in sheets:
            raise DataError(f"{self._path} has no sheet {wanted!r}. It has {listing(sheets)}.")
        tops = {name: sheets[name][:_SEARCHED].to_numpy().tolist() for name in ([wanted] if wanted else sheets)}
        name, skipped = self._find_header(tops)
        most = self._matches(tops[name][skipped])
        if len(rivals := [name for name, top in tops.items() if most in map(self._matches, top)]) > 1:
            raise DataError(f"{self._path} has the columns on the sheets {listing(rivals)}. Name one as the sheet.")
        cells = sheets[name].set_axis(sheets[name].index + 1)
        return [str(header).strip() for header in cells.iloc[skipped]], cells[skipped + 1 :]

    def _read_parquet(self) -> tuple[list[str], pd.DataFrame]:
        from pyarrow import parquet

        with self._as_kind("a Parquet file"):
            facts = parquet.read_metadata(self._path)
        self._check_size(facts.num_rows * facts.num_columns, MOST_CELLS, "cells")
        with self._as_kind("a Parquet file"):
            cells = parquet.read_table(self._path).to_pandas(ignore_metadata=True)
        return [str(header).strip() for header in cells], cells.set_axis(cells.index + 1)

    def _find_header(self, tops: Mapping[str, list[list[Any]]]) -> tuple[str, int]:
        """Among several ways to see the first lines, the first line with the most of the wanted names."""
        places = [(way, number) for number in range(_SEARCHED) for way, top in tops.items() if number < len(top)]
        way, number = max(places, key=lambda place: self._matches(tops[place[0]][place[1]]), default=("", 0))
        if not places or not self._matches(tops[way][number]):
            first = next((" ".join(map(str, cells)) for cells in tops.get(way, ()) if any(cells)), "")[:80]
            wanted = next(iter(self._wanted), "")
            raise DataError(f'{self._path} has no header with the column "{wanted}". It starts: {first}')
        return way, number

    def _matches(self, cells: list[Any]) -> int:
        return len({fold(str(cell)) for cell in cells} & set(map(fold, self._wanted)))

    def _check_size(self, size: int, most: int, unit: str) -> None:
        if size > most:
            raise DataError(f"{self._path} has {size:,} {unit}, over the limit of {most:,}. Pass it in parts.")

    @contextmanager
    def _as_kind(self, kind: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise DataError(f"{self._path} cannot be read as {kind}: {error}") from error


def _stripped(cells: pd.Series) -> pd.Series:
    if cells.dtype == "str":
        return cells.str.strip()
    if cells.dtype == "category" or cells.dtype == object:
        return pd.Series([cell.strip() if isinstance(cell, str) else cell for cell in cells], cells.index, object)
    return cells
