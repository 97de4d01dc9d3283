"""The breaker's rules, one at a time. `test_breaker.py` has whole runs."""

from collections import Counter, deque
from functools import partial
from unittest import mock

import pytest
from msgspec.structs import replace

from tests.scheduler.scene import Scene
from workyard.model.result import Outcome, failure
from workyard.model.task import SESSION_SHIFT, Task
from workyard.scheduler.health import breaker
from workyard.scheduler.state.entities import FailureRun, Trust, WorkerHealth
from workyard.scheduler.tasks import lifecycle

FAILURE = failure(1, 1, Outcome.EXIT, "no", 12.0)


class Paused(Scene):
    """The category has never succeeded, and is probing after 70 failures of 12 s on every worker."""

    def __init__(self, sim):
        super().__init__(sim)
        self.category.successes, self.kind = 0, self.queue.stated.kind
        self.run = self.category.failure_run = FailureRun(
            0.0, 70, {"w1", "w2", "w3"}, {0, 2}, 3600.0, deque([12.0]), FAILURE, probing_core_s=7200.0
        )
        self.run.probes_failed[self.kind] = 13
        self.state.set_breaker(self.category, "probing")

    def submit(self, number=1, **spec):
        spec, first = self.sim.spec(**spec), self.counts.submitted + 1
        ids = range(first, first + number)
        lifecycle.submit(self.state, spec, [Task(key, spec.id, b"") for key in ids])
        return [self.state.records[key] for key in ids]

    def probe(self, **spec):
        (record,) = self.submit(**spec)
        lifecycle.withdraw(self.state, record)
        record.ensure_history().is_probe = True
        lifecycle.enqueue(self.state, record)
        return record

    def probes(self):
        return [key for key, record in self.state.records.items() if record.queue.stated.is_probe]

    def review(self):
        breaker.review(self.state, self.category)
        return self.category.state


@pytest.fixture
def s(sim):
    return Paused(sim)


@pytest.mark.parametrize(
    ("is_probe", "state", "probes"), [(True, "probing", 14), (False, "probing", 13), (True, "open", 13)]
)
def test_only_a_probe_of_a_paused_category_counts_as_one_and_only_once(s, is_probe, state, probes):
    (record,) = s.submit()
    record.ensure_history().is_probe, s.category.state = is_probe, state
    breaker.failed(s.state, record, s.ship(s.peer, 1, 20), FAILURE)

    assert (s.run.probes_failed[s.kind], s.run.durations[-1], record.history.is_probe) == (probes, 20, False)


def test_a_barred_workers_failure_does_not_count_and_a_cheap_one_needs_no_review(s):
    (record,) = s.submit()
    s.standing.trust, s.run.core_s = Trust.BARRED, 0.0
    s.state.categories_to_review.clear()
    for standing in (s.standing, s.peer):
        breaker.failed(s.state, record, s.ship(standing, 1), FAILURE)

    assert s.run.length == 71 and not s.state.categories_to_review


@pytest.mark.parametrize(("paused_s", "wait_s"), [(40, 10), (1000, 60)])
def test_probes_of_work_that_has_succeeded_wait_a_quarter_of_the_pause_or_a_minute(s, paused_s, wait_s):
    s.counts.succeeded, s.run.paused_at = 1, s.state.now - paused_s
    record, *_ = s.submit(5)
    record.ensure_history().is_probe = True
    breaker.failed(s.state, record, s.ship(s.peer, 1, with_room=0), FAILURE)
    s.state.now += wait_s - 1
    assert s.review() == "probing" and not s.probes()

    s.state.now += 1
    assert s.review() == "probing" and len(s.probes()) == 2


@pytest.mark.parametrize(("state", "false_alarms"), [("probing", 1), ("open", 0)])
def test_a_success_ends_the_run_and_a_false_alarm_makes_the_next_pause_harder(s, state, false_alarms):
    s.category.state = state
    breaker.succeeded(s.state, s.category)
    assert (s.category.failure_run, s.category.false_alarms) == (None, false_alarms)
    assert not s.state.actions.notices

    is_doomed = s.asker(breaker._looks_doomed, s.state, s.category, s.run)
    assert is_doomed(run__length=32) and is_doomed(run__length=8) != false_alarms


@pytest.mark.parametrize(
    ("state", "session", "reopens"), [("halted", 3, True), ("halted", 1, False), ("probing", 3, False)]
)
def test_only_a_program_later_than_all_that_failed_undoes_a_halt(s, state, session, reopens):
    s.category.state = state
    breaker.submitted(s.state, replace(s.spec, id=session << SESSION_SHIFT))

    assert (s.category.state == "open") == (s.category.failure_run is None) == reopens


def test_a_pause_needs_failures_on_every_able_worker_and_a_run_unlike_the_past(s):
    is_doomed = s.asker(breaker._looks_doomed, s.state, s.category, s.run)
    assert not is_doomed(category__successes=1, category__failures=1000)

    s.run.workers = {"w1", "w2"}
    assert not is_doomed() and is_doomed(third_worker__usable=False)
    assert is_doomed(third_worker__allocations={s.queue.shape: None})


