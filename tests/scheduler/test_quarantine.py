"""Bad workers are told from bad tasks."""

import pytest

from tests.scheduler import workloads
from workyard.model.result import Outcome


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("workers", "bad"), [(2, 1), (4, 1), (4, 3), (20, 15)])
def test_bad_workers_fail_no_task(seed, workers, bad):
    sim = workloads.broken(seed, workers, bad)

    assert workloads.failed(sim) == 0
    named = [worker for worker in sim.workers.values() if sim.said(f"worker {worker.name} on")]
    assert named == [worker for worker in sim.workers.values() if worker.fails_in_s]
    assert len(sim.said("is quarantined")) == bad and "libcuda.so" in sim.said("is quarantined")[0]


@pytest.mark.parametrize(("workers", "bad", "tasks"), [(2, 1, 20), (5, 4, 100)])
def test_bad_workers_do_not_eat_a_short_run_before_a_peer_has_a_result(sim, workers, bad, tasks):
    for index in range(workers):
        sim.add_worker(fails_in_s=3 if index < bad else None)
    sim.submit_many(tasks, 1500)
    sim.run_until_idle()

    assert (workloads.failed(sim), workloads.convictions(sim)) == (0, bad)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("bad", [1, 3])
def test_a_worker_that_turns_bad_fails_at_most_five_and_its_slots(seed, bad):
    sim = workloads.broken(seed, 4, bad, turning=True)

    assert workloads.failed(sim) <= bad * (5 + sim.workers["w1"].offer.resources.cores)


def test_a_search_survives_a_quarter_of_its_workers_failing_fast():
    sim = workloads.shadho(bad_workers=14, tasks=400)

    assert (workloads.failed(sim), workloads.convictions(sim)) == (0, 14)


def test_a_search_with_few_tasks_out_survives_three_quarters_of_its_workers_failing():
    sim = workloads.shadho(bad_workers=42, tasks=400)

    assert (workloads.failed(sim), workloads.convictions(sim)) == (0, 42)


def test_the_only_large_node_is_not_blamed_for_tasks_that_only_it_can_run(sim):
    sim.add_worker(2, 2000)
    sim.add_worker(2, 16_000)
    sim.advance(10)
    large = sim.submit_many(100, 0.01, fails=Outcome.EXIT, memory_mb=8000)
    sim.submit_many(200, 0.1, memory_mb=1000)

    assert sim.run_until_idle() < 20 and not workloads.convictions(sim) and not sim.held
    assert all(len(plan.starts) == 1 for plan in large)


@pytest.mark.parametrize("seed", [47, 84, 108, 110, 141, 173])
def test_a_kind_of_task_that_fails_on_its_own_merits_convicts_nobody(seed):
    assert not workloads.convictions(workloads.mixed(seed))


@pytest.mark.parametrize("seed", [151, 186])
def test_the_last_worker_to_recover_from_an_outage_is_not_convicted(seed):
    assert not workloads.convictions(workloads.outage(seed))


@pytest.mark.parametrize(("seed", "workers"), [(44, 4), (173, 2), (188, 8), (228, 4), (285, 2)])
def test_a_bunch_of_bad_tasks_that_falls_to_one_worker_does_not_convict_it(seed, workers):
    assert not workloads.convictions(workloads.honest(seed, workers, 0.5, bunched=True))


def test_a_bad_worker_is_caught_though_every_task_asks_for_another_size(sim):
    sim.add_workers(3)
    sim.add_worker(fails_in_s=0.01)
    for memory_mb in range(100, 300):
        sim.submit(memory_mb=memory_mb)
    sim.run_until_idle()

    assert (workloads.failed(sim), workloads.convictions(sim)) == (0, 1)


def test_the_same_failures_spread_evenly_get_a_diagnosis_and_no_halt():
    sim = workloads.shadho(failing=workloads.SHADHO_FAILING, tasks=6000)

    assert sim.said("have failed alike") and not workloads.halted(sim) and not workloads.convictions(sim)


@pytest.mark.parametrize("bunched", [False, True])
@pytest.mark.parametrize("workers", [1, 2, 4, 16])
def test_honest_failures_convict_nobody_and_nothing_runs_twice(workers, bunched):
    for seed in range(8):
        sim = workloads.honest(seed, workers, 0.5, bunched)

        assert not workloads.convictions(sim) and not workloads.halted_wrongly(sim), f"seed {seed}"
        assert all(len(plan.starts) <= 1 for plan in sim.plans.values())


def test_every_other_task_failing_in_lock_step_convicts_nobody(sim):
    sim.add_workers(2)
    sim.submit_plans([sim.plan(1, fails=Outcome.EXIT if i % 2 else None) for i in range(200)], sim.spec())
    sim.step()

    assert sim.run_until_idle() < 102 and not workloads.convictions(sim)


