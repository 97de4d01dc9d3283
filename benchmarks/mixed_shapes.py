"""How busy the scheduler keeps a simulated pool with tasks of mixed shapes, and what that costs it.

python -m benchmarks.mixed_shapes [--workers 64] [--tasks 100000] [--shapes 50]

Each worker has 16 cores, 4 GPUs, 2 FPGAs and 8 ports, and the run has licences. The mix runs out of cores
first, so the pool is as busy as its cores are. Tasks take 5 to 15 s and come in random order. Each result is
a step of its own, which is the scheduler's dearest case.
"""

import argparse
import heapq
import time
from random import Random

from workyard.model.offer import Offer
from workyard.model.policy import Policy
from workyard.model.resources import Request, Resources
from workyard.model.result import Result
from workyard.model.task import Spec, Task
from workyard.scheduler import Scheduler, events

NODE = Resources.of({"cores": 16, "memory": 64_000, "disk": 100_000, "gpus": 4, "fpga": 2, "port": 8})
LICENCES_PER_WORKER = 2
NODES, GROUP = 4, 16
"""The workers that a task on several nodes takes, and those in one batch job."""
ROUND_TRIP_S = 0.001
_EXTRAS = [
    {},
    {},
    {},
    {"gpus": 0.25},
    {"gpus": 0.1},
    {"gpus": 0.5},
    {"gpus": 1},
    {"fpga": 1},
    {"port": 2},
    {"licence": 1},
]


def mixed_specs(number, random):
    """Each with its weight among the tasks. One task in 1,000 is on several nodes."""
    specs = []
    for index in range(number):
        cores = random.choice([0.25, 0.5, 0.5, 1, 1, 1, 2, 2, 4])
        amounts = {"cores": cores, "memory": int(cores * 2000) + index, **_EXTRAS[index % len(_EXTRAS)]}
        specs.append((Spec(id=index, category=f"shape{index}", request=Request.of(amounts)), 1.0))
    return [*specs, (Spec(id=number, category="mpi", nodes=NODES), number / 999)]


def simulate(workers, tasks, specs, random):
    """The share of cores that were busy until the last task started, and CPU time for each task in µs."""
    scheduler = Scheduler(Policy(pool_resources=Resources.of({"licence": LICENCES_PER_WORKER * workers})))
    for index in range(workers):
        offer = Offer(worker=f"w{index}", host=f"h{index}", resources=NODE, indivisible=("port",))
        offer.group = f"job{index // GROUP}"
        scheduler.handle(events.WorkerJoined(offer, "", {}), 0)
    chosen = random.choices([spec for spec, _ in specs], [weight for _, weight in specs], k=tasks)
    submissions = [events.Submitted(spec, [Task(n, spec.id, b"")]) for n, spec in enumerate(chosen, 1)]
    began = time.process_time()
    for submission in submissions:
        scheduler.handle(submission, 0)
    assigned = scheduler.step(0).assign
    spent_s, now, ends, starts = time.process_time() - began, 0.0, [], []
    while True:
        for assignment in assigned:
            for task in assignment.tasks:
                run_s = random.uniform(5, 15)
                starts.append((now, run_s, assignment.allocation.cores * assignment.spec.nodes))
                ended = events.AttemptsEnded(assignment.worker, [Result(task.id, task.attempt, run_s)])
                heapq.heappush(ends, (now + run_s + ROUND_TRIP_S, task.id, ended))
        if not ends:
            break
        deadline = scheduler.next_deadline()
        now, _, ended = (
            heapq.heappop(ends) if deadline is None or ends[0][0] < deadline else (deadline, 0, None)
        )
        began = time.process_time()
        if ended:
            scheduler.handle(ended, now)
        assigned = scheduler.step(now).assign
        spent_s += time.process_time() - began
    assert len(starts) == tasks and not scheduler.unfinished()
    last = starts[-1][0]
    busy_s = sum(min(run_s, last - at) * cores for at, run_s, cores in starts)
    return busy_s / (last * workers * NODE.cores), spent_s / tasks * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--shapes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random = Random(options.seed)
    mixes = {"plain": [(Spec(id=1, category="plain"), 1.0)], "mixed": mixed_specs(options.shapes, random)}
    costs = []
    for name, specs in mixes.items():
        busy, cost_us = simulate(options.workers, options.tasks, specs, random)
        costs.append(cost_us)
        print(f"{name}: {busy:.1%} busy, {cost_us:.1f} µs a task", flush=True)
    print(f"mixed tasks cost {costs[1] / costs[0]:.2f} times what plain ones do")


if __name__ == "__main__":
    main()
