"""The questions that quarantine asks, each put to a state in which one fact at a time is changed."""

import math
from unittest import mock

import pytest

from tests.scheduler.scene import Scene
from workyard.model.resources import Allocation
from workyard.model.result import Outcome, failure
from workyard.scheduler.health import evidence, quarantine
from workyard.scheduler.state.entities import (
    AttemptHistory,
    TaskRecord,
    Trust,
    WorkerHealth,
)
from workyard.scheduler.state.task_states import RUNNING, SENT_AHEAD

SUSPECT = {"worker__health": WorkerHealth.SUSPECT}


@pytest.fixture
def s(sim):
    return Scene(sim)


def test_the_chance_of_a_streak_and_the_length_that_is_long(s):
    assert math.exp(evidence.log_chance(2, 3, 1)) == pytest.approx(2 / 6 * 3 / 7)
    assert evidence.log_chance(2, 3, -1) == evidence.log_chance(2, 3, 0)

    long_streak = s.asker(evidence.long_streak, s.category)
    assert long_streak() == long_streak(category__honest_failures=1, category__successes=1000) == 5
    assert long_streak(category__honest_failures=2) == pytest.approx(math.log2(1000))


def test_a_task_could_run_elsewhere_whatever_it_prefers_for_now(s):
    picky = s.state.queue(s.spec, AttemptHistory(unstaged_on=frozenset({"w2", "w3"}), near="w1"))
    could = s.asker(quarantine.could_run_elsewhere, s.state, picky, s.worker)

    assert could() and not could(peer_worker__usable=False, third_worker__usable=False)


def test_a_streak_is_compared_with_its_own_kinds_or_if_it_has_many_with_all_that_are_as_large(s):
    def queue(memory_mb, latest_success=-1):
        made = s.state.queue(s.sim.spec(memory_mb=memory_mb))
        made.successes, made.latest_success = int(latest_success > 0), latest_success
        return made

    _, own, larger, _ = queue(50, 40), queue(100, 20), queue(900, 30), queue(1000)
    s.streak.queues.update([own, queue(200)])
    assert evidence._like_queues(s.standing, s.streak) == [own]

    s.streak.queues.update([queue(300)])
    assert evidence._like_queues(s.standing, s.streak) == [own, larger]
    assert evidence.latest_control(s.standing, s.streak) == 30


def test_only_the_workers_later_attempts_in_the_category_could_end_its_streak(s):
    age = s.asker(evidence.own_survival_s, s.state, s.standing, s.streak)
    s.ship(s.standing, 9, 50)
    s.ship(s.elsewhere, 11, 40)
    assert age() is None

    s.ship(s.standing, 12, 30, with_room=0)
    assert age() == 0

    s.ship(s.standing, 13, 20)
    assert age() == 20


def test_to_outlive_failures_takes_three_times_as_long_and_two_seconds(s):
    assert [evidence.outlives(age_s, s.streak) for age_s in (2.5, 3.5)] == [False, True]
    s.streak.slowest_s = 0.01
    assert [evidence.outlives(age_s, s.streak) for age_s in (1.5, 2.5)] == [False, True]


def test_peers_outlive_a_streak_by_their_mean_or_by_their_oldest_running_attempt(s):
    outlived = s.asker(evidence.outlived_by_peers, s.state, s.category, s.streak)
    assert not outlived()

    s.ship(s.peer, 1, 50, with_room=0)
    assert outlived()

    s.counts.good_run_s, s.standing.trust = 1.0, Trust.DOUBTED
    s.ship(s.standing, 2, 50)
    assert not outlived()

    young, old = s.ship(s.peer, 3, 1), s.ship(s.third, 4, 5)
    assert outlived()
    with mock.patch.object(evidence.shipments, "shipments_of", side_effect=AssertionError("a new search")):
        assert outlived()
    assert not outlived(third__trust=Trust.DOUBTED)

    young.with_room = 0
    assert outlived() and s.category.oldest_attempt is old


def test_a_peer_runs_the_category_or_has_just_succeeded_while_tasks_are_scarce(s):
    has_peer = s.asker(evidence.has_peer, s.state, s.standing)
    s.ship(s.standing, 11)
    assert not has_peer() and has_peer(standing__trust=Trust.DOUBTED)

    s.make_tasks_scarce()
    s.category.is_set_apart, s.category.succeeded_at = True, 99.5
    assert has_peer()
    assert not has_peer(category__is_set_apart=False) and not has_peer(category__succeeded_at=98.0)
    assert not has_peer(category__successes=0)


