"""The two faces between a relay and its own manager, which serves the workers below the relay."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

from workyard.blobs.store import BlobStore
from workyard.manager.connections.requests import Handler
from workyard.manager.connections.workers import Workers
from workyard.manager.peers.link import NativeLink
from workyard.manager.run.loop import MainLoop
from workyard.model.offer import Offer
from workyard.model.records import Record
from workyard.model.steering import CancelTasks
from workyard.model.survey import Finding, Survey
from workyard.model.task import Spec, Task
from workyard.scheduler import Scheduler, events
from workyard.wire.messages import Resolved, Suspend


@dataclass(frozen=True)
class Upstream:
    """What the manager needs of the relay. The defaults are for a manager that is not in one."""

    cached_path: Callable[[bytes], bytes] = lambda digest: b""
    """Where the relay has a blob, or nothing. The keys of the manager above mean nothing here."""
    on_record: Callable[[Record], None] | None = None
    on_finding: Callable[[], None] = lambda: None
    on_resolved: Callable[[Resolved], None] | None = None
    """Takes a worker's report of a program that it found, since the submitter's PATH is not here."""
    on_request: Handler | None = None
    """Takes every request of a running task, in place of this manager's own handlers."""


class Downstream:
    """What the relay may ask of the manager. Results come back as `Finished` records."""

    def __init__(self, loop: MainLoop, scheduler: Scheduler, workers: Workers, store: BlobStore) -> None:
        self.store = store
        self._loop, self._scheduler, self._workers, self._links = loop, scheduler, workers, workers.links
        self.tail, self.end_processes = workers.links.tail, workers.links.end_processes

    def submit(self, spec: Spec, tasks: list[Task]) -> None:
        self._loop.tell(events.Submitted(spec, tasks))

    def cancel(self, ids: list[int]) -> None:
        """The ids may be submitted again at once. Attempt numbers then tell the results apart."""
        self._loop.tell(CancelTasks(ids, at_once=True))

    def interrupt(self, ids: list[int]) -> Awaitable[None]:
        """Cancel them, and wait for their grace. What they printed comes back as `Retried` records."""
        self._loop.tell(CancelTasks(ids))
        return self._workers.cancelled.stopped(ids)

    def lend(self, task_id: int) -> None:
        self._loop.tell(events.ParentWaits(task_id))

    def take_back(self, worker: str, task_id: int, attempt: int) -> None:
        if self._scheduler.holds(worker, task_id, attempt):
            self._loop.tell(events.ParentResumes(task_id))

    def note_checkpoint(self, task_id: int, attempt: int) -> None:
        self._loop.tell(events.CheckpointAdvanced(task_id, attempt))

    def waiting(self, ids: Collection[int]) -> list[int]:
        listed = self._scheduler.list_tasks(ids, "waiting", None, len(ids), self._loop.now())
        return [task.id for task in listed]

    def is_on_worker(self, task_id: int) -> bool:
        return self._scheduler.worker_of(task_id) is not None

    def can_suspend(self, task_id: int) -> bool:
        """A stock worker cannot suspend a task."""
        return isinstance(self._links.get(self._scheduler.worker_of(task_id) or ""), NativeLink)

    def suspend(self, suspended: bool) -> None:
        for link in self._links.values():
            link.send(Suspend(suspended))

    def survey(self, survey: Survey) -> list[Finding | None]:
        """Each worker's finding. One that has none yet is asked, and `Upstream.on_finding` follows."""
        self._loop.tell(events.SurveyWanted(survey))
        return self._scheduler.findings(survey)

    def offers(self) -> list[Offer]:
        return [link.offer for link in self._links.values()]

    def release_workers(self, reason: str, *, exit: bool) -> None:
        for link in list(self._links.values()):
            self._workers.release(link, reason, exit=exit)
