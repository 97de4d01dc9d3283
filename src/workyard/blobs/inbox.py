"""Answers on a connection for blobs, from their arrival until a thread can write them out."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from workyard.blobs.bulk_messages import Answer, Chunk
from workyard.model.errors import Unreachable
from workyard.wire.channel import Channel

_BATCH_BYTES = 2 << 20
"""Content waits until there is this much, since each trip to a thread has a cost of its own."""
_BACKLOG_BYTES = 4 << 20
"""With more than this waiting, the connection is not read."""


@dataclass(slots=True)
class Arrival:
    pieces: list[memoryview] = field(default_factory=list)
    last: Answer | None = None
    ready: asyncio.Event = field(default_factory=asyncio.Event)


class Inbox:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._arrivals: dict[int, Arrival] = {}
        self._backlog = 0
        self._paused = False
        channel.closed.add_done_callback(lambda _: self._wake_all())

    @contextlib.contextmanager
    def expecting(self, token: int) -> Iterator[Arrival]:
        arrival = self._arrivals[token] = Arrival()
        try:
            yield arrival
        finally:
            del self._arrivals[token]
            self._account(-sum(map(len, arrival.pieces)))

    def put(self, answer: Answer, pieces: list[memoryview]) -> None:
        if (arrival := self._arrivals.get(answer.token)) and not arrival.last:
            arrival.pieces += pieces
            self._account(sum(map(len, pieces)))
            if not isinstance(answer, Chunk) or answer.last:
                arrival.last = answer
                arrival.ready.set()
            if self._backlog >= _BATCH_BYTES:
                self._wake_all()

    async def take(self, arrival: Arrival) -> tuple[list[memoryview], Answer | None]:
        """The content so far, and the end of the answer if that has come. Raises Unreachable."""
        if not self._channel.closed.done():
            await arrival.ready.wait()
        if self._channel.closed.done() and not arrival.last:
            raise Unreachable("the connection ended during a transfer")
        arrival.ready.clear()
        pieces, arrival.pieces = arrival.pieces, []
        self._account(-sum(map(len, pieces)))
        return pieces, arrival.last

    def _wake_all(self) -> None:
        for arrival in self._arrivals.values():
            arrival.ready.set()

    def _account(self, change: int) -> None:
        self._backlog += change
        transport = self._channel.transport
        if self._paused != (self._backlog > _BACKLOG_BYTES) and not transport.is_closing():
            self._paused = not self._paused
            (transport.pause_reading if self._paused else transport.resume_reading)()
