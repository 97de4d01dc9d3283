"""Placeholders such as {}, {2/.} and {sample}: finding them, and the value that each takes from a row."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workyard.model.errors import BadInput

Row = tuple[bytes, ...]
Value = Callable[[Row, int], bytes]
"""Gives a placeholder's text, from a row and the row's number."""

# While a template is parsed, one high surrogate stands for each placeholder. No argument decodes to one.
_FIRST_MARK, _MARKS = 0xD800, 1024
MARK = "[\ud800-\udbff]"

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


@dataclass(frozen=True)
class Field:
    column: int | None
    """None for the row's number."""
    edit: str = ""

    def value(self) -> Value:
        column, edit = self.column, _EDITS.get(self.edit)
        if column is None:
            return lambda row, number: b"%d" % number
        if edit is None:
            return lambda row, number: row[column]
        return lambda row, number: edit(row[column])


class Fields:
    """The placeholders of one run, whose rows have these columns. A list's column has the empty name."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        self._marks: dict[Field, str] = {}
        self._values: dict[str, Value] = {}

    @property
    def used(self) -> bool:
        return bool(self._marks)

    @property
    def used_columns(self) -> list[int]:
        return sorted({field.column for field in self._marks if field.column is not None})

    def value(self, mark: str) -> Value:
        return self._values[mark]

    def marked(self, template: str) -> str:
        """The template with a mark in place of each placeholder."""
        return _BRACES.sub(self._replace, template)

    def plain(self, template: str) -> Value:
        """A template that no shell reads, such as a file's name."""
        return self.filled(self.marked(template))

    def filled(self, marked: str) -> Value:
        parts = re.split(f"({MARK})", marked)
        if len(parts) == 3 and not parts[0] and not parts[2]:
            return self.value(parts[1])
        form = b"%b".join(os.fsencode(text).replace(b"%", b"%%") for text in parts[::2])
        values = [self.value(mark) for mark in parts[1::2]]
        return lambda row, number: form % tuple([value(row, number) for value in values])

    def _replace(self, found: re.Match[str]) -> str:
        if found[1] is not None:
            return f"{{{found[1]}}}" if self._looks_like_one(found[1]) else found[0]
        inner = found[2] or ""
        if fields := self._find(inner):
            return " ".join(map(self._mark, fields))
        counts_repeats = inner.isdecimal() and _REPEATED.search(found.string, 0, found.start())
        if counts_repeats or not self._looks_like_one(inner):
            return found[0]
        known = ", ".join(name or f"{{{place}}}" for place, name in enumerate(self._columns, 1))
        raise BadInput(
            f"{found[0]} names no column; there are: {known}",
            hint=f"correct it, or write {{{found[0]}}} for the braces themselves",
        )

    def _looks_like_one(self, inner: str) -> bool:
        name = _split(inner)[0]
        return bool(self._find(inner) or name.isdecimal() or (any(self._columns) and _NAME.fullmatch(name)))

    def _find(self, inner: str) -> list[Field]:
        if inner == "#":
            return [Field(None)]
        name, edit = _split(inner)
        if not name:
            return [Field(column, edit) for column in range(len(self._columns))]
        if name.isdecimal() and 0 < int(name) <= len(self._columns):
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
            self._values[mark] = field.value()
        return self._marks[field]
