"""The expansions with which commands commonly spell a path, and whose result is known without running them.

${f%.fq}  ${f##*/}  ${f/_R1/_R2}  ${REF:-hg38.fa}  $(basename "$f" .fq)  $(dirname "$f")  $(pwd)
"""

import functools
import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable
from workyard.shell.tree import Text, Variable, Word

_PARAMETER = re.compile(r"\$\{([A-Za-z_]\w*)(%%?|##?|//?|:?[-=?])(.*)\}", re.ASCII | re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\((?!\()(.*)\)|`(.*)`", re.DOTALL)
_LONGEST_PATH = 4096


class Computation(NamedTuple):
    operands: list[Word]
    result: Callable[..., str | None]
    """From the operands' texts. None if there is no telling."""
    default: Word | None = None
    """What stands in for an unset or empty first operand."""


@functools.lru_cache(256)
def computation(source: str) -> Computation | None:
    """`source` is the whole expansion, as it was written."""
    try:
        if found := _PARAMETER.fullmatch(source):
            return _parameter(*found.groups())
        if found := _SUBSTITUTION.fullmatch(source):
            return _substitution(found[1] or found[2] or "")
    except Unreadable:
        pass
    return None


def _parameter(name: str, operator: str, rest: str) -> Computation | None:
    variable = Word(0, parts=[Variable(name, True)])
    if operator.endswith("?"):
        return Computation([variable], str)
    operand = Word(0, parts=read(f': "{rest}"').commands[0].words[-1].parts)
    if operator[-1] in "-=":
        return Computation([variable], str, operand)
    if not {"'", '"', "\\"}.isdisjoint(rest):
        return None
    return Computation(
        [variable, operand], functools.partial(_replace if "/" in operator else _trim, operator)
    )


def _trim(operator: str, text: str, pattern: str) -> str | None:
    if len(text) > _LONGEST_PATH:
        return None
    for length in range(len(text) + 1) if len(operator) == 1 else range(len(text), -1, -1):
        at = length if "#" in operator else len(text) - length
        cut, kept = (text[:at], text[at:]) if "#" in operator else (text[at:], text[:at])
        if fnmatchcase(cut, pattern):
            return kept
    return text


def _replace(operator: str, text: str, operand: str) -> str | None:
    old, _, new = operand.partition("/")
    if not old or old[0] in "#%" or not set("*?[&").isdisjoint(operand):
        return None
    return text.replace(old, new, 1 if operator == "/" else -1)


def _substitution(text: str) -> Computation | None:
    script = read(text)
    if not script.commands or text[script.commands[0].end :].strip() or not script.commands[0].words:
        return None
    program, *operands = script.commands[0].words
    if program.text == "pwd":
        return Computation([Word(0, parts=[Variable("PWD", True)])], str)
    if any(
        isinstance(part, Text) and part.text.startswith("-") for word in operands for part in word.parts[:1]
    ):
        return None
    result = _PROGRAMS.get((program.text, len(operands)))
    return result and Computation(operands, result)


def _basename(path: str, suffix: str = "") -> str:
    name = os.path.basename(path.rstrip("/"))
    return name.removesuffix(suffix) or name


_PROGRAMS: dict[tuple[str, int], Callable[..., str]] = {
    ("basename", 1): _basename,
    ("basename", 2): _basename,
    ("dirname", 1): lambda path: os.path.dirname(path.rstrip("/") or path) or ".",
}
