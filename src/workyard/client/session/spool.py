"""The blobs that a client adds to the store or takes over, each deleted when its last reference goes."""

import contextlib
import os
import weakref
from collections import deque
from collections.abc import Callable

from workyard.blobs.store import SPOOL, BlobStore
from workyard.model.data import INLINE_LIMIT, Blob, Data
from workyard.model.errors import WorkyardError
from workyard.model.result import Detail, replace_stored
from workyard.pickling.chunks import Chunks, describe

_OVERLAP_FROM_BYTES = 16 << 20
"""A larger blob is hashed while it is written. At the quickest, 256 MB then took 0.11 s, not 0.16 s."""
_left: "weakref.WeakSet[BlobStore]" = weakref.WeakSet()
"""Those of detached sessions, whose tasks still need their arguments."""


class _Owned(Blob, weakref=True, frozen=True, gc=True):
    pass


def _own(blob: Blob, key: bytes, store: BlobStore, at_exit: bool = False) -> _Owned:
    owned = _Owned(blob.digest, blob.size, key)
    weakref.finalize(owned, _delete, store, key, os.getpid()).atexit = at_exit
    return owned


def _delete(store: BlobStore, key: bytes, owner: int) -> None:
    if os.getpid() == owner and not (store in _left and key.startswith(SPOOL)):
        store.delete(key)


def _sample(chunks: Chunks) -> bytes:
    """Quick to take. Contents whose samples differ are different."""
    return describe([bytes(chunk[:: len(chunk) // 256 | 1]) for chunk in chunks]).digest


def _describe_meanwhile(chunks: Chunks) -> Callable[[], Blob]:
    try:
        from concurrent.futures import ThreadPoolExecutor

        describing = (helper := ThreadPoolExecutor(1)).submit(describe, chunks)
    except RuntimeError:  # The main thread has ended, or the account may have no more.
        return lambda: describe(chunks)
    helper.shutdown(wait=False)
    return describing.result


class Spool:
    def __init__(self, store: BlobStore, session: int, adopts: bool = True) -> None:
        """A dry run's `adopts` nothing, since its results' files are those of the real run."""
        self._store, self._session, self._adopts = store, session, adopts
        self.written = 0
        self._blobs: weakref.WeakValueDictionary[bytes, _Owned] = weakref.WeakValueDictionary()
        self._sampled: weakref.WeakValueDictionary[bytes, _Owned] = weakref.WeakValueDictionary()
        self._recent: deque[_Owned] = deque(maxlen=4)
        """Spares writing an argument again for each of a series of tasks that do not overlap."""
        self._unchanging: deque[tuple[bytes, Blob]] = deque(maxlen=4)
        """Spares hashing the same `bytes` again."""

    def keep(self, chunks: Chunks) -> Blob:
        view = chunks[0]
        if not (len(chunks) == 1 and isinstance(view, memoryview) and type(content := view.obj) is bytes):
            return self._write(chunks)
        if len(view) < len(content):
            return self._write(chunks)
        known = next((pair for pair in self._unchanging.copy() if pair[0] is content), None)
        if known is None:
            self._unchanging.append(known := (content, self._write(chunks)))
        return known[1]

    def rest(self) -> None:
        """No task is unfinished, so keep none of the program's objects alive."""
        self._unchanging.clear()

    def _write(self, chunks: Chunks) -> Blob:
        size, key = sum(map(len, chunks)), self._store.new_argument_key(self._session)
        sample = _sample(chunks) if size >= _OVERLAP_FROM_BYTES else b""
        if sample and sample not in self._sampled:
            # It is new, so its digest need not be known before it is written.
            describing = _describe_meanwhile(chunks)
            self._create(key, chunks, size)
            described = describing()
        elif known := self._blobs.get((described := describe(chunks)).digest):
            return known
        else:
            self._create(key, chunks, size)
        blob = self._blobs.setdefault(described.digest, _own(described, key, self._store))
        self._recent.append(blob)
        self.written += 1
        if sample:
            self._sampled[sample] = blob
        return blob

    def _create(self, key: bytes, chunks: Chunks, size: int) -> None:
        from workyard.system.preallocation import preallocate

        try:
            with self._store.create(key) as file:
                preallocate(file.fileno(), size)
                file.writelines(chunks)
        except OSError as error:
            self._store.delete(key)
            raise WorkyardError(
                f"cannot write {size:,} bytes to {os.fsdecode(self._store.root)}: {error.strerror}",
                hint="a client needs room in, and sight of, its manager's directory",
            ) from None

    def store(self, content: bytes) -> Data:
        return content if len(content) <= INLINE_LIMIT else self.keep([content])

    def adopt(self, detail: Detail) -> None:
        """Take over the files of a result that no journal keeps."""
        if self._adopts:
            replace_stored(detail, lambda blob: _own(blob, blob.key, self._store))

    def preserve(self, detail: Detail, directory: bytes) -> None:
        """Give a result's files second names in `directory`, which last as long as the result is held."""

        def link(blob: Blob) -> Blob:
            with contextlib.suppress(OSError):
                return _own(blob, self._store.link_outside(blob, directory), self._store, at_exit=True)
            return blob

        replace_stored(detail, link)

    def leave(self) -> None:
        """Delete no more arguments."""
        _left.add(self._store)

    def close(self) -> None:
        self._recent.clear()
        for blob in list(self._blobs.values()):
            _delete(self._store, blob.key, os.getpid())
