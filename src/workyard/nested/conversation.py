"""One attempt's dealings with the manager about its children.

What the task does is a list of *steps*. Each `Exchange` carries all that are not known to have arrived, so it
does no harm if one is repeated or overtaken. A thread that waits for a child sends them and asks for results
itself, in one request. Other threads are needed only for a task that does not simply block:

    it computes after `submit`               the flusher sends the steps a millisecond later
    it polls, or has callbacks or waiters    a watcher asks for results until no child is unfinished
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED
from typing import Any

from workyard.client.executor.callbacks import Callbacks
from workyard.client.executor.printing import TaskOutput
from workyard.client.failures import MAP_FROM_BYTES, error_of, unloadable
from workyard.client.future import Future, call_back, reports_of, settle
from workyard.client.session.handle import TaskHandle
from workyard.model.children import Call, Cancel, News, Outcomes, Step
from workyard.model.errors import WorkyardError
from workyard.model.result import Outcome, Result, failure
from workyard.nested.futures import ChildFuture
from workyard.nested.transfers import Transfers
from workyard.pickling.loading import load_result
from workyard.system.process_limit import start_thread
from workyard.wire.task_requests import Exchange
from workyard.worker.task import requests  # noqa: F401  Or each level of a tree would import it for itself.
from workyard.worker.task.current import CurrentTask

_FLUSH_S = 0.001
_MOST_STEPS = 1000
_MOST_BYTES = 32 << 20
_FRAMES_KEPT = 30


def _with_short_traceback(error: BaseException) -> BaseException:
    """Keep the innermost frames, or each parent of a deep tree would add its own and copy all the rest."""
    frames, frame = [], error.__traceback__
    while frame:
        if frame.tb_frame.f_globals.get("__name__") != Future.__module__:
            frames.append(frame)
        frame = frame.tb_next
    for outer in reversed(frames[-_FRAMES_KEPT:]):
        outer.tb_next, frame = frame, outer
    return BaseException.with_traceback(error, frame)


class _Flusher:
    """One thread for the process. It starts when a task first needs it."""

    def __init__(self) -> None:
        self._due: Conversation | None = None
        self._wanted = threading.Event()
        self._is_started = False

    def add(self, conversation: "Conversation") -> None:
        self._due = conversation
        if not self._is_started:
            start_thread(self._run, "workyard-submit")
            self._is_started = True
        if not self._wanted.is_set():
            self._wanted.set()

    def _run(self) -> None:
        while self._wanted.wait():
            time.sleep(_FLUSH_S)
            self._wanted.clear()
            if due := self._due:
                due.in_background(due.flush)


_flusher = _Flusher()


class Conversation:
    def __init__(self, task: CurrentTask) -> None:
        self.transfers = Transfers(task)
        self.waited_s = 0.0
        self._task, self._pid = task, os.getpid()
        self._changed = threading.Condition()
        self._watching = threading.Lock()
        """Guards `_is_watched`. Unlike `_changed`, it may be taken while a future's lock is held."""
        self._unfinished: dict[bytes, tuple[ChildFuture[Any], Call]] = {}
        self._is_asking = self._is_watched = self._is_closed = False
        self._callbacks: Callbacks | None = None
        self._begin([])

    def _begin(self, steps: list[Step]) -> None:
        self._token, self._steps = int.from_bytes(os.urandom(7), "big"), steps
        self._arrived = self._sent = self._seen = 0
        """Counts of steps, of which `_steps` lacks those that have arrived; and of news."""

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise WorkyardError("a task's executor cannot be used in a process that the task forked")

    def enter(self, future: ChildFuture[Any], call: Call) -> None:
        self.check_process()
        with self._changed:
            if self._is_closed:
                raise RuntimeError("cannot schedule new futures after the task has ended")
            self._unfinished[call.key] = future, call
            self._steps.append(call)
        _flusher.add(self)

    def cancel(self, futures: Iterable[Future[Any]]) -> None:
        pending = [it for it in futures if isinstance(it, ChildFuture) and not it.is_settled()]
        if not pending:
            return
        due = settle(pending, CANCELLED_AND_NOTIFIED)
        with self._changed:
            self._steps += [Cancel(future.key) for future in pending]
        _flusher.add(self)
        for call in due:
            call_back(*call)

    def outcome_of(self, handle: TaskHandle) -> tuple[Any, BaseException | None]:
        assert handle.result
        with self.transfers.reading(handle.result) as find:
            try:
                if handle.result.outcome:
                    return None, _with_short_traceback(error_of(handle, "", find))
                return load_result(handle.result, find, MAP_FROM_BYTES), None
            except Exception as error:
                return None, unloadable(handle, error)

    def wait_for(self, future: ChildFuture[Any]) -> None:
        self.check_process()
        while not future.is_settled():
            self._advance(future)

    def watch(self) -> None:
        with self._watching:
            if self._unfinished and not (self._is_watched or self._is_closed):
                start_thread(lambda: self.in_background(self._keep_watch), "workyard-children")
                self._is_watched = True

    def unfinished(self) -> list[ChildFuture[Any]]:
        with self._changed:
            return [future for future, _ in self._unfinished.values()]

    def drain(self) -> None:
        """Wait for every child, including those that callbacks have yet to submit."""
        self.check_process()
        while True:
            with self._changed:
                while not self._unfinished and self._callbacks and self._callbacks.unfinished:
                    self._changed.wait()
                if not self._unfinished:
                    return
            self._advance()

    def close(self) -> None:
        """The manager stops the children that are left, when it has the task's result."""
        with self._changed:
            self._is_closed = True
        if self._unfinished:
            self._fail_all(Outcome.CANCELLED, "its parent has ended")
        if self._callbacks:
            self._callbacks.stop()
        self.transfers.close()

    def in_background(self, work: Callable[[], None]) -> None:
        """No caller would hear of an error, and whatever waits for a child would wait for ever."""
        try:
            work()
        except OSError as error:
            self._fail_all(Outcome.LOST, f"its parent cannot reach its worker: {error}")

    def flush(self) -> None:
        while self._sent < self._arrived + len(self._steps) and not self._is_closed:
            with self._changed:
                request = self._request(waits=False)
            self._exchange(request)

    def _keep_watch(self) -> None:
        while True:
            with self._watching:
                if not self._unfinished:
                    self._is_watched = False
                    return
            self._advance()

    def _advance(self, until: ChildFuture[Any] | None = None) -> None:
        """Return when there may be new results. Only one thread at a time asks for them."""
        with self._changed:
            if not self._unfinished or (until and until.is_settled()):
                return
            if self._is_asking:
                self._changed.wait()
                return
            request = self._request(waits=True)
            self._is_asking = request.seen is not None
        if request.seen is None:
            self._exchange(request)
            return
        began = time.monotonic()
        try:
            self._exchange(request)
        finally:
            self.waited_s += time.monotonic() - began
            with self._changed:
                self._is_asking = False
                self._changed.notify_all()

    def _request(self, waits: bool) -> Exchange:
        """It waits only if it has room for all the steps."""
        steps, size = self._steps[:_MOST_STEPS], 0
        for count, step in enumerate(steps, 1):
            size += self.transfers.size_of(step)
            if size > _MOST_BYTES:
                steps = steps[:count]
                break
        self._sent = self._arrived + len(steps)
        seen = self._seen if waits and len(steps) == len(self._steps) else None
        return Exchange(self._token, self._arrived, steps, seen)

    def _exchange(self, request: Exchange) -> None:
        try:
            outcomes: Outcomes = self._task.ask(request, Outcomes)
            is_current = not outcomes.is_forgotten and self._note_arrival(request)
            if is_current and outcomes.news:
                is_current = self._take(request, outcomes.news)
        except WorkyardError as error:
            self._fail_all(Outcome.LOST, str(error))
            return
        except BaseException:
            self._sent = self._arrived
            raise
        if not is_current:
            self._begin_again(request.token)

    def _note_arrival(self, request: Exchange) -> bool:
        with self._changed:
            if (
                request.token == self._token
                and (new := request.first + len(request.steps) - self._arrived) > 0
            ):
                del self._steps[:new]
                self._arrived += new
            return request.token == self._token

    def _begin_again(self, token: int) -> None:
        """The manager has forgotten the children, so submit the unfinished ones again."""
        with self._changed:
            if token != self._token or self._is_closed:
                return
            cancelled = [Cancel(key) for key, (future, _) in self._unfinished.items() if future.cancelled()]
            self._begin([*(call for _, call in self._unfinished.values()), *cancelled])
        _flusher.add(self)

    def _take(self, request: Exchange, news: list[News]) -> bool:
        """False if the manager forgot them before their blobs were here."""
        for item in news:
            if (entry := self._unfinished.get(item.key)) and not entry[0].cancelled():
                if not item.result:
                    reports_of(entry[0]).add(item.report)
                elif not self.transfers.download(entry[1], item.result):
                    return False
        with self._changed:
            if request.token == self._token:
                self._seen += len(news)
            self._settle([(item.key, item.result) for item in news if item.result])
        return True

    def _fail_all(self, outcome: Outcome, reason: str) -> None:
        with self._changed:
            self._is_closed = True
            self._settle([(key, failure(0, 0, outcome, reason)) for key in self._unfinished])
            self._changed.notify_all()

    def _settle(self, results: list[tuple[bytes, Result]]) -> None:
        finished, cancelled = [], []
        for key, result in results:
            if not (entry := self._unfinished.pop(key, None)):
                continue
            future, call = entry
            future.handle.id, future.handle.result = result.id, result
            if call.extra:
                self._steps += self.transfers.release(call)
            if (detail := result.detail) and detail.outcome is Outcome.CANCELLED:
                cancelled.append(future)
                continue
            finished.append(future)
            if detail and (detail.stdout or detail.stderr) and not (call.is_command or future.cancelled()):
                with contextlib.suppress(KeyError):
                    TaskOutput().show_rest(result, self.transfers.find)
        if due := settle(finished, FINISHED) + settle(cancelled, CANCELLED_AND_NOTIFIED):
            self._callbacks = self._callbacks or Callbacks(self._wake)
            self._callbacks.add(due)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
