"""All waiting tasks, grouped so that dispatch costs the same for one category as for thousands.

A shape is the lanes that have equal needs. If its first task finds no room, none of the others would.
"""

from __future__ import annotations

import heapq
import itertools
from typing import TYPE_CHECKING

from workyard.scheduler.lane import Lane, Rank
from workyard.scheduler.needs import Need, least_allocation

if TYPE_CHECKING:
    from workyard.scheduler.worker import Worker

Entry = tuple[Rank, int, Lane]
"""A lane, by the rank of its first task."""


class Shape:
    __slots__ = (
        "able",
        "able_at",
        "cursor",
        "lanes",
        "least",
        "listed",
        "need",
        "reserved",
        "starving_since",
        "turn",
    )

    def __init__(self, need: Need) -> None:
        self.need = need
        self.lanes: list[Entry] = []
        self.listed: Entry | None = None
        self.least = least_allocation(need)
        self.cursor = 0
        self.turn = -1
        """This and `cursor` are its place in the pool's line of workers."""
        self.able: Worker | None = None
        """A worker that was seen to be large enough, and the pool's count of changes at the time."""
        self.able_at = -1
        self.reserved: dict[Worker, None] = {}
        self.starving_since = 0.0

    def first(self) -> Entry | None:
        lanes = self.lanes
        while lanes:
            entry = lanes[0]
            if entry[2].entry is entry:
                return entry
            heapq.heappop(lanes)
        return None

    def waiting_lanes(self) -> list[Lane]:
        return [entry[2] for entry in self.lanes if entry[2].entry is entry]

    def second(self, rival: Rank | None) -> Rank | None:
        """The rank of the lane after the first, or `rival` if that is better. Call `first` before this."""
        if len(self.lanes) > 1:
            first = heapq.heappop(self.lanes)
            second = self.first()
            heapq.heappush(self.lanes, first)
            if second is not None and (rival is None or second[0] < rival):
                return second[0]
        return rival


class Backlog:
    def __init__(self) -> None:
        self.active: dict[Shape, None] = {}
        self.unfit: dict[Shape, str] = {}
        """Shapes that no connected worker could take, and why. They cost nothing until one joins."""
        self.newly_unfit: list[Lane] = []
        self.order: list[Entry] = []
        """A heap of each active shape's `listed` entry, among stale ones."""
        self.coreless = False
        """Whether any shape has been seen that a worker without a free core could take."""
        self._shapes: dict[Need, Shape] = {}
        self._entries = itertools.count()

    def shape(self, need: Need) -> Shape:
        shape = self._shapes.get(need)
        if shape is None:
            if len(self._shapes) > 2 * (len(self.active) + len(self.unfit)) + 1024:
                self._shapes = {kept.need: kept for kept in (*self.active, *self.unfit)}
            shape = self._shapes[need] = Shape(need)
            self.coreless |= not shape.least.cores
        return shape

    def first(self) -> Entry | None:
        order = self.order
        while order:
            entry = order[0]
            if entry[2].shape.listed is entry:
                return entry
            heapq.heappop(order)
        return None

    def rank(self, lane: Lane) -> None:
        """Put the lane where its first task belongs. Call this after any change to the lane."""
        shape = lane.shape
        if not lane.waiting or lane.is_paused:
            lane.entry = None
        else:
            head = lane.head()
            rank = (-head.priority, head.task.id)
            if lane.entry is not None and lane.entry[0] == rank:
                return
            if lane.entry is None and shape in self.unfit:
                self.newly_unfit.append(lane)
            lane.entry = (rank, next(self._entries), lane)
            heapq.heappush(shape.lanes, lane.entry)
        self._list(shape)

    def _list(self, shape: Shape) -> None:
        first = shape.first()
        if first is None:
            shape.listed = None
            self.active.pop(shape, None)
            self.unfit.pop(shape, None)
        elif first is not shape.listed and shape not in self.unfit:
            shape.listed = first
            self.active[shape] = None
            heapq.heappush(self.order, first)
            if len(self.order) > 2 * len(self.active) + 16:
                self.order[:] = sorted({entry for entry in self.order if entry[2].shape.listed is entry})

    def set_aside(self, shape: Shape, why: str) -> None:
        del self.active[shape]
        self.unfit[shape] = why
        self.newly_unfit += shape.waiting_lanes()
        shape.listed = None

    def bring_back(self, shape: Shape) -> None:
        del self.unfit[shape]
        self._list(shape)

    def move(self, lane: Lane, need: Need) -> None:
        if need != lane.shape.need:
            lane.entry = None
            self._list(lane.shape)
            lane.shape = self.shape(need)
        self.rank(lane)
