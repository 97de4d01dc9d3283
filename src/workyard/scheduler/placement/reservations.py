"""Keeping room for a large task that smaller, later ones would otherwise starve.

On a reserved worker, tasks that rank after the starving one may use only what its shape would leave over.
For example, a 6-core task waits for an 8-core worker that is full of one-core tasks. As those end, later ones
may take two cores between them, and the other six stay free until the large task fits.
"""

import math

from workyard.model.resources import Allocation, Room
from workyard.scheduler.state.entities import Shape, Worker
from workyard.scheduler.state.state import State

PATIENCE_S = 60
"""One more worker is reserved each time the wait doubles, in case the first is busy for long."""


def spare(state: State, worker: Worker, allocation: Allocation, starved: list[Shape]) -> float:
    """How many such tasks the worker may start, given the shapes that rank ahead and found no room."""
    for shape in starved:
        first, theirs = shape.first(), worker.allocation(shape)
        if first is None or theirs is None or not worker.has_time(shape, state.now):
            continue
        rank, _, queue = first
        standing = worker.standings.get(queue.category)
        if standing is not None and standing.is_restricted:
            continue
        if worker.reserved_for is not shape and not _reserve(state, worker, shape, queue.waiting):
            continue
        left = Room(worker.offer.resources)
        alike = sum(
            shipment.with_room for shipment in worker.shipments.values() if shipment.queue.shape is shape
        )
        left.take(theirs, min(left.count(theirs), alike + queue.waiting))
        for shipment in worker.shipments.values():
            record = next(iter(shipment.records.values()))
            if (-record.priority, record.task.id) > rank and shipment.queue.shape is not shape:
                left.take(shipment.allocation, shipment.with_room)
        return left.count(allocation)
    return math.inf


def _reserve(state: State, worker: Worker, shape: Shape, waiting: int) -> bool:
    if not shape.reserved:
        shape.starving_since = state.now
    doublings = int(math.log2(1 + (state.now - shape.starving_since) / PATIENCE_S))
    usable = sum(other.usable and other.has_time(shape, state.now) for other in shape.reserved)
    if usable >= min(waiting, 1 + len(state.pool.workers) // 4, 64) + doublings:
        return False
    state.pool.unreserve(worker)
    worker.reserved_for = shape
    shape.reserved[worker] = None
    state.pool.starving[shape] = None
    return True


def release_unneeded(state: State) -> bool:
    """Whether any worker was released."""
    unneeded = [
        worker
        for shape in state.pool.starving
        for worker in shape.reserved
        if shape not in state.backlog.active or not worker.shipments or not worker.has_time(shape, state.now)
    ]
    for worker in unneeded:
        state.pool.unreserve(worker)
    return bool(unneeded)
