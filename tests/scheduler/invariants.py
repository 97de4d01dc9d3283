"""What must hold of the scheduler's state after every step, recounted from scratch."""

from collections import Counter

from msgspec.structs import astuple

from workyard.scheduler.evidence import are_tasks_scarce
from workyard.scheduler.job import AWAITED, BLOCKED, HELD, SENT, WAITING


def check(state):
    _check_tasks(state)
    for worker in state.pool.workers.values():
        _check_worker(state, worker)
    _check_pool(state)
    _check_backlog(state)


def _check_tasks(state):
    states = Counter((job.category, job.state) for job in state.jobs.values())
    assert {name for _, name in states} <= {BLOCKED, WAITING, SENT, AWAITED, HELD}
    grants = [grant for worker in state.pool.workers.values() for grant in worker.grants.values()]
    assert state.on_workers == sum(len(grant.jobs) for grant in grants)
    assert state.on_workers == sum(job.grant is not None for job in state.jobs.values())
    for category in state.categories.values():
        counts = category.counts
        own = [grant for grant in grants if grant.lane.category is category]
        assert counts.blocked == states[category, BLOCKED]
        assert counts.waiting == states[category, WAITING]
        assert counts.waiting == sum(lane.waiting for lane in category.lanes.values())
        assert counts.held == states[category, HELD]
        assert counts.held == sum(len(s.streak.held) for s in category.in_doubt.values() if s.streak)
        assert counts.on_workers == states[category, SENT] + states[category, AWAITED]
        assert counts.running == sum(grant.started for grant in own)
        assert counts.with_results == sum(len(grant.jobs) for grant in own if grant.returning)
        unfinished = counts.blocked + counts.waiting + counts.on_workers + counts.held
        assert counts.submitted == unfinished + counts.succeeded + counts.failed + counts.cancelled
        assert counts.failed == sum(counts.failed_by_cause.values())
        assert category.trusted_out == sum(len(grant.jobs) for grant in own if grant.standing.is_trusted)
        assert category.paused == (state.allowance(category) <= 0)
        assert all(state.jobs[job.task.id] is job for job in category.retrying)
        assert 0 <= category.enlarged <= unfinished


def _check_worker(state, worker):
    held = [0, 0, 0, 0]
    for grant in worker.grants.values():
        assert grant.jobs and 0 <= grant.started <= len(grant.jobs)
        assert all(state.jobs[task_id] is job and job.grant is grant for task_id, job in grant.jobs.items())
        assert grant.returning or grant.started == len(grant.jobs) or grant in worker.queue
        held = [
            has + each * grant.started for has, each in zip(held, astuple(grant.allocation), strict=False)
        ]
    assert tuple(held) == astuple(worker.in_use())
    assert worker.queued == sum(len(g.jobs) - g.started for g in worker.grants.values() if not g.returning)
    assert bool(worker.queue) == bool(worker.queued)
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
        for lane in category.lanes.values():
            assert lane.waiting == len(lane.jobs())
            if lane.waiting and not lane.is_paused:
                assert lane.shape in state.backlog.active or lane.shape in state.backlog.unfit
                for worker in state.pool.workers.values():
                    assert not _could_start(state, worker, lane), (
                        f"{worker.name} idles while {category.name} waits"
                    )


def _could_start(state, worker, lane):
    allocation, standing = worker.allocation(lane.shape), worker.standings.get(lane.category)
    if not (
        worker.usable and allocation and worker.room(allocation) and worker.has_time(lane.shape, state.now)
    ):
        return False
    if standing is not None and (standing.is_restricted or are_tasks_scarce(standing)):
        return False
    return not (worker.queue or (worker.grants and (worker.is_suspect or worker.reserved_for)))
