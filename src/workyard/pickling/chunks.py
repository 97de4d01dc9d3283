"""A blob's content in pieces. Processes that only pass blobs on need this, and not `pickle`."""

import os
from collections.abc import Sequence

from workyard.model.data import Blob

_SHARED_HASHING_BYTES = 32 << 20

Chunks = Sequence[bytes | bytearray | memoryview]


def describe(chunks: Chunks) -> Blob:
    from blake3 import blake3

    size = sum(map(len, chunks))
    hasher = blake3(max_threads=min(4, len(os.sched_getaffinity(0))) if size >= _SHARED_HASHING_BYTES else 1)
    for chunk in chunks:
        hasher.update(chunk)
    return Blob(hasher.digest(), size)
