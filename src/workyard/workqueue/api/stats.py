"""`work_queue_stats`: the manager's counters, joined with those of what the program has been handed."""

from collections import Counter
from typing import Any

from workyard.catalog.record import manager_record, task_counts
from workyard.model.resources import POSITIONAL
from workyard.model.status import Snapshot, TaskCounts
from workyard.model.units import MB
from workyard.workqueue.api.logs import STATS_COLUMNS
from workyard.workqueue.api.task_table import QueueTasks

_ALIASES = {
    **{f"total_workers_{x}": f"workers_{x}" for x in ("connected", "joined", "removed", "lost", "idled_out")},
    **{f"total_tasks_{x}": f"tasks_{x}" for x in ("dispatched", "failed", "cancelled")},
    "total_workers_fast_aborted": "workers_fast_aborted",
    "total_bytes_sent": "bytes_sent",
    "total_bytes_received": "bytes_received",
    "total_send_time": "time_send",
    "total_receive_time": "time_receive",
    "total_execute_time": "time_workers_execute",
    "total_good_execute_time": "time_workers_execute_good",
    "total_exhausted_execute_time": "time_workers_execute_exhaustion",
    "total_good_transfer_time": "time_send_good",
    "total_exhausted_attempts": "tasks_exhausted_attempts",
    "start_time": "time_when_started",
    "workers_blacklisted": "workers_blocked",
    "total_tasks_complete": "tasks_done",
    "tasks_complete": "tasks_with_results",
    "workers_ready": "workers_idle",
    "workers_full": "workers_busy",
    "total_worker_slots": "tasks_dispatched",
    "capacity": "capacity_cores",
    "avg_capacity": "capacity_cores",
}
_VIEWS = {"total": "total", "committed": "inuse", "min": "smallest", "max": "largest"}
_FIELDS = [
    *(name.replace("time_execute", "time_workers_execute") for name in STATS_COLUMNS),
    *(f"{view}_gpus" for view in ("capacity", *_VIEWS)),
    *("time_when_started", "efficiency", "idle_percentage", "port", "priority"),
]


class Stats:
    """Has an attribute for each counter, and for each older name of one."""

    def __init__(self) -> None:
        self.refresh({})

    def refresh(self, figures: dict[str, Any]) -> "Stats":
        vars(self).update({name: figures.get(name, 0) for name in _FIELDS})
        vars(self).update({old: getattr(self, new) for old, new in _ALIASES.items()})
        return self


def gather(snapshot: Snapshot, task_table: QueueTasks, category: str | None) -> dict[str, Any]:
    figures = manager_record(snapshot)
    tasks, own = snapshot.tasks, sum(task_table.counts.values(), Counter[str]())
    if category is not None:
        tasks = next((each.tasks for each in snapshot.categories if each.name == category), TaskCounts())
        own = task_table.counts.get(category, Counter())
        figures |= task_counts(tasks)
    for view, key in _VIEWS.items():
        figures |= {f"{view}_{name}": figures[f"{name}_{key}"] for name in POSITIONAL}
    # A task is done once `wait` has returned it: a loop on `tasks_done` must not end before that.
    unfinished = own["submitted"] - own["done"] - own["cancelled"] - own["finished"]
    on_workers = min(unfinished, tasks.running + tasks.with_results + tasks.held)
    moved_mb, up_s = (
        (snapshot.bytes_sent + snapshot.bytes_received) / MB,
        snapshot.at - snapshot.run.started_at,
    )
    return figures | {
        **{f"tasks_{name}": own[name] for name in ("submitted", "done", "failed", "cancelled")},
        "tasks_waiting": unfinished - on_workers,
        "tasks_on_workers": on_workers,
        "tasks_running": min(tasks.running, on_workers),
        "tasks_with_results": own["finished"],
        "bandwidth": moved_mb / snapshot.transfer_s if snapshot.transfer_s > 1 else 1.0,
        "manager_load": float(figures["manager_load"]),
        "efficiency": tasks.good_run_s / (up_s * snapshot.pool.connected) if snapshot.pool.connected else 0.0,
        "idle_percentage": snapshot.times.polling_s / up_s if up_s > 0 else 0.0,
    }
