"""Workers and tasks as the records that `work_queue_status -W` and `-T` show.

These name commands, so they answer a direct query from a trusted peer, and never go to a catalog.
"""

from collections import defaultdict
from collections.abc import Sequence

from workyard.catalog.dialect import Record
from workyard.catalog.record import amounts, microseconds, pool_sizes
from workyard.model.resources import POSITIONAL
from workyard.model.status import Snapshot, TaskStatus, WorkerStatus

_STOCK_STATES = {"queued": "RUNNING", "running": "RUNNING", "returning": "WAITING_RETRIEVAL"}


def worker_records(snapshot: Snapshot, tasks: Sequence[TaskStatus] = ()) -> list[Record]:
    by_worker = defaultdict(list)
    for task in tasks:
        by_worker[task.worker].append(task)
    return [_worker(worker, by_worker[worker.offer.worker], snapshot.at) for worker in snapshot.workers]


def _worker(worker: WorkerStatus, tasks: list[TaskStatus], now: float) -> Record:
    offer = worker.offer
    record = {
        "hostname": offer.host,
        "address_port": worker.address,
        "os": offer.os,
        "arch": offer.arch,
        "ncpus": offer.resources.cores,
        "total_tasks_complete": worker.succeeded + worker.failed,
        "total_tasks_running": worker.running,
        "total_bytes_transferred": worker.bytes_moved,
        "total_transfer_time": microseconds(worker.transfer_s),
        "start_time": microseconds(worker.joined_at),
        "current_time": microseconds(now),
        "workers_total": offer.workers,
        "workers_inuse": min(worker.running, offer.workers),
        "workers_smallest": 1,
        "workers_largest": 1,
        **pool_sizes(offer.resources, worker.in_use, *[offer.largest or offer.resources] * 2),
    }
    for number, task in enumerate(tasks):
        record[f"current_task_{number:03}_id"] = task.id
        record[f"current_task_{number:03}_command"] = task.command
    return record


def task_records(snapshot: Snapshot, tasks: Sequence[TaskStatus]) -> list[Record]:
    workers = {worker.offer.worker: worker for worker in snapshot.workers}
    return [_task(task, workers.get(task.worker), snapshot.at) for task in tasks]


def _task(task: TaskStatus, worker: WorkerStatus | None, now: float) -> Record:
    record = {
        "taskid": task.id,
        "state": _STOCK_STATES.get(task.state, "WAITING"),
        "category": task.category,
        "command": task.command,
        "priority": f"{task.priority:g}",
        **(amounts(task.allocation) if task.allocation else dict.fromkeys(POSITIONAL, -1)),
    }
    if task.label:
        record["tag"] = task.label
    if worker:
        record |= {
            "host": worker.offer.host,
            "address_port": worker.address,
            "time_when_commit_start": microseconds(task.since),
            "time_when_commit_end": microseconds(task.since),
            "current_time": microseconds(now),
        }
    return record
