"""A task that has to stop gets a chance to save, and is never a success."""

import signal
import time
from pathlib import Path

import pytest

from tests.faults.cluster import NAME, lines
from tests.harness import until, workyard
from workyard import Executor, Interrupted, TaskFailed


def cleans_up(name):
    try:
        Path(name).touch()
        time.sleep(600)
    except Interrupted:
        print("interrupted")
        return "a value"
    finally:
        Path(name).write_text("finally\n")


def handles(name):
    stop = []
    signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
    while not stop:
        time.sleep(0.01)
    print("handled")


def sets_a_handler():
    signal.signal(signal.SIGTERM, lambda *_: None)


TRAPS = "trap 'sleep 0.2; echo trapped; exit 0' TERM; sleep 600 & touch {}; wait"


def test_a_time_out_interrupts_and_fails_whatever_the_task_then_does():
    with Executor(local_cores=1, on_failures="continue") as yard:
        yard.submit(sets_a_handler).result()
        limited = yard.options(timeout=0.3, grace=60)
        futures = [limited.submit(cleans_up, "a"), limited.submit(handles, "b")]
        futures.append(limited.command(TRAPS.format("c")))
        futures.append(yard.options(timeout=0.3, grace=0.1).command("trap '' TERM; echo deaf; sleep 600"))
        futures.append(yard.options(timeout=0.3, grace=0).command(TRAPS.format("d")))
        printed = []
        for future in futures:
            with pytest.raises(TaskFailed, match="time limit") as failure:
                future.result()
            printed.append(failure.value.stdout)
    assert printed == ["interrupted\n", "handled\n", "trapped\n", "deaf\n", ""]
    assert lines("a") == ["finally"]


@pytest.mark.parametrize("relayed", [False, True])
def test_a_cancelled_task_has_its_grace_before_the_run_ends_and_its_output_is_kept(cluster, relayed):
    with cluster.executor(local_cores=0 if relayed else 2) as yard:
        if relayed:
            cluster.processes.workyard("worker", NAME, "--relay")
            cluster.processes.workyard("worker", f"{NAME}-relay", "--cores", 2)
        patient = yard.options(grace=60)
        futures = [patient.submit(cleans_up, "a"), patient.command(TRAPS.format("b"))]
        until(lambda: Path("a").exists() and Path("b").exists())
        assert workyard("cancel", NAME, 1, 2).returncode == 0
        until(lambda: all(future.done() for future in futures))
    assert lines("a") == ["finally"]
    assert workyard("logs", NAME, 2).stdout == "trapped\n"


@pytest.mark.parametrize("how", ["the worker", "every process", "wall time"])
def test_a_leaving_worker_waits_for_the_longest_grace(cluster, how):
    yard = cluster.executor()
    worker = cluster.worker(*(["--wall-time", "61s"] if how == "wall time" else []))
    command = (
        "[ -e a ] && exit; trap 'echo term >> b' TERM; sleep 600 & touch a; wait; sleep 1; echo end >> b"
    )
    future = yard.options(grace=55).command(command)
    until(Path("a").exists)
    if how == "the worker":
        worker.terminate()
    elif how == "every process":
        cluster.signal_job(worker, signal.SIGTERM)
    assert worker.wait(60) == 0
    assert lines("b") == ["term", "end"]
    assert not future.done()
