"""Stopping a category whose tasks cannot succeed. docs/reference/failures.md has the rules.

A run of failures proves little, since bad inputs come in bunches and services go down for a while. So a
costly run only pauses the category. The breaker then samples what is waiting: it picks probes from each kind
of task, spread evenly through its queue. Only a kind whose own probes have all failed is halted.

    open --(a costly run of failures)--> probing --(every kind's probes have failed)--> halted
      ^------(a success, an attempt that lasts, or the user)------'-----------------------'

For example, the first 200 of 2,000 inputs are corrupt. Eight failures pause the category. Of the first two
probes, at least one lies in the sound part of the queue, and its success opens the category again.
"""

import math

from workyard.model.result import Outcome, Result
from workyard.model.task import SESSION_SHIFT, Spec
from workyard.model.units import count
from workyard.scheduler import membership
from workyard.scheduler.health import evidence, quarantine
from workyard.scheduler.state.entities import (
    PROBES_TO_HALT,
    Category,
    FailureRun,
    Shipment,
    TaskQueue,
    TaskRecord,
    Worker,
)
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import WAITING
from workyard.scheduler.tasks import lifecycle, recall, shipments

LEAST_FAILURES = 8
HOPELESS_FAILURES = 70
"""With no success ever. If nine tasks in ten fail at random, so many in a row come once in 1,600 runs."""
LEAST_WORKERS = 3
LEAST_CORE_S = 3600
CORES_PER_GPU = 10
CHANCE = 1e-3
PROBES_AT_ONCE = 2
PROBING_CORE_S = 2 * 3600
"""What probes may waste on work that has never succeeded. Quick ones are many, and so find rare successes."""
OUTAGE_S = 30 * 60
"""How long work that has succeeded before is given to recover."""
MOST_BACK_OFF_S = 60.0
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
"""Steps of this size around a queue leave even gaps, however many are taken."""


def failed(state: State, record: TaskRecord, shipment: Shipment, result: Result) -> None:
    category, history = shipment.queue.category, record.ensure_history()
    if state.policy.on_failures == "continue" or shipment.standing.is_barred:
        return
    run = category.failure_run = category.failure_run or FailureRun(state.random.random())
    run.length += 1
    run.workers.add(shipment.worker.name)
    run.sessions.add(result.id >> SESSION_SHIFT)
    run.core_s += result.run_s * (shipment.allocation.cores + CORES_PER_GPU * shipment.allocation.gpus)
    run.durations.append(max(result.run_s, state.now - shipment.started_at))
    run.last = result
    if history.is_probe and category.state != "open":
        run.probes_failed[shipment.queue.stated.kind] += 1
        run.probing_core_s += result.run_s * max(1, shipment.allocation.cores)
        if category.counts.succeeded:
            run.next_probe_at = state.now + min((state.now - run.paused_at) / 4, MOST_BACK_OFF_S)
    history.is_probe = False
    if run.core_s >= LEAST_CORE_S:
        state.categories_to_review[category] = None


def succeeded(state: State, category: Category) -> None:
    if category.state != "open":
        _resume(state, category, "a task has succeeded")
    category.failure_run = None


def submitted(state: State, spec: Spec) -> None:
    """A halt says nothing about a program that was started after it, which may have been mended."""
    category = state.categories.get(spec.category)
    if category and category.state == "halted":
        assert category.failure_run
        if spec.id >> SESSION_SHIFT > max(category.failure_run.sessions):
            reopen(state, category)


def reopen(state: State, category: Category) -> bool:
    was_open = category.state == "open"
    category.failure_run = None
    state.set_breaker(category, "open")
    return not was_open


def review(state: State, category: Category) -> None:
    if (run := category.failure_run) is None:
        return
    if category.state == "open":
        if not _looks_doomed(state, category, run) or _has_survivor(state, category, run):
            return
        _pause(state, category, run)
    elif _has_survivor(state, category, run):
        _resume(state, category, "an attempt has far outlived the failures")
        return
    queued = [queue for queue in category.queues.values() if queue.waiting and not queue.stated.is_probe]
    untried = [queue for queue in queued if run.probes_failed[queue.stated.kind] < PROBES_TO_HALT]
    is_patient = category.state == "probing" and _is_patient(state, category, run)
    if untried or is_patient or category.retrying:
        _send_probes(state, category, run, untried or (queued if is_patient else []))
        _release_idle(state, category, run)
    elif not category.counts.on_workers and not _probes_out(state, category):
        _halt(state, category, run, queued)


