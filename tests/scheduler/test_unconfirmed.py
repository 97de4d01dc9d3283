"""Attempts that have ended, and whose results their worker keeps back."""

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.resources import Resources
from workyard.model.result import Outcome, Result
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


def chain(sim, length, seconds=0.001, **extra):
    plans = []
    for _ in range(length):
        plans += sim.submit_plans([sim.plan(seconds, unconfirmed=True)], sim.spec(), 0, plans[-1:], **extra)
    sim.step()
    return plans


@pytest.mark.parametrize(
    ("seconds", "starts_early", "waits"), [(0.001, True, 1), (0.001, False, 20), (2, True, 20)]
)
def test_a_chain_waits_once_if_its_tasks_are_brief_and_allow_it(seconds, starts_early, waits):
    sim = Simulation()
    sim.add_worker()
    chain(sim, 20, seconds, starts_early=starts_early)

    assert sim.run_until_idle() == pytest.approx(20 * seconds + 0.25 * waits, abs=0.02)


def test_all_that_was_built_on_an_evicted_attempt_runs_again_wherever_it_ran():
    sim = Simulation()
    # Only the first worker has the memory for the first task, and only the second the cores for the rest.
    doomed = sim.add_worker(cores=1, memory_mb=8000)
    sim.add_worker(cores=2, memory_mb=1000)
    [first] = sim.submit_plans([sim.plan(0.001, unconfirmed=True)], sim.spec(memory_mb=4000))
    rest = [first]
    for fails in (None, None, Outcome.EXIT):
        plan = sim.plan(0.001, fails=fails)
        rest += sim.submit_plans([plan], sim.spec(cores=2), 0, rest[-1:], starts_early=True)
    sim.step()
    sim.advance(0.2)
    assert all(len(plan.starts) == 1 and not plan.result for plan in rest)

    sim.evict(doomed)
    rest[-1].fails = None
    sim.add_worker(cores=1, memory_mb=8000)
    sim.run_until_idle()

    assert [(plan.outcome, plan.result.attempt) for plan in rest] == [(Outcome.SUCCESS, 2)] * 4


def test_cancelling_a_tentative_parent_fails_what_has_already_run_on_it():
    sim = Simulation()
    sim.add_worker()
    first, *rest = chain(sim, 3, starts_early=True)
    sim.advance(0.1)
    sim.cancel(first)

    assert [(len(plan.starts), plan.outcome) for plan in rest] == [(1, Outcome.PARENT_FAILED)] * 2


@pytest.mark.parametrize("outcome", [Outcome.CANCELLED, Outcome.UNFIT])
def test_a_task_that_is_ended_together_with_the_parent_that_it_rests_on_gets_one_result(sim, outcome):
    worker = sim.add_worker()
    [first] = sim.submit_plans([sim.plan(0.001, unconfirmed=True)], sim.spec(memory_mb=100))
    [second] = sim.submit_plans([sim.plan(1)], sim.spec(memory_mb=100), 0, [first], starts_early=True)
    sim.advance(0.1)
    if outcome is Outcome.CANCELLED:
        sim.cancel(first, second)
    else:
        sim.tell(events.WorkerLeft(worker.name))
        sim.tell(steering.FailUnfit("work", Resources(0, 100), (), "no job is that large"))
        sim.step()

    assert second.starts and first.outcome is second.outcome is outcome


@pytest.mark.parametrize("within_one_turn", [False, True])
def test_a_worker_that_rejoins_does_not_keep_a_parent_whose_dependant_was_taken_back(sim, within_one_turn):
    """The dependant may have changed the parent's output."""
    worker = sim.add_worker()
    plans = chain(sim, 2, starts_early=True)
    sim.advance(0.1)
    assert [len(plan.starts) for plan in plans] == [1, 1]
    sim.tell(events.WorkerLeft(worker.name))
    if not within_one_turn:
        sim.step()
    worker.join()
    sim.run_until_idle()

    assert [(plan.outcome, plan.result.attempt) for plan in plans] == [(Outcome.SUCCESS, 2)] * 2
