"""Gathering whole workers of one group for a task on several nodes.

The first task of each such shape reserves the workers that should be free soonest. Tasks that rank ahead of
it use them as ever. A later task may only fill in: it must be expected to end before the reserved workers
would be free anyway. The task starts as soon as any group has enough idle workers, reserved or not.

For example, a task needs both A and B. A is idle, and B has an hour of a task to go. Later tasks of a minute
run on A for 59 minutes, and those of two hours do not.
"""

import math
from collections.abc import Iterable

from workyard.scheduler.health import quarantine
from workyard.scheduler.placement.reservations import PATIENCE_S
from workyard.scheduler.state.entities import Gathering, Shape, Shipment, TaskQueue, Worker
from workyard.scheduler.state.ordering import Rank
from workyard.scheduler.state.pool import by_group
from workyard.scheduler.state.state import State
from workyard.scheduler.tasks import recall

_LEAST_REVIEW_S = 0.5
_MOST_REVIEW_S = 60.0


def is_due(state: State) -> bool:
    """Whether anything has happened that could start such a task, or change what is reserved."""
    pool, backlog = state.pool, state.backlog
    return pool.groups_changed or backlog.multinode_changed or pool.changes != pool.changes_at_gathering


def in_order(state: State) -> list[Shape]:
    return sorted(state.backlog.multinode, key=_rank)


def _rank(shape: Shape) -> Rank:
    assert shape.listed
    return shape.listed[0]


def _candidates(state: State, queue: TaskQueue, workers: Iterable[Worker]) -> list[list[Worker]]:
    shape, rank = queue.shape, _rank(queue.shape)
    return by_group(
        (
            worker
            for worker in workers
            if worker.usable
            and not (
                worker.gathering and worker.gathering.rank < rank and worker.gathering.shape is not shape
            )
            and worker.has_time(shape, state.now)
            and not ((standing := worker.standings.get(queue.category)) and standing.is_barred)
        ),
        shape,
    )


def idle_nodes(state: State, queue: TaskQueue) -> list[Worker]:
    """Where the queue's first task can start now, if anywhere. The command runs on the first."""
    number = queue.stated.nodes
    idle = (w for w in state.pool.workers.values() if not (w.running or w.pending or w.span))
    if not queue.stated.depth:
        idle = (worker for worker in idle if not worker.lending)
    for group in sorted(_candidates(state, queue, idle), key=len):
        if len(group) >= number:
            group.sort(key=lambda worker: (not worker.gathering, worker.offer.node_name, worker.offer.host))
            if first := next((w for w in group if quarantine.trusted_with(state, w, queue)), None):
                return [first, *(worker for worker in group if worker is not first)][:number]
    return []


def may_go_first(state: State, shape: Shape) -> bool:
    """Whether it may take idle workers before tasks on one node have had their pick.

    Emptying a worker wastes some of its time. So, up to a quarter of the pool, workers that are empty already
    go to such a task even if earlier tasks of its priority are waiting.
    """
    if not (order := state.backlog.order) or _rank(shape) < order[0][0]:
        return True
    workers = state.pool.workers.values()
    taken = shape.requirement.nodes + sum(bool(worker.span) for worker in workers)
    return _rank(shape)[0] == order[0][0][0] and taken <= len(workers) // 4


def reserve(state: State) -> None:
    pool = state.pool
    pool.groups_changed = state.backlog.multinode_changed = False
    pool.changes_at_gathering = pool.changes
    for shape, gathering in list(state.gatherings.items()):
        if shape not in state.backlog.multinode:
            _set_workers(state, gathering, [])
            del state.gatherings[shape]
    for shape in in_order(state):
        gathering = state.gatherings.setdefault(shape, Gathering(shape, _rank(shape)))
        if gathering.rank != _rank(shape):
            gathering.rank, gathering.since = _rank(shape), None
            for worker in gathering.workers:
                pool.wake(worker)
        _set_workers(state, gathering, _choose(state, gathering))


