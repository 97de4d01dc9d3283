"""Telling a bad worker from bad tasks, by comparison with others. docs/reference/failures.md has the rules.

A worker's failures in a category form a streak. While the streak may be the worker's fault, and there is a
peer to compare it with, the failures are held back from the user. The worker's standing in that category
moves as the streak grows:

    TRUSTED --(a long streak)--> DOUBTED <--(whether it has a peer)--> PROBING
    DOUBTED or PROBING --(a success, which delivers the held failures)--> TRUSTED
    any --(`evidence.convicts`, which runs the held tasks elsewhere)--> BARRED --(time)--> DOUBTED

For example, a node without libcuda fails five tasks, and is doubted. It then gets only probes, drawn at
random from the queue. Twelve fail while other workers succeed, so it is barred, and all 17 tasks run again.
"""

import math

from msgspec.structs import replace

from workyard.model.failure_kinds import likeness
from workyard.model.result import Result
from workyard.model.units import count, show_duration
from workyard.scheduler import membership
from workyard.scheduler.health import evidence
from workyard.scheduler.state.entities import (
    Category,
    Shipment,
    Standing,
    Streak,
    TaskQueue,
    TaskRecord,
    Trust,
    Worker,
    WorkerHealth,
)
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import HELD, SENT_AHEAD
from workyard.scheduler.tasks import lifecycle, recall, retries

HOLD_S = 60.0
FIRST_BACK_OFF_S = 0.001
MOST_BACK_OFF_S = 300.0
QUARANTINE_S = 600.0
"""This doubles with each conviction."""


def could_run_elsewhere(state: State, queue: TaskQueue, worker: Worker) -> bool:
    """If not, a failure of such a task says nothing about the worker, and could not be made good."""
    shape = state.backlog.shape(replace(queue.shape.requirement, avoid=frozenset(), near=""))
    return any(
        other is not worker and other.usable and other.allocation(shape)
        for other in state.pool.workers.values()
    )


def failed(state: State, shipment: Shipment, result: Result) -> None:
    standing, worker = shipment.standing, shipment.worker
    category = standing.category
    if standing.is_barred:
        return
    streak = standing.streak
    if streak is None:
        so_far = (category.successes, category.failures, category.discounted)
        streak = standing.streak = Streak(shipment.number, result.id, state.now, *so_far)
        if not category.honest_failures:
            streak.started_before = _short_tasks_started(standing)
        category.streaks += 1
    category.failures += 1
    # Send it to the back of the line, so that a trickle of tasks also meets other workers.
    worker.passed = True
    state.pool.wake(worker)
    if shipment.number < streak.first_shipment:
        return
    assert result.detail
    streak.length += 1
    streak.queues[shipment.queue] += 1
    streak.total_s += result.run_s
    streak.summary = result.detail.summary
    streak.slowest_s = max(streak.slowest_s, result.run_s, state.now - shipment.started_at)
    if shipment.number != streak.last_shipment:
        streak.shipments += 1
        streak.last_shipment = shipment.number
    if standing.trust is Trust.PROBING and shipment.number > streak.probing_after:
        _probe_failed(state, standing, streak, shipment)
    if standing.is_trusted and (worker.is_suspect or streak.length >= evidence.long_streak(category)):
        standing.move(Trust.DOUBTED)
    state.standings_to_review[id(standing)] = standing
    if not standing.is_trusted or not standing.successes:
        category.discounted += streak.length - streak.discounted
        streak.discounted = streak.length


def _short_tasks_started(standing: Standing) -> dict[int, int]:
    """A worker reports these just before a failure, since its slots take short tasks in no strict order."""
    return {
        task_id: shipment.number
        for shipment in standing.worker.shipments.values()
        if shipment.standing is standing and shipment.each_s
        for task_id, record in shipment.records.items()
        if record.state is not SENT_AHEAD
    }


def _probe_failed(state: State, standing: Standing, streak: Streak, shipment: Shipment) -> None:
    streak.probes += 1
    if streak.probes == evidence.FEW_PROBES:
        streak.sampled_at = shipment.number
    if not evidence.fails_slowly(standing.category, streak):
        back_off_s = FIRST_BACK_OFF_S * 2 ** min(streak.probes, 30)
        streak.next_probe_at = state.now + min(back_off_s, MOST_BACK_OFF_S)
        state.timers.at(streak.next_probe_at, _wake, state, standing.worker)


def _wake(state: State, worker: Worker) -> None:
    """It may be trusted with a task that it was refused, whether on one node or on several."""
    state.pool.wake(worker)
    state.pool.groups_changed = True


def hold_or_deliver(state: State, record: TaskRecord, standing: Standing, result: Result) -> None:
    streak = standing.streak
    if streak is None:  # The worker is barred.
        _rerun(state, record, standing.worker, result)
    elif (
        (standing.successes and standing.is_trusted)
        or streak.excused_until > state.now
        or not record.spec.retry_on_loss
    ):
        lifecycle.settle(state, record, result)
    else:
        if not streak.held:
            streak.held_since = state.now
        streak.held[record.task.id] = (record, result)
        record.move(HELD)
        record.since, record.ensure_history().held_by = state.now, standing
        standing.category.counts.held += 1
        standing.category.in_doubt[standing.worker] = standing
        state.standings_to_review[id(standing)] = standing
        state.actions.held.append(record.task.id)


