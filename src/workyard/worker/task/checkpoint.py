"""A task's checkpoint directory, in its slot. It is there whole or not at all, whenever the slot dies."""

import contextlib
import os
import time
from collections.abc import Iterable

from workyard.model.data import Blob
from workyard.worker.machine import disk, process_tree
from workyard.worker.machine.workspace import Workspace

VARIABLE = b"WORKYARD_CHECKPOINT"
LOOK_S = 0.01
_PATIENCE_S = 0.5
_SAVING_BYTES_A_SECOND = 500_000
"""A file that stays open and grows more slowly, such as a log or a database, is not being saved."""


def path_in(directory: bytes) -> bytes:
    return directory + b"/checkpoint"


def restore(workspace: Workspace, directory: bytes, saved: Blob | None) -> None:
    from workyard.blobs import checkpoint_file

    disk.remove(draft := path_in(directory) + b".draft")
    if saved:
        checkpoint_file.extract(workspace.cached(saved.digest), draft)
    else:
        os.mkdir(draft)
    os.rename(draft, path_in(directory))


def remove(directory: bytes) -> None:
    draft = path_in(directory) + b".draft"
    with contextlib.suppress(OSError):
        os.rename(path_in(directory), draft)
    disk.remove(draft)


class WriteWatch:
    """A task that is interrupted while it writes a file there would leave half of it. So that waits."""

    def __init__(self, directory: bytes, grace_s: float) -> None:
        self.is_writing = False
        self._prefix = os.path.realpath(path_in(directory)) + b"/"
        self._began, self._most_s = time.monotonic(), grace_s / 2
        self._first_sizes: dict[int, int] = {}

    def should_wait(self, pids: Iterable[int]) -> bool:
        """For half of the grace at most."""
        sizes = {inode: size for pid in pids for inode, size in self._open_for_writing(pid)}
        grown = sum(size - self._first_sizes.setdefault(inode, size) for inode, size in sizes.items())
        waited_s = time.monotonic() - self._began
        self.is_writing = grown > waited_s * _SAVING_BYTES_A_SECOND
        return bool(sizes) and waited_s < self._most_s and (self.is_writing or waited_s < _PATIENCE_S)

    def _open_for_writing(self, pid: int) -> list[tuple[int, int]]:
        """Inodes and sizes. A file that is only appended to is of use at any length."""
        files = []
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError, IndexError):
                    if os.readlink(link := os.fsencode(f"/proc/{pid}/fd/{number}")).startswith(self._prefix):
                        flags = int(process_tree.read_proc(pid, f"fdinfo/{number}").split()[3], 8)
                        if flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND:
                            status = os.stat(link)
                            files.append((status.st_ino, status.st_size))
        return files
