"""A manager ends promptly, whatever its connections are doing."""

import asyncio
import contextlib
import socket

from workyard.manager.process import running
from workyard.model.settings import ManagerSettings


def test_a_task_that_misses_its_cancellation_does_not_hold_up_the_end():
    ended = []

    async def greet_and_serve():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(30)
        await asyncio.sleep(30)
        ended.append("by itself")

    async def main():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            async with running(ManagerSettings(private=True), listener) as manager:
                manager.loop.spawn(greet_and_serve())
                await asyncio.sleep(0)

    asyncio.run(main())
    assert not ended
