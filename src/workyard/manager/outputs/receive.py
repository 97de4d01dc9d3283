"""Take results in. One that has files reaches the scheduler only when they are in place.

A result takes the quickest route that it allows. A return value of 42 goes straight on. Small files came
inside the message, and are stored in one step. So is 1 MB from a worker on this host, which is taken from its
cache. A 1 GB output is fetched in the background; the attempt may be given up meanwhile, so it is checked
again before anything is published.
"""

import asyncio
import os
from dataclasses import dataclass

from workyard.blobs import archive, publish
from workyard.journal.checksums import lacks_digest
from workyard.manager.files.local_disk import LocalDisk
from workyard.manager.files.preserve.failed import KeptFiles
from workyard.manager.files.tracking.journaling import TrackerJournal
from workyard.manager.inputs.dispatch import Dispatcher, has_files
from workyard.manager.inputs.temporaries import Temporaries
from workyard.manager.outputs.assemble import AttemptOutputs, Fetch, blobs_to_fetch, can_take
from workyard.manager.peers.link import WorkerLink
from workyard.manager.peers.links import Links
from workyard.manager.peers.sessions import Sessions
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.manager.run.storage_failures import MOST_IN_A_ROW, StorageFailures, next_step
from workyard.model.data import EntryKind, Stamp
from workyard.model.errors import WorkyardError
from workyard.model.result import Outcome, Result, blobs_of
from workyard.model.task import Task
from workyard.model.units import show_path
from workyard.scheduler import Scheduler, events
from workyard.scheduler.tasks import early_starts
from workyard.system import threads
from workyard.system.threads import Threads

_FETCHES_AT_ONCE = 16
_RESTING_POLL_S = 0.02
_HASHED_AT_ONCE_BYTES = 1 << 19
_NEVER_RAN = (Outcome.RETURNED, Outcome.EVICTED, Outcome.LOST, Outcome.STAGING)