def test_a_prospect_is_another_trusted_worker_that_could_start_a_waiting_task(s):
    def search():
        s.category.prospect = None, -1, 0.0
        return evidence.has_prospect(s.state, s.category, s.worker)

    has_prospect = s.asker(search)
    s.state.queue(s.sim.spec(cores=8)).waiting = s.queue.waiting = s.counts.waiting = 1
    s.third.trust = Trust.DOUBTED
    assert has_prospect() and s.category.prospect[0] is s.peer_worker
    assert not has_prospect(peer_worker__usable=False) and not has_prospect(peer__trust=Trust.DOUBTED)
    assert not has_prospect(queue__waiting=0) and not has_prospect(peer_worker__ends_at=99.0)

    s.peer.trust, s.pool.grew_at = Trust.DOUBTED, 99.0
    assert not has_prospect() and has_prospect(category__successes=0)


def test_a_prospect_that_was_found_is_checked_again(s):
    has_prospect = s.asker(evidence.has_prospect, s.state, s.category, s.worker)
    s.queue.waiting = s.counts.waiting = 1
    s.third.trust = Trust.DOUBTED

    assert has_prospect(category__prospect=(s.third_worker, s.pool.changes, 101.0))
    assert not has_prospect(category__prospect=(s.peer_worker, 0, 0.0), peer__trust=Trust.DOUBTED)
    assert not has_prospect(category__prospect=(s.worker, 0, 0.0), peer__trust=Trust.DOUBTED)
    assert not evidence.has_prospect(s.state, s.state.category("other"), None)


@pytest.mark.parametrize(("more_workers", "is_believed"), [(0, False), (62, True)])
def test_only_in_a_large_pool_is_a_fruitless_search_believed_for_a_second(s, more_workers, is_believed):
    s.sim.checked = False
    s.sim.add_workers(more_workers)
    s.state.now, s.counts.waiting = 100.0, 1
    has_prospect = s.asker(evidence.has_prospect, s.state, s.category, None)
    assert not has_prospect()

    s.queue.waiting, fruitless = 1, s.category.prospect
    assert has_prospect() != is_believed
    assert has_prospect(category__prospect=fruitless, state__now=101.0)
    assert has_prospect(category__prospect=fruitless, pool__changes=-5)

    s.category.prospect = fruitless[0], -1, 0.0
    for worker in s.pool.workers.values():
        worker.usable = worker is s.worker
    assert not evidence.has_prospect(s.state, s.category, s.worker) and has_prospect()


def test_a_barred_worker_gets_nothing_and_a_suspect_one_task_at_a_time(s):
    most = s.asker(quarantine.trusted_with, s.state, s.worker, s.queue)
    assert (most(), most(**SUSPECT), most(standing__trust=Trust.BARRED)) == (math.inf, 1, 0)

    s.ship(s.elsewhere, 1)
    assert (most(), most(**SUSPECT)) == (math.inf, 0)


def test_probes_go_out_one_by_one_until_there_are_enough_and_leave_the_last_tasks_to_peers(s):
    most = s.asker(quarantine.trusted_with, s.state, s.worker, s.queue)
    s.standing.trust, s.streak.probes, s.streak.probing_after = Trust.PROBING, 10, 20
    s.ship(s.standing, 20)
    s.ship(s.standing, 21)
    s.ship(s.elsewhere, 22)
    assert (most(), most(streak__probes=11), most(streak__next_probe_at=101.0)) == (1, 0, 0)
    assert [most(streak__probes=probes, streak__total_s=50.0) for probes in (11, 12)] == [1, 0]

    s.streak.sampled_at = 15
    assert (most(), most(counts__waiting=1), most(category__latest_success=16)) == (0, 1, 1)


def test_a_worker_that_never_succeeded_leaves_the_last_twelve_tasks_to_busy_peers(s):
    most = s.asker(quarantine.trusted_with, s.state, s.worker, s.queue)
    s.standing.trust, s.standing.successes, s.category.honest_failures = Trust.PROBING, 0, 0
    s.category.counts.waiting = s.category.counts.held = 12
    assert most()

    s.ship(s.peer, 30)
    assert not most() and most(counts__waiting=13) and most(counts__held=11)
    assert most(standing__successes=1) and most(category__honest_failures=1)


def test_scarce_tasks_go_to_the_longest_streak_and_otherwise_to_a_proven_worker_with_room(s):
    most = s.asker(quarantine.trusted_with, s.state, s.worker, s.queue)
    s.make_tasks_scarce()
    assert most() == most(streak__length=20) == 0
    assert most(category__in_doubt={s.worker: s.standing})
    assert most(streak__held={}) and most(counts__waiting=2)
    assert most(peer__successes=0) and most(peer__streak=s.streak) and most(peer_worker__usable=False)
    assert most(peer_worker__allocations={s.queue.shape: None})
    assert most(peer_worker__allocations={s.queue.shape: Allocation(cores=5)})

    s.ship(s.peer, 30)
    assert most() == 0 and most(streak__length=20) and most(third_worker__usable=False)


