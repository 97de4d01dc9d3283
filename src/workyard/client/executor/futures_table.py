"""Between a session and its futures: settle them, cancel them, and know when all work is done."""

import contextlib
import os
import sys
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED
from typing import Any

from workyard.client.executor import callbacks
from workyard.client.executor.printing import TaskOutput, show
from workyard.client.failures import MAP_FROM_BYTES, error_of, unloadable
from workyard.client.future import Future, call_back, mark_running, reports_of, settle
from workyard.client.opening import open_session
from workyard.client.session.handle import TaskHandle
from workyard.client.submission.calling import Caller
from workyard.journal.checksums import check_unless_fresh
from workyard.model.errors import WorkyardError
from workyard.model.result import Outcome, Result, blobs_of, failure
from workyard.model.settings import ManagerSettings
from workyard.model.status import KeyedTask
from workyard.model.task import Spec
from workyard.pickling import loading
from workyard.wire.messages import Forget, Progress
from workyard.wire.requests import EndCalls, FindKey, Follow, Locate
from workyard.wire.task_requests import Report

FEEDER_NAME = "workyard-map"


def on_own_thread() -> bool:
    """Whether this is a callback or a map's input, for which shutting down waits."""
    return threading.current_thread().name in (callbacks.THREAD_NAME, FEEDER_NAME)


