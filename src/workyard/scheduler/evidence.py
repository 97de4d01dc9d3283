"""What counts for and against a worker that keeps failing. benchmarks/failure_study.py tests the numbers."""

import math

from workyard.scheduler import grants
from workyard.scheduler.category import Category, Standing, Streak
from workyard.scheduler.state import State
from workyard.scheduler.worker import Worker

LONG_STREAK = 5
PROBES = 12
"""Tasks drawn at random. If half the queue is bad, all of them fail once in 4,096 tries."""
FEW_PROBES = 3
"""Enough if no more can be had."""
CHANCE = 2e-5
"""Shared among all the streaks that the category has had."""
OUTLIVES = 3
FORMING_S = 5.0


def log_chance(length: int, successes: int, failures: int) -> float:
    """Of `length` failures in a row, given a record and no other knowledge of the failure rate."""
    bad, total = max(0, failures) + 1, max(0, failures) + successes + 2
    return math.lgamma(bad + length) - math.lgamma(bad) + math.lgamma(total) - math.lgamma(total + length)


def long_streak(category: Category) -> float:
    """Where tasks often fail on their own merits, a streak must be longer to mean anything."""
    rate = category.honest_failures / (category.honest_failures + category.successes + 1)
    return max(LONG_STREAK, math.log(1e-3) / math.log(rate)) if rate else LONG_STREAK


def has_control(category: Category, streak: Streak) -> bool:
    """Whether a task that was sent after the streak's first has succeeded. If not, the queue may be bad."""
    return category.latest_success > streak.grant


def convicts(standing: Standing, streak: Streak, last_chance: bool) -> bool:
    category = standing.category
    if standing.worker.suspect or standing.convictions:
        sampled, limit = last_chance or streak.length >= 3, 0.05
    elif last_chance and not standing.successes:
        sampled = streak.grants > 1 and streak.length >= 3 and has_control(category, streak)
        limit = CHANCE / category.streaks
    else:
        sampled = (last_chance or streak.probes >= PROBES) and category.latest_success > streak.sampled_at
        limit = CHANCE / category.streaks
    if not sampled:
        return False
    if _log_chance_of(standing, streak, discount=False) < math.log(limit):
        return True
    # Bad workers can be the majority, so their streaks are left out, provided that some worker has none.
    return _log_chance_of(standing, streak, discount=True) < math.log(limit) and any(
        other.successes and other.streak is None and not other.doubted
        for other in category.standings.values()
    )


def _log_chance_of(standing: Standing, streak: Streak, discount: bool) -> float:
    category = standing.category
    failures, before = category.failures - streak.length, streak.failures_before
    if discount:
        failures -= category.discounted - streak.discounted
        before -= streak.discounted_before
    overall = log_chance(streak.length, category.successes, failures)
    if standing.worker.suspect or standing.convictions:
        return overall
    # The rate may have changed, so the streak must also stand out from what others did meanwhile.
    return max(
        overall, log_chance(streak.length, category.successes - streak.successes_before, failures - before)
    )


def own_survival_s(state: State, standing: Standing, streak: Streak) -> float | None:
    """The age of the oldest attempt that could end the streak, if any is on the worker."""
    if not standing.on_worker:
        return None
    own = (g for g in standing.worker.grants.values() if g.standing is standing and g.number >= streak.grant)
    return max((state.now - grant.started_at if grant.started else 0.0 for grant in own), default=None)


def outlives(age_s: float, streak: Streak) -> bool:
    return age_s > max(OUTLIVES * streak.slowest_s, 2.0)


def fails_slowly(category: Category, streak: Streak) -> bool:
    """Such a worker takes tasks little faster than a sound one does, so there is nothing to slow down."""
    return (
        2 * OUTLIVES * streak.total_s > streak.length * (category.mean_s() or math.inf) > 0.1 * streak.length
    )


def outlived_by_peers(state: State, category: Category, streak: Streak) -> bool:
    if not category.trusted_out:
        return False
    if outlives(category.mean_s() or 0.0, streak):
        return True
    elder = category.elder
    if elder is None or not elder.started or elder.standing.doubted:
        trusted = (
            grant for grant in grants.grants_of(category) if grant.started and not grant.standing.doubted
        )
        elder = category.elder = min(trusted, key=lambda grant: grant.started_at, default=None)
    return elder is not None and outlives(state.now - elder.started_at, streak)


def has_peer(state: State, standing: Standing) -> bool:
    """Whether another worker, itself not doubted, is running the category or is about to."""
    own = 0 if standing.doubted else standing.on_worker
    return standing.category.trusted_out > own or has_prospect(state, standing.category, standing.worker)


def is_pool_forming(state: State, category: Category) -> bool:
    """Workers that start together join a moment apart, and a bad one may be the first."""
    return not category.successes and state.now < state.pool.grew_at + FORMING_S


def has_prospect(state: State, category: Category, other_than: Worker | None) -> bool:
    if not category.counts.waiting:
        return False
    if is_pool_forming(state, category):
        return True
    worker, changes, until = category.prospect
    if worker is None and changes == state.pool.changes and state.now < until:
        return False
    if worker is not None and worker is not other_than and _could_run(state, worker, category):
        return True
    able = (w for w in state.pool.workers.values() if _could_run(state, w, category))
    worker = next(able, None)
    if worker is not None and worker is other_than:
        second = next(able, None)
        if second is None:
            return False
        worker = second
    # Searching a large pool at every failure would cost more than a moment's stale answer does.
    category.prospect = (worker, state.pool.changes, state.now + (len(state.pool.workers) > 64))
    return worker is not None


def _could_run(state: State, worker: Worker, category: Category) -> bool:
    standing = worker.standings.get(category)
    if not worker.usable or (standing is not None and standing.doubted):
        return False
    return any(
        lane.waiting and worker.allocation(lane.shape) and worker.has_time(lane.shape, state.now)
        for lane in category.lanes.values()
    )
