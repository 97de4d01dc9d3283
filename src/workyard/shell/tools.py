"""The system's standard file tools, and what a command line that runs only them can do.

Nothing shows beforehand what a program will do, so this goes by the few whose behaviour is fixed by a
standard. Any other is taken to be able to do anything.
"""

import functools
import os
import re

from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable
from workyard.shell.tree import Command, Redirection

_DIGITS = str.maketrans("123456789", "0" * 9)
_ONLY_PRINT = frozenset(
    ": [ basename cat cksum cmp comm cut diff dirname echo exit expr false fold grep head join md5sum nl od "
    "paste printf rev seq sha1sum sha256sum sleep tac tail test tr true wc zcat".translate(_DIGITS).split()
)
_WRITE_ARGUMENTS = frozenset({"mkdir", "sort", "touch", "uniq"})
_TOOLS = _ONLY_PRINT | _WRITE_ARGUMENTS | {"cp"}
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


def writes_only_named_files(line: str) -> bool:
    """Whether its only effect is on files whose names it spells out."""
    # A workflow's commands mostly differ only in their numbers, so few have to be read.
    return _writes_only_named_files(line.translate(_DIGITS))


@functools.lru_cache(1024)
def _writes_only_named_files(line: str) -> bool:
    try:
        commands = read(line).commands
    except Unreadable:
        return False
    return all(_is_known(command) and all(map(_is_named, command.redirections)) for command in commands)


def _is_known(command: Command) -> bool:
    if command.keyword or not command.words:
        return True  # The commands inside it are listed too.
    program = command.words[0].text
    if program in _ONLY_PRINT:
        return True
    if any(word.expands for word in command.words):
        return False
    if program == "cp":
        # With an option it may copy a directory, and so make files that the line does not name.
        return not any(word.text.startswith("-") for word in command.words)
    return program in _WRITE_ARGUMENTS


def _is_named(redirection: Redirection) -> bool:
    """To bash, a name such as `/dev/tcp/host/80` is a connection."""
    target = redirection.target
    return not target.expands and (not target.text.startswith("/dev/") or target.text in _HARMLESS_DEVICES)
