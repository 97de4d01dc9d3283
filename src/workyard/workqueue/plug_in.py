"""Gives a manager or a worker Work Queue's protocol, of which their own packages know nothing.

Every such process loads this file, and few meet a Work Queue peer. So all else is imported on first use.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workyard.catalog.discovery import Found
    from workyard.manager.connections.accept import ManagerParts, Server
    from workyard.model.settings import ManagerSettings
    from workyard.worker.lifecycle import WorkerProcess


def stock_server(parts: "ManagerParts") -> "Server":
    from workyard.workqueue.manager.accept import StockAcceptor

    return StockAcceptor(parts).serve


async def attend(
    worker: "WorkerProcess",
    as_relay: "ManagerSettings | None" = None,
    listening: Callable[[int], object] = int,
) -> None:
    """Serve managers of either protocol until the worker ends. A relay tells `listening` its port."""
    from workyard.worker.connections.find_manager import ManagerFinder

    if as_relay:
        from workyard.relay.service import relay

        return await relay(worker, as_relay, stock_server, _visit, listening)
    finder = ManagerFinder(worker, _visit)
    if not worker.options.coprocess:
        return await finder.run()
    from workyard.workqueue.worker.coprocess import serving

    async with serving(worker):
        return await finder.run()


async def _visit(worker: "WorkerProcess", manager: "Found") -> None:
    from workyard.workqueue.worker.connect import visit

    await visit(worker, manager)
