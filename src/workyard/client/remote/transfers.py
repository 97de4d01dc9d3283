"""Move files through whichever link is up. One that a lost link cuts short goes on from where it was.

On the far side they lie under the run's directory:

    spool/SESSION/      large arguments, and files that are on their way
    remote/blobs/       the large files of inputs, by digest
    remote/inputs/      each input, under a digest of all its content, so that it never changes
    remote/outputs/     each output, under a digest of its task
    remote/unlisted/    likewise, what a workflow's rule makes besides
"""

import contextlib
import functools
import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from workyard.blobs import archive, publish
from workyard.blobs.digests import DigestCache, PackedInput
from workyard.blobs.store import BlobStore, checksum_of, hasher_for
from workyard.client.remote.link import Link, LinkLost
from workyard.model.data import Blob, Data, TreeEntry
from workyard.model.errors import ProtocolError, SayOnce, WorkyardError
from workyard.model.units import show_path
from workyard.system.trees import is_confined

_CHUNK_BYTES = 1 << 19
_AHEAD_BYTES = 2 << 20
"""As much as OpenSSH lets be on its way."""
_Range = tuple[bytes, int, int]
"""A far path, an offset and a size."""


class _File(NamedTuple):
    source: bytes
    blob: Blob
    path: bytes
    mode: int = 0o600


class Transfers:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.store = RemoteStore(self)
        self.contents = DigestCache(self.store.root + b"/packs")
        self.far = BlobStore()
        """Gives paths on the far side."""
        self.sent_bytes = 0
        self._session = 0
        self._say = SayOnce(say, 20)
        self._link: Link | None = None
        self._is_closed = False
        self._changed = threading.Condition()
        self._sizes: dict[bytes, int] | None = None
        """What the far side has, once this link has asked."""

    def use(self, link: Link, root: bytes, session: int) -> None:
        with self._changed:
            self._link, self.far.root, self._session, self._sizes = link, root, session, None
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def far_path(self, directory: bytes, name: bytes = b"") -> bytes:
        return b"%s/remote/%s/%s" % (self.far.root, directory, name)

    # Sending waits for no reply, since the gateway takes the task only after its files. After a lost link,
    # the session submits the task again. If a file fails to arrive, the manager fails the task.

    def send_argument(self, link: Link, blob: Blob, is_wanted: Callable[[], bool]) -> None:
        if (path := self.far.path(blob)).startswith(self.far.spool_of(self._session) + b"/"):
            self._send(link, blob, self.store.copy_of(blob.key), path, "an argument", is_wanted)

    def send_input(
        self, link: Link, path: bytes, packed: PackedInput, source: bytes, is_wanted: Callable[[], bool]
    ) -> None:
        sizes, blobs = self._far_sizes(link), self.far_path(b"blobs")
        if path not in sizes and all(
            self._send(link, blob, file, blobs + blob.digest.hex().encode(), show_path(file), is_wanted)
            for blob, file in packed.files.values()
        ):
            self._post(link, show_path(source), "place", path, packed.entries, blobs)
            sizes[path] = 0

    def send_deletions(self, link: Link) -> None:
        if deleted := self.store.deleted:
            paths = [self.far.path(Blob(b"", 0, deleted.popleft())) for _ in range(len(deleted))]
            link.start("delete", paths)
            for path in paths if self._sizes else ():
                self._far_sizes(link).pop(path, None)

    def _far_sizes(self, link: Link) -> dict[bytes, int]:
        if (sizes := self._sizes) is None:
            directories = [self.far.spool_of(self._session), *map(self.far_path, (b"blobs", b"inputs"))]
            try:
                sizes = link.call("sizes", directories, returns=dict[bytes, int])
            except LinkLost:
                raise
            except WorkyardError as error:
                self._say(f"cannot send files to {link.address.host}: {error}")
                sizes = {}
            self._sizes = sizes
        return sizes

    def _send(
        self, link: Link, blob: Blob, source: bytes, path: bytes, what: str, is_wanted: Callable[[], bool]
    ) -> bool:
        """Whether all of it is on its way."""
        if path in (sizes := self._far_sizes(link)):
            return True
        part = b"%s/%s.part" % (self.far.spool_of(self._session), blob.digest.hex().encode())
        try:
            with open(source, "rb") as file:
                for offset in range(sizes.pop(part, 0), blob.size, _CHUNK_BYTES):
                    if link.lost.done() or not is_wanted():
                        return False
                    data = os.pread(file.fileno(), min(_CHUNK_BYTES, blob.size - offset), offset)
                    self._post(link, what, "write", part, offset, data)
                    self.sent_bytes += len(data)
        except OSError as error:
            self._say(f"cannot send {what} to {link.address.host}: {error.strerror}", what)
            return False
        self._post(link, what, "finish", part, blob.digest, path)
        sizes[path] = blob.size
        return True

    def _post(self, link: Link, what: str, method: str, *arguments: object) -> None:
        def check(reply: Future[None]) -> None:
            if (error := reply.exception()) and not isinstance(error, LinkLost):
                self._say(f"cannot send {what} to {link.address.host}: {error}", what)
                self._sizes = None

        link.start(method, *arguments).add_done_callback(check)

    # Fetching waits for a link if there is none. It raises OSError or WorkyardError.

    def fetch(self, files: Sequence[_File]) -> None:
        chunks = self._read_ahead(
            (file.source, offset, min(_CHUNK_BYTES, file.blob.size - offset))
            for file in files
            for offset in range(0, file.blob.size, _CHUNK_BYTES)
        )
        for source, blob, path, mode in files:
            hasher = hasher_for(blob)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                for _ in range(0, blob.size, _CHUNK_BYTES):
                    file.write(data := next(chunks))
                    hasher.update(data)
                if file.tell() != blob.size or checksum_of(blob) not in (b"", hasher.digest()):
                    raise WorkyardError(f"{show_path(source)} is damaged, or changed while it was read")

    def _read_ahead(self, wanted: Iterable[_Range]) -> Iterator[bytes]:
        """Their contents in order, with enough of them on the way to fill the link."""
        asked: deque[tuple[_Range, Future[bytes]]] = deque()

        def take() -> bytes:
            while True:
                with contextlib.suppress(LinkLost):
                    asked[0][1].result()
                    return asked.popleft()[1].result()
                link = self._live_link()
                for one, _ in [asked.popleft() for _ in range(len(asked))]:
                    asked.append((one, link.start("read", *one)))

        for one in wanted:
            asked.append((one, self._live_link().start("read", *one)))
            while sum(size for (_, _, size), _ in asked) >= _AHEAD_BYTES:
                yield take()
        while asked:
            yield take()

    def fetch_tree(self, source: bytes, draft: bytes, unless: bytes) -> bool:
        """False if there is no need, since `unless` is the digest of its stamp."""
        kind = tuple[list[TreeEntry], dict[bytes, bytes]] | None
        listing = self._call("listing", source, self.far.spool_of(self._session), unless, returns=kind)
        if listing is None:
            return False
        entries, paths = listing

        files: list[_File] = []

        def note(blob: Blob, path: bytes, mode: int) -> None:
            files.append(_File(paths[blob.digest], blob, path, mode))

        def read(data: Data) -> bytes:
            if isinstance(data, bytes):
                return data
            with tempfile.TemporaryDirectory(dir=self.store.root) as directory:
                self.fetch([_File(paths[data.digest], data, directory + b"/pack")])
                return archive.read_small(directory + b"/pack", data.size)

        archive.unpack(archive.expand(entries, read), draft, note)
        self.fetch(files)
        return True

    def exists(self, path: bytes) -> bool:
        return bool(self._call("exists", path, returns=bool))

    def _call(self, method: str, *arguments: object, returns: Any) -> Any:
        while True:
            with contextlib.suppress(LinkLost):
                return self._live_link().call(method, *arguments, returns=returns)

    def _live_link(self) -> Link:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or (self._link and not self._link.lost.done()))
            if self._is_closed or not self._link:
                raise WorkyardError("it is on the cluster, and the connection to that has been closed")
            return self._link


