"""Workers that join, change and leave, and what becomes of their tasks.

A lost worker's tasks are queued again at once. But the worker may only have lost its connection, or its
manager, and still be running them. So it lists its attempts when it joins, and each is taken over if no later
one has been sent. For example, attempt 1 of a task is on a worker whose link is cut for 5 s. If no other
worker had room meanwhile, attempt 1 goes on, and the loss is struck from the task's history.
"""

import itertools
import math
from collections.abc import Mapping

from msgspec.structs import replace

from workyard.model.offer import Offer
from workyard.model.records import Departure
from workyard.model.resources import Allocation, Request
from workyard.model.result import Outcome, failure
from workyard.model.survey import Finding, Survey, differences
from workyard.model.task import Spec, Task
from workyard.scheduler.actions import Dismissal
from workyard.scheduler.sizing import fitness
from workyard.scheduler.sizing.requirements import allocate
from workyard.scheduler.state.entities import Shipment, Span, TaskQueue, TaskRecord, Worker, WorkerHealth
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import AWAITED, SENT_AHEAD, WAITING
from workyard.scheduler.tasks import early_starts, lifecycle, recall, retries, shipments

_EVICTION_CANDIDATES = 64


def join(state: State, offer: Offer, address: str, attempts: Mapping[int, int]) -> None:
    worker = Worker(offer, address, state.now, state.pool.to_ask)
    worker.health = WorkerHealth.SUSPECT if offer.host in state.pool.convicted else WorkerHealth.SOUND
    state.pool.add(worker)
    state.pool.counts.joined += 1
    _reconsider_unfit(state, worker)
    early_starts.take_back(state)  # Its last connection may have ended in this very turn.
    kept = []
    for task_id, attempt in attempts.items():
        record = state.records.get(task_id)
        if record is None or record.history is None or record.state not in (AWAITED, WAITING):
            continue
        if record.history.last_worker == worker.name and record.task.attempt == attempt:
            lifecycle.withdraw(state, record)
            kept.append(record)
    _give_up_on(state, worker.name)
    state.pool_resources.worker_heard(worker.name, state.now)
    _adopt(state, worker, kept)


def _reconsider_unfit(state: State, worker: Worker) -> None:
    for shape in [shape for shape in state.backlog.unfit if worker.allocation(shape)]:
        state.backlog.bring_back(shape)
        shape.able = worker


def _adopt(state: State, worker: Worker, records: list[TaskRecord]) -> None:
    """The worker still has these attempts from an earlier connection or manager."""
    for record in records:
        history = record.ensure_history()
        history.losses -= history.charged
        history.starts -= history.charged
        history.charged, history.last_worker = False, ""
        record.queue = state.queue(record.spec, history)
    for queue, alike in itertools.groupby(records, lambda record: record.queue):
        allocation = allocate(queue.shape.requirement, worker.offer) or Allocation(
            min(1, worker.offer.resources.cores)
        )
        members = list(alike)
        for some in [[record] for record in members] if allocation.gpus % 1 else [members]:
            _ship_again(state, worker, queue, allocation, some)


def _ship_again(
    state: State, worker: Worker, queue: TaskQueue, allocation: Allocation, records: list[TaskRecord]
) -> None:
    ahead = worker.offer.queues and bool(worker.pending or worker.free.count(allocation) < len(records))
    if allocation.gpus % 1:
        allocation = worker.free.on_one_gpu(allocation)[0]
    shipment = shipments.open_shipment(state, worker, queue, allocation, records, ahead=ahead)
    if ahead:
        recall.leave_pending(state, shipment)
    else:
        worker.take_room(shipment, len(records))


def restore(state: State, spec: Spec, task: Task, name: str) -> None:
    record = state.records[task.id] = TaskRecord(task, spec, state.queue(spec), state.now, task.priority)
    counts = record.category.counts
    counts.submitted += 1
    if not lifecycle.admit(state, record):
        return
    counts.dispatched += 1
    if worker := state.pool.workers.get(name):
        _adopt(state, worker, [record])
        return
    if name not in state.awaited:
        state.timers.at(state.now + state.silence_s, _give_up_on, state, name)
    state.awaited.setdefault(name, {})[task.id] = record
    record.move(AWAITED)
    state.pool_resources.hold(record.queue.stated.pooled, 1)
    record.ensure_history().last_worker = name
    counts.on_workers += 1
    state.update_limit(record.category)


