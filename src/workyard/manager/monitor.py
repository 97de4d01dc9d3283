"""The manager's view of itself: snapshots on request, and samples on disk while anything happens."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workyard.model.status import FactoryStatus, ManagerTimes, Snapshot, after_the_end
from workyard.model.units import count

if TYPE_CHECKING:
    from workyard.manager.core import Manager

_SAMPLE_S = 1.0
_SAMPLES_A_SAVE = 5
_SAMPLES_WITHOUT_WORKERS = 3


class Monitor:
    def __init__(self, manager: "Manager") -> None:
        self.times = ManagerTimes()
        self.tasks_left = 0
        self._factories: dict[object, FactoryStatus] = {}
        self._manager = manager
        self._sent = self._received = 0
        self._transfer_s = 0.0
        self._active = False
        self._sampling = False
        self._lonely_samples = 0
        self._said_with_factory: bool | None = None

    def add_traffic(self, sent: int, received: int, seconds: float = 0.0) -> None:
        self._sent += sent
        self._received += received
        self._transfer_s += seconds

    def report(self, reporter: object, status: FactoryStatus) -> None:
        self._factories.pop(status.name, None)
        self._factories[reporter] = status
        self.note_activity()

    def reporter_left(self, reporter: object) -> None:
        """Why a factory gave up is worth keeping, until one of that name reports again."""
        if (status := self._factories.pop(reporter, None)) and status.stopped:
            self._factories[status.name] = status

    def snapshot(self, *, workers: bool = True) -> Snapshot:
        manager, now, times = self._manager, self._manager.now(), self.times
        snapshot = manager.scheduler.snapshot(replace(manager.info), now, workers)
        snapshot.tasks_left = self.tasks_left
        snapshot.factories = list(self._factories.values())
        snapshot.restarts = manager.restart_counter.restarts
        snapshot.notices = list(manager.notices)
        traffic = {name: link.traffic() for name, link in manager.workers.links.items()}
        snapshot.bytes_sent = self._sent + sum(sent for sent, _, _ in traffic.values())
        snapshot.bytes_received = self._received + sum(received for _, received, _ in traffic.values())
        snapshot.transfer_s = self._transfer_s + sum(seconds for _, _, seconds in traffic.values())
        for worker in snapshot.workers:
            sent, received, worker.transfer_s = traffic.get(worker.offer.worker, (0, 0, 0.0))
            worker.bytes_moved = sent + received
        snapshot.times = replace(times, polling_s=max(0.0, now - manager.info.started_at - times.busy_s))
        times.status_s += manager.now() - now
        return snapshot if manager.info.ended_at is None else after_the_end(snapshot)

    def note_activity(self) -> None:
        self._active = True
        if not self._sampling and not self._manager.ended.done():
            self._sampling = True
            self._manager.spawn(self._sample_while_active())

    def sample(self) -> None:
        manager = self._manager
        if manager.journal:
            manager.record(manager.scheduler.sample(manager.now()))
            manager.journal.commit()

    async def save(self) -> None:
        manager = self._manager
        if manager.journal and not manager.lost.done():
            # The status file is a convenience. If the disk is full, the journal's own write says so.
            with contextlib.suppress(OSError):
                await manager.on_thread(manager.directory.save, self.snapshot())

    async def _sample_while_active(self) -> None:
        samples = 0
        while self._active:
            self._active = False
            if samples % _SAMPLES_A_SAVE == 0:
                await self.save()
            await asyncio.sleep(_SAMPLE_S)
            samples += 1
            self.sample()
            self._check_for_workers()
            if not self._active:
                await self.save()
        self._sampling = False

    def _check_for_workers(self) -> None:
        manager = self._manager
        if self._has_workers() or not manager.scheduler.unfinished():
            self._lonely_samples, self._said_with_factory = 0, None
            return
        self._lonely_samples += 1
        # A private manager's own worker is on its way, though a busy machine may be slow to start it.
        if self._lonely_samples < _SAMPLES_WITHOUT_WORKERS * (5 if manager.info.private else 1):
            self._active = True
        elif (with_factory := self._has_factory()) != self._said_with_factory:
            # Once is enough: a batch system's reasons keep changing, and the factory and doctor tell them.
            self._said_with_factory = with_factory
            tasks = count(manager.scheduler.unfinished(), "task")
            manager.notice(f"no worker is connected for {tasks}. {self._why_no_workers()}")

    def _has_workers(self) -> bool:
        """One that is kept for a feature, as a workflow's own is, does not count while others are needed."""
        links = self._manager.workers.links.values()
        return any(not link.offer.exclusive for link in links) or (
            bool(links) and not self._manager.scheduler.has_unfit()
        )

    def _has_factory(self) -> bool:
        return any(not factory.stopped for factory in self._factories.values())

    def _why_no_workers(self) -> str:
        info = self._manager.info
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
