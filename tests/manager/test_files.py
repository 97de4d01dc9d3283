"""Outputs appear whole or not at all, and nothing of the user's is lost on the way."""

import os
import re
import socket
import stat
from pathlib import Path

import pytest

from tests.harness import workyard
from workyard import Executor, TaskFailed
from workyard.blobs import publish
from workyard.blobs.digests import DigestCache, look


@pytest.fixture
def yard():
    with Executor() as executor:
        yield executor


def test_a_changed_input_is_sent_again(yard):
    for text in ("a" * 100_000, "b" * 100_000, "c", "d"):
        Path("data").write_text(text)
        assert yard.command("cat in", inputs={"in": "data"}).result(60).stdout == text


def test_a_failed_task_leaves_the_previous_output(yard):
    Path("kept").write_text("old")
    for command in ("echo new > a; echo new > b; exit 1", "echo new > a"):
        with pytest.raises(TaskFailed):
            yard.command(command, outputs={"a": "kept", "b": "other"}).result(60)
    assert sorted(os.listdir()) == [".workyard-failed", "kept"]
    assert Path("kept").read_text() == "old"


def kept_by(future):
    return Path(re.search(r"kept in '(.*)'", str(future.exception(60)))[1])


def test_a_failed_attempts_outputs_are_where_its_message_says(yard):
    def crash():
        Path("log").write_text("step 1\n")
        os.abort()

    Path("file").touch(), os.mkdir("directory")
    start, outputs = "echo step 1 > log; mkdir d; seq 50000 > d/a", {"log": "log", "d": "d", "d/a": "d/a"}
    commands = [
        yard.command(f"{start}; exit 1", outputs=outputs),
        yard.command(f"{start}; kill -9 $$", outputs=outputs),
        yard.command(f"{start}; sleep 600", outputs=outputs, timeout=1),
        yard.command(start, outputs=outputs | {"absent": "absent"}),
        yard.command(f"{start}; touch o", outputs=outputs | {"o": "file/under"}),
        yard.command(f"{start}; touch o", outputs=outputs | {"o": "directory"}),
    ]
    direct = yard.command(f"echo step 1 > {os.getcwd()}/direct; false", outputs={"log": "direct"})
    for future in (*commands, direct, yard.options(outputs=["log"]).submit(crash)):
        assert (kept_by(future) / "log").read_text() == "step 1\n"
    assert all((kept_by(future) / "d/a").read_text().endswith("\n50000\n") for future in commands)
    assert sorted(os.listdir()) == [".workyard-failed", "directory", "file"]


def test_run_names_the_place_of_a_failed_tasks_outputs():
    said = workyard("run", "--output", "log={}.log", "echo {} > log; false", ":::", "a", "b").stderr
    assert Path(re.search(r"kept in '(.*)'", said)[1], "log").is_file()
    everything = Path(re.search(r"they had written: '(.*)'", said)[1])
    assert sorted(path.read_text() for path in everything.rglob("log")) == ["a\n", "b\n"]


def test_a_directory_and_a_file_inside_it_may_both_be_listed(yard):
    outputs = {"d": "d", "d/a": "d/a", "log": "d/logs/log"}
    for word in ("one", "two"):
        yard.command(f"mkdir -p d; echo {word} | tee d/a d/b log", outputs=outputs).result(60)
    inputs = {"d": "d", "d/a": "d/a", "d/b": b"other\n"}
    assert yard.command("cat d/a d/b d/logs/log", inputs=inputs).result(60).stdout == "two\nother\ntwo\n"
    assert os.listdir() == ["d"]


def test_an_output_written_straight_to_its_destination_counts_but_a_stale_one_does_not(yard, capfd):
    target = Path("result").absolute()
    for _ in range(2):
        yard.command(f"date +%N > {target}", outputs={"result": target}).result(60)
    with pytest.raises(TaskFailed, match="result"):
        yard.command("true", outputs={"result": target}).result(60)
    assert capfd.readouterr().err.count("straight to its destination") == 1


def test_an_output_directory_replaces_the_old_one_without_losing_other_files(yard, capfd):
    def make(text):
        yard.command(f"mkdir out; echo {text} > out/a", outputs={"out": "results"}).result(60)

    make("one")
    make("two")
    assert os.listdir() == ["results"]
    Path("results/notes").write_text("mine")
    make("three")

    assert os.listdir("results") == ["a"]
    assert Path("results/a").read_text() == "three\n"
    (kept,) = Path().glob("results.replaced-*")
    assert (kept / "notes").read_text() == "mine"
    assert kept.name in capfd.readouterr().err


def test_an_output_that_cannot_be_stored_fails_its_task_only(yard):
    Path("file").touch()
    for destination in ("file/under", "."):
        with pytest.raises(TaskFailed, match="cannot store"):
            yard.command("mkdir out", outputs={"out": destination}).result(60)
    yard.command("echo fine > out", outputs={"out": "deep/er/out"}).result(60)
    assert Path("deep/er/out").read_text() == "fine\n"


