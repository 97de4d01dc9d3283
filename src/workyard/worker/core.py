"""The engine that runs tasks on this machine. `worker.engine` says what each method promises.

It only joins the parts through which an attempt passes, and an attempt is in one of them at a time:

    WorkerBacklog --(inputs staged, resources free)--> Execution --> PendingResults --(ack)--> forgotten

A failure first passes `Checkup`, which makes it a loss if the scratch was at fault. Nothing here
belongs to a connection. So if the manager restarts while task 7 runs and task 6 awaits its ack, the worker
lists both when it joins again, and `retain` keeps whichever the new manager still wants.
"""

import asyncio
import functools
import os
import socket
import time
from collections.abc import Awaitable, Callable, Collection, Sequence

from workyard.blobs.bulk_messages import Sealed
from workyard.blobs.store import VisibleStore
from workyard.blobs.writer import BlobUnavailable
from workyard.model.data import Blob
from workyard.model.errors import ProtocolError, WorkyardError, say
from workyard.model.reports import cut_short, describe, detail_of
from workyard.model.result import Outcome, Result, failure
from workyard.model.survey import Finding, Survey
from workyard.model.task import Batch, Spec, Task
from workyard.system import shared_directory, threads
from workyard.system.trees import is_confined
from workyard.wire.messages import Resolved
from workyard.wire.task_requests import AwaitCheckpoint, Exchange, TakeCheckpoint
from workyard.worker import background
from workyard.worker.attempts.backlog import WorkerBacklog
from workyard.worker.attempts.checkup import Checkup
from workyard.worker.attempts.groups import AttemptGroup, KnownSpec
from workyard.worker.attempts.results import PendingResults
from workyard.worker.attempts.staging import Stager
from workyard.worker.cache.cache import Cache
from workyard.worker.cache.uncopied_inputs import UncopiedInputs
from workyard.worker.engine import Listener, ResultLost
from workyard.worker.machine import surveyor
from workyard.worker.machine.detect import Capacity
from workyard.worker.machine.workspace import Workspace, uncopied_key
from workyard.worker.slots.checkpoints import CheckpointSender
from workyard.worker.slots.execution import CANCELLED, EVICTED, Execution
from workyard.worker.slots.lending import pass_on_exchange
from workyard.worker.slots.requests import SlotRequests
from workyard.worker.slots.streaming import OutputStreamer
from workyard.worker.task.sandbox import sandbox_path

_TAIL_BYTES = 1 << 20
Coprocess = Callable[[Spec, Task, int, Callable[[list[Result], bytes], None]], Awaitable[None]]
"""Runs a staged task of some era without a slot, and delivers its result with the directory of its blobs."""


