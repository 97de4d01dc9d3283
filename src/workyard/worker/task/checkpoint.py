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
_STILL_S = 0.25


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
        self._changed_at = time.monotonic()
        self._until = self._changed_at + grace_s / 2
        self._marks: set[tuple[int, int, int]] = set()

    def should_wait(self, pids: Iterable[int]) -> bool:
        """For half of the grace at most. A file that is open but does not change is not being written."""
        now, marks = time.monotonic(), {mark for pid in pids for mark in self._open_for_writing(pid)}
        if marks != self._marks:
            self._marks, self._changed_at = marks, now
        self.is_writing = bool(marks) and now < self._changed_at + _STILL_S
        return self.is_writing and now < self._until

    def _open_for_writing(self, pid: int) -> list[tuple[int, int, int]]:
        """A file that is only appended to is of use at any length."""
        marks = []
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError, IndexError):
                    if os.readlink(link := os.fsencode(f"/proc/{pid}/fd/{number}")).startswith(self._prefix):
                        flags = int(process_tree.read_proc(pid, f"fdinfo/{number}").split()[3], 8)
                        if flags & (os.O_WRONLY | os.O_RDWR) and not flags & os.O_APPEND:
                            status = os.stat(link)
                            marks.append((status.st_ino, status.st_size, status.st_mtime_ns))
        return marks
