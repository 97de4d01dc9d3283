"""A relay's life: a manager below and a worker's connection above, on one loop."""

import asyncio
import os
import tempfile
from collections.abc import Callable

from workyard.catalog.client import catalog_hosts
from workyard.manager.connections.accept import MakeServer
from workyard.manager.process import running
from workyard.manager.relaying import Downstream, Upstream
from workyard.model.policy import Policy
from workyard.model.records import Finished, Noted, Record, Retried, WorkerJoined, WorkerLeft
from workyard.model.settings import ManagerSettings, check_name
from workyard.relay import inward
from workyard.relay.engine import RelayEngine
from workyard.wire.listen import listen, parse_ports
from workyard.wire.requests import Admit
from workyard.worker.connections.find_manager import ManagerFinder, Visit
from workyard.worker.lifecycle import WorkerProcess

_REVIEW_S = 1.0


def settings_for(
    name: str, ports: str | None, catalog: str | None, fast_abort: float = 0.0
) -> ManagerSettings:
    return ManagerSettings(
        name=name and check_name(name),
        ports=parse_ports(ports),
        catalogs=[str(host) for host in catalog_hosts(catalog)] if name else [],
        admit=False,
        # A bad worker is this manager's to find. Doomed work is for the one above to judge.
        policy=Policy(on_failures="continue", fast_abort=fast_abort),
    )


async def relay(
    worker: WorkerProcess,
    settings: ManagerSettings,
    other: MakeServer,
    visit: Visit,
    listening: Callable[[int], object],
) -> None:
    """Serve in place of a worker. Whoever may serve the manager above may serve this relay."""
    options = worker.options
    # The manager's scratch directory holds results, so it belongs under --workdir.
    tempfile.tempdir = os.fsdecode(worker.workspace.root)
    cache = worker.core.cache
    # The manager calls none of these before workers are admitted, by when the junction exists.
    upstream = Upstream(
        cached_path=lambda digest: cache.path(digest) if digest in cache else b"",
        on_record=lambda record: junction.on_record(record),
        on_finding=lambda: junction.engine.report_findings(),
        on_resolved=lambda program: junction.engine.on_resolved(program),
        on_request=lambda link, message: junction.engine.on_request(link, message),
    )
    async with running(settings, listen(settings), other, upstream=upstream) as manager:
        junction: _Relay = _Relay(worker, manager.downstream)
        await manager.admission.admit(Admit(options.password, options.insecure))
        listening(manager.info.port)
        address = f"{(manager.info.addresses or [manager.info.host])[0]}:{manager.info.port}"
        worker.say(f"relaying; workers join with: workyard worker {settings.name or address}")
        finder = ManagerFinder(worker, visit, own=(settings.name, manager.info.port))
        jobs = [asyncio.ensure_future(job) for job in (finder.run(), junction.review())]
        try:
            ended, _ = await asyncio.wait([*jobs, manager.loop.ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for job in jobs:
                job.cancel()
            await asyncio.wait(jobs)
            # An order to exit is passed on. If the relay alone is leaving, its workers may find another.
            exit = worker.stopped.is_set() and not worker.leaving
            manager.downstream.release_workers("the relay has ended", exit=exit)
        for one in ended:
            one.result()
    if manager.loop.error:
        raise manager.loop.error


class _Relay:
    """Offers the workers below to the manager above, as one worker, and passes their results up."""

    def __init__(self, worker: WorkerProcess, manager: Downstream) -> None:
        self._worker, self._manager = worker, manager
        self.engine = worker.engine = RelayEngine(manager, worker.core.cache, self._begin_run)
        self._offering = False
        self._offered = inward.offer_for(worker.offer(), ())
        worker.amend = lambda own: inward.offer_for(own, manager.offers())

    async def review(self) -> None:
        while True:
            await asyncio.sleep(_REVIEW_S)
            self._offer()
            self.engine.review()

    def _begin_run(self) -> None:
        """Workers keep warm processes and downloads for as long as they think that a run lasts."""
        self._manager.release_workers("the relay serves a new run", exit=False)

    def on_record(self, record: Record) -> None:
        if isinstance(record, Finished):
            self.engine.on_finished(record.results)
        elif isinstance(record, Retried):
            self.engine.on_retried(record.results)
        elif isinstance(record, Noted):
            self._worker.say(record.text)
        elif isinstance(record, WorkerJoined | WorkerLeft) and not self._offering:
            self._offering = True
            asyncio.get_running_loop().call_later(0.02, self._offer)

    def _offer(self) -> None:
        self._offering = False
        self.engine.report_findings()
        earlier, offer = self._offered, self._worker.offer()
        offer.time_left_s = earlier.time_left_s
        if offer != earlier:
            self._offered, self.engine.largest = offer, offer.largest or offer.resources
            self._worker.on_offered()