def succeeded(state: State, shipment: Shipment, task_id: int) -> None:
    standing, worker, streak = shipment.standing, shipment.worker, shipment.standing.streak
    if worker.is_suspect:
        worker.health = WorkerHealth.SOUND
        state.pool.convicted.pop(worker.offer.host, None)
    if streak is not None:
        # A task that started before the first failure says nothing about the worker as it is now.
        # The tasks of a shipment start together, unless they are short enough to have been sent ahead.
        if (shipment.number, task_id if shipment.each_s else math.inf) <= (
            streak.first_shipment,
            streak.first_task,
        ):
            return
        if task_id in streak.started_before:
            return
        standing.category.honest_failures += streak.length
        standing.category.discounted -= streak.discounted
        for queue, number in streak.queues.items():
            queue.honest_failures += number
        deliver_held(state, standing)
        standing.streak = None
    if standing.trust is Trust.DOUBTED:
        standing.move(Trust.TRUSTED)


def trusted_with(state: State, worker: Worker, queue: TaskQueue) -> float:
    """How many more of the queue's tasks the worker may start now."""
    category = queue.category
    standing = worker.standings.get(category)
    if (standing is not None and standing.is_barred) or (worker.is_suspect and worker.shipments):
        return 0
    most = 1 if worker.is_suspect else math.inf
    if standing is None or (streak := standing.streak) is None:
        return most
    if streak.held and evidence.are_tasks_scarce(standing) and _is_better_spent(standing, queue):
        return 0
    if standing.trust is not Trust.PROBING:
        return most
    if streak.next_probe_at > state.now:
        return 0
    is_new = not standing.successes and not category.honest_failures
    if is_new and category.trusted_out and category.counts.waiting <= evidence.PROBES <= category.counts.held:
        return 0  # There are failures enough. Only successes at the last tasks can still convict it.
    if streak.probes < evidence.PROBES and evidence.fails_slowly(category, streak):
        return 1  # But not for ever, since a worker is judged only while it has no attempt out.
    if (
        category.latest_success < streak.sampled_at < math.inf
        and category.counts.waiting <= category.trusted_out
    ):
        return 0  # The peers need these tasks, to show that the queue is sound.
    own = (shipment for shipment in worker.shipments.values() if shipment.standing is standing)
    out = sum(shipment.number > streak.probing_after for shipment in own)
    return int(out < max(1, evidence.PROBES - streak.probes))


def _is_better_spent(standing: Standing, queue: TaskQueue) -> bool:
    """Scarce tasks prove nothing if they are spread over many workers that fail them.

    So they go to the longest streak, until that can be judged, and otherwise to workers that succeed.
    """
    category = standing.category
    streaks = filter(None, (other.streak for other in category.in_doubt.values() if other.worker.usable))
    if category.trusted_out and standing.streak is max(streaks, key=lambda streak: streak.length):
        return False
    proven = (other.worker for other in category.standings.values() if other.successes and not other.streak)
    return any(
        worker.usable and (allocation := worker.allocation(queue.shape)) and worker.free.count(allocation)
        for worker in proven
    )


def deliver_held(state: State, standing: Standing) -> None:
    """Deliver the held failures as they are, and give the worker ordinary tasks again."""
    for record, result in _release(state, standing):
        lifecycle.settle(state, record, result)


def _release(state: State, standing: Standing) -> list[tuple[TaskRecord, Result]]:
    assert standing.streak
    held = list(standing.streak.held.values())
    for record, _ in held:
        lifecycle.withdraw(state, record)
    standing.category.in_doubt.pop(standing.worker, None)
    _set_probing(state, standing, False)
    _wake(state, standing.worker)
    return held


def _set_probing(state: State, standing: Standing, is_probing: bool) -> None:
    if is_probing and standing.trust is Trust.DOUBTED:
        assert standing.streak
        standing.move(Trust.PROBING)
        standing.streak.probing_after = state.shipments_made
        standing.category.in_doubt[standing.worker] = standing
        _set_apart(state, standing.category)
        recall.ask_back(state, standing.worker)
    elif not is_probing and standing.trust is Trust.PROBING:
        standing.move(Trust.DOUBTED)
        _wake(state, standing.worker)


def _set_apart(state: State, category: Category) -> None:
    if not category.is_set_apart:
        category.is_set_apart = True
        state.update_shapes(category)


def review_due(state: State) -> None:
    for category in state.categories_to_review:
        # With nothing left to compare them with, held failures need not wait for their timers. The last task
        # out may be on a worker that is itself in doubt, which is worth a look only while those are few.
        is_running_out = category.trusted_out <= (1 if len(category.in_doubt) < 10 else 0)
        if category.in_doubt and is_running_out and not evidence.has_prospect(state, category, None):
            state.standings_to_review.update(
                (id(standing), standing) for standing in category.in_doubt.values()
            )
    standings, state.standings_to_review = state.standings_to_review, {}
    # The oldest streaks have the most evidence, and a conviction gives the rest new tasks to compare.
    for standing in sorted(
        standings.values(), key=lambda each: each.streak.first_shipment if each.streak else 0
    ):
        _review(state, standing)


