"""Find, signal and end a process's descendants.

A process that calls `adopt_orphans` stays the ancestor of everything that it starts, through any
double fork or setsid, so walking down from it misses nothing.
"""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Container, Iterable
from typing import NamedTuple

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
_PATIENCE_S = 3.0
"""A process stuck in the kernel, say on a dead file server, cannot be waited for."""

libc = ctypes.CDLL(None)
_TICK_S = 1 / os.sysconf("SC_CLK_TCK")


class Process(NamedTuple):
    pid: int
    zombie: bool
    cpu_s: float
    """Its own, and that of the children that it has waited for."""


Census = dict[int, list[Process]]
"""Every process, by its parent's id."""


def adopt_orphans() -> None:
    libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def read_proc(pid: int | str, name: str) -> bytes:
    """A file about a process; empty if it has gone or is another user's."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def size_in(report: bytes, label: bytes) -> float:
    """The MB on a line such as "VmHWM: 2048 kB", or zero."""
    words = report.partition(b"\n" + label + b":")[2].split(None, 1)
    return int(words[0]) / 1024 if words else 0.0


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def census() -> Census:
    children: Census = {}
    for pid in pids():
        if fields := read_proc(pid, "stat").rpartition(b")")[2].split():
            cpu_s = sum(map(int, fields[11:15])) * _TICK_S
            # A process whose first thread has ended shows as a zombie while the others run on.
            zombie = fields[0] == b"Z" and fields[17] == b"1"
            process = Process(pid, zombie, cpu_s)
            children.setdefault(int(fields[1]), []).append(process)
    return children


def descendants(root: int, children: Census, spare: Container[int] = ()) -> list[Process]:
    """Parents first, leaving out those in `spare` and all below them."""
    found = [child for child in children.get(root, ()) if child.pid not in spare]
    for process in found:
        found.extend(children.get(process.pid, ()))
    return found


def send(targets: Iterable[int], number: signal.Signals) -> None:
    for pid in targets:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def family(root: int) -> list[int]:
    """The process and most of its descendants, without the wait for a census."""
    found = [root]
    for pid in found:
        found.extend(_first_children(pid))
    return found


def _first_children(pid: int) -> list[int]:
    """Those of its first thread."""
    return list(map(int, read_proc(pid, f"task/{pid}/children").split()))


def stop_at_once(roots: Iterable[int]) -> list[int]:
    """Stop these and most of their descendants, without the wait for a census, which finds the rest."""
    found = list(roots)
    for pid in found:
        send([pid], signal.SIGSTOP)
        found.extend(_first_children(pid))
    return found


def end_descendants(spare: Container[int] = ()) -> None:
    """Kill and reap all of them, going round again for any that were forked meanwhile."""
    deadline = time.monotonic() + _PATIENCE_S
    while has_any_child() and time.monotonic() < deadline:
        if not (found := descendants(os.getpid(), census(), spare)):
            return
        _end_steps(found)
        send((process.pid for process in found if not process.zombie), signal.SIGKILL)
        time.sleep(0.001)
        for process in found:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)


def _end_steps(found: list[Process]) -> None:
    """What `srun` has started is Slurm's, and would outlive it. On SIGTERM, it has Slurm kill that."""
    if sruns := {process.pid for process in found if read_proc(process.pid, "comm") == b"srun\n"}:
        send((process.pid for process in found if process.pid not in sruns), signal.SIGKILL)
        send(sruns, signal.SIGTERM)
        send(sruns, signal.SIGCONT)
        deadline = time.monotonic() + _PATIENCE_S / 2
        while any(read_proc(pid, "cmdline") for pid in sruns) and time.monotonic() < deadline:
            time.sleep(0.005)


def has_any_child() -> bool:
    """Even one that has ended. A census takes far longer, above all on a login node."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def has_children() -> bool:
    """Reap those that have ended, and say whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def watch_children() -> tuple[int, int]:
    """The ends of a pipe that becomes readable whenever a child ends."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader, writer
