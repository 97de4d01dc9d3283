"""Rows of a CSV or TSV table, as spreadsheets save them. Cells stay text; what is ambiguous is refused."""

import contextlib
import csv
import io
import itertools
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Literal

from workyard.model.errors import BadInput, say
from workyard.runner.fields import Row, column_key
from workyard.runner.sources import LINE_LIMIT, describe, in_batches

Commas = Literal["decimal", "thousands", "text"]

_SEPARATORS = ",\t;|"
_SAMPLE_LINES = 200
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_NUMBER = re.compile(r"[-+]?(?:\d[\d.,]*|\.\d+)(?:[eE][-+]?\d+)?")
_WITH_COMMA = {
    "decimal": re.compile(r"[-+]?(?:\d{1,3}(?:[. \xa0\u202f]\d{3})+|\d+),\d+(?:[eE][-+]?\d+)?"),
    "thousands": re.compile(r"[-+]?\d{1,3}(?:,\d{3})+(?:\.\d+)?"),
}
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:[. \xa0\u202f]\d{3})+")
_ERROR = re.compile(r"#(?:N/A|(?:DIV/0|REF|VALUE|NUM|NULL|SPILL)!|NAME\?)")
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[][^,]{0,15}[)\]]|-+")


class Table:
    """`wanted` holds the keys of the names that the templates use, and picks the header among title rows."""

    def __init__(self, path: str, wanted: set[str], encoding: str | None, commas: Commas | None) -> None:
        self._name, self._encoding, self._commas = describe(path), encoding or "utf-8-sig", commas
        self._file = _seekable(path)
        self._count: int | None = None
        if self._file.read(4) in _WORKBOOKS:
            raise BadInput(f"{self._name} is a workbook, not text", hint="save the sheet as CSV")
        csv.field_size_limit(LINE_LIMIT)
        sample = list(itertools.islice(self._lines(), _SAMPLE_LINES))
        _, self._separator, self._header_line, header = max(
            (_best_header(sample, separator, wanted) for separator in _SEPARATORS), key=lambda best: best[0]
        )
        if not header:
            raise BadInput(f"{self._name} is empty", hint="its first row should name the columns")
        if not wanted & set(map(column_key, header)) and all(map(_NUMBER.fullmatch, filter(None, header))):
            raise BadInput(
                f"line {self._header_line} of {self._name} should name the columns, but has numbers"
            )
        self.columns: Sequence[str] = header
        self.used: Sequence[int] = range(len(header))
        """Only these columns' cells are checked and converted."""

    def count(self) -> int:
        if self._count is None:
            self._count = self._check(self._cells())
        return self._count

    def batches(self) -> Iterator[list[Row]]:
        return in_batches(self._row(line, cells) for line, cells in self._cells())

    def _lines(self) -> Iterator[str]:
        self._file.seek(0)
        try:
            with open(self._file.fileno(), encoding=self._encoding, newline="", closefd=False) as text:
                text.seek(0)
                while line := text.readline(LINE_LIMIT):
                    if len(line) == LINE_LIMIT:
                        raise BadInput(f"{self._name} has a line of over {LINE_LIMIT:,} characters")
                    yield "\n" if line.startswith("```") else line
        except (UnicodeError, LookupError) as error:
            raise BadInput(
                f"{self._name} cannot be read as {self._encoding.removesuffix('-sig')} text ({error})",
                hint='save it as "CSV UTF-8", or give its --encoding, such as cp1252 or utf-16',
            ) from None

    def _cells(self) -> Iterator[tuple[int, list[str]]]:
        width, header = len(self.columns), list(self.columns)
        try:
            for line, cells in _records(self._lines(), self._separator):
                if line > self._header_line and cells[:width] != header:
                    yield line, cells if any(cells[width:]) else cells[:width]
        except csv.Error as error:
            raise BadInput(f"{self._name}: {error}", hint='look for a " that is not closed') from None

    def _row(self, line: int, cells: list[str]) -> Row:
        if len(cells) != len(self.columns):
            raise BadInput(
                f"line {line} of {self._name} has {len(cells)} cells under {len(self.columns)} column names",
                hint=f'give each row every cell, and put "quotes" around one that holds {self._separator!r}',
            )
        for column in self.used:
            cell = cells[column]
            if "," in cell or "\0" in cell or cell[:1] == "#" or self._commas == "decimal":
                cells[column] = self._converted(cell, line, column)
        return tuple([cell.encode() for cell in cells])

    def _converted(self, cell: str, line: int, column: int) -> str:
        where = f"line {line} of {self._name} has {cell!r} under {self.columns[column]!r}"
        if _ERROR.fullmatch(cell) or "\0" in cell:
            raise BadInput(f"{where}, which is not a value", hint="correct the cell, or remove the row")
        if self._commas is None and any(form.fullmatch(cell) for form in _WITH_COMMA.values()):
            raise BadInput(
                f"{where}, where the comma could mean several things",
                hint="give --commas decimal (1,5 is 1.5), thousands (1,500 is 1500) or text (left as it is)",
            )
        if self._commas == "thousands" and _WITH_COMMA["thousands"].fullmatch(cell):
            return cell.replace(",", "")
        if self._commas == "decimal" and (_WITH_COMMA["decimal"].fullmatch(cell) or _GROUPED.fullmatch(cell)):
            return re.sub(r"[.\s]", "", cell).replace(",", ".")
        return cell

    def _check(self, rows: Iterable[tuple[int, list[str]]]) -> int:
        """Read every row before any task starts, so that a bad one stops nothing half-way."""
        count, gaps = 0, list[str]()
        first = last = None
        for last in rows:
            row = self._row(*last)
            first, count = first or last, count + 1
            if len(gaps) < 3 and not all(row[column] for column in self.used):
                gaps.append(str(last[0]))
        if first and last and count > 1:
            if _are_units(first[1], last[1]):
                raise self._not_data(first[0], "units")
            if _TOTAL.fullmatch(next(filter(None, last[1]))):
                raise self._not_data(last[0], "totals")
        if gaps:
            say(f"{self._name} has empty cells, which become empty arguments (line {', '.join(gaps)})")
        return count

    def _not_data(self, line: int, what: str) -> BadInput:
        return BadInput(
            f"line {line} of {self._name} looks like a row of {what}, not a task",
            hint="remove it; if it is a task, move it between two others",
        )


