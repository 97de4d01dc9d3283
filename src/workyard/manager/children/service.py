"""Answer parents' requests: the tree of children, joined to the journal and the disk."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from workyard.journal.run_state import RunState
from workyard.journal.specs import SpecCopies
from workyard.manager.children.files import ChildFiles
from workyard.manager.children.tree import Node, Tree
from workyard.manager.connections.requests import Handler
from workyard.manager.inputs.checkpoints import Checkpoints
from workyard.manager.peers.link import WorkerLink
from workyard.manager.resume.matching import Matcher
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.children import Call, Outcomes, root_name
from workyard.model.errors import Refused
from workyard.model.records import Finished, Record, Submitted
from workyard.model.result import Outcome, failure
from workyard.model.task import Spec, Task, grace_of
from workyard.scheduler import Scheduler, events
from workyard.wire.messages import FromTask
from workyard.wire.task_requests import ChildDownload, ChildOutputs, ChildUpload, Exchange

_MOST_OUTPUTS = 100_000
_SAVE_S = 1.0
_HANDED_ON_S = 0.05


def stopped_child(spec: Spec, worker: str) -> list[events.Event]:
    """Until its worker has heard, it may be using some of the run's own resources."""
    if not spec.request.named:
        return []
    return [
        events.Unclaimed(spec.request, worker, "found"),
        events.Unclaimed(spec.request, worker, "dropped"),
    ]


def stop_earlier_children(run_state: RunState, log: RunLog, loop: MainLoop) -> None:
    """A new manager takes over no child. Each parent submits its own again, whether or not it starts anew."""
    entries = [it for it in run_state.entries.in_memory.values() if it.spec.depth and not it.result]
    for entry in entries:
        if entry.worker and entry.worker not in run_state.local_workers:
            for event in stopped_child(entry.spec, entry.worker):
                loop.tell(event)
    if results := [
        failure(it.task.id, it.attempt, Outcome.CANCELLED, "the manager stopped") for it in entries
    ]:
        log.record(finished := Finished(loop.now(), results))
        run_state.update(finished)


class Children:
    def __init__(
        self,
        loop: MainLoop,
        scheduler: Scheduler,
        log: RunLog,
        run_state: RunState,
        session_of: Callable[[int], int],
        matcher_for: Callable[[RunState], Matcher],
        checkpoints: Checkpoints,
    ) -> None:
        self._loop, self._scheduler, self._log = loop, scheduler, log
        self._session_of, self._matcher_for = session_of, matcher_for
        self._files = files = ChildFiles(log.directory.store)
        self.stored, self.place_of = files.stored, files.place_of
        self.release, self._checkpoints = files.release, checkpoints
        self._ended_at: dict[int, float] = {}
        """For children that keep checkpoints, and may yet be repeated. Infinite until they end."""
        self.tree = Tree(scheduler, loop.tell, self, run_state.children + 1)
        self.handlers: dict[type, Handler] = {
            Exchange: self._exchange,
            **dict.fromkeys((ChildUpload, ChildDownload, ChildOutputs), self._transfer),
        }
        self._journaled_specs = SpecCopies()
        self._firsts = {
            key: entry.first
            for key, entry in run_state.entries.in_memory.items()
            if entry.spec.function and not entry.result
        }
        """The calls whose children may be in the journal, with the ids under which they were first run."""
        self._matchers: dict[int, asyncio.Task[Matcher]] = {}
        self._matching = asyncio.Lock()
        if log.journal:
            log.listeners.append(self._see)

    def name_of(self, root_id: int) -> bytes:
        return root_name(self._firsts.get(root_id, root_id)) if self._log.journal else b""

    def record(self, spec: Spec, tasks: list[Task]) -> None:
        if spec.checkpoint:
            self._ended_at.update((task.id, math.inf) for task in tasks)
        if self._log.journal:
            specs = [spec] if self._journaled_specs.is_due(spec.id) else []
            self._log.record(Submitted(self._loop.now(), specs, tasks))

    def drop(self, node: Node) -> None:
        if node.result:
            self._files.drop(node.result, with_blobs=not self._log.journal)
            if not node.result.outcome:
                self._ended_at.pop(node.task_id, None)

    def ended(self, task_id: int) -> None:
        self._files.ended(task_id)
        if task_id in self._ended_at:
            self._ended_at[task_id] = self._loop.now()

    def hand_on(self, earlier_id: int, task_id: int, spec: Spec) -> float:
        """The earlier one may still be saving, until its grace is over."""
        now = self._loop.now()
        delay_s = max(0.0, min(now, self._ended_at.pop(earlier_id, 0.0)) + grace_of(spec) + _SAVE_S - now)
        self._loop.after(delay_s, lambda: self._checkpoints.hand_on(earlier_id, task_id))
        return now + delay_s + _HANDED_ON_S

    def _see(self, record: Record) -> None:
        if type(record) is Submitted and record.replaces:
            self._firsts |= record.replaces

    def _exchange(self, link: WorkerLink, message: FromTask) -> Awaitable[Outcomes]:
        request, node = message.request, self.tree.node_of(message.id)
        assert isinstance(request, Exchange)
        if request.steps and node.root.id in self._firsts:
            return self._exchange_after_lookup(link, message, node, request)
        return self._take(message.id, request)

    def _take(self, parent_id: int, request: Exchange) -> Awaitable[Outcomes]:
        answer: asyncio.Future[Outcomes] = asyncio.get_running_loop().create_future()
        self.tree.exchange(parent_id, request, lambda it: None if answer.done() else answer.set_result(it))
        return answer

    async def _exchange_after_lookup(
        self, link: WorkerLink, message: FromTask, node: Node, request: Exchange
    ) -> Outcomes:
        calls = [step for step in request.steps if isinstance(step, Call)]
        named = (node.child(key) for call in calls for key in (call.key, *call.after))
        if unknown := [child for child in named if not child.task_id]:
            matcher = await asyncio.shield(self._matcher(self._session_of(node.root.id)))
            names = [child.name for child in unknown]
            async with self._matching:
                results = await self._loop.on_thread(matcher.children_of, node.name, names)
            for child, result in zip(unknown, results, strict=True):
                if result and not child.task_id:
                    child.task_id, child.result = result.id, result
        if not self._scheduler.holds(link.name, message.id, message.attempt):
            return Outcomes(is_forgotten=True)
        return await self._take(message.id, request)

    def _matcher(self, session: int) -> "asyncio.Task[Matcher]":
        """The journal is read once for each program that resumes."""

        async def load() -> Matcher:
            return await self._loop.on_thread(self._matcher_for, await self._log.read())

        if session not in self._matchers:
            self._matchers = {**dict(list(self._matchers.items())[-3:]), session: asyncio.create_task(load())}
        return self._matchers[session]

    def _transfer(self, link: WorkerLink, message: FromTask) -> Awaitable[object] | None:
        request, node = message.request, self.tree.node_of(message.id)
        if isinstance(request, ChildUpload):
            return self._files.upload(message.id, request)
        assert isinstance(request, ChildDownload | ChildOutputs)
        if not ((child := node.children.get(request.key)) and child.result):
            return None
        if isinstance(request, ChildDownload):
            return self._files.download(child.result, request.digest, request.offset)
        if not 0 <= request.number <= _MOST_OUTPUTS:
            raise Refused(f"a child may have only {_MOST_OUTPUTS:,} outputs")
        return self._files.list_outputs(child.result, request.number)
