"""A journal folded into columns: one row for each task, and one for each attempt that has ended.

A million tasks as objects would take a gigabyte, and seconds to go through.
"""

import math
import time
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from workyard.journal.directory import RunDirectory
from workyard.journal.ids import IdTable
from workyard.model.failure_kinds import GroupKey, group_key
from workyard.model.records import (
    Began,
    Finished,
    Record,
    Retried,
    Reused,
    Started,
    Submitted,
    WorkerJoined,
    WorkerLeft,
)
from workyard.model.resources import Allocation
from workyard.model.result import Outcome, Result
from workyard.model.task import Spec, Task
from workyard.observe.index.places import RecordPlaces
from workyard.observe.task_history import ENDINGS, show_task

NO_ATTEMPT = -1


class RowState(IntEnum):
    PENDING = 0
    """Waiting or running if the run is live, which only its manager can tell apart."""
    UNFINISHED = 1
    """Left by an earlier program, and not taken up since."""
    SUCCEEDED = 2
    FAILED = 3
    NOT_RUN = 4
    """Its category was halted, or a task that it needs failed."""
    CANCELLED = 5
    REPLACED = 6
    """A resume ran it again as another task."""


@dataclass(eq=False)
class WorkerRecord:
    name: str
    host: str
    cores: float = 1
    connections: list[list[float]] = field(default_factory=list)
    """When each began and ended. One that lasts ends at infinity."""

    def leave(self, at: float) -> None:
        if self.connections:
            self.connections[-1][1] = min(self.connections[-1][1], at)


@dataclass(eq=False, slots=True)
class Placement:
    """What many attempts share."""

    worker: WorkerRecord
    allocation: Allocation


@dataclass(eq=False)
class FailureKind:
    category: str
    cause: str
    summary: str
    """The first one's."""
    rows: "array[int]" = field(default_factory=lambda: array("I"))
    """The task of each such attempt."""


class Attempts:
    """In the order in which they ended."""

    def __init__(self) -> None:
        self.rows = array("I")
        self.placements: list[Placement] = []
        self.ended_at = array("d")
        self.run_s = array("f")
        self.memory_mb = array("f")
        """Zero if it was not measured."""
        self.outcomes = bytearray()

    def add(self, row: int, placement: Placement, at: float, result: Result) -> int:
        detail = result.detail
        self.rows.append(row)
        self.placements.append(placement)
        self.ended_at.append(at)
        self.run_s.append(result.run_s)
        self.memory_mb.append(detail.usage.memory_mb if detail and detail.usage else 0)
        self.outcomes.append(detail.outcome if detail else 0)
        return len(self.rows) - 1


