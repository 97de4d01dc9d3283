"""Waiting tasks in the order in which they should start: by priority, and then by id.

Nearly all tasks arrive in that order, so they go in a deque, and only the rest go in a heap. A task that
leaves out of turn, as when it is cancelled, stays behind as a stale entry. That is skipped when it is
reached, and all are swept out once they are the majority.
"""

import heapq
import itertools
from collections import deque
from typing import Generic, Protocol, TypeVar

from workyard.model.status import TaskCounts
from workyard.model.task import Task
from workyard.scheduler.state.task_states import READY, WAITING, check_move

Rank = tuple[float, float]
"""Minus the priority, and the id. The least goes first."""


class _Ranked(Protocol):
    task: Task
    priority: float
    state: str

    @property
    def queue(self) -> object: ...


Record = TypeVar("Record", bound=_Ranked)


class Ordering(Generic[Record]):
    __slots__ = ("_counts", "_fifo", "_heap", "_serials", "waiting")

    def __init__(self, counts: TaskCounts) -> None:
        """It keeps `counts.waiting` in step."""
        self.waiting = 0
        self._counts = counts
        self._fifo: deque[Record] = deque()
        self._heap: list[tuple[float, int, int, Record]] = []
        self._serials = itertools.count()

    def extend(self, records: list[Record]) -> None:
        check_move(records[0].task.id, records[0].state, WAITING)
        fifo = self._fifo
        last = fifo[-1] if fifo else None
        for record in records:
            record.state = WAITING
            if (
                last is None
                or (record.priority == last.priority and record.task.id > last.task.id)
                or record.priority < last.priority
            ):
                fifo.append(record)
                last = record
            else:
                heapq.heappush(self._heap, (-record.priority, record.task.id, next(self._serials), record))
        self.waiting += len(records)
        self._counts.waiting += len(records)

    def head(self) -> Record:
        fifo, heap = self._fifo, self._heap
        while fifo and not (fifo[0].state is WAITING and fifo[0].queue is self):
            fifo.popleft()
        while heap and not self._has(heap[0][3]):
            heapq.heappop(heap)
        if heap and (not fifo or heap[0] < (-fifo[0].priority, fifo[0].task.id)):
            return heap[0][3]
        return fifo[0]

    def take(self, most: int, before: Rank | None = None) -> list[Record]:
        """The first task, and those after it that rank ahead of `before`. The caller sends them all."""
        fifo = self._fifo
        if most > self.waiting:
            most = self.waiting
        is_plain = len(fifo) == self.waiting and not self._heap
        if is_plain and (before is None or (-fifo[most - 1].priority, fifo[most - 1].task.id) < before):
            pop = fifo.popleft
            self.waiting -= most
            self._counts.waiting -= most
            return [pop()] if most == 1 else [pop() for _ in range(most)]
        taken: list[Record] = []
        for _ in range(most):
            record = self.head()
            if taken and before is not None and (-record.priority, record.task.id) > before:
                break
            record.state = READY
            taken.append(record)
        self._count_gone(len(taken))
        return taken

    def at(self, place: float) -> Record:
        """The task that lies this far through the queue, from 0 to 1."""
        fifo, heap = self._fifo, self._heap
        total = len(fifo) + len(heap)
        indexes = (step % total for step in itertools.count(int(place * total)))
        entries = (heap[index][3] if index < len(heap) else fifo[index - len(heap)] for index in indexes)
        return next(filter(self._has, entries))

    def remove(self, record: Record) -> None:
        check_move(record.task.id, record.state, READY)
        record.state = READY
        self._count_gone(1)

    def records(self) -> list[Record]:
        entries = [*self._fifo, *(item[3] for item in self._heap)]
        return list({record.task.id: record for record in entries if self._has(record)}.values())

    def _has(self, record: Record) -> bool:
        return record.state is WAITING and record.queue is self

    def _count_gone(self, number: int) -> None:
        self.waiting -= number
        self._counts.waiting -= number
        if len(self._fifo) + len(self._heap) > 2 * self.waiting:
            self._fifo = deque(filter(self._has, self._fifo))
            self._heap = [item for item in self._heap if self._has(item[3])]
            heapq.heapify(self._heap)
