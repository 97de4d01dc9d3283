"""A sandbox leaves what a local run would, and neither a failure nor a rerun throws anything away."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.flow.helpers import flow, rule, write
from tests.harness import until, workyard

PLACES = pytest.mark.parametrize("flags", [[], ["--sandbox"]], ids=["here", "sandbox"])


def tree():
    """What the user sees, less Workyard's own files and the test's."""
    paths = [path for path in Path().rglob("*") if path.parts[0] not in (".workyard", "ran", "w.json")]
    return {
        str(path): f"-> {os.readlink(path)}" if path.is_symlink() else path.is_file() and path.read_text()
        for path in paths
    }


def texts(pattern):
    return sorted(path.read_text() for path in Path().rglob(pattern) if path.is_file())


def test_a_sandbox_leaves_the_same_files_as_a_local_run(tmp_path_factory):
    def run(*flags):
        os.chdir(tmp_path_factory.mktemp("place"))
        os.makedirs("bam/deep"), os.mkdir("data"), os.mkdir("logs")
        os.symlink(tmp_path_factory.mktemp("scratch"), "far")
        Path("data/a").write_text("a\n")
        seen = []
        for word in ("one", "two"):
            odd = "mkdir -p empty new/er; echo h > .done; seq 20000 > new/er/large; ln -sf s.bam last"
            write(
                rule("s.bam", command=f"echo {word} | tee s.bam > s.bam.bai; {odd}"),
                rule("bam/deep/t", command=f"echo {word} | tee bam/deep/t > bam/t.log"),
                rule("bam/v", command=f"echo {word} | tee bam/v > logs/v.log"),
                rule("w", command=f"echo {word} > w 2> logs/w.log"),
                rule("far/u", command=f"echo {word} | tee far/u > far/u.idx"),
                rule("data/list", "data", "data/a", command=f"echo {word} >> data/list"),
                rule("plots", command=f"mkdir -p plots; echo {word} | tee plots/a > plots/b")
                | {"outputs": ["plots", "plots/a"]},
                rule("plots/c", "plots/a", command="cp plots/a plots/c"),
                {"command": "echo same > no-files"},
            )
            assert "not free" not in flow(*flags).stderr
            seen.append(tree() | {"far": Path("far/u.idx").read_text()})
        return seen

    here = run()
    assert (here[1]["s.bam.bai"], here[1]["plots/b"], here[1]["far"]) == ("two\n",) * 3
    assert run("--sandbox") == here
    assert os.path.getmtime("s.bam.bai") >= os.path.getmtime("s.bam")
    flow("--clean")
    assert {name for name, text in tree().items() if text} == {"far", "data/a"}


def test_a_link_to_a_listed_file_works_at_home():
    write(rule("a", command="echo a > a; mkdir d; ln -s $PWD/a d/link"))
    flow("--sandbox")
    assert Path("d/link").read_text() == "a\n"


def test_a_returned_file_takes_nobody_elses_place(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    os.symlink(elsewhere, "link"), os.mkdir(".hidden")
    for name in ("mine", "source"):
        Path(name).write_text("user\n")
    names = "mine source early late log link/x .hidden/x .profile"
    write(
        rule("early", command="echo first | tee early > log"),
        rule("b", "early", "source", command=f"mkdir link .hidden; echo b | tee b {names} > /dev/null"),
        rule("late", "b", command="echo third > late"),
    )
    said = flow("--sandbox").stderr
    kept = Path(re.search(r"not free, so that is in '(.*)'", said)[1])
    assert {(kept / name).read_text() for name in names.split()} == {"b\n"}
    left = {"mine": "user", "source": "user", "early": "first", "log": "first", "b": "b", "late": "third"}
    assert {name: text.strip() for name, text in tree().items() if text and name != "link"} == left
    assert os.listdir(elsewhere) == []


def test_an_index_from_a_local_run_is_not_left_beside_a_workers_output():
    for word, flags in (("old", []), ("new", ["--sandbox"])):
        write(rule("s.bam", command=f"echo {word} | tee s.bam > s.bam.bai"))
        flow(*flags)
    assert (Path("s.bam.bai").read_text(), Path(".workyard-replaced/s.bam.bai").read_text()) == (
        "new\n",
        "old\n",
    )


@PLACES
def test_every_failed_attempt_keeps_its_files(flags):
    os.mkdir("logs")
    endings = {"exit": "exit 3", "killed": "kill -9 $$", "slow": "sleep 600", "lazy": "rm lazy"}
    rules = [
        rule(name, command=f"echo half > {name}; echo {name} > logs/{name}; echo x > {name}.tmp; {ending}")
        | {"outputs": [name, f"logs/{name}"], "resources": {"wall-time": 1} if name == "slow" else {}}
        for name, ending in endings.items()
    ]
    write(*rules)
    said = flow("--retries", 1, *flags, status=1).stderr
    for number, name in enumerate(endings):
        assert f"is in makeflow.failed.{number}/" in said
        assert Path(f"makeflow.failed.{number}/logs/{name}").read_text() == f"{name}\n"
        assert texts(f"logs/{name}") == [f"{name}\n"] * 2
        assert Path(f"makeflow.failed.{number}" if flags else ".", f"{name}.tmp").exists()
        assert not os.path.exists(name) and not os.path.exists(f"logs/{name}")
    explained = workyard("explain", "w.json", "1").stdout
    assert (
        all(os.listdir(path) for path in re.findall(r"kept in '(.*)'", explained)) and "kept in" in explained
    )


@PLACES
def test_an_output_that_was_edited_is_moved_aside_and_no_other(flags):
    def rules(word):
        made = rule("dir", command=f"mkdir dir; echo {word} | tee dir/edited > dir/plain")
        return made, *(rule(name, command=f"echo {word} > {name}") for name in ("edited", "touched"))

    write(*rules("one"))
    flow(*flags)
    for edit, words in (("first", []), ("second", ["--fresh"]), ("third", ["--clean", "--force"])):
        Path("edited").write_text(edit), Path("dir/edited").write_text(edit), Path("touched").touch()
        write(*rules(edit + " run"))
        assert "moved to" in flow(*flags, *words).stderr
    assert texts("edited*") == sorted(["first", "second", "third"] * 2)
    assert texts("touched*") == texts("plain") == []


def test_an_output_written_by_hand_after_a_failure_is_moved_aside():
    write(rule("a", command="false"))
    flow(status=1)
    Path("a").write_text("by hand")
    flow(status=1)
    assert texts("a") == ["by hand"]


def test_many_edited_outputs_are_all_kept_and_not_all_named():
    names = [f"f{number}" for number in range(15)]
    write({"command": f"touch {' '.join(names)}", "outputs": names})
    flow()
    for name in names:
        Path(name).write_text("by hand")
    said = flow().stderr
    assert texts(".workyard-replaced/*") == ["by hand"] * 15
    assert (said.count("so it was moved"), said.count("further files")) == (10, 1)


def test_files_come_back_through_a_relay(processes):
    os.mkdir("bam")
    both = "seq 20000 | tee bam/{0} > bam/{0}.bai"
    write(rule("bam/s", command=both.format("s")), rule("bam/t", command=both.format("t") + "; false"))
    processes.workyard("worker", "top", "--relay")
    processes.workyard("worker", "top-relay", "--cores", 1)
    flow("--name", "top", status=1)
    assert sorted(os.listdir("bam")) == ["s", "s.bai"]
    assert sorted(os.listdir("makeflow.failed.1/bam")) == ["t", "t.bai"]
    assert {Path("bam/s.bai").read_text()} == set(texts("bam/*"))


def test_a_stock_worker_gets_directories_and_returns_a_failures_outputs(processes, cctools):
    os.mkdir("bam")
    write(rule("bam/s"), rule("bam/t", command="echo half > bam/t; false"))
    running = processes.workyard("flow", "w.json", "--name", "top", "--insecure")
    port = until(
        lambda: json.loads(workyard("status", "top", "--json").stdout or "{}").get("run", {}).get("port")
    )
    processes.start(cctools / "bin/work_queue_worker", "--cores", 1, "127.0.0.1", port)
    assert running.wait(60) == 1
    assert os.listdir("bam") == ["s"] and Path("makeflow.failed.1/bam/t").read_text() == "half\n"


def test_a_journal_alone_tells_an_edited_output_from_a_plain_one(tmp_path_factory):
    write(rule("a"), rule("b"))
    flow()
    os.unlink(".workyard/w.json/made/products")
    os.chdir(shutil.copytree(".", tmp_path_factory.mktemp("copy"), dirs_exist_ok=True))
    Path("b").write_text("by hand")
    flow("--fresh")
    assert texts(".workyard-replaced/*") == ["by hand"]
