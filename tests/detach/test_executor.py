import os
import signal
from pathlib import Path

import pytest

import workyard
from tests.harness import is_alive, until
from workyard import Executor
from workyard.catalog import registry
from workyard.journal.directory import RunDirectory

TRAINING = """
import os, time, workyard

def train(rate, data):
    with open("starts", "a") as file:
        print(os.getppid(), file=file)
    while not os.path.exists("gate"):
        time.sleep(0.02)
    workyard.current_task().report("done")
    return 1 / rate, data[::-1], os.environ["WORD"]

os.environ["WORD"] = "given"
with workyard.Executor("study", {workers}) as yard:
    futures = [yard.options(key=rate).submit(train, rate, b"ab" * 50_000) for rate in (2, 4, 0)]
    while not os.path.exists("starts"):
        time.sleep(0.02)
    yard.detach()
print(futures[0].exception())
"""


@pytest.mark.parametrize(
    "workers", ["local_cores=1", "factory=workyard.Factory('local', cores=1, max_workers=1)"]
)
def test_a_detached_run_goes_on_ends_by_itself_and_keeps_its_results(program, workers):
    ran = program(TRAINING.format(workers=workers))
    assert ran.returncode == 0 and "has detached" in ran.stdout, ran.stderr
    with Executor.connect("study") as yard:
        first = yard.future(2)
        assert until(first.running) and yard.future(2) is first
        with pytest.raises(workyard.WorkyardError, match="no task with the key 'absent'"):
            yard.future("absent")
    with Executor.connect("study") as yard:
        doubled = yard.submit(lambda result: 2 * result[0], yard.future(4))
        Path("gate").touch()
    assert list(first.reports(60)) == ["done"]
    assert doubled.result() == 0.5
    assert first.result(60) == (0.5, b"ba" * 50_000, "given")
    until(lambda: not registry.managers())
    (worker, *others) = starts = Path("starts").read_text().split()
    assert len(starts) == 3 and set(others) == {worker}
    until(lambda: not is_alive(int(worker)))
    until(lambda: not list(Path(os.environ["WORKYARD_HOME"]).glob("factories/*")))

    with Executor.connect("study") as yard:
        assert yard.future(4).result(0) == (0.25, b"ba" * 50_000, "given")
        assert isinstance(yard.future(0).exception(0), ZeroDivisionError)
        assert yard.status().tasks.succeeded == 3
        with pytest.raises(workyard.WorkyardError, match="has ended"):
            yard.submit(abs, 1)
    assert Executor.connect("study").future(4).result()[1] == b"ba" * 50_000


def test_a_run_with_no_name_refuses_to_detach_and_carries_on():
    with Executor(local_cores=1) as yard:
        with pytest.raises(workyard.WorkyardError, match="only a named run"):
            yard.detach()
        assert yard.submit(abs, -1).result(60) == 1


def test_all_that_was_submitted_survives_a_manager_that_is_killed_after_the_detach(processes, monkeypatch):
    monkeypatch.setenv("WORD", "given")
    yard = Executor("study", bind="127.0.0.1")
    yard.options(key="last").submit(lambda data: os.environ["WORD"] * len(data), b"x" * 100_000)
    yard.map(abs, range(5), buffersize=2)
    yard.detach()
    monkeypatch.delenv("WORD")
    os.kill(registry.managers()[0].pid, signal.SIGKILL)
    until(lambda: not registry.managers() and not RunDirectory(Path(".workyard/study")).seems_in_use())
    assert "serve study --resume" in str(Executor.connect("study").future("last").exception(0))
    pool = processes.workyard("serve", "study", "--resume", "--on", "local")
    until(lambda: "serving" in pool.output())
    with Executor.connect("study") as yard:
        assert yard.future("last").result(60) == "given" * 100_000
        until(lambda: yard.status().tasks.succeeded == 6)
    pool.send_signal(signal.SIGINT)
    assert pool.wait(60) == 0


def test_what_a_task_printed_is_shown_once_however_often_it_is_looked_up(capsys):
    with Executor("study", local_cores=1) as yard:
        yard.options(key="k").submit(print, "a line").result()
        capsys.readouterr()
        with Executor.connect("study") as other:
            assert [other.future("k").result() for _ in range(3)] == [None] * 3
    assert capsys.readouterr().out == "a line\n"
