"""Short rules that are sent together with their parents."""

from collections import Counter

import pytest

from tests.scheduler.simulation import Simulation
from tests.scheduler.test_random_runs import FAILURES, RandomRun
from workyard.model.policy import Policy
from workyard.model.result import Outcome

AWAY_S = 0.01


def chain(sim, plans, spec):
    for place, plan in enumerate(plans):
        sim.submit_plans([plan], spec, 0, plans[max(0, place - 1) : place], starts_early=True)
    sim.step()
    return plans


@pytest.mark.parametrize(
    ("runs_chains", "max_running", "is_quick"), [(True, None, True), (False, None, False), (True, 1, False)]
)
def test_few_steps_wait_for_the_manager(runs_chains, max_running, is_quick):
    sim = Simulation(Policy(max_running=max_running))
    sim.add_worker(away_s=AWAY_S, runs_chains=runs_chains)
    chain(sim, [sim.plan(0.001) for _ in range(100)], sim.spec())

    trips = (sim.run_until_idle() - 0.1) / AWAY_S
    assert trips < 5 if is_quick else trips > 99


def test_a_chain_leaves_the_other_cores_free(sim):
    sim.add_worker(2, runs_chains=True)
    chain(sim, [sim.plan(0.001) for _ in range(100)], sim.spec())
    sim.advance(0.03)
    other = sim.submit(5, category="long")
    sim.run_until_idle()

    assert other.started_at < 0.031


def test_a_slow_rule_in_a_chain_outlives_its_connection(sim):
    worker = sim.add_worker(runs_chains=True)
    plans = chain(sim, [sim.plan(seconds) for seconds in (0.001, 0.001, 100, 0.001)], sim.spec())
    sim.advance(1)
    sim.cut(worker)
    sim.rejoin(worker)
    sim.run_until_idle()

    assert [(plan.outcome, len(plan.starts)) for plan in plans] == [(Outcome.SUCCESS, 1)] * 4


class RunOfChains(RandomRun):
    def add_worker(self):
        pick = self.random.choice
        self.scale_s, self.has_trees, self.has_long_work = 0.3, False, False
        self.sim.add_worker(pick([1, 2]), away_s=pick([2e-4, 0.05]), runs_chains=True)

    def submit(self):
        random, sim, plans = self.random, self.sim, []
        spec = sim.spec("rules", retries=random.choice([0, 1]))
        for _ in range(12):
            plan = sim.plan(
                0.2 if random.random() < 0.03 else 0.005,
                fails=random.choice(FAILURES) if random.random() < 0.03 else None,
                unconfirmed=random.random() < 0.3,
            )
            self._submit([plan], spec, plans[-1:], starts_early=True)
            plans.append(plan)


def test_chains_end_rightly_whatever_happens():
    seen = Counter()
    for seed in range(40):
        print("seed", seed)
        (run := RunOfChains(seed)).run()
        run.check_the_end()
        seen += run.seen

    assert seen["followed"] and seen["taken back"]
