"""The run in numbers. Nothing here visits tasks, so a snapshot is cheap however many there are."""

from collections import Counter
from typing import Literal

from msgspec.structs import astuple, replace

from workyard.model.records import Sampled
from workyard.model.resources import ALL, ONE, FreeResources, Request, Resources, combine, larger
from workyard.model.status import (
    CategoryStatus,
    Demand,
    RunInfo,
    Snapshot,
    TaskCounts,
    WorkerCounts,
    WorkerStatus,
)
from workyard.scheduler.sizing.requirements import needed
from workyard.scheduler.state.entities import Category, TaskQueue, Worker, WorkerHealth
from workyard.scheduler.state.state import State


def snapshot(state: State, run: RunInfo, now: float, workers: bool) -> Snapshot:
    categories = [category for category in state.categories.values() if category.counts.submitted]
    sizes = Counter(worker.offer.largest or worker.offer.resources for worker in state.pool.workers.values())
    able = {request: _able(sizes, request) for request in {category.request for category in categories}}
    unfit = state.backlog.unfit if state.pool.workers else {}
    pooled_free = FreeResources(state.pool_resources.free.left())
    largest_request = combine(max, able)
    most = state.policy.max_running
    return Snapshot(
        run=run,
        at=now,
        tasks=_total(categories),
        pool=_pool(state, _able(sizes, largest_request)),
        categories=[_category(category, able[category.request]) for category in categories],
        workers=[_worker(state, worker) for worker in state.pool.workers.values()] if workers else [],
        demand=[
            _demand(state, queue, unfit.get(queue.shape, ""), pooled_free)
            for category in categories
            for queue in category.queues.values()
            if queue.on_workers or (queue.waiting and (category.state == "open" or queue.stated.is_probe))
        ],
        startable=None if most is None else max(0, most - state.on_workers + state.with_results),
        failures=sorted(
            (replace(g, hosts=list(g.hosts)) for c in categories for g, _ in c.groups.values()),
            key=lambda group: -group.count,
        ),
        blocked_hosts=list(state.pool.blocked),
        bad_hosts=dict(state.pool.convicted),
        pool_resources=state.pool_resources.total,
        pool_resources_in_use=state.pool_resources.total.minus(state.pool_resources.free.left()),
        pool_resources_asked=sorted(state.pool_resources.asked),
    )


def sample(state: State, now: float) -> Sampled:
    parts, workers = [category.counts for category in state.categories.values()], state.pool.workers.values()
    return Sampled(
        at=now,
        waiting=sum(c.unfinished - c.running for c in parts),
        running=sum(c.running for c in parts),
        succeeded=sum(c.succeeded for c in parts),
        failed=sum(c.own_failures for c in parts),
        workers=len(workers),
        cores=int(state.pool.cores),
        cores_in_use=int(state.pool.cores) - sum(max(0, w.free.units["cores"]) for w in workers) // ONE,
    )


def counts(state: State) -> TaskCounts:
    return _total(list(state.categories.values()))


def _total(categories: list[Category]) -> TaskCounts:
    causes: Counter[str] = Counter()
    for category in categories:
        causes.update(category.counts.failed_by_cause)
    total = TaskCounts(failed_by_cause=dict(causes))
    columns = zip(*(astuple(category.counts) for category in categories), strict=True)
    for name, column in zip(TaskCounts.__struct_fields__, columns, strict=False):
        if name != "failed_by_cause":
            setattr(total, name, sum(column))
    return total


def _able(sizes: Counter[Resources], request: Resources) -> int:
    return sum(number for size, number in sizes.items() if request.fits(size))


def _pool(state: State, able: int) -> WorkerCounts:
    workers = state.pool.workers.values()
    sizes = Counter([worker.offer.resources for worker in workers])
    totals = (size.scaled(number) for size, number in sizes.items())
    return replace(
        state.pool.counts,
        connected=len(workers),
        busy=sum(worker.is_busy for worker in workers),
        able=able,
        unusable=sum(not worker.usable for worker in workers),
        quarantined=sum(worker.health is WorkerHealth.QUARANTINED for worker in workers),
        total=combine(sum, totals),
        in_use=combine(sum, (worker.in_use() for worker in workers if worker.running or worker.span)),
        smallest=combine(min, sizes),
        largest=combine(max, sizes),
    )


def _category(category: Category, able: int) -> CategoryStatus:
    first = Resources.of(category.allocation.amounts if category.allocation else {})
    return CategoryStatus(
        name=category.name,
        is_chosen=category.is_chosen,
        state=category.state,
        tasks=replace(category.counts, failed_by_cause=dict(category.counts.failed_by_cause)),
        workers_able=able,
        request=category.request,
        first_allocation=first,
        max_allocation=larger(category.policy.most, first),
        peak=category.sizes.peak if category.sizes else Resources(),
        enlarged=category.enlarged,
    )


def _demand(state: State, queue: TaskQueue, unfit: str, pooled_free: FreeResources) -> Demand:
    """Only tasks that could start count as waiting. They use up `pooled_free`."""
    category, requirement = queue.category, queue.shape.requirement
    guess = Request.of({name: amount for name, amount in requirement.guess.amounts.items() if amount != ALL})
    size = larger(requirement.request.filled(guess), requirement.least)
    whole = (requirement.whole_worker and not size.amounts) or guess != requirement.guess
    if not whole and requirement.request.cores is None and not (requirement.whole_worker and size.gpus):
        size = larger(size, Resources(1))
    most = 0 if queue.is_paused else category.policy.max_running
    waiting = queue.waiting if most is None else max(0, min(queue.waiting, most - queue.on_workers))
    if pooled := queue.stated.pooled:
        waiting = min(waiting, pooled_free.count(pooled))
        pooled_free.take(pooled, 0 if unfit else waiting)
    return Demand(
        category=category.name,
        size=size,
        least=needed(requirement),
        whole_worker=whole,
        nodes=requirement.nodes,
        features=requirement.features,
        python=requirement.python,
        waiting=waiting,
        on_workers=queue.on_workers,
        expected_s=queue.stated.expected_s or (None if queue.stated.checkpoint else category.mean_s()),
        unfit=unfit,
        never_met=bool(unfit and state.pool.never_met(requirement)),
    )


def _worker(state: State, worker: Worker) -> WorkerStatus:
    condition: Literal["active", "suspect", "quarantined", "draining", "blocked"] = "active"
    reason = ""
    if worker.health is WorkerHealth.QUARANTINED:
        condition, reason = "quarantined", worker.reason
    elif worker.draining or worker.leaving:
        condition = "draining"
    elif worker.offer.host in state.pool.blocked:
        condition = "blocked"
    elif worker.is_suspect:
        condition, reason = "suspect", worker.reason or "a worker on its host was quarantined"
    elif worker.failed:
        for standing in worker.standings.values():
            if standing.is_barred:
                condition, reason = "suspect", worker.reason
            elif standing.is_restricted and standing.streak:
                streak = standing.streak
                condition = "suspect"
                reason = (
                    f"{streak.length} tasks of {standing.category.name} failed in a row: {streak.summary}"
                )
    return WorkerStatus(
        offer=worker.offer,
        address=worker.address,
        state=condition,
        reason=reason,
        joined_at=worker.joined_at,
        ends_at=None if worker.offer.time_left_s is None else worker.ends_at,
        in_use=worker.in_use(),
        node_of=worker.span.record.task.id if worker.span else None,
        running=worker.running,
        succeeded=worker.succeeded,
        failed=worker.failed,
        run_s=worker.run_s,
    )
