"""Sources that are made of others: split into columns, linked, shuffled or gathered into groups."""

import itertools
import os
import random
import re
import string
from collections.abc import Callable, Iterator, Sequence

from workyard.model.errors import BadInput
from workyard.run.fields import Row
from workyard.run.sources import RowSource, in_batches, rereadable, rows_of

LONGEST_COMMAND = 128 * 1024 - 1
"""What Linux takes as one argument, such as the text after `bash -c`."""
_LETTERS_ALIKE = bytes.maketrans((string.ascii_letters + string.digits).encode(), b"0" * 62)
"""Values that differ only in their letters and digits take the same room in a command."""
_SHAPES_KEPT = 10_000


class Columns:
    """Each value of the source, split at a regular expression. Rows may differ in length."""

    def __init__(self, source: RowSource, separator: str, trim: bool) -> None:
        self.columns, self.count, self._source, self._trim = source.columns, source.count, source, trim
        try:
            self._separator = re.compile(os.fsencode(separator))
        except re.error as error:
            raise BadInput(f"--colsep {separator!r} is not a regular expression: {error}") from None
        if self._separator.match(b""):
            hint = r"it is a regular expression, so write '\|' for a bar"
            raise BadInput(f"--colsep {separator!r} would split between any two letters", hint)

    def batches(self) -> Iterator[list[Row]]:
        split, step = self._separator.split, self._separator.groups + 1
        clean = bytes.strip if self._trim else bytes
        for batch in self._source.batches():
            yield [tuple(map(clean, split(row[0])[::step])) for row in batch]


class Headed:
    """The source's first row names its columns, and every other row is given a cell for each."""

    def __init__(self, source: RowSource) -> None:
        self._source, self._count = source, source.count()
        self._rest = filter(None, source.batches())
        first: list[Row] = next(self._rest, [(b"",)])
        self._begun = first[1:]
        self.columns: Sequence[str] = list(map(os.fsdecode, first[0]))

    def count(self) -> int | None:
        return self._count and self._count - 1

    def batches(self) -> Iterator[list[Row]]:
        width, begun, rest = len(self.columns), self._begun, self._rest
        if self._count:
            rest = filter(None, self._source.batches())
            begun = next(rest)[1:]
        for batch in itertools.chain([begun], rest):
            if long := next((row for row in batch if any(row[width:])), None):
                shown = ", ".join(repr(os.fsdecode(cell)) for cell in long)
                hint = "give a --colsep that no value holds, or use --table, which reads quotes"
                raise BadInput(f"a row has {len(long)} cells under {width} column names: {shown}", hint)
            yield [row[:width] + (b"",) * (width - len(row)) for row in batch]


class Recycled:
    """Sources side by side, where one that runs out starts again. An empty one gives empty values."""

    def __init__(self, sources: Sequence[RowSource]) -> None:
        self.columns: Sequence[str] = [name for source in sources for name in source.columns]
        self._sources = list(map(rereadable, sources))
        self._counts = [source.count() or 0 for source in self._sources]

    def count(self) -> int:
        return max(self._counts)

    def batches(self) -> Iterator[list[Row]]:
        def endless(source: RowSource, count: int) -> Iterator[Row]:
            while True:
                yield from rows_of(source) if count else [(b"",) * len(source.columns)]

        sides = zip(*map(endless, self._sources, self._counts), strict=False)
        return in_batches(sum(rows, ()) for rows in itertools.islice(sides, self.count()))


class Shuffled:
    """The order depends only on `seed`."""

    def __init__(self, source: RowSource) -> None:
        self.columns, self._rows = source.columns, list(rows_of(source))
        self.seed = os.urandom(16).hex()

    def count(self) -> int:
        return len(self._rows)

    def batches(self) -> Iterator[list[Row]]:
        rows = self._rows.copy()
        random.Random(self.seed).shuffle(rows)
        return in_batches(rows)


class Grouped:
    """Several rows joined into one: `most` of them, or with None as many as a command can hold.

    The rows that are left at the end are shared among `shares` groups. `render` gives a row's command,
    if its length is to limit a group.
    """

    def __init__(
        self, source: RowSource, most: int | None, shares: int, render: Callable[[Row, int], bytes] | None
    ) -> None:
        self.columns = source.columns
        self._source, self._most, self._shares, self._render = source, most, shares, render
        self._known: dict[bytes, tuple[int, int]] = {}

    def count(self) -> int | None:
        return self._source.count() and sum(map(len, self.batches()))

    def batches(self) -> Iterator[list[Row]]:
        group: list[Row] = []
        number, length = 1, 0
        for batch in self._source.batches():
            full = []
            for row in batch:
                fixed, own = self._lengths(row, number)
                if group and (len(group) == self._most or fixed + length + own > LONGEST_COMMAND):
                    full.append(self._joined(group))
                    group, number, length = [], number + 1, 0
                group.append(row)
                length += own
                # A full group that may be the last waits, since it would then be shared.
                if self._most == 0 or (len(group) == self._most and self._shares == 1):
                    full.append(self._joined(group))
                    group, number, length = [], number + 1, 0
            yield full
        if group:
            size = -(-len(group) // self._shares)
            yield [self._joined(group[at : at + size]) for at in range(0, len(group), size)]

    def _lengths(self, row: Row, number: int) -> tuple[int, int]:
        """That of a command without the row, and what the row adds to it."""
        if not self._render:
            return 0, 0
        if not (known := self._known.get(shape := b"\0".join(row).translate(_LETTERS_ALIKE))):
            if len(self._known) > _SHAPES_KEPT:
                self._known.clear()
            once, twice = len(self._render(row, number)), len(self._render(row + row, number))
            known = self._known[shape] = 2 * once - twice, twice - once
        return known

    def _joined(self, group: list[Row]) -> Row:
        return () if self._most == 0 else tuple(itertools.chain.from_iterable(group))
