"""Telling a bad worker from bad tasks, by comparing it with the others. docs/failures.md has the rules.

A worker's failures in a category form a streak. While the streak may be the worker's fault, and there is
a peer to compare it with, the failures are held. Once it is long, the worker gets only probes. It ends in
a success, which delivers them, or in a conviction, which runs them elsewhere.
"""

import math

from workyard.model.result import Result
from workyard.model.units import count, show_duration
from workyard.scheduler import evidence, grants, membership, retries, tasks
from workyard.scheduler.category import Category, Standing, Streak
from workyard.scheduler.job import HELD, Job
from workyard.scheduler.state import State
from workyard.scheduler.worker import Grant, Worker

HOLD_S = 60.0
FIRST_BACK_OFF_S = 0.001
MOST_BACK_OFF_S = 300.0
QUARANTINE_S = 600.0
"""This doubles with each conviction."""
_MOST_OVERTAKERS = 3


def failed(state: State, grant: Grant, result: Result) -> None:
    standing, worker = grant.standing, grant.worker
    category = standing.category
    if standing.barred_until:
        return
    streak = standing.streak
    if streak is None:
        record = (category.successes, category.failures, category.discounted)
        streak = standing.streak = Streak(grant.number, result.id, state.now, *record)
        category.streaks += 1
    category.failures += 1
    # Send it to the back of the line, so that a trickle of tasks also meets other workers.
    worker.passed = True
    state.pool.wake(worker)
    if grant.number < streak.grant:
        return
    assert result.detail
    streak.length += 1
    streak.total_s += result.run_s
    streak.summary = result.detail.summary
    streak.slowest_s = max(streak.slowest_s, result.run_s, state.now - grant.started_at)
    if grant.number != streak.last_grant:
        streak.grants += 1
        streak.last_grant = grant.number
    if standing.restricted and grant.number > streak.restricted_after:
        streak.probes += 1
        if streak.probes == evidence.FEW_PROBES:
            streak.sampled_at = grant.number
        if not evidence.fails_slowly(category, streak):
            back_off_s = FIRST_BACK_OFF_S * 2 ** min(streak.probes, 30)
            streak.next_probe_at = state.now + min(back_off_s, MOST_BACK_OFF_S)
            state.timers.at(streak.next_probe_at, state.pool.wake, worker)
    if not standing.doubted and (worker.suspect or streak.length >= evidence.long_streak(category)):
        _doubt(standing, True)
    if standing.doubted:
        state.to_review[id(standing)] = standing
        category.discounted += streak.length - streak.discounted
        streak.discounted = streak.length


def _doubt(standing: Standing, doubted: bool) -> None:
    if doubted != standing.doubted:
        standing.doubted = doubted
        standing.category.trusted_out += -standing.on_worker if doubted else standing.on_worker


def hold_or_deliver(state: State, job: Job, standing: Standing, result: Result) -> None:
    streak = standing.streak
    if standing.barred_until:
        _rerun(state, job, result)
    elif (
        streak is None
        or (standing.successes and not standing.doubted)
        or streak.excused_until > state.now
        or not job.spec.retry_on_loss
        or (len(state.pool.workers) < 2 and not evidence.is_pool_forming(state, standing.category))
    ):
        tasks.settle(state, job, result)
    else:
        if not streak.held:
            streak.held_since = state.now
        streak.held[job.task.id] = (job, result)
        job.state, job.since, job.history().held_by = HELD, state.now, standing
        standing.category.counts.held += 1
        standing.category.in_doubt[standing.worker] = standing
        state.to_review[id(standing)] = standing
        state.actions.held.append(job.task.id)


def succeeded(state: State, grant: Grant, task_id: int) -> None:
    """A task that was sent before the streak began says nothing about the worker as it is now."""
    standing, worker = grant.standing, grant.worker
    if worker.suspect:
        worker.suspect = False
        state.pool.convicted.pop(worker.offer.host, None)
    streak = standing.streak
    # The tasks of a grant start together, unless they are short enough to have been queued.
    if streak is not None and (grant.number, task_id if grant.each_s else math.inf) > (
        streak.grant,
        streak.task,
    ):
        if _may_have_overtaken(grant, streak):
            streak.overtakers += (grant.number,)
            return
        standing.category.honest_failures += streak.length
        standing.category.discounted -= streak.discounted
        let_go(state, standing)
        _doubt(standing, False)
        standing.streak = None


def _may_have_overtaken(grant: Grant, streak: Streak) -> bool:
    """Slots take queued tasks in no strict order. Where tasks fail on their own, every success must count."""
    other_slots = min(grant.worker.offer.resources.cores - 1, _MOST_OVERTAKERS)
    was_queued = bool(grant.each_s) and grant.sent_at < streak.began_at
    return was_queued and len(streak.overtakers) < other_slots and not grant.standing.category.honest_failures


def trusted_with(state: State, worker: Worker, category: Category) -> float:
    """How many more of the category's tasks the worker may start now."""
    standing = worker.standings.get(category)
    if standing is not None and standing.barred_until:
        return 0
    if worker.suspect and worker.grants:
        return 0
    if standing is None or not standing.restricted or (streak := standing.streak) is None:
        return 1 if worker.suspect else math.inf
    if streak.next_probe_at > state.now:
        return 0
    if evidence.fails_slowly(category, streak):
        return 1
    if (
        category.latest_success < streak.sampled_at < math.inf
        and category.counts.waiting <= category.trusted_out
    ):
        return 0  # The peers need these tasks, to show that the queue is sound.
    own = (grant for grant in worker.grants.values() if grant.standing is standing)
    out = sum(grant.number > streak.restricted_after for grant in own)
    return int(out < max(1, evidence.PROBES - streak.probes))


