from msgspec.structs import replace

from workyard.model import status
from workyard.model.offer import Offer
from workyard.model.resources import Resources
from workyard.observe.doctor import diagnose

TASKS = status.TaskCounts(
    submitted=108, on_workers=8, running=8, succeeded=100, dispatched=108,
    run_s=6000, good_run_s=6000, core_s=6000, measured_core_s=6000, cpu_s=5700,
)  # fmt: skip


def worker(host, **state):
    return status.WorkerStatus(offer=Offer(worker=host, host=host, resources=Resources(4)), **state)


def findings(tasks=TASKS, category=None, state="running", **changes):
    healthy = status.Snapshot(
        run=status.RunInfo(name="scan", run="r"),
        at=1000,
        tasks=tasks,
        pool=status.WorkerCounts(
            connected=2, busy=2, able=2, joined=2, total=Resources(8), in_use=Resources(8)
        ),
        categories=[status.CategoryStatus(name="fit", tasks=tasks, **category or {})],
        workers=[worker("a", succeeded=50), worker("b", succeeded=50)],
        times=status.ManagerTimes(internal_s=1, polling_s=999),
    )
    report = diagnose(replace(healthy, **changes), state)
    return {each.rule: f"{each.title}\n{each.evidence}\n{each.next_step}" for each in report.findings}


def test_a_healthy_run_has_no_findings():
    assert findings() == {}


def test_cores_held_are_compared_with_cores_used():
    idle = findings(replace(TASKS, core_s=24000, measured_core_s=24000))["cores-idle"]
    assert "hold 4 cores and use 0.95" in idle and "cores=1" in idle
    assert "cores=3" in findings(replace(TASKS, cpu_s=18000))["cores-overused"]


def test_tasks_that_fit_nowhere_do_not_call_for_more_of_the_same_workers():
    demand = [status.Demand(category="fit", size=Resources(64), waiting=500, unfit="needs 64 cores")]
    result = findings(replace(TASKS, waiting=500), demand=demand)
    assert list(result) == ["unfit"]
    assert "500 of fit: needs 64 cores" in result["unfit"]


def test_a_backlog_says_how_many_more_workers_would_help():
    demand = [status.Demand(category="fit", size=Resources(1), waiting=400)]
    assert "Up to 100 more workers" in findings(replace(TASKS, waiting=400), demand=demand)["more-workers"]


def test_a_host_is_blamed_only_when_the_others_succeed():
    assert (
        "1 bad host: c" in findings(workers=[worker("a", succeeded=50), worker("c", failed=9)])["bad-hosts"]
    )
    assert "no such library" in findings(bad_hosts={"c": "no such library"})["bad-hosts"]
    assert findings(workers=[worker("a", succeeded=1, failed=50), worker("c", failed=9)]) == {}


def test_a_host_is_not_blamed_for_one_of_its_workers():
    assert list(findings(workers=[worker("a", succeeded=50), worker("a", state="quarantined")])) == [
        "bad-workers"
    ]


def test_a_factorys_pending_jobs_explain_an_empty_pool():
    factory = status.FactoryStatus(name="f", system="slurm", pending=3, pending_reasons={"Priority": 3})
    result = findings(
        status.TaskCounts(waiting=5), pool=status.WorkerCounts(), workers=[], factories=[factory]
    )
    assert list(result) == ["factory"]
    assert "3 jobs: Priority\nNo worker is connected" in result["factory"]


def test_transfers_are_named_when_they_outlast_the_work():
    assert "100 GB went out" in findings(transfer_s=9000, bytes_sent=100 * 2**30)["transfers"]
    assert findings(transfer_s=9000, bytes_sent=100 * 2**30, at=800) == {}
    assert findings(transfer_s=90, bytes_sent=100 * 2**30) == {}


def test_failures_come_with_their_cause_and_a_task_to_look_at():
    group = status.FailureGroup(
        category="fit", cause="exit", summary="no module", message="", example=17, count=8
    )
    result = findings(
        replace(TASKS, succeeded=0, failed=8), {"state": "halted"}, failures=[group], workers=[]
    )

    assert list(result) == ["failures", "halted"]
    assert "no module" in result["failures"] and "workyard explain scan 17" in result["failures"]
    assert "workyard reopen scan fit" in result["halted"]


def test_a_run_that_ended_early_can_be_resumed():
    assert (
        "8 tasks not done"
        in findings(state="stopped", run=status.RunInfo(name="scan", run="r", ended_at=1000))["unfinished"]
    )


def test_the_time_to_fail_is_that_of_one_attempt():
    tried_four_times = replace(TASKS, failed=10, dispatched=148, run_s=6000 + 40 * 30)
    assert "A failure takes about 30 s" in findings(tried_four_times)["failures"]


def test_retries_that_end_well_do_not_hide_their_cost():
    def result(lost_s):
        group = status.FailureGroup(
            category="fit", cause="exit", summary="stale handle", message="", example=3, count=9, run_s=lost_s
        )
        return findings(replace(TASKS, run_s=6000 + lost_s), failures=[group])

    assert "50% of the run time" in result(6000)["retries"] and "stale handle" in result(6000)["retries"]
    assert result(60) == {}
