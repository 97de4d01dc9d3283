"""Packing, order, dependencies and cancellation."""

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.data import Blob
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.result import Detail, Outcome, Result
from workyard.model.task import Extra, Parent, Task
from workyard.scheduler import events


def in_order(plans):
    return sorted(plans, key=lambda plan: plan.started_at)


@pytest.mark.parametrize(
    ("stated", "at_once"),
    [({}, 8), ({"cores": 3}, 2), ({"memory_mb": 2500}, 3), ({"disk_mb": 2000}, 4), ({"gpus": 1}, 2)],
)
def test_tasks_pack_by_their_scarcest_resource(sim, stated, at_once):
    sim.add_worker(8, gpus=2)
    sim.submit_many(20, **stated)

    assert sim.snapshot().tasks.running == at_once


def test_higher_priority_goes_first_and_then_submission_order(sim):
    low = sim.submit(priority=-1)
    first, second = sim.submit(category="b"), sim.submit(category="a")
    third = sim.submit(category="b", memory_mb=10)
    high = sim.submit(priority=0.5)
    sim.add_worker()
    sim.run_until_idle()

    assert in_order([low, first, second, third, high]) == [high, first, second, third, low]


def test_features_and_python_choose_the_worker(sim):
    plain = sim.add_worker(python="cpython-3.10")
    special = sim.add_worker(features=("avx",), exclusive=True)
    newer = sim.add_worker(python="cpython-3.13")
    featured = sim.submit_many(3, features=("avx",))
    functions = sim.submit_many(3, python="cpython-3.13")
    others = sim.submit_many(6)
    sim.run_until_idle()

    assert {plan.workers[0] for plan in featured} == {special}
    assert {plan.workers[0] for plan in functions} == {newer}
    assert {plan.workers[0] for plan in others} == {plain, newer}


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"cores": 64}, "needs 64 cores, and the best offer is 8"),
        ({"memory_mb": 65536}, "needs 64 GB of memory, and the best offer is 7.8 GB"),
        ({"gpus": 1}, "needs 1 GPU, and the best offer is 0"),
        ({"features": ("avx",)}, "needs the feature avx"),
        ({"python": "cpython-3.13"}, "needs cpython-3.13, and node1 has cpython-3.10"),
    ],
)
def test_a_task_that_fits_nowhere_blocks_nobody_and_draws_one_warning(sim, stated, words):
    sim.add_worker(2, python="cpython-3.10")
    sim.add_worker(8, python="cpython-3.10")
    unfit = sim.submit_many(5, priority=9, **stated) + sim.submit_many(5, **stated)
    small = sim.submit_many(10)
    sim.advance(1.1)

    assert all(plan.result for plan in small)
    sim.advance(2)
    assert len(sim.notices) == 1 and words in sim.notices[0]
    assert words in sim.why(unfit[0]) and words in sim.snapshot().demand[0].unfit

    sim.add_worker(64, 65536, gpus=1, features=("avx",), python="cpython-3.13")
    sim.run_until_idle()


@pytest.mark.parametrize("seconds", [0.005, 10])
def test_a_large_task_does_not_starve_behind_small_ones(seconds):
    sim = Simulation(checked=False)
    sim.add_workers(4, 4)
    for index in range(16):
        sim.submit(seconds * (1 + index / 16))
    sim.submit_many(100, seconds)
    large = sim.submit(seconds, cores=4)
    sim.submit_many(2000, seconds)
    sim.run_until_idle()

    assert large.started_at < 25 * seconds
    assert sim.now < 1.1 * 2125 * seconds / 16


def test_tasks_waiting_for_a_gpu_leave_the_other_cores_to_later_tasks(sim):
    sim.add_worker(8, gpus=1)
    sim.submit_many(3, 100, gpus=1)
    sim.submit_many(20, 10, category="cpu")

    assert sim.snapshot().pool.in_use.cores == 8


def test_a_dependant_gets_its_parents_value(sim):
    sim.add_worker(2)
    parent = sim.submit(5)
    child = sim.submit(after=[parent])
    _, task = sim.scheduler.find(child.id)
    assert sim.why(child) == "it waits for task 1"
    sim.run_until_idle()

    assert child.started_at > 5 and task.extra.parents[0].result.value == b"1.1"


def test_a_failure_runs_down_a_long_chain_naming_its_root():
    sim = Simulation(checked=False)
    spec = sim.spec()
    chain = sim.submit_plans([sim.plan(1, fails=Outcome.EXCEPTION)], spec)
    for _ in range(5000):
        chain += sim.submit_plans([sim.plan(1)], spec, after=chain[-1:])
    sim.add_worker()
    sim.run_until_idle()

    assert chain[1].result.detail.message == "it needs task 1, which failed: ValueError: no"
    assert chain[-1].result.detail.message == (
        "it needs task 5000, which failed because it needs task 1, which failed: ValueError: no"
    )


