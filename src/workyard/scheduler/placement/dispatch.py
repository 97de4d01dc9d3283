"""Filling free room: the best-ranked task that fits goes first.

Take the shape whose first task ranks best, and find it the next worker with room. Send as many of its tasks
as fit there and rank ahead of every other queue's. Repeat until no shape finds room. A shape that finds none
may reserve workers against the shapes after it. One that fits no connected worker is set aside.

For example, tasks 1 to 3 need 4 cores, tasks 4 to 9 need one, and an idle worker has 6. Task 1 starts. Task 2
finds no room, and reserves the worker. Tasks 4 and 5 may use the two cores that it would leave over, but when
task 1 ends, its four cores go to task 2.
"""

import bisect
import math

from workyard.model.failure_kinds import likeness
from workyard.model.resources import Allocation, FreeResources, Resources, show_amount
from workyard.model.result import Outcome
from workyard.model.units import count
from workyard.scheduler.health import quarantine, stragglers
from workyard.scheduler.placement import chains, gathering, prefetch, reservations, stalls
from workyard.scheduler.sizing.requirements import UNSTATED, why_no_group
from workyard.scheduler.state.backlog import Backlog
from workyard.scheduler.state.entities import Category, Shape, TaskQueue, Worker, WorkerHealth
from workyard.scheduler.state.ordering import Rank
from workyard.scheduler.state.pool import by_group
from workyard.scheduler.state.state import State
from workyard.scheduler.tasks import lifecycle, shipments, spans

FEW_SHAPES = 4
"""This many of those that found no room may hold back workers."""
MANY_SHAPES = 32
_FEW_WORKERS = 16
PASS_S_PER_SHAPE = 50e-6
"""A look at a shape takes about 2 µs, so full passes stay a small part of the manager's time."""
_UNFIT_PATIENCE_S = 3.0
"""Workers that start together join one by one, and the first may be the wrong kind."""

Opening = tuple[Worker, Allocation, int]
"""Where tasks can start, and how many."""
Spare = dict[Worker, FreeResources]
"""What is left for later tasks on each reserved worker that this pass has met."""


def dispatch(state: State) -> None:
    if not state.has_enough_workers:
        if len(state.pool.workers) < state.policy.wait_for_workers:
            return
        state.has_enough_workers = state.policy.wait_for_workers > 0
    is_gathering = (state.gatherings or state.backlog.multinode_changed) and gathering.is_due(state)
    if is_gathering:
        _start_multinode(state, goes_first=True)
    _fill(state)
    if is_gathering and state.backlog.multinode:
        before = _kept_for_multinode(state)
        _start_multinode(state, goes_first=False)
        if _kept_for_multinode(state) != before:
            _fill(state)
    if state.pool.starving and reservations.release_unneeded(state):
        _fill(state)
    if state.stalled:
        shipments_made = state.shipments_made
        _end_stall(state)
        if state.shipments_made != shipments_made:
            _fill(state)  # The child may have had its worker reserved.
    if state.backlog.newly_unfit:
        _warn_of_unfit(state)
    if state.backlog.active:
        if state.prefetching:
            prefetch.overtake(state)
        if state.to_top_up:
            prefetch.top_up(state)


def _end_stall(state: State) -> None:
    """See `stalls`. The run's own resources are never shared, so a child that lacks those fails."""
    for queue in stalls.stalled_children(state):
        pooled, resources = queue.stated.pooled, state.pool_resources
        if _is_at_limit(state) or not queue.entry:
            continue
        if pooled and not resources.free.count(pooled):
            if not (state.on_workers or resources.lingering):
                name = pooled.shortfall(resources.free.left()) or ""
                why = f"it needs the run's {name}, which is held by tasks that wait for their children"
                lifecycle.end(state, queue.head(), Outcome.UNFIT, why)
        elif place := stalls.place_for(state, queue):
            worker, allocation = place
            allocation = worker.free.on_one_gpu(allocation)[0] if allocation.gpus % 1 else allocation
            _start(state, worker, queue, allocation, 1, None)
            state.pool.wake(worker)  # Other fractions fit beside it on its GPU.
        elif why := stalls.why_hopeless(state, queue):
            lifecycle.end(state, queue.head(), Outcome.UNFIT, why)


def _kept_for_multinode(state: State) -> object:
    """It changes when such tasks give up a worker, or a claim on the run's own resources."""
    return state.pool.end_of_line(), [shape.listed for shape in state.gatherings]


