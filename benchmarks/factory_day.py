"""A bursty day on a simulated cluster: Workyard's factory against the rule of work_queue_factory.

    python -m benchmarks.factory_day [DAYS]

Bursts of 20 to 3,000 one-core tasks arrive at random, 16 a day. Each burst has a typical length from 20 s to
20 minutes. Jobs have 8 cores and 4 hours, wait about 3 minutes in the queue, and number 100 at most.
"""

import heapq
import itertools
import math
import random
import statistics
import sys
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from workyard.factory.backends.base import BatchBackend, Status
from workyard.factory.planner import Workload
from workyard.factory.pool import JobPool
from workyard.factory.script import Launch, Node
from workyard.factory.settings import read_settings
from workyard.factory.view import ManagerView, WorkerView
from workyard.model.resources import Resources

CORES, WALL_S, MAX_WORKERS, STEP_S = 8, 4 * 3600, 100, 5


@dataclass
class Burst:
    at: float
    typical_s: float
    lengths: deque
    size: int
    unfinished: int
    running: int = 0
    measured: bool = False
    finished_at: float = math.inf


@dataclass
class Job:
    starts_at: float
    idle_since: float
    tasks: dict = field(default_factory=dict)
    done: int = 0


def bursty_day(seed, hours=24):
    chance = random.Random(seed)
    bursts = []
    for at in sorted(chance.uniform(0, hours * 3600) for _ in range(round(16 * hours / 24))):
        number, typical_s = round(20 * 150 ** chance.random()), 20 * 60 ** chance.random()
        lengths = deque(typical_s * chance.lognormvariate(0, 0.4) for _ in range(number))
        bursts.append(Burst(at, typical_s, lengths, number, number))
    return bursts


class Cluster(BatchBackend):
    """The batch system, the workers and the manager, which are the same whoever submits."""

    most_at_once = 1000

    def __init__(self, bursts, seed, idle_s, wall_s=WALL_S, max_workers=MAX_WORKERS):
        super().__init__(
            read_settings("slurm", cores=CORES, time=wall_s, max_workers=max_workers), "wy", Path()
        )
        self.bursts, self.idle_s, self.wall_s = bursts, idle_s, wall_s
        self.chance = random.Random(seed)
        self.now, self.idle_core_s, self.queries = 0.0, 0.0, 0
        self.jobs, self.endings, self.ids = {}, [], itertools.count()

    def submit(self, request, number, launch):
        ids = [str(next(self.ids)) for _ in range(number)]
        for job in ids:
            starts_at = self.now + 180 * self.chance.lognormvariate(0, 0.7)
            self.jobs[job] = Job(starts_at, starts_at)
        return ids

    def query(self):
        self.queries += 1
        return {name: Status("running" if name in self.started() else "queued") for name in self.jobs}

    def cancel(self, jobs):
        for job in jobs:
            self._end(job)

    def started(self):
        return self.workers.keys()

    def forget(self, job):
        pass

    def node(self):
        return Node("")

    def describe(self, request, number, launch):
        return ""

    def active(self):
        return [burst for burst in self.bursts if burst.at <= self.now and burst.unfinished]

    def step(self):
        self.now += STEP_S
        while self.endings and self.endings[0][0] <= self.now:
            _, task, job = heapq.heappop(self.endings)
            if task in job.tasks:
                burst, _ = job.tasks.pop(task)
                burst.running, burst.unfinished, burst.measured = (
                    burst.running - 1,
                    burst.unfinished - 1,
                    True,
                )
                burst.finished_at, job.idle_since, job.done = self.now, self.now, job.done + 1
        for name, job in list(self.jobs.items()):
            if self._left_s(job) <= 0 or (not job.tasks and self.now - job.idle_since >= self.idle_s):
                self._end(name)
        self.workers = {name: job for name, job in self.jobs.items() if job.starts_at <= self.now}
        self._dispatch()
        self.idle_core_s += STEP_S * sum(CORES - len(job.tasks) for job in self.workers.values())

    def view(self):
        one = Resources(cores=1)
        workloads = [
            Workload(
                one, len(burst.lengths), burst.running, run_s=burst.typical_s if burst.measured else None
            )
            for burst in self.active()
            if burst.lengths
        ]
        workers = [
            WorkerView(name, Resources(CORES), Resources(CORES - len(job.tasks)), frozenset(),
                   self._left_s(job),
                   len(job.tasks), job.done, True, self.name, name)
            for name, job in self.workers.items()
        ]  # fmt: skip
        arrived = [burst for burst in self.bursts if burst.at <= self.now]
        submitted = sum(burst.size for burst in arrived)
        return ManagerView(
            workloads, workers, (), submitted, submitted - sum(burst.unfinished for burst in arrived)
        )

    def _left_s(self, job):
        return job.starts_at + self.wall_s - self.now

    def _end(self, name):
        for burst, length in self.jobs[name].tasks.values():
            burst.running -= 1
            burst.lengths.appendleft(length)
        self.jobs.pop(name).tasks.clear()

    def _dispatch(self):
        """Oldest burst first, fullest worker first, and no task that is known not to fit in time."""
        for burst in filter(lambda burst: burst.lengths, self.active()):
            for job in sorted(self.workers.values(), key=lambda job: -len(job.tasks)):
                fits = not burst.measured or self._left_s(job) >= burst.typical_s
                while fits and burst.lengths and len(job.tasks) < CORES:
                    task, length = next(self.ids), burst.lengths.popleft()
                    job.tasks[task] = burst, length
                    burst.running += 1
                    heapq.heappush(self.endings, (self.now + length, task, job))


