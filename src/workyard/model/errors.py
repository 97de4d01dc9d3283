"""Errors that a user can act on, and the one way that Workyard speaks to its user."""

import re
import sys

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class WorkyardError(Exception):
    """Says what happened; `hint` names the next step."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.args[0]}\n  next: {self.hint}" if self.hint else str(self.args[0])


class BadInput(WorkyardError, ValueError):
    """The user gave something that cannot be used. Nothing was changed."""


class Unreachable(WorkyardError):
    """No manager or catalog answered. Trying again may work."""


class Refused(WorkyardError):
    """The other end answered and said no. Trying again will not work."""


class ProtocolError(WorkyardError):
    """The other end broke the protocol, which costs it the connection."""


def printable(text: str) -> str:
    """Spell out control characters, so that a task's output cannot drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], text)


def say(message: str) -> None:
    print(f"workyard: {printable(message)}", file=sys.stderr, flush=True)
