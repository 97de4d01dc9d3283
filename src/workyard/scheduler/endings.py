"""What workers report. Successes are accounted for a grant at a time, since they are the hot path."""

import math
from collections.abc import Mapping
from functools import partial

from workyard.model.result import Outcome, Result, Usage
from workyard.scheduler import breaker, diagnosis, evidence, grants, prefetch, quarantine, retries, tasks
from workyard.scheduler.category import Category, Trust
from workyard.scheduler.job import Job
from workyard.scheduler.sizing import Sizes
from workyard.scheduler.state import State
from workyard.scheduler.worker import Grant, Health, Worker

MOST_WINDOW = 1 << 16
_NOT_THE_WORKERS_FAULT = (Outcome.INPUT_MISSING, Outcome.OUTPUT_STORE, Outcome.MEMORY, Outcome.DISK)


def ended(state: State, name: str, results: list[Result]) -> None:
    worker, jobs, dependants = state.pool.workers.get(name), state.jobs, state.dependants
    deliver = (
        partial(state.lineage.deliver, state.actions)
        if state.lineage.known
        else state.actions.finished.append
    )
    grant: Grant | None = None
    number, run_s, last_id = 0, 0.0, 0
    for result in results:
        task_id = result.id
        job = jobs.get(task_id)
        if job is None or job.task.attempt != result.attempt:
            continue
        detail = result.detail
        if grant is None or job.grant is not grant or (detail is not None and detail.outcome):
            if grant is not None and number:
                _succeeded(state, grant, number, run_s, last_id)
                number, run_s = 0, 0.0
            grant = job.grant
            if grant is None or grant.worker is not worker:
                grant = None
                continue
            if detail is not None and detail.outcome:
                _failed(state, job, grant, result)
                continue
            _time_trip(state, grant, result)
        if detail is not None and detail.usage is not None:
            _measured(state, grant, detail.usage, result.run_s)
        del jobs[task_id], grant.jobs[task_id]
        deliver(result)
        number += 1
        last_id = task_id
        run_s += result.run_s
        if job.past is not None:
            tasks.forget_past(job)
        if task_id in dependants:
            tasks.pass_on(state, result)
    if grant is not None and number:
        _succeeded(state, grant, number, run_s, last_id)


def _succeeded(state: State, grant: Grant, number: int, run_s: float, last_id: int) -> None:
    worker, standing = grant.worker, grant.standing
    category = standing.category
    counts = category.counts
    grants.shrink(state, grant, number, True)
    counts.succeeded += number
    counts.run_s += run_s
    counts.good_run_s += run_s
    counts.core_s += run_s * grant.allocation.cores
    worker.succeeded += number
    worker.run_s += run_s
    worker.slow_tasks = 0
    category.successes += number
    standing.successes += number
    if grant.number > worker.latest_success:
        worker.latest_success = grant.number
    if grant.number > category.latest_success:
        category.latest_success = grant.number
    category.succeeded_at, lane = state.now, grant.lane
    lane.successes += number
    if grant.number > lane.latest_success:
        lane.latest_success = grant.number
    _keep_pace(state, worker, category, number, run_s)
    if run_s >= number or category.typical_s:
        if category.learn_wall_time(run_s / number):
            state.reshape(category)
    else:
        category.shortest_s = 0.0
    if category.policy.sizing not in ("auto", "fixed"):
        sizes = category.sizes = category.sizes or Sizes()
        if sizes.completed(number, category.policy, state.policy.steady_tasks):
            state.reshape(category)
    if standing.streak is not None or standing.trust is not Trust.TRUSTED or worker.health is Health.SUSPECT:
        quarantine.succeeded(state, grant, last_id)
    if category.failure_run is not None:
        breaker.succeeded(state, category)


def _keep_pace(state: State, worker: Worker, category: Category, number: int, run_s: float) -> None:
    pace_s = category.pace_s
    category.pace_s = run_s / number if pace_s == math.inf else (8 * pace_s + run_s) / (8 + number)
    if worker.window < MOST_WINDOW:
        worker.window += 3 * number
        if worker.warm_at > state.now:
            worker.warm_at = state.now
    state.flowing[worker] = None


