"""Tell the workers on this host which files this process opens, so that no command is blamed for them.

Each path goes into a pipe in the worker's directory, just before the file is opened. See `worker.opens`.
"""

import io
import os
import select
import sys
import threading
from typing import Any

PIPE = b"/own-opens"
_NOT_A_READ = os.O_ACCMODE | os.O_PATH


class Announcer:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._pipes: dict[bytes, io.FileIO | None] = {}
        """By workspace. None until the worker has made it."""
        self._lock = threading.Lock()

    def add(self, workspace: bytes) -> None:
        if workspace in self._pipes:
            return
        with self._lock:
            if not self._pipes:
                sys.addaudithook(self._hook)
            live = {place: pipe for place, pipe in self._pipes.items() if os.path.isdir(place)}
            self._pipes = {workspace: None, **live}

    def _hook(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_read = not arguments[2] & _NOT_A_READ if event == "open" else event in ("os.listdir", "os.scandir")
        if not is_read or isinstance(arguments[0], int | None):
            return
        message, pipes = os.fsencode(arguments[0]) + b"\0", self._pipes
        for workspace, pipe in pipes.items() if len(message) <= select.PIPE_BUF else ():
            try:
                if pipe is None:
                    # With a reader of its own, a write never raises SIGPIPE.
                    descriptor = os.open(workspace + PIPE, os.O_RDWR | os.O_NONBLOCK)
                    pipe = pipes[workspace] = io.FileIO(descriptor, "w")
                pipe.write(message)
            except OSError:
                continue  # At worst, a command runs again when it need not.
