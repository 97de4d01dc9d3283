"""Quarantine and the breaker, both ways: the waste that they save, and their false alarms.

python -m benchmarks.failure_study [--runs 1000] [--only records|broken|sound|delay]
"""

import argparse
import functools
import statistics

from tests.scheduler import workloads
from workyard.model.units import show_duration

POOLS = (1, 2, 4, 16)
OWN_FAILURES = {
    f"{failing:.0%} failing, {'in bunches' if bunched else 'at random'}": {
        "failing": failing,
        "bunched": bunched,
    }
    for failing in (0.5, 0.9)
    for bunched in (False, True)
}


def describe(title, run, **options):
    for guarded in (False, True):
        sim = run(guarded=guarded, **options)
        counts = sim.snapshot().tasks
        print(
            f"{title}, {'guarded' if guarded else 'unguarded'}: {counts.dispatched:,} attempts, "
            f"{counts.succeeded:,} successes, {counts.wasted_core_s / 3600:,.0f} core-hours wasted, "
            f"{workloads.convictions(sim)} quarantined, halted: {workloads.halted(sim)}, "
            f"{show_duration(sim.now)}",
            flush=True,
        )


def records(runs):
    for failing in (1, 0.9, 0.5):
        describe(f"Pipeline, {failing:.0%} failing", workloads.phytooracle, failing=failing)
    for bad in (14, 42):
        describe(f"Search, {bad} of 57 workers bad", workloads.shadho, bad_workers=bad)
    evenly = {"failing": workloads.SHADHO_FAILING, "tasks": 17_561}
    describe("Search, failures spread evenly", workloads.shadho, **evenly)
    for gpus in (None, 4):
        sims = (workloads.shadho(seed, gpus=gpus, **evenly) for seed in range(min(runs, 20)))
        halts = sum(map(workloads.halted, sims))
        print(f"The same, asking for {gpus or 0} GPUs: {halts} of {min(runs, 20)} runs halted")


def broken(runs):
    print("| Workers | Bad | From | Runs | Most tasks failed | Runs over the promise |")
    for workers, bad in ((2, 1), (4, 1), (4, 3), (20, 15)):
        for turning in (False, True):
            failed, over, number = [], 0, max(1, runs // 25)
            for seed in range(number):
                sim = workloads.broken(seed, workers, bad, turning)
                failed.append(workloads.failed(sim))
                over += failed[-1] > turning * bad * (5 + sim.workers["w1"].offer.resources.cores)
            when = "mid-run" if turning else "the start"
            print(f"| {workers} | {bad} | {when} | {number} | {max(failed)} | {over} |", flush=True)


def sound(runs):
    """A halt is false if it stopped a task that would have succeeded."""
    kinds = {"Mixed sizes": workloads.mixed, "An outage": workloads.outage}
    kinds |= {title: functools.partial(on_any_pool, **options) for title, options in OWN_FAILURES.items()}
    print("| Workload | Runs | False halts | False quarantines | Their seeds |")
    for title, run in kinds.items():
        halts, quarantines = [], []
        for seed in range(runs):
            sim = run(seed)
            halts += [seed] * workloads.halted_wrongly(sim)
            quarantines += [seed] * bool(workloads.convictions(sim))
        print(f"| {title} | {runs} | {len(halts)} | {len(quarantines)} | {halts + quarantines} |", flush=True)


def on_any_pool(seed, **options):
    """Small pools have the least evidence, so they get most of the runs."""
    return workloads.honest(seed, 200 if seed % 100 == 99 else POOLS[seed % len(POOLS)], **options)


def delay(runs):
    """How much longer a run takes with the guards than without."""
    print("| Workload | " + " | ".join(f"{workers} workers" for workers in POOLS) + " |")
    for title, options in OWN_FAILURES.items():
        cells = []
        for workers in POOLS:
            run = functools.partial(workloads.honest, workers=workers, **options)
            pairs = ((run(seed), run(seed, guarded=False)) for seed in range(min(runs, 20)))
            ratios = [sim.now / bare.now for sim, bare in pairs if not workloads.halted(sim)]
            cells.append(f"{statistics.fmean(ratios) - 1:.1%}")
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main():
    studies = {study.__name__: study for study in (records, broken, sound, delay)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="for each kind of workload")
    parser.add_argument("--only", choices=studies)
    options = parser.parse_args()
    for name, study in studies.items():
        if options.only in (None, name):
            study(options.runs)


if __name__ == "__main__":
    main()
