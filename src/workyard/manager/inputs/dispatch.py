"""Send assignments to workers, and tell workers where to get the blobs that their tasks name.

A task with files is first *staged*: its inputs are read, and its outputs' old states noted, on a thread.
"""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from workyard.blobs import publish
from workyard.blobs.bulk_messages import SHARED_FROM_BYTES, GetBlob, Lead, Sealed
from workyard.blobs.digests import DigestCache, PackedInput, look, mark_of
from workyard.blobs.store import checksum_of
from workyard.blobs.writer import BlobUnavailable
from workyard.journal.checksums import Damaged, check_unless_fresh
from workyard.journal.task_table import TaskEntry
from workyard.manager.files.local_disk import LocalDisk
from workyard.manager.files.preserve.products import clear_outputs
from workyard.manager.files.preserve.unlisted import directories_for
from workyard.manager.files.tracking.journaling import TrackerJournal
from workyard.manager.files.tracking.named import stamps_at_start
from workyard.manager.inputs import chains
from workyard.manager.inputs.checkpoints import Checkpoints
from workyard.manager.inputs.choose_peer import PeerChooser
from workyard.manager.inputs.temporaries import Temporaries
from workyard.manager.inputs.watched_output import copy_back
from workyard.manager.peers.link import NativeLink, WorkerLink
from workyard.manager.peers.links import Links
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.data import HASH_LIMIT, LINK_LIMIT, Blob, Data, Stamp
from workyard.model.records import Started
from workyard.model.result import Outcome, Result, blobs_of, failure
from workyard.model.task import Batch, Extra, Input, Spec, Task, leader_of
from workyard.model.units import show_path
from workyard.scheduler import Scheduler, events
from workyard.scheduler.actions import Assignment
from workyard.system.threads import Threads
from workyard.wire.messages import Run

_SPECS_KEPT = 1024
_PLAIN_BATCH = 1000
_FILED_BATCH = 32


@dataclass
class Staged:
    """An attempt of a task that has files."""

    task: Task
    """A copy, with its inputs' entries filled in."""
    packed_inputs: list[PackedInput] = field(default_factory=list)
    inputs: list[Stamp] = field(default_factory=list)
    """The states of its inputs, and then of the files that its command or arguments name."""
    before: list[Stamp] = field(default_factory=list)
    """What was at each output's destination."""
    unsent: Result | None = None
    """How it ends, if it cannot be sent."""
    notices: list[str] = field(default_factory=list)
    why_start_over: str = ""
    """Why it cannot use its checkpoint."""
    has_ended: bool = False
    """Its outputs are being put in place."""
    misread: list[bytes] = field(default_factory=list)
    """The paths of the inputs whose links it may have taken for files."""

    def refuse(self, outcome: Outcome, message: str) -> None:
        self.unsent = failure(self.task.id, self.task.attempt, outcome, message)


def has_files(task: Task) -> bool:
    return bool((extra := task.extra) and (extra.inputs or extra.outputs or extra.watched))


def _say_changed(earlier: Staged, staged: Staged) -> list[str]:
    """A worker that is lost cannot say that its attempt wrote through a link."""
    large = [
        path for one in earlier.packed_inputs for blob, path in one.files.values() if blob.size > LINK_LIMIT
    ]
    return [
        f"the input {show_path(new.path)} has changed since its rule's last attempt began. Check it: "
        "a large input is a link to the original, and the rule may have written to that"
        for old, new in zip(earlier.inputs, staged.inputs, strict=False)
        if old.digest != new.digest and any(path.startswith(new.path) for path in large)
    ]


