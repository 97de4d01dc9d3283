"""Workers that join, change and leave, and what becomes of their tasks."""

import itertools
import math
from collections.abc import Mapping

from msgspec.structs import replace

from workyard.model.offer import Offer
from workyard.model.records import Departure
from workyard.model.result import Outcome, failure
from workyard.model.survey import Finding, Survey, differences
from workyard.model.task import Allocation, Spec, Task
from workyard.scheduler import fitness, grants, prefetch, reservations, retries, tasks
from workyard.scheduler.actions import Dismissal
from workyard.scheduler.job import AWAITED, LOOSE, WAITING, Job
from workyard.scheduler.needs import allocate
from workyard.scheduler.state import State
from workyard.scheduler.worker import Grant, Health, Worker

_EVICTION_CANDIDATES = 64


def join(state: State, offer: Offer, address: str, held: Mapping[int, int]) -> None:
    worker = Worker(offer, address, state.now, state.pool.to_ask)
    worker.window = prefetch.FIRST_WINDOW
    worker.health = Health.SUSPECT if offer.host in state.pool.convicted else Health.SOUND
    state.pool.add(worker)
    state.pool.counts.joined += 1
    _reconsider_unfit(state, worker)
    kept = []
    for task_id, attempt in held.items():
        job = state.jobs.get(task_id)
        if job is None or job.past is None or job.state not in (AWAITED, WAITING):
            continue
        if job.past.last_worker == worker.name and job.task.attempt == attempt:
            tasks.withdraw(state, job)
            kept.append(job)
    _give_up_on(state, worker.name)
    _adopt(state, worker, kept)


def _reconsider_unfit(state: State, worker: Worker) -> None:
    for shape in [shape for shape in state.backlog.unfit if worker.allocation(shape)]:
        state.backlog.bring_back(shape)
        shape.able = worker


def _adopt(state: State, worker: Worker, jobs: list[Job]) -> None:
    """The worker still has these attempts from an earlier connection or manager."""
    for job in jobs:
        past = job.history()
        past.losses -= past.charged
        past.starts -= past.charged
        past.charged, past.last_worker = False, ""
        job.lane = state.lane(job.spec, past)
    for lane, alike in itertools.groupby(jobs, lambda job: job.lane):
        allocation = allocate(lane.shape.need, worker.offer) or Allocation(
            min(1, worker.offer.resources.cores)
        )
        grant = grants.open_grant(state, worker, lane, allocation, list(alike))
        if worker.offer.queues and (worker.queue or worker.room(allocation) < len(grant.jobs)):
            prefetch.queue(state, grant)
        else:
            worker.hold(grant, len(grant.jobs))


def restore(state: State, spec: Spec, task: Task, name: str) -> None:
    job = state.jobs[task.id] = Job(task, spec, state.lane(spec), state.now, task.priority)
    counts = job.category.counts
    counts.submitted += 1
    if not tasks.admit(state, job):
        return
    counts.dispatched += 1
    if worker := state.pool.workers.get(name):
        _adopt(state, worker, [job])
        return
    if name not in state.awaited:
        state.timers.at(state.now + state.silence_s, _give_up_on, state, name)
    state.awaited.setdefault(name, {})[task.id] = job
    job.state, job.history().last_worker = AWAITED, name
    counts.on_workers += 1
    state.gate(job.category)


def _give_up_on(state: State, name: str) -> None:
    for job in list(state.awaited.get(name, {}).values()):
        tasks.withdraw(state, job)
        job.history().charged = True
        message = f"its worker, {name}, did not bring it back after the manager restarted"
        retries.after_loss(state, job, failure(job.task.id, job.task.attempt, Outcome.LOST, message))
    state.awaited.pop(name, None)


def change(state: State, offer: Offer) -> None:
    if (worker := state.pool.workers.get(offer.worker)) is None:
        return
    old, new = worker.offer.resources, offer.resources
    worker.cores += new.cores - old.cores
    worker.memory_mb += new.memory_mb - old.memory_mb
    worker.disk_mb += new.disk_mb - old.disk_mb
    worker.gpus += new.gpus - old.gpus
    state.pool.cores += new.cores - old.cores
    worker.offer = replace(offer, worker=worker.name, host=worker.offer.host)
    worker.ends_at = math.inf if offer.time_left_s is None else state.now + offer.time_left_s
    worker.allocations.clear()
    worker.advance(state.now)
    state.pool.refresh(worker)
    _reconsider_unfit(state, worker)