def test_an_output_follows_a_link_at_its_destination(yard):
    Path("real").write_text("old")
    os.symlink("real", "link")
    yard.command("echo new > out", outputs={"out": "link"}).result(60)
    assert Path("link").is_symlink()
    assert Path("real").read_text() == "new\n"


@pytest.mark.parametrize("size", [5, 300_000])
def test_an_output_is_written_to_a_named_pipe_whose_reader_comes_late(yard, size):
    os.mkfifo("pipe")
    os.symlink("pipe", "link")
    future = yard.command(f"head -c {size} /dev/zero > out", outputs={"out": "link"})
    yard.command("touch out", outputs={"out": "other"}).result(60)

    assert Path("pipe").read_bytes() == bytes(size)
    future.result(60)
    assert Path("pipe").is_fifo()
    assert sorted(os.listdir()) == ["link", "other", "pipe"]


def test_what_cannot_take_an_output_is_left_as_it_is(yard):
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        with pytest.raises(TaskFailed, match="a socket cannot take an output"):
            yard.command("touch out", outputs={"out": "socket"}).result(60)
    with pytest.raises(TaskFailed, match="cannot take a directory"):
        yard.command("mkdir out", outputs={"out": "pipe"}).result(60)
    assert Path("socket").is_socket()
    assert Path("pipe").is_fifo()


def test_a_pipe_that_nobody_reads_is_given_up_even_inside_a_merged_directory(monkeypatch):
    monkeypatch.setattr(publish, "_READER_WAIT_S", 0.05)
    os.mkdir("draft"), os.mkdir("old"), Path("draft/a").touch(), os.mkfifo("old/a")
    with pytest.raises(OSError, match="nothing read from this pipe"):
        publish.publish(b"draft", publish.resolve(b"old"), merge=True)
    assert Path("old/a").is_fifo()


@pytest.mark.parametrize("kind", [stat.S_IFCHR, stat.S_IFBLK])
def test_a_device_is_written_to_and_not_replaced(kind):
    Path("draft").write_text("new")
    Path("device").touch()
    inode = os.stat("device").st_ino
    publish.publish(b"draft", publish.Destination(b"device", kind), merge=False)
    assert (Path("device").read_text(), os.stat("device").st_ino) == ("new", inode)


def test_a_trees_digest_follows_its_content_whether_noted_in_passing_or_read():
    def digest(**files):
        root = Path(f"tree{len(os.listdir())}")
        (root / "inner").mkdir(parents=True)
        for name, text in files.items():
            (root / "inner" / name).write_text(text)
        passing, seen = DigestCache(b"scratch"), look(bytes(root))
        noted = passing.stamp(bytes(root), seen=seen, known=passing.packed(bytes(root), None, seen).digests)
        assert noted == DigestCache(b"scratch").stamp(bytes(root))
        return noted.digest

    large = "x" * 100_000
    assert digest(a="1", b="23", c=large) == digest(a="1", b="23", c=large)
    others = [
        digest(a="12", b="3", c=large),
        digest(a="1", d="23", c=large),
        digest(a="1", b="23", c=large + "y"),
    ]
    assert len({digest(a="1", b="23", c=large), *others}) == 4


@pytest.mark.parametrize(
    "harm",
    [
        "touch -r in then; printf y | dd of=in bs=1 seek=199999 conv=notrunc; touch -r then in",
        "chmod 0 in",
        "ln in {here}/link",
        "rm in; ln -s {here}/shared in",
    ],
)
def test_a_shared_input_is_true_for_each_command_whatever_the_last_did_to_it(yard, harm):
    Path("shared").write_text("x" * 200_000)
    look = "tr -d x < in; stat -c '%s %h %F %a' in"
    expected = f"200000 1 regular file {os.stat('shared').st_mode & 0o777:o}\n"
    for line in (look, look, look, f"{look}; {harm.format(here=os.getcwd())}", look, look):
        assert yard.command(line, inputs={"in": "shared"}, outputs={}).result(60).stdout == expected


def test_directories_of_several_packs_make_the_round_trip(yard):
    files = {f"{number % 7}/{number}": os.urandom(30_000) for number in range(700)} | {
        "3/big": os.urandom(99_999)
    }
    for name, content in files.items():
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tree", name).write_bytes(content)
    yard.command("cp -r in a; mv in b", inputs={"in": "tree"}, outputs=["a", "b"]).result(60)
    for root in map(Path, "ab"):
        assert {str(path.relative_to(root)): path.read_bytes() for path in root.glob("*/*")} == files
    assert sorted(os.listdir()) == ["a", "b", "tree"]
