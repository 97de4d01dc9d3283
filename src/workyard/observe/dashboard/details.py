"""What the dashboard shows of a run's single tasks. None of it is read until a page asks for it."""

import time

from msgspec import Struct

from workyard.model.status import TaskStatus
from workyard.model.task import Spec, parse_id
from workyard.observe.dashboard.task_view import TaskReader
from workyard.observe.index.search import TaskFilter, TaskPage, TaskSearch
from workyard.observe.index.spread import CategorySpread, spreads
from workyard.observe.index.table import TaskIndex, WorkerRecord
from workyard.observe.index.timeline import Timeline, Window, timeline
from workyard.observe.runs import ObservedRun
from workyard.wire.requests import ListTasks

_READ_S = 0.2
"""A long journal is read over many requests, so that none of them waits for all of it."""
_MOST_RUNNING = 100_000
_MOST_WITHOUT_JOURNAL = 10_000


class TimeSpent(Struct):
    share_read: float
    is_journaled: bool
    timeline: Timeline
    spreads: list[CategorySpread]


class RunDetails:
    def __init__(self, run: ObservedRun) -> None:
        self.run = run
        self._index = TaskIndex(run.directory)
        self._spreads: tuple[int, list[CategorySpread]] = 0, []
        """With the number of attempts that they are of."""

    def read_on(self) -> float:
        """The share of the journal that has now been read."""
        if not self._index.is_of(self.run.directory):
            self._index, self._spreads = TaskIndex(self.run.directory), (0, [])
        self._index.catch_up(_READ_S)
        return self._index.share_read

    def tasks(self, wanted: TaskFilter) -> TaskPage:
        return self._search().page(wanted, lambda ids: self.run.tasks(ids=ids))

    def csv(self, wanted: TaskFilter, start: int) -> tuple[str, int | None]:
        search = self._search()
        return search.csv(wanted, start) if self._index.share_read == 1 else ("", start)

    def time_spent(self, window: Window) -> TimeSpent:
        running, share_read = self._running(), self.read_on()
        index = self._index if share_read == 1 else TaskIndex(None)
        if self._spreads[0] != len(index.attempts.rows):
            self._spreads = len(index.attempts.rows), spreads(index)
        # The manager was asked first, so a task may have ended since.
        still = [task for task in running or () if index.is_unfinished(task.id)]
        drawn = timeline(index, still, index.last_at if running is None else time.time(), window)
        return TimeSpent(share_read, bool(self.run.directory), drawn, self._spreads[1])

    def task(self, task: str) -> TaskReader:
        self.read_on()
        return TaskReader(self.run, self._index, parse_id(task))

    def _running(self) -> list[TaskStatus] | None:
        """None unless the run is live."""
        if self.run.state == "silent":
            return None
        query = ListTasks(state="running", limit=_MOST_RUNNING)
        running: list[TaskStatus] | None = self.run.ask_if_live(query, list[TaskStatus])
        return running

    def _search(self) -> TaskSearch:
        running = self._running()
        self.read_on()
        index = self._index if self.run.directory or running is None else self._unfinished()
        return TaskSearch(index, running, time.time())

    def _unfinished(self) -> TaskIndex:
        index = TaskIndex(None)
        for worker in self.run.snapshot().workers:
            index.workers[worker.offer.worker] = WorkerRecord(worker.offer.worker, worker.offer.host)
        for task in self.run.tasks(limit=_MOST_WITHOUT_JOURNAL):
            spec = Spec(id=hash(task.category), category=task.category)
            spec = index.specs_by_id.setdefault(spec.id, spec)
            index.add_task(task.id, spec, task.command or task.category, task.label)
        return index
