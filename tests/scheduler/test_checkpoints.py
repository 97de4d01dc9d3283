"""Tasks that can be done in parts."""

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model.policy import Policy
from workyard.model.result import Outcome


def submit(sim, seconds, spec=None, **behaviour):
    (plan,) = sim.submit_plans([sim.plan(seconds, **behaviour)], sim.spec(checkpoint=True, **spec or {}))
    sim.step()
    return plan


@pytest.mark.parametrize(("saves_every_s", "outcome"), [(4, Outcome.SUCCESS), (20, Outcome.LOST)])
def test_losses_count_only_since_the_last_checkpoint(saves_every_s, outcome):
    sim = Simulation()
    plan = submit(sim, 100, saves_every_s=saves_every_s)
    for _ in range(13):
        worker = sim.add_worker(python="python")
        sim.advance(10)
        sim.lose(worker)
    assert plan.outcome is outcome


def test_short_workers_take_it_whatever_it_is_expected_to_need_and_nobody_is_warned():
    sim = Simulation()
    plan = submit(sim, 600, {"expected_s": 600}, stops_in_s=1)
    for time_left_s in (100, 100, 100, 100, 20, 100, 100):
        sim.add_worker(python="python", time_left_s=time_left_s)
        sim.advance(time_left_s + 2)
    assert (plan.outcome, len(plan.starts), sim.notices) == (Outcome.SUCCESS, 7, [])


def test_it_waits_for_a_worker_with_checkpoints_and_time_for_its_grace():
    sim = Simulation()
    sim.add_worker()
    plan = submit(sim, 1, {"grace_s": 30})
    assert "a stock worker" in sim.why(plan)
    sim.add_worker(python="python", time_left_s=20)
    fit = sim.add_worker(python="python", time_left_s=40)
    sim.run_until_idle()
    assert plan.workers == [fit]


def test_last_parts_that_were_short_make_no_straggler_of_a_whole_task():
    sim = Simulation(Policy(fast_abort=3))
    sim.add_workers(2, python="python")
    plans = [submit(sim, seconds) for seconds in [*[2] * 30, 600]]
    sim.run_until_idle()
    assert len(plans[-1].starts) == 1
