"""Tasks that were sent ahead wait on their worker only for so long. Then they are asked back."""

import math

from workyard.scheduler.state.entities import Shipment, Worker
from workyard.scheduler.state.state import State

LEAST_HORIZON_S = 0.05
MOST_HORIZON_S = 2.0


def horizon_s(worker: Worker) -> float:
    """How much work to keep ahead of each core: two round trips, within limits."""
    twice_s = 2 * worker.round_trip_s
    return (
        LEAST_HORIZON_S if twice_s < LEAST_HORIZON_S or twice_s == math.inf else min(twice_s, MOST_HORIZON_S)
    )


def leave_pending(state: State, shipment: Shipment) -> None:
    """Its tasks get room after those that were sent before them."""
    worker = shipment.worker
    shipment.recallable = True
    worker.pending.append(shipment)
    worker.count_queued(shipment, len(shipment.records))
    worker.advance(state.now)
    state.prefetching[worker] = None
    if not worker.has_recall_timer:
        worker.has_recall_timer = True
        state.timers.at(state.now + _patience_s(shipment), _watch, state, worker)


def _patience_s(shipment: Shipment) -> float:
    return 4 * (horizon_s(shipment.worker) + shipment.each_s)


def _watch(state: State, worker: Worker) -> None:
    oldest = next((shipment for shipment in worker.shipments.values() if shipment.recallable), None)
    if oldest is not None and (due := oldest.sent_at + _patience_s(oldest)) > state.now:
        state.timers.at(due, _watch, state, worker)
        return
    worker.has_recall_timer = False
    if oldest is not None:
        worker.window = 0
    ask_back(state, worker)


def ask_back(state: State, worker: Worker) -> None:
    """Ask for what the worker was sent ahead. Each task stays there until it is handed back."""
    state.prefetching.pop(worker, None)
    for shipment in worker.shipments.values():
        if shipment.recallable:
            shipment.recallable = False
            state.actions.recall.setdefault(worker.name, []).extend(shipment.records)
