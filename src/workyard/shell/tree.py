"""What a command line is made of. Each `start` and `end` is an offset into its text."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple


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


@dataclass(slots=True)
class Word:
    start: int
    end: int = 0
    parts: list[Part] = field(default_factory=list)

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


@dataclass(slots=True)
class Redirection:
    descriptor: str
    """The 2 of `2> log`. Empty if it is left out."""
    operator: str
    """One of < > >> >| <> &> &>> <& >& <<< << <<-"""
    target: Word
    document: Word | None = None
    """The body of a here-document, which `target` ends."""


@dataclass(slots=True)
class Command:
    """A simple command, or the words and redirections that belong to a compound one."""

    start: int
    end: int = 0
    keyword: str = ""
    """What opens a compound command, such as `for`, `[[` or `(`. Its words name no program."""
    assignments: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)
    piped: bool = False
    """It reads from a pipeline."""
    scope_end: int | None = None
    """Where the subshell or function that holds it ends, and with it the effect of a `cd`."""


class Stage(NamedTuple):
    command: Command
    pipe: str
    """The `|` or `|&` after it. Empty for the last stage."""


@dataclass(slots=True)
class Pipeline:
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


@dataclass(slots=True)
class Script:
    text: str
    commands: list[Command] = field(default_factory=list)
    """At every depth, in the order in which they start in the text."""
    pipelines: list[Pipeline] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """Every variable that is expanded or used in arithmetic, with repeats. Special ones such as `?` count."""
    regions: list[Region] = field(default_factory=list)
    """Inner ones come before those around them."""
