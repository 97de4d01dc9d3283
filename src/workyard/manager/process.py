"""A manager's life: take over the run, serve it, and end it in order."""

import asyncio
import contextlib
import gc
import signal
import socket
from collections.abc import AsyncIterator, Callable

from workyard.manager.connections.accept import MakeServer
from workyard.manager.core import Manager
from workyard.manager.relaying import Upstream
from workyard.manager.run.open_run import open_run
from workyard.model.errors import WorkyardError
from workyard.model.settings import ManagerSettings
from workyard.model.status import RunInfo
from workyard.system.collector import collect_seldom
from workyard.wire.channel import Channel
from workyard.wire.messages import Greeting, Refusal
from workyard.wire.requests import Admit


@contextlib.asynccontextmanager
async def running(
    settings: ManagerSettings,
    listener: socket.socket,
    other: MakeServer | None = None,
    *,
    restarted: bool = False,
    upstream: Upstream | None = None,
) -> AsyncIterator[Manager]:
    """A manager that is accepting connections. Raises WorkyardError or OSError if it cannot start.

    `other` is called when the first peer comes that does not speak Workyard's protocol.
    """
    async with open_run(settings, listener.getsockname()[1], restarted=restarted) as run:
        manager = Manager(settings, run, upstream or Upstream(), other)
        try:
            if not settings.dry_run:
                manager.open(listener)
            yield manager
        finally:
            await manager.close()


async def embedded(
    settings: ManagerSettings, listener: socket.socket, client: socket.socket, other: MakeServer
) -> None:
    """Serve the program that started this process, and end with it."""
    _, channel = await asyncio.get_running_loop().create_connection(lambda: Channel(Greeting), sock=client)
    try:
        greeting = await channel.receive()
        gc.disable()  # while the journal is read
        async with running(settings, listener, other, restarted=greeting.session is not None) as manager:
            _own_the_process(manager)
            manager.serve_owner(channel, greeting)
            await manager.loop.ended
    except (WorkyardError, OSError) as error:
        channel.send(Refusal.of(error))
        channel.close()
        await channel.closed


async def standalone(
    settings: ManagerSettings,
    listener: socket.socket,
    other: MakeServer,
    admission: Admit | None,
    ready: Callable[[RunInfo], None],
) -> None:
    """Serve any number of clients until told to stop. Raises what ended it, if that was an error."""
    async with running(settings, listener, other) as manager:
        _own_the_process(manager)
        manager.serve_alone()
        if admission:
            await manager.admission.admit(admission)
        ready(manager.info)
        await manager.loop.ended
    if manager.loop.error:
        raise manager.loop.error


def _own_the_process(manager: Manager) -> None:
    loop, workers = manager.loop, manager.workers

    def interrupt() -> None:
        """A second Ctrl-C does not wait for the tasks' grace."""
        if workers.cancelled.is_run_stopping:
            loop.stop(release=True)
        else:
            loop.spawn(workers.stop_run())

    # SIGTERM may come from a login node's limits, so the workers keep their tasks for a resume.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, loop.stop)
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupt)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Past a file size limit, writes should fail with an error that can be reported.
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    gc.freeze()
    collect_seldom()
    gc.enable()
