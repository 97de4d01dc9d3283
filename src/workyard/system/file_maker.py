"""Create many small files. Everything here blocks on the disk.

Only one thread at a time can add names to a directory, so a second one does the writing and closing.
On ext4 a file then took 26 microseconds, not 28.
"""

import os
import threading
from typing import TYPE_CHECKING

from workyard.system.trees import path_of

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_BATCH = 64
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_turn = threading.Lock()
"""Working in batches keeps two of them open, so only one Maker in a process does that at a time."""


def share_of(spare: int) -> int:
    """Keep this process's Makers within so many descriptors, beside one each. Returns how many they use."""
    if spare < 2 * _BATCH:
        _turn.acquire(blocking=False)
        return 0
    return 2 * _BATCH


class FileMaker:
    """The files are whole once its `with` block has ended without an error."""

    def __init__(self, root: bytes) -> None:
        self._root = root
        self._directory: int | None = None
        self._opened: list[tuple[int, bytes]] = []
        self._in_batches = False
        self._helper: ThreadPoolExecutor | None = None
        self._filling: Future[None] | None = None

    def __enter__(self) -> "FileMaker":
        self._in_batches = _turn.acquire(blocking=False)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            _fill(self._opened)
        finally:
            if self._directory is not None:
                os.close(self._directory)
            if self._helper:
                self._helper.shutdown()
            if self._in_batches:
                _turn.release()
            if self._filling:
                self._filling.result()

    def make(self, name: bytes, mode: int, data: bytes) -> None:
        """The empty name is the root itself."""
        path = path_of(self._root, name) if self._directory is None else name
        try:
            self._opened.append((os.open(path, _NEW, mode, dir_fd=self._directory), data))
        except OSError as error:
            error.filename = path_of(self._root, name)
            raise
        if not self._in_batches:
            _fill(self._opened)
        elif len(self._opened) >= _BATCH:
            self._hand_over()

    def _hand_over(self) -> None:
        if not self._helper:
            from concurrent.futures import ThreadPoolExecutor

            try:
                (helper := ThreadPoolExecutor(1)).submit(int)
            except RuntimeError:  # The user may have no more threads.
                _fill(self._opened)
                return
            self._helper, self._directory = helper, os.open(self._root, os.O_PATH)
        if self._filling:
            self._filling.result()
        self._filling, self._opened = self._helper.submit(_fill, self._opened), []


def _fill(opened: list[tuple[int, bytes]]) -> None:
    """Write and close each. All are closed, whatever fails."""
    try:
        while opened:
            descriptor, data = opened.pop()
            try:
                while data:
                    data = data[os.write(descriptor, data) :]
            finally:
                os.close(descriptor)
    finally:
        for descriptor, _ in opened:
            os.close(descriptor)
