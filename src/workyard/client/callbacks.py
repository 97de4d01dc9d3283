"""Run done-callbacks away from the thread that delivers results, so that one may block."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from workyard.client.future import Calls, call_back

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
            if not self._added:
                self._start_thread()
                threading.Thread(target=self._supervise, name="workyard-supervisor", daemon=True).start()
            self._added += len(calls)
        for call in calls:
            self._due.put(call)
        if not self._busy.is_set():
            self._busy.set()

    def stop(self) -> None:
        """Let the threads end once what is due has run."""
        self._stopped = True
        self._busy.set()

    def _start_thread(self) -> None:
        self._threads += 1
        threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()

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
                with self._lock:
                    self._ended += 1
                if not self.unfinished:
                    self._on_idle()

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
