"""Attempts that an earlier manager started, and that their workers may still be running.

The scheduler does not know of them. When a resumed program submits the same task again, it *claims* the
attempt, which then goes on as if this manager had started it. Until then its worker is told to keep it, and
a result that arrives is *parked*. What nobody claims is killed.
"""

from asyncio import TimerHandle
from typing import Literal

from workyard.journal.run_state import RunState
from workyard.journal.task_table import TaskEntry
from workyard.manager.inputs.dispatch import Dispatcher
from workyard.manager.outputs.receive import ResultReceiver
from workyard.manager.peers.link import WorkerLink
from workyard.manager.peers.links import Links
from workyard.manager.run.loop import MainLoop
from workyard.model.result import Outcome, Result, failure
from workyard.model.task import Spec, Task
from workyard.scheduler import events
from workyard.wire.messages import Kill


class UnclaimedAttempts:
    def __init__(
        self,
        loop: MainLoop,
        links: Links,
        dispatcher: Dispatcher,
        collector: ResultReceiver,
        run_state: RunState,
        silence_s: float,
    ) -> None:
        self._loop, self._links, self._dispatcher, self._collector = loop, links, dispatcher, collector
        self._silence_s = silence_s
        self._lines = {
            key: entry
            for key, entry in run_state.entries.in_memory.items()
            if entry.worker and not entry.result
        }
        self._local_workers = run_state.local_workers
        self._by_worker: dict[str, set[int]] = {}
        self._parked: dict[int, Result] = {}
        self._expiry: TimerHandle | None = None
        for entry in self._lines.values():
            self._report(entry, "found")
            collector.sweep_drafts(entry.task)

    def keep(self, worker: str, attempts: dict[int, int]) -> list[int]:
        """Those of a returning worker's attempts that may still be claimed."""
        mine = {
            task_id
            for task_id, attempt in attempts.items()
            if (entry := self._lines.get(task_id)) and (entry.worker, entry.attempt) == (worker, attempt)
        }
        if mine:
            self._by_worker[worker] = mine
        return list(mine)

    def is_kept(self, worker: str, task_id: int) -> bool:
        return task_id in self._by_worker.get(worker, ())

    def worker_left(self, worker: str) -> None:
        for task_id in self._by_worker.pop(worker, ()):
            self._parked.pop(task_id, None)

    def park(self, link: WorkerLink, results: list[Result]) -> list[Result]:
        """Keep back unclaimed attempts' results, whose outputs may be unwanted. Returns the rest."""
        mine = self._by_worker.get(link.name)
        if not mine:
            return results
        self._parked.update((result.id, result) for result in results if result.id in mine)
        return [result for result in results if result.id not in mine]

    def can_claim(self, task_id: int, *, same_program: bool) -> bool:
        """Whether the attempt may be alive. A program's own worker ended with the program."""
        entry = self._lines.get(task_id)
        return entry is not None and (same_program or entry.worker not in self._local_workers)

    def claim(self, spec: Spec, task: Task) -> None:
        """Give the scheduler a task, under the earlier task's id, as already running that attempt."""
        entry = self._lines.pop(task.id)
        self._report(entry, "claimed")
        task.attempt = entry.attempt
        self._dispatcher.expect(task, entry)
        self._loop.tell(events.Restored(spec, task, entry.worker))
        if link := self._links.get(entry.worker):
            if task.id not in self._by_worker.get(entry.worker, ()):
                lost = failure(
                    task.id, task.attempt, Outcome.LOST, "its worker no longer had it after a restart"
                )
                self._loop.tell(events.AttemptsEnded(entry.worker, [lost]))
            elif result := self._parked.pop(task.id, None):
                self._collector.receive(link, [result])
            self._by_worker.get(entry.worker, set()).discard(task.id)

    def expire_later(self) -> None:
        """A program is submitting. What it has not claimed after a pause, it no longer wants."""
        if self._lines:
            if self._expiry:
                self._expiry.cancel()
            self._expiry = self._loop.after(self._silence_s, self.drop)

    def drop(self, ids: list[int] | None = None) -> None:
        """Stop these unclaimed attempts, or all of them."""
        for task_id in list(self._lines) if ids is None else ids:
            if entry := self._lines.pop(task_id, None):
                self._report(entry, "dropped")
            if entry and task_id in self._by_worker.get(entry.worker, ()):
                self._by_worker[entry.worker].remove(task_id)
                self._parked.pop(task_id, None)
                self._links.send(entry.worker, Kill([task_id]))

    def _report(self, entry: TaskEntry, news: Literal["found", "claimed", "dropped"]) -> None:
        """It may hold some of the run's own resources."""
        if entry.spec.request.named and entry.worker not in self._local_workers:
            self._loop.tell(events.Unclaimed(entry.spec.request, entry.worker, news))

    def drop_unsandboxed(self) -> None:
        """The program has changed, so an old attempt could be writing the very file that a new task will."""
        self.drop(
            [key for key, entry in self._lines.items() if key not in self._parked and _writes_in_place(entry)]
        )


def _writes_in_place(entry: TaskEntry) -> bool:
    extra = entry.task.extra
    return not (extra and extra.outputs and all(output.staged for output in extra.outputs))
