"""What is said on a connection for blobs."""

from typing import Annotated

from msgspec import Meta, Struct

CHUNK_BYTES = 1 << 20
SHARED_FROM_BYTES = 2 << 20
"""Workers pass on blobs of this size or more. A smaller one is not worth a connection."""


class GetBlob(Struct, tag=True, array_like=True):
    token: int
    task: int
    """A task that uses the blob, or that made it."""
    digest: bytes
    nearby: bool = False
    """The answer may be Here."""
    peers: bool = False
    """The answer may be a Referral."""
    failed: str = ""
    """The worker to which it was last referred, in vain."""
    checked: bool = False
    """The asker will hash what it gets."""
    digest_only: bool = False


class Enough(Struct, tag=True, array_like=True):
    token: int


class Chunk(Struct, tag=True, array_like=True):
    """Its payload follows it."""

    token: int
    size: Annotated[int, Meta(ge=0, le=CHUNK_BYTES)]
    last: bool


class Gone(Struct, tag=True, array_like=True):
    token: int
    reason: str


class Here(Struct, tag=True, array_like=True):
    token: int
    path: bytes
    sealed: bool


class Hashed(Struct, tag=True, array_like=True):
    token: int
    digest: bytes


class BlobServer(Struct, array_like=True, frozen=True):
    """A worker that serves blobs to whoever presents its key."""

    worker: str
    host: str
    port: int
    key: str


class Lead(Struct, array_like=True):
    peer: BlobServer
    digest: bytes = b""
    """What the peer's copy must hash to, if the asker would not check it otherwise."""


class Referral(Struct, tag=True, array_like=True):
    token: int
    lead: Lead


Answer = Chunk | Gone | Here | Hashed | Referral
BulkMessage = GetBlob | Enough | Answer


class Sealed(bytes):
    """The path of a file that is never written again, so that a link to it is as good as a copy."""
