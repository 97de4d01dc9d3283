"""The one place that chooses blobs' keys, and turns a key into a file.

A key means nothing outside this module, and says nothing of where the store is. So a run's directory can be
moved, and two copies of one digest can be deleted each on its own. A process learns the root once for each
connection:

    store = BlobStore(root)
    blob = store.new_result(7, blob)      # its key is like b"blobs/7-3fa9c2d1e0b4"
    with store.open(blob) as file: ...
"""

import contextlib
import io
import os
import re
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO

from msgspec import Struct
from msgspec.structs import asdict, replace

from workyard.model.data import CHECKSUM_BYTES, CHECKSUMMED_NAME_BYTES, DIGEST_BYTES, Blob, Data

if TYPE_CHECKING:
    from blake3 import blake3
    from xxhash import xxh3_128

RESULTS, SPOOL, REPLAY = b"blobs", b"spool", b"replay"
_CHECKSUM_MARK = b".xxh3-"


class BlobStore:
    """Results and arguments under a run's directory, and any files that `add` is told of."""

    def __init__(self, root: bytes = b"") -> None:
        self.root = root
        self._earlier_roots: list[bytes] = []
        self._outside: dict[bytes, bytes] = {}
        self._moving = threading.Lock()

    @property
    def results(self) -> bytes:
        return self._path(RESULTS)

    def spool_of(self, session: int) -> bytes:
        return self._path(b"%s/%d" % (SPOOL, session))

    def covers(self, path: bytes) -> bool:
        return path.startswith((self.results + b"/", self._path(SPOOL) + b"/"))

    def path(self, blob: Blob) -> bytes:
        """For mapping, linking or sending the file. Empty if the blob has no key."""
        return blob.key and self._path(blob.key)

    def open(self, data: Data) -> BinaryIO:
        return io.BytesIO(data) if isinstance(data, bytes) else open(self.path(data), "rb")

    def read(self, data: Data) -> bytes:
        if isinstance(data, bytes):
            return data
        with self.open(data) as file:
            return file.read()

    def new_result(self, task_id: int, blob: Blob) -> Blob:
        """A copy with an unused key, whose file the caller makes."""
        return Blob(blob.digest, blob.size, b"%s/%d-%s" % (RESULTS, task_id, _random_name(6)))

    def new_argument_key(self, session: int) -> bytes:
        return b"%s/%d/client-%s" % (SPOOL, session, _random_name(8))

    def spool_key(self, session: int, name: bytes) -> bytes:
        return b"%s/%d/%s" % (SPOOL, session, name)

    def lineage_key(self, digest: bytes) -> bytes:
        return b"%s/lineage/%s" % (SPOOL, digest.hex().encode())

    def replay_key(self, digest: bytes) -> bytes:
        return b"%s/%s" % (REPLAY, digest.hex().encode())

    def keep_for_replay(self, blobs: list[Blob]) -> None:
        """Give arguments second names, which outlast their session. One that cannot have it does without."""
        for blob in blobs:
            with contextlib.suppress(OSError):
                self.link(blob, self.replay_key(blob.digest))

    def create(self, key: bytes) -> BinaryIO:
        with self._moving:
            return open(os.open(self._path(key), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")

    def link(self, blob: Blob, key: bytes) -> None:
        os.makedirs(os.path.dirname(self._path(key)), exist_ok=True)
        os.link(self.path(blob), self._path(key))

    def link_outside(self, blob: Blob, directory: bytes) -> bytes:
        """The key of a second name in `directory`, which outlasts the root."""
        path = b"%s/.workyard-result-%s-%s" % (directory, _random_name(8), os.path.basename(blob.key))
        os.link(self.path(blob), path)
        return self.add(path)

    def add(self, path: bytes) -> bytes:
        """A key for a file that lies elsewhere. Only this object knows it."""
        self._outside[key := b"%s-%s" % (_random_name(8), os.path.basename(path))] = path
        return key

    def forget(self, key: bytes) -> bytes:
        """Undo `add`, and return the path."""
        return self._outside.pop(key)

    def with_checksum(self, blob: Blob, checksum: bytes) -> Blob:
        """The blob under a new key, from which `checksum_of` gives `checksum`."""
        os.rename(self.path(blob), self._path(key := blob.key + _CHECKSUM_MARK + checksum.hex().encode()))
        return Blob(blob.digest, blob.size, key)

    def delete(self, key: bytes) -> None:
        earlier = [b"%s/%s" % (root, key) for root in self._earlier_roots]
        for path in (self._outside.pop(key, self._path(key)), *earlier):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def move_to(self, root: bytes, session: int) -> None:
        """Follow a new manager to its root, with the results and the session's arguments that are here."""
        import shutil

        def carry(source: str, target: str) -> None:
            try:
                os.link(source, target)
            except OSError:
                if not os.path.lexists(target):
                    shutil.copy(source, target)

        with self._moving:
            for old in (self.results, self.spool_of(session)):
                with contextlib.suppress(OSError):
                    new = os.fsdecode(root + old.removeprefix(self.root))
                    shutil.copytree(os.fsdecode(old), new, copy_function=carry, dirs_exist_ok=True)
            self._earlier_roots.append(self.root)
            self.root = root

    def _path(self, key: bytes) -> bytes:
        return self._outside.get(key) or b"%s/%s" % (self.root, key)


class VisibleStore(BlobStore):
    """Those directories of the store at a connection's other end that this end has proved it can read."""

    def __init__(self) -> None:
        super().__init__()
        self._directories: set[bytes] = set()

    def note(self, blob: Blob, path: bytes) -> None:
        """The blob was read at `path`. In a relay's cache, that is no part of a store."""
        if blob.key and path.endswith(b"/" + blob.key):
            self.root = path.removesuffix(b"/" + blob.key)
            self._directories.add(blob.key.rpartition(b"/")[0])

    def __contains__(self, blob: object) -> bool:
        return isinstance(blob, Blob) and blob.key.rpartition(b"/")[0] in self._directories


def checksum_of(blob: Blob) -> bytes:
    """What `hasher_for(blob)` makes of a stored blob's content. Empty if that is not known."""
    if len(blob.digest) == DIGEST_BYTES:
        return blob.digest
    if len(blob.digest) == CHECKSUMMED_NAME_BYTES:
        return blob.digest[-CHECKSUM_BYTES:]
    return bytes.fromhex(blob.key.partition(_CHECKSUM_MARK)[2].decode())


def hasher_for(blob: Blob) -> "blake3 | xxh3_128":
    from blake3 import blake3
    from xxhash import xxh3_128

    return blake3() if len(blob.digest) == DIGEST_BYTES else xxh3_128()


def replace_blobs(value: Any, change: Callable[[Blob], Blob]) -> Any:
    """A copy of nested structs and lists, in which each blob that has a key is changed."""
    if isinstance(value, Blob):
        return change(value) if value.key else value
    if isinstance(value, list):
        return [replace_blobs(item, change) for item in value]
    if not isinstance(value, Struct):
        return value
    return replace(value, **{name: replace_blobs(it, change) for name, it in asdict(value).items() if it})


def may_have_paths(record: bytes) -> bool:
    """Whether an encoded record could be one of 0.1.0, which has a blob's path where its key now is."""
    return b"/blobs/" in record or b"/spool/" in record


def with_key(blob: Blob) -> Blob:
    old = re.fullmatch(rb"(?s).*/((?:blobs|spool/[^/]+)/[^/]+)", blob.key)
    return Blob(blob.digest, blob.size, old[1]) if old else blob


def _random_name(size: int) -> bytes:
    return os.urandom(size).hex().encode()
