"""Read a manager's record from any release, trusting none of its types. The reverse of `record`."""

from typing import Any, Literal

from workyard.catalog.dialect import Record, from_ascii, records_in
from workyard.model.resources import POSITIONAL, Resources
from workyard.model.status import (
    CategoryStatus,
    Forecast,
    ManagerTimes,
    RunInfo,
    Snapshot,
    TaskCounts,
    WorkerCounts,
)

_LARGEST = 2**63
_OVERDUE_S = 150.0
"""Workyard's managers and Work Queue's report once a minute."""
_HELD_BACK: tuple[Literal["probing", "halted"], ...] = ("probing", "halted")
_OTHER_SPELLINGS = {
    "workers_connected": ("total_workers_connected", "workers"),
    "workers_idle": ("workers_ready",),
    "workers_fast_aborted": ("total_workers_fast_aborted", "workers_slow"),
    "workers_blocked": ("workers-blacklisted", "workers_blacklisted"),
    "tasks_done": ("total_tasks_complete", "tasks_complete"),
    "tasks_on_workers": ("tasks_running",),
    "time_send": ("total_send_time",),
    "time_receive": ("total_receive_time",),
    "time_workers_execute": ("time_execute", "total_execute_time"),
    "time_workers_execute_good": ("time_execute_good", "total_good_execute_time"),
    "time_workers_execute_exhaustion": ("time_execute_exhaustion", "total_exhausted_execute_time"),
    "tasks_exhausted_attempts": ("total_exhausted_attempts",),
    "capacity_tasks": ("capacity",),
    "manager_load": ("master_load",),
    "manager_preferred_connection": ("master_preferred_connection",),
    **{f"workers_{name}": (f"total_workers_{name}",) for name in ("joined", "removed", "lost", "idled_out")},
    **{f"tasks_{name}": (f"total_tasks_{name}",) for name in ("dispatched", "failed", "cancelled")},
    **{f"bytes_{name}": (f"total_bytes_{name}",) for name in ("sent", "received")},
    **{f"{name}_total": (f"total_{name}",) for name in POSITIONAL},
    **{f"{name}_inuse": (f"committed_{name}",) for name in POSITIONAL},
}


class Reading:
    """A record's values under their present names. What is missing or makes no sense is None."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.is_native = "workyard" in record

    def get(self, key: str) -> Any:
        spellings = (key, *_OTHER_SPELLINGS.get(key, ()))
        return next((self.record[name] for name in spellings if name in self.record), None)

    def number(self, key: str) -> float | None:
        """No count, size or time is negative, unless it overflowed."""
        value = self.get(key)
        return value if type(value) in (int, float) and 0 <= value < _LARGEST else None

    def count(self, key: str) -> int:
        """Zero if unknown."""
        return int(self.number(key) or 0)

    def seconds(self, key: str) -> float:
        return self.count(key) / 1e6

    def text(self, key: str) -> str:
        value = self.get(key)
        return from_ascii(str(value)) if isinstance(value, str | int | float) else ""

    def resources(self, view: str) -> Resources:
        return Resources(*(self.count(f"{name}_{view}") for name in POSITIONAL))

    @property
    def blocked_hosts(self) -> list[str]:
        listed = self.get("workers_blocked")
        if isinstance(listed, str):
            return [] if listed.isdecimal() else listed.replace(",", " ").split()
        return [host for host in listed if isinstance(host, str)] if isinstance(listed, list) else []

    @property
    def categories(self) -> list["Reading"]:
        """Without `whole queue`, in which some releases repeat the totals."""
        entries = records_in(self.get("categories"))
        return [Reading(entry) for entry in entries if entry.get("category") != "whole queue"]

    @property
    def succeeded(self) -> int:
        """Stock's `tasks_done` includes the failures, except in a category."""
        if self.number("tasks_succeeded") is not None:
            return self.count("tasks_succeeded")
        if "category" in self.record:
            return self.count("tasks_done")
        return max(0, self.count("tasks_done") - self.count("tasks_failed"))

    def each_task_holds(self, resource: str) -> float | None:
        """The mean allocation: of the tasks now on workers, or else of the last few that ended."""
        for amount, tasks in (
            (f"{resource}_inuse", "tasks_on_workers"),
            (f"capacity_{resource}", "capacity_tasks"),
        ):
            if self.count(amount) and self.count(tasks):
                return self.count(amount) / self.count(tasks)
        return None


