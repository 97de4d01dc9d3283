"""A slot's copies of an input that its commands share, handed from each to the next while they stay true.

Comparing a copy with the cache's file takes about a quarter of the time of making and removing another.
"""

import contextlib
import os
import stat

from workyard.worker.machine import disk

_MOST_BYTES = 16 << 20
_PIECE_BYTES = 1 << 17


class Copies:
    def __init__(self, directory: bytes) -> None:
        self._directory = directory
        self._placed: dict[bytes, tuple[bytes, int]] = {}
        """The current task's copies: the name in the sandbox and the inode, for each source."""
        self._placed_bytes = 0
        self._earlier: set[bytes] = set()
        self._kept: dict[bytes, bytes] = {}
        self._pieces: tuple[bytearray, bytearray] | None = None

    def place(self, source: bytes, size: int, sandbox: bytes, name: bytes, mode: int) -> None:
        """Create a file that lies directly in the sandbox."""
        path = sandbox + b"/" + name
        if (kept := self._kept.get(source)) and self._renew(kept, source, size, mode):
            os.rename(self._kept.pop(source), path)
        elif disk.copy_file(source, path, mode):
            return  # A clone costs less still.
        if self._placed_bytes + size <= _MOST_BYTES:
            self._placed[source] = name, os.lstat(path).st_ino
            self._placed_bytes += size

    def rescue(self, sandbox: bytes) -> None:
        """Before the sandbox is emptied: keep the copies that two tasks in a row have had, and no others."""
        if not (self._placed or self._kept):
            return
        while self._kept:
            disk.remove(self._kept.popitem()[1])
        placed, self._placed, self._placed_bytes = self._placed, {}, 0
        for number, source in enumerate(placed.keys() & self._earlier):
            path, inode = sandbox + b"/" + placed[source][0], placed[source][1]
            with contextlib.suppress(OSError):
                # The task may have put something else there, or a link in place of the sandbox.
                if os.lstat(path).st_ino == inode and not os.path.islink(sandbox):
                    os.rename(path, kept := b"%s/copy-%d" % (self._directory, number))
                    self._kept[source] = kept
        self._earlier = set(placed)

    def _renew(self, copy: bytes, source: bytes, size: int, mode: int) -> bool:
        """Whether the copy is as good as a new one, whatever a task did to it."""
        try:
            status = os.lstat(copy)
            if (status.st_mode, status.st_nlink, status.st_size) != (stat.S_IFREG | mode, 1, size):
                return False
            ours, theirs = self._pieces = self._pieces or (bytearray(_PIECE_BYTES), bytearray(_PIECE_BYTES))
            with open(copy, "rb", buffering=0) as used, open(source, "rb", buffering=0) as original:
                while count := original.readinto(theirs):
                    if used.readinto(ours) != count or not ours.startswith(memoryview(theirs)[:count]):
                        return False
            os.utime(copy)
        except OSError:
            return False
        return True
