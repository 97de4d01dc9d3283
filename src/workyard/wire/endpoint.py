"""The bookkeeping that any connection needs, whatever is spoken over it."""

import asyncio
from typing import cast


class Endpoint(asyncio.Protocol):
    def __init__(self) -> None:
        self.transport: asyncio.Transport
        self.closed: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        """Resolves, to the error if there was one, when the connection has ended."""
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()
        self._error: Exception | None = None

    async def drain(self) -> None:
        """Wait until the other end has caught up with what was sent, or has gone."""
        await self._writable.wait()

    def abort(self, error: Exception | None = None) -> None:
        self._error = self._error or error
        self.transport.abort()

    @property
    def peer(self) -> str:
        address = self.transport.get_extra_info("peername")
        return f"{address[0].removeprefix('::ffff:')}:{address[1]}" if isinstance(address, tuple) else "local"

    async def _arrival(self) -> None:
        """Wait until more has come, or the connection has ended."""
        self._readable.clear()
        await self._readable.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_result(self._error or exc)
        self._readable.set()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
