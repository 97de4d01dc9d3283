"""Pin, fetch and delete the data of temporary results. The scheduler decides what is needed, and when.

Say task 2 takes the temporary result of task 1. That is pinned on its worker, and task 1's arguments are
preserved here in case it must run again. Task 2's worker is sent to that worker, or else gets a copy through
the manager. If the result turns out to be gone, the scheduler is told, and has task 1 run again.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from workyard.blobs import publish
from workyard.blobs.bulk_messages import GetBlob, Lead, Sealed
from workyard.blobs.writer import BlobUnavailable
from workyard.journal.directory import RunDirectory
from workyard.journal.run_state import RunState
from workyard.manager.inputs.preserved_arguments import PreservedArguments
from workyard.manager.peers.link import NativeLink, WorkerLink
from workyard.model.data import Blob
from workyard.model.errors import BadInput, Unreachable
from workyard.model.result import Outcome, Result
from workyard.model.task import Spec, Task, show_id, used_parents
from workyard.model.units import MB
from workyard.scheduler import Scheduler, events
from workyard.scheduler.actions import Actions
from workyard.system import threads
from workyard.wire.messages import Ack, Pin, Unpin

_SHARE_OF_DISK = 0.25
"""A worker that keeps more than this sends further results to the manager."""


@dataclass(slots=True)
class _Pinned:
    link: NativeLink
    result: Result
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)


def _parts(result: Result | None) -> list[Blob]:
    return (
        [part for part in result.detail.parts if isinstance(part, Blob)] if result and result.detail else []
    )


class Temporaries:
    def __init__(
        self,
        scheduler: Scheduler,
        tell: Callable[[events.Event], object],
        directory: RunDirectory,
        run_state: RunState,
    ) -> None:
        """`tell` gives the scheduler an event, and sees that a turn follows."""
        self._scheduler, self._tell, self._store = scheduler, tell, directory.store
        self._lineage = PreservedArguments(directory.store)
        self._preserved: dict[int, list[bytes]] = {}
        self._pinned: dict[int, _Pinned] = {}
        self._recomputing: dict[int, asyncio.Future[Result | None]] = {}
        """Those that a client waits for."""
        entries = (
            [entry for entry in run_state.entries if entry.spec.temporary]
            if run_state.has_temporaries()
            else []
        )
        for entry in sorted(entries, key=lambda entry: entry.task.id):
            if entry.result and entry.result.detail and entry.result.detail.kept_on:
                for parent in used_parents(entry.task):
                    if not parent.result and (made := run_state.entries.get(parent.id)):
                        parent.result = made.result
                self._preserve(entry.spec, replace(entry.task, attempt=entry.attempt), entry.result)

    def keep(self, link: WorkerLink, results: list[Result]) -> None:
        """Leave the parts of these results on their worker, where that was asked for and it has room."""
        scheduler = self._scheduler
        for result in results:
            if result.detail:
                result.detail.kept_on = ""  # Or a worker could choose its parts' keys, which are paths.
        if not (scheduler.has_temporaries() and isinstance(link, NativeLink) and link.serving):
            return
        for result in results:
            parts, detail = _parts(result), result.detail
            if not (
                parts and detail and detail.outcome is Outcome.SUCCESS and scheduler.is_temporary(result.id)
            ):
                continue
            size = sum(part.size for part in parts)
            has_room = link.pinned_bytes + size <= link.offer.resources.disk_mb * MB * _SHARE_OF_DISK
            if has_room and scheduler.holds(link.name, result.id, result.attempt):
                if result.id not in self._preserved and (found := scheduler.find(result.id)):
                    self._preserve(*found, None)
                self._unpin(result.id)
                detail.parts = [Blob(p.digest, p.size) if isinstance(p, Blob) else p for p in detail.parts]
                detail.kept_on, self._pinned[result.id] = link.name, _Pinned(link, result)
                link.pinned_bytes += size
                link.send(Pin([part.digest for part in parts]))

    def carry_out(self, actions: Actions) -> None:
        for result in actions.recomputed:
            self._wake(result.id, result)
        for result in actions.discard:
            if (pinned := self._pinned.get(result.id)) and pinned.result.attempt == result.attempt:
                self._unpin(result.id)
            self._delete(result)
        for task_id in actions.forget:
            self._unpin(task_id)
            self._lineage.release(self._preserved.pop(task_id, []))
            self._wake(task_id, None)

    async def locate(self, link: NativeLink, task: Task, want: GetBlob) -> bytes | Lead | None:
        """Where a worker can get a part of a parent's result. None if no temporary parent has that part."""
        attempt = task.attempt
        for parent in used_parents(task):
            if parent.id in self._preserved and any(p.digest == want.digest for p in _parts(parent.result)):
                pinned = self._pinned.get(parent.id)
                if want.peers and not want.failed and pinned and (peer := pinned.link.peer_for(link)):
                    return Lead(peer)
                for part in _parts(await self._bring(parent.id)):
                    if part.digest == want.digest:
                        return Sealed(self._store.path(part))
                if self._scheduler.holds(link.name, task.id, attempt):
                    self._tell(events.TemporaryNeeded(parent.id, task.id))
                raise BlobUnavailable(f"the result of task {show_id(parent.id)} was lost with its worker")
        return None

    async def fetch(self, task_id: int) -> Result:
        """The result with its blobs at the manager, or the failure to compute it again."""
        while self._scheduler.is_temporary(task_id):
            if copy := await self._bring(task_id):
                return copy
            if self._scheduler.is_temporary(task_id) and not self._scheduler.temporary_result(task_id):
                self._tell(events.TemporaryNeeded(task_id))
                waiting = self._recomputing.setdefault(task_id, asyncio.get_running_loop().create_future())
                if (result := await asyncio.shield(waiting)) and result.outcome:
                    return result
        raise BadInput(f"the temporary result of task {show_id(task_id)} is no longer kept")

    def _wake(self, task_id: int, result: Result | None) -> None:
        if waiting := self._recomputing.pop(task_id, None):
            waiting.set_result(result)

    def _preserve(self, spec: Spec, task: Task, result: Result | None) -> None:
        spec, task, self._preserved[task.id] = self._lineage.preserve(spec, task)
        self._tell(events.TemporaryPreserved(spec, task, result))

    def _copy_of(self, task_id: int) -> Result | None:
        result = self._scheduler.temporary_result(task_id)
        return result if all(part.key for part in _parts(result)) else None

    async def _bring(self, task_id: int) -> Result | None:
        """None if it is lost. Raises OSError if the manager cannot store it."""
        pinned = self._pinned.get(task_id)
        async with pinned.fetching if pinned else contextlib.nullcontext():
            if (result := self._scheduler.temporary_result(task_id)) and not self._copy_of(task_id):
                if pinned := self._pinned.get(task_id):
                    await self._copy(pinned.link, result)
                else:
                    self._tell(events.TemporaryLost(task_id, result.attempt))
        return self._copy_of(task_id)

    async def _copy(self, link: NativeLink, result: Result) -> None:
        assert result.detail
        parts = [
            self._store.new_result(result.id, p) if isinstance(p, Blob) else p for p in result.detail.parts
        ]
        copy = replace(result, detail=replace(result.detail, parts=parts))
        try:
            for part in _parts(copy):
                await link.fetch(result.id, part, Sealed(self._store.path(part)), 0o600)
        except BaseException as error:
            self._delete(copy)
            if not isinstance(error, BlobUnavailable | Unreachable):
                raise
            self._tell(events.TemporaryLost(result.id, result.attempt))
        else:
            self._tell(events.TemporaryCopied(copy))

    def _unpin(self, task_id: int) -> None:
        if pinned := self._pinned.pop(task_id, None):
            link, parts = pinned.link, _parts(pinned.result)
            link.pinned_bytes -= sum(part.size for part in parts)
            if not self._scheduler.holds(link.name, task_id, pinned.result.attempt):
                # Or the worker would hold them until the journal is next synced.
                link.send(Ack([task_id], [pinned.result.attempt]))
            link.send(Unpin([part.digest for part in parts]))

    def _delete(self, result: Result) -> None:
        if paths := [self._store.path(part) for part in _parts(result) if part.key]:
            threads.shared.run(publish.clear, paths)
