"""Blobs from and for other workers. All of it is optional: the manager is always the fallback."""

import asyncio
import contextlib
import hmac
import secrets
import socket
import time
from collections.abc import Awaitable, Callable

from workyard.auth.keys import Credentials
from workyard.auth.peer import WORKER_HOST
from workyard.blobs.bulk import Bulk
from workyard.blobs.bulk_messages import BlobServer, BulkMessage, GetBlob, Lead
from workyard.blobs.writer import BlobUnavailable
from workyard.model.data import Blob
from workyard.model.errors import WorkyardError
from workyard.model.settings import ManagerSettings
from workyard.wire.channel import Channel
from workyard.wire.dial import dial
from workyard.wire.listen import listen
from workyard.wire.messages import JoinBulk

_STALLED_S = 5.0
_UNREACHABLE_IN_A_ROW = 2
_RETRY_S = 600.0
"""After failing to reach that many, as behind a firewall, it asks only the manager for this long."""
_CONNECTIONS_KEPT = 16


class Peers:
    """Both ends need a worker's certificate, and the asker also the key that this run's manager passes on."""

    def __init__(self, credentials: Credentials, locate: Callable[[GetBlob], Awaitable[bytes]]) -> None:
        self.key = secrets.token_hex(16)
        self.port: int | None = None
        """None until `listen`, and zero if that failed."""
        self._credentials = Credentials(credentials.pem, WORKER_HOST)
        self._locate = locate
        self._outgoing: dict[BlobServer, asyncio.Task[Bulk]] = {}
        self._fetching = 0
        self._incoming: dict[Channel, asyncio.Task[None]] = {}
        self._server: asyncio.Task[None] | None = None
        self._unreachable = 0
        self._retry_at = 0.0

    @property
    def worth_asking(self) -> bool:
        return time.monotonic() >= self._retry_at

    def listen(self, host: str) -> int:
        """Serve at the one address from which this worker reaches its manager."""
        try:
            listener = listen(ManagerSettings(bind=host))
        except WorkyardError:
            self.port = 0
        else:
            self.port = listener.getsockname()[1]
            self._server = asyncio.ensure_future(self._serve(listener))
        return self.port

    async def fetch(self, lead: Lead, task: int, blob: Blob, path: bytes) -> bool:
        """Whether the peer gave it. Raises OSError from this worker's own disk."""
        self._fetching += 1
        try:
            bulk = await self._connect(lead.peer)
            watchdog = asyncio.ensure_future(_end_if_stalled(bulk))
            try:
                await bulk.fetch(task, blob, path, digest=lead.digest)
            finally:
                watchdog.cancel()
        except WorkyardError:
            return False
        finally:
            self._fetching -= 1
        return True

    def close(self) -> None:
        if self._server:
            self._server.cancel()
        for channel in self._incoming:
            channel.abort()
        while self._outgoing:
            _hang_up(self._outgoing.popitem()[1])

    async def _connect(self, peer: BlobServer) -> Bulk:
        known = self._outgoing.pop(peer, None)
        if not known or (known.done() and (known.exception() or known.result().channel.closed.done())):
            known = asyncio.ensure_future(self._dial(peer))
        while self._fetching == 1 and len(self._outgoing) >= _CONNECTIONS_KEPT:
            _hang_up(self._outgoing.pop(next(iter(self._outgoing))))
        self._outgoing[peer] = known
        return await asyncio.shield(known)

    async def _dial(self, peer: BlobServer) -> Bulk:
        try:
            channel = await dial(
                [(peer.host, peer.port)], self._credentials, BulkMessage, _STALLED_S, fast=True
            )
        except WorkyardError:
            self._unreachable += 1
            if self._unreachable >= _UNREACHABLE_IN_A_ROW:
                self._retry_at = time.monotonic() + _RETRY_S
            raise
        self._unreachable = 0
        channel.send(JoinBulk(peer.key))
        return Bulk(channel, _refuse, trusted=True)

    async def _serve(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with listener:
            listener.setblocking(False)
            while True:
                try:
                    connection, _ = await loop.sock_accept(listener)
                except OSError:
                    await asyncio.sleep(1)
                else:
                    channel = _Incoming(JoinBulk)
                    self._incoming[channel] = asyncio.ensure_future(self._admit(connection, channel))

    async def _admit(self, connection: socket.socket, channel: Channel) -> None:
        from workyard.wire import fast_tls

        try:
            with contextlib.suppress(OSError, WorkyardError, asyncio.TimeoutError):
                await fast_tls.accept(connection, self._credentials, channel)
                greeting = await asyncio.wait_for(channel.receive(), _STALLED_S)
                if hmac.compare_digest(greeting.worker.encode(), self.key.encode()):
                    Bulk(channel, self._locate)
                    await asyncio.shield(channel.closed)
        finally:
            channel.abort()
            del self._incoming[channel]


class _Incoming(Channel):
    def abort(self, error: Exception | None = None) -> None:
        """The handshake may not have got as far as a transport."""
        if hasattr(self, "transport"):
            super().abort(error)


async def _refuse(want: GetBlob) -> bytes:
    raise BlobUnavailable("this end only asks")


async def _end_if_stalled(bulk: Bulk) -> None:
    heard = None
    while heard != (heard := bulk.bytes_received) or bulk.copying:
        await asyncio.sleep(_STALLED_S)
    bulk.channel.abort()


def _hang_up(connecting: "asyncio.Task[Bulk]") -> None:
    def abort(_: object) -> None:
        if not connecting.cancelled() and not connecting.exception():
            connecting.result().channel.abort()

    connecting.add_done_callback(abort)
