"""Snapshots in Prometheus's text format."""

from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from workyard.model.errors import printable
from workyard.model.resources import larger
from workyard.model.status import Snapshot
from workyard.model.units import MB

_HELP = {
    "up": "Whether the run's manager is alive.",
    "tasks": "Unfinished tasks, by state.",
    "tasks_ended_total": "Tasks that have ended, by outcome.",
    "tasks_reused_total": "Successes that came from an earlier run.",
    "failures_total": "Failed tasks, by cause.",
    "attempts_total": "Attempts that were started.",
    "category_tasks": "A category's unfinished tasks, by state.",
    "category_tasks_ended_total": "A category's tasks that have ended, by outcome.",
    "category_halted": "Whether a category is halted or only being probed.",
    "workers": "Connected workers, by state.",
    "workers_joined_total": "Workers that have joined.",
    "workers_left_total": "Workers that have left, by reason.",
    "cores": "Cores of the connected workers.",
    "gpus": "GPUs of the connected workers.",
    "memory_bytes": "Memory of the connected workers.",
    "resource": "Named resources of the connected workers, and the run's own.",
    "core_seconds_total": "Allocated cores times run time, of attempts that have ended.",
    "wasted_core_seconds_total": "The core-seconds that gave no success.",
    "transfer_bytes_total": "Data sent to workers and received from them.",
}

_Sample = tuple[str, dict[str, str], float]


def _by(name: str, label: str, values: dict[str, int], **labels: str) -> Iterator[_Sample]:
    return ((name, {**labels, label: key}, value) for key, value in values.items())


def _samples(snapshot: Snapshot, live: bool) -> Iterator[_Sample]:
    tasks, pool = snapshot.tasks, snapshot.pool
    yield "up", {}, live
    parts = [("", {}, tasks), *(("category_", {"category": it.name}, it.tasks) for it in snapshot.categories)]
    for prefix, labels, counts in parts:
        states = {state: getattr(counts, state) for state in ("blocked", "waiting", "running", "held")}
        yield from _by(
            f"{prefix}tasks", "state", states | {"queued": counts.on_workers - counts.running}, **labels
        )
        ended = {outcome: getattr(counts, outcome) for outcome in ("succeeded", "failed", "cancelled")}
        yield from _by(f"{prefix}tasks_ended_total", "outcome", ended, **labels)
    yield from (("category_halted", {"category": it.name}, it.state != "open") for it in snapshot.categories)
    yield "tasks_reused_total", {}, tasks.reused
    yield from _by("failures_total", "cause", tasks.failed_by_cause)
    yield "attempts_total", {}, tasks.dispatched
    yield "workers_joined_total", {}, pool.joined
    reasons = ("released", "idled_out", "evicted", "fast_aborted", "lost")
    yield from _by("workers_left_total", "reason", {reason: getattr(pool, reason) for reason in reasons})
    yield "core_seconds_total", {}, tasks.core_s
    yield "wasted_core_seconds_total", {}, tasks.wasted_core_s
    moved = {"sent": snapshot.bytes_sent, "received": snapshot.bytes_received}
    yield from _by("transfer_bytes_total", "direction", moved)
    if live:
        yield from _by(
            "workers", "state", {it: getattr(pool, it) for it in ("connected", "busy", "quarantined")}
        )
        for name, offered in larger(pool.total, snapshot.pool_resources).named:
            in_use = pool.in_use.get(name) + snapshot.pool_resources_in_use.get(name)
            yield "resource", {"name": name, "state": "offered"}, offered
            yield "resource", {"name": name, "state": "in_use"}, in_use
        for state, amount in (("offered", pool.total), ("in_use", pool.in_use)):
            sizes = {"cores": amount.cores, "gpus": amount.gpus, "memory_bytes": amount.memory_mb * MB}
            yield from ((name, {"state": state}, size) for name, size in sizes.items())


class _Runs(Collector):
    def __init__(self, runs: Iterable[tuple[str, Snapshot, bool]]) -> None:
        self._runs = runs

    def collect(self) -> Iterable[Metric]:
        families = {
            name: Metric(
                f"workyard_{name.removesuffix('_total')}",
                text,
                "counter" if name.endswith("_total") else "gauge",
            )
            for name, text in _HELP.items()
        }
        for run, snapshot, live in self._runs:
            for name, labels, value in _samples(snapshot, live):
                texts = {key: printable(text) for key, text in {"run": run, **labels}.items()}
                families[name].add_sample(f"workyard_{name}", texts, float(value))
        return families.values()


def exposition(runs: Iterable[tuple[str, Snapshot, bool]]) -> bytes:
    """Each run comes with its label, and whether it is alive."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Runs(runs))
    return generate_latest(registry)
