"""What must hold of the scheduler's state after every event and step, recounted from scratch.

This is most of a random run's time, so each thing is visited once, in plain loops.
"""

from collections import Counter

from workyard.model.resources import ONE, combine
from workyard.scheduler.health.evidence import are_tasks_scarce
from workyard.scheduler.state.entities import Trust
from workyard.scheduler.state.task_states import (
    AWAITED,
    BLOCKED,
    HELD,
    RETURNING,
    RUNNING,
    SENT_AHEAD,
    WAITING,
)

_TRUSTED = Trust.TRUSTED
_NOTHING = dict.fromkeys(
    (BLOCKED, WAITING, SENT_AHEAD, RUNNING, RETURNING, AWAITED, HELD, "with room", "with results", "trusted"),
    0,
) | {"lending": 0}
"""What is recounted for each category. No task may be left in another state."""


def check(state):
    check_counts(state)
    check_step(state)


def check_step(state):
    _check_backlog(state)
    for task_id, parents in state.rests_on.items():
        for leader in parents - state.tentative.keys():
            assert state.records[leader].shipment.worker is state.records[task_id].shipment.worker
    _check_families(state)


def _check_families(state):
    """No child outlives its parent's attempt, and a parent has its cores back once they have ended."""
    for child, family in state.family_of.items():
        assert child in state.records and child in family.unfinished
        assert state.families[family.parent.task.id] is family
    for parent, family in state.families.items():
        shipment = state.records[parent].shipment
        assert shipment and (family.unfinished or shipment.lent_at is None)


def check_counts(state):
    recounts = {category: _NOTHING.copy() for category in state.categories.values()}
    shipped = lending = 0
    for record in state.records.values():
        is_lending = record.shipment is not None and record.shipment.lent_at is not None
        recounts[record.queue.category]["lending" if is_lending else record.state] += 1
        shipped += record.shipment is not None
        lending += is_lending
    assert state.on_workers == shipped - lending
    for worker in state.pool.workers.values():
        shipped -= _check_worker(state, worker, recounts)
    assert not shipped
    for category, recount in recounts.items():
        _check_category(state, category, recount)
    _check_pool(state)
    if state.pool_resources.free.units:
        _check_pool_resources(state)
    _check_temporaries(state)
    for task_id, confirmed in state.tentative.items():
        assert state.records[task_id].state is RETURNING
        assert confirmed is None or task_id in state.rests_on


def _check_temporaries(state):
    table = state.temporaries
    assert table.kept_on.keys() <= state.pool.workers.keys()
    for task_id, kept in table.known.items():
        is_unfinished = task_id in state.records
        assert is_unfinished == (kept.is_recomputing or kept.result is None)
        assert kept.has_future or kept.users or kept.heirs or is_unfinished
        assert not kept.worker or table.kept_on[kept.worker][task_id] is kept
        for user in kept.users:
            assert kept.is_at_hand or state.records[user].state is not WAITING


def _check_category(state, category, recount):
    counts = category.counts
    queued = held = 0
    for queue in category.queues.values():
        queued += queue.waiting
    for standing in category.in_doubt.values():
        held += len(standing.streak.held) if standing.streak else 0
    assert counts.blocked - recount[BLOCKED] == counts.with_children == recount["lending"]
    assert counts.waiting == recount[WAITING] == queued
    assert counts.held == recount[HELD] == held
    assert counts.on_workers == recount[SENT_AHEAD] + recount[RUNNING] + recount[RETURNING] + recount[AWAITED]
    assert counts.running == recount["with room"]
    assert counts.with_results == recount["with results"]
    assert category.trusted_out == recount["trusted"]
    unfinished = counts.blocked + queued + counts.on_workers + held
    assert counts.submitted == unfinished + counts.succeeded + counts.failed + counts.cancelled
    assert counts.failed == sum(counts.failed_by_cause.values())
    assert category.paused == (state.allowance(category) <= 0)
    for record in category.retrying:
        assert state.records[record.task.id] is record
    assert 0 <= category.enlarged <= unfinished


def _check_worker(state, worker, recounts):
    """Gives the number of its tasks."""
    records, tasks, queued = state.records, 0, 0
    free, shared_gpus = dict.fromkeys(worker.free.units, 0), {}
    free.update(worker.offer.resources.units)
    for shipment in worker.lending.values():
        [record] = shipment.records.values()
        assert record.shipment is shipment and record.state is RUNNING and not shipment.with_room
        tasks, each = tasks + 1, shipment.allocation
        for name, units in each.units:
            free[name] -= units * (name != "cores")
        if each.gpus % 1:
            shared_gpus[each.shared_gpu] = shared_gpus.get(each.shared_gpu, ONE) - round(each.gpus * ONE)
    assert len(worker.lending) == sum(worker.lending_by_depth.values())
    for shipment in worker.shipments.values():
        size, with_room, each = len(shipment.records), shipment.with_room, shipment.allocation
        assert size and 0 <= with_room <= size
        for task_id, record in shipment.records.items():
            assert records[task_id] is record and record.shipment is shipment
        recount = recounts[shipment.queue.category]
        tasks += size
        recount["with room"] += with_room
        if shipment.standing.trust is _TRUSTED:
            recount["trusted"] += size
        if shipment.returning:
            recount["with results"] += size
        elif shipment.is_chain:
            assert with_room <= 1
        elif with_room < size:
            assert shipment in worker.pending
            queued += size - with_room
        for name, units in each.units:
            free[name] -= units * with_room
        if each.gpus % 1 and with_room:
            label = each.shared_gpu
            shared_gpus[label] = shared_gpus.get(label, ONE) - round(each.gpus * ONE) * with_room
    if worker.span:
        _check_span(state, worker, worker.span)
        for name, units in worker.span.others[worker].units if worker in worker.span.others else ():
            free[name] -= units
    assert worker.is_on_standby == bool(worker.span or worker.gathering)
    assert free == worker.free.units and shared_gpus == worker.free.shared_gpus
    assert worker.queued == queued and bool(worker.pending) == bool(queued)
    assert worker.offer.queues or not queued
    return tasks


