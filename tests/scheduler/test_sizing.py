"""Allocations: stated, guessed, learned, and by Work Queue's rules."""

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.resources import Allocation, Request
from workyard.model.result import Outcome, Usage


@pytest.mark.parametrize(
    ("stated", "policy", "allocated"),
    [
        ({}, {}, (8, 8000, 8000, 0)),
        ({"cores": 0}, {}, (8, 8000, 8000, 0)),
        ({"cores": 5}, {}, (8, 8000, 8000, 0)),
        ({"cores": 8, "memory_mb": 100}, {}, (8, 8000, 8000, 0)),
        ({"cores": 1}, {}, (1, 1000, 1000, 0)),
        ({"cores": 1, "memory_mb": 100, "disk_mb": 100}, {}, (1, 1000, 1000, 0)),
        ({"cores": 0, "memory_mb": 1000}, {}, (1, 1000, 1000, 0)),
        ({"cores": 3}, {}, (4, 4000, 4000, 0)),
        ({"cores": 1, "memory_mb": 3000}, {}, (4, 4000, 4000, 0)),
        ({"memory_mb": 1500}, {}, (1, 1600, 1600, 0)),
        ({"gpus": 1}, {}, (0, 4000, 4000, 1)),
        ({"gpus": 1, "cores": 2}, {}, (4, 4000, 4000, 1)),
        ({"cores": 3}, {"whole_shares": False}, (3, 3000, 3000, 0)),
        ({"cores": 1}, {"proportional": False}, (1, 8000, 8000, 0)),
    ],
)
def test_work_queues_allocation_rules(stated, policy, allocated):
    sim = Simulation(Policy(**policy))
    sim.add_worker(8, gpus=2)
    task = sim.submit(whole_worker=True, enforce=False, **stated)
    sim.run_until_idle()

    assert task.allocation == Allocation(*allocated)


def test_a_categorys_maximum_fills_gaps_and_its_minimum_raises(sim):
    sim.add_worker(8)
    sim.tell(steering.SetCategory("work", CategoryPolicy(most=Request(cores=2), least=Request(disk_mb=3000))))
    unstated, larger = sim.submit(whole_worker=True), sim.submit(whole_worker=True, cores=4)
    sim.run_until_idle()

    assert (unstated.allocation, larger.allocation) == (Allocation(2, 2000, 3000), Allocation(4, 4000, 4000))


def test_only_what_the_user_stated_is_a_limit(sim):
    sim.add_worker(2)
    stated = sim.submit(memory_mb=100, uses=Usage(memory_mb=500))
    unstated = sim.submit(uses=Usage(memory_mb=500), category="other")
    sim.run_until_idle()

    assert (stated.allocation, stated.outcome) == (Allocation(1, 100, memory_limit_mb=100), Outcome.MEMORY)
    assert (unstated.allocation, unstated.outcome) == (Allocation(1), Outcome.SUCCESS)
    assert len(stated.starts) == 1


def test_tasks_that_state_nothing_learn_to_pack_safely(sim):
    sim.add_worker(8)
    plans = sim.submit_many(40, 10, uses=Usage(memory_mb=2400))
    sim.run_until_idle()

    assert all(plan.outcome is Outcome.SUCCESS for plan in plans)
    assert all(len(plan.starts) == 1 for plan in plans[10:])
    assert 2400 < plans[-1].allocation.memory_mb <= 8000 / 3 and not plans[-1].allocation.memory_limit_mb


def test_one_outlier_does_not_size_the_rest(sim):
    sim.add_worker(8)
    sim.submit_many(60, uses=Usage(memory_mb=200))
    sim.submit(uses=Usage(memory_mb=6000))
    later = sim.submit_many(60, uses=Usage(memory_mb=200))
    sim.run_until_idle()

    assert max(plan.allocation.memory_mb for plan in later) < 250


def test_a_task_too_large_for_its_worker_moves_to_a_larger_one_or_fails_saying_so(sim):
    small, large = sim.add_worker(memory_mb=1000), sim.add_worker(memory_mb=4000)
    task = sim.submit(uses=Usage(memory_mb=3000))
    sim.run_until_idle()
    assert task.workers == [small, large] and task.outcome is Outcome.SUCCESS

    giant = sim.submit(uses=Usage(memory_mb=9000), category="giant")
    sim.run_until_idle()
    assert giant.outcome is Outcome.MEMORY and "no connected worker has more" in giant.result.detail.message


@pytest.mark.parametrize(("mode", "memory_mb"), [("max", 3250), ("min-waste", 500), ("max-throughput", 500)])
@pytest.mark.parametrize("whole_worker", [False, True])
def test_the_modes_warm_up_on_a_whole_worker_and_then_learn(mode, memory_mb, whole_worker):
    sim = Simulation(Policy(steady_tasks=10, proportional=True, whole_shares=False))
    sim.add_worker(32, disk_mb=100_000)
    sim.tell(steering.SetCategory("work", CategoryPolicy(sizing=mode)))
    peaks = [3000] + [400] * 15
    plans = [sim.plan(10, uses=Usage(9, peak, 10)) for peak in peaks]
    sim.submit_plans(plans, sim.spec(whole_worker=whole_worker))
    sim.step()
    sim.run_until_idle()

    assert plans[0].allocation == plans[9].allocation == Allocation(32, 8000, 100_000)
    assert plans[-1].allocation.memory_mb == memory_mb
    assert sim.snapshot().categories[0].peak.memory_mb == 3000


def test_a_first_guess_skips_warm_up_and_the_maximum_is_a_limit(sim):
    sim.add_worker(8, memory_mb=4000)
    policy = CategoryPolicy(sizing="max", first_guess=Request(1, 500), most=Request(memory_mb=3000))
    sim.tell(steering.SetCategory("work", policy))
    sim.submit(100, memory_mb=1000, uses=Usage(memory_mb=1000), category="neighbour")
    task = sim.submit(uses=Usage(memory_mb=3500))
    sim.run_until_idle()

    assert task.starts[0][2] == Allocation(1, 500, memory_limit_mb=3000)
    assert task.outcome is Outcome.MEMORY and len(task.starts) == 1


def test_a_share_that_no_guess_enlarges_still_grows_until_no_worker_is_larger(sim):
    sim.tell(steering.SetCategory("work", CategoryPolicy(sizing="max")))
    sim.add_worker(8)
    sim.submit(100, whole_worker=True, cores=2, uses=Usage(memory_mb=7000))
    plan = sim.submit(whole_worker=True, cores=2, uses=Usage(memory_mb=9000))
    sim.run_until_idle()

    assert plan.outcome is Outcome.MEMORY and len(plan.starts) < 10
