"""The truth about failure, and what is never deleted."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.flow.helpers import flow, ran, rule, write
from tests.harness import until, workyard


def test_failures_are_grouped_and_other_branches_finish():
    doomed = [
        rule(name, command=f"echo half > {name}; echo no room for {name} >&2; exit 3")
        for name in ("f1", "f2")
    ]
    write(*doomed, rule("after", "f1"), rule("lazy", command="true"), rule("a"), rule("b", "a"))
    said = flow("--retries", 1, status=1).stderr
    assert sorted(ran()) == ["a", "b", "f1", "f1", "f2", "f2", "lazy", "lazy"]
    assert "2 rules of default failed, such as rule" in said
    assert "without writing 'lazy'" in said
    assert "6 rules: 2 ran, 3 failed, 1 not run" in said
    assert not Path("f1").exists()
    assert Path("makeflow.failed.0/f1").read_text() == "half\n"
    assert json.loads(Path("makeflow.failed.0/INFO.json").read_text())["exit_code"] == 3


def test_an_old_file_is_not_taken_for_an_output_and_an_empty_one_can_be_refused():
    Path("old").write_text("from before")
    write(rule("old", command="true"), rule("empty", command="touch empty # comment"), rule("full"))
    said = flow("-z", status=1).stderr
    assert "without writing 'old'" in said and "empty is empty" in said and "1 ran, 2 failed" in said
    flow("--clean")
    assert Path(".workyard-replaced/old").read_text() == "from before"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_half_an_output_is_never_a_result(processes, ending):
    slow = rule("b", "a", command="echo half >> b; test -e go || sleep 600; echo whole >> b")
    write(rule("a"), slow, rule("c", "b"))
    running = processes.workyard("flow", "w.json")
    until(Path("b").exists)
    running.send_signal(ending)
    assert running.wait(60) != 0
    assert Path("b").exists() == (ending == signal.SIGKILL)
    kept = [path.read_text() for path in Path(".workyard/w.json").glob("failed/interrupted-*/b")]
    assert kept == ["half\n"] * (ending == signal.SIGTERM)
    Path("go").touch()
    until(lambda: workyard("flow", "w.json").returncode == 0)
    assert ran() == list("abbc")
    assert Path("c").read_text() == "c\nhalf\nwhole\n"


def test_a_late_output_is_waited_for_while_other_rules_run(processes):
    write(rule("late", command="true"), rule("after", "late"), rule("a"), rule("b", "a"))
    running = processes.workyard("flow", "w.json", "--wait-for-files-upto", 100, "--local-cores", 1)
    until(lambda: Path("b").exists() and "late" in Path("ran").read_text())
    Path("late").touch()
    assert running.wait(60) == 0
    assert Path("after").exists()


def test_a_local_rule_too_large_for_the_machine_fails():
    write(rule("huge", resources={"cores": 3}), rule("a"))
    assert "it needs 3 cores, and local rules have 2" in flow("--local-cores", 2, status=1).stderr
    assert ran() == ["a"]


def test_nothing_runs_if_the_workflow_is_unsound():
    write(rule("a", "b"), rule("b", "a"), rule("c"))
    assert "a cycle of 2 rules" in flow(status=2).stderr
    write(rule("a", "absent"), rule("c"))
    assert "1 source file missing, and made by no rule: absent" in flow(status=2).stderr
    write(rule("a", os.path.abspath("w.json")))
    assert "--shared-fs" in flow("--name", "n", status=2).stderr
    assert ran() == []


@pytest.mark.parametrize("alias", ["link/source", "data/../data/source", "w.json"])
def test_a_source_under_another_name_is_never_an_output(alias):
    os.mkdir("data")
    os.symlink("data", "link")
    Path("data/source").write_text("precious")
    write(rule("a", "data/source"), rule(alias))
    for words in ([], ["--clean"]):
        assert "would overwrite the source file" in flow(*words, status=2).stderr
    assert Path("data/source").read_text() == "precious"


def test_a_directory_with_a_source_in_it_is_never_deleted():
    os.mkdir("data")
    Path("data/source").write_text("precious")
    write(rule("data", "data/source", command="false"), rule(".", command="false"))
    flow(status=1)
    flow("--clean")
    assert Path("data/source").read_text() == "precious"


def test_clean():
    Path("source").touch()
    write(rule("a", "source"), rule("b", "a"), rule("c", "b"))
    flow()
    assert flow("--clean-only", "outputs", "-n").stdout == "would delete c\n"
    assert flow("--clean-only", "intermediates").stdout == "deleted a\ndeleted b\n"
    flow("--clean")
    assert {str(path) for path in Path().rglob("*") if path.is_file()} <= {
        "ran",
        "source",
        "w.json",
        ".workyard/.gitignore",
    }
    assert Path("source").exists()
