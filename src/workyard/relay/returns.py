"""Results on their way up, with the files that they name, until the manager above has them."""

import os
from collections import defaultdict
from collections.abc import Iterable

from workyard.blobs import archive
from workyard.blobs.digests import PackedInput
from workyard.blobs.store import BlobStore
from workyard.blobs.writer import BlobUnavailable
from workyard.model.data import Blob
from workyard.model.reports import describe, detail_of, fail
from workyard.model.result import Outcome, Result, blobs_of
from workyard.model.task import Extra


def pack_outputs(result: Result, extra: Extra, directory: bytes) -> PackedInput:
    """Put in the result what the relay's manager stored for it. This blocks on the disk."""
    packed = PackedInput(directory)

    def describe_file(path: bytes) -> Blob:
        return packed.add(archive.describe_file(path), path)

    paths = [output.path if output.staged else b"" for output in extra.outputs or ()]
    try:
        detail_of(result).outputs = [
            archive.pack(path, packed.keep, describe_file) if os.path.exists(path) else []
            for path in (*paths, extra.unlisted_to)
        ]
    except OSError as error:
        fail(result, Outcome.OUTPUT_STORE, "the relay cannot read an output", describe(error))
    return packed


class UnackedResults:
    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self.results: dict[int, Result] = {}
        self._files: dict[int, tuple[list[tuple[Blob, bytes]], bytes, PackedInput | None]] = {}
        self._paths: defaultdict[bytes, list[bytes]] = defaultdict(list)

    def add(self, result: Result, directory: bytes = b"", packed: PackedInput | None = None) -> None:
        self.results[result.id] = result
        if result.detail and ((blobs := blobs_of(result)) or packed):
            files = [(blob, self._store.path(blob)) for blob in blobs]
            files += packed.files.values() if packed else ()
            self._files[result.id] = files, directory, packed
            for blob, path in files:
                self._paths[blob.digest].append(path)

    def locate(self, digest: bytes) -> bytes:
        if digest not in self._paths:
            raise BlobUnavailable("the relay no longer has it")
        return self._paths[digest][-1]

    def drop(self, ids: Iterable[int]) -> list[bytes]:
        """Returns the paths that can now be removed."""
        unwanted = []
        for task_id in ids:
            self.results.pop(task_id, None)
            if task_id in self._files:
                files, directory, _ = self._files.pop(task_id)
                unwanted += [directory, *(path for _, path in files)]
                for blob, path in files:
                    self._paths[blob.digest].remove(path)
                    if not self._paths[blob.digest]:
                        del self._paths[blob.digest]
        return unwanted