def _review(state: State, standing: Standing) -> None:
    streak, category = standing.streak, standing.category
    if streak is None or (standing.is_trusted and not streak.held) or streak.excused_until > state.now:
        return
    own_s = evidence.own_survival_s(state, standing, streak)
    has_survivor = own_s is not None and evidence.outlives(own_s, streak)
    has_peer = evidence.has_peer(state, standing)
    is_mostly_held = category.counts.held > max(1, category.trusted_out)
    awaits_peers = (
        (streak.length > 1 or is_mostly_held)
        and not has_survivor
        and evidence.outlived_by_peers(state, category, streak)
    )
    if awaits_peers and is_mostly_held:
        _set_apart(state, category)
    expired = bool(streak.held) and state.now >= streak.held_since + HOLD_S and not awaits_peers
    last_chance = expired or not has_peer or not standing.worker.connected
    if own_s is None and evidence.convicts(standing, streak, last_chance):
        _convict(state, standing, streak)
    elif expired:
        if not category.trusted_out and not category.successes:
            streak.excused_until = state.now + HOLD_S
        deliver_held(state, standing)
        _review(state, standing)
    elif has_peer or (
        own_s is not None
        and not has_survivor
        and evidence.latest_control(standing, streak) > streak.first_shipment
    ):
        _set_probing(state, standing, not has_survivor and standing.worker.connected)
        if not streak.held and standing.trust is not Trust.PROBING:
            category.in_doubt.pop(standing.worker, None)
        else:
            _review_later(state, standing, streak)
    else:
        deliver_held(state, standing)


def _review_later(state: State, standing: Standing, streak: Streak) -> None:
    category, now = standing.category, state.now
    usual = now + min(max((now - streak.began_at) / 4, 0.05), HOLD_S / 4)
    limits = [streak.held_since + HOLD_S if streak.held else usual]
    if not category.successes:
        limits.append(state.pool.grew_at + evidence.FORMING_S)
    if not category.trusted_out:
        limits.append(category.succeeded_at + evidence.REFILL_S)
    due = min([usual, *(limit for limit in limits if limit > now)])
    if not now < streak.review_at <= due:
        streak.review_at = due
        state.timers.at(due, _remind, state, standing)


def _remind(state: State, standing: Standing) -> None:
    if standing.worker in standing.category.in_doubt:
        _wake(state, standing.worker)
        state.standings_to_review[id(standing)] = standing


def _convict(state: State, standing: Standing, streak: Streak) -> None:
    worker, category = standing.worker, standing.category
    held = _release(state, standing)
    category.discounted += streak.length - streak.discounted
    category.convicted_failures += streak.length
    category.worker_errors.add(likeness(streak.summary))
    if category.state == "open":
        category.failure_run = None
    standing.move(Trust.BARRED)
    standing.streak = None
    length_s = QUARANTINE_S * 2 ** min(standing.convictions, 6)
    standing.convictions += 1
    state.timers.at(state.now + length_s, _pardon, state, standing)
    _set_apart(state, category)
    worker.reason = (
        f"it failed {count(streak.length, 'task')} of {category.name} in a row "
        f"while other workers succeeded: {streak.summary}"
    )
    scope = f" for {category.name}"
    if not _is_useful(worker, standing, streak):
        scope = ""
        worker.health, worker.quarantined_until = WorkerHealth.QUARANTINED, state.now + length_s
        state.pool.convicted[worker.offer.host] = worker.reason
    membership.update_usable(state, worker)
    if standing.convictions == 1:
        state.say(
            "quarantined workers",
            f"worker {worker.name} on {worker.offer.host} is quarantined{scope} for "
            f"{show_duration(length_s)}, and its tasks run elsewhere: {worker.reason}",
        )
    for record, result in held:
        _rerun(state, record, worker, result)


def _is_useful(worker: Worker, standing: Standing, streak: Streak) -> bool:
    """Whether it still does well in another category."""
    return worker.latest_success > max((streak.first_shipment, *streak.started_before.values())) or any(
        shipment.standing is not standing for shipment in worker.shipments.values()
    )


def _rerun(state: State, record: TaskRecord, barred: Worker, result: Result) -> None:
    if not could_run_elsewhere(state, record.queue, barred):
        lifecycle.settle(state, record, result)
        return
    history = record.ensure_history()
    history.starts -= 1
    if history.unstaged_on:
        # It keeps off the workers that it has tried, so it would wait for this one, and fail there again.
        history.unstaged_on |= {barred.name}
    retries.again(state, record, result)


def _pardon(state: State, standing: Standing) -> None:
    worker = standing.worker
    standing.move(Trust.DOUBTED)
    standing.successes = 0
    if worker.health is WorkerHealth.QUARANTINED and worker.quarantined_until <= state.now:
        worker.health = WorkerHealth.SUSPECT
    state.pool.refresh(worker)
