"""What a process that serves for a long time does for itself."""

import contextlib
import os
import resource
from collections.abc import Callable
from pathlib import Path


def raise_file_limit() -> int:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most


def write_to(log: Path) -> None:
    """Let go of the standard streams, for which a terminal, a pipe's reader or a logout would wait."""
    with open(os.devnull) as nothing, log.open("a") as file:
        for stream, replacement in enumerate((nothing, file, file)):
            os.dup2(replacement.fileno(), stream)


def detach(failure_status: int) -> Callable[[Path], None]:
    """Go on as a child in a new session, which keeps the terminal for its errors until it is ready.

    The returned function sends all later output to a file, and lets the parent exit with success.
    """
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        os._exit(0 if os.read(reader, 1) else failure_status)
    os.close(reader)
    os.setsid()

    def release(log: Path) -> None:
        write_to(log)
        os.write(writer, b".")
        os.close(writer)

    return release


def hold_only(kept: int) -> None:
    """For a forked child: keep this descriptor and standard error, and no other of its parent's."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1):
        os.dup2(nothing, standard)
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2 and int(name) != kept:
            with contextlib.suppress(OSError):
                os.close(int(name))
