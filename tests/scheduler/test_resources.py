"""Fractions, named resources and a run's own, in the simulator."""

import pytest

from benchmarks.mixed_shapes import mixed_specs
from tests.scheduler import invariants
from tests.scheduler.simulation import Simulation
from workyard.model.policy import Policy
from workyard.model.resources import Request, Resources
from workyard.model.result import Outcome
from workyard.scheduler import events

LICENCE = {"matlab": 1}


@pytest.fixture
def licensed():
    sim = Simulation(Policy(pool_resources=Resources.of({"matlab": 2})))
    sim.add_workers(3, 4)
    return sim


def started(plans):
    return sum(bool(plan.starts) for plan in plans)


@pytest.mark.parametrize(
    ("size", "at_once"),
    [
        ({"cores": 0.1}, 40),
        ({"cores": 0.1, "gpus": 0.1}, 20),
        ({"cores": 0.1, "gpus": 0.6}, 2),
        ({"cores": 0.1, "named": {"fpga": 0.5}}, 6),
        ({"cores": 0.1, "named": {"port": 0.5}}, 3),
        ({"cores": 0.1, "pin": True}, 4),
    ],
)
def test_as_many_are_sent_as_can_really_run(sim, size, at_once):
    sim.add_worker(4, gpus=2, named={"fpga": 3, "port": 3}, indivisible=("port",), pins=True)
    plans = sim.submit_many(50, 10, **size)
    sim.advance(1)
    assert started(plans) == sim.snapshot().tasks.on_workers == at_once


def test_fractions_pack_so_as_to_leave_whole_devices_free(sim):
    sim.add_worker(8, gpus=3)
    plans = [sim.submit(10, gpus=gpus) for gpus in (0.5, 0.7, 0.3, 0.5, 1)]
    sim.advance(1)
    assert started(plans) == 5


def test_a_task_waits_for_a_worker_where_its_fraction_lies_on_one_device(sim):
    first = sim.add_worker(8, gpus=2)
    sim.submit_many(2, 100, gpus=0.6)
    task = sim.submit(1, gpus=0.5)
    sim.advance(1)
    second = sim.add_worker(8, gpus=1)
    sim.advance(2)
    assert task.workers == [second] and not first.queue


def test_a_whole_gpu_does_not_starve_behind_fractions(sim):
    sim.add_worker(8, gpus=1)
    for seconds in (1, 2, 3, 4):
        sim.submit(seconds, gpus=0.25)
    whole = sim.submit(1, gpus=1)
    sim.submit_many(100, 1.3, gpus=0.25)
    sim.run_until_idle()
    assert whole.started_at < 4.1


@pytest.mark.parametrize(
    ("size", "why"),
    [
        ({"cores": 8, "gpus": 1}, "8 cores and 1 GPU, and the nearest offer is 2 cores and 4 GPUs, on small"),
        ({"named": {"fpga": 3}}, "it needs 3 fpga, and the best offer is 2"),
        ({"named": {"fgpa": 1}}, "the best offer is 0. No worker offers fgpa, only fpga"),
        (
            {"cores": 8, "features": ("x",)},
            "the best offer is 2, among the workers that could otherwise take it",
        ),
        ({"pin": True}, "cannot pin each core that it offers"),
    ],
)
def test_the_nearest_offer_is_true_of_one_worker(sim, size, why):
    sim.add_worker(16, host="wide", named={"fpga": 2})
    sim.add_worker(2, gpus=4, host="small", features=("x",))
    task = sim.submit(**size)
    sim.advance(60)
    assert why in sim.why(task) and len(sim.said(why)) == len(sim.notices) == 1


def test_short_tasks_keep_to_the_limit_and_others_pass_them(licensed):
    limited = licensed.submit_many(200, 0.01, named=LICENCE, category="limited")
    plain = licensed.submit_many(500, 0.01)
    assert licensed.why(limited[-1]) == "it waits for 1 matlab of the run's 2"
    assert [each.waiting for each in licensed.snapshot().demand if each.category == "limited"] == [0]
    assert 1 <= licensed.run_until_idle() < 1.5
    assert max(plan.ended_at for plan in plain) < 0.6


def test_a_task_that_needs_all_the_licences_does_not_starve(licensed):
    licensed.submit(1, named=LICENCE)
    both = licensed.submit(1, named={"matlab": 2})
    licensed.submit_many(50, 0.7, named=LICENCE)
    licensed.run_until_idle()
    assert both.started_at < 1.1


