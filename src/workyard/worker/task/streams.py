"""Collect what commands print."""

import errno
import os

from workyard.model.data import INLINE_LIMIT, Data
from workyard.model.reports import TAIL_BYTES
from workyard.worker.task.outbox import Outbox

_PIPE_BYTES = 1 << 16
_IN_MEMORY_BYTES = 2 << 20


class OutputPipe:
    """A pipe that outlasts its tasks. Unlike a file, `> /dev/stderr` cannot truncate it.

    Output stays in memory unless it is very long or the task is slow, when the worker may want to read it.
    """

    def __init__(self, path: bytes) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.pending: list[bytes] = []
        self.tail = b""
        self.error: OSError | None = None
        self._path = path
        self._size = 0
        self._spilled = 0
        """How many bytes have gone to the file."""

    def pump(self) -> None:
        self.add(os.read(self.reader, _PIPE_BYTES))

    def add(self, data: bytes) -> None:
        self.tail = (self.tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        self.pending.append(data)
        self._size += len(data)
        if self._size > _IN_MEMORY_BYTES:
            self.spill()

    def spill(self) -> None:
        pending, self.pending, self._size = self.pending, [], 0
        if pending and not self.error:
            self._spilled += sum(map(len, pending))
            try:
                with open(self._path, "ab") as file:
                    file.writelines(pending)
            except OSError as error:
                self.error = error

    def take(self, outbox: Outbox, task: int) -> Data:
        data: Data = b""
        try:
            if self._spilled:
                self.spill()
                data = outbox.take_stream(task, self._path)
                if (len(data) if isinstance(data, bytes) else data.size) < self._spilled:
                    self.error = self.error or FileNotFoundError(errno.ENOENT, "It was deleted", self._path)
            else:
                data = (
                    outbox.keep(task, self.pending) if self._size > INLINE_LIMIT else b"".join(self.pending)
                )
        except OSError as error:
            self.error = error
        self.pending, self.tail, self._size, self._spilled = [], b"", 0, 0
        # Some programs make their output non-blocking, which the next would inherit.
        os.set_blocking(self.writer, True)
        return data
