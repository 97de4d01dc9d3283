"""Start the fork server. This comes first, so that it loads while the worker connects."""

import os
import socket
import sys
from collections.abc import Sequence
from typing import NamedTuple

from workyard.system.daemon import hold_only
from workyard.worker.machine.workspace import MARK, Workspace

_LINK = 3
_SERVER = "workyard.worker.forking.server"


class ForkServerProcess(NamedTuple):
    pid: int
    link: socket.socket


def command(module: str, descriptor: int, fallback: Sequence[str] = ()) -> list[str]:
    """Runs the module's `main` in a new interpreter, which searches `fallback` after its own path."""
    # `-c` puts the working directory on the path, where it would shadow the modules that tasks bring.
    path = f"dict.fromkeys(filter(None, sys.path + {list(fallback)!a}))"
    loading = f"gc.disable(); import {module} as m; gc.freeze(); gc.enable()"
    program = f"import gc, sys; sys.path[:] = {path}; {loading}; m.main()"
    return [sys.executable, "-c", program, str(descriptor)]


def start_fork_server(workspace: Workspace) -> ForkServerProcess:
    """A worker that has loaded the server ahead forks it. As yet it has no thread, and has read no key."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        start = _fork if _SERVER in sys.modules else _spawn
        return ForkServerProcess(start(workspace, theirs.fileno()), ours)


def _spawn(workspace: Workspace, link: int) -> int:
    number = _LINK if link != _LINK else _LINK + 1
    return os.posix_spawn(
        sys.executable,
        command(_SERVER, number),
        {**os.environb, MARK: workspace.root},
        file_actions=[
            (os.POSIX_SPAWN_DUP2, link, number),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        ],
    )


def _fork(workspace: Workspace, link: int) -> int:
    if pid := os.fork():
        return pid
    try:
        hold_only(link)
        os.environb[MARK] = workspace.root
        sys.argv[1:] = [str(link)]
        sys.modules[_SERVER].main()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)
