"""The state of every task, folded from a journal's records."""

import os
from collections.abc import Iterable

from msgspec import Struct

from workyard.model.data import Blob, Data, Stamp
from workyard.model.records import (
    Began,
    Finished,
    Record,
    Retried,
    Reused,
    SessionClosed,
    SessionOpened,
    Started,
    Submitted,
    WorkerJoined,
)
from workyard.model.result import Result
from workyard.model.status import RunInfo
from workyard.model.task import Spec, Task


class Line(Struct, gc=False):
    """The latest task of a line, in which each reran the one before."""

    first: int
    spec: Spec
    task: Task
    worker: str = ""
    """Where its last attempt ran, unless that attempt is known to have come to nothing."""
    attempt: int = 0
    inputs: list[Stamp] | None = None
    before: list[Stamp] | None = None
    result: Result | None = None
    files: list[Stamp] | None = None


class Ledger:
    """`blobs` is the directory of the results' blobs, which may have moved since they were journaled."""

    def __init__(self, blobs: bytes = b"") -> None:
        self.run: RunInfo | None = None
        self.sessions = 0
        self.afresh: set[int] = set()
        self.closed: set[int] = set()
        self.directories: dict[int, str] = {}
        """By spec, where the journal lay when its tasks were submitted."""
        self.lines: dict[int, Line] = {}
        """By the id of each line's latest task."""
        self.superseded = 0
        self.reused: dict[int, int] = {}
        self.local_workers: set[str] = set()
        self._blobs = blobs
        self._specs: dict[int, Spec] = {}
        self._latest: dict[int, int] = {}

    def apply_all(self, records: Iterable[Record]) -> "Ledger":
        for record in records:
            if isinstance(record, Submitted):
                self._submitted(record)
            elif isinstance(record, Reused):
                self.reused.update(record.earlier)
            elif isinstance(record, Began):
                self.run = record.run
            elif isinstance(record, SessionOpened):
                self.sessions = max(self.sessions, record.session + 1)
                if record.afresh:
                    self.afresh.add(record.session)
            elif isinstance(record, SessionClosed):
                self.closed.add(record.session)
            elif isinstance(record, WorkerJoined) and record.offer.local:
                self.local_workers.add(record.offer.worker)
            else:
                self.update(record)
        return self

    def update(self, record: Record) -> None:
        """Take in what a record says about the tasks that are already here."""
        find = self.lines.get
        if isinstance(record, Started):
            for task_id, attempt in zip(record.ids, record.attempts, strict=True):
                if line := find(task_id):
                    line.worker, line.attempt = record.worker, attempt
                    line.inputs, line.before = record.inputs.get(task_id), record.outputs.get(task_id)
        elif isinstance(record, Retried):
            for result in record.results:
                if (line := find(result.id)) and line.attempt == result.attempt:
                    line.worker = ""
        elif isinstance(record, Finished):
            for result in record.results:
                if line := find(result.id):
                    line.files, line.result = record.files.get(result.id), result
                    if (detail := result.detail) and self._blobs:
                        detail.stdout, detail.stderr = self._moved(detail.stdout), self._moved(detail.stderr)
                        detail.parts = [self._moved(part) for part in detail.parts]

    def _submitted(self, record: Submitted) -> None:
        for spec in record.specs:
            self._specs[spec.id] = spec
            self.directories[spec.id] = self.run.directory if self.run else ""
        for task in record.tasks:
            first = record.replaces.get(task.id, task.id)
            if first != task.id:
                self.superseded += 1
                self.lines.pop(self._latest.get(first, first), None)
                self._latest[first] = task.id
            self.lines[task.id] = Line(first, self._specs[task.spec], task)

    def _moved(self, data: Data) -> Data:
        if isinstance(data, bytes) or not data.path:
            return data
        return Blob(data.digest, data.size, os.path.join(self._blobs, os.path.basename(data.path)))


def blobs_of(result: Result) -> list[Blob]:
    """The blobs of a result's value and printed output."""
    if (detail := result.detail) is None:
        return []
    return [data for data in (detail.stdout, detail.stderr, *detail.parts) if type(data) is Blob]
