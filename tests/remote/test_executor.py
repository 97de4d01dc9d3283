"""`Executor.connect("ssh://HOST/NAME")`"""

import importlib
import os
import time
from pathlib import Path

import pytest

import workyard
from tests.harness import until
from workyard.client.remote.link import Link
from workyard.client.remote.transfers import Transfers
from workyard.model.data import Blob
from workyard.model.errors import ProtocolError


@pytest.fixture
def yard(cluster):
    with workyard.Executor.connect(cluster.address) as yard:
        yield yard


def test_functions_modules_and_large_values_travel(cluster, yard, monkeypatch):
    Path("laptop_only.py").write_text("def flip(data):\n    print('flipping')\n    return data[::-1]\n")
    monkeypatch.syspath_prepend(os.getcwd())
    flip, data, here = importlib.import_module("laptop_only").flip, os.urandom(3_000_000), os.getcwd()

    flipped = yard.submit(flip, data)

    assert yard.submit(flip, flipped).result() == data
    assert flipped.result() == data[::-1]
    assert list(yard.map(lambda n: n * n, range(500))) == [n * n for n in range(500)]
    with pytest.raises(ZeroDivisionError):
        yard.submit(divmod, 1, 0).result()
    assert cluster.shell(f"ls -d .workyard; test -e {here} || echo unseen").split() == [".workyard", "unseen"]
    assert not os.listdir(cluster.files)


def test_inputs_go_out_and_outputs_come_home(yard):
    Path("data/sub").mkdir(parents=True)
    Path("data/sub/large").write_bytes(large := os.urandom(1_500_000))
    Path("data/run.sh").write_text("#!/bin/sh\ncp -r data/sub out && echo hello > out/note\n")
    Path("data/run.sh").chmod(0o755)

    first = yard.command("data/run.sh", inputs=["data"], outputs=["out"])
    second = yard.command("wc -c < out/note > size", inputs=["out/note"], outputs=["size"], after=[first])

    assert second.result().exit_code == 0
    assert Path("size").read_text() == "6\n"
    assert Path("out/large").read_bytes() == large
    assert sorted(os.listdir()) == ["data", "out", "size"]


def test_what_would_not_travel_is_an_error(yard, monkeypatch):
    Path("samples.txt").write_text("a\n")
    monkeypatch.setenv("THRESHOLD", "5")

    with pytest.raises(ValueError, match=r"names 'samples\.txt', which is here and not on one"):
        yard.command("cat samples.txt || true")
    with pytest.raises(ValueError, match=r"uses \$THRESHOLD, which is set here and not on one"):
        yard.command("echo $THRESHOLD")
    with pytest.raises(workyard.TaskFailed, match=r"cannot read the input .*absent"):
        yard.command("true", inputs=["absent"]).result()
    with pytest.raises(workyard.TaskFailed, match=r"thrown away: 'made'"):
        yard.command("touch made").result()
    with pytest.raises(workyard.WorkyardError, match=r"looked for .samples\.txt"):
        yard.submit(lambda: os.path.exists("samples.txt")).result()
    assert yard.command("echo $THRESHOLD", env={"THRESHOLD": "5"}).result().stdout == "5\n"


def test_a_dropped_link_loses_nothing_and_repeats_nothing(cluster, yard):
    log, gate = cluster.files / "started", cluster.files / "gate"

    def work(number, data):
        with log.open("a") as file:
            print(number, file=file)
        while not gate.exists():
            time.sleep(0.01)
        Path("out").write_bytes(data)
        return data * 2

    def submit(number):
        return yard.options(outputs={"out": f"out.{number}"}).submit(work, number, contents[number])

    contents = [os.urandom(200_000) for _ in range(8)]
    futures = [submit(number) for number in range(4)]
    until(lambda: yard.status().tasks.running == 2)

    with cluster.unreachable():
        futures += [submit(number) for number in range(4, 8)]
        cluster.shell(f"touch {gate}; until [ $(wc -l < {log}) = 4 ]; do sleep 0.05; done")

    assert [future.result() for future in futures] == [data * 2 for data in contents]
    assert [Path(f"out.{number}").read_bytes() for number in range(8)] == contents
    assert sorted(cluster.shell(f"cat {log}").split()) == list("01234567")


def test_a_file_goes_on_from_where_the_link_was_cut(cluster, yard, monkeypatch):
    Path("large").write_bytes(data := os.urandom(5 << 20))
    start, offsets = Link.start, {"write": [], "read": []}

    def cut_once_each_way(link, method, *arguments, **how):
        if method in offsets:
            offsets[method].append(arguments[1])
        reply = start(link, method, *arguments, **how)
        if method in offsets and arguments[1] == 4 << 20 and offsets[method].count(4 << 20) == 1:
            if method == "write":
                reply.result()
            link.close()
        return reply

    monkeypatch.setattr(Link, "start", cut_once_each_way)

    yard.command("cp large copy", inputs=["large"], outputs=["copy"]).result()

    assert Path("copy").read_bytes() == data
    assert offsets["write"].count(0) == offsets["read"].count(0) == 1


def test_the_far_side_cannot_name_a_file_outside_the_store():
    with pytest.raises(ProtocolError, match="leaves the store"):
        Transfers(print).store.path(Blob(b"", 1, b"../elsewhere"))


def test_a_directory_is_read_with_what_later_tasks_put_in_it(cluster, yard):
    with cluster.unreachable():
        made = yard.command("mkdir out; echo 1 > out/a; echo old > out/b", outputs=["out"])
        added = yard.command("echo 2 > out/b; echo 3 > out/c", outputs=["out/b", "out/c"], after=[made])
        read = yard.command("cat out/*", inputs=["out"], after=[added])

    assert read.result().stdout.split() == ["1", "2", "3"]
    assert [path.read_text() for path in sorted(Path("out").iterdir())] == ["1\n", "2\n", "3\n"]
