"""Who gets in by protocol 11, and what the user is told about those who do not."""

import asyncio
import os
import secrets
import socket
import ssl
from typing import TYPE_CHECKING

from workyard.manager.stock import status
from workyard.manager.stock.description import Description
from workyard.manager.stock.link import StockLink
from workyard.model.errors import BadInput, ProtocolError, Refused
from workyard.protocol import keys
from workyard.protocol.requests import Admit
from workyard.protocol.wq import reports
from workyard.protocol.wq.lines import version_problem
from workyard.protocol.wq.stream import Stream

if TYPE_CHECKING:
    from workyard.manager.core import Manager

_GREETING_S = 60.0
_TLS, _PASSWORD = b"\x16", b"auth"
_NOTICE_LIMIT = 20
_DESCRIPTORS = 2
"""A stock worker's connection, and the one file that is passing over it."""
_HOW_TO_ADMIT = (
    "stock Work Queue peers are not admitted. Give both sides a password (--password-file FILE or "
    "specify_password_file here, -P FILE there), or use --insecure on a network that you trust"
)


def _tls_context(key: bytes, certificate: bytes) -> ssl.SSLContext:
    """With no files, a throwaway pair: stock peers check no certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if not key:
        from workyard.protocol.certificates import issue

        keys.load_pem(context, issue(secrets.token_bytes(32), keys.Peer("stock")))
        return context
    try:
        context.load_cert_chain(certificate, key, password=lambda: b"")
    except OSError as error:
        files = f"{os.fsdecode(key)} and {os.fsdecode(certificate)}"
        raise BadInput(f"cannot use {files} as a TLS key and certificate: {error.strerror}") from None
    return context


class Entrance:
    def __init__(self, manager: "Manager") -> None:
        self._context: ssl.SSLContext | None = None
        self._manager = manager
        self._told: set[str] = set()

    def use_certificate(self, key: bytes, certificate: bytes) -> None:
        self._context = _tls_context(key, certificate)

    async def serve(self, connection: socket.socket, opening: bytes, admission: Admit) -> None:
        """Serve a connection to its end. `opening` is its first bytes, which are still to be read."""
        host = connection.getpeername()[0].removeprefix("::ffff:")
        try:
            stream = await self._open(connection, opening, admission)
            try:
                description = await asyncio.wait_for(self._greeting(stream), _GREETING_S)
                descriptors = self._manager.door.descriptors
                if description and descriptors.admits(_DESCRIPTORS):
                    with descriptors.holding(_DESCRIPTORS):
                        await StockLink(self._manager, stream, description).serve()
            finally:
                # When the manager is ending, it still has a last word for its workers.
                if not self._manager.ended.done():
                    stream.close()
                    self._manager.loop.call_later(_GREETING_S, stream.abort)
        except Refused as refusal:
            if opening.startswith((_TLS, _PASSWORD, b"workqueue")) or b"_status" in opening:
                self._tell(host, "turned away", str(refusal))
        except ProtocolError as error:
            self._tell(host, "dropped", str(error))

    async def _open(
        self, connection: socket.socket, opening: bytes, admission: Admit
    ) -> Stream[reports.Report]:
        encrypted, password = opening.startswith(_TLS), admission.password
        if password is None and not admission.insecure:
            raise Refused(_HOW_TO_ADMIT)
        if admission.tls and not encrypted:
            raise Refused("this manager requires TLS; start it with --ssl")
        if encrypted and not self._context:
            self.use_certificate(b"", b"")
        stream = Stream[reports.Report](reports.grammar(), password, manager=True)
        await self._manager.loop.connect_accepted_socket(
            lambda: stream,
            socket.socket(fileno=connection.detach()),
            ssl=self._context if encrypted else None,
        )
        return stream

    async def _greeting(self, stream: Stream[reports.Report]) -> Description | None:
        """None for a status request, which has been answered."""
        await stream.authenticate()
        first = await stream.receive()
        if isinstance(first, reports.StatusRequest):
            stream.send(status.answer(self._manager, first))
            return None
        if not isinstance(first, reports.Hello):
            raise ProtocolError("it did not begin with a greeting")
        if problem := version_problem(first.protocol):
            raise Refused(problem)
        description = Description(first)
        while not description.is_whole:
            description.learn(report := await stream.receive())
            if report == reports.ASK_NAME:
                stream.send(status.name(self._manager))
        return description

    def _tell(self, host: str, verb: str, reason: str) -> None:
        """Once for each reason, since a worker that is turned away keeps knocking."""
        if reason not in self._told and len(self._told) < _NOTICE_LIMIT:
            self._told.add(reason)
            self._manager.notice(f"{verb} a Work Queue peer at {host}: {reason}")
