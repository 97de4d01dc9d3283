"""Keep the arguments of tasks that may have to run again, after their clients have let go of them."""

import contextlib
from collections import Counter

from msgspec.structs import replace

from workyard.blobs.store import BlobStore, replace_blobs
from workyard.model.data import Blob
from workyard.model.task import Spec, Task


class PreservedArguments:
    """Links to blobs, named by digest so that a restarted manager finds them."""

    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._uses: Counter[bytes] = Counter()

    def preserve(self, spec: Spec, task: Task) -> tuple[Spec, Task, list[bytes]]:
        """Copies that name those links, and what to pass to `release`."""
        digests: list[bytes] = []

        def keep(blob: Blob) -> Blob:
            digests.append(blob.digest)
            self._uses[blob.digest] += 1
            key = self._store.lineage_key(blob.digest)
            if self._uses[blob.digest] == 1:
                # If this fails, so does only a recomputation, which then names the file.
                with contextlib.suppress(OSError):
                    self._store.link(blob, key)
            return Blob(blob.digest, blob.size, key)

        function, modules, extra = replace_blobs([spec.function, spec.modules, task.extra], keep)
        return replace(spec, function=function, modules=modules), replace(task, extra=extra), digests

    def release(self, digests: list[bytes]) -> None:
        for digest in digests:
            self._uses[digest] -= 1
            if not self._uses[digest]:
                del self._uses[digest]
                self._store.delete(self._store.lineage_key(digest))
