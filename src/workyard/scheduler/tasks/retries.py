"""Whether an attempt that gave no success is followed by another. docs/reference/failures.md says."""

from msgspec.structs import replace

from workyard.model.offer import Offer
from workyard.model.resources import ALL, Request
from workyard.model.result import Outcome, Result
from workyard.model.task import show_id
from workyard.model.units import count, show_duration, show_size
from workyard.scheduler.sizing.requirements import UNSTATED, coarse_s
from workyard.scheduler.state.entities import Shipment, TaskRecord
from workyard.scheduler.state.state import State
from workyard.scheduler.tasks import lifecycle

_WHOLE_WORKER = Request(ALL, ALL, ALL)
MOST_LOSSES = 5
MOST_STAGINGS = 3
SHUN_S = 10.0
"""How long a retry waits for another host before it takes the same one."""


def account(shipment: Shipment, result: Result) -> Result:
    """Count the time of an attempt that gave no success. Gives a copy of its result, which names the host."""
    counts, core_s = shipment.queue.category.counts, result.run_s * shipment.allocation.cores
    counts.run_s += result.run_s
    counts.core_s += core_s
    counts.wasted_core_s += core_s
    shipment.worker.run_s += result.run_s
    assert result.detail
    return replace(result, detail=replace(result.detail, host=shipment.worker.offer.host))


def may_repeat(record: TaskRecord) -> bool:
    most = record.spec.max_attempts
    return record.spec.retry_on_loss and not (most and record.ensure_history().starts >= most)


def again(state: State, record: TaskRecord, result: Result, shun: str = "", delay_s: float = 0.0) -> None:
    """Queue the task for another attempt; or settle it with `result`, if it may have no more."""
    if not may_repeat(record):
        lifecycle.settle(state, record, result)
        return
    state.actions.retried.append(result)
    record.ensure_history().near = ""
    if shun and len(state.pool.hosts) > 1:
        record.ensure_history().shunned_host = shun
        lifecycle.prefer_for(state, record, delay_s + SHUN_S)
    else:
        record.ensure_history().shunned_host = ""
    if delay_s:
        lifecycle.delay(state, record, state.now + delay_s)
    else:
        lifecycle.enqueue(state, record)


def after_checkpoint(state: State, task_id: int, attempt: int) -> None:
    """The task is getting somewhere, so what happened to its earlier attempts no longer counts against it."""
    if (record := state.records.get(task_id)) and record.task.attempt == attempt:
        history = record.ensure_history()
        history.losses = history.evictions = 0
        history.needs_s, history.has_gained = 0.0, True


def after_loss(state: State, record: TaskRecord, result: Result) -> None:
    history = record.ensure_history()
    history.starts += 1
    history.losses = 1 if history.has_gained else history.losses + 1
    history.has_gained = False
    if history.losses >= MOST_LOSSES and record.spec.max_attempts is None:
        _explain(result, f"{count(history.losses, 'worker')} were lost while running it")
        lifecycle.settle(state, record, result)
    else:
        again(state, record, result)


def after_eviction(state: State, record: TaskRecord, shipment: Shipment, result: Result) -> None:
    """It costs the task nothing, but shows how much wall time the task needs at the least."""
    history, worker = record.ensure_history(), shipment.worker
    has_gained, history.has_gained = history.has_gained, False
    if worker.offer.time_left_s is not None and not has_gained:
        history.needs_s = max(history.needs_s, coarse_s(0.9 * result.run_s))
        history.evictions += result.run_s > 0.7 * (worker.ends_at - worker.joined_at)
        if history.evictions == 3 and "wall time" not in record.category.warned:
            record.category.warned.add("wall time")
            state.say(
                "tasks that outlast their workers",
                f"task {show_id(record.task.id)} of {record.category.name} has outlasted three workers' "
                f"wall time, the last after {show_duration(result.run_s)}"
                "\n  next: start workers that live longer",
            )
    again(state, record, result)


def after_failure(state: State, record: TaskRecord, shipment: Shipment, result: Result) -> bool:
    """Start another attempt if one is due. If not, the caller holds or delivers the failure."""
    history, spec, outcome = record.ensure_history(), record.spec, result.outcome
    if not may_repeat(record):
        return False
    if outcome is Outcome.STAGING and (avoided := _avoided_next(state, record, shipment)):
        history.unstaged_on = avoided
        history.result = result
        again(state, record, result, shun=shipment.worker.offer.host)
        return True
    # A failure on a worker that has since been convicted was not the task's.
    history.retried_on = tuple(
        (where, then) for where, then in history.retried_on if where.convictions == then
    )
    if len(history.retried_on) >= spec.retries or outcome is Outcome.INPUT_MISSING:
        return False
    history.retried_on += ((shipment.standing, shipment.standing.convictions),)
    record.category.retrying[record] = None
    history.unstaged_on = frozenset()
    again(state, record, result, shun=shipment.worker.offer.host, delay_s=spec.retry_delay_s)
    return True


