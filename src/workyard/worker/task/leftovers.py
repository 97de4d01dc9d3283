"""Deal with what still runs when a command's shell has exited.

In `tool | tee >(gzip > copy.gz) > out`, the shell does not wait for `gzip`. But `gzip` reads a pipe that has
no writer left, so it is on its way to an end, and it is waited for however long it takes. So are its
children, and whatever reads from them. In `tail -f log | grep x &` the pipe's writer lives on, so neither is.
"""

import contextlib
import os
import signal
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

from workyard.worker.machine import process_tree

GRACE_S = 10.0
_FIRST_LOOK_S, _LONGEST_LOOK_S = 0.01, 1.0
_Pipe = tuple[int, int]


class Leftover(NamedTuple):
    name: str
    reads: set[_Pipe]
    writes: set[_Pipe]
    files: list[bytes]
    """Those that it has open for writing."""


def settle(idle: Callable[[float], object], say: Callable[[str], None]) -> list[Leftover]:
    """Return once this process has no descendants, with those that had to be killed.

    `idle` waits for at most so many seconds, or until a child ends. `say` is told about a long wait.
    """
    began, step_s = time.monotonic(), _FIRST_LOOK_S
    readers: set[int] = set()
    killed: list[Leftover] = []
    look_at, overdue = began, False
    while process_tree.has_children():
        if (now := time.monotonic()) >= look_at:
            found = _look(readers)
            if now >= began + GRACE_S:
                killed += _kill(found.keys() - readers, found)
                if not overdue and (names := sorted({found[pid].name for pid in readers})):
                    say(f"waiting for {', '.join(names)}, still reading from one of the command's pipes")
                overdue = True
                if not readers:
                    process_tree.end_descendants()
                    break
            look_at = now + step_s if overdue else min(now + step_s, began + GRACE_S)
            step_s = min(2 * step_s, _LONGEST_LOOK_S)
        idle(max(0.0, look_at - time.monotonic()))
    return killed


def _look(readers: set[int]) -> dict[int, Leftover]:
    """Every descendant. Those that are to be waited for are added to `readers`."""
    children = process_tree.census()
    found = {
        one.pid: _describe(one.pid)
        for one in process_tree.descendants(os.getpid(), children)
        if not one.zombie
    }
    readers.intersection_update(found)
    while True:
        others = found.keys() - readers
        fed = {pipe for pid in others for pipe in found[pid].writes}
        more = {pid for pid in others if found[pid].reads - fed}
        more |= {child.pid for pid in readers for child in children.get(pid, ())} & others
        if not more:
            return found
        readers |= more


def _describe(pid: int) -> Leftover:
    name = process_tree.read_proc(pid, "comm").decode(errors="replace").strip()
    leftover, directory = Leftover(name, set(), set(), []), b"/proc/%d/fd/" % pid
    with contextlib.suppress(OSError):
        for number in os.listdir(directory):
            with contextlib.suppress(OSError):
                _add_descriptor(leftover, directory + number, is_stdin=number == b"0")
    return leftover


def _add_descriptor(leftover: Leftover, link: bytes, is_stdin: bool) -> None:
    path, file, writable = os.readlink(link), os.stat(link), os.lstat(link).st_mode & stat.S_IWUSR
    if stat.S_ISREG(file.st_mode) and writable and file.st_nlink:
        leftover.files.append(path)
    elif stat.S_ISFIFO(file.st_mode):
        if writable:
            leftover.writes.add((file.st_dev, file.st_ino))
        elif is_stdin or path.startswith(b"/"):
            # Any other pipe without a name is a program's own affair, and may be kept for ever.
            leftover.reads.add((file.st_dev, file.st_ino))


def _kill(pids: set[int], found: dict[int, Leftover]) -> list[Leftover]:
    # All are stopped first, so that none acts on the death of another.
    process_tree.send(pids, signal.SIGSTOP)
    process_tree.send(pids, signal.SIGKILL)
    return [found[pid] for pid in sorted(pids) if found[pid].name]
