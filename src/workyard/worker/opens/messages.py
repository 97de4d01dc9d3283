"""What a slot and the watcher say to each other, each with its length before it."""

import socket

import msgspec
from msgspec import Struct

from workyard.model.data import Opened


class Begin(Struct, array_like=True):
    """A command is about to start."""

    named: list[bytes]
    programs: list[bytes] = []
    """The user's own, which it also names. With none it is not watched, and gets no answers."""
    directory: bytes = b""
    """Where it runs, unless that is a sandbox."""
    libraries: list[bytes] = []
    """The directories on its search paths."""
    session: tuple[int, int] = (0, 0)
    is_beside_user: bool = True
    """It was submitted from this host."""


ToWatcher = Begin | None
"""None says that the command has ended."""
ToSlot = Opened | None
"""None says that the command may start."""


def send(link: socket.socket, message: ToWatcher | ToSlot) -> None:
    data = msgspec.msgpack.encode(message)
    link.sendall(len(data).to_bytes(4, "big") + data, socket.MSG_NOSIGNAL)


def receive(link: socket.socket) -> bytes:
    return _exactly(link, int.from_bytes(_exactly(link, 4), "big"))


def _exactly(link: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := link.recv(size - len(data))):
            raise ConnectionError("the other end has gone")
        data += more
    return data
