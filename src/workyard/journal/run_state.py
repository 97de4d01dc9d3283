"""The state of every task, folded from a journal's records."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from workyard.journal.checkpoints import CheckpointTable
from workyard.journal.format import Reader
from workyard.journal.ids import IdTable
from workyard.journal.task_table import TaskEntry, TaskTable
from workyard.model.data import Blob, FileHistory, Reads, Stamp, Use
from workyard.model.records import (
    Began,
    Finished,
    Lingering,
    Observed,
    Record,
    Retried,
    Reused,
    SessionClosed,
    SessionOpened,
    SlotsGiven,
    Started,
    Submitted,
    WorkerJoined,
)
from workyard.model.result import Outcome, blobs_of
from workyard.model.status import RunInfo
from workyard.model.task import CHILD, SESSION_SHIFT, STOCK_OPTIONS, Parent, Spec

PUT_AWAY_EVERY = 20_000
_SMALL_JOURNAL_BYTES, _IN_MEMORY_IF_SMALL = 128 << 20, 150_000
"""Putting tasks away and reading them back adds a fifth to a resume, so a modest run is held whole."""


class RunState:
    """Finished tasks are kept in a file in `scratch`."""

    def __init__(self, scratch: Path | None = None) -> None:
        self.run: RunInfo | None = None
        self.sessions = 0
        self.children = 0
        """The highest number among the ids of children and of their specs."""
        self.last_at = 0.0
        """The time of the last record."""
        self.afresh: set[int] = set()
        self.closed: set[int] = set()
        self.directories: dict[int, str] = {}
        """By spec, where the journal lay when its tasks were submitted."""
        self.specs: dict[int, Spec] = {}
        self.entries = TaskTable(self.specs, scratch)
        self.superseded = 0
        self.reuses = 0
        self.reused = IdTable()
        """The earlier task that answered each, for the sessions that may yet come back."""
        self.local_workers: set[str] = set()
        self.lingering: list[Lingering] = []
        self.slots: dict[str, list[SlotsGiven]] = {}
        self.histories: dict[tuple[bytes, Use], FileHistory] = {}
        self.reads: dict[int, Reads] = {}
        self.checkpoints = CheckpointTable()
        self.retried_blobs: dict[int, list[Blob]] = {}
        """By task, what its earlier attempts printed."""
        self._latest = IdTable()
        """By the id of each entry's first task."""

    def apply_journal(self, reader: Reader, until: int | None = None) -> "RunState":
        is_small = not reader.path.exists() or reader.path.stat().st_size <= _SMALL_JOURNAL_BYTES
        return self.apply_all(reader.read(until), _IN_MEMORY_IF_SMALL if is_small else 0)

    def apply_all(self, records: Iterable[Record], in_memory: int = 0) -> "RunState":
        """Nothing is put away while there are at most `in_memory` tasks."""
        finished: list[int] = []
        for record in records:
            self.last_at = record.at
            if isinstance(record, Started):
                self.update(record)
            elif isinstance(record, Finished):
                self.update(record)
                finished += [result.id for result in record.results]
                if len(finished) >= PUT_AWAY_EVERY and len(self.entries) > in_memory:
                    self.entries.put_away(finished)
                    finished.clear()
            elif isinstance(record, Submitted):
                self._submitted(record)
            elif isinstance(record, Reused):
                self._count_session(next(iter(record.earlier)) >> SESSION_SHIFT)
                self.reuses += len(record.earlier)
                self.reused.update(record.earlier.items())
            elif isinstance(record, Began):
                self.run = record.run
            elif isinstance(record, SessionOpened):
                self._count_session(record.session)
                if record.afresh:
                    self.afresh.add(record.session)
            elif isinstance(record, SessionClosed):
                self._count_session(record.session)
                self.closed.add(record.session)
                self.reused.discard_session(record.session)
            elif isinstance(record, Lingering):
                if record.until > time.time() and record.worker not in self.local_workers:
                    self.lingering.append(record)
            elif isinstance(record, SlotsGiven):
                self.slots.setdefault(record.worker, []).append(record)
            elif isinstance(record, WorkerJoined) and record.offer.local:
                self.local_workers.add(record.offer.worker)
            else:
                self.update(record)
        return self

    def sessions_with_entries(self) -> set[int]:
        return self._latest.sessions()

    def in_order(self, session: int | None = None) -> Iterator[TaskEntry]:
        """The entries that began in one session or in any, as their first tasks were submitted."""
        return filter(None, (self.entries.get(latest) for _, latest in self._latest.items(session)))

    def has_temporaries(self) -> bool:
        return any(spec.temporary for spec in self.specs.values())

    def update(self, record: Record) -> None:
        """Take in what a record says about the tasks that are already here."""
        self.checkpoints.see(record)
        in_memory, find = self.entries.in_memory.get, self.entries.to_change
        if isinstance(record, Started):
            for task_id, attempt in zip(record.ids, record.attempts, strict=True):
                if entry := in_memory(task_id) or find(task_id):
                    entry.worker, entry.attempt = record.worker, attempt
                    entry.inputs, entry.before = record.inputs.get(task_id), record.outputs.get(task_id)
        elif isinstance(record, Observed):
            self.histories.update(((one.path, one.use), one) for one in record.histories)
            self.reads.update((one.token, one) for one in record.reads)
        elif isinstance(record, Retried):
            for result in record.results:
                if blobs := blobs_of(result):
                    self.retried_blobs.setdefault(result.id, []).extend(blobs)
                # A cancelled attempt ends after its task, which stays on record as cut short.
                if not (entry := find(result.id)) or entry.attempt != result.attempt or entry.result:
                    continue
                # So does one that a stopping manager interrupted, if it must not start twice.
                if entry.spec.retry_on_loss or result.outcome is not Outcome.CANCELLED:
                    entry.worker = ""
        elif isinstance(record, WorkerJoined):
            for task_id, attempt in record.kept.items():
                if (entry := find(task_id)) and entry.attempt == attempt:
                    entry.worker = record.offer.worker
        elif isinstance(record, Finished):
            for result in record.results:
                if entry := in_memory(result.id) or find(result.id):
                    if result.attempt > entry.attempt and entry.task.extra and not result.outcome:
                        # The record of its start is damaged, so nothing says what its files were like.
                        entry.worker, entry.attempt = "", result.attempt
                        continue
                    entry.files, entry.result = record.files.get(result.id), result
                    if entry.inputs and entry.task.extra and entry.task.extra.starts_early:
                        self._complete_inputs(entry.inputs, entry.task.extra.parents)

    def _complete_inputs(self, inputs: list[Stamp], parents: list[Parent]) -> None:
        """A task in a chain is sent before its parent's outputs exist. It read them as they were left."""
        for place, stamp in enumerate(inputs):
            for parent in () if stamp.mark else parents:
                for made in ((entry := self.entries.get(parent.id)) and entry.files) or ():
                    if made.path == stamp.path:
                        inputs[place] = made

    def _count_session(self, number: int) -> None:
        """Any record shows that a number is taken, since the one that opened the session may be damaged."""
        self.sessions = max(self.sessions, number + 1)

    def _submitted(self, record: Submitted) -> None:
        for spec in record.specs:
            if spec.flagged:
                spec = replace(spec, flagged=False, **STOCK_OPTIONS)
            # Its tasks share one copy, since a resume gives that one its environment back.
            if self.specs.get(spec.id) != spec:
                self.specs[spec.id] = spec
            if self.run:
                self.directories.setdefault(spec.id, self.run.directory)
        if record.tasks:
            self._count_session(record.tasks[0].id >> SESSION_SHIFT)
            if (last := record.tasks[-1]).id & CHILD:
                self.children = max(self.children, last.id % CHILD, last.spec % CHILD)
        for task in record.tasks:
            if task.spec not in self.specs:
                continue  # It was in a damaged record.
            first = record.replaces.get(task.id, task.id)
            if first != task.id:
                self.superseded += 1
                self.entries.discard(earlier := self._latest.get(first, first))
                self.checkpoints.pop(earlier, None)
            self._latest[first] = task.id
            self.entries.add(TaskEntry(first, self.specs[task.spec], task))
