"""`WorkQueue`: submit tasks, wait for them, and look at the run."""

import os
import weakref
from collections import Counter
from typing import Any

from workyard.catalog.record import amounts, category_records, manager_record
from workyard.model.errors import BadInput
from workyard.model.resources import FreeResources, Resources, larger
from workyard.model.status import TaskStatus
from workyard.model.steering import DismissIdle
from workyard.wire.requests import ListTasks
from workyard.workqueue import listings
from workyard.workqueue.api import constants as wq
from workyard.workqueue.api.core import QueueCore
from workyard.workqueue.api.process import integer, label, no_effect, specify_debug_log, specify_port_range
from workyard.workqueue.api.queue_maps import QueueMaps
from workyard.workqueue.api.queue_settings import QueueSettings
from workyard.workqueue.api.stats import Stats
from workyard.workqueue.api.task import Task


class WorkQueue(QueueSettings, QueueMaps):
    """A manager on `port`. It ends with its `with` block, or when the last reference to it goes."""

    def __init__(
        self,
        port: int | tuple[int, int] = wq.WORK_QUEUE_DEFAULT_PORT,
        name: str | None = None,
        shutdown: object = False,
        stats_log: str | None = None,
        transactions_log: str | None = None,
        debug_log: str | None = None,
        ssl: bool | tuple[str, str] | None = None,
        status_display_interval: float | None = None,
    ) -> None:
        if status_display_interval:
            no_effect("status_display_interval", "`workyard top` and `workyard dashboard` show the run")
        if debug_log:
            specify_debug_log(debug_log)
        self._work_queue = engine = QueueCore(label(name or "", "a name"), _ports(port), _tls(ssl))
        self._shutdown = engine.dismiss_at_end = bool(shutdown)
        self._work_queue_close = weakref.finalize(self, engine.close)
        if stats_log:
            QueueSettings.specify_log(self, stats_log)
        if transactions_log:
            engine.logs.open_transactions(transactions_log)

    def __enter__(self) -> "WorkQueue":
        return self

    def __exit__(self, *_: object) -> None:
        WorkQueue.__del__(self)

    def __del__(self) -> None:
        if close := vars(self).get("_work_queue_close"):
            self._work_queue.dismiss_at_end = bool(self._shutdown)
            close()

    @property
    def name(self) -> str | None:
        return self._work_queue.listing.name or None

    @property
    def port(self) -> int:
        return self._work_queue.session.run.port

    @property
    def using_ssl(self) -> int:
        """Whether stock workers must use TLS. Workyard's always do."""
        return int(self._work_queue.admission.tls is not None)

    @property
    def _task_table(self) -> dict[int, Task]:
        """The tasks that `wait` has yet to return, by id. Programs read it, though stock calls it private."""
        return self._work_queue.task_table.tasks

    @property
    def stats(self) -> Stats:
        return self._work_queue.stats.refresh(self._work_queue.figures())

    @property
    def stats_hierarchy(self) -> Stats:
        return Stats().refresh(self._work_queue.figures())

    def stats_category(self, category: str) -> Stats:
        return Stats().refresh(self._work_queue.figures(category))

    def submit(self, task: Task) -> int:
        return self._work_queue.submit(task)

    def wait(self, timeout: int = wq.WORK_QUEUE_WAITFORTASK) -> Task | None:
        return self._work_queue.wait(None, _seconds(timeout))

    def wait_for_tag(self, tag: str | None, timeout: int = wq.WORK_QUEUE_WAITFORTASK) -> Task | None:
        return self._work_queue.wait(tag, _seconds(timeout))

    def empty(self) -> int:
        return int(not self._work_queue.task_table.tasks)

    def hungry(self) -> int:
        engine = self._work_queue
        task_table, hunger = engine.task_table, engine.policies.hunger
        with engine.lock:
            engine.catch_up()
            if task_table.waiting_count < max(
                hunger["hungry-minimum"], hunger["hungry-minimum-factor"] * len(task_table.workers)
            ):
                return 1
            if task_table.waiting_count > sum(
                joined.offer.resources.cores for joined in task_table.workers.values()
            ):
                return 0
            pool = engine.snapshot().pool
            free = FreeResources(pool.total.minus(pool.in_use))
            for request, number in task_table.waiting.items():
                free.take(larger(request, Resources(cores=1)), number)
            return int(min(free.units.values(), default=0) >= 0)

    def task_state(self, taskid: int) -> int:
        self._work_queue.catch_up()
        return self._work_queue.task_table.state_of(taskid)

    def cancel_by_taskid(self, id: int) -> Task | None:
        return next(iter(self._work_queue.cancel([id])), None)

    def cancel_by_tasktag(self, tag: str) -> Task | None:
        engine = self._work_queue
        with engine.lock:
            first = next((key for key, task in engine.task_table.tasks.items() if task._task.tag == tag), 0)
            return next(iter(engine.cancel([first] if tag is not None else [])), None)

    def cancel_by_category(self, category: str) -> list[Task]:
        tasks = self._work_queue.task_table.tasks
        return self._work_queue.cancel(key for key, task in tasks.items() if task._task.category == category)

    def shutdown_workers(self, n: int) -> int:
        return int(self._work_queue.session.ask(DismissIdle(n if integer(n, "n") > 0 else None), int))

    def workers_summary(self) -> list[dict[str, int]]:
        offers = [worker.offer.resources for worker in self._work_queue.snapshot(workers=True).workers]
        sizes = [
            amounts(each) | {"memory": _coarse(each.memory_mb), "disk": _coarse(each.disk_mb)}
            for each in offers
        ]
        shapes = Counter(tuple(size.items()) for size in sizes)
        return [{"workers": number, **dict(shape)} for shape, number in sorted(shapes.items())]

    def status(self, request: str) -> list[dict[str, Any]]:
        engine = self._work_queue
        if request not in ("queue", "tasks", "workers", "categories"):
            raise BadInput(f"a status is of the queue, tasks, workers or categories, not {request!r}")
        snapshot = engine.snapshot(workers=True)
        if request == "queue":
            figures = engine.figures()
            record = {key: figures.get(key, value) for key, value in manager_record(snapshot).items()}
            return [record | {"tasks_complete": figures["tasks_done"]}]
        if request == "categories":
            return category_records(snapshot)
        tasks = engine.session.ask(ListTasks(limit=len(engine.task_table.tasks) + 1), list[TaskStatus])
        if request == "workers":
            return listings.worker_records(snapshot, tasks)
        return listings.task_records(snapshot, [*tasks, *engine.unreleased()])