def _check_span(state, worker, span):
    """An attempt on several nodes has them all, of one group, and to itself."""
    record, shipment = span.record, span.record.shipment
    nodes = [shipment.worker, *span.others]
    assert state.records[record.task.id] is record and shipment.span is span
    assert worker in nodes and len(set(nodes)) == record.spec.nodes
    assert all(node.span is span and node.offer.group == worker.offer.group != "" for node in nodes)
    assert all(node.connected for node in nodes) or (span.lost and shipment.returning)
    assert all(other is shipment or other.returning for other in worker.shipments.values())
    assert not worker.lending


def _check_multinode(state, shape):
    """It does not wait while a group has enough idle workers that nothing is kept from."""
    queue = shape.listed[2]
    idle = Counter(
        worker.offer.group
        for worker in state.pool.workers.values()
        if worker.offer.group and _takes_tasks(worker) and not worker.is_busy and not worker.standings
        if _could_start(state, worker, queue)
    )
    assert queue.stated.pooled or max(idle.values(), default=0) < queue.stated.nodes


def _check_pool_resources(state):
    held = [pooled for _, pooled in state.pool_resources.lingering.values()]
    for record in state.records.values():
        if record.queue.stated.pooled and (record.shipment or record.state is AWAITED):
            held.append(record.queue.stated.pooled)
    assert state.pool_resources.total.minus(combine(sum, held)) == state.pool_resources.free.left()


def check_really_running(sim):
    """Whatever the scheduler believes, the attempts on all workers keep to the run's own resources."""
    held = [one.pooled for worker in sim.workers.values() for one in worker.running.values() if one.pooled]
    assert combine(sum, held).fits(sim.scheduler.state.policy.pool_resources)


def _check_pool(state):
    counts = state.pool.counts
    gone = counts.released + counts.idled_out + counts.evicted + counts.fast_aborted + counts.lost
    assert counts.joined == len(state.pool.workers) + gone


def _check_backlog(state):
    """No task waits while a worker that may take it has room."""
    policy = state.policy
    for shape in state.backlog.active:
        assert shape.listed is shape.first() and shape.listed in state.backlog.order
    if state.woken_for > state.now:
        return
    if policy.wait_for_workers or (policy.max_running is not None and state.on_workers >= policy.max_running):
        return
    for shape in state.backlog.multinode:
        _check_multinode(state, shape)
    takers = [worker for worker in state.pool.workers.values() if _takes_tasks(worker)]
    for category in state.categories.values():
        for queue in category.queues.values():
            if not (queue.waiting or queue._fifo or queue._heap):
                continue
            assert queue.waiting == len(queue.records())
            if queue.waiting and not queue.is_paused and queue.stated.nodes > 1:
                assert queue.shape in state.backlog.multinode or queue.shape in state.backlog.unfit
            elif queue.waiting and not queue.is_paused:
                assert queue.shape in state.backlog.active or queue.shape in state.backlog.unfit
                for worker in takers if _has_pool_resources(state, queue) else ():
                    assert not _could_start(state, worker, queue), (
                        f"{worker.name} idles while {category.name} waits"
                    )


def _has_pool_resources(state, queue):
    """What is free may be promised to the first task of each other shape."""
    if not (pooled := queue.stated.pooled):
        return True
    others = [
        shape.requirement.pooled
        for shape in (*state.backlog.active, *state.backlog.multinode)
        if shape is not queue.shape
    ]
    return combine(sum, [pooled, *filter(None, others)]).fits(state.pool_resources.free.left())


def _takes_tasks(worker):
    is_kept = (worker.shipments and worker.is_suspect) or (worker.is_busy and worker.reserved_for)
    return worker.usable and not worker.pending and not is_kept and not worker.span


def _could_start(state, worker, queue):
    if (
        (gathering := worker.gathering)
        and gathering.rank < queue.entry[0]
        and gathering.shape is not queue.shape
    ):
        return False
    allocation = worker.allocation(queue.shape)
    if not (allocation and worker.free.count(allocation) and worker.has_time(queue.shape, state.now)):
        return False
    if queue.shape.requirement.has_children and not worker.room_for_parents(queue.stated.depth):
        return False
    standing = worker.standings.get(queue.category)
    if standing is None:
        return True
    # If it was passed over while tasks were scarce, it is looked at again with its held failures.
    streak, may_be_passed = standing.streak, queue.category.is_set_apart and not standing.successes
    awaits_review = may_be_passed and streak and streak.held and streak.review_at > state.now
    return not (standing.is_restricted or awaits_review or are_tasks_scarce(standing))
