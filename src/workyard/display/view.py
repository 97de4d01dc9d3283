"""A snapshot in words and tables. The terminal, the dashboard and the notebook all show these."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from workyard.display.progress import RunState, forecast_words, percent_done, show_age, trouble
from workyard.model.errors import printable
from workyard.model.resources import Resources, is_size, show_amount, show_number
from workyard.model.status import Snapshot, TaskCounts, TaskStatus
from workyard.model.task import show_id
from workyard.model.units import MB, count, show_duration, show_size, show_time

Row = dict[str, Any]
"""Plain values under the names that `--json` prints and `--where` takes."""

_CELL_LIMIT, _CELL_END = 300, 100


class Grid(Struct):
    columns: list[str]
    numeric: list[bool]
    rows: list[tuple[str, ...]]
    more: int
    """How many rows were left out."""


class Overview(Struct, kw_only=True):
    name: str
    state: str
    headline: str
    percent: int | None
    warning: str
    """Why the figures are not those of a live or a finished run, and what to do."""
    total: int
    succeeded: int
    failed: int
    running: int
    facts: list[tuple[str, str]]


def one_line(text: str) -> str:
    """Of a long text, both ends are kept: commands that begin alike often differ in their last words."""
    if len(text) <= _CELL_LIMIT and text.isprintable():
        return text
    cut = text if len(text) <= _CELL_LIMIT else f"{text[: _CELL_LIMIT - _CELL_END]}...{text[-_CELL_END:]}"
    return printable(cut).replace("\n", "\\n").replace("\t", " ")


def overview(snapshot: Snapshot, state: RunState) -> Overview:
    tasks, total = snapshot.tasks, count(snapshot.total, "task")
    words = [f"{tasks.done:,} of {'' if snapshot.is_total_known else 'at least '}{total} ended"]
    words += _some(failed=tasks.own_failures, not_run=tasks.not_run, cancelled=tasks.cancelled)
    words += [] if state in ("silent", "overdue") else forecast_words(snapshot.forecast)
    found = trouble(snapshot, state)
    return Overview(
        name=one_line(snapshot.run.name or "Workyard"),
        state=state,
        headline=", ".join(words),
        percent=percent_done(snapshot),
        warning=printable(f"{found.title}. {found.evidence} {found.next_step}") if found else "",
        total=snapshot.total,
        succeeded=tasks.succeeded,
        failed=tasks.own_failures,
        running=tasks.running if state in ("running", "listed") else 0,
        facts=[(label, one_line(text)) for label, text in _facts(snapshot, state) if text],
    )


def _some(**counts: int) -> list[str]:
    return [f"{number:,} {word.replace('_', ' ')}" for word, number in counts.items() if number]


def _facts(snapshot: Snapshot, state: RunState) -> Iterable[tuple[str, str]]:
    run, tasks, pool = snapshot.run, snapshot.tasks, snapshot.pool
    yield "Record", f"from {show_age(snapshot)}" if state == "listed" else ""
    yield "Owner", "" if run.run else run.owner  # Only a catalog's record has no id.
    ended = _some(succeeded=tasks.succeeded, of_them_reused=tasks.reused, failed=tasks.own_failures)
    yield "Ended", ", ".join(ended + _some(not_run=tasks.not_run, cancelled=tasks.cancelled))
    yield "Causes", ", ".join(_some(**tasks.failed_by_cause))
    queued = tasks.waiting + tasks.on_workers - tasks.running
    parents = {"waiting for children": tasks.with_children}
    blocked = tasks.blocked - tasks.with_children
    to_come = _some(running=tasks.running, **parents, waiting=queued, blocked=blocked, held=tasks.held)
    to_come += _some(not_submitted=snapshot.tasks_left + snapshot.tasks_abandoned)
    yield "Unfinished", ", ".join(to_come)
    here = _some(
        connected=pool.connected, busy=pool.busy, quarantined=pool.quarantined if pool.connected else 0
    )
    gone = _some(
        lost=pool.lost, evicted=pool.evicted, departed=pool.released + pool.idled_out + pool.fast_aborted
    )
    yield "Workers", ", ".join(here + gone) or "none so far"
    yield "In use", _share(pool.in_use, pool.total)
    yield "Run's own", _share(snapshot.pool_resources_in_use, snapshot.pool_resources)
    if tasks.core_s:
        wasted = f", {tasks.wasted_core_s / tasks.core_s:.0%} without a result" if tasks.wasted_core_s else ""
        yield "Core time", _core_time(tasks.core_s) + wasted
    if snapshot.bytes_sent or snapshot.bytes_received:
        yield (
            "Data",
            f"{show_size(snapshot.bytes_sent / MB)} sent, {show_size(snapshot.bytes_received / MB)} back",
        )
    yield "Blocked", ", ".join(snapshot.blocked_hosts)
    for factory in snapshot.factories:
        jobs = [f"{factory.running:,} running", f"{factory.pending:,} pending", *factory.pending_reasons]
        # Once the manager has gone, nothing says what became of the jobs.
        words = ", ".join(jobs * (state in ("running", "silent")) + factory.errors[-1:])
        yield "Factory", f"{factory.system}: {words}" if words else factory.system
    lasted = show_duration(max(0, (run.ended_at or snapshot.at) - run.started_at))
    yield "Manager", f"{run.host}:{run.port}, started {show_time(run.started_at)}, up for {lasted}"


def _core_time(core_s: float) -> str:
    return (
        f"{core_s / 3600:,.1f} core-hours"
        if core_s >= 3600
        else f"{core_s:,.{0 if core_s >= 10 else 2}f} core-seconds"
    )


def _share(used: Resources, total: Resources) -> str:
    """Sizes are shown only if some is reserved."""
    return ", ".join(
        f"{show_number(name, used.get(name))} of {show_amount(name, amount).replace(' of ', ' ')}"
        for name, amount in total.amounts.items()
        if used.get(name) or not is_size(name)
    )


def _counts(tasks: TaskCounts) -> Row:
    return {
        "waiting": tasks.unfinished - tasks.running,
        "running": tasks.running,
        "succeeded": tasks.succeeded,
        "failed": tasks.own_failures,
        "not_run": tasks.not_run,
        "cancelled": tasks.cancelled,
    }


def run_row(name: str, snapshot: Snapshot, state: str) -> Row:
    run, pool = snapshot.run, snapshot.pool
    live = state in ("running", "listed")
    return {
        "name": name,
        "state": state,
        "owner": run.owner,
        "host": run.host,
        "port": run.port,
        **_counts(snapshot.tasks),
        "running": snapshot.tasks.running * live,
        "workers": pool.connected * live,
        "cores": pool.total.cores * live,
        "started_at": run.started_at,
    }


def _cpu_use(tasks: TaskCounts) -> float | None:
    """Brief calls are not measured, and the few that were held up say nothing of the rest."""
    return tasks.cpu_s / tasks.measured_core_s if tasks.measured_core_s > tasks.core_s / 2 else None


def category_rows(snapshot: Snapshot) -> list[Row]:
    return [
        {
            "category": category.name,
            "state": category.state,
            **_counts(tasks := category.tasks),
            "mean_s": tasks.good_run_s / max(1, tasks.succeeded - tasks.reused),
            "cpu_use": _cpu_use(tasks),
            "peak_memory_mb": category.peak.memory_mb or None,
        }
        for category in snapshot.categories
    ]


def worker_rows(snapshot: Snapshot, most: int | None = None) -> list[Row]:
    sizes = Counter(worker.offer.group for worker in snapshot.workers)
    return [
        {
            "worker": worker.offer.worker,
            "host": worker.offer.host,
            "state": worker.state,
            "cores": worker.offer.resources.cores,
            "memory_mb": worker.offer.resources.memory_mb,
            "gpus": worker.offer.resources.gpus,
            "resources": _share(worker.in_use, Resources(named=worker.offer.resources.named)),
            "group": worker.offer.group * (sizes[worker.offer.group] > 1),
            "node of task": "" if worker.node_of is None else show_id(worker.node_of),
            "running": worker.running,
            "succeeded": worker.succeeded,
            "failed": worker.failed,
            "left_s": None if worker.ends_at is None else max(0, worker.ends_at - snapshot.at),
            "why": worker.reason,
        }
        for worker in sorted(
            snapshot.workers, key=lambda worker: (worker.state == "active", worker.offer.worker)
        )[:most]
    ]


def live_row(task: TaskStatus, now: float) -> Row:
    """An unfinished task, with the fields that `task_history.every_task` gives."""
    return {
        "id": show_id(task.id),
        "state": task.state,
        "category": task.category,
        "command": task.command,
        "worker": task.worker,
        "run_s": max(0.0, now - task.since) if task.state == "running" and task.since else 0.0,
        "why": task.why,
        "report": task.report,
    }


def failure_rows(snapshot: Snapshot) -> list[Row]:
    return [
        {
            "count": group.count,
            "category": group.category,
            "cause": group.cause,
            "hosts": group.host_count,
            "host_names": group.host_names,
            "example": show_id(group.example),
            "why": group.summary,
            "message": group.message,
        }
        for group in sorted(snapshot.failures, key=lambda group: -group.count)
    ]


_FORMATS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "mean_s": ("mean time", show_duration),
    "run_s": ("time", show_duration),
    "left_s": ("time left", show_duration),
    "memory_mb": ("memory", show_size),
    "peak_memory_mb": ("peak memory", show_size),
    "cpu_use": ("CPU use", "{:.0%}".format),
    "started_at": ("started", show_time),
    "port": ("port", str),
}
_NOT_SHOWN = (
    "host_names",
    "message",
)
_SHOWN_IF_ANY = (
    "not_run",
    "cancelled",
    "gpus",
    "resources",
    "group",
    "node of task",
    "why",
    "report",
    "worker",
    "command",
    "owner",
    *_FORMATS,
)


def grid(rows: list[Row], most: int | None = None) -> Grid:
    keys = [
        key
        for key in (rows[0] if rows else ())
        if key not in _NOT_SHOWN and (key not in _SHOWN_IF_ANY or any(row[key] for row in rows))
    ]
    return Grid(
        [_FORMATS[key][0] if key in _FORMATS else key.replace("_", " ") for key in keys],
        [not isinstance(rows[0][key], str) and key != "started_at" for key in keys],
        list(zip(*(_column(key, rows[:most]) for key in keys), strict=True)),
        len(rows) - len(rows[:most]),
    )


def _column(key: str, rows: list[Row]) -> list[str]:
    values = [row[key] for row in rows]
    if values and isinstance(values[0], str):
        is_plain = max(map(len, values)) <= _CELL_LIMIT and all(map(str.isprintable, values))
        return values if is_plain else list(map(one_line, values))
    # Most numbers in a long table are repeats.
    return list(map(functools.lru_cache(maxsize=None, typed=True)(functools.partial(_number, key)), values))


def _number(key: str, value: Any) -> str:
    if key in _FORMATS:
        return "-" if value is None or (key != "cpu_use" and not value) else _FORMATS[key][1](value)
    return f"{value:,}"
