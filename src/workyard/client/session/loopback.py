"""Requests to a manager on this host, over a blocking socket, so that asyncio need not be imported.

`workyard status` took 105 ms of CPU this way, and 130 ms through `connection`.
"""

import socket
import threading
from typing import Any

from workyard.auth.keys import credentials
from workyard.client.session.sender import read_answer, receive
from workyard.model.errors import Unreachable
from workyard.model.status import RunInfo
from workyard.wire.framing import frame
from workyard.wire.messages import VERSION, Answer, Ask, Open, Opened
from workyard.wire.requests import Query


class LoopbackConnection:
    """As `connection.Connection`, but of no further use once a request has raised Unreachable."""

    def __init__(self, link: socket.socket) -> None:
        self.run: RunInfo
        self._link, self._incoming = link, receive(link)
        self._asking = threading.Lock()

    @classmethod
    def open(cls, run: RunInfo, timeout_s: float) -> "LoopbackConnection | None":
        """None if it is not there to be had on the loopback, and the usual way should find out why."""
        if run.host != socket.gethostname():
            return None
        keys = credentials("client")
        # A name in bytes spares importing the IDNA codec.
        link = keys.context().wrap_socket(socket.socket(), server_hostname=keys.manager_host.encode())
        link.settimeout(timeout_s)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = cls(link)
        try:
            link.connect(("127.0.0.1", run.port))
            connection.run = connection._exchange(Open(VERSION, run.name), Opened).run
        except (OSError, Unreachable) as error:
            link.close()
            if isinstance(error, TimeoutError):
                raise Unreachable(f"the manager did not answer in {timeout_s:g} s") from None
            return None
        return connection

    def ask(self, query: Query, answer_type: Any = Any, timeout_s: float = 60.0) -> Any:
        with self._asking:
            try:
                self._link.settimeout(timeout_s)
                return read_answer(self._exchange(Ask(0, query), Answer), answer_type)
            except OSError:
                raise Unreachable("the manager has gone") from None

    def close(self) -> None:
        self._link.close()

    def _exchange(self, message: object, answer_kind: type) -> Any:
        self._link.sendall(frame(message))
        for answer, _ in self._incoming:
            if type(answer) is answer_kind:
                return answer
        raise Unreachable("the manager has gone, or did not answer")
