"""See what another node has just written."""

import contextlib
import os
import stat


def revalidate(path: bytes) -> None:
    """An NFS client remembers a file's size, or that a name was missing, until it or its directory is opened.

    The missing name may be that of any directory on the way, so they are opened from the top down.
    """
    parts = os.path.abspath(path).split(b"/")
    for end in range(1, len(parts) + 1):
        step = b"/".join(parts[:end]) or b"/"
        with contextlib.suppress(OSError):
            if stat.S_IFMT(os.stat(step).st_mode) in (stat.S_IFDIR, stat.S_IFREG):
                os.close(os.open(step, os.O_RDONLY | os.O_NONBLOCK))
