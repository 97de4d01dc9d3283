"""The manager's end of `catalog.local_status`."""

import asyncio
import contextlib
import socket
from dataclasses import dataclass

from workyard.catalog import local_status, registry
from workyard.manager.run.loop import MainLoop
from workyard.manager.status.monitor import RunMonitor
from workyard.manager.status.progress import TaskProgress
from workyard.model.status import RunInfo
from workyard.scheduler import Scheduler
from workyard.wire.requests import ListTasks


@dataclass(eq=False)
class Describer:
    _loop: MainLoop
    _scheduler: Scheduler
    _monitor: RunMonitor
    _progress: TaskProgress
    _info: RunInfo

    async def serve(self) -> None:
        """Until it is cancelled. Without the socket, `status` asks over TLS."""
        with socket.socket(socket.AF_UNIX) as listener, contextlib.suppress(OSError):
            listener.bind(local_status.address(registry.entry(self._info).name))
            with contextlib.closing(await asyncio.start_unix_server(self._answer, sock=listener)):
                await asyncio.Event().wait()

    def _answer(self, _: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        from workyard.display.text import description

        with contextlib.closing(writer):
            if local_status.is_own_user(writer.get_extra_info("socket")):
                running = self._scheduler.list_tasks(
                    None, "running", None, ListTasks().limit, self._loop.now()
                )
                text = description(self._monitor.snapshot(), "running", self._progress.with_reports(running))
                writer.write(local_status.message(self._info.name, text))
