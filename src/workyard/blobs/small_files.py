"""Create many small files, on two threads. Everything here blocks on the disk.

A directory takes one new name at a time, so the threads fall into step: one writes its file while the other
creates the next. A file took 12.5 µs that way on ext4, and 16 µs on one thread.
"""

import contextlib
import os
from collections.abc import Iterator

from workyard.model.errors import TooManyProcesses
from workyard.system.process_limit import start_thread

_File = tuple[bytes, int, bytes]
_MOST_WAITING = 1000
_TWO_THREADS_FROM = 100


class SmallFiles:
    """A file is certain to be there only after `flush`. No thread outlasts a call, even one that fails."""

    def __init__(self) -> None:
        self._waiting: list[_File] = []

    def add(self, path: bytes, mode: int, data: bytes) -> None:
        """`path` must not exist."""
        self._waiting.append((path, mode, data))
        if len(self._waiting) == _MOST_WAITING:
            self.flush()

    def flush(self) -> None:
        files, self._waiting = self._waiting, []
        (_create if len(files) < _TWO_THREADS_FROM else _create_on_two_threads)(iter(files))


def _create_on_two_threads(files: Iterator[_File]) -> None:
    errors: list[Exception] = []

    def share() -> None:
        try:
            _create(files)
        except Exception as error:
            errors.append(error)

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(TooManyProcesses):
            stack.callback(start_thread(share).join)
        _create(files)
    if errors:
        raise errors[0]


def _create(files: Iterator[_File]) -> None:
    for path, mode, data in files:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)
