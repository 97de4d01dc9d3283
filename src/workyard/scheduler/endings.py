"""What workers report of their attempts. Successes are the hot path, and are counted a shipment at a time.

Anything else is followed up one task at a time, and the first of these that applies decides:

    handed back unstarted     queued again, at no charge
    evicted or lost           run again, up to a limit (`retries`)
    out of memory or disk     run again with more, if its size was a guess (`retries.enlarge`)
    any other failure         shown to the breaker and to quarantine; then retried, held or delivered
"""

import math
from collections.abc import Mapping
from functools import partial

from workyard.model.result import Outcome, Result, Usage
from workyard.scheduler.health import breaker, diagnosis, evidence, quarantine, stragglers
from workyard.scheduler.sizing.learning import LearnedSizes
from workyard.scheduler.state.entities import (
    FIRST_WINDOW,
    Category,
    Shipment,
    TaskRecord,
    Trust,
    Worker,
    WorkerHealth,
)
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import RUNNING, SENT_AHEAD, SETTLED, check_move
from workyard.scheduler.tasks import early_starts, halting, lifecycle, recall, retries, shipments, spans

MOST_WINDOW = 1 << 16
_NOT_THE_WORKERS_FAULT = (Outcome.INPUT_MISSING, Outcome.OUTPUT_STORE, Outcome.MEMORY, Outcome.DISK)


def ended(state: State, name: str, results: list[Result]) -> None:
    if not (state.tentative or state.rests_on):
        _follow_up(state, name, results)
        return
    _follow_up(state, name, early_starts.keep_resting(state, name, results))
    while state.rest_over:
        if result := state.tentative.get(task_id := state.rest_over.pop()):
            shipment = state.records[task_id].shipment
            assert shipment
            name = shipment.worker.name
            _follow_up(state, name, early_starts.keep_resting(state, name, [result]))


def _follow_up(state: State, name: str, results: list[Result]) -> None:
    worker, records, dependants = state.pool.workers.get(name), state.records, state.dependants
    deliver = (
        partial(state.temporaries.deliver, state.actions)
        if state.temporaries.known
        else state.actions.finished.append
    )
    shipment: Shipment | None = None
    number, run_s, last_id = 0, 0.0, 0
    for result in results:
        task_id = result.id
        record = records.get(task_id)
        if record is None or record.task.attempt != result.attempt:
            continue
        detail = result.detail
        if shipment is None or record.shipment is not shipment or (detail is not None and detail.outcome):
            if shipment is not None and number:
                _succeeded(state, shipment, number, run_s, last_id)
                number, run_s = 0, 0.0
            shipment = record.shipment
            if shipment is None or shipment.worker is not worker:
                shipment = None
                continue
            if detail is not None and detail.outcome:
                _failed(state, record, shipment, result)
                continue
            check_move(task_id, record.state, SETTLED)
            _time_round_trip(state, shipment, result)
        if detail is not None and detail.usage is not None:
            _measured(state, shipment, detail.usage, result.run_s)
        del records[task_id], shipment.records[task_id]
        record.state = SETTLED
        deliver(result)
        number += 1
        last_id = task_id
        run_s += result.run_s
        if record.history is not None:
            lifecycle.forget_history(record)
        if task_id in dependants:
            lifecycle.settle_dependants(state, result)
    if shipment is not None and number:
        _succeeded(state, shipment, number, run_s, last_id)


def _succeeded(state: State, shipment: Shipment, number: int, run_s: float, last_id: int) -> None:
    worker, standing = shipment.worker, shipment.standing
    category = standing.category
    counts = category.counts
    shipments.shrink(state, shipment, number, True)
    counts.succeeded += number
    counts.run_s += run_s
    counts.good_run_s += run_s
    counts.core_s += run_s * shipment.allocation.cores
    worker.succeeded += number
    worker.run_s += run_s
    worker.slow_tasks = 0
    category.successes += number
    if category.successes - number < stragglers.LEAST_SUCCESSES:
        stragglers.watch(state, category)
    standing.successes += number
    if shipment.number > worker.latest_success:
        worker.latest_success = shipment.number
    if shipment.number > category.latest_success:
        category.latest_success = shipment.number
    category.succeeded_at, queue = state.now, shipment.queue
    queue.successes += number
    if last_id > queue.highest_succeeded_id:
        queue.highest_succeeded_id = last_id
    if shipment.number > queue.latest_success:
        queue.latest_success = shipment.number
    _note_run_time(state, worker, category, number, run_s)
    if run_s >= number or category.typical_s:
        if category.learn_wall_time(run_s / number):
            state.update_shapes(category)
    else:
        category.shortest_s = 0.0
    if category.policy.sizing not in ("auto", "fixed"):
        sizes = category.sizes = category.sizes or LearnedSizes()
        if sizes.completed(number, category.policy, state.policy.steady_tasks):
            state.update_shapes(category)
    if (
        standing.streak is not None
        or standing.trust is not Trust.TRUSTED
        or worker.health is WorkerHealth.SUSPECT
    ):
        quarantine.succeeded(state, shipment, last_id)
    if category.failure_run is not None:
        breaker.succeeded(state, category)


def _note_run_time(state: State, worker: Worker, category: Category, number: int, run_s: float) -> None:
    recent_s = category.recent_s
    category.recent_s = run_s / number if recent_s == math.inf else (8 * recent_s + run_s) / (8 + number)
    if worker.window < MOST_WINDOW:
        worker.window += 3 * number
        if worker.warm_at > state.now:
            worker.warm_at = state.now
    state.to_top_up[worker] = None


