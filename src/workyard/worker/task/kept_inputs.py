"""Leave an input in the sandbox for the slot's next rule, which often reads the same reference file.

Copying and deleting 2 MB takes as long as starting a program. A copy is used again only if no rule has
changed it. Its times show that, unless it was made so lately that a change could have got the same times.
Then its content is compared.
"""

import os
import stat
from collections.abc import Callable
from typing import NamedTuple

from workyard.model.data import LINK_LIMIT, Blob, EntryKind, TreeEntry
from workyard.model.task import Input
from workyard.system.file_times import is_settled
from workyard.worker.machine import disk


class _Copy(NamedTuple):
    entry: TreeEntry
    blob: Blob
    mark: tuple[int, ...]
    would_show_change: bool


def _mark(status: os.stat_result) -> tuple[int, ...]:
    return (
        status.st_ino,
        status.st_mode,
        status.st_nlink,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
    )


class KeptInputs:
    """`cached` gives the path of a blob's original, by its digest."""

    def __init__(self, sandbox: bytes, cached: Callable[[bytes], bytes]) -> None:
        self.copies: dict[bytes, _Copy] = {}
        self._sandbox, self._cached = sandbox + b"/", cached

    def reuse(self, inputs: list[Input]) -> set[bytes]:
        """The names of those inputs that are in place. The other copies are deleted."""
        wanted = {file.name: file.entries for file in inputs}
        for name, copy in list(self.copies.items()):
            if wanted.get(name) != [copy.entry] or not self._is_intact(self._sandbox + name, copy):
                disk.remove(self._sandbox + name)
                del self.copies[name]
        return set(self.copies)

    def note(self, inputs: list[Input]) -> None:
        """The inputs are as a rule will find them. Only so much is kept, since no task is charged for it."""
        self.copies, room = {}, LINK_LIMIT
        for file in inputs:
            if (
                len(file.entries) != 1
                or b"/" in file.name
                or (entry := file.entries[0]).kind is not EntryKind.FILE
            ):
                continue
            if isinstance(blob := entry.data, Blob) and blob.size <= room:
                status = os.lstat(self._sandbox + file.name)
                if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                    self.copies[file.name] = _Copy(entry, blob, _mark(status), is_settled(status))
                    room -= blob.size

    def _is_intact(self, path: bytes, copy: _Copy) -> bool:
        try:
            return _mark(os.lstat(path)) == copy.mark and (
                copy.would_show_change or _read(path) == _read(self._cached(copy.blob.digest))
            )
        except OSError:
            return False


def _read(path: bytes) -> bytes:
    with open(path, "rb") as file:
        return file.read()
