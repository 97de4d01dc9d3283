"""What a stock manager has put here, and the outputs that it may fetch or use again.

Its names are keys only. Each object lies under a number, so no name from the manager is ever a path,
and an object stays on disk for as long as a name, a task or a transfer refers to it.
"""

import errno
import itertools
import os
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from workyard.blobs import archive
from workyard.model.data import INLINE_LIMIT, Blob, Data, TreeEntry
from workyard.model.errors import BadInput
from workyard.worker.machine import disk
from workyard.workqueue.wire import orders, reports
from workyard.workqueue.wire.stream import Stream, read_chunks

_remover = ThreadPoolExecutor(1)


class Stored:
    def __init__(self, path: bytes) -> None:
        self.path = path
        weakref.finalize(self, _remover.submit, disk.remove, path).atexit = False


class StockFileStore:
    def __init__(self, workspace: bytes) -> None:
        self.objects: dict[bytes, Stored | orders.Produce] = {}
        self._root = Stored(tempfile.mkdtemp(prefix=b"stock-", dir=workspace))
        self._numbers = itertools.count()

    def new(self) -> Stored:
        return Stored(b"%s/%d" % (self._root.path, next(self._numbers)))

    async def receive(self, stream: Stream[orders.Order], order: orders.Put | orders.OpenDirectory) -> None:
        stored = self.new()
        await _receive(stream, order, stored.path)
        self.objects[order.name] = stored

    def keep(self, entries: list[TreeEntry], locate: Callable[[bytes], bytes]) -> Stored:
        """Make an object of a task's output. This blocks on the disk."""

        def read(data: Data) -> bytes:
            return b"".join(read_chunks(locate(data.digest), data.size)) if isinstance(data, Blob) else data

        def place(blob: Blob, path: bytes, mode: int) -> None:
            os.link(locate(blob.digest), path)
            os.chmod(path, mode | 0o400)

        stored = self.new()
        archive.unpack(archive.expand(entries, read), stored.path, place)
        return stored

    def answer(self, stream: Stream[orders.Order], name: bytes) -> None:
        """Send the listing for a Get."""
        stored = self.objects.get(name)
        if not isinstance(stored, Stored):
            stream.send(bytes(reports.Missing(name, errno.ENOENT)) + bytes(reports.END))
        elif stat.S_ISREG((status := os.stat(stored.path)).st_mode) and status.st_size <= INLINE_LIMIT:
            stream.send(b"".join(_listing(name, stored)))
        else:
            stream.send_from_disk(_listing(name, stored))


async def _receive(stream: Stream[orders.Order], order: orders.Order, root: bytes) -> None:
    """Every entry is created anew in a directory made here, so nothing is written through a link."""
    path, inside = root, list[bytes]()
    while True:
        match order:
            case orders.Put():
                await stream.save(order, path, order.mode | 0o600)
            case orders.Link():
                os.symlink(order.target, path)
            case orders.OpenDirectory():
                os.mkdir(path)
                inside.append(path)
            case _:
                inside.pop()
        if not inside:
            return
        order = await stream.receive()
        path = os.path.join(inside[-1], getattr(order, "name", b""))


def _listing(name: bytes, stored: Stored) -> Iterator[bytes]:
    yield from _list(name, stored.path)
    yield bytes(reports.END)


def _list(name: bytes, root: bytes) -> Iterator[bytes]:
    """The protocol has no links in this direction, so one that stays inside the object is followed."""
    pending = [(name, root, frozenset[bytes]())]
    while pending:
        listed, path, above = pending.pop()
        real = path if path == root else os.path.realpath(path)
        try:
            if real in above or not (real + b"/").startswith(root + b"/") or not os.path.exists(real):
                yield bytes(reports.Missing(listed, errno.ENOENT))
            elif not stat.S_ISDIR((status := os.stat(real)).st_mode):
                yield bytes(reports.ListedFile(listed, status.st_size))
                yield from read_chunks(real, status.st_size)
            else:
                # A space in this line would cost the connection. The manager makes a file's parents anyway.
                if b" " not in listed:
                    yield bytes(reports.ListedDirectory(listed))
                children = sorted(os.listdir(real), reverse=True)
                pending += [
                    (listed + b"/" + child, real + b"/" + child, above | {real}) for child in children
                ]
        except BadInput:
            yield bytes(reports.Missing(name, errno.EILSEQ))