def _seekable(path: str) -> IO[bytes]:
    file = io.FileIO(0 if path == "-" else path, closefd=path != "-")
    if path != "-" and os.path.isfile(path):
        return file
    copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lasts as long as the table
    with file:
        shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line and cells of each row that is not blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if reader.line_num > start and raw[-1].endswith(("\n", "\r")) and separator in raw[-1]:
            raise csv.Error(f"the quoted cell on line {start} swallows the rows below it")
        if any(cells):
            yield start, cells
        start = reader.line_num + 1


def _are_units(first: list[str], last: list[str]) -> bool:
    """Whether all that the first row holds is brackets, or words above numbers."""
    return len(first) > 1 and all(
        _UNIT.fullmatch(cell) or (_NUMBER.fullmatch(below) and not _NUMBER.fullmatch(cell))
        for cell, below in zip(first, last, strict=True)
        if cell
    )


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(place for place, cell in enumerate(cells, 1) if cell)]


def _best_header(
    sample: list[str], separator: str, wanted: set[str]
) -> tuple[tuple[int, int, int], str, int, list[str]]:
    """How well the separator fits, and the first row that names the most wanted columns or is full."""
    rows: list[tuple[int, list[str]]] = []
    with contextlib.suppress(csv.Error):
        rows.extend((line, _trimmed(cells)) for line, cells in _records(sample, separator))
    if not rows:
        return (0, 0, 0), separator, 0, []
    widths = Counter(len(cells) for _, cells in rows)
    usual = max(widths, key=lambda width: (widths[width], width))

    def merit(cells: list[str]) -> tuple[int, bool]:
        # A data frame's index has no name.
        return len(wanted & set(map(column_key, cells))), len(cells) >= usual and all(cells[1:usual])

    line, header = max(rows, key=lambda row: merit(row[1]))
    fitting = sum(len(cells) == len(header) for _, cells in rows) if len(header) > 1 else 0
    return (merit(header)[0], fitting, len(header)), separator, line, header
