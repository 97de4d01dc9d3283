"""A worker's life: start, serve whoever `attend` finds, and leave in good order."""

import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from workyard.model.errors import WorkerFailed
from workyard.protocol.process_limit import require_room, starting_process
from workyard.worker import disk, family, workspace
from workyard.worker.launch import start_keeper
from workyard.worker.options import Options

if TYPE_CHECKING:
    from workyard.worker.life import Worker

Attend = Callable[["Worker"], Awaitable[None]]
_PROCESSES = 12
"""The keeper, one task with its slot, and threads for the disk and for looking up names."""


def serve(options: Options, attend: Attend | None = None) -> int:
    """Run a worker in this process until it ends. Raises WorkyardError if it cannot go on."""
    family.adopt_orphans()
    if not options.local:
        require_room(_PROCESSES)
    place = workspace.create(options.workdir)
    with starting_process():
        keeper = start_keeper(place)
    try:
        # These load while the keeper does.
        import uvloop

        from workyard.worker.life import live
        from workyard.worker.seek import seek

        uvloop.run(live(options, place, keeper.link, attend or seek))
    except WorkerFailed:
        if not options.local:
            raise
        return WorkerFailed.LOCAL_STATUS
    finally:
        keeper.link.close()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, signal.SIG_IGN)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(keeper.pid, 0)
        if family.has_children():
            family.end_descendants()
        disk.remove(place.root)
    return 0
