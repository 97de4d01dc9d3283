"""A gap between starts, and a halt that the user asked for."""

import itertools

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model.policy import CategoryPolicy, Halt
from workyard.model.result import Outcome
from workyard.model.steering import SetCategory


def test_starts_stay_apart_though_the_workers_come_late_and_together():
    sim = Simulation()
    sim.tell(SetCategory("work", CategoryPolicy(start_gap_s=5)))
    plans = sim.submit_many(6, 0.001)
    sim.advance(60)
    sim.add_workers(3, 4)
    sim.advance(1)
    assert "only every 5" in sim.why(plans[-1])
    sim.run_until_idle()
    starts = [plan.starts[0][0] for plan in plans]
    assert [later - earlier for earlier, later in itertools.pairwise(starts)] == pytest.approx(
        [5] * 5, abs=0.1
    )


@pytest.mark.parametrize(("kills", "outcome"), [(False, Outcome.SUCCESS), (True, Outcome.HALTED)])
def test_a_halt_counts_a_failure_after_its_retries_and_stops_later_submissions_too(kills, outcome):
    sim = Simulation()
    sim.tell(SetCategory("work", CategoryPolicy(halt=Halt("fail", 1, kills))))
    sim.add_workers(2, 1)
    lasting, failing = sim.submit(100), sim.submit(1, fails=Outcome.EXIT, retries=2)
    other = sim.submit(1, category="other", cores=1, priority=-1)
    sim.advance(50)
    late = sim.submit(1)
    sim.run_until_idle()
    assert (len(failing.starts), failing.outcome, lasting.outcome) == (3, Outcome.EXIT, outcome)
    assert (late.starts, late.outcome, other.outcome) == ([], Outcome.HALTED, Outcome.SUCCESS)


def test_nothing_starts_while_the_success_that_would_halt_is_kept_back():
    sim = Simulation()
    sim.tell(SetCategory("work", CategoryPolicy(halt=Halt("success", 3))))
    sim.add_worker(1)
    plans = sim.submit_plans([sim.plan(0.02, unconfirmed=True) for _ in range(50)], sim.spec())
    sim.step()
    sim.run_until_idle()
    assert sum(len(plan.starts) for plan in plans) == 3
