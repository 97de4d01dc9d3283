"""Keep the arguments of tasks that may have to run again, after their clients have let go of them."""

import contextlib
import os
from collections import Counter

from msgspec.structs import replace

from workyard.model.data import Blob, Data
from workyard.model.result import Result, replace_stored
from workyard.model.task import Spec, Task


class PreservedArguments:
    """Links to blobs, named by digest so that a restarted manager finds them."""

    def __init__(self, directory: bytes) -> None:
        self._directory = directory
        self._uses: Counter[bytes] = Counter()

    def preserve(self, spec: Spec, task: Task) -> tuple[Spec, Task, list[bytes]]:
        """Copies that name this directory's files, and what to pass to `release`."""
        digests: list[bytes] = []

        def keep_blob(blob: Blob) -> Blob:
            if not blob.path:
                return blob
            digests.append(blob.digest)
            return self._link(blob)

        def keep(data: Data) -> Data:
            return keep_blob(data) if isinstance(data, Blob) else data

        def keep_result(result: Result | None) -> Result | None:
            if result and result.detail:
                replace_stored(detail := replace(result.detail), keep_blob)
                return replace(result, detail=detail)
            return result

        spec = replace(
            spec, function=list(map(keep, spec.function)), modules=spec.modules and keep_blob(spec.modules)
        )
        if extra := task.extra:
            inputs = extra.inputs and [
                replace(given, entries=[replace(entry, data=keep(entry.data)) for entry in given.entries])
                for given in extra.inputs
            ]
            parents = [replace(parent, result=keep_result(parent.result)) for parent in extra.parents]
            extra = replace(extra, parts=list(map(keep, extra.parts)), inputs=inputs, parents=parents)
        return spec, replace(task, extra=extra), digests

    def release(self, digests: list[bytes]) -> None:
        for digest in digests:
            self._uses[digest] -= 1
            if not self._uses[digest]:
                del self._uses[digest]
                with contextlib.suppress(OSError):
                    os.unlink(self._path(digest))

    def _link(self, blob: Blob) -> Blob:
        self._uses[blob.digest] += 1
        if self._uses[blob.digest] == 1:
            # If this fails, so does only a recomputation, which then names the file.
            with contextlib.suppress(OSError):
                os.makedirs(self._directory, exist_ok=True)
                os.link(blob.path, self._path(blob.digest))
        return Blob(blob.digest, blob.size, self._path(blob.digest))

    def _path(self, digest: bytes) -> bytes:
        return os.path.join(self._directory, digest.hex().encode())
