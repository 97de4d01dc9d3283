"""Work out how each placeholder in a command is quoted.

Plain quoting is easy to follow, so there a value is quoted in place. Past the first $(...), `...`, ${...}
or here-document, shells differ in small ways. From there on a placeholder becomes a reference to a
variable, whose content no shell parses. A mistake made here can then not turn a value into code.
"""

import itertools
import re
from dataclasses import dataclass
from enum import Enum, auto

from workyard.model.errors import BadInput
from workyard.run.fields import MARK
from workyard.shell.tree import Redirection, Region, RegionKind, Script, Text, Word

_MARKS = re.compile(MARK)
_TEXT_OPERATOR = re.compile(r"\$\{\w+(?::?[-=?+]|[#%/])")
_VARIABLE_END = re.compile(r"\$\w*\Z")
_BEFORE_REDIRECTION = re.compile(f"(?:{MARK}|\\d)*[<>]")
_RANGE = re.compile(rf"(?<!\$)\{{(?:-?\d+|{MARK})(?:\.\.(?:-?\d+|{MARK})){{1,2}}\}}")
"""Quotes would keep bash from counting in {1..9}."""
_INTRICATE = (RegionKind.SUBSTITUTION, RegionKind.PARAMETER, RegionKind.ARITHMETIC, RegionKind.DOLLAR_QUOTES)
_DOCUMENTS = (RegionKind.DOCUMENT, RegionKind.QUOTED_DOCUMENT)


class Quoting(Enum):
    BARE = auto()
    TOUCHY = auto()
    """Bare, but where even a plain word could be read as syntax: `{}>log`, `$x{}`, a command's name."""
    SINGLE = auto()
    DOUBLE = auto()
    DOCUMENT = auto()
    ARITHMETIC = auto()
    """Only a whole number will do."""
    FRAGILE = auto()
    """Shells disagree about quotes here, so only a value that needs none will do."""


_QUOTES = {
    RegionKind.SINGLE_QUOTES: Quoting.SINGLE,
    RegionKind.DOUBLE_QUOTES: Quoting.DOUBLE,
    RegionKind.DOCUMENT: Quoting.DOCUMENT,
    RegionKind.QUOTED_DOCUMENT: Quoting.DOCUMENT,
}


@dataclass
class Placeholder:
    mark: str
    quoting: Quoting
    by_variable: bool


def pieces_of(script: Script) -> list[str | Placeholder]:
    """One for each character of the text: what to write in its place, or the Placeholder of a mark."""
    text = script.text
    pieces: list[str | Placeholder] = list(text)
    redirections = [redirection for command in script.commands for redirection in command.redirections]
    documents = [redirection for redirection in redirections if redirection.operator in ("<<", "<<-")]
    for document in documents:
        _open_to_variables(script, document, pieces)
    starts = [document.target.start for document in documents]
    starts += [region.start for region in script.regions if region.kind in _INTRICATE]
    intricate_from = min(starts, default=len(text))
    # Bash expands the word after >& twice.
    fragile = [each.target for each in redirections if each.operator in (">&", "<&")]
    ranges = [found.span() for found in _RANGE.finditer(text)]
    touchy = _touchy_marks(script)
    for found in _MARKS.finditer(text):
        at = found.start()
        around = [region for region in script.regions if region.start <= at < region.end]
        if around and around[0].kind is RegionKind.COMMENT:
            pieces[at] = ""
            continue
        if Region(at - 1, at, RegionKind.VARIABLE) in script.regions:
            raise BadInput("a $ before a placeholder would make its value a variable", r"write \$ for a $")
        quoting = _quoting(script, around)
        if quoting is not Quoting.ARITHMETIC and any(word.start <= at < word.end for word in fragile):
            quoting = Quoting.FRAGILE
        elif quoting is Quoting.BARE and any(start < at < end for start, end in ranges):
            quoting = Quoting.ARITHMETIC
        elif quoting is Quoting.BARE and touchy.get(at):
            quoting = Quoting.TOUCHY
        elif quoting is Quoting.DOUBLE and _VARIABLE_END.search(text, 0, at):
            intricate_from = min(intricate_from, at)
        if around and around[0].kind is RegionKind.ESCAPE:
            pieces[at - 1] = "\\\\"
        pieces[at] = Placeholder(found[0], quoting, at >= intricate_from)
    return pieces


