"""One client's dealings with one manager. `Executor`, `run`, `flow` and the Work Queue module share it.

A session keeps every unfinished task. If the manager dies or the connection is cut, it starts the
manager again or dials again, and submits those tasks once more under the same ids.
"""

import contextlib
import itertools
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from workyard.blobs.store import BlobStore
from workyard.client.launch import Detachable, WorkerSource, point_to_allocation
from workyard.client.session.handle import TaskHandle
from workyard.client.session.leftover_files import LeftoverFiles
from workyard.client.session.pending_requests import OnAnswer, PendingRequests
from workyard.client.session.reconnect import Reconnector
from workyard.client.session.replay_blobs import ReplayBlobs
from workyard.client.session.sender import Sender, read_answer
from workyard.client.session.spool import Spool
from workyard.client.session.surroundings import Surroundings
from workyard.model.errors import BadInput, Unreachable, WorkyardError, say
from workyard.model.records import Record
from workyard.model.result import Outcome, Result, failure
from workyard.model.settings import ManagerSettings
from workyard.model.status import RunInfo, Snapshot, TaskStatus
from workyard.model.task import SESSION_SHIFT, Extra, Origin, Parent, Spec, Task
from workyard.system.umask import current_umask
from workyard.wire import messages
from workyard.wire.requests import Admit, AwaitStopped, Detach, Follow, GetStatus, ListTasks, Query

_UNREPORTED_BYTES = 1 << 18
_SAY_WAITING_S = 2.0
_LAST_RESULTS_S = 1.0
_MOST_LAST_RESULTS = 100_000
_live: "weakref.WeakSet[Session]" = weakref.WeakSet()


