"""Random arrivals, losses, cuts and cancellations, with the invariants checked after every event."""

import os
from random import Random

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.result import Outcome, Usage

FAILURES = [Outcome.EXIT, Outcome.EXCEPTION, Outcome.STAGING, Outcome.INPUT_MISSING, Outcome.TIMEOUT]
SEEDS = range(int(os.environ.get("WORKYARD_TEST_SEEDS", "40")))


class RandomRun:
    def __init__(self, seed):
        self.random = random = Random(seed)
        policy = Policy(fast_abort=random.choice([0, 0, 3]), max_running=random.choice([None, None, None, 5]))
        self.sim = Simulation(policy, seed)
        self.sim.output_s = random.choice([0, 0, 0.02])
        self.sim.turn_s = random.choice([0, 0.003])
        self.scale_s = random.choice([0.01, 1, 1000])
        self.once, self.parents = [], {}

    def add_worker(self):
        pick = self.random.choice
        self.sim.add_worker(
            pick([1, 2, 4, 8]),
            pick([2000, 8000]),
            gpus=pick([0, 0, 2]),
            host=f"node{self.random.randrange(6)}",
            features=pick([(), ("fast",)]),
            away_s=pick([2e-4, 0.05]),
            fails_in_s=pick([None, None, None, self.scale_s / 100]),
            queues=pick([True, True, False]),
            time_left_s=pick([None, None, 20 * self.scale_s]),
        )

    def submit(self):
        random, sim, pick = self.random, self.sim, self.random.choice
        category = pick("abc")
        spec = sim.spec(
            category,
            **pick([{}, {}, {}, {"cores": 4}, {"memory_mb": 3000}, {"gpus": 1, "cores": 0}]),
            **pick([{}, {}, {}, {"features": ("fast",)}, {"whole_worker": True}, {"retry_on_loss": False}]),
            **pick([{}, {}, {"retries": 2}, {"retries": 1, "retry_delay_s": self.scale_s}]),
        )
        failing = pick([0, 0, 0.3, 1]) if category != "a" else 0
        plans = [
            sim.plan(
                self.scale_s
                * pick([0.1, 0.1, 0.1, 1, 5] if category == "c" else [0.1])
                * random.uniform(0.5, 1.5),
                fails=pick(FAILURES) if random.random() < failing else None,
                uses=Usage(memory_mb=pick([100, 900, 2500, 9000])) if category == "b" else None,
            )
            for _ in range(pick([1, 1, 5, 30]))
        ]
        parents = random.sample(range(1, plans[0].id), min(plans[0].id - 1, pick([0, 0, 0, 2])))
        after = [sim.plans[parent] for parent in parents]
        soon = sim.now + 3 * self.scale_s
        extra = pick([{}, {}, {}, {}, {"deadline": soon}, {"not_before": soon}])
        sim.submit_plans(plans, spec, pick([0, 0, random.random()]), after, **extra)
        self.parents.update(dict.fromkeys(plans, after))
        if not spec.retry_on_loss:
            self.once += plans

    def disturb_a_worker(self):
        sim = self.sim
        worker = self.random.choice(list(sim.workers.values()))
        self.random.choice(
            [
                lambda: sim.lose(worker),
                lambda: sim.evict(worker),
                lambda: (sim.cut(worker), sim.after(self.random.random() * self.scale_s, sim.rejoin, worker)),
                lambda: (sim.cut(worker), sim.rejoin(worker)),
                lambda: sim.tell(steering.Drain(worker.name, undo=self.random.random() < 0.3)),
                lambda: sim.tell(steering.Block(worker.offer.host, self.scale_s, False)),
            ]
        )()

    def cancel(self):
        self.sim.cancel(*self.random.choices(list(self.sim.plans.values()), k=5))

    def steer(self):
        pick = self.random.choice
        policy = CategoryPolicy(sizing=pick(["auto", "max", "min-waste"]), max_running=pick([None, 2]))
        self.sim.tell(steering.SetCategory(pick("bc"), policy))

    def look(self):
        snapshot = self.sim.snapshot()
        listed = self.sim.scheduler.list_tasks(None, None, None, 10_000, self.sim.now)
        assert sum(task.state == "waiting" for task in listed) == snapshot.tasks.waiting
        assert all(task.why for task in listed if task.state not in ("running", "returning"))

    def run(self):
        self.add_worker()
        self.submit()
        events = [self.add_worker, self.submit, self.disturb_a_worker, self.cancel, self.steer, self.look]
        for event in self.random.choices(events, [3, 6, 3, 1, 0.5, 0.5], k=40):
            event()
            self.sim.step()
            self.sim.advance(self.random.expovariate(4) * self.scale_s)
        # Broken workers stay. One sound worker that fits everything is all that the rest may count on.
        self.sim.advance(self.scale_s)
        while self.sim.scheduler.unfinished():
            sound = self.sim.add_worker(8, gpus=2, features=("fast",))
            while sound.alive and self.sim.scheduler.unfinished():
                assert self.sim.now < 1e4 * self.scale_s + 1e4, self.sim.scheduler.list_tasks(
                    None, None, None, 3, 0
                )
                self.sim.advance(max(self.scale_s, self.sim.now / 10))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_task_gets_one_result_whatever_happens(seed):
    run = RandomRun(seed)
    run.run()

    plans = run.sim.plans.values()
    assert all(plan.result for plan in plans)
    assert all(len(plan.starts) <= 1 for plan in run.once)
    for plan, parents in run.parents.items():
        if plan.starts:
            assert all(p.outcome is Outcome.SUCCESS and p.ended_at <= plan.starts[0][0] for p in parents)
    counts = run.sim.snapshot().tasks
    assert counts.succeeded == sum(plan.outcome is Outcome.SUCCESS for plan in plans)
    assert not run.sim.scheduler.state.dependants
