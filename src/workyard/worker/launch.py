"""Start the keeper. This comes first, so that it loads while the worker connects."""

import os
import socket
import sys
from typing import NamedTuple

from workyard.worker.workspace import MARK, Workspace

# `-c` puts the working directory on the path, where it would shadow the modules that tasks bring.
_PROGRAM = "import sys; sys.path[:] = filter(None, sys.path); import workyard.worker.keeper as k; k.main()"
_LINK = 3


class KeeperProcess(NamedTuple):
    pid: int
    link: socket.socket


def start_keeper(workspace: Workspace) -> KeeperProcess:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        number = _LINK if theirs.fileno() != _LINK else _LINK + 1
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-c", _PROGRAM, str(number)],
            {**os.environb, MARK: workspace.root},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), number),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            ],
        )
    return KeeperProcess(pid, ours)
