"""Turn a command template into a function from a row to a command, in which every value is text."""

import functools
import os
import re
from collections.abc import Callable, Sequence

from workyard.model.errors import BadInput
from workyard.run.fields import EACH, MARK, Fields, Row, Rows, Value
from workyard.run.interpreters import ProgramText, code_in
from workyard.run.quoting import Placeholder, Quoting, pieces_of, replace
from workyard.run.repetition import Repeated, layout, repeats_in
from workyard.shell.dialects import is_bourne
from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable
from workyard.shell.tree import Script

_OPERATORS = frozenset({"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>>", "2>&1", ">&2"})
# No value holds a NUL. One stands for the digits of {%}: see `SLOT_MARK`.
_is_plain = re.compile(rb"[\w@%+=:,./\x80-\xff\0-]+").fullmatch
_is_whole_number = re.compile(rb"[-+]?\d+|\0").fullmatch
_is_inert = re.compile(rb"[\w%+=:,./ \x80-\xff\0-]*").fullmatch
_has_no_command = re.compile(rb"(?:(?![<>]\()[^$`\\])*").fullmatch
_is_plain_word = re.compile(f"(?:[\\w@%+=:,./-]|{MARK})+").fullmatch


def quoted(value: bytes) -> bytes:
    return b"'" + value.replace(b"'", b"'\\''") + b"'"


_IN_PLACE: dict[Quoting, Callable[[bytes], bytes]] = {
    Quoting.BARE: lambda value: value if _is_plain(value) else quoted(value),
    Quoting.TOUCHY: quoted,
    Quoting.SINGLE: lambda value: value.replace(b"'", b"'\\''"),
    Quoting.DOUBLE: lambda value: value if _is_plain(value) else b'"' + quoted(value) + b'"',
}
_BY_VARIABLE = {
    Quoting.BARE: '"${%s}"',
    Quoting.TOUCHY: '"${%s}"',
    Quoting.SINGLE: "'\"${%s}\"'",
    Quoting.DOUBLE: "${%s}",
    Quoting.DOCUMENT: "${%s}",
}


class Template:
    """`words` are the command as typed: the first is shell text, and each other one is one argument."""

    def __init__(
        self, words: Sequence[str], fields: Fields, shell: str | None = None, takes_values: bool = True
    ) -> None:
        self._fields = fields
        self.may_refuse = False
        """Whether some values cannot be made safe where they stand."""
        first, *rest = map(fields.marked, words)
        text = " ".join([first, *map(_as_argument, rest)])
        is_whole = fields.used or re.search(MARK, text) or not takes_values
        if shell and not is_bourne(os.fsencode(shell)):
            text = text if is_whole else f"{text} {fields.marked('{}')}"
            self.script = Script(text)
            self.render: Value = self._compile_unquoted(text, shell)
        else:
            self.script = read(text) if is_whole else _with_values_added(text, fields)
            """With a mark for each placeholder. It has no commands if the shell's syntax is unknown."""
            self.render = self._compile(self.script)

    def _compile_unquoted(self, text: str, shell: str) -> Value:
        pieces = [
            Placeholder(char, Quoting.FRAGILE, False) if re.match(MARK, char) else char for char in text
        ]
        problem, hint = f"needs quotes, and those of {shell} are unknown", "leave out --shell"
        values = {
            place: self._guard(self._fields.value(piece.mark), _is_plain, problem, hint)
            for place, piece in enumerate(pieces)
            if isinstance(piece, Placeholder)
        }
        return self._finish(self.script, pieces, values)

    def _compile(self, script: Script) -> Value:
        pieces = pieces_of(script)
        values = {
            place: self._slot_value(piece)
            for place, piece in enumerate(pieces)
            if isinstance(piece, Placeholder)
        }
        for code in code_in(script):
            extent = range(code.word.start, code.word.end) if code.word else range(len(pieces))
            inside = [place for place in extent if place in values]
            if inside and code.word and code.language == "sh":
                # The inner script is a template of its own, and all of it is one value to the outer shell.
                first = pieces[inside[0]]
                assert isinstance(first, Placeholder)
                replace(pieces, code.word, Placeholder("", Quoting.TOUCHY, first.by_variable))
                values = {place: value for place, value in values.items() if place not in extent}
                values[extent.start] = self._compile(read(code.word.text))
            else:
                values |= {place: self._guard_code(values[place], code) for place in inside}
        return self._finish(script, pieces, values)

    def _finish(self, script: Script, pieces: list[str | Placeholder], values: dict[int, Value]) -> Value:
        fields = self._fields
        if fields.rows is Rows.FIXED:
            return _assemble(pieces, values)
        marks = {at: piece for at, piece in enumerate(pieces) if isinstance(piece, Placeholder)}
        each = {at: piece for at, piece in marks.items() if fields.column(piece.mark) == EACH}
        repeats = repeats_in(script, each, whole_words=fields.rows is Rows.WORDS)
        for code in _code_in_copies(script, repeats):
            values |= {at: self._guard_code(values[at], code) for at in each}

        @functools.lru_cache(64)
        def for_length(length: int) -> Value:
            laid_out: list[str | Placeholder] = []
            bound = {}
            for item in layout(len(pieces), repeats, length):
                if isinstance(item, str):
                    laid_out.append(item)
                    continue
                at, copy = item
                if at in marks:
                    column = copy if at in each else fields.column(marks[at].mark)
                    if column is not None and column >= length:
                        continue
                    bound[len(laid_out)] = _of_column(values[at], copy) if at in each else values[at]
                laid_out.append(pieces[at])
            return _assemble(laid_out, bound)

        return lambda row, number: for_length(len(row))(row, number)

    def _slot_value(self, slot: Placeholder) -> Value:
        value = self._fields.value(slot.mark)
        if slot.quoting is Quoting.ARITHMETIC:
            return self._guard(value, _is_whole_number, "is not a whole number, and stands in arithmetic", "")
        if slot.quoting is Quoting.FRAGILE:
            problem = "needs quotes, and stands where shells disagree about them"
            return self._guard(value, _is_plain, problem, "move the placeholder out of there")
        return value

    def _guard_code(self, value: Value, code: ProgramText) -> Value:
        hint = "pass the value as an argument of the script, or in a variable with --env NAME={}"
        allowed = {"other": _is_inert, "arithmetic": _has_no_command}.get(code.language, _is_plain)
        return self._guard(value, allowed, f"could be run as code by {code.program}", hint)

    def _guard(self, value: Value, allowed: Callable[[bytes], object], problem: str, hint: str) -> Value:
        self.may_refuse = True

        def checked(row: Row, number: int) -> bytes:
            text = value(row, number)
            if not allowed(text):
                raise BadInput(f"the value {os.fsdecode(text)!r} of task {number} {problem}", hint)
            return text

        return checked


