"""Large arguments, results and files between a parent and the manager, in pieces, over the task's requests.

A parent names each upload, and says when its children no longer need it. Its key follows from the parent's id
and that name, so it still holds after the manager has restarted.
"""

import os
import shutil

from workyard.blobs import archive
from workyard.blobs.store import BlobStore
from workyard.model.data import Blob, TreeEntry
from workyard.model.errors import Refused
from workyard.model.result import Result, blobs_of
from workyard.model.task import SESSION_SHIFT
from workyard.system import threads
from workyard.system.trees import walk
from workyard.wire.task_requests import PIECE_BYTES, ChildUpload

_NAME_BYTES = 8


class ChildFiles:
    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._uploaders: set[int] = set()
        self._outputs: dict[int, dict[bytes, bytes]] = {}
        """By child that has outputs, the path of each large file that has been listed."""

    def stored(self, parent_id: int, blob: Blob) -> Blob:
        return Blob(blob.digest, blob.size, self._key(parent_id, blob.key, blob.digest))

    def place_of(self, task_id: int, position: int) -> bytes:
        self._outputs.setdefault(task_id, {})
        return b"%s/%d" % (self._directory(task_id, b"outputs"), position)

    def release(self, parent_id: int, name: bytes) -> None:
        threads.shared.run(shutil.rmtree, b"%s/%s" % (self._directory(parent_id), _hex(name)), True)

    def ended(self, parent_id: int) -> None:
        if parent_id in self._uploaders:
            self._uploaders.remove(parent_id)
            threads.shared.run(shutil.rmtree, self._directory(parent_id), True)

    def drop(self, result: Result, *, with_blobs: bool) -> None:
        for blob in blobs_of(result) if with_blobs else ():
            threads.shared.run(self._store.delete, blob.key)
        if self._outputs.pop(result.id, None) is not None:
            threads.shared.run(shutil.rmtree, self._directory(result.id, b"outputs"), True)

    async def upload(self, parent_id: int, piece: ChildUpload) -> None:
        self._uploaders.add(parent_id)
        await threads.shared.run(_write, self._store.path(self.stored(parent_id, piece.blob)), piece)

    async def list_outputs(self, result: Result, number: int) -> list[list[TreeEntry]]:
        places = [self.place_of(result.id, position) for position in range(number)]
        paths = self._outputs[result.id]

        def describe(path: bytes) -> Blob:
            paths[(blob := Blob(os.urandom(_NAME_BYTES), os.stat(path).st_size)).digest] = path
            return blob

        return await threads.shared.run(lambda: [archive.listing(it, walk(it), describe) for it in places])

    async def download(self, result: Result, digest: bytes, offset: int) -> bytes:
        paths = (self._store.path(blob) for blob in blobs_of(result) if blob.digest == digest)
        path = self._outputs.get(result.id, {}).get(digest) or next(paths, b"")
        if not path or offset < 0:
            raise Refused("the child's result has no such blob")
        return await threads.shared.run(_read, path, offset)

    def _key(self, parent_id: int, name: bytes, digest: bytes) -> bytes:
        tail = b"uploads-%d/%s/%s" % (parent_id, _hex(name), digest[:64].hex().encode())
        return self._store.spool_key(parent_id >> SESSION_SHIFT, tail)

    def _directory(self, task_id: int, kind: bytes = b"uploads") -> bytes:
        return b"%s/%s-%d" % (self._store.spool_of(task_id >> SESSION_SHIFT), kind, task_id)


def _hex(name: bytes) -> bytes:
    return name[:_NAME_BYTES].ljust(_NAME_BYTES).hex().encode()


def _write(path: bytes, piece: ChildUpload) -> None:
    """The file gets its name only if it has its digest, since workers' caches go by that."""
    draft, end = path + b".part", piece.offset + len(piece.data)
    if os.path.exists(path):
        return
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if not 0 <= piece.offset <= os.fstat(file.fileno()).st_size:
            raise Refused("a piece of a child's argument is missing")
        file.seek(piece.offset)
        file.write(piece.data)
    if end >= piece.blob.size:
        if archive.describe_file(draft) != Blob(piece.blob.digest, piece.blob.size):
            raise Refused("a child's argument or input changed while it was sent")
        os.rename(draft, path)


def _read(path: bytes, offset: int) -> bytes:
    with open(path, "rb") as file:
        return os.pread(file.fileno(), PIECE_BYTES, offset)
