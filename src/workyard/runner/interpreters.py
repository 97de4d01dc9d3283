"""Find where a command hands text to a second interpreter, for which the first one's quotes do nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from workyard.runner.syntax import Command, Script, Word

_SHELLS = re.compile(r"(?:ba|da|a|k|mk|z)?sh")
_OPTION_WITH_OPERAND = re.compile(r"[-+][a-z]*o|--(?:rcfile|init-file|require|threads|procs)")
_OWN_OPTIONS_WITH_OPERAND = {
    "bash": "-O +O",
    "python": "-W -X",
    "perl": "-I",
    "ruby": "-I -r",
    "julia": "-t -p",
}
_OTHER_SHELLS = re.compile(r"t?csh|fish|su|runuser|flock|script|sbatch|qsub|bsub")
_LANGUAGES = re.compile(r"(?:python|pypy|perl|ruby|node|php|julia|lua|Rscript|R|octave|gnuplot)[\d.]*")
_FILTERS = re.compile(r"[gmn]?awk|sed")
_REREAD_ARGUMENTS = frozenset({"ssh", "eval", "trap", "watch", "alias", "let", "parallel"})
_REREAD_NAMES = frozenset({"declare", "typeset", "local", "export", "readonly", "read", "unset"})
_ARITHMETIC_TESTS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"})
_CODE_OPTION = re.compile(r"-[a-zA-Z]*[ceE]|--(?:eval|command|wrap|expression)")
_ASSIGNMENT = re.compile(r"\w+\+?=")


@dataclass(frozen=True)
class Code:
    """Text that `program` will run."""

    program: str
    language: Literal["sh", "shell", "other"]
    """"sh" is one word that a POSIX shell reads whole. "shell" is any other route to a shell."""
    word: Word | None
    """None if the text could come from anywhere in the command."""


def code_in(script: Script) -> Iterator[Code]:
    for command in script.commands:
        texts = [word.text for word in command.words]
        for place, word in enumerate(command.words):
            # Any word may be the program, after `nice`, `srun` or `apptainer exec image`.
            program = word.text.rpartition("/")[2]
            if found := list(_given_to(program, command.words[place + 1 :], command)):
                if texts[0] not in ("echo", "printf", "grep"):
                    yield from found
                break
        yield from _given_to_unknown_program(command)
        yield from _evaluated_by_bash(command, script)


def _given_to_unknown_program(command: Command) -> Iterator[Code]:
    """`$SHELL -c TEXT` and `$PYTHON -c TEXT`. A single word after `$TOOL -c` is only an argument."""
    words = command.words
    for program, option, text in zip(words, words[1:], words[2:], strict=False):
        if program.expands and re.fullmatch("-[a-z]*c", option.text) and re.search(r"[\s(]", text.text):
            yield _code("the program in a variable", "shell", text)


def _given_to(program: str, arguments: list[Word], command: Command) -> Iterator[Code]:
    if program in _REREAD_ARGUMENTS:
        yield from (_code(program, "shell", word) for word in [*arguments, *command.stdin])
    elif program == "env" and arguments and arguments[0].text.startswith(("-S", "--split-string")):
        yield from (_code(program, "shell", word) for word in arguments[:2])
    elif _FILTERS.fullmatch(program):
        yield from (_code(program, "other", word) for word in _filter_programs(arguments))
    elif _SHELLS.fullmatch(program):
        yield from _interpreted(program, "sh", arguments, command)
    elif _OTHER_SHELLS.fullmatch(program):
        yield from _interpreted(program, "shell", arguments, command)
    elif _LANGUAGES.fullmatch(program):
        yield from _interpreted(program, "other", arguments, command)


def _code(program: str, language: Literal["sh", "shell", "other"], word: Word) -> Code:
    if word.expands and language != "other":
        return Code(program, "shell", None)
    return Code(program, language, word)


def _interpreted(
    program: str, language: Literal["sh", "shell", "other"], arguments: list[Word], command: Command
) -> Iterator[Code]:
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
            return  # a script, to which the rest are plain arguments
    yield from (_code(program, indirect, word) for word in command.stdin)
    if command.piped:
        yield Code(program, indirect, None)


def _operands(arguments: list[Word]) -> list[Word]:
    return [word for word in arguments if not word.text.startswith("-")]


def _filter_programs(arguments: list[Word]) -> list[Word]:
    options = ["", *(word.text for word in arguments)]
    if given := [word for option, word in zip(options, arguments, strict=False) if option == "-e"]:
        return given
    free = [word for option, word in zip(options, arguments, strict=False) if option not in ("-v", "-F")]
    return [] if "-f" in options else _operands(free)[:1]


def _evaluated_by_bash(command: Command, script: Script) -> Iterator[Code]:
    """bash, which may be /bin/sh, runs the command in a quoted `a[$(...)]` if it wants a number or name."""
    texts = [word.text for word in command.words]
    for place, word in enumerate(command.words):
        assigns = _ASSIGNMENT.match(word.text)
        if (
            (assigns and (script.has_arithmetic or "-i" in texts[:place]) and _only_assigns(texts[:place]))
            or (place and texts[0] in _REREAD_NAMES and not assigns)
            or (place and texts[0] in ("printf", "test", "[") and texts[place - 1] == "-v")
            or (not place and re.match(r"\w+\[", word.text))
        ):
            yield Code("the shell's arithmetic", "shell", word)
    if texts and _ARITHMETIC_TESTS.intersection(texts) and {"[[", "]]"}.intersection(texts):
        yield Code("[[ ]]", "shell", None)


def _only_assigns(texts: list[str]) -> bool:
    return bool(texts and texts[0] in _REREAD_NAMES) or all(map(_ASSIGNMENT.match, texts))
