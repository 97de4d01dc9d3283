"""Read words: their quotes, and the expansions in them. `grammar` reads what lies between words."""

import re
from collections.abc import Callable

from workyard.model.errors import BadInput
from workyard.shell.tree import Computed, Part, Region, RegionKind, Script, Text, Variable, Word

_DEPTH_LIMIT = 50
_BARE = re.compile(r"""[^ \t\n;&|()<>'"\\$`]+""")
_ORDINARY = re.compile(r"""[^'"\\$`()[\]}]+|.""", re.DOTALL)
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-]|)", re.ASCII)
_PARAMETER = re.compile(r"\$\{([#!]?)([A-Za-z_]\w*|\d+|[@*#?$!-]|)(\}?)", re.ASCII)
_NAME = re.compile(r"(?<![\w#])[A-Za-z_]\w*", re.ASCII)
_DOLLAR_QUOTES = re.compile(r"\$'((?:\\.|[^\\'])*)'", re.DOTALL)
_BACKQUOTES = re.compile(r"`(?:\\.|[^\\`])*`", re.DOTALL)
_INERT_SINGLE_QUOTES = re.compile(r"'[^'$`]*'")
_CLOSERS = {"(": ")", "[": "]"}


class Unreadable(BadInput):
    """The text is not bash, or nests too deeply."""


