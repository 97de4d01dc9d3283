"""Outputs appear whole or not at all, and nothing of the user's is lost on the way."""

import os
from pathlib import Path

import pytest

from workyard import Executor, TaskFailed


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
    assert os.listdir() == ["kept"]
    assert Path("kept").read_text() == "old"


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
