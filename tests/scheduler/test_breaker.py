"""Doomed work is diagnosed and stopped."""

import pytest

from tests.scheduler import workloads
from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.policy import Policy
from workyard.model.result import Outcome
from workyard.model.task import SESSION_SHIFT


def doomed(sim, workers=4, **spec):
    sim.add_workers(workers, 8)
    return sim.submit_many(100, 600, **{"fails": Outcome.EXIT, "cores": 8} | spec)


def started(plans):
    return sum(len(plan.starts) for plan in plans)


def test_a_doomed_pipeline_halts_after_one_wave_and_the_probes():
    sim = workloads.phytooracle()

    assert started(sim.plans.values()) <= 96 + 8 + 14
    assert sim.snapshot().tasks.wasted_core_s < 2100 * 3600
    assert len(sim.dismissed) == 96 and sim.dismissed[90][0] < sim.now - 3600
    assert ["alike" in sim.notices[0], "Only 2" in sim.notices[1], "is halted" in sim.notices[2]] == [
        True
    ] * 3


def test_nine_failures_in_ten_neither_halt_nor_slow_a_long_run():
    guarded, bare = (workloads.phytooracle(failing=0.9, guarded=guarded) for guarded in (True, False))

    assert not workloads.halted(guarded) and guarded.now < 1.02 * bare.now


@pytest.mark.parametrize(("failures", "is_halted"), [(69, False), (100, True)])
def test_work_that_has_never_succeeded_halts_only_after_seventy_failures(sim, failures, is_halted):
    worker = sim.add_worker(fails_in_s=3600)
    sim.after(3600 * failures, setattr, worker, "fails_in_s", None)
    plans = sim.submit_many(100, 3600)
    sim.run_until_idle()

    assert workloads.halted(sim) == is_halted and started(plans) == (71 if is_halted else 100)


def test_a_halt_spares_other_categories_and_can_be_undone(sim):
    other = sim.submit(10**5, category="other")
    plans = doomed(sim)
    child = sim.submit(after=[plans[-1]], category="other")
    sim.advance(3 * 10**4)

    halted = [plan for plan in plans if plan.outcome is Outcome.HALTED]
    assert len(halted) == 100 - started(plans) >= 28
    assert "workyard explain sim" in halted[0].result.detail.message
    assert child.outcome is Outcome.PARENT_FAILED and not other.result and not sim.dismissed
    assert sim.submit(cores=8).outcome is Outcome.HALTED

    assert sim.tell(steering.Reopen("work")) and not sim.tell(steering.Reopen("work"))
    assert sim.submit(cores=8).outcome is None


def test_factories_see_only_the_probes_and_their_idle_workers_are_released(sim):
    sim.add_workers(6, 8, factory="f")
    sim.submit_many(100, 600, fails=Outcome.EXIT, cores=8)
    sim.advance(1900)

    (demand,) = sim.snapshot().demand
    assert (demand.waiting + demand.on_workers, sim.snapshot().pool.connected) == (2, 2)


def test_one_successful_probe_reopens_the_category(sim):
    sim.add_workers(4, 8)
    plans = [sim.plan(600, fails=Outcome.EXIT if index < 20 else None) for index in range(100)]
    sim.submit_plans(plans, sim.spec(cores=8))
    sim.step()
    sim.run_until_idle()

    assert sim.said("full width again") and workloads.failed(sim) == 20


@pytest.mark.parametrize(
    ("policy", "spec"), [(Policy(on_failures="continue"), {}), (Policy(), {"exit_is_result": True})]
)
def test_the_breaker_can_be_off_and_ignores_work_queue_exit_codes(policy, spec):
    sim = Simulation(policy)
    plans = doomed(sim, **spec)
    sim.run_until_idle()

    assert started(plans) == 100


def test_failures_of_one_size_halt_no_task_of_another(sim):
    sim.add_workers(4, 8)
    corrupt = sim.submit_many(40, 600, fails=Outcome.EXIT, cores=8, memory_mb=200)
    sound = sim.submit_many(40, 600, cores=8, memory_mb=100)
    sim.run_until_idle()

    assert {plan.outcome for plan in sound} == {Outcome.SUCCESS} and started(corrupt) == 40


