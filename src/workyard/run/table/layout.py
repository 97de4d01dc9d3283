"""Find where a table lies in its file: its section, its separator and its header.

A wrong guess would drop a row or invent one, so each is taken only on evidence. The best is a row that
holds the names that the command uses. In

    [Header]
    Date,2024-05-01
    [Data]
    sample,well
    S1,A1

`{sample}` settles all three. `{1}` settles none, and the user is asked for `--section` and `--header-line`.
"""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from workyard.model.errors import BadInput
from workyard.run.fields import column_key
from workyard.run.table.text import Line, Record, TableFile, records, trimmed

NUMBER = re.compile(r"[-+]?(?:\d[\d.,]*|\.\d+)(?:[eE][-+]?\d+)?")
_SEPARATORS = ",\t;|"
_SAMPLE_ROWS = 200
_MOST_SECTIONS = 200
_HEADING = re.compile(r'"?\[([^][]+)\]"?(?:[\s,;|]|"")*')


@dataclass
class Choices:
    """What the user has said of a table. Each is named as its flag."""

    encoding: str | None = None
    commas: Literal["decimal", "thousands", "text"] | None = None
    comments: Literal["skip", "rows"] | None = None
    separator: str | None = None
    section: str | None = None
    no_header: bool = False
    header_line: int | None = None


class Section(NamedTuple):
    name: str
    """Empty for what comes before any heading."""
    after: int
    until: int | None
    """Its lines are those after the one number, up to and including the other."""

    def lines(self, text: TableFile) -> Iterator[Line]:
        return itertools.islice(text.lines(), self.after, self.until)


@dataclass
class Layout:
    section: Section
    separator: str
    sample: list[Record]
    header: Record | None
    width: int
    named: int
    """How many of the command's names the header has."""

    @property
    def fit(self) -> tuple[int, int]:
        """How well the separator suits the text."""
        widths = (len(trimmed(row.cells)) <= self.width <= len(row.cells) for row in self.sample)
        return self.named, sum(widths) if self.width > 1 else 0


def find_layout(text: TableFile, wanted: set[str], choices: Choices) -> Layout:
    """`wanted` holds the keys of the names that the command uses."""
    sections, line = _sections(text), choices.header_line
    if choices.section is not None:
        sections = [_named(text, sections, choices.section)]
    elif line:
        sections = [section for section in sections if section.after < line][-1:]
    layouts = [layout for section in sections if (layout := _lay_out(text, section, wanted, choices))]
    if not layouts:
        where = f"the section [{sections[0].name}] of " if choices.section else ""
        raise BadInput(f"{where}{text.name} is empty")
    if line and (not (header := layouts[0].header) or header.line != line):
        raise BadInput(f"line {line} of {text.name} is no row", hint="correct --header-line")
    most = max(layout.named for layout in layouts)
    first = next((place for place, layout in enumerate(layouts) if layout.named == most > 0), None)
    # A later section that has none of the names, and is as wide, may be more rows of the same table.
    if len(layouts) > 1 and (
        first is None
        or any(
            one.named == most if one.named else one.width == layouts[first].width
            for one in layouts[first + 1 :]
        )
    ):
        raise BadInput(
            f"{text.name} has several sections, and more than one could be the table: {_list(sections)}",
            hint=f"choose one, as with --section {layouts[-1 if first is None else first].section.name!r}",
        )
    return layouts[first or 0]


def _sections(text: TableFile) -> list[Section]:
    headings, is_list = [("", 0)], True
    for number, line in text.lines():
        if line[0] in '["' and (found := _HEADING.fullmatch(line)):
            headings.append((found[1].strip(), number))
        elif is_list:
            is_list = not any(separator in line for separator in _SEPARATORS)
    # In a list of single values, one in brackets is a value too.
    if is_list and len(headings) > 1 and headings[1][1] > 1:
        del headings[1:]
    if len(headings) > _MOST_SECTIONS:
        raise BadInput(f"{text.name} has more than {_MOST_SECTIONS} sections", hint="split it")
    ends = [*(number - 1 for _, number in headings[1:]), None]
    return [Section(name, after, until) for (name, after), until in zip(headings, ends, strict=True)]


def _list(sections: Sequence[Section]) -> str:
    return ", ".join(f"[{section.name}]" for section in sections if section.name) or "none"


def _named(text: TableFile, sections: list[Section], name: str) -> Section:
    found = [section for section in sections if column_key(section.name) == column_key(name.strip("[]"))]
    if len(found) > 1:
        lines = " and ".join(str(section.after) for section in found)
        raise BadInput(f"{text.name} has a section {name!r} on lines {lines}", hint="rename one of them")
    if not found:
        raise BadInput(
            f"{text.name} has no section {name!r}; it has {_list(sections)}", hint="correct --section"
        )
    return found[0]