class TaskIndex:
    """Rows are in the order of submission."""

    def __init__(self, directory: RunDirectory | None) -> None:
        self.directory = directory
        self.ids = array("q")
        self.specs: list[Spec] = []
        self.commands: list[str] = []
        self.searched: list[str] = []
        """All that a search looks at, in lower case."""
        self.states = bytearray()
        self.attempt_counts = array("I")
        self.last_attempts = array("i")
        self.whys: dict[int, str] = {}
        """By row, its latest failure."""
        self.row_of = IdTable()
        self.attempts = Attempts()
        self.workers: dict[str, WorkerRecord] = {}
        self.rows_by_host: defaultdict[str, array[int]] = defaultdict(lambda: array("I"))
        self.failures: defaultdict[str, dict[GroupKey, FailureKind]] = defaultdict(dict)
        """By category, grouped as the manager groups them."""
        self.specs_by_id: dict[int, Spec] = {}
        self.first_submitted_at = math.inf
        self.last_at = 0.0
        self.share_read = 0.0 if directory else 1.0
        self._reader = directory.reader() if directory else None
        self._places = RecordPlaces(directory) if directory else None
        self._placements: dict[tuple[str, Allocation], Placement] = {}
        self._joins: dict[str, WorkerJoined] = {}
        self.sent: dict[int, Placement] = {}
        """By task id, the attempts that have not ended."""
        self._latest_rows = IdTable()
        """By the id under which the work was first submitted."""

    def is_of(self, directory: RunDirectory | None) -> bool:
        """False once a new manager has written the journal afresh."""
        paths = [each and each.path for each in (directory, self.directory)]
        return paths[0] == paths[1] and not (self._reader and self._reader.replaced())

    def catch_up(self, most_s: float) -> None:
        """Read on for about this long."""
        if not (reader := self._reader):
            return
        deadline, offset = time.monotonic() + most_s, reader.offset
        for record in reader.read():
            self._add(record, offset)
            offset = reader.offset
            if time.monotonic() > deadline:
                self.share_read = min(offset / reader.path.stat().st_size, 0.999)
                return
        self.share_read = 1.0

    def records(self, ids: Collection[int]) -> Iterator[Record]:
        """What `task_histories` needs to know of these tasks."""
        assert self._places
        yield Submitted(0, list(self.specs_by_id.values()), [])
        yield from self._joins.values()
        yield from self._places.records(ids)

    def is_unfinished(self, task_id: int) -> bool:
        row = self.row_of.get(task_id, None)
        return row is not None and self.states[row] <= RowState.UNFINISHED

    def host_of(self, worker: str) -> str:
        return self.workers[worker].host if worker in self.workers else worker

    def add_task(self, task_id: int, spec: Spec, command: str, names: str = "") -> None:
        if (row := self.row_of.get(task_id, None)) is not None:
            self.states[row] = RowState.PENDING  # Its program has come back to a new manager.
            return
        searched = f"{command}\n{names}".lower() if names else command.lower()
        self.row_of[task_id] = len(self.ids)
        self.ids.append(task_id)
        self.specs.append(spec)
        self.commands.append(command)
        self.searched.append(command if searched == command else searched)
        self.states.append(0)
        self.attempt_counts.append(0)
        self.last_attempts.append(NO_ATTEMPT)

    def _add(self, record: Record, offset: int) -> None:
        assert self._places
        if isinstance(record, Started):
            self._places.note(offset, record.ids)
            self._started(record)
        elif isinstance(record, Finished | Retried):
            self._places.note(offset, [result.id for result in record.results])
            self._ended(record.results, record.at, isinstance(record, Finished))
        elif isinstance(record, Submitted):
            self._places.note(offset, [*(task.id for task in record.tasks), *record.replaces.values()])
            self._submitted(record)
        elif isinstance(record, Reused):
            self._places.note(offset, record.earlier)
        elif isinstance(record, WorkerJoined):
            self._joined(record)
        elif isinstance(record, WorkerLeft) and record.worker in self.workers:
            self.workers[record.worker].leave(record.at)
        elif isinstance(record, Began):
            self._began(record)
        self.last_at = record.at

    def _joined(self, record: WorkerJoined) -> None:
        offer = record.offer
        self._joins[offer.worker] = record
        worker = self.workers.setdefault(offer.worker, WorkerRecord(offer.worker, offer.host))
        worker.leave(record.at)
        worker.cores = offer.resources.cores
        worker.connections.append([record.at, math.inf])

    def _began(self, record: Began) -> None:
        for worker in self.workers.values():
            worker.leave(self.last_at)
        if record.run.lifetime == "program":
            self.states = self.states.replace(bytes([RowState.PENDING]), bytes([RowState.UNFINISHED]))

    def _submitted(self, record: Submitted) -> None:
        self.first_submitted_at = min(self.first_submitted_at, record.at)
        self.specs_by_id.update((spec.id, spec) for spec in record.specs)
        for task in record.tasks:
            if spec := self.specs_by_id.get(task.spec):
                self.add_task(task.id, spec, show_task(spec, task), _names(task) if task.extra else "")
        for new, first in record.replaces.items():
            old, row = self._latest_rows.get(first, self.row_of.get(first, None)), self.row_of.get(new, None)
            if row is not None and row != old:
                self._latest_rows[first] = row
                if old is not None:
                    self.states[old] = RowState.REPLACED

    def _started(self, record: Started) -> None:
        key = record.worker, record.allocation
        if not (placement := self._placements.get(key)):
            worker = self.workers.setdefault(record.worker, WorkerRecord(record.worker, record.worker))
            placement = self._placements[key] = Placement(worker, record.allocation)
        for task_id in record.ids:
            self.sent[task_id] = placement

    def _ended(self, results: list[Result], at: float, is_final: bool) -> None:
        for result in results:
            row, placement = self.row_of.get(result.id, None), self.sent.pop(result.id, None)
            outcome = result.detail.outcome if result.detail else _SUCCESS
            if row is None or (outcome and outcome is Outcome.RETURNED):
                continue
            if placement:
                self.last_attempts[row] = self.attempts.add(row, placement, at, result)
                self.attempt_counts[row] += 1
                self.rows_by_host[placement.worker.host].append(row)
            if outcome and outcome is not Outcome.CANCELLED:
                self._failed(row, result)
            if is_final:
                self.states[row] = _ENDINGS.get(outcome, _FAILED)

    def _failed(self, row: int, result: Result) -> None:
        assert result.detail
        category, cause, summary = (
            self.specs[row].category,
            result.outcome.name.lower(),
            result.detail.summary,
        )
        kinds = self.failures[category]
        key = group_key(kinds, cause, summary)
        if key not in kinds:
            kinds[key] = FailureKind(category, cause, summary)
        kinds[key].rows.append(row)
        if self.whys.get(row) != summary:
            self.whys[row] = summary
            self.searched[row] += "\n" + summary.lower()


# Looking up a member of an enum takes as long as the rest of a row.
_SUCCESS, _FAILED = Outcome.SUCCESS, RowState.FAILED
_ENDINGS = {outcome: RowState[state.upper()] for outcome, state in ENDINGS.items()}


def _names(task: Task) -> str:
    """What else a user may know a task by."""
    assert task.extra
    files = [file.path or file.name for file in (*(task.extra.inputs or ()), *(task.extra.outputs or ()))]
    return "\n".join(
        filter(None, [task.extra.key, task.extra.label, b"\n".join(files).decode(errors="replace")])
    )
