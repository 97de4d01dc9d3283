"""An attempt on several nodes. It is shipped to the first, and holds the others until it is over.

When a node dies, `mpirun` may fail before the manager knows of the death. So such an attempt's failure
counts only once each other node has answered since. If one is lost instead, so is the attempt.
"""

from workyard.model.resources import Allocation
from workyard.model.result import Outcome, Result, failure
from workyard.model.task import Host
from workyard.scheduler.state.entities import Shipment, Span, TaskRecord, Worker
from workyard.scheduler.state.state import State


def hold(state: State, shipment: Shipment, record: TaskRecord, workers: list[Worker]) -> None:
    others = {worker: Allocation.of(worker.offer.resources.amounts) for worker in workers[1:]}
    hosts = tuple(
        Host(w.offer.node_name or w.offer.host, max(1, int(w.offer.resources.cores))) for w in workers
    )
    span = shipment.span = Span(record, others, hosts)
    for worker in workers:
        worker.span = span
        state.update_standby(worker)
    for worker, allocation in others.items():
        worker.free.take(allocation, 1)


def release(state: State, shipment: Shipment, span: Span) -> None:
    for worker, allocation in span.others.items():
        worker.free.take(allocation, -1)
    for worker in (shipment.worker, *span.others):
        worker.span = None
        state.update_standby(worker)
        state.pool.wake(worker)
    state.pool.groups_changed = True


def checked(state: State, shipment: Shipment, result: Result) -> Result | None:
    """What to make of the attempt's failure. None until the other nodes have answered."""
    span = shipment.span
    if result.outcome in (Outcome.RETURNED, Outcome.EVICTED, Outcome.LOST):
        return result
    if span is None or span.lost:
        message = f"its worker on {span.lost} left" if span else "it ended while its manager was away"
        return failure(result.id, result.attempt, Outcome.LOST, message, result.run_s)
    if span.failure is None:
        span.failure, span.unanswered = result, set(span.others)
        state.actions.standby.update((worker.name, True) for worker in span.others)
    return None if span.unanswered else result