def _start_multinode(state: State, *, goes_first: bool) -> None:
    """Start the tasks on several nodes that find idle workers, and reserve workers for the next."""
    is_limited = False
    tried: set[Shape] = set()
    while shape := next((shape for shape in gathering.in_order(state) if shape not in tried), None):
        assert shape.listed
        queue, pooled = shape.listed[2], shape.requirement.pooled
        if pooled and not pooled.fits(state.pool_resources.total):
            _fail_for_pool(state, queue, pooled)
        elif not (workers := gathering.idle_nodes(state, queue)):
            tried.add(shape)
            _set_aside_if_no_group(state, shape)
        elif _is_at_limit(state) or (pooled and not state.pool_resources.free.count(pooled)):
            tried.add(shape)
            is_limited = True
        elif goes_first and not gathering.may_go_first(state, shape):
            tried.add(shape)
        else:
            allocation = workers[0].allocation(shape)
            assert allocation
            _start(state, workers[0], queue, allocation, 1, None, workers)
    gathering.reserve(state)
    state.pool.groups_changed = is_limited  # The end of any task may lift the limit.


def _is_at_limit(state: State) -> bool:
    most = state.policy.max_running
    return most is not None and state.on_workers - state.with_results >= most


def _set_aside_if_no_group(state: State, shape: Shape) -> None:
    pool, requirement = state.pool, shape.requirement
    workers = (worker for worker in pool.workers.values() if worker.usable or not requirement.avoid)
    largest = max(by_group(workers, shape), key=len, default=[])
    if len(largest) < requirement.nodes and pool.workers and not pool.awaits_finding(requirement):
        offers = [worker.offer for worker in largest]
        _set_aside(state, shape, why_no_group(requirement, offers) if pool.able(shape) else "")


def _fill(state: State) -> None:
    pool, order, most = state.pool, state.backlog.order, state.policy.max_running
    if most is not None:
        most += state.with_results
    end = pool.end_of_line() if len(order) > FEW_SHAPES else None
    woken = pool.after_mark(_FEW_WORKERS) if end else None
    place = skipped = 0  # The shapes before `place` found no room.
    starved: list[Shape] = []
    spare: Spare = {}
    while place < len(order):
        if most is not None and state.on_workers >= most:
            return
        # The shape that ended a skip needs a look.
        skipped = 0 if woken is None or skipped else _skip(state.backlog, place, _most_cores(woken, spare))
        if skipped:
            place += skipped
            if place - skipped < FEW_SHAPES and place < len(order):
                starved += [entry[2].shape for entry in order[place - skipped : min(place, FEW_SHAPES)]]
        elif (found := _look(state, place, starved, spare)) is not None:
            worker, allocation, number = found
            queue, passed = order[place][2], order[place - 1] if place else None
            if most is not None:
                number = min(number, most - state.on_workers)
            rival = order[place + 1][0] if place + 1 < len(order) else None
            number = _start(state, worker, queue, allocation, number, queue.shape.second(rival))
            if left := spare.get(worker):
                left.take(allocation, number)
            if passed and queue.is_paused and state.pool_resources.free.units:
                place, starved, spare = 0, [], {}  # What was kept for its category is free for those passed.
            elif passed:
                place = bisect.bisect_right(order, passed)
            elif len(pool.workers) >= prefetch.LARGE_POOL and not worker.free.count(allocation):
                prefetch.bundle(state, worker, queue)
            continue
        elif _give_up(state, order[place][2]):
            place, starved, spare = 0, [], {}
            continue
        else:
            place += 1
        if place > FEW_SHAPES and _is_enough(state, place):
            return
    if end:
        pool.set_mark(end)


def _most_cores(workers: list[Worker], spare: Spare) -> int:
    most = -1
    for worker in workers:
        cores = worker.free.units["cores"]
        if spare and (left := spare.get(worker)):
            cores = min(cores, left.units["cores"])
        if cores > most:
            most = cores
    return 0 if most < 0 and workers else most


def _skip(backlog: Backlog, place: int, cores: int) -> int:
    """How many shapes from this place on need no look."""
    order, skipped = backlog.order, 0
    if cores < backlog.least_cores and not backlog.is_any_behind():
        return min(len(order) - place, 2 * MANY_SHAPES)
    for entry in order[place : place + 2 * MANY_SHAPES]:
        shape = entry[2].shape
        if shape.least_cores <= cores or shape.is_behind:
            break
        skipped += 1
    return skipped


