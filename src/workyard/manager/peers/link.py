"""A connected worker, as the rest of the manager sees it, whichever protocol it speaks."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any

from msgspec.structs import replace

from workyard.auth.peer import Peer
from workyard.blobs.bulk import Bulk
from workyard.blobs.bulk_messages import BlobServer
from workyard.manager.peers.unconfirmed import UnconfirmedResults
from workyard.model.data import HASH_LIMIT, Blob
from workyard.model.errors import Unreachable
from workyard.model.offer import Offer
from workyard.model.records import Departure
from workyard.model.result import Result
from workyard.model.task import Origin, Spec
from workyard.system.environment import names_in
from workyard.wire.channel import Channel
from workyard.wire.lost_workers import LivenessPaths
from workyard.wire.messages import Alive, OpenBulk, Run, Serving, ToWorker

_FETCH_TRIES = 3


class WorkerLink(ABC):
    """Its owner calls `Workers.join`, then `Workers.handle` for each message, then `Workers.leave`."""

    hash_limit = HASH_LIMIT
    """A larger input is sent without being hashed first, unless the journal wants its digest."""
    takes_planned_packs = False
    """Whether it reads a directory's packs through `Dispatcher.finder`, and checks no digest of them."""

    def __init__(self, offer: Offer, address: str) -> None:
        self.offer = offer
        self.name = offer.worker
        self.address = address
        self.why: Departure = "lost"
        self.specs: dict[int, Spec] = {}
        """Those sent since the last reset."""
        self.unacked: list[Result] = []
        self.unconfirmed = UnconfirmedResults()
        self.silent_beats = 0
        self.peer: Peer | None = None
        self.clues: LivenessPaths | None = None

    def count_silence(self) -> int:
        """Called at each beat. Returns for how many of them in a row the worker has not been heard."""
        self.silent_beats += 1
        return self.silent_beats

    def is_at_home(self, origin: Origin | None) -> bool:
        """Whether it is known to run as the user, and to see the program's directory."""
        return False

    def cache_in_sight(self) -> bytes:
        """The directory of its blobs, if this process can read them there without asking."""
        return b""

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
    def __init__(self, offer: Offer, channel: Channel, peer: Peer, has_own_key: bool) -> None:
        super().__init__(offer, channel.peer)
        self.peer = peer
        self.has_own_key = has_own_key
        """It has the user's key, and not just a ticket or a password."""
        self._trusted_with: set[Origin] = set()
        self.serving: Serving | None = None
        self.uploads: dict[tuple[str, bytes], float] = {}
        """To whom it is passing on what, and when each should have ended."""
        self.pinned_bytes = 0
        self._channel = channel
        self._bulks: list[Bulk] = []
        self._past_traffic = (0, 0, 0.0)
        self._bulk_wanted: asyncio.Future[None] | None = None

    def send(self, message: ToWorker) -> None:
        if type(message) is Run and message.specs:
            message.specs = [self._as_allowed(spec) for spec in message.specs]
        self._channel.send(message)

    def count_silence(self) -> int:
        channels = (self._channel, *(bulk.channel for bulk in self._bulks))
        if sum(channel.has_heard() for channel in channels) and self.silent_beats:
            self.silent_beats = 0
            self.send(Alive())
        return super().count_silence()

    def share_environment(self, origin: Origin, allowed: bool) -> None:
        """Say whether it may be sent the environment of the program with this origin."""
        if allowed != (origin in self._trusted_with):
            self._trusted_with ^= {origin}
            self.specs = {key: spec for key, spec in self.specs.items() if spec.origin != origin}

    def is_at_home(self, origin: Origin | None) -> bool:
        return origin in self._trusted_with or (self.offer.local and self.has_own_key)

    def cache_in_sight(self) -> bytes:
        return self._bulks[-1].cache if self._bulks else b""

    def _as_allowed(self, spec: Spec) -> Spec:
        if not spec.program_env or self.is_at_home(spec.origin):
            return spec
        return replace(
            spec, program_env=b"", withheld_env=names_in(spec.program_env) if spec.function else ()
        )

    @property
    def is_open(self) -> bool:
        return not self._channel.transport.is_closing()

    async def while_open(self, answer: "asyncio.Future[Any]") -> None:
        """Wait for the answer, or for the end of the connection."""
        await asyncio.wait([answer, self._channel.closed], return_when=asyncio.FIRST_COMPLETED)

    @property
    def connections(self) -> int:
        return 1 + len(self._bulks)

    def peer_for(self, other: WorkerLink) -> BlobServer | None:
        """How the other worker can fetch from this one, if it can."""
        theirs = self.serving
        if not (theirs and theirs.port and self.is_open) or other is self:
            return None
        if (theirs.host.startswith("127.") or theirs.host == "::1") and self.offer.host != other.offer.host:
            return None
        return BlobServer(self.name, theirs.host, theirs.port, theirs.key)

    def attach(self, bulk: Bulk) -> None:
        self._bulks.append(bulk)
        if self._bulk_wanted:
            self._bulk_wanted.set_result(None)
            self._bulk_wanted = None

    def detach(self, bulk: Bulk) -> None:
        """Its connection has ended."""
        self._bulks.remove(bulk)
        sent, received, busy_s = self._past_traffic
        self._past_traffic = sent + bulk.bytes_sent, received + bulk.bytes_received, busy_s + bulk.busy_s

    async def fetch(self, task: int, blob: Blob, path: bytes, mode: int) -> None:
        for tries_left in reversed(range(_FETCH_TRIES)):
            bulk = await self._bulk(blob)
            try:
                await bulk.fetch(task, blob, path, mode)
                return
            except Unreachable:
                if not tries_left:
                    raise

    async def _bulk(self, blob: Blob) -> Bulk:
        while not (bulk := self._best_bulk()) or bulk.is_outgrown_by(blob):
            if self._channel.closed.done():
                raise Unreachable("the worker left during a transfer")
            wanted = self._bulk_wanted
            if wanted is None:
                wanted = self._bulk_wanted = asyncio.get_running_loop().create_future()
                self.send(OpenBulk(fast=bulk is not None))
            waits: list[asyncio.Future[object]] = [wanted, self._channel.closed]  # type: ignore[list-item]
            if not (await asyncio.wait(waits, timeout=60, return_when=asyncio.FIRST_COMPLETED))[0]:
                self._bulk_wanted = None
                raise Unreachable("the worker opened no connection for files")
        return bulk

    def _best_bulk(self) -> Bulk | None:
        """The newest, or a fast one: a worker that has one opens no other, and greetings can overtake."""
        live = (bulk for bulk in reversed(self._bulks) if not bulk.channel.closed.done())
        return max(live, key=lambda bulk: bulk.is_fast, default=None)

    def close(self, *, flush: bool = False) -> "asyncio.Future[Exception | None]":
        for bulk in self._bulks:
            bulk.channel.abort()
        if flush:
            self._channel.close()
        else:
            self._channel.abort()
        return self._channel.closed

    def traffic(self) -> tuple[int, int, float]:
        sent, received, busy_s = self._past_traffic
        for bulk in self._bulks:
            sent += bulk.bytes_sent
            received += bulk.bytes_received
            busy_s += bulk.busy_s
        return sent, received, busy_s
