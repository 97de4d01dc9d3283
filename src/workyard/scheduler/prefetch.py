"""Sending short tasks ahead, so that a worker never waits for the manager.

A worker is sent about two round trips of work, and at least 50 ms, for each core that runs short tasks.
What then sits behind a slow task is recalled, so batching does not cost balance.
"""

import math

from workyard.scheduler import grants
from workyard.scheduler.lane import Lane, Rank
from workyard.scheduler.needs import ALL
from workyard.scheduler.state import State
from workyard.scheduler.worker import Grant, Worker

LEAST_HORIZON_S = 0.05
MOST_HORIZON_S = 2.0
OVERHEAD_S = 20e-6
"""What a task costs a worker beyond its run time, at the least."""
FIRST_WINDOW = 16
BUNDLE_S = 0.002
LARGE_POOL = 64
"""With fewer workers than this, sharing a queue fairly already makes large batches."""
MOST_SHAPES = 64
"""Only the top of the heap of shapes is searched."""
OVERTAKE_EVERY_S = 0.25
"""A stream of rising priorities would otherwise recall every task before it could run."""


def horizon_s(worker: Worker) -> float:
    twice_s = 2 * worker.round_trip_s
    return (
        LEAST_HORIZON_S if twice_s < LEAST_HORIZON_S or twice_s == math.inf else min(twice_s, MOST_HORIZON_S)
    )


def expected_s(worker: Worker, lane: Lane) -> float:
    """Zero if the lane's tasks are unknown, or so long that a round trip is lost in them."""
    pace_s = lane.category.pace_s
    if pace_s <= LEAST_HORIZON_S or (pace_s <= 10 * worker.round_trip_s < 10 * MOST_HORIZON_S):
        return pace_s + OVERHEAD_S
    return 0.0


def top_up(state: State) -> None:
    """Runs after all free room has been filled."""
    if state.policy.max_running is not None:
        return
    for worker in state.flowing:
        if _may_queue(worker):
            # Waiting until a quarter is used makes fewer and larger batches.
            while worker.queued_core_s <= 0.75 * horizon_s(worker) * worker.brief_cores:
                if not _send_ahead(state, worker):
                    break


def bundle(state: State, worker: Worker, lane: Lane) -> None:
    """Right after the worker's room was filled, before any other idle worker's.

    A message costs the manager more than a tiny task costs a worker. Spread one to a worker over a large
    pool, such tasks would be limited by the messages, so a worker first gets about BUNDLE_S of them.
    """
    number = int(BUNDLE_S / (lane.category.pace_s + OVERHEAD_S))
    if number > 1 and lane.waiting and state.policy.max_running is None and _may_queue(worker):
        _send_ahead(state, worker, number)


def _may_queue(worker: Worker) -> bool:
    return bool(worker.brief_cores and worker.usable and worker.offer.queues and not worker.is_suspect)


def _next_lane(state: State, worker: Worker) -> tuple[Lane, Rank | None] | None:
    """The lane that is next for this worker, and the rank at which another outranks it by priority.

    Within a priority, order gives way to the size of the batch.
    """
    entries = []
    state.backlog.first()
    for first in state.backlog.order[:MOST_SHAPES]:
        shape = first[2].shape
        allocation = worker.allocation(shape) if shape.listed is first else None
        if allocation is None or not worker.has_time(shape, state.now):
            continue
        standing = worker.standings.get(first[2].category)
        if standing is not None and standing.is_restricted:
            continue
        if worker.queue and worker.room(allocation):
            return None  # Only the queue is in this shape's way, so let it run out.
        entries.append(first)
    if not entries:
        return None
    entries.sort()
    lane = entries[0][2]
    rival = lane.shape.second(entries[1][0] if len(entries) > 1 else None)
    return lane, None if rival is None else (rival[0], ALL << 8)


def _send_ahead(state: State, worker: Worker, share: int = 0) -> bool:
    found = _next_lane(state, worker)
    if found is None:
        return False
    lane, before = found
    category, allocation, each_s = lane.category, worker.allocation(lane.shape), expected_s(worker, lane)
    standing = worker.standings.get(category)
    if not (each_s and allocation and lane.ask.prefetch) or category.limited:
        return False
    if standing is None or (not standing.successes and standing.is_trusted):
        return False
    cores = allocation.cores or 1
    slots = worker.brief_cores // cores
    by_time = math.ceil((horizon_s(worker) * worker.brief_cores - worker.queued_core_s) / (each_s * cores))
    fair_share = share or -(-lane.waiting * worker.offer.resources.cores // max(1, state.pool.cores))
    number = min(by_time, fair_share, worker.window - worker.queued) if slots else 0
    if number <= 0:
        return False
    jobs = lane.take(number, before)
    grant = grants.open_grant(state, worker, lane, allocation, jobs)
    grant.each_s = each_s
    grants.send(state, grant, jobs)
    state.backlog.rank(lane)
    state.lowest_prefetched = min(state.lowest_prefetched, jobs[-1].priority)
    queue(state, grant)
    return len(jobs) < number or not lane.waiting


def queue(state: State, grant: Grant) -> None:
    worker = grant.worker
    grant.prefetched = True
    worker.queue.append(grant)
    worker.count_queued(grant, len(grant.jobs))
    worker.advance(state.now)
    state.prefetching[worker] = None
    if not worker.watched:
        worker.watched = True
        state.timers.at(state.now + _patience_s(grant), _watch, state, worker)


def _patience_s(grant: Grant) -> float:
    return 4 * (horizon_s(grant.worker) + grant.each_s)


def _watch(state: State, worker: Worker) -> None:
    oldest = next((grant for grant in worker.grants.values() if grant.prefetched), None)
    if oldest is not None and (due := oldest.sent_at + _patience_s(oldest)) > state.now:
        state.timers.at(due, _watch, state, worker)
        return
    worker.watched = False
    if oldest is not None:
        worker.window = 0
    grants.recall(state, worker)


def overtake(state: State) -> None:
    """Recall prefetched tasks that a waiting one outranks."""
    first = state.backlog.first()
    if first is None or state.now < state.overtake_at:
        return
    (rank, _), _, lane = first
    if -rank <= state.lowest_prefetched:
        return
    state.overtake_at = state.now + OVERTAKE_EVERY_S
    state.lowest_prefetched = math.inf
    for worker in list(state.prefetching):
        ahead = (grant for grant in worker.grants.values() if grant.prefetched)
        lowest = min((next(reversed(g.jobs.values())).priority for g in ahead), default=math.inf)
        if lowest < -rank and worker.allocation(lane.shape):
            grants.recall(state, worker)
        else:
            state.lowest_prefetched = min(state.lowest_prefetched, lowest)
