"""Wait for some of a run's tasks to end, or all of them, whether or not its manager outlasts the wait."""

import time
from collections import Counter
from collections.abc import Iterator

from workyard.journal.outcomes import Outcomes
from workyard.model.errors import Unreachable
from workyard.model.status import Ending, Snapshot, TaskTally
from workyard.observe.runs import ObservedRun
from workyard.wire.requests import GetEndings, GetTally

_RESTART_S = 10.0
"""A program starts its killed manager again in less than this."""
_ENDING_S = 5.0
"""A detached run ends sooner than this after its last task, unless a client is connected."""


class Waiter:
    def __init__(self, run: ObservedRun) -> None:
        self._run = run

    def states(self, ids: list[int]) -> list[str]:
        """As of now: waiting, running, stopped, or how it ended."""
        endings, run = self._endings(ids), self._run
        unfinished = [task_id for task_id, ending in endings if ending == "unfinished"]
        if unfinished and not run.live:
            return [self._without_manager() if ending == "unfinished" else ending for _, ending in endings]
        live = run.tasks(ids=unfinished, limit=len(unfinished)) if unfinished else []
        waiting = {task.id for task in live if task.state in ("blocked", "waiting", "queued")}
        return [
            ending if ending != "unfinished" else "waiting" if task_id in waiting else "running"
            for task_id, ending in endings
        ]

    def for_tasks(self, ids: list[int]) -> TaskTally:
        """Some are left unfinished if the run is over."""
        for _ in self._while_running():
            if all(ending != "unfinished" for _, ending in self._endings(ids)):
                break
        endings = dict(self._endings(ids))
        return TaskTally(Counter(endings.values()), [key for key in endings if endings[key] == "failed"])

    def for_all(self) -> TaskTally:
        """A program's own run may get more tasks until the program ends, so that is waited for."""
        idle_since = time.monotonic()
        for snapshot in self._while_running():
            lifetime = snapshot.run.lifetime
            if snapshot.tasks.unfinished or snapshot.tasks_left or lifetime == "program":
                idle_since = time.monotonic()
            elif lifetime == "served" or time.monotonic() - idle_since > _ENDING_S:
                tally: TaskTally | None = self._run.ask_if_live(GetTally(), TaskTally)
                if tally and "unfinished" not in tally.counts:
                    return tally
        if self._run.directory:
            self._run.directory.await_companions()
        return self._from_journal().tally()

    def _while_running(self) -> Iterator[Snapshot]:
        began = heard_at = time.monotonic()
        while True:
            snapshot = self._run.snapshot(workers=False)
            if (state := self._run.state) in ("running", "silent"):
                heard_at = time.monotonic()
                yield snapshot
            elif state != "died" or time.monotonic() - heard_at > _RESTART_S:
                return
            time.sleep(min(1.0, 0.02 + (time.monotonic() - began) / 20))

    def _endings(self, ids: list[int]) -> list[tuple[int, Ending]]:
        answer = self._run.ask_if_live(GetEndings(ids), list[tuple[int, Ending]])
        return answer or self._from_journal().endings(ids)

    def _without_manager(self) -> str:
        """One that is out of reach may still be running the task."""
        return "running" if self._run.directory and self._run.directory.seems_in_use() else "stopped"

    def _from_journal(self) -> Outcomes:
        if not self._run.directory:
            raise Unreachable(f"{self._run.name} is not running, and has no journal that can be read here")
        return Outcomes(self._run.name).read(self._run.directory)
