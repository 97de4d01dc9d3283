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

from workyard.blobs.store import BlobStore, checksum_of, hasher_for
from workyard.model.data import Blob, Data
from workyard.model.errors import WorkyardError
from workyard.model.result import Detail, replace_stored
from workyard.model.units import show_path

Note = TypeVar("Note")

_NOTE_MARK = b"\xc1"
"""No MessagePack begins so."""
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


def lacks_digest(blob: Blob) -> bool:
    return bool(blob.key) and not checksum_of(blob)


def name_by_digest(store: BlobStore, detail: Detail) -> None:
    """Give a checksum to each of a result's blobs that travelled under a random name."""
    replace_stored(
        detail, lambda it: it if checksum_of(it) else store.with_checksum(it, _checksum(it, store.path(it)))
    )


def first_damaged(store: BlobStore, stored: Iterable[Data | None]) -> bytes:
    """The path of the first blob whose file is gone, or is not as it was stored. Empty if there is none."""
    blobs = (it for it in stored if isinstance(it, Blob) and it.key)
    return next((store.path(blob) for blob in blobs if not _is_whole(blob, store.path(blob))), b"")


def check(store: BlobStore, stored: Iterable[Data]) -> None:
    if path := first_damaged(store, stored):
        raise Damaged(f"{show_path(path)} is damaged or gone", hint="a resume runs its task again")


def check_unless_fresh(store: BlobStore, blob: Blob) -> None:
    """For a blob of the run that is going on. Raises Damaged or OSError."""
    if blob.key and checksum_of(blob):
        status = os.stat(store.path(blob))
        if time.time() - status.st_mtime > _FRESH_S:
            _check_once(store, Blob(blob.digest, blob.size, blob.key), status.st_ctime_ns)


@functools.lru_cache(maxsize=256)
def _check_once(store: BlobStore, blob: Blob, changed_ns: int) -> None:
    """A hundred workers may want one argument."""
    check(store, [blob])


def _is_whole(blob: Blob, path: bytes) -> bool:
    try:
        expected = checksum_of(blob)
        return os.stat(path).st_size == blob.size and (not expected or _checksum(blob, path) == expected)
    except OSError:
        return False


def _checksum(blob: Blob, path: bytes) -> bytes:
    from workyard.blobs.archive import hash_file

    hash_file(path, (hasher := hasher_for(blob)).update)
    return hasher.digest()
