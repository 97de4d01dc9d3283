"""What a WorkQueue holds as `_work_queue`: its session, and the rules of `submit` and `wait`.

Stock does nothing outside `wait`, so programs set a password late and write inputs after `submit`.
Work here goes on between waits, but no worker is admitted and no task released until one begins.
"""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from workyard.catalog.client import catalog_hosts
from workyard.client.failures import CategoryHalted
from workyard.client.session.handle import TaskHandle
from workyard.client.session.session import Session
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.records import Record
from workyard.model.settings import ManagerSettings
from workyard.model.status import Snapshot, TaskStatus
from workyard.model.steering import DismissIdle
from workyard.model.task import Spec
from workyard.model.units import count
from workyard.wire.requests import Admit, Announce, GetStatus
from workyard.workqueue.api import constants as wq
from workyard.workqueue.api.logs import Logs
from workyard.workqueue.api.policies import Policies
from workyard.workqueue.api.stats import Stats, gather
from workyard.workqueue.api.task import Task
from workyard.workqueue.api.task_table import QueueTasks, input_sizes

_SPECS_KEPT = 1024


class QueueCore:
    """Everything that the manager sends is dealt with on the program's own threads, under `lock`."""

    def __init__(self, name: str, ports: tuple[int, int] | None, tls: tuple[bytes, bytes] | None) -> None:
        self.lock = threading.RLock()
        self.logs = Logs()
        self.task_table = QueueTasks(self.logs)
        self.stats = Stats()
        self.admission = Admit(insecure=os.environ.get("WORKYARD_INSECURE") == "1", tls=tls)
        self.listing = Announce(name, [str(host) for host in catalog_hosts()])
        self.dismiss_at_end = False
        self.enforce = False
        self.blocks = 0
        self.outside_wait_s = 0.0
        self._left_wait_at = time.monotonic()
        self._admitted = False
        self._unreleased: deque[int] = deque()
        self._specs: dict[object, Spec] = {}
        self._news: deque[tuple[float, Sequence[TaskHandle | Record]]] = deque()
        self._arrived = threading.Condition()
        self._arrivals = 0
        self.policies = Policies(self.logs, os.environ.get("WORKYARD_ON_FAILURES") == "continue")
        settings = ManagerSettings(
            name=name,
            ports=ports,
            catalogs=self.listing.catalogs or [],
            admit=False,
            policy=self.policies.run,
        )
        self.session = Session(settings, on_results=self._hear, on_records=self._hear)

    def submit(self, task: Task) -> int:
        if not isinstance(task, Task):
            raise TypeError(f"only a Task can be submitted, not {task!r}")
        report = task._task.report
        if report.id and report.state < wq.WORK_QUEUE_TASK_DONE:
            raise BadInput(f"task {report.id} is already in a queue", hint="submit its clone() instead")
        with self.lock:
            self._unreleased.append(task_id := self.task_table.add(task, time.time()))
        return task_id

    def wait(self, tag: str | None, timeout_s: float | None, among: set[int] | None = None) -> Task | None:
        began = time.monotonic()
        self.outside_wait_s += max(0.0, began - self._left_wait_at)
        try:
            return self._wait(tag, among, None if timeout_s is None else began + timeout_s)
        finally:
            self._left_wait_at = time.monotonic()

    def cancel(self, ids: Iterable[int]) -> list[Task]:
        with self.lock:
            ids = [task_id for task_id in ids if task_id in self.task_table.tasks]
            self.session.cancel(ids)
            return [self.task_table.cancel(task_id) for task_id in ids]

    def catch_up(self) -> None:
        with self.lock:
            while self._news:
                at, items = self._news.popleft()
                for item in items:
                    if isinstance(item, TaskHandle):
                        self.task_table.on_result(item, at, self.session.store)
                    else:
                        self.task_table.on_record(item)

    def snapshot(self, workers: bool = False) -> Snapshot:
        snapshot: Snapshot = self.session.ask(GetStatus(workers), Snapshot)
        self.catch_up()
        return snapshot

    def unreleased(self) -> list[TaskStatus]:
        with self.lock:
            orders = [
                self.task_table.tasks[key]._task for key in self._unreleased if key in self.task_table.tasks
            ]
        return [
            TaskStatus(
                id=order.taskid,
                category=order.category,
                state="waiting",
                command=order.command_line,
                label=order.tag or "",
                priority=order.priority,
            )
            for order in orders
        ]

    def figures(self, category: str | None = None) -> dict[str, Any]:
        with self.lock:
            figures = gather(self.snapshot(), self.task_table, category)
        return figures | {
            "workers_blocked": self.blocks,
            "time_application": round(self.outside_wait_s * 1e6),
        }

    def admit(self, password: bytes | None) -> None:
        """None stands for a password that could not be read, which must not leave the queue open."""
        self.admission.password = password or self.admission.password
        self.admission.insecure = False
        if self._admitted:
            self.session.set(self.admission)

    def announce(self, **changes: Any) -> None:
        for field, value in changes.items():
            setattr(self.listing, field, value)
        self.session.set(self.listing)

    def close(self) -> None:
        if self.session.forked:
            return
        if threading.current_thread().name.startswith("workyard-"):
            # The collector has dropped the queue on a thread that closing must wait for.
            threading.Thread(target=self.close).start()
            return
        figures = None
        with contextlib.suppress(WorkyardError):
            figures = self.figures()
            if self.dismiss_at_end:
                self.session.ask(DismissIdle())
        self.session.close()
        self.logs.close(figures)

    def _hear(self, items: Sequence[TaskHandle | Record]) -> None:
        self._news.append((time.time(), items))
        self._wake()

    def _wake(self) -> None:
        with self._arrived:
            self._arrivals += 1
            self._arrived.notify_all()

    def _wait(self, tag: str | None, among: set[int] | None, deadline: float | None) -> Task | None:
        task_table, joins = self.task_table, self.task_table.joins
        while True:
            arrivals = self._arrivals
            with self.lock:
                if self._unreleased or not self._admitted:
                    self._release()
                if self.session.error:
                    raise self.session.error
                self.catch_up()
                if self.logs.wants_row:
                    self.logs.row(self.figures())
                if (task := task_table.take(tag, among)) is not None:
                    return task
                if task_table.halted:
                    raise self._halt()
                if not task_table.tasks and task_table.joins > joins:
                    return None
            left_s = 1.0 if deadline is None else deadline - time.monotonic()
            if left_s <= 0:
                return None
            with self._arrived:
                if arrivals == self._arrivals:
                    self._arrived.wait(min(left_s, 1.0))

    def _release(self) -> None:
        tasks, session = self.task_table.tasks, self.session
        orders = [tasks[task_id]._task for task_id in self._unreleased if task_id in tasks]
        # The first to arrive would otherwise take the free workers, whatever their priority.
        orders.sort(key=lambda order: -order.priority)
        self._unreleased = deque(order.report.id for order in orders)
        for order in orders:
            self.task_table.recount(order)
            body, extra = order.work(session)
            if extra and extra.inputs:
                order.report.inputs = input_sizes(extra.inputs)
            shape = (order.shape(), self.enforce)
            if shape not in self._specs:
                if len(self._specs) > _SPECS_KEPT:
                    self._specs.clear()
                self._specs[shape] = session.spec(order.template(session), enforce=self.enforce)
            task_id = self._unreleased.popleft()
            session.submit(self._specs[shape], body, None, order.priority, extra, task_id=task_id)
        if not self._admitted:
            session.set(self.admission)
            self._admitted = True

    def _halt(self) -> CategoryHalted:
        halted = list(self.task_table.halted.items())
        error = CategoryHalted(
            f"{halted[0][1][1]}\n{count(len(halted), 'task')} left the queue without running",
            hint="`workyard dropin --on-failures continue` runs them regardless",
        )
        vars(error)["tasks"] = [self.task_table.cancel(task_id) for task_id, _ in halted]
        return error
