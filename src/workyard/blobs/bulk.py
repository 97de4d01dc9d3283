"""Blobs over a connection of their own, so that no heartbeat waits behind a file.

Either end may ask. The answer is the content, or where else to get it: from a worker that has it, or,
when both ends are on one host, from the file itself. See `BlobWriter` for what is checked.
Disk work runs on the loop's threads, a few chunks at a time, so memory is bounded and a stalled peer
holds no thread.
"""

import asyncio
import contextlib
import functools
import itertools
import os
from collections.abc import Awaitable, Callable

from workyard.blobs.bulk_messages import (
    Answer,
    BulkMessage,
    Chunk,
    Enough,
    GetBlob,
    Gone,
    Hashed,
    Here,
    Lead,
    Referral,
    Sealed,
)
from workyard.blobs.inbox import Inbox
from workyard.blobs.reader import BlobReader
from workyard.blobs.store import VisibleStore
from workyard.blobs.writer import BlobUnavailable, BlobWriter
from workyard.model.data import DIGEST_BYTES, Blob
from workyard.system import threads
from workyard.system.heap import keep_freed_memory
from workyard.wire.channel import Channel

_FAST_FROM_BYTES = 64 << 20
_AT_ONCE = 16


class Bulk:
    """`locate` gives the path of a wanted blob, or a peer that has it, or raises BlobUnavailable.

    Asked for the digest only, it gives that.

    Only an end that is `trusted` as this user may name a file for this one to read. `files` bounds how many
    are open for receiving and for sending, across all the connections that share it.
    """

    def __init__(
        self,
        channel: Channel,
        locate: Callable[[GetBlob], Awaitable[bytes | Lead]],
        trusted: bool = False,
        files: tuple[asyncio.Semaphore, asyncio.Semaphore] | None = None,
    ) -> None:
        self.channel = channel
        self.is_fast = bool(channel.transport.get_extra_info("fast_tls"))
        self.bytes_sent = 0
        self.bytes_received = 0
        self.busy_s = 0.0
        self.copying = 0
        """How many blobs are being read from their files, which shows as no traffic."""
        self.seen = VisibleStore()
        self.cache = b""
        """The directory in which the other end has blobs under their digests, once one was read there."""
        self._locate = locate
        self._nearby = trusted and _is_on_one_host(channel)
        self._tokens = itertools.count()
        self._inbox = Inbox(channel)
        self._sending: dict[int, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        unbounded: contextlib.AbstractAsyncContextManager[None] = contextlib.nullcontext()
        self._file_in = files[0] if files else unbounded
        self._file_out = files[1] if files else unbounded
        keep_freed_memory(4 << 20, 32 << 20)
        channel.closed.add_done_callback(self._on_closed)
        channel.serve(self._on_message, BulkMessage)

    def is_outgrown_by(self, blob: Blob) -> bool:
        """Whether so much is being streamed that a connection with `fast_tls` would pay."""
        heavy = self.bytes_sent + self.bytes_received + blob.size >= _FAST_FROM_BYTES
        return heavy and not self._nearby and not self.is_fast

    async def fetch(
        self,
        task: int,
        blob: Blob,
        path: bytes,
        mode: int = 0o600,
        *,
        peers: bool = False,
        failed: str = "",
        digest: bytes = b"",
    ) -> Lead | None:
        """Create `path` with the blob's checked content, or leave nothing there.

        With `peers`, a peer to ask may be returned instead.
        Raises BlobUnavailable, Unreachable if the connection ends, or OSError from the disk.
        """
        async with self._turns, self._file_in:
            loop = asyncio.get_running_loop()
            began, sink = loop.time(), BlobWriter(path, mode, blob, digest)
            try:
                while not sink.whole:
                    want = GetBlob(
                        next(self._tokens), task, blob.digest, self._nearby, peers, failed, sink.checks
                    )
                    answer = await self._ask(want, sink)
                    if isinstance(answer, Referral) and peers:
                        return answer.lead
                    if isinstance(answer, Here) and want.nearby:
                        await self._take(sink, answer, blob, isinstance(path, Sealed))
                    elif not sink.whole:
                        raise BlobUnavailable(answer.reason if isinstance(answer, Gone) else "a stray answer")
                return None
            except BaseException:
                await threads.shared.finish(sink.discard)
                raise
            finally:
                self.busy_s += loop.time() - began

    async def ask_digest(self, task: int, blob: Blob) -> bytes:
        """Raises as `fetch` does."""
        answer = await self._ask(GetBlob(next(self._tokens), task, blob.digest, digest_only=True), None)
        if not isinstance(answer, Hashed) or len(answer.digest) != DIGEST_BYTES:
            raise BlobUnavailable(answer.reason if isinstance(answer, Gone) else "a stray answer")
        return answer.digest

    async def _take(self, sink: BlobWriter, here: Here, blob: Blob, link: bool) -> None:
        self.copying += 1
        try:
            taken = await threads.shared.finish(sink.take, here.path, here.sealed, link)
        finally:
            self.copying -= 1
        if taken:
            self.bytes_received += blob.size
            if here.sealed:
                self.seen.note(blob, here.path)
                directory, name = os.path.split(here.path)
                if name == blob.digest.hex().encode():
                    self.cache = directory
        else:
            # A container or a tunnel only looks like this host.
            self._nearby = False

    async def _ask(self, want: GetBlob, sink: BlobWriter | None) -> Answer:
        """The last of the answer. Any content has gone to the sink."""
        self.channel.send(want)
        try:
            with self._inbox.expecting(want.token) as arrival:
                while True:
                    pieces, answer = await self._inbox.take(arrival)
                    if sink and (pieces or isinstance(answer, Chunk)):
                        await threads.shared.finish(sink.write, pieces, isinstance(answer, Chunk))
                    if answer:
                        return answer
        except BaseException:
            self.channel.send(Enough(want.token))
            raise

    def _on_message(self, message: BulkMessage) -> None:
        if isinstance(message, GetBlob):
            self._sending[message.token] = sending = asyncio.ensure_future(self._answer(message))
            sending.add_done_callback(lambda _: self._sending.pop(message.token, None))
        elif isinstance(message, Enough):
            if unwanted := self._sending.get(message.token):
                unwanted.cancel()
        elif isinstance(message, Chunk):
            self.channel.expect_payload(message.size, functools.partial(self._on_payload, message))
        else:
            self._inbox.put(message, [])

    def _on_payload(self, chunk: Chunk, pieces: list[memoryview]) -> None:
        self.bytes_received += chunk.size
        self._inbox.put(chunk, pieces)

    async def _answer(self, want: GetBlob) -> None:
        try:
            found = await self._locate(want)
            if isinstance(found, Lead):
                self.channel.send(Referral(want.token, found))
            elif want.digest_only:
                self.channel.send(Hashed(want.token, found))
            elif want.nearby:
                self.channel.send(Here(want.token, bytes(found), isinstance(found, Sealed)))
            else:
                vouched = not want.checked and not isinstance(found, Sealed)
                async with self._file_out:
                    await self._stream(want.token, BlobReader(found, want.digest if vouched else b""))
        except (BlobUnavailable, OSError) as error:
            self.channel.send(Gone(want.token, ascii(str(error))[1:-1]))

    async def _stream(self, token: int, reader: BlobReader) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        try:
            while not reader.ended:
                await self.channel.drain()
                data = reader.read_from_memory(reuse=self.is_fast) or await threads.shared.finish(reader.read)
                self.bytes_sent += len(data)
                self.channel.send_with(Chunk(token, len(data), reader.ended), data)
                await asyncio.sleep(0)
        finally:
            self.busy_s += loop.time() - began
            if reader.is_open:
                threads.shared.run(reader.close)

    def _on_closed(self, _: object) -> None:
        for sending in self._sending.values():
            sending.cancel()


def _is_on_one_host(channel: Channel) -> bool:
    ours, theirs = map(channel.transport.get_extra_info, ("sockname", "peername"))
    same = isinstance(ours, tuple) and isinstance(theirs, tuple) and ours[0] == theirs[0]
    return same and not os.environ.get("WORKYARD_ALWAYS_STREAM")
