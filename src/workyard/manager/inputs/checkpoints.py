"""Keep each task's latest checkpoint, and give it to the task's next attempt.

A checkpoint is one file in the run's store. A new one is fetched, synced and journaled before its task is
answered or the old one is deleted, so a crash at any moment leaves one of the two whole.
"""

import asyncio
import os
from collections.abc import Callable
from weakref import WeakValueDictionary

from msgspec.structs import replace

from workyard.blobs.bulk_messages import Sealed
from workyard.journal.checkpoints import CheckpointTable
from workyard.journal.checksums import first_damaged
from workyard.journal.run_state import RunState
from workyard.manager.files.tracking.tracker import Tracker
from workyard.manager.peers.link import WorkerLink
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.data import Blob, Stamp, Use
from workyard.model.errors import WorkyardError
from workyard.model.records import Checkpointed, Finished, Record
from workyard.model.reports import describe
from workyard.model.result import Outcome
from workyard.model.task import CHILD, Extra, Task, show_id
from workyard.model.units import show_path
from workyard.scheduler import events
from workyard.system import marks, threads
from workyard.wire.messages import FromTask
from workyard.wire.task_requests import SaveCheckpoint

_ONLY_READ = (Use.READ, Use.PROGRAM)


class Checkpoints:
    """`is_wanted` says whether a request's attempt may still save."""

    def __init__(
        self,
        loop: MainLoop,
        log: RunLog,
        earlier: RunState,
        tracker: Tracker,
        is_wanted: Callable[[WorkerLink, FromTask], bool],
    ) -> None:
        self._loop, self._log, self._store, self._is_wanted = loop, log, log.directory.store, is_wanted
        self._tracker = tracker
        self._latest = CheckpointTable(earlier.checkpoints)
        self._inputs = {
            key: entry.inputs or []
            for key, entry in earlier.entries.in_memory.items()
            if entry.spec.checkpoint and entry.worker and not entry.result
        }
        """How each task's latest attempt found its files."""
        self._turns = WeakValueDictionary[int, asyncio.Lock]()
        log.listeners.append(self._see)

    def blob_of(self, task_id: int) -> Blob | None:
        return saved.blob if (saved := self._latest.get(task_id)) else None

    def hand_on(self, earlier_id: int, task_id: int) -> None:
        if saved := self._latest.get(earlier_id):
            self._log.record(replace(saved, at=self._loop.now(), id=task_id, taken_from=earlier_id))

    def why_stale(self, task: Task, inputs: list[Stamp]) -> str:
        """Why an attempt that finds its files so cannot use the checkpoint. This blocks on the disk."""
        if not (saved := self._latest.get(task.id)) or not saved.blob:
            return ""
        declared = sum(bool(given.path) for given in (task.extra and task.extra.inputs) or ())
        for then, now in zip(saved.inputs[:declared], inputs, strict=False):
            if then.digest != now.digest:
                return f"{show_path(now.path)} has changed"
        # The task itself may write to any other file that it names.
        code = {it.path: it.mark for it in saved.inputs[declared:] if it.use in _ONLY_READ}
        for now in inputs[declared:]:
            if now.path in code and not marks.same(code[now.path], now.mark):
                return f"{show_path(now.path)} has changed"
        path = first_damaged(self._store, [saved.blob])
        return f"{show_path(path)} is damaged or gone" if path else ""

    def attach(self, task: Task, inputs: list[Stamp], why_stale: str) -> None:
        """`task` is the copy that is about to be sent. In a relay, it has its checkpoint already."""
        if why_stale:
            drop(self._log, self._loop.now(), task.id, why_stale)
        self._inputs[task.id] = inputs
        if blob := self.blob_of(task.id):
            task.extra = replace(task.extra or Extra(), checkpoint=blob)

    async def save(self, link: WorkerLink, message: FromTask) -> None:
        request, task_id = message.request, message.id
        assert isinstance(request, SaveCheckpoint)
        async with self._turns.setdefault(task_id, asyncio.Lock()):
            before = self._latest.get(task_id)
            if task_id not in self._inputs or not (before or request.content):
                return
            if not (before and before.blob and before.blob.digest == request.blob.digest):
                inputs = await threads.shared.run(self._less_own_files, self._inputs[task_id], before)
                stored = await self._fetch(link, message, request.blob)
                self._log.record(Checkpointed(self._loop.now(), task_id, stored, request.content, inputs))
                if not before or before.content != request.content:
                    self._loop.tell(events.CheckpointAdvanced(task_id, message.attempt))
            if self._log.journal and not await self._log.journal.sync():
                raise WorkyardError("the manager cannot write its journal")

    def _less_own_files(self, inputs: list[Stamp], before: Checkpointed | None) -> list[Stamp]:
        """A named file that has appeared or changed while the task ran, such as its log, is not its input."""
        own = {stamp.path for stamp in before.inputs if not stamp.mark} if before else set()

        def is_own(stamp: Stamp) -> bool:
            may_be = stamp.at and stamp.use not in (*_ONLY_READ, Use.VARIABLE)
            return bool(may_be) and (stamp.path in own or not self._tracker.is_unchanged(stamp))

        return [replace(stamp, mark=b"") if is_own(stamp) else stamp for stamp in inputs]

    async def _fetch(self, link: WorkerLink, message: FromTask, blob: Blob) -> Blob:
        path = self._store.path(stored := self._store.new_result(message.id, blob))
        try:
            await link.fetch(message.id, blob, Sealed(path), 0o600)
            if self._log.journal:
                await threads.shared.run(_sync, path)
            if not (self._is_wanted(link, message) and message.id in self._inputs):
                raise WorkyardError("this attempt of the task is no longer wanted")
        except (OSError, WorkyardError) as error:
            await threads.shared.run(self._store.delete, stored.key)
            if isinstance(error, WorkyardError):
                raise
            self._log.notice_once(why := f"cannot store a checkpoint: {describe(error)}", topic="checkpoints")
            raise WorkyardError(f"the manager {why}") from None
        return stored

    def _see(self, record: Record) -> None:
        unwanted = self._latest.see(record)
        if self._inputs and type(record) is Finished:
            for result in record.results:
                # A cancelled task may yet save, for a resume or for its parent's next attempt.
                if result.outcome is Outcome.CANCELLED and (self._log.journal or result.id & CHILD):
                    continue
                self._inputs.pop(result.id, None)
                if not self._log.journal and result.id in self._latest:
                    unwanted.append(self._latest.pop(result.id))
        if unwanted:
            self._loop.spawn(self._delete([saved.blob.key for saved in unwanted if saved.blob]))

    async def _delete(self, keys: list[bytes]) -> None:
        """Once the journal on disk no longer names them."""
        if not self._log.journal or await self._log.journal.sync():
            await threads.shared.finish(lambda: list(map(self._store.delete, keys)))


def drop(log: RunLog, now: float, task_id: int, reason: str) -> None:
    log.record(Checkpointed(now, task_id))
    log.notice_once(f"task {show_id(task_id)} starts over without its checkpoint: {reason}", topic=reason)


def _sync(path: bytes) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())