def unclaimed(state: State, request: Request, name: str, news: str) -> None:
    """Such an attempt holds the run's own resources like any other."""
    resources = state.pool_resources
    pooled = resources.split(request)[1]
    resources.hold(pooled, 1 if news == "found" else -1)
    if news == "found":
        resources.restarted_at = state.now
    elif news == "dropped":
        state.presume_running(pooled, name, resources.restarted_at)


def _give_up_on(state: State, name: str) -> None:
    for record in list(state.awaited.get(name, {}).values()):
        lifecycle.withdraw(state, record)
        record.ensure_history().charged = True
        message = f"its worker, {name}, did not bring it back after the manager restarted"
        retries.after_loss(state, record, failure(record.task.id, record.task.attempt, Outcome.LOST, message))
    state.awaited.pop(name, None)


def change(state: State, offer: Offer) -> None:
    if (worker := state.pool.workers.get(offer.worker)) is None:
        return
    old, new = worker.offer.resources, offer.resources
    worker.free.take(old, 1)
    worker.free.take(new, -1)
    state.pool.cores += new.cores - old.cores
    worker.offer = replace(offer, worker=worker.name, host=worker.offer.host)
    worker.ends_at = math.inf if offer.time_left_s is None else state.now + offer.time_left_s
    worker.allocations.clear()
    worker.advance(state.now)
    state.pool.refresh(worker)
    _reconsider_unfit(state, worker)


def surveyed(state: State, name: str, survey: Survey, finding: Finding) -> None:
    if (worker := state.pool.workers.get(name)) is None or survey not in worker.findings.asked:
        return
    worker.findings.asked[survey] = finding
    if finding not in (earlier := state.pool.ever_found.setdefault(survey, [])):
        earlier.append(finding)
    worker.allocations.clear()
    state.pool.refresh(worker)
    # Even if they are still unfit, the reason may now be another.
    for shape in [shape for shape in state.backlog.unfit if shape.requirement.survey == survey]:
        state.backlog.bring_back(shape)
    host = worker.offer.host
    if majors := differences(survey, finding, major=True):
        problem, remedy = fitness.other_versions(majors)
        text = f"the worker on {host} {problem}, so it gets none of its calls. {remedy}"
        state.say_once(text, problem)
    else:
        for lesser in differences(survey, finding, major=False):
            state.say_once(f"the worker on {host} {fitness.other_versions([lesser])[0]}", lesser)


def update_usable(state: State, worker: Worker) -> None:
    """Take note that the worker may have become unusable, or usable again."""
    state.pool.refresh(worker)
    if not worker.usable:
        recall.ask_back(state, worker)
        state.pool.unreserve(worker)


def leaving(state: State, name: str, why: Departure) -> None:
    if worker := state.pool.workers.get(name):
        worker.leaving = why
        update_usable(state, worker)


def left(state: State, name: str) -> None:
    if worker := state.pool.workers.get(name):
        _leave(state, worker, worker.leaving or "lost")


def _leave(state: State, worker: Worker, why: Departure) -> None:
    pool = state.pool
    pool.remove(worker)
    setattr(pool.counts, why, getattr(pool.counts, why) + 1)
    state.pool.unreserve(worker)
    state.prefetching.pop(worker, None)
    worker.pending.clear()
    if worker.span and worker in worker.span.others:
        _lose_node(state, worker.span, worker, why)
    temporaries = list(state.temporaries.kept_on.get(worker.name, {}).values())
    for kept in temporaries:
        state.temporaries.take_off_worker(kept)
    for shipment in [*worker.shipments.values(), *worker.lending.values()]:
        for record in reversed(list(shipment.records.values())):
            started = record.state is not SENT_AHEAD
            shipments.take_off(state, record, shipment, ran=started)
            state.presume_running(record.queue.stated.pooled, worker.name, state.now)
            _requeue_or_charge(state, record, shipment, worker, why, started)
    lifecycle.block_users(state, temporaries)
    for category in worker.standings:
        del category.standings[worker]
        if category.in_doubt:
            state.categories_to_review[category] = None
    worker.standings.clear()
    worker.allocations.clear()
    state.actions.kill.pop(worker.name, None)
    state.actions.recall.pop(worker.name, None)
    state.actions.standby.pop(worker.name, None)


