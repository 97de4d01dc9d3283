"""Copy a watched output back while it grows."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from workyard.blobs import publish
from workyard.manager.peers.links import Links
from workyard.model.task import Output
from workyard.system import threads

_INTERVAL_S = 2.0


async def copy_back(links: Links, task_id: int, output: Output, is_running: Callable[[], bool]) -> None:
    offset, data = 0, None
    descriptor: int | None = None
    try:
        while True:
            if not data:
                await asyncio.sleep(_INTERVAL_S)
            data = await links.tail(task_id, b"./" + output.name, offset)
            if not is_running():
                return
            if data:
                # It stays open, so that a late write cannot land in the finished file that replaces it.
                if descriptor is None:
                    descriptor = await threads.shared.run(_create, output.path)
                offset += await threads.shared.run(os.write, descriptor, data)
    except OSError:
        pass  # The finished output meets any lasting error, and its task reports it.
    finally:
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def _create(path: bytes) -> int:
    if publish.resolve(path).is_special:
        raise OSError(0, "a pipe or device gets only the finished output", path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
