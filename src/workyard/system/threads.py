"""Threads for work that blocks on a disk, at a fraction of what `run_in_executor` costs for each trip."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from workyard.model.errors import TooManyProcesses
from workyard.system.process_limit import start_thread, threads_to_spare

Value = TypeVar("Value")
_Job = tuple["asyncio.Future[Any]", Callable[..., Any], tuple[Any, ...]]


class Threads:
    """They start as they are needed, and one that hangs on a dead file server does not delay the exit."""

    def __init__(self, most: int) -> None:
        self._most = self._unstarted = threads_to_spare(most)
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._idle: deque[None] = deque()

    def run(self, function: Callable[..., Value], *args: Any) -> "asyncio.Future[Value]":
        """Cancelling the future does not stop the work."""
        future: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        self._jobs.put((future, function, args))
        if self._unstarted:
            try:
                self._idle.pop()
            except IndexError:
                self._add_thread()
        return future

    def _add_thread(self) -> None:
        """At the limit on processes, the threads that there are will do. With none, the caller's does."""
        try:
            start_thread(self._serve)
            self._unstarted -= 1
        except TooManyProcesses:
            if self._unstarted == self._most:
                self._do(*self._jobs.get())
                self._idle.clear()

    async def finish(self, function: Callable[..., Value], *args: Any) -> Value:
        """Waits for the work however often it is cancelled, so that cleaning up never races with it."""
        work = self.run(function, *args)
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            while not work.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([work])
            work.exception()
            raise

    def _serve(self) -> None:
        while True:
            self._do(*self._jobs.get())

    def _do(self, future: "asyncio.Future[Any]", function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        value, failure = None, None
        try:
            value = function(*args)
        except Exception as error:
            failure = error
        if self._unstarted:
            self._idle.append(None)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_settle, future, value, failure)


def _settle(future: "asyncio.Future[Any]", value: Any, failure: Exception | None) -> None:
    if future.cancelled():
        return
    if failure is None:
        future.set_result(value)
    else:
        future.set_exception(failure)


shared = Threads(16)
