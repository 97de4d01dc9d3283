"""What counts for and against a worker that keeps failing. benchmarks/failure_study.py tests the numbers.

A streak convicts a worker only if it passes two tests.

1. It is a fair sample. Bad inputs often lie side by side, so the streak must include probes drawn at random.
   And services go down, so a peer must have succeeded with a like task sent after them. That is a *control*.
2. It is too long for chance, going by how often like tasks have failed elsewhere.

For example, peers have had 40 successes and no failure. Then 17 failures in a row have a chance of about
5e-15, and convict. Had the peers failed 9 tasks in 10, the chance would be about 1 in 6.
"""

import math

from workyard.model.failure_kinds import likeness
from workyard.scheduler.state.entities import Category, Standing, Streak, TaskQueue, Worker
from workyard.scheduler.state.state import State
from workyard.scheduler.tasks import shipments

LONG_STREAK = 5
PROBES = 12
"""Tasks drawn at random. If half the queue is bad, all of them fail once in 4,096 tries."""
FEW_PROBES = 3
"""Enough if no more can be had."""
CHANCE = 2e-5
"""Shared among all the streaks that the category has had."""
CHANCE_WITH_RECORD = 0.05
"""For a worker that was convicted before, or whose host was, or that fails just as a convicted one did."""
OUTLIVES = 3
LEAST_SURVIVAL_S = 2.0
"""A busy node can stretch any attempt to this."""
FORMING_S = 5.0
REFILL_S = 1.0
"""How long a program may take to answer a result with a new task."""


def log_chance(length: int, successes: int, failures: int) -> float:
    """Of `length` failures in a row, given a record and no other knowledge of the failure rate."""
    bad = max(0, failures) + 1
    total = bad + successes + 1
    return math.lgamma(bad + length) - math.lgamma(bad) + math.lgamma(total) - math.lgamma(total + length)


def long_streak(category: Category) -> float:
    """Where tasks often fail on their own merits, a streak must be longer to mean anything."""
    rate = category.honest_failures / (category.honest_failures + category.successes + 1)
    return max(LONG_STREAK, math.log(1e-3) / math.log(rate)) if rate else LONG_STREAK


def _like_queues(standing: Standing, streak: Streak) -> list[TaskQueue]:
    """Those with successes that a streak can be compared with.

    They hold the same kinds of task. If the streak spans several kinds, the kind is not its cause, and any
    task counts whose worker could have run one of them.
    """
    kinds = {queue.stated.kind: queue.stated for queue in streak.queues}
    queues = (queue for queue in standing.category.queues.values() if queue.successes)
    if len(kinds) < FEW_PROBES:
        return [queue for queue in queues if queue.stated.kind in kinds]
    return [queue for queue in queues if any(map(queue.stated.covers, kinds.values()))]


def latest_control(standing: Standing, streak: Streak) -> int:
    """The last shipment in which a like task succeeded. Tasks that were sent after it may all be bad."""
    return max((queue.latest_success for queue in _like_queues(standing, streak)), default=-1)


def are_tasks_scarce(standing: Standing) -> bool:
    """Whether workers that have never succeeded hold failures, and too few tasks wait to try them all."""
    category = standing.category
    is_split = bool(category.successes) and not category.honest_failures and not standing.successes
    return is_split and category.counts.waiting < len(category.in_doubt) > 1


def convicts(standing: Standing, streak: Streak, last_chance: bool) -> bool:
    """Whether the streak is too unlikely to be the tasks' doing. `last_chance`: no more will come."""
    category, control = standing.category, latest_control(standing, streak)
    if all(queue.highest_succeeded_id < streak.first_task for queue in _like_queues(standing, streak)):
        # Peers succeed only with earlier tasks, such as recalled ones. All the later ones may be bad.
        control = -1
    if streak.first_shipment < control < streak.first_control:
        streak.first_control = control
    is_new = not standing.successes and not category.honest_failures
    no_more = last_chance or are_tasks_scarce(standing)
    fails_as_convicts_did = is_new and likeness(streak.summary) in category.worker_errors
    if standing.worker.is_suspect or standing.convictions or fails_as_convicts_did:
        is_sampled = no_more or streak.length >= FEW_PROBES
        return is_sampled and _stands_out(standing, streak, CHANCE_WITH_RECORD, has_record=True)
    if is_new and last_chance:
        is_sampled = streak.shipments > 1 and streak.length >= FEW_PROBES and control > streak.first_shipment
    else:
        # A peer must have succeeded in the midst of the streak, or an outage could explain it.
        is_sampled = (no_more or streak.probes >= PROBES) and control > streak.sampled_at
        is_sampled = is_sampled and (is_new or streak.first_control < streak.last_shipment)
    return is_sampled and _stands_out(standing, streak, CHANCE / category.streaks, has_record=False)


