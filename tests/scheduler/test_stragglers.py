"""Fast abort's rules, one at a time. `test_retries.py` has whole runs."""

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.result import Outcome


def with_a_mean_of_8_s(*workers, fast_abort=2):
    sim = Simulation(Policy(fast_abort=fast_abort))
    for options in workers:
        sim.add_worker(**options)
    sim.submit_many(10, 8)
    sim.run_until_idle()
    return sim


def test_a_straggler_is_caught_though_nothing_starts_after_the_tenth_success():
    sim = Simulation(Policy(fast_abort=2))
    sim.add_worker(11)
    slow = sim.submit(100, max_attempts=1)
    sim.submit_many(10, 8)
    assert sim.scheduler.next_deadline() is None

    assert sim.run_until_idle() == pytest.approx(16, abs=2.1) and slow.outcome is Outcome.EVICTED
    assert sim.snapshot().tasks.wasted_core_s > 16


@pytest.mark.parametrize(("in_run", "in_category", "timers"), [(2, None, 1), (0, 2, 1), (2, 0, 0)])
def test_there_is_one_look_in_each_quarter_of_the_mean_while_tasks_are_out(in_run, in_category, timers):
    sim = with_a_mean_of_8_s({"cores": 10}, fast_abort=in_run)
    sim.advance(10)
    sim.tell(steering.SetCategory("work", CategoryPolicy(fast_abort=in_category)))
    sim.submit(8)
    sim.submit(8)

    assert [due - sim.now for due, *_ in sim.scheduler.state.timers.heap] == pytest.approx([2] * timers)


@pytest.mark.parametrize("why", ["turned off", "may not start twice", "returning"])
def test_a_slow_attempt_is_spared(why):
    sim = with_a_mean_of_8_s({"cores": 10})
    sim.output_s = 50 * (why == "returning")
    plan = sim.submit(1 if why == "returning" else 50, retry_on_loss=why != "may not start twice")
    if why == "turned off":
        sim.tell(steering.SetCategory("work", CategoryPolicy(fast_abort=0)))
    sim.run_until_idle()

    assert (plan.outcome, len(plan.starts)) == (Outcome.SUCCESS, 1)


@pytest.mark.parametrize(
    ("options", "is_dismissed"), [({}, True), ({"local": True}, False), ({"host": "other"}, False)]
)
def test_a_worker_that_is_slow_twice_goes_unless_it_is_local_or_on_the_only_host(options, is_dismissed):
    sim = with_a_mean_of_8_s({"cores": 3, "features": ("slow",)} | options, {"host": "other"})
    sim.advance(10)
    sim.submit_many(3, 1000, features=("slow",))
    sim.advance(20)

    assert (
        len(sim.dismissed)
        == len(sim.scheduler.state.pool.blocked)
        == len(sim.said("too slow"))
        == is_dismissed
    )
    assert len(sim.retried) == 3