def _measured(state: State, grant: Grant, usage: Usage, run_s: float) -> None:
    category = grant.lane.category
    category.counts.cpu_s += usage.cpu_s
    category.counts.measured_core_s += run_s * grant.allocation.cores
    sizes = category.sizes = category.sizes or Sizes()
    if sizes.observe(usage, run_s, category.policy.sizing):
        state.reshape(category)


def _failed(state: State, job: Job, grant: Grant, result: Result) -> None:
    outcome, category = result.outcome, job.category
    grants.take_off(state, job, grant, ran=outcome is not Outcome.RETURNED)
    if outcome is Outcome.RETURNED:
        category.counts.dispatched -= 1
        if job.past is not None:
            job.past.near = job.past.shunned_host = ""
        tasks.enqueue(state, job)
        return
    result = retries.account(grant, result)
    if outcome is Outcome.EVICTED:
        retries.after_eviction(state, job, grant, result)
        return
    if outcome is Outcome.LOST:
        retries.after_loss(state, job, result)
        return
    job.history().starts += 1
    if outcome in (Outcome.MEMORY, Outcome.DISK):
        category.counts.exhausted_attempts += 1
        category.counts.exhausted_run_s += result.run_s
        if result.detail and result.detail.usage:
            _measured(state, grant, result.detail.usage, result.run_s)
        if retries.enlarge(state, job, grant, result):
            return
    _judge(state, job, grant, result)


def _judge(state: State, job: Job, grant: Grant, result: Result) -> None:
    """The failure is the task's or the worker's."""
    outcome, category = result.outcome, job.category
    grant.worker.failed += 1
    _keep_pace(state, grant.worker, category, 1, result.run_s)
    diagnosis.note(state, category, result)
    if job.spec.work_queue and (outcome is Outcome.EXIT or (outcome is Outcome.EXCEPTION and result.value)):
        # To a Work Queue program this is a result like any other.
        breaker.succeeded(state, category)
    else:
        breaker.failed(state, job, grant, result)
    blameable = outcome not in _NOT_THE_WORKERS_FAULT and (
        evidence.is_pool_forming(state, category)
        or quarantine.could_run_elsewhere(state, grant.lane, grant.worker)
    )
    if blameable:
        quarantine.failed(state, grant, result)
    else:
        category.failures += 1
    if retries.after_failure(state, job, grant, result):
        return
    if blameable:
        quarantine.hold_or_deliver(state, job, grant.standing, result)
    else:
        tasks.settle(state, job, result)


def returning(state: State, name: str, task_id: int, attempt: int) -> None:
    job = state.attempt(name, task_id, attempt)
    if job and job.grant and not job.grant.returning:
        grants.single_out(state, job, job.grant, returning=True)


def unconfirmed(state: State, name: str, results: list[Result]) -> None:
    """Their room is free, so that the wait for the results costs no rate."""
    for result in results:
        job = state.attempt(name, result.id, result.attempt)
        if job and (grant := job.grant) and not grant.returning:
            _time_trip(state, grant, result)
            _keep_pace(state, grant.worker, job.category, 1, result.run_s)
            grants.single_out(state, job, grant, returning=True)


def _time_trip(state: State, grant: Grant, result: Result) -> None:
    worker = grant.worker
    if grant.sent_at >= worker.warm_at:
        trip_s = state.now - grant.sent_at - result.run_s
        if trip_s < worker.round_trip_s:
            worker.round_trip_s = trip_s if trip_s > 0 else 0.0


def running(state: State, name: str, elapsed_s: Mapping[int, float]) -> None:
    if (worker := state.pool.workers.get(name)) is None:
        return
    for task_id, run_s in elapsed_s.items():
        job = state.jobs.get(task_id)
        if job is None or (grant := job.grant) is None or grant.worker is not worker or grant.returning:
            continue
        if grant.each_s > run_s / 4:
            continue  # As long as was expected, and the worker is far away.
        if grant.each_s or grant.started < len(grant.jobs) or grant.prefetched:
            grant = grants.single_out(state, job, grant, returning=False)
        if len(grant.jobs) == 1:
            grant.started_at = state.now - run_s
    if worker.queue and not worker.brief_cores:
        worker.window = prefetch.FIRST_WINDOW
        grants.recall(state, worker)