class FuturesTable:
    def __init__(self, manager: ManagerSettings | str, **how: Any) -> None:
        self.draining = False
        self.feeders: set[Any] = set()
        """The maps that have input left."""
        self.turn = 0
        """Counts the events for which `wait_past` returns."""
        self._turned = threading.Condition()
        self._callbacks = callbacks.Callbacks(self.next_turn)
        self._on_disk: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._output = TaskOutput()
        self._times_found: Counter[int] = Counter()
        """By key's task. What it printed is shown only the first time."""
        self.session = open_session(
            manager, on_results=self._on_results, on_progress=self._on_progress, **how
        )
        self.caller = Caller(self.session, self)

    def check_open(self) -> None:
        if self.draining and not on_own_thread():
            raise RuntimeError("cannot schedule new futures after shutdown")

    def check_process(self) -> None:
        if self.session.forked and self.session.error:
            raise self.session.error

    def enter(self, handle: TaskHandle) -> Future[Any]:
        if self.draining:
            self.check_open()
        future: Future[Any] = Future()
        future.handle, future.owner, handle.tag = handle, self, future
        try:
            self.session.enter(handle)
        except WorkyardError:
            handle.tag = None
            raise
        return future

    def future_of(self, key: str) -> Future[Any]:
        session = self.session
        found: KeyedTask = session.ask(FindKey(key), KeyedTask)
        with session.delivering:
            if known := self._awaited(found.id):
                return known.tag  # type: ignore[no-any-return]
            # All that is asked of this spec is its name, and whether it has a function.
            spec = Spec(id=0, category=found.category, function=[b""] * found.is_function)
            future: Future[Any] = Future()
            future.handle, future.owner = TaskHandle(found.id, spec, None, future), self
            session.followed[found.id] = future.handle
            self._times_found[found.id] += 1
        # If the task has ended, its result comes before the answer.
        session.ask(Follow([found.id]))
        return future

    def unfinished(self, ids: Iterable[int] | None = None) -> list[Future[Any]]:
        handles = map(self.session.unfinished.get, list(self.session.unfinished if ids is None else ids))
        return [future for handle in handles if handle and (future := handle.tag)]

    def cancel(self, futures: Iterable[Future[Any]]) -> None:
        pending = [future for future in futures if not future.done()]
        due = settle(pending, CANCELLED_AND_NOTIFIED)
        self.session.cancel(future.handle.id for future in pending)
        for future in pending:
            if future.cancelled():
                # Its task may yet succeed, but no later one may take that for its parent's result.
                handle, why = (
                    future.handle,
                    failure(future.handle.id, 0, Outcome.CANCELLED, "it was cancelled"),
                )
                future.handle = TaskHandle(handle.id, handle.spec, None, result=why)
        for call in due:
            call_back(*call)

    def outcome_of(self, handle: TaskHandle) -> tuple[Any, BaseException | None]:
        assert handle.result
        store, run = self.session.store, self.session.run
        try:
            if handle.result.outcome:
                return None, error_of(handle, run.name if run.directory else "", store.path)
            result = self._located(handle.result)
            if result.outcome:
                return self.outcome_of(TaskHandle(handle.id, handle.spec, None, result=result))
            if result.detail and not result.detail.reused:
                for blob in blobs_of(result):
                    check_unless_fresh(store, blob)
            return loading.load_result(result, store.path, map_from=MAP_FROM_BYTES), None
        except Exception as error:
            return None, unloadable(handle, error)

    def next_turn(self) -> None:
        with self._turned:
            self.turn += 1
            self._turned.notify_all()

    def wait_past(self, turn: int, timeout_s: float | None = None) -> None:
        with self._turned:
            self._turned.wait_for(lambda: self.turn != turn, timeout_s)

    def drain(self) -> None:
        """Wait for every task, including those that maps and callbacks have yet to submit."""
        while True:
            turn = self.turn
            with self.session.delivering:
                if not (self.feeders or self._callbacks.unfinished or self.session.unfinished):
                    return
            self.wait_past(turn)

    def end_calls(self) -> None:
        """Wait for the processes that ran functions to run their exit handlers and close their files."""
        if self.caller.has_functions:
            with contextlib.suppress(WorkyardError):
                show(self.session.ask(EndCalls(), bytes), sys.stderr)

    def detach(self) -> None:
        self.session.check_detachable()
        for feeder in list(self.feeders):
            feeder.submit_rest()
        self.session.detach()

    def close(self) -> None:
        try:
            # The manager takes its files with it, or leaves them for the next run to replace.
            beside = os.path.dirname(self.session.run.directory) or tempfile.gettempdir()
            with self.session.delivering:
                for future in list(self._on_disk):
                    if future.handle.result and future.handle.result.detail and not future.was_read():
                        self.session.spool.preserve(future.handle.result.detail, os.fsencode(beside))
        finally:
            self.session.close()
            self._callbacks.stop()

    def _awaited(self, task_id: int) -> TaskHandle | None:
        return self.session.unfinished.get(task_id) or self.session.followed.get(task_id)

    def _located(self, result: Result) -> Result:
        kept_on_worker = result.detail and result.detail.kept_on
        return self.session.ask(Locate(result.id), Result) if kept_on_worker else result

    def _on_results(self, handles: list[TaskHandle]) -> None:
        finished: list[Future[Any]] = []
        cancelled: list[Future[Any]] = []
        for handle in handles:
            future, handle.tag, handle.task = handle.tag, None, None
            if handle.result.detail is None or self._look_at(handle, future):  # type: ignore[union-attr]
                finished.append(future)
            else:
                cancelled.append(future)
        for handle in handles if self._output.shown else ():
            self._output.shown.pop(handle.id, None)
        due = settle(finished, FINISHED)
        if cancelled:
            due += settle(cancelled, CANCELLED_AND_NOTIFIED)
        if due:
            self._callbacks.add(due)
        if self.draining or self.feeders:
            self.next_turn()

    def _look_at(self, handle: TaskHandle, future: Future[Any]) -> bool:
        """Deal with whatever came beside the value. False if the task was cancelled."""
        assert handle.result and handle.result.detail
        detail = handle.result.detail
        if detail.outcome is Outcome.CANCELLED or future.cancelled():
            return False
        is_shown = handle.spec.function or handle.spec.streams_output
        if (
            is_shown
            and (detail.stdout or detail.stderr)
            and not detail.reused
            and self._times_found[handle.id] < 2
        ):
            self._output.show_rest(handle.result, self.session.store.path)
        if detail.kept_on:
            _when_dropped(future, self.session.post, Forget([handle.id]))
        elif blobs_of(handle.result):
            self._on_disk.add(future)
        return True

    def _on_progress(self, progress: Progress) -> None:
        for task_id in progress.running:
            if (handle := self._awaited(task_id)) and (future := handle.tag):
                mark_running(future)
        for task_id, news in progress.news:
            if (handle := self._awaited(task_id)) and (future := handle.tag):
                mark_running(future)
                if isinstance(news, Report):
                    reports_of(future).add(news.pieces)
                else:
                    self._output.stream(task_id, news)
        if progress.held:
            self.next_turn()


def _when_dropped(future: Future[Any], action: Callable[..., None], *arguments: object) -> None:
    weakref.finalize(future, action, *arguments).atexit = False
