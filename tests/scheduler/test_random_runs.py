"""Random runs of the whole scheduler, with the invariants checked after every event.

`python -m tests.scheduler.test_random_runs 0 100000` runs that range of seeds, and names those that fail.
Every tenth seed also runs a `ResumedRun`.
"""

import signal
import sys
import time
import traceback
from collections import Counter
from random import Random

import pytest

from tests.scheduler.resumed_run import ResumedRun
from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.resources import Resources
from workyard.model.result import Outcome, Usage
from workyard.scheduler import events
from workyard.scheduler.tasks.retries import MOST_LOSSES

FAILURES = [Outcome.EXIT, Outcome.EXCEPTION, Outcome.STAGING, Outcome.INPUT_MISSING, Outcome.TIMEOUT]
SIZES = [{}, {}, {}, {"cores": 4}, {"memory_mb": 3000}, {"gpus": 1, "cores": 0}]
SIZES += [{"cores": 0.3, "gpus": 0.25}, {"gpus": 0.6}, {"cores": 0.5, "pin": True}, {"named": {"port": 0.5}}]
SIZES += [{"named": {"db": 1}}, {"named": {"db": 2, "port": 1}}]
OPTIONS = [{}, {}, {}, {"features": ("fast",)}, {"whole_worker": True}, {"retry_on_loss": False}]
OPTIONS += [{"nodes": 2}]
TEMPORARY = {"temporary": True, "function": [b"f"]}