def test_cancelling_frees_the_room_and_fails_dependants(sim):
    worker = sim.add_worker()
    running, waiting, survivor = sim.submit_many(3, 100)
    child = sim.submit(after=[waiting])
    sim.advance(1)

    assert sim.cancel(running, waiting, waiting) == 2
    sim.advance(1)
    assert (running.outcome, waiting.outcome) == (Outcome.CANCELLED, Outcome.CANCELLED)
    assert child.result.detail.message == "it needs task 2, which was cancelled"
    assert list(worker.running) == [survivor.id]


def test_start_times_and_deadlines_are_kept(sim):
    sim.add_worker()
    late = sim.submit(extra={"not_before": 50})
    overdue = sim.submit(100, extra={"deadline": 10})
    never_started = sim.submit(extra={"deadline": 5})
    sim.run_until_idle()

    assert late.started_at == pytest.approx(50, abs=0.01)
    assert (overdue.outcome, overdue.ended_at) == (Outcome.DEADLINE, 10)
    assert (never_started.outcome, never_started.starts) == (Outcome.DEADLINE, [])


def test_limits_on_running_tasks_hold():
    sim = Simulation(Policy(max_running=5, wait_for_workers=2))
    sim.tell(steering.SetCategory("few", CategoryPolicy(max_running=2)))
    sim.add_worker(8)
    few = sim.submit_many(10, category="few")
    sim.submit_many(10)
    assert sim.why(few[0]) == "nothing starts until 2 workers have connected"

    sim.add_worker(8)
    assert [category.tasks.running for category in sim.snapshot().categories] == [2, 3]
    sim.run_until_idle()


def test_a_categorys_timeout_reaches_the_worker(sim):
    sim.add_worker(2)
    sim.tell(steering.SetCategory("work", CategoryPolicy(timeout_s=7)))
    for task_id, spec in enumerate([sim.spec(), sim.spec(timeout_s=9)], 1):
        sim.tell(events.Submitted(spec, [Task(task_id, spec.id, b"")]))

    assert [assignment.spec.timeout_s for assignment in sim.scheduler.step(0).assign] == [7, 9]


def test_a_drained_worker_finishes_its_task_and_is_dismissed(sim):
    worker = sim.add_worker()
    first, second = sim.submit_many(2, 10)
    assert sim.tell(steering.Drain(worker.offer.host)) == 1
    sim.advance(20)

    assert first.outcome is Outcome.SUCCESS and not second.starts
    assert sim.dismissed == [(first.ended_at, worker)]


def test_a_blocked_host_gets_tasks_again_when_its_time_is_up(sim):
    sim.tell(steering.Block(sim.add_worker().name, 30, False))
    task = sim.submit()
    sim.run_until_idle()

    assert task.started_at == pytest.approx(30, abs=0.01)


def test_an_idle_scheduler_asks_for_no_wake_up(sim):
    sim.add_worker(2)
    sim.submit_many(200, 0.001)
    sim.run_until_idle()
    sim.advance(5)

    assert sim.scheduler.next_deadline() is None


def needing(sim, worker, size, seconds=1):
    """Submit a task whose parent's result is kept on the worker."""
    kept = Result(10**6, detail=Detail(kept_on=worker.name, parts=[Blob(b"", size)]))
    sim.temporaries.pinned[kept.id, kept.attempt] = worker, worker.link
    plan, spec = sim.plan(seconds), sim.spec("reduce")
    sim.tell(
        events.Submitted(
            spec, [Task(plan.id, spec.id, b"", extra=Extra(parents=[Parent(10**6, True, kept)]))]
        )
    )
    sim.step()
    return plan


def test_a_task_goes_to_its_data_but_does_not_wait_long_for_it(sim):
    other, keeper = sim.add_workers(2)
    first, second, third = (needing(sim, keeper, 10**8, seconds) for seconds in (1, 100, 1))
    sim.run_until_idle()

    assert first.workers == second.workers == [keeper]
    assert third.workers == [other] and third.started_at == pytest.approx(2.5, abs=0.01)


def test_a_task_with_kept_data_goes_ahead_of_its_equals(sim):
    worker = sim.add_worker()
    leaves = sim.submit_many(3)
    reduction = needing(sim, worker, 10**8)
    sim.run_until_idle()

    assert in_order([*leaves, reduction])[1] is reduction


def test_a_task_behind_hundreds_of_sizes_that_find_no_room_still_starts_at_once(sim):
    sim.add_worker(4, gpus=1)
    for extra_mb in range(200):
        sim.submit(100, gpus=1, memory_mb=100 + extra_mb)
    last = sim.submit(category="cpu")
    sim.advance(0.1)

    assert last.starts


def test_each_category_that_fits_nowhere_is_named(sim):
    sim.add_worker()
    for category in ("first", "second", "first"):
        sim.submit(cores=2, category=category)
    sim.advance(4)

    assert [notice.split()[0] for notice in sim.notices] == ["first", "second"]


def test_no_warning_comes_while_the_right_workers_are_still_joining(sim):
    sim.add_worker(features=("own",), exclusive=True)
    plain = sim.submit()
    sim.advance(60)
    sim.add_worker()
    large = sim.submit(cores=8)
    sim.advance(1)
    sim.add_worker(8)
    sim.run_until_idle()

    assert plain.result and large.result and sim.notices == []
