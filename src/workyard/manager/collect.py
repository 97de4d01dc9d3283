"""Take results in. One that has files reaches the scheduler only when they are in place."""

import asyncio
import os
from typing import TYPE_CHECKING

from workyard.journal.checksums import lacks_digest, name_by_digest
from workyard.manager import destinations
from workyard.manager.delivery import Delivery, Fetch, blobs_to_fetch
from workyard.manager.dispatch import has_files
from workyard.manager.link import WorkerLink
from workyard.manager.preserve.failed import KeptFiles
from workyard.manager.unstorable import MOST_IN_A_ROW, Unstorable, next_step
from workyard.model.data import Kind, Stamp
from workyard.model.errors import WorkyardError
from workyard.model.result import Outcome, Result, blobs_of
from workyard.model.units import show_path
from workyard.protocol import parcels, threads
from workyard.protocol.threads import Threads
from workyard.scheduler import events

if TYPE_CHECKING:
    from workyard.manager.core import Manager

_FETCHES_AT_ONCE = 16
_HASHED_AT_ONCE_BYTES = 1 << 19
_NEVER_RAN = (Outcome.RETURNED, Outcome.EVICTED, Outcome.LOST, Outcome.STAGING)


class Collector:
    def __init__(self, manager: "Manager") -> None:
        self.busy: set[int] = set()
        """Tasks whose files are being put in place."""
        self._manager = manager
        self._staged = manager.dispatcher.staged
        self._contents = manager.dispatcher.contents if manager.journal else None
        self._blobs = os.fsencode(manager.directory.blobs)
        self._stamps: dict[int, list[Stamp]] = {}
        self._unstorable = Unstorable(os.fsencode(manager.directory.path))
        self._kept = KeptFiles(
            os.fsencode(manager.directory.path) if manager.journal else b"", manager.info.run
        )
        self._said_direct = False
        # Threads of its own, so that a pipe which nobody reads holds up no other file.
        self._patient = Threads(256)

    def receive(self, link: WorkerLink, results: list[Result], now: float) -> None:
        staged = self._staged
        if self._manager.journal:
            self._manager.tracking.take_reads(results, from_this_host=link.offer.local)
        self._manager.temporaries.keep(link, results)
        filed = [
            r for r in results if r.id in staged or (r.detail and (r.detail.outputs or blobs_to_fetch(r)))
        ]
        if filed:
            deliveries = {result.id: one for result in filed if (one := self._begin(link, result, now))}
            results = [r for r in results if r.id not in deliveries or deliveries[r.id].result is not r]
            small = []
            for delivery in deliveries.values():
                if not (has_files(delivery.task) or delivery.entries):
                    self._manager.spawn(self._deliver_value(link, delivery))
                elif blobs_to_fetch(delivery.result) or parcels.blobs_in(delivery.entries):
                    self._manager.spawn(self._deliver_large(link, delivery))
                else:
                    small.append(delivery)
            if small and not (
                self._is_slight(small) and self._manager.disk.attempt(lambda: self._deliver_now(link, small))
            ):
                self._manager.spawn(self._deliver_small(link, small))
        if results:
            self._accept(link, results, now)

    def take_stamps(self, results: list[Result]) -> dict[int, list[Stamp]]:
        stamps = self._stamps
        return (
            {result.id: stamps.pop(result.id) for result in results if result.id in stamps} if stamps else {}
        )

    def _accept(self, link: WorkerLink, results: list[Result], now: float) -> None:
        self._manager.scheduler.handle(events.AttemptsEnded(link.name, results), now)
        self._manager.workers.acknowledge(link, results)

    def _begin(self, link: WorkerLink, result: Result, now: float) -> Delivery | None:
        """None if there is nothing to move, or the attempt is stale and the scheduler will ignore it."""
        manager = self._manager
        if result.outcome in _NEVER_RAN and not blobs_to_fetch(result):
            return None
        found = manager.scheduler.find(result.id)
        if not found or not manager.scheduler.holds(link.name, result.id, result.attempt):
            return None
        manager.scheduler.handle(events.AttemptReturning(link.name, result.id, result.attempt), now)
        self.busy.add(result.id)
        staged = self._staged.get(result.id)
        delivery = Delivery(
            manager.info.run,
            self._blobs,
            found[0],
            found[1],
            result,
            staged.before if staged else [],
            self._kept,
        )
        manager.monitor.add_traffic(
            0, sum(len(e.data) for e in delivery.entries if isinstance(e.data, bytes))
        )
        return delivery

    def _is_slight(self, deliveries: list[Delivery]) -> bool:
        lone_files = all(e.kind is Kind.FILE and not e.path for one in deliveries for e in one.entries)
        # A failure's files go elsewhere, which may be a network filesystem.
        succeeded = all(
            one.result.outcome is Outcome.SUCCESS or not one.spec.keeps_failed for one in deliveries
        )
        return (
            lone_files
            and succeeded
            and self._manager.disk.has_all_of((one.task for one in deliveries), inputs=False)
        )

    def _deliver_now(self, link: WorkerLink, deliveries: list[Delivery]) -> None:
        self._follow_up(link, deliveries, [self._store(delivery) for delivery in deliveries])

    async def _deliver_small(self, link: WorkerLink, deliveries: list[Delivery]) -> None:
        """All that came in the message, so one trip to a thread does for them all."""
        done = await self._manager.on_thread(lambda: [self._store(delivery) for delivery in deliveries])
        self._follow_up(link, deliveries, done)

    def _follow_up(self, link: WorkerLink, deliveries: list[Delivery], done: list[bool]) -> None:
        self._settle(link, [delivery for delivery, stored in zip(deliveries, done, strict=True) if stored])
        for delivery, stored in zip(deliveries, done, strict=True):
            if not stored:
                self._manager.spawn(self._deliver_large(link, delivery, unpacked=True))

    def _store(self, delivery: Delivery) -> bool:
        try:
            if (
                delivery.unpack()
                or delivery.may_block
                or (not delivery.judge() and delivery.spec.output_grace_s)
            ):
                return False
            self._commit(delivery)
        except (OSError, WorkyardError) as error:
            _abandon(delivery, error)
        delivery.discard()
        return True

    def _commit(self, delivery: Delivery) -> None:
        delivery.commit(self._contents)
        if self._contents:
            succeeded = delivery.result.outcome is Outcome.SUCCESS
            delivery.stamps += self._manager.tracking.tracker.end(delivery.spec, delivery.task, succeeded)

    async def _deliver_value(self, link: WorkerLink, delivery: Delivery) -> None:
        """A large value or printed output, from a task that has no files to look at."""
        try:
            await self._fetch_all(link, delivery.result.id, delivery.plan())
            await self._checksum(delivery.result)
            delivered = self._is_current(link, delivery.result)
        except (OSError, WorkyardError) as error:
            _abandon(delivery, error)
            delivered = False
        if not delivered:
            await self._manager.on_thread(delivery.discard)
        self._settle(link, [delivery])

    async def _deliver_large(self, link: WorkerLink, delivery: Delivery, *, unpacked: bool = False) -> None:
        manager, result = self._manager, delivery.result
        try:
            if not unpacked:
                await self._fetch_all(link, result.id, await self._unpack_as_fetched(link, delivery))
                await self._checksum(result)
            await self._wait_for_late_outputs(delivery)
            if self._is_current(link, result):
                run = self._patient.run if delivery.may_block else manager.on_thread
                await run(self._commit, delivery)
        except (OSError, WorkyardError) as error:
            _abandon(delivery, error)
        finally:
            await threads.shared.finish(delivery.discard)
        self._settle(link, [delivery])

    async def _checksum(self, result: Result) -> None:
        """For a resume to check the stored blobs by."""
        manager, detail = self._manager, result.detail
        if (
            manager.journal
            and detail
            and (size := sum(it.size for it in filter(lacks_digest, blobs_of(result))))
        ):
            is_slight = size <= _HASHED_AT_ONCE_BYTES and manager.disk.holds(self._blobs)
            if not (is_slight and manager.disk.attempt(lambda: name_by_digest(detail))):
                await manager.on_thread(name_by_digest, detail)

    async def _unpack_as_fetched(self, link: WorkerLink, delivery: Delivery) -> list[Fetch]:
        """Write a directory's files while its next listings arrive. Returns the large files to fetch."""
        on_thread, task_id = self._manager.on_thread, delivery.result.id
        planned, large = await on_thread(delivery.plan), []
        await self._fetch_all(link, task_id, planned[:1])
        start, step = 1, 1
        while rest := planned[start:]:
            step = min(2 * step, _FETCHES_AT_ONCE)
            unpacking = on_thread(delivery.unpack, {path for _, path, _ in rest})
            try:
                await self._fetch_all(link, task_id, rest[:step])
            finally:
                large += await unpacking
            start += step
        return large + await on_thread(delivery.unpack)

    async def _fetch_all(self, link: WorkerLink, task_id: int, fetches: list[Fetch]) -> None:
        async def take_turns() -> None:
            try:
                while fetches:
                    await link.fetch(task_id, *fetches.pop())
            finally:
                fetches.clear()

        if len(fetches) == 1:
            await take_turns()
        turns = [take_turns() for _ in range(min(len(fetches), _FETCHES_AT_ONCE))]
        for error in await asyncio.gather(*turns, return_exceptions=True):
            if error:
                raise error

    async def _wait_for_late_outputs(self, delivery: Delivery) -> None:
        manager, pause_s = self._manager, 0.05
        deadline = manager.now() + delivery.spec.output_grace_s
        while not await manager.on_thread(lambda: delivery.judge(relist=True)) and manager.now() < deadline:
            await asyncio.sleep(min(pause_s, deadline - manager.now()))
            pause_s = min(2 * pause_s, 1.0)

    def _is_current(self, link: WorkerLink, result: Result) -> bool:
        manager = self._manager
        connected = manager.workers.links.get(link.name) is link
        return connected and manager.scheduler.holds(link.name, result.id, result.attempt)

    def _settle(self, link: WorkerLink, deliveries: list[Delivery]) -> None:
        manager = self._manager
        if any(map(self._stops_manager, deliveries)):
            return
        for delivery in deliveries:
            self.busy.discard(delivery.result.id)
            if delivery.stamps and self._is_current(link, delivery.result):
                self._stamps[delivery.result.id] = delivery.stamps
            self._tell_of(delivery)
        if deliveries and manager.workers.links.get(link.name) is link:
            self._accept(link, [delivery.result for delivery in deliveries], manager.now())
            manager.wake()

    def _stops_manager(self, delivery: Delivery) -> bool:
        """End the run if results cannot be stored. If the manager ends too, this one stays on its worker."""
        manager, error, category = self._manager, delivery.no_room, delivery.spec.category
        if error is None:
            if delivery.result.outcome is Outcome.SUCCESS:
                self._unstorable.note_success(category)
            return False
        is_general = self._unstorable.is_general(error)
        if not (is_general or self._unstorable.is_streak(category)):
            return False
        deed = (
            "store a task's result or outputs"
            if is_general
            else f"store outputs {MOST_IN_A_ROW} times in a row"
        )
        # With no journal it holds results that are yet to be read, and a served one has other clients.
        if not manager.journal or (manager.clients.speaks and not is_general):
            reason = (
                f"cannot {deed}: {destinations.describe(error)}\n  next: {next_step(error)}, then try again"
            )
            if manager.clients.halt(delivery.result.id, reason) or not manager.journal:
                return False
        manager.stop_for_disk(deed, error)
        return True

    def _tell_of(self, delivery: Delivery) -> None:
        if delivery.wrote_directly and not self._said_direct:
            self._said_direct = True
            self._manager.notice(
                f"a task wrote {show_path(delivery.wrote_directly)} straight to its destination instead of "
                "its own directory. That counts as a success, here and from now on."
            )
        for notice in delivery.notices:
            self._manager.notice(notice)


def _abandon(delivery: Delivery, error: OSError | WorkyardError) -> None:
    if isinstance(error, OSError):
        if not delivery.spec.work_queue:
            delivery.no_room = error
        delivery.abandon(
            Outcome.OUTPUT_STORE, f"cannot store a result or output: {destinations.describe(error)}"
        )
    else:
        delivery.abandon(Outcome.STAGING, f"its result or outputs did not arrive whole: {error}")
