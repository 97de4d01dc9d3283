"""Quarantine a step at a time, on workers whose attempts end only when the test says so."""

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.policy import Policy
from workyard.model.result import Outcome, Result, failure
from workyard.scheduler import events
from workyard.scheduler.health import quarantine
from workyard.scheduler.state.entities import Trust, WorkerHealth
from workyard.scheduler.tasks import lifecycle

FOR_EVER = 1e6


class Pool:
    """A worker for each number of `cores`. The first tasks go out one by one, in the workers' order."""

    def __init__(self, *cores, tasks=60, **spec):
        self.sim = sim = Simulation(Policy(on_failures="continue"))
        self.workers = [sim.add_worker(number) for number in cores]
        sim.advance(10)
        self.state, self.spec = sim.scheduler.state, spec
        for _ in range(min(tasks, sum(cores))):
            self.submit(1)
        self.submit(tasks - sum(cores))
        self.category = self.state.categories["work"]

    def submit(self, number, **spec):
        plans = self.sim.submit_many(number, FOR_EVER, **self.spec | spec) if number > 0 else []
        self.sim.advance(0.001)
        return plans

    def standing(self, worker):
        return self.state.pool.workers[worker.name].standings[self.category]

    def succeed(self, worker, times=1, after_s=1, **options):
        return self.fail(worker, times, after_s, None, **options)

    def fail(self, worker, times=1, after_s=1, outcome=Outcome.EXIT, oldest=False):
        """End the worker's newest attempt. Gives the plan of the last that was ended."""
        for _ in range(times):
            self.sim.advance(after_s)
            attempt = list(worker.running.values())[0 if oldest else -1]
            key, run_s = (attempt.plan.id, attempt.number), self.sim.now - attempt.began_at
            worker.end(attempt, failure(*key, outcome, "broken", run_s) if outcome else Result(*key, run_s))
            self.sim.advance(0.001)
        return attempt.plan

    def convict(self, worker, peer):
        for _ in range(20):
            self.succeed(peer)
            plan = self.fail(worker)
            if self.standing(worker).is_barred:
                return plan
        pytest.fail("it was not convicted")


def test_a_success_shows_that_a_newcomers_failures_were_the_tasks_own():
    pool = Pool(1, 1)
    worker, category = pool.workers[0], pool.category
    plans = [pool.fail(worker, after_s=seconds) for seconds in (2, 1, 1)]
    standing = pool.standing(worker)
    assert (category.failures, category.discounted, category.honest_failures) == (3, 3, 0)
    assert (standing.streak.total_s, standing.streak.slowest_s) == pytest.approx((4, 2), abs=0.01)
    assert standing.is_trusted and not any(plan.result for plan in plans)

    pool.succeed(worker)
    assert (category.failures, category.discounted, category.honest_failures) == (3, 0, 3)
    assert all(plan.outcome is Outcome.EXIT for plan in plans)
    assert standing.streak is None and not category.in_doubt


def test_a_veterans_failures_are_delivered_until_the_fifth_and_a_success_restores_it():
    pool = Pool(1, 1)
    worker, category = pool.workers[0], pool.category
    pool.succeed(worker)
    assert pool.fail(worker, 4).outcome is Outcome.EXIT and not category.discounted

    fifth = pool.fail(worker)
    assert not fifth.result and category.discounted == 5 and pool.standing(worker).trust is Trust.PROBING
    assert {queue.shape.requirement.category for queue in category.queues.values()} == {"work"}

    pool.succeed(worker)
    assert fifth.outcome is Outcome.EXIT and pool.standing(worker).is_trusted


def test_attempts_from_before_a_streak_neither_lengthen_nor_end_it():
    pool = Pool(3, 1)
    worker = pool.workers[0]
    pool.fail(worker)
    pool.fail(worker, oldest=True)
    pool.succeed(worker, oldest=True)

    assert pool.standing(worker).streak.length == 1


def test_tasks_that_start_together_count_as_one_shipment_and_any_of_them_ends_the_streak():
    pool = Pool(1)
    worker = pool.sim.add_worker(3)
    pool.fail(worker)
    pool.fail(worker, oldest=True)
    streak = pool.standing(worker).streak
    assert (streak.length, streak.shipments) == (2, 1)

    pool.succeed(worker, oldest=True)
    assert pool.standing(worker).streak is None


def test_a_trickle_of_tasks_moves_on_from_a_worker_that_fails_one():
    pool = Pool(4, 4, tasks=1)
    pool.fail(pool.workers[0])

    assert pool.submit(1)[0].workers == [pool.workers[1]]


