"""The one port: tell native peers from stock ones, and let in only those who prove who they are."""

import asyncio
import errno
import functools
import gc
import socket
import ssl
from typing import TYPE_CHECKING

from workyard.manager.descriptors import Descriptors
from workyard.manager.link import NativeLink
from workyard.model.errors import Unreachable, WorkyardError
from workyard.protocol import keys, tickets
from workyard.protocol.bulk import Bulk
from workyard.protocol.channel import Channel
from workyard.protocol.messages import (
    VERSION,
    Alive,
    AskLease,
    FromWorker,
    Greeting,
    Join,
    JoinBulk,
    Open,
    Refusal,
)
from workyard.protocol.requests import Admit
from workyard.scheduler import events
from workyard.scheduler.actions import Dismissal

if TYPE_CHECKING:
    from workyard.manager.core import Manager
    from workyard.manager.stock.entrance import Entrance

_GREETING_S = 60.0
_ACCEPTS_A_TURN = 64
_TLS_HANDSHAKE = b"\x16"


class Door:
    def __init__(self, manager: "Manager") -> None:
        self.admission = Admit()
        self.descriptors = Descriptors(manager.workers.links, manager.tell, manager.notice)
        self._manager = manager
        self._admitted = asyncio.Event()
        self._listener: socket.socket | None = None
        self._realms: dict[str, tuple[keys.Credentials, ssl.SSLContext]] = {}
        self._listening = False
        self._connections = 0
        self._ended = 0
        if manager.settings.admit:
            self._admitted.set()

    def open(self, listener: socket.socket) -> None:
        self._add_realm(keys.MANAGER_HOST, keys.credentials("manager"))
        self._listener = listener
        listener.setblocking(False)
        self._listen()

    def close(self) -> None:
        if self._listener:
            self._manager.loop.remove_reader(self._listener.fileno())
            self._listener.close()
            self._listener = None

    async def admit(self, admission: Admit) -> None:
        if admission.tls:
            self._entrance.use_certificate(*admission.tls)
        self._realms.pop(keys.PASSWORD_HOST, None)
        if admission.password is not None:
            credentials = await self._manager.on_thread(
                keys.password_credentials, admission.password, "manager"
            )
            self._add_realm(keys.PASSWORD_HOST, credentials)
        self.admission = admission
        if admission.password is not None or admission.insecure:
            self._manager.info.stock = "tls" if admission.tls else "plain"
        self._admitted.set()
        self._manager.announcer.changed()

    @property
    def is_admitting(self) -> bool:
        return self._admitted.is_set()

    async def drop_revoked(self) -> int:
        workers = self._manager.workers
        holders = [(link, link.peer) for link in workers.links.values() if link.peer and link.peer.project]
        revoked = await self._manager.on_thread(
            lambda: [link for link, p in holders if tickets.is_revoked(p)]
        )
        for link in revoked:
            self._manager.tell(events.WorkerLeaving(link.name, "released"))
            workers.dismiss(Dismissal(link.name, "released", "this worker's ticket was revoked"))
        return len(revoked)

    def _add_realm(self, realm: str, credentials: keys.Credentials) -> None:
        self._realms[realm] = credentials, credentials.context(server=True)

    def _listen(self) -> None:
        if self._listener and not self._listening:
            self._listening = True
            self._manager.loop.add_reader(self._listener.fileno(), self._accept, self._listener)

    def _pause(self, listener: socket.socket) -> None:
        """Callers wait in the kernel's queue until a connection ends."""
        self._listening = False
        self._manager.loop.remove_reader(listener.fileno())

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(_ACCEPTS_A_TURN):
            if self._connections >= self.descriptors.most_connections:
                self._pause(listener)
                return
            try:
                connection, _ = listener.accept()
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._pause(listener)
                    self._manager.loop.call_later(1.0, self._listen)
                    self.descriptors.say_short()
                return
            self._connections += 1
            self._manager.spawn(self._receive(connection))

    async def _receive(self, connection: socket.socket) -> None:
        """Serve one connection to its end. Whatever goes wrong with it costs that connection only."""
        with connection:
            try:
                connection.setblocking(False)
                opening = await asyncio.wait_for(self._peek(connection), _GREETING_S)
                # A TLS greeting carries, in the clear, the name by which the peer calls this manager.
                native = opening.startswith(_TLS_HANDSHAKE)
                if native and keys.MANAGER_HOST.encode() in opening:
                    await self._serve_native(connection, keys.MANAGER_HOST, opening)
                elif opening:
                    await self._admitted.wait()
                    if native and keys.PASSWORD_HOST.encode() in opening:
                        await self._serve_native(connection, keys.PASSWORD_HOST, opening)
                    else:
                        await self._serve_stock(connection, opening)
            except (OSError, WorkyardError, asyncio.TimeoutError):
                pass
        self._connections -= 1
        self._listen()
        self._collect_now_and_then()

    def _collect_now_and_then(self) -> None:
        """A connection that ends in an error leaves cycles, and this process seldom looks for any."""
        self._ended += 1
        manager = self._manager
        # A collection visits every task and worker, so the more there are, the rarer it is.
        if self._ended >= 200 + manager.scheduler.unfinished() // 200 + len(manager.workers.links):
            self._ended = 0
            gc.collect()

    async def _peek(self, connection: socket.socket) -> bytes:
        loop, readable = self._manager.loop, asyncio.Event()
        loop.add_reader(connection.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(connection.fileno())
        return connection.recv(4096, socket.MSG_PEEK)

    async def _serve_stock(self, connection: socket.socket, opening: bytes) -> None:
        await self._entrance.serve(connection, opening, self.admission)

    @functools.cached_property
    def _entrance(self) -> "Entrance":
        from workyard.manager.stock.entrance import Entrance

        return Entrance(self._manager)

    async def _serve_native(self, connection: socket.socket, realm: str, opening: bytes) -> None:
        if realm not in self._realms:
            return
        channel, (credentials, context) = Channel(Greeting), self._realms[realm]
        connection = socket.socket(fileno=connection.detach())
        if keys.FAST_TLS in opening:
            from workyard.protocol import fast_tls

            await fast_tls.accept(connection, credentials, channel)
        else:
            await self._manager.loop.connect_accepted_socket(lambda: channel, connection, ssl=context)
        try:
            peer = keys.peer_of(channel.transport.get_extra_info("peercert"))
            greeting = await asyncio.wait_for(channel.receive(), _GREETING_S)
            if not isinstance(greeting, Open):
                await self._admitted.wait()
            if refusal := await self._refusal(peer, realm, greeting):
                channel.send(refusal)
                channel.close()
                await asyncio.wait([channel.closed], timeout=_GREETING_S)
            elif isinstance(greeting, Open):
                await self._manager.clients.serve(channel, greeting)
            elif isinstance(greeting, Join):
                await self._serve_worker(channel, greeting, peer, realm == keys.MANAGER_HOST)
            elif isinstance(greeting, AskLease):
                await self._renew_lease(channel, greeting, peer)
            else:
                await self._serve_bulk(channel, greeting, peer, realm == keys.MANAGER_HOST)
        finally:
            # When the manager is ending, it still has a last word for its clients and workers.
            if not self._manager.ended.done():
                channel.abort()

    async def _refusal(self, peer: keys.Peer, realm: str, greeting: Greeting) -> Refusal | None:
        name = self._manager.info.name
        if isinstance(greeting, Open):
            if peer.role != "client" or realm != keys.MANAGER_HOST:
                return Refusal("a ticket or a password admits workers only")
        elif peer.role != "worker":
            return Refusal("these are not a worker's credentials")
        elif peer.project and peer.project != keys.project_digest(name):
            return Refusal("the ticket is for a run of another name")
        elif bool(peer.project) and await self._manager.on_thread(tickets.is_revoked, peer):
            return Refusal("this worker's ticket was revoked")
        if isinstance(greeting, JoinBulk | AskLease):
            return None
        if greeting.version != VERSION:
            return Refusal(
                f"it runs Workyard {self._manager.info.version}; install the same release on both sides"
            )
        if greeting.name and greeting.name != name:
            return Refusal.of(Unreachable(f"the port now belongs to another run than {greeting.name!r}"))
        if isinstance(greeting, Join) and not self._has_room_for(greeting):
            return Refusal.of(Unreachable("it has as many workers as its limit on open files allows"))
        return None

    def _has_room_for(self, join: Join) -> bool:
        return (
            join.offer.local or join.offer.worker in self._manager.workers.links or self.descriptors.admits()
        )

    async def _serve_worker(self, channel: Channel, join: Join, peer: keys.Peer, own_key: bool) -> None:
        manager = self._manager
        if channel.closed.done():
            return
        link = NativeLink(join.offer, channel, peer, own_key and not peer.project)
        manager.workers.join(link, join.held if join.run == manager.info.run else {})
        channel.serve(manager.guarded(functools.partial(manager.workers.handle, link)), FromWorker)
        with self.descriptors.holding():
            await asyncio.shield(channel.closed)
        manager.workers.leave(link)

    async def _renew_lease(self, channel: Channel, ask: AskLease, peer: keys.Peer) -> None:
        link = self._manager.workers.links.get(ask.worker)
        if link and link.peer == peer:
            link.silent_beats = 0
            channel.send(Alive())
            await asyncio.wait([channel.closed], timeout=_GREETING_S)

    async def _serve_bulk(self, channel: Channel, join: JoinBulk, peer: keys.Peer, own_key: bool) -> None:
        link = self._manager.workers.links.get(join.worker)
        if isinstance(link, NativeLink) and link.peer == peer:
            source = functools.partial(self._manager.dispatcher.source, link)
            files = self.descriptors.files_in, self.descriptors.files_out
            link.attach(bulk := Bulk(channel, source, trusted=own_key and not peer.project, files=files))
            with self.descriptors.holding():
                self.descriptors.make_room(keep=link)
                await asyncio.shield(channel.closed)
            link.detach(bulk)
