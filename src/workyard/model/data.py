"""Bytes and files as they travel: small ones inside a message, large ones by name."""

from enum import IntEnum

from msgspec import Struct

INLINE_LIMIT = 32 * 1024
"""Data up to this many bytes may ride in a message. Anything larger is a Blob."""
HASH_LIMIT = 256 << 20
"""A larger file is not read just to be recognised later: its size and times stand for it."""
DIGEST_BYTES, FILE_NAME_BYTES, RANDOM_NAME_BYTES = 32, 24, 16
"""The length of a `Blob.digest` tells whether it comes from content, from a file's status, or from chance."""


class Blob(Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """Content that is fetched over a bulk connection, by its BLAKE3 digest or by a name."""

    digest: bytes
    size: int
    path: bytes = b""
    """Where the manager and its clients read it. Workers neither use nor set this."""


Data = bytes | Blob


class Kind(IntEnum):
    FILE = 0
    DIRECTORY = 1
    LINK = 2  # `data` is the target
    PACK = 3  # `data` is an encoded list of further entries, so that a large tree is a few blobs


class Entry(Struct, array_like=True, gc=False):
    """One item of a file or directory tree. The root has the empty path, and parents come first."""

    path: bytes
    kind: Kind
    mode: int
    data: Data = b""


class Stamp(Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """What a file or tree looked like. While `mark` is unchanged, so is the content."""

    path: bytes
    mark: bytes
    """A digest of sizes and times; empty if the path did not exist."""
    digest: bytes = b""
    """A digest of the content, where it was read."""
