"""What a factory needs to know of its manager, taken from a snapshot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from workyard.factory.planner import Workload
from workyard.model.resources import Resources
from workyard.model.status import Demand, FactoryStatus, Snapshot, WorkerStatus


@dataclass(frozen=True)
class WorkerView:
    id: str
    size: Resources
    free: Resources
    features: frozenset[str] = frozenset()
    left_s: float = math.inf
    running: int = 0
    done: int = 0
    usable: bool = True
    factory: str = ""
    job: str = ""
    python: str | None = None
    group: str = ""


@dataclass(frozen=True)
class ManagerView:
    workloads: Sequence[Workload] = ()
    workers: Sequence[WorkerView] = ()
    factories: Sequence[FactoryStatus] = ()
    submitted: int = 0
    settled: int = 0
    """How many tasks have ended."""
    blocked: Sequence[str] = ()
    startable: int | None = None


def view_of(snapshot: Snapshot) -> ManagerView:
    return ManagerView(
        [_workload(demand) for demand in snapshot.demand if demand.waiting],
        [_worker(status, snapshot.at) for status in snapshot.workers],
        [report for report in snapshot.factories if not report.stopped],
        snapshot.tasks.submitted,
        snapshot.tasks.succeeded + snapshot.tasks.failed,
        snapshot.blocked_hosts,
        snapshot.startable,
    )


def _workload(demand: Demand) -> Workload:
    return Workload(
        demand.size,
        demand.waiting,
        demand.on_workers,
        frozenset(demand.features),
        demand.expected_s,
        demand.category,
        demand.whole_worker,
        demand.python,
        demand.least or demand.size,
        demand.unfit,
        demand.never_met,
        demand.nodes,
    )


def _worker(status: WorkerStatus, now: float) -> WorkerView:
    offer = status.offer
    size = offer.resources
    factory, _, job = offer.factory.partition("/")  # see script.py
    return WorkerView(
        offer.worker,
        size,
        size.minus(status.in_use),
        frozenset(offer.features),
        math.inf if status.ends_at is None else status.ends_at - now,
        status.running,
        status.succeeded + status.failed,
        status.state == "active" and not offer.exclusive,
        factory,
        offer.job or job,
        offer.python,
        offer.group,
    )