def workyard_rule(cluster):
    pool = JobPool(cluster, say=lambda message: None)
    cluster.idle_s = cluster.settings.idle_s

    def act():
        view = cluster.view()
        pool.observe(view, cluster.now)
        if jobs := pool.plan(view, cluster.now).submit:
            pool.submit(jobs, Launch(()), cluster.now)

    return act


def stock_rule(cluster, least=5, tasks_per_worker=1):
    """Every 30 s: a worker for each unfinished task, within limits, with at most 5 on their way."""

    def act():
        if cluster.now % 30 == 0:
            tasks = sum(burst.unfinished for burst in cluster.active())
            needed = min(cluster.settings.max_workers, max(least, math.ceil(tasks / tasks_per_worker)))
            on_their_way = len(cluster.jobs) - len(cluster.workers)
            cluster.submit(None, max(0, min(needed - len(cluster.jobs), 5 - on_their_way)), None)

    return act


RULES = {
    "Workyard": workyard_rule,
    "stock, defaults": stock_rule,
    f"stock, -w 0 --tasks-per-worker {CORES}": lambda cluster: stock_rule(cluster, 0, CORES),
}


class Outcome(NamedTuple):
    idle_core_h: float
    mean_burst_s: float
    last_result_s: float


def simulate(rule, seed, hours=24):
    bursts = bursty_day(seed, hours)
    cluster = Cluster(bursts, seed, idle_s=300)
    act = rule(cluster)
    while any(burst.unfinished for burst in bursts) or cluster.now < max(b.finished_at for b in bursts) + 600:
        cluster.step()
        act()
    mean_s = statistics.mean(burst.finished_at - burst.at for burst in bursts)
    return Outcome(cluster.idle_core_s / 3600, mean_s, max(burst.finished_at for burst in bursts))


def compare(ours, stock):
    """Day by day, since a mean hides the days that go badly."""
    print(
        f"{'day':>3}{'idle, as a share of stock':>27}{'minutes a burst, less stock':>29}{'last result':>13}"
    )
    for day, (one, other) in enumerate(zip(ours, stock, strict=True)):
        print(
            f"{day:3}{one.idle_core_h / other.idle_core_h:27.2f}"
            f"{(one.mean_burst_s - other.mean_burst_s) / 60:+29.1f}"
            f"{(one.last_result_s - other.last_result_s) / 60:+13.1f}"
        )


def mean_of(days):
    return Outcome(*map(statistics.mean, zip(*days, strict=True)))


def main(days):
    outcomes = {name: [simulate(rule, seed) for seed in range(days)] for name, rule in RULES.items()}
    print(
        f"Means of {days} days\n{'':36}{'idle core-hours':>16}{'minutes a burst':>17}{'last result, h':>16}"
    )
    for name, each in outcomes.items():
        idle, burst_s, last_s = mean_of(each)
        print(f"{name:36}{idle:16.0f}{burst_s / 60:17.1f}{last_s / 3600:16.2f}")
    compare(outcomes["Workyard"], outcomes["stock, defaults"])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
