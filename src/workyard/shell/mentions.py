"""The words of a command that may be paths, and the variables that it takes from its environment.

    cd sub && python ~/fit.py $DATA/*.csv > out

mentions the program `python`, the script `/home/me/fit.py`, the wildcard `/data/*.csv`, the output `out`,
all from the directory `sub`, and the variable DATA. A word that only running the command would give, such as
`$(date)`, is left out. Nothing here touches the disk, but to find a user's home.

The text may hold *marks*: characters that each stand for a value that varies from command to command.
"""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from workyard.model.data import Use
from workyard.shell.computed import computation
from workyard.shell.dialects import FILTERS, LANGUAGES, SHELLS
from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable
from workyard.shell.tree import Command, Computed, Part, Script, Text, Word

INTERPRETERS = rf"{SHELLS}|t?csh|source|{LANGUAGES}"
"""Their script is known not to be an output, so a change to it while the task runs is the user's."""
_is_shell, _is_interpreter = re.compile(SHELLS).fullmatch, re.compile(INTERPRETERS).fullmatch
_is_filter = re.compile(FILTERS).fullmatch
_is_name = re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=", re.ASCII)
_OPTION = re.compile(r"-{0,2}[\w.-]+=|-[A-Za-z](?=[./])")
_BRACES = re.compile(r"\{([^{},]*(?:,[^{},]*)+)\}|\{(\d{1,9})\.\.(\d{1,9})\}")
_STRING = re.compile(r"""(["'])([^"'\s]{1,4000})\1""")
MARK = re.compile("([\ud800-\udbff])")
"""High surrogates, to which no bytes decode."""
_MOST_ALTERNATIVES = 10_000
_DEEPEST = 5
_REDIRECTED = {
    "<": Use.READ,
    "<>": Use.ARGUMENT,
    **dict.fromkeys((">", ">|", "&>"), Use.WRITE),
    **dict.fromkeys((">>", "&>>"), Use.APPEND),
}


class Mention(NamedTuple):
    text: str
    """For a wildcard, as `glob` reads it."""
    use: Use
    directory: str
    """Where `cd` has led, from the command's own directory."""
    search: str | None
    """The PATH in which to look for it, if it could be a program."""
    secrets: tuple[str, ...]
    """The values of the variables in it, which must not be journaled if this turns out to be no path."""


class _Value(NamedTuple):
    text: str
    pattern: str
    """Empty if no wildcard is in it."""
    secrets: tuple[str, ...] = ()