def _choose(state: State, gathering: Gathering) -> list[Worker]:
    """Once later tasks want them, it keeps its choice, and adds a set each time that its wait doubles."""
    assert gathering.shape.listed
    number, since = gathering.shape.requirement.nodes, gathering.since
    groups = _candidates(state, gathering.shape.listed[2], state.pool.workers.values())
    groups = [group for group in groups if len(group) >= number]
    chosen: dict[Worker, None] = {}
    for group in groups if since is not None else ():
        if len(kept := [worker for worker in group if worker.gathering is gathering]) >= number:
            chosen |= dict.fromkeys(kept)
    sets = 1 if since is None else 1 + int(math.log2(1 + (state.now - since) / PATIENCE_S))
    for _ in range(sets - math.ceil(len(chosen) / number)):
        # Dispatch fills the first workers first, so the last are taken here.
        rests = [
            sorted(
                ((_free_at(state, _shipments(w)), w) for w in reversed(group) if w not in chosen),
                key=lambda pair: pair[0],
            )[:number]
            for group in reversed(groups)
        ]
        best = min(filter(None, rests), key=lambda rest: rest[-1][0], default=[])
        chosen |= dict.fromkeys(worker for _, worker in best)
    return list(chosen)


def _set_workers(state: State, gathering: Gathering, workers: list[Worker]) -> None:
    wanted = set(workers)
    for worker in gathering.workers:
        if worker.gathering is gathering and worker not in wanted:
            worker.gathering = None
            state.update_standby(worker)
            state.pool.wake(worker)
    for worker in workers:
        if worker.gathering is not gathering:
            worker.gathering, worker.gathered_after = gathering, state.shipments_made
            state.update_standby(worker)
            if gathering.since is not None:
                recall.ask_back(state, worker)
    gathering.workers = workers


def _shipments(worker: Worker) -> list[Shipment]:
    shipment = worker.span and worker.span.record.shipment
    return [shipment] if shipment else list(worker.shipments.values())


def _expected_s(queue: TaskQueue) -> float | None:
    return queue.stated.expected_s or queue.category.mean_s()


def _free_at(state: State, shipments: list[Shipment]) -> float:
    """An attempt that is overdue, or of unknown length, is taken to go on for half as long again."""
    now, latest = state.now, -math.inf
    for shipment in shipments:
        due = shipment.started_at + (_expected_s(shipment.queue) or 0.0)
        latest = max(latest, due if due > now else now + (now - due) / 2)
    return latest


def may_fill_in(state: State, worker: Worker, queue: TaskQueue) -> float:
    """How many of the queue's tasks may start on this reserved worker, room permitting."""
    gathering = worker.gathering
    assert gathering and queue.entry
    if queue.entry[0] < gathering.rank:
        return math.inf
    if gathering.since is None:
        gathering.since = state.now
        _review_later(state, gathering, state.now)
    # Tasks that fill in do not make time for more of their kind, so the wait has an end.
    awaited, is_filled = [], False
    for other in gathering.workers:
        for shipment in _shipments(other) if other.offer.group == worker.offer.group else ():
            record = next(iter(shipment.records.values()))
            if shipment.number <= other.gathered_after or (-record.priority, record.task.id) < gathering.rank:
                awaited.append(shipment)
            else:
                is_filled |= _expected_s(shipment.queue) is None
    if (expected_s := _expected_s(queue)) is None:
        return bool(awaited) and not is_filled  # One at a time, to learn how long they take.
    return math.inf if state.now + expected_s <= _free_at(state, awaited) else 0


def _review_later(state: State, gathering: Gathering, since: float) -> None:
    """As time passes, more may fill in, and more workers are reserved."""
    delay_s = min(max(_LEAST_REVIEW_S, (state.now - since) / 4), _MOST_REVIEW_S)
    state.timers.at(state.now + delay_s, _review, state, gathering, since)


def _review(state: State, gathering: Gathering, since: float) -> None:
    if gathering.since == since and gathering.workers:
        state.pool.groups_changed = True
        for worker in gathering.workers:
            state.pool.wake(worker)
        _review_later(state, gathering, since)
    elif gathering.since == since:
        gathering.since = None
