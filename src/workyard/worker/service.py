"""A worker's life: start, serve whoever `attend` finds, and leave in good order."""

import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from workyard.model.errors import WorkerFailed
from workyard.system.collector import collector_paused
from workyard.system.process_limit import require_room, starting_process
from workyard.worker.forking.launch import start_fork_server
from workyard.worker.machine import disk, process_tree, workspace
from workyard.worker.options import WorkerOptions

if TYPE_CHECKING:
    from workyard.worker.lifecycle import WorkerProcess

Attend = Callable[["WorkerProcess"], Awaitable[None]]
_PROCESSES = 12
"""The fork server, one task with its slot, and threads for the disk and for looking up names."""


def serve(options: WorkerOptions, attend: Attend) -> int:
    """Run a worker in this process until it ends. Raises WorkyardError if it cannot go on."""
    process_tree.adopt_orphans()
    if not options.local:
        require_room(_PROCESSES)
    place = workspace.create(options.workdir)
    with starting_process():
        fork_server = start_fork_server(place)
    try:
        # These load while the fork server does.
        with collector_paused():
            import uvloop

            from workyard.worker.lifecycle import live

        uvloop.run(live(options, place, fork_server.link, attend))
    except WorkerFailed:
        if not options.local:
            raise
        return WorkerFailed.LOCAL_STATUS
    finally:
        fork_server.link.close()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, signal.SIG_IGN)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(fork_server.pid, 0)
        if process_tree.has_children():
            process_tree.end_descendants()
        disk.remove(place.root)
    return 0