class RandomRun:
    def __init__(self, seed):
        self.random = random = Random(seed)
        policy = Policy(fast_abort=random.choice([0, 0, 3]), max_running=random.choice([None, None, None, 5]))
        policy.pool_resources = Resources.of({"db": 3})
        self.sim = Simulation(policy, seed)
        self.sim.output_s = random.choice([0, 0, 0.02])
        self.sim.turn_s = random.choice([0, 0.003])
        self.sim.disk_full_chance = 0.1
        self.scale_s = random.choice([0.01, 0.01, 1, 1, 1000])
        self.once, self.parents, self.forgotten = [], {}, []
        self.seen = self.sim.seen
        self.has_trees = seed % 3 == 0 and seed not in RARE_RUNS.values()
        self.has_long_work, self.long = seed % 4 == 3 and seed not in RARE_RUNS.values(), []

    def add_worker(self):
        pick = self.random.choice
        self.sim.add_worker(
            pick([1, 2, 4, 8]),
            pick([2000, 8000]),
            gpus=pick([0, 0, 2]),
            named=pick([{}, {"port": 2}]),
            indivisible=("port",),
            pins=pick([True, True, False]),
            host=f"node{self.random.randrange(6)}",
            features=pick([(), ("fast",)]),
            away_s=pick([2e-4, 0.05]),
            fails_in_s=pick([None, None, None, self.scale_s / 100]),
            group=pick(["", "job", "job", "job", "other"]),
            queues=pick([True, True, False]),
            time_left_s=pick([None, None, 20 * self.scale_s]),
            python=pick(["", "python", "python"]) if self.has_long_work else "",
        )

    def submit(self):
        random, sim, pick = self.random, self.sim, self.random.choice
        category = pick("abc")
        retries = pick([{}, {}, {"retries": 2}, {"retries": 1, "retry_delay_s": self.scale_s}])
        spec = sim.spec(category, **pick(SIZES), **pick(OPTIONS), **retries)
        failing = pick([0, 0, 0.3, 1]) if category != "a" else 0
        plans = [
            sim.plan(
                self.scale_s
                * pick([0.1, 0.1, 1, 5] if category == "c" else [0.1])
                * random.uniform(0.5, 1.5),
                fails=pick(FAILURES) if random.random() < failing else None,
                uses=Usage(memory_mb=pick([100, 900, 2500, 9000])) if category == "b" else None,
                staging_s=pick([0, 0, 0, self.scale_s / 5]),
            )
            for _ in range(pick([1, 1, 5, 20]))
        ]
        soon = sim.now + 3 * self.scale_s
        extra = pick([{}, {}, {}, {}, {"deadline": soon}, {"not_before": soon}])
        self._submit(plans, spec, self._some(self.parents, pick([0, 0, 0, 2])), **extra)

    def submit_long_work(self):
        pick, scale_s = self.random.choice, self.scale_s
        spec = self.sim.spec(
            "long", **pick(SIZES), checkpoint=pick([True, True, False]), grace_s=pick([None, 0, scale_s])
        )
        plans = [
            self.sim.plan(
                scale_s * pick([1, 5, 30] if spec.checkpoint else [1]),
                stops_in_s=pick([0, scale_s / 10, scale_s * 10]),
                saves_every_s=scale_s * pick([0.2, 3, 100]),
            )
            for _ in range(pick([1, 3]))
        ]
        self._submit(plans, spec, [])
        self.long += plans * spec.checkpoint

    def submit_temporaries(self):
        for _ in range(3):
            spec = self.sim.spec(self.random.choice("ac"), **TEMPORARY)
            self._submit([self.sim.plan(self.scale_s / 20)], spec, self._some(self._temporaries(), 2))

    def submit_rules(self):
        random, sim, rules = self.random, self.sim, []
        for _ in range(8):
            plan = sim.plan(
                random.uniform(0, min(0.2, self.scale_s)),
                fails=random.choice(FAILURES) if random.random() < 0.05 else None,
                unconfirmed=random.random() < 0.7,
            )
            # Beside these, fast abort would start a task of an hour thousands of times.
            spec = sim.spec(
                random.choice("ac" if self.scale_s < 1000 else "rr"), retries=random.choice([0, 1])
            )
            self._submit([plan], spec, self._some(rules[-3:], 2), starts_early=random.random() < 0.9)
            rules.append(plan)
        sim.after(random.random() / 2, random.choice([self.disturb_a_worker] * 4 + [self.cancel]))

    def submit_tree(self):
        sim, pick = self.sim, self.random.choice

        def children(depth):
            return tuple(child(depth - 1) for _ in range(pick([1, 2, 3]) if depth else 0))

        def child(depth):
            fails = pick(FAILURES) if self.random.random() < 0.04 else None
            spec = sim.spec(pick("act"), **pick([{}, pick(SIZES)]), **pick([{}, {}, {"retries": 1}]))
            return self.scale_s * pick([0.02, 0.2]), {"fails": fails, "children": children(depth)}, spec

        spec = sim.spec(pick("at"), function=[b"f"], **pick([{}, pick(SIZES)]), retries=pick([0, 1]))
        roots = [sim.plan(self.scale_s / 20, children=children(pick([1, 2]))) for _ in range(pick([1, 2]))]
        self._submit(roots, spec, [])

    def _submit(self, plans, spec, after, **extra):
        self.sim.submit_plans(plans, spec, self.random.choice([0, 0, self.random.random()]), after, **extra)
        self.parents.update(dict.fromkeys(plans, after))
        if not spec.retry_on_loss:
            self.once += plans

    def _temporaries(self):
        return [plan for plan in self.parents if self.sim.journal[plan.id][0].temporary]

    def _some(self, plans, most):
        """Of those whose futures the program still has."""
        plans = [plan for plan in plans if plan.id not in self.forgotten]
        return self.random.sample(plans, min(most, len(plans)))

    def use_a_temporary(self):
        for plan in self._some(self._temporaries(), 1):
            if self.random.random() < 0.5:
                self.forgotten.append(plan.id)
                self.sim.tell(events.TemporariesForgotten([plan.id]))
            else:
                self.sim.temporaries.fetch(plan.id, fails=self.random.random() < 0.3)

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
                lambda: sim.tell(steering.Block(worker.offer.host, self.scale_s)),
                lambda: sim.tell(events.TooManyConnections(worker.name)),
            ]
        )()

    def outage(self):
        up_in_s = self.random.random() * self.scale_s
        for worker in self.sim.workers.values():
            if worker.fails_in_s is None:
                worker.fails_in_s = self.scale_s / 20
                self.sim.after(up_in_s, setattr, worker, "fails_in_s", None)

    def restart(self):
        self.seen["restart"] += 1
        self.sim.restart(resume=self.random.random() < 0.5)
        self.sim.tell(events.TemporariesForgotten(self.forgotten))
        for worker in self.sim.workers.values():
            self.sim.after(self.random.choice([0, 0.1, 1, 100]) * self.scale_s, self.sim.rejoin, worker)

    def cancel(self):
        self.sim.cancel(*self.random.choices(list(self.sim.plans.values()), k=3))

    def steer(self):
        pick = self.random.choice
        policy = CategoryPolicy(sizing=pick(["auto", "max", "min-waste"]), max_running=pick([None, 2]))
        self.sim.tell(steering.SetCategory(pick("bc"), policy))

    def look(self):
        """Each task has a result, is running, or has a stated reason why not."""
        sim = self.sim
        listed = sim.scheduler.list_tasks(None, None, None, 10_000, sim.now)
        assert {task.id for task in listed} >= {plan.id for plan in self.parents if plan.result is None}
        assert all(task.why for task in listed if task.state not in ("running", "returning"))
        assert sum(task.state == "waiting" for task in listed) == sim.snapshot().tasks.waiting

    def run(self):
        sim = self.sim
        self.add_worker()
        self.add_worker()
        self.submit()
        weights = {
            self.add_worker: 3,
            self.submit: 5,
            self.submit_temporaries: 2,
            self.submit_rules: 2,
            self.submit_tree: 1.2 * self.has_trees,
            self.use_a_temporary: 2,
            self.disturb_a_worker: 3,
            self.outage: 0.4,
            self.restart: 0.6,
            self.cancel: 0.7,
            self.steer: 0.4,
            self.look: 0.4,
        }
        if self.has_long_work:
            weights |= {self.submit_long_work: 4, self.disturb_a_worker: 6, self.cancel: 1.5}
        for event in self.random.choices(list(weights), list(weights.values()), k=20):
            event()
            sim.step()
            sim.advance(self.random.expovariate(4) * self.scale_s)
        sim.advance(max(self.scale_s, 0.5))
        self.look()
        # Broken workers stay. Two sound workers that fit everything are all that the rest may count on.
        while sim.scheduler.unfinished():
            offer = {"features": ("fast",), "named": {"port": 2}, "pins": True, "group": f"at {sim.now}"}
            sound = sim.add_workers(2, 8, gpus=2, python="python", **offer)
            while all(worker.alive for worker in sound) and sim.scheduler.unfinished():
                assert sim.now < 1e4 * self.scale_s + 1e4, sim.scheduler.list_tasks(
                    None, None, None, 3, sim.now
                )
                sim.advance(max(self.scale_s, sim.now / 10))
        sim.tell(events.SessionEnded(0))
        sim.step()

    def check_the_end(self):
        sim = self.sim
        for plan, parents in self.parents.items():
            assert plan.result, f"task {plan.id} has no result"
            if plan.outcome:
                assert plan.result.detail.message
            else:
                assert not plan.fails and plan.starts
            if plan.built_on:
                self.seen["taken back"] += len({tuple(latest) for latest in plan.built_on.values()}) > 1
                if not plan.outcome:
                    assert all(not p.outcome and p.ended_at <= plan.ended_at for p in parents)
                    assert plan.built_on[plan.result.attempt] == [p.result.attempt for p in parents]
            elif plan.starts:
                assert all(not p.outcome and p.ended_at <= plan.starts[0][0] for p in parents)
        for plan in self.long:
            assert plan.outcome is not Outcome.LOST or plan.losses_since_save >= MOST_LOSSES - 1
            self.seen["went on from a checkpoint"] += not plan.outcome and plan.result.run_s < plan.seconds
        assert all(len(plan.starts) <= 1 for plan in self.once)
        if not self.seen["restart"] and not sim.recomputed:
            counts = sim.snapshot().tasks
            assert counts.succeeded - counts.reused == sum(not plan.outcome for plan in sim.plans.values())
        assert not (sim.scheduler.state.families or sim.children.tree.nodes)
        assert not sim.scheduler.state.dependants and not sim.scheduler.has_temporaries()
        assert not sim.scheduler.state.tentative and not sim.scheduler.state.rests_on
        assert not (sim.temporaries.pinned or sim.temporaries.copies or sim.temporaries.preserved)
        self.seen.update({"recomputed": len(sim.recomputed), "held": len(sim.held)})


