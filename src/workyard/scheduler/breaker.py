"""Stopping a category whose tasks cannot succeed. docs/failures.md has the rules.

open --(a costly streak of failures)--> probing --(8 failed probes)--> halted
                                        probing --(a success, or an attempt that lasts)--> open
"""

import math
import statistics

from workyard.model.result import Outcome, Result
from workyard.model.units import count
from workyard.scheduler import evidence, grants, membership, quarantine, tasks
from workyard.scheduler.category import Category, Losses
from workyard.scheduler.state import PROBES_AT_ONCE, PROBES_TO_HALT, State
from workyard.scheduler.worker import Grant

LEAST_STREAK = 8
HOPELESS_STREAK = 64
LEAST_WORKERS = 3
LEAST_CORE_S = 3600
CORES_PER_GPU = 10
CHANCE = 1e-3


def failed(state: State, grant: Grant, result: Result) -> None:
    category = grant.lane.category
    if state.policy.on_failures == "continue" or category.state == "halted" or grant.standing.barred_until:
        return
    losses = category.losses = category.losses or Losses()
    losses.length += 1
    losses.workers.add(grant.worker.name)
    losses.core_s += result.run_s * (grant.allocation.cores + CORES_PER_GPU * grant.allocation.gpus)
    losses.durations.append(max(result.run_s, state.now - grant.started_at))
    losses.last = result
    if grant.probe:
        losses.probes_failed += 1
        state.gate(category)
    if losses.core_s >= LEAST_CORE_S:
        state.troubled[category] = None


def review(state: State, category: Category) -> None:
    losses = category.losses
    if losses is None or category.state == "halted":
        return
    if category.state == "open":
        if _is_doomed(state, category, losses) and not _has_survivor(state, category, losses):
            _trip(state, category, losses)
    elif _has_survivor(state, category, losses):
        _resume(state, category, "an attempt has far outlived the failures")
    elif losses.probes_failed >= PROBES_TO_HALT and not category.counts.on_workers:
        _halt(state, category, losses)
    elif losses.probes_failed >= PROBES_AT_ONCE and state.now >= losses.release_at:
        losses.release_at = state.now + _survival_s(losses) / 12
        # Until the rest of the wave has failed too, one of its attempts may still prove to last.
        if category.counts.on_workers <= category.probes_out and not _is_anything_else_due(state):
            _release_idle(state, category, losses)


def _is_doomed(state: State, category: Category, losses: Losses) -> bool:
    # Each false alarm shows that failures come in bunches here.
    if losses.length < LEAST_STREAK * 4**category.false_trips or losses.core_s < LEAST_CORE_S:
        return False
    if len(losses.workers) < LEAST_WORKERS:
        shapes = {lane.shape for lane in category.lanes.values()}
        able = (w for w in state.pool.workers.values() if w.usable and any(map(w.allocation, shapes)))
        if any(worker.name not in losses.workers for worker in able):
            return False
    if not category.successes:
        return True
    earlier = category.failures - category.discounted - losses.length
    chance = evidence.log_chance(losses.length, category.successes, earlier)
    return chance < math.log(CHANCE / category.successes)


def _survival_s(losses: Losses) -> float:
    return evidence.OUTLIVES * statistics.median(losses.durations)


def _has_survivor(state: State, category: Category, losses: Losses) -> bool:
    """The oldest attempt is looked for again only when the last one found would have been old enough."""
    since = state.now - _survival_s(losses)
    if losses.oldest_at < since and not (losses.oldest and losses.oldest.started):
        running = (grant for grant in grants.grants_of(category) if grant.started)
        losses.oldest = min(running, key=lambda grant: grant.started_at, default=None)
        losses.oldest_at = losses.oldest.started_at if losses.oldest else state.now
    return losses.oldest_at < since


def _trip(state: State, category: Category, losses: Losses) -> None:
    category.state = "probing"
    losses.probes_failed = 0
    losses.tripped_at = state.now
    state.gate(category)
    for worker in category.standings:
        grants.recall(state, worker)
    _look_again(state, category, losses, state.now)
    if category.counts.waiting:
        state.say(
            "pauses",
            f"{_story(category, losses)} Only {PROBES_AT_ONCE} will run at a time until one succeeds.",
        )


def _look_again(state: State, category: Category, losses: Losses, tripped_at: float) -> None:
    """An attempt outlives the failures without any event to say so."""
    if category.state == "probing" and category.losses is losses and losses.tripped_at == tripped_at:
        state.troubled[category] = None
        if state.jobs:
            due = state.now + max(_survival_s(losses) / 6, 0.1)
            state.timers.at(due, _look_again, state, category, losses, tripped_at)


def _story(category: Category, losses: Losses) -> str:
    assert losses.last and losses.last.detail
    return (
        f"{category.name}: {count(losses.length, 'attempt')} in a row failed, on "
        f"{count(len(losses.workers), 'worker')}, wasting {losses.core_s / 3600:,.1f} core-hours "
        f"({losses.last.detail.summary})."
    )


def _halt(state: State, category: Category, losses: Losses) -> None:
    assert losses.last
    for standing in list(category.in_doubt.values()):
        quarantine.let_go(state, standing)
    category.state = "halted"
    category.halt_message = f"{_story(category, losses)} The category is halted.{state.hint(losses.last.id)}"
    waiting = [job for lane in category.lanes.values() for job in lane.jobs()]
    for job in waiting:
        tasks.end(state, job, Outcome.HALTED, category.halt_message)
    state.gate(category)
    state.actions.notices.append(
        f"{_story(category, losses)} It is halted, with {count(len(waiting), 'task')} not started; "
        f"they can be resumed.{state.hint(losses.last.id)}"
    )
    if not _is_anything_else_due(state):
        membership.dismiss_idle(state, None, f"{category.name} is halted")


def _is_anything_else_due(state: State) -> bool:
    """Whether an open category is at work, or has tasks that idle workers could take."""
    return any(
        category.state == "open" and (category.counts.waiting or category.counts.on_workers)
        for category in state.categories.values()
    )


def _release_idle(state: State, category: Category, losses: Losses) -> None:
    """A factory replaces its workers if the category recovers. Others stay until there is little hope."""
    usable = [worker for worker in category.standings if worker.usable and not worker.suspect]
    keep = set(sorted(usable, key=lambda worker: not worker.grants)[:PROBES_AT_ONCE])
    if category.successes or losses.length < HOPELESS_STREAK:
        keep.update(worker for worker in state.pool.workers.values() if not worker.offer.factory)
    if usable:
        membership.dismiss_idle(state, None, f"{category.name} keeps failing", keep)


def succeeded(state: State, category: Category) -> None:
    if category.state == "probing":
        _resume(state, category, "a task has succeeded")
    if category.state == "open":
        category.losses = None


def _resume(state: State, category: Category, reason: str) -> None:
    category.false_trips += 1
    _open(state, category)
    if category.counts.waiting:
        state.say("pauses", f"{category.name} runs at full width again, as {reason}.")


def reopen(state: State, category: Category) -> bool:
    was_open = category.state == "open"
    category.losses = None
    _open(state, category)
    return not was_open


def _open(state: State, category: Category) -> None:
    category.state = "open"
    category.probes_out = 0
    for grant in grants.grants_of(category):
        grant.probe = False
    state.gate(category)
