"""Start the fork server. This comes first, so that it loads while the worker connects."""

import os
import socket
import sys
from collections.abc import Sequence
from typing import NamedTuple

from workyard.worker.machine.workspace import MARK, Workspace

_LINK = 3


class ForkServerProcess(NamedTuple):
    pid: int
    link: socket.socket


def command(module: str, descriptor: int, fallback: Sequence[str] = ()) -> list[str]:
    """Runs the module's `main` in a new interpreter, which searches `fallback` after its own path."""
    # `-c` puts the working directory on the path, where it would shadow the modules that tasks bring.
    path = f"dict.fromkeys(filter(None, sys.path + {list(fallback)!a}))"
    program = f"import sys; sys.path[:] = {path}; import {module} as m; m.main()"
    return [sys.executable, "-c", program, str(descriptor)]


def start_fork_server(workspace: Workspace) -> ForkServerProcess:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        number = _LINK if theirs.fileno() != _LINK else _LINK + 1
        pid = os.posix_spawn(
            sys.executable,
            command("workyard.worker.forking.server", number),
            {**os.environb, MARK: workspace.root},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), number),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            ],
        )
    return ForkServerProcess(pid, ours)