class Scanner:
    def __init__(self, text: str) -> None:
        self.script = Script(text)
        self.text, self.at = text, 0
        self.limit = len(text)
        """Where the text ends, or the backquotes or here-document being read."""
        self._depth = 0
        self._not_arithmetic: set[int] = set()

    def substitution(self, closer: str) -> None:
        """Read the commands inside `$(`, `<(` or backquotes."""
        raise NotImplementedError

    def peek(self, length: int = 1) -> str:
        return self.text[self.at : min(self.at + length, self.limit)]

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.at, self.limit)

    def take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at, self.limit)
        if not found:
            return ""
        self.at = found.end()
        return found[0]

    def close(self, closer: str) -> None:
        if self.peek(len(closer)) != closer:
            raise Unreadable(f"the command lacks a closing {closer}")
        self.at += len(closer)

    def note(self, kind: RegionKind, start: int) -> None:
        self.script.regions.append(Region(start, self.at, kind))

    def nested(self, read: Callable[[], object]) -> None:
        self._depth += 1
        if self._depth > _DEPTH_LIMIT:
            raise Unreadable(f"the command nests more than {_DEPTH_LIMIT} deep")
        read()
        self._depth -= 1

    def within(self, limit: int, read: Callable[[], object]) -> None:
        outer, self.limit = self.limit, limit
        read()
        self.limit = outer

    def word(self, word: Word | None = None) -> Word:
        """The word that starts here, or the rest of one. It is empty at an operator."""
        word = word or Word(self.at)
        parts = word.parts
        while True:
            if bare := self.take(_BARE):
                parts.append(Text(bare, False))
            char = self.peek()
            if char and char in "'\"\\$`":
                self._step(parts, quoted=False)
            elif char == "(" and bare and bare[-1] in "?*+@!":
                self.brackets()  # A pattern such as @(a|b).
                parts.append(Computed(False))
            elif self.peek(2) in ("<(", ">("):
                self._commands(RegionKind.PROCESS)
                parts.append(Computed(True, is_process=True))
            else:
                word.end = self.at
                return word

    def expanded_text(self, parts: list[Part], closer: str = "") -> None:
        """Text in which only backslash, $ and ` have their meanings."""
        while (char := self.peek()) != closer and char:
            if char in "\\$`":
                self._step(parts, quoted=True)
            else:
                parts.append(Text(self.take(_ORDINARY), True))

    def brackets(self) -> None:
        """From ( or [ to its partner."""
        opener, depth = self.peek(), 0
        while char := self.peek():
            depth += (char == opener) - (char == _CLOSERS[opener])
            if not depth:
                break
            self._step([], quoted=False)
        self.close(_CLOSERS[opener])

    def arithmetic(self, prefix: str) -> bool:
        """Read `((...))` after the prefix, unless it turns out to be two subshells, as in `((a); b)`."""
        start, script = self.at, self.script
        if self.peek(len(prefix) + 2) != prefix + "((" or start in self._not_arithmetic:
            return False
        found: list[list] = [script.commands, script.pipelines, script.variables, script.regions]  # type: ignore[type-arg]
        lengths = list(map(len, found))
        self.at += len(prefix) + 1
        self.nested(self.brackets)
        if self.peek() == ")":
            self.at += 1
            self.note_arithmetic(RegionKind.ARITHMETIC, start)
            return True
        self._not_arithmetic.add(start)
        self.at = start
        for items, length in zip(found, lengths, strict=True):
            del items[length:]
        return False

    def note_arithmetic(self, kind: RegionKind, start: int) -> None:
        self.note(kind, start)
        self.script.variables += _NAME.findall(self.text, start, self.at)

    def _step(self, parts: list[Part], quoted: bool) -> None:
        char = self.peek()
        if char == "\\":
            self._escape(parts, quoted)
        elif char == "$":
            self._dollar(parts, quoted)
        elif char == "`":
            start = self.at
            self._backquotes()
            parts.append(Computed(quoted, source=self.text[start : self.at]))
        elif char == '"':
            self._double_quotes(parts)
        elif char == "'" and not quoted:
            self._single_quotes(parts)
        else:
            parts.append(Text(self.take(_ORDINARY), quoted))

    def _escape(self, parts: list[Part], quoted: bool) -> None:
        start, pair = self.at, self.peek(2)
        if pair == "\\":
            raise Unreadable("the command ends with a backslash")
        self.at += 2
        self.note(RegionKind.ESCAPE, start)
        if pair != "\\\n":
            parts.append(Text(pair if quoted and pair[1] not in '\\$`"' else pair[1], True))

    def _single_quotes(self, parts: list[Part]) -> None:
        start = self.at
        end = self.text.find("'", start + 1, self.limit)
        self.at = self.limit if end < 0 else end
        self.close("'")
        self.note(RegionKind.SINGLE_QUOTES, start)
        parts.append(Text(self.text[start + 1 : end], True))

    def _double_quotes(self, parts: list[Part]) -> None:
        start = self.at
        self.at += 1
        parts.append(Text("", True))
        self.expanded_text(parts, '"')
        self.close('"')
        self.note(RegionKind.DOUBLE_QUOTES, start)

    def _dollar(self, parts: list[Part], quoted: bool) -> None:
        start, opener = self.at, self.peek(2)
        part: Part = Computed(quoted)
        if opener == "$(":
            if not self.arithmetic("$"):
                self._commands(RegionKind.SUBSTITUTION)
        elif opener == "$[":
            self.at += 1
            self.nested(self.brackets)
            self.note_arithmetic(RegionKind.ARITHMETIC, start)
        elif opener == "${":
            part = self._parameter(quoted)
        elif opener == "$'" and not quoted:
            if not (found := self.take(_DOLLAR_QUOTES)):
                raise Unreadable("the command lacks a closing '")
            self.note(RegionKind.DOLLAR_QUOTES, start)
            part = Computed(True) if "\\" in found else Text(found[2:-1], True)
        else:
            name = self.take(_VARIABLE)[1:]
            self.note(RegionKind.VARIABLE, start)
            if name:
                self.script.variables.append(name)
                part = Variable(name, quoted)
            else:
                part = Text("" if opener == '$"' and not quoted else "$", True)
        parts.append(part._replace(source=self.text[start : self.at]) if isinstance(part, Computed) else part)

    def _parameter(self, quoted: bool) -> Part:
        start, found = self.at, self.match(_PARAMETER)
        assert found
        self.at = found.end()
        prefix, name, closed = found.groups()
        self.script.variables.append(name or prefix)
        if not closed:
            self.nested(lambda: self._parameter_operands(quoted))
        self.note(RegionKind.PARAMETER, start)
        return Variable(name, quoted) if closed and not prefix else Computed(quoted)

    def _parameter_operands(self, quoted: bool) -> None:
        while self.peek() not in ("", "}"):
            # Inside double quotes, single ones still hide a brace or a double quote.
            if not (quoted and self.take(_INERT_SINGLE_QUOTES)):
                self._step([], quoted)
        self.close("}")

    def _commands(self, kind: RegionKind) -> None:
        start = self.at
        self.at += 2
        self.nested(lambda: self.substitution(")"))
        self.note(kind, start)

    def _backquotes(self) -> None:
        start, found = self.at, self.match(_BACKQUOTES)
        if not found:
            raise Unreadable("the command lacks a closing `")
        self.at += 1
        self.within(found.end() - 1, lambda: self.nested(lambda: self.substitution("")))
        self.at = found.end()
        self.note(RegionKind.SUBSTITUTION, start)
