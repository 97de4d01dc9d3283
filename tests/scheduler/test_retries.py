"""Losses, restarts, retries, wall time and fast abort."""

import pytest
from msgspec.structs import replace

from tests.scheduler.simulation import Simulation
from workyard.model.policy import Policy
from workyard.model.result import Outcome, Result
from workyard.model.task import Task
from workyard.scheduler import events


def test_task_of_a_lost_worker_runs_elsewhere(sim):
    first = sim.add_worker()
    task = sim.submit(60)
    sim.advance(30)
    sim.lose(first)
    second = sim.add_worker()
    sim.run_until_idle()

    assert task.workers == [first, second] and task.outcome is Outcome.SUCCESS
    assert [result.outcome for result in sim.retried] == [Outcome.LOST]


@pytest.mark.parametrize(
    ("spec", "starts"), [({}, 5), ({"max_attempts": 2}, 2), ({"retry_on_loss": False}, 1)]
)
def test_a_task_that_keeps_losing_workers_fails(sim, spec, starts):
    task = sim.submit(60, **spec)
    while not task.result:
        worker = sim.add_worker()
        sim.advance(1)
        sim.lose(worker)

    assert (task.outcome, len(task.starts)) == (Outcome.LOST, starts)


@pytest.mark.parametrize(("spec", "end"), [({}, Simulation.evict), ({"max_attempts": 0}, Simulation.lose)])
def test_evictions_cost_nothing_and_neither_do_losses_without_a_limit(sim, spec, end):
    task = sim.submit(60, **spec)
    for _ in range(10):
        worker = sim.add_worker()
        sim.advance(1)
        end(sim, worker)
    sim.add_worker()
    sim.run_until_idle()

    assert task.outcome is Outcome.SUCCESS


def test_a_worker_that_returns_in_time_keeps_its_attempt(sim):
    worker = sim.add_worker()
    task = sim.submit(60)
    for _ in range(8):
        sim.advance(5)
        sim.cut(worker)
        sim.rejoin(worker)
    sim.run_until_idle()

    assert task.workers == [worker] and task.outcome is Outcome.SUCCESS


def test_a_superseded_attempt_is_dropped_and_its_result_ignored(sim):
    first = sim.add_worker()
    task = sim.submit(60)
    second = sim.add_worker()
    sim.advance(30)
    sim.cut(first)
    sim.rejoin(first)
    sim.tell(events.AttemptsEnded(first.name, [Result(task.id, 1), Result(task.id, 2)]))
    sim.tell(events.AttemptsEnded(second.name, [Result(task.id, 1)]))

    assert not first.running and not sim.scheduler.holds(first.name, task.id, 1)
    assert sim.run_until_idle() == pytest.approx(90, abs=0.01)


def test_a_restored_task_waits_for_its_worker_and_then_counts_as_lost(sim):
    spec, returns, is_gone = sim.spec(), sim.plan(1), sim.plan(1)
    sim.tell(events.Restored(spec, Task(returns.id, spec.id, b"", 3), "w2"))
    sim.tell(events.Restored(spec, Task(is_gone.id, spec.id, b"", 1), "gone"))
    offer = sim.add_worker().offer
    sim.advance(29)
    assert not returns.starts and not is_gone.starts

    held = {returns.id: 3, is_gone.id: 1}
    sim.tell(events.WorkerJoined(replace(offer, worker="w2"), "", held))
    assert sim.scheduler.holds("w2", returns.id, 3) and not sim.scheduler.holds("w2", is_gone.id, 1)
    sim.tell(events.AttemptsEnded("w2", [Result(returns.id, 3)]))
    sim.tell(events.WorkerLeft("w2"))
    sim.run_until_idle()
    assert not returns.starts and returns.outcome is Outcome.SUCCESS
    assert is_gone.started_at == pytest.approx(30, abs=0.01)


def test_outputs_on_their_way_hold_no_room(sim):
    sim.output_s = 50
    sim.add_worker()
    _, second = sim.submit_many(2, 10)
    sim.advance(11)

    counts = sim.snapshot().tasks
    assert second.starts and (counts.running, counts.with_results, counts.succeeded) == (1, 1, 0)


def test_a_failure_is_not_run_again_unless_asked(sim):
    sim.add_workers(2)
    task = sim.submit(fails=Outcome.EXIT)
    sim.run_until_idle()

    assert len(task.starts) == 1 and task.result.detail.host == "node1"
    assert task.ended_at < 1.01


def test_retries_wait_and_prefer_another_host(sim):
    first, _ = sim.add_workers(2, host="a")
    other = sim.add_worker(host="b")
    task = sim.submit(fails=Outcome.EXIT, retries=1, retry_delay_s=30)
    sim.run_until_idle()

    assert task.workers == [first, other] and task.started_at == pytest.approx(31, abs=0.01)
    assert task.outcome is Outcome.EXIT


