"""A task's life outside workers: admitted, blocked, queued, and settled exactly once."""

from workyard.model.result import Outcome, Result, failure
from workyard.model.task import Parent, Resources, Spec, Task, show_id
from workyard.scheduler import grants, locality
from workyard.scheduler.job import AWAITED, BLOCKED, HELD, LOOSE, WAITING, Job
from workyard.scheduler.lineage import Temporary
from workyard.scheduler.needs import UNSTATED, larger
from workyard.scheduler.state import State


def submit(state: State, spec: Spec, tasks: list[Task]) -> None:
    lane, now, jobs = state.lane(spec), state.now, state.jobs
    category = lane.category
    category.counts.submitted += len(tasks)
    is_open = category.state == "open"
    plain = []
    for task in tasks:
        job = jobs[task.id] = Job(task, spec, lane, now, task.priority)
        if task.extra is None and is_open:
            plain.append(job)
        elif admit(state, job):
            _ready(state, job)
    if plain:
        lane.extend(plain)
        state.backlog.rank(lane)


def count_reused(state: State, category: str) -> None:
    counts = state.category(category).counts
    counts.submitted += 1
    counts.succeeded += 1
    counts.reused += 1


def admit(state: State, job: Job) -> bool:
    """Whether a new task is ready. If not, it is now blocked or settled."""
    extra = job.task.extra
    if extra is None:
        return True
    if state.lineage.known:
        state.lineage.note_uses(job.task)
    for parent in extra.parents:
        if parent.result is not None and parent.result.outcome:
            settle(state, job, _orphaned(job, parent.result))
            return False
    if extra.deadline is not None:
        state.timers.at(extra.deadline, _expire, state, job.task.id)
    for parent in extra.parents:
        if parent.result is None:
            _depend(state, job, parent)
    if extra.not_before > state.now:
        delay(state, job, extra.not_before)
    elif job.parents_left:
        _block(job)
    return job.state is LOOSE


def _block(job: Job) -> None:
    job.state = BLOCKED
    job.category.counts.blocked += 1


def delay(state: State, job: Job, until: float) -> None:
    _block(job)
    job.parents_left += 1
    job.history().resume_at = until
    state.timers.at(until, _resume, state, job.task.id)


def _resume(state: State, task_id: int) -> None:
    if (job := state.jobs.get(task_id)) and _unblocks(job):
        enqueue(state, job)


def _unblocks(job: Job) -> bool:
    """One of the things that blocked the task is over. Was it the last?"""
    job.parents_left -= 1
    if job.parents_left or job.state is not BLOCKED:
        return False
    job.state = LOOSE
    job.category.counts.blocked -= 1
    return True


def _expire(state: State, task_id: int) -> None:
    if job := state.jobs.get(task_id):
        end(state, job, Outcome.DEADLINE, "the task did not finish by its deadline")


def enqueue(state: State, job: Job) -> None:
    if (category := job.category).state != "open":
        state.troubled[category] = None
        if category.halts(job):
            settle(state, job, _halted(job))
            return
    if state.lineage.known and (lost := state.lineage.lost_parents(job.task)):
        _await_recomputation(state, job, lost)
        return
    lane = job.lane = state.lane(job.spec, job.past)
    job.since = state.now
    lane.extend([job])
    state.backlog.rank(lane)


def _ready(state: State, job: Job) -> None:
    extra = job.task.extra
    if extra and extra.parents and (wait_s := locality.prefer(state, job, extra.parents)) is not None:
        prefer_for(state, job, wait_s)
    enqueue(state, job)


def prefer_for(state: State, job: Job, seconds: float) -> None:
    """Let the task's preference for a worker, or against a host, lapse after this long."""
    state.timers.at(state.now + seconds, _lapse, state, job.task.id, job.task.attempt)


def _lapse(state: State, task_id: int, attempt: int) -> None:
    job = state.jobs.get(task_id)
    if job is None or job.task.attempt != attempt or not (job.history().shunned_host or job.history().near):
        return
    if job.state is WAITING:
        nowhere_else(state, job)
    else:
        job.history().shunned_host = job.history().near = ""


def nowhere_else(state: State, job: Job) -> None:
    """Give up a waiting task's preference, or else its hope of being staged on another worker."""
    past = job.history()
    withdraw(state, job)
    if past.shunned_host or past.near:
        past.shunned_host = past.near = ""
        enqueue(state, job)
    else:
        assert past.result
        settle(state, job, past.result)


def temporary_needed(state: State, task_id: int, user: int | None) -> None:
    """If it is lost, compute it again. Its user's attempt is killed at no charge, and follows it."""
    kept = state.lineage.known.get(task_id)
    if kept is None or kept.result is None or kept.is_at_hand:
        return
    if user is None:
        _recompute(state, [task_id])
    elif job := state.jobs.get(user):
        withdraw(state, job)
        enqueue(state, job)


def temporary_lost(state: State, task_id: int, attempt: int) -> None:
    kept = state.lineage.known.get(task_id)
    if kept and kept.worker and kept.result and kept.result.attempt == attempt:
        if not kept.copy:
            state.actions.discard.append(kept.result)
        state.lineage.take_off_worker(kept)
        block_users(state, [kept])


def block_users(state: State, temporaries: list[Temporary]) -> None:
    """Their worker no longer has these. A task that is already on a worker may have its own copy."""
    for user in sorted({user for kept in temporaries if not kept.is_at_hand for user in kept.users}):
        if (job := state.jobs.get(user)) and job.state is WAITING:
            withdraw(state, job)
            enqueue(state, job)


