"""What a command line is made of. Each `start` and `end` is an offset into its text."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct


class Text(NamedTuple):
    text: str
    quoted: bool
    """If not, then `~`, wildcards and braces in it are expanded."""


class Variable(NamedTuple):
    """`$name` or `${name}`."""

    name: str
    quoted: bool


class Computed(NamedTuple):
    """Any other expansion, such as `$(date)`, `${name%.gz}` or `<(sort x)`."""

    quoted: bool
    is_process: bool = False
    source: str = ""
    """As it was written, if it starts with `$` or a backquote."""


Part = Text | Variable | Computed
_EXPANDED = frozenset("*?[{~")


class Word(Struct):
    start: int
    end: int = 0
    parts: list[Part] = []

    @property
    def text(self) -> str:
        """Without its quotes, and with a `$` for each variable or computed part."""
        return "".join([part.text if isinstance(part, Text) else "$" for part in self.parts])

    @property
    def expands(self) -> bool:
        """Whether the program may be given something other than `text`."""
        return not all(
            isinstance(part, Text) and (part.quoted or _EXPANDED.isdisjoint(part.text)) for part in self.parts
        )


class Redirection(Struct):
    descriptor: str
    """The 2 of `2> log`. Empty if it is left out."""
    operator: str
    """One of < > >> >| <> &> &>> <& >& <<< << <<-"""
    target: Word
    document: Word | None = None
    """The body of a here-document, which `target` ends."""


class Command(Struct):
    """A simple command, or the words and redirections that belong to a compound one."""

    start: int
    end: int = 0
    keyword: str = ""
    """What opens a compound command, such as `for`, `[[` or `(`. Its words name no program."""
    assignments: list[Word] = []
    words: list[Word] = []
    redirections: list[Redirection] = []
    piped: bool = False
    """It reads from a pipeline."""
    scope_end: int | None = None
    """Where the subshell or function that holds it ends, and with it the effect of a `cd`."""


class Stage(NamedTuple):
    command: Command
    pipe: str
    """The `|` or `|&` after it. Empty for the last stage."""


class Pipeline(Struct):
    """Two or more stages."""

    stages: list[Stage]
    tested: bool = False
    """`if`, `while`, `until`, `!` or `||` looks at its status, or at that of a command around it."""
    may_fail: bool = False
    """`|| true` or `|| :` follows it, or a command around it."""
    background: bool = False
    top_level: bool = True
    """It is not inside a substitution or a function."""


class RegionKind(Enum):
    SINGLE_QUOTES = auto()
    DOUBLE_QUOTES = auto()
    DOLLAR_QUOTES = auto()  # $'...'
    ESCAPE = auto()  # a backslash and the character after it
    VARIABLE = auto()  # $name, or a $ alone
    PARAMETER = auto()  # ${...}
    SUBSTITUTION = auto()  # $(...) and `...`
    PROCESS = auto()  # <(...) and >(...)
    ARITHMETIC = auto()  # $((...)), ((...)) and $[...]
    SUBSCRIPT = auto()  # the [...] of name[...]=value
    ARRAY = auto()  # the (...) of name=(...)
    DOCUMENT = auto()
    QUOTED_DOCUMENT = auto()
    COMMENT = auto()


class Region(NamedTuple):
    """A stretch of the text, with its delimiters, that has rules of its own."""

    start: int
    end: int
    kind: RegionKind


class Script(Struct):
    text: str
    commands: list[Command] = []
    """At every depth, in the order in which they start in the text."""
    pipelines: list[Pipeline] = []
    variables: list[str] = []
    """Every variable that is expanded or used in arithmetic, with repeats. Special ones such as `?` count."""
    regions: list[Region] = []
    """Inner ones come before those around them."""
