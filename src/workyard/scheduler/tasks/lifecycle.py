"""A task's life outside workers: admitted, blocked, queued, and settled exactly once.

Every change goes the same way. `withdraw` takes a task out of wherever it is, and puts that place's counts
right. Then exactly one of `enqueue`, `delay` and `settle` gives it a new place. For example, a running task
is cancelled by `withdraw`, which kills its attempt, and `settle`, which also fails its dependants.

A task enters a queue only if the temporary results that it uses are at hand. Otherwise they are computed
again, and it is blocked on them as on any unfinished parent.
"""

import math

from workyard.model.resources import Resources
from workyard.model.result import Outcome, Result, failure, why_parent_failed
from workyard.model.task import Parent, Spec, Task, grace_of, show_id
from workyard.scheduler.sizing.requirements import UNSTATED, needed
from workyard.scheduler.state.entities import Shape, TaskRecord
from workyard.scheduler.state.pool import by_group
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import (
    AWAITED,
    BLOCKED,
    ENDED,
    HELD,
    READY,
    SENT_AHEAD,
    SETTLED,
    WAITING,
)
from workyard.scheduler.state.temporaries import Temporary
from workyard.scheduler.tasks import locality, shipments


def submit(state: State, spec: Spec, tasks: list[Task]) -> None:
    queue, now, records = state.queue(spec), state.now, state.records
    category = queue.category
    category.counts.submitted += len(tasks)
    is_open = category.state == "open"
    plain, depth = [], spec.depth
    for task in tasks:
        # The least step up for each level makes a tree run depth first, so that few parents wait at once.
        priority = task.priority + depth * math.ulp(task.priority) if depth else task.priority
        record = records[task.id] = TaskRecord(task, spec, queue, now, priority)
        if task.extra is None and is_open:
            plain.append(record)
        elif admit(state, record):
            _ready(state, record)
    if plain:
        queue.extend(plain)
        state.backlog.rank(queue)


def count_reused(state: State, category: str, number: int) -> None:
    counts = state.category(category).counts
    counts.submitted += number
    counts.succeeded += number
    counts.reused += number


def admit(state: State, record: TaskRecord) -> bool:
    """Whether a new task is ready. If not, it is now blocked or settled."""
    extra = record.task.extra
    if extra is None:
        return True
    if state.temporaries.known:
        state.temporaries.note_uses(record.task)
    for parent in extra.parents:
        if parent.result is not None and parent.result.outcome:
            settle(state, record, _parent_failed(record, parent.result))
            return False
    if extra.deadline is not None:
        state.timers.at(extra.deadline, _expire, state, record.task.id)
    for parent in extra.parents:
        if parent.result is None:
            _depend(state, record, parent)
    if extra.not_before > state.now:
        delay(state, record, extra.not_before)
    elif record.parents_left:
        block(record)
    return record.state is READY


def block(record: TaskRecord) -> None:
    record.move(BLOCKED)
    record.category.counts.blocked += 1


def delay(state: State, record: TaskRecord, until: float) -> None:
    block(record)
    record.parents_left += 1
    record.ensure_history().resume_at = until
    state.timers.at(until, _resume, state, record.task.id)


def _resume(state: State, task_id: int) -> None:
    if (record := state.records.get(task_id)) and unblocks(record):
        enqueue(state, record)


def unblocks(record: TaskRecord) -> bool:
    """One of the things that blocked the task is over. Was it the last?"""
    record.parents_left -= 1
    if record.parents_left or record.state is not BLOCKED:
        return False
    record.move(READY)
    record.category.counts.blocked -= 1
    return True


def _expire(state: State, task_id: int) -> None:
    if record := state.records.get(task_id):
        end(state, record, Outcome.DEADLINE, "the task did not finish by its deadline")


def enqueue(state: State, record: TaskRecord) -> None:
    if (category := record.category).state != "open":
        state.categories_to_review[category] = None
        if category.halts(record):
            settle(state, record, _halted(record))
            return
    if state.temporaries.known and (lost := state.temporaries.lost_parents(record.task)):
        _await_recomputation(state, record, lost)
        return
    queue = record.queue = state.queue(record.spec, record.history)
    record.since = state.now
    queue.extend([record])
    state.backlog.rank(queue)


def _ready(state: State, record: TaskRecord) -> None:
    extra = record.task.extra
    if extra and extra.parents and (wait_s := locality.prefer(state, record, extra.parents)) is not None:
        prefer_for(state, record, wait_s)
    enqueue(state, record)


