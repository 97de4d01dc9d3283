"""The blobs that go with one connection to a manager: from it, to it, and between its workers."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from workyard.auth.keys import Credentials
from workyard.blobs.bulk import Bulk
from workyard.blobs.bulk_messages import SHARED_FROM_BYTES, BulkMessage, GetBlob
from workyard.blobs.store import VisibleStore
from workyard.model.data import Blob
from workyard.model.errors import Unreachable, WorkyardError
from workyard.wire.channel import Channel
from workyard.wire.dial import dial, greet
from workyard.wire.messages import Alive, AskLease, Have, JoinBulk, Serving, ToWorker
from workyard.worker.engine import ResultLost
from workyard.worker.lifecycle import WorkerProcess

if TYPE_CHECKING:
    from workyard.worker.connections.peers import Peers

TRIES = 4
_PEERS_TRIED = 3


class Transfers:
    def __init__(self, worker: WorkerProcess, channel: Channel, credentials: Credentials) -> None:
        self._worker, self._channel, self._credentials = worker, channel, credentials
        self._manager = channel.transport.get_extra_info("peername")[:2]
        self._own_host = channel.transport.get_extra_info("sockname")[0]
        self._bulks: list[Bulk] = []
        """The last is in use. An earlier one may have a transfer to finish."""
        self._opening = asyncio.Lock()
        self._peers: Peers | None = None

    async def fetch(self, task: int, blob: Blob, path: bytes) -> None:
        """Raises Unreachable if the manager's connection fails."""
        bulk, failed = await self._open(), ""
        if bulk.is_outgrown_by(blob):
            bulk = await self._open(fast=True)
        for tries_left in range(_PEERS_TRIED, -1, -1):
            ask_peers = tries_left > 0 and (not self._peers or self._peers.worth_asking)
            lead = await bulk.fetch(task, blob, path, peers=ask_peers, failed=failed)
            if lead is None or await self._with_peers().fetch(lead, task, blob, path):
                break
            failed = lead.peer.worker
        if self._channel.closed.done():
            return  # The file is whole, and another try would find it in its way.
        if bulk.seen.root:
            self._worker.core.read_in_place(bulk.seen)
        if blob.size >= SHARED_FROM_BYTES:
            self.serve_peers()
            # By the next turn of the loop it is in the cache.
            asyncio.get_running_loop().call_soon(self._channel.send, Have(blob.digest))

    async def ask_digest(self, task: int, blob: Blob) -> bytes:
        return await (await self._open()).ask_digest(task, blob)

    def serve_peers(self) -> None:
        """No port is opened until there is something to share. A relay keeps nothing, and opens none."""
        if self._worker.engine is self._worker.core and (peers := self._with_peers()).port is None:
            self._channel.send(Serving(self._own_host, peers.listen(self._own_host), peers.key))

    async def offer(self, fast: bool) -> None:
        """Open the connection over which the manager fetches results."""
        for _ in range(TRIES):
            with contextlib.suppress(WorkyardError):
                await self._open(fast)
                return
            await asyncio.sleep(1)

    def has_heard(self) -> bool:
        """Whether any byte has come from the manager since the last call."""
        channels = (self._channel, *(bulk.channel for bulk in self._bulks))
        return bool(sum(channel.has_heard() for channel in channels))

    async def ask_lease(self, timeout_s: float) -> bool:
        """Whether the manager says that this worker is still joined. A new connection has no queue."""
        with contextlib.suppress(WorkyardError, asyncio.TimeoutError):
            channel = await dial([self._manager], self._credentials, ToWorker, timeout_s)
            try:
                answer = await asyncio.wait_for(greet(channel, AskLease(self._worker.name)), timeout_s)
                return isinstance(answer, Alive) and not self._channel.closed.done()
            finally:
                channel.abort()
        return False

    def close(self) -> None:
        for bulk in self._bulks:
            bulk.channel.abort()
        if self._peers:
            self._peers.close()
        self._worker.core.cache.unpin()
        self._worker.core.read_in_place(VisibleStore())

    def _with_peers(self) -> "Peers":
        from workyard.worker.connections.peers import Peers

        self._check_open()
        self._peers = self._peers or Peers(self._credentials, self._locate)
        return self._peers

    def _check_open(self) -> None:
        if self._channel.closed.done():
            raise Unreachable("the manager is away")

    async def _open(self, fast: bool = False) -> Bulk:
        async with self._opening:
            self._check_open()
            self._bulks = [bulk for bulk in self._bulks if not bulk.channel.transport.is_closing()]
            if not self._bulks or (fast and not self._bulks[-1].is_fast):
                channel = await dial([self._manager], self._credentials, BulkMessage, fast=fast)
                channel.send(JoinBulk(self._worker.name))
                self._bulks.append(Bulk(channel, self._locate, trusted=True))
            return self._bulks[-1]

    async def _locate(self, want: GetBlob) -> bytes:
        try:
            return self._worker.engine.locate(want.digest, want.checked)
        except ResultLost:
            self._channel.abort(Unreachable("a result has to be taken back"))
            self.close()
            raise
