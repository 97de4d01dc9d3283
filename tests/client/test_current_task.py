"""A task knows itself, and its program hears from it while it runs."""

import asyncio
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, TimeoutError
from pathlib import Path

import pytest

import workyard
from tests import harness
from tests.harness import until


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def facts():
    task = workyard.current_task()
    return task.id, task.attempt, task.deadline, task.cores, task.gpus


def train(steps, gate=None):
    for step in range(steps):
        workyard.current_task().report({"step": step})
    if gate:
        wait_for(gate)


def succeed_at(attempt):
    task = workyard.current_task()
    task.report(task.attempt)
    assert task.attempt == attempt


def test_a_task_knows_itself(yard):
    assert workyard.current_task() is None
    future = yard.options(cores=2).submit(facts)
    assert future.result() == (str(future.handle.id), 1, None, 2, [])
    before = time.time()
    assert before + 499 < yard.options(timeout=500).submit(facts).result()[2] < time.time() + 501
    line = "echo $WORKYARD_TASK $WORKYARD_ATTEMPT ${WORKYARD_DEADLINE-none}; [ $WORKYARD_ATTEMPT = 2 ]"
    command = yard.command(line, retries=1, env={"OTHER": 1})
    assert command.result().stdout == f"{command.handle.id} 2 none\n"
    deadline = int(yard.command("echo $WORKYARD_DEADLINE", timeout=500).result().stdout)
    assert before + 498 < deadline < time.time() + 501


def test_reports_come_in_order_while_it_runs(yard):
    future = yard.submit(train, 300, "gate")
    reports = future.reports()
    assert [next(reports) for _ in range(300)] == [{"step": step} for step in range(300)]
    assert future.running()
    with pytest.raises(TimeoutError):
        list(future.reports(timeout=0))
    Path("gate").touch()
    assert list(reports) == [] and future.done()
    assert len(list(future.reports())) == 300


def test_each_task_has_its_own_reports_from_any_thread(yard):
    def count(first):
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(workyard.current_task().report, range(first, first + 10)))

    futures = [yard.submit(count, first) for first in range(0, 300, 10)]
    assert [value for future in futures for value in sorted(future.reports())] == list(range(300))


def test_reports_span_retries_and_end_however_the_task_does(yard):
    assert list(yard.options(retries=5).submit(succeed_at, 3).reports()) == [1, 2, 3]
    assert list((failed := yard.submit(succeed_at, 3)).reports()) == [1] and failed.exception()
    assert list(yard.command("true").reports()) == []
    future = yard.submit(train, 1, "never")
    assert [future.cancel() for _ in future.reports()] == [True]


def test_a_flood_is_thinned_and_ends_with_the_latest(yard, capsys):
    def flood():
        for step in range(400):
            workyard.current_task().report((step, bytes(1_000_000)))

    steps = [step for step, _ in yard.submit(flood).reports()]
    assert steps == sorted(set(steps)) and steps[-1] == 399 and len(steps) < 200
    assert capsys.readouterr().err.count("reports too often") == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [(threading.Lock, "a report cannot be pickled.*lock"), (lambda: bytes(2 << 20), "over the limit")],
)
def test_a_bad_report_raises_in_its_task(yard, make, message):
    with pytest.raises(workyard.BadInput, match=message):
        yard.submit(lambda: workyard.current_task().report(make())).result()
    assert list(yard.submit(train, 1).reports()) == [{"step": 0}]


def test_output_is_streamed_once(yard, capsys):
    def talk():
        print("early\npart", end="", flush=True)
        wait_for("gate")
        print("ly")

    view, seen = yard.options(stream_output=True), ["", ""]

    def printed():
        seen[:] = [old + new for old, new in zip(seen, capsys.readouterr(), strict=True)]
        return seen

    futures = (
        view.submit(talk),
        view.command("echo one >&2; until [ -e gate ]; do sleep .01; done; echo two >&2"),
    )
    until(lambda: printed() == ["early\n", "one\n"])
    Path("gate").touch()
    assert [future.result() for future in futures][1].stderr == "one\ntwo\n"
    assert printed() == ["early\npartly\n", "one\ntwo\n"]


def test_a_streamed_task_can_be_cancelled(program):
    source = """
        import time, workyard

        def talk(seconds):
            print("begun")
            time.sleep(seconds)

        with workyard.Executor(local_cores=1, stream_output=True) as yard:
            future = yard.submit(talk, 1000)
            while not future.running():
                time.sleep(0.01)
            future.cancel()
            yard.submit(time.sleep, 0.3).result()
    """
    assert program(source).stderr == ""


def test_an_initializer_is_heard_and_takes_none_of_the_time_limit(yard, capsys):
    def load():
        print("loading", workyard.current_task().attempt)
        wait_for("gate")

    future = yard.options(initializer=load, stream_output=True, timeout=500).submit(facts)
    until(lambda: capsys.readouterr().out == "loading 1\n")
    loaded_at = time.time()
    Path("gate").touch()
    assert future.result()[2] >= loaded_at + 500


def test_futures_can_be_awaited(yard):
    async def main():
        assert await asyncio.gather(yard.submit(pow, 2, 10), yard.submit(abs, -1)) == [1024, 1]
        with pytest.raises(ZeroDivisionError):
            await yard.submit(divmod, 1, 0)
        with pytest.raises(RuntimeError, match="raised StopIteration"):
            await asyncio.wait_for(yard.submit(next, iter([])), 30)
        (cancelled := yard.submit(wait_for, "never")).cancel()
        with pytest.raises(asyncio.CancelledError):
            await cancelled
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(slow := yard.submit(wait_for, "never"), 0.01)
        return slow

    until(asyncio.run(main()).cancelled)


def test_all_of_it_passes_a_relay(processes, capsys):
    def talk():
        print("hello")
        train(3, "gate")

    with workyard.Executor("top", stream_output=True) as yard:
        processes.workyard("worker", "top", "--relay")
        gpus = {**os.environ, "CUDA_VISIBLE_DEVICES": "GPU-ab"}
        processes.workyard("worker", "top-relay", "--cores", 1, "--gpus", 1, "--wall-time", 1000, env=gpus)
        _, attempt, deadline, _, gpus = yard.options(gpus=0.5, timeout=5000).submit(facts).result()
        assert (attempt, gpus) == (1, ["GPU-ab"]) and time.time() < deadline < time.time() + 1000
        assert list(yard.options(retries=2).submit(succeed_at, 3).reports()) == [1, 2, 3]
        future = yard.submit(talk)
        try:
            until(lambda: "hello" in capsys.readouterr().out)
            until(lambda: "{'step': 2}" in harness.workyard("status", "top").stdout)
            (row,) = json.loads(harness.workyard("status", "top", "--state", "running", "--json").stdout)
        finally:
            Path("gate").touch()
        assert row["report"] == "{'step': 2}" and len(list(future.reports())) == 3
