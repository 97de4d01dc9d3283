"""One client's tasks on their way in, and its results on their way out.

A client fills in the results of a task's parents if it has them. One may be on its way to the client just
then, so a session keeps the results that it sends until the client says that it has seen them.

On a resume, an earlier run's task can stand in for a new one. The manager then goes by the earlier id, and
the client by its own. `aliases` and `standing_in` translate.
"""

import asyncio
import itertools
import operator
import os
from collections import deque
from collections.abc import Sequence

from msgspec.structs import replace

from workyard.journal.ids import IdTable
from workyard.journal.specs import SpecCopies
from workyard.manager.run.environments import EnvironmentStore
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.data import Blob
from workyard.model.errors import ProtocolError
from workyard.model.records import Reused, Submitted
from workyard.model.result import Outcome, Result, failure
from workyard.model.task import SESSION_SHIFT, Spec, Task
from workyard.scheduler import Scheduler, events
from workyard.wire.channel import Channel
from workyard.wire.messages import Notice, Results, Submit

_spec_of = operator.attrgetter("spec")


class ClientSession:
    def __init__(
        self,
        loop: MainLoop,
        scheduler: Scheduler,
        log: RunLog,
        environments: EnvironmentStore,
        number: int,
        channel: Channel,
    ) -> None:
        self.number = number
        self.channel = channel
        self.opened = False
        self.spool = log.directory.store.spool_of(number)
        self.aliases = IdTable()
        """From the client's id to the earlier task's."""
        self.standing_in: dict[int, int] = {}
        """The other way, for those whose result the client still awaits."""
        self._loop, self._scheduler, self._log, self._environments = loop, scheduler, log, environments
        self._specs: dict[int, Spec] = {}
        self._journaled_specs = SpecCopies()
        self._program_env = b""
        self._keeping = asyncio.Lock()
        self._sent = 0
        self._unsent: deque[list[Result]] = deque()
        self._unseen: deque[tuple[int, list[Result]]] = deque()
        self._recent: dict[int, Result] | None = None
        """An index of `_unsent` and `_unseen`, kept from the first task that has a parent."""

    def read(self, message: Submit) -> list[tuple[Spec, list[Task]]]:
        """The message's tasks, in runs that share a spec."""
        if message.reset:
            self._specs.clear()
            self._journaled_specs.clear()
        for spec in message.specs:
            if spec.program_env == self._program_env:
                spec.program_env = self._program_env  # One copy serves any number of specs.
            self._specs[spec.id], self._program_env = spec, spec.program_env
            self._environments.see(spec)
        tasks = message.tasks
        if tasks and not tasks[0].id >> SESSION_SHIFT == tasks[-1].id >> SESSION_SHIFT == self.number:
            raise ProtocolError("a task's id is not of this session")
        try:
            return [(self._specs[key], list(run)) for key, run in itertools.groupby(tasks, _spec_of)]
        except KeyError:
            raise ProtocolError("a task names a spec that was not sent") from None

    def enqueue(
        self, runs: Sequence[tuple[Spec, list[Task]]], replaces: dict[int, int] | None = None
    ) -> None:
        for spec, tasks in runs:
            dependants = [task for task in tasks if task.extra is not None and task.extra.parents]
            if self.aliases:
                for task in dependants:
                    self._rename_parents(task)
            if self._log.journal:
                specs = [spec] if self._journaled_specs.is_due(spec.id) else []
                replaced = {t.id: replaces[t.id] for t in tasks if t.id in replaces} if replaces else {}
                self._log.record(Submitted(self._loop.now(), specs, tasks, replaced))
            if not dependants:
                self._loop.tell(events.Submitted(spec, tasks))
                continue
            for task in tasks:
                self.link_parents(task)
                self._loop.tell(events.Submitted(spec, [task]))

    def _rename_parents(self, task: Task) -> None:
        for parent in task.extra.parents if task.extra else ():
            parent.id = self.aliases.get(parent.id, parent.id)

    def link_parents(self, task: Task) -> None:
        """Give the task the results of parents that have finished without the client's knowing yet."""
        if self.aliases:
            self._rename_parents(task)
        for parent in task.extra.parents if task.extra else ():
            if parent.result is None and self._scheduler.find(parent.id) is None:
                result = self._recent_result(parent.id)
                bare = result.outcome is Outcome.SUCCESS and not parent.uses_value
                parent.result = Result(parent.id) if bare else result

    def _recent_result(self, task_id: int) -> Result:
        if self._recent is None:
            batches = [*(results for _, results in self._unseen), *self._unsent]
            self._recent = {result.id: result for results in batches for result in results}
        if task_id not in self._recent and (result := self._scheduler.unreported_result(task_id)):
            self._recent[task_id] = result
        return self._recent.get(task_id) or failure(task_id, 0, Outcome.LOST, "the manager does not know it")

    def saw(self, count: int) -> None:
        """The client has handled this many Results messages, and will itself supply those as parents."""
        while self._unseen and self._unseen[0][0] <= count:
            _, results = self._unseen.popleft()
            if self._recent:
                for result in results:
                    self._recent.pop(result.id, None)

    def answer(self, results: list[Result], earlier: dict[int, int]) -> None:
        """Deliver results that the scheduler never saw. `earlier` maps the client's ids to theirs."""
        if earlier := {new: old for new, old in earlier.items() if new != old}:
            self.standing_in.update((old, new) for new, old in earlier.items())
            self._log.record(Reused(self._loop.now(), earlier))
        if results:
            self.deliver(results)

    def deliver(self, results: list[Result]) -> None:
        self._unsent.append(results)
        if self._recent is not None:
            self._recent.update((result.id, result) for result in results)
        self._log.commit(self._send_next)

    def _send_next(self) -> None:
        results = renamed = self._unsent.popleft()
        if names := self.standing_in:
            renamed = [replace(r, id=names.pop(r.id)) if r.id in names else r for r in results]
        self._sent += self.channel.send_all(_results, renamed)
        self._unseen.append((self._sent, results))

    async def keep_for_replay(self, blobs: list[Blob]) -> None:
        """In turn, so that the answer to one request stands for the earlier ones too."""
        store = self._log.directory.store
        own = [blob for blob in blobs if os.path.dirname(store.path(blob)) == self.spool]
        async with self._keeping:
            await self._loop.on_thread(store.keep_for_replay, own)

    def notice(self, text: str) -> None:
        self.channel.send(Notice(text))


def _results(results: Sequence[Result]) -> Results:
    return Results(list(results))
