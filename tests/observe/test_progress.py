"""The state, the percentage, the rate and the time left are true, and the same in every display."""

import os
import signal
import time
from pathlib import Path

import pytest

import workyard
from tests.harness import until
from tests.observe.conftest import WAIT, shows
from workyard.display import view
from workyard.display.progress import ending_of, trouble
from workyard.manager.status.pace import Pace
from workyard.model import status
from workyard.model.resources import Resources
from workyard.observe import runs
from workyard.observe.doctor import diagnose
from workyard.observe.explain import report_task


def snapshot(at, ended, waiting=100, running=8, **changes):
    tasks = status.TaskCounts(
        submitted=ended + waiting + running, succeeded=ended, waiting=waiting, on_workers=running
    )
    fields = {"run": status.RunInfo(name="r", run="r"), "pool": status.WorkerCounts(connected=1)}
    return status.Snapshot(at=at, tasks=tasks, **fields | changes)


def paced(seconds, ended_by, busy_from=0):
    pace = Pace(0)
    for second in range(seconds + 1):
        pace.note(second, ended_by(second), is_busy=second >= busy_from)
    return pace


def test_the_rate_leaves_out_the_wait_for_a_worker_and_does_not_depend_on_who_asked():
    pace = paced(95, lambda second: 16 * max(0, second - 85), busy_from=85)
    first = pace.forecast(snapshot(95, 160, waiting=312))
    pace.forecast(snapshot(500, 170))
    assert first == pace.forecast(snapshot(95, 160, waiting=312)) == status.Forecast(per_s=16, left_s=20)


