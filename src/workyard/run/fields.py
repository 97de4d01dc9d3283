"""Placeholders such as {}, {2/.} and {sample}: finding them, and the value that each takes from a row."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from workyard.model.errors import BadInput
from workyard.model.task import SLOT_MARK
from workyard.run import foreign_placeholders

Row = tuple[bytes, ...]
Value = Callable[[Row, int], bytes]
"""Gives a placeholder's text, from a row and the row's number."""

# While a template is parsed, one high surrogate stands for each placeholder. No argument decodes to one.
_FIRST_MARK, _MARKS = 0xD800, 1024
MARK = "[\ud800-\udbff]"
_MOST_COLUMNS = 100_000

_BRACES = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([^{}]*)\}|\{()\}")
_SUFFIX = re.compile(r"(.*?)(//|/\.|/|\.|)", re.DOTALL)
_NAME = re.compile(r"[^\W\d][\w-]*")
_REPEATED = re.compile(r"(?:[])]|\\\w)\Z")
_EXTENSION = re.compile(rb"\.[^/.]*\Z")


def _base(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]


def _directory(path: bytes) -> bytes:
    head, slash, _ = path.rstrip(b"/").rpartition(b"/")
    return head.rstrip(b"/") or slash or (b"/" if path.startswith(b"/") else b".")


_EDITS: dict[str, Callable[[bytes], bytes]] = {
    ".": lambda path: _EXTENSION.sub(b"", path),
    "/": _base,
    "//": _directory,
    "/.": lambda path: _EXTENSION.sub(b"", _base(path)),
}


def column_key(name: str) -> str:
    """Column names match whatever their case, and with spaces, hyphens and underscores alike.

    A header may be written as a comment, as VCF's `#CHROM` is.
    """
    return re.sub(r"[\s_-]+", "_", name.lstrip("#").strip()).casefold()


def names_in(templates: Sequence[str]) -> set[str]:
    """The keys of whatever might be a column's name, by which a table's header is recognised."""
    inner = [found[2] for text in templates for found in _BRACES.finditer(text) if found[2]]
    return {column_key(name) for text in inner for name in (text, _split(text)[0]) if _split(text)[0]} - {""}


def _split(inner: str) -> tuple[str, str]:
    found = _SUFFIX.fullmatch(inner)
    assert found
    return found[1], found[2]


def shown(text: bytes) -> bytes:
    """With `{%}` where the worker will put its slot's number."""
    return text.replace(SLOT_MARK, b"{%}")


class Rows(Enum):
    FIXED = auto()
    """Each has a value for every column."""
    RAGGED = auto()
    """They differ in length, and `{}` is repeated for each value."""
    WORDS = auto()
    """Likewise, and the word around `{}` is repeated with it."""


_NUMBER, _SLOT = "#", "%"
EACH = -1
"""The column of `{}` in rows that are not fixed. See `Fields.views`."""


@dataclass(frozen=True)
class Field:
    column: int | None
    """None for the row's number or the slot's, as `edit` says."""
    edit: str = ""

    def value(self) -> Value:
        column, edit = self.column, _EDITS.get(self.edit)
        if column is None:
            return (
                (lambda row, number: SLOT_MARK) if self.edit == _SLOT else lambda row, number: b"%d" % number
            )
        if edit is None:
            return lambda row, number: row[column]
        return lambda row, number: edit(row[column])


