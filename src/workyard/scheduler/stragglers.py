"""Fast abort: run again an attempt that takes many times its category's mean. It is off by default."""

from workyard.model.result import Outcome, failure
from workyard.model.units import show_duration
from workyard.scheduler import grants, membership, retries, tasks
from workyard.scheduler.category import Category
from workyard.scheduler.job import Job
from workyard.scheduler.state import State
from workyard.scheduler.worker import Grant

LEAST_SUCCESSES = 10
LEAST_RUN_S = 1.0
"""Below this, a delay in the network looks the same as a slow task."""
BLOCK_S = 900


def watch(state: State, category: Category) -> None:
    category.sweeping = True
    state.timers.at(state.now + max((category.mean_s() or 0) / 4, LEAST_RUN_S / 4), _sweep, state, category)


def _sweep(state: State, category: Category) -> None:
    own = category.policy.fast_abort
    multiple = state.policy.fast_abort if own is None else own
    category.sweeping = False
    if not multiple or not category.counts.on_workers:
        return
    if category.successes >= LEAST_SUCCESSES:
        mean_s = category.mean_s() or 0
        for grant in list(grants.grants_of(category)):
            for job in grant.running():
                limit_s = max(LEAST_RUN_S, (multiple + (job.past.aborts if job.past else 0)) * mean_s)
                if job.grant is grant and job.spec.retry_on_loss and state.now - grant.started_at > limit_s:
                    _abort(state, job, grant, mean_s)
    watch(state, category)


def _abort(state: State, job: Job, grant: Grant, mean_s: float) -> None:
    worker, past, run_s = grant.worker, job.history(), state.now - grant.started_at
    tasks.withdraw(state, job)
    past.aborts += 1
    message = f"aborted after {show_duration(run_s)}, as its category's mean is {show_duration(mean_s)}"
    result = failure(job.task.id, job.task.attempt, Outcome.EVICTED, message, run_s)
    result = retries.account(grant, result)
    past.starts += 1
    retries.again(state, job, result, shun=worker.offer.host)
    # A task that was slow elsewhere too says nothing about this worker.
    worker.slow_tasks += past.aborts == 1
    if worker.slow_tasks >= 2 and not worker.offer.local and len(state.pool.hosts) > 1:
        membership.block(state, worker.offer.host, BLOCK_S)
        membership.dismiss(state, worker, "fast_aborted", "it was too slow for two tasks in a row")
        state.say("slow workers", f"{worker.name} was too slow twice, so its host is blocked for 15 min")
