"""The second TLS library admits and refuses whom the first does, and each understands the other."""

import asyncio
import os
import socket
import ssl
from pathlib import Path

import pytest
import uvloop

from workyard.auth import keys
from workyard.auth.certificates import issue
from workyard.auth.peer import WORKER_HOST
from workyard.auth.tickets import read_ticket
from workyard.model.errors import Unreachable
from workyard.wire import fast_tls
from workyard.wire.channel import Channel
from workyard.wire.dial import WrongKey, dial

OURS, THEIRS = b"a" * 32, b"b" * 32
MANAGER, TICKET = keys.Peer("manager", "", 1), keys.Peer("worker", "project", 77)
SIDES = pytest.mark.parametrize(("fast_client", "fast_server"), [(True, True), (True, False), (False, True)])


def credentials(peer, secret=OURS):
    """Signed with that secret, and trusting ours."""
    shown, _ = keys.Credentials(issue(secret, peer)).split()
    return keys.Credentials(shown + keys.Credentials(issue(OURS, peer)).split()[1])


def echo(message, client, server, fast_client, fast_server):
    """What comes back, with whom the server took the client for."""
    seen = []

    async def serve(listener):
        loop, channel = asyncio.get_running_loop(), Channel(bytes)
        connection, _ = await loop.sock_accept(listener)
        if fast_server:
            await fast_tls.accept(connection, server, channel)
        else:
            await loop.connect_accepted_socket(lambda: channel, connection, ssl=server.context(server=True))
        seen.append(keys.peer_of(channel.transport.get_extra_info("peercert")))
        channel.send(await channel.receive())
        await channel.closed

    async def main():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            serving = asyncio.ensure_future(serve(listener))
            try:
                channel = await dial([listener.getsockname()], client, bytes, fast=fast_client)
                channel.send(message)
                answer = await channel.receive()
                channel.close()
                return answer
            finally:
                await asyncio.gather(serving, return_exceptions=True)

    return uvloop.run(main()), *seen


@SIDES
def test_a_ticket_is_known_for_what_it_is(fast_client, fast_server):
    data = os.urandom(3_000_001)
    assert echo(data, credentials(TICKET), credentials(MANAGER), fast_client, fast_server) == (data, TICKET)


@SIDES
def test_a_ticket_of_the_first_release_and_a_new_worker_accept_each_other(fast_client, fast_server):
    old = read_ticket(str(Path(__file__).parents[1] / "journal/format-1/ticket")).pem
    pair = [keys.Credentials(pem, WORKER_HOST) for pem in (old, issue(bytes(32), TICKET))]
    for client, server in pair, pair[::-1]:
        assert echo(b"hello", client, server, fast_client, fast_server)[0] == b"hello"


@SIDES
@pytest.mark.parametrize(("peer", "secret"), [(MANAGER, THEIRS), (TICKET, OURS)])
def test_neither_a_stranger_nor_a_worker_passes_for_the_manager(fast_client, fast_server, peer, secret):
    with pytest.raises(WrongKey):
        echo(b"", credentials(TICKET), credentials(peer, secret), fast_client, fast_server)


@SIDES
def test_a_stranger_gets_no_answer(fast_client, fast_server):
    with pytest.raises((Unreachable, OSError)):
        echo(b"", credentials(TICKET, THEIRS), credentials(MANAGER), fast_client, fast_server)


def test_a_client_with_no_certificate_gets_no_answer():
    class Anonymous(keys.Credentials):
        def context(self):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return context

    with pytest.raises((Unreachable, OSError)):
        echo(b"", Anonymous("none"), credentials(MANAGER), False, True)