def _lose_node(state: State, span: Span, worker: Worker, why: Departure) -> None:
    """That ends the attempt on all of its nodes, unless it has ended by itself and may be a success."""
    record, shipment = span.record, span.record.shipment
    assert shipment
    span.lost = worker.offer.host
    if span.failure or not shipment.returning:
        lifecycle.withdraw(state, record)
        _requeue_or_charge(state, record, shipment, worker, why, started=True)


def _requeue_or_charge(
    state: State, record: TaskRecord, shipment: Shipment, worker: Worker, why: Departure, started: bool
) -> None:
    """Only a task that is known to have started is charged with the loss of its worker."""
    history = record.ensure_history()
    history.near = history.shunned_host = ""
    history.last_worker, history.charged = worker.name, started and why == "lost"
    if not started and record.spec.retry_on_loss:
        history.stranded += why == "lost"
        record.category.counts.dispatched -= 1
        lifecycle.enqueue(state, record)
        return
    outcome, verb = (Outcome.LOST, "was lost") if why == "lost" else (Outcome.EVICTED, "had to stop")
    message = f"its worker on {worker.offer.host} {verb}"
    result = failure(record.task.id, record.task.attempt, outcome, message, state.now - shipment.started_at)
    result = retries.account(shipment, result)
    if why == "lost":
        if worker.offer.dies_of_oom and not record.spec.whole_worker:
            retries.suspect_memory(state, record, shipment, result)
        retries.after_loss(state, record, result)
    else:
        retries.after_eviction(state, record, shipment, result)


def dismiss(state: State, worker: Worker, why: Departure, reason: str) -> None:
    _leave(state, worker, why)
    state.actions.dismiss.append(Dismissal(worker.name, why, reason))


def evict_another(state: State, name: str) -> None:
    """Disconnect one of the latest to join, which has least in its cache, and an idle one if possible."""
    recent = itertools.islice(reversed(state.pool.workers.values()), _EVICTION_CANDIDATES)
    if others := [worker for worker in recent if worker.name != name and not worker.offer.local]:
        worker = min(others, key=lambda worker: worker.is_busy)
        _leave(state, worker, "evicted")
        state.actions.dismiss.append(Dismissal(worker.name, "evicted", "", may_return=True))


def drain(state: State, worker_or_host: str, undo: bool) -> int:
    """Each worker finishes what it has started, and is then dismissed."""
    workers = state.pool.named(worker_or_host)
    for worker in workers:
        worker.draining = not undo
        state.draining[worker] = None
        if undo:
            del state.draining[worker]
        update_usable(state, worker)
    return len(workers)


def dismiss_drained(state: State) -> None:
    for worker in [worker for worker in state.draining if not worker.is_busy]:
        del state.draining[worker]
        if worker.connected:
            dismiss(state, worker, "released", "it was drained")


def dismiss_idle(state: State, limit: int | None, reason: str, keep: set[Worker] | None = None) -> int:
    workers = state.pool.workers.values()
    idle = [w for w in workers if not (w.is_busy or w.gathering or w.offer.local or w in (keep or ()))]
    idle = sorted(idle, key=lambda worker: worker.name in state.temporaries.kept_on)[:limit]
    for worker in idle:
        dismiss(state, worker, "released", reason)
    return len(idle)


def block(state: State, host: str, seconds: float | None) -> None:
    until = math.inf if seconds is None else state.now + seconds
    state.pool.block_until(host, until)
    for worker in state.pool.hosts.get(host, ()):
        update_usable(state, worker)
    if seconds is not None:
        state.timers.at(until, _unblock, state, host, until)


def _unblock(state: State, host: str, until: float) -> None:
    if state.pool.blocked.get(host) == until:
        state.pool.block_until(host, 0)