def test_a_worker_is_probed_though_its_failures_cannot_be_held_and_is_forgotten_when_it_leaves():
    pool = Pool(1, 1, retry_on_loss=False)
    worker = pool.workers[0]
    assert pool.fail(worker, 5).outcome is Outcome.EXIT and not pool.sim.held
    pool.sim.advance(1.5)
    assert pool.standing(worker).trust is Trust.PROBING and pool.category.in_doubt

    pool.sim.lose(worker)
    pool.sim.advance(20)
    assert not pool.category.in_doubt


def test_quick_failures_make_each_probe_wait_twice_as_long_and_three_are_a_sample():
    pool = Pool(1, 1)
    worker = pool.workers[0]
    pool.fail(worker, 5, 0.01)
    streak, waits = pool.standing(worker).streak, []
    for probes in range(1, 5):
        pool.fail(worker, after_s=0.01)
        failed_at = pool.sim.now - 0.001
        pool.sim.advance(0.02)
        waits.append(next(iter(worker.running.values())).began_at - failed_at)
        assert streak.probes == probes

    assert waits == pytest.approx([0.002, 0.004, 0.008, 0.016], abs=0.0005)
    assert streak.sampled_at == streak.last_shipment - 1


def test_a_probe_that_outlives_the_failures_lifts_the_restriction():
    pool = Pool(1, 1)
    worker = pool.workers[0]
    pool.fail(worker, 5)
    pool.sim.advance(10)

    assert pool.standing(worker).trust is Trust.DOUBTED


@pytest.mark.parametrize(
    ("cores", "failures", "after_s", "is_held", "is_set_apart"),
    [
        ((2, 3), (2,), 1, True, False),
        ((1, 1, 1), (1, 1), 1, True, True),
        ((2, 1), (2,), 25, False, False),
        ((3, 3), (2,), 1, False, False),
    ],
    ids=["a streak", "most tasks", "peers take no longer", "its own attempt lasts too"],
)
def test_a_hold_passes_a_minute_only_to_wait_for_far_longer_attempts(
    cores, failures, after_s, is_held, is_set_apart
):
    pool = Pool(*cores, tasks=sum(cores))
    plans = [
        pool.fail(worker, after_s=after_s, oldest=True)
        for worker, number in zip(pool.workers, failures, strict=False)
        for _ in range(number)
    ]
    pool.sim.advance(65 - after_s)

    assert [not plan.result for plan in plans] == [is_held] * 2
    assert pool.category.is_set_apart == is_set_apart


def test_a_minute_counts_from_the_first_held_failure_and_the_probes_then_go_on():
    pool = Pool(1, 1)
    worker = pool.workers[0]
    last = pool.fail(worker, 2, 30)
    pool.fail(worker, 3, 5)
    assert not last.result

    pool.sim.advance(16)
    assert last.result and pool.standing(worker).trust is Trust.PROBING
    assert not pool.fail(worker).result


def test_failures_are_held_again_after_a_minute_if_a_peer_has_succeeded():
    pool = Pool(1, 1, tasks=2)
    worker, peer = pool.workers
    pool.submit(1, category="other")
    pool.succeed(peer)
    pool.submit(20)
    first = pool.fail(worker, after_s=25)
    pool.fail(worker, 5, 11)
    pool.sim.advance(6)

    assert first.result and not pool.fail(worker).result


@pytest.mark.parametrize(("accused", "is_held"), [(0, True), (1, False)])
def test_with_no_work_left_a_hold_awaits_the_workers_last_attempt_only_if_a_later_task_succeeded(
    accused, is_held
):
    pool = Pool(1, 1, tasks=3)
    plan = pool.fail(pool.workers[accused])
    pool.succeed(pool.workers[1 - accused], after_s=0)
    assert (not plan.result) == is_held

    pool.sim.advance(10)
    assert plan.result


def test_a_worker_that_leaves_is_judged_on_what_it_has_done():
    pool = Pool(1, 1, tasks=90)
    worker, peer = pool.workers
    plan = pool.fail(worker, 3, 0.1)
    pool.succeed(peer, 70, 0.06)
    pool.sim.lose(worker)
    pool.sim.advance(20)

    assert pool.sim.said("is quarantined") and not plan.result and pool.state.records[plan.id].state != "held"


@pytest.mark.parametrize("is_veteran", [False, True])
def test_a_worker_with_a_record_is_convicted_when_its_last_attempt_fails_unless_it_has_mended(is_veteran):
    pool = Pool(4, 1, tasks=15)
    worker, peer = pool.workers
    pool.succeed(peer, 10)
    standing = pool.standing(worker)
    standing.convictions, standing.successes = 1, int(is_veteran)
    pool.fail(worker, 3, 0, oldest=True)
    assert not standing.is_barred

    pool.fail(worker, after_s=0)
    assert standing.is_barred == pool.category.is_set_apart == (not is_veteran)
    assert pool.category.discounted == (0 if is_veteran else 4)


