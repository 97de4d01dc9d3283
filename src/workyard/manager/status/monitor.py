"""The manager's view of itself: snapshots on request, and samples on disk while anything happens."""

import asyncio
import contextlib
from dataclasses import dataclass

from msgspec.structs import replace

from workyard.manager.peers.links import Links
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.restarts import RestartCounter
from workyard.manager.run.run_log import RunLog
from workyard.manager.status.pace import Pace
from workyard.model.resources import Resources, larger
from workyard.model.status import FactoryStatus, RunInfo, Snapshot, TaskState, TaskStatus, after_the_end
from workyard.model.task import show_id
from workyard.model.units import count
from workyard.scheduler import Scheduler, events
from workyard.system import threads
from workyard.wire.requests import Expect

_SAMPLE_S = 1.0
_SAMPLES_A_SAVE = 5
_SAMPLES_WITHOUT_WORKERS = 3


@dataclass(eq=False)
class RunMonitor:
    _loop: MainLoop
    _scheduler: Scheduler
    _log: RunLog
    _links: Links
    _restarts: RestartCounter
    _info: RunInfo

    def __post_init__(self) -> None:
        self._tasks_left: int | None = 0
        self._tasks_abandoned = 0
        self._pace = Pace(self._loop.now())
        self.clients_in_tasks: dict[object, str] = {}
        """By connection, the id of the task that says it made it."""
        self._factories: dict[object, FactoryStatus] = {}
        self._largest = Resources()
        self._active = False
        self._sampling = False
        self._lonely_samples = 0
        self._said_with_factory: bool | None = None

    def expect(self, request: Expect) -> None:
        self._tasks_left = request.tasks_left
        self._tasks_abandoned += request.abandoned
        self.note_activity()

    def report(self, reporter: object, status: FactoryStatus) -> None:
        self._factories.pop(status.name, None)
        self._factories[reporter] = status
        self._tell_largest()
        self.note_activity()

    def reporter_left(self, reporter: object) -> None:
        """Why a factory gave up is worth keeping, until one of that name reports again."""
        if (status := self._factories.pop(reporter, None)) and status.stopped:
            self._factories[status.name] = status
        self._tell_largest()

    def _tell_largest(self) -> None:
        largest = larger(*(factory.largest for factory in self._factories.values()))
        if largest != self._largest:
            self._largest = largest
            self._loop.tell(events.FactoriesChanged(largest))

    def snapshot(self, *, workers: bool = True) -> Snapshot:
        now, times = self._loop.now(), self._loop.times
        snapshot = self._scheduler.snapshot(replace(self._info), now, workers)
        snapshot.tasks_left, snapshot.tasks_abandoned = self._tasks_left or 0, self._tasks_abandoned
        snapshot.is_total_known = self._tasks_left is not None
        snapshot.forecast = self._pace.forecast(snapshot)
        if named := set(self.clients_in_tasks.values()):
            running = self.list_tasks("running", snapshot.tasks.on_workers)
            snapshot.tasks_as_clients = [task.id for task in running if show_id(task.id) in named]
        snapshot.factories = list(self._factories.values())
        snapshot.restarts = self._restarts.restarts
        snapshot.notices = list(self._log.notices)
        traffic = {name: link.traffic() for name, link in self._links.items()}
        totals = map(sum, zip(self._links.other_traffic, *traffic.values(), strict=True))
        snapshot.bytes_sent, snapshot.bytes_received, snapshot.transfer_s = totals
        for worker in snapshot.workers:
            sent, received, worker.transfer_s = traffic.get(worker.offer.worker, (0, 0, 0.0))
            worker.bytes_moved = sent + received
        snapshot.times = replace(times, polling_s=max(0.0, now - self._info.started_at - times.busy_s))
        times.status_s += self._loop.now() - now
        return snapshot if self._info.ended_at is None else after_the_end(snapshot)

    def list_tasks(self, state: TaskState | None, limit: int) -> list[TaskStatus]:
        return self._scheduler.list_tasks(None, state, None, limit, self._loop.now())

    def note_activity(self) -> None:
        self._active = True
        if not self._sampling and not self._loop.ended.done():
            self._sampling = True
            self._loop.spawn(self._sample_while_active())

    def sample(self) -> None:
        if self._log.journal:
            self._log.record(self._scheduler.sample(self._loop.now()))
            self._log.journal.commit()

    async def save(self) -> None:
        if self._log.journal and self._log.owns_directory:
            # The status file is a convenience. If the disk is full, the journal's own write says so.
            with contextlib.suppress(OSError):
                await threads.shared.run(self._log.directory.save, self.snapshot())

    async def _sample_while_active(self) -> None:
        samples = 0
        self._note_pace()
        while self._active:
            self._active = False
            if samples % _SAMPLES_A_SAVE == 0:
                await self.save()
            await asyncio.sleep(_SAMPLE_S)
            samples += 1
            self.sample()
            self._note_pace()
            self._check_for_workers()
            if not self._active:
                await self.save()
        self._sampling = False

    def _note_pace(self) -> None:
        tasks = self._scheduler.counts()
        self._pace.note(self._loop.now(), tasks.ran, is_busy=tasks.on_workers > 0)

    def _check_for_workers(self) -> None:
        if self._has_workers() or not self._scheduler.unfinished():
            self._lonely_samples, self._said_with_factory = 0, None
            return
        self._lonely_samples += 1
        # A private manager's own worker is on its way, though a busy machine may be slow to start it.
        if self._lonely_samples < _SAMPLES_WITHOUT_WORKERS * (5 if self._info.private else 1):
            self._active = True
        elif (with_factory := self._has_factory()) != self._said_with_factory:
            # Once is enough: a batch system's reasons keep changing, and the factory and doctor tell them.
            self._said_with_factory = with_factory
            tasks = count(self._scheduler.unfinished(), "task")
            self._log.notice(f"no worker is connected for {tasks}. {self._why_no_workers()}")

    def _has_workers(self) -> bool:
        """A worker that takes only tasks with its feature does not count while other tasks wait."""
        links = self._links.values()
        return any(not link.offer.exclusive for link in links) or (
            bool(links) and not self._scheduler.has_unfit()
        )

    def _has_factory(self) -> bool:
        return any(not factory.stopped for factory in self._factories.values())

    def _why_no_workers(self) -> str:
        info = self._info
        if self._has_factory():
            reasons = sorted(
                {reason for factory in self._factories.values() for reason in factory.pending_reasons}
            )
            return (
                f"The factory's jobs are pending: {', '.join(reasons)}."
                if reasons
                else "A factory is at work."
            )
        target = (
            info.name
            if info.name and not info.private
            else f"{(info.addresses or [info.host])[0]}:{info.port}"
        )
        return f"Start one with: workyard worker {target}"
