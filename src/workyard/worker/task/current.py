"""What a running function knows about its task, and its line to the worker. Both are made on first use."""

import math
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from workyard.model.errors import BadInput
from workyard.model.task import Spec, Task, show_id, start_number
from workyard.worker.task import checkpoint
from workyard.worker.task.environment import deadline_of
from workyard.worker.task.progress_file import Order

if TYPE_CHECKING:
    from workyard.wire.task_requests import TaskRequest
    from workyard.worker.task.reporting import Reporter

source: "Callable[[], CurrentTask | None]" = lambda: None  # noqa: E731
"""Set in a slot that runs functions."""
at_end: list[Callable[[], None]] = []
"""Each is called once, when the current call returns or raises. It must not raise."""
children: "Children | None" = None
"""Set while the current call has an executor, which also puts something in `at_end`."""
is_initializing = False
"""Whether the initializer is running."""
scratch = b""
"""The slot's own directory."""
pid = 0
"""The slot's."""
orders_fd = -1
"""The slot's connection to the worker, over which it opens others."""


class Children(Protocol):
    def drain(self) -> None: ...


def current_task() -> "CurrentTask | None":
    """The task whose function is running in this process, or None outside a task."""
    return source()


class CurrentTask:
    def __init__(self, task: Task, spec: Spec, order: Order, began: float) -> None:
        self._task, self._spec, self._order = task, spec, order
        self.id = show_id(task.id)
        """As the commands show it and take it."""
        self.attempt = start_number(task)
        """From 1."""
        deadline = deadline_of(order, spec, began)
        self.deadline = deadline if deadline < math.inf else None
        """In Unix seconds: the earlier of its time limit and its worker's wall time."""
        self.cores = order.allocation.cores
        # The first variable has the worker's own ids.
        self.gpus = next(iter(order.devices.values())).decode().split(",") if order.allocation.gpus else []
        """Device ids."""
        self._reporter: Reporter | None = None
        self._waited_s = 0.0
        """For children, with its cores lent."""

    def __repr__(self) -> str:
        return f"<CurrentTask {self.id}, attempt {self.attempt}>"

    def report(self, value: object) -> None:
        """Send a small value to `Future.reports` and to status. Raises BadInput if it cannot be pickled."""
        if not self._reporter:
            from workyard.worker.task.reporting import Reporter

            self._reporter = Reporter(self.tell)
            at_end.append(self._reporter.finish)
        self._reporter.report(value)

    @property
    def checkpoint_dir(self) -> Path | None:
        """The directory that follows the task to its next attempt. None without `checkpoint=True`."""
        return Path(os.fsdecode(checkpoint.path_in(scratch))) if self._spec.checkpoint else None

    def save_checkpoint(self) -> None:
        """Copy `checkpoint_dir`, and return once the manager holds the copy. Raises WorkyardError."""
        from workyard.wire.task_requests import AwaitCheckpoint, TakeCheckpoint

        if not self._spec.checkpoint:
            raise BadInput("this task has no checkpoint", hint="submit it with options(checkpoint=True)")
        # A handler or a `finally` could write to the directory while it is being copied.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            self.ask(TakeCheckpoint())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.ask(AwaitCheckpoint())

    def tell(self, request: "TaskRequest") -> None:
        """Returns once the worker has it. Raises WorkyardError if this attempt is no longer running."""
        self._send(request, wants_answer=False)

    def ask(self, request: "TaskRequest", answer_type: Any = None) -> Any:
        """Wait for the answer, and raise it if it is an error. It is asked again if a connection is cut."""
        return msgspec.msgpack.decode(self._send(request, wants_answer=True), type=answer_type)

    def _send(self, request: "TaskRequest", *, wants_answer: bool) -> msgspec.Raw:
        from workyard.worker.task import requests

        return requests.send(orders_fd, self._task, request, wants_answer=wants_answer)