def _of_column(value: Value, column: int) -> Value:
    return lambda row, number: value((row[column],), number)


def _code_in_copies(script: Script, repeats: list[Repeated]) -> list[ProgramText]:
    """What becomes code only by being repeated, as the second word of `awk -v x={}` does."""
    if not (repeats and script.commands):
        return []
    laid_out = layout(len(script.text), repeats, 2)
    twice = read("".join(item if isinstance(item, str) else script.text[item[0]] for item in laid_out))
    known = {code.word.text if code.word else None for code in code_in(script)}
    own_scripts = {code.program for code in code_in(script) if code.language == "sh"}
    return [
        code
        for code in code_in(twice)
        if (text := code.word.text if code.word else None) not in known
        and (text is None or re.search(MARK, text))
        and not (code.language == "sh" and code.program in own_scripts)
    ]


def _as_argument(word: str) -> str:
    if word in _OPERATORS or all(_is_plain_word(part) for part in re.split(f"(?<={MARK}) (?={MARK})", word)):
        return word
    return "'" + word.replace("'", "'\\''") + "'"


def _with_values_added(text: str, fields: Fields) -> Script:
    marks = fields.marked("{}")
    whole = f"{text.rstrip()} {marks}"
    try:
        script = read(whole)
    except Unreadable:
        script = read(text)  # It raises if the values are not the cause.
    first = len(whole) - len(marks)
    arguments = [word for command in script.commands for word in command.words[1:]]
    arguments += [each.target for command in script.commands for each in command.redirections]
    if marks and not any(word.start == first for word in arguments):
        raise BadInput("the command has no placeholder, and no place for an argument at its end", "add {}")
    return script


def _assemble(pieces: list[str | Placeholder], values: dict[int, Value]) -> Value:
    """One format string, so that a row costs a call or two for each placeholder."""
    names: dict[Value, str] = {}
    form, slots = "", []
    for place, piece in enumerate(pieces):
        if isinstance(piece, str):
            form += piece.replace("%", "%%")
        elif piece.by_variable and piece.quoting in _BY_VARIABLE:
            form += _BY_VARIABLE[piece.quoting] % names.setdefault(values[place], f"_wy{len(names) + 1}")
        else:
            form += "%b"
            slots.append((_IN_PLACE.get(piece.quoting, bytes), values[place]))
    slots[:0] = [(_IN_PLACE[Quoting.BARE], value) for value in names]
    whole = os.fsencode("".join(f"{name}=%b; " for name in names.values()) + form)
    return lambda row, number: whole % tuple([quote(value(row, number)) for quote, value in slots])
