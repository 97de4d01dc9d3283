"""Run a catalog until it is told to stop."""

import asyncio
import getpass
import signal
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvloop

from workyard import __version__
from workyard.catalog.client import CatalogHost, publish
from workyard.catalog.server import http
from workyard.catalog.server.entry import StoredRecord
from workyard.catalog.server.history import CatalogHistory
from workyard.catalog.server.intake import Intake
from workyard.catalog.server.routes import Routes
from workyard.catalog.server.settings import CatalogSettings
from workyard.catalog.server.sockets import Sockets
from workyard.catalog.server.store import RecordStore
from workyard.system.daemon import raise_file_limit

MAX_CONNECTIONS = 4096
_UPDATE_TIMEOUT_S = 10.0
_SWEEP_INTERVAL_S = 10.0

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def serve(
    sockets: Sockets,
    settings: CatalogSettings,
    on_ready: Callable[[], object],
    https: tuple[socket.socket, ssl.SSLContext] | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` is called once the stored records are back."""
    raise_file_limit()
    with closing(
        CatalogHistory(settings.history_dir / "history.sqlite", settings.keep_s, settings.keep_mb)
    ) as history:
        uvloop.run(_serve(sockets, settings, history, on_ready, https))


async def _serve(
    sockets: Sockets,
    settings: CatalogSettings,
    history: CatalogHistory,
    on_ready: Callable[[], object],
    https: tuple[socket.socket, ssl.SSLContext] | None,
) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    store = RecordStore(await history.at(time.time()), settings.max_records)
    intake = Intake(store, history, settings.lifetime_s, partial(_log_new, settings.update_log))
    answer = _Limited(partial(http.answer, Routes(settings.name, store, history)), settings.query_timeout_s)
    listen = partial(asyncio.start_server, limit=http.MAX_LINE_BYTES, backlog=socket.SOMAXCONN)
    datagrams, _ = await loop.create_datagram_endpoint(lambda: intake, sock=sockets.datagrams)
    servers = [
        await listen(answer.handle, sock=sockets.queries),
        await listen(_Limited(intake.read_stream, _UPDATE_TIMEOUT_S).handle, sock=sockets.updates),
    ]
    if https:
        servers.append(await listen(answer.handle, sock=https[0], ssl=https[1]))
    periodic = [asyncio.create_task(_tidy(store, history, intake))]
    if settings.upstream:
        periodic.append(asyncio.create_task(_announce(settings, sockets.port, intake)))
    on_ready()
    await stop.wait()
    datagrams.close()
    for server in servers:
        server.close()
    for task in periodic:
        task.cancel()


@dataclass
class _Limited:
    """Bounds the number of a handler's connections, and the life of each."""

    handler: Handler
    timeout_s: float
    open: int = 0

    async def handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.open >= MAX_CONNECTIONS:
            writer.transport.abort()
            return
        self.open += 1
        deadline = asyncio.get_running_loop().call_later(self.timeout_s, writer.transport.abort)
        try:
            # uvloop raises RuntimeError for a write to a connection that the deadline has closed.
            with suppress(OSError, RuntimeError, asyncio.CancelledError):
                await self.handler(reader, writer)
                writer.close()
                await writer.wait_closed()
        finally:
            self.open -= 1
            deadline.cancel()
            writer.close()


async def _tidy(store: RecordStore, history: CatalogHistory, intake: Intake) -> None:
    while True:
        store.sweep(time.time())
        while intake.record(lambda: history.trim(time.time())):
            await asyncio.sleep(0)
        await asyncio.sleep(_SWEEP_INTERVAL_S)


async def _announce(settings: CatalogSettings, port: int, intake: Intake) -> None:
    record = {
        "type": "catalog",
        "version": __version__,
        "owner": getpass.getuser(),
        "starttime": int(time.time()),
        "port": port,
        "url": f"http://{CatalogHost(settings.name, port)}",
    }
    while True:
        for complaint in await publish(settings.upstream, record):
            intake.complain(complaint)
        await asyncio.sleep(settings.upstream_interval_s)


def _log_new(path: Path | None, entry: StoredRecord) -> None:
    if path:
        with path.open("ab") as log:
            log.write(entry.json + b"\n")
