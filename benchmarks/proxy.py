"""A loopback proxy to a manager, on a thread, standing for a link that is narrow or long."""

import asyncio
import threading
import time
from contextlib import closing


def throttled(port, bytes_a_second):
    """The port of a proxy whose downloads all share one link of that rate."""
    free_at = 0.0

    async def carry(reader, writer, down):
        nonlocal free_at
        while data := await reader.read(1 << 16):
            if down:
                free_at = max(free_at, time.monotonic() - 0.005) + len(data) / bytes_a_second
                await asyncio.sleep(free_at - time.monotonic())
            writer.write(data)
            await writer.drain()

    return _start(port, carry)


def delayed(port, each_way_s):
    """The port of a proxy that holds everything back for that long, in order."""

    async def carry(reader, writer, down):
        while data := await reader.read(1 << 16):
            asyncio.get_running_loop().call_later(each_way_s, writer.write, data)
        await asyncio.sleep(each_way_s)

    return _start(port, carry)


def _start(port, carry):
    async def one_way(reader, writer, down):
        with closing(writer):
            await carry(reader, writer, down)

    async def join(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        ways = one_way(near_reader, far_writer, False), one_way(far_reader, near_writer, True)
        await asyncio.gather(*ways, return_exceptions=True)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(join, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return server.sockets[0].getsockname()[1]
