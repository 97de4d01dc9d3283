"""Bodies and listings from a stock worker, as entries and blobs.

A large file, or a directory of many, waits beside its destination, so that handing it over is a rename.
"""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import BinaryIO

from blake3 import blake3

from workyard.blobs import archive, publish
from workyard.blobs.store import BlobStore
from workyard.model.data import RANDOM_NAME_BYTES, Blob, Data, EntryKind, TreeEntry
from workyard.model.errors import ProtocolError
from workyard.system import threads
from workyard.system.preallocation import Preallocation
from workyard.system.trees import is_confined
from workyard.workqueue.manager.attempt import AwaitedFile, StockAttempt
from workyard.workqueue.wire import lines, reports
from workyard.workqueue.wire.stream import Stream, WithBody

_INLINE_BYTES = 32 << 20
"""Once an attempt's small files take this much memory, the rest wait on disk too."""
_BATCH = 500
_ENTRY_LIMIT = 5_000_000
_MODE = 0o777
"""The protocol carries no modes in this direction. As on stock, a program that a task built must run."""


class FileReceiver:
    def __init__(self, stream: Stream[reports.Report], private: bytes, run: str) -> None:
        """A file that has no destination waits in the directory `private`."""
        self._stream, self._private, self._run = stream, private, run
        self._waiting: defaultdict[tuple[int, int], list[bytes]] = defaultdict(list)
        """Keys in `store`, by task and attempt."""
        self.store = BlobStore()
        self.bytes_received = 0
        self.busy_s = 0.0

    async def body(self, attempt: StockAttempt, message: WithBody, destination: bytes = b"") -> Data:
        """Read a body to its end. If the disk will not take it, the attempt's `store_error` says so."""
        if message.data is not None and attempt.inline_bytes < _INLINE_BYTES:
            attempt.inline_bytes += message.size
            return message.data
        sink, began = _Sink(), time.monotonic()
        try:
            await threads.shared.run(sink.open, *self._place(attempt), destination, message.size)
            await self._stream.pour(message, sink.write)
        finally:
            sink.close()
            self._waiting[attempt.result.id, attempt.result.attempt].append(key := self.store.add(sink.path))
        self.bytes_received += message.size
        self.busy_s += time.monotonic() - began
        if sink.error:
            attempt.store_error = publish.describe(sink.error)
            return b""
        return Blob(sink.name(), message.size, key)

    async def listed(self, attempt: StockAttempt, wanted: AwaitedFile, item: reports.Listed) -> None:
        if wanted.count + len(wanted.entries) > _ENTRY_LIMIT:
            raise ProtocolError(f"an output holds more than {_ENTRY_LIMIT:,} files")
        if isinstance(item, reports.ListedFiles):
            for listed, content in item.files:
                path = _file_in(wanted, listed)
                wanted.entries.append(TreeEntry(path, EntryKind.FILE, _MODE, content))
                attempt.inline_bytes += len(content)
        elif isinstance(item, reports.ListedFile):
            path = _file_in(wanted, item.path)
            data = await self.body(attempt, item, wanted.output.path if wanted.output else b"")
            wanted.entries.append(TreeEntry(path, EntryKind.FILE, _MODE, data))
        elif isinstance(item, reports.ListedDirectory):
            _add_directory(wanted, _path_in(wanted, item.path))
        else:
            _path_in(wanted, item.path)
            wanted.missing = True
        if len(wanted.entries) >= _BATCH:
            await self._store(attempt, wanted)

    async def finish(self, attempt: StockAttempt, wanted: AwaitedFile) -> None:
        """A listing has ended. A directory that is already on the disk is handed over as a large file is."""
        if wanted.count:
            await self._store(attempt, wanted)
            wanted.entries = [TreeEntry(b"", EntryKind.FILE, _MODE, wanted.draft or b"")]

    def drop(self, attempts: list[tuple[int, int]] | None = None) -> None:
        """Remove what these attempts, or all, still have waiting."""
        keys = list(self._waiting) if attempts is None else attempts
        if paths := [self.store.forget(key) for one in keys for key in self._waiting.pop(one, ())]:
            threads.shared.run(publish.clear, paths)

    async def _store(self, attempt: StockAttempt, wanted: AwaitedFile) -> None:
        """Write a directory's entries so far, while the worker reads the next."""
        entries, wanted.entries = wanted.entries, []
        wanted.count += len(entries)
        size = sum(len(entry.data) for entry in entries if isinstance(entry.data, bytes))
        attempt.inline_bytes -= size
        self.bytes_received += size
        waiting, began = self._waiting[attempt.result.id, attempt.result.attempt], time.monotonic()

        def write() -> None:
            if not wanted.draft:
                beside = publish.resolve(wanted.output.path) if wanted.output else None
                wanted.draft = Blob(b"", 0, self.store.add(publish.new_draft(beside, *self._place(attempt))))
                waiting.append(wanted.draft.key)
            find = self.store.path
            archive.unpack(
                entries, find(wanted.draft), lambda it, path, _: os.rename(find(it), path), wanted.made
            )

        try:
            if not attempt.store_error:
                await threads.shared.finish(write)
        except OSError as error:
            attempt.store_error = publish.describe(error)
        self.busy_s += time.monotonic() - began

    def _place(self, attempt: StockAttempt) -> tuple[bytes, str, int]:
        return self._private, self._run, attempt.result.id