def test_the_time_left_follows_a_change_of_speed_and_not_each_wave():
    sped_up = paced(1000, lambda second: second + 9 * max(0, second - 700))
    waves = paced(7000, lambda second: 100 * (second // 600))
    assert sped_up.forecast(snapshot(1000, 3700, waiting=992)).left_s == pytest.approx(100)
    assert waves.forecast(snapshot(7000, 1100, waiting=92)).left_s == pytest.approx(600, rel=0.3)


UNFIT = [status.Demand(category=f"c{n}", size=Resources(64), waiting=1, unfit=f"why{n}") for n in range(8)]
PROBING = status.CategoryStatus(name="c", state="probing", tasks=status.TaskCounts(waiting=100))


@pytest.mark.parametrize(
    ("changes", "obstacle"),
    [
        ({"pool": status.WorkerCounts(), "running": 0}, "no worker"),
        ({"pool": status.WorkerCounts(connected=2, unusable=2)}, "no worker takes tasks"),
        ({"demand": UNFIT}, "no worker fits 8 tasks"),
        ({"categories": [PROBING]}, "100 tasks held back by failures"),
        ({"is_total_known": False}, ""),
        ({"at": 60, "waiting": 0}, ""),
    ],
)
def test_there_is_no_time_left_for_work_that_cannot_run_or_be_foreseen(changes, obstacle):
    pace = paced(10, lambda second: 16 * second)
    assert pace.forecast(snapshot(10, 160)).left_s
    forecast = pace.forecast(snapshot(**{"at": 10, "ended": 160} | changes))
    assert (forecast.left_s, forecast.obstacle) == (None, obstacle)


def test_the_doctor_counts_the_kinds_of_unfit_task_that_it_leaves_out():
    def evidence(demand):
        return diagnose(snapshot(0, 0, demand=demand)).findings[0].evidence

    assert all(shape.unfit in evidence(UNFIT[:6]) for shape in UNFIT[:6])
    assert evidence(UNFIT).endswith("And 3 more.")


def test_an_input_of_unknown_length_has_no_percentage():
    shown = view.overview(snapshot(0, 5, waiting=0, running=0, is_total_known=False), "running")
    assert (shown.percent, shown.headline) == (None, "5 of at least 5 tasks ended")


def test_tasks_given_up_for_anothers_failure_are_not_done():
    tasks = status.TaskCounts(
        submitted=10, failed=10, failed_by_cause={"exit": 1, "halted": 4, "parent_failed": 5}
    )
    ended = status.Snapshot(run=status.RunInfo(name="r", run="r", ended_at=1), at=1, tasks=tasks)
    shown = view.overview(ended, ending_of(ended))
    assert (shown.state, shown.percent, shown.headline) == (
        "stopped",
        10,
        "1 of 10 tasks ended, 1 failed, 9 not run",
    )
    assert trouble(ended, "stopped").title == "9 tasks did not run, because 1 failed"


def test_a_stopped_run_counts_what_it_never_submitted(processes, cli):
    Path("values").write_text("".join(f"{number}\n" for number in range(1, 12_001)))
    command = f"if [ {{}} -gt 240 ]; then {WAIT}; fi"
    run = processes.workyard("run", "--name", "long", "--local-cores", 1, command, "::::", "values")
    until(lambda: any(row["succeeded"] == 240 for row in cli("status", "--json")))
    run.terminate()
    run.wait()
    assert "long (stopped): 240 of 12,000 tasks ended" in cli("status", "long")
    for text in cli("status", "long"), cli("doctor", "long", "--check", status=1):
        assert "stopped at 2%, with 11,760 tasks not done" in text and "--resume" in text
    [category] = cli("status", "long", "--categories", "--json")
    assert category["cancelled"] > 9000 and category["failed"] == 0


def test_a_frozen_manager_is_never_healthy_and_times_are_in_the_servers_zone(
    live, cli, dashboard, page, monkeypatch
):
    monkeypatch.setenv("TZ", "XYZ-5:30")
    page.goto(dashboard("live"))
    shows(page, "#state", "running")
    assert page.evaluate("clock(0)") == "1970-01-01 05:30:00 XYZ"
    shows(page, "#overview", " XYZ, up for")
    manager = cli("status", "live", "--json")["run"]["pid"]
    os.kill(manager, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(runs, "_PATIENCE_S", 0.2)
            assert "CRITICAL: The manager does not answer" in cli("doctor", "live", "--check", status=1)
            assert "live (silent)" in cli("status", "live")
        shows(page, "#overview", "The manager does not answer")
        assert "healthy" not in page.inner_text("#doctor")
    finally:
        os.kill(manager, signal.SIGCONT)
    shows(page, "#state", "running")


def test_a_sleeping_call_is_not_charged_with_the_short_calls_before_it():
    def spin_or_sleep(sleep_s):
        end = time.process_time() + 0.0005
        while not sleep_s and time.process_time() < end:
            pass
        time.sleep(sleep_s)

    with workyard.Executor("calls", local_cores=1) as yard:
        list(yard.map(spin_or_sleep, [0] * 400 + [0.02]))
    with runs.open_run("calls") as run:
        assert report_task(run, 401).attempts[-1].cpu_s < 0.01


def test_a_command_too_brief_to_be_sampled_has_no_peak(finished):
    with runs.open_run("scan") as run:
        attempts = [attempt for task in (3, 4, 5) for attempt in report_task(run, task).attempts]
    assert min(attempt.memory_mb for attempt in attempts) == 0


def test_a_failed_call_is_shown_with_its_small_arguments_beside_large_ones(cli):
    import numpy

    def fit(data, *_, **__):
        raise ValueError

    rate, rows = numpy.linspace(0, 1, 5)[1], [{"x": float(n), "in": Path("a")} for n in range(9000)]
    with workyard.Executor("sweep", local_cores=1) as yard:
        yard.submit(fit, numpy.ones(100_000), rate, depth=7)
        yard.submit(fit, rows, rate, Path("b/c.fits"), depth=numpy.int64(0))
    shown = sorted(row["command"].split(".fit(")[1] for row in cli("status", "sweep", "--tasks", "--json"))
    assert shown == ["..., 0.25, ..., depth=0)", "..., 0.25, depth=7)"]
    assert "fit(..., 0.25, depth=7)" in cli("explain", "sweep", 1)


def test_a_task_that_was_not_run_is_nowhere_called_failed(cli, dashboard, page):
    with workyard.Executor("chain", local_cores=1) as yard:
        yard.submit(abs, yard.command("until [ -e go ]; do sleep 0.01; done; exit 3", category="first"))
        yard.status()  # The manager has both tasks by now.
        Path("go").touch()
    assert [row["id"] for row in cli("status", "chain", "--state", "failed", "--json")] == ["1"]
    assert [row["id"] for row in cli("status", "chain", "--state", "not_run", "--json")] == ["2"]
    assert "Task 2: not run" in cli("explain", "chain", 2)
    report = cli("doctor", "chain")
    assert "exit (1 task)" in report and "By category: first (1 task)." in report
    page.goto(dashboard("chain") + "#task=2")
    shows(page, "#task h2", "not run")
    shows(page, "#plot-tasks", "1 failed")
    # The last counts are drawn too, though they have lasted no time.
    assert page.locator("#plot-tasks polygon.bad").evaluate(
        "area => area.isPointInFill({x: area.getBBox().x + area.getBBox().width - 2, y: 100})"
    )


def test_a_run_that_has_ended_shows_no_running_jobs():
    seen = snapshot(0, 5, factories=[status.FactoryStatus(name="f", system="slurm", running=1)])
    assert dict(view.overview(seen, "running").facts)["Factory"] == "slurm: 1 running, 0 pending"
    assert dict(view.overview(seen, "finished").facts)["Factory"] == "slurm"
