"""A connected worker, as the rest of the manager sees it, whichever protocol it speaks."""

import asyncio
from abc import ABC, abstractmethod

from workyard.model.data import Blob
from workyard.model.errors import Unreachable
from workyard.model.offer import Offer
from workyard.model.records import Departure
from workyard.model.result import Result
from workyard.model.task import Spec
from workyard.protocol.bulk import Bulk
from workyard.protocol.channel import Channel
from workyard.protocol.keys import Peer
from workyard.protocol.messages import OpenBulk, ToWorker

_FETCH_TRIES = 3


class WorkerLink(ABC):
    """Its owner calls `Workers.join`, then `Workers.handle` for each message, then `Workers.leave`."""

    def __init__(self, offer: Offer, address: str) -> None:
        self.offer = offer
        self.name = offer.worker
        self.address = address
        self.why: Departure = "lost"
        self.specs: dict[int, Spec] = {}
        """Those sent since the last reset."""
        self.unacked: list[Result] = []
        self.silent_beats = 0
        self.peer: Peer | None = None

    @abstractmethod
    def send(self, message: ToWorker) -> None:
        """Queue a message, without blocking."""

    @abstractmethod
    async def fetch(self, task: int, blob: Blob, path: bytes, mode: int) -> None:
        """Create `path` from a blob that a result named. Raises as `Bulk.fetch` does."""

    @abstractmethod
    def close(self, *, flush: bool = False) -> "asyncio.Future[Exception | None]":
        """End the connection, after what is queued if `flush`. The future tells when it has ended."""

    @abstractmethod
    def traffic(self) -> tuple[int, int, float]:
        """Bytes of blobs sent and received, and the seconds that took."""


class NativeLink(WorkerLink):
    def __init__(self, offer: Offer, channel: Channel, peer: Peer) -> None:
        super().__init__(offer, channel.peer)
        self.peer = peer
        self._channel = channel
        self._bulks: list[Bulk] = []
        self._bulk_wanted: asyncio.Future[None] | None = None

    def send(self, message: ToWorker) -> None:
        self._channel.send(message)

    def attach(self, bulk: Bulk) -> None:
        self._bulks.append(bulk)
        if self._bulk_wanted:
            self._bulk_wanted.set_result(None)
            self._bulk_wanted = None

    async def fetch(self, task: int, blob: Blob, path: bytes, mode: int) -> None:
        for tries_left in reversed(range(_FETCH_TRIES)):
            bulk = await self._bulk()
            try:
                return await bulk.fetch(task, blob, path, mode)
            except Unreachable:
                if not tries_left:
                    raise
        return None

    async def _bulk(self) -> Bulk:
        while not self._bulks or self._bulks[-1].channel.closed.done():
            if self._channel.closed.done():
                raise Unreachable("the worker left during a transfer")
            wanted = self._bulk_wanted
            if wanted is None:
                wanted = self._bulk_wanted = asyncio.get_running_loop().create_future()
                self.send(OpenBulk())
            waits: list[asyncio.Future[object]] = [wanted, self._channel.closed]  # type: ignore[list-item]
            if not (await asyncio.wait(waits, timeout=60, return_when=asyncio.FIRST_COMPLETED))[0]:
                self._bulk_wanted = None
                raise Unreachable("the worker opened no connection for files")
        return self._bulks[-1]

    def close(self, *, flush: bool = False) -> "asyncio.Future[Exception | None]":
        for bulk in self._bulks:
            bulk.channel.abort()
        if flush:
            self._channel.close()
        else:
            self._channel.abort()
        return self._channel.closed

    def traffic(self) -> tuple[int, int, float]:
        return (
            sum(bulk.bytes_sent for bulk in self._bulks),
            sum(bulk.bytes_received for bulk in self._bulks),
            sum(bulk.busy_s for bulk in self._bulks),
        )