@dataclass(eq=False)
class ResultReceiver:
    _loop: MainLoop
    _scheduler: Scheduler
    _log: RunLog
    _links: Links
    _disk: LocalDisk
    _tracking: TrackerJournal
    _temporaries: Temporaries
    _sessions: Sessions
    _dispatcher: Dispatcher
    _run: str

    def __post_init__(self) -> None:
        self._staged = self._dispatcher.staged
        self._contents = self._dispatcher.contents if self._log.journal else None
        self._blob_store = self._log.directory.store
        self._stamps: dict[int, list[Stamp]] = {}
        self._unstorable = StorageFailures(os.fsencode(self._log.directory.path))
        self._kept = KeptFiles(os.fsencode(self._log.directory.path) if self._log.journal else b"", self._run)
        # Threads of its own, so that a pipe which nobody reads holds up no other file.
        self._blocking_threads = Threads(256)

    def receive_unconfirmed(self, link: WorkerLink, results: list[Result]) -> None:
        """Put in place the outputs of those on which another task could start."""
        whole = (result for result in results if result.detail and not result.outcome)
        if awaited := [result for result in whole if self._scheduler.is_awaited(link.name, result)]:
            link.unconfirmed.add(awaited)
            self._take_in(link, awaited)

    def receive(self, link: WorkerLink, results: list[Result]) -> None:
        if link.unconfirmed.by_id:
            stored, results = link.unconfirmed.confirm(results)
            self._accept(link, stored)
        self._take_in(link, results)

    def _take_in(self, link: WorkerLink, results: list[Result]) -> None:
        staged = self._staged
        if self._log.journal:
            self._tracking.take_reads(results, from_this_host=link.offer.local)
        self._temporaries.keep(link, results)
        filed = [
            r for r in results if r.id in staged or (r.detail and (r.detail.outputs or blobs_to_fetch(r)))
        ]
        if filed:
            state = self._scheduler.state
            resting = {r.id for r in filed if early_starts.must_wait(state, r)} if state.rests_on else ()
            deliveries = {result.id: one for result in filed if (one := self._begin(link, result))}
            results = [r for r in results if r.id not in deliveries or deliveries[r.id].result is not r]
            small, cache = [], link.cache_in_sight()
            for delivery in deliveries.values():
                is_value = not (has_files(delivery.task) or delivery.entries)
                blobs = blobs_to_fetch(delivery.result) + archive.blobs_in(delivery.entries)
                if delivery.result.id in resting and not is_value:
                    self._loop.spawn(self._deliver_after_parents(link, delivery))
                elif not blobs or can_take(cache, blobs):
                    small.append(delivery)
                else:
                    self._loop.spawn(
                        (self._deliver_value if is_value else self._deliver_large)(link, delivery)
                    )
            if small and not (
                self._is_slight(small, cache)
                and self._disk.attempt(lambda: self._deliver_now(link, small, cache))
            ):
                self._loop.spawn(self._deliver_small(link, small, cache))
        self._accept(link, results)

    def sweep_drafts(self, task: Task) -> None:
        """Remove what a killed manager was receiving of the task's outputs."""
        for output in (task.extra and task.extra.outputs) or ():
            publish.sweep_drafts(output.path, self._run, task.id)

    def take_stamps(self, results: list[Result]) -> dict[int, list[Stamp]]:
        stamps = self._stamps
        return {r.id: stamps.pop(r.id) for r in results if r.id in stamps} if stamps else {}

    def _accept(self, link: WorkerLink, results: list[Result]) -> None:
        if link.unconfirmed.is_used:
            tentative, results = link.unconfirmed.note_stored(results)
            if tentative:
                self._loop.tell(events.AttemptsTentative(link.name, tentative))
        if results:
            self._loop.tell(events.AttemptsEnded(link.name, results))
            self._links.acknowledge(link, results)

    def _begin(self, link: WorkerLink, result: Result) -> AttemptOutputs | None:
        """None if there is nothing to move, or the attempt is stale and the scheduler will ignore it."""
        if result.detail and result.detail.inputs_to_copy:
            self._dispatcher.copy_next_time(link, result.id, result.attempt, result.detail.inputs_to_copy)
        if result.outcome is Outcome.RETURNED:
            self._dispatcher.forget_follower(result)
        if result.outcome in _NEVER_RAN and not blobs_to_fetch(result):
            return None
        found = self._scheduler.find(result.id)
        if not found or not self._scheduler.holds(link.name, result.id, result.attempt):
            return None
        self._loop.tell(events.AttemptReturning(link.name, result.id, result.attempt, result.outcome))
        if staged := self._staged.get(result.id):
            staged.has_ended = True
        before = staged.before if staged else []
        delivery = AttemptOutputs(self._run, self._blob_store, *found, result, before, self._kept)
        self._links.add_traffic(0, sum(len(e.data) for e in delivery.entries if isinstance(e.data, bytes)))
        return delivery

    def _is_slight(self, deliveries: list[AttemptOutputs], cache: bytes) -> bool:
        """Whether they are single files for a local disk, which can be written without a thread."""
        if cache and not (self._disk.holds(cache) and self._disk.holds(self._blob_store.results)):
            return False
        lone_files = all(e.kind is EntryKind.FILE and not e.path for one in deliveries for e in one.entries)
        # A failure's files go elsewhere, which may be a network filesystem.
        succeeded = all(
            one.result.outcome is Outcome.SUCCESS or not one.spec.keeps_failed for one in deliveries
        )
        return (
            lone_files and succeeded and self._disk.has_all_of((one.task for one in deliveries), inputs=False)
        )

    def _deliver_now(self, link: WorkerLink, deliveries: list[AttemptOutputs], cache: bytes) -> None:
        self._follow_up(link, deliveries, [self._store(delivery, cache) for delivery in deliveries])

    async def _deliver_small(self, link: WorkerLink, deliveries: list[AttemptOutputs], cache: bytes) -> None:
        """These need no word with the worker, so one trip to a thread stores them all."""
        done = await threads.shared.run(lambda: [self._store(delivery, cache) for delivery in deliveries])
        self._follow_up(link, deliveries, done)

    def _follow_up(self, link: WorkerLink, deliveries: list[AttemptOutputs], done: list[bool]) -> None:
        self._settle(link, [delivery for delivery, stored in zip(deliveries, done, strict=True) if stored])
        for delivery, stored in zip(deliveries, done, strict=True):
            if not stored:
                self._loop.spawn(self._deliver_large(link, delivery))

    def _store(self, delivery: AttemptOutputs, cache: bytes) -> bool:
        """False if it has to wait, for a large file, a pipe or a late output."""
        try:
            if (
                delivery.gather(cache)
                or delivery.may_block
                or (not delivery.judge() and delivery.spec.output_grace_s)
            ):
                return False
            if self._log.journal:
                delivery.checksum()
            self._commit(delivery)
        except (OSError, WorkyardError) as error:
            _abandon(delivery, error)
        delivery.discard()
        return True

    def _commit(self, delivery: AttemptOutputs) -> None:
        delivery.commit(self._contents)
        if self._contents:
            succeeded = delivery.result.outcome is Outcome.SUCCESS
            delivery.stamps += self._tracking.tracker.end(delivery.spec, delivery.task, succeeded)

    async def _deliver_value(self, link: WorkerLink, delivery: AttemptOutputs) -> None:
        """A large value or printed output, from a task that has no files to look at."""
        try:
            await self._fetch_all(link, delivery.result.id, delivery.gather())
            await self._checksum(delivery)
            delivered = self._is_current(link, delivery.result)
        except (OSError, WorkyardError) as error:
            _abandon(delivery, error)
            delivered = False
        if not delivered:
            await threads.shared.run(delivery.discard)
        self._settle(link, [delivery])

    async def _deliver_after_parents(self, link: WorkerLink, delivery: AttemptOutputs) -> None:
        while self._is_current(link, delivery.result):
            if delivery.result.id not in self._scheduler.state.rests_on:
                await self._deliver_large(link, delivery)
                return
            await asyncio.sleep(_RESTING_POLL_S)
        self._settle(link, [delivery])

    async def _deliver_large(self, link: WorkerLink, delivery: AttemptOutputs) -> None:
        result = delivery.result
        try:
            while lacking := await threads.shared.run(delivery.gather):
                await self._fetch_all(link, result.id, lacking)
            await self._checksum(delivery)
            await self._wait_for_late_outputs(delivery)
            if self._is_current(link, result):
                run = self._blocking_threads.run if delivery.may_block else threads.shared.run
                await run(self._commit, delivery)
        except (OSError, WorkyardError) as error:
            _abandon(delivery, error)
        finally:
            await threads.shared.finish(delivery.discard)
        self._settle(link, [delivery])

    async def _checksum(self, delivery: AttemptOutputs) -> None:
        unhashed = filter(lacks_digest, blobs_of(delivery.result))
        if self._log.journal and (size := sum(blob.size for blob in unhashed)):
            is_slight = size <= _HASHED_AT_ONCE_BYTES and self._disk.holds(self._blob_store.results)
            if not (is_slight and self._disk.attempt(delivery.checksum)):
                await threads.shared.run(delivery.checksum)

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

    async def _wait_for_late_outputs(self, delivery: AttemptOutputs) -> None:
        pause_s = 0.05
        deadline = self._loop.now() + delivery.spec.output_grace_s
        while not await threads.shared.run(delivery.judge) and self._loop.now() < deadline:
            await asyncio.sleep(min(pause_s, deadline - self._loop.now()))
            pause_s = min(2 * pause_s, 1.0)

    def _is_current(self, link: WorkerLink, result: Result) -> bool:
        return self._links.has(link) and self._scheduler.holds(link.name, result.id, result.attempt)

    def _settle(self, link: WorkerLink, deliveries: list[AttemptOutputs]) -> None:
        if any(map(self._stops_manager, deliveries)):
            return
        for delivery in deliveries:
            if delivery.stamps and self._is_current(link, delivery.result):
                self._stamps[delivery.result.id] = delivery.stamps
            self._links.add_traffic(0, delivery.taken_bytes)
            self._tell_of(delivery)
        if deliveries and self._links.has(link):
            self._accept(link, [delivery.result for delivery in deliveries])

    def _stops_manager(self, delivery: AttemptOutputs) -> bool:
        """End the run if results cannot be stored. True if the manager ends; the worker then keeps this."""
        error, category = delivery.no_room, delivery.spec.category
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
        # End only this client's tasks if the manager must live: with no journal it alone has the results
        # so far, and a served one has other clients.
        if not self._log.journal or (self._sessions.is_served and not is_general):
            reason = f"cannot {deed}: {publish.describe(error)}\n  next: {next_step(error)}, then try again"
            if self._sessions.halt(delivery.result.id, reason) or not self._log.journal:
                return False
        self._log.stop_for_disk(deed, error)
        return True

    def _tell_of(self, delivery: AttemptOutputs) -> None:
        if delivery.wrote_directly:
            self._log.notice_once(
                f"a task wrote {show_path(delivery.wrote_directly)} straight to its destination instead of "
                "its own directory. That counts as a success, here and from now on.",
                topic="direct writes",
            )
        for notice in delivery.notices:
            self._log.notice(notice)


def _abandon(delivery: AttemptOutputs, error: OSError | WorkyardError) -> None:
    if isinstance(error, OSError):
        if not delivery.spec.strict_outputs:
            delivery.no_room = error
        delivery.abandon(Outcome.OUTPUT_STORE, f"cannot store a result or output: {publish.describe(error)}")
    else:
        delivery.abandon(Outcome.STAGING, f"its result or outputs did not arrive whole: {error}")
