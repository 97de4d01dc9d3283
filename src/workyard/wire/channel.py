"""Framed messages over a stream, on an event loop.

A message may announce a payload, which then follows it as it is, and is never copied here.
"""

import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from workyard.model.errors import ProtocolError, Unreachable
from workyard.wire.endpoint import Endpoint
from workyard.wire.framing import FRAME_LIMIT, Item, frame, frames


@functools.cache
def _decoder(expected: Any) -> Callable[[memoryview], Any]:
    return msgspec.msgpack.Decoder(expected).decode


class _Payload(msgspec.Struct):
    left: int
    handle: Callable[[list[memoryview]], None]
    pieces: list[memoryview]


class Channel(Endpoint):
    """One end of a connection. Read with `receive` at first, and hand over to `serve` for speed."""

    def __init__(self, expected: Any) -> None:
        super().__init__()
        self._heard = False
        self._decode = _decoder(expected)
        self._handle: Callable[[Any], None] | None = None
        self._pieces: deque[bytes | memoryview] = deque()
        self._have = 0
        self._need = 4
        self._payload: _Payload | None = None

    def send(self, message: object) -> None:
        self._write(frame(message))

    def send_with(self, message: object, payload: memoryview) -> None:
        self._write(frame(message))
        self._write(payload)

    def expect_payload(self, size: int, handle: Callable[[list[memoryview]], None]) -> None:
        """For the handler of a message that announces one."""
        self._payload = _Payload(size, handle, [])

    def send_all(self, wrap: Callable[[Sequence[Item]], object], items: Sequence[Item]) -> int:
        """Send `items` in as many messages as keep each small, and return how many that took."""
        pieces = frames(wrap, items)
        for data in pieces:
            self._write(data)
        return len(pieces)

    async def receive(self) -> Any:
        """The next message. Raises what ended the connection, or Unreachable."""
        arrived: list[Any] = []
        while not self._deliver(arrived.append, once=True):
            if self.closed.done():
                raise self.closed.result() or Unreachable("the connection was closed")
            await self._arrival()
        return arrived[0]

    def serve(self, handle: Callable[[Any], None], expected: Any = None) -> None:
        """Call `handle` with each message from now on. If it raises ProtocolError, the connection ends."""
        self._handle = handle
        if expected is not None:
            self._decode = _decoder(expected)
        self._deliver(handle)

    def has_heard(self) -> bool:
        """Whether any byte has arrived since the last call. On a slow link, a message may take minutes."""
        heard, self._heard = self._heard, False
        return heard

    def close(self) -> None:
        """End the connection once what was sent has gone out."""
        self.transport.close()

    def abort(self, error: Exception | None = None) -> None:
        self._pieces.clear()
        self._have = 0
        super().abort(error)

    def _write(self, data: bytearray | memoryview) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def _deliver(self, handle: Callable[[Any], None], once: bool = False) -> bool:
        if self._have < self._need or self._error:
            return False
        view = memoryview(b"".join(self._pieces) if len(self._pieces) != 1 else self._pieces[0])
        self._pieces.clear()
        start, delivered = 0, False
        try:
            while not self._error:
                length = int.from_bytes(view[start : start + 4], "big") if len(view) - start >= 4 else 0
                if length > FRAME_LIMIT:
                    raise ProtocolError(f"a message of {length:,} bytes is over the limit of {FRAME_LIMIT:,}")
                self._need = 4 + length
                if len(view) - start < self._need or (once and delivered):
                    break
                body = view[start + 4 : start + self._need]
                start += self._need
                delivered = True
                handle(self._decode(body))
                if self._payload:
                    view, start = self._take_payload(self._payload, view[start:]), 0
        except (msgspec.DecodeError, UnicodeDecodeError, ProtocolError) as error:
            self.abort(ProtocolError(f"bad message: {error}"))
            return False
        self._have = len(view) - start
        if self._have:
            self._pieces.append(bytes(view[start:]))
        return delivered

    def _take_payload(self, payload: _Payload, view: memoryview) -> memoryview:
        """Returns what comes after it."""
        payload.pieces.append(piece := view[: payload.left])
        payload.left -= len(piece)
        if not payload.left:
            self._payload = None
            payload.handle(payload.pieces)
        return view[len(piece) :]

    def data_received(self, data: bytes | memoryview) -> None:
        self._heard = True
        if self._payload and not (data := self._take_payload(self._payload, memoryview(data))):
            return
        self._pieces.append(data)
        self._have += len(data)
        if self._handle:
            self._deliver(self._handle)
        elif self._have > FRAME_LIMIT + 4:
            self.abort(ProtocolError("too much was sent before the greeting was answered"))
        else:
            self._readable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        # The handler usually refers back to this channel, which would keep the TLS buffers alive in a cycle.
        self._handle = self._payload = None
        super().connection_lost(exc)
