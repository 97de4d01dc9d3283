"""The factory's conduct over hours, in pretend time."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import factory_day
from workyard.factory.backends.base import BatchBackend, BatchError, Status
from workyard.factory.planner import Workload
from workyard.factory.pool import FactoryFailed, JobPool
from workyard.factory.script import GAVE_UP, Launch
from workyard.factory.settings import read_settings
from workyard.factory.sizes import Site
from workyard.factory.view import ManagerView, WorkerView, view_of
from workyard.model.resources import Resources
from workyard.model.status import Demand, RunInfo, Snapshot, TaskCounts

BUSY = ManagerView([Workload(Resources(1), 1000)])


class Story(BatchBackend):
    """A batch system that does as the test says, and a pool on top of it."""

    most_at_once = 1000
    node = describe = None
    enlarges = ()

    def __init__(self, jobs=(), **settings):
        super().__init__(read_settings("slurm", **settings), "wy", Path("factory"))
        self.jobs = dict.fromkeys(jobs, Status("queued"))
        self.written, self.submissions, self.queries, self.said = {}, [], [], []
        self.now, self.down, self.quota, self.ids = 0, False, 1000, itertools.count()
        self.pool = JobPool(self, self.said.append)

    def site(self):
        return Site()

    def submit(self, request, number, launch):
        self.submissions.append((self.now, number, request))
        if len(self.jobs) + number > self.quota:
            raise BatchError("QOSMaxSubmitJobPerUserLimit")
        ids = [str(next(self.ids)) for _ in range(number)]
        self.jobs |= dict.fromkeys(ids, Status("queued", "Priority"))
        return ids

    def query(self):
        self.queries.append(self.now)
        if self.down:
            raise BatchError("Socket timed out")
        return dict(self.jobs)

    def cancel(self, jobs):
        self.jobs = {job: status for job, status in self.jobs.items() if job not in jobs}

    def started(self):
        return set(self.written)

    def log(self, job):
        return self.written.get(job, "")

    def worker(self, job, **facts):
        self.jobs[job] = Status("running")
        return WorkerView(job, Resources(4), Resources(), factory="wy", job=job, **{"running": 4} | facts)

    def run(self, view, seconds=1, each=lambda: None):
        for self.now in range(self.now + 1, self.now + seconds + 1):  # noqa: B020
            each()
            self.pool.observe(view, self.now)
            if jobs := self.pool.plan(view, self.now).submit:
                self.pool.submit(jobs, Launch(()), self.now)


def gaps(times):
    return [after - before for before, after in itertools.pairwise(times)]


def test_the_batch_system_is_asked_once_a_minute_and_not_at_all_without_jobs():
    story = Story()
    story.run(ManagerView(), 600)
    assert len(story.queries) == 1
    story.run(BUSY, 3600)
    assert set(gaps(story.queries[1:])) == {60}
    assert [number for _, number, _ in story.submissions] == [10]


def test_the_user_and_the_manager_hear_why_jobs_are_pending():
    story = Story(max_workers=12)
    story.run(BUSY, 600)
    assert story.said.count("12 jobs pending: Priority") == 1
    assert story.pool.report().pending_reasons == {"Priority": 12}


def test_a_failed_query_means_unknown_and_is_backed_off():
    story = Story()
    story.run(BUSY, 40)
    story.down = True
    story.run(BUSY, 3600)
    assert len(story.submissions) == 1 and story.pool.report().pending == 10
    assert gaps(story.queries)[2:5] == [120, 240, 300]
    assert "Socket timed out" in story.pool.report().errors[0]


def test_nothing_is_submitted_before_the_first_good_answer():
    story = Story()
    story.down = True
    with pytest.raises(FactoryFailed, match="Socket timed out"):
        story.run(BUSY, 600)
    assert story.submissions == []


def test_jobs_of_an_earlier_factory_are_adopted():
    story = Story(jobs="abcdefg")
    story.run(BUSY, 100)
    assert [number for _, number, _ in story.submissions] == [3]
    story.pool.close()
    assert story.jobs == {}


@pytest.mark.parametrize("quiet", [ManagerView(), None])
def test_queued_jobs_outlast_a_pause_but_not_the_work(quiet):
    story = Story()
    story.run(BUSY, 10), story.run(quiet, 20), story.run(BUSY, 1), story.run(quiet, 20)
    assert len(story.jobs) == 10
    story.run(quiet, 20)
    assert story.jobs == {}


def test_workers_are_not_replaced_while_they_find_a_restarted_manager():
    story = Story(max_workers=1)
    story.run(BUSY)
    story.run(replace(BUSY, workers=[story.worker("0")]))
    story.run(None, 300), story.run(BUSY, 20)
    assert len(story.submissions) == 1 and list(story.jobs) == ["0"]


def test_a_worker_that_left_is_replaced_without_waiting_for_a_query():
    story = Story(max_workers=1)
    story.run(BUSY)
    story.run(replace(BUSY, workers=[story.worker("0")]), 10)
    story.run(BUSY, 1)
    assert (len(story.submissions), len(story.queries)) == (2, 1)


def test_a_limit_on_queued_jobs_is_found_and_is_not_fatal():
    story = Story(max_workers=100)
    story.quota = 20
    story.run(BUSY, 3600)
    assert len(story.jobs) == 20 and gaps([at for at, *_ in story.submissions])[-5:] == [300] * 5


def test_refusals_back_off_and_then_stop_the_factory():
    story = Story()
    story.quota = 0
    with pytest.raises(FactoryFailed, match=r"3 failed tries.*QOSMaxSubmitJobPerUserLimit"):
        story.run(BUSY, 60)
    assert [number for _, number, _ in story.submissions] == [10, 1, 1]


@pytest.mark.parametrize(("log", "within_s"), [("Segmentation fault", 120), (f"{GAVE_UP}set-up failed", 30)])
def test_jobs_that_die_at_start_up_show_their_log_and_stop_the_factory(log, within_s):
    story = Story()

    def die():
        story.written |= dict.fromkeys(story.jobs, log)
        story.jobs.clear()

    with pytest.raises(FactoryFailed, match=log):
        story.run(BUSY, within_s, each=die)
    assert [number for _, number, _ in story.submissions] == [10, 1, 1]
    assert any(log in message for message in story.said)


def test_a_worker_that_cannot_connect_is_shown_and_later_given_up():
    story = Story(max_workers=1)
    story.run(BUSY)
    story.jobs["0"], story.written["0"] = Status("running"), "no manager answered"
    story.run(BUSY, 20)
    assert "no manager answered" in story.pool.report().errors[0]
    story.run(BUSY, 900)
    assert "0" not in story.jobs


def test_one_bad_node_does_not_hold_the_pool_back():
    story = Story()
    story.run(BUSY)
    del story.jobs["0"]
    story.run(BUSY, 60)
    story.run(replace(BUSY, workers=[story.worker(job) for job in list(story.jobs)]))
    assert story.pool.report().running == 10 and story.pool.report().errors == []


def test_workers_that_take_none_of_the_waiting_tasks_are_not_submitted_for_ever():
    story = Story(max_workers=1)
    with pytest.raises(FactoryFailed, match="ran none of the tasks"):
        for _ in range(4):
            story.run(BUSY, 10)
            story.run(replace(BUSY, workers=[story.worker(job, running=0) for job in list(story.jobs)]), 30)
            story.jobs.clear()


def outlast_jobs(story, rounds):
    for _ in range(rounds):
        story.run(BUSY, 10)
        story.run(replace(BUSY, workers=[story.worker(job, left_s=1) for job in list(story.jobs)]))
        story.jobs.clear()


def test_a_task_that_outlasts_a_default_job_gets_a_longer_one():
    outlast_jobs(story := Story(max_workers=1), 2)
    assert [request.time_s / 3600 for *_, request in story.submissions][:2] == [4, 16]


def test_a_task_that_outlasts_the_time_given_stops_the_factory():
    with pytest.raises(FactoryFailed, match="no task ends within a job of 30 min"):
        outlast_jobs(Story(max_workers=1, time="30m"), 3)


def test_tasks_taken_for_short_get_more_workers_when_they_turn_out_long():
    story = Story()
    stuck = ManagerView(
        [Workload(Resources(1), 40, running=4, run_s=0.1)],
        [WorkerView("w", Resources(4), Resources())],
        settled=1,
    )
    story.run(stuck, 5)
    assert story.jobs == {}
    story.run(stuck, 10)
    assert len(story.jobs) == 10


def test_bursty_days_cost_half_the_idle_hours_of_the_stock_rule_and_bursts_end_no_later():
    ours, stock = (
        factory_day.mean_of(factory_day.simulate(rule, seed) for seed in range(3))
        for rule in (factory_day.workyard_rule, factory_day.stock_rule)
    )
    assert ours.idle_core_h <= stock.idle_core_h / 2
    assert ours.mean_burst_s <= stock.mean_burst_s
    # Stock's idle workers spare a small last burst one wait in the queue, of about 3 minutes.
    assert ours.last_result_s <= stock.last_result_s + 180


def test_blocked_hosts_reach_the_back_end_until_they_are_unblocked():
    story = Story()
    story.run(view_of(Snapshot(run=RunInfo(name="scan", run="r"), at=0, blocked_hosts=["n1"])))
    assert story.blocked == ["n1"]
    story.run(ManagerView())
    assert story.blocked == []


def test_tasks_that_may_not_start_ask_for_nothing():
    probing = Demand(category="fit", size=Resources(1), waiting=0, on_workers=2)
    snapshot = Snapshot(
        run=RunInfo(name="scan", run="r"), at=0, tasks=TaskCounts(waiting=900), demand=[probing]
    )
    story = Story()
    story.run(view_of(snapshot), 60)
    assert story.submissions == []


def test_a_request_that_can_never_start_ends_the_factory_within_seconds():
    story = Story()

    def refuse():
        story.jobs = dict.fromkeys(story.jobs, Status("failed", "QOSMaxWallDurationPerJobLimit"))

    with pytest.raises(FactoryFailed, match="QOSMaxWall"):
        story.run(BUSY, 25, refuse)
