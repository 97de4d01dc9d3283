"""What a rule did not make is never deleted, and what it half made is never a result."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.flow.helpers import flow, ran, rule, write
from tests.harness import until, workyard


def found(name):
    return [str(path) for path in Path().rglob(name)]


def test_a_directory_that_was_there_first_keeps_the_users_files():
    os.mkdir("out")
    Path("out/notes").touch()
    write(rule("out", command="mkdir -p out; touch out/first"))
    flow()
    write(rule("out", command="touch out/half; false"))
    flow(status=1)
    assert os.listdir("out") == ["notes"]
    assert found("half") == ["makeflow.failed.0/out/half"]
    write(rule("out", command="touch out/second"))
    flow()
    assert sorted(os.listdir("out")) == ["notes", "second"]
    assert "kept out" in flow("--clean").stderr
    assert os.listdir("out") == ["notes"]


@pytest.mark.parametrize("flags", [[], ["--sandbox"]])
def test_a_file_added_to_an_output_directory_outlives_a_rerun_and_a_clean(flags):
    write(rule("out", command="mkdir out out/deep && touch out/deep/result"))
    flow(*flags)
    flow("--fresh", *flags)
    assert found("*replaced*") == []
    Path("out/deep/notes").touch()
    assert "That one is now" in flow(*flags).stderr
    assert len(found("notes")) == 1 and found("result") == ["out/deep/result"]
    Path("out/more").touch()
    os.mkdir("makeflow.failed.1.mine")
    flow("--clean")
    assert os.listdir("out") == ["more"] and os.path.exists("makeflow.failed.1.mine")


def test_a_file_added_while_the_rule_ran_outlives_a_failed_rerun_and_a_good_one(processes):
    command = "mkdir -p out/deep; touch out/deep/result; until [ -e go ]; do sleep 0.02; done"
    write(rule("out", command=command))
    running = processes.workyard("flow", "w.json")
    until(Path("out/deep/result").exists)
    Path("out/deep/notes").write_text("mine")
    Path("go").touch()
    assert running.wait(60) == 0
    write(rule("out", command="mkdir out; touch out/notes; false"))
    flow(status=1)
    write(rule("out", command=command))
    said = flow().stderr
    (kept,) = Path().glob("out.replaced-*")
    assert kept.name in said and (kept / "deep/notes").read_text() == "mine"
    assert found("result") == ["out/deep/result"] and found(".workyard-earlier*") == []


def test_a_directory_cut_off_by_a_kill_is_set_aside(processes):
    write(rule("out", command="mkdir out && echo half >> out/r && (test -e go || sleep 600)"))
    running = processes.workyard("flow", "w.json")
    until(Path("out/r").exists)
    running.kill()
    running.wait(60)
    Path("out/notes").touch()
    Path("go").touch()
    until(lambda: workyard("flow", "w.json").returncode == 0)
    assert os.listdir("out") == ["r"] and Path("out/r").read_text() == "half\n"
    assert len(found("notes")) == 1


def test_no_source_is_written_through_an_old_link():
    Path("raw").write_text("precious")
    os.symlink("raw", "a")
    write(rule("a", "raw"))
    flow("--sandbox")
    assert (Path("raw").read_text(), Path("a").read_text()) == ("precious", "a\nprecious")


def test_a_sub_workflow_keeps_its_sources_and_reruns_only_what_changed():
    os.mkdir("d")
    Path("d/source").write_text("precious")
    write({"workflow": "child.jx", "outputs": ["d", "a"]})
    for command, status, expected in (("false", 1, ["a", "d/b"]), ("touch d/b", 0, ["d/b"])):
        write(rule("a"), rule("d/b", "d/source", command=command), name="child.jx")
        flow(status=status)
        assert sorted(ran()) == expected
    flow("--clean")
    assert os.listdir("d") == ["source"] and not os.path.exists("a")


def test_an_edit_that_is_undone_remakes_a_shared_directory():
    for word in "ABA":
        first = rule("out", command=f"mkdir -p out; echo {word} > out/base")
        write(first, rule("out/x", "out", command="cp out/base out/x"))
        flow()
        assert Path("out/x").read_text() == f"{word}\n"
    flow("--clean")
    assert not os.path.exists("out")


def test_an_output_inside_a_source_directory_does_not_change_it():
    os.mkdir("data")
    Path("data/a").touch()
    write(rule("data/index", "data", command="ls data > data/index"))
    flow()
    flow()
    assert ran() == ["data/index"] and found("*replaced*") == []
    Path("data/b").touch()
    flow()
    assert ran() == ["data/index"]


def test_stocks_work_is_not_kept_if_a_source_directory_has_changed(cctools):
    os.mkdir("data")
    Path("data/a").write_text("old")
    write(rule("out", "data", command="mkdir out && cp data/a out"), rule("b"))
    subprocess.run([cctools / "bin/makeflow", "--json", "w.json"], check=True, timeout=60)
    ran()
    Path("data/a").write_text("new")
    flow()
    assert ran() == ["out"] and Path("out/a").read_text() == "new"


def test_a_note_in_the_first_format_is_read():
    os.makedirs(".workyard/w.json/made")
    note = b"\x83\xa5names\x92\xc4\x00\xc4\x02/r\xa7is_open\xc2\xa7version\x01"
    Path(".workyard/w.json/made/762069bc07a6e1b5df123a5ae7bd91c1").write_bytes(note)
    os.mkdir("out")
    for name in ("out/r", "out/mine"):
        Path(name).touch()
    write(rule("out"))
    flow("--clean")
    assert os.listdir("out") == ["mine"]


def test_a_retry_does_not_add_to_what_was_written_straight_to_the_shared_filesystem():
    here = os.getcwd()
    write(rule("a", command=f"cd {here}; echo row >> a; test -e go || (touch go; false)"))
    flow("--sandbox", "--retries", 1)
    assert Path("a").read_text() == "row\n"


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        ("flow w.json", "true"),
        ("flow w.json --retries 1", "false"),
    ],
)
def test_a_file_added_while_the_rule_ran_outlives_all_but_a_forced_clean(processes, words, ending):
    command = f"mkdir out; touch out/result; until [ -e go ]; do sleep 0.02; done; {ending}"
    write(rule("out", command=command), rule("last", "out", command="touch last"))
    running = processes.workyard(*words.split())
    until(Path("out/result").exists)
    Path("out/notes").write_text("mine")
    Path("go").touch()
    running.wait(60)
    assert "kept 2 files" in flow("--clean").stderr
    assert found("notes") == [".workyard-earlier-out/notes"] and not os.path.exists("out")
    flow("--clean", "--force")
    assert sorted(os.listdir()) == [".workyard", "go", "ran", "w.json"]


def test_what_a_clean_kept_goes_when_the_rule_has_made_it_again():
    write(rule("out", command="mkdir out; touch out/result"))
    flow()
    flow("--clean")
    flow()
    assert found("result") == ["out/result"]


@pytest.mark.parametrize("ending", ["true", "test -e go"])
def test_a_clean_removes_a_directory_that_has_output_directories_inside(ending):
    inner = rule("out/one", "out", command=f"mkdir out/one; touch out/one/result; {ending}")
    write(rule("out", command="mkdir out"), inner)
    workyard("flow", "w.json")
    flow("--clean")
    assert not os.path.exists("out") and len(found("result")) == 1
    Path("go").touch()
    flow()
    assert found("result") == ["out/one/result"]


@pytest.mark.parametrize("runs", [["-g all"], ["", "-c"]], ids=["collected", "cleaned"])
def test_makeflow_frees_the_room_of_a_directory(runs):
    write(rule("out", command="mkdir out; touch out/result"), rule("last", "out", command="touch last"))
    for words in runs:
        assert workyard("dropin", "makeflow", "--json", "w.json", *words.split()).returncode == 0
    assert found("result") == []


def test_a_rule_never_gets_the_copy_of_an_input_that_the_one_before_it_changed():
    Path("big").write_text("x" * 1_000_000)
    edits = [
        "true",
        "chmod 0 big",
        "printf y 1<> big",
        "touch -r big t; printf y 1<> big; touch -r t big; rm t",
    ]
    edits += ["rm big", "mv big moved; ln -s moved big", "sleep 0.1", "printf y 1<> big", "true"]
    look = "(head -c 2 big; find big -type f -perm -400) >"
    rules = [rule(f"o{n}", "big", command=f"{look} o{n}; {edit}") for n, edit in enumerate(edits)]
    write(*rules, rule("last", command="test ! -e big && touch last"))
    flow("--sandbox", "--local-cores", 1)
    assert {Path(f"o{n}").read_text() for n in range(len(edits))} == {"xxbig\n"}


def test_the_inputs_in_a_sandbox_are_all_of_one_age():
    """Tools refuse an index that is older than its data."""
    Path("index").write_text("x" * 1_000_000)
    Path("a").touch(), Path("b").touch()
    write(*(rule(f"{n}.out", "index", n, command=f"test ! {n} -nt index && touch {n}.out") for n in "ab"))
    flow("--sandbox", "--local-cores", 1)
