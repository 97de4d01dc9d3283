"""Create a file from a blob's content, checked against its digest. Everything here blocks on the disk."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator

from blake3 import blake3

from workyard.model.data import DIGEST_BYTES, FILE_NAME_BYTES, HASH_LIMIT, Blob
from workyard.model.errors import WorkyardError
from workyard.system.copying import copy_whole
from workyard.system.preallocation import Preallocation

_READ_BYTES = 1 << 18
_PIECES_A_CALL = 1024
_CHANGED = "the content changed while it was being sent"


class BlobUnavailable(WorkyardError):
    """The other end does not have the blob, or sent something else."""


def name_of(path: bytes, status: os.stat_result) -> bytes:
    """Stands for the content of a file that is too large to hash first."""
    facts = b"%d %d %d %s" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns, path)
    return blake3(facts).digest(FILE_NAME_BYTES)


def check_unchanged(name: bytes, path: bytes, status: os.stat_result) -> None:
    """After reading a user's file. One that goes by its digest is checked where it arrives instead."""
    if len(name) == FILE_NAME_BYTES and name_of(path, status) != name:
        raise BlobUnavailable(_CHANGED)


def _write_all(descriptor: int, pieces: list[memoryview]) -> None:
    """In few calls, since each must win the interpreter back from the loop."""
    for start in range(0, len(pieces), _PIECES_A_CALL):
        written = os.writev(descriptor, some := pieces[start : start + _PIECES_A_CALL])
        for piece in some:
            piece, written = piece[written:], max(0, written - len(piece))
            while piece:
                piece = piece[os.write(descriptor, piece) :]


def _pieces_of(file: io.FileIO, size: int) -> Iterator[memoryview]:
    """Each lasts until the next."""
    buffer = memoryview(bytearray(min(_READ_BYTES, size + 1)))
    while count := file.readinto(buffer):
        yield buffer[:count]


class BlobWriter:
    """Content is checked against `digest`, or else against the blob's own, up to HASH_LIMIT."""

    def __init__(self, path: bytes, mode: int, blob: Blob, digest: bytes = b"") -> None:
        self.whole = False
        self._path, self._mode, self._blob = path, mode, blob
        self._descriptor: int | None = None
        self._created = False
        self._hasher = blake3()
        own = len(blob.digest) == DIGEST_BYTES and blob.size <= HASH_LIMIT
        self._digest = digest or (blob.digest if own else b"")
        self.checks = bool(self._digest)
        self._size, self._preallocation = 0, Preallocation(blob.size)

    def write(self, pieces: list[memoryview], last: bool) -> None:
        descriptor = self._open()
        for piece in pieces:
            self._count(piece)
        self._preallocation.cover(descriptor, self._size)
        _write_all(descriptor, pieces)
        if last:
            self._close()
            self._check()

    def take(self, source: bytes, sealed: bool, link: bool) -> bool:
        """Fill it from a file on this host, if that is the blob. If not, nothing is left."""
        try:
            with open(os.open(source, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode) or status.st_size != self._blob.size:
                    return False
                pieces = _pieces_of(file, status.st_size)
                if sealed and link and status.st_uid == os.getuid() and self._link(source, status):
                    self._size = 0 if self.checks else status.st_size
                    for piece in pieces if self.checks else ():
                        self._count(piece)
                    self._check()
                elif self.checks:
                    for piece in pieces:
                        self.write([piece], last=False)
                    self.write([], last=True)
                else:
                    copy_whole(file.fileno(), self._open())
                    self._size = os.fstat(self._open()).st_size
                    if not sealed:
                        check_unchanged(self._blob.digest, source, os.fstat(file.fileno()))
                    self._close()
                    self._check()
        except (OSError, ValueError, BlobUnavailable):
            self.discard()
        return self.whole

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._close()
        if self._created:
            self._created, self._hasher, self._size, self._preallocation = (
                False,
                blake3(),
                0,
                Preallocation(self._blob.size),
            )
            os.unlink(self._path)

    def _open(self) -> int:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self._mode)
            self._created = True
        return self._descriptor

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
        if self.checks:
            self._hasher.update(piece)
        if self._size > self._blob.size:
            self._check()

    def _check(self) -> None:
        if self._size != self._blob.size or (self.checks and self._hasher.digest() != self._digest):
            raise BlobUnavailable(_CHANGED)
        self.whole = True

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
