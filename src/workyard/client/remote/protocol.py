"""What passes through ssh: after the gateway's one line of greeting, frames as in `wire.framing`."""

import msgspec

from workyard import __version__
from workyard.wire.messages import VERSION, Problem

GREETING = f"workyard gateway {__version__} (protocol {VERSION})\n".encode()
"""What comes before it is a login script's."""
MANAGER, STDOUT, STDERR = range(3)


class Call(msgspec.Struct, tag=True, array_like=True):
    """Of a method of `Gateway`."""

    token: int
    method: str
    arguments: msgspec.Raw
    in_order: bool
    """Finish it before taking the next frame. Otherwise it gets a thread."""


class Reply(msgspec.Struct, tag=True, array_like=True):
    token: int
    value: msgspec.Raw
    error: Problem | None = None


class Passed(msgspec.Struct, tag=True, array_like=True):
    """One message to or from the manager, or some of a command's output. Empty at the manager's end."""

    stream: int
    data: bytes


def framed(body: bytes) -> bytes:
    return len(body).to_bytes(4, "big") + body
