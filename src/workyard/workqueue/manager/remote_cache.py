"""The objects in one stock worker's cache. It never evicts, so the manager does that for it."""

import itertools
import os
import shlex
from collections.abc import Iterator

import msgspec

from workyard.blobs import archive
from workyard.blobs.publish import describe
from workyard.blobs.writer import check_unchanged
from workyard.manager.inputs.dispatch import Dispatcher
from workyard.model.data import DIGEST_BYTES, Blob, Data, EntryKind, TreeEntry
from workyard.model.errors import WorkyardError
from workyard.model.task import Input
from workyard.pickling.loading import Find
from workyard.workqueue.wire import orders
from workyard.workqueue.wire.reports import Report
from workyard.workqueue.wire.stream import CHUNK_BYTES, Stream, read_chunks

HASH_LIMIT = 32 << 20
"""A stock worker checks no digest, but below this hashing is quicker than letting a file's times settle."""
_OBJECT_LIMIT = 10_000
_BLOCK_BYTES = 4096


class CachedInput:
    """One input at the worker, or on its way. Cached inputs are known by content, whatever their path."""

    def __init__(self, name: bytes, key: bytes | None, given: Input, source: Dispatcher) -> None:
        self.name, self.key, self._source = name, key, source
        self.users = 0
        self.size = sum(map(_size, given.entries))
        self.sent_size = 0
        """More than `size` for a packed directory, whose files are seen only as they are sent."""
        self.error = ""
        """Why it cannot be used. The thread that sends it may set this."""
        self.on_disk = bool(archive.blobs_in(given.entries))
        self.unmade = not given.entries
        """The worker has yet to fetch or make it, and will say nothing while it does."""

    def transmit(self, entries: list[TreeEntry], find: Find) -> Iterator[bytes]:
        """The orders that store it. They stay well formed whatever becomes of the files meanwhile."""

        def read(data: Data) -> bytes:
            return data if isinstance(data, bytes) else archive.read_small(find(data), data.size)

        depth = 0
        try:
            for entry in archive.expand(entries, read):
                self.sent_size += _size(entry)
                level = entry.path.count(b"/") + 1 if entry.path else 0
                if depth > level:
                    yield bytes(orders.CLOSE_DIRECTORY) * (depth - level)
                    depth = level
                name = entry.path.rpartition(b"/")[2] or self.name
                if entry.kind is EntryKind.DIRECTORY:
                    yield bytes(orders.OpenDirectory(name))
                    depth += 1
                elif isinstance(entry.data, Blob):
                    yield bytes(orders.Put(name, entry.data.size, entry.mode))
                    yield from self._content(entry.data, find)
                elif entry.kind is EntryKind.LINK:
                    yield bytes(orders.Link(name, entry.data))
                else:
                    yield bytes(orders.Put(name, len(entry.data), entry.mode, entry.data))
        except (OSError, WorkyardError) as error:
            self.error = describe(error) if isinstance(error, OSError) else str(error)
        yield bytes(orders.CLOSE_DIRECTORY) * depth

    def _content(self, blob: Blob, find: Find) -> Iterator[bytes]:
        left = blob.size
        try:
            for chunk in read_chunks(path := find(blob), blob.size):
                left -= len(chunk)
                yield chunk
        except OSError:
            for start in range(0, left, CHUNK_BYTES):
                yield bytes(min(CHUNK_BYTES, left - start))
            raise
        if len(blob.digest) != DIGEST_BYTES:
            if not self._source.relocate(blob.digest):
                check_unchanged(blob.digest, path, os.stat(path))
        # This reads the file again only if its size or times have changed.
        elif self._source.contents.describe(path, blob.size).digest != blob.digest:
            raise OSError(0, "it changed while it was being sent", path)


class RemoteCache:
    def __init__(self, stream: Stream[Report], budget_bytes: int, source: Dispatcher) -> None:
        self._stream, self._budget, self._source = stream, budget_bytes, source
        self._numbers = itertools.count(1)
        self._kept: dict[bytes, CachedInput] = {}
        """By key, least recently used first."""
        self._kept_bytes = self.bytes_sent = 0
        self.unmade: dict[bytes, CachedInput] = {}

    def take(self, task_id: int, given: Input, keep: bool) -> CachedInput:
        """The input's object, sent unless it is there. Raises BadInput if the protocol cannot name it."""
        content = given.entries, given.url, given.command
        key = archive.digest_of(msgspec.msgpack.encode(content)) if keep else None
        cached = self._kept.get(key) if key else None
        if cached is None or cached.error:
            if cached:
                self._forget(cached)
            cached = CachedInput(b"in-%d" % next(self._numbers), key, given, self._source)
            self._make_room(cached.size)
            self._send(cached, given, self._source.finder(task_id))
            self._kept_bytes += cached.size if key else 0
        if key:
            self._kept.pop(key, None)
            self._kept[key] = cached
        cached.users += 1
        return cached

    def release(self, cached: CachedInput) -> None:
        cached.users -= 1
        if cached.key and (more := cached.sent_size - cached.size) > 0:
            cached.size += more
            self._kept_bytes += more
        if not cached.users and cached.key is None:
            self._unlink(cached)

    def made(self, name: bytes, size: int = 0, error: str = "") -> None:
        """The worker has tried to fetch or make an object."""
        if cached := self.unmade.pop(name, None):
            cached.error, cached.size = error, max(0, size)
            self._kept_bytes += cached.size if cached.key else 0

    def _send(self, cached: CachedInput, given: Input, find: Find) -> None:
        if cached.unmade:
            self._stream.send(orders.Produce(cached.name, _producing_command(given), is_command=True))
            self.unmade[cached.name] = cached
        elif cached.on_disk:
            self.bytes_sent += sum(blob.size for blob in archive.blobs_in(given.entries))
            self._stream.send_from_disk(cached.transmit(given.entries, find))
        else:
            self._stream.send(b"".join(cached.transmit(given.entries, find)))

    def _make_room(self, size: int) -> None:
        excess, extra, victims = self._kept_bytes + size - self._budget, len(self._kept) - _OBJECT_LIMIT, []
        for cached in self._kept.values():
            if excess <= 0 and extra < 0:
                break
            if not cached.users:
                victims.append(cached)
                excess, extra = excess - cached.size, extra - 1
        for cached in victims:
            self._forget(cached)

    def _forget(self, cached: CachedInput) -> None:
        assert cached.key
        del self._kept[cached.key]
        self._kept_bytes -= cached.size
        cached.key = None
        if not cached.users:
            self._unlink(cached)

    def _unlink(self, cached: CachedInput) -> None:
        self.unmade.pop(cached.name, None)
        self._stream.send(orders.Unlink(cached.name))


def _size(entry: TreeEntry) -> int:
    return _BLOCK_BYTES + (entry.data.size if isinstance(entry.data, Blob) else len(entry.data))


def _producing_command(given: Input) -> bytes:
    """Stock would take an HTTP error page for the file, and crash if a command made none."""
    url = shlex.quote(given.url).replace("%%", "%''%").encode()
    command = given.command or b"curl -fsSL -o %% --url " + url
    return b"(" + command + b"\n) && test -e %%"
