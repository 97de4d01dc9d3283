"""More workers than the manager has descriptors for."""

import os
import resource
import socket
from pathlib import Path
from unittest.mock import MagicMock

import psutil
import pytest

from tests.harness import until
from workyard import Executor
from workyard.catalog import registry
from workyard.manager.connections import descriptors

ROOT = Path(__file__).parents[2]


def serve(processes, soft, hard):
    served = processes.workyard(
        "serve",
        "few",
        "--bind",
        "127.0.0.1",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard)),
    )
    return served, until(registry.managers)[0].port


def crowd(processes, port, number):
    return processes.python(
        "-m", "benchmarks.crowd", port, number, env=os.environ | {"PYTHONPATH": str(ROOT)}
    )


def test_the_manager_raises_a_low_soft_limit(processes):
    served, port = serve(processes, 64, 1024)
    with Executor.connect("few") as yard:
        crowd(processes, port, 100)
        until(lambda: yard.status().pool.connected == 100)
    assert "must wait" not in served.output()


def test_under_a_low_hard_limit_workers_wait_and_the_run_goes_on(processes, monkeypatch):
    monkeypatch.setenv("WORKYARD_ALWAYS_STREAM", "1")
    served, port = serve(processes, 96, 96)
    processes.workyard("worker", "few", "--cores", 2, "--feature", "real")
    with Executor.connect("few") as yard:
        until(lambda: yard.status().pool.connected)
        others = crowd(processes, port, 120)
        until(lambda: "further workers must wait" in served.output())

    # A new client still gets in, and so does the worker's connection for files, with many files at once.
    Path("in").mkdir()
    for number in range(100):
        Path(f"in/{number}").write_bytes(os.urandom(300_000))
    with Executor.connect("few") as yard:
        yard.command("cp -r in out", inputs=["in"], outputs=["out"], features=["real"]).result(60)
        assert all(Path("out", path.name).read_bytes() == path.read_bytes() for path in Path("in").iterdir())
        assert 10 < yard.status().pool.connected < 48

        others.kill()
        until(lambda: yard.status().pool.connected == 1)
        crowd(processes, port, 5)
        until(lambda: yard.status().pool.connected == 6)
    assert served.output().count("further workers must wait: this account may have 96 open files") == 1


def test_callers_that_cannot_be_accepted_yet_cost_no_time(processes):
    served, port = serve(processes, 96, 96)
    manager = psutil.Process(served.pid)
    with Executor.connect("few") as yard:
        silent = [socket.create_connection(("127.0.0.1", port)) for _ in range(150)]
        until(lambda: manager.num_fds() > 40)
        assert yard.status().pool.connected == 0
        until(lambda: manager.cpu_percent(0.3) == 0)
        assert manager.num_fds() < 96 - 30
        for connection in silent:
            connection.close()
    with Executor.connect("few") as yard:
        assert yard.status().pool.connected == 0


def test_directories_of_many_files_arrive_under_a_low_limit(processes):
    serve(processes, 96, 96)
    processes.workyard("worker", "few", "--cores", 2)
    with Executor.connect("few") as yard:
        tasks = [yard.command("mkdir o; cd o; touch $(seq 500)", outputs={"o": name}) for name in "abcd"]
        assert [task.exception(60) for task in tasks] == [None] * 4
    assert [len(os.listdir(name)) for name in "abcd"] == [500] * 4


@pytest.mark.parametrize(("each", "most"), [(2, 13), (3, 8)])
def test_a_worker_that_was_sent_away_is_not_let_in_to_push_out_another(monkeypatch, each, most):
    monkeypatch.setattr(descriptors, "raise_file_limit", lambda: 96)
    links = {}
    shares = descriptors.DescriptorBudget(links, MagicMock(), MagicMock())
    with shares.holding(27):
        shares.make_room(keep=MagicMock(connections=each))
    while shares.admits():
        links[len(links)] = None
    assert len(links) == most
