"""A run's snapshot as a `wq_master` record. docs/reference/catalog.md says which keys differ from stock's.

The published record holds counts and sizes, and no command, output, message or secret.
"""

import math
from collections import Counter

from msgspec.structs import replace

from workyard.catalog.dialect import Record
from workyard.model.resources import POSITIONAL, Resources
from workyard.model.status import CategoryStatus, RunInfo, Snapshot, TaskCounts

STOCK_PROTOCOL = 11
INT32_MAX = 2**31 - 1
MAX_CATEGORIES = 200
_FIRST_CAPACITY = 10
_LONGEST_NAME = 100


def public_record(snapshot: Snapshot) -> Record:
    """For a catalog. A default category is named after a command or a function, so it gets a number."""
    categories = [
        category if category.is_chosen else replace(category, name=f"(category {number})")
        for number, category in enumerate(snapshot.categories, 1)
    ]
    return manager_record(replace(snapshot, categories=categories))


def manager_record(snapshot: Snapshot) -> Record:
    return {
        **_identity(snapshot.run),
        **_workers(snapshot),
        **task_counts(snapshot.tasks),
        "tasks_complete": snapshot.tasks.succeeded,
        "tasks_left": snapshot.tasks_left,
        **_progress(snapshot),
        **_times(snapshot),
        "bytes_sent": snapshot.bytes_sent,
        "bytes_received": snapshot.bytes_received,
        **_demand(snapshot),
        **_capacity(snapshot),
        "categories": category_records(snapshot),
    }


def amounts(resources: Resources) -> dict[str, int]:
    """As Work Queue has them, which is whole."""
    return {name: math.ceil(resources.get(name)) for name in POSITIONAL}


def microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _identity(run: RunInfo) -> Record:
    record: Record = {
        "type": "wq_master",
        "project": run.name,
        "name": run.host,
        "owner": run.owner,
        "working_dir": run.working_dir,
        "version": run.version,
        "workyard": run.version,
        "protocol": STOCK_PROTOCOL,
        "port": run.port,
        "ssl": run.stock == "tls",
        "priority": run.priority,
        "starttime": int(run.started_at),
        "time_when_started": microseconds(run.started_at),
        "manager_preferred_connection": run.preferred_connection,
    }
    if run.addresses:
        record["network_interfaces"] = _interfaces(run.addresses)
    if run.ended_at is not None:
        record["endtime"] = int(run.ended_at)
    return record


def _interfaces(addresses: list[str]) -> list[Record]:
    import psutil

    names = {entry.address: name for name, entries in psutil.net_if_addrs().items() for entry in entries}
    return [
        {
            "interface": names.get(address, ""),
            "family": "AF_INET6" if ":" in address else "AF_INET",
            "address": address,
            "host": address,
        }
        for address in addresses
    ]


def _workers(snapshot: Snapshot) -> Record:
    pool = snapshot.pool
    record: Record = {
        "workers": pool.connected,
        "workers_connected": pool.connected,
        "workers_init": 0,
        "workers_busy": pool.busy,
        "workers_idle": pool.connected - pool.busy,
        "workers_able": pool.able,
        "workers_quarantined": pool.quarantined,
        "workers_joined": pool.joined,
        "workers_removed": pool.joined - pool.connected,
        "workers_released": pool.released,
        "workers_idled_out": pool.idled_out,
        "workers_evicted": pool.evicted,
        "workers_fast_aborted": pool.fast_aborted,
        "workers_lost": pool.lost,
        "workers_total": pool.connected,
        "workers_inuse": pool.busy,
        "workers_smallest": min(pool.connected, 1),
        "workers_largest": min(pool.connected, 1),
    }
    if snapshot.blocked_hosts:
        record["workers_blocked"] = snapshot.blocked_hosts
    return record | pool_sizes(pool.total, pool.in_use, pool.smallest, pool.largest)


def pool_sizes(total: Resources, in_use: Resources, smallest: Resources, largest: Resources) -> Record:
    views = {"total": total, "inuse": in_use, "smallest": smallest, "largest": largest}
    return {
        f"{name}_{view}": amount for view, sizes in views.items() for name, amount in amounts(sizes).items()
    }


def task_counts(tasks: TaskCounts) -> Record:
    """The keys that mean the same for the run and for a category, whose values add up to the run's."""
    return {
        "tasks_submitted": tasks.submitted,
        "tasks_blocked": tasks.blocked,
        "tasks_waiting": tasks.waiting,
        "tasks_on_workers": tasks.on_workers,
        "tasks_running": tasks.running,
        "tasks_with_results": tasks.with_results,
        "tasks_held": tasks.held,
        "tasks_dispatched": tasks.dispatched,
        "tasks_done": tasks.succeeded + tasks.failed,
        "tasks_succeeded": tasks.succeeded,
        "tasks_reused": tasks.reused,
        "tasks_failed": tasks.failed,
        "tasks_failed_by_cause": dict(tasks.failed_by_cause),
        "tasks_cancelled": tasks.cancelled,
        "tasks_exhausted_attempts": tasks.exhausted_attempts,
        "time_workers_execute": microseconds(tasks.run_s),
        "time_workers_execute_good": microseconds(tasks.good_run_s),
        "time_workers_execute_exhaustion": microseconds(tasks.exhausted_run_s),
        "core_hours": round(tasks.core_s / 3600, 6),
        "core_hours_wasted": round(tasks.wasted_core_s / 3600, 6),
        "core_hours_measured": round(tasks.measured_core_s / 3600, 6),
        "cpu_hours": round(tasks.cpu_s / 3600, 6),
    }


