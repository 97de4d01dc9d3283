"""Large data through the whole system: a real manager, real workers, and real connections between them."""

import filecmp
import gc
import os
import signal
import socket
import time
from pathlib import Path

import psutil
import pytest
from xxhash import xxh3_128

import workyard
from tests.harness import until
from workyard.blobs.store import checksum_of
from workyard.catalog import registry
from workyard.model.data import HASH_LIMIT
from workyard.model.result import blobs_of

MB = 1 << 20


@pytest.fixture(autouse=True)
def _as_if_on_other_hosts(monkeypatch):
    monkeypatch.setenv("WORKYARD_ALWAYS_STREAM", "1")


@pytest.fixture
def start(processes):
    """Starts a worker of one core, whose feature and directory are its name."""

    def start(name, *flags, **options):
        words = ["worker", "data", "--cores", 1, "--feature", name, "--workdir", name, *flags]
        return processes.workyard(*words, **options)

    return start


@pytest.fixture
def yard():
    with workyard.Executor(name="data") as yard:
        yield yard
        yard.shutdown(cancel_futures=True)


def on(yard, name, **options):
    return yard.options(features=[name], **options)


def traffic(yard):
    counters = yard.status()
    return counters.bytes_sent, counters.bytes_received


def large_files(directory):
    return [
        path
        for path in (os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in names)
        if (name := os.path.basename(path)).isalnum() and len(name) in (32, 64, 96) and is_large_data(path)
    ]


def is_large_data(path):
    """The source of all these tests travels with their functions, and is large too."""
    try:
        content = Path(path).read_bytes()
    except FileNotFoundError:
        return False
    return len(content) >= MB and b"def is_large_data" not in content


def steps():
    """Functions that log each run, and give other bytes each time."""
    log = os.path.abspath("ran")

    def make(seed):
        with open(log, "a") as file:
            file.write("make ")
        return seed[:4] + os.urandom(3 * MB)

    def join(left, right):
        with open(log, "a") as file:
            file.write("join ")
        return left[:4] + right[:4] + os.urandom(3 * MB)

    return make, join, lambda data: data[:8]


def ran():
    return sorted(Path("ran").read_text().split())


@pytest.mark.parametrize("stream", ["1", ""])
def test_files_and_values_go_in_and_out_and_stay_their_own(start, monkeypatch, stream):
    monkeypatch.setenv("WORKYARD_ALWAYS_STREAM", stream)
    start("a")
    data = os.urandom(5 * MB + 1)
    Path("in").write_bytes(data)
    with workyard.Executor(name="data") as yard:
        yard.command("cat in in > out", inputs={"in": "in"}, outputs={"out": "out"}).result()
        assert Path("out").read_bytes() == data * 2
        assert yard.submit(lambda value: value[::-1], data).result() == data[::-1]
        # Writing to these in place must not reach the worker's cache.
        for name in ("in", "out"):
            Path(f"{name}.copy").write_bytes(Path(name).read_bytes())
            with open(name, "r+b") as file:
                file.write(bytes(100))
        files = {"in": "in.copy", "out": "out.copy"}
        yard.command("cat in out > all", inputs=files, outputs={"all": "all"}).result()
        assert Path("all").read_bytes() == data * 3


