"""Quarantine and the breaker, both ways: the waste that they save, and their false alarms.

python -m benchmarks.failure_study [--runs 1000] [--only records|broken|honest|sound]
"""

import argparse
import statistics

from tests.scheduler import workloads
from workyard.model.units import show_duration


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


def honest(runs):
    print("| Failures | Failing | Workers | Runs | False halts | False quarantines | Slower by |")
    for bunched, failing in ((False, 0.5), (True, 0.5), (True, 0.9), (False, 0.9)):
        for workers in (1, 2, 4, 16, 200):
            share = 40 if workers > 50 else 4
            outcomes = [trial(seed, workers, failing, bunched) for seed in range(max(1, runs // share))]
            print(row(workers, failing, bunched, outcomes), flush=True)


def sound(runs):
    print("| Workload | Runs | False halts | False quarantines |")
    for title, run in (("Mixed sizes", workloads.mixed), ("An outage", workloads.outage)):
        alarms = [
            (workloads.halted_wrongly(sim), bool(workloads.convictions(sim))) for sim in map(run, range(runs))
        ]
        halts, quarantines = map(sum, zip(*alarms, strict=True))
        print(f"| {title} | {runs} | {halts} | {quarantines} |", flush=True)


def trial(seed, workers, failing, bunched):
    """A halt is false if it stopped a task that would have succeeded. The first runs are also timed."""
    sim, ratio = workloads.honest(seed, workers, failing, bunched), None
    if seed < 20 and not workloads.halted(sim):
        ratio = sim.now / workloads.honest(seed, workers, failing, bunched, guarded=False).now
    return workloads.halted_wrongly(sim), bool(workloads.convictions(sim)), ratio


def row(workers, failing, bunched, outcomes):
    halts, quarantines, ratios = zip(*outcomes, strict=True)
    slower = statistics.fmean([ratio for ratio in ratios if ratio] or [1]) - 1
    cells = ("bunched" if bunched else "random", f"{failing:.0%}", workers, len(outcomes))
    return "| " + " | ".join(map(str, (*cells, sum(halts), sum(quarantines), f"{slower:.1%}"))) + " |"


def main():
    studies = {study.__name__: study for study in (records, broken, honest, sound)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="for each kind of workload")
    parser.add_argument("--only", choices=studies)
    options = parser.parse_args()
    for name, study in studies.items():
        if options.only in (None, name):
            study(options.runs)


if __name__ == "__main__":
    main()
