"""The files of spent temporary results, kept to be written over.

Overwriting pages that are already in memory is quicker than making a file. A tree reduction of 32 arrays
of 32 MB took 0.58 s of CPU with this, and 1.02 s without.
"""

import contextlib
import fcntl
import os
import signal

FROM_BYTES = 1 << 19


def directory_in(workspace: bytes) -> bytes:
    return workspace + b"/spares"


def offer(directory: bytes, path: bytes, size: int, room: int) -> bool:
    """Move a file among the spares, if they then take no more than `room`."""
    try:
        os.makedirs(directory, exist_ok=True)
        if (
            size < FROM_BYTES
            or size + sum(int(name.partition(b"-")[0]) for name in os.listdir(directory)) > room
        ):
            return False
        os.rename(path, b"%s/%d-%s" % (directory, size, os.urandom(6).hex().encode()))
    except OSError:
        return False
    return True


def claim(directory: bytes, path: bytes, size: int) -> None:
    """Move a spare of about that size to `path`, if there is one that nobody could see change."""
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(directory) if size >= FROM_BYTES else ():
            if size / 2 <= int(name.partition(b"-")[0]) <= size * 2:
                with contextlib.suppress(FileNotFoundError):  # Another slot was quicker.
                    os.rename(directory + b"/" + name, path)
                    if _is_unused(path):
                        return
                    os.unlink(path)


def _is_unused(path: bytes) -> bool:
    """The kernel grants a write lease only if no other process has the file open or mapped."""
    try:
        with open(path, "r+b", buffering=0) as file:
            # If another process opens it just now, the default signal would kill this one.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            return os.fstat(file.fileno()).st_nlink == 1
    except OSError:
        return False
