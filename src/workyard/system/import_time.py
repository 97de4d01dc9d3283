"""Tell what a program does while it imports a module from what it does later.

A worker repeats the first kind by importing the module too. Every program that imports Workyard loads this.
"""

import functools
import socket
import sys
import types
import weakref
from collections.abc import Iterator

later_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()
"""Those made outside any import, since `note_sockets`."""


def module_frames(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    """Among it and its callers, those that run the top level of a module other than the script."""
    while frame:
        table = frame.f_globals
        if (
            frame.f_code.co_name == "<module>"
            and table.get("__spec__")
            and table.get("__name__") != "__main__"
        ):
            yield frame
        frame = frame.f_back


def note_sockets() -> None:
    """An audit hook would tell as much, but would slow every `id()` of the program."""
    make = socket.socket.__init__

    @functools.wraps(make)
    def make_and_note(self: socket.socket, *args: int, **options: int) -> None:
        make(self, *args, **options)
        if not any(module_frames(sys._getframe())):
            later_sockets.add(self)

    socket.socket.__init__ = make_and_note  # type: ignore[method-assign, assignment]