def _seconds(timeout: int) -> float | None:
    if integer(timeout, "a timeout") == wq.WORK_QUEUE_WAITFORTASK:
        return None
    return 5 if timeout < 0 else max(timeout, 1)


def _coarse(size_mb: int) -> int:
    """Rounded down to an eighth of a power of two, so that like workers are counted together."""
    shift = max(0, size_mb.bit_length() - 4)
    return size_mb >> shift << shift


def _ports(port: object) -> tuple[int, int] | None:
    if isinstance(port, tuple | list) and len(port) == 2:
        specify_port_range(*port)
        return port[0], port[1]
    if not isinstance(port, int):
        raise BadInput(f"a port is an int, or a pair of them, not {port!r}")
    low, high = (os.environ.get(f"WORK_QUEUE_{end}_PORT") for end in ("LOW", "HIGH"))
    if one := port or os.environ.get("WORK_QUEUE_PORT"):
        return int(one), int(one)
    return (int(low or 1024), int(high or 32767)) if low or high else None


def _tls(ssl: bool | tuple[str, str] | None) -> tuple[bytes, bytes] | None:
    if not ssl or ssl is True:
        return (b"", b"") if ssl else None
    if not any(ssl):
        return None
    if not all(ssl):
        raise BadInput(f"ssl needs both a key and a certificate, not {ssl!r}")
    key, certificate = (os.fsencode(os.path.abspath(path)) for path in ssl)
    return key, certificate