def prefer_for(state: State, record: TaskRecord, seconds: float) -> None:
    """Let the task's preference for a worker, or against a host, lapse after this long."""
    state.timers.at(state.now + seconds, _lapse, state, record.task.id, record.task.attempt)


def _lapse(state: State, task_id: int, attempt: int) -> None:
    record = state.records.get(task_id)
    if (
        record is None
        or record.task.attempt != attempt
        or not (record.ensure_history().shunned_host or record.ensure_history().near)
    ):
        return
    if record.state is WAITING:
        relax_or_fail(state, record)
    else:
        record.ensure_history().shunned_host = record.ensure_history().near = ""


def relax_or_fail(state: State, record: TaskRecord) -> None:
    """Give up a waiting task's preference, or else its hope of being staged on another worker."""
    history = record.ensure_history()
    withdraw(state, record)
    if history.shunned_host or history.near:
        history.shunned_host = history.near = ""
        enqueue(state, record)
    else:
        assert history.result
        settle(state, record, history.result)


def temporary_needed(state: State, task_id: int, user: int | None) -> None:
    """If it is lost, compute it again. Its user's attempt is killed at no charge, and follows it."""
    kept = state.temporaries.known.get(task_id)
    if kept is None or kept.result is None or kept.is_at_hand:
        return
    if user is None:
        _recompute(state, [task_id])
    elif record := state.records.get(user):
        withdraw(state, record)
        enqueue(state, record)


def temporary_lost(state: State, task_id: int, attempt: int) -> None:
    kept = state.temporaries.known.get(task_id)
    if kept and kept.worker and kept.result and kept.result.attempt == attempt:
        if not kept.copy:
            state.actions.discard.append(kept.result)
        state.temporaries.take_off_worker(kept)
        block_users(state, [kept])


def block_users(state: State, temporaries: list[Temporary]) -> None:
    """Their worker no longer has these. A task that is already on a worker may have its own copy."""
    for user in sorted({user for kept in temporaries if not kept.is_at_hand for user in kept.users}):
        if (record := state.records.get(user)) and record.state is WAITING:
            withdraw(state, record)
            enqueue(state, record)


def _await_recomputation(state: State, record: TaskRecord, lost: list[Parent]) -> None:
    _recompute(state, [parent.id for parent in lost])
    if failed := _point_at_recomputation(state, lost):
        settle(state, record, _parent_failed(record, failed))
        return
    for parent in lost:
        _depend(state, record, parent)
    block(record)


def _recompute(state: State, ids: list[int]) -> None:
    for kept in state.temporaries.begin_recomputing(ids):
        counts = state.category(kept.spec.category).counts
        if counts.succeeded > counts.reused:
            counts.submitted -= 1
            counts.succeeded -= 1
        _point_at_recomputation(state, state.temporaries.lost_parents(kept.task))
        submit(state, kept.spec, [kept.task])


def _point_at_recomputation(state: State, lost: list[Parent]) -> Result | None:
    """Gives the result of one that has failed at once, as in a halted category."""
    for parent in lost:
        kept = state.temporaries.known[parent.id]
        parent.result = None if kept.is_recomputing else kept.result
    return next((parent.result for parent in lost if parent.result), None)


def _depend(state: State, record: TaskRecord, parent: Parent) -> None:
    record.parents_left += 1
    state.dependants.setdefault(parent.id, []).append((record, parent))


def withdraw(state: State, record: TaskRecord, *, with_grace: bool = False) -> None:
    """Take the task out of wherever it is, killing its attempt if it has one."""
    counts = record.category.counts
    if record.state is WAITING:
        record.queue.remove(record)
        state.backlog.rank(record.queue)
        if record.category.in_doubt:
            state.categories_to_review[record.category] = None
    elif (shipment := record.shipment) is not None:
        name, grace_s = shipment.worker.name, grace_of(record.spec) if with_grace else 0.0
        (state.actions.interrupt if grace_s else state.actions.kill).setdefault(name, []).append(
            record.task.id
        )
        state.presume_running(shipment.queue.stated.pooled, name, state.now, grace_s)
        shipments.take_off(state, record, shipment, ran=record.state is not SENT_AHEAD)
    elif record.state is BLOCKED:
        record.move(READY)
        counts.blocked -= 1
    elif record.state is AWAITED:
        record.move(READY)
        del state.awaited[worker := record.ensure_history().last_worker][record.task.id]
        state.pool_resources.hold(record.queue.stated.pooled, -1)
        state.presume_running(record.queue.stated.pooled, worker, record.since)
        counts.on_workers -= 1
        state.update_limit(record.category)
    elif record.state is HELD:
        history = record.ensure_history()
        assert history.held_by and history.held_by.streak
        del history.held_by.streak.held[record.task.id]
        history.held_by = None
        counts.held -= 1
        record.move(ENDED)


