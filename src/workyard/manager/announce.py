"""Make the manager findable: in the user's own list, and in the catalogs that the user named."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workyard.catalog import registry
from workyard.model.errors import WorkyardError
from workyard.model.status import RunInfo
from workyard.protocol.requests import Announce

if TYPE_CHECKING:
    from workyard.manager.core import Manager

_FIRST_GAP_S = 1.0
_LAST_UPDATE_S = 1.0


class Announcer:
    def __init__(self, manager: "Manager") -> None:
        self._manager = manager
        self._catalogs = manager.settings.catalogs
        self._listed: RunInfo | None = None
        self._changed = asyncio.Event()
        self._complaints: set[str] = set()

    def start(self) -> None:
        self._list(replace(self._manager.info))
        self._manager.spawn(self._announce_forever())

    def change(self, request: Announce) -> None:
        info = self._manager.info
        info.name = info.name if request.name is None else request.name
        info.priority = info.priority if request.priority is None else request.priority
        info.preferred_connection = request.preferred_connection or info.preferred_connection
        self._catalogs = self._catalogs if request.catalogs is None else request.catalogs
        self.changed()

    def changed(self) -> None:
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
                    await self._manager.on_thread(self._list, replace(self._manager.info))
                except (OSError, WorkyardError) as error:
                    self._complain([f"cannot list this manager for workers to find: {error}"])

    async def _publish(self, timeout_s: float = 5.0) -> float | None:
        """Returns how long until the catalogs need to hear again, if there are any."""
        manager = self._manager
        if (
            not self._catalogs
            or not manager.info.name
            or manager.info.private
            or not manager.door.is_admitting
        ):
            return None
        from workyard.catalog import client
        from workyard.catalog.record import public_record

        record = public_record(manager.monitor.snapshot(workers=False))
        self._complain(
            await client.publish(client.catalog_hosts(",".join(self._catalogs)), record, timeout_s)
        )
        # The first record comes before any task, and a stock factory starts workers only for tasks it sees.
        return min(max(_FIRST_GAP_S, manager.now() - manager.info.started_at), client.UPDATE_INTERVAL_S)

    def _complain(self, complaints: list[str]) -> None:
        for complaint in complaints:
            if complaint not in self._complaints:
                self._complaints.add(complaint)
                self._manager.notice(complaint)
