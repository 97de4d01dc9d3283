"""Tell whether a signal could have cut an attempt short unseen. `worker.attempts.results` keeps back those
results.

A signal that kills a process shows in its status. It can be hidden only by a handler, or by a parent that
carries on when its child has died. A result needs no wait where there was neither.
"""

import functools
import os
import resource
import signal
import sys
from typing import Any

from workyard.worker.machine.process_tree import has_any_child
from workyard.worker.task.grace import SigtermHandler

_BRIEF_S = 0.01
SPAWN_S = 0.0005
"""No shorter call can have run a process."""

_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
_ENDING_MASK = sum(1 << (number - 1) for number in _ENDING)
_CHILD_FAULTS, _BLOCKED, _IGNORED, _CAUGHT = 8, 29, 30, 31


def shows_signals(zombie: int) -> bool:
    """Whether a process that has ended, and is not yet reaped, had no children and no handler."""
    return _cannot_hide(zombie, _ENDING_MASK, (_BLOCKED, _CAUGHT))


def shows_broken_pipe(zombie: int) -> bool:
    """Whether a write to a pipe with no reader would have killed it, and could not have been a child's."""
    return _cannot_hide(zombie, 1 << (signal.SIGPIPE - 1), (_BLOCKED, _IGNORED, _CAUGHT))


def _cannot_hide(zombie: int, mask: int, places: tuple[int, ...]) -> bool:
    # Every short command pays for this, so it makes no file object.
    try:
        file = os.open(b"/proc/%d/stat" % zombie, os.O_RDONLY)
    except OSError:
        return False
    fields = os.read(file, 2048).rpartition(b")")[2].split()
    os.close(file)
    return fields[_CHILD_FAULTS] == b"0" and not any(int(fields[place]) & mask for place in places)


def was_brief(elapsed_s: float, used: resource.struct_rusage) -> bool:
    """Interpreters remove their handlers as they exit, so `shows_signals` is trusted only for a short life.

    Waiting for a core does not count, if the process waited for nothing else. Its exit counts as one wait.
    """
    return elapsed_s < _BRIEF_S or (used.ru_nvcsw <= 1 and used.ru_utime + used.ru_stime < _BRIEF_S / 2)


class CallWatch:
    """The same question about the calls that run in this process."""

    def __init__(self, usual: SigtermHandler) -> None:
        self.replaced: list[Any] = []
        """The handler for SIGTERM that a call has replaced, and that the next call should have again."""
        self._child_faults = 0
        self._set_handler = has_handler()
        set_handler = signal.signal

        # Libraries put the old handler back before they return, so looking afterwards is not enough.
        @functools.wraps(set_handler)
        def noting(signalnum: int, handler: Any) -> Any:
            self._set_handler |= signalnum in _ENDING
            earlier = set_handler(signalnum, handler)
            if signalnum == signal.SIGTERM and not self.replaced and usual.is_in_task(sys._getframe()):
                self.replaced.append(earlier or usual)
            return earlier

        signal.signal = noting

    def may_hide_signal(self) -> bool:
        """Whether there was a child or a handler since this was last asked."""
        before, self._child_faults = (
            self._child_faults,
            resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt,
        )
        had_handler = self._set_handler
        if had_handler:
            self._set_handler = has_handler()
        return had_handler or self._child_faults != before or has_any_child()


def has_handler() -> bool:
    handlers = map(signal.getsignal, _ENDING)
    return any(callable(handler) and not isinstance(handler, SigtermHandler) for handler in handlers)