def end(state: State, record: TaskRecord, outcome: Outcome, message: str) -> None:
    withdraw(state, record)
    settle(state, record, failure(record.task.id, record.task.attempt, outcome, message))


def end_all(state: State, records: list[TaskRecord], outcome: Outcome, message: str) -> None:
    """All are withdrawn first, so that one whose parent is among them gets this outcome too."""
    for record in records:
        withdraw(state, record)
    for record in records:
        end(state, record, outcome, message)


def cancel(state: State, ids: list[int], at_once: bool = False) -> int:
    records = [state.records[task_id] for task_id in dict.fromkeys(ids) if task_id in state.records]
    for record in () if at_once else records:
        withdraw(state, record, with_grace=True)
    end_all(state, records, Outcome.CANCELLED, "the task was cancelled")
    return len(records)


def fail_unfit(
    state: State, name: str, least: Resources, features: set[str], nodes: int, message: str
) -> int:
    """Fail the category's waiting tasks that need just this, unless a connected worker could run them."""
    category = state.categories.get(name)
    records = [
        record
        for queue in (category.queues.values() if category else ())
        if (needed(queue.shape.requirement), set(queue.stated.features)) == (least, features)
        and queue.stated.nodes == nodes
        and not state.pool.awaits_finding(queue.shape.requirement)
        and not _could_run(state, queue.shape)
        for record in queue.records()
    ]
    end_all(state, records, Outcome.UNFIT, message)
    return len(records)


def _could_run(state: State, shape: Shape) -> bool:
    able = [w for w in state.pool.workers.values() if w.allocation(shape) and w.has_time(shape, state.now)]
    nodes = shape.requirement.nodes
    return any(len(group) >= nodes for group in by_group(able, shape)) if nodes > 1 else bool(able)


def settle(state: State, record: TaskRecord, result: Result) -> None:
    """Give a withdrawn task its one result."""
    _count_result(state, record, result)
    if record.task.id in state.dependants:
        settle_dependants(state, result)


def _count_result(state: State, record: TaskRecord, result: Result) -> None:
    record.move(SETTLED)
    del state.records[record.task.id]
    state.temporaries.deliver(state.actions, result)
    if record.history is not None:
        forget_history(record)
    counts, outcome = record.category.counts, result.outcome
    if outcome is Outcome.CANCELLED:
        counts.cancelled += 1
        counts.cancelled_children += record.spec.depth > 0
    else:
        counts.failed += 1
        cause = outcome.name.lower()
        counts.failed_by_cause[cause] = counts.failed_by_cause.get(cause, 0) + 1


def forget_history(record: TaskRecord) -> None:
    record.category.retrying.pop(record, None)
    if record.ensure_history().grown != UNSTATED:
        record.category.enlarged -= 1


def settle_dependants(state: State, result: Result) -> None:
    """Release or fail the dependants of a settled task, and theirs in turn."""
    settled = [result]
    while settled:
        result = settled.pop()
        for record, parent in state.dependants.pop(result.id, ()):
            rested = bool(state.rests_on) and stop_resting(state, record, result.id)
            if record.state in (READY, ENDED, SETTLED) or not (rested or record.state is BLOCKED):
                continue  # It has its result, or has been withdrawn to be given one.
            if result.outcome:
                withdraw(state, record)
                verdict = _parent_failed(record, result)
            else:
                parent.result = result if parent.uses_value else Result(result.id)
                if rested and record.task.id not in state.rests_on:
                    state.rest_over.append(record.task.id)
                if rested or not unblocks(record):
                    continue
                if not record.category.halts(record):
                    _ready(state, record)
                    continue
                verdict = _halted(record)
            _count_result(state, record, verdict)
            settled.append(verdict)


def stop_resting(state: State, record: TaskRecord, parent_id: int) -> bool:
    """Whether the task did rest on that parent. See `early_starts`."""
    parents = state.rests_on.get(record.task.id)
    if not parents or parent_id not in parents:
        return False
    parents.remove(parent_id)
    if not parents:
        del state.rests_on[record.task.id]
    return True


def _halted(record: TaskRecord) -> Result:
    return failure(record.task.id, record.task.attempt, Outcome.HALTED, record.category.halt_message)


def _parent_failed(record: TaskRecord, parent: Result) -> Result:
    why = why_parent_failed(parent, f"task {show_id(parent.id)}")
    return failure(record.task.id, record.task.attempt, Outcome.PARENT_FAILED, why)
