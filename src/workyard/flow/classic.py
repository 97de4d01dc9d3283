"""The classic syntax, which looks like Make's."""

import math
import re
from array import array
from collections.abc import Mapping
from typing import Any

from workyard.flow.classic_text import Expander
from workyard.flow.rules import RuleList, RuleSettings, SubWorkflow, Workflow, checked_environment, file_name
from workyard.jx import JxError, ParseError, SourceText
from workyard.model.amounts import parse_named
from workyard.model.resources import KINDS, Request, is_size
from workyard.model.units import parse_duration_s, parse_size_bytes, parse_size_mb

# A quote or a backslash carries a statement over the end of a line.
_STATEMENT = re.compile(
    r"""((?:[^\n"'\\#]+|\\.|"[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*')*)(?:#[^\n]*)?(.?)""", re.DOTALL
)
_PLAIN_RULE = re.compile(r"""([^$"'\\:=>]*):([^$"'\\:>]*)""")
_ASSIGNMENT = re.compile(r"(@?)([\w.]+)[ \t]*(\+?)=[ \t]*")
_MAKES_ASSIGNMENT = re.compile(r"[\w.]+[ \t]*[:?]=")
_KEYWORD = re.compile(r"(export|\.MAKEFLOW|\.SIZE)[ \t]+(?![ \t:])")
_NAMED = "WORKYARD_RESOURCES"
_GRACE, _CHECKPOINT = "WORKYARD_GRACE", "WORKYARD_KEEP_CHECKPOINT"
_RESOURCES = {*map(str.upper, KINDS), "WALL_TIME", "MPI_PROCESSES", _NAMED, _GRACE, _CHECKPOINT}
_DIRECTIVES = {*_RESOURCES, "CATEGORY", "MODE"}

# A value is kept in parts, so that appending to a long list stays cheap.
_Variables = dict[str, list[str]]


def _amount(name: str, text: str) -> Any:
    text = text.strip("\"'")
    if name == _NAMED:
        return parse_named(text.split(), name)
    if name == _GRACE:
        return parse_duration_s(text, name)
    if name == _CHECKPOINT:
        if text not in ("0", "1"):
            raise ValueError(f"{name} must be 0 or 1, not {text[:40]!r}")
        return text == "1"
    if name == "WALL_TIME":
        return math.ceil(parse_duration_s(text, name))
    if is_size(name.lower()):
        return parse_size_mb(text, name)
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+", text):
        raise ValueError(f"{name} must be a number, not {text[:40]!r}")
    return float(text) if float(text) % 1 else int(float(text))


