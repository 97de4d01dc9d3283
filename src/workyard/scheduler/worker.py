"""A connected worker, and a mirror of its queue.

A worker starts what it is sent in order, as room comes free, and does not report a start. So the
scheduler replays that rule: of each grant, the first `started` tasks hold room and the rest are prefetched.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from enum import Enum, auto
from typing import TYPE_CHECKING

from msgspec import Struct

from workyard.model.offer import Offer
from workyard.model.records import Departure
from workyard.model.survey import AT_HOME, Finding, Survey
from workyard.model.task import Allocation, Resources
from workyard.scheduler.fitness import objection
from workyard.scheduler.job import Job
from workyard.scheduler.needs import ALL, Need, allocate

if TYPE_CHECKING:
    from workyard.scheduler.backlog import Shape
    from workyard.scheduler.category import Category, Standing
    from workyard.scheduler.lane import Lane

_FINDINGS_KEPT = 4096


class Health(Enum):
    """What quarantine makes of a worker as a whole. `Standing` has its record in each category."""

    SOUND = auto()
    SUSPECT = auto()
    """It or its host was convicted, and it has not succeeded since. It gets one task at a time."""
    QUARANTINED = auto()


class Grant(Struct, eq=False):
    """Tasks of one lane that were sent to one worker together."""

    worker: Worker
    lane: Lane
    standing: Standing
    allocation: Allocation
    jobs: dict[int, Job]
    number: int
    """Counts the grants of the run, so it orders them in time."""
    sent_at: float
    started_at: float
    """When the latest of its tasks started."""
    each_s: float = 0.0
    """The time expected of each task, if that is short enough to prefetch behind; else zero."""
    started: int = 0
    prefetched: bool = False
    returning: bool = False

    def running(self) -> list[Job]:
        return list(itertools.islice(self.jobs.values(), self.started))


def how_many(allocation: Allocation, cores: int, memory_mb: int, disk_mb: int, gpus: int) -> int:
    number = cores // allocation.cores if allocation.cores else ALL
    if allocation.memory_mb:
        number = min(number, memory_mb // allocation.memory_mb)
    if allocation.disk_mb:
        number = min(number, disk_mb // allocation.disk_mb)
    if allocation.gpus:
        number = min(number, gpus // allocation.gpus)
    return number if number > 0 else 0


class Worker:
    def __init__(self, offer: Offer, address: str, now: float, to_ask: list[tuple[str, Survey]]) -> None:
        """It adds to `to_ask` the surveys that it should be sent."""
        self.name = offer.worker
        self.offer = offer
        self.address = address
        self.joined_at = now
        self.ends_at = math.inf if offer.time_left_s is None else now + offer.time_left_s
        size = offer.resources
        self.cores, self.memory_mb, self.disk_mb, self.gpus = (
            size.cores,
            size.memory_mb,
            size.disk_mb,
            size.gpus,
        )
        """What is free."""
        self.grants: dict[int, Grant] = {}
        """By `id()`, oldest first."""
        self.queue: deque[Grant] = deque()
        """The grants that have tasks yet to start."""
        self.standings: dict[Category, Standing] = {}
        self.allocations: dict[Shape, Allocation | None] = {}
        self.findings: dict[Survey, Finding | None] = {}
        """None until it has answered."""
        self._to_ask = to_ask
        self.running = self.succeeded = self.failed = 0
        self.run_s = 0.0
        self.latest_success = -1
        """The highest number of a grant that gave one."""

        self.usable = True
        """Whether it may be given tasks. The pool derives this from the fields below."""
        self.connected = True
        self.leaving: Departure | None = None
        self.draining = False
        self.health = Health.SOUND
        self.quarantined_until = 0.0
        self.reason = ""
        self.slow_tasks = 0

        self.place = -1
        """In the pool's line, where `passed` says whether any shape has gone by it."""
        self.passed = True
        self.reserved_for: Shape | None = None

        self.round_trip_s = math.inf
        self.warm_at = math.inf
        """When its first result came. Earlier tasks also paid for starting up."""
        self.brief_cores = 0
        """Cores that run short tasks, and so will soon want more."""
        self.queued = 0
        self.queued_core_s = 0.0
        self.window = 0
        """How many tasks it may be sent ahead. This grows with results, and closes when its queue stalls."""
        self.watched = False

    @property
    def is_suspect(self) -> bool:
        return self.health is Health.SUSPECT

    def allocation(self, shape: Shape) -> Allocation | None:
        try:
            return self.allocations[shape]
        except KeyError:
            if len(self.allocations) >= 32:
                self.allocations.clear()
            found = allocate(shape.need, self.offer)
            if found and shape.need.survey:
                self.ask(shape.need.survey)
            found = self.allocations[shape] = found if found and self.is_fit(shape.need) else None
            return found

    def finding(self, survey: Survey) -> Finding | None:
        """None until it has answered."""
        return AT_HOME if self.offer.local else self.findings.get(survey)

    def ask(self, survey: Survey) -> None:
        if survey not in self.findings and not self.offer.local:
            if len(self.findings) >= _FINDINGS_KEPT:
                del self.findings[next(iter(self.findings))]
            self.findings[survey] = None
            self._to_ask.append((self.name, survey))

    def owes_finding(self, need: Need) -> bool:
        """Whether it could take such tasks, depending on an answer that it has yet to give."""
        if need.survey is None or not allocate(need, self.offer):
            return False
        self.ask(need.survey)
        return self.finding(need.survey) is None

    def is_fit(self, need: Need) -> bool:
        if need.survey is None:
            return True
        finding = self.finding(need.survey)
        return finding is not None and not objection(need, finding)

    def has_time(self, shape: Shape, now: float) -> bool:
        """A worker whose whole life is shorter than a typical task still tries for the shorter ones."""
        need = shape.need
        needs_s = need.typical_s if need.typical_s <= self.ends_at - self.joined_at else 0.0
        return self.ends_at - now >= max(needs_s, need.least_s)

    def room(self, allocation: Allocation) -> int:
        return how_many(allocation, self.cores, self.memory_mb, self.disk_mb, self.gpus)

    def in_use(self) -> Resources:
        size = self.offer.resources
        return Resources(
            size.cores - self.cores,
            size.memory_mb - self.memory_mb,
            size.disk_mb - self.disk_mb,
            size.gpus - self.gpus,
        )

    def hold(self, grant: Grant, number: int) -> None:
        """`number` more of the grant's tasks hold room; or fewer, if it is negative."""
        allocation = grant.allocation
        self.cores -= allocation.cores * number
        self.memory_mb -= allocation.memory_mb * number
        self.disk_mb -= allocation.disk_mb * number
        self.gpus -= allocation.gpus * number
        self.running += number
        grant.started += number
        grant.lane.category.counts.running += number
        if grant.each_s:
            self.brief_cores += (allocation.cores or 1) * number

    def count_queued(self, grant: Grant, number: int) -> None:
        self.queued += number
        added_core_s = grant.each_s * (grant.allocation.cores or 1) * number
        self.queued_core_s = self.queued_core_s + added_core_s if self.queued else 0.0

    def advance(self, now: float) -> None:
        """Start queued tasks in order, while there is room."""
        queue = self.queue
        while queue:
            grant = queue[0]
            unstarted = len(grant.jobs) - grant.started
            if number := min(unstarted, self.room(grant.allocation)):
                self.hold(grant, number)
                self.count_queued(grant, -number)
                grant.started_at = now
            if number < unstarted:
                return
            queue.popleft()
