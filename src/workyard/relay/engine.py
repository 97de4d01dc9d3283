"""A worker's engine that runs nothing: it caches each task's inputs, and gives the task to a manager.

The manager *above* sees one large worker. The relay's own manager serves the workers *below*. So an input
that 1,000 tasks share comes from above once. A result is kept here until the manager above acknowledges it,
and a task that no worker below has taken within 10 s is handed back.
"""

import asyncio
import itertools
import math
import os
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Raw
from msgspec.structs import replace

from workyard.blobs import publish
from workyard.blobs.sandbox_rules import needs_sandbox
from workyard.manager.connections.requests import Handler
from workyard.manager.peers.link import WorkerLink
from workyard.manager.relaying import Downstream
from workyard.model.data import Blob
from workyard.model.errors import ProtocolError, WorkyardError
from workyard.model.reports import cut_short, describe
from workyard.model.resources import Allocation, Resources
from workyard.model.result import Outcome, Result, blobs_of, failure
from workyard.model.survey import Finding, Survey
from workyard.model.task import Batch, Spec, Task, start_number
from workyard.relay import inward
from workyard.relay.returns import UnackedResults, pack_outputs
from workyard.system import threads
from workyard.wire.messages import FromTask, Resolved
from workyard.wire.task_requests import Exchange, SaveCheckpoint, has_unfinished
from workyard.worker import background
from workyard.worker.attempts.groups import AttemptGroup, KnownSpec
from workyard.worker.attempts.staging import Stager, needs_staging
from workyard.worker.cache.cache import Cache, Hold
from workyard.worker.core import read_from
from workyard.worker.engine import Listener

_ATTEMPT_SHIFT = 16
"""Inside, each submission has its own range of attempt numbers, so no stale result can pass for a new one."""
_PATIENCE_S = 10.0
_LEASE_GRACE_S = 3.0


@dataclass(slots=True)
class _RelayedTask:
    """A task that has come from above, and whose result has not yet gone back."""

    attempt: int
    """As the manager above numbers it."""
    inner: Task
    group: AttemptGroup
    """Holds its inputs in the cache."""
    since: float
    pending_io: "asyncio.Task[None] | None" = None
    """Brings its inputs before it is submitted, or reads its outputs once it has ended."""
    submitted: bool = False
    announced: bool = False
    wait: FromTask | None = None
    """Its latest for children."""
    checkpoint: tuple[Hold, bytes] | None = None
    """Keeps the latest in the cache, for an attempt on another worker below. With its content's digest."""
    last_words: Result | None = None
    """Set once it is interrupted: the result so far."""


