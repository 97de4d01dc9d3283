"""Create a file from a blob's content, checked against its digest. Everything here blocks on the disk."""

import contextlib
import os
import stat
from collections.abc import Iterable

from blake3 import blake3

from workyard.model.data import NAME_BYTES, Blob
from workyard.model.errors import WorkyardError

_READ_BYTES = 1 << 18


class BlobUnavailable(WorkyardError):
    """The other end does not have the blob, or sent something else."""


class Sink:
    def __init__(self, path: bytes, mode: int, blob: Blob) -> None:
        self.whole = False
        self._path, self._mode, self._blob = path, mode, blob
        self._descriptor: int | None = None
        self._created = False
        self._hasher = blake3()
        self._hashed = len(blob.digest) != NAME_BYTES
        self._size = 0

    def write(self, pieces: Iterable[memoryview], last: bool) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self._mode)
            self._created = True
        for piece in pieces:
            self._count(piece)
            while piece:
                piece = piece[os.write(self._descriptor, piece) :]
        if last:
            self._close()
            self._check()

    def take(self, source: bytes, link: bool) -> bool:
        """Fill it from a file on this host, if that is the blob. If not, nothing is left."""
        try:
            with open(os.open(source, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode) or status.st_size != self._blob.size:
                    return False
                buffer = memoryview(bytearray(min(_READ_BYTES, status.st_size + 1)))
                pieces = (buffer[:size] for size in iter(lambda: file.readinto(buffer), 0))
                if link and status.st_uid == os.getuid() and self._link(source, status):
                    self._size = 0 if self._hashed else status.st_size
                    for piece in pieces if self._hashed else ():
                        self._count(piece)
                    self._check()
                else:
                    self.write(pieces, last=True)
        except (OSError, ValueError, BlobUnavailable):
            self.discard()
        return self.whole

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._close()
        if self._created:
            self._created, self._hasher, self._size = False, blake3(), 0
            os.unlink(self._path)

    def _link(self, source: bytes, status: os.stat_result) -> bool:
        try:
            os.link(source, self._path)
        except OSError:
            return False
        self._created = True
        if not os.path.samestat(os.lstat(self._path), status):
            raise BlobUnavailable("the file was replaced")
        return True

    def _count(self, piece: memoryview) -> None:
        self._size += len(piece)
        if self._hashed:
            self._hasher.update(piece)
        if self._size > self._blob.size:
            self._check()

    def _check(self) -> None:
        if self._size != self._blob.size or (self._hashed and self._hasher.digest() != self._blob.digest):
            raise BlobUnavailable("the content changed while it was being sent")
        self.whole = True

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