def _measured(state: State, shipment: Shipment, usage: Usage, run_s: float) -> None:
    category = shipment.queue.category
    category.counts.cpu_s += usage.cpu_s
    category.counts.measured_core_s += run_s * shipment.allocation.cores
    sizes = category.sizes = category.sizes or LearnedSizes()
    if sizes.observe(usage, run_s, category.policy.sizing):
        state.update_shapes(category)


def _failed(state: State, record: TaskRecord, shipment: Shipment, result: Result) -> None:
    if shipment.queue.stated.nodes > 1:
        if (checked := spans.checked(state, shipment, result)) is None:
            return
        result = checked
    outcome, category, family = result.outcome, record.category, state.families.get(result.id)
    shipments.take_off(state, record, shipment, ran=outcome is not Outcome.RETURNED)
    if outcome is Outcome.RETURNED:
        category.counts.dispatched -= 1
        record.task.unstarted += 1
        if record.task.id in state.rests_on:
            state.actions.retried.append(result)  # Or a later manager would give up its parent's attempt.
        if record.history is not None:
            record.history.near = record.history.shunned_host = ""
        lifecycle.enqueue(state, record)
        return
    result = retries.account(shipment, result)
    if outcome is Outcome.EVICTED:
        retries.after_eviction(state, record, shipment, result)
        return
    if outcome is Outcome.LOST:
        if shipment.worker.offer.largest:
            state.presume_running(
                record.queue.stated.pooled, "", state.now
            )  # On a worker that the relay has lost.
        retries.after_loss(state, record, result)
        return
    record.ensure_history().starts += 1
    if outcome in (Outcome.MEMORY, Outcome.DISK):
        category.counts.exhausted_attempts += 1
        category.counts.exhausted_run_s += result.run_s
        if result.detail and result.detail.usage:
            _measured(state, shipment, result.detail.usage, result.run_s)
        if retries.enlarge(state, record, shipment, result):
            return
    if family and family.has_failure and outcome is Outcome.EXCEPTION:
        _pass_on_failure(state, record, shipment, result)
    else:
        _judge(state, record, shipment, result)


def _pass_on_failure(state: State, record: TaskRecord, shipment: Shipment, result: Result) -> None:
    """It raised after a child had failed, which says nothing about its category or its worker."""
    if not retries.after_failure(state, record, shipment, result):
        lifecycle.settle(state, record, result)


def _judge(state: State, record: TaskRecord, shipment: Shipment, result: Result) -> None:
    """The failure is the task's or the worker's."""
    outcome, category = result.outcome, record.category
    shipment.worker.failed += 1
    _note_run_time(state, shipment.worker, category, 1, result.run_s)
    diagnosis.note(state, category, result)
    if record.spec.exit_is_result and (
        outcome is Outcome.EXIT or (outcome is Outcome.EXCEPTION and result.value)
    ):
        breaker.succeeded(state, category)
    else:
        breaker.failed(state, record, shipment, result)
    # A halt must not wait for the later tasks that would show whose fault it was.
    blameable = (
        outcome not in _NOT_THE_WORKERS_FAULT
        and not category.policy.halt
        and (
            evidence.is_pool_forming(state, category)
            or quarantine.could_run_elsewhere(state, shipment.queue, shipment.worker)
        )
    )
    if blameable:
        quarantine.failed(state, shipment, result)
    else:
        category.failures += 1
    if retries.after_failure(state, record, shipment, result):
        return
    if blameable:
        quarantine.hold_or_deliver(state, record, shipment.standing, result)
    else:
        lifecycle.settle(state, record, result)


def answered(state: State, name: str) -> None:
    state.pool_resources.worker_heard(name, state.now)
    if (worker := state.pool.workers.get(name)) and (span := worker.span) and span.failure:
        span.unanswered.discard(worker)
        assert span.record.shipment
        _failed(state, span.record, span.record.shipment, span.failure)


def returning(state: State, name: str, task_id: int, attempt: int, outcome: Outcome) -> None:
    record = state.attempt(name, task_id, attempt)
    if record and record.shipment and not record.shipment.returning:
        halting.note_returning(state, record, outcome)
        shipments.split_off(state, record, record.shipment, returning=True)


def unconfirmed(state: State, name: str, results: list[Result]) -> None:
    """Their room is free, so that the wait for the results costs no rate."""
    for result in results:
        record = state.attempt(name, result.id, result.attempt)
        if record and (shipment := record.shipment) and not shipment.returning:
            halting.note_returning(state, record, result.outcome)
            _time_round_trip(state, shipment, result)
            _note_run_time(state, shipment.worker, record.category, 1, result.run_s)
            shipments.split_off(state, record, shipment, returning=True)


def _time_round_trip(state: State, shipment: Shipment, result: Result) -> None:
    worker = shipment.worker
    if shipment.sent_at >= worker.warm_at:
        trip_s = state.now - shipment.sent_at - result.run_s
        if trip_s < worker.round_trip_s:
            worker.round_trip_s = trip_s if trip_s > 0 else 0.0


def running(state: State, name: str, elapsed_s: Mapping[int, float]) -> None:
    if (worker := state.pool.workers.get(name)) is None:
        return
    for task_id, run_s in elapsed_s.items():
        record = state.records.get(task_id)
        if (
            record is None
            or (shipment := record.shipment) is None
            or shipment.worker is not worker
            or shipment.returning
            or shipment.lent_at is not None
        ):
            continue
        if record.state is SENT_AHEAD:
            record.move(RUNNING)
        if run_s <= 4 * shipment.each_s:
            continue  # It is still short, so the tasks behind it can stay.
        if shipment.each_s or shipment.with_room < len(shipment.records) or shipment.recallable:
            shipment = shipments.split_off(state, record, shipment, returning=False)
        if len(shipment.records) == 1:
            shipment.started_at = state.now - run_s
    if worker.pending and not worker.short_cores:
        worker.window = FIRST_WINDOW
        recall.ask_back(state, worker)
