"""A task that outgrows every worker waits for a larger one, if a factory could get it."""

import pytest

from workyard.model.resources import ALL, Resources
from workyard.model.result import Outcome, Usage
from workyard.scheduler import events

NODE = Resources(memory_mb=10_000)


def wanted_mb(sim):
    [demand] = [each for each in sim.snapshot().demand if each.waiting]
    return demand.size.memory_mb


@pytest.mark.parametrize(("obtainable_mb", "last_mb"), [(7000, 7000), (ALL, 9000)])
def test_jobs_grow_up_to_the_node_and_then_the_task_fails(sim, obtainable_mb, last_mb):
    sim.tell(events.FactoriesChanged(Resources(memory_mb=obtainable_mb)))
    sim.add_worker(memory_mb=1000, node=NODE)
    fits = sim.submit(uses=Usage(memory_mb=1500))
    sim.advance(60)
    sim.add_worker(memory_mb=wanted_mb(sim), node=NODE)
    sim.advance(60)
    assert fits.outcome is Outcome.SUCCESS

    endless, asked = sim.submit(uses=Usage(memory_mb=50_000), category="endless"), []
    sim.advance(60)
    while endless.outcome is None and len(asked) < 9:
        asked.append(wanted_mb(sim))
        sim.add_worker(memory_mb=asked[-1], node=NODE)
        sim.advance(60)
    assert (endless.outcome, asked[-1]) == (Outcome.MEMORY, last_mb) and len(asked) <= 3


def test_a_limit_that_the_user_set_gets_no_larger_job(sim):
    sim.tell(events.FactoriesChanged(NODE))
    sim.add_worker(memory_mb=1000)
    task = sim.submit(memory_mb=1000, uses=Usage(memory_mb=1500))
    sim.advance(60)
    assert task.outcome is Outcome.MEMORY


def test_where_one_task_can_kill_the_job_each_next_runs_alone_and_then_in_a_larger_job(sim):
    sim.tell(events.FactoriesChanged(NODE))
    first = sim.add_worker(2, 1000, dies_of_oom=True)
    tasks = sim.submit_many(2, 100)
    sim.advance(10)
    sim.lose(first)
    second = sim.add_worker(2, 1000, dies_of_oom=True)
    sim.advance(60)
    assert sorted(len(task.starts) for task in tasks) == [1, 2]

    sim.lose(second)
    sim.add_worker(2, 1000, dies_of_oom=True)
    sim.advance(300)
    assert {task.outcome for task in tasks} == {Outcome.SUCCESS, None}
    assert wanted_mb(sim) == 2000
