"""Blobs over a connection of their own, so that no heartbeat waits behind a file.

Either end may ask. Disk work runs on the loop's threads, a chunk at a time, so memory is bounded
and a stalled peer holds no thread.
"""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Awaitable, Callable

from blake3 import blake3
from msgspec import Struct

from workyard.model.data import Blob
from workyard.model.errors import Unreachable, WorkyardError
from workyard.protocol.channel import Channel

_CHUNK_BYTES = 1 << 20
_BACKLOG_BYTES = 8 << 20
_AT_ONCE = 8


class Want(Struct, tag=True, array_like=True):
    token: int
    task: int
    """A task that uses the blob, or that made it."""
    digest: bytes


class Chunk(Struct, tag=True, array_like=True):
    token: int
    data: bytes
    last: bool


class Gone(Struct, tag=True, array_like=True):
    token: int
    reason: str


BulkMessage = Want | Chunk | Gone


class BlobUnavailable(WorkyardError):
    """The other end does not have the blob, or sent something else."""


class Bulk:
    """`locate` gives the path of a wanted blob, or raises BlobUnavailable."""

    def __init__(self, channel: Channel, locate: Callable[[Want], Awaitable[bytes]]) -> None:
        self.channel = channel
        self.bytes_sent = 0
        self.bytes_received = 0
        self.busy_s = 0.0
        self._locate = locate
        self._tokens = itertools.count()
        self._incoming: dict[int, asyncio.Queue[Chunk | Gone | None]] = {}
        self._backlog = 0
        self._paused = False
        self._sending: set[asyncio.Task[None]] = set()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        channel.closed.add_done_callback(self._on_closed)
        channel.serve(self._on_message, BulkMessage)

    async def fetch(self, task: int, blob: Blob, path: bytes, mode: int = 0o600) -> None:
        """Create `path` with the blob's checked content, or leave nothing there.

        Raises BlobUnavailable, Unreachable if the connection ends, or OSError from the disk.
        """
        async with self._turns:
            loop = asyncio.get_running_loop()
            began, token, sink = loop.time(), next(self._tokens), _Sink(path, mode, blob)
            queue = self._incoming[token] = asyncio.Queue()
            self.channel.send(Want(token, task, blob.digest))
            try:
                while not sink.whole:
                    chunk = None if self.channel.closed.done() and queue.empty() else await queue.get()
                    if chunk is None:
                        raise Unreachable("the connection ended during a transfer")
                    if isinstance(chunk, Gone):
                        raise BlobUnavailable(chunk.reason)
                    self._account(-len(chunk.data))
                    await _finish(loop.run_in_executor(None, sink.write, chunk))
            finally:
                del self._incoming[token]
                while not queue.empty():
                    if isinstance(left := queue.get_nowait(), Chunk):
                        self._account(-len(left.data))
                self.busy_s += loop.time() - began
                if not sink.whole:
                    await _finish(loop.run_in_executor(None, sink.discard))

    def _on_message(self, message: BulkMessage) -> None:
        if isinstance(message, Want):
            sending = asyncio.ensure_future(self._send(message))
            self._sending.add(sending)
            sending.add_done_callback(self._sending.discard)
        elif queue := self._incoming.get(message.token):
            queue.put_nowait(message)
            if isinstance(message, Chunk):
                self.bytes_received += len(message.data)
                self._account(len(message.data))

    def _account(self, change: int) -> None:
        self._backlog += change
        if self._paused != (self._backlog > _BACKLOG_BYTES) and not self.channel.transport.is_closing():
            self._paused = not self._paused
            transport = self.channel.transport
            (transport.pause_reading if self._paused else transport.resume_reading)()

    async def _send(self, want: Want) -> None:
        loop = asyncio.get_running_loop()
        began, offset, last = loop.time(), 0, False
        try:
            path = await self._locate(want)
            while not last:
                await self.channel.drain()
                data = await loop.run_in_executor(None, _read_chunk, path, offset)
                last = len(data) < _CHUNK_BYTES
                offset += len(data)
                self.bytes_sent += len(data)
                self.channel.send(Chunk(want.token, data, last))
        except (BlobUnavailable, OSError) as error:
            self.channel.send(Gone(want.token, ascii(str(error))[1:-1]))
        finally:
            self.busy_s += loop.time() - began

    def _on_closed(self, _: object) -> None:
        for queue in self._incoming.values():
            queue.put_nowait(None)
        for sending in self._sending:
            sending.cancel()


async def _finish(work: "asyncio.Future[None]") -> None:
    """Wait for a thread even if cancelled, so that cleaning up never races with it."""
    try:
        await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.gather(work, return_exceptions=True)
        raise


def _read_chunk(path: bytes, offset: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), _CHUNK_BYTES, offset)


class _Sink:
    def __init__(self, path: bytes, mode: int, blob: Blob) -> None:
        self.whole = False
        self._path, self._mode, self._blob = path, mode, blob
        self._descriptor: int | None = None
        self._created = False
        self._hasher = blake3()
        self._size = 0

    def write(self, chunk: Chunk) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self._mode)
            self._created = True
        self._size += len(chunk.data)
        self._hasher.update(chunk.data)
        if self._size > self._blob.size or (chunk.last and self._hasher.digest() != self._blob.digest):
            raise BlobUnavailable("the content changed while it was being sent")
        with open(self._descriptor, "wb", closefd=False) as file:
            file.write(chunk.data)
        if chunk.last:
            self._close()
            self.whole = True

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._close()
        if self._created:
            os.unlink(self._path)

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
