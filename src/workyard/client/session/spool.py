"""Blobs in the manager's spool directory, each deleted when the last reference to it goes."""

import contextlib
import itertools
import os
import weakref
from collections import deque
from collections.abc import Callable

from workyard.model.data import INLINE_LIMIT, Blob, Data
from workyard.model.errors import WorkyardError
from workyard.model.result import Detail, replace_stored
from workyard.pickling.loading import Chunks, describe

_OVERLAP_FROM_BYTES = 16 << 20
"""A larger blob is hashed while it is written. At the quickest, 256 MB then took 0.11 s, not 0.16 s."""


class _Owned(Blob, weakref=True, frozen=True, gc=True):
    pass


def _own(blob: Blob, path: bytes, at_exit: bool = False) -> _Owned:
    owned = _Owned(blob.digest, blob.size, path)
    weakref.finalize(owned, _delete, path, os.getpid()).atexit = at_exit
    return owned


def _delete(path: bytes, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            os.unlink(path)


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


def preserve(detail: Detail, directory: bytes) -> None:
    """Give a result's files second names in `directory`, which last as long as the result is held."""

    def link(blob: Blob) -> Blob:
        path = b"%s/.workyard-result-%s-%s" % (
            directory,
            os.urandom(8).hex().encode(),
            os.path.basename(blob.path),
        )
        with contextlib.suppress(OSError):
            os.link(blob.path, path)
            return _own(blob, path, at_exit=True)
        return blob

    replace_stored(detail, link)


class Spool:
    def __init__(self, directory: bytes) -> None:
        self.directory = directory
        self._blobs: weakref.WeakValueDictionary[bytes, _Owned] = weakref.WeakValueDictionary()
        self._sampled: weakref.WeakValueDictionary[bytes, _Owned] = weakref.WeakValueDictionary()
        self._recent: deque[_Owned] = deque(maxlen=4)
        """Spares writing an argument again for each of a series of tasks that do not overlap."""
        self._unchanging: deque[tuple[bytes, Blob]] = deque(maxlen=4)
        """Spares hashing the same `bytes` again."""
        self._prefix = b"client-" + os.urandom(6).hex().encode()
        self._numbers = itertools.count()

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
        size, path = sum(map(len, chunks)), b"%s/%s-%d" % (self.directory, self._prefix, next(self._numbers))
        sample = _sample(chunks) if size >= _OVERLAP_FROM_BYTES else b""
        if sample and sample not in self._sampled:
            # It is new, so its digest need not be known before it is written.
            describing = _describe_meanwhile(chunks)
            self._create(path, chunks, size)
            described = describing()
        elif known := self._blobs.get((described := describe(chunks)).digest):
            return known
        else:
            self._create(path, chunks, size)
        blob = self._blobs.setdefault(described.digest, _own(described, path))
        self._recent.append(blob)
        if sample:
            self._sampled[sample] = blob
        return blob

    def _create(self, path: bytes, chunks: Chunks, size: int) -> None:
        from workyard.system.preallocation import preallocate

        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                preallocate(file.fileno(), size)
                file.writelines(chunks)
        except OSError as error:
            _delete(path, os.getpid())
            raise WorkyardError(
                f"cannot write {size:,} bytes to {os.fsdecode(self.directory)}: {error.strerror}",
                hint="a client needs room in, and sight of, its manager's directory",
            ) from None

    def store(self, content: bytes) -> Data:
        return content if len(content) <= INLINE_LIMIT else self.keep([content])

    def adopt(self, detail: Detail) -> None:
        """Take over the files of a result that no journal keeps."""
        replace_stored(detail, lambda blob: _own(blob, blob.path))

    def close(self) -> None:
        self._recent.clear()
        for blob in list(self._blobs.values()):
            _delete(blob.path, os.getpid())