def test_a_kind_that_comes_after_a_halt_is_probed_too(sim):
    doomed(sim)
    sim.add_worker(local=True)
    sim.run_until_idle()
    later = sim.submit_many(5, cores=1)
    sim.run_until_idle()

    assert sim.said("It is halted") and {plan.outcome for plan in later} == {Outcome.SUCCESS}


def test_a_halt_does_not_stop_a_program_that_starts_after_it(sim):
    doomed(sim)
    sim.run_until_idle()
    spec = sim.spec(cores=8)
    spec.id |= 1 << SESSION_SHIFT
    (mended,) = sim.submit_plans([sim.plan(1)], spec)
    sim.add_worker(8)
    sim.run_until_idle()

    assert sim.said("It is halted") and mended.outcome is Outcome.SUCCESS


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("minutes", [1, 29])
def test_work_that_has_succeeded_sits_out_an_outage_and_keeps_its_workers(seed, minutes):
    sim = workloads.outage(seed, 60 * minutes, retries=3)

    assert not workloads.halted(sim) and not workloads.convictions(sim) and not sim.dismissed


def test_probes_back_off_in_an_outage_and_the_halt_comes_after_half_an_hour(sim):
    sim.add_workers(4, 256)
    sim.submit_many(100, 1, cores=256)
    later = sim.submit_many(500, 1, cores=256, fails=Outcome.EXIT)

    assert 30 * 60 < sim.run_until_idle() < 33 * 60
    assert workloads.halted(sim) and started(later) < 150


def test_a_halt_waits_for_every_retry_that_is_due(sim):
    plans = doomed(sim, retries=2, retry_delay_s=5000)
    sim.run_until_idle()

    assert workloads.halted(sim)
    assert {(len(plan.starts), plan.outcome) for plan in plans} == {(0, Outcome.HALTED), (3, Outcome.EXIT)}


@pytest.mark.parametrize("seed", [0, 3, 5])
def test_rare_successes_on_gpus_are_found(seed):
    assert not workloads.halted(workloads.shadho(seed, failing=workloads.SHADHO_FAILING, tasks=3000, gpus=4))


def test_cheap_failures_are_all_run(sim):
    sim.add_workers(4)
    plans = sim.submit_many(300, 1, fails=Outcome.EXIT)
    sim.run_until_idle()

    assert started(plans) == 300 and len(sim.notices) == 1


def test_an_attempt_that_outlives_the_failures_prevents_a_halt(sim):
    sim.add_workers(4, 100)
    plans = [sim.plan(3000)] + [sim.plan(10, fails=Outcome.EXIT) for _ in range(100)]
    sim.submit_plans(plans, sim.spec(cores=100))
    sim.step()
    sim.run_until_idle()

    assert not workloads.halted(sim)


def test_a_moment_of_delay_among_very_quick_failures_does_not_prevent_a_halt(sim):
    sim.add_worker(100_000)
    plans = [sim.plan(1 if index % 10 == 0 else 0.05, fails=Outcome.EXIT) for index in range(200)]
    sim.submit_plans(plans, sim.spec(cores=50_000))
    sim.run_until_idle()

    assert workloads.halted(sim) and not sim.said("full width again")


def test_a_category_that_breaks_after_many_successes_halts(sim):
    sim.add_workers(4, 8)
    sim.submit_many(100, 600, cores=8)
    later = sim.submit_many(200, 600, cores=8, fails=Outcome.EXIT)
    sim.run_until_idle()

    assert started(later) < 25


def test_no_worker_is_released_while_attempts_of_the_first_wave_may_yet_last():
    sim = Simulation(checked=False)
    sim.add_workers(70, 20, fails_in_s=3)
    sim.add_workers(5, 20)
    sim.submit_many(2000, 600, cores=20)
    sim.advance(30)

    assert sim.said("full width again") and not sim.dismissed