def test_results_and_outputs_that_are_taken_from_a_nearby_cache_are_whole_and_checksummed(start, monkeypatch):
    monkeypatch.delenv("WORKYARD_ALWAYS_STREAM")
    start("a")
    Path("in").write_text(text := os.urandom(MB // 4).hex())
    with workyard.Executor(name="data") as yard:
        # The first shows the manager where the cache is.
        for number in range(1, 4):
            value = yard.submit(bytes, number * MB // 2)
            printed = yard.command("cat in; cat in > out", inputs=["in"], outputs={"out": f"out{number}"})
            assert value.result() == bytes(number * MB // 2)
            assert printed.result().stdout == Path(f"out{number}").read_text() == text
            assert os.stat(f"out{number}").st_nlink == 1
            for future in (value, printed):
                (blob,) = blobs_of(future.handle.result)
                assert checksum_of(blob) == xxh3_128(future.owner.session.store.read(blob)).digest()
        assert traffic(yard)[1] >= 6 * MB


def test_a_shared_input_leaves_the_manager_once_and_a_dead_source_is_passed_over(start, yard):
    workers = {name: start(name) for name in "abcd"}
    data = os.urandom(8 * MB)
    Path("in").write_bytes(data)

    def check(name):
        return on(yard, name).command(f"cmp in {Path('in').absolute()}", inputs={"in": "in"})

    check("a").result()
    assert [future.result().exit_code for future in map(check, "bc")] == [0, 0]
    assert traffic(yard)[0] < 2 * len(data)
    (cached,) = large_files("a")
    Path(cached).write_bytes(bytes(len(data)))
    os.unlink(*large_files("b"))
    workers["c"].send_signal(signal.SIGSTOP)
    assert check("d").result().exit_code == 0


def write_huge(path):
    """A file too large to be hashed before it is sent."""
    with open(path, "wb") as file:
        file.write(b"head")
        file.seek(HASH_LIMIT)
        file.write(b"tail")


ALTER_UNSEEN = "touch -r in was; printf evil | dd of=in conv=notrunc status=none; touch -r was in"


@pytest.mark.parametrize("huge", [False, True])
@pytest.mark.parametrize(("first", "copies"), [("true", 1), ("rm in", 1), (ALTER_UNSEEN, 2)])
def test_a_large_input_is_sent_again_only_if_a_task_altered_it(start, yard, huge, first, copies):
    start("a")
    write_huge("in") if huge else Path("in").write_bytes(b"head" + bytes(17 * MB))
    assert yard.command(f"stat -c %h in; {first}", inputs={"in": "in"}, outputs={}).result().stdout == "2\n"
    for _ in range(2):
        later = yard.command(f"head -c4 in; {ALTER_UNSEEN}", inputs={"in": "in"}, outputs={})
        assert later.result().stdout == "head"
    assert traffic(yard)[0] // os.path.getsize("in") == copies


def test_a_task_that_names_one_large_input_twice_gets_two_files(start, yard):
    start("a")
    Path("in").write_bytes(b"head" + bytes(17 * MB))
    both = yard.command(f"{ALTER_UNSEEN}; head -c4 twin", inputs={"in": "in", "twin": "in"}, outputs={})
    assert both.result().stdout == "head"


def test_a_task_behind_a_relay_on_its_host_cannot_alter_the_relays_copy(yard, processes, monkeypatch):
    monkeypatch.delenv("WORKYARD_ALWAYS_STREAM")
    processes.workyard("worker", "data", "--relay")
    processes.workyard("worker", "data-relay", "--cores", 1)
    Path("in").write_bytes(b"head" + bytes(17 * MB))
    for _ in range(2):
        task = yard.command(f"head -c4 in; stat -c %h in; {ALTER_UNSEEN}", inputs={"in": "in"}, outputs={})
        assert task.result().stdout == "head1\n"


@pytest.mark.parametrize(("first", "copies"), [("true", 1), (ALTER_UNSEEN, 2)])
def test_a_huge_input_from_another_worker_is_verified(start, yard, first, copies):
    start("a"), start("b")
    write_huge("in")
    on(yard, "a").command(first, inputs={"in": "in"}, outputs={}).result()
    on(yard, "b").command("mv in out", inputs={"in": "in"}, outputs={"out": "out"}).result()
    assert filecmp.cmp("in", "out", shallow=False)
    assert traffic(yard)[0] // HASH_LIMIT == copies


def test_a_workers_port_gives_nothing_without_the_key(start, yard):
    import asyncio

    from workyard.auth import keys
    from workyard.auth.peer import WORKER_HOST
    from workyard.blobs import archive
    from workyard.blobs.bulk import Bulk
    from workyard.blobs.bulk_messages import BulkMessage
    from workyard.model.errors import Unreachable
    from workyard.wire.dial import dial
    from workyard.wire.messages import JoinBulk

    worker = start("a")
    Path("in").write_bytes(os.urandom(3 * MB))
    yard.command("true", inputs={"in": "in"}).result()
    (port,) = [c.laddr for c in psutil.Process(worker.pid).net_connections() if c.status == "LISTEN"]

    async def ask():
        channel = await dial(
            [port], keys.credentials("worker")._replace(manager_host=WORKER_HOST), BulkMessage
        )
        channel.send(JoinBulk("not the key"))
        await Bulk(channel, None).fetch(1, archive.describe_file(b"in"), b"got")

    with pytest.raises(Unreachable):
        asyncio.run(ask())
    with socket.create_connection(port) as garbage:
        garbage.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert not Path("got").exists() and yard.submit(abs, -1).result() == 1


def test_temporary_results_pass_between_workers_and_go_with_their_futures(start, yard):
    start("a"), start("b")
    make, join, head = steps()
    left = on(yard, "a", temporary=True).submit(make, b"left")
    right = on(yard, "b", temporary=True).submit(make, b"rite")
    both = yard.options(temporary=True).submit(join, left, right)
    assert yard.submit(head, both).result() == b"leftrite"
    # Nothing came back, so whatever went out was only code.
    assert traffic(yard)[1] == 0
    assert len(both.result()) == 8 + 3 * MB
    assert ran() == ["join", "make", "make"]
    assert yard.options(temporary=True).submit(abs, -3).result() == 3
    del left, right, both
    gc.collect()
    until(lambda: len(large_files("a") + large_files("b")) <= 1)
    until(lambda: not os.listdir(".workyard/data/blobs"))


def test_lost_temporary_results_are_computed_again_from_their_ancestors(start, yard):
    first = start("a")
    make, join, head = steps()
    kept = yard.options(temporary=True)
    # Large arguments, which the client deletes once their tasks have ended.
    both = kept.submit(join, *(kept.submit(make, word + os.urandom(MB)) for word in (b"left", b"rite")))
    assert yard.submit(head, both).result() == b"leftrite"
    for _ in range(5):
        yard.submit(len, os.urandom(MB)).result()
    first.kill()
    second = start("b")
    assert yard.submit(head, both).result() == b"leftrite"
    assert ran() == ["join"] * 2 + ["make"] * 4
    second.kill()
    start("c")
    assert both.result()[:8] == b"leftrite"
    assert ran() == ["join"] * 3 + ["make"] * 6


def test_a_fork_server_that_dies_while_a_task_fetches_costs_only_a_recomputation(start, yard):
    fork_server = start("a", "--feature", "maker")
    start("b")
    make, _, head = steps()
    made = on(yard, "maker", temporary=True).submit(make, b"data")
    until(made.done), on(yard, "b").submit(int).result()
    fork_server.send_signal(signal.SIGSTOP)
    reader = on(yard, "b").submit(head, made)
    time.sleep(0.2)
    fork_server.kill()
    start("c", "--feature", "maker")
    assert reader.result()[:4] == b"data" and ran() == ["make"] * 2


def test_a_failed_recomputation_fails_those_who_need_it(start, yard):
    def once(path):
        os.mkdir(path)
        return bytes(3 * MB)

    first = start("a")
    made = yard.options(temporary=True).submit(once, os.path.abspath("once"))
    until(made.done)
    first.kill()
    start("b")
    with pytest.raises(workyard.TaskFailed, match="FileExistsError"):
        yard.submit(len, made).result()
    with pytest.raises(FileExistsError):
        made.result()


def test_temporary_results_outlive_their_manager(start, yard):
    start("a")
    make, join, head = steps()
    kept = yard.options(temporary=True)
    both = kept.submit(join, kept.submit(make, b"left" + bytes(MB)), b"rite")
    until(both.done)
    os.kill(registry.managers()[0].pid, signal.SIGKILL)
    assert yard.submit(head, both).result() == b"leftrite"
    assert both.result()[:8] == b"leftrite"


def test_a_full_worker_sends_temporary_results_to_the_manager(start, yard):
    start("a", "--disk", 30)
    make, _, head = steps()
    made = [yard.options(temporary=True).submit(make, b"%4d" % n) for n in range(12)]
    assert [int(yard.submit(head, one).result()[:4]) for one in made] == list(range(12))
    assert ran() == ["make"] * 12


def test_a_spent_results_file_is_reused_only_if_nothing_can_see_it_change(start, yard):
    numpy = pytest.importorskip("numpy")
    start("a")
    kept = yard.options(temporary=True)

    def spend(number, use):
        made = kept.submit(numpy.full, MB, number)
        (path,) = until(made.done) and large_files("a")
        inode = os.stat(path).st_ino
        yard.submit(use, made).result()
        del made
        gc.collect()
        until(lambda: not large_files("a"))
        return inode

    first = spend(1, len)
    assert [path.stat().st_ino for path in Path("a").glob("*/spares/*")] == [first]
    assert spend(2, lambda array: vars(os).update(remembered=array)) == first
    spend(3, len)
    assert yard.submit(lambda: os.remembered.max()).result() == 2


def test_large_arguments_that_differ_in_one_byte_are_told_apart_and_equal_ones_sent_once(start, yard):
    start("a")
    data = bytes(17 * MB)
    values = [data, data[:1] + b"x" + data[2:], bytes(bytearray(data))]
    assert [yard.submit(lambda value: value[1], value).result() for value in values] == [0, ord("x"), 0]
    assert traffic(yard)[0] // len(data) == 2


@pytest.mark.parametrize("retry_on_loss", [True, False])
def test_a_task_whose_input_had_not_arrived_outlives_its_manager(start, yard, retry_on_loss):
    start("a", "--cores", 2, "--disk", 10)
    for name in "12":
        Path(name).write_bytes(name.encode() * 4 * MB)
    run = yard.options(outputs={}, retry_on_loss=retry_on_loss).command
    wait = f"touch {os.getcwd()}/began; until [ -e {os.getcwd()}/go ]; do sleep 0.05; done"
    first = run(f"{wait}; head -c1 in", inputs={"in": "1"})
    until(Path("began").exists)
    # The cache has room for one input at a time.
    second = run("head -c1 in", inputs={"in": "2"})
    until(lambda: yard.status().tasks.running == 2)
    yard.status()
    os.kill(registry.managers()[0].pid, signal.SIGKILL)
    yard.status()
    Path("go").touch()
    assert (first.result(60).stdout, second.result(60).stdout) == ("1", "2")


def test_a_large_argument_can_be_sent_after_the_main_thread_has_ended(processes):
    program = """
import threading
from workyard import Executor
def work():
    threading.main_thread().join()
    with Executor(local_cores=1) as yard:
        print(yard.submit(len, bytes(20_000_000)).result())
threading.Thread(target=work).start()
"""
    (process := processes.python("-c", program)).wait(60)
    assert process.output() == "20000000\n"
