"""Disk work that is better done on the loop than on a thread.

A trip to a thread costs about 0.1 ms, which is ten times what a small file on a local disk takes, and a
task that waits for another pays for three. A network filesystem can hang, so it is never touched from here.
A workflow of 400 rules in a chain took 1.35 s of CPU with this, and 1.46 s without.
"""

import functools
import math
import os
import re
import stat
import time
from collections.abc import Callable, Iterable

from workyard.manager.files.tracking.tracker import named_by
from workyard.model.data import INLINE_LIMIT, Use
from workyard.model.task import Task

_LOCAL_KINDS = {b"ext2", b"ext3", b"ext4", b"xfs", b"btrfs", b"zfs", b"f2fs", b"tmpfs", b"overlay"}
_MOST_FILES = 128
_SLOW_S = 0.05
_REST_S = 30.0


def other_mounts(table: bytes) -> set[bytes]:
    """The mount points in a /proc/self/mounts that are no local disk. The root is the empty name."""
    entries = (line.split(b" ") for line in table.splitlines())
    return {
        re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), place).rstrip(b"/")
        for _, place, kind, *_ in entries
        if kind not in _LOCAL_KINDS
    }


class LocalDisk:
    def __init__(self, table: str = "/proc/self/mounts") -> None:
        with open(table, "rb") as file:
            self._others = other_mounts(file.read())
        self._resting_until = 0.0
        self.holds = functools.lru_cache(maxsize=4096)(self._holds)
        """Whether a directory is on a local disk, and reached through no link and no other filesystem."""

    def attempt(self, work: Callable[[], object]) -> bool:
        """Do `work` now, unless the disk was lately slow. Returns whether it was done."""
        if (began := time.monotonic()) < self._resting_until:
            return False
        work()
        if time.monotonic() - began > _SLOW_S:
            self._resting_until = began + _REST_S
        return True

    def has_all_of(self, tasks: Iterable[Task], *, inputs: bool = True) -> bool:
        """Whether these have few files, each on a local disk, and either small or absent.

        One that is only named may be large, since only its end is read.
        """
        paths: list[bytes] = []
        named_paths: list[bytes] = []
        for task in tasks:
            if extra := task.extra:
                for given in (inputs and extra.inputs) or ():
                    if given.piece:
                        return False
                    if given.path:
                        paths.append(given.path)
                paths += [output.path for output in extra.outputs or ()]
                for named in named_by(task):
                    if named.use in (Use.PATTERN, Use.GROUP, Use.FILES):
                        return False
                    if named.use is not Use.VARIABLE:
                        named_paths.append(named.path)
            if len(paths) + len(named_paths) > _MOST_FILES:
                return False
        return all(map(self._is_small, paths)) and all(self._is_small(it, math.inf) for it in named_paths)

    def _is_small(self, path: bytes, most_bytes: float = INLINE_LIMIT) -> bool:
        if not self._leads_to(path):
            return False
        try:
            status = os.lstat(path)
        except OSError:
            return True
        return stat.S_ISREG(status.st_mode) and status.st_size <= most_bytes

    def _leads_to(self, path: bytes) -> bool:
        parent, slash, name = path.rpartition(b"/")
        return (
            bool(slash) and name not in (b"", b".", b"..") and path not in self._others and self.holds(parent)
        )

    def _holds(self, directory: bytes) -> bool:
        if not directory:
            return directory not in self._others
        return directory.count(b"/") < 50 and self._leads_to(directory) and not os.path.islink(directory)