def test_tasks_that_fail_everywhere_are_delivered_without_delay(sim):
    sim.add_workers(4)
    sim.advance(10)
    plans = sim.submit_many(200, 0.1, fails=Outcome.EXCEPTION)

    assert sim.run_until_idle() < 15.2
    assert all(len(plan.starts) == 1 for plan in plans) and not workloads.convictions(sim)


def test_a_bad_worker_that_joins_first_does_not_eat_the_queue(sim):
    sim.submit_many(200, 0.1)
    sim.add_worker(fails_in_s=0.001)
    sim.advance(3)
    sim.add_workers(3)
    sim.run_until_idle()

    assert workloads.failed(sim) == 0


def test_a_lone_failure_is_held_for_a_minute_at_most(sim):
    sim.add_workers(2)
    _, failing = sim.submit_plans([sim.plan(3600), sim.plan(1, fails=Outcome.EXIT)], sim.spec())
    sim.step()
    sim.advance(2)
    assert sim.held == [failing.id] and "may be at fault" in sim.why(failing)

    sim.run_until_idle()
    assert failing.ended_at == pytest.approx(61, abs=0.01)


def test_a_new_worker_on_a_convicted_host_starts_as_a_suspect(sim):
    sim.add_workers(3)
    sim.add_worker(fails_in_s=0.1, host="bad")
    plans = sim.submit_many(300, 5)
    sim.advance(100)
    newcomer = sim.add_worker(8, fails_in_s=0.1, host="bad")
    assert [(w.state, w.running) for w in sim.snapshot().workers[3:]] == [("quarantined", 0), ("suspect", 1)]

    sim.run_until_idle()
    assert workloads.failed(sim) == 0 and sum(newcomer in plan.workers for plan in plans) <= 3


def test_quarantine_expires_and_a_mended_worker_is_trusted_again(sim):
    sim.add_worker()
    mended = sim.add_worker(4, fails_in_s=0.1)
    sim.submit_many(400, 5)
    sim.advance(200)
    mended.fails_in_s = None
    assert sim.snapshot().pool.quarantined == 1

    sim.advance(520)
    assert [(worker.state, worker.running) for worker in sim.snapshot().workers] == [
        ("active", 1),
        ("active", 4),
    ]


def test_workers_that_cannot_stage_fail_no_task_even_as_the_majority(sim):
    for worker in sim.add_workers(4, fails_in_s=0.01):
        worker.fails_with = Outcome.STAGING
    sim.add_worker()
    sim.submit_many(100, 1)
    sim.run_until_idle()

    assert workloads.failed(sim) == 0


def test_a_task_that_may_not_start_twice_keeps_its_failure_but_the_worker_is_still_caught(sim):
    sim.add_workers(3)
    sim.add_worker(fails_in_s=0.01)
    plans = sim.submit_many(200, 1, retry_on_loss=False)
    sim.run_until_idle()

    assert all(len(plan.starts) == 1 for plan in plans)
    assert workloads.convictions(sim) == 1 and workloads.failed(sim) < 25


def test_failures_are_held_only_once_while_the_only_peer_is_busy_with_other_work(sim):
    sim.add_worker()
    sim.submit(10_000, category="other")
    sim.add_worker()
    sim.advance(10)
    plans = sim.submit_many(2000, 1, fails=Outcome.EXIT)
    sim.advance(115)

    assert plans[0].ended_at == pytest.approx(71, abs=0.1)
    assert sim.snapshot().tasks.held == 0 and sum(bool(plan.result) for plan in plans) > 50


@pytest.mark.parametrize(
    ("good_s", "bad_s", "is_slowed"), [(10, 2, False), (10, 1, True), (0.05, 0.05, True)]
)
def test_only_a_worker_that_fails_quickly_is_slowed_down(sim, good_s, bad_s, is_slowed):
    sim.add_worker()
    bad = sim.add_worker(fails_in_s=bad_s)
    sim.advance(10)
    plans = sim.submit_many(100, good_s)
    sim.run_until_idle()

    starts = sorted(at for plan in plans for at, worker, _ in plan.starts if worker is bad)
    assert (starts[12] - starts[11] > bad_s + 0.02) == is_slowed and workloads.failed(sim) == 0


def test_a_worker_whose_slow_failures_overlap_is_caught(sim):
    sim.add_workers(3, 4)
    sim.add_worker(4, fails_in_s=3)
    sim.advance(10)
    for _ in range(16):
        sim.submit(10)
        sim.advance(0.1)
    sim.submit_many(200, 10)
    sim.advance(100)

    assert workloads.convictions(sim) == 1 and not any(plan.outcome for plan in sim.plans.values())