class Core:
    listener: Listener
    on_resolved: Callable[[Resolved], None]

    def __init__(self, capacity: Capacity, workspace: Workspace, fork_server: socket.socket) -> None:
        self.coprocesses: dict[str, Coprocess] = {}
        """By `Spec.coprocess`."""
        self.cache = Cache(workspace, capacity.resources.disk_mb, self._dispatch)
        self._workspace = workspace
        self._known_specs: dict[int, KnownSpec] = {}
        self._sees = functools.lru_cache(maxsize=256)(shared_directory.sees)
        self._programs = surveyor.Programs(lambda program: self.on_resolved(program))
        self.checkup = Checkup(self.cache, self._on_trouble, self._on_mended)
        self._results = PendingResults(self.cache, self.checkup, lambda: self.listener)
        self._stager = Stager(self.cache, self._fetch, UncopiedInputs(self.cache, self._ask_digest))
        self._backlog = WorkerBacklog(self._stager, self._dispatch, self._on_unstaged)
        self.execution = Execution(
            capacity, self.cache, self.checkup, fork_server, self._backlog, self._deliver, self._announce
        )
        self.execution.pool.on_room = self._dispatch
        self.requests = SlotRequests(lambda: self.listener)
        self.execution.pool.on_connection = self.requests.accept
        self.requests.handlers[Exchange] = functools.partial(
            pass_on_exchange, self.execution, self.requests.pass_on
        )
        sender = CheckpointSender(self.cache, capacity.resources.disk_mb, lambda: self.listener)
        self.requests.handlers |= {TakeCheckpoint: sender.on_take, AwaitCheckpoint: sender.on_await}
        self.execution.send_checkpoint = sender.send_last
        self._streamer = OutputStreamer(self.execution.pool, self.tail, lambda: self.listener)
        self._calls: dict[int, tuple[Task, asyncio.Task[None]]] = {}
        self._leaving = False
        self._active_at = time.monotonic()

    def define(self, specs: Sequence[Spec], reset: bool = False) -> None:
        if reset:
            self._known_specs.clear()
        for spec in specs:
            self._known_specs[spec.id] = KnownSpec(spec, bool(spec.origin and self._sees(spec.origin)))

    def inspect(self, survey: Survey, tell: Callable[[Finding], None]) -> None:
        def found(finding: Finding) -> None:
            self._sees.cache_clear()
            tell(finding)

        background.start(surveyor.answer(survey, found))

    def run(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            if (known_spec := self._known_specs.get(batch.spec)) is None:
                raise ProtocolError(f"spec {batch.spec} was never sent")
            if search_path := surveyor.home_search_path(known_spec.spec):
                self._programs.see(search_path, batch.tasks)
            if known_spec.spec.coprocess:
                for task in batch.tasks:
                    group = AttemptGroup(known_spec, batch.allocation, [task])
                    self._calls[task.id] = task, asyncio.ensure_future(self._call(group))
            else:
                self._backlog.add(known_spec, batch.allocation, batch.tasks, self.execution.era)
        self._dispatch()

    def kill(self, ids: Collection[int]) -> None:
        unwanted_ids = set(ids)
        self._stop(unwanted_ids)
        self._results.drop(unwanted_ids)
        for task in unwanted_ids:
            self._backlog.fetching_s.pop(task, None)
        self._active_at = time.monotonic()
        self._dispatch()

    def cancel(self, ids: Collection[int]) -> Awaitable[None]:
        self.execution.take_back(wanted := set(ids))
        running = wanted.intersection(task.id for task in self.execution.tasks())
        self.execution.interrupt(running, CANCELLED)
        self.kill(wanted - running)
        return self.execution.until_ended(running)

    def is_in_grace(self, connected: bool) -> bool:
        endings = self.execution.ending.values()
        return self.execution.is_in_grace() or (connected and any(one.saves_checkpoint for one in endings))

    def recall(self, ids: Collection[int]) -> None:
        wanted = set(ids)
        self.execution.take_back(wanted)
        self._return(self._backlog.remove(wanted))
        self._dispatch()

    def ack(self, ids: Sequence[int], attempts: Sequence[int]) -> None:
        self._results.ack(ids, attempts)
        self._active_at = time.monotonic()

    def attempts(self) -> dict[int, int]:
        return self._results.attempts() | {task.id: task.attempt for task in self._unfinished()}

    def is_empty(self) -> bool:
        backlog, execution = self._backlog, self.execution
        return not (self._results or backlog.ready or backlog.staging or self._calls or execution.tasks())

    def idle_s(self) -> float:
        return time.monotonic() - self._active_at if self.is_empty() else 0.0

    def unstaged(self) -> list[int]:
        return [task.id for group in self._backlog.staging for task in group.tasks]

    def retain(self, keep: Collection[int]) -> list[Result]:
        if unwanted := self.attempts().keys() - set(keep):
            self.kill(unwanted)
        self._sees.cache_clear()
        for slot in self.execution.pool.busy.values():
            if slot.watch:
                slot.watch.announced = False  # This connection has not heard of its start.
        if not keep:
            self._programs.forget()
            self.execution.era += 1
            self.execution.pool.end_idle()
        return list(self._results.by_id.values())

    def hand_back(self, evict: bool) -> None:
        self._leaving = True
        self.recall(unfinished := {task.id for task in self._unfinished()})
        if not evict:
            return
        why = EVICTED.outcome, EVICTED.summary
        if stopped := self._stop(unfinished if self.checkup.fatal else set(self._calls)):
            self._deliver([cut_short(result, *why) for result in stopped], b"")
        self.execution.interrupt(unfinished, EVICTED)
        self._results.overrule(*why)

    def lease(self, until: float) -> None:
        self.execution.lease(until)
        self._dispatch()

    async def tail(self, task: int, source: bytes, offset: int) -> bytes:
        for slot in self.execution.pool.busy.values():
            if slot.group and slot.watch and slot.watch.task.id == task:
                if source in (b"stdout", b"stderr"):
                    return await threads.shared.run(read_from, slot.directory + b"/" + source, offset)
                if is_confined(name := os.path.normpath(source)):
                    sandbox = sandbox_path(self._workspace, slot.directory, slot.group.known_spec.spec, task)
                    return await threads.shared.run(read_from, sandbox + b"/" + name, offset)
        return b""

    async def end_processes(self, session: int) -> bytes:
        return await self.execution.pool.retire_session(session)

    def read_in_place(self, store: VisibleStore) -> None:
        """Arguments that are in sight in the manager's store need no copy. An empty store ends that."""
        had, self._stager.in_sight = self._stager.in_sight, store
        if had.root and had is not store:
            self._backlog.restage(self.execution.era)

    def locate(self, digest: bytes, checked: bool = False) -> bytes:
        if checked and uncopied_key(digest) in self.cache:
            return self.cache.path(uncopied_key(digest))
        if digest not in self.cache or not os.path.lexists(self.cache.path(digest)):
            self.checkup.examine(held=[digest])
            raise (ResultLost if self._results.lose(digest) else BlobUnavailable)(
                "the worker no longer has it"
            )
        return Sealed(self.cache.path(digest))

    def _unfinished(self) -> list[Task]:
        return [*self._backlog, *self.execution.tasks(), *(task for task, _ in self._calls.values())]

    def _stop(self, ids: set[int]) -> list[Result]:
        self.execution.take_back(ids)
        self._backlog.remove(ids)
        stopped = self.execution.kill(ids)
        for task, call in [self._calls.pop(number) for number in ids & self._calls.keys()]:
            call.cancel()
            stopped.append(Result(task.id, task.attempt))
        return stopped

    def _dispatch(self) -> None:
        if self._leaving:
            self._return(self._backlog.remove({task.id for task in self._backlog}))
        self.execution.dispatch()

    def _return(self, tasks: list[Task]) -> None:
        if tasks:
            self._deliver([failure(task.id, task.attempt, Outcome.RETURNED, "") for task in tasks], b"")

    def _deliver(self, results: list[Result], directory: bytes, group: AttemptGroup | None = None) -> None:
        results = self.checkup.screen(results, directory, group)
        if fetching_s := self._backlog.fetching_s:
            for result in results:
                if result.id in fetching_s:
                    detail_of(result).input_s += fetching_s.pop(result.id)
        self._results.add(results, directory, of_rules=bool(group and group.known_spec.spec.made_in))

    def _on_trouble(self, trouble: str) -> None:
        say(f"{trouble}; mending that. The tasks that it harmed will run again.")
        self.execution.renew_slots(trouble)

    def _on_mended(self) -> None:
        """What was being fetched may have gone to files that are no longer there."""
        self._return(self._backlog.remove(set(self.unstaged())))
        self._dispatch()

    def _announce(self, elapsed_s: dict[int, float]) -> None:
        self.listener.running(elapsed_s)
        self._streamer.follow(elapsed_s)

    async def _fetch(self, task: int, blob: Blob, path: bytes) -> None:
        await self.listener.fetch(task, blob, path)

    async def _ask_digest(self, task: int, blob: Blob) -> bytes:
        return await self.listener.ask_digest(task, blob)

    def _on_unstaged(self, tasks: list[Task], error: Exception) -> None:
        reason = f"its inputs could not be brought to the worker: {describe(error)}"
        self._deliver([failure(task.id, task.attempt, Outcome.STAGING, reason) for task in tasks], b"")

    async def _call(self, group: AttemptGroup) -> None:
        task, spec, era = group.tasks[0], group.known_spec.spec, self.execution.era
        try:
            if spec.coprocess not in self.coprocesses:
                raise WorkyardError(f"this worker has no coprocess {spec.coprocess!r}")
            await self._stager.stage(group, era)
            await self.coprocesses[spec.coprocess](spec, task, era, self._deliver)
        except (WorkyardError, OSError) as error:
            self._on_unstaged(group.tasks, error)
        del self._calls[task.id]


def read_from(path: bytes, offset: int) -> bytes:
    """A negative offset counts from the end."""
    try:
        # A task may have made a pipe of that name, which must not hold up a thread.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            start = offset if offset >= 0 else max(0, os.fstat(file.fileno()).st_size + offset)
            return os.pread(file.fileno(), _TAIL_BYTES, start)
    except OSError:
        return b""