class RemoteStore(BlobStore):
    """Copies of some of the far store's blobs, in a temporary directory. The rest come when asked for."""

    def __init__(self, transfers: Transfers) -> None:
        super().__init__(tempfile.mkdtemp(prefix=b"workyard-remote-"))
        self.deleted: deque[bytes] = deque()
        """Keys that the far side has yet to hear of. A finalizer may add one."""
        self._transfers = transfers
        self.remove = weakref.finalize(self, _remove, self.root, os.getpid())

    def copy_of(self, key: bytes) -> bytes:
        return self._path(key)

    def path(self, blob: Blob) -> bytes:
        path = super().path(blob)
        if path and not os.path.exists(path):
            draft = publish.new_draft(publish.resolve(path), b"", "blob", 0)
            try:
                self._transfers.fetch([_File(self._transfers.far.path(blob), blob, draft)])
                os.rename(draft, path)
            finally:
                publish.clear([draft])
        return path

    def create(self, key: bytes) -> Any:
        os.makedirs(os.path.dirname(self._path(key)), exist_ok=True)
        return super().create(key)

    def link_outside(self, blob: Blob, directory: bytes) -> bytes:
        """The directory is the far side's, and this root lasts as long as the store does."""
        return super().link_outside(blob, self.root)

    def delete(self, key: bytes) -> None:
        super().delete(key)
        self.deleted.append(key)

    def _path(self, key: bytes) -> bytes:
        if not is_confined(key):
            raise ProtocolError(f"the key {show_path(key)} leaves the store")
        return super()._path(key)

    def while_held(self, blob: Blob) -> Blob:
        """The same, but the copy here goes when this does."""
        held = _Held(blob.digest, blob.size, blob.key)
        weakref.finalize(held, functools.partial(_remove, self._path(blob.key), os.getpid()))
        return held


class _Held(Blob, weakref=True, frozen=True, gc=True):
    pass


def _remove(path: bytes, owner: int) -> None:
    if os.getpid() == owner:
        publish.clear([path])
