"""A peer that breaks the protocol costs its own connection, and no name that it sends leaves its place."""

import os
import re
import socket
from pathlib import Path

import pytest

from tests.harness import until
from tests.wire.mangle import GREETING, MANAGER_SIDE, mangled
from tests.wire.peers import Queue, Wire, here
from workyard.model.result import Outcome
from workyard.model.task import Output


def take_a_task(queue, wire):
    """As a worker, up to the request for the task's output. Returns the job and the output's cached name."""
    wire.send(GREETING)
    job = queue.submit("true", outputs=[Output(b"o", here("results/o"))], max_attempts=1)
    number = wire.expect(b"task")[1]
    wire.send(b"available_results\nresult 0 0 0 5 %s\nend\n" % number)
    return job, wire.expect(b"get")[1]


@pytest.mark.parametrize(
    "path", [b"%s/../../escaped", b"%s//escaped", b"../escaped", b"/escaped", b"%sx", b"%s/."]
)
def test_a_listing_cannot_leave_the_destination(path):
    with Queue(insecure=True) as queue, Wire.dial(queue.port) as wire:
        job, name = take_a_task(queue, wire)
        wire.send(b"dir %s 0\nfile %s 1\nxend\n" % (name, path.replace(b"%s", name)))
        assert queue.result(job).outcome is Outcome.LOST
        queue.told("not part of what was asked for")
    assert os.listdir() == []


def test_a_transfer_that_is_cut_short_leaves_nothing():
    with Queue(insecure=True) as queue:
        with Wire.dial(queue.port) as wire:
            job, name = take_a_task(queue, wire)
            wire.send(b"file %s 1000000\n%s" % (name, bytes(100_000)))
            until(lambda: Path("results").exists() and os.listdir("results"))
        assert queue.result(job).outcome is Outcome.LOST
        until(lambda: not os.listdir("results"))


def test_an_older_worker_is_told_which_release_is_needed():
    with Queue(insecure=True) as queue, Wire.dial(queue.port) as wire:
        wire.send(GREETING.replace(b" 11 ", b" 9 "))
        assert wire.rest() == b""
        assert "protocol 9" in queue.told("CCTools 7.5.0")[0]


def test_a_manager_survives_fuzzed_workers():
    replies = (
        b"info tasks_running 1\ncache-update in-1 5 100\navailable_results\nupdate ID o 0 2\nhi"
        b"result 0 0 3 3212 ID\nok\nend\ndir out-0-0 0\ndir out-0-0/s 0\nfile out-0-0/s/a b 2\n1\n"
        b"missing out-0-0/gone 2\nend\nresource cores 1 1 1\ninfo end_of_resource_update 0\n"
        b"info vacating 15\n"
    )
    with Queue(insecure=True) as queue:
        for greeting in mangled(GREETING, 200):
            with Wire.dial(queue.port) as wire:
                wire.send(greeting)
                wire.finish()
        for reply in mangled(replies, 400):
            with Wire.dial(queue.port) as wire:
                wire.send(GREETING.replace(b"node1", os.urandom(4).hex().encode()))
                job = queue.submit(
                    "true", outputs=[Output(b"o", here("results/o"), watch=True)], max_attempts=1
                )
                wire.send(reply.replace(b"ID", wire.expect(b"task")[1]))
                wire.finish()
            queue.session.cancel([job.id])
        with Wire.dial(queue.port) as wire:
            job, name = take_a_task(queue, wire)
            wire.send(b"file %s/last 2\nokend\n" % name)
            assert queue.result(job).outcome is Outcome.SUCCESS
    assert (os.listdir(), os.listdir("results")) == (["results"], ["o"])


EAGER_WORKER = """
import contextlib, sys
from workyard.catalog.discovery import Found
from workyard.model.errors import Unreachable
from workyard.model.resources import Request
from workyard.worker.options import WorkerOptions
from workyard.worker.service import serve
from workyard.workqueue.worker.connect import visit

async def attend(worker):
    while not worker.stopped.is_set():
        with contextlib.suppress(Unreachable):
            await visit(worker, Found("", ("127.0.0.1",), int(sys.argv[1]), False))

serve(WorkerOptions(resources=Request(cores=2), workdir=sys.argv[2]), attend)
"""


@pytest.fixture
def manager(processes, workdir):
    """Gives each of a worker's connections in turn, once it has greeted. It comes back with no pause."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        worker = processes.python("-c", EAGER_WORKER, server.getsockname()[1], workdir)

        def accept():
            wire = Wire(server.accept()[0])
            wire.expect(b"info worker-end-time")
            return wire

        accept.worker = worker
        yield accept


def outcome(wire, orders):
    wire.send(orders)
    wire.expect(b"available_results")
    wire.send(b"send_results -1\n")
    _, code, _, size, _, number = wire.expect(b"result")
    printed = wire.read(int(size))
    wire.send(b"kill %s\n" % number)
    return int(code), printed


def test_a_managers_names_cannot_leave_the_sandbox(manager, workdir):
    Path("secret").write_text("hidden")
    with manager() as wire:
        wire.send(b"put ../../object 1 644\nxdir d\nsymlink out %d\n%send\n" % (len(here(".")), here(".")))
        for files in (
            b"infile ../../object ../../escaped 0",
            b"infile ../../object %s 0" % here("escaped"),
            b"infile d d 0\ninfile ../../object d/out/escaped 0",
            b"dir ../../escaped",
            b"outfile o ../../escaped 0",
        ):
            assert outcome(wire, b"task 1\ncmd 4\ntrue%s\nend\n" % files)[0] == 1
        assert outcome(wire, b"task 2\ncmd 5\ncat ainfile ../../object a 0\nend\n") == (0, b"x")
        wire.send(b"get d 1\nget %s 1\nexit\n" % here("secret"))
        assert b"hidden" not in wire.rest()
    assert manager.worker.wait(60) == 0
    assert (os.listdir(), os.listdir(workdir)) == (["secret"], [])


def test_a_task_that_can_never_fit_is_given_back(manager):
    with manager() as wire:
        assert outcome(wire, b"task 1\ncmd 4\ntruecores 99\nend\n") == (40, b"")


def test_a_worker_survives_fuzzed_managers(manager, workdir):
    # The worker runs what it is sent, so the one command is put in only after the damage is done.
    template = re.sub(
        rb"putcmd.*\n", b"", MANAGER_SIDE.replace(b"cmd 28\ntr a-z A-Z <in >out; echo ok", b"@")
    )
    for orders in mangled(template, 600):
        with manager() as wire:
            wire.send(b"check\n" + orders.replace(b"@", b"cmd 9\ncp in out"))
            wire.finish()
    with manager() as wire:
        assert outcome(wire, b"task 1\ncmd 7\necho okend\n") == (0, b"ok\n")
    assert "Traceback" not in manager.worker.output()
    assert (os.listdir(), len(os.listdir(workdir))) == ([], 1)
