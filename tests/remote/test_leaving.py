"""Close the laptop, and come back."""

import os
import time
from pathlib import Path

from tests.harness import until, workyard
from workyard import Executor


def test_a_later_program_gets_the_result_and_the_outputs(cluster):
    gate, data = cluster.files / "left", os.urandom(300_000)

    def work(data):
        while not gate.exists():
            time.sleep(0.01)
        Path("model").write_bytes(data)
        return data[::-1]

    with Executor.connect(cluster.address) as yard:
        yard.options(key="fit", outputs=["model"]).submit(work, data)
        yard.detach()
    cluster.shell(f"touch {gate}")

    with Executor.connect(cluster.address) as yard:
        assert yard.future("fit").result() == data[::-1]
        assert Path("model").read_bytes() == data
        Path("model").write_text("edited")
        assert yard.future("fit").result() == data[::-1]
    assert Path("model").read_text() == "edited"
    assert not list(Path(os.environ["WORKYARD_HOME"]).glob("awaited/*/*"))


def test_wait_outlasts_a_link_and_brings_the_outputs(cluster, processes):
    Path("in").write_text("a b")
    gate = cluster.files / "submitted"
    command = f"until [ -e {gate} ]; do sleep 0.02; done; wc -w < in > out"
    task = workyard("submit", cluster.address, "--input=in", "--output=out", "--", command).stdout.strip()

    waiting = processes.workyard("wait", cluster.address, task)
    until(lambda: cluster.is_running("wait", "scan", task))
    with cluster.unreachable(waiting.pid):
        cluster.shell(f"touch {gate}")

    assert waiting.wait(60) == 0
    assert "connected to one again" in waiting.output()
    assert Path("out").read_text() == "2\n"


def test_a_program_outlasts_its_manager_and_a_result_outlasts_both(cluster):
    address, data = "ssh://one/brief", os.urandom(100_000)
    assert workyard("serve", address, "--detach", "--bind=127.0.0.1").returncode == 0
    try:
        with Executor.connect(address) as yard:
            future = yard.options(key="flip").submit(lambda data: data[::-1], data)
            cluster.shell(f"kill -KILL {yard.status().run.pid}")
            until(
                lambda: workyard("serve", address, "--detach", "--resume", "--bind=127.0.0.1").returncode == 0
            )
            cluster.start("worker", "brief", "--cores", "1")
            assert future.result() == data[::-1]
    finally:
        workyard("serve", address, "--stop")

    with Executor.connect(address) as yard:
        assert yard.future("flip").result() == data[::-1]