class Mentions:
    def __init__(
        self, script: Script, variable: Callable[[str], str | None], values: Mapping[str, str] | None = None
    ) -> None:
        """`variable` gives a value from the environment, and `values` those of the marks."""
        self.needs_values = False
        """A path is computed from a mark, as in `$(basename MARK)`, and was left out."""
        self._values = values
        self.paths: list[Mention] = []
        self.variables: set[str] = set()
        self._variable = variable
        self._assigned: dict[str, list[_Value]] = {}
        self._read(script, "", 0)

    def _read(self, script: Script, start: str | None, depth: int) -> None:
        self.variables.update(filter(_is_name, script.variables))
        moves: list[tuple[int | None, str | None]] = [(None, start)]
        for command in script.commands:
            while (end := moves[-1][0]) is not None and end <= command.start:
                moves.pop()
            directory, words = moves[-1][1], command.words
            program = words[0].text if words and not command.keyword else ""
            self._note_redirections(command, directory)
            for word in [*command.assignments, *(words[1:] if program == "export" else ())]:
                self._assign(word, directory)
            if program in ("cd", "pushd"):
                moves.append((command.scope_end, self._moved(directory, words[1:])))
            elif command.keyword == "for" and words:
                values = [value for word in words[1:] for value in self._expand(word)]
                self._assigned[words[0].text] = values[:_MOST_ALTERNATIVES]
                for value in values:
                    self._note(value, Use.ARGUMENT, directory)
            elif command.keyword == "=(":
                for value in (value for word in words for value in self._expand(word)):
                    self._note(value, Use.ARGUMENT, directory)
            elif program and program != "export":
                self._read_function(program, directory, depth)
                interpreter = self._note_words(words, directory, depth)
                for document in (one.document for one in command.redirections if interpreter):
                    self._read_program(interpreter, document, directory, depth)

    def _read_function(self, name: str, directory: str | None, depth: int) -> None:
        """One that `export -f` has put in the environment."""
        variable = f"BASH_FUNC_{name}%%"
        if name.isascii() and variable not in self.variables and (body := self._variable(variable)):
            self.variables.add(variable)
            with contextlib.suppress(Unreadable):
                self._read(read(f"{name} {body}"), directory, depth)

    def _note_redirections(self, command: Command, directory: str | None) -> None:
        for redirection in command.redirections:
            use = _REDIRECTED.get(redirection.operator)
            # What goes to standard error is no result.
            if use is not None and redirection.descriptor != "2":
                for value in self._expand(redirection.target):
                    self._note(value, use, directory)

    def _assign(self, word: Word, directory: str | None) -> None:
        if found := _ASSIGNMENT.match(word.text):
            name = found[1]
            values = [_Value(one.text[len(name) + 1 :], "", one.secrets) for one in self._expand(word)]
            self._assigned[name] = values
            for value in values if name != "PATH" else ():
                self._note(value, Use.ARGUMENT, directory)

    def _moved(self, directory: str | None, words: list[Word]) -> str | None:
        """None if there is no telling."""
        targets = [value for word in words if word.text != "--" for value in self._expand(word)]
        if len(targets) != 1 or targets[0].pattern or targets[0].text.startswith("-"):
            return None if words else self._variable("HOME")
        target = targets[0].text
        return (
            target
            if target.startswith("/")
            else None
            if directory is None
            else os.path.join(directory, target)
        )

    def _note_words(self, words: list[Word], directory: str | None, depth: int) -> str:
        """Returns the interpreter, if any, that is left to read its program from its input."""
        interpreter, previous, in_filter = "", "", False
        expanded = ((word, value) for word in words for value in self._expand(word, split=True))
        for place, (word, value) in enumerate(expanded):
            text, use = value.text, Use.ARGUMENT
            if interpreter and re.fullmatch(r"-[a-z]*[cem]", previous):
                if previous == "-m":
                    self._note(value._replace(text=text.replace(".", "/") + ".py"), Use.PROGRAM, directory)
                elif _is_shell(interpreter) and not previous.endswith("c"):
                    use = Use.PROGRAM  # As in `bash -e s.sh`.
                else:
                    self._read_text(interpreter, value, directory, depth)
                interpreter = ""
            elif (not place and word is words[0]) or (interpreter and not text.startswith("-")):
                use, interpreter = Use.PROGRAM, ""
            elif in_filter and previous == "-f":
                use = Use.PROGRAM
            if option := use is Use.ARGUMENT and _OPTION.match(text):
                value = _Value(text[option.end() :], value.pattern[option.end() :], value.secrets)
            self._note(value, use, directory, is_command=not place and use is Use.PROGRAM)
            # Any word may be the program, after `nice`, `srun` or `apptainer exec image`.
            if _is_interpreter(name := text.rpartition("/")[2]) or (name == "." and not place):
                interpreter = name
            previous, in_filter = text, in_filter or bool(_is_filter(name))
        return interpreter

    def _read_program(self, interpreter: str, text: Word | None, directory: str | None, depth: int) -> None:
        if text:
            for value in self._expand(text) or [_Value(text.text, "")]:
                self._read_text(interpreter, value, directory, depth)

    def _read_text(self, interpreter: str, program: _Value, directory: str | None, depth: int) -> None:
        """In any language but the shell's, a quoted string may be a path."""
        if not _is_shell(interpreter):
            for _, text in _STRING.findall(program.text):
                self._note(_Value(text, "", program.secrets), Use.ARGUMENT, directory)
        elif depth < _DEEPEST:
            with contextlib.suppress(Unreadable):
                self._read(read(program.text), directory, depth + 1)

    def _note(self, value: _Value, use: Use, directory: str | None, is_command: bool = False) -> None:
        text, search = value.pattern or value.text, None
        if value.pattern:
            use = Use.PATTERN
        elif use in (Use.PROGRAM, Use.ARGUMENT) and "/" not in text:
            search = next((one.text for one in self._value_of("PATH")), "")
        if is_command and search is not None:
            use = Use.COMMAND
        if text and (directory is not None or text.startswith("/") or use is Use.COMMAND):
            self.paths.append(Mention(text, use, directory or "", search, value.secrets))

    def _value_of(self, name: str) -> list[_Value]:
        if name in self._assigned:
            return self._assigned[name]
        if name == "PWD":
            return [_Value(".", "")]
        value = self._variable(name)
        return [] if value is None else [_Value(value, "", (value,))]

    def _expand(self, word: Word, split: bool = False) -> list[_Value]:
        """The words that bash would make of it. None if there is no telling."""
        if not word.expands:
            return [_Value(word.text, "")]
        choices = [list(self._choices(part, not place)) for place, part in enumerate(word.parts)]
        values = []
        for pieces in itertools.islice(itertools.product(*choices), _MOST_ALTERNATIVES):
            is_pattern = any(piece.pattern for piece in pieces)
            pattern = "".join([one.pattern or glob.escape(one.text) for one in pieces]) if is_pattern else ""
            values.append(
                _Value(
                    "".join([one.text for one in pieces]),
                    pattern,
                    tuple(secret for one in pieces for secret in one.secrets),
                )
            )
        if split and len(word.parts) == 1 and not word.parts[0].quoted:
            return [_unquoted(text, one.secrets) for one in values for text in one.text.split()]
        return values

    def _choices(self, part: Part, is_first: bool) -> Iterator[_Value]:
        if isinstance(part, Computed):
            yield from self._compute(part.source)
        elif not isinstance(part, Text):
            yield from self._value_of(part.name)
        elif part.quoted:
            yield _Value(part.text, "")
        else:
            for text in itertools.islice(_alternatives(part.text), _MOST_ALTERNATIVES):
                yield _unquoted(self._with_home(text, is_first), ())

    def _compute(self, source: str) -> Iterator[_Value]:
        if not (found := computation(source)):
            return
        choices = list(map(self._expand, found.operands))
        if found.default and not any(value.text for value in choices[0]):
            yield from self._expand(found.default)
            return
        for operands in itertools.islice(itertools.product(*choices), _MOST_ALTERNATIVES):
            texts = [one.text for one in operands]
            if values := self._values:
                texts = [MARK.sub(lambda mark: values[mark[0]], text) for text in texts]
            if any(map(MARK.search, texts)):
                self.needs_values = True
            elif not any(one.pattern for one in operands) and (text := found.result(*texts)) is not None:
                yield _Value(text, "", tuple(secret for one in operands for secret in one.secrets))

    def _with_home(self, text: str, is_first: bool) -> str:
        """Also after `=`, since a program that is given `--in=~/x` usually expands it."""
        before, tilde, after = text.partition("~")
        if not tilde or not (before.endswith("=") or (is_first and not before)):
            return text
        if after[:1] in ("", "/") and (home := self._variable("HOME")):
            return before + home + after
        with contextlib.suppress(ValueError):
            return before + os.path.expanduser(tilde + after)
        return text


def _unquoted(text: str, secrets: tuple[str, ...]) -> _Value:
    # Without `globstar`, two stars are one.
    return _Value(text, re.sub(r"\*+", "*", text) if re.search(r"[*?]|\[[^\[]+\]", text) else "", secrets)


def _alternatives(text: str, depth: int = 0) -> Iterator[str]:
    """Expand braces, in no set order."""
    if depth > _DEEPEST or not (found := _BRACES.search(text)):
        yield text
        return
    if found[1] is None:
        width = len(found[2]) if found[2].startswith("0") else 1
        low, high = sorted((int(found[2]), int(found[3])))
        choices: Iterator[str] = (f"{number:0{width}}" for number in range(low, high + 1))
    else:
        choices = iter(found[1].split(","))
    for choice in choices:
        yield from _alternatives(text[: found.start()] + choice + text[found.end() :], depth + 1)