def test_a_task_that_needs_more_than_the_run_has_fails_at_once(licensed):
    task = licensed.submit(named={"matlab": 3})
    assert (task.outcome, task.result.detail.message) == (
        Outcome.UNFIT,
        "it needs 3 matlab, and the run has only 2",
    )


@pytest.mark.parametrize(("back_after_s", "rerun_at"), [(5, None), (1000, 36)])
def test_a_licence_stays_with_a_worker_that_is_cut_off(licensed, back_after_s, rerun_at):
    task = licensed.submit(100, named={"matlab": 2})
    licensed.advance(1)
    licensed.cut(worker := task.workers[0])
    licensed.after(back_after_s, licensed.rejoin, worker)
    assert "until a lost or killed attempt has surely stopped" in licensed.why(task)
    licensed.run_until_idle()
    assert [round(at) for at, _, _ in task.starts[1:]] == ([rerun_at] if rerun_at else [])


def test_the_limit_holds_over_a_restart(licensed):
    plans = licensed.submit_many(6, 20, named=LICENCE)
    licensed.advance(1)
    licensed.restart()
    licensed.add_worker(4)
    licensed.after(10, licensed.rejoin, plans[0].workers[0])
    licensed.run_until_idle()
    assert [round(plan.started_at) for plan in plans] == [0, 0, 20, 20, 40, 40]


@pytest.mark.parametrize("give_up", ["cancel", "cut"])
def test_a_licence_stays_with_an_attempt_that_the_last_manager_gave_up(licensed, give_up):
    first = licensed.submit(100, named={"matlab": 2}, retry_on_loss=False)
    licensed.advance(1)
    licensed.cancel(first) if give_up == "cancel" else licensed.cut(first.workers[0])
    licensed.restart()  # The order to kill is lost with the manager.
    licensed.add_worker(4)
    second = licensed.submit(named=LICENCE)
    licensed.run_until_idle()
    assert round(second.started_at) == 36


@pytest.mark.parametrize(("is_heard", "free_at"), [(True, 2), (False, 36)])
def test_a_cancelled_task_keeps_its_licence_until_its_worker_has_heard(licensed, is_heard, free_at):
    first = licensed.submit(100, named={"matlab": 2})
    licensed.advance(1)
    licensed.cancel(first)
    if not is_heard:
        first.workers[0].link = None
        licensed.after(20, licensed.tell, events.WorkerLeft(first.workers[0].name))
        licensed.after(21, licensed.add_worker, 4)
    licensed.advance(0 if is_heard else 22)
    second = licensed.submit(named=LICENCE)
    licensed.run_until_idle()
    assert round(second.started_at) == free_at


@pytest.mark.parametrize(
    ("worker", "news", "free_at"), [("gone", "claimed", 7), ("w1", "dropped", 8), ("gone", "dropped", 35)]
)
def test_an_attempt_that_no_program_has_claimed_holds_its_licence(licensed, worker, news, free_at):
    licensed.checked = False  # The recount knows only the scheduler's own tasks.
    licensed.tell(events.Unclaimed(Request.of({"matlab": 2}), worker, "found"))
    licensed.after(7, licensed.tell, events.Unclaimed(Request.of({"matlab": 2}), worker, news))
    task = licensed.submit(named=LICENCE)
    licensed.run_until_idle()
    assert round(task.started_at) == free_at


def test_many_shapes_keep_a_large_pool_busy_and_none_falls_far_behind():
    sim = Simulation(Policy(pool_resources=Resources.of({"licence": 20})), checked=False)
    for _ in range(16):
        sim.add_worker(8, 32_000, gpus=2, named={"fpga": 2, "port": 8})
    specs = [spec for spec, _ in mixed_specs(50, sim.random) if spec.nodes == 1]
    plans = [sim.plan(sim.random.uniform(5, 15)) for _ in range(2000)]
    for plan in plans:
        sim.submit_plans([plan], sim.random.choice(specs))
    sim.step()
    while not plans[-1].starts:
        sim.advance(1)
        invariants.check(sim.scheduler.state)
        assert plans[-1].starts or sim.now < 30 or sim.snapshot().pool.in_use.cores > 0.8 * 16 * 8
    assert all(plan.starts for plan in plans[:1500])
