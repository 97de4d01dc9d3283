"""Live within a limit on processes (`ulimit -u`), which counts every thread of every program of the user."""

import contextlib
import resource
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from workyard.model.errors import TooManyProcesses


def too_many() -> TooManyProcesses:
    soft, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    steps = "end some of your other programs (`ps -Lu $USER` lists all that counts), or use a compute node"
    if soft == resource.RLIM_INFINITY:
        return TooManyProcesses("the system allows no more processes or threads", hint=steps)
    if soft != hard:
        steps = f"raise it with `ulimit -u {'unlimited' if hard == resource.RLIM_INFINITY else hard}`"
    return TooManyProcesses(f"too few processes and threads are allowed: `ulimit -u` is {soft}", hint=steps)


@contextlib.contextmanager
def starting_process() -> Iterator[None]:
    """Turns the system's bare refusal into TooManyProcesses."""
    try:
        yield
    except BlockingIOError:
        raise too_many() from None


def threads_to_spare(most: int) -> int:
    """How large a pool of threads may grow, and still leave the user's processes to tasks."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NPROC)
    return most if soft == resource.RLIM_INFINITY else min(most, max(2, soft // 16))


def start_thread(target: Callable[[], object], name: str | None = None) -> threading.Thread:
    """One that does not delay the exit. Raises TooManyProcesses."""
    thread = threading.Thread(target=target, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise too_many() from None
    return thread


def require_room(number: int) -> None:
    """Raise TooManyProcesses now, rather than half-way through a start, unless so many more are allowed."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NPROC)
    on_machine = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    if soft == resource.RLIM_INFINITY or on_machine + number <= soft:
        return
    # Only trying can tell: root is exempt, and /proc may hide some of the user's processes.
    tried, started = threading.Event(), []
    try:
        for _ in range(number):
            started.append(start_thread(tried.wait))
    finally:
        tried.set()
        for thread in started:
            thread.join()
