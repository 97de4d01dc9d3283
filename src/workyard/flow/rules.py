"""What a workflow says, whichever format it was written in."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from workyard.model.errors import BadInput
from workyard.model.resources import Request

Format = Literal["classic", "json", "jx"]

MAX_RULES = 5_000_000
MAX_FILE_NAMES = 20_000_000


class RuleSettings(Struct, frozen=True, gc=False):
    """What many rules have in common. Equal settings are one object."""

    category: str = "default"
    local: bool = False
    request: Request = Request()
    wall_time_s: int | None = None
    environment: tuple[tuple[str, str], ...] = ()
    nodes: int = 0
    """Zero if it is not stated."""
    grace_s: float | None = None
    checkpoint: bool | None = None
    """With None, here and for the grace, the command line decides."""


class SubWorkflow(Struct, frozen=True):
    path: str
    format: Format
    arguments: dict[str, Any]


class Rule(Struct, gc=False):
    command: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: RuleSettings
    # A file's name in the task's sandbox, where it differs from its name here.
    renamed: dict[str, str] | None = None
    child: SubWorkflow | None = None
    # What is run, where that is more than `command` shows: see `Wrapping.apply`.
    script: str = ""

    def title(self) -> str:
        text = f"workflow {self.child.path}" if self.child else self.command
        return text if len(text) <= 100 else text[:97] + "..."


class Workflow(Struct):
    path: str
    rules: list[Rule]
    # FILE:LINE:COLUMN of a rule, by its number. May be slow: it is for errors.
    place: Callable[[int], str]
    # For `flow.storage`: the files never to delete, and the bytes that files are said to take.
    wanted: frozenset[str] = frozenset()
    sizes: dict[str, int] = {}

    def error(self, number: int, message: str, hint: str = "") -> BadInput:
        return BadInput(f"{self.place(number)}: {message}", hint)


def file_name(name: str) -> str:
    """One spelling for each file, so that `./a`, `a` and `a/` link the same rules."""
    if not name or "\0" in name:
        raise ValueError(f"{name!r} cannot be the name of a file")
    if "./" not in name and "//" not in name and not name.endswith(("/", "/.")):
        return name
    root = "/" if name[0] == "/" else ""
    return root + "/".join(part for part in name.split("/") if part not in ("", ".")) or "."


class RuleList:
    """Collects a workflow's rules within the limits. Raises ValueError for what no format allows."""

    def __init__(self) -> None:
        self.rules: list[Rule] = []
        self._names = 0

    def add(
        self,
        command: str,
        inputs: list[Any],
        outputs: list[Any],
        settings: RuleSettings,
        child: SubWorkflow | None = None,
    ) -> None:
        """A file is its name, or a pair of its name here and its name in the sandbox."""
        self._names += len(inputs) + len(outputs)
        if len(self.rules) >= MAX_RULES or self._names > MAX_FILE_NAMES:
            raise ValueError(f"a workflow may have {MAX_RULES:,} rules and {MAX_FILE_NAMES:,} file names")
        if "\0" in command:
            raise ValueError("a command cannot hold a NUL character")
        if child:
            inputs = [*inputs, child.path]
        renamed: dict[str, str] = {}
        files = _names(inputs, renamed), _names(outputs, renamed)
        self.rules.append(Rule(command, *files, settings, renamed or None, child))


def _names(files: list[Any], renamed: dict[str, str]) -> tuple[str, ...]:
    names = [file_name(file) if type(file) is str else _rename(file, renamed) for file in files]
    return tuple(dict.fromkeys(names) if len(names) > 1 else names)


def _rename(pair: tuple[str, str], renamed: dict[str, str]) -> str:
    here, there = map(file_name, pair)
    if here != there and renamed.setdefault(here, there) != there:
        raise ValueError(f"{here} is renamed twice, to {renamed[here]} and to {there}")
    return here


def checked_environment(variables: dict[str, str]) -> tuple[tuple[str, str], ...]:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be set to that in an environment")
    return tuple(sorted(variables.items()))
