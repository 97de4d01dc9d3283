"""Where rows of values come from: lists, lines and their products. Rows are read as they are needed."""

import codecs
import itertools
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from workyard.model.errors import BadInput
from workyard.run.fields import Row

LINE_LIMIT = 1 << 20
_CHUNK_BYTES = 1 << 16
_BATCH_ROWS = 1000


class RowSource(Protocol):
    columns: Sequence[str]

    def count(self) -> int | None:
        """The number of rows, all found to be readable; None for a pipe, which can be read only once."""

    def batches(self) -> Iterator[list[Row]]:
        """Each batch is what could be read without waiting, so that a slow pipe's lines start at once."""


def rows_of(source: RowSource) -> Iterator[Row]:
    return itertools.chain.from_iterable(source.batches())


def in_batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while batch := list(itertools.islice(remaining, _BATCH_ROWS)):
        yield batch


def describe(path: str) -> str:
    return "the standard input" if path == "-" else path


class Listed:
    def __init__(self, rows: list[Row], columns: Sequence[str] = ("",)) -> None:
        self.columns = columns
        self._rows = rows

    def count(self) -> int:
        return len(self._rows)

    def batches(self) -> Iterator[list[Row]]:
        return in_batches(self._rows)


class Lines:
    """One value for each line of a file or of "-". With `null`, values end in NUL and are taken exactly.

    With `has_cells`, blanks at the end of a line stay, since they may separate empty cells.
    """

    columns: Sequence[str] = ("",)

    def __init__(self, path: str, null: bool = False, has_cells: bool = False) -> None:
        self._path, self._null, self._has_cells = path, null, has_cells
        self._is_file = stat.S_ISREG(os.stat(0 if path == "-" else path).st_mode)
        self._start = os.lseek(0, 0, os.SEEK_CUR) if self._is_file and path == "-" else 0

    def count(self) -> int | None:
        return sum(map(len, self.batches())) if self._is_file else None

    def batches(self) -> Iterator[list[Row]]:
        for lines in self._lines():
            if self._null:
                yield [(line,) for line in lines]
            elif self._is_file and not self._has_cells:
                yield [(line if line[-1] > 32 else _as_meant(line),) for line in lines if line.strip()]
            else:
                yield [(line,) for line in lines if line.strip()]

    def _lines(self) -> Iterator[list[bytes]]:
        with open(0 if self._path == "-" else self._path, "rb", 0, closefd=self._path != "-") as file:
            if self._is_file:
                file.seek(self._start)
            rest, first = b"", not self._null
            while chunk := file.read(_CHUNK_BYTES):
                chunk, first = chunk.removeprefix(codecs.BOM_UTF8) if first else chunk, False
                *lines, rest = self._split(rest + chunk)
                if len(rest) > LINE_LIMIT:
                    raise BadInput(f"{describe(self._path)} has a line of over {LINE_LIMIT:,} bytes")
                yield lines
            if rest:
                yield [rest]

    def _split(self, text: bytes) -> list[bytes]:
        if self._null:
            return text.split(b"\0")
        if b"\0" in text:
            raise BadInput(
                f"{describe(self._path)} holds NUL bytes, as UTF-16 text and binary files do",
                hint="save it as UTF-8 text, or give -0 if it comes from find -print0",
            )
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")


def _as_meant(line: bytes) -> bytes:
    """Blanks at the end of a saved line are an accident of typing, unless a file has that very name."""
    return line if os.path.lexists(line) else line.rstrip()


class Commands(Lines):
    """One command for each line. Comments are skipped, and a final backslash joins two lines."""

    def batches(self) -> Iterator[list[Row]]:
        begun = b""
        for lines in self._lines():
            batch: list[Row] = []
            for line in lines:
                if begun or not line.lstrip().startswith(b"#"):
                    line, begun = begun + line, b""
                    text = line.strip()
                    if text.endswith(b"\\") and (len(text) - len(text.rstrip(b"\\"))) % 2:
                        begun = self._continued(text)
                    elif text:
                        batch.append((text,))
            yield batch
        if begun.strip():
            yield [(begun.strip(),)]

    def _continued(self, text: bytes) -> bytes:
        if len(text) > LINE_LIMIT:
            raise BadInput(f"{describe(self._path)} has a command of over {LINE_LIMIT:,} bytes")
        return text[:-1]


class Linked:
    """Two sources of the same length, side by side."""

    def __init__(self, left: RowSource, right: RowSource) -> None:
        self.columns: Sequence[str] = [*left.columns, *right.columns]
        self._left, self._right = rereadable(left), rereadable(right)
        self._count, other = self._left.count(), self._right.count()
        if self._count != other:
            raise BadInput(f"lists of {self._count:,} and {other:,} values cannot be linked by +")

    def count(self) -> int | None:
        return self._count

    def batches(self) -> Iterator[list[Row]]:
        pairs = zip(rows_of(self._left), rows_of(self._right), strict=False)
        return in_batches(left + right for left, right in pairs)


class CrossProduct:
    """Every row of `outer` with every row of `inner`, which varies faster."""

    def __init__(self, outer: RowSource, inner: RowSource) -> None:
        self.columns: Sequence[str] = [*outer.columns, *inner.columns]
        self._outer, self._inner = outer, rereadable(inner)

    def count(self) -> int | None:
        outer, inner = self._outer.count(), self._inner.count()
        return None if outer is None or inner is None else outer * inner

    def batches(self) -> Iterator[list[Row]]:
        for batch in self._outer.batches():
            yield from in_batches(left + right for left in batch for right in rows_of(self._inner))


def rereadable(source: RowSource) -> RowSource:
    """A pipe has to be kept in memory, and a short file may as well be."""
    count = source.count()
    return Listed(list(rows_of(source)), source.columns) if count is None or count < 10_000 else source
