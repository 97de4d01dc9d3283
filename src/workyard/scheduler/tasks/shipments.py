"""Putting tasks on workers and taking them off, with every count kept in step.

Counts are kept for a shipment as a whole, so a thousand short tasks cost little more than one. A shipment
knows for how many of its tasks the worker has room, but not for which: a worker may start them in any order.

For example, 100 tasks are sent ahead to a two-core worker, and two of them count as having room. When 30
results arrive, 70 tasks remain, and again two have room. If the worker then reports that one task is slow,
that one is split off into a shipment of its own, with one of the cores.
"""

import itertools
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from workyard.model.resources import Allocation
from workyard.scheduler.actions import Assignment
from workyard.scheduler.state.entities import (
    Category,
    Shipment,
    Standing,
    TaskQueue,
    TaskRecord,
    Trust,
    Worker,
)
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import ENDED, RETURNING, RUNNING, SENT_AHEAD, check_move
from workyard.scheduler.tasks import spans

_SPEC = attrgetter("spec")


def open_shipment(
    state: State,
    worker: Worker,
    queue: TaskQueue,
    allocation: Allocation,
    records: list[TaskRecord],
    *,
    ahead: bool,
) -> Shipment:
    """The caller goes on to give the tasks room or, if they are sent `ahead`, to call `leave_pending`."""
    category = queue.category
    standing = worker.standings.get(category)
    if standing is None:
        standing = worker.standings[category] = category.standings[worker] = Standing(worker, category)
    state.shipments_made += 1
    members: dict[int, TaskRecord] = {}
    shipment = Shipment(
        worker, queue, standing, allocation, members, state.shipments_made, state.now, state.now
    )
    new = SENT_AHEAD if ahead else RUNNING
    check_move(records[0].task.id, records[0].state, new)
    for record in records:
        record.state = new
        record.shipment = shipment
        members[record.task.id] = record
    worker.shipments[id(shipment)] = shipment
    _count(state, shipment, len(records))
    return shipment


def make_chain(state: State, shipment: Shipment, followers: list[TaskRecord]) -> None:
    shipment.is_chain = True
    for record in followers:
        record.move(SENT_AHEAD)
        record.shipment, shipment.records[record.task.id] = shipment, record
    _count(state, shipment, len(followers))


def _count(state: State, shipment: Shipment, number: int) -> None:
    standing = shipment.standing
    category = standing.category
    state.on_workers += number
    shipment.queue.on_workers += number
    category.counts.on_workers += number
    standing.on_worker += number
    if standing.trust is Trust.TRUSTED:
        category.trusted_out += number
    if category.limited:
        state.update_limit(category)
    if pooled := shipment.queue.stated.pooled:
        state.pool_resources.hold(pooled, number)


def send(state: State, shipment: Shipment, records: list[TaskRecord]) -> None:
    category = shipment.queue.category
    category.counts.dispatched += len(records)
    if category.policy.start_gap_s:
        state.begin_gap(category)
    timeout_s = category.policy.timeout_s
    for spec, alike in (
        itertools.groupby(records, _SPEC) if len(records) > 1 else ((records[0].spec, records),)
    ):
        tasks = []
        for record in alike:
            task = record.task
            task.attempt += 1
            tasks.append(task)
        if shipment.queue.stated.pooled:
            spec = state.pool_resources.marked(spec)
        if shipment.span:
            spec = replace(spec, hosts=shipment.span.hosts)
        if timeout_s is not None and spec.timeout_s is None:
            spec = replace(spec, timeout_s=timeout_s)
        # What is sent ahead, right behind the tasks that start, shares their message.
        last = assigned[-1] if (assigned := state.actions.assign) else None
        if (
            last
            and last.worker == shipment.worker.name
            and (last.spec is spec or last.spec == spec)
            and last.allocation == shipment.allocation
        ):
            last.tasks.extend(tasks)
        else:
            assigned.append(Assignment(shipment.worker.name, spec, shipment.allocation, tasks))


