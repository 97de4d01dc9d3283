"""A table's file as numbered lines, and those as records of cells."""

import csv
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from workyard.model.errors import BadInput
from workyard.run.sources import LINE_LIMIT, describe

Line = tuple[int, str]

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_GZIP = b"\x1f\x8b"
# What VCF, GFF and BED files say about themselves.
_METADATA = re.compile(r"##|track \w+=|browser (?:position|hide|pack|dense|full|squish) ")


class Record(NamedTuple):
    line: int
    cells: list[str]
    has_hash: bool
    """It starts with `#`, and so may be a comment."""
    follows_gap: bool
    """An empty row comes before it."""


class TableFile:
    def __init__(self, path: str, encoding: str | None) -> None:
        self.name, self._encoding = describe(path), encoding or "utf-8-sig"
        self._file = _seekable(path)
        if (start := self._file.read(4)) in _WORKBOOKS:
            raise BadInput(f"{self.name} is a workbook, not text", hint="save the sheet as CSV")
        if start.startswith(_GZIP):
            raise BadInput(f"{self.name} is compressed", hint=f"zcat {path} | workyard run --table - ...")
        csv.field_size_limit(LINE_LIMIT)

    def lines(self) -> Iterator[Line]:
        self._file.seek(0)
        try:
            with open(self._file.fileno(), encoding=self._encoding, newline="", closefd=False) as text:
                text.seek(0)
                number = 0
                # A GFF file may end with its sequences.
                while (line := text.readline(LINE_LIMIT)) and not line.startswith("##FASTA"):
                    if len(line) == LINE_LIMIT:
                        raise BadInput(f"{self.name} has a line of over {LINE_LIMIT:,} characters")
                    yield (number := number + 1), "\n" if line.startswith("```") else line
        except (UnicodeError, LookupError) as error:
            raise BadInput(
                f"{self.name} cannot be read as {self._encoding.removesuffix('-sig')} text ({error})",
                hint='save it as "CSV UTF-8", or give its --encoding, such as cp1252 or utf-16',
            ) from None


def _seekable(path: str) -> IO[bytes]:
    file = io.FileIO(0 if path == "-" else path, closefd=path != "-")
    if path != "-" and os.path.isfile(path):
        return file
    copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lasts as long as the table
    with file:
        shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


def records(lines: Iterable[Line], separator: str, *, hashes_are_rows: bool = False) -> Iterator[Record]:
    """Each row that is not blank. Raises csv.Error for quotes that are not closed where they should be."""
    remaining, follows_gap = iter(lines), False
    for number, line in remaining:
        has_hash = line[0] == "#" and not hashes_are_rows
        if _METADATA.match(line):
            continue
        if '"' not in line:
            raw = line.split(separator)
        else:
            # A quote in a comment opens nothing.
            raw = _quoted_cells(number, line, iter(()) if has_hash else remaining, separator)
        if any(cells := [cell.strip() for cell in raw]):
            yield Record(number, cells, has_hash, follows_gap)
        follows_gap = not any(cells)


def _quoted_cells(number: int, first: str, rest: Iterator[Line], separator: str) -> list[str]:
    taken = [first]

    def take() -> Iterator[str]:
        yield first
        for _, line in rest:
            taken.append(line)
            yield line

    cells = next(csv.reader(take(), delimiter=separator, skipinitialspace=True))
    if len(taken) > 1 and _swallows_rows(taken, separator, len(cells)):
        raise csv.Error(f"the quoted cell on line {number} swallows the rows below it")
    return cells


def _swallows_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether a record of several lines comes of a stray quote, and not of a cell that holds a line break."""
    try:
        next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    # Files with tabs are seldom quoted, so there a line with the tabs of a whole row is one.
    return separator == "\t" and width > 1 and all(line.count("\t") == width - 1 for line in lines)


def trimmed(cells: list[str]) -> list[str]:
    """Less the empty cells with which a spreadsheet pads a row."""
    return cells[: max(place for place, cell in enumerate(cells, 1) if cell)]
