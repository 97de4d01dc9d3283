"""Accept connections on the manager's one port, and pass each to the part that serves its kind of peer.

The first bytes, which are left unread, show whether the peer is Workyard's or stock Work Queue's. A Workyard
peer then proves itself by TLS, and its greeting says whether it is a client, a worker, or a worker's
further connection for blobs.
"""

import asyncio
import errno
import functools
import gc
import socket
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from workyard.auth import keys
from workyard.auth.peer import MANAGER_HOST, PASSWORD_HOST, Peer
from workyard.blobs.bulk import Bulk
from workyard.manager.connections.admission import Admission
from workyard.manager.connections.clients import Clients
from workyard.manager.connections.descriptors import DescriptorBudget
from workyard.manager.connections.workers import Workers
from workyard.manager.inputs.dispatch import Dispatcher
from workyard.manager.peers.link import NativeLink
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.manager.status.monitor import RunMonitor
from workyard.model.errors import Unreachable, WorkyardError, say
from workyard.model.status import RunInfo
from workyard.scheduler import Scheduler
from workyard.wire.channel import Channel
from workyard.wire.messages import Alive, AskLease, FromWorker, Greeting, Join, JoinBulk, Open, Refusal

_GREETING_S = 60.0
_ACCEPTS_AT_ONCE = 64
_TLS_HANDSHAKE = b"\x16"


class ManagerParts(NamedTuple):
    """What it takes to serve peers of another protocol, each worker through a `WorkerLink` of its kind."""

    loop: MainLoop
    log: RunLog
    workers: Workers
    dispatcher: Dispatcher
    monitor: RunMonitor
    admission: Admission
    descriptors: DescriptorBudget
    info: RunInfo
    silence_s: float


Server = Callable[[socket.socket, bytes], Awaitable[None]]
"""Serves a connection to its end. It is also given the first bytes, which are still to be read."""
MakeServer = Callable[[ManagerParts], Server]


