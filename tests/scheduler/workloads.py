"""Runs for judging quarantine and the breaker. benchmarks/failure_study.py repeats them many times."""

import math
from contextlib import nullcontext
from random import Random
from unittest import mock

from tests.scheduler.simulation import Simulation
from workyard.model.policy import Policy
from workyard.model.result import Outcome
from workyard.scheduler.health import quarantine
from workyard.scheduler.tasks import lifecycle

MINUTE = 60
SHADHO_FAILING = 1 - 1 / 170
"""At this rate every worker spends a quarter of its time failing, as the bad quarter of workers did."""


def _simulation(seed, guarded):
    sim = Simulation(Policy(on_failures="halt" if guarded else "continue"), seed, checked=False)
    sim.reports_running = False
    return sim


def _deliver(state, record, _, result):
    lifecycle.settle(state, record, result)


def _finish(sim, guarded):
    unguarded = mock.patch.multiple(quarantine, failed=lambda *_: None, hold_or_deliver=_deliver)
    with nullcontext() if guarded else unguarded:
        sim.run_until_idle()
    return sim


def phytooracle(seed=0, failing=1.0, guarded=True):
    """3,493 tasks of 40 minutes, each taking all 25 cores of one of 96 workers."""
    random, sim = Random(seed), _simulation(seed, guarded)
    sim.add_workers(96, 25)
    plans = [
        sim.plan(
            40 * MINUTE * random.uniform(0.7, 1.3), fails=_maybe(random, failing, Outcome.OUTPUT_MISSING)
        )
        for _ in range(3493)
    ]
    sim.submit_plans(plans, sim.spec(whole_worker=True))
    sim.step()
    return _finish(sim, guarded)


def shadho(seed=0, bad_workers=0, failing=0.0, tasks=1000, gpus=None, guarded=True):
    """A search that keeps 100 trials out on 57 workers of 4 GPUs. Good ones take 25 minutes, failures 3 s."""
    random, sim = Random(seed), _simulation(seed, guarded)
    bad = set(random.sample(range(57), bad_workers))
    for index in range(57):
        sim.add_worker(1, gpus=4, fails_in_s=3 if index in bad else None)
    spec = sim.spec(whole_worker=True, exit_is_result=True, cores=1, gpus=gpus)

    def submit_one(_=None):
        if len(sim.plans) < tasks:
            fails = _maybe(random, failing, Outcome.OUTPUT_MISSING)
            sim.submit_plans(
                [sim.plan((3 if fails else 25 * MINUTE) * random.uniform(0.8, 1.2), fails=fails)], spec
            )

    sim.on_result = submit_one
    for _ in range(100):
        submit_one()
    sim.step()
    return _finish(sim, guarded)


def honest(seed, workers, failing, bunched=False, guarded=True):
    """Sound workers, and tasks that fail on their own merits. The seed also picks sizes and durations."""
    random, sim = Random(seed), _simulation(seed, guarded)
    cores = random.choice([1, 1, 4, 16] if workers < 50 else [1, 2])
    sim.add_workers(workers, cores)
    number = max(random.choice([50, 200, 600]), workers * cores * random.choice([2, 6]))
    good_s = random.choice([0.01, 10, 25 * MINUTE])
    bad_s = good_s * random.choice([0.002, 0.3, 1])
    bunch = max(1, round(number * failing / random.choice([1, 2, 5]))) if bunched else 1
    bunches = range(math.ceil(number / bunch))
    if bunched:
        bad = set(random.sample(bunches, min(len(bunches) - 1, round(len(bunches) * failing))))
    else:
        bad = {index for index in bunches if random.random() < failing}
    plans = [
        sim.plan(bad_s * random.uniform(0.5, 1.5), fails=Outcome.EXIT)
        if index // bunch in bad
        else sim.plan(good_s * random.uniform(0.5, 1.5))
        for index in range(number)
    ]
    sim.submit_plans(plans, sim.spec())
    sim.step()
    return _finish(sim, guarded)


