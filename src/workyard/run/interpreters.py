"""Find where a command hands text to a second interpreter, for which the first one's quotes do nothing.

In `cat {}`, quoting makes the value `a; rm b` one word. In `ssh node cat {}`, the first shell removes those
quotes, and the remote one would run `rm b`. `code_in` finds such places, and `quoting` decides what to do.
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from workyard.shell.dialects import FILTERS, LANGUAGES, SHELLS
from workyard.shell.tree import Command, Computed, RegionKind, Script, Word

_SHELLS = re.compile(SHELLS)
_OPTION_WITH_OPERAND = re.compile(r"[-+][a-z]*o|--(?:rcfile|init-file|require|threads|procs)")
_OWN_OPTIONS_WITH_OPERAND = {
    "bash": "-O +O",
    "python": "-W -X",
    "perl": "-I",
    "ruby": "-I -r",
    "julia": "-t -p",
}
_OTHER_SHELLS = re.compile(r"t?csh|fish|su|runuser|flock|script|sbatch|qsub|bsub")
_LANGUAGES = re.compile(LANGUAGES)
_FILTERS = re.compile(FILTERS)
_REREAD_ARGUMENTS = frozenset({"ssh", "eval", "trap", "watch", "alias", "let", "parallel"})
_DECLARERS = frozenset({"declare", "typeset", "local", "export", "readonly"})
_REREAD_NAMES = _DECLARERS | {"read", "unset", "mapfile", "readarray", "getopts", "compgen"}
_TYPE_OPTION = re.compile(r"-\w*[aAin]")
_NUMERIC_VARIABLE = re.compile(r"(?:S?RANDOM|OPTIND|HISTCMD|SECONDS)\+?=")
_NOT_A_NUMBER = re.compile(r"[A-Za-z_$`]")
_EVALUATING_PARAMETER = re.compile(
    r"\$\{(?:!|#?\w+\[(?![@*]\]|\d+\])|[\w@*[\]]+(?:@P|:(?![-=?+]|[-\d :]*\})))"
)
"""${!name}, ${array[name]}, ${name@P} and ${text:name}."""
_ARITHMETIC_TESTS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"})
_CODE_OPTION = re.compile(r"-[a-zA-Z]*[ceE]|--(?:eval|command|wrap|expression)")
_ASSIGNMENT = re.compile(r"\w+\+?=")


@dataclass(frozen=True)
class ProgramText:
    """Text that `program` will run."""

    program: str
    language: Literal["sh", "shell", "arithmetic", "other"]
    """"sh" is one word that a POSIX shell reads whole. "shell" is any other route to a shell, and
    "arithmetic" one on which only a substitution would run."""
    word: Word | None
    """None if the text could come from anywhere in the command."""


def code_in(script: Script) -> Iterator[ProgramText]:
    for command in script.commands:
        texts = [word.text for word in command.words]
        for place, word in enumerate([] if command.keyword else command.words):
            # Any word may be the program, after `nice`, `srun` or `apptainer exec image`.
            program = word.text.rpartition("/")[2]
            if found := list(_given_to(program, command.words[place + 1 :], command)):
                if texts[0] not in ("echo", "printf", "grep"):
                    yield from found
                break
        yield from _given_to_unknown_program(command)
        yield from _evaluated_by_bash(command)
    if _evaluates_variables(script):
        yield ProgramText("the shell's arithmetic", "arithmetic", None)


def _stdin(command: Command) -> list[Word]:
    """Its here-documents and here-strings."""
    given = (each for each in command.redirections if each.operator.startswith("<<"))
    return [each.document or each.target for each in given]


def _is_process(word: Word) -> bool:
    return any(isinstance(part, Computed) and part.is_process for part in word.parts)


def _is_fed_by_command(command: Command) -> bool:
    return command.piped or any(
        each.operator == "<" and _is_process(each.target) for each in command.redirections
    )


def _given_to_unknown_program(command: Command) -> Iterator[ProgramText]:
    """`$SHELL -c TEXT` and `$PYTHON -c TEXT`. A single word after `$TOOL -c` is only an argument."""
    words = command.words
    for program, option, text in zip(words, words[1:], words[2:], strict=False):
        if program.expands and re.fullmatch("-[a-z]*c", option.text) and re.search(r"[\s(]", text.text):
            yield _code("the program in a variable", "shell", text)


def _given_to(program: str, arguments: list[Word], command: Command) -> Iterator[ProgramText]:
    if program in _REREAD_ARGUMENTS:
        yield from (_code(program, "shell", word) for word in [*arguments, *_stdin(command)])
    elif program == "env" and arguments and arguments[0].text.startswith(("-S", "--split-string")):
        yield from (_code(program, "shell", word) for word in arguments[:2])
    elif _FILTERS.fullmatch(program):
        yield from (_code(program, "other", word) for word in _filter_programs(arguments))
    elif program in ("source", ".") and command.words[0].text == program:
        if any(_is_process(word) or word.text.startswith("/dev/") for word in arguments[:1]):
            yield ProgramText(program, "shell", None)
    elif _SHELLS.fullmatch(program):
        yield from _interpreted(program, "sh", arguments, command)
    elif _OTHER_SHELLS.fullmatch(program):
        yield from _interpreted(program, "shell", arguments, command)
    elif _LANGUAGES.fullmatch(program):
        yield from _interpreted(program, "other", arguments, command)


def _code(program: str, language: Literal["sh", "shell", "other"], word: Word) -> ProgramText:
    if word.expands and language != "other":
        return ProgramText(program, "shell", None)
    return ProgramText(program, language, word)


def _interpreted(
    program: str, language: Literal["sh", "shell", "other"], arguments: list[Word], command: Command
) -> Iterator[ProgramText]:
    indirect: Literal["shell", "other"] = "other" if language == "other" else "shell"
    own_options = _OWN_OPTIONS_WITH_OPERAND.get(program.rstrip("0123456789."), "").split()
    for place, word in enumerate(arguments):
        previous = arguments[place - 1].text if place else ""
        if word.text.startswith(("--wrap=", "--command=", "--eval=")):
            yield _code(program, indirect, word)
        elif _CODE_OPTION.fullmatch(word.text) and (language != "sh" or "c" in word.text):
            yield from (_code(program, language, word) for word in _operands(arguments[place + 1 :])[:1])
            return
        elif word.text in ("-", "-s"):
            break
        elif previous in own_options or _OPTION_WITH_OPERAND.fullmatch(previous):
            continue
        elif language != "shell" and not word.text.startswith(("-", "+")):
            if _is_process(word):
                yield ProgramText(program, indirect, None)
            return  # a script, to which the rest are plain arguments
    yield from (_code(program, indirect, word) for word in _stdin(command))
    if _is_fed_by_command(command):
        yield ProgramText(program, indirect, None)


def _operands(arguments: list[Word]) -> list[Word]:
    return [word for word in arguments if not word.text.startswith("-")]


def _filter_programs(arguments: list[Word]) -> list[Word]:
    options = ["", *(word.text for word in arguments)]
    if given := [word for option, word in zip(options, arguments, strict=False) if option == "-e"]:
        return given
    free = [word for option, word in zip(options, arguments, strict=False) if option not in ("-v", "-F")]
    return [] if "-f" in options else _operands(free)[:1]


def _evaluated_by_bash(command: Command) -> Iterator[ProgramText]:
    """Where bash wants a number or a name, it runs the command in `a[$(...)]`, even if that was quoted."""
    texts = [word.text for word in command.words]
    if command.keyword == "[[" and _ARITHMETIC_TESTS.intersection(texts):
        yield from (ProgramText("[[ ]]", "shell", word) for word in _numeric_operands(command.words))
    yield from (ProgramText("the shell's arithmetic", "shell", word) for word in _variable_names(command))


def _numeric_operands(words: list[Word]) -> Iterator[Word]:
    for place, word in enumerate(words):
        if word.text in _ARITHMETIC_TESTS:
            yield from words[max(0, place - 1) : place + 2]


def _variable_names(command: Command) -> list[Word]:
    """The words that a built-in command takes for the names of variables."""
    words = list(itertools.dropwhile(lambda word: word.text in ("builtin", "command"), command.words))
    program = words[0].text if words and not command.keyword else ""
    if program in _REREAD_NAMES:
        return [word for word in words[1:] if not _ASSIGNMENT.match(word.text)]
    if program in ("printf", "test", "[", "wait"):
        return [name for option, name in itertools.pairwise(words) if option.text in ("-v", "-p")]
    return []


def _evaluates_variables(script: Script) -> bool:
    """Whether bash may take what a variable holds, or a command prints, for a number or a name.

    A value can get there from anywhere in the command: through `for`, `read`, a function or a file.
    """
    for start, end, kind in script.regions:
        if kind is RegionKind.SUBSCRIPT or (
            kind is RegionKind.ARITHMETIC and _NOT_A_NUMBER.search(script.text, start + 1, end)
        ):
            return True
        if kind is RegionKind.PARAMETER and _EVALUATING_PARAMETER.match(script.text, start, end):
            return True
    has_arrays = any(region.kind is RegionKind.ARRAY for region in script.regions)
    for command in script.commands:
        texts = [word.text for word in command.words]
        if (
            any(word.expands for word in _variable_names(command))
            or any(_NUMERIC_VARIABLE.match(word.text) for word in [*command.assignments, *command.words])
            or (command.keyword == "[[" and _ARITHMETIC_TESTS.intersection(texts))
            or "let" in texts[:1]
            or (_DECLARERS.intersection(texts[:2]) and (has_arrays or any(map(_TYPE_OPTION.match, texts))))
        ):
            return True
    return False
