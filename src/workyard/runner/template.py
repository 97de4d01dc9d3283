"""Turn a command template into a function from a row to a command, in which every value is text."""

import os
import re
from collections.abc import Callable, Sequence

from workyard.model.errors import BadInput
from workyard.runner.fields import MARK, Fields, Row, Value
from workyard.runner.interpreters import Code, code_in
from workyard.runner.syntax import Quoting, Script, Slot

_OPERATORS = frozenset({"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>>", "2>&1", ">&2"})
_is_plain = re.compile(rb"[\w@%+=:,./\x80-\xff-]+").fullmatch
_is_whole_number = re.compile(rb"[-+]?\d+").fullmatch
_is_inert = re.compile(rb"[\w%+=:,./ \x80-\xff-]*").fullmatch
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

    def __init__(self, words: Sequence[str], fields: Fields) -> None:
        self._fields = fields
        self.may_refuse = False
        """Whether some values cannot be made safe where they stand."""
        self.arguments: dict[str, Value] = {}
        """The words that may name a file which the command reads."""
        first, *rest = map(fields.marked, words)
        text = " ".join([first, *map(_as_argument, rest)])
        if not fields.used:
            text = _with_values_added(text, fields)
        self.render: Value = self._compile(text)

    def _compile(self, text: str) -> Value:
        script = Script(text)
        values = {
            place: self._slot_value(piece)
            for place, piece in enumerate(script.pieces)
            if isinstance(piece, Slot)
        }
        self._note_arguments(script)
        pieces = script.pieces
        for code in code_in(script):
            extent = range(code.word.start, code.word.end) if code.word else range(len(pieces))
            inside = [place for place in extent if place in values]
            if inside and code.word and code.language == "sh":
                # The inner script is a template of its own, and all of it is one value to the outer shell.
                first = pieces[inside[0]]
                assert isinstance(first, Slot)
                pieces[extent.start : extent.stop] = [""] * len(extent)
                pieces[extent.start] = Slot("", Quoting.TOUCHY, first.by_variable)
                values = {place: value for place, value in values.items() if place not in extent}
                values[extent.start] = self._compile(code.word.text)
            else:
                values |= {place: self._guard_code(values[place], code) for place in inside}
        return _assemble(pieces, values)

    def _note_arguments(self, script: Script) -> None:
        for command in script.commands:
            for place, word in enumerate([*command.words, *command.read]):
                # The system's programs may differ from host to host.
                if not word.expands and (
                    place or (word.text[:1] != "/" and re.search(f"/|{MARK}", word.text))
                ):
                    text = re.sub(r"\A-{0,2}[\w-]+=", "", word.text)
                    self.arguments[text] = self._fields.filled(text)

    def _slot_value(self, slot: Slot) -> Value:
        value = self._fields.value(slot.mark)
        if slot.quoting is Quoting.ARITHMETIC:
            return self._guard(value, _is_whole_number, "is not a whole number, and stands in arithmetic", "")
        if slot.quoting is Quoting.FRAGILE:
            problem = "needs quotes, and stands where shells disagree about them"
            return self._guard(value, _is_plain, problem, "move the placeholder out of there")
        return value

    def _guard_code(self, value: Value, code: Code) -> Value:
        hint = "pass the value as an argument of the script, or in a variable with --env NAME={}"
        allowed = _is_inert if code.language == "other" else _is_plain
        return self._guard(value, allowed, f"could be run as code by {code.program}", hint)

    def _guard(self, value: Value, allowed: Callable[[bytes], object], problem: str, hint: str) -> Value:
        self.may_refuse = True

        def checked(row: Row, number: int) -> bytes:
            text = value(row, number)
            if not allowed(text):
                raise BadInput(f"the value {os.fsdecode(text)!r} of task {number} {problem}", hint)
            return text

        return checked


def _as_argument(word: str) -> str:
    if word in _OPERATORS or all(_is_plain_word(part) for part in re.split(f"(?<={MARK}) (?={MARK})", word)):
        return word
    return "'" + word.replace("'", "'\\''") + "'"


def _with_values_added(text: str, fields: Fields) -> str:
    marks = fields.marked("{}")
    text = f"{text.rstrip()} {marks}"
    if marks:
        script = Script(text)
        last = next(piece for piece in reversed(script.pieces) if piece != "")
        if not isinstance(last, Slot) or last.quoting is not Quoting.BARE or _is_program(script, marks):
            raise BadInput(
                "the command has no placeholder, and no place for an argument at its end", "add {}"
            )
    return text


def _is_program(script: Script, marks: str) -> bool:
    return any(command.words[0].text in marks for command in script.commands if command.words)


def _assemble(pieces: list[str | Slot], values: dict[int, Value]) -> Value:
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
