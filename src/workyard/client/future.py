"""A future that is a few pointers until someone waits on it.

A stock Future costs 1.7 KB and 8.5 µs, nearly all for its Condition. This one makes its lock on
first use, under the private names through which `wait` and `as_completed` reach it.
"""

import concurrent.futures
import functools
import pickle
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol, TypeVar

from workyard.client.reports import Reports
from workyard.client.session.handle import TaskHandle

Value = TypeVar("Value")
_UNREAD: Any = object()
_watching = threading.RLock()
"""Held to give a future its watch, and to end those that have none."""


class Owner(Protocol):
    def check_process(self) -> None: ...
    def cancel(self, futures: "Iterable[Future[Any]]") -> None: ...
    def outcome_of(self, handle: TaskHandle) -> tuple[Any, BaseException | None]: ...


class _Watch:
    __slots__ = ("callbacks", "lock", "sleepers", "waiters")

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.waiters: list[Any] = []
        self.sleepers: list[threading.Lock] = []
        self.callbacks: list[Callable[[Any], object]] = []


class _Raised(NamedTuple):
    """In the place of a value."""

    error: BaseException


class Future(concurrent.futures.Future[Value]):
    """The outcome of one task. Its value is unpickled when it is first asked for."""

    handle: TaskHandle
    owner: Owner
    uses = 0
    """How many calls have been given its value."""
    _state = PENDING
    _value = _UNREAD
    _watch: _Watch | None = None

    __init__ = object.__init__

    if not TYPE_CHECKING:  # The stubs of `as_completed` accept only plain attributes.

        @property
        def _condition(self):
            return self._watched().lock

        @property
        def _waiters(self):
            return self._watched().waiters

    # From Python 3.15, asyncio reads these two through the base class.
    @property
    def _result(self) -> Any:  # type: ignore[override]
        return None if self.exception(0) else self._value

    @property
    def _exception(self) -> BaseException | None:  # type: ignore[override]
        return self.exception(0)

    def done(self) -> bool:
        return self._state is FINISHED or self._state is CANCELLED_AND_NOTIFIED

    def running(self) -> bool:
        return self._state is RUNNING

    def cancelled(self) -> bool:
        return self._state is CANCELLED_AND_NOTIFIED

    def was_read(self) -> bool:
        return self._value is not _UNREAD

    def cancel(self) -> bool:
        """Stop the task, even if it is running. False if it has already finished."""
        self.owner.cancel([self])
        return self.cancelled()

    def result(self, timeout: float | None = None) -> Value:
        if self._value is _UNREAD:
            self._read(timeout)
        if type(self._value) is _Raised:
            raise self._value.error
        return self._value  # type: ignore[no-any-return]

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._value is _UNREAD:
            self._read(timeout)
        return self._value.error if type(self._value) is _Raised else None

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        watch = self._watched()
        with watch.lock:
            if not self.done():
                watch.callbacks.append(fn)
                return
        call_back([fn], self)

    def reports(self, timeout: float | None = None) -> Iterator[Any]:
        """What the task passes to `current_task().report`, until it ends. `timeout` is for each value."""
        self.owner.check_process()
        return reports_of(self).read(self.handle.name, self.done, timeout)

    def __await__(self) -> Generator[Any, None, Value]:
        import asyncio

        # asyncio is told only that the task has ended: its futures never finish if given a StopIteration.
        ended: concurrent.futures.Future[None] = concurrent.futures.Future()

        def pass_on(_: object) -> None:
            if self.cancelled():
                ended.cancel()
            elif ended.set_running_or_notify_cancel():
                ended.set_result(None)

        ended.add_done_callback(lambda _: ended.cancelled() and self.cancel())
        self.add_done_callback(pass_on)
        yield from asyncio.wrap_future(ended).__await__()
        return self.result()

    def set_result(self, result: Any) -> NoReturn:
        raise concurrent.futures.InvalidStateError("only its task can settle this future")

    set_exception = set_result  # type: ignore[assignment]

    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError(
            "a future can be an argument of a task, but not part of a function or result"
        )

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else self._state.lower()
        return f"<Future of {self.handle.name}: {state}>"

    def _watched(self) -> _Watch:
        if self._watch is None:
            watch = _Watch()
            with _watching:
                self._watch = self._watch or watch
        return self._watch

    def _read(self, timeout: float | None) -> None:
        if self._state is not FINISHED:
            self._wait(timeout)
        result = self.handle.result
        if result and result.detail is None and len(result.value) < 16:
            # Too short to name a class or a function, so it cannot fail to load.
            self._value = (
                pickle.loads(result.value) if result.value else self.owner.outcome_of(self.handle)[0]
            )
            return
        value, error = self.owner.outcome_of(self.handle)
        with _watching:
            if self._value is _UNREAD:
                self._value = value if error is None else _Raised(error)

    def _wait(self, timeout: float | None) -> None:
        self.owner.check_process()
        watch, sleeper = self._watched(), threading.Lock()
        with watch.lock:
            if not self.done():
                sleeper.acquire()
                watch.sleepers.append(sleeper)
        if not sleeper.acquire(
            timeout=-1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)
        ):
            with watch.lock:
                if not self.done():
                    watch.sleepers.remove(sleeper)
                    raise concurrent.futures.TimeoutError(f"{self.handle.name} has not finished")
        if self.cancelled():
            raise concurrent.futures.CancelledError(f"{self.handle.name} was cancelled")


