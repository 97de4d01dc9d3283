"""Whether the imports have left a process in a state that a fork can copy."""

import contextlib
import os
import stat
import time
import warnings

from workyard.worker.machine import process_tree

_MEMORY_DEVICES = 1
"""The major number of /dev/null, /dev/zero and /dev/urandom."""
_JEMALLOC_THREAD = b"jemalloc_bg_thd\n"
"""It only gives freed memory back, and jemalloc does without it in a child."""
_THREAD_CHECKS, _THREAD_CHECK_S = 20, 0.005
"""A thread is still listed for a moment after it has been joined."""


def connections() -> set[tuple[int, int]]:
    """The devices, sockets and pipes that this process has open."""
    found = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            status = os.fstat(int(name))
            stateless = stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) == _MEMORY_DEVICES
            if not (stateless or stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
                found.add((int(name), status.st_ino))
    return found


def has_threads() -> bool:
    """Whether a child would lack a thread that a library counts on.

    A library that is ready for forks, as OpenBLAS is, stops its threads before one and starts them again
    when it next needs them. So this forks once, and sees which threads are left.
    """
    if not (child := fork()):
        os._exit(0)
    os.waitpid(child, 0)
    for _ in range(_THREAD_CHECKS):
        others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
        if all(
            process_tree.read_proc("self", f"task/{thread}/comm") == _JEMALLOC_THREAD for thread in others
        ):
            return False
        time.sleep(_THREAD_CHECK_S)
    return True


def fork() -> int:
    """Without Python's warning about threads, which `has_threads` answers."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()
