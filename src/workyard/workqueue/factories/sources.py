"""Demand as work_queue_factory sees it: from a Workyard manager, or from a stock manager's record."""

import math
from collections.abc import Callable
from dataclasses import replace

from workyard.catalog.dialect import Record
from workyard.catalog.reading import Reading
from workyard.factory.job_table import Phase
from workyard.factory.link import ManagerLink
from workyard.factory.planner import Workload
from workyard.factory.pool import JobPool
from workyard.factory.script import Launch
from workyard.factory.sizes import UNLIMITED
from workyard.factory.view import ManagerView, WorkerView
from workyard.model.resources import POSITIONAL, Resources
from workyard.model.status import FactoryStatus
from workyard.workqueue.factories.config import Config


class Native(ManagerLink):
    def __init__(self, name: str, config: Callable[[], Config]) -> None:
        super().__init__(name)
        self._config = config
        self.above = 0
        """For a foreman: its share of the tasks that wait at the managers above."""

    def exchange(self, report: FactoryStatus | None) -> ManagerView | None:
        if (view := super().exchange(report)) is None:
            return None
        share = self._config().tasks_per_worker
        workloads = [
            replace(
                workload, waiting=math.ceil((workload.waiting + workload.running) / share) - workload.running
            )
            if workload.whole
            else workload
            for workload in (*view.workloads, Workload(Resources(), self.above, whole=True))
        ]
        return replace(view, workloads=[workload for workload in workloads if workload.waiting > 0])

    def launch(self) -> Launch:
        assert self.run
        config = self._config()
        if config.settings.worker_binary:
            # A stock worker takes no ticket, and does not know of the list of this user's managers.
            return replace(
                config.target, address=config.target.address or (self.run.host, self.run.port)
            ).launch()
        return config.target.launch(self.run.name, super().launch().secret)


class Recorded:
    """A record has only totals. So every unfinished task counts, against workers that are taken as empty."""

    def __init__(self, name: str, config: Callable[[], Config], record: Callable[[], Record | None]) -> None:
        self.name = name
        self.pool: JobPool | None = None
        self._config = config
        self._record = record
        self.above = 0

    def exchange(self, report: FactoryStatus | None) -> ManagerView | None:
        if (record := self._record()) is None:
            return None
        read = Reading(record)
        connected, features = read.count("workers_connected"), frozenset(self._config().settings.features)
        # The manager does not say whose its workers are, so each job that runs is taken to be one of them.
        jobs = self.pool.job_table.having(Phase.STARTING, Phase.WORKING) if self.pool else []
        factory = self.pool.backend.name if self.pool else ""
        ours = [
            WorkerView(
                job.id, UNLIMITED, UNLIMITED, features, done=min(1, connected), factory=factory, job=job.id
            )
            for job in jobs
            if not job.missing
        ]
        theirs = [WorkerView("", UNLIMITED, UNLIMITED, features)] * min(
            max(0, connected - len(ours)), 100_000
        )
        needed = self._needed(read)
        return ManagerView([Workload(Resources(), needed, whole=True)] if needed else [], ours + theirs)

    def _needed(self, read: Reading) -> int:
        config = self._config()
        tasks = self.above + sum(map(read.count, ("tasks_waiting", "tasks_on_workers", "tasks_left")))
        shares: list[tuple[int, float]] = [(tasks, config.tasks_per_worker)]
        size = config.settings.size
        shares += [(read.count(f"tasks_total_{name}"), size.get(name)) for name in POSITIONAL]
        return max(math.ceil(total / each) for total, each in shares if each)

    def launch(self) -> Launch:
        return self._config().target.launch(self.name)

    def drain(self, worker: str) -> None:
        """Nothing is retired, as a record does not say when a worker will end."""

    def close(self) -> None:
        """The records belong to the caller."""
