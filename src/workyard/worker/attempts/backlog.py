"""Attempts that have not started: those whose blobs are on their way, and those ready for a slot."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Container, Iterator

from workyard.model.errors import WorkyardError
from workyard.model.resources import Allocation
from workyard.model.task import Task, leader_of
from workyard.worker.attempts.groups import AttemptGroup, KnownSpec
from workyard.worker.attempts.staging import Stager, needs_staging
from workyard.worker.task.progress_file import MOST_TASKS

_ORDER_S = 0.02
"""The work in one order. Each costs the whole system a few hundred microseconds."""
_LEAST_SHARE_S = 0.0002
"""Less work than this is not worth waking a second slot for."""


class WorkerBacklog:
    def __init__(
        self, stager: Stager, on_ready: Callable[[], None], on_failed: Callable[[list[Task], Exception], None]
    ) -> None:
        self.ready: deque[AttemptGroup] = deque()
        self.staging: dict[AttemptGroup, asyncio.Task[None]] = {}
        self.fetching_s: dict[int, float] = {}
        """How long tasks with `time_transfers` waited for their blobs. Whoever ends a task removes it."""
        self._stager, self._on_ready, self._on_failed = stager, on_ready, on_failed

    def __iter__(self) -> Iterator[Task]:
        return (task for group in (*self.ready, *self.staging) for task in group.tasks)

    def add(self, known_spec: KnownSpec, allocation: Allocation, tasks: list[Task], era: int) -> None:
        start = 0
        for index in [
            index
            for index, task in enumerate(tasks)
            if task.extra and needs_staging(task, self._stager.in_sight)
        ]:
            self._add(
                AttemptGroup(known_spec, allocation, tasks[start:index], in_place=self._stager.in_sight),
                era,
                staged=bool(known_spec.blobs),
            )
            self._add(AttemptGroup(known_spec, allocation, [tasks[index]]), era, staged=True)
            start = index + 1
        self._add(
            AttemptGroup(known_spec, allocation, tasks[start:], in_place=self._stager.in_sight),
            era,
            staged=bool(known_spec.blobs),
        )

    def restage(self, era: int) -> None:
        """Sort the ready tasks again, since files that they would have read in place may go."""
        groups, self.ready = self.ready, deque()
        for group in groups:
            if group.in_place:
                self.add(group.known_spec, group.allocation, group.tasks, era)
            else:
                self.ready.append(group)

    def put_back(self, group: AttemptGroup | None) -> None:
        if group and group.tasks:
            self.ready.appendleft(group)

    def take(self, concurrency: int) -> AttemptGroup:
        """The next order: about 20 ms of work, and no more than one slot's share of the first group.

        Followers stay with their leader.
        """
        group = self.ready[0]
        mean_s, size = group.known_spec.mean_s, 1
        if mean_s and len(group.tasks) > 1:
            share = max(math.ceil(len(group.tasks) / concurrency), _LEAST_SHARE_S / mean_s)
            size = max(1, int(min(share, _ORDER_S / mean_s, MOST_TASKS)))
        return self._take_first(self._past_followers(size))

    def take_stranded(self) -> AttemptGroup | None:
        """The followers at the front, which have been parted from their leader."""
        size = self._past_followers(0) if self.ready else 0
        return self._take_first(size) if size else None

    def _past_followers(self, place: int) -> int:
        tasks = self.ready[0].tasks
        while place < min(len(tasks), MOST_TASKS) and leader_of(tasks[place]):
            place += 1
        return place

    def _take_first(self, size: int) -> AttemptGroup:
        group = self.ready[0]
        if size >= len(group.tasks):
            return self.ready.popleft()
        order = group.part(group.tasks[:size])
        del group.tasks[:size]
        return order

    def remove(self, ids: Container[int]) -> list[Task]:
        removed = [task for group in (*self.ready, *self.staging) for task in group.remove(ids)]
        if removed:
            self.ready = deque(group for group in self.ready if group.tasks)
            for group in [group for group in self.staging if not group.tasks]:
                self.staging.pop(group).cancel()
        return removed

    def _add(self, group: AttemptGroup, era: int, staged: bool) -> None:
        if not group.tasks:
            return
        if staged and not self._stager.hold_if_present(group):
            self.staging[group] = asyncio.ensure_future(self._stage(group, era))
            return
        last = self.ready[-1] if self.ready else None
        alike = last and last.known_spec is group.known_spec and last.allocation == group.allocation
        if last and alike and last.in_place == group.in_place and _digests(last) == _digests(group):
            last.tasks += group.tasks
        else:
            self.ready.append(group)

    async def _stage(self, group: AttemptGroup, era: int) -> None:
        began = time.monotonic()
        try:
            await self._stager.stage(group, era)
        except (WorkyardError, OSError) as error:
            del self.staging[group]
            group.hold = None
            self._on_failed(group.tasks, error)
        except asyncio.CancelledError:
            group.hold = None
            raise
        else:
            del self.staging[group]
            if group.known_spec.spec.time_transfers and group.tasks:
                self.fetching_s[group.tasks[0].id] = time.monotonic() - began
            self.ready.append(group)
            self._on_ready()


def _digests(group: AttemptGroup) -> list[bytes]:
    return group.hold.digests if group.hold else []