def _look(state: State, place: int, starved: list[Shape], spare: Spare) -> Opening | None:
    queue = state.backlog.order[place][2]
    shape = queue.shape
    allowed = _pool_allows(state, pooled, place) if (pooled := shape.requirement.pooled) else None
    if allowed == 0:
        state.backlog.set_behind(shape)
    elif found := _seek(state, shape, queue, starved, spare):
        return found if allowed is None else (found[0], found[1], min(found[2], allowed))
    elif len(starved) < FEW_SHAPES:
        starved.append(shape)
    return None


def _pool_allows(state: State, pooled: Resources, place: int) -> int:
    """Enough is kept for one task of each shape ahead, or tasks that need less would always be using some."""
    free = state.pool_resources.free
    if not free.count(pooled):
        return 0
    order = state.backlog.order
    promised = [
        theirs
        for entry in (*order[:place], *filter(None, [shape.listed for shape in state.gatherings]))
        if entry < order[place]
        if (theirs := (shape := entry[2].shape).requirement.pooled)
        and (able := state.pool.able(shape))
        and able.usable
        and able.has_time(shape, state.now)
    ]
    for theirs in promised:
        free.take(theirs, 1)
    number = free.count(pooled)
    for theirs in promised:
        free.take(theirs, -1)
    return number


def _give_up(state: State, queue: TaskQueue) -> bool:
    """Take the queue out of the order if it could not start even in an idle pool."""
    pool, shape = state.pool, queue.shape
    if (pooled := shape.requirement.pooled) and not pooled.fits(state.pool_resources.total):
        _fail_for_pool(state, queue, pooled)
    elif _fits_none(state, shape) and pool.workers and not pool.awaits_finding(shape.requirement):
        _set_aside(state, shape)
    else:
        return False
    return True


def _fail_for_pool(state: State, queue: TaskQueue, pooled: Resources) -> None:
    total = state.pool_resources.total
    name = pooled.shortfall(total) or ""
    message = f"it needs {show_amount(name, pooled.get(name))}, and the run has only {total.get(name):,}"
    for record in list(queue.records()):
        lifecycle.end(state, record, Outcome.UNFIT, message)


def _fits_none(state: State, shape: Shape) -> bool:
    """A task that avoids some workers does not wait for one that is quarantined, blocked or draining."""
    able = state.pool.able(shape)
    if able is None or able.usable or not shape.requirement.avoid:
        return able is None
    return not any(worker.usable and worker.allocation(shape) for worker in state.pool.workers.values())


def _is_enough(state: State, passed: int) -> bool:
    """With thousands of shapes, a pass through them all is made only now and then."""
    if state.now >= state.full_pass_at:
        if passed >= len(state.backlog.active):
            state.full_pass_at = state.now + passed * PASS_S_PER_SHAPE
        return False
    if passed <= MANY_SHAPES and (state.pool.has_free_core() or not state.backlog.least_cores):
        return False
    if state.woken_for < state.full_pass_at:
        state.woken_for = state.full_pass_at
        state.timers.at(state.full_pass_at, lambda: None)
    return True


def _seek(state: State, shape: Shape, queue: TaskQueue, starved: list[Shape], spare: Spare) -> Opening | None:
    pool = state.pool
    if shape.requirement.near:
        worker = pool.workers.get(shape.requirement.near)
        return _place_on(state, worker, queue, starved, spare) if worker else None
    while (worker := pool.current(shape)) is not None:
        if place := _place_on(state, worker, queue, starved, spare):
            return place
        worker.passed = True
        shape.cursor += 1
    shape.is_behind = False
    return None


