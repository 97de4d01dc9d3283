"""Putting tasks on workers and taking them off, with every count kept in step."""

import itertools
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from workyard.model.task import Allocation
from workyard.scheduler.actions import Assignment
from workyard.scheduler.category import Category, Standing, Trust
from workyard.scheduler.job import LOOSE, SENT, Job
from workyard.scheduler.lane import Lane
from workyard.scheduler.state import State
from workyard.scheduler.worker import Grant, Worker

_SPEC = attrgetter("spec")


def open_grant(state: State, worker: Worker, lane: Lane, allocation: Allocation, jobs: list[Job]) -> Grant:
    """The caller goes on to start the tasks, or to queue them."""
    category = lane.category
    standing = worker.standings.get(category)
    if standing is None:
        standing = worker.standings[category] = category.standings[worker] = Standing(worker, category)
    state.grants += 1
    members: dict[int, Job] = {}
    grant = Grant(worker, lane, standing, allocation, members, state.grants, state.now, state.now)
    for job in jobs:
        job.state = SENT
        job.grant = grant
        members[job.task.id] = job
    worker.grants[id(grant)] = grant
    _count(state, grant, len(jobs))
    return grant


def _count(state: State, grant: Grant, number: int) -> None:
    standing = grant.standing
    category = standing.category
    state.on_workers += number
    grant.lane.on_workers += number
    category.counts.on_workers += number
    standing.on_worker += number
    if standing.trust is Trust.TRUSTED:
        category.trusted_out += number
    if category.limited:
        state.gate(category)


def send(state: State, grant: Grant, jobs: list[Job]) -> None:
    category = grant.lane.category
    category.counts.dispatched += len(jobs)
    timeout_s = category.policy.timeout_s
    for spec, alike in itertools.groupby(jobs, _SPEC) if len(jobs) > 1 else ((jobs[0].spec, jobs),):
        tasks = []
        for job in alike:
            task = job.task
            task.attempt += 1
            tasks.append(task)
        if timeout_s is not None and spec.timeout_s is None:
            spec = replace(spec, timeout_s=timeout_s)
        # What is sent ahead, right behind the tasks that start, shares their message.
        last = assigned[-1] if (assigned := state.actions.assign) else None
        if (
            last
            and last.worker == grant.worker.name
            and (last.spec is spec or last.spec == spec)
            and last.allocation == grant.allocation
        ):
            last.tasks.extend(tasks)
        else:
            assigned.append(Assignment(grant.worker.name, spec, grant.allocation, tasks))


def shrink(state: State, grant: Grant, number: int, ran: bool) -> None:
    """Account for tasks just taken out of `grant.jobs`. Those that `ran` were the ones holding room."""
    worker, standing = grant.worker, grant.standing
    if grant.returning:
        standing.category.counts.with_results -= number
        state.with_results -= number
    else:
        started = grant.started
        freed = (number if number < started else started) if ran else max(0, started - len(grant.jobs))
        worker.hold(grant, -freed)
        if freed < number:
            worker.count_queued(grant, freed - number)
        if worker.queue:
            worker.advance(state.now)
    if not grant.jobs:
        del worker.grants[id(grant)]
    _count(state, grant, -number)
    if worker.passed and not worker.queue:
        state.pool.wake(worker)
    if standing.category.in_doubt or standing.category.limited:
        state.troubled[standing.category] = None


def has_started(job: Job, grant: Grant) -> bool:
    return grant.returning or grant.started == len(grant.jobs) or job in grant.running()


def take_off(state: State, job: Job, grant: Grant, ran: bool) -> None:
    del grant.jobs[job.task.id]
    job.grant = None
    job.state = LOOSE
    shrink(state, grant, 1, ran)


def single_out(state: State, job: Job, grant: Grant, returning: bool) -> Grant:
    """Move a task to a grant of its own: it is now known to be running, or to have ended."""
    worker = grant.worker
    own = replace(
        grant, jobs={job.task.id: job}, started=0, each_s=0.0, prefetched=False, returning=returning
    )
    worker.grants[id(own)] = own
    _count(state, own, 1)
    if returning:
        own.lane.category.counts.with_results += 1
        state.with_results += 1
    else:
        worker.hold(own, 1)
    take_off(state, job, grant, ran=True)
    job.state, job.grant = SENT, own
    return own


def grants_of(category: Category) -> Iterator[Grant]:
    for worker, standing in category.standings.items():
        if standing.on_worker:
            yield from (grant for grant in worker.grants.values() if grant.standing is standing)


def recall(state: State, worker: Worker) -> None:
    """Ask for what the worker was sent ahead. Each task stays there until it is handed back."""
    state.prefetching.pop(worker, None)
    for grant in worker.grants.values():
        if grant.prefetched:
            grant.prefetched = False
            state.actions.recall.setdefault(worker.name, []).extend(grant.jobs)
