"""The journal file: a line that names the format, then records, each behind its length and CRC-32.

A file that was cut at any byte reads as the records before the cut. Past a damaged record, reading goes on
at the next one, which is found by the bytes that every record begins with:

    length  CRC-32  body
    .. ..   .. ..   84 a4 "type" ...

A task may have printed a journal, so those bytes can also lie inside a record. A place that has them counts
only if the damaged record's length or its CRC says that it ends there, or if records follow on from there
for further than any output that a record could hold.
"""

import mmap
import os
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from workyard.blobs.store import may_have_paths, replace_blobs, with_key
from workyard.journal.search import Sieve
from workyard.model.data import INLINE_LIMIT
from workyard.model.errors import BadInput
from workyard.model.records import Record, Started

VERSION = 1
HEADER = b"workyard journal %d\n" % VERSION
_ANY_HEADER = re.compile(rb"workyard journal [1-9]\d*\n")

_PREFIX = struct.Struct(">II")
_TAG = msgspec.msgpack.encode("type")
_TAG_AT = _PREFIX.size + 1
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


def encode(record: Record) -> bytes:
    body = _encode(record)
    return _PREFIX.pack(len(body), zlib.crc32(body)) + body


class Damage(NamedTuple):
    start: int
    end: int
    is_harmless: bool
    """It hit only the header or a record's length, so that every record was still read."""


class Reader:
    """Reads a journal that may still be growing. Each call of `read` goes on from the last."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0
        self.damage: dict[int, Damage] = {}
        """What was passed over, by where it starts. A cut is not among these."""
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
            if not self.offset and not self._pass_header(file, end):
                return
            file.seek(self.offset)
            while self.offset + _PREFIX.size <= end:
                length, checksum = _PREFIX.unpack(file.read(_PREFIX.size))
                after = self.offset + _PREFIX.size + length
                if not (after <= end and (body := file.read(length)) and zlib.crc32(body) == checksum):
                    with _mapped(file, end) as data:
                        if after > end and _is_cut_short(data, self.offset):
                            return
                        damage = self.damage[self.offset] = _measure_damage(data, self.offset)
                        body = data[self.offset + _PREFIX.size : damage.end] if damage.is_harmless else b""
                    if damage.end == end and not body:
                        return  # The next call looks again: NFS can show zeros for what is being written.
                    after = file.seek(damage.end)
                self.offset = after
                if body and (sieve is None or sieve(body)):
                    yield self._record(body)

    def describe_damage(self) -> str:
        if not self.damage:
            return ""
        lost = sum(each.end - each.start for each in self.damage.values() if not each.is_harmless)
        others = f" and {len(self.damage) - 1:,} more" if len(self.damage) > 1 else ""
        cost = f"{lost:,} bytes of it cannot be read" if lost else "every record could still be read"
        return f"the journal {self.path} is damaged at byte {min(self.damage):,}{others}: {cost}"

    def _pass_header(self, file: BinaryIO, end: int) -> bool:
        """False if the file ends inside it."""
        header = file.read(len(HEADER))
        if HEADER.startswith(header):
            self.offset = len(HEADER) if header == HEADER else 0
            return header == HEADER
        with _mapped(file, end) as data:
            starts = (place for place in _boundaries(data, 0) if place < end)
            first = next((place for place in starts if place == len(HEADER) or _leads_on(data, place)), 0)
            # One flipped bit can turn the number into another.
            flips = (int.from_bytes(header, "big") ^ int.from_bytes(HEADER, "big")).bit_count()
            if _ANY_HEADER.match(data[:64]) and not (flips == 1 and first == len(HEADER)):
                raise BadInput(
                    f"{self.path} was written by a newer Workyard, or its first line is damaged",
                    hint=f"upgrade Workyard, or if no newer one wrote it, end that line in {VERSION}",
                )
        if not first:
            raise BadInput(
                f"{self.path} is not a Workyard journal, or all of it is damaged",
                hint="move it away, or use another name",
            )
        self.offset, self.damage[0] = first, Damage(0, first, first <= len(HEADER))
        return True

    def _record(self, body: bytes) -> Record:
        try:
            record: Record = _decode(body)
        except msgspec.DecodeError as error:
            raise BadInput(f"{self.path} has a record that this Workyard cannot read: {error}") from None
        # A start names no blob, and is a third of a workflow's journal.
        is_old = not isinstance(record, Started) and may_have_paths(body)
        return replace_blobs(record, with_key) if is_old else record


def _mapped(file: BinaryIO, size: int) -> mmap.mmap:
    return mmap.mmap(file.fileno(), size, mmap.MAP_PRIVATE, mmap.PROT_READ)


def _is_boundary(data: mmap.mmap, place: int) -> bool:
    """Whether a record seems to start here, or the file ends here or just after."""
    return place <= len(data) and _TAG.startswith(data[place + _TAG_AT : place + _TAG_AT + len(_TAG)])


def _boundaries(data: mmap.mmap, after: int) -> Iterator[int]:
    while (after := data.find(_TAG, after + _TAG_AT + 1) - _TAG_AT) > 0:
        yield after
    yield len(data)


def _stated_end(data: mmap.mmap, start: int) -> int:
    return start + _PREFIX.size + int.from_bytes(data[start : start + 4], "big")


def _is_cut_short(data: mmap.mmap, start: int) -> bool:
    """Whether the file ends inside this record by its body's own account, as well as by its length."""
    with memoryview(data) as view, view[start + _PREFIX.size :] as body:
        try:
            msgspec.msgpack.decode(body, type=msgspec.Raw)
        except msgspec.DecodeError as error:
            return "truncated" in str(error) and _is_boundary(data, start)
    return False


def _leads_on(data: mmap.mmap, start: int) -> bool:
    place = start
    while place < len(data) and place - start <= INLINE_LIMIT:
        if (after := _stated_end(data, place)) > len(data):
            return _is_cut_short(data, place)
        if not _is_boundary(data, place := after):
            return False
    return True


def _measure_damage(data: mmap.mmap, start: int) -> Damage:
    body_start, end = start + _PREFIX.size, _stated_end(data, start)
    if not (end == len(data) or data[end + _TAG_AT : end + _TAG_AT + len(_TAG)] == _TAG):
        end = next(place for place in _boundaries(data, start) if _leads_on(data, place))
    # If only its length is wrong, the body up to some boundary still has the right CRC.
    (_, checksum), summed_to, so_far = _PREFIX.unpack_from(data, start), body_start, 0
    with memoryview(data) as view:
        for place in _boundaries(data, body_start):
            so_far, summed_to = zlib.crc32(view[summed_to:place], so_far), place
            if so_far == checksum and place > body_start:
                return Damage(start, place, is_harmless=True)
            if place > end + INLINE_LIMIT:
                break
    return Damage(start, end, is_harmless=False)
