"""The waiting tasks of one category that ask for the same thing, by priority and then by id."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from typing import TYPE_CHECKING

from workyard.scheduler.job import LOOSE, WAITING, Job
from workyard.scheduler.needs import Ask

if TYPE_CHECKING:
    from workyard.scheduler.backlog import Shape
    from workyard.scheduler.category import Category

Rank = tuple[float, int]
"""Minus the priority, and the id. The least goes first."""


class Lane:
    """Tasks that arrive in order go in a deque, and the rest in a heap.

    A task that leaves out of turn stays behind as a stale entry, which is skipped when it is reached.
    """

    __slots__ = (
        "_fifo",
        "_heap",
        "ask",
        "category",
        "entry",
        "honest_failures",
        "latest_success",
        "on_workers",
        "shape",
        "successes",
        "waiting",
    )

    def __init__(self, category: Category, ask: Ask, shape: Shape) -> None:
        self.category = category
        self.ask = ask
        self.shape = shape
        self.waiting = 0
        self.on_workers = 0
        self.successes = self.honest_failures = 0
        self.latest_success = -1
        """These three are as in `Category`."""
        self.entry: tuple[Rank, int, Lane] | None = None
        """Its place in its shape's heap."""
        self._fifo: deque[Job] = deque()
        self._heap: list[tuple[float, int, Job]] = []

    @property
    def is_paused(self) -> bool:
        category = self.category
        return category.paused or (category.state != "open" and not self.ask.is_probe)

    def extend(self, jobs: list[Job]) -> None:
        fifo = self._fifo
        last = fifo[-1] if fifo else None
        for job in jobs:
            job.state = WAITING
            if (
                last is None
                or (job.priority == last.priority and job.task.id > last.task.id)
                or job.priority < last.priority
            ):
                fifo.append(job)
                last = job
            else:
                heapq.heappush(self._heap, (-job.priority, job.task.id, job))
        self.waiting += len(jobs)
        self.category.counts.waiting += len(jobs)

    def head(self) -> Job:
        fifo, heap = self._fifo, self._heap
        while fifo and not (fifo[0].state is WAITING and fifo[0].lane is self):
            fifo.popleft()
        while heap and not (heap[0][2].state is WAITING and heap[0][2].lane is self):
            heapq.heappop(heap)
        if heap and (not fifo or heap[0] < (-fifo[0].priority, fifo[0].task.id)):
            return heap[0][2]
        return fifo[0]

    def take(self, most: int, before: Rank | None = None) -> list[Job]:
        """The first tasks, as long as they rank ahead of `before`."""
        fifo = self._fifo
        if most > self.waiting:
            most = self.waiting
        orderly = len(fifo) == self.waiting and not self._heap
        if orderly and (before is None or (-fifo[most - 1].priority, fifo[most - 1].task.id) < before):
            pop = fifo.popleft
            taken = [pop()] if most == 1 else [pop() for _ in range(most)]
            self.waiting -= most
            self.category.counts.waiting -= most
            return taken
        taken = []
        for _ in range(most):
            job = self.head()
            if taken and before is not None and (-job.priority, job.task.id) > before:
                break
            job.state = LOOSE
            taken.append(job)
        self._left(len(taken))
        return taken

    def at(self, place: float) -> Job:
        """The task that lies this far through the lane, from 0 to 1."""
        fifo, heap = self._fifo, self._heap
        total = len(fifo) + len(heap)
        for step in itertools.count(int(place * total)):
            index = step % total
            job = heap[index][2] if index < len(heap) else fifo[index - len(heap)]
            if job.state is WAITING and job.lane is self:
                break
        return job

    def remove(self, job: Job) -> None:
        job.state = LOOSE
        self._left(1)

    def _left(self, number: int) -> None:
        self.waiting -= number
        self.category.counts.waiting -= number
        if len(self._fifo) + len(self._heap) > 2 * self.waiting:
            self._fifo = deque(job for job in self._fifo if job.state is WAITING and job.lane is self)
            self._heap = [item for item in self._heap if item[2].state is WAITING and item[2].lane is self]
            heapq.heapify(self._heap)

    def jobs(self) -> list[Job]:
        entries = [*self._fifo, *(item[2] for item in self._heap)]
        return list({j.task.id: j for j in entries if j.state is WAITING and j.lane is self}.values())
