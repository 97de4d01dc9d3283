"""A peer without the key gets no task, file or status, and a bad one costs only its own connection."""

import contextlib
import os
import random
import socket
import ssl

import pytest
import uvloop

from tests.harness import until, workyard
from workyard import Executor
from workyard.auth import keys, tickets
from workyard.catalog import registry
from workyard.journal.directory import RunDirectory
from workyard.journal.run_state import RunState
from workyard.manager.inputs.temporaries import Temporaries
from workyard.manager.outputs.assemble import blobs_to_fetch
from workyard.model.data import Blob
from workyard.model.errors import Refused, WorkyardError
from workyard.model.policy import Policy
from workyard.model.result import Detail, Result
from workyard.scheduler import Scheduler
from workyard.wire.dial import dial, greet
from workyard.wire.framing import frame
from workyard.wire.messages import VERSION, Open, ToClient


@pytest.fixture
def yard():
    with Executor(name="safe") as executor:
        yield executor
        executor.shutdown(cancel_futures=True)


@pytest.fixture
def stranger(tmp_path_factory):
    """The environment of a node that does not share the home directory."""
    return os.environ | {"WORKYARD_HOME": str(tmp_path_factory.mktemp("other"))}


def address():
    return "127.0.0.1", registry.managers()[0].port


def answer_to(data, context=None):
    """All that the manager sends before it hangs up."""
    received = b""
    with (
        socket.create_connection(address(), timeout=60) as plain,
        contextlib.suppress(ConnectionError, ssl.SSLError),
        context.wrap_socket(plain, server_hostname=keys.MANAGER_HOST) if context else plain as link,
    ):
        link.sendall(data)
        while chunk := link.recv(65536):
            received += chunk
    return received


def test_a_client_without_a_trusted_certificate_hears_nothing(yard):
    from workyard.auth.certificates import issue

    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    foreign = keys.Credentials(issue(b"another user's secret", keys.Peer("client"))).context()
    for context in (anonymous, foreign):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        assert answer_to(frame(Open(VERSION)), context) == b""
    assert b"safe" not in answer_to(b"queue_status\n")


def test_garbage_and_oversized_frames_cost_only_their_connection(yard, processes):
    processes.workyard("worker", "safe", "--cores", 1)
    noise = random.Random(1).randbytes(5000)
    trusted = keys.credentials("client").context()

    answer_to(noise)
    answer_to(b"\x16" + keys.MANAGER_HOST.encode() + noise)
    assert answer_to(b"\xff\xff\xff\xff", trusted) == b""
    assert answer_to(b"\0\0\0\x05junk!", trusted) == b""

    assert yard.submit(abs, -3).result(60) == 3


def test_a_worker_with_another_key_is_told_so_and_gets_no_task(yard, stranger):
    future = yard.command("true")
    assert workyard("ticket", "anything", env=stranger).returncode == 0

    worker = workyard("worker", "{}:{}".format(*address()), env=stranger)

    assert worker.returncode != 0
    assert "different key" in worker.stderr
    assert not future.done()


def test_a_ticket_admits_a_worker_until_it_is_revoked(yard, stranger, processes):
    assert workyard("ticket", "safe", "-o", "pass").returncode == 0
    assert os.stat("pass").st_mode & 0o077 == 0
    words = ("worker", "{}:{}".format(*address()), "--ticket", "pass", "--cores", 1)
    worker = processes.workyard(*words, env=stranger)
    assert yard.command("echo in").result(60).stdout == "in\n"

    assert "1 worker disconnected" in workyard("ticket", "safe", "--revoke", "pass").stderr

    until(lambda: worker.poll() is not None)
    assert "revoked" in worker.output()
    assert "revoked" in workyard(*words, env=stranger).stderr


def test_revoking_all_of_a_runs_tickets_spares_later_ones_and_other_runs():
    def holder(name):
        return keys.Peer("worker", keys.project_digest(name), tickets.issue_ticket(name, []).serial)

    early, other = holder("a"), holder("b")
    tickets.revoke("a")
    assert [tickets.is_revoked(peer) for peer in (early, other, holder("a"))] == [True, False, False]


def test_a_ticket_is_good_for_its_own_run_only(yard, stranger):
    from workyard.model.offer import Offer
    from workyard.model.resources import Resources
    from workyard.wire.messages import Join, ToWorker

    async def knock(ticket, greeting, expected):
        await greet(await dial([address()], ticket.credentials, expected), greeting)

    join = Join(VERSION, Offer(worker="w", host="h", resources=Resources(1)))
    with pytest.raises(Refused, match="another name"):
        uvloop.run(knock(tickets.issue_ticket("other", []), join, ToWorker))
    with pytest.raises(Refused, match="workers only"):
        uvloop.run(knock(tickets.issue_ticket("safe", []), Open(VERSION, submits=True), ToClient))


def test_a_ticket_cannot_pose_as_the_manager():
    import asyncio

    async def meet():
        impostor = tickets.issue_ticket("safe", []).credentials.context(server=True)
        async with await asyncio.start_server(lambda *_: None, "127.0.0.1", 0, ssl=impostor) as server:
            await dial([server.sockets[0].getsockname()], keys.credentials("worker"), ToClient)

    with pytest.raises(Refused, match="different key"):
        uvloop.run(meet())


def test_a_worker_cannot_choose_where_its_results_parts_are_stored(tmp_path):
    part = Blob(os.urandom(16), 1 << 20, b"../elsewhere")
    result = Result(1, detail=Detail(parts=[part], kept_on="itself"))
    Temporaries(Scheduler(Policy()), pytest.fail, RunDirectory(tmp_path), RunState()).keep(None, [result])
    assert blobs_to_fetch(result) == [part]


def test_a_key_that_others_can_read_is_not_used():
    keys.secret()
    os.chmod(keys.home() / "secret", 0o644)
    with pytest.raises(WorkyardError, match="chmod 600"):
        Executor()


def test_a_name_in_use_and_a_busy_port_are_refused_without_harm(yard, tmp_path_factory, processes):
    for directory in (os.getcwd(), tmp_path_factory.mktemp("elsewhere")):
        second = workyard("serve", "safe", cwd=directory)
        assert second.returncode == 2
        assert "'safe' is in use" in second.stderr
    assert f"port {address()[1]} is in use" in workyard("serve", "other", "--port", address()[1]).stderr

    processes.workyard("worker", "safe", "--cores", 1)
    assert yard.submit(abs, -3).result(60) == 3