def mixed(seed):
    """Sound nodes of two sizes. Tasks of two sizes share a category, and each size fails at its own rate."""
    random, sim = Random(seed), _simulation(seed, True)
    cores = random.choice([1, 4])
    sim.add_workers(random.choice([1, 3, 10]), cores, 4000)
    sim.add_workers(random.choice([1, 2, 4]), cores, 64_000)
    good_s = random.choice([0.01, 10, 25 * MINUTE])
    bad_s = good_s * random.choice([0.002, 0.3, 1])
    rates = random.sample([0, random.choice([0.1, 0.5, 1])], 2)
    for memory_mb, failing in random.sample(list(zip((500, 8000), rates, strict=True)), 2):
        endings = [_maybe(random, failing, Outcome.EXIT) for _ in range(random.choice([30, 200]))]
        plans = [
            sim.plan((bad_s if fails else good_s) * random.uniform(0.5, 1.5), fails=fails)
            for fails in endings
        ]
        sim.submit_plans(plans, sim.spec(memory_mb=memory_mb))
    sim.step()
    return _finish(sim, True)


def outage(seed, lasting_s=None, retries=None):
    """Sound workers and tasks, but a service that they all need is down for up to 25 minutes."""
    random, sim = Random(seed), _simulation(seed, True)
    cores, good_s = random.choice([1, 8, 32]), random.choice([10, 5 * MINUTE])
    workers = sim.add_workers(random.choice([2, 4, 16]), cores)
    down_at, fails_in_s = good_s * random.uniform(2, 8), random.choice([1, 10, 30])
    for worker in workers:
        sim.after(down_at, setattr, worker, "fails_in_s", fails_in_s)
    up_at = down_at + (lasting_s or random.choice([1, 5, 25]) * MINUTE)
    for worker in workers:
        sim.after(up_at, setattr, worker, "fails_in_s", None)
    retries = random.choice([0, 3]) if retries is None else retries
    spec = sim.spec(cores=cores, retries=retries, retry_delay_s=random.choice([0, 20]))
    sim.submit_plans([sim.plan(good_s * random.uniform(0.5, 1.5)) for _ in range(400)], spec)
    sim.step()
    return _finish(sim, True)


def broken(seed, workers, bad_workers, turning=False):
    """Sound tasks, and some workers that fail them all: from the start, or from a third of the way."""
    random, sim = Random(seed), _simulation(seed, True)
    cores, good_s = random.choice([1, 2, 4]), random.choice([0.01, 0.2, 10, 25 * MINUTE])
    fails_in_s = min(3, good_s / 20)
    bad = set(random.sample(range(workers), bad_workers))
    for index in range(workers):
        worker = sim.add_worker(cores, fails_in_s=fails_in_s if index in bad and not turning else None)
        if index in bad and turning:
            sim.after(50 / cores * good_s / 3, setattr, worker, "fails_in_s", fails_in_s)
    sim.submit_plans([sim.plan(good_s * random.uniform(0.5, 1.5)) for _ in range(50 * workers)], sim.spec())
    sim.step()
    return _finish(sim, True)


def _maybe(random, chance, outcome):
    return outcome if random.random() < chance else None


def halted(sim):
    return any(plan.outcome is Outcome.HALTED for plan in sim.plans.values())


def halted_wrongly(sim):
    """Whether a halt stopped a task that would have succeeded."""
    return any(plan.outcome is Outcome.HALTED and not plan.fails for plan in sim.plans.values())


def convictions(sim):
    """Counted from the workers' records, since notices stop after the first twenty."""
    standings = (
        s for category in sim.scheduler.state.categories.values() for s in category.standings.values()
    )
    return sum(bool(standing.convictions) for standing in standings) or len(sim.said("is quarantined"))


def failed(sim):
    return sum(plan.outcome is not Outcome.SUCCESS for plan in sim.plans.values())