def surveyed(state: State, name: str, survey: Survey, finding: Finding) -> None:
    if (worker := state.pool.workers.get(name)) is None or survey not in worker.findings:
        return
    worker.findings[survey] = finding
    if finding not in (earlier := state.pool.ever_found.setdefault(survey, [])):
        earlier.append(finding)
    worker.allocations.clear()
    state.pool.refresh(worker)
    # Even if they are still unfit, the reason may now be another.
    for shape in [shape for shape in state.backlog.unfit if shape.need.survey == survey]:
        state.backlog.bring_back(shape)
    host = worker.offer.host
    if majors := differences(survey, finding, major=True):
        problem, remedy = fitness.other_versions(majors)
        text = f"the worker on {host} {problem}, so it gets none of its calls. {remedy}"
        state.say_once(problem, text)
    else:
        for lesser in differences(survey, finding, major=False):
            state.say_once(lesser, f"the worker on {host} {fitness.other_versions([lesser])[0]}")


def withhold(state: State, worker: Worker) -> None:
    """Take note that the worker may have become unusable, or usable again."""
    state.pool.refresh(worker)
    if not worker.usable:
        grants.recall(state, worker)
        reservations.release(state, worker)


def leaving(state: State, name: str, why: Departure) -> None:
    if worker := state.pool.workers.get(name):
        worker.leaving = why
        withhold(state, worker)


def left(state: State, name: str) -> None:
    if worker := state.pool.workers.get(name):
        _leave(state, worker, worker.leaving or "lost")


def _leave(state: State, worker: Worker, why: Departure) -> None:
    pool = state.pool
    pool.remove(worker)
    setattr(pool.counts, why, getattr(pool.counts, why) + 1)
    reservations.release(state, worker)
    state.prefetching.pop(worker, None)
    worker.queue.clear()
    temporaries = list(state.lineage.kept_on.get(worker.name, {}).values())
    for kept in temporaries:
        state.lineage.take_off_worker(kept)
    for grant in list(worker.grants.values()):
        started = len(grant.jobs) if grant.returning else grant.started
        for position, job in reversed(list(enumerate(grant.jobs.values()))):
            grants.take_off(state, job, grant, ran=position < started)
            _strand(state, job, grant, why, position < started)
    tasks.block_users(state, temporaries)
    for category in worker.standings:
        del category.standings[worker]
        if category.in_doubt:
            state.troubled[category] = None
    worker.standings.clear()
    worker.allocations.clear()
    state.actions.kill.pop(worker.name, None)
    state.actions.recall.pop(worker.name, None)


def _strand(state: State, job: Job, grant: Grant, why: Departure, started: bool) -> None:
    assert job.state is LOOSE
    past, worker = job.history(), grant.worker
    past.near = past.shunned_host = ""
    past.last_worker, past.charged = worker.name, started and why == "lost"
    if not started and job.spec.retry_on_loss:
        past.stranded += why == "lost"
        job.category.counts.dispatched -= 1
        tasks.enqueue(state, job)
        return
    outcome, verb = (Outcome.LOST, "was lost") if why == "lost" else (Outcome.EVICTED, "had to stop")
    message = f"its worker on {worker.offer.host} {verb}"
    result = failure(job.task.id, job.task.attempt, outcome, message, state.now - grant.started_at)
    result = retries.account(grant, result)
    if why == "lost":
        retries.after_loss(state, job, result)
    else:
        retries.after_eviction(state, job, grant, result)


def dismiss(state: State, worker: Worker, why: Departure, reason: str) -> None:
    _leave(state, worker, why)
    state.actions.dismiss.append(Dismissal(worker.name, why, reason))


def evict_another(state: State, name: str) -> None:
    """Disconnect one of the latest to join, which has least in its cache, and an idle one if possible."""
    recent = itertools.islice(reversed(state.pool.workers.values()), _EVICTION_CANDIDATES)
    if others := [worker for worker in recent if worker.name != name and not worker.offer.local]:
        worker = min(others, key=lambda worker: bool(worker.grants))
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
        withhold(state, worker)
    return len(workers)


def dismiss_drained(state: State) -> None:
    for worker in [worker for worker in state.draining if not worker.grants]:
        del state.draining[worker]
        if worker.connected:
            dismiss(state, worker, "released", "it was drained")


def dismiss_idle(state: State, limit: int | None, reason: str, keep: set[Worker] | None = None) -> int:
    workers = state.pool.workers.values()
    idle = [w for w in workers if not (w.grants or w.offer.local or w in (keep or ()))]
    idle = sorted(idle, key=lambda worker: worker.name in state.lineage.kept_on)[:limit]
    for worker in idle:
        dismiss(state, worker, "released", reason)
    return len(idle)


def block(state: State, host: str, seconds: float | None) -> None:
    until = math.inf if seconds is None else state.now + seconds
    state.pool.block_until(host, until)
    for worker in state.pool.hosts.get(host, ()):
        withhold(state, worker)
    if seconds is not None:
        state.timers.at(until, _unblock, state, host, until)


def _unblock(state: State, host: str, until: float) -> None:
    if state.pool.blocked.get(host) == until:
        state.pool.block_until(host, 0)
