"""Run done-callbacks away from the thread that delivers results, so that one may block."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from workyard.client.future import Calls, call_back
from workyard.model.errors import TooManyProcesses
from workyard.system.process_limit import start_thread

_STUCK_S = 0.05
_THREAD_LIMIT = 256
THREAD_NAME = "workyard-callback"


class Callbacks:
    """One thread runs them in order. Another joins only while every thread is stuck in a callback."""

    def __init__(self, on_idle: Callable[[], None]) -> None:
        self._on_idle = on_idle
        self._due: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._added = self._ended = self._threads = 0
        self._busy = threading.Event()
        self._stopped = False

    @property
    def unfinished(self) -> int:
        return self._added - self._ended

    def add(self, calls: Calls) -> None:
        with self._lock:
            if not self._threads and self._start_thread():
                with contextlib.suppress(TooManyProcesses):
                    start_thread(self._supervise, "workyard-supervisor")
            self._added += len(calls)
        if not self._threads:
            for call in calls:
                self._call(call)
            return
        for call in calls:
            self._due.put(call)
        if not self._busy.is_set():
            self._busy.set()

    def stop(self) -> None:
        """Let the threads end once what is due has run."""
        self._stopped = True
        self._busy.set()

    def _start_thread(self) -> bool:
        try:
            start_thread(self._run, THREAD_NAME)
        except TooManyProcesses:
            return False
        self._threads += 1
        return True

    def _call(self, call: Any) -> None:
        """For when no thread can start."""
        try:
            call_back(*call)
        finally:
            self._count_ended()

    def _count_ended(self) -> None:
        with self._lock:
            self._ended += 1
        if not self.unfinished:
            self._on_idle()

    def _run(self) -> None:
        while call := self._due.get():
            try:
                call_back(*call)
            except BaseException:
                with self._lock:
                    self._start_thread()
                    self._threads -= 1
                raise
            finally:
                del call
                self._count_ended()

    def _supervise(self) -> None:
        while self.unfinished or not self._stopped:
            self._busy.wait()
            ended = self._ended
            time.sleep(_STUCK_S)
            with self._lock:
                if self._ended == ended and self._threads < min(self.unfinished, _THREAD_LIMIT):
                    self._start_thread()
                elif not self.unfinished:
                    self._dismiss(self._threads - 1)
                    self._busy.clear()
        self._dismiss(self._threads)

    def _dismiss(self, count: int) -> None:
        self._threads -= count
        for _ in range(count):
            self._due.put(None)