def _progress(snapshot: Snapshot) -> Record:
    figures = {
        "tasks_expected": snapshot.total if snapshot.is_total_known else -1,
        "tasks_per_second": snapshot.forecast.per_s,
        "seconds_left": snapshot.forecast.left_s,
    }
    return {key: round(value, 6) for key, value in figures.items() if value is not None}


def _times(snapshot: Snapshot) -> Record:
    times, tasks = snapshot.times, snapshot.tasks
    busy_s = times.busy_s
    # Tasks travel in batches, so the time spent on the good ones is their share of the attempts.
    good = (tasks.succeeded - tasks.reused) / tasks.dispatched if tasks.dispatched else 0.0
    return {
        "time_send": microseconds(times.send_s),
        "time_receive": microseconds(times.receive_s),
        "time_status_msgs": microseconds(times.status_s),
        "time_internal": microseconds(times.internal_s),
        "time_polling": microseconds(times.polling_s),
        "time_application": 0,
        "time_send_good": microseconds(times.send_s * good),
        "time_receive_good": microseconds(times.receive_s * good),
        "manager_load": round(busy_s / (busy_s + times.polling_s), 4) if busy_s else 0,
    }


def _demand(snapshot: Snapshot) -> Record:
    totals = Counter(amounts(snapshot.pool.in_use))
    for shape in snapshot.demand:
        totals.update({name: amount * shape.waiting for name, amount in amounts(shape.size).items()})
    return {f"tasks_total_{name}": min(totals[name], INT32_MAX) for name in POSITIONAL}


def _capacity(snapshot: Snapshot) -> Record:
    """How many tasks the manager could keep running: their run time over the time that it spends on them."""
    times, tasks = snapshot.times, snapshot.tasks
    handling_s = times.send_s + times.receive_s + times.internal_s
    capacity = math.ceil(tasks.run_s / handling_s) if tasks.run_s and handling_s else _FIRST_CAPACITY
    # A stock factory takes the capacity for a ceiling, and one too low would keep it from ever growing.
    capacity = max(capacity, tasks.running, _FIRST_CAPACITY)
    sizes = dict.fromkeys(("tasks", "instantaneous", "weighted"), 1.0) | _mean_allocation(snapshot)
    return {f"capacity_{name}": min(math.ceil(size * capacity), INT32_MAX) for name, size in sizes.items()}


def _mean_allocation(snapshot: Snapshot) -> dict[str, float]:
    weights = [
        (amounts(category.first_allocation), category.tasks.dispatched or 1)
        for category in snapshot.categories
    ]
    total = sum(weight for _, weight in weights) or 1
    return {name: sum(size[name] * weight for size, weight in weights) / total for name in POSITIONAL}


def category_records(snapshot: Snapshot) -> list[Record]:
    """Past `MAX_CATEGORIES`, the smallest are summed under `(others)`, to keep the record in bounds."""
    numbered = sorted(enumerate(snapshot.categories, 1), key=lambda pair: -pair[1].tasks.submitted)
    records = [
        _category(category) for _, category in sorted(numbered[:MAX_CATEGORIES], key=lambda pair: pair[0])
    ]
    if rest := [category.tasks for _, category in numbered[MAX_CATEGORIES:]]:
        records.append(_category(CategoryStatus(name="(others)", tasks=_sum(rest))))
    return records


def _sum(parts: list[TaskCounts]) -> TaskCounts:
    causes: Counter[str] = Counter()
    for part in parts:
        causes.update(part.failed_by_cause)
    numbers = set(TaskCounts.__struct_fields__) - {"failed_by_cause"}
    return TaskCounts(
        failed_by_cause=causes, **{name: sum(getattr(part, name) for part in parts) for name in numbers}
    )


def _category(category: CategoryStatus) -> Record:
    tasks = category.tasks
    stated, peak, first = (
        amounts(category.request),
        amounts(category.peak),
        amounts(category.first_allocation),
    )
    record = {
        "category": category.name[:_LONGEST_NAME],
        "state": category.state,
        **task_counts(tasks),
        "workers_able": category.workers_able,
        **{
            f"max_{name}": str(stated[name] or (f"~{peak[name]}" if peak[name] else "na"))
            for name in POSITIONAL
        },
        "first_allocation": _allocation(first),
        "max_allocation": _allocation(amounts(category.max_allocation)),
        "first_allocation_count": tasks.unfinished - category.enlarged,
        "max_allocation_count": category.enlarged,
    }
    return {**record, "max_seen": _allocation(peak)} if any(peak.values()) else record


def _allocation(sizes: dict[str, int]) -> Record:
    return {name: amount or (0 if name == "gpus" else -1) for name, amount in sizes.items()}