class Fields:
    """The placeholders of one run, whose rows have these columns. A list's column has the empty name."""

    def __init__(self, columns: Sequence[str], rows: Rows = Rows.FIXED) -> None:
        self._columns, self.rows = columns, rows
        self._fields: dict[str, Field] = {}
        self._marks: dict[Field, str] = {}
        self._values: dict[str, Value] = {}

    @property
    def used(self) -> bool:
        """`{%}` does not count, since it tells a task nothing of its row."""
        return len(self._marks) > self.uses_slot

    @property
    def used_columns(self) -> list[int]:
        columns = {field.column for field in self._marks if field.column is not None}
        return list(range(len(self._columns))) if EACH in columns else sorted(columns)

    @property
    def uses_slot(self) -> bool:
        return Field(None, _SLOT) in self._marks

    def column(self, mark: str) -> int | None:
        return self._fields[mark].column if mark else None

    def views(self, row: Row) -> list[Row]:
        """What `value` and `filled` take in place of a row: one for each thing that `{}` stands for.

        Each holds the columns that are used by number, and then that value.
        """
        if self.rows is Rows.FIXED:
            return [row]
        width = 1 + max((field.column for field in self._marks if field.column is not None), default=EACH)
        head = row[:width] + (b"",) * (width - len(row))
        return [(*head, value) for value in row or [b""]]

    def value(self, mark: str) -> Value:
        return self._values[mark]

    def marked(self, template: str) -> str:
        """The template with a mark in place of each placeholder."""
        foreign_placeholders.refuse_code(template)
        return _BRACES.sub(self._replace, template)

    def plain(self, template: str) -> Value:
        """A template that no shell reads. If `{}` stands for several values, spaces separate them."""
        marked = self.marked(template)
        fill = self.filled(marked)
        if self.rows is Rows.FIXED:
            return fill
        most = None if EACH in map(self.column, re.findall(MARK, marked)) else 1
        return lambda row, number: b" ".join([fill(view, number) for view in self.views(row)[:most]])

    def refuse_slot(self, template: str, option: str) -> str:
        """The marked template, for an option whose value is needed where the slot is unknown."""
        marked = self.marked(template)
        if self.uses_slot and self._marks[Field(None, _SLOT)] in marked:
            raise BadInput(f"{option} cannot hold {{%}}, which only a worker knows", hint="write {#}")
        return marked

    def filled(self, marked: str) -> Value:
        parts = re.split(f"({MARK})", marked)
        if len(parts) == 3 and not parts[0] and not parts[2]:
            return self.value(parts[1])
        form = b"%b".join(os.fsencode(text).replace(b"%", b"%%") for text in parts[::2])
        values = [self.value(mark) for mark in parts[1::2]]
        return lambda row, number: form % tuple([value(row, number) for value in values])

    def _replace(self, found: re.Match[str]) -> str:
        if found[1] is not None:
            is_escape = self._looks_like_one(found[1]) or foreign_placeholders.nearest_way(found[1])
            return f"{{{found[1]}}}" if is_escape or re.fullmatch(r"-?\d*=.*=", found[1]) else found[0]
        inner = found[2] or ""
        counts_repeats = inner.isdecimal() and _REPEATED.search(found.string, 0, found.start())
        if (fields := self._find(inner)) and not (counts_repeats and self.rows is not Rows.FIXED):
            return " ".join(map(self._mark, fields))
        if way := foreign_placeholders.nearest_way(inner):
            raise foreign_placeholders.refusal(found[0], way)
        if counts_repeats or not self._looks_like_one(inner):
            return found[0]
        if not self._columns:
            hint = f"leave it out, or write {{{found[0]}}} for the braces themselves"
            raise BadInput(f"{found[0]} has no value, since the input goes to the standard input", hint)
        known = ", ".join(name or f"{{{place}}}" for place, name in enumerate(self._columns, 1))
        raise BadInput(
            f"{found[0]} names no column; there are: {known}",
            hint=f"correct it, or write {{{found[0]}}} for the braces themselves",
        )

    def _looks_like_one(self, inner: str) -> bool:
        name = _split(inner)[0]
        is_name = any(self._columns) and _NAME.fullmatch(name)
        return bool(self._find(inner) or not name or name.isdecimal() or is_name)

    def _find(self, inner: str) -> list[Field]:
        if inner in (_NUMBER, _SLOT):
            return [Field(None, inner)]
        name, edit = _split(inner)
        is_fixed = self.rows is Rows.FIXED
        if not name:
            return [Field(column, edit) for column in (range(len(self._columns)) if is_fixed else [EACH])]
        if name.isdecimal() and 0 < int(name) <= (len(self._columns) if is_fixed else _MOST_COLUMNS):
            return [Field(int(name) - 1, edit)]
        return self._named(inner, "") or self._named(name, edit)

    def _named(self, name: str, edit: str) -> list[Field]:
        places = [place for place, column in enumerate(self._columns) if column == name] or [
            place
            for place, column in enumerate(self._columns)
            if column and column_key(column) == column_key(name)
        ]
        if len(places) > 1:
            raise BadInput(
                f"{{{name}}} could be column {' or '.join(str(place + 1) for place in places)}",
                hint=f"rename one of them, or write {{{places[0] + 1}}}",
            )
        return [Field(place, edit) for place in places]

    def _mark(self, field: Field) -> str:
        if field not in self._marks:
            if len(self._marks) == _MARKS:
                raise BadInput(f"the command has more than {_MARKS:,} different placeholders")
            mark = self._marks[field] = chr(_FIRST_MARK + len(self._marks))
            self._fields[mark], self._values[mark] = field, field.value()
        return self._marks[field]
