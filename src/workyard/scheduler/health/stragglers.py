"""Fast abort: run again an attempt that takes many times its category's mean. It is off by default."""

from workyard.model.result import Outcome, failure
from workyard.model.units import show_duration
from workyard.scheduler import membership
from workyard.scheduler.state.entities import Category, Shipment, TaskRecord
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import RUNNING
from workyard.scheduler.tasks import lifecycle, retries, shipments

LEAST_SUCCESSES = 10
LEAST_RUN_S = 1.0
"""Below this, a delay in the network looks the same as a slow task."""
BLOCK_S = 900


def watch(state: State, category: Category) -> None:
    """Look over the category's attempts now and then, from when it has a mean until it has none out."""
    if category.successes >= LEAST_SUCCESSES and _multiple(state, category):
        category.has_straggler_timer = True
        state.timers.at(state.now + max(category.mean_s() or 0, LEAST_RUN_S) / 4, _sweep, state, category)


def _multiple(state: State, category: Category) -> float:
    own = category.policy.fast_abort
    return state.policy.fast_abort if own is None else own


def _sweep(state: State, category: Category) -> None:
    multiple, mean_s = _multiple(state, category), category.mean_s() or 0
    category.has_straggler_timer = False
    if not multiple or not category.counts.on_workers:
        return
    for shipment in list(shipments.shipments_of(category)):
        for record in [record for record in shipment.records.values() if record.state is RUNNING]:
            limit_s = max(LEAST_RUN_S, (multiple + (record.history.aborts if record.history else 0)) * mean_s)
            is_slow = record.shipment is shipment and state.now - shipment.started_at > limit_s
            # With checkpoints, the mean is only that of the tasks' last parts.
            if is_slow and record.spec.retry_on_loss and not record.spec.checkpoint:
                _abort(state, record, shipment, mean_s)
    watch(state, category)


def _abort(state: State, record: TaskRecord, shipment: Shipment, mean_s: float) -> None:
    worker, history, run_s = shipment.worker, record.ensure_history(), state.now - shipment.started_at
    lifecycle.withdraw(state, record)
    history.aborts += 1
    message = f"aborted after {show_duration(run_s)}, as its category's mean is {show_duration(mean_s)}"
    result = failure(record.task.id, record.task.attempt, Outcome.EVICTED, message, run_s)
    result = retries.account(shipment, result)
    history.starts += 1
    retries.again(state, record, result, shun=worker.offer.host)
    # A task that was slow elsewhere too says nothing about this worker.
    worker.slow_tasks += history.aborts == 1
    if worker.slow_tasks >= 2 and not worker.offer.local and len(state.pool.hosts) > 1:
        membership.block(state, worker.offer.host, BLOCK_S)
        membership.dismiss(state, worker, "fast_aborted", "it was too slow for two tasks in a row")
        state.say("slow workers", f"{worker.name} was too slow twice, so its host is blocked for 15 min")