def _avoided_next(state: State, record: TaskRecord, shipment: Shipment) -> frozenset[str]:
    """The workers that a task which could not be staged is to keep off. Empty if it is to try no other."""
    tried, workers = record.ensure_history().unstaged_on | {shipment.worker.name}, state.pool.workers
    if len(record.ensure_history().unstaged_on) + 1 < MOST_STAGINGS:
        return tried if len(workers) > 1 else frozenset()
    if not record.spec.initializer or shipment.standing.successes:
        return frozenset()
    # An initializer is the same for every task, so any worker that has not been failing may get past it.
    standings = record.category.standings.values()
    tried |= {standing.worker.name for standing in standings if standing.streak or standing.is_barred}
    others = (worker for name, worker in workers.items() if name not in tried and worker.usable)
    return tried if any(worker.allocation(shipment.queue.shape) for worker in others) else frozenset()


def enlarge(state: State, record: TaskRecord, shipment: Shipment, result: Result) -> bool:
    """After running out of memory or disk, start a larger attempt if the size was only a guess."""
    assert result.detail
    name = "memory_mb" if result.outcome is Outcome.MEMORY else "disk_mb"
    allocation, offer, history = shipment.allocation, shipment.worker.offer, record.ensure_history()
    limit_mb = allocation.memory_limit_mb if name == "memory_mb" else allocation.disk_limit_mb
    had_mb, peak_mb = getattr(allocation, name), int(getattr(result.detail.usage, name, 0))
    if not may_repeat(record) or (limit_mb and (had_mb >= limit_mb or peak_mb >= limit_mb)):
        return False
    worker_mb = getattr(offer.largest or offer.resources, name)
    job_mb = 0
    if had_mb >= worker_mb or peak_mb >= worker_mb:
        sizes = (w.offer.largest or w.offer.resources for w in state.pool.workers.values())
        if all(getattr(size, name) <= max(worker_mb, peak_mb) for size in sizes):
            job_mb = (
                0 if record.spec.whole_worker else _larger_job_mb(state, offer, name, max(worker_mb, peak_mb))
            )
            if not job_mb:
                _explain(result, f"no connected worker has more than {show_size(max(worker_mb, peak_mb))}")
                return False
        history.floor = replace(history.floor, **{name: job_mb or max(worker_mb, peak_mb) + 1})
    if record.category.policy.sizing == "auto" and not record.spec.whole_worker:
        wanted_mb = job_mb or 1 << (2 * max(had_mb, peak_mb, 128) - 1).bit_length()
        grown = replace(history.grown, **{name: wanted_mb})
    else:
        grown = _WHOLE_WORKER
    if getattr(record.spec.request, name) is not None or grown == history.grown:
        # It was stated but is not enforced, or this guess gave too little. Only a higher floor gives more.
        wanted_mb = max(getattr(history.floor, name) or 0, min(worker_mb, 2 * max(had_mb, peak_mb, 128)))
        history.floor = replace(history.floor, **{name: wanted_mb})
    record.category.enlarged += history.grown == UNSTATED
    history.grown = grown
    again(state, record, result)
    return True


def _larger_job_mb(state: State, offer: Offer, name: str, too_little_mb: int) -> int:
    """Twice as much, or as near to it as a factory could get. Zero if it could get no more."""
    most_mb: int = getattr(state.pool.obtainable, name)
    if most_mb == ALL:
        # The batch system does not say, so go by this node, less a part for the system.
        most_mb = getattr(offer.node, name, 0) * 9 // 10
    wanted_mb = min(2 * too_little_mb, most_mb)
    return wanted_mb if wanted_mb > too_little_mb else 0


def suspect_memory(state: State, record: TaskRecord, shipment: Shipment, result: Result) -> None:
    """Its worker was lost, as it would be if any one of its tasks had taken too much memory at once.

    So each next runs alone, which clears the others. One that was alone gets a larger job, if there is one.
    """
    history, offer = record.ensure_history(), shipment.worker.offer
    if history.grown == _WHOLE_WORKER:
        job_mb = _larger_job_mb(state, offer, "memory_mb", offer.resources.memory_mb)
        if job_mb and not shipment.allocation.memory_limit_mb:
            history.floor = replace(history.floor, memory_mb=job_mb)
    record.category.enlarged += history.grown == UNSTATED
    history.grown = _WHOLE_WORKER
    assert result.detail
    result.detail.message += ". There, a task that runs out of memory ends the whole job."


def _explain(result: Result, reason: str) -> None:
    assert result.detail
    result.detail.message = f"{result.detail.message}\nIt is not run again: {reason}."
