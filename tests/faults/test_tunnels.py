"""A worker that is cut off lets its tasks go on only if the run's directory shows that they are its own."""

import os
import signal
from pathlib import Path

import msgspec
import psutil
import pytest

from tests.faults.cluster import LISTEN, NAME, lines, manager
from tests.harness import until
from workyard.system import heartbeat
from workyard.wire.lost_workers import Inquiry, LostList

WRITER = "echo $$ >> began; until [ -e go ]; do sleep 0.02; done; echo $$ >> ended"
PROGRAM = f"""
import workyard
with workyard.Executor({NAME!r}, resume=True, **{LISTEN}) as yard:
    yard.command({WRITER!r}).result()
"""


def start_writer(cluster, target, relayed):
    if relayed:
        top = cluster.processes.workyard("worker", target, "--relay", "--relay-name", "below")
        cluster.processes.workyard("worker", "below", "--cores", 1)
    else:
        top = cluster.processes.workyard("worker", target, "--cores", 1)
    return top, psutil.Process(int(until(lambda: lines("began"))[0]))


def kill_with_manager(program):
    program.send_signal(signal.SIGSTOP)
    os.kill(manager().pid, signal.SIGKILL)
    program.kill()


@pytest.mark.parametrize("relayed", [False, True])
def test_a_dead_tunnel_is_not_taken_for_a_dead_manager(cluster, relayed):
    program, link = cluster.processes.python("-c", PROGRAM), cluster.link()
    until(manager)
    top, first = start_writer(cluster, link.address, relayed)
    link.close()
    until(lambda: "still trying" in top.output())
    cluster.worker()
    until(lambda: len(lines("began")) == 2)
    assert first.status() == psutil.STATUS_STOPPED

    # Nor does the manager's death undo its having given the task to another.
    kill_with_manager(program)
    Path("go").touch()
    until(lambda: lines("ended"))
    cluster.processes.workyard("status").wait()
    assert lines("ended") == lines("began")[1:] and first.status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("relayed", [False, True])
def test_work_goes_on_after_the_manager_dies_and_is_not_redone(cluster, relayed):
    program = cluster.processes.python("-c", PROGRAM)
    top, _ = start_writer(cluster, NAME, relayed)
    kill_with_manager(program)
    until(lambda: "lost the manager" in top.output())
    Path("go").touch()
    until(lambda: lines("ended"))
    assert cluster.processes.python("-c", PROGRAM).wait(60) == 0
    assert len(lines("began")) == 1


def test_a_manager_on_another_node_is_dead_once_its_heartbeat_stands_still(monkeypatch):
    alive = Path("alive")
    alive.write_bytes(msgspec.json.encode(heartbeat.Holder("login2", 1)))
    (lost := LostList(alive)).start()
    inquiry = Inquiry(lost.clues())
    assert not inquiry.may_go_on(refused=True)
    monkeypatch.setattr(heartbeat, "SILENCE_S", 1e-9)
    assert inquiry.may_go_on(refused=True) and not inquiry.may_go_on(refused=False)
    os.utime(alive, (1, 1))
    assert not inquiry.may_go_on(refused=True)
    LostList(alive).start()
    assert not inquiry.may_go_on(refused=True), "its successor will decide"