def _lay_out(text: TableFile, section: Section, wanted: set[str], choices: Choices) -> Layout | None:
    """With the separator that fits best. None if the section is empty."""
    tried = (_with_separator(text, section, one, wanted, choices) for one in choices.separator or _SEPARATORS)
    if not (layouts := [layout for layout in tried if layout]):
        return None
    best_fit = max(layout.fit for layout in layouts)
    best = [layout for layout in layouts if layout.fit == best_fit]
    if len(best) == 1 or not best_fit[1]:
        return best[0]
    # Cells between tabs often hold lists, but a tab after a comma is only padding.
    for layout in best:
        if layout.separator == "\t" and not layout.sample[-1].cells[0].endswith(tuple(_SEPARATORS)):
            return layout
    if len(best := [layout for layout in best if layout.separator != "\t"]) > 1:
        raise BadInput(
            f"the cells of {text.name} could be separated by {best[0].separator!r} or {best[1].separator!r}",
            hint=f"say which, as with --separator {best[1].separator!r}",
        )
    return best[0]


def _with_separator(
    text: TableFile, section: Section, separator: str, wanted: set[str], choices: Choices
) -> Layout | None:
    sample: list[Record] = []
    plain: list[Record] = []
    with contextlib.suppress(csv.Error):
        for row in records(section.lines(text), separator, hashes_are_rows=choices.comments == "rows"):
            if row.line >= (choices.header_line or 0):
                sample.append(row)
                plain += [] if row.has_hash else [row]
            if len(plain) == _SAMPLE_ROWS:
                break
    if not sample:
        return None
    widths = Counter(len(trimmed(row.cells)) for row in plain or sample)
    if choices.no_header:
        return Layout(section, separator, plain or sample, None, max(widths), 0)
    usual = max(widths, key=lambda width: (widths[width], width))

    def merit(row: Record) -> tuple[int, bool, bool]:
        cells = trimmed(row.cells)
        # {2} is a column's number, and names none.
        keys = {column_key(cell) for cell in cells if not (cell.isdecimal() and int(cell) <= len(cells))}
        # A data frame's index has no name.
        return len(wanted & keys), len(cells) >= usual and all(cells[1:usual]), not row.has_hash

    header = sample[0] if choices.header_line else max(sample, key=merit)
    named = merit(header)[0]
    if not (named or choices.header_line) and plain and (start := sample.index(plain[0])):
        last_comment = sample[start - 1]
        if len(trimmed(last_comment.cells)) == usual and words_over_numbers(last_comment, plain):
            header = last_comment
    return Layout(section, separator, sample, header, len(trimmed(header.cells)), named)


def words_over_numbers(top: Record, rows: Sequence[Record]) -> set[str]:
    """What `top` has in the columns where the rows have only numbers; nothing if any of that is no word."""
    found = set()
    for place, cell in enumerate(top.cells):
        column = [row.cells[place] for row in rows if place < len(row.cells) and row.cells[place]]
        if column and all(map(NUMBER.fullmatch, column)) and (cell or place):
            if not cell or NUMBER.fullmatch(cell):
                return set()
            found.add(cell)
    return found


def check_header(text: TableFile, layout: Layout, choices: Choices) -> None:
    """Refuse a header that may be a task, or have tasks above it."""
    header, sample = layout.header, layout.sample
    if header is None or choices.header_line:
        return
    place = sample.index(header)
    shown = repr(layout.separator.join(trimmed(header.cells))[:60])
    if not layout.named:
        words = words_over_numbers(header, [row for row in sample[place + 1 :] if not row.has_hash])
        # One word above numbers may be a missing value, such as NA.
        if len(words) < (1 if header.has_hash else 2):
            raise BadInput(
                f"line {header.line} of {text.name} could be a task, or the names of the columns: {shown}",
                hint=f"give --no-header if every row is a task, or else --header-line {header.line}",
            )
    for row, below in reversed(list(itertools.pairwise(sample[: place + 1]))):
        if below.follows_gap:
            break
        is_filled = row.cells[0] and sum(map(bool, row.cells)) >= min(2, layout.width)
        if is_filled and len(row.cells) >= layout.width and not row.has_hash:
            raise BadInput(
                f"line {row.line} of {text.name} could be a task, but is above the header {shown}",
                hint=f"move that to the top, or give --header-line {header.line} to leave out all above it",
            )
