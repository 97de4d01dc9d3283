"""A manager lets go of a worker that has gone. `python -m benchmarks churn` is the long version."""

import asyncio
import gc

import uvloop

from benchmarks.rows.churn import visit
from workyard.manager.peers.link import WorkerLink
from workyard.manager.process import running
from workyard.model.settings import ManagerSettings
from workyard.scheduler.state.entities import Worker
from workyard.wire.listen import listen


def alive(kind):
    return sum(issubclass(type(each), kind) for each in gc.get_objects())


def test_workers_that_have_gone_are_freed_without_a_collection():
    async def churn():
        settings = ManagerSettings(private=True)
        async with running(settings, listen(settings)) as manager:
            links, workers = alive(WorkerLink), alive(Worker)
            for number in range(4):
                await visit(manager.info.port, number)
            while manager.workers.links:
                await asyncio.sleep(0.01)
            assert manager.monitor.snapshot().pool.joined == 160
            assert alive(WorkerLink) - links < 5
            assert alive(Worker) - workers < 100  # The pool's line is tidied only now and then.

    gc.disable()
    try:
        uvloop.run(churn())
    finally:
        gc.enable()