def _share_keys() -> None:
    """An attribute that a class has not met when an instance is made costs that instance a whole dict.

    Five of them fit in 64 bytes. A sixth would cost a million calls 100 MB.
    """
    first: Future[Any] = Future()
    for name in ("handle", "owner", "_state", "_value", "_watch"):
        setattr(first, name, None)


_share_keys()
Calls = list[tuple[list[Callable[[Any], object]], Future[Any]]]


def settle(futures: Iterable[Future[Any]], state: str) -> Calls:
    """Move those that are not done to a final state. Returns the callbacks that are now due."""
    watched, due = [], []
    with _watching:
        for future in futures:
            if future._watch is not None:
                watched.append((future, future._watch))
            elif future._state is not CANCELLED_AND_NOTIFIED and future._state is not FINISHED:
                future._state = state
    for future, watch in watched:
        with watch.lock:
            if future.done():
                continue
            future._state = state
            for waiter in watch.waiters:
                _tell(waiter, future)
            for sleeper in watch.sleepers:
                sleeper.release()
        if watch.callbacks:
            due.append((watch.callbacks, future))
            watch.callbacks = []
    return due


def mark_running(future: Future[Any]) -> None:
    with future._condition:
        if future._state is PENDING:
            future._state = RUNNING


def reports_of(future: Future[Any]) -> Reports:
    watch = future._watched()
    with watch.lock:
        if not (reports := next((it for it in watch.waiters if type(it) is Reports), None)):
            watch.waiters.append(reports := Reports(watch.lock))
    return reports


def _tell(waiter: Any, future: Future[Any]) -> None:
    if future.cancelled():
        waiter.add_cancelled(future)
    elif future.handle.result and future.handle.result.outcome:
        waiter.add_exception(future)
    else:
        waiter.add_result(future)
        if getattr(waiter, "stop_on_exception", False):
            # Unpickling the result may yet fail. That is tried on another thread, as this one must not block.
            future._watched().callbacks.append(functools.partial(_wake_if_failed, waiter))


def _wake_if_failed(waiter: Any, future: Future[Any]) -> None:
    if future.exception() is not None:
        waiter.event.set()


def call_back(callbacks: Iterable[Callable[[Any], object]], future: Future[Any]) -> None:
    for callback in callbacks:
        try:
            callback(future)
        except Exception:
            concurrent.futures._base.LOGGER.exception("exception calling callback for %r", future)
