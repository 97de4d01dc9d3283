"""All waiting tasks, grouped so that dispatch costs the same for one category as for thousands.

A shape is the lanes that have equal needs. If its first task finds no room, none of the others would.
"""

from __future__ import annotations

import heapq
import itertools
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from workyard.scheduler.lane import Lane, Rank
from workyard.scheduler.needs import Need

if TYPE_CHECKING:
    from workyard.scheduler.worker import Worker


class Shape:
    __slots__ = ("__weakref__", "able", "cursor", "lanes", "need", "reserved", "starving_since", "turn")

    def __init__(self, need: Need) -> None:
        self.need = need
        self.lanes: list[tuple[Rank, int, Lane]] = []
        self.cursor = 0
        self.turn = -1
        """This and `cursor` are its place in the pool's line of workers."""
        self.able: Worker | None = None
        """A worker that was seen to be large enough."""
        self.reserved: dict[Worker, None] = {}
        self.starving_since = 0.0

    def first(self) -> tuple[Rank, int, Lane] | None:
        lanes = self.lanes
        while lanes:
            entry = lanes[0]
            if entry[2].entry is entry:
                return entry
            heapq.heappop(lanes)
        return None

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
        self.unfit: dict[Shape, None] = {}
        """Shapes that no connected worker could take. They cost nothing until one joins."""
        self._shapes: WeakValueDictionary[Need, Shape] = WeakValueDictionary()
        self._order = itertools.count()

    def shape(self, need: Need) -> Shape:
        shape = self._shapes.get(need)
        if shape is None:
            shape = self._shapes[need] = Shape(need)
        return shape

    def rank(self, lane: Lane) -> None:
        """Put the lane where its first task belongs. Call this after any change to the lane."""
        shape = lane.shape
        if not lane.waiting or lane.category.paused:
            lane.entry = None
            if shape.first() is None:
                self.active.pop(shape, None)
                self.unfit.pop(shape, None)
            return
        task = lane.head().task
        rank = (-task.priority, task.id)
        if lane.entry is None or lane.entry[0] != rank:
            lane.entry = (rank, next(self._order), lane)
            shape.first()
            heapq.heappush(shape.lanes, lane.entry)
            if shape not in self.unfit:
                self.active[shape] = None

    def move(self, lane: Lane, need: Need) -> None:
        old = lane.shape
        if need != old.need:
            lane.entry = None
            if old.first() is None:
                self.active.pop(old, None)
                self.unfit.pop(old, None)
            lane.shape = self.shape(need)
        self.rank(lane)