class _Reader:
    def __init__(self, environment: Mapping[str, str], exported: set[str]) -> None:
        self.found = RuleList()
        self.offsets = array("q")
        self.exported = exported
        self.exported_late = False
        self.wanted: set[str] = set()
        self.sizes: dict[str, int] = {}
        self._environment = environment
        self._defaults: _Variables = {}
        self._category = self._defaults
        self._categories = {"default": self._defaults}
        self._own: _Variables = {}
        self._files: tuple[list[Any], list[Any]] | None = None
        self._settings: dict[bool, RuleSettings] = {}
        self._interned: dict[RuleSettings, RuleSettings] = {}
        self._expander = Expander(self._lookup)
        self._at = 0

    def read(self, text: str) -> None:
        for found in _STATEMENT.finditer(text):
            line, after = found.groups()
            if after not in ("\n", ""):
                problem = "nothing follows this backslash" if after == "\\" else "this quote is never closed"
                raise ParseError(problem, found.start(2))
            if not line or line.isspace():
                continue
            self._at = found.start()
            try:
                self._statement(line)
            except JxError as error:
                error.offset = self._at + (error.offset or 0)
                raise
            except ValueError as error:
                raise ParseError(str(error), found.start()) from None
        if self._files:
            raise ParseError("this rule has no command", self.offsets[-1])

    def _statement(self, line: str) -> None:
        if line[0] in " \t":
            self._command(self._rest(line, len(line) - len(line.lstrip(" \t"))))
        elif "=" in line and (assignment := _ASSIGNMENT.match(line)):
            if assignment[1] and not self._files:
                raise ValueError("a variable with '@' belongs between a rule's files and its command")
            value = self._expander.value(self._rest(line, assignment.end()))
            self._assign(assignment[2], value, append=bool(assignment[3]))
        elif keyword := _KEYWORD.match(line):
            self._directive(keyword[1], self._rest(line, keyword.end()))
        elif self._files:
            raise ValueError("expected the command of the rule above, on an indented line")
        elif "=" in line and _MAKES_ASSIGNMENT.match(line):
            raise ValueError("an assignment is NAME=VALUE or NAME+=VALUE; Make's := and ?= do not exist here")
        else:
            self.offsets.append(self._at)
            plain = _PLAIN_RULE.fullmatch(line) if line.isascii() else None
            self._files = (plain[2].split(), plain[1].split()) if plain else self._file_lists(line)

    def _rest(self, line: str, start: int) -> str:
        self._at += start
        return line[start:]

    def _value(self, name: str) -> str | None:
        parts = self._own.get(name) or self._category.get(name) or self._defaults.get(name)
        if parts and len(parts) > 1:
            parts[:] = [" ".join(parts)]
        return parts[0] if parts else None

    def _lookup(self, name: str) -> str | None:
        value = self._value(name)
        return self._environment.get(name) if value is None else value

    def _assign(self, name: str, value: str, append: bool = False) -> None:
        if name in _RESOURCES and value:
            _amount(name, value)
        if name in ("MAKEFLOW_INPUTS", "MAKEFLOW_OUTPUTS"):
            # Quotes may be around each name or around the list, so both readings count.
            names = re.findall(r"""[^\s"']+""", value) + re.findall(r"""["']([^"']+)["']""", value)
            self.wanted.update(map(file_name, names))
        if name == "CATEGORY" and not self._files:
            self._category = self._categories.setdefault(value.strip("\"'"), {})
        scope = self._own if self._files else self._category
        if not append:
            scope[name] = [value]
        elif name in scope:
            scope[name].append(value)
        else:
            scope[name] = [value] if (before := self._lookup(name)) is None else [before, value]
        self._settings.clear()

    def _directive(self, keyword: str, rest: str) -> None:
        if keyword == ".MAKEFLOW":
            name, _, value = self._expander.command(rest).partition(" ")
            if name not in _DIRECTIVES or not value:
                raise ValueError(f".MAKEFLOW takes one of {', '.join(sorted(_DIRECTIVES))}, then a value")
            if name != "MODE":
                self._assign(name, value)
        elif keyword == ".SIZE":
            match self._expander.words(rest):
                case [str(name), str(size)]:
                    self.sizes[file_name(name)] = parse_size_bytes(size, ".SIZE")
                case _:
                    raise ValueError(".SIZE takes a file's name, then its size")
        elif keyword == "export":
            assignment = _ASSIGNMENT.match(rest)
            names = {assignment[2]} if assignment else set(self._expander.command(rest).split())
            self.exported_late |= bool(self.found.rules and names - self.exported)
            self.exported |= names
            self._settings.clear()
            if assignment:
                self._statement(rest)

    def _file_lists(self, line: str) -> tuple[list[Any], list[Any]]:
        words = self._expander.words(line)
        if words.count((":",)) != 1:
            raise ValueError("expected a rule (OUTPUTS: INPUTS, with one ':') or an assignment (NAME=VALUE)")
        colon = words.index((":",))
        return _with_renames(words[colon + 1 :]), _with_renames(words[:colon])

    def _command(self, text: str) -> None:
        if not self._files:
            raise ValueError("a rule has exactly one command line; join commands with ';' or '&&'")
        command, child = self._expander.command(text), None
        if local := command.startswith("LOCAL "):
            command = command[6:].lstrip()
        if command.startswith("MAKEFLOW "):
            words = self._expander.words(command[9:])
            if len(words) != 1 or not isinstance(words[0], str):
                raise ValueError("MAKEFLOW takes the name of one file")
            child = SubWorkflow(words[0], "classic", {})
        if local not in self._settings:
            settings = self._current_settings(local)
            self._settings[local] = self._interned.setdefault(settings, settings)
        self.found.add(command, *self._files, self._settings[local], child)
        self._files = None
        if self._own:
            self._own = {}
            self._settings.clear()

    def _current_settings(self, local: bool) -> RuleSettings:
        amounts = {name: _amount(name, text) for name in _RESOURCES if (text := self._value(name))}
        variables = {name: self._lookup(name) for name in self.exported} | {
            "CATEGORY": self._value("CATEGORY")
        }
        environment = {name: value for name, value in variables.items() if value is not None}
        return RuleSettings(
            category=environment.get("CATEGORY", "").strip("\"'") or "default",
            local=local or self._lookup("BATCH_LOCAL") == "1",
            environment=checked_environment(environment),
            request=Request.of({name: amounts.get(name.upper()) for name in KINDS} | amounts.get(_NAMED, {})),
            wall_time_s=amounts.get("WALL_TIME"),
            nodes=math.ceil(amounts.get("MPI_PROCESSES") or 0),
            grace_s=amounts.get(_GRACE),
            checkpoint=amounts.get(_CHECKPOINT),
        )


def _with_renames(words: list[str | tuple[str]]) -> list[Any]:
    files: list[Any] = []
    rest = iter(words)
    for word in rest:
        if isinstance(word, str):
            files.append(word)
        elif files and isinstance(files[-1], str) and isinstance(there := next(rest, None), str):
            files[-1] = (files[-1], there)
        else:
            raise ValueError("'->' needs a file's name on each side")
    return files


def read_classic(source: SourceText, environment: Mapping[str, str]) -> Workflow:
    with source.placing_errors():
        reader = _Reader(environment, set())
        reader.read(source.text)
        if reader.exported_late:
            # An export holds for the rules above it too.
            reader = _Reader(environment, reader.exported)
            reader.read(source.text)
    offsets = reader.offsets
    place = lambda number: source.place(offsets[number])  # noqa: E731
    return Workflow(source.name, reader.found.rules, place, frozenset(reader.wanted), reader.sizes)
