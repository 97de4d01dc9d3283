"""Whether an attempt that gave no success is followed by another. docs/failures.md has the table."""

from msgspec.structs import replace

from workyard.model.result import Outcome, Result
from workyard.model.task import Request, show_id
from workyard.model.units import count, show_duration, show_size
from workyard.scheduler import tasks
from workyard.scheduler.category import coarse_s
from workyard.scheduler.job import Job
from workyard.scheduler.needs import ALL, UNSTATED
from workyard.scheduler.state import State
from workyard.scheduler.worker import Grant

MOST_LOSSES = 5
MOST_STAGINGS = 3
SHUN_S = 10.0
"""How long a retry waits for another host before it takes the same one."""


def account(grant: Grant, result: Result) -> Result:
    """Count the time of an attempt that gave no success. Gives a copy of its result, which names the host."""
    counts, core_s = grant.lane.category.counts, result.run_s * grant.allocation.cores
    counts.run_s += result.run_s
    counts.core_s += core_s
    counts.wasted_core_s += core_s
    grant.worker.run_s += result.run_s
    assert result.detail
    return replace(result, detail=replace(result.detail, host=grant.worker.offer.host))


def may_repeat(job: Job) -> bool:
    most = job.spec.max_attempts
    return job.spec.retry_on_loss and not (most and job.history().starts >= most)


def again(state: State, job: Job, result: Result, shun: str = "", delay_s: float = 0.0) -> None:
    """Queue the task for another attempt; or settle it with `result`, if it may have no more."""
    if not may_repeat(job):
        tasks.settle(state, job, result)
        return
    state.actions.retried.append(result)
    job.history().near = ""
    if shun and len(state.pool.hosts) > 1:
        job.history().shunned_host = shun
        tasks.prefer_for(state, job, delay_s + SHUN_S)
    else:
        job.history().shunned_host = ""
    if delay_s:
        tasks.delay(state, job, state.now + delay_s)
    else:
        tasks.enqueue(state, job)


def after_loss(state: State, job: Job, result: Result) -> None:
    past = job.history()
    past.starts += 1
    past.losses += 1
    if past.losses >= MOST_LOSSES and job.spec.max_attempts is None:
        _explain(result, f"{count(past.losses, 'worker')} were lost while running it")
        tasks.settle(state, job, result)
    else:
        again(state, job, result)


def after_eviction(state: State, job: Job, grant: Grant, result: Result) -> None:
    """It costs the task nothing, but shows how much wall time the task needs at the least."""
    past, worker = job.history(), grant.worker
    if worker.offer.time_left_s is not None:
        past.needs_s = max(past.needs_s, coarse_s(0.9 * result.run_s))
        past.evictions += result.run_s > 0.7 * (worker.ends_at - worker.joined_at)
        if past.evictions == 3 and "wall time" not in job.category.warned:
            job.category.warned.add("wall time")
            state.say(
                "tasks that outlast their workers",
                f"task {show_id(job.task.id)} of {job.category.name} has outlasted three workers' wall time, "
                f"the last after {show_duration(result.run_s)}\n  next: start workers that live longer",
            )
    again(state, job, result)


def after_failure(state: State, job: Job, grant: Grant, result: Result) -> bool:
    """Start another attempt if one is due. If not, the caller holds or delivers the failure."""
    past, spec, outcome = job.history(), job.spec, result.outcome
    if not may_repeat(job):
        return False
    if (
        outcome is Outcome.STAGING
        and len(past.unstaged_on) + 1 < MOST_STAGINGS
        and len(state.pool.workers) > 1
    ):
        past.unstaged_on |= {grant.worker.name}
        past.result = result
        again(state, job, result, shun=grant.worker.offer.host)
        return True
    # A failure on a worker that has since been convicted was not the task's.
    past.retried_on = tuple((where, then) for where, then in past.retried_on if where.convictions == then)
    if len(past.retried_on) >= spec.retries or outcome is Outcome.INPUT_MISSING:
        return False
    past.retried_on += ((grant.standing, grant.standing.convictions),)
    job.category.retrying[job] = None
    past.unstaged_on = frozenset()
    again(state, job, result, shun=grant.worker.offer.host, delay_s=spec.retry_delay_s)
    return True


def enlarge(state: State, job: Job, grant: Grant, result: Result) -> bool:
    """After running out of memory or disk, start a larger attempt if the size was only a guess."""
    assert result.detail
    name = "memory_mb" if result.outcome is Outcome.MEMORY else "disk_mb"
    allocation, offer, past = grant.allocation, grant.worker.offer, job.history()
    limit_mb = allocation.memory_limit_mb if name == "memory_mb" else allocation.disk_limit_mb
    had_mb, peak_mb = getattr(allocation, name), int(getattr(result.detail.usage, name, 0))
    if not may_repeat(job) or (limit_mb and (had_mb >= limit_mb or peak_mb >= limit_mb)):
        return False
    worker_mb = getattr(offer.largest or offer.resources, name)
    if had_mb >= worker_mb or peak_mb >= worker_mb:
        sizes = (w.offer.largest or w.offer.resources for w in state.pool.workers.values())
        if all(getattr(size, name) <= max(worker_mb, peak_mb) for size in sizes):
            _explain(result, f"no connected worker has more than {show_size(max(worker_mb, peak_mb))}")
            return False
        past.floor = replace(past.floor, **{name: max(worker_mb, peak_mb) + 1})
    if job.category.policy.sizing == "auto" and not job.spec.whole_worker:
        wanted_mb = 1 << (2 * max(had_mb, peak_mb, 128) - 1).bit_length()
        grown = replace(past.grown, **{name: wanted_mb})
    else:
        grown = Request(ALL, ALL, ALL)
    if getattr(job.spec.request, name) is not None:
        # It was stated but is not enforced, so only a higher floor gives the task more.
        wanted_mb = max(getattr(past.floor, name) or 0, min(worker_mb, 2 * max(had_mb, peak_mb, 128)))
        past.floor = replace(past.floor, **{name: wanted_mb})
    job.category.enlarged += past.grown == UNSTATED
    past.grown = grown
    again(state, job, result)
    return True


def _explain(result: Result, reason: str) -> None:
    assert result.detail
    result.detail.message = f"{result.detail.message}\nIt is not run again: {reason}."
