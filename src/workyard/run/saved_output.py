"""`--results`: each task's output in files of its own, or in one table, laid out as GNU parallel does."""

import csv
import io
import itertools
import json
import os
import re
import shutil
import sys
import zlib
from collections.abc import Iterator, Sequence

from workyard.blobs.store import BlobStore
from workyard.model.result import Result
from workyard.model.spreadsheet import as_text
from workyard.run.fields import MARK, Fields, Row
from workyard.run.joblog import COLUMNS, LogEntry

TABLES = (".csv", ".tsv", ".json")
_NAME_BYTES = 255
_NO_NAMES = {b"": b"+m", b".": b"+_", b"..": b"+__"}


class ResultFiles:
    """A tree with a level for each column's name and each value, unless `name` has placeholders.

    `columns` is empty if rows have any number of them.
    """

    def __init__(self, name: str, fields: Fields, columns: Sequence[str]) -> None:
        self._is_tree = not re.search(MARK, fields.refuse_slot(name, "--results"))
        self._name, self._columns = fields.plain(name), list(map(os.fsencode, columns))

    def add(self, entry: LogEntry, row: Row, result: Result, store: BlobStore) -> None:
        assert result.detail
        path = self._name(row, entry.number)
        if self._is_tree:
            levels = [_level(text) for pair in self._named_values(row) for text in pair]
            path = os.path.join(path, *levels or [b"%d" % entry.number], b"")
        os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
        endings = (b"stdout", b"stderr", b"seq") if path.endswith(b"/") else (b"", b".err", b".seq")
        contents = result.detail.stdout, result.detail.stderr, b"%d" % entry.number
        for ending, data in zip(endings, contents, strict=True):
            with store.open(data) as source, open(path + ending, "wb") as file:
                shutil.copyfileobj(source, file)

    def _named_values(self, row: Row) -> Iterator[tuple[bytes, bytes]]:
        """Those of each row in a group, with numbered columns first and the others by name."""
        width = len(self._columns) or len(row) or 1
        for start in range(0, len(row), width):
            cells = itertools.zip_longest(self._columns, row[start : start + width], fillvalue=b"")
            for name, place, value in sorted(
                (name, place, value) for place, (name, value) in enumerate(cells, 1)
            ):
                yield name or b"%d" % place, value

    def flush(self) -> None:
        """Each file is closed at once."""

    close = flush


def _level(text: bytes) -> bytes:
    """The name of one directory, which no other text gives."""
    name = _NO_NAMES.get(text) or text.replace(b"+", b"++").replace(b"/", b"+z")
    return name if len(name) <= _NAME_BYTES else b"%b-%08x" % (name[: _NAME_BYTES - 9], zlib.crc32(name))


class ResultTable:
    """A row for each task, or in JSON a line. `-.csv` and the like mean the standard output."""

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        stem, self._kind = name.rsplit(".", 1)
        self.is_stdout, self._columns, self._has_header = stem == "-", list(columns), False
        self._file = open(sys.stdout.fileno() if self.is_stdout else name, "wb", closefd=stem != "-")  # noqa: SIM115
        self.flush, self.close = self._file.flush, self._file.close

    def add(self, entry: LogEntry, row: Row, result: Result, store: BlobStore) -> None:
        assert result.detail
        facts = entry._replace(started_at=round(entry.started_at, 3), run_s=round(entry.run_s, 3))
        known = [os.fsdecode(fact) if isinstance(fact, bytes) else fact for fact in facts]
        values = list(map(os.fsdecode, row))
        output = [os.fsdecode(store.read(data)) for data in (result.detail.stdout, result.detail.stderr)]
        if self._kind == "json":
            record = dict(zip((*COLUMNS, "V", "Stdout", "Stderr"), [*known, values, *output], strict=True))
            self._file.write(json.dumps(record).encode() + b"\n")
            return
        text = io.StringIO()
        writer = csv.writer(text, delimiter="," if self._kind == "csv" else "\t", lineterminator="\n")
        if not self._has_header:
            self._columns += [""] * (len(row) - len(self._columns))
            names = [name or f"V{place}" for place, name in enumerate(self._columns, 1)]
            writer.writerow([*COLUMNS, *map(as_text, names), "Stdout", "Stderr"])
            self._has_header = True
        # Rows may differ in length, and the output must stay under its own heading.
        last = len(self._columns) - 1
        cells = [*(values + [""] * last)[:last], " ".join(values[last:])] if self._columns else []
        writer.writerow([*known[:-1], *map(as_text, [os.fsdecode(entry.command), *cells, *output])])
        self._file.write(os.fsencode(text.getvalue()))
