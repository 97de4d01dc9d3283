"""Linux's inotify: what any process on this host does to the files in chosen directories."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterator

CLOSE_WRITE, CLOSE_NOWRITE, OPEN = 0x8, 0x10, 0x20
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
OVERFLOW, UNWATCHED, IS_DIRECTORY = 0x4000, 0x8000, 0x40000000
_ONLY_DIRECTORY = 0x1000000
_EVENT = struct.Struct("iIII")
_READ_BYTES = 1 << 21
"""Enough for a whole queue, unless the names are long."""
_LEAST_WATCHES = 8192
_libc = ctypes.CDLL(None, use_errno=True)


def most_watches() -> int:
    """For all of this user's processes together."""
    with contextlib.suppress(OSError), open("/proc/sys/fs/inotify/max_user_watches") as file:
        return int(file.read())
    return _LEAST_WATCHES


def _checked(returned: int) -> int:
    if returned < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return returned


class Inotify:
    def __init__(self) -> None:
        self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._buffer = memoryview(bytearray(_READ_BYTES))

    def watch(self, directory: bytes, mask: int) -> int:
        """The number that its events will have, which is the same if it is watched already."""
        return _checked(_libc.inotify_add_watch(self.descriptor, directory, mask | _ONLY_DIRECTORY))

    def unwatch(self, number: int) -> None:
        _libc.inotify_rm_watch(self.descriptor, number)

    def events(self) -> Iterator[tuple[int, int, bytes]]:
        """The watch's number, the mask and the name of each that has happened so far."""
        is_full = True
        while is_full:
            try:
                size = os.readv(self.descriptor, [self._buffer])
            except BlockingIOError:
                return
            data, at, is_full = bytes(self._buffer[:size]), 0, size > _READ_BYTES - 4096
            while at < size:
                number, mask, _, length = _EVENT.unpack_from(data, at)
                at += _EVENT.size + length
                yield number, mask, data[at - length : at].rstrip(b"\0")