def shrink(state: State, shipment: Shipment, number: int, ran: bool) -> None:
    """Account for tasks just taken out of `shipment.records`. Those that `ran` were the ones holding room."""
    worker, standing = shipment.worker, shipment.standing
    if shipment.lent_at is not None:
        take_back(state, shipment)
    if shipment.returning:
        standing.category.counts.with_results -= number
        state.with_results -= number
    elif shipment.is_chain:
        if not shipment.records:
            worker.take_room(shipment, -shipment.with_room)
            worker.advance(state.now)
    else:
        started = shipment.with_room
        freed = (number if number < started else started) if ran else max(0, started - len(shipment.records))
        worker.take_room(shipment, -freed)
        if freed < number:
            worker.count_queued(shipment, freed - number)
        if worker.pending:
            worker.advance(state.now)
    if not shipment.records:
        del worker.shipments[id(shipment)]
        if shipment.span:
            spans.release(state, shipment, shipment.span)
    if worker.lending:
        state.stalled[worker] = None
    if not worker.running and worker.offer.group:
        state.pool.groups_changed = True
    _count(state, shipment, -number)
    if worker.reserved_for:
        state.pool.reservations_to_check[worker] = None
    if worker.passed and not worker.pending:
        state.pool.wake(worker)
    if standing.category.in_doubt or standing.category.limited:
        state.categories_to_review[standing.category] = None


def lend(state: State, shipment: Shipment) -> None:
    """Its one task waits for children, and counts towards no limit on running tasks."""
    _count_lending(state, shipment, 1)
    shrink(state, shipment, 1, ran=True)
    shipment.worker.lending[id(shipment)] = shipment.worker.shipments.pop(id(shipment))
    shipment.lent_at, state.stalled[shipment.worker] = state.now, None


def take_back(state: State, shipment: Shipment) -> None:
    """Even if other tasks have those cores now."""
    worker = shipment.worker
    assert shipment.lent_at is not None
    shipment.started_at += state.now - shipment.lent_at
    shipment.lent_at = None
    worker.shipments[id(shipment)] = worker.lending.pop(id(shipment))
    worker.take_room(shipment, 1)
    _count_lending(state, shipment, -1)
    _count(state, shipment, 1)
    state.pool.wake(worker)  # It may take one more parent.


def _count_lending(state: State, shipment: Shipment, number: int) -> None:
    worker, stated, counts = shipment.worker, shipment.queue.stated, shipment.queue.category.counts
    worker.free.take(replace(shipment.allocation, cores=0), number)
    if stated.pooled:
        state.pool_resources.hold(stated.pooled, number)
    counts.blocked += number
    counts.with_children += number
    if left := worker.lending_by_depth.pop(stated.depth, 0) + number:
        worker.lending_by_depth[stated.depth] = left


def take_off(state: State, record: TaskRecord, shipment: Shipment, ran: bool) -> None:
    if state.families and (family := state.end_family(record.task.id)):
        record.ensure_history().has_gained |= family.has_success and shipment.lent_at is not None
    del shipment.records[record.task.id]
    record.shipment = None
    record.move(ENDED)
    state.tentative.pop(record.task.id, None)
    if state.rests_on:
        # A follower must also wait again for a leader that has yet to end.
        state.revoked += (record.task.id, *state.rests_on.get(record.task.id, ()))
    shrink(state, shipment, 1, ran)


def split_off(state: State, record: TaskRecord, shipment: Shipment, returning: bool) -> Shipment:
    """Move a task to a shipment of its own: it has turned out to be slow, or has ended."""
    worker = shipment.worker
    if shipment.lent_at is not None:
        take_back(state, shipment)
    own = replace(
        shipment,
        records={record.task.id: record},
        with_room=0,
        each_s=0.0,
        recallable=False,
        returning=returning,
        is_chain=False,
    )
    worker.shipments[id(own)] = own
    shipment.span = None
    _count(state, own, 1)
    if returning:
        record.move(RETURNING)
        own.queue.category.counts.with_results += 1
        state.with_results += 1
    else:
        worker.take_room(own, 1)
        if shipment.is_chain:
            worker.take_room(shipment, -shipment.with_room)  # The worker hands back the rest.
    del shipment.records[record.task.id]
    record.shipment = own
    shrink(state, shipment, 1, ran=True)
    return own


def shipments_of(category: Category) -> Iterator[Shipment]:
    for worker, standing in category.standings.items():
        if standing.on_worker:
            yield from (shipment for shipment in worker.shipments.values() if shipment.standing is standing)