class Session:
    """Give `ManagerSettings` to start a manager, or a name or HOST:PORT to use one that is running.

    Workers come in three ways. `local_cores` starts one here: a number, or "auto" for what the machine
    allows. `factory` supplies them until `close`. `admit` lets in those that have no key.

    The callbacks run on the session's threads. They may submit and cancel, but must not block or `ask`.
    Without `on_results`, ended tasks wait for `results`.
    """

    def __init__(
        self,
        manager: ManagerSettings | str,
        *,
        resume: bool = False,
        local_cores: int | str | None = None,
        worker_flags: Sequence[str] = (),
        factory: WorkerSource | None = None,
        admit: Admit | None = None,
        catalog: str | None = None,
        reads_journal: bool = False,
        on_results: Callable[[list[TaskHandle]], None] | None = None,
        on_notice: Callable[[str], None] = say,
        on_resumed: Callable[[str], None] | None = None,
        on_progress: Callable[[messages.Progress], None] | None = None,
        on_records: Callable[[list[Record]], None] | None = None,
    ) -> None:
        self.run: RunInfo
        self.unfinished: dict[int, TaskHandle] = {}
        self.followed: dict[int, TaskHandle] = {}
        """Other programs' unfinished tasks, whose results this one wants. Closing leaves them running."""
        self.held: set[int] = set()
        """Unfinished tasks that have failed, and wait until it is known whether their worker is to blame."""
        self.error: WorkyardError | None = None
        """Why the session can take no more tasks."""
        self.forked = False
        self._has_own_manager = isinstance(manager, ManagerSettings)
        self._is_dry_run = isinstance(manager, ManagerSettings) and manager.dry_run
        self._over = self._is_detached = self._saves_work = False
        self._ended: queue.SimpleQueue[list[TaskHandle]] = queue.SimpleQueue()
        self._on_results = on_results or self._ended.put
        self._on_notice, self._on_progress, self._on_records = on_notice, on_progress, on_records
        self._on_resumed = on_resumed or on_notice
        resume = resume or (isinstance(manager, ManagerSettings) and manager.resume)
        if isinstance(manager, ManagerSettings) and manager.admit and not (factory or manager.dry_run):
            point_to_allocation(on_notice)
        if admit and isinstance(manager, ManagerSettings):
            manager = msgspec.structs.replace(manager, admit=False)
        greeting = messages.Open(messages.VERSION, submits=True, resume=resume, follow=on_records is not None)
        greeting.task = _enclosing_task()
        self._reconnector = self._new_reconnector(manager, greeting, catalog)
        self._reconnector.reads_journal = reads_journal
        self._lock = threading.RLock()
        self.delivering = threading.RLock()
        """Held from when tasks leave `unfinished` until `on_results` has returned."""
        self._closing = threading.Event()
        self._begun = threading.Event()
        self._requests = PendingRequests()
        self._cancelled: set[int] = set()
        self._leftovers = LeftoverFiles()
        self._surroundings = Surroundings()
        self.environment = self._surroundings.environment
        self._factories: list[WorkerSource] = []
        self._begin(self._reconnector.open(local_cores, worker_flags, self._workers_failed))
        try:
            if admit:
                self.set(admit)
            if factory:
                factory.start(self.run, self._workers_failed)
                self._factories.append(factory)
        except BaseException:
            self.close()
            raise

    def _new_reconnector(
        self, manager: ManagerSettings | str, greeting: messages.Open, catalog: str | None
    ) -> Reconnector:
        return Reconnector(manager, greeting, catalog, self._on_notice)

    def _new_store(self, root: bytes) -> BlobStore:
        return BlobStore(root)

    def _begin(self, opened: messages.Opened) -> None:
        self.run = opened.run
        self.first_id = opened.session << SESSION_SHIFT | 1
        self.ids = itertools.count(self.first_id)
        self._spec_ids = itertools.count(self.first_id)
        self.store = self._new_store(opened.store)
        self.spool = Spool(self.store, opened.session, adopts=not self._is_dry_run)
        self._replay_blobs = ReplayBlobs(self._request) if self.run.directory else None
        self._sender = Sender(self._deliver)
        with self._sender.sending:
            self._sender.attach(self._reconnector.link, (), ())
        self._reader = threading.Thread(target=self._read, name="workyard-receive", daemon=True)
        self._reader.start()
        self._begun.set()
        _live.add(self)

    def spec(self, template: Spec, **changes: Any) -> Spec:
        """A copy with an id of its own. Make one for each kind of task, not for each task."""
        spec = msgspec.structs.replace(template, id=next(self._spec_ids), **changes)
        self._saves_work |= bool(spec.grace_s or spec.checkpoint)
        if spec.program_env:
            spec.umask = current_umask()
        if spec.function and spec.origin and spec.check_versions and not self.run.private:
            spec.versions = self._surroundings.versions(spec.libraries)
        return spec

    def origin(self, path: bytes | None = None) -> Origin:
        """For `Spec.origin`: the working directory, or the given one."""
        with self._lock:
            return self._leftovers.origin(path or os.getcwdb(), mark=not self.run.private)

    def submit(
        self,
        spec: Spec,
        body: bytes,
        tag: Any = None,
        priority: float = 0.0,
        extra: Extra | None = None,
        after: Sequence[TaskHandle] = (),
        task_id: int = 0,
    ) -> TaskHandle:
        """Never blocks. `extra.parents` matches `after` if given, and is otherwise made from it.

        `task_id` is one drawn earlier from `ids`.
        """
        task_id = task_id or next(self.ids)
        handle = TaskHandle(task_id, spec, None, tag)
        if after:
            extra, handle.parents = extra or Extra(), list(after)
            extra.parents = extra.parents or [Parent(parent.id) for parent in after]
        handle.task = Task(task_id, spec.id, body, 0, priority, extra)
        self.enter(handle)
        return handle

    def enter(self, handle: TaskHandle) -> None:
        """Submit a task that the caller has made."""
        sender = self._sender
        try:
            with self._lock:
                if self.error:
                    raise self.error.with_traceback(None)
                self.unfinished[handle.id] = handle
                sender.handles.append(handle)
            if sender.idle:
                sender.push(len(self.unfinished) == 1)
        except BaseException:
            # A notebook goes on after Ctrl-C, and so must whatever was half sent.
            sender.wake()
            raise

    def results(self, timeout_s: float | None = None) -> list[TaskHandle]:
        """The tasks that have ended since the last call, waiting for one. Empty after the time-out."""
        try:
            handles = self._ended.get(timeout=0 if self._over else timeout_s)
        except queue.Empty:
            handles = []
        for _ in range(self._ended.qsize()):
            handles += self._ended.get()
        if not handles and self.error:
            raise self.error.with_traceback(None)
        return handles

    def cancel(self, ids: Iterable[int]) -> None:
        """Each that is unfinished ends as CANCELLED, unless its result is already on the way."""
        with self._lock:
            if wanted := [
                task_id for task_id in ids if task_id in self.unfinished or task_id in self.followed
            ]:
                self._cancelled.update(wanted)
                self._sender.post(messages.Cancel(wanted))

    @property
    def has_lost_local_worker(self) -> bool:
        return bool((worker := self._reconnector.worker) and worker.has_left)

    def check_detachable(self) -> None:
        if not self.run.directory:
            raise BadInput("only a named run can go on without its program", hint='Executor(name="...")')
        if others := [each for each in self._factories if not isinstance(each, Detachable)]:
            raise BadInput(f"{others[0]!r} cannot go on without this program", hint="use workyard.Factory")

    def detach(self) -> None:
        """Leave the tasks to go on, and what was started here with them. Unfinished handles end as LOST."""
        self.check_detachable()
        self.ask(Detach())
        for factory in self._factories:
            assert isinstance(factory, Detachable)
            factory.detach()
        self._factories.clear()
        self.spool.leave()
        with self._lock:
            self._is_detached = True
            self.error = self.error or WorkyardError(
                "this program has detached from the run, where its tasks go on",
                hint=f"Executor.connect({self.run.name!r}).future(KEY)",
            )
        self._reconnector.detach()
        self._reconnector.cut()
        self._reader.join()

    def post(self, message: messages.FromClient) -> None:
        self._sender.post(message)

    def ask(self, query: Query, answer_type: Any = Any, timeout_s: float | None = None) -> Any:
        """The manager answers after it has taken every task submitted so far. A time-out raises `Empty`."""
        box: queue.SimpleQueue[messages.Answer | None] = queue.SimpleQueue()
        self._request(query, box.put)
        if (answer := box.get(timeout=timeout_s)) is None:
            raise (self.error or Unreachable("the manager has gone")).with_traceback(None)
        return read_answer(answer, answer_type)

    def _request(self, query: Query, on_answer: OnAnswer) -> None:
        """As `ask`, for a thread that must not wait."""
        with self._lock:
            if self.error:
                on_answer(None)
            else:
                self._sender.post(self._requests.open(query, on_answer))

    def set(self, query: Query, subject: object = None) -> None:
        """Ask for a setting, and again of any later manager. It replaces one of that type and subject."""
        self.ask(query)
        with self._lock:
            self._requests.keep_setting(query, subject)

    def _workers_failed(self, error: Exception) -> None:
        """A source of workers has given up. Unless there are others, every unfinished task fails with it."""
        self._begun.wait()
        with contextlib.suppress(WorkyardError):
            if self.ask(GetStatus(workers=False), Snapshot).pool.connected:
                self._on_notice(str(error))
            else:
                # The manager stays until `close`, since it holds the results that have not been read.
                with self._lock:
                    unwanted = list(self.unfinished)
                    self.error = self.error or WorkyardError(str(error))
                self._fail_all(Outcome.LOST)
                # Only now, or the manager's "cancelled" could reach a future ahead of the reason.
                self.post(messages.Cancel(unwanted))

    def close(self) -> None:
        """Stop the factory, cancel what is unfinished, and wait for what was started here to exit."""
        if self.forked:
            return
        waits = self._saves_work and not self.error and threading.current_thread() is not self._reader
        try:
            try:
                if waits:
                    self._let_tasks_stop()
            finally:
                if self._factories:
                    self._factories.pop().stop()
            if threading.current_thread() is not self._reader:
                self.await_ended()
                if self._replay_blobs:
                    self._replay_blobs.settle()
        finally:
            with self._lock:
                self.error = self.error or WorkyardError("the session is closed")
                if not self._closing.is_set():
                    self._closing.set()
                    self._sender.post(messages.Close(waits))
        if threading.current_thread() is not self._reader:
            self._reader.join(30)
            self._reconnector.cut()
            self._reader.join()

    def _let_tasks_stop(self) -> None:
        """While their workers and manager are still there, however long the grace."""
        self.await_ended()
        self.cancel(list(self.unfinished))
        query = AwaitStopped(of_all=self._has_own_manager)
        with contextlib.suppress(WorkyardError):
            try:
                self.ask(query, timeout_s=_SAY_WAITING_S)
            except queue.Empty:
                say("waiting for the cancelled tasks to stop; Ctrl-C ends the wait")
                self.ask(query)

    def await_ended(self) -> None:
        """Workers keep some results back for a moment. Those are finished work, so cancel only the rest."""
        deadline = time.monotonic() + _LAST_RESULTS_S
        if len(self.unfinished) <= len(self._cancelled):
            return
        with contextlib.suppress(queue.Empty, WorkyardError):
            query = ListTasks(state="returning", limit=_MOST_LAST_RESULTS)
            ended = {task.id for task in self.ask(query, list[TaskStatus], _LAST_RESULTS_S)}
            if any(task_id in self.unfinished for task_id in ended):
                self.cancel([task_id for task_id in list(self.unfinished) if task_id not in ended])
            while any(task_id in self.unfinished for task_id in ended) and time.monotonic() < deadline:
                time.sleep(0.01)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self) -> None:
        why = WorkyardError("the client failed")
        try:
            while True:
                self._read_all()
                self._reconnector.cut()
                self._sender.detach()
                if self.error:
                    raise self.error
                self._recover()
        except WorkyardError as error:
            why = error
        except Exception as error:
            why = WorkyardError(f"the client failed: {error!r}")
            raise
        finally:
            self._end(why)

    def _read_all(self) -> None:
        unreported = 0
        for message, size in self._reconnector.incoming:
            if type(message) is messages.Results:
                self._deliver(message.results)
                self._sender.seen += 1
                self._reconnector.restarts = 0
                if (unreported := unreported + size) > _UNREPORTED_BYTES:
                    unreported = 0
                    self._sender.report_seen()
            else:
                self._on_message(message)
            # The next message may be long in coming, and this one holds blobs.
            del message

    def _on_message(self, message: messages.ToClient) -> None:
        match message:
            case messages.Answer():
                with self._lock:
                    self._requests.answer(message)
            case messages.Notice(text=text):
                self._on_notice(text)
            case messages.Resumed(text=text):
                self._on_resumed(text)
            case messages.Progress(held=held):
                self.held.update(held)
                if self._on_progress:
                    self._on_progress(message)
            case messages.Happened(records=records) if self._on_records:
                self._on_records(records)
            case messages.Stopping(error=error):
                self.error = self.error or (
                    error.error() if error else Unreachable("the manager was stopped")
                )
                self._reconnector.cut()

    def _deliver(self, results: list[Result]) -> None:
        take, handles, adopt = self.unfinished.pop, [], not self.run.directory
        with self.delivering:
            for result in results:
                if adopt and result.detail:
                    self.spool.adopt(result.detail)
                if handle := take(result.id, None) or self.followed.pop(result.id, None):
                    # Sharing the id's object saves 32 MB for a million futures.
                    handle.result, handle.parents, result.id = result, (), handle.id
                    handles.append(handle)
            if self._replay_blobs:
                self._replay_blobs.see(handles, self.spool.written)
            if not self.unfinished:
                self.spool.rest()
            for ids in (self._cancelled, self.held):
                if ids:
                    ids.difference_update([result.id for result in results])
            if handles:
                self._on_results(handles)

    def _recover(self) -> None:
        opened = self._reconnector.reopen(self._closing)
        earlier, self.run = self.run, opened.run
        if opened.store != self.store.root:
            if self._reconnector.own_manager and not self.run.directory:
                self._leftovers.note_killed_manager(self.store.root)
            self.store.move_to(opened.store, opened.session)
        if opened.run.run != earlier.run:
            self._fail_unrepeatable()
        with self._sender.sending, self._lock:
            self._sender.attach(
                self._reconnector.link, self._requests.settings(), list(self.unfinished.values())
            )
            if self.followed:
                self._sender.post(messages.Ask(-1, Follow(list(self.followed))))
            for ask in self._requests.unanswered():
                self._sender.post(ask)
            self.cancel(list(self._cancelled))

    def _fail_unrepeatable(self) -> None:
        """With no journal, nothing says whether these had started."""
        with self._lock:
            unsent = {handle.id for handle in self._sender.handles}
            handles = [handle for handle in self.unfinished.values() if not handle.spec.retry_on_loss]
        reason = "the manager died while it may have been running, and retry_on_loss is off"
        self._deliver(
            [failure(handle.id, 0, Outcome.LOST, reason) for handle in handles if handle.id not in unsent]
        )

    def _fail_all(self, outcome: Outcome) -> None:
        detail = failure(0, 0, outcome, str(self.error)).detail
        with self._sender.sending:
            self._sender.handles.clear()
        self._deliver([Result(task_id, detail=detail) for task_id in list(self.unfinished)])
        why = f"its result can no longer reach this program: {self.error}"
        self._deliver([failure(task_id, 0, Outcome.LOST, why) for task_id in list(self.followed)])
        self._over = True
        self._ended.put([])

    def _end(self, why: WorkyardError) -> None:
        with self._lock:
            self.error = self.error or why
            self._requests.abandon()
        self._reconnector.cut()
        self._sender.detach()
        self._sender.stop()
        try:
            self._fail_all(Outcome.CANCELLED if self._closing.is_set() else Outcome.LOST)
        finally:
            self._reconnector.release()
            self.spool.close()
            if not self._is_detached:
                self._leftovers.clear()

    def _disown(self) -> None:
        self._lock, self.forked = threading.RLock(), True
        self.error = WorkyardError(
            "a Workyard client cannot be used in a forked child", hint="make a new one in the child"
        )
        self._reconnector.disown()


def _enclosing_task() -> str:
    """Only a process that runs functions has this module."""
    current = sys.modules.get("workyard.worker.task.current")
    task = current and current.current_task()
    return str(task.id) if task else os.environ.get("WORKYARD_TASK", "")


def _disown_all() -> None:
    for session in _live:
        session._disown()


os.register_at_fork(after_in_child=_disown_all)
