"""A table's rows, each checked before any task starts. Cells stay text."""

import csv
import re
from collections.abc import Iterator, Sequence

from workyard.model.errors import BadInput, say
from workyard.run.fields import Row
from workyard.run.sources import in_batches
from workyard.run.table.layout import NUMBER, Choices, check_header, find_layout, words_over_numbers
from workyard.run.table.text import Record, TableFile, records, trimmed

_COMPARED_ROWS, _TITLE_ROWS = 20, 5
_WITH_COMMA = {
    "decimal": re.compile(r"[-+]?(?:\d{1,3}(?:[. \xa0\u202f]\d{3})+|\d+),\d+(?:[eE][-+]?\d+)?"),
    "thousands": re.compile(r"[-+]?\d{1,3}(?:,\d{3})+(?:\.\d+)?"),
}
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:[. \xa0\u202f]\d{3})+")
_ERROR = re.compile(r"#(?:N/A|(?:DIV/0|REF|VALUE|NUM|NULL|SPILL)!|NAME\?)")
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[][^,]{0,15}[)\]]|-+")


class Table:
    """`wanted` holds the keys of the names that the templates use, by which the header is found."""

    def __init__(self, path: str, wanted: set[str], choices: Choices) -> None:
        self._text, self._choices = TableFile(path, choices.encoding), choices
        self._name, self._commas = self._text.name, choices.commas
        self._layout = layout = find_layout(self._text, wanted, choices)
        self._count: int | None = None
        self.columns: Sequence[str] = trimmed(layout.header.cells) if layout.header else [""] * layout.width
        self.used: Sequence[int] = range(layout.width)
        """Only these columns' cells are checked and converted."""

    def count(self) -> int:
        if self._count is None:
            check_header(self._text, self._layout, self._choices)
            self._count = self._check()
        return self._count

    def batches(self) -> Iterator[list[Row]]:
        return in_batches(map(self._row, self._records()))

    def _records(self) -> Iterator[Record]:
        layout, comments = self._layout, self._choices.comments
        width, header, above = layout.width, list(self.columns), layout.header.line if layout.header else 0
        lines = (line for line in layout.section.lines(self._text) if line[0] >= above)
        try:
            for record in records(lines, layout.separator, hashes_are_rows=comments == "rows"):
                if record.line == above:
                    continue
                cells = record.cells
                if len(cells) > width and not any(cells[width:]):
                    del cells[width:]
                if cells == header:
                    if width == 1:
                        raise self._not_data(
                            record, "the column's name again", "remove it, or rename the column"
                        )
                elif not record.has_hash:
                    yield record
                elif comments is None and _could_be_row(cells, width):
                    raise BadInput(
                        f"line {record.line} of {self._name} starts with #, and could be a comment or a task",
                        hint="give --comments skip to leave such lines out, or --comments rows to run them",
                    )
        except csv.Error as error:
            raise BadInput(f"{self._name}: {error}", hint='look for a " that is not closed') from None

    def _row(self, record: Record) -> Row:
        line, cells, width = record.line, record.cells, len(self.columns)
        if len(cells) != width:
            expected = f"under {width} column names" if self._layout.header else f"where others have {width}"
            raise BadInput(
                f"line {line} of {self._name} has {len(cells)} cells {expected}",
                hint=f'give each row every cell, and "quote" one that holds {self._layout.separator!r}',
            )
        for column in self.used:
            cell = cells[column]
            if "," in cell or "\0" in cell or cell[:1] == "#" or self._commas == "decimal":
                cells[column] = self._converted(cell, line, column)
        return tuple([cell.encode() for cell in cells])

    def _converted(self, cell: str, line: int, column: int) -> str:
        where = f"line {line} of {self._name} has {cell!r} under {self.columns[column] or column + 1!r}"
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

    def _check(self) -> int:
        """Read every row before any task starts, so that a bad one stops nothing half-way."""
        count, gaps, earlier = 0, list[str](), list[Record]()
        last = None
        for last in self._records():
            row = self._row(last)
            if last.follows_gap and earlier:
                self._check_gap(earlier, last)
            count += 1
            if count <= _COMPARED_ROWS:
                earlier.append(last)
            if len(gaps) < 3 and not all(row[column] for column in self.used):
                gaps.append(str(last.line))
        if last and count > 1:
            hint = "remove it; if it is a task, move it between two others"
            if self._layout.header and _are_units(earlier[0].cells, last.cells):
                raise self._not_data(earlier[0], "a row of units", hint)
            if _TOTAL.fullmatch(next(filter(None, last.cells))):
                raise self._not_data(last, "a row of totals", hint)
        if gaps:
            say(f"{self._name} has empty cells, which become empty arguments (line {', '.join(gaps)})")
        return count

    def _check_gap(self, earlier: list[Record], record: Record) -> None:
        """An empty row between rows that are unlike may be where the table starts or ends."""
        hint = "remove what is no task; if all are, remove the empty row"
        is_lone = _filled(record) == 1
        if not (self._layout.header or is_lone) and _filled(earlier[0]) == 1 and len(earlier) < _TITLE_ROWS:
            raise self._not_data(earlier[0], "a title", hint)
        if all(_filled(row) > 1 for row in earlier) if is_lone else words_over_numbers(record, earlier):
            raise self._not_data(record, "a note or another table", hint)

    def _not_data(self, record: Record, what: str, hint: str) -> BadInput:
        return BadInput(f"line {record.line} of {self._name} looks like {what}, not a task", hint=hint)


def _could_be_row(cells: list[str], width: int) -> bool:
    """Of a line that starts with `#`. A spreadsheet pads a comment with empty cells."""
    return len(cells) == width and (width == 1 or any(cells[1:]) or not cells[0].startswith("# "))


def _filled(record: Record) -> int:
    return sum(map(bool, record.cells))


def _are_units(first: list[str], last: list[str]) -> bool:
    """Whether all that the first row holds is brackets, or words above numbers."""
    return len(first) > 1 and all(
        _UNIT.fullmatch(cell) or (NUMBER.fullmatch(below) and not NUMBER.fullmatch(cell))
        for cell, below in zip(first, last, strict=True)
        if cell
    )
