"""Real managers that are killed, with their programs or alone."""

import contextlib
import os
import signal
import socket
from pathlib import Path

from tests.faults.cluster import LISTEN, NAME, lines, manager
from tests.harness import is_alive, until, workyard

GATED = "echo {0} >> ran; [ {0} -lt 6 ] || until [ -e go ]; do sleep 0.02; done; echo {0}"
PROGRAM = f"""
import workyard
with workyard.Executor({NAME!r}, resume=True, **{LISTEN}) as yard:
    futures = [yard.command({GATED!r}.format(number)) for number in range(12)]
    print("total", sum(int(future.result().stdout) for future in futures))
"""


def until_four_are_running():
    """A task is sent just before its start is journaled. A manager that answers has got past that."""
    until(lambda: len(lines("ran")) == 6 + 4)
    workyard("status", NAME)


def occupy(port):
    with contextlib.suppress(OSError):
        return socket.create_server(("127.0.0.1", port))


def test_nothing_is_redone_after_the_program_and_its_manager_are_killed(cluster):
    first = cluster.processes.python("-c", PROGRAM)
    cluster.worker(cores=2)
    cluster.worker(cores=2)
    until_four_are_running()
    old = manager()
    os.kill(first.pid, signal.SIGSTOP)
    os.kill(old.pid, signal.SIGKILL)
    first.kill()
    until(lambda: not is_alive(old.pid))

    with until(lambda: occupy(old.port)):
        second = cluster.processes.python("-c", PROGRAM)
        until(lambda: (new := manager()) and new.port != old.port)
    Path("go").touch()
    assert second.wait(90) == 0 and "total 66" in second.output()
    assert sorted(map(int, lines("ran"))) == list(range(12))


def test_the_program_carries_on_when_its_manager_alone_is_killed(cluster):
    yard = cluster.executor()
    cluster.worker(cores=4)
    futures = [yard.command(GATED.format(number)) for number in range(12)]
    until_four_are_running()

    os.kill(manager().pid, signal.SIGKILL)
    Path("go").touch()
    assert [int(future.result(90).stdout) for future in futures] == list(range(12))
    assert sorted(map(int, lines("ran"))) == list(range(12))


def test_a_manager_killed_while_receiving_an_output_leaves_a_whole_file(cluster):
    yard, link = cluster.executor(), cluster.link()
    link.stall_after = 5 << 20
    cluster.worker(through=link)
    Path("results").mkdir()
    Path("results/out").write_text("old")
    task = yard.command("yes | head -c 40000000 > out", outputs={"out": "results/out"})
    assert link.stalled.wait(60)

    os.kill(old := manager().pid, signal.SIGKILL)
    until(lambda: not is_alive(old))
    assert Path("results/out").read_text() == "old"

    link.cut()
    link.resume()
    task.result(90)
    assert Path("results/out").read_bytes() == b"y\n" * 20_000_000
    assert os.listdir("results") == ["out"]