def test_a_failure_and_the_success_that_excuses_it_may_share_a_turn():
    pool = Pool(1, 2)
    name, (first, second) = pool.workers[1].name, pool.workers[1].running
    pool.sim.tell(events.AttemptsEnded(name, [failure(first, 1, Outcome.EXIT, "no"), Result(second, 1)]))
    pool.sim.step()

    assert pool.sim.plans[first].outcome is Outcome.EXIT


def test_a_conviction_takes_the_failures_off_the_tasks_and_the_category():
    pool = Pool(1, 1, max_attempts=1)
    pool.state.policy.on_failures = "halt"
    worker, category = pool.workers[0], pool.category
    plan = pool.convict(*pool.workers)

    assert category.failures == category.discounted == category.convicted_failures == 17
    assert category.failure_run is None and category.worker_errors == {" broken"}
    assert not plan.result and not pool.state.records[plan.id].history.unstaged_on
    assert not pool.state.pool.workers[worker.name].usable and pool.sim.said("is quarantined for 10 min")


def test_what_a_barred_worker_was_still_running_runs_again_if_it_fails():
    pool = Pool(2, 1)
    worker = pool.workers[0]
    pool.convict(*pool.workers)
    plan = pool.fail(worker)

    assert not plan.result and pool.category.failures == 17 and pool.standing(worker).streak is None


def test_a_held_task_that_fits_no_other_worker_any_more_gets_its_failure():
    pool = Pool(2, 1)
    worker, peer = pool.workers
    pool.convict(worker, peer)
    record, standing = pool.state.records[next(iter(worker.running))], pool.standing(worker)
    pool.sim.tell(steering.Drain(peer.name))
    lifecycle.withdraw(pool.state, record)
    quarantine.hold_or_deliver(pool.state, record, standing, failure(record.task.id, 1, Outcome.EXIT, "no"))

    assert pool.sim.scheduler.unreported_result(record.task.id).outcome is Outcome.EXIT


def test_a_task_that_avoids_some_workers_avoids_the_convicted_one_too():
    pool = Pool(2, 1)
    worker = pool.workers[0]
    pool.convict(*pool.workers)
    history = pool.state.records[next(iter(worker.running))].ensure_history()
    history.unstaged_on = frozenset({"elsewhere"})
    pool.fail(worker)

    assert history.unstaged_on == {"elsewhere", worker.name}


@pytest.mark.parametrize("other_task", ["runs on", "succeeded since", "succeeded before"])
def test_a_worker_that_is_useful_in_another_category_is_barred_from_only_one(other_task):
    pool = Pool(1, 2, tasks=2)
    peer, worker = pool.workers
    if other_task == "succeeded since":
        pool.fail(worker)
    pool.submit(1, category="other")
    if other_task != "runs on":
        pool.succeed(worker)
    pool.submit(60)
    if other_task == "succeeded before":
        pool.succeed(worker, 2, oldest=True)
        pool.fail(worker, oldest=True)
    while not pool.standing(worker).is_barred:
        pool.succeed(peer)
        is_other_first = other_task == "runs on" and next(iter(worker.running)) == 3
        pool.fail(worker, oldest=not is_other_first)

    is_useful = other_task != "succeeded before"
    assert bool(pool.sim.said("is quarantined for work")) == is_useful
    assert pool.submit(1, category="other")[0].workers == [worker] * is_useful
    pool.sim.advance(601)
    assert pool.state.pool.workers[worker.name].is_suspect != is_useful
    assert not pool.standing(worker).successes


def test_a_quarantine_outlasts_an_earlier_bar_in_one_category():
    pool = Pool(1, 1)
    pool.convict(*pool.workers)
    worker = pool.state.pool.workers[pool.workers[0].name]
    worker.quarantined_until += 100
    pool.sim.advance(601)

    assert worker.health is WorkerHealth.QUARANTINED


def test_a_suspect_is_doubted_at_once_and_only_its_own_success_clears_its_host():
    pool = Pool(1, 1, tasks=80)
    worker, peer = pool.workers
    neighbour = pool.sim.add_worker(host=worker.offer.host)
    pool.succeed(neighbour)
    pool.convict(worker, peer)
    pool.fail(neighbour)
    pool.succeed(neighbour)
    suspect = pool.sim.add_worker(host=worker.offer.host)
    pool.fail(suspect)
    assert not pool.standing(suspect).is_trusted

    pool.succeed(suspect)
    assert not pool.state.pool.convicted