def _path_in(wanted: AwaitedFile, listed: bytes) -> bytes:
    name, slash, path = listed.partition(b"/")
    if name != wanted.cached or (slash and not (wanted.output and is_confined(path))):
        raise ProtocolError(f"the path {lines.show(listed)} is not part of what was asked for")
    return path


def _file_in(wanted: AwaitedFile, listed: bytes) -> bytes:
    path = _path_in(wanted, listed)
    if path and (parent := path.rpartition(b"/")[0]) not in wanted.directories:
        _add_directory(wanted, parent)
    return path


def _add_directory(wanted: AwaitedFile, path: bytes) -> None:
    """A listing may leave out directories, since a stock manager makes each file's parents."""
    new = []
    while path not in wanted.directories:
        wanted.directories.add(path)
        new.append(TreeEntry(path, EntryKind.DIRECTORY, _MODE))
        path = os.path.dirname(path)
    wanted.entries += reversed(new)


class _Sink:
    """A file that notes its first error and ignores the rest of the body."""

    def __init__(self) -> None:
        self.path = b""
        self._hasher = blake3()
        self.error: OSError | None = None
        self._file: BinaryIO | None = None
        self._hashes = False
        self._room = Preallocation(0)

    def open(self, fallback: bytes, run: str, task: int, destination: bytes, size: int) -> None:
        # An output is handed over by its path, and there is no digest from the worker to check it against.
        self._hashes, self._room = not destination, Preallocation(size)
        try:
            beside = publish.resolve(destination) if destination else None
            private = not beside or beside.is_special
            self.path = publish.new_draft(beside, fallback, run, task)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            self._file = open(os.open(self.path, flags, 0o600 if private else _MODE), "wb")  # noqa: SIM115
        except OSError as error:
            self.error = error

    def write(self, parts: Sequence[bytes | memoryview]) -> None:
        if self._file and not self.error:
            for data in parts if self._hashes else ():
                self._hasher.update(data)
            self._room.cover(self._file.fileno(), self._file.tell() + sum(map(len, parts)))
            try:
                self._file.writelines(parts)
            except OSError as error:
                self.error = error

    def name(self) -> bytes:
        return self._hasher.digest() if self._hashes else os.urandom(RANDOM_NAME_BYTES)

    def close(self) -> None:
        try:
            if self._file:
                self._file.close()
        except OSError as error:
            self.error = self.error or error
