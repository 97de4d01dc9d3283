"""Short tasks are sent ahead, and that costs neither balance nor any promise."""

from random import Random

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model.result import Outcome


def busy(sim):
    workers = sim.workers.values()
    return sum(w.busy_core_s for w in workers) / sum(w.offer.resources.cores for w in workers) / sim.now


def warmed(sim, cores=1, **spec):
    """A worker, and a category that is known to be short."""
    worker = sim.add_worker(cores)
    sim.submit_many(5, 0.001, **spec)
    sim.run_until_idle()
    return worker


@pytest.mark.parametrize(("away_s", "seconds"), [(0.05, 0.01), (0.05, 0.2), (0.3, 0.01), (0.002, 0.001)])
def test_distant_workers_stay_busy(away_s, seconds):
    sim = Simulation(checked=False)
    sim.add_workers(2, 2, away_s=away_s)
    sim.submit_many(round(4 * max(100 * away_s, 50 * seconds, 2) / seconds), seconds)
    sim.run_until_idle()

    assert busy(sim) > 0.93
    assert all(plan.result.attempt == 1 for plan in sim.plans.values())


@pytest.mark.parametrize("order", ["together", "scattered", "last"])
def test_a_mix_of_short_and_long_tasks_ends_near_the_ideal(order):
    sim = Simulation(checked=False)
    sim.add_workers(4, 2)
    durations = [0.001] * 4000
    for index in range(16):
        place = {"together": 1000, "scattered": Random(index).randrange(4000), "last": 5000}[order]
        durations.insert(place, 10)
    sim.submit_plans([sim.plan(seconds) for seconds in durations], sim.spec())
    sim.step()

    assert sim.run_until_idle() < 1.05 * sum(durations) / 8


def test_nothing_is_sent_ahead_while_durations_are_unknown_or_long(sim):
    sim.add_worker(2)
    sim.submit_many(20, 1)
    for _ in range(3):
        assert sim.snapshot().tasks.on_workers == 2
        sim.advance(1.1)


def test_a_task_stuck_behind_a_slow_one_moves_only_once_it_is_handed_back(sim):
    first = warmed(sim)
    slow, stuck = sim.submit_plans([sim.plan(60), sim.plan(0.001)], sim.spec())
    sim.step()
    assert sim.scheduler.worker_of(stuck.id) == first.name

    second = sim.add_worker()
    sim.run_until_idle()
    assert (slow.workers, stuck.workers) == ([first], [second])
    assert stuck.ended_at < 0.3 and not sim.retried and stuck.start_number == 1


def test_a_higher_priority_overtakes_what_was_sent_ahead(sim):
    warmed(sim)
    sim.submit_many(200, 0.004)
    sim.advance(0.1)
    submitted_at = sim.now
    urgent = sim.submit(1, priority=1, category="urgent")
    sim.run_until_idle()

    assert urgent.started_at - submitted_at < 0.005


def test_tasks_that_never_started_are_not_charged_a_loss(sim):
    worker = warmed(sim)
    running, *queued = sim.submit_many(5, 0.01)
    assert sim.snapshot().tasks.on_workers == 5
    sim.lose(worker)

    assert [result.id for result in sim.retried] == [running.id]
    assert not any(sim.scheduler.state.records[plan.id].history.losses for plan in queued)


def test_a_task_that_may_not_start_twice_is_never_sent_ahead(sim):
    worker = warmed(sim, retry_on_loss=False)
    running, *others = sim.submit_many(5, 0.01, retry_on_loss=False)
    sim.advance(0.001)
    sim.lose(worker)
    sim.add_worker()
    sim.run_until_idle()

    assert running.outcome is Outcome.LOST
    assert all(plan.outcome is Outcome.SUCCESS for plan in others)


def test_a_worker_that_turns_bad_with_a_full_queue_fails_few():
    sim = Simulation(checked=False)
    bad, *_ = sim.add_workers(4, 2)
    plans = sim.submit_many(8000, 0.0005)
    sim.after(0.2, setattr, bad, "fails_in_s", 0.0001)
    sim.run_until_idle()

    assert sum(plan.outcome is not Outcome.SUCCESS for plan in plans) <= 5 + 2
    assert len(sim.said("is quarantined")) == 1


@pytest.mark.parametrize(("seconds", "fewest", "most"), [(1e-5, 1, 15), (0.01, 100, 100)])
def test_a_large_pool_gets_tiny_tasks_in_bundles_and_others_one_each(seconds, fewest, most):
    sim = Simulation()
    sim.add_workers(100, 1)
    sim.submit_many(100, seconds)
    sim.run_until_idle()

    plans = sim.submit_many(100, seconds)
    sim.run_until_idle()

    assert fewest <= len({worker for plan in plans for worker in plan.workers}) <= most
