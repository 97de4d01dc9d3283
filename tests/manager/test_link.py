"""Which of a worker's connections for blobs the manager uses."""

import asyncio
import socket
from unittest.mock import AsyncMock, Mock

import pytest

from workyard.auth.keys import Peer
from workyard.blobs.bulk import Bulk
from workyard.manager.peers.link import NativeLink
from workyard.model.data import Blob
from workyard.wire.channel import Channel


async def connection():
    ours, theirs = socket.socketpair()
    _, channel = await asyncio.get_running_loop().create_connection(lambda: Channel(object), sock=ours)
    channel.closed.add_done_callback(lambda _: theirs.close())
    return channel


@pytest.mark.parametrize("order", [(False, True), (True, False)])
def test_a_large_blob_takes_the_fast_one_whichever_greeted_first(order):
    async def main():
        link, fetches = NativeLink(Mock(), await connection(), Peer("worker"), True), {}
        for fast in order:
            bulk = Bulk(await connection(), None)
            bulk.is_fast, bulk.fetch = fast, fetches.setdefault(fast, AsyncMock())
            link.attach(bulk)
        try:
            await asyncio.wait_for(link.fetch(1, Blob(b"name", 1 << 30), b"out", 0o600), 10)
        finally:
            await link.close()
        assert (fetches[True].await_count, fetches[False].await_count) == (1, 0)

    asyncio.run(main())
