"""Errors that a user can act on, and the one way that Workyard speaks to its user."""

import contextlib
import errno
import math
import os
import re
import signal
import stat
import sys
from collections.abc import Callable, Hashable
from typing import IO, Any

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


class InUse(BadInput):
    """A live run has that name or directory."""


class TooManyProcesses(WorkyardError):
    """The system will not let this user start another process or thread."""


class WorkerFailed(WorkyardError):
    """A worker has left for trouble of its own. A new one may do better."""

    LOCAL_STATUS = os.EX_TEMPFAIL
    """How a program's own worker then exits, to be replaced."""


class Unreachable(WorkyardError):
    """No manager or catalog answered. Trying again may work."""


class Refused(WorkyardError):
    """The other end answered and said no. Trying again will not work."""


class ProtocolError(WorkyardError):
    """The other end broke the protocol, which costs it the connection."""


def printable(text: str) -> str:
    """Spell out control characters, so that a task's output cannot drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], text)


message_listeners: list[Callable[[str], None]] = []
"""Each gets a copy of what `say` shows."""


def say(message: str) -> None:
    """A message that cannot be shown is dropped, since it must not end the work that it is about."""
    for listener in message_listeners:
        listener(message)
    try:
        print(f"workyard: {printable(message)}", file=sys.stderr, flush=True)
    except OSError as error:
        if isinstance(error, BrokenPipeError) or is_hangup(error, sys.stderr):
            silence(sys.stderr)


class SayOnce:
    """Passes on the first message about each topic, for `most` topics. By default the text is the topic."""

    def __init__(self, say: Callable[[str], None] = say, most: float = math.inf) -> None:
        self.topics: set[Hashable] = set()
        self._say, self._most = say, most

    def __call__(self, text: str, topic: Hashable = None) -> None:
        if (topic := topic or text) not in self.topics and len(self.topics) < self._most:
            self.topics.add(topic)
            self._say(text)


def is_hangup(error: OSError, stream: IO[Any]) -> bool:
    """Whether the stream is a terminal that has gone, as after `& disown` and a logout."""
    return error.errno == errno.EIO and stat.S_ISCHR(os.fstat(stream.fileno()).st_mode)


def silence(stream: IO[Any]) -> None:
    """Send all that is written from now on to nowhere, with what Python would fail to flush at exit."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def exit_status(command: Callable[[], int], failure_status: int, prefix: str = "") -> int:
    """Run a command of ours, and turn what may end it early into a message and a status."""
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # It was closed, as by `>&-`.
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
    try:
        status = command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader, such as `head`, has had enough.
        silence(sys.stdout)
        return 128 + signal.SIGPIPE
    except (WorkyardError, OSError) as error:
        if isinstance(error, OSError) and isinstance(error.filename, str | bytes | os.PathLike):
            say(f"{prefix}{os.fsdecode(error.filename)}: {error.strerror}")
        else:
            say(f"{prefix}{error}")
        return failure_status
    return status
