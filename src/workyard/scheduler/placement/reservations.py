"""Keeping room for a large task that smaller, later ones would otherwise starve.

On a reserved worker, tasks that rank after the starving one may use only what its shape would leave over.
For example, a 6-core task waits for an 8-core worker that is full of one-core tasks. As those end, later ones
may take two cores between them, and the other six stay free until the large task fits.
"""

import math

from workyard.model.resources import FreeResources
from workyard.scheduler.state.entities import Shape, TaskQueue, Worker
from workyard.scheduler.state.state import State

_LARGE_POOL = 16
PATIENCE_S = 60
"""One more worker is reserved each time the wait doubles, in case the first is busy for long."""


def may_overtake(state: State, queue: TaskQueue, starved: Shape) -> bool:
    """In a large pool, a task may pass one of its priority that is ahead by fewer tasks than are running.

    Room of every size comes free there by itself, so that to hold workers for each short wait is a waste.
    """
    if len(state.pool.workers) < _LARGE_POOL or not (starved.listed and queue.entry):
        return False
    (priority, task_id), (own_priority, own_id) = starved.listed[0], queue.entry[0]
    return priority == own_priority and own_id - task_id < state.on_workers


def spare(state: State, worker: Worker, starved: list[Shape]) -> FreeResources | None:
    """What later tasks may use, if the worker is reserved for a shape that ranks ahead and found no room."""
    for shape in starved:
        first, theirs = shape.first(), worker.allocation(shape)
        if first is None or theirs is None or not worker.has_time(shape, state.now):
            continue
        rank, _, queue = first
        if shape.requirement.depth and worker.is_full_of_parents:
            continue
        if shape.requirement.has_children and not worker.room_for_parents(queue.stated.depth):
            continue
        if worker.gathering and worker.gathering.rank < rank:
            continue
        standing = worker.standings.get(queue.category)
        if standing is not None and standing.is_restricted:
            continue
        if worker.reserved_for is not shape and not _reserve(state, worker, shape, queue.waiting):
            continue
        left = FreeResources(worker.offer.resources)
        alike, later = queue.waiting, []
        for shipment in worker.shipments.values():
            if shipment.queue.shape is shape:
                alike += shipment.with_room
            elif (-(record := next(iter(shipment.records.values()))).priority, record.task.id) > rank:
                later.append(shipment)
        left.take(theirs, min(left.count(theirs), alike))
        for shipment in later:
            left.take(shipment.allocation, shipment.with_room)
        return left
    return None


def _reserve(state: State, worker: Worker, shape: Shape, waiting: int) -> bool:
    if not shape.reserved:
        shape.starving_since = state.now
    doublings = int(math.log2(1 + (state.now - shape.starving_since) / PATIENCE_S))
    most = min(waiting, 1 + len(state.pool.workers) // 4, 64) + doublings
    if len(shape.reserved) >= most and most <= sum(
        other.usable and other.has_time(shape, state.now) for other in shape.reserved
    ):
        return False
    state.pool.unreserve(worker)
    worker.reserved_for = shape
    shape.reserved[worker] = None
    state.pool.starving[shape] = state.pool.reservations_to_check[worker] = None
    return True


def release_unneeded(state: State) -> bool:
    """Whether any worker was released."""
    pool, backlog = state.pool, state.backlog
    unneeded: list[Worker] = []
    while backlog.unlisted_with_reserved:
        if (unlisted := backlog.unlisted_with_reserved.popitem()[0]) not in backlog.active:
            unneeded += unlisted.reserved
    for worker in pool.reservations_to_check:
        if (shape := worker.reserved_for) and not (worker.shipments and worker.has_time(shape, state.now)):
            unneeded.append(worker)
    pool.reservations_to_check.clear()
    for worker in unneeded:
        state.pool.unreserve(worker)
    return bool(unneeded)
