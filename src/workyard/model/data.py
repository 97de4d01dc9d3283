"""Bytes and files as they travel: small ones inside a message, large ones by name."""

from enum import IntEnum

from msgspec import Struct

INLINE_LIMIT = 32 * 1024
"""Data up to this many bytes may ride in a message. Anything larger is a Blob."""
NAME_BYTES = 16
"""A `Blob.digest` of this length is a random name, as a temporary result has, and not a digest."""


class Blob(Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """Content named by its BLAKE3 digest, and fetched over a bulk connection."""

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