def let_go(state: State, standing: Standing) -> None:
    """Deliver the held failures as they are, and lift any restriction."""
    for job, result in _release(state, standing):
        tasks.settle(state, job, result)


def _release(state: State, standing: Standing) -> list[tuple[Job, Result]]:
    held = list(standing.streak.held.values()) if standing.streak else []
    for job, _ in held:
        tasks.withdraw(state, job)
    standing.category.in_doubt.pop(standing.worker, None)
    _restrict(state, standing, False)
    return held


def _restrict(state: State, standing: Standing, restricted: bool) -> None:
    if restricted == standing.restricted:
        return
    standing.restricted = restricted
    if restricted:
        assert standing.streak
        standing.streak.restricted_after = state.grants
        standing.category.in_doubt[standing.worker] = standing
        _set_apart(state, standing.category)
        grants.recall(state, standing.worker)
    else:
        state.pool.wake(standing.worker)


def _set_apart(state: State, category: Category) -> None:
    if not category.particular:
        category.particular = True
        state.reshape(category)


def review_due(state: State) -> None:
    for category in state.troubled:
        # A last trusted task may be a doubtful worker's own. In a large pool, timers catch that case.
        unwatched = category.trusted_out <= (len(category.in_doubt) < 10)
        if category.in_doubt and unwatched and not evidence.has_prospect(state, category, None):
            state.to_review.update((id(standing), standing) for standing in category.in_doubt.values())
    standings, state.to_review = state.to_review, {}
    # The oldest streaks have the most evidence, and a conviction gives the rest new tasks to compare.
    for standing in sorted(standings.values(), key=lambda each: each.streak.grant if each.streak else 0):
        _review(state, standing)


def _review(state: State, standing: Standing) -> None:
    streak, category = standing.streak, standing.category
    if streak is None or not (streak.held or standing.doubted) or streak.excused_until > state.now:
        return
    own_s = evidence.own_survival_s(state, standing, streak)
    vouched = own_s is not None and evidence.outlives(own_s, streak)
    compared = evidence.has_peer(state, standing)
    expired = bool(streak.held) and state.now >= streak.held_since + HOLD_S
    if expired and streak.length > 1 and not vouched and evidence.outlived_by_peers(state, category, streak):
        expired = False
    last_chance = expired or not compared or not standing.worker.connected
    if own_s is None and evidence.convicts(standing, streak, last_chance):
        _convict(state, standing, streak)
    elif expired:
        if not category.trusted_out and not category.successes:
            streak.excused_until = state.now + HOLD_S
        let_go(state, standing)
        _review(state, standing)
    elif compared or (own_s is not None and not vouched and evidence.has_control(category, streak)):
        _restrict(state, standing, standing.doubted and not vouched and standing.worker.connected)
        if not streak.held and not standing.restricted:
            category.in_doubt.pop(standing.worker, None)
        elif streak.review_at <= state.now:
            streak.review_at = state.now + min(max((state.now - streak.began_at) / 4, 0.05), HOLD_S / 4)
            if streak.held and state.now < streak.held_since + HOLD_S:
                streak.review_at = min(streak.review_at, streak.held_since + HOLD_S)
            if evidence.is_pool_forming(state, category):
                streak.review_at = min(streak.review_at, state.pool.grew_at + evidence.FORMING_S)
            state.timers.at(streak.review_at, _remind, state, standing)
    else:
        let_go(state, standing)


def _remind(state: State, standing: Standing) -> None:
    if standing.worker in standing.category.in_doubt:
        state.pool.wake(standing.worker)
        state.to_review[id(standing)] = standing


def _convict(state: State, standing: Standing, streak: Streak) -> None:
    worker, category = standing.worker, standing.category
    held = _release(state, standing)
    category.discounted += streak.length - streak.discounted
    if category.state == "open":
        category.losses = None
    _doubt(standing, True)
    standing.streak = None
    length_s = QUARANTINE_S * 2 ** min(standing.convictions, 6)
    standing.convictions += 1
    standing.barred_until = state.now + length_s
    state.timers.at(standing.barred_until, _pardon, state, standing)
    _set_apart(state, category)
    worker.reason = (
        f"it failed {count(streak.length, 'task')} of {category.name} in a row "
        f"while other workers succeeded: {streak.summary}"
    )
    scope = f" for {category.name}"
    if not _is_useful(worker, standing, streak):
        scope = ""
        worker.quarantined_until = standing.barred_until
        state.pool.convicted[worker.offer.host] = worker.reason
    membership.withhold(state, worker)
    if standing.convictions == 1:
        state.say(
            "quarantined workers",
            f"worker {worker.name} on {worker.offer.host} is quarantined{scope} for "
            f"{show_duration(length_s)}, and its tasks run elsewhere: {worker.reason}",
        )
    for job, result in held:
        _rerun(state, job, result)


def _is_useful(worker: Worker, standing: Standing, streak: Streak) -> bool:
    """Whether it still does well in another category."""
    return worker.latest_success > max((streak.grant, *streak.overtakers)) or any(
        grant.standing is not standing for grant in worker.grants.values()
    )


def _rerun(state: State, job: Job, result: Result) -> None:
    past = job.history()
    past.starts -= 1
    past.unstaged_on = frozenset()
    retries.again(state, job, result)


def _pardon(state: State, standing: Standing) -> None:
    worker = standing.worker
    standing.barred_until = 0.0
    standing.successes = 0
    if worker.quarantined_until <= state.now:
        worker.suspect = worker.suspect or bool(worker.quarantined_until)
        worker.quarantined_until = 0.0
    state.pool.refresh(worker)