def _open_to_variables(script: Script, redirection: Redirection, pieces: list[str | Placeholder]) -> None:
    """A quoted here-document expands no variable, so one with a mark becomes an unquoted one with escapes."""
    delimiter, body = redirection.target, redirection.document
    if _MARKS.search(script.text, delimiter.start, delimiter.end):
        raise BadInput("a placeholder cannot end a here-document")
    if (
        body
        and Region(body.start, body.end, RegionKind.QUOTED_DOCUMENT) in script.regions
        and _MARKS.search(body.text)
    ):
        if not re.fullmatch(r"[\w.-]+", delimiter.text):
            raise BadInput(f"{delimiter.text!r} cannot end a here-document that holds a placeholder")
        replace(pieces, delimiter, delimiter.text)
        pieces[body.start : body.end] = ["\\" + char if char in "\\$`" else char for char in body.text]


def replace(pieces: list[str | Placeholder], word: Word, piece: str | Placeholder) -> None:
    pieces[word.start : word.end] = [piece, *[""] * (word.end - word.start - 1)]


def _touchy_marks(script: Script) -> dict[int, bool]:
    """By offset. A command inside a word comes later, and so has the last say."""
    touchy = {}
    for command in script.commands:
        words = command.words
        whole = [*command.assignments, *([] if command.keyword else words[:1])]
        if command.keyword == "[[":
            whole += [pattern for operator, pattern in itertools.pairwise(words) if operator.text == "=~"]
        for word in [*command.assignments, *words, *(each.target for each in command.redirections)]:
            for at in (found.start() for found in _MARKS.finditer(script.text, word.start, word.end)):
                is_descriptor = bool(_BEFORE_REDIRECTION.match(script.text, at))
                touchy[at] = word in whole or is_descriptor or _follows_expansion(script, word, at)
    return touchy


def _follows_expansion(script: Script, word: Word, at: int) -> bool:
    """Whether something that is expanded comes before the mark in its word."""
    earlier = len(_MARKS.findall(script.text, word.start, at))
    before = Word(word.start)
    for part in word.parts:
        if isinstance(part, Text) and len(marks := list(_MARKS.finditer(part.text))) > earlier:
            before.parts.append(Text(part.text[: marks[earlier].start()], part.quoted))
            break
        earlier -= len(_MARKS.findall(part.text)) if isinstance(part, Text) else 0
        before.parts.append(part)
    return before.expands


def _quoting(script: Script, around: list[Region]) -> Quoting:
    """`around` has the regions that hold the mark, from the inside out."""
    kinds: list[RegionKind] = [region.kind for region in around if region.kind is not RegionKind.ESCAPE]
    if (
        around
        and around[0].kind is RegionKind.ESCAPE
        and _context(kinds) not in (RegionKind.DOUBLE_QUOTES, RegionKind.DOCUMENT)
    ):
        raise BadInput("a backslash stands before a placeholder", hint="write {{}} for the braces themselves")
    if RegionKind.DOLLAR_QUOTES in kinds:
        raise BadInput("a placeholder cannot stand in $'...'", hint="close the quotes before it")
    quoting = _QUOTES.get(kinds[0], Quoting.BARE) if kinds else Quoting.BARE
    for place, region in enumerate(region for region in around if region.kind is not RegionKind.ESCAPE):
        if quoting is Quoting.ARITHMETIC:
            break
        if region.kind is RegionKind.ARITHMETIC:
            # What a command in here prints is evaluated too, and it may print its argument.
            quoting = (
                Quoting.ARITHMETIC
                if {RegionKind.DOUBLE_QUOTES}.issuperset(kinds[:place])
                else Quoting.FRAGILE
            )
        elif region.kind is RegionKind.PARAMETER and not _TEXT_OPERATOR.match(script.text, region.start):
            quoting = Quoting.ARITHMETIC
        elif region.kind is RegionKind.PARAMETER and _context(kinds[place:]) in _DOCUMENTS:
            quoting = Quoting.FRAGILE
    return quoting


def _context(kinds: list[RegionKind]) -> RegionKind | None:
    """The innermost, leaving out ${...}, whose operands are quoted as it is itself."""
    return next((kind for kind in kinds if kind is not RegionKind.PARAMETER), None)
