"""The system's standard file tools, and what a command line that runs only them can do.

Nothing shows beforehand what a program will do, so this goes by the few whose behaviour is fixed by a
standard. Any other is taken to be able to do anything.
"""

import functools
import os
import re

from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable
from workyard.shell.tree import Command, Redirection, Word

_DIGITS = str.maketrans("123456789", "0" * 9)
"""Lines are read with every digit made a 0, so the tools' names are kept in that form too."""
_ONLY_PRINT = frozenset(
    ": [ basename cat cksum cmp comm cut diff dirname echo exit expr false fold grep head join md5sum nl od "
    "paste printf rev seq sha1sum sha256sum sleep tac tail test tr true wc zcat".translate(_DIGITS).split()
)
_TOOLS = _ONLY_PRINT | {"cp", "mkdir", "sort", "touch", "uniq"}
_SORT_WRITES_OR_RUNS = re.compile(r"-\w*o|--o|--co").match
"""`-o`, `--output` and `--compress-program`, however they are shortened or joined to others."""
_LOCALE = ("LC_", "LANG=")
_SYSTEM = (b"/bin/", b"/usr/bin/")
_ONE_COMMAND = re.compile(rb"(\w+) [^;&|$`()\n]*").fullmatch
_HARMLESS_DEVICES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")


def is_standard(name: bytes, search: bytes) -> bool:
    """Whether this PATH leads to the system's own such tool, from any directory, and not through a script."""
    if os.fsdecode(name).translate(_DIGITS) in _TOOLS:
        for directory in search.split(b":"):
            if not os.path.isabs(directory):
                break
            if os.access(path := os.path.join(directory, name), os.X_OK):
                return os.path.realpath(path).startswith(_SYSTEM) and _is_compiled(path)
    return False


def _is_compiled(path: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


def only_program(line: bytes) -> bytes:
    """The program of a line such as `cat *.txt > all`, whose status the shell passes on. Else empty."""
    return found[1] if (found := _ONE_COMMAND(line)) else b""


def written_arguments(line: str) -> list[str] | None:
    """The files that it may write, besides its redirections. None if it can have any other effect."""
    # A workflow's commands mostly differ only in their numbers, so few have to be read.
    words = _written_words(line.translate(_DIGITS))
    return None if words is None else [line[word.start : word.end].strip("'\"") for word in words]


@functools.lru_cache(1024)
def _written_words(line: str) -> list[Word] | None:
    try:
        commands = read(line).commands
    except Unreadable:
        return None
    words = []
    for command in commands:
        if (written := _written_by(command)) is None or not all(map(_is_named, command.redirections)):
            return None
        words += written
    return words


def _written_by(command: Command) -> list[Word] | None:
    # A variable such as PATH decides which program runs.
    if not all(word.text.startswith(_LOCALE) for word in command.assignments):
        return None
    if command.keyword or not command.words:
        return []  # The commands inside it are listed too.
    program, *arguments = command.words
    if program.text in _ONLY_PRINT:
        return []
    if any(word.expands for word in command.words):
        return None
    options = [word.text for word in arguments if word.text.startswith("-")]
    operands = [word for word in arguments if not word.text.startswith("-")]
    match program.text:
        case "mkdir" | "touch":
            return operands
        case "uniq" if "-" not in options:
            return operands[1:]
        case "cp" if not options:  # With one, it may copy a directory, whose files the line does not name.
            return operands[-1:]
        case "sort" if not any(map(_SORT_WRITES_OR_RUNS, options)):
            return []
    return None


def _is_named(redirection: Redirection) -> bool:
    """To bash, a name such as `/dev/tcp/host/80` is a connection."""
    target = redirection.target
    return not target.expands and (not target.text.startswith("/dev/") or target.text in _HARMLESS_DEVICES)