def test_a_retry_settles_for_the_same_host_when_the_others_stay_busy(sim):
    _, worker = sim.add_workers(2)
    sim.submit(1000, category="long")
    task = sim.submit(fails=Outcome.EXIT, retries=1)
    sim.advance(20)

    assert task.workers == [worker, worker]


@pytest.mark.parametrize(("workers", "starts"), [(1, 1), (2, 2), (5, 3)])
def test_staging_is_tried_on_three_workers_at_most(sim, workers, starts):
    sim.add_workers(workers)
    task = sim.submit(fails=Outcome.STAGING)
    sim.run_until_idle()

    assert len(task.starts) == len(set(task.workers)) == starts and task.outcome is Outcome.STAGING


def test_an_initializer_that_fails_everywhere_is_given_up(sim):
    sim.add_workers(10)
    tasks = sim.submit_many(20, fails=Outcome.STAGING, initializer=b"load")
    sim.run_until_idle()

    assert all(task.outcome is Outcome.STAGING for task in tasks)
    assert sum(len(task.starts) for task in tasks) <= 3 * 20 + 10


def test_a_task_whose_initializer_keeps_failing_tries_each_worker_that_has_not_failed(sim):
    workers = sim.add_workers(6)
    task = sim.submit(fails=Outcome.STAGING, initializer=b"load")
    sim.run_until_idle()

    assert len(task.starts) == 6 and set(task.workers) == set(workers)


def test_nothing_starts_that_is_declared_not_to_fit_the_wall_time(sim):
    sim.add_worker(time_left_s=100)
    task = sim.submit(10, expected_s=200)
    sim.advance(5)
    assert "needs 3.3 min of wall time, and the best offer is 1.7 min" in sim.notices[0]

    lasting = sim.add_worker(time_left_s=300)
    sim.run_until_idle()
    assert task.workers == [lasting]


def test_ten_minutes_of_work_on_one_minute_workers_loses_no_attempt(sim):
    plans = sim.submit_many(40, 14)
    while sim.scheduler.unfinished():
        sim.add_worker(time_left_s=60)
        sim.advance(60)

    assert all(len(plan.starts) == 1 and plan.outcome is Outcome.SUCCESS for plan in plans)
    assert len(sim.workers) == 10


def test_an_eviction_at_wall_time_teaches_factories_to_ask_for_more(sim):
    sim.submit(1000)
    for _ in range(3):
        sim.add_worker(time_left_s=600)
        sim.advance(601)

    assert 480 < sim.snapshot().demand[0].expected_s <= 600
    assert len(sim.said("outlasted three workers")) == 1


@pytest.mark.parametrize(("multiple", "ends_by"), [(0, 1000), (3, 200)])
def test_fast_abort_reruns_stragglers_and_drops_a_slow_worker(multiple, ends_by):
    sim = Simulation(Policy(fast_abort=multiple))
    slow, *_ = sim.add_workers(4)
    slow.slowness = 100
    plans = sim.submit_many(50, 10)

    assert sim.run_until_idle() == pytest.approx(ends_by, rel=0.2)
    assert all(plan.outcome is Outcome.SUCCESS for plan in plans)
    assert [worker for _, worker in sim.dismissed] == [slow][:multiple]


def test_fast_abort_lets_a_task_that_is_slow_everywhere_finish():
    sim = Simulation(Policy(fast_abort=2))
    sim.add_workers(3)
    sim.submit_many(12, 10)
    slow = sim.submit(45)
    sim.run_until_idle()

    assert slow.outcome is Outcome.SUCCESS and len(slow.starts) > 1 and not sim.dismissed


def test_a_retry_spent_on_a_worker_that_proves_bad_is_given_back(sim):
    bad = sim.add_worker(fails_in_s=0.1)
    task = sim.submit(200, fails=Outcome.EXIT, retries=1)
    sim.add_workers(3)
    sim.submit_many(300, 1, retries=1)
    sim.run_until_idle()

    assert sim.said("is quarantined")
    assert [worker is bad for worker in task.workers] == [True, False, False]


@pytest.mark.parametrize("submit_at", [0, 200], ids=["before", "during"])
def test_a_task_that_cannot_be_staged_does_not_wait_for_a_quarantined_worker(sim, submit_at):
    sim.add_workers(2)
    sim.add_worker(fails_in_s=0.1)
    sim.submit_many(100, 1)
    sim.advance(submit_at)
    plan = sim.submit(0.1, fails=Outcome.STAGING, priority=1)

    assert sim.run_until_idle() < submit_at + 100 and sim.snapshot().pool.quarantined == 1
    assert plan.outcome is Outcome.STAGING
