"""Read the process's umask. `os.umask` reads it only by setting it, which other threads would see."""

import os
from pathlib import Path

_last: int | None = None


def current_umask() -> int | None:
    """None without /proc."""
    global _last
    if _last is not None:
        # Setting it to what it already is changes nothing.
        if (found := os.umask(_last)) != _last:
            os.umask(_last := found)
        return found
    try:
        _last = int(Path("/proc/self/status").read_bytes().partition(b"\nUmask:")[2][:5], 8)
    except (OSError, ValueError):
        return None
    return _last