def test_a_halt_needs_thirteen_probes_seventy_failures_and_two_core_hours(s):
    is_patient = s.asker(breaker._is_patient, s.state, s.category, s.run)

    assert not is_patient() and not is_patient(run__probes_failed=Counter(a=13, b=1))
    assert is_patient(run__probes_failed=Counter(a=12)) and is_patient(run__probing_core_s=7000.0)


def test_a_halt_waits_for_attempts_and_probes_but_not_for_one_that_fits_no_worker(s):
    s.submit(2)
    s.state.queue(s.sim.spec(memory_mb=5))
    review = s.asker(s.review)
    assert review(counts__on_workers=1) == "probing"

    probe = s.probe(cores=3)
    assert review() == "probing" and len(s.probes()) == 1

    lifecycle.cancel(s.state, [probe.task.id])
    unfit = s.probe(cores=8)
    assert review(pool__workers={}) == "probing"
    assert review() == "halted" and unfit.state == "waiting" and not s.state.actions.dismiss


def test_a_halt_is_final_for_its_kind_is_said_once_and_frees_held_failures_and_idle_workers(s):
    s.submit(2)
    s.state.category("other")
    s.category.in_doubt = {s.worker: s.standing}
    assert s.review() == "halted" and not s.category.in_doubt and len(s.state.actions.dismiss) == 3

    s.run.length = 1  # This would call for more probes, were it not halted.
    s.state.actions.notices.clear()
    with mock.patch.object(breaker, "_send_probes") as send:
        assert s.review() == "halted" and not s.state.actions.notices and not send.called


def test_the_oldest_running_attempt_lifts_a_pause_and_is_seldom_looked_for(s):
    s.ship(s.peer, 1, 99, with_room=0)
    s.ship(s.peer, 2, 1)
    s.ship(s.third, 3, 30)
    has_survivor = s.asker(breaker._has_survivor, s.state, s.category, s.run)
    assert not has_survivor()

    with mock.patch.object(breaker.shipments, "shipments_of", side_effect=AssertionError("a new search")):
        assert has_survivor(state__now=107.0) and not has_survivor(run__oldest=None)

    s.state.now, s.category.state = 107.0, "open"
    assert s.review() == "open" and not s.state.timers.heap


@pytest.mark.parametrize("waiting", [0, 1])
def test_a_pause_starts_its_probes_afresh_recalls_what_was_sent_ahead_and_is_said(s, waiting):
    s.submit(waiting)
    s.ship(s.peer, 1, records={7: None}, recallable=True)
    breaker._pause(s.state, s.category, s.run)

    assert not s.run.probes_failed and s.state.actions.recall == {"w2": [7]}
    assert len(s.state.actions.notices) == waiting


def test_a_pauses_timer_ends_with_it(s):
    def looks_again():
        s.state.timers.heap.clear()
        breaker._look_again(s.state, s.category, s.run, 0.0)
        return bool(s.state.timers.heap)

    looks_again = s.asker(looks_again)
    assert looks_again() and not looks_again(category__state="halted")
    assert not looks_again(category__failure_run=replace(s.run)) and not looks_again(run__paused_at=5.0)


def test_no_more_probes_are_sent_than_are_lacking_and_none_that_awaits_its_retry(s):
    (delayed,) = s.submit()
    lifecycle.withdraw(s.state, delayed)
    lifecycle.delay(s.state, delayed, 200.0)
    s.category.retrying[delayed] = None
    assert s.review() == "probing" and delayed.state == "blocked"

    s.submit(5)
    s.run.probes_failed[s.kind] = 12
    assert s.review() == "probing" and len(s.probes()) == 1


def test_probes_take_each_kind_in_turn_and_spread_over_all_its_queues(s):
    records = s.submit(4) + s.submit(6, expected_s=1.0) + s.submit(10, memory_mb=5)
    empty = s.state.queue(s.sim.spec(memory_mb=9))
    queues = [empty, *dict.fromkeys(record.queue for record in records)]

    assert [breaker._sample(s.run, queues).task.id for _ in range(6)] == [7, 17, 3, 13, 9, 19]


def test_idle_workers_are_released_but_for_those_that_the_probes_need(s):
    def kept():
        with mock.patch.object(breaker.membership, "dismiss_idle") as dismiss:
            breaker._release_idle(s.state, s.category, s.run)
        return sorted(worker.name for worker in dismiss.call_args.args[3]) if dismiss.called else None

    assert kept() == ["w1", "w2"] and kept() is None
    ask, s.other = partial(s.asker(kept), run__release_at=0.0), s.state.category("other").counts
    assert ask(run__probes_failed=Counter(a=1)) is ask(queue__on_workers=1) is ask(other__waiting=1) is None
    assert ask(worker__usable=False) == ask(worker__health=WorkerHealth.SUSPECT) == ["w2", "w3"]
    assert ask(category__standings={}) is None and ask(run__length=69) == ["w1", "w2", "w3"]

    s.sim.checked = False
    s.sim.add_worker(16)
    s.state.now = 100.0
    large = s.state.queue(s.sim.spec(cores=16))
    s.probe().queue.on_workers = 1
    assert ask(worker__usable=False) == ["w2", "w3"]

    large.waiting = 1
    assert ask() == ["w1", "w2", "w4"]
