"""A clock that runs on while the machine is suspended or hibernates, as the monotonic one does not."""

import ctypes
import os
import time

from workyard.worker.machine.process_tree import libc

_FURTHEST_S = 1e6


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def from_monotonic(moment: float) -> float:
    return moment + now() - time.monotonic()


class Alarm:
    """A descriptor that is readable once its time has come. Python has `os.timerfd_create` only from 3.13."""

    def __init__(self) -> None:
        self.descriptor: int = libc.timerfd_create(time.CLOCK_BOOTTIME, os.O_CLOEXEC)

    def ring_in(self, seconds: float) -> None:
        whole, nanoseconds = divmod(int(min(seconds, _FURTHEST_S) * 1e9) + 1, 10**9)
        libc.timerfd_settime(self.descriptor, 0, (ctypes.c_long * 4)(0, 0, whole, nanoseconds), None)
