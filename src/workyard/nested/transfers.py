"""Move a child's large arguments, results and files through the manager, so that no disk need be shared."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from workyard.blobs import archive, publish
from workyard.model.children import Call, Release, Step
from workyard.model.data import Blob, Data, TreeEntry
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.reports import describe as describe_error
from workyard.model.reports import fail
from workyard.model.result import Outcome, Result, blobs_of
from workyard.model.task import Input, Output
from workyard.pickling.chunks import Chunks, describe
from workyard.pickling.loading import Find
from workyard.system.trees import walk
from workyard.wire.task_requests import PIECE_BYTES, ChildDownload, ChildOutputs, ChildUpload
from workyard.worker.task import current
from workyard.worker.task.current import CurrentTask

_UNUSED_KEPT = 4
"""Spares sending an argument again for each of a series of children that do not overlap."""


class _Forgotten(Exception):
    pass


def pieces_of(call: Call) -> list[Data]:
    if not call.extra:
        return []
    return [*call.extra.parts, *(entry.data for file in call.extra.inputs or () for entry in file.entries)]


class Transfers:
    def __init__(self, task: CurrentTask) -> None:
        self._task = task
        self._lock = threading.Lock()
        self._uploads: dict[bytes, Blob] = {}
        self._uses: dict[bytes, int] = {}
        self._unused: dict[bytes, None] = {}
        """All three are by digest."""
        self._directory = b""
        self._downloads: dict[bytes, bytes] = {}
        """By the blob's key at the manager."""

    def keep(self, chunks: Chunks) -> Blob:
        views = [memoryview(chunk) for chunk in chunks]
        pieces = (view[at : at + PIECE_BYTES] for view in views for at in range(0, len(view), PIECE_BYTES))
        return self._upload(describe(chunks), _joined(pieces))

    def pack(self, given: Input) -> Input:
        """A file or directory is read now, and here."""
        if not given.path:
            return given
        try:
            return replace(given, entries=archive.listing(given.path, walk(given.path), self._keep_file))
        except OSError as error:
            raise BadInput(f"cannot read the input {publish.describe(error)}") from None

    def hold(self, call: Call) -> None:
        with self._lock:
            for blob in _blobs(call):
                self._uses[blob.digest] = self._uses.get(blob.digest, 0) + 1
                self._unused.pop(blob.digest, None)

    def release(self, call: Call) -> list[Step]:
        """The child has finished."""
        with self._lock:
            for digest, count in Counter(blob.digest for blob in _blobs(call)).items():
                self._uses[digest] -= count
                if not self._uses[digest]:
                    del self._uses[digest]
                    self._unused[digest] = None
            old = list(self._unused)[:-_UNUSED_KEPT]
            for digest in old:
                del self._unused[digest]
            return [Release(self._uploads.pop(digest).key) for digest in old]

    def size_of(self, step: Step) -> int:
        if not isinstance(step, Call):
            return 0
        if not step.extra:
            return len(step.body)
        return len(step.body) + sum(100 + len(it if isinstance(it, bytes) else b"") for it in pieces_of(step))

    def download(self, call: Call, result: Result) -> bool:
        """Fetch a result's blobs, and put its outputs in place. False if the manager has forgotten it."""
        outputs = call.extra.outputs if call.extra and not result.outcome else None
        if not (result.detail or outputs):
            return True
        try:
            for blob in blobs_of(result):
                self._fetch(call.key, blob, path := self._new_path(), 0o600)
                self._downloads[blob.key] = path
            if outputs:
                self._place(call.key, result, outputs)
        except _Forgotten:
            return False
        except (OSError, WorkyardError) as error:
            why = f"cannot bring its result or outputs to its parent: {describe_error(error)}"
            result.detail = None
            fail(result, Outcome.OUTPUT_STORE, why)
        return True

    def find(self, blob: Blob) -> bytes:
        return self._downloads[blob.key]

    @contextlib.contextmanager
    def reading(self, result: Result) -> Iterator[Find]:
        """A result is read once, and its files then go."""
        yield self.find
        publish.clear([self._downloads.pop(it.key) for it in blobs_of(result) if it.key in self._downloads])

    def close(self) -> None:
        if self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)

    def _keep_file(self, path: bytes) -> Blob:
        with open(path, "rb") as file:
            return self._upload(archive.describe_file(path), iter(lambda: file.read(PIECE_BYTES), b""))

    def _upload(self, blob: Blob, pieces: Iterable[bytes]) -> Blob:
        with self._lock:
            self._unused.pop(blob.digest, None)
            if known := self._uploads.get(blob.digest):
                return known
        blob, offset = replace(blob, key=os.urandom(8)), 0
        for piece in pieces:
            self._task.ask(ChildUpload(blob, offset, piece))
            offset += len(piece)
        if offset < blob.size:
            raise BadInput("a child's input changed while it was sent")
        return self._uploads.setdefault(blob.digest, blob)

    def _fetch(self, key: bytes, blob: Blob, path: bytes, mode: int) -> None:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            while file.tell() < blob.size:
                piece = self._task.ask(ChildDownload(key, blob.digest, file.tell()), bytes | None)
                if piece is None:
                    raise _Forgotten
                if not file.write(piece):
                    raise WorkyardError("the manager has only part of it")

    def _place(self, key: bytes, result: Result, outputs: list[Output]) -> None:
        listed = self._task.ask(ChildOutputs(key, len(outputs)), list[list[TreeEntry]] | None)
        if listed is None:
            raise _Forgotten
        fetch: Callable[[Blob, bytes, int], None] = lambda *where: self._fetch(key, *where)  # noqa: E731
        for output, entries in zip(outputs, listed, strict=True):
            os.makedirs(os.path.dirname(output.path), exist_ok=True)
            destination = publish.resolve(output.path)
            draft = publish.new_draft(destination, os.path.dirname(self._new_path()), "child", result.id)
            try:
                archive.unpack(entries, draft, fetch)
                publish.check_fit(draft, destination)
                publish.publish(draft, destination, merge=False)
            finally:
                publish.clear([draft])

    def _new_path(self) -> bytes:
        self._directory = self._directory or tempfile.mkdtemp(prefix=b"children-", dir=current.scratch)
        return b"%s/%s" % (self._directory, os.urandom(8).hex().encode())


def _blobs(call: Call) -> list[Blob]:
    return [piece for piece in pieces_of(call) if isinstance(piece, Blob)]


def _joined(views: Iterable[memoryview]) -> Iterator[bytes]:
    """A pickle's many small chunks go together."""
    piece = bytearray()
    for view in views:
        piece += view
        if len(piece) >= PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    if piece:
        yield bytes(piece)