def _await_recomputation(state: State, job: Job, lost: list[Parent]) -> None:
    _recompute(state, [parent.id for parent in lost])
    if failed := _point_at_recomputation(state, lost):
        settle(state, job, _orphaned(job, failed))
        return
    for parent in lost:
        _depend(state, job, parent)
    _block(job)


def _recompute(state: State, ids: list[int]) -> None:
    for kept in state.lineage.begin_recomputing(ids):
        counts = state.category(kept.spec.category).counts
        if counts.succeeded > counts.reused:
            counts.submitted -= 1
            counts.succeeded -= 1
        _point_at_recomputation(state, state.lineage.lost_parents(kept.task))
        submit(state, kept.spec, [kept.task])


def _point_at_recomputation(state: State, lost: list[Parent]) -> Result | None:
    """Gives the result of one that has failed at once, as in a halted category."""
    for parent in lost:
        kept = state.lineage.known[parent.id]
        parent.result = None if kept.is_recomputing else kept.result
    return next((parent.result for parent in lost if parent.result), None)


def _depend(state: State, job: Job, parent: Parent) -> None:
    job.parents_left += 1
    state.dependants.setdefault(parent.id, []).append((job, parent))


def withdraw(state: State, job: Job) -> None:
    """Take the task out of wherever it is, killing its attempt if it has one."""
    counts = job.category.counts
    if job.state is WAITING:
        job.lane.remove(job)
        state.backlog.rank(job.lane)
        if job.category.in_doubt:
            state.troubled[job.category] = None
    elif (grant := job.grant) is not None:
        state.actions.kill.setdefault(grant.worker.name, []).append(job.task.id)
        grants.take_off(state, job, grant, grants.has_started(job, grant))
    elif job.state is BLOCKED:
        counts.blocked -= 1
    elif job.state is AWAITED:
        del state.awaited[job.history().last_worker][job.task.id]
        counts.on_workers -= 1
        state.gate(job.category)
    elif job.state is HELD:
        past = job.history()
        assert past.held_by and past.held_by.streak
        del past.held_by.streak.held[job.task.id]
        past.held_by = None
        counts.held -= 1
    job.state = LOOSE


def end(state: State, job: Job, outcome: Outcome, message: str) -> None:
    withdraw(state, job)
    settle(state, job, failure(job.task.id, job.task.attempt, outcome, message))


def cancel(state: State, ids: list[int]) -> int:
    jobs = {task_id: state.jobs[task_id] for task_id in ids if task_id in state.jobs}
    # All are withdrawn first, so that one whose parent is also cancelled counts as cancelled itself.
    for job in jobs.values():
        withdraw(state, job)
    for job in jobs.values():
        end(state, job, Outcome.CANCELLED, "the task was cancelled")
    return len(jobs)


def fail_unfit(state: State, name: str, least: Resources, features: set[str], message: str) -> int:
    """Fail the category's waiting tasks that need just this, unless a connected worker could run them."""
    category, workers = state.categories.get(name), state.pool.workers.values()
    jobs = [
        job
        for lane in (category.lanes.values() if category else ())
        if (larger(lane.shape.need.request, lane.shape.need.least), set(lane.ask.features))
        == (least, features)
        and not state.pool.awaits_finding(lane.shape.need)
        and not any(each.allocation(lane.shape) and each.has_time(lane.shape, state.now) for each in workers)
        for job in lane.jobs()
    ]
    for job in jobs:
        end(state, job, Outcome.UNFIT, message)
    return len(jobs)


def settle(state: State, job: Job, result: Result) -> None:
    """Give a withdrawn task its one result."""
    _record(state, job, result)
    if job.task.id in state.dependants:
        pass_on(state, result)


def _record(state: State, job: Job, result: Result) -> None:
    del state.jobs[job.task.id]
    state.lineage.deliver(state.actions, result)
    if job.past is not None:
        forget_past(job)
    counts, outcome = job.category.counts, result.outcome
    if outcome is Outcome.CANCELLED:
        counts.cancelled += 1
    else:
        counts.failed += 1
        cause = outcome.name.lower()
        counts.failed_by_cause[cause] = counts.failed_by_cause.get(cause, 0) + 1


def forget_past(job: Job) -> None:
    job.category.retrying.pop(job, None)
    if job.history().grown != UNSTATED:
        job.category.enlarged -= 1


def pass_on(state: State, result: Result) -> None:
    """Release or fail the dependants of a settled task, and theirs in turn."""
    settled = [result]
    while settled:
        result = settled.pop()
        for job, parent in state.dependants.pop(result.id, ()):
            if job.state is not BLOCKED:
                continue
            if result.outcome:
                withdraw(state, job)
                verdict = _orphaned(job, result)
            else:
                parent.result = result if parent.uses_value else Result(result.id)
                if not _unblocks(job):
                    continue
                if not job.category.halts(job):
                    _ready(state, job)
                    continue
                verdict = _halted(job)
            _record(state, job, verdict)
            settled.append(verdict)


def _halted(job: Job) -> Result:
    return failure(job.task.id, job.task.attempt, Outcome.HALTED, job.category.halt_message)


def _orphaned(job: Job, parent: Result) -> Result:
    """Names the parent, and the task at the root of the failure, in a message that does not grow."""
    assert parent.detail
    name, cause = show_id(parent.id), parent.detail.summary or parent.outcome.name.lower()
    if parent.outcome is Outcome.PARENT_FAILED:
        cause = "failed because " + cause.split(", which failed because ", 1)[-1]
    elif parent.outcome is Outcome.CANCELLED:
        cause = "was cancelled"
    else:
        cause = f"failed: {cause}"
    return failure(
        job.task.id, job.task.attempt, Outcome.PARENT_FAILED, f"it needs task {name}, which {cause}"
    )