def _looks_doomed(state: State, category: Category, run: FailureRun) -> bool:
    # Each false alarm shows that failures come in bunches here.
    if run.length < LEAST_FAILURES * 4**category.false_alarms or run.core_s < LEAST_CORE_S:
        return False
    if len(run.workers) < LEAST_WORKERS:
        shapes = dict.fromkeys(queue.shape for queue in category.queues.values())
        able = (w for w in state.pool.workers.values() if w.usable and any(map(w.allocation, shapes)))
        if any(worker.name not in run.workers for worker in able):
            return False
    if not category.successes:
        return True
    earlier = category.failures - category.convicted_failures - run.length
    chance = evidence.log_chance(run.length, category.successes, earlier)
    return chance < math.log(CHANCE / category.successes)


def _is_patient(state: State, category: Category, run: FailureRun) -> bool:
    """Whether it is too soon for any halt."""
    if max(run.probes_failed.values(), default=0) < PROBES_TO_HALT:
        return True
    if category.counts.succeeded:
        return state.now < run.paused_at + OUTAGE_S
    return run.length < HOPELESS_FAILURES or run.probing_core_s < PROBING_CORE_S


def _survival_s(run: FailureRun) -> float:
    """An attempt that has run for this long is unlike the failures, and will probably succeed."""
    import statistics

    return max(evidence.OUTLIVES * statistics.median(run.durations), evidence.LEAST_SURVIVAL_S)


def _has_survivor(state: State, category: Category, run: FailureRun) -> bool:
    """The oldest attempt is looked for again only when the last one found would have been old enough."""
    since = state.now - _survival_s(run)
    if run.oldest_at < since and not (run.oldest and run.oldest.with_room):
        running = (shipment for shipment in shipments.shipments_of(category) if shipment.with_room)
        run.oldest = min(running, key=lambda shipment: shipment.started_at, default=None)
        run.oldest_at = run.oldest.started_at if run.oldest else state.now
    return run.oldest_at < since


def _pause(state: State, category: Category, run: FailureRun) -> None:
    run.probes_failed.clear()
    run.paused_at, run.probing_core_s = state.now, 0.0
    state.set_breaker(category, "probing")
    for worker in category.standings:
        recall.ask_back(state, worker)
    _look_again(state, category, run, state.now)
    if category.counts.waiting:
        text = f"{_describe_run(category, run)} Only {PROBES_AT_ONCE} will run at a time until one succeeds."
        state.say("pauses", text)


def _look_again(state: State, category: Category, run: FailureRun, paused_at: float) -> None:
    """No event says that a back-off is over, or that an attempt has outlived the failures."""
    if category.state == "probing" and category.failure_run is run and run.paused_at == paused_at:
        state.categories_to_review[category] = None
        due = state.now + _survival_s(run) / 6
        state.timers.at(due, _look_again, state, category, run, paused_at)


def _resume(state: State, category: Category, reason: str) -> None:
    category.false_alarms += 1
    state.set_breaker(category, "open")
    if category.counts.waiting:
        state.say("pauses", f"{category.name} runs at full width again, as {reason}.")


def _probes_out(state: State, category: Category) -> int:
    """A probe that fits no worker waits like any such task, and holds up no other."""
    return sum(
        queue.on_workers + (queue.waiting if not state.pool.workers or state.pool.able(queue.shape) else 0)
        for queue in category.queues.values()
        if queue.stated.is_probe
    )


