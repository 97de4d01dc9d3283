"""Where each unfinished task is, and why it is not running."""

import itertools
from collections.abc import Iterable

from workyard.model.resources import show_amount
from workyard.model.status import TaskState, TaskStatus
from workyard.model.task import show_id
from workyard.model.units import count, show_duration, some_of
from workyard.scheduler.sizing.requirements import allocate
from workyard.scheduler.state.entities import TaskQueue, TaskRecord
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import (
    AWAITED,
    BLOCKED,
    HELD,
    RETURNING,
    RUNNING,
    SENT_AHEAD,
    WAITING,
)

_SHOWN: dict[str, TaskState] = {
    BLOCKED: "blocked",
    WAITING: "waiting",
    SENT_AHEAD: "queued",
    AWAITED: "queued",
    RUNNING: "running",
    RETURNING: "returning",
    HELD: "held",
}


def list_tasks(
    state: State,
    ids: Iterable[int] | None,
    wanted: TaskState | None,
    category: str | None,
    limit: int,
    now: float,
) -> list[TaskStatus]:
    records: Iterable[TaskRecord] = state.records.values()
    if ids is not None:
        records = (state.records[task_id] for task_id in ids if task_id in state.records)
    elif wanted in ("queued", "running", "returning"):
        on_workers = (g.records for worker in state.pool.workers.values() for g in worker.shipments.values())
        records = (record for group in (*on_workers, *state.awaited.values()) for record in group.values())
    chosen = (
        record
        for record in records
        if category in (None, record.spec.category) and wanted in (None, _shown(record))
    )
    reasons: dict[TaskQueue, str] = {}
    return [_describe(state, record, reasons, now) for record in itertools.islice(chosen, max(0, limit))]


def _shown(record: TaskRecord) -> TaskState:
    return "blocked" if record.shipment and record.shipment.lent_at is not None else _SHOWN[record.state]


def _describe(state: State, record: TaskRecord, reasons: dict[TaskQueue, str], now: float) -> TaskStatus:
    task, shipment, history = record.task, record.shipment, record.history
    status = TaskStatus(
        id=task.id,
        category=record.spec.category,
        state=_shown(record),
        command="" if record.spec.function else task.body.decode(errors="replace"),
        label=task.extra.label if task.extra else "",
        priority=task.priority,
        attempt=task.attempt,
        since=record.since,
    )
    if family := state.family_of.get(task.id):
        status.parent = family.parent.task.id
    if shipment is not None:
        status.worker, status.allocation, status.since = (
            shipment.worker.name,
            shipment.allocation,
            shipment.started_at,
        )
        status.hosts = tuple(host.name for host in shipment.span.hosts) if shipment.span else ()
        if status.state == "queued":
            status.why = "it was sent ahead, and starts when its worker has room"
        elif status.state == "blocked":
            status.why = _why_lending(state, record)
    elif history and record.state is AWAITED:
        status.worker = history.last_worker
        status.why = "the manager restarted, and waits for the worker that was running it"
    elif history and history.held_by:
        status.worker = history.held_by.worker.name
        status.why = "it failed on a worker that may be at fault, and waits to see how other workers do"
    elif record.state is BLOCKED:
        status.why = _why_blocked(record, now)
    else:
        if record.queue not in reasons:
            reasons[record.queue] = _why_waiting(state, record.queue, now)
        status.why = reasons[record.queue]
    return status


def _why_lending(state: State, record: TaskRecord) -> str:
    family = state.families.get(record.task.id)
    children = some_of(map(show_id, sorted(family.unfinished))) if family else "known to the manager above"
    return f"it has lent its cores, and waits for its children: {children}"


def _why_blocked(record: TaskRecord, now: float) -> str:
    parents = (
        [parent.id for parent in record.task.extra.parents if parent.result is None]
        if record.task.extra
        else []
    )
    if not parents:
        return (
            f"it may not start for another {show_duration(max(0, record.ensure_history().resume_at - now))}"
        )
    return f"it waits for task{'s' * (len(parents) > 1)} {some_of(map(show_id, parents))}"


def _why_waiting(state: State, queue: TaskQueue, now: float) -> str:
    category, shape, policy, workers = queue.category, queue.shape, state.policy, state.pool.workers.values()
    if not workers:
        return "no worker is connected"
    if not state.has_enough_workers and len(workers) < policy.wait_for_workers:
        return f"nothing starts until {count(policy.wait_for_workers, 'worker')} have connected"
    if queue.stated.near:
        return f"it waits a moment for {queue.stated.near}, which keeps its data"
    large_enough = [worker for worker in workers if allocate(shape.requirement, worker.offer)]
    able = [worker for worker in large_enough if worker.findings.allow(shape.requirement)]
    survey = shape.requirement.survey
    if not able and survey and any(worker.findings.get(survey) is None for worker in large_enough):
        return "no worker has yet said whether it has the program's directory and libraries"
    if not able:
        return f"it fits no connected worker: {state.pool.why_unfit(shape.requirement)}"
    if queue.stated.nodes > 1 and shape in state.backlog.unfit:
        return state.backlog.unfit[shape]
    if category.state != "open" and not queue.stated.is_probe:
        return f"{category.name} keeps failing, so only probes are started until one succeeds"
    if category in state.at_halt:
        return f"{category.name} will be halted, as asked, if the results that are on their way stand"
    if category in state.in_gap:
        return f"{category.name} starts a task only every {show_duration(category.policy.start_gap_s)}"
    if category.paused:
        return f"{category.name} may have only {category.policy.max_running} running at once"
    if policy.max_running is not None and state.on_workers - state.with_results >= policy.max_running:
        return f"the run may have only {policy.max_running} running at once"
    if (pooled := queue.stated.pooled) and not state.pool_resources.free.count(pooled):
        total, lingering = state.pool_resources.total, state.pool_resources.lingering
        name = pooled.shortfall(state.pool_resources.free.left()) or ""
        why = f"it waits for {show_amount(name, pooled.get(name))} of the run's {total.get(name):,}"
        is_held = any(held.get(name) for _, held in lingering.values())
        return why + ". Some is held until a lost or killed attempt has surely stopped" * is_held
    able = [worker for worker in able if worker.usable]
    if not able:
        return "every worker that it fits is draining, blocked or quarantined"
    if not any(worker.has_time(shape, now) for worker in able):
        needs_s = max(shape.requirement.least_s, shape.requirement.typical_s)
        return f"it needs about {show_duration(needs_s)}, and no worker has that much wall time left"
    if queue.stated.nodes > 1:
        reserved = state.gatherings[shape].workers if shape in state.gatherings else []
        idle = sum(not worker.is_busy for worker in reserved)
        why = f"it waits for {queue.stated.nodes:,} workers of one group to be free together"
        return why + f": {len(reserved):,} are reserved, and {idle:,} of them idle" * bool(reserved)
    if all(worker.is_on_standby for worker in able):
        return "every worker that it fits is held or reserved for a task on several nodes"
    if shape.requirement.has_children and not any(w.room_for_parents(queue.stated.depth) for w in able):
        return "every worker that it fits has its fill of tasks that wait for their children"
    return f"it waits its turn for room on the {count(len(able), 'worker')} that it fits"
