"""Where each task of a queue stands, kept from what the manager reports. It decides nothing."""

from collections import Counter, OrderedDict, defaultdict

from workyard.blobs.store import BlobStore
from workyard.client.session.handle import TaskHandle
from workyard.model.data import Blob
from workyard.model.records import Record, Retried, Started, WorkerJoined, WorkerLeft
from workyard.model.resources import Request
from workyard.model.result import Outcome
from workyard.model.task import Input
from workyard.workqueue.api import constants as wq
from workyard.workqueue.api.logs import Logs
from workyard.workqueue.api.report import SubmissionReport, size_of
from workyard.workqueue.api.task import Task
from workyard.workqueue.api.task_request import TaskRequest


class QueueTasks:
    def __init__(self, logs: Logs) -> None:
        self.tasks: dict[int, Task] = {}
        """Submitted, and neither returned nor cancelled. A subclass's instance may be falsy."""
        self.finished: OrderedDict[int, Task] = OrderedDict()
        self.halted: dict[int, tuple[Task, str]] = {}
        self.workers: dict[str, WorkerJoined] = {}
        self.joins = 0
        self.waiting: Counter[Request] = Counter()
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each category: submitted, finished, done, failed and cancelled."""
        self.monitoring = False
        self._logs = logs
        self._requests: dict[int, Request] = {}
        self._cancelled: set[int] = set()
        self._skipped: list[range] = []
        self.next_id = 1

    def add(self, task: Task, at: float) -> int:
        order, task_id = task._task, self.next_id
        self.next_id += 1
        order.report = SubmissionReport(task_id, order.category, at)
        self.tasks[task_id] = task
        self.counts[order.category]["submitted"] += 1
        self._set_waiting(task, at)
        return task_id

    def recount(self, order: TaskRequest) -> None:
        """A task's category may change between `submit` and the next `wait`."""
        if (report := order.report).category != order.category:
            self.counts[report.category]["submitted"] -= 1
            self.counts[order.category]["submitted"] += 1
            report.category = order.category

    def skip_to(self, task_id: int) -> int:
        if task_id > self.next_id:
            self._skipped.append(range(self.next_id, task_id))
            self.next_id = task_id
        return self.next_id

    def state_of(self, task_id: int) -> int:
        if task_id in self.tasks:
            return self.tasks[task_id]._task.report.state
        if not 0 < task_id < self.next_id or any(task_id in gap for gap in self._skipped):
            return wq.WORK_QUEUE_TASK_UNKNOWN
        return wq.WORK_QUEUE_TASK_CANCELED if task_id in self._cancelled else wq.WORK_QUEUE_TASK_DONE

    def take(self, tag: str | None, among: set[int] | None) -> Task | None:
        """Hand a finished task back to the program."""
        for task_id, task in self.finished.items():
            if (tag is None or task._task.tag == tag) and (among is None or task_id in among):
                report = task._task.report
                del self.finished[task_id], self.tasks[task_id]
                report.state, counts = wq.WORK_QUEUE_TASK_DONE, self.counts[report.category]
                counts["finished"] -= 1
                counts["done"] += 1
                counts["failed"] += report.result != wq.WORK_QUEUE_RESULT_SUCCESS
                if self._logs.narrates:
                    self._logs.ended("DONE", task._task)
                return task
        return None

    def cancel(self, task_id: int) -> Task:
        task = self.tasks.pop(task_id)
        report = task._task.report
        self._unset_waiting(task_id)
        self.halted.pop(task_id, None)
        self.counts[report.category]["finished"] -= self.finished.pop(task_id, None) is not None
        self.counts[report.category]["cancelled"] += 1
        self._cancelled.add(task_id)
        report.state = wq.WORK_QUEUE_TASK_CANCELED
        self._logs.note(f"TASK {task_id} CANCELED")
        return task

    def on_record(self, record: Record) -> None:
        if isinstance(record, Started):
            self._on_started(record)
        elif isinstance(record, Retried):
            for result in record.results:
                if (task := self.tasks.get(result.id)) is not None and result.id not in self.finished:
                    task._task.report.count_attempt(result)
                    self._set_waiting(task, record.at)
        elif isinstance(record, WorkerJoined):
            self.workers[record.offer.worker] = record
            self.joins += 1
            self._logs.worker_joined(record)
        elif isinstance(record, WorkerLeft) and (joined := self.workers.pop(record.worker, None)):
            self._logs.worker_left(record, joined.address)

    def on_result(self, handle: TaskHandle, at: float, store: BlobStore) -> None:
        task, result = self.tasks.get(handle.id), handle.result
        if task is None or result is None:
            return
        self._unset_waiting(handle.id)
        if result.detail and result.detail.outcome is Outcome.HALTED:
            self.halted[handle.id] = (task, result.detail.message)
            return
        order, report = task._task, task._task.report
        report.end(result, at, store)
        if handle.task and handle.task.extra and report.outcome is not Outcome.INPUT_MISSING:
            report.outputs = tuple(
                (out.name, size_of(out.path), False) for out in handle.task.extra.outputs or ()
            )
        report.value, report.state = order.value_of(result, store), wq.WORK_QUEUE_TASK_RETRIEVED
        self.finished[handle.id] = task
        self.counts[report.category]["finished"] += 1
        if self._logs.narrates:
            self._logs.retrieved(order)
        if self.monitoring:
            self._logs.summarize(order)

    def _on_started(self, record: Started) -> None:
        worker = self.workers.get(record.worker)
        for task_id in record.ids:
            if (task := self.tasks.get(task_id)) is None or task_id in self.finished:
                continue
            report = task._task.report
            self._unset_waiting(task_id)
            report.state, report.allocation = wq.WORK_QUEUE_TASK_RUNNING, record.allocation
            report.dispatched_at = record.at
            report.starts += 1
            if worker:
                report.hostname, report.address = worker.offer.host, worker.address
            if self._logs.narrates:
                self._logs.running(task._task)

    def _set_waiting(self, task: Task, at: float) -> None:
        order = task._task
        order.report.state = wq.WORK_QUEUE_TASK_READY
        if order.report.id not in self._requests:
            self._requests[order.report.id] = order.request
            self.waiting[order.request] += 1
        if self._logs.narrates:
            self._logs.waiting(order, at)

    @property
    def waiting_count(self) -> int:
        return len(self._requests)

    def _unset_waiting(self, task_id: int) -> None:
        if request := self._requests.pop(task_id, None):
            self.waiting[request] -= 1
            if not self.waiting[request]:
                del self.waiting[request]


def input_sizes(inputs: list[Input]) -> tuple[tuple[bytes, int, bool], ...]:
    return tuple((given.name, _size(given), given.cache) for given in inputs)


def _size(given: Input) -> int:
    if given.path:
        return given.piece[1] if given.piece else size_of(given.path)
    return sum(
        entry.data.size if isinstance(entry.data, Blob) else len(entry.data) for entry in given.entries
    )