def run_seed(seed):
    run = RandomRun(seed)
    run.run()
    run.check_the_end()
    return run.seen


def test_every_task_gets_one_result_whatever_happens():
    seen = Counter()
    for seed in range(300):
        print("seed", seed)
        seen += run_seed(seed)

    assert seen.keys() == {
        "restart",
        "recomputed",
        "held",
        "taken back",
        "went on from a checkpoint",
        "forgotten",
        "child reused",
    }


RARE_RUNS = {
    "a task on several nodes gives up a licence that another is waiting for": 48201,
    "a start pauses the category for which a licence was kept": 98938,
    "the manager restarts while a licence is held for a lost attempt": 89989,
    "the manager restarts after a worker came back with its attempt": 91580,
}


@pytest.mark.parametrize("what_happens", RARE_RUNS)
def test_a_licence_is_neither_overused_nor_left_idle_when(what_happens):
    """The invariants assert it."""
    run_seed(RARE_RUNS[what_happens])


def test_a_resume_reuses_all_finished_work_and_no_changed_work():
    seen = Counter()
    for seed in range(200):
        print("seed", seed)
        seen += ResumedRun(seed).run()

    assert seen.keys() == {"reused", "run again", "taken over"}


def give_up(*_):
    raise TimeoutError("it has taken 10 CPU-seconds")


def main(first, last):
    failed = 0
    signal.signal(signal.SIGVTALRM, give_up)
    for seed in range(first, last):
        signal.setitimer(signal.ITIMER_VIRTUAL, 10)
        try:
            run_seed(seed)
            if seed % 10 == 0:
                ResumedRun(seed // 10).run()
        except Exception as error:
            failed += 1
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {where.name}: {where.line}: {error!r}"[:300], flush=True)
        if seed % 1000 == 999 or seed == last - 1:
            print(f"seeds {first} to {seed}: {failed} failed, {time.process_time():.0f} CPU s", flush=True)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
