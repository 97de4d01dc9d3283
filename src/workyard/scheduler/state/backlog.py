"""All waiting tasks, grouped so that dispatch costs the same for one category as for thousands.

There are two levels. Each shape keeps its queues in a heap, by the rank of their first tasks, and the backlog
keeps the shapes sorted by their first queues. An entry is never removed from the middle of a heap: a queue
remembers its current entry, and any other is dropped when it comes to the top.

For example, 2,000 categories of one-core tasks are 2,000 queues but one shape. If the first task of that
shape finds no room, dispatch has ruled out all of them with one look.
"""

import bisect
import heapq
import itertools

from workyard.model.resources import ALL
from workyard.scheduler.sizing.requirements import Requirement
from workyard.scheduler.state.entities import QueueEntry, Shape, TaskQueue


class Backlog:
    def __init__(self) -> None:
        self.active: dict[Shape, None] = {}
        self.unfit: dict[Shape, str] = {}
        """Shapes that no connected worker could take, and why. They cost nothing until one joins."""
        self.newly_unfit: list[TaskQueue] = []
        self.order: list[QueueEntry] = []
        """Each active shape's `listed` entry, sorted."""
        self.multinode: dict[Shape, None] = {}
        """The shapes of tasks on several nodes, which are in neither `active` nor `order`."""
        self.multinode_changed = False
        self.unlisted_with_reserved: dict[Shape, None] = {}
        """Shapes that have left `active` while workers were reserved for them."""
        self.least_cores = ALL
        """The least `Shape.least_cores` that there has been."""
        self._behind: dict[Shape, None] = {}
        """Every active shape that `is_behind`, and perhaps others."""
        self._shapes: dict[Requirement, Shape] = {}
        self._entries = itertools.count()

    def shape(self, requirement: Requirement) -> Shape:
        shape = self._shapes.get(requirement)
        if shape is None:
            if len(self._shapes) > 2 * (len(self.active) + len(self.unfit)) + 1024:
                self._shapes = {
                    kept.requirement: kept for kept in (*self.active, *self.unfit, *self.multinode)
                }
            shape = self._shapes[requirement] = Shape(requirement)
            self.least_cores = min(self.least_cores, shape.least_cores)
        return shape

    def rank(self, queue: TaskQueue) -> None:
        """Put the queue where its first task belongs. Call this after any change to the queue."""
        shape = queue.shape
        if not queue.waiting or queue.is_paused:
            queue.entry = None
        else:
            head = queue.head()
            rank = (-head.priority, head.task.id)
            if queue.entry is not None and queue.entry[0] == rank:
                return
            if queue.entry is None and shape in self.unfit:
                self.newly_unfit.append(queue)
            queue.entry = (rank, next(self._entries), queue)
            heapq.heappush(shape.queues, queue.entry)
        self._list(shape)

    def _list(self, shape: Shape) -> None:
        first = shape.first()
        if first is None:
            self._unlist(shape)
            self.unfit.pop(shape, None)
        elif first is not shape.listed and shape not in self.unfit:
            if shape.requirement.nodes > 1:
                shape.listed, self.multinode[shape], self.multinode_changed = first, None, True
                return
            if self.multinode and (shape.listed is None or first < shape.listed):
                # It may now rank ahead of the task for which a worker that it has passed is gathered.
                shape.turn = -1
                self.set_behind(shape)
            if shape.listed is None:
                self.active[shape] = None
                self.set_behind(shape)
            else:
                del self.order[bisect.bisect_left(self.order, shape.listed)]
            shape.listed = first
            bisect.insort(self.order, first)

    def set_behind(self, shape: Shape) -> None:
        shape.is_behind, self._behind[shape] = True, None

    def is_any_behind(self) -> bool:
        while self._behind:
            if (shape := self._behind.popitem()[0]).is_behind:
                self._behind[shape] = None
                return True
        return False

    def _unlist(self, shape: Shape) -> None:
        if shape in self.multinode:
            del self.multinode[shape]
            shape.listed, self.multinode_changed = None, True
        elif shape.listed is not None:
            del self.active[shape], self.order[bisect.bisect_left(self.order, shape.listed)]
            self._behind.pop(shape, None)
            if shape.reserved:
                self.unlisted_with_reserved[shape] = None
            shape.listed = None

    def set_aside(self, shape: Shape, why: str) -> None:
        self._unlist(shape)
        self.unfit[shape] = why
        self.newly_unfit += shape.waiting_queues()

    def bring_back(self, shape: Shape) -> None:
        del self.unfit[shape]
        self._list(shape)

    def move(self, queue: TaskQueue, requirement: Requirement) -> None:
        if requirement != queue.shape.requirement:
            queue.entry = None
            self._list(queue.shape)
            queue.shape = self.shape(requirement)
        self.rank(queue)