@pytest.mark.parametrize(("honest_failures", "started"), [(0, {1: 11}), (1, {})])
def test_short_tasks_that_started_before_a_failure_do_not_excuse_it(s, honest_failures, started):
    def ship(standing, task_id, state, each_s):
        record = TaskRecord(None, s.spec, s.queue, 0.0, 0.0, state)
        return s.ship(standing, 10 + task_id, records={task_id: record}, each_s=each_s)

    s.standing.streak, s.category.honest_failures = None, honest_failures
    short = ship(s.standing, 1, RUNNING, 0.01)
    ship(s.standing, 2, SENT_AHEAD, 0.01)
    ship(s.standing, 3, RUNNING, 0.0)
    ship(s.elsewhere, 4, RUNNING, 0.01)
    quarantine.failed(s.state, s.ship(s.standing, 10), failure(9, 1, Outcome.EXIT, "no"))
    assert s.standing.streak.started_before == started

    quarantine.succeeded(s.state, short, 1)
    assert bool(s.standing.streak) == bool(started)


@pytest.mark.parametrize(("task_id", "ends_it"), [(49, False), (51, True)])
def test_short_tasks_of_the_first_failures_shipment_go_by_their_order(s, task_id, ends_it):
    quarantine.succeeded(s.state, s.ship(s.standing, 10, each_s=0.01), task_id)

    assert (s.standing.streak is None) == ends_it


def test_a_worker_that_is_put_on_probes_hands_back_what_was_sent_ahead(s):
    s.standing.trust, s.worker.pending = (
        Trust.DOUBTED,
        [s.ship(s.standing, 11, records={7: None}, recallable=True)],
    )
    quarantine._set_probing(s.state, s.standing, True)
    assert s.state.actions.recall == {"w1": [7]}

    with mock.patch.object(s.state, "update_shapes", side_effect=AssertionError("it is already set apart")):
        quarantine._set_apart(s.state, s.category)


@pytest.mark.parametrize("change", ["probes end", "hold ends", "reminder", "failure"])
def test_dispatch_looks_again_at_a_worker_whose_standing_may_have_changed(s, change):
    s.worker.passed, s.pool.groups_changed, s.category.in_doubt = True, False, {s.worker: s.standing}
    s.standing.trust = Trust.PROBING if change == "probes end" else Trust.TRUSTED
    {
        "probes end": lambda: quarantine._set_probing(s.state, s.standing, False),
        "hold ends": lambda: quarantine.deliver_held(s.state, s.standing),
        "reminder": lambda: quarantine._remind(s.state, s.standing),
        "failure": lambda: quarantine.failed(s.state, s.ship(s.standing, 1), None),
    }[change]()

    assert not s.worker.passed and (s.pool.groups_changed or change == "failure")


def test_a_reminder_lapses_with_the_doubt(s):
    quarantine._remind(s.state, s.standing)

    assert not s.state.standings_to_review


def test_held_failures_are_reviewed_oldest_first_when_the_work_runs_out(s, monkeypatch):
    def review():
        reviewed = []
        monkeypatch.setattr(quarantine, "_review", lambda _, standing: reviewed.append(standing))
        quarantine.review_due(s.state)
        return reviewed

    reviewed = s.asker(review)
    s.make_tasks_scarce()
    s.third.streak.first_shipment, s.state.categories_to_review = 5, {s.category: None}
    assert reviewed() == reviewed(category__trusted_out=1) == [s.third, s.standing]
    assert not reviewed(category__trusted_out=2) and not reviewed(counts__waiting=1, queue__waiting=1)

    many = dict.fromkeys(range(10), s.standing)
    assert reviewed(category__in_doubt=many) and not reviewed(
        category__in_doubt=many, category__trusted_out=1
    )
    with mock.patch.object(evidence, "has_prospect", side_effect=AssertionError("nobody is in doubt")):
        assert not reviewed(category__in_doubt={})


def test_the_next_review_is_at_the_first_moment_that_could_change_the_verdict(s):
    def wait_s():
        s.state.timers.heap.clear()
        quarantine._review_later(s.state, s.standing, s.streak)
        quarantine._review_later(s.state, s.standing, s.streak)
        s.streak.review_at = 0.0
        return [due - s.state.now for due, *_ in s.state.timers.heap]

    wait_s = s.asker(wait_s)
    s.category.trusted_out, s.category.succeeded_at = 1, 99.5
    s.pool.grew_at, s.streak.held_since = 96.0, 42.0
    assert wait_s() == [2.5] and wait_s(streak__began_at=0.0) == [15]
    assert wait_s(streak__held={50: None}) == [2] and wait_s(streak__review_at=110.0) == [2.5]
    assert wait_s(category__successes=0) == [1] and wait_s(category__trusted_out=0) == [0.5]


def test_a_conviction_leaves_a_paused_categorys_count_alone(s):
    run = s.category.failure_run = object()
    s.category.state, s.worker.latest_success, s.streak.started_before = "probing", 11, {1: 12}
    quarantine._convict(s.state, s.standing, s.streak)

    assert s.category.failure_run is run and s.category.discounted == 5
    assert s.worker.health is WorkerHealth.QUARANTINED
