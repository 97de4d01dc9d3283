"""Attempts that have ended, and whose results their worker keeps back."""

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.result import Result
from workyard.scheduler import events


@pytest.mark.parametrize(
    ("cores", "in_run", "in_category"),
    [(1, None, None), (8, 1, None), (8, None, 1)],
    ids=["room", "run", "category"],
)
def test_the_next_task_starts_meanwhile(cores, in_run, in_category):
    sim = Simulation(Policy(max_running=in_run))
    scheduler = sim.scheduler
    sim.tell(steering.SetCategory("work", CategoryPolicy(max_running=in_category)))
    worker = sim.add_worker(cores)
    sim.submit_many(3)
    assert sim.snapshot().tasks.running == 1

    first = min(scheduler.unfinished_ids())
    sim.tell(events.AttemptsUnconfirmed(worker.name, [Result(first, 1, run_s=5.0)]))
    actions = scheduler.step(sim.now)

    assert [len(assignment.tasks) for assignment in actions.assign] == [1]
    assert not actions.finished and scheduler.holds(worker.name, first, 1)
