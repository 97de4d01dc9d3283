"""Quotes, backslashes and variables in the classic syntax.

Commands and values keep their quotes, for the shell; file lists lose them. An error's offset counts
from the start of the text given.
"""

import re
from collections.abc import Callable, Iterator

from workyard.jx import LimitExceeded, ParseError

Lookup = Callable[[str], str | None]

MAX_EXPANDED = 1 << 30
LONGEST_VALUE = 64 << 20

_PLAIN = re.compile(r"""[^$"'\\]*""")
_PIECE = re.compile(
    r"""(?P<space>[ \t]+) | \\(?P<fold>\n) | \\(?P<escaped>.) | (?P<quote>["'])
      | \$(?P<name>\w+|\(\w+\)|\{\w+\}|) | (?P<mark>:|->) | (?P<text>[^ \t\\"'$:-]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_SPACES = re.compile(r"[ \t]+")
_CONTROL = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))


class Expander:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._expanded = 0

    def _pieces(self, text: str, expand: bool = True, control: bool = False) -> Iterator[tuple[str, str]]:
        """Kinds and texts. Whatever is quoted or escaped is plain `text`."""
        quote = ""
        limit = min(self._expanded + LONGEST_VALUE, MAX_EXPANDED)
        for found in _PIECE.finditer(text):
            kind = found.lastgroup or ""
            piece = found[kind]
            if kind == "quote" and quote in ("", piece):
                quote = "" if quote else piece
                yield kind, piece
            elif kind == "name" and expand and quote != "'":
                yield "text" if quote else "value", self._value(piece, found.start(), limit)
            elif kind in ("space", "mark") and not quote:
                yield kind, piece
            elif kind == "fold":
                yield "text" if quote else "space", " "
            elif kind == "escaped" and (quote == '"' or (control and not quote)):
                yield "text", _CONTROL.get(piece, piece)
            else:
                yield "text", "$" + piece if kind == "name" else piece

    def _value(self, reference: str, at: int, limit: int) -> str:
        name = reference.strip("(){}")
        value = self._lookup(name) if name else None
        if value is None:
            problem = f"the variable {name} is not defined" if name else "'$' must start a variable's name"
            raise ParseError(f"{problem}; write \\$ to leave it to the shell", at)
        self._expanded += len(value)
        if self._expanded > limit:
            raise LimitExceeded(
                f"variables may expand to {LONGEST_VALUE:,} characters a line, and {MAX_EXPANDED:,} in all",
                at,
            )
        return value

    def command(self, text: str) -> str:
        text = text.strip(" \t")
        if _PLAIN.fullmatch(text):
            return _SPACES.sub(" ", text) if "  " in text or "\t" in text else text
        return "".join(" " if kind == "space" else piece for kind, piece in self._reread(text))

    def value(self, text: str) -> str:
        """The right side of an assignment, which keeps its spaces and reads `\\n` as double quotes do."""
        return "".join(piece for _, piece in self._pieces(text.rstrip(" \t"), control=True))

    def words(self, text: str) -> list[str | tuple[str]]:
        """The names in a file list. A `:` or `->` among them is a tuple of itself."""
        words: list[str | tuple[str]] = []
        word: list[str] = []
        for kind, piece in [*self._reread(text), ("space", "")]:
            if kind in ("text", "quote"):
                word.append(piece if kind == "text" else "")
                continue
            if word:
                words.append("".join(word))
                word = []
            if kind == "mark":
                words.append((piece,))
        return words

    def _reread(self, text: str) -> Iterator[tuple[str, str]]:
        """A variable's value, outside quotes, is read a second time."""
        for kind, piece in self._pieces(text):
            if kind == "value":
                yield from self._pieces(piece, expand=False)
            else:
                yield kind, piece
