"""Collect what commands print."""

import contextlib
import errno
import fcntl
import os

from xxhash import xxh3_128

from workyard.model.data import INLINE_LIMIT, Data
from workyard.model.reports import TAIL_BYTES
from workyard.worker.task.outbox import Outbox

_BUFFER_BYTES = 4096
_PIPE_BYTES = 1 << 16
_WIDE_PIPE_BYTES = 1 << 18
"""For a command that prints whole buffers. With fewer switches, 1 MB from `cat` took a fifth less CPU."""


class OutputPipe:
    """A pipe that outlasts its tasks. Unlike a file, `> /dev/stderr` cannot truncate it.

    Output stays in memory unless it is too long for a message or the task is slow, when the worker may want
    to read it.
    """

    def __init__(self, path: bytes) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.pending: list[bytes] = []
        self.tail = b""
        self.error: OSError | None = None
        self.is_worth_a_pause = False
        """More is likely to follow in small pieces, for which the pipe has room."""
        self.checksums = False
        self._hasher: xxh3_128 | None = None
        self._path = path
        self._file = 0
        self._size = 0
        self._capacity = _PIPE_BYTES
        self._spilled = 0
        """How many bytes have gone to the file."""

    def pump(self) -> None:
        data = os.read(self.reader, self._capacity)
        if len(data) >= _BUFFER_BYTES and self._capacity == _PIPE_BYTES:
            self._resize(_WIDE_PIPE_BYTES)
            self.is_worth_a_pause = True
        self.is_worth_a_pause &= len(data) < _PIPE_BYTES
        self.add(data)

    def add(self, data: bytes) -> None:
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        self.pending.append(data)
        self._size += len(data)
        if self._size > INLINE_LIMIT:
            self.spill()

    def spill(self) -> None:
        pending, self.pending, self._size = self.pending, [], 0
        if pending and not self.error:
            self._spilled += len(data := b"".join(pending))
            if self.checksums:
                self._hasher = self._hasher or xxh3_128()
                self._hasher.update(data)
            try:
                self._file = self._file or os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                while data:
                    data = data[os.write(self._file, data) :]
            except OSError as error:
                self.error = error

    def take(self, outbox: Outbox, task: int) -> Data:
        data: Data = b""
        try:
            if self._spilled:
                self.spill()
                if file := self._file:
                    self._file = 0
                    os.close(file)
                checksum = self._hasher.digest() if self._hasher and not self.error else b""
                data = outbox.take_stream(task, self._path, checksum)
                if (len(data) if isinstance(data, bytes) else data.size) < self._spilled:
                    self.error = self.error or FileNotFoundError(errno.ENOENT, "It was deleted", self._path)
            else:
                data = b"".join(self.pending)
        except OSError as error:
            self.error = error
        self.pending, self.tail, self._size, self._spilled, self._hasher = [], b"", 0, 0, None
        # Some programs make their output non-blocking, which the next would inherit.
        os.set_blocking(self.writer, True)
        if self._capacity != _PIPE_BYTES:
            self._resize(_PIPE_BYTES)  # All of a user's pipes share one allowance.
            self.is_worth_a_pause = False
        return data

    def _resize(self, capacity: int) -> None:
        self._capacity = capacity
        with contextlib.suppress(OSError):
            fcntl.fcntl(self.reader, fcntl.F_SETPIPE_SZ, capacity)