def _place_on(
    state: State, worker: Worker, queue: TaskQueue, starved: list[Shape], spare: Spare
) -> Opening | None:
    shape = queue.shape
    if not worker.usable or worker.pending or 0 < shape.least_cores > worker.free.units["cores"]:
        return None
    # An allocation is dear to work out, so only for a worker that may have room.
    allocation = worker.allocations.get(shape) or (
        worker.allocation(shape) if worker.free.count(shape.least) else None
    )
    if allocation is None or not (worker.ends_at == math.inf or worker.has_time(shape, state.now)):
        return None
    if not (number := worker.free.count(allocation)):
        return None
    if worker.lending:
        if shape.requirement.depth and worker.is_full_of_parents:
            return None
        if shape.requirement.has_children:
            number = min(number, worker.room_for_parents(shape.requirement.depth))
    if number and (worker.health is WorkerHealth.SUSPECT or queue.category.is_set_apart):
        number = int(min(number, quarantine.trusted_with(state, worker, queue)))
    if number and worker.is_on_standby:
        number = 0 if worker.span else int(min(number, gathering.may_fill_in(state, worker, queue)))
    is_bound = number and starved and not reservations.may_overtake(state, queue, starved[0])
    if is_bound and (left := spare.get(worker) or reservations.spare(state, worker, starved)):
        spare[worker] = left
        number = min(number, left.count(allocation))
    if number and allocation.gpus % 1:
        allocation, on_device = worker.free.on_one_gpu(allocation)
        number = min(number, on_device)
    return (worker, allocation, number) if number else None


def _start(
    state: State,
    worker: Worker,
    queue: TaskQueue,
    allocation: Allocation,
    number: int,
    before: Rank | None,
    nodes: list[Worker] | None = None,
) -> int:
    """Gives how many it has started."""
    category = queue.category
    if category.limited:
        number = int(min(number, state.allowance(category)))
    if category.in_doubt and _is_restricted(worker, queue):
        records = [queue.at(state.random.random())]
        queue.remove(records[0])
    else:
        records = queue.take(number, worker.bound(before, queue) if worker.gathering else before)
    shipment = shipments.open_shipment(state, worker, queue, allocation, records, ahead=False)
    if nodes:
        spans.hold(state, shipment, records[0], nodes)
    elif each_s := prefetch.expected_s(worker, queue):
        shipment.each_s = each_s
        state.to_top_up[worker] = None
    worker.take_room(shipment, len(records))
    followers = []
    if state.dependants and shipment.each_s and len(records) == 1:
        followers = chains.add_followers(state, shipment, records[0])
    shipments.send(state, shipment, records + followers)
    state.backlog.rank(queue)
    if queue.stated.grown is UNSTATED:
        category.allocation = allocation
    if worker.reserved_for is queue.shape:
        state.pool.unreserve(worker)
    if (state.policy.fast_abort or category.policy.fast_abort) and not category.has_straggler_timer:
        stragglers.watch(state, category)
    return len(records)


def _is_restricted(worker: Worker, queue: TaskQueue) -> bool:
    standing = worker.standings.get(queue.category)
    return standing is not None and standing.is_restricted


def _set_aside(state: State, shape: Shape, why: str = "") -> None:
    """No connected worker could take the shape."""
    if shape.requirement.avoid or shape.requirement.near:
        for record in [record for queue in shape.waiting_queues() for record in queue.records()]:
            lifecycle.relax_or_fail(state, record)
    else:
        state.backlog.set_aside(shape, why or state.pool.why_unfit(shape.requirement))


def _warn_of_unfit(state: State) -> None:
    """Once for each category and thing that it lacks."""
    queues, state.backlog.newly_unfit = state.backlog.newly_unfit, []
    for queue in queues:
        category, why = queue.category, state.backlog.unfit.get(queue.shape, "")
        kind = likeness(why)
        if why and state.policy.fixed_pool:
            for record in list(queue.records()):
                lifecycle.end(state, record, Outcome.UNFIT, f"it cannot run on this machine: {why}")
        elif why and kind not in category.warned:
            category.warned.add(kind)
            state.timers.at(state.now + _UNFIT_PATIENCE_S, _warn_if_still_unfit, state, category, kind)


def _warn_if_still_unfit(state: State, category: Category, kind: str) -> None:
    """Workers that are kept for a feature count only for tasks that ask for one."""
    has_general_worker = any(not offer.exclusive for offer in state.pool.offers())
    for queue in category.queues.values():
        why = state.backlog.unfit.get(queue.shape, "")
        if (
            queue.waiting
            and likeness(why) == kind
            and (has_general_worker or queue.shape.requirement.features)
        ):
            if objection := state.pool.objection(queue.shape.requirement):
                # It is the same news for every category.
                state.say_once(f"tasks are waiting, because {why}", objection[1])
                return
            waiting = count(queue.waiting, "task")
            text = (
                f"{category.name} fits no connected worker: {why}. {waiting} will wait for one that it fits."
            )
            state.say("tasks that fit no worker", text)
            return
    category.warned.discard(kind)
