"""`workyard.current_executor()`. docs/long-work.md is the manual."""

import concurrent.futures
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import TracebackType
from typing import Any, NoReturn

from workyard.client.future import Future, Value
from workyard.client.submission.named_files import program_of
from workyard.client.submission.options import TaskOptions, check_whole, command_line
from workyard.model.errors import BadInput, WorkyardError
from workyard.nested.calls import ChildCaller
from workyard.nested.conversation import Conversation
from workyard.pickling.loading import CommandResult
from workyard.worker.task import current

_NO_OPTIONS = TaskOptions()
_INHERITED = frozenset({"initializer", "initargs", "check_versions"})
_starting = threading.Lock()


def current_executor() -> "ChildExecutor":
    """The executor for the running task's children. Raises WorkyardError outside a task."""
    if (task := current.current_task()) is None:
        raise WorkyardError(
            "current_executor() works only in a function that is running as a task",
            hint="in the program itself, use workyard.Executor()",
        )
    if current.is_initializing:
        raise WorkyardError("an initializer cannot submit tasks, since each would run it again")
    if os.getpid() != current.pid:
        raise WorkyardError("current_executor() does not work in a process that a task has forked")
    with _starting:
        # A thread of an earlier task may have asked for one after that ended.
        if not (isinstance(current.children, _Children) and current.children.task is task):
            current.children = _Children(task)
        return current.children.executor


def _in_order(
    futures: deque[Future[Value]], later: Iterator[Future[Value]], deadline: float | None
) -> Iterator[Value]:
    try:
        while futures:
            futures[0].exception(deadline and deadline - time.monotonic())
            futures.extend(itertools.islice(later, 1))
            yield futures.popleft().result()
    finally:
        if futures:
            futures[0].owner.cancel(futures)


class _Children:
    def __init__(self, task: current.CurrentTask) -> None:
        self._conversation = conversation = Conversation(task)
        self.executor = ChildExecutor(conversation, ChildCaller(conversation, task))
        self.task = task
        current.at_end.append(self._close)

    def drain(self) -> None:
        self._conversation.drain()

    def _close(self) -> None:
        current.children, self.task._waited_s = None, self._conversation.waited_s
        self._conversation.close()


class ChildExecutor(concurrent.futures.Executor):
    """Its tasks are children of the running task. It lasts as long as that does, even if it is shut down."""

    _max_workers = 4096
    """As for a `View`."""

    def __init__(
        self, conversation: Conversation, caller: ChildCaller, options: TaskOptions = _NO_OPTIONS
    ) -> None:
        self._conversation, self._caller, self._options = conversation, caller, options

    def options(self, **options: Any) -> "ChildExecutor":
        """A view whose tasks have these options as well."""
        return ChildExecutor(self._conversation, self._caller, self._with(options))

    def submit(self, fn: Callable[..., Value], /, *args: Any, **kwargs: Any) -> Future[Value]:
        """Call `fn` on a worker. A future among the arguments is waited for, and replaced by its result."""
        return self._caller.submit(fn, self._options, args, kwargs)

    def map(
        self,
        fn: Callable[..., Value],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[Value]:
        """Results in order. Without `buffersize`, all the calls are submitted before this returns."""
        window = None if buffersize is None else check_whole(buffersize, "buffersize", 1)
        deadline = None if timeout is None else time.monotonic() + timeout
        calls = (self.submit(fn, *args) for args in zip(*iterables, strict=False))
        return _in_order(deque(itertools.islice(calls, window)), calls, deadline)

    def command(self, command: str | bytes | Sequence[Any], /, **options: Any) -> Future[CommandResult]:
        """Run a shell command line, or a list of words that no shell will interpret."""
        line = command_line(command)
        return self._caller.command(line, program_of(line), self._with(options))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            self._conversation.cancel(self._conversation.unfinished())
        if wait:
            self._conversation.drain()

    def __enter__(self) -> "ChildExecutor":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.shutdown(wait=error is None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("it uses a task's executor; a child gets its own from workyard.current_executor()")

    def _with(self, options: dict[str, Any]) -> TaskOptions:
        if refused := sorted(_INHERITED.intersection(options)):
            raise BadInput(f"a child has its parent's {refused[0]}", hint="give it where the program submits")
        return self._options.with_(self._conversation.transfers.keep, **options) if options else self._options
