"""Recognise a command line that needs no shell. Starting bash would halve the rate of short commands.

Such a line is one program, or one pipeline of them, with literal arguments and ordinary redirections.
"""

import os
import re
from typing import NamedTuple

from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable
from workyard.shell.tree import Command, Redirection, Script

_IN_WORD = rb"\w@%+=:,./\x80-\xff-"
_PLAIN = rb"[ \t%b]*" % _IN_WORD
_split_at_files = re.compile(rb"[ \t]([012]?)(<|>>?)[ \t]*([%b]+)" % _IN_WORD).split
"""Gives text, and then a descriptor, an operator, a path and more text for each redirection."""
_ONLY_WORDS = re.compile(_PLAIN).fullmatch
_ONLY_WORDS_AND_QUOTES = re.compile(rb"%b(?:'[^']*'%b)*" % (_PLAIN, _PLAIN)).fullmatch
_quoted_words = re.compile(rb"(?:[^ \t']+|'[^']*')+").findall
_NEEDS_A_SHELL = re.compile(rb"""[^'"\\]*?(?:[;$`(*?]|&&|\|\|)""").match
"""A list, an expansion or a wildcard before any quoting. Reading the line would find the same, slowly."""
_PLAIN_BYTES = bytes(byte for byte in range(256) if _ONLY_WORDS(bytes([byte])))
_ONLY_STRINGS = re.compile(rb"(?!-)(?:[^%\\]|%s|\\[nt])*").fullmatch
"""A format that every printf reads alike."""
_KEYWORDS = frozenset(
    b"case coproc do done elif else esac fi for function if in select then time until while".split()
)
_BUILT_IN = _KEYWORDS | frozenset(
    b". : [ alias bg bind break builtin caller cd command compgen complete compopt continue declare dirs "
    b"disown echo enable eval exec exit export fc fg getopts hash help history jobs kill let local logout "
    b"mapfile popd printf pushd pwd read readarray readonly return set shift shopt source suspend test "
    b"times trap type typeset ulimit umask unalias unset wait".split()
)
"""Built-in commands and keywords. A program of the same name may exist, and behave differently."""
_OPENS = {
    "<": (0, os.O_RDONLY),
    ">": (1, os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
    ">>": (1, os.O_WRONLY | os.O_CREAT | os.O_APPEND),
}
_MOST_WORDS_READ = 1000
"""Reading more takes longer than starting a shell."""
_STANDARD = ("0", "1", "2")


class FileToOpen(NamedTuple):
    descriptor: int
    path: bytes
    flags: int


class Copy(NamedTuple):
    descriptor: int
    source: int


class Program(NamedTuple):
    text: bytes
    """What a shell would be given to do the same."""
    arguments: list[bytes]
    redirections: tuple[FileToOpen | Copy, ...] = ()


def programs(line: bytes) -> list[Program] | None:
    """The stages of the line, or None if there is more for a shell to do."""
    if _ONLY_WORDS_AND_QUOTES(line):
        words = [word.replace(b"'", b"") for word in _quoted_words(line)] if b"'" in line else line.split()
        return [Program(line, words)] if words and b"=" not in words[0] else None
    if _NEEDS_A_SHELL(line):
        return None
    if all(stages := list(map(_unquoted_program, line.split(b"|")))):
        return list(filter(None, stages))
    return _read_programs(line) if line.count(b" ") <= _MOST_WORDS_READ else _programs_of_long(line)


def _unquoted_program(text: bytes) -> Program | None:
    """One like `sort a > b`, in a tenth of the time that reading it takes."""
    pieces = _split_at_files(text)
    arguments = (words := b" ".join(pieces[::4])).split()
    if not (arguments and _ONLY_WORDS(words)) or b"=" in arguments[0] or arguments[0] in _KEYWORDS:
        return None
    files = map(_file_to_open, pieces[1::4], map(bytes.decode, pieces[2::4]), pieces[3::4])
    return Program(text.strip(), arguments, tuple(files))


def _programs_of_long(line: bytes) -> list[Program] | None:
    """Plain words at its end, but for the first two, can only be further arguments of the last stage."""
    tail = b"".join(line[len(line.rstrip(_PLAIN_BYTES)) :].split(None, 2)[2:])
    head = line.removesuffix(tail)
    if head.count(b" ") > _MOST_WORDS_READ or not (found := _read_programs(head)):
        return None
    text, arguments, redirections = found.pop()
    return [*found, Program(text + b" " + tail, arguments + tail.split(), redirections)]


def _read_programs(line: bytes) -> list[Program] | None:
    try:
        script = read(os.fsdecode(line))
    except Unreadable:
        return None
    found = [_program(script.text[command.start : command.end], command) for command in _stages(script)]
    return list(filter(None, found)) if found and all(found) else None


def executable(arguments: list[bytes]) -> bytes | None:
    """What to start, or None if only a shell can run it."""
    name = arguments[0]
    if name == b"echo" and not (rest := b" ".join(arguments[1:])).startswith(b"-") and b"\\" not in rest:
        return b"/bin/echo"  # Without options or escapes, every echo prints the same.
    if name == b"printf" and len(arguments) > 1 and _ONLY_STRINGS(form := arguments[1]) and b"%s" in form:
        return b"/usr/bin/printf"
    return None if name in _BUILT_IN or not name else name


def printed(program: Program) -> bytes | None:
    """What it prints, if it is an `echo` that does nothing else."""
    name, *words = program.arguments
    is_echo = name == b"echo" and not program.redirections and executable(program.arguments)
    return b" ".join(words) + b"\n" if is_echo else None


def _stages(script: Script) -> list[Command]:
    """Empty unless they make up the whole script."""
    commands = script.commands
    pipes = [stage.pipe for pipeline in script.pipelines for stage in pipeline.stages]
    if not commands or pipes != ([] if len(commands) == 1 else ["|"] * (len(commands) - 1) + [""]):
        return []
    around = script.text[: commands[0].start] + script.text[commands[-1].end :]
    return [] if around.strip(" \t\n") else commands


def _program(text: str, command: Command) -> Program | None:
    if command.keyword or command.assignments or not command.words or any(w.expands for w in command.words):
        return None
    redirections = list(map(_redirection, command.redirections))
    if None in redirections:
        return None
    arguments = [os.fsencode(word.text) for word in command.words]
    return Program(os.fsencode(text), arguments, tuple(filter(None, redirections)))


def _redirection(redirection: Redirection) -> FileToOpen | Copy | None:
    descriptor, operator, target = redirection.descriptor, redirection.operator, redirection.target
    if target.expands or (descriptor and descriptor not in _STANDARD):
        return None
    if operator == ">&" and target.text in _STANDARD:
        return Copy(int(descriptor or 1), int(target.text))
    return _file_to_open(descriptor, operator, os.fsencode(target.text)) if operator in _OPENS else None


def _file_to_open(descriptor: str | bytes, operator: str, path: bytes) -> FileToOpen:
    usual, flags = _OPENS[operator]
    return FileToOpen(int(descriptor or usual), path, flags)
