"""One Work Queue connection. It keeps reading while it writes, since a stock peer does not."""

import asyncio
import os
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Generic, Protocol, SupportsBytes, TypeVar, cast

from workyard.model.errors import Unreachable
from workyard.system import threads
from workyard.wire.endpoint import Endpoint
from workyard.workqueue.wire import direct
from workyard.workqueue.wire import password as passwords
from workyard.workqueue.wire.lines import Decoder, Grammar, Message, Piece

CHUNK_BYTES = 1 << 20
_BACKLOG_BYTES = 8 << 20
_PARTS = 32
_ADMITTED = object()

Value = TypeVar("Value")


class WithBody(Protocol):
    size: int
    data: bytes | None


class Stream(Endpoint, Generic[Message]):
    """Reads by `grammar`. With a password, `authenticate` comes before anything else."""

    def __init__(self, grammar: Grammar[None], password: bytes | None = None, *, manager: bool = False):
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self.heard_at = time.monotonic()
        """When the peer last sent something, or took in more of a backlog."""
        self.bytes_sent = self.bytes_received = 0
        self._decoder = Decoder[Any](_after_password(grammar, password, manager))
        self._decoded: Iterator[Any] = self._decoder.feed(b"")
        self._arrived: deque[bytes] = deque()
        self._backlog = 0
        self._outbox: deque[bytes | Iterator[bytes]] = deque()
        self._writer: asyncio.Task[None] | None = None
        self._files = 0
        self._closing = False

    async def authenticate(self) -> None:
        while (said := await self.receive()) is not _ADMITTED:
            self.transport.write(cast(bytes, said))

    async def receive(self) -> Message:
        """The next message. Raises ProtocolError, or Unreachable once the connection has ended."""
        while (message := next(self._decoded, None)) is None:
            self._decoded = self._decoder.feed(await self._read())
        return cast(Message, message)

    async def body(self, message: WithBody) -> AsyncIterator[list[bytes]]:
        """The body of the message just received, which must be read before the next one.

        It comes as lists of what has arrived. Joining those would cost more in page faults than the transfer.
        """
        parts, ended = ([], False) if message.data is None else ([message.data], True)
        while not ended:
            piece = cast(Piece, await self.receive())
            parts.append(piece.data)
            if not (ended := piece.last) and (not self._arrived or len(parts) == _PARTS):
                yield parts
                parts = []
        yield parts

    async def pour(self, message: WithBody, write: direct.Write) -> None:
        """Hand the body to `write`, on a thread. What it is given is valid only during the call."""
        left = message.size
        async for parts in self.body(message):
            left -= sum(map(len, parts))
            if bypass := left > CHUNK_BYTES and self._is_plain():
                self.transport.pause_reading()
            await threads.shared.finish(write, parts)
            while bypass and left > 1 and not self._arrived and self._is_plain():
                self.transport.pause_reading()
                if not (count := await self._lend(direct.receive, left - 1, write)):
                    break
                left -= count
                self.bytes_received += count
                self.heard_at = time.monotonic()
                # The grammar only counts a body's bytes, so any will do in place of these.
                next(self._decoded, None)
                self._decoded = self._decoder.feed(bytes(count))
                next(self._decoded)

    async def save(self, message: WithBody, path: bytes, mode: int = 0o600) -> None:
        """Create `path`, which must not exist, with the body. Only a large one needs a thread."""
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            if message.data is not None:
                file.write(message.data)
            else:
                await self.pour(message, file.writelines)

    async def skip(self, message: WithBody) -> None:
        async for _ in self.body(message):
            pass

    def send(self, message: SupportsBytes) -> None:
        """Send at the end of this loop turn, together with whatever else it sends."""
        self._post(bytes(message))

    def send_from_disk(self, chunks: Iterator[bytes]) -> None:
        """Send, in turn, what `chunks` reads on a thread. An error there ends the connection."""
        self._files += 1
        self._post(_gathered(chunks))

    @property
    def reads_disk(self) -> bool:
        """Whether what is sent now must wait for a file."""
        return bool(self._files)

    def close(self) -> None:
        """End the connection once what was sent has gone out."""
        self._post(b"")
        self._closing = True

    def _is_plain(self) -> bool:
        return not (self.transport.is_closing() or self.transport.get_extra_info("ssl_object"))

    async def _lend(self, use: Callable[..., Value], *args: object) -> Value:
        """The thread gets a descriptor of its own, since the loop may close its one meanwhile."""
        descriptor = os.dup(self.transport.get_extra_info("socket").fileno())
        try:
            return await threads.shared.finish(use, descriptor, *args)
        finally:
            os.close(descriptor)

    async def _read(self) -> bytes:
        while not self._arrived:
            if self.closed.done():
                raise Unreachable(str(self.closed.result() or "the connection was closed"))
            if not self.transport.is_closing():
                self.transport.resume_reading()
            await self._arrival()
        data = self._arrived.popleft()
        self._backlog -= len(data)
        if self._backlog <= _BACKLOG_BYTES < self._backlog + len(data) and not self.transport.is_closing():
            self.transport.resume_reading()
        return data

    def _post(self, item: bytes | Iterator[bytes]) -> None:
        if not self._closing and not self.closed.done():
            self._outbox.append(item)
            self._writer = self._writer or self._loop.create_task(self._write_all())

    async def _write_all(self) -> None:
        outbox = self._outbox
        try:
            while outbox and not self.transport.is_closing():
                ready = []
                while outbox and isinstance(outbox[0], bytes):
                    ready.append(cast(bytes, outbox.popleft()))
                if not ready:
                    data, more = await self._next_from_disk(cast(Iterator[bytes], outbox[0]))
                    ready = [data]
                    if not more:
                        outbox.popleft()
                        self._files -= 1
                await self.drain()
                if not self.transport.is_closing():
                    data = b"".join(ready)
                    self.bytes_sent += len(data)
                    self.transport.write(data)
            if self._closing:
                self.transport.close()
        except Exception as error:
            self.abort(error)
        finally:
            outbox.clear()
            self._writer = None

    async def _next_from_disk(self, pieces: Iterator[bytes]) -> tuple[bytes, bool]:
        """What the loop must send next, and whether more is left."""
        if self._is_plain() and not self.transport.get_write_buffer_size():
            sent, rest, more = await self._lend(direct.send, pieces)
            self.bytes_sent += sent
            self.heard_at = time.monotonic() if more and sent else self.heard_at
            return rest, more
        piece = await threads.shared.run(next, pieces, b"")
        return piece, bool(piece)

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        self.bytes_received += len(data)
        self._arrived.append(data)
        self._backlog += len(data)
        if self._backlog - len(data) <= _BACKLOG_BYTES < self._backlog:
            self.transport.pause_reading()
        self._readable.set()

    def resume_writing(self) -> None:
        self.heard_at = time.monotonic()
        super().resume_writing()


def _after_password(grammar: Grammar[None], password: bytes | None, manager: bool) -> Grammar[None]:
    if password is not None:
        yield from passwords.exchange(password, manager=manager)
    yield _ADMITTED
    yield from grammar


def _gathered(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Pieces that are worth a system call, and never empty, from what may be many small files."""
    ready, size = [], 0
    for chunk in chunks:
        ready.append(chunk)
        if (size := size + len(chunk)) >= direct.PIECE_BYTES:
            yield b"".join(ready)
            ready, size = [], 0
    if size:
        yield b"".join(ready)


def read_chunks(path: bytes, size: int) -> Iterator[bytes]:
    """Exactly `size` bytes of a file, as the line before them has promised."""
    with open(path, "rb", buffering=0) as file:
        while size:
            if not (chunk := file.read(min(size, direct.PIECE_BYTES))):
                raise OSError(f"{os.fsdecode(path)} shrank while it was being sent")
            size -= len(chunk)
            yield chunk


def client_context() -> ssl.SSLContext:
    """A stock manager's certificate is usually self-signed, and the protocol has no way to pin one."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
