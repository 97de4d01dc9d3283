"""The connected workers, and the search for one that has room.

Workers stand in a line, and each shape keeps its place in it. A shape moves past a worker that has no
room for it and never looks back; a worker that gains room goes to the end, where every shape will meet it
again. So an event costs each shape one look, however many workers there are and however they differ.

For example, a shape has passed the full workers A, B and C. A task ends on B, so the line becomes A, -, C, B.
The shape's next look is at B, and it never looks at A or C until they too gain room.

With many shapes even that look is dear. So a pass through them all leaves a mark at the end of the line, and
the next pass skips each shape that needs more cores than any worker after the mark has free.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from workyard.model.offer import Offer
from workyard.model.resources import Resources
from workyard.model.status import WorkerCounts
from workyard.model.survey import Finding, Survey
from workyard.scheduler.sizing.fitness import objection
from workyard.scheduler.sizing.requirements import Requirement, allocate, why_unfit
from workyard.scheduler.state.entities import Shape, Worker, WorkerHealth


def by_group(workers: Iterable[Worker], shape: Shape) -> list[list[Worker]]:
    """Those that could be nodes of such a task when idle."""
    groups = defaultdict(list)
    for worker in workers:
        if worker.offer.group and worker.allocation(shape):
            groups[worker.offer.group].append(worker)
    return list(groups.values())


class WorkerPool:
    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.hosts: dict[str, dict[Worker, None]] = {}
        self.blocked: dict[str, float] = {}
        """Hosts, and until when."""
        self.convicted: dict[str, str] = {}
        """The hosts of quarantined workers, and why."""
        self.counts = WorkerCounts()
        self.cores: float = 0
        self.obtainable = Resources()
        """The most memory and disk that a factory could get in one job."""
        self.grew_at = -math.inf
        """When a worker last joined that the program did not start itself."""
        self.changes = 0
        """Rises whenever a worker comes, goes, or changes in what it may take."""
        self.to_ask: list[tuple[str, Survey]] = []
        self.ever_found: dict[Survey, list[Finding]] = {}
        """The distinct findings of all the workers that there have been."""
        self.starving: dict[Shape, None] = {}
        """Shapes that have workers reserved."""
        self.reservations_to_check: dict[Worker, None] = {}
        self.groups_changed = False
        """A worker has been emptied since tasks on several nodes were last looked at."""
        self.changes_at_gathering = -1
        self.mark = 0
        """Each waiting shape has ruled out the workers before this place, unless it `is_behind`."""
        self._changes_at_mark = -1
        self._line: list[Worker] = []
        self._turn = 0
        self._first_free = 0
        """No worker before this place has a free core."""

    def add(self, worker: Worker) -> None:
        self.workers[worker.name] = worker
        if not worker.offer.local:
            self.grew_at = worker.joined_at
        self.hosts.setdefault(worker.offer.host, {})[worker] = None
        self.cores += worker.offer.resources.cores
        self.refresh(worker)

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.name]
        neighbours = self.hosts[worker.offer.host]
        del neighbours[worker]
        if not neighbours:
            del self.hosts[worker.offer.host]
        self.cores -= worker.offer.resources.cores
        worker.connected = worker.usable = False
        self.changes += 1

    def refresh(self, worker: Worker) -> None:
        """Take note of a change in what the worker may be given."""
        barred = worker.leaving or worker.draining or worker.health is WorkerHealth.QUARANTINED
        worker.usable = worker.connected and not barred and worker.offer.host not in self.blocked
        self.changes += 1
        self.wake(worker)

    def offers(self) -> list[Offer]:
        return [worker.offer for worker in self.workers.values()]

    def awaits_finding(self, requirement: Requirement) -> bool:
        return any(worker.findings.is_owed(requirement, worker.offer) for worker in self.workers.values())

    def objection(self, requirement: Requirement) -> tuple[str, str, str] | None:
        """The host of a worker that only its finding makes unfit, then as `fitness.objection`."""
        for worker in self.workers.values() if requirement.survey else ():
            finding = worker.findings.get(requirement.survey) if requirement.survey else None
            if finding and (found := objection(requirement, finding)) and allocate(requirement, worker.offer):
                return worker.offer.host, *found
        return None

    def never_met(self, requirement: Requirement) -> bool:
        findings = self.ever_found.get(requirement.survey) if requirement.survey else None
        return all(objection(requirement, finding) for finding in findings) if findings else False

    def why_unfit(self, requirement: Requirement) -> str:
        if found := self.objection(requirement):
            return f"the worker on {found[0]} {found[1]}. {found[2]}"
        return why_unfit(requirement, self.offers())

    def named(self, name: str) -> list[Worker]:
        """The worker of that name, or those on that host."""
        return [self.workers[name]] if name in self.workers else list(self.hosts.get(name, ()))

    def block_until(self, host: str, until: float = math.inf) -> None:
        """Zero lifts the block."""
        if until:
            self.blocked[host] = until
        else:
            self.blocked.pop(host, None)
        for worker in self.hosts.get(host, ()):
            self.refresh(worker)

    def unreserve(self, worker: Worker) -> None:
        if (shape := worker.reserved_for) is not None:
            worker.reserved_for = None
            del shape.reserved[worker]
            if not shape.reserved:
                del self.starving[shape]
            self.wake(worker)

    def wake(self, worker: Worker) -> None:
        """The worker may have room that it did not have."""
        if not worker.passed or not worker.usable:
            return
        if len(self._line) > 2 * len(self.workers) + 64:
            self._close_gaps()
        worker.passed = False
        worker.place = len(self._line)
        self._line.append(worker)

    def after_mark(self, most: int) -> list[Worker] | None:
        """None if there are more than `most`, or if any worker has come, gone or changed since."""
        if len(self._line) - self.mark > most or self.changes != self._changes_at_mark:
            return None
        return self._line[self.mark :]

    def end_of_line(self) -> tuple[int, int, int]:
        return self._turn, len(self._line), self.changes

    def set_mark(self, end: tuple[int, int, int]) -> None:
        """Each waiting shape has ruled out the workers up to what was the `end_of_line`."""
        turn, place, changes = end
        if turn == self._turn:
            for at in range(self.mark, place):
                if (worker := self._line[at]).place == at:
                    worker.passed = True
            self.mark, self._changes_at_mark = place, changes

    def _close_gaps(self) -> None:
        self.mark = sum(w.place == place and w.connected for place, w in enumerate(self._line[: self.mark]))
        self._line = [w for place, w in enumerate(self._line) if w.place == place and w.connected]
        for place, worker in enumerate(self._line):
            worker.place = place
        self._turn += 1
        self._first_free = 0

    def current(self, shape: Shape) -> Worker | None:
        """The next worker that the shape has yet to rule out."""
        line = self._line
        if shape.turn != self._turn:
            self.has_free_core()
            shape.turn = self._turn
            shape.cursor = 0
        cursor = shape.cursor
        if cursor < self.mark and not shape.is_behind:
            cursor = self.mark
        if cursor < self._first_free and shape.least_cores:
            cursor = self._first_free
        while cursor < len(line):
            worker = line[cursor]
            if worker.place == cursor:
                shape.cursor = cursor
                return worker
            cursor += 1
        shape.cursor = cursor
        return None

    def has_free_core(self) -> bool:
        line, place = self._line, self._first_free
        while place < len(line):
            worker = line[place]
            if worker.place == place:
                if worker.free.units["cores"] > 0 and worker.usable:
                    break
                worker.passed = True
            place += 1
        self._first_free = place
        return place < len(line)

    def able(self, shape: Shape) -> Worker | None:
        """A worker that could take the shape when idle."""
        if shape.requirement.near:
            worker = self.workers.get(shape.requirement.near)
            return worker if worker and worker.allocation(shape) else None
        worker = shape.able
        if shape.able_at == self.changes:
            return worker
        shape.able_at = self.changes
        if worker is None or not worker.connected or worker.allocation(shape) is None:
            worker = shape.able = next((w for w in self.workers.values() if w.allocation(shape)), None)
        return worker
