"""Keeping room for a large task that smaller, later ones would otherwise starve.

On a reserved worker, tasks that rank after the starving one may use only what its shape would leave over.
"""

import math

from msgspec.structs import astuple

from workyard.model.task import Allocation
from workyard.scheduler.backlog import Shape
from workyard.scheduler.state import State
from workyard.scheduler.worker import Worker, how_many

PATIENCE_S = 60
"""One more worker is reserved each time the wait doubles, in case the first is busy for long."""


def spare(state: State, worker: Worker, allocation: Allocation, starved: list[Shape]) -> float:
    """How many such tasks the worker may start, given the shapes that rank ahead and found no room."""
    for shape in starved:
        first, theirs = shape.first(), worker.allocation(shape)
        if first is None or theirs is None or not worker.has_time(shape, state.now):
            continue
        rank, _, lane = first
        standing = worker.standings.get(lane.category)
        if standing is not None and standing.is_restricted:
            continue
        if worker.reserved_for is not shape and not _reserve(state, worker, shape, lane.waiting):
            continue
        left = astuple(worker.offer.resources)
        alike = sum(grant.started for grant in worker.grants.values() if grant.lane.shape is shape)
        left = _less(left, theirs, min(how_many(theirs, *left), alike + lane.waiting))
        for grant in worker.grants.values():
            job = next(iter(grant.jobs.values()))
            if (-job.priority, job.task.id) > rank and grant.lane.shape is not shape:
                left = _less(left, grant.allocation, grant.started)
        return how_many(allocation, *left)
    return math.inf


def _less(amounts: tuple[int, ...], allocation: Allocation, number: int) -> tuple[int, ...]:
    return tuple(has - each * number for has, each in zip(amounts, astuple(allocation), strict=False))


def _reserve(state: State, worker: Worker, shape: Shape, waiting: int) -> bool:
    if not shape.reserved:
        shape.starving_since = state.now
    doublings = int(math.log2(1 + (state.now - shape.starving_since) / PATIENCE_S))
    usable = sum(other.usable and other.has_time(shape, state.now) for other in shape.reserved)
    if usable >= min(waiting, 1 + len(state.pool.workers) // 4, 64) + doublings:
        return False
    release(state, worker)
    worker.reserved_for = shape
    shape.reserved[worker] = None
    state.starving[shape] = None
    return True


def release(state: State, worker: Worker) -> None:
    if (shape := worker.reserved_for) is not None:
        worker.reserved_for = None
        del shape.reserved[worker]
        if not shape.reserved:
            del state.starving[shape]
        state.pool.wake(worker)


def release_unneeded(state: State) -> bool:
    """Whether any worker was released."""
    unneeded = [
        worker
        for shape in state.starving
        for worker in shape.reserved
        if shape not in state.backlog.active or not worker.grants or not worker.has_time(shape, state.now)
    ]
    for worker in unneeded:
        release(state, worker)
    return bool(unneeded)
