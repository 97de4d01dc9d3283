"""Where each unfinished task is, and why it is not running."""

import itertools
from collections.abc import Iterable

from workyard.model.status import TaskState, TaskStatus
from workyard.model.task import show_id
from workyard.model.units import count, show_duration, some_of
from workyard.scheduler import grants
from workyard.scheduler.job import AWAITED, BLOCKED, HELD, Job
from workyard.scheduler.lane import Lane
from workyard.scheduler.needs import allocate
from workyard.scheduler.state import State


def list_tasks(
    state: State,
    ids: Iterable[int] | None,
    wanted: TaskState | None,
    category: str | None,
    limit: int,
    now: float,
) -> list[TaskStatus]:
    jobs: Iterable[Job] = state.jobs.values()
    if ids is not None:
        jobs = (state.jobs[task_id] for task_id in ids if task_id in state.jobs)
    elif wanted in ("queued", "running", "returning"):
        on_workers = (g.jobs for worker in state.pool.workers.values() for g in worker.grants.values())
        jobs = (job for group in (*on_workers, *state.awaited.values()) for job in group.values())
    chosen = (
        job for job in jobs if category in (None, job.spec.category) and wanted in (None, _state_of(job))
    )
    reasons: dict[Lane, str] = {}
    return [_describe(state, job, reasons, now) for job in itertools.islice(chosen, max(0, limit))]


def _state_of(job: Job) -> TaskState:
    if (grant := job.grant) is not None:
        return "returning" if grant.returning else "running" if grants.has_started(job, grant) else "queued"
    if job.state is AWAITED:
        return "queued"
    return "blocked" if job.state is BLOCKED else "held" if job.state is HELD else "waiting"


def _describe(state: State, job: Job, reasons: dict[Lane, str], now: float) -> TaskStatus:
    task, grant, past = job.task, job.grant, job.past
    status = TaskStatus(
        id=task.id,
        category=job.spec.category,
        state=_state_of(job),
        command="" if job.spec.function else task.body.decode(errors="replace"),
        label=task.extra.label if task.extra else "",
        priority=task.priority,
        attempt=task.attempt,
        since=job.since,
    )
    if grant is not None:
        status.worker, status.allocation, status.since = grant.worker.name, grant.allocation, grant.started_at
        if status.state == "queued":
            status.why = "it was sent ahead, and starts when its worker has room"
    elif past and job.state is AWAITED:
        status.worker = past.last_worker
        status.why = "the manager restarted, and waits for the worker that was running it"
    elif past and past.held_by:
        status.worker = past.held_by.worker.name
        status.why = "it failed on a worker that may be at fault, and waits to see how other workers do"
    elif job.state is BLOCKED:
        status.why = _why_blocked(job, now)
    else:
        if job.lane not in reasons:
            reasons[job.lane] = _why_waiting(state, job.lane, now)
        status.why = reasons[job.lane]
    return status


def _why_blocked(job: Job, now: float) -> str:
    parents = (
        [parent.id for parent in job.task.extra.parents if parent.result is None] if job.task.extra else []
    )
    if not parents:
        return f"it may not start for another {show_duration(max(0, job.history().resume_at - now))}"
    return f"it waits for task{'s' * (len(parents) > 1)} {some_of(map(show_id, parents))}"


def _why_waiting(state: State, lane: Lane, now: float) -> str:
    category, shape, policy, workers = lane.category, lane.shape, state.policy, state.pool.workers.values()
    if not workers:
        return "no worker is connected"
    if not state.gathered and len(workers) < policy.wait_for_workers:
        return f"nothing starts until {count(policy.wait_for_workers, 'worker')} have connected"
    if lane.ask.near:
        return f"it waits a moment for {lane.ask.near}, which keeps its data"
    large_enough = [worker for worker in workers if allocate(shape.need, worker.offer)]
    able = [worker for worker in large_enough if worker.is_fit(shape.need)]
    survey = shape.need.survey
    if not able and survey and any(worker.finding(survey) is None for worker in large_enough):
        return "no worker has yet said whether it has the program's directory and libraries"
    if not able:
        return f"it fits no connected worker: {state.pool.why_unfit(shape.need)}"
    if category.state != "open" and not lane.ask.is_probe:
        return f"{category.name} keeps failing, so only probes are started until one succeeds"
    if category.paused:
        return f"{category.name} may have only {category.policy.max_running} running at once"
    if policy.max_running is not None and state.on_workers - state.with_results >= policy.max_running:
        return f"the run may have only {policy.max_running} running at once"
    able = [worker for worker in able if worker.usable]
    if not able:
        return "every worker that it fits is draining, blocked or quarantined"
    if not any(worker.has_time(shape, now) for worker in able):
        needs_s = max(shape.need.least_s, shape.need.typical_s)
        return f"it needs about {show_duration(needs_s)}, and no worker has that much wall time left"
    return f"it waits its turn for room on the {count(len(able), 'worker')} that it fits"