@dataclass(eq=False)
class Acceptor:
    _loop: MainLoop
    _scheduler: Scheduler
    _admission: Admission
    _descriptors: DescriptorBudget
    _clients: Clients
    _workers: Workers
    _dispatcher: Dispatcher
    _other_server: Callable[[], Server] | None
    _run: str

    def __post_init__(self) -> None:
        self._listener: socket.socket | None = None
        self._listening = self._has_explained = False
        self._connections = 0
        self._ended = 0

    def open(self, listener: socket.socket) -> None:
        self._admission.add_realm(MANAGER_HOST, keys.credentials("manager"))
        self._listener = listener
        listener.setblocking(False)
        self._listen()

    def close(self) -> None:
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener.fileno())
            self._listener.close()
            self._listener = None

    def _listen(self) -> None:
        if self._listener and not self._listening:
            self._listening = True
            asyncio.get_running_loop().add_reader(self._listener.fileno(), self._accept, self._listener)

    def _pause(self, listener: socket.socket) -> None:
        """New peers wait in the kernel's queue until a connection ends."""
        self._listening = False
        asyncio.get_running_loop().remove_reader(listener.fileno())

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(_ACCEPTS_AT_ONCE):
            if self._connections >= self._descriptors.most_connections:
                self._pause(listener)
                return
            try:
                connection, _ = listener.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._pause(listener)
                    asyncio.get_running_loop().call_later(1.0, self._listen)
                    self._descriptors.say_short()
                return
            self._connections += 1
            self._loop.spawn(self._receive(connection))

    async def _receive(self, connection: socket.socket) -> None:
        """Serve one connection to its end. Whatever goes wrong with it costs that connection only."""
        with connection:
            try:
                connection.setblocking(False)
                opening = await asyncio.wait_for(self._peek(connection), _GREETING_S)
                # A TLS greeting carries, in the clear, the name by which the peer calls this manager.
                native = opening.startswith(_TLS_HANDSHAKE)
                if native and MANAGER_HOST.encode() in opening:
                    await self._serve_native(connection, MANAGER_HOST, opening)
                elif opening:
                    await self._admission.begun.wait()
                    if native and PASSWORD_HOST.encode() in opening:
                        await self._serve_native(connection, PASSWORD_HOST, opening)
                    elif self._other_server:
                        await self._other_server()(connection, opening)
            except ssl.SSLError as error:
                self._explain_handshake(error)
            except (OSError, WorkyardError, asyncio.TimeoutError):
                pass
        self._connections -= 1
        self._listen()
        self._collect_now_and_then()

    def _explain_handshake(self, error: ssl.SSLError) -> None:
        """Once, if the two ends have no algorithm in common. A local worker has nobody else to tell."""
        reason = getattr(error, "reason", None) or ""
        if reason.startswith(("NO_SHARED", "NO_SUITABLE", "UNSUPPORTED")) and not self._has_explained:
            self._has_explained = True
            say(
                f"a TLS handshake failed: {reason}\n  next: Workyard needs TLS 1.3 and ECDSA on P-256; "
                "see what OpenSSL's configuration allows on both hosts"
            )

    def _collect_now_and_then(self) -> None:
        """A connection that ends in an error leaves reference cycles, and automatic collection is rare."""
        self._ended += 1
        # A collection visits every task and worker, so the more there are, the rarer it is.
        if self._ended >= 200 + self._scheduler.unfinished() // 200 + len(self._workers.links):
            self._ended = 0
            gc.collect()

    async def _peek(self, connection: socket.socket) -> bytes:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(connection.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(connection.fileno())
        return connection.recv(4096, socket.MSG_PEEK)

    async def _serve_native(self, connection: socket.socket, realm: str, opening: bytes) -> None:
        if realm not in self._admission.realms:
            return
        channel, (credentials, context) = Channel(Greeting), self._admission.realms[realm]
        connection = socket.socket(fileno=connection.detach())
        if keys.FAST_TLS in opening:
            from workyard.wire import fast_tls

            await fast_tls.accept(connection, credentials, channel)
        else:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: channel, connection, ssl=context)
        try:
            peer = keys.peer_of(channel.transport.get_extra_info("peercert"))
            greeting = await asyncio.wait_for(channel.receive(), _GREETING_S)
            if not isinstance(greeting, Open):
                await self._admission.begun.wait()
            if refusal := await self._refusal(peer, realm, greeting):
                channel.send(refusal)
                channel.close()
                await asyncio.wait([channel.closed], timeout=_GREETING_S)
            elif isinstance(greeting, Open):
                await self._clients.serve(channel, greeting)
            elif isinstance(greeting, Join):
                await self._serve_worker(channel, greeting, peer, realm == MANAGER_HOST)
            elif isinstance(greeting, AskLease):
                await self._renew_lease(channel, greeting, peer)
            else:
                await self._serve_bulk(channel, greeting, peer, realm == MANAGER_HOST)
        finally:
            # When the manager is ending, it still has a last word for its clients and workers.
            if not self._loop.ended.done():
                channel.abort()

    async def _refusal(self, peer: Peer, realm: str, greeting: Greeting) -> Refusal | None:
        refusal = await self._admission.refusal(peer, realm, greeting)
        if not refusal and isinstance(greeting, Join) and not self._has_room_for(greeting):
            return Refusal.of(Unreachable("it has as many workers as its limit on open files allows"))
        return refusal

    def _has_room_for(self, join: Join) -> bool:
        return join.offer.local or join.offer.worker in self._workers.links or self._descriptors.admits()

    async def _serve_worker(self, channel: Channel, join: Join, peer: Peer, own_key: bool) -> None:
        if channel.closed.done():
            return
        link = NativeLink(join.offer, channel, peer, own_key and not peer.project)
        self._workers.join(link, join.attempts if join.run == self._run else {})
        channel.serve(self._loop.guarded(functools.partial(self._workers.handle, link)), FromWorker)
        with self._descriptors.holding():
            await asyncio.shield(channel.closed)
        self._workers.leave(link)

    async def _renew_lease(self, channel: Channel, ask: AskLease, peer: Peer) -> None:
        link = self._workers.links.get(ask.worker)
        if link and link.peer == peer:
            link.silent_beats = 0
            channel.send(Alive())
            await asyncio.wait([channel.closed], timeout=_GREETING_S)

    async def _serve_bulk(self, channel: Channel, join: JoinBulk, peer: Peer, own_key: bool) -> None:
        link = self._workers.links.get(join.worker)
        if isinstance(link, NativeLink) and link.peer == peer:
            source = functools.partial(self._dispatcher.source, link)
            files = self._descriptors.files_in, self._descriptors.files_out
            link.attach(bulk := Bulk(channel, source, trusted=own_key and not peer.project, files=files))
            with self._descriptors.holding():
                self._descriptors.make_room(keep=link)
                await asyncio.shield(channel.closed)
            link.detach(bulk)