def _send_probes(state: State, category: Category, run: FailureRun, queues: list[TaskQueue]) -> None:
    """From these queues or, failing that, from the tasks that are owed a retry."""
    kinds = {queue.stated.kind for queue in queues}
    lacking = sum(max(0, PROBES_TO_HALT - run.probes_failed[kind]) for kind in kinds)
    at_once = min(lacking or PROBES_AT_ONCE, PROBES_AT_ONCE)
    while state.now >= run.next_probe_at and _probes_out(state, category) < at_once:
        owed = (
            record
            for record in category.retrying
            if record.state is WAITING and not record.ensure_history().is_probe
        )
        if (record := _sample(run, queues) or next(owed, None)) is None:
            return
        lifecycle.withdraw(state, record)
        record.ensure_history().is_probe = True
        lifecycle.enqueue(state, record)


def _sample(run: FailureRun, queues: list[TaskQueue]) -> TaskRecord | None:
    """The next task in the even spread over the kind that has been sampled least."""
    if not (queues := [queue for queue in queues if queue.waiting]):
        return None
    kind = min((queue.stated.kind for queue in queues), key=run.probes_sent.__getitem__)
    run.probes_sent[kind] += 1
    queues = [queue for queue in queues if queue.stated.kind == kind]
    place = (
        (run.first_place + run.probes_sent[kind] * _GOLDEN_RATIO) % 1 * sum(queue.waiting for queue in queues)
    )
    for queue in queues:
        if place < queue.waiting:
            break
        place -= queue.waiting
    return queue.at(place / queue.waiting)


def _describe_run(category: Category, run: FailureRun) -> str:
    assert run.last and run.last.detail
    return (
        f"{category.name}: {count(run.length, 'attempt')} in a row failed, on "
        f"{count(len(run.workers), 'worker')}, wasting {run.core_s / 3600:,.1f} core-hours "
        f"({run.last.detail.summary})."
    )


def _halt(state: State, category: Category, run: FailureRun, queues: list[TaskQueue]) -> None:
    assert run.last
    is_news, hint = category.state != "halted", state.hint(run.last.id)
    for standing in list(category.in_doubt.values()):
        quarantine.deliver_held(state, standing)
    state.set_breaker(category, "halted")
    category.halt_message = f"{_describe_run(category, run)} The category is halted.{hint}"
    waiting = [record for queue in queues for record in queue.records()]
    lifecycle.end_all(state, waiting, Outcome.HALTED, category.halt_message)
    if is_news:
        state.actions.notices.append(
            f"{_describe_run(category, run)} It is halted, with {count(len(waiting), 'task')} not started; "
            f"they can be resumed.{hint}"
        )
        if not _is_anything_else_due(state) and not category.counts.waiting:
            membership.dismiss_idle(state, None, f"{category.name} is halted")


def _is_anything_else_due(state: State) -> bool:
    """Whether an open category is at work, or has tasks that idle workers could take."""
    return any(
        category.state == "open" and (category.counts.waiting or category.counts.on_workers)
        for category in state.categories.values()
    )


def _release_idle(state: State, category: Category, run: FailureRun) -> None:
    """A factory replaces its workers if the category recovers. Others stay until there is little hope."""
    if run.probes_failed.total() < PROBES_AT_ONCE or state.now < run.release_at:
        return
    run.release_at = state.now + _survival_s(run) / 12
    # Until the rest of the wave has failed too, one of its attempts may still prove to last.
    queues = category.queues.values()
    if any(queue.on_workers and not queue.stated.is_probe for queue in queues) or _is_anything_else_due(
        state
    ):
        return
    usable = [worker for worker in category.standings if worker.usable and not worker.is_suspect]
    keep = set(sorted(usable, key=lambda worker: not worker.shipments)[:PROBES_AT_ONCE])
    keep.update(
        filter(None, (state.pool.able(queue.shape) for queue in queues if not _fits_any(queue, keep)))
    )
    if category.counts.succeeded or run.length < HOPELESS_FAILURES:
        keep.update(worker for worker in state.pool.workers.values() if not worker.offer.factory)
    if usable:
        membership.dismiss_idle(state, None, f"{category.name} keeps failing", keep)


def _fits_any(queue: TaskQueue, workers: set[Worker]) -> bool:
    return not queue.waiting or any(worker.allocation(queue.shape) for worker in workers)