def _stands_out(standing: Standing, streak: Streak, chance: float, has_record: bool) -> bool:
    category, like, limit = standing.category, _like_queues(standing, streak), math.log(chance)
    successes, failures = sum(queue.successes for queue in like), sum(queue.honest_failures for queue in like)
    # Tasks that fail on their own merits often lie side by side, so then only the probes are a fair sample.
    length = streak.probes if failures and not has_record else streak.length
    if not like or log_chance(length, successes, failures) >= limit:
        return False
    if _log_chance_of(standing, streak, has_record, discount=False) < limit:
        return True
    # Bad workers can be the majority, so their streaks are left out, provided that some worker has none.
    return _log_chance_of(standing, streak, has_record, discount=True) < limit and any(
        other.successes and other.streak is None and other.is_trusted for other in category.standings.values()
    )


def _log_chance_of(standing: Standing, streak: Streak, has_record: bool, discount: bool) -> float:
    category = standing.category
    failures, before = category.failures - streak.length, streak.failures_before
    if discount:
        failures -= category.discounted - streak.discounted
        before -= streak.discounted_before
    overall = log_chance(streak.length, category.successes, failures)
    if has_record:
        return overall
    # The rate may have changed, so the streak must also stand out from what others did meanwhile.
    return max(
        overall, log_chance(streak.length, category.successes - streak.successes_before, failures - before)
    )


def own_survival_s(state: State, standing: Standing, streak: Streak) -> float | None:
    """The age of the oldest attempt that could end the streak, if any is on the worker."""
    own = (
        g
        for g in standing.worker.shipments.values()
        if g.standing is standing and g.number >= streak.first_shipment
    )
    return max(
        (state.now - shipment.started_at if shipment.with_room else 0.0 for shipment in own), default=None
    )


def outlives(age_s: float, streak: Streak) -> bool:
    return age_s > max(OUTLIVES * streak.slowest_s, LEAST_SURVIVAL_S)


def fails_slowly(category: Category, streak: Streak) -> bool:
    """Such a worker takes tasks little faster than a sound one does, so there is nothing to slow down."""
    return 2 * OUTLIVES * streak.total_s > streak.length * (category.mean_s() or 0) > 0.1 * streak.length


def outlived_by_peers(state: State, category: Category, streak: Streak) -> bool:
    if not category.trusted_out:
        return False
    if outlives(category.mean_s() or 0.0, streak):
        return True
    oldest = category.oldest_attempt
    if oldest is None or not oldest.with_room or not oldest.standing.is_trusted:
        trusted = (
            shipment
            for shipment in shipments.shipments_of(category)
            if shipment.with_room and shipment.standing.is_trusted
        )
        oldest = category.oldest_attempt = min(
            trusted, key=lambda shipment: shipment.started_at, default=None
        )
    return oldest is not None and outlives(state.now - oldest.started_at, streak)


def has_peer(state: State, standing: Standing) -> bool:
    """Whether another worker, itself not doubted, is running the category or is about to."""
    category, own = standing.category, standing.on_worker if standing.is_trusted else 0
    if category.is_set_apart and are_tasks_scarce(standing) and state.now < category.succeeded_at + REFILL_S:
        return True
    return category.trusted_out > own or has_prospect(state, category, standing.worker)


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
    category.prospect = (
        worker,
        state.pool.changes,
        state.now + (1.0 if len(state.pool.workers) > 64 else 0.0),
    )
    return worker is not None


def _could_run(state: State, worker: Worker, category: Category) -> bool:
    standing = worker.standings.get(category)
    if not worker.usable or (standing is not None and not standing.is_trusted):
        return False
    return any(
        queue.waiting and worker.allocation(queue.shape) and worker.has_time(queue.shape, state.now)
        for queue in category.queues.values()
    )
