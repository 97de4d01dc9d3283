"""A catalog's three sockets: queries on TCP port P, and updates on UDP port P and TCP port P + 1."""

import errno
import socket
from contextlib import ExitStack
from typing import NamedTuple

from workyard.model.errors import BadInput

_TRIES = 100
_UDP_BUFFER_BYTES = 1 << 24


class Sockets(NamedTuple):
    queries: socket.socket
    datagrams: socket.socket
    updates: socket.socket

    @property
    def port(self) -> int:
        return int(self.queries.getsockname()[1])


def bind_all(interface: str, port: int) -> Sockets:
    """Port 0 means any for which all three are free."""
    if not 0 <= port < 65535:
        raise BadInput(f"port {port} is not from 0 to 65534")
    for _ in range(1 if port else _TRIES):
        try:
            with ExitStack() as undo:
                queries = undo.enter_context(bind(interface, port, socket.SOCK_STREAM))
                chosen = queries.getsockname()[1]
                datagrams = undo.enter_context(bind(interface, chosen, socket.SOCK_DGRAM))
                updates = bind(interface, chosen + 1, socket.SOCK_STREAM)
                undo.pop_all()
                return Sockets(queries, datagrams, updates)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise BadInput(f"cannot listen on {interface or 'port'} {port}: {error.strerror}") from None
    raise BadInput(f"port {port} or {port + 1} is in use", hint="choose another with --port, or 0 for any")


def bind(interface: str, port: int, kind: socket.SocketKind) -> socket.socket:
    is_ipv6 = ":" in interface if interface else socket.has_dualstack_ipv6()
    with ExitStack() as undo:
        bound = undo.enter_context(socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET, kind))
        if is_ipv6:
            bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        if kind == socket.SOCK_STREAM:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        else:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _UDP_BUFFER_BYTES)
        bound.bind((interface, port))
        if kind == socket.SOCK_STREAM:
            bound.listen(socket.SOMAXCONN)
        undo.pop_all()
        return bound
