"""What must hold of the scheduler's state after every event and step, recounted from scratch."""

from collections import Counter

from msgspec.structs import astuple

from workyard.scheduler.health.evidence import are_tasks_scarce
from workyard.scheduler.state.task_states import (
    AWAITED,
    BLOCKED,
    HELD,
    RETURNING,
    RUNNING,
    SENT_AHEAD,
    WAITING,
)


def check(state):
    check_counts(state)
    _check_backlog(state)
    assert all(parents <= state.tentative.keys() for parents in state.rests_on.values())


def check_counts(state):
    _check_tasks(state)
    for worker in state.pool.workers.values():
        _check_worker(state, worker)
    _check_pool(state)
    _check_temporaries(state)
    for task_id, confirmed in state.tentative.items():
        assert state.records[task_id].state is RETURNING
        assert confirmed is None or task_id in state.rests_on


def _check_temporaries(state):
    table = state.temporaries
    assert table.kept_on.keys() <= state.pool.workers.keys()
    for task_id, kept in table.known.items():
        assert (task_id in state.records) == (kept.is_recomputing or kept.result is None)
        assert kept.has_future or kept.users or kept.heirs or task_id in state.records
        assert not kept.worker or table.kept_on[kept.worker][task_id] is kept
        for user in kept.users:
            assert kept.is_at_hand or state.records[user].state is not WAITING


def _check_tasks(state):
    states = Counter((record.category, record.state) for record in state.records.values())
    assert {name for _, name in states} <= {BLOCKED, WAITING, SENT_AHEAD, RUNNING, RETURNING, AWAITED, HELD}
    shipments = [shipment for worker in state.pool.workers.values() for shipment in worker.shipments.values()]
    assert state.on_workers == sum(len(shipment.records) for shipment in shipments)
    assert state.on_workers == sum(record.shipment is not None for record in state.records.values())
    for category in state.categories.values():
        counts = category.counts
        own = [shipment for shipment in shipments if shipment.queue.category is category]
        assert counts.blocked == states[category, BLOCKED]
        assert counts.waiting == states[category, WAITING]
        assert counts.waiting == sum(queue.waiting for queue in category.queues.values())
        assert counts.held == states[category, HELD]
        assert counts.held == sum(len(s.streak.held) for s in category.in_doubt.values() if s.streak)
        assert counts.on_workers == sum(
            states[category, name] for name in (SENT_AHEAD, RUNNING, RETURNING, AWAITED)
        )
        assert counts.running == sum(shipment.with_room for shipment in own)
        assert counts.with_results == sum(len(shipment.records) for shipment in own if shipment.returning)
        unfinished = counts.blocked + counts.waiting + counts.on_workers + counts.held
        assert counts.submitted == unfinished + counts.succeeded + counts.failed + counts.cancelled
        assert counts.failed == sum(counts.failed_by_cause.values())
        assert category.trusted_out == sum(
            len(shipment.records) for shipment in own if shipment.standing.is_trusted
        )
        assert category.paused == (state.allowance(category) <= 0)
        assert all(state.records[record.task.id] is record for record in category.retrying)
        assert 0 <= category.enlarged <= unfinished


def _check_worker(state, worker):
    held = [0, 0, 0, 0]
    for shipment in worker.shipments.values():
        assert shipment.records and 0 <= shipment.with_room <= len(shipment.records)
        assert all(
            state.records[task_id] is record and record.shipment is shipment
            for task_id, record in shipment.records.items()
        )
        assert shipment.returning or shipment.with_room == len(shipment.records) or shipment in worker.pending
        held = [
            has + each * shipment.with_room
            for has, each in zip(held, astuple(shipment.allocation), strict=False)
        ]
    assert tuple(held) == astuple(worker.in_use())
    assert worker.queued == sum(
        len(g.records) - g.with_room for g in worker.shipments.values() if not g.returning
    )
    assert bool(worker.pending) == bool(worker.queued)
    assert worker.offer.queues or not worker.queued


def _check_pool(state):
    counts = state.pool.counts
    gone = counts.released + counts.idled_out + counts.evicted + counts.fast_aborted + counts.lost
    assert counts.joined == len(state.pool.workers) + gone


def _check_backlog(state):
    """No task waits while a worker that may take it has room."""
    policy = state.policy
    assert all(
        shape.listed is shape.first() and shape.listed in state.backlog.order
        for shape in state.backlog.active
    )
    if state.woken_for > state.now:
        return
    if policy.wait_for_workers or (policy.max_running is not None and state.on_workers >= policy.max_running):
        return
    for category in state.categories.values():
        for queue in category.queues.values():
            assert queue.waiting == len(queue.records())
            if queue.waiting and not queue.is_paused:
                assert queue.shape in state.backlog.active or queue.shape in state.backlog.unfit
                for worker in state.pool.workers.values():
                    assert not _could_start(state, worker, queue), (
                        f"{worker.name} idles while {category.name} waits"
                    )


def _could_start(state, worker, queue):
    allocation, standing = worker.allocation(queue.shape), worker.standings.get(queue.category)
    if not (
        worker.usable and allocation and worker.room(allocation) and worker.has_time(queue.shape, state.now)
    ):
        return False
    if standing is not None and (standing.is_restricted or are_tasks_scarce(standing)):
        return False
    return not (worker.pending or (worker.shipments and (worker.is_suspect or worker.reserved_for)))
