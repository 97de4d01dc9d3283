"""The journal file: a line that names the format, then records, each behind its length and CRC-32.

A file that was cut at any byte reads as the records before the cut.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from workyard.journal.search import Sieve
from workyard.model.errors import BadInput
from workyard.model.records import Record

VERSION = 1
_TITLE = b"workyard journal "
HEADER = _TITLE + b"%d\n" % VERSION

_PREFIX = struct.Struct(">II")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


def encode(record: Record) -> bytes:
    body = _encode(record)
    return _PREFIX.pack(len(body), zlib.crc32(body)) + body


class Reader:
    """Reads a journal that may still be growing. Each call of `read` goes on from the last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        self.damaged = False
        """Whether reading stopped at something other than the end or a cut."""
        self._inode: int | None = None

    def replaced(self) -> bool:
        """Whether a new manager has written the file afresh, so that it needs a new reader."""
        return self._inode is not None and self.path.exists() and self.path.stat().st_ino != self._inode

    def read(self, until: int | None = None, sieve: Sieve | None = None) -> Iterator[Record]:
        if not self.path.exists() or self.replaced():
            return
        with self.path.open("rb", buffering=1 << 20) as file:
            status = os.fstat(file.fileno())
            self._inode = status.st_ino
            end = status.st_size if until is None else min(until, status.st_size)
            if not self.offset and not self._accept(file.readline(64)):
                return
            file.seek(self.offset)
            while self.offset + _PREFIX.size <= end:
                length, checksum = _PREFIX.unpack(file.read(_PREFIX.size))
                if self.offset + _PREFIX.size + length > end:
                    return
                body = file.read(length)
                if not length or zlib.crc32(body) != checksum:
                    self.damaged = True
                    return
                self.offset += _PREFIX.size + length
                if sieve is None or sieve(body):
                    yield self._record(body)

    def _accept(self, header: bytes) -> bool:
        if header == HEADER:
            self.offset = len(header)
        elif header.startswith(_TITLE) and header.endswith(b"\n"):
            raise BadInput(f"{self.path} was written by a newer Workyard", hint="upgrade Workyard to open it")
        elif not HEADER.startswith(header):
            raise BadInput(f"{self.path} is not a Workyard journal", hint="move it away, or use another name")
        return header == HEADER

    def _record(self, body: bytes) -> Record:
        try:
            record: Record = _decode(body)
        except msgspec.DecodeError as error:
            raise BadInput(f"{self.path} has a record that this Workyard cannot read: {error}") from None
        return record
