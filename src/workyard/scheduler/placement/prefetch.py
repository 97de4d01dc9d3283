"""Sending short tasks ahead, so that a worker never waits for the manager.

A worker is sent about two round trips of work, and at least 50 ms, for each core that runs short tasks.
What then sits behind a slow task is recalled (`tasks.recall`), so batching does not cost balance.

For example, tasks take 1 ms on a nearby two-core worker, so up to 100 are sent ahead. When 25 of them have
ended, it is topped up with one message.
"""

import math

from workyard.scheduler.state.entities import TaskQueue, Worker
from workyard.scheduler.state.ordering import Rank
from workyard.scheduler.state.state import State
from workyard.scheduler.tasks import recall, shipments
from workyard.scheduler.tasks.recall import LEAST_HORIZON_S, MOST_HORIZON_S

OVERHEAD_S = 20e-6
"""What a task costs a worker beyond its run time, at the least."""
BUNDLE_S = 0.002
LARGE_POOL = 64
"""With fewer workers than this, sharing a queue fairly already makes large batches."""
MOST_SHAPES = 64
"""Only so many of the best-ranked shapes are searched."""
OVERTAKE_EVERY_S = 0.25
"""A stream of rising priorities would otherwise recall every task before it could run."""


def expected_s(worker: Worker, queue: TaskQueue) -> float:
    """Zero if the queue's tasks are unknown, or so long that a round trip is lost in them."""
    recent_s = queue.category.recent_s
    if recent_s <= LEAST_HORIZON_S or (recent_s <= 10 * worker.round_trip_s < 10 * MOST_HORIZON_S):
        return recent_s + OVERHEAD_S
    return 0.0


def top_up(state: State) -> None:
    """Runs after all free room has been filled."""
    if state.policy.max_running is not None:
        return
    for worker in state.to_top_up:
        if _may_queue(worker):
            # Waiting until a quarter is used makes fewer and larger batches.
            while worker.queued_core_s <= 0.75 * recall.horizon_s(worker) * worker.short_cores:
                if not _send_ahead(state, worker):
                    break


def bundle(state: State, worker: Worker, queue: TaskQueue) -> None:
    """Right after the worker's room was filled, before any other idle worker's.

    A message costs the manager more than a tiny task costs a worker. Spread one to a worker over a large
    pool, such tasks would be limited by the messages, so a worker first gets about BUNDLE_S of them.
    """
    number = int(BUNDLE_S / (queue.category.recent_s + OVERHEAD_S))
    if number > 1 and queue.waiting and _may_queue(worker):
        _send_ahead(state, worker, number)


def _may_queue(worker: Worker) -> bool:
    return bool(worker.short_cores and worker.usable and worker.offer.queues and not worker.is_suspect)


def may_send_ahead(state: State, worker: Worker, queue: TaskQueue) -> bool:
    """Whether the worker may be sent more of the queue's tasks than it has room for, if they are short."""
    category = queue.category
    standing = worker.standings.get(category)
    if standing is None or standing.is_restricted or (not standing.successes and standing.is_trusted):
        return False
    is_limited = category.limited or state.policy.max_running is not None
    is_suited = queue.stated.prefetch and not queue.shape.requirement.has_children
    return is_suited and not is_limited and _may_queue(worker)


def _next_queue(state: State, worker: Worker) -> tuple[TaskQueue, Rank | None] | None:
    """The queue that is next for this worker, and the rank at which another outranks it by priority.

    Within a priority, order gives way to the size of the batch.
    """
    entries = []
    for first in state.backlog.order[:MOST_SHAPES]:
        shape = first[2].shape
        allocation = worker.allocation(shape)
        if worker.gathering and first[0] > worker.gathering.rank:
            break
        if allocation is None or not worker.has_time(shape, state.now):
            continue
        if (pooled := shape.requirement.pooled) and not state.pool_resources.free.count(pooled):
            continue
        standing = worker.standings.get(first[2].category)
        if standing is not None and standing.is_restricted:
            continue
        if worker.pending and worker.free.count(allocation):
            return None  # Only the queue is in this shape's way, so let it run out.
        entries.append(first)
    if not entries:
        return None
    queue = entries[0][2]
    rival = queue.shape.second(entries[1][0] if len(entries) > 1 else None)
    return queue, worker.bound(None if rival is None else (rival[0], math.inf), queue)


def _send_ahead(state: State, worker: Worker, share: int = 0) -> bool:
    found = _next_queue(state, worker)
    if found is None:
        return False
    queue, before = found
    allocation, each_s = worker.allocation(queue.shape), expected_s(worker, queue)
    if not (each_s and allocation and may_send_ahead(state, worker, queue)):
        return False
    if allocation.gpus % 1:
        return False  # Which device will have room is not yet known.
    cores = allocation.cores or 1
    slots = round(worker.short_cores, 4) >= cores
    by_time = math.ceil(
        (recall.horizon_s(worker) * worker.short_cores - worker.queued_core_s) / (each_s * cores)
    )
    fair_share = share or math.ceil(queue.waiting * worker.offer.resources.cores / max(1, state.pool.cores))
    number = min(by_time, fair_share, worker.window - worker.queued) if slots else 0
    if number <= 0:
        return False
    records = queue.take(number, before)
    shipment = shipments.open_shipment(state, worker, queue, allocation, records, ahead=True)
    shipment.each_s = each_s
    shipments.send(state, shipment, records)
    state.backlog.rank(queue)
    state.lowest_prefetched = min(state.lowest_prefetched, records[-1].priority)
    recall.leave_pending(state, shipment)
    return len(records) < number or not queue.waiting


def overtake(state: State) -> None:
    """Recall prefetched tasks that a waiting one outranks."""
    if not state.backlog.order or state.now < state.overtake_at:
        return
    (rank, _), _, queue = state.backlog.order[0]
    if -rank <= state.lowest_prefetched:
        return
    state.overtake_at = state.now + OVERTAKE_EVERY_S
    state.lowest_prefetched = math.inf
    for worker in list(state.prefetching):
        ahead = (shipment for shipment in worker.shipments.values() if shipment.recallable)
        lowest = min((next(reversed(g.records.values())).priority for g in ahead), default=math.inf)
        if lowest < -rank and worker.allocation(queue.shape):
            recall.ask_back(state, worker)
        else:
            state.lowest_prefetched = min(state.lowest_prefetched, lowest)
