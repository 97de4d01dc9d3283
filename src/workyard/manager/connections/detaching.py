"""Go on with the tasks of clients that have left on purpose, and tidy up after them."""

import asyncio
import contextlib
import os
from dataclasses import dataclass

from workyard.catalog import registry
from workyard.manager.peers.links import Links
from workyard.manager.peers.session import ClientSession
from workyard.manager.peers.sessions import Sessions
from workyard.manager.run.environments import EnvironmentStore
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.markers import MarkerCleanup
from workyard.manager.run.run_log import RunLog
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.status import RunInfo
from workyard.scheduler import Scheduler
from workyard.system import daemon, threads

_CHECK_S = 0.1


@dataclass(eq=False)
class Detaching:
    _loop: MainLoop
    _scheduler: Scheduler
    _log: RunLog
    _links: Links
    _sessions: Sessions
    _environments: EnvironmentStore
    _markers: MarkerCleanup
    _info: RunInfo

    def __post_init__(self) -> None:
        self._left: set[int] = set()
        """Detached sessions that may have unfinished tasks."""
        self._is_watching = self._is_remembered = False

    async def persist(self) -> None:
        """Return once all that was submitted so far would survive a crash of this machine."""
        if not self._log.journal:
            raise BadInput("this run has no name, and so keeps no journal")
        await self._environments.stored()
        if not await self._log.journal.sync():
            raise self._loop.error or WorkyardError("the journal cannot be written")
        if self._info.name and not self._is_remembered:
            self._is_remembered = True
            await threads.shared.run(registry.remember, self._info)

    async def detach(self, session: ClientSession) -> None:
        """The owner's manager goes on until nothing is unfinished and no client is connected."""
        await self.persist()
        if session.number == self._sessions.owner:
            await threads.shared.run(daemon.write_to, self._log.directory.log)
            self._info.lifetime = "detached"
            self._sessions.begin_printing(())
        threads.shared.run(_remove_if_empty, session.spool)
        self._left.add(session.number)
        if not self._is_watching:
            self._is_watching = True
            self._loop.spawn(self._watch())

    async def _watch(self) -> None:
        while self._left or self._info.lifetime == "detached":
            await asyncio.sleep(_CHECK_S)
            if self._scheduler.unfinished():
                continue
            if gone := {number for number in self._left if not self._sessions.is_connected(number)}:
                self._left -= gone
                await asyncio.gather(*map(self._links.end_processes, gone & self._markers.with_functions))
                await threads.shared.run(self._markers.remove, lambda number: number not in gone)
            elif self._info.lifetime == "detached" and not self._sessions.any_connected():
                self._loop.stop(release=True)
        self._is_watching = False


def _remove_if_empty(directory: bytes) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(directory)
