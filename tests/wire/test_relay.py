"""A run, a relay, and workers that know only the relay."""

import os
import signal
import time
from pathlib import Path

import pytest

import workyard
from tests.harness import is_alive, until
from tests.wire.peers import read_port, workers_of


@pytest.fixture
def yard(processes, monkeypatch):
    monkeypatch.setenv("WORKYARD_ALWAYS_STREAM", "1")
    with workyard.Executor(name="top") as yard:
        yard.relay = processes.workyard("worker", "top", "--relay")
        yard.below = [processes.workyard("worker", "top-relay", "--cores", 1, "--feature", n) for n in "ab"]
        until(lambda: yard.status().pool.total.cores == 2)
        yield yard


def test_functions_values_and_failures_pass_through(yard):
    assert [worker.offer.workers for worker in workers_of("top")] == [2]
    assert len(workers_of("top-relay")) == 2
    assert list(yard.map(abs, range(-3000, 0))) == list(range(3000, 0, -1))
    large = yard.submit(bytes.upper, b"x" * 1_000_000)
    assert yard.submit(bytes.count, large, b"X").result() == 1_000_000
    with pytest.raises(ZeroDivisionError):
        yard.submit(divmod, 1, 0).result()
    with pytest.raises(workyard.TaskFailed, match="without writing 'out'"):
        yard.command("true", outputs={"out": "out"}).result()


def test_a_shared_input_leaves_the_manager_once(yard):
    Path("tree").mkdir()
    Path("tree/large").write_bytes(large := os.urandom(2_000_000))
    for number in range(200):
        Path(f"tree/{number}").write_bytes(os.urandom(1000))
    copies = [
        yard.command("cp -R t o", inputs={"t": "tree"}, outputs={"o": f"{name}{n}"}, features=[name])
        for name in "ab"
        for n in range(2)
    ]
    assert [copy.result().exit_code for copy in copies] == [0] * 4
    assert all(Path(name, "large").read_bytes() == large for name in ("a0", "a1", "b0", "b1"))
    assert len(os.listdir("b1")) == 201
    assert 2_200_000 < yard.status().bytes_sent < 2_300_000


def test_a_stock_worker_gets_inputs_from_the_relays_cache(processes, stock_worker, dropin_worker):
    Path("tree").mkdir()
    for number in range(50):
        Path(f"tree/{number}").write_bytes(b"x" * 1000 * number)
    with workyard.Executor(name="top") as yard:
        dropin_worker("-M", "t.*", "-f", "the-foreman", "-Z", "port", "--insecure")
        stock_worker(read_port("port"))
        assert yard.command("cat t/* | wc -c", inputs={"t": "tree"}).result().stdout == "1225000\n"


def test_the_loss_of_a_worker_below_costs_no_task(yard):
    naps = [yard.submit(time.sleep, 0.3) for _ in range(6)]
    until(lambda: yard.status().tasks.running == 2)
    yard.below[0].kill()
    assert [nap.result() for nap in naps] == [None] * 6
    until(lambda: yard.status().pool.total.cores == 1)


def test_a_cancel_reaches_the_task(yard):
    future = yard.command("echo $$ >pid; exec sleep 60")
    pid = int(until(lambda: Path("pid").exists() and Path("pid").read_text()))
    future.cancel()
    until(lambda: not is_alive(pid))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_carry_on_under_the_next_relay(yard, processes, number):
    future = yard.command("mkdir once && sleep 60; echo again")
    until(Path("once").exists)
    yard.relay.send_signal(number)
    yard.relay.wait(60)
    processes.workyard("worker", "top", "--relay")
    assert future.result().stdout == "again\n"


def test_the_relay_serves_the_next_run_afresh(processes):
    processes.workyard("worker", "top", "--relay")
    processes.workyard("worker", "top-relay", "--cores", 1)
    for function, expected in ((str.upper, "AB"), (str.title, "Ab")):
        with workyard.Executor(name="top") as yard:
            assert yard.submit(function, "ab").result() == expected
