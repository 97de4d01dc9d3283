"""Who gets in by protocol 11, and what the user is told about those who do not."""

import asyncio
import functools
import secrets
import socket
import ssl

from workyard.auth import keys
from workyard.auth.peer import Peer
from workyard.manager.connections.accept import ManagerParts
from workyard.model.errors import ProtocolError, Refused, SayOnce
from workyard.workqueue.manager import status
from workyard.workqueue.manager.link import StockLink
from workyard.workqueue.manager.offer import OfferBuilder
from workyard.workqueue.wire import reports
from workyard.workqueue.wire.lines import version_problem
from workyard.workqueue.wire.stream import Stream

_GREETING_S = 60.0
_TLS, _PASSWORD = b"\x16", b"auth"
_NOTICE_LIMIT = 20
_DESCRIPTORS = 2
"""A stock worker's connection, and the one file that is passing over it."""
_HOW_TO_ADMIT = (
    "stock Work Queue peers are not admitted. Give both sides a password (--password-file FILE or "
    "specify_password_file here, -P FILE there), or use --insecure on a network that you trust"
)


class StockAcceptor:
    def __init__(self, parts: ManagerParts) -> None:
        self._parts, self._admission, self._descriptors = parts, parts.admission, parts.descriptors
        self._say_once = SayOnce(parts.log.notice, _NOTICE_LIMIT)

    async def serve(self, connection: socket.socket, opening: bytes) -> None:
        """Serve a connection to its end. `opening` is its first bytes, which are still to be read."""
        host = connection.getpeername()[0].removeprefix("::ffff:")
        try:
            stream = await self._open(connection, opening)
            try:
                description = await asyncio.wait_for(self._greeting(stream), _GREETING_S)
                if description and self._descriptors.admits(_DESCRIPTORS):
                    with self._descriptors.holding(_DESCRIPTORS):
                        await StockLink(self._parts, stream, description).serve()
            finally:
                # When the manager is ending, it still has a last word for its workers.
                if not self._parts.loop.ended.done():
                    stream.close()
                    asyncio.get_running_loop().call_later(_GREETING_S, stream.abort)
        except Refused as refusal:
            if opening.startswith((_TLS, _PASSWORD, b"workqueue")) or b"_status" in opening:
                self._tell(host, "turned away", str(refusal))
        except ProtocolError as error:
            self._tell(host, "dropped", str(error))

    async def _open(self, connection: socket.socket, opening: bytes) -> Stream[reports.Report]:
        admission = self._admission.terms
        encrypted, password = opening.startswith(_TLS), admission.password
        if password is None and not admission.insecure:
            raise Refused(_HOW_TO_ADMIT)
        if admission.tls and not encrypted:
            raise Refused("this manager requires TLS; start it with --ssl")
        stream = Stream[reports.Report](reports.grammar(), password, manager=True)
        await asyncio.get_running_loop().connect_accepted_socket(
            lambda: stream,
            socket.socket(fileno=connection.detach()),
            ssl=(self._admission.users_context or _throwaway_context()) if encrypted else None,
        )
        return stream

    async def _greeting(self, stream: Stream[reports.Report]) -> OfferBuilder | None:
        """None for a status request, which has been answered."""
        await stream.authenticate()
        first = await stream.receive()
        if isinstance(first, reports.StatusRequest):
            stream.send(status.answer(self._parts.monitor, first))
            return None
        if not isinstance(first, reports.Hello):
            raise ProtocolError("it did not begin with a greeting")
        if problem := version_problem(first.protocol):
            raise Refused(problem)
        description = OfferBuilder(first)
        while not description.is_whole:
            description.learn(report := await stream.receive())
            if report == reports.ASK_NAME:
                stream.send(status.name(self._parts.info))
        return description

    def _tell(self, host: str, verb: str, reason: str) -> None:
        """Once for each reason, since a worker that is turned away keeps trying."""
        self._say_once(f"{verb} a Work Queue peer at {host}: {reason}", reason)


@functools.cache
def _throwaway_context() -> ssl.SSLContext:
    """Stock peers check no certificate."""
    from workyard.auth.certificates import issue

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    keys.load_pem(context, issue(secrets.token_bytes(32), Peer("stock")))
    return context