def is_overdue(record: Record, now: float) -> bool:
    """Whether a manager that has not said that it ended has missed two reports."""
    return "endtime" not in record and now - Reading(record).count("lastheardfrom") > _OVERDUE_S


def snapshot_of(record: Record) -> Snapshot:
    """As much of a run as its catalog record shows. What the record lacks is zero or empty."""
    read = Reading(record)
    cores_each = read.each_task_holds("cores") or 1.0
    tasks, tasks_left = _tasks(read, cores_each), read.count("tasks_left")
    return Snapshot(
        run=RunInfo(
            name=read.text("project"),
            run="",
            owner=read.text("owner"),
            host=read.text("name"),
            port=read.count("port"),
            working_dir=read.text("working_dir"),
            version=read.text("version"),
            started_at=read.count("starttime"),
            ended_at=read.number("endtime"),
        ),
        at=read.count("lastheardfrom"),
        tasks=tasks,
        pool=_pool(read),
        categories=[
            CategoryStatus(
                name=each.text("category"),
                state=next((state for state in _HELD_BACK if state == each.text("state")), "open"),
                tasks=_tasks(each, cores_each),
                workers_able=each.count("workers_able"),
            )
            for each in read.categories
        ],
        blocked_hosts=read.blocked_hosts,
        tasks_left=tasks_left,
        tasks_abandoned=max(0, read.count("tasks_expected") - tasks.submitted - tasks_left),
        is_total_known=read.get("tasks_expected") != -1,
        forecast=Forecast(per_s=read.number("tasks_per_second"), left_s=read.number("seconds_left")),
        times=ManagerTimes(
            send_s=read.seconds("time_send"),
            receive_s=read.seconds("time_receive"),
            status_s=read.seconds("time_status_msgs"),
            internal_s=read.seconds("time_internal"),
            polling_s=read.seconds("time_polling") + read.seconds("time_application"),
        ),
        bytes_sent=read.count("bytes_sent"),
        bytes_received=read.count("bytes_received"),
    )


def _tasks(read: Reading, cores_each: float) -> TaskCounts:
    states = ("blocked", "waiting", "on_workers", "held", "failed", "cancelled")
    others = ("running", "with_results", "reused", "dispatched", "exhausted_attempts")
    counts: dict[str, Any] = {name: read.count(f"tasks_{name}") for name in (*states, *others)}
    run_s, good_s = read.seconds("time_workers_execute"), read.seconds("time_workers_execute_good")
    causes = read.get("tasks_failed_by_cause")

    def core_s(key: str, estimate: float = 0.0) -> float:
        hours = read.number(key)
        return estimate if hours is None else hours * 3600

    return TaskCounts(
        submitted=read.count("tasks_submitted") or read.succeeded + sum(counts[name] for name in states),
        succeeded=read.succeeded,
        failed_by_cause={cause: Reading(causes).count(cause) for cause in causes}
        if isinstance(causes, dict)
        else {},
        run_s=run_s,
        good_run_s=good_s,
        exhausted_run_s=read.seconds("time_workers_execute_exhaustion"),
        core_s=core_s("core_hours", run_s * cores_each),
        wasted_core_s=core_s("core_hours_wasted", max(0.0, run_s - good_s) * cores_each),
        measured_core_s=core_s("core_hours_measured"),
        cpu_s=core_s("cpu_hours"),
        **counts,
    )


def _pool(read: Reading) -> WorkerCounts:
    names = (
        "connected",
        "busy",
        "able",
        "quarantined",
        "joined",
        "released",
        "idled_out",
        "evicted",
        "fast_aborted",
        "lost",
    )
    return WorkerCounts(
        total=read.resources("total"),
        in_use=read.resources("inuse"),
        smallest=read.resources("smallest"),
        largest=read.resources("largest"),
        **{name: read.count(f"workers_{name}") for name in names},
    )
