"""Read a blob's file a piece at a time, to send it.

A piece that the kernel has in memory is read on the loop. A 512 MB file in and out took 1.98 s of CPU
that way, and 2.14 s with every piece read on a thread.
"""

import contextlib
import functools
import os

from workyard.blobs.bulk_messages import CHUNK_BYTES
from workyard.blobs.writer import check_unchanged

_NO_WAIT = 8


@functools.cache
def _reused() -> memoryview:
    return memoryview(bytearray(CHUNK_BYTES))


class BlobReader:
    """`name` is what the file must still be called at the end: see `check_unchanged`."""

    def __init__(self, path: bytes, name: bytes) -> None:
        self.ended = False
        self._path, self._name = path, name
        self._descriptor: int | None = None
        self._offset = self._size = 0

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def read(self) -> memoryview:
        """The next piece. This blocks on the disk, and closes the file after the last."""
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDONLY)
            self._size = os.fstat(self._descriptor).st_size
        data = os.pread(self._descriptor, CHUNK_BYTES, self._offset)
        self._offset += len(data)
        if not data or self._offset >= self._size:
            check_unchanged(self._name, self._path, os.fstat(self._descriptor))
            self.close()
            self.ended = True
        return memoryview(data)

    def read_from_memory(self, reuse: bool) -> memoryview | None:
        """The next piece, if the kernel has it at hand and it is not the last.

        With `reuse`, it lasts only until the next call on any BlobReader.
        """
        if self._descriptor is not None and self._offset + CHUNK_BYTES < self._size:
            buffer = _reused() if reuse else memoryview(bytearray(CHUNK_BYTES))
            with contextlib.suppress(OSError, NotImplementedError):
                count = os.preadv(self._descriptor, [buffer], self._offset, _NO_WAIT)
                self._offset += count
                return buffer[:count]
        return None

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
