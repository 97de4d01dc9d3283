"""Checksums for what a run stores beside its journal: small files, and blobs. Everything here blocks.

What 0.1.0 stored has none, and is taken as it is.
"""

import contextlib
import functools
import os
import time
import zlib
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from workyard.model.data import DIGEST_BYTES, Blob, Data
from workyard.model.errors import WorkyardError
from workyard.model.result import Detail, replace_stored
from workyard.model.units import show_path

Note = TypeVar("Note")

_NOTE_MARK = b"\xc1"
"""No MessagePack begins so."""
_DIGEST_MARK = b".blake3-"
_FRESH_S = 10.0
"""For so long a file is read back from memory. Checking it then would add a fifth to the cost of a result."""


class Damaged(WorkyardError):
    """Something stored is not as it was written."""


def encode_note(note: object) -> bytes:
    body = msgspec.msgpack.encode(note)
    return _note_prefix(body) + body


def read_note(path: bytes, kind: type[Note]) -> Note:
    """Read a file that holds what `encode_note` gave. Raises Damaged or OSError."""
    with open(path, "rb") as file:
        content = file.read()
    body = content[5:]
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.msgpack.decode(body if content[:5] == _note_prefix(body) else content, type=kind)
    raise Damaged(f"{show_path(path)} is damaged")


def _note_prefix(body: bytes) -> bytes:
    return _NOTE_MARK + zlib.crc32(body).to_bytes(4, "big")


def has_digest(blob: Blob) -> bool:
    return bool(blob.path and _expected_digest(blob))


def lacks_digest(blob: Blob) -> bool:
    return bool(blob.path) and not _expected_digest(blob)


def name_by_digest(detail: Detail) -> None:
    """Add its digest to the file name of each of a result's blobs that travelled under a random name."""

    def renamed(blob: Blob) -> Blob:
        if has_digest(blob):
            return blob
        os.rename(blob.path, path := blob.path + _DIGEST_MARK + _digest(blob.path).hex().encode())
        return Blob(blob.digest, blob.size, path)

    replace_stored(detail, renamed)


def first_damaged(stored: Iterable[Data | None]) -> bytes:
    """The path of the first blob whose file is gone, or is not as it was stored. Empty if there is none."""
    return next((it.path for it in stored if isinstance(it, Blob) and it.path and not _is_whole(it)), b"")


def check(stored: Iterable[Data]) -> None:
    if path := first_damaged(stored):
        raise Damaged(f"{show_path(path)} is damaged or gone", hint="a resume runs its task again")


def check_unless_fresh(blob: Blob) -> None:
    """For a blob of the run that is going on. Raises Damaged or OSError."""
    if has_digest(blob):
        status = os.stat(blob.path)
        if time.time() - status.st_mtime > _FRESH_S:
            _check_once(Blob(blob.digest, blob.size, blob.path), status.st_ctime_ns)


@functools.lru_cache(maxsize=256)
def _check_once(blob: Blob, changed_ns: int) -> None:
    """A hundred workers may want one argument."""
    check([blob])


def _is_whole(blob: Blob) -> bool:
    try:
        expected = _expected_digest(blob)
        return os.stat(blob.path).st_size == blob.size and (not expected or _digest(blob.path) == expected)
    except OSError:
        return False


def _expected_digest(blob: Blob) -> bytes:
    if len(blob.digest) == DIGEST_BYTES:
        return blob.digest
    return bytes.fromhex(os.path.basename(blob.path).partition(_DIGEST_MARK)[2].decode())


def _digest(path: bytes) -> bytes:
    from workyard.blobs.archive import describe_file

    return describe_file(path).digest
