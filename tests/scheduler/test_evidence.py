"""Each condition for a conviction, taken away in turn from a case that has them all."""

import math

import pytest

from workyard.scheduler.health import evidence
from workyard.scheduler.state.entities import Streak, Trust, WorkerHealth


class Case:
    """A peer has 100 successes. The accused has failed 17 tasks in shipments 200 to 230, 12 as probes."""

    def __init__(self, sim):
        sim.add_workers(2)
        sim.submit_many(2)
        sim.run_until_idle()
        self.category = category = sim.scheduler.state.categories["work"]
        (self.queue,) = category.queues.values()
        self.peer, self.standing = category.standings.values()
        self.worker, self.standing.successes = self.standing.worker, 0
        self.streak = self.standing.streak = Streak(
            200, 1, 0.0, 0, 0, 0, 17, shipments=17, last_shipment=230, probes=12, sampled_at=210, summary="no"
        )
        self.streak.queues[self.queue] = category.failures = 17
        category.streaks, category.successes = 1, 100
        self.queue.highest_succeeded_id = 100
        self.queue.successes, self.queue.latest_success = 100, 220

    def convicts(self, last_chance, changes):
        for name, value in changes.items():
            part, _, field = name.partition("__")
            setattr(getattr(self, part), field, value)
        return evidence.convicts(self.standing, self.streak, last_chance)


VETERAN = {"standing__successes": 5}
SHORT = {"streak__length": 3, "streak__probes": 0, "streak__shipments": 3, "category__failures": 3}
LONE = {"streak__length": 1, "streak__probes": 0, "streak__shipments": 1, "category__failures": 1}
KNOWN_ERROR = {"category__worker_errors": {" no"}}
BAD_MAJORITY = {"category__failures": 1000, "category__discounted": 983}
SCARCE = {"streak__probes": 3, "category__in_doubt": {1: None, 2: None}}

CASES = {
    "all conditions": (True, False, {}),
    "too few probes": (False, False, {"streak__probes": 11}),
    "few probes, but no more will come": (True, True, VETERAN | {"streak__probes": 3}),
    "few probes, as tasks are scarce": (True, False, SCARCE),
    "scarcity is no excuse for a worker that has succeeded": (False, False, SCARCE | VETERAN),
    "nor where tasks fail by themselves": (False, False, SCARCE | {"category__honest_failures": 1}),
    "no peer succeeded after the probes": (False, False, {"queue__latest_success": 205}),
    "nor with any task after the first failure": (False, False, {"streak__first_task": 500}),
    "a peer succeeded amid a veteran's streak": (True, False, VETERAN),
    "its latest success may be later, if an earlier one was seen": (
        True,
        False,
        VETERAN | {"queue__latest_success": 240, "streak__first_control": 220},
    ),
    "only after it, as when an outage ends": (False, False, VETERAN | {"queue__latest_success": 240}),
    "a newcomer is not excused by that": (True, False, {"queue__latest_success": 240}),
    "unless tasks fail by themselves": (
        False,
        False,
        {"queue__latest_success": 240, "category__honest_failures": 1},
    ),
    "a newcomer's last chance needs no probes": (True, True, SHORT | {"queue__latest_success": 205}),
    "but three failures": (
        False,
        True,
        {
            "streak__length": 2,
            "category__failures": 2,
            "queue__successes": 10**5,
            "category__successes": 10**5,
        },
    ),
    "in more than one shipment": (False, True, {"streak__shipments": 1}),
    "and a later success of a peer": (False, True, {"queue__latest_success": 190}),
    "three failures are too few without a record": (False, False, SHORT),
    "enough after a conviction": (True, False, SHORT | {"standing__convictions": 1}),
    "or on a suspect": (True, False, SHORT | {"worker__health": WorkerHealth.SUSPECT}),
    "or with a convict's error": (True, False, SHORT | KNOWN_ERROR),
    "which says nothing of a veteran": (False, False, SHORT | KNOWN_ERROR | VETERAN),
    "one failure is too few with a record": (False, False, LONE | {"standing__convictions": 1}),
    "unless no more will come": (True, True, LONE | {"standing__convictions": 1}),
    "nor if the peers fail as often": (
        False,
        True,
        LONE | {"standing__convictions": 1, "category__failures": 100},
    ),
    "a record needs no probes, even where tasks fail by themselves": (
        True,
        False,
        SHORT | {"standing__convictions": 1, "queue__honest_failures": 1},
    ),
    "a veteran's last chance needs probes": (False, True, VETERAN | {"streak__sampled_at": math.inf}),
    "no streak is long enough without a like success": (
        False,
        False,
        {"queue__successes": 0, "standing__convictions": 1, "streak__length": 50, "category__failures": 50},
    ),
    "it stands out even if every peer has a streak": (True, False, {"peer__trust": Trust.DOUBTED}),
    "failures that were discounted before it excuse none since": (
        False,
        False,
        {
            "category__successes": 10**6,
            "streak__successes_before": 10**6 - 100,
            "category__failures": 2017,
            "category__discounted": 1000,
            "streak__failures_before": 1000,
            "streak__discounted_before": 1000,
        },
    ),
    "like tasks often fail by themselves": (False, False, {"queue__honest_failures": 100}),
    "no like task has succeeded": (False, False, {"queue__successes": 0, "standing__convictions": 1}),
    "the others fail as often": (False, False, {"category__failures": 1000}),
    "they had all their successes earlier": (False, False, {"streak__successes_before": 100}),
    "which does not excuse a record": (
        True,
        False,
        {"streak__successes_before": 100, "standing__convictions": 1},
    ),
    "those others are in doubt too": (True, False, BAD_MAJORITY),
    "but no worker has succeeded": (False, False, BAD_MAJORITY | {"peer__successes": 0}),
    "or is trusted": (False, False, BAD_MAJORITY | {"peer__trust": Trust.DOUBTED}),
    "or is free of a streak": (False, False, BAD_MAJORITY | {"peer__streak": Streak(1, 1, 0.0, 0, 0, 0)}),
    "so many streaks would give one by chance": (False, False, {"category__streaks": 10**20}),
}


@pytest.mark.parametrize(("verdict", "last_chance", "changes"), CASES.values(), ids=CASES)
def test_verdict(sim, verdict, last_chance, changes):
    assert Case(sim).convicts(last_chance, changes) == verdict


def test_a_peers_success_before_the_streak_does_not_place_one_in_its_midst(sim):
    case = Case(sim)

    assert not case.convicts(False, VETERAN | {"queue__latest_success": 190})
    assert not case.convicts(False, {"queue__latest_success": 240})
