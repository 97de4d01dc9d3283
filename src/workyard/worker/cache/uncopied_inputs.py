"""Large inputs that one task gets without a copy.

Most are read by one task only, so the first is given the cached file itself. It may alter that file,
which from then on is used only through a copy that hashes right.
A 512 MB file in and out took 1.98 s of CPU with this, and 2.29 s without.
"""

from collections import Counter
from collections.abc import Awaitable, Callable

from workyard.blobs.writer import BlobWriter
from workyard.model.data import DIGEST_BYTES, Blob
from workyard.model.errors import WorkyardError
from workyard.system import threads
from workyard.worker.cache.cache import Cache
from workyard.worker.machine.workspace import uncopied_key

_FROM_BYTES = 16 << 20


class UncopiedInputs:
    """`ask_digest` gives the digest of a task's blob that has only a name."""

    def __init__(self, cache: Cache, ask_digest: Callable[[int, Blob], Awaitable[bytes]]) -> None:
        self._cache, self._ask_digest = cache, ask_digest

    def suitable(self, files: list[Blob], every: list[Blob]) -> list[Blob]:
        """Those of a task's files that are large, new to this worker, and in `every` once."""
        cache = self._cache
        large = [blob for blob in files if blob.size >= _FROM_BYTES]
        uses = Counter(blob.digest for blob in every) if large else {}
        return [
            b
            for b in large
            if uses[b.digest] == 1 and not (b.digest in cache or uncopied_key(b.digest) in cache)
        ]

    async def recover(self, task: int, blob: Blob, path: bytes) -> bool:
        """Create `path` from a handed-over file, if there is one that is still the blob."""
        if (key := uncopied_key(blob.digest)) not in self._cache:
            return False
        try:
            digest = blob.digest if len(blob.digest) == DIGEST_BYTES else await self._ask_digest(task, blob)
        except WorkyardError:
            return False
        sink = BlobWriter(path, 0o600, blob, digest)
        try:
            return await threads.shared.finish(sink.take, self._cache.path(key), False, False)
        except BaseException:
            await threads.shared.finish(sink.discard)
            raise
