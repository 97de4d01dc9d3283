"""A slot's part in interrupting its task. `worker.slots.execution` has the worker's.

An attempt is marked as interrupted in the progress file: by the worker before it has the task signalled, or
here if a batch system's SIGTERM comes first. A slot with that mark never publishes a result. It waits for
the task to end and then dies, and the worker makes a failure of what it left, whatever its handler did.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TYPE_CHECKING, NoReturn

from workyard.worker.task.checkpoint import LOOK_S, WriteWatch
from workyard.worker.task.progress_file import INTERRUPTED, WAS_WRITING

if TYPE_CHECKING:
    from workyard.worker.task.runner import Clock

HALF_WRITTEN = (
    "the task was stopped while it wrote to its checkpoint directory, so its last saved checkpoint stands. "
    "Give it a longer grace."
)
_NOTICE_S = 0.25


class Interrupted(BaseException):
    """Raised in a function that has to stop within its grace. `except Exception` does not catch it."""


class SigtermHandler:
    """A task is running if `running` is on the stack, which costs a task nothing to keep track of."""

    def __init__(self, header: "Clock", running: CodeType, *, raises: bool) -> None:
        self._header, self._running, self._raises = header, running, raises
        self.watch_writes: Callable[[], WriteWatch] | None = None
        """Set if the tasks have checkpoints."""
        self._writes: WriteWatch | None = None
        self._has_fired = False
        self._forking = threading.local()

    def install(self) -> None:
        """A handler that a library has set stays."""
        if not callable(signal.getsignal(signal.SIGTERM)):
            signal.signal(signal.SIGTERM, self)
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._uninstall)

    def is_in_task(self, frame: FrameType | None) -> bool:
        while frame and frame.f_code is not self._running:
            frame = frame.f_back
        return frame is not None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._has_fired:
            return  # It must not cut short a `finally`.
        if not self.is_in_task(frame):
            die()
        self._header[INTERRUPTED] = 1.0
        if self.watch_writes:
            self._writes = self._writes or self.watch_writes()
            if self._writes.should_wait([os.getpid()]):
                threading.Timer(LOOK_S, signal.pthread_kill, (threading.get_ident(), number)).start()
                return
            self._header[WAS_WRITING] = float(self._writes.is_writing)
        self._has_fired = True
        if self._raises:
            raise Interrupted("the task was told to stop")

    def _block(self) -> None:
        # Python forgets a signal that reaches a child before its first instruction, as `terminate()` can.
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def _uninstall(self) -> None:
        if signal.getsignal(signal.SIGTERM) is self:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._unblock()


def await_notice(header: "Clock") -> None:
    """The task may have ended on a signal that has yet to reach the worker. Its checkpoint would be lost."""
    until = time.monotonic() + _NOTICE_S
    while not header[INTERRUPTED] and time.monotonic() < until:
        time.sleep(_NOTICE_S / 10)


def die(*, in_order: bool = True) -> NoReturn:
    """A death by SIGKILL tells the worker that the task's checkpoint directory may be half written."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM if in_order else signal.SIGKILL)
    os._exit(128 + signal.SIGTERM)  # The task has blocked it.
