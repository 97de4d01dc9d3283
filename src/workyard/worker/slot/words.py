"""Split a command that needs no shell. Starting one would nearly halve the rate of short commands."""

import re

_PLAIN = rb"[\w@%+=:,./\x80-\xff-]"
_QUOTED = rb"""'([^']*)'|"([^"$`\\]*)"|\\([^\n])"""
_UNQUOTED_COMMAND = re.compile(rb"[ \t" + _PLAIN[1:] + b"*").fullmatch
_PIECES = re.compile(_QUOTED + b"|(" + _PLAIN + rb"+)|([ \t]+)|(.)", re.DOTALL).findall
_BUILT_IN = frozenset(
    b". : alias bg break cd command continue echo eval exec exit export fc fg getopts hash jobs kill printf "
    b"pwd read readonly return set shift test time times trap type ulimit umask unalias unset wait".split()
)
"""A program of the same name may exist, and behave differently."""


def split(command: bytes) -> list[bytes] | None:
    """The arguments that /bin/sh would pass, or None if it has more to do than that."""
    words = command.split() if _UNQUOTED_COMMAND(command) else _unquote(command)
    return words if words and words[0] and words[0] not in _BUILT_IN and b"=" not in words[0] else None


def _unquote(command: bytes) -> list[bytes] | None:
    words: list[list[bytes]] = [[]]
    for single, double, escaped, plain, blank, special in _PIECES(command):
        if special:
            return None
        if blank:
            words.append([])
        else:
            words[-1].append(single or double or escaped or plain)
    return [b"".join(pieces) for pieces in words if pieces]
