"""Children that could never start, because what they need is held by tasks that wait for children.

For example, a parent holds a worker's one GPU, and waits for a child that needs a GPU too. Nothing runs that
could free one, so the child starts there all the same, and shares it. Only a child that is deeper than every
task waiting on that worker may do so. The deepest child in the run always is, so the run cannot deadlock.
"""

from collections.abc import Iterator

from workyard.model.resources import Allocation
from workyard.scheduler.health import quarantine
from workyard.scheduler.state.entities import TaskQueue, Worker
from workyard.scheduler.state.state import State

_MOST_SHAPES = 64


def stalled_children(state: State) -> Iterator[TaskQueue]:
    """The first queue of each shape of children whose every worker runs nothing."""
    state.stalled = {w: None for w in state.stalled if w.lending and not w.shipments and w.connected}
    if state.stalled:
        workers = state.pool.workers.values()
        queues = [entry[2] for entry in state.backlog.order if entry[2].stated.depth]
        for queue in queues[:_MOST_SHAPES]:
            if not any(worker.shipments and worker.allocation(queue.shape) for worker in workers):
                yield queue


def place_for(state: State, queue: TaskQueue) -> tuple[Worker, Allocation] | None:
    able = [
        (worker, allocation)
        for worker in state.pool.workers.values()
        if worker.usable and not worker.shipments and not worker.span and not worker.is_full_of_parents
        if (allocation := worker.allocation(queue.shape)) and worker.has_time(queue.shape, state.now)
        if queue.stated.depth > max(worker.lending_by_depth, default=0)
        if quarantine.trusted_with(state, worker, queue)
    ]
    return max(able, key=lambda pair: pair[0].free.units["memory"], default=None)


def why_hopeless(state: State, queue: TaskQueue) -> str:
    able = [worker for worker in state.pool.workers.values() if worker.allocation(queue.shape)]
    if not (able and all(worker.is_full_of_parents for worker in able)):
        return ""
    return (
        f"it is nested {queue.stated.depth:,} deep, and no worker has the memory for more waiting parents"
        "\n  next: check that the recursion has a base case, or start workers with more memory"
    )
