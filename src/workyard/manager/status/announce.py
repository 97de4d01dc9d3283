"""Make the manager findable: in the user's own list, and in the catalogs that the user named."""

import asyncio
import contextlib
from dataclasses import dataclass

from msgspec.structs import replace

from workyard.catalog import registry
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.manager.status.monitor import RunMonitor
from workyard.model.errors import WorkyardError
from workyard.model.status import RunInfo
from workyard.system import threads
from workyard.wire.requests import Announce

_FIRST_GAP_S = 1.0
_LAST_UPDATE_S = 1.0


@dataclass(eq=False)
class Announcer:
    _loop: MainLoop
    _log: RunLog
    _monitor: RunMonitor
    _info: RunInfo
    _catalogs: list[str]

    def __post_init__(self) -> None:
        self._is_admitting = False
        self._listed: RunInfo | None = None
        self._changed = asyncio.Event()

    def start(self) -> None:
        self._changed.clear()
        self._list(replace(self._info))
        self._loop.spawn(self._announce_forever())

    def change(self, request: Announce) -> None:
        info = self._info
        info.name = info.name if request.name is None else request.name
        info.priority = info.priority if request.priority is None else request.priority
        info.preferred_connection = request.preferred_connection or info.preferred_connection
        self._catalogs = self._catalogs if request.catalogs is None else request.catalogs
        self._changed.set()

    def on_admit(self) -> None:
        """The catalogs hear of the manager only once it lets workers in."""
        self._is_admitting = True
        self._changed.set()

    async def finish(self) -> None:
        if self._listed:
            with contextlib.suppress(OSError):
                registry.unregister(self._listed)
            await self._publish(_LAST_UPDATE_S)

    def _list(self, info: RunInfo) -> None:
        if info.name:
            registry.register(info)
        if self._listed and self._listed.name != info.name:
            registry.unregister(self._listed)
        self._listed = info

    async def _announce_forever(self) -> None:
        while True:
            interval_s = await self._publish()
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), interval_s)
                self._changed.clear()
                try:
                    await threads.shared.run(self._list, replace(self._info))
                except (OSError, WorkyardError) as error:
                    self._log.notice_once(f"cannot list this manager for workers to find: {error}")

    async def _publish(self, timeout_s: float = 5.0) -> float | None:
        """Returns how long until the catalogs need to hear again, if there are any."""
        if not self._catalogs or not self._info.name or self._info.private or not self._is_admitting:
            return None
        from workyard.catalog import client
        from workyard.catalog.record import public_record

        record = public_record(self._monitor.snapshot(workers=False))
        hosts = client.catalog_hosts(",".join(self._catalogs))
        for complaint in await client.publish(hosts, record, timeout_s):
            self._log.notice_once(complaint)
        # Often at first: the first record shows no tasks, and a stock factory starts workers only for tasks.
        return min(max(_FIRST_GAP_S, self._loop.now() - self._info.started_at), client.UPDATE_INTERVAL_S)