class RelayEngine:
    listener: Listener
    on_resolved: Callable[[Resolved], None]

    def __init__(self, manager: Downstream, cache: Cache, on_new_run: Callable[[], None]) -> None:
        self.largest = Resources()
        self.handlers: dict[type, Handler] = {
            Exchange: self._pass_up_exchange,
            SaveCheckpoint: self._save_checkpoint,
        }
        """For the requests of tasks that cannot be passed up as they are."""
        self._on_new_run = on_new_run
        self._has_run = self._is_stale = False
        self._manager, self._cache = manager, cache
        self._stager = Stager(cache, self._fetch)
        self._known_specs: dict[int, KnownSpec] = {}
        self._specs: dict[tuple[int, Allocation], Spec] = {}
        self._passing: dict[int, _RelayedTask] = {}
        self._findings: dict[Survey, tuple[Callable[[Finding], None], Finding | None]] = {}
        """What the manager above has asked, how to answer, and the last answer."""
        self._returns = UnackedResults(manager.store)
        self._saving = WeakValueDictionary[int, asyncio.Lock]()
        self._uploading = WeakValueDictionary[bytes, Hold]()
        """The checkpoints that the manager above may fetch."""
        self._serials = itertools.count(1)
        self._leaving = False
        self._lease_until = math.inf
        self._lapsed = False
        self._active_at = time.monotonic()

    def define(self, specs: Sequence[Spec], reset: bool = False) -> None:
        if reset:
            self._known_specs.clear()
            self._specs.clear()
        self._known_specs.update((spec.id, KnownSpec(spec, sees_origin=False)) for spec in specs)

    def inspect(self, survey: Survey, tell: Callable[[Finding], None]) -> None:
        self._findings[survey] = tell, None
        self.report_findings()

    def report_findings(self) -> None:
        """Answer for the workers below, and again whenever the best of them changes."""
        for survey, (tell, told) in self._findings.items():
            best = inward.best_finding(survey, self._manager.survey(survey))
            if best and best != told:
                self._findings[survey] = tell, best
                tell(best)

    def run(self, batches: Sequence[Batch]) -> None:
        if self._is_stale:
            self._on_new_run()
        self._has_run, self._is_stale = True, False
        for batch in batches:
            if (known_spec := self._known_specs.get(batch.spec)) is None:
                raise ProtocolError(f"spec {batch.spec} was never sent")
            self.kill(
                [
                    task.id
                    for task in batch.tasks
                    if task.id in self._passing or task.id in self._returns.results
                ]
            )
            key = known_spec.serial, batch.allocation
            if key not in self._specs:
                self._specs[key] = inward.spec_for(known_spec.spec, batch.allocation, self.largest)
            self._take(known_spec, self._specs[key], batch)
        if self._leaving:
            self.recall([task.id for batch in batches for task in batch.tasks])

    def kill(self, ids: Collection[int]) -> None:
        self._withdraw(ids)
        self._remove(self._returns.drop(ids))

    def cancel(self, ids: Collection[int]) -> Awaitable[None]:
        self.kill([task_id for task_id in ids if not self._is_below(task_id)])
        return self._interrupt(ids, Outcome.CANCELLED, "the task was cancelled")

    def is_in_grace(self, connected: bool) -> bool:
        return connected and any(passing.last_words for passing in self._passing.values())

    def _is_below(self, task_id: int) -> bool:
        passing = self._passing.get(task_id)
        return bool(passing and (passing.last_words or self._manager.is_on_worker(task_id)))

    async def _end_after(
        self, stopped: Awaitable[None], tasks: list[_RelayedTask], outcome: Outcome, reason: str
    ) -> None:
        await stopped
        wanted = self._withdraw([one.inner.id for one in tasks if self._passing.get(one.inner.id) is one])
        self._give_back([cut_short(one.last_words, outcome, reason) for one in wanted if one.last_words])

    def _interrupt(self, ids: Collection[int], outcome: Outcome, reason: str) -> Coroutine[Any, Any, None]:
        tasks = [self._passing[task_id] for task_id in ids if task_id in self._passing]
        for passing in tasks:
            passing.last_words = passing.last_words or Result(passing.inner.id, passing.attempt)
        stopped = self._manager.interrupt([passing.inner.id for passing in tasks])
        return self._end_after(stopped, tasks, outcome, reason)

    def on_retried(self, results: list[Result]) -> None:
        for result in results:
            if (passing := self._passing.get(result.id)) and passing.last_words:
                passing.last_words = replace(result, attempt=passing.attempt)

    def recall(self, ids: Collection[int]) -> None:
        here = [task_id for task_id in ids if task_id in self._passing]
        unsent = [task_id for task_id in here if not self._passing[task_id].submitted]
        self._end([*unsent, *self._manager.waiting(here)], Outcome.RETURNED, "")

    def ack(self, ids: Sequence[int], attempts: Sequence[int]) -> None:
        results = self._returns.results
        settled = [
            i
            for i, attempt in zip(ids, attempts, strict=False)
            if i in results and results[i].attempt <= attempt
        ]
        self._remove(self._returns.drop(settled))

    def attempts(self) -> dict[int, int]:
        ended = {task_id: result.attempt for task_id, result in self._returns.results.items()}
        return ended | {task_id: passing.attempt for task_id, passing in self._passing.items()}

    def is_empty(self) -> bool:
        return not (self._passing or self._returns.results)

    def idle_s(self) -> float:
        return time.monotonic() - self._active_at if self.is_empty() else 0.0

    def unstaged(self) -> list[int]:
        return [task_id for task_id, passing in self._passing.items() if not passing.submitted]

    def retain(self, keep: Collection[int]) -> list[Result]:
        self.kill(self.attempts().keys() - set(keep))
        self._is_stale = self._has_run and not keep
        self._findings.clear()
        return list(self._returns.results.values())

    def hand_back(self, evict: bool) -> None:
        self._leaving = True
        self.recall(list(self._passing))
        if evict:
            why = Outcome.EVICTED, "its relay was told to stop"
            self._end([task_id for task_id in self._passing if not self._is_below(task_id)], *why)
            background.start(self._interrupt(list(self._passing), *why))

    def lease(self, until: float) -> None:
        self._lease_until = until or min(self._lease_until, time.monotonic())
        self._pass_on_lease()

    async def tail(self, task: int, source: bytes, offset: int) -> bytes:
        extra = self._passing[task].inner.extra if task in self._passing else None
        for output in (extra and extra.outputs) or ():
            if output.watch and os.path.normpath(output.name) == os.path.normpath(source):
                return await threads.shared.run(read_from, output.path, offset)
        return await self._manager.tail(task, source, offset) or b""

    async def end_processes(self, session: int) -> bytes:
        return await self._manager.end_processes(session)

    def locate(self, digest: bytes, checked: bool = False) -> bytes:
        return self._cache.path(digest) if digest in self._uploading else self._returns.locate(digest)

    def on_request(self, link: WorkerLink, message: FromTask) -> object:
        return self.handlers.get(type(message.request), self.pass_up)(link, message)

    def pass_up(self, link: WorkerLink, message: FromTask) -> Awaitable[Raw] | None:
        if not (passing := self._passing.get(message.id)):
            raise WorkyardError("this attempt of the task is no longer wanted")
        return self.listener.request(replace(message, attempt=passing.attempt))

    def _pass_up_exchange(self, link: WorkerLink, message: FromTask) -> Awaitable[Raw] | None:
        answer = self.pass_up(link, message)
        if answer is None or not isinstance(message.request, Exchange) or message.request.seen is None:
            return answer
        passing = self._passing[message.id]
        passing.wait = message
        self._manager.lend(message.id)

        async def until_answered() -> Raw:
            outcomes = await answer
            if passing.wait is message and not has_unfinished(outcomes):
                self._manager.take_back(link.name, message.id, message.attempt)
            return outcomes

        return until_answered()

    async def _save_checkpoint(self, link: WorkerLink, message: FromTask) -> None:
        request, passing = message.request, self._passing.get(message.id)
        assert isinstance(request, SaveCheckpoint)
        if not (passing and passing.inner.extra):
            raise WorkyardError("this attempt of the task is no longer wanted")
        blob, hold = Blob(request.blob.digest, request.blob.size), self._cache.hold(lasting=True)
        async with self._saving.setdefault(message.id, asyncio.Lock()):
            # Not `reserve`, which would wait for the room that this task's own inputs hold.
            self._cache.extend(hold, [blob.digest])
            await self._cache.obtain(blob, lambda _, path: link.fetch(message.id, blob, path, 0o600))
            self._cache.use_once(blob.digest)
            if request.content != (passing.checkpoint[1] if passing.checkpoint else b""):
                self._manager.note_checkpoint(message.id, message.attempt)
            passing.checkpoint, passing.inner.extra.checkpoint = (hold, request.content), blob
            self._uploading[blob.digest] = hold
            if answer := self.pass_up(link, message):
                await answer

    def review(self) -> None:
        """Called about once a second."""
        now = time.monotonic()
        self._pass_on_lease()
        if now > self._lease_until + _LEASE_GRACE_S:
            shared = [
                i
                for i, one in self._passing.items()
                if not self._manager.can_suspend(i)
                and not needs_sandbox(one.group.known_spec.spec, one.inner, True)
            ]
            self._end(shared, Outcome.EVICTED, "its relay lost touch with the manager")
        # The sum of an offer says nothing of which worker has what, so a task may not fit here after all.
        patience_s = _PATIENCE_S if self._manager.offers() else 0.0
        self.recall(
            [i for i, one in self._passing.items() if now - one.since > patience_s and not one.pending_io]
        )
        running = [
            one
            for i, one in self._passing.items()
            if not one.announced and now - one.since > 0.5 and self._manager.is_on_worker(i)
        ]
        for one in running:
            one.announced = True
        if running:
            self.listener.running({one.inner.id: now - one.since for one in running})

    def _pass_on_lease(self) -> None:
        """The manager above may have rerun these tasks, and two attempts must not share a directory."""
        was_lapsed, self._lapsed = self._lapsed, time.monotonic() >= self._lease_until
        if self._lapsed or was_lapsed:
            self._manager.suspend(self._lapsed)

    def _take(self, known_spec: KnownSpec, spec: Spec, batch: Batch) -> None:
        shared, now = AttemptGroup(known_spec, batch.allocation, batch.tasks[:1]), time.monotonic()
        first_attempt, ready = next(self._serials) << _ATTEMPT_SHIFT, []
        at_hand = all(blob.digest in self._cache for blob in known_spec.blobs)
        if at_hand:
            shared.hold = self._cache.hold(blob.digest for blob in known_spec.blobs)
        for task in batch.tasks:
            inner = Task(task.id, spec.id, task.body, first_attempt, task.priority)
            inner.unstarted = first_attempt + 1 - start_number(task)
            passing = self._passing[task.id] = _RelayedTask(task.attempt, inner, shared, now)
            if task.extra:
                inner.extra = inward.extra_for(known_spec.spec, task.extra, self._directory(inner))
            if at_hand and not needs_staging(task):
                ready.append(inner)
            else:
                passing.group = AttemptGroup(known_spec, batch.allocation, [task])
                passing.pending_io = asyncio.create_task(self._stage(passing, spec))
        self._submit(spec, ready)

    async def _stage(self, passing: _RelayedTask, spec: Spec) -> None:
        try:
            await self._stager.stage(passing.group, era=0)
        except (WorkyardError, OSError) as error:
            passing.pending_io = None
            reason = f"its inputs could not be brought to the relay: {describe(error)}"
            self._end([passing.inner.id], Outcome.STAGING, reason)
        else:
            passing.pending_io, passing.since = None, time.monotonic()
            self._submit(spec, [passing.inner])

    async def _fetch(self, task: int, blob: Blob, path: bytes) -> None:
        await self.listener.fetch(task, blob, path)

    def _submit(self, spec: Spec, tasks: list[Task]) -> None:
        for task in tasks:
            self._passing[task.id].submitted = True
        if tasks:
            self._manager.submit(spec, tasks)

    def _withdraw(self, ids: Collection[int]) -> list[_RelayedTask]:
        gone = [self._passing.pop(task_id) for task_id in ids if task_id in self._passing]
        for passing in gone:
            if passing.pending_io:
                passing.pending_io.cancel()
        if gone:
            self._manager.cancel([passing.inner.id for passing in gone])
            self._remove([self._directory(one.inner) for one in gone if one.inner.extra])
        return gone

    def _end(self, ids: Collection[int], outcome: Outcome, reason: str) -> None:
        self._give_back([failure(one.inner.id, one.attempt, outcome, reason) for one in self._withdraw(ids)])

    def _give_back(self, results: list[Result]) -> None:
        if results:
            for result in results:
                self._returns.add(result)
            self.listener.done(results)

    def on_finished(self, results: list[Result]) -> None:
        ready = []
        for result in results:
            passing = self._passing.get(result.id)
            if passing is None or result.attempt >> _ATTEMPT_SHIFT != passing.inner.attempt >> _ATTEMPT_SHIFT:
                self._remove(list(map(self._manager.store.path, blobs_of(result))))
            elif passing.last_words:
                continue
            elif (extra := passing.inner.extra) and (extra.outputs or extra.unlisted_to):
                passing.pending_io = asyncio.ensure_future(
                    self._pack(passing, replace(result, attempt=passing.attempt))
                )
            else:
                del self._passing[result.id]
                ready.append(replace(result, attempt=passing.attempt))
                self._returns.add(ready[-1])
        if ready:
            self.listener.done(ready)

    async def _pack(self, passing: _RelayedTask, result: Result) -> None:
        assert passing.inner.extra
        directory = self._directory(passing.inner)
        packed = await threads.shared.finish(pack_outputs, result, passing.inner.extra, directory)
        del self._passing[result.id]
        self._returns.add(result, directory, packed)
        self.listener.done([result])

    def _directory(self, inner: Task) -> bytes:
        return b"%s/relay/%d-%d" % (self._cache.workspace.root, inner.id, inner.attempt >> _ATTEMPT_SHIFT)

    def _remove(self, paths: list[bytes]) -> None:
        self._active_at = time.monotonic()
        if paths:
            threads.shared.run(publish.clear, paths)