@dataclass(eq=False)
class Dispatcher:
    _loop: MainLoop
    _scheduler: Scheduler
    _log: RunLog
    _links: Links
    _disk: LocalDisk
    _tracking: TrackerJournal
    _temporaries: Temporaries
    _peer_chooser: PeerChooser
    _checkpoints: Checkpoints
    contents: DigestCache
    relocate: Callable[[bytes], bytes]
    """See `Upstream.cached_path`."""

    def __post_init__(self) -> None:
        self.staged: dict[int, Staged] = {}
        self._store = self._log.directory.store
        self._blobs: dict[int, dict[bytes, Blob]] = {}
        self._copied: dict[int, set[bytes]] = {}
        """By spec, the paths of the inputs that are no longer linked, so that few tasks run twice."""
        # Threads of its own, so that reading a large input holds up no transfer.
        self._threads = Threads(4)

    def dispatch(self, assignments: list[Assignment], now: float) -> None:
        for assignment in assignments:
            tasks = assignment.tasks
            if assignment.spec.checkpoint:
                copies = [Staged(replace(task, extra=task.extra or Extra())) for task in tasks]
                self._loop.spawn(self._stage_and_send(assignment, copies))
                continue
            if filed := [task for task in tasks if task.extra is not None and has_files(task)]:
                tasks = [task for task in tasks if not has_files(task)]
                for batch in chains.in_batches(filed, _FILED_BATCH):
                    copies = [Staged(replace(task)) for task in batch]
                    stage = functools.partial(self._stage_all, assignment, copies)
                    if self._disk.has_all_of(one.task for one in copies) and self._disk.attempt(stage):
                        self._send_staged(assignment, copies)
                    else:
                        self._loop.spawn(self._stage_and_send(assignment, copies))
            for start in range(0, len(tasks), _PLAIN_BATCH):
                self._start(assignment, tasks[start : start + _PLAIN_BATCH], [], now)

    def expect(self, task: Task, entry: TaskEntry) -> None:
        """An earlier manager dispatched this task, whose result may yet come."""
        if has_files(task):
            self.staged[task.id] = Staged(task, before=entry.before or [])
            self._tracking.tracker.expect(task, stamps_at_start(entry))

    def copy_next_time(self, link: WorkerLink, task_id: int, attempt: int, names: list[bytes]) -> None:
        """An attempt was handed back because the inputs with these names were links."""
        if not (self._scheduler.holds(link.name, task_id, attempt) and (staged := self.staged.get(task_id))):
            return
        inputs = (staged.task.extra and staged.task.extra.inputs) or ()
        staged.misread = [given.path for given in inputs if given.name in names]
        if staged.misread and staged.task.spec not in self._copied:
            self._log.notice(
                f"a rule runs again with a copy of {show_path(staged.misread[0])}, as it may have taken the "
                "link for the file. To run such rules only once, give --copy-inputs or --in-place"
            )
        self._copied.setdefault(staged.task.spec, set()).update(staged.misread)

    def forget_follower(self, returned: Result) -> None:
        """It has never run, so a file that appears in place of its output is not its own."""
        staged = self.staged.get(returned.id)
        if staged and leader_of(staged.task) and staged.task.attempt == returned.attempt:
            del self.staged[returned.id]

    def forget(self, results: list[Result]) -> None:
        self._tracking.on_finished(results)
        for table in (self.staged, self._blobs):
            if table:
                for result in results:
                    table.pop(result.id, None)

    async def source(self, link: NativeLink, want: GetBlob) -> bytes | Lead:
        """Where a worker gets a blob that one of its tasks uses: a path here, or another worker."""
        spec, task = self._task_on(link, want)
        if kept := await self._temporaries.locate(link, task, want):
            return kept
        blob, path = self._blob(spec, task, want.digest)
        sealed = self._store.covers(path) or bool(self.relocate(blob.digest))
        if not want.checked and blob.key and checksum_of(blob):
            try:
                await self._threads.run(check_unless_fresh, self._store, blob)
            except Damaged as error:
                raise BlobUnavailable(error.args[0]) from None
        hashed = functools.partial(self._threads.run, self.contents.digest, blob, path, sealed)
        if want.digest_only:
            return await hashed()
        if blob.size >= SHARED_FROM_BYTES and (peer := await self._peer_chooser.source(link, blob, want)):
            return Lead(peer, b"" if want.checked else await hashed())
        return Sealed(path) if sealed else path

    def finder(self, task_id: int) -> Callable[[Blob], bytes]:
        """Gives the path here of each blob of a task's inputs. That may block on the disk."""
        staged = self.staged.get(task_id)

        def find(blob: Blob) -> bytes:
            for packed in staged.packed_inputs if staged else ():
                packed.write(blob.digest)
            return found[1] if (found := self._outside_store(staged, blob.digest)) else self._store.path(blob)

        return find

    def _task_on(self, link: WorkerLink, want: GetBlob) -> tuple[Spec, Task]:
        scheduler = self._scheduler
        found = scheduler.find(want.task)
        if found is None or scheduler.worker_of(want.task) != link.name:
            raise BlobUnavailable("the task is no longer this worker's")
        return found

    def _outside_store(self, staged: Staged | None, digest: bytes) -> tuple[Blob, bytes] | None:
        if path := self.relocate(digest):
            return Blob(digest, os.stat(path).st_size), path
        inputs = staged.packed_inputs if staged else ()
        return next((packed.files[digest] for packed in inputs if digest in packed.files), None)

    def _blob(self, spec: Spec, task: Task, digest: bytes) -> tuple[Blob, bytes]:
        if found := self._outside_store(self.staged.get(task.id), digest):
            return found
        if digest not in self._blobs.get(task.id, ()):
            self._blobs[task.id] = self._blobs_for(spec, task)
        if not (blob := self._blobs[task.id].get(digest)) or not blob.key:
            raise BlobUnavailable("the manager has no such blob for the task")
        return blob, self._store.path(blob)

    def _blobs_for(self, spec: Spec, task: Task) -> dict[bytes, Blob]:
        data: list[Data | None] = [*spec.function, spec.modules, self._checkpoints.blob_of(task.id)]
        if extra := task.extra:
            data += extra.parts
            data += [entry.data for given in extra.inputs or () for entry in given.entries]
            data += [blob for parent in extra.parents if parent.result for blob in blobs_of(parent.result)]
        return {blob.digest: blob for blob in data if isinstance(blob, Blob)}

    def _start(self, assignment: Assignment, tasks: list[Task], staged: list[Staged], now: float) -> None:
        link = self._links.get(assignment.worker)
        if link is None:
            return
        if assignment.spec.retry_on_loss:
            self._send(link, assignment, tasks)  # The worker begins while the record is made.
        ids, attempts = [task.id for task in tasks], [task.attempt for task in tasks]
        started = Started(now, link.name, assignment.allocation, ids, attempts)
        if staged:
            self._tracking.journal()
            started.inputs = {one.task.id: one.inputs for one in staged if one.inputs}
            started.outputs = {one.task.id: one.before for one in staged if one.before}
        self._log.record(started)
        if not assignment.spec.retry_on_loss:
            # A task that must never start twice is sent only once the journal has its start.
            copies = [replace(task) for task in tasks]
            self._log.commit(functools.partial(self._send_if_current, link, assignment, copies))

    def _send_if_current(self, link: WorkerLink, assignment: Assignment, tasks: list[Task]) -> None:
        holds = self._scheduler.holds
        if current := [task for task in tasks if holds(link.name, task.id, task.attempt)]:
            self._send(link, assignment, current)

    def _send(self, link: WorkerLink, assignment: Assignment, tasks: list[Task]) -> None:
        spec = assignment.spec
        run = Run([Batch(spec.id, assignment.allocation, tasks)])
        slots_before = spec.first_slot and self._links.slots.before(link, assignment.allocation)
        if link.specs.get(spec.id) is not spec:
            if len(link.specs) >= _SPECS_KEPT:
                link.specs.clear()
                run.reset = True
            link.specs[spec.id] = spec
            if spec.first_slot:
                spec = replace(spec, first_slot=spec.first_slot + slots_before)
            run.specs = [replace(spec, checksums=True) if self._log.journal else spec]
        link.send(run)

    async def _stage_and_send(self, assignment: Assignment, batch: list[Staged]) -> None:
        await self._threads.run(self._stage_all, assignment, batch)
        self._send_staged(assignment, batch)
        self._log.commit()
        for packed in {packed for one in batch for packed in one.packed_inputs if packed.unwritten}:
            await self._threads.run(packed.write_rest)

    def _send_staged(self, assignment: Assignment, batch: list[Staged]) -> None:
        worker = assignment.worker
        for notice in (notice for one in batch for notice in one.notices):
            self._log.notice(notice)
        batch = [one for one in batch if self._scheduler.holds(worker, one.task.id, one.task.attempt)]
        if unsent := [one.unsent for one in batch if one.unsent]:
            self._loop.tell(events.AttemptsEnded(worker, unsent))
        if ready := [one for one in batch if not one.unsent]:
            for one in ready if assignment.spec.checkpoint else ():
                self._checkpoints.attach(one.task, one.inputs, one.why_start_over)
            self.staged.update((one.task.id, one) for one in ready)
            self._start(assignment, [one.task for one in ready], ready, self._loop.now())
        for one in ready:
            self._note_sent(worker, one)

    def _note_sent(self, worker: str, staged: Staged) -> None:
        task, attempt = staged.task, staged.task.attempt
        assert task.extra
        inline = [entry.data for given in task.extra.inputs or () for entry in given.entries]
        self._links.add_traffic(sum(len(data) for data in inline if isinstance(data, bytes)), 0)

        def is_running() -> bool:
            return self._scheduler.holds(worker, task.id, attempt) and not staged.has_ended

        for output in task.extra.outputs or ():
            if output.watch:
                self._loop.spawn(copy_back(self._links, task.id, output, is_running))

    def _stage_all(self, assignment: Assignment, batch: list[Staged]) -> None:
        spec, link = assignment.spec, self._links.get(assignment.worker)
        hash_limit = link.hash_limit if link and not self._log.journal else HASH_LIMIT
        may_plan = bool(link and link.takes_planned_packs and not self._log.journal)
        if spec.links_inputs and link and link.is_at_home(spec.origin):
            hash_limit = LINK_LIMIT
        for before, staged in zip([None, *batch], batch, strict=False):
            extra = staged.task.extra
            assert extra
            coming: set[bytes] | None = set()
            if before and chains.follows(staged.task, before.task):
                extra = staged.task.extra = replace(extra, follows=before.task.id)
                coming = None if before.unsent else chains.passed_on(spec, before.task, staged.task)
            if coming is None:
                staged.refuse(Outcome.RETURNED, "")
                continue
            try:
                inputs = [
                    self._stage(given, staged, hash_limit, may_plan, coming) for given in extra.inputs or ()
                ]
            except OSError as error:
                staged.refuse(Outcome.INPUT_MISSING, f"cannot read the input {publish.describe(error)}")
                continue
            if copied := self._copied.get(staged.task.spec):
                inputs = [replace(given, copied=True) if given.path in copied else given for given in inputs]
            if earlier := self.staged.get(staged.task.id) if spec.links_inputs else None:
                staged.notices += _say_changed(earlier, staged) if spec.links_writable else []
            if extra.watched and self._log.journal:
                staged.inputs += self._tracking.tracker.begin(spec, staged.task)
            if spec.checkpoint:
                staged.why_start_over = self._checkpoints.why_stale(staged.task, staged.inputs)
                if earlier and earlier.misread and self._checkpoints.blob_of(staged.task.id):
                    staged.why_start_over = f"it now has a copy of {show_path(earlier.misread[0])}"
            if inputs:
                staged.task.extra = replace(extra, inputs=inputs)
            outputs = extra.outputs or ()
            try:
                if spec.made_in:
                    again = staged.task.id in self.staged
                    staged.notices += clear_outputs(spec, outputs, self.contents, again=again)
            except OSError as error:
                staged.refuse(Outcome.INPUT_MISSING, f"cannot clear the old output {publish.describe(error)}")
                continue
            if spec.mirrors_origin and spec.made_in and (directories := directories_for(spec, outputs)):
                staged.task.extra = replace(
                    staged.task.extra or extra, directories=extra.directories + directories
                )
            if publish.counts_direct_writes(spec):
                staged.before = [Stamp(output.path, mark_of(output.path)) for output in outputs]

    def _stage(
        self, given: Input, staged: Staged, hash_limit: int, may_plan: bool, coming: set[bytes]
    ) -> Input:
        if not given.path:
            return given
        if given.path in coming:
            staged.inputs.append(Stamp(given.path, b""))  # See `run_state.RunState._complete_inputs`.
            return given
        seen = look(given.path) if given.staged else None
        packed = self.contents.packed(given.path, given.piece, seen, hash_limit, may_plan) if seen else None
        if self._log.journal:
            known, limit = (packed.digests, hash_limit) if packed else (None, HASH_LIMIT)
            staged.inputs.append(self.contents.stamp(given.path, given.shallow, seen, known, limit))
        elif not seen:
            os.stat(given.path)
        if not packed:
            return given
        staged.packed_inputs.append(packed)
        return replace(given, entries=packed.entries)
