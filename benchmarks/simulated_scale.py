"""What the scheduler alone costs, and how busy it keeps a simulated pool.

python -m benchmarks.simulated_scale [--cores 100000] [--other-us 100]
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

SPEC = Spec(id=1, category="work")


def pool(workers, cores):
    """No two workers have the same memory and disk, as on a real cluster."""
    scheduler = Scheduler(Policy())
    for index in range(workers):
        size = Resources(cores, 4000 * cores + index, 100_000 + index)
        scheduler.handle(
            events.WorkerJoined(Offer(worker=f"w{index}", host=f"h{index}", resources=size), "", {}), 0
        )
    return scheduler


def cost_us(scheduler, batches, run_s=1e-6, per_step=1000):
    """CPU time for each task that finishes, from submission to result. `per_step` answers come at once."""
    began = time.process_time()
    for spec, tasks in batches:
        scheduler.handle(events.Submitted(spec, tasks), 0)
    spent_s, now, done, out = time.process_time() - began, 0.0, 0, []
    while True:
        answered, out = out[:per_step], out[per_step:]
        answers = [(a.worker, [Result(t.id, t.attempt, run_s) for t in a.tasks]) for a in answered]
        now += 1e-4
        began = time.process_time()
        for worker, results in answers:
            scheduler.handle(events.AttemptsEnded(worker, results), now)
        actions = scheduler.step(now)
        spent_s += time.process_time() - began
        done += len(actions.finished)
        out += actions.assign
        if not out:
            return spent_s / done * 1e6


def tasks(number, first=1, priority=lambda: 0.0):
    return [Task(task_id, 1, b"", 0, priority()) for task_id in range(first, first + number)]


def specs(number, each, category=lambda index: "work", request=lambda index: Request()):
    return [
        (Spec(id=index, category=category(index), request=request(index)), tasks(each, index * each))
        for index in range(number)
    ]


def lone_us():
    scheduler, number = pool(1, 2), 20_000
    began = time.process_time()
    for task in tasks(number):
        scheduler.handle(events.Submitted(SPEC, [task]), 0)
        scheduler.step(0)
        scheduler.handle(events.AttemptsEnded("w0", [Result(task.id, 1, 1e-6)]), 0)
        scheduler.step(0)
    return (time.process_time() - began) / number * 1e6


def costs():
    def long(workers, batches):
        return cost_us(pool(workers, 1), batches, run_s=10, per_step=1)

    unfit = (Spec(id=2, category="large", request=Request(cores=999)), tasks(100_000, 10**6))
    yield "A lone task's trip", lone_us()
    yield "1,000,000 short tasks", cost_us(pool(1, 2), [(SPEC, tasks(10**6))])
    yield (
        "The same, each with its own priority",
        cost_us(pool(1, 2), [(SPEC, tasks(10**6, 1, Random(0).random))]),
    )
    yield "200,000 short tasks in 2,000 categories", cost_us(pool(1, 2), specs(2000, 100, category=str))
    yield "200,000 short tasks on 10,000 workers", cost_us(pool(10_000, 1), [(SPEC, tasks(200_000))])
    yield "Long tasks, one result a step, 10 workers", long(10, [(SPEC, tasks(50_000))])
    yield "The same, behind 100,000 that fit nowhere", long(10, [unfit, (SPEC, tasks(50_000))])
    yield "The same, 10,000 workers", long(10_000, [(SPEC, tasks(50_000))])
    yield "The same, each task in its own category", long(10, specs(50_000, 1, category=str))
    for shapes in (100, 2500):
        batches = specs(shapes, 10_000 // shapes, request=lambda index: Request(memory_mb=1 + index))
        yield f"The same, {shapes:,} sizes of request", long(10, batches)


def busy_share(cores, each, seconds, other_s):
    """The manager's clock moves by the scheduler's measured CPU time, and by `other_s` for each task."""
    random, scheduler = Random(0), pool(cores // each, each)
    start_s, end_s = 2 * seconds, 5 * seconds
    scheduler.handle(events.Submitted(SPEC, tasks(cores * 7)), 0)
    now, busy_s, own_s, done, arrivals = 0.0, 0.0, 0.0, 0, []
    while now < end_s:
        due = []
        while arrivals and arrivals[0][0] <= now:
            due.append(heapq.heappop(arrivals))
        began = time.process_time()
        for _, _, worker, result in due:
            scheduler.handle(events.AttemptsEnded(worker, [result]), now)
        assigned = scheduler.step(now).assign
        spent_s = time.process_time() - began
        now += spent_s + other_s * len(due)
        own_s, done = own_s + spent_s, done + len(due)
        for assignment in assigned:
            for task in assignment.tasks:
                run_s = seconds * random.uniform(0.5, 1.5)
                busy_s += max(0, min(now + run_s, end_s) - max(now, start_s))
                result = Result(task.id, task.attempt, run_s)
                heapq.heappush(arrivals, (now + run_s + 0.001, task.id, assignment.worker, result))
        now = max(now, arrivals[0][0])
    return busy_s / cores / (end_s - start_s), own_s / done * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, nargs="*", default=[100_000], help="pools of 10-core workers")
    parser.add_argument(
        "--other-us", type=float, default=60, help="the rest of the manager's cost for a task"
    )
    parser.add_argument("--no-costs", action="store_true")
    options = parser.parse_args()
    for title, microseconds in () if options.no_costs else costs():
        print(f"{title}: {microseconds:.1f} µs a task", flush=True)
    for cores in options.cores:
        share, own_us = busy_share(cores, 10, 10, options.other_us / 1e6)
        print(f"{cores:,} cores, 10 s tasks: {share:.1%} busy; the scheduler took {own_us:.1f} µs a task")


if __name__ == "__main__":
    main()
