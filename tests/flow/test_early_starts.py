"""Rules that start on a parent's result before its worker has confirmed it."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.flow.helpers import flow, write
from tests.harness import is_alive, until
from workyard.journal.directory import RunDirectory
from workyard.model.records import Submitted

FILES = ("a", "b", "c")

GATED_WORKER = """
import asyncio, os, runpy, sys
from workyard.worker.attempts.results import PendingResults

confirm, gate, held = PendingResults._confirm, os.path.abspath("confirm"), iter(range(int(sys.argv.pop(1))))

async def confirm_when_told(self, results, wait_s):
    if next(held, None) is not None:
        while not os.path.exists(gate):
            await asyncio.sleep(0.02)
    await confirm(self, results, 0)

PendingResults._confirm = confirm_when_told
runpy.run_module("workyard", run_name="__main__")
"""


@pytest.fixture(autouse=True)
def only_the_systems_programs(monkeypatch):
    """A rule does not start early if a word such as `b` also names a program of the user's."""
    monkeypatch.setenv("PATH", "/usr/bin:/bin")


def gated_worker(processes, who, held=99):
    """It confirms its first `held` results only once there is a file named `confirm`."""
    return processes.python("-c", GATED_WORKER, held, "worker", "w", "--cores", "1", "--env", f"WHO={who}")


def plain(output, inputs, command):
    return {"command": command, "inputs": inputs.split(), "outputs": [output]}


def evict_under_a_chain(processes):
    """Gives the workflow's process, once its first worker has been stopped under the last rule."""
    write(
        plain("a", "", "echo $WHO | cat > a"),
        plain("b", "a", "cp a b; true"),
        plain("c", "b", "cp b c; [ $WHO = second ] || sleep 60"),
    )
    workflow = processes.workyard("flow", "w.json", "--name", "w")
    worker = gated_worker(processes, "first")
    until(Path("b").exists)
    worker.terminate()
    worker.wait(60)
    return workflow


def test_what_was_built_on_an_evicted_rule_is_built_again(processes):
    workflow = evict_under_a_chain(processes)
    processes.workyard("worker", "w", "--cores", "1", "--env", "WHO=second")
    assert workflow.wait(60) == 0
    assert {Path(file).read_text() for file in FILES} == {"second\n"}


def test_an_interrupted_workflow_leaves_nothing_that_was_not_confirmed(processes):
    workflow = evict_under_a_chain(processes)
    workflow.send_signal(signal.SIGINT)
    workflow.wait(60)
    assert not any(map(os.path.exists, FILES)) and [*Path(".workyard").rglob("interrupted-*/b")]


def test_a_new_manager_takes_over_neither_an_early_rule_nor_its_parent(processes):
    """The second rule has changed its input, so the file is no longer the result of the first."""
    a, b = map(os.path.abspath, "ab")
    write(plain(a, "", f"echo $WHO | cat > {a}"), plain(b, a, f"echo more >> {a}; cp {a} {b}"))
    words = "flow", "w.json", "--name", "w", "--shared-fs", os.getcwd()
    killed = processes.workyard(*words)
    gated_worker(processes, "first")
    until(Path(b).exists)
    for process in (family := [psutil.Process(killed.pid), *psutil.Process(killed.pid).children()]):
        process.kill()
    killed.wait()
    until(lambda: not any(is_alive(process.pid) for process in family))
    Path("confirm").touch()

    assert processes.workyard(*words).wait(60) == 0
    assert Path(b).read_text() == "first\nmore\n"


@pytest.mark.parametrize("held", [1, 99], ids=["the parent", "all"])
def test_no_unlisted_file_returns_from_a_rule_that_may_be_taken_back(processes, held):
    """It may be made only from a cut input, and then no later attempt replaces it."""
    write(
        plain("a", "", "echo $WHO | cat > a"),
        plain("b", "a", "grep -q cut a && touch uncut; cp a b"),
        plain("c", "b", "cp b c"),
        plain("d", "c", "cp c d"),
        # A shorter chain comes later, so its output shows that the manager has heard from `b`.
        plain("later", "a", "cp a later; true"),
        plain("last", "later", "cp later last"),
    )
    workflow = processes.workyard("flow", "w.json", "--name", "w")
    first = gated_worker(processes, "cut", held)
    until(Path("later").exists)
    first.kill()
    processes.workyard("worker", "w", "--cores", "1", "--env", "WHO=whole")

    assert workflow.wait(60) == 0
    assert Path("d").read_text() == "whole\n"
    assert not os.path.exists("uncut")


def test_a_local_rule_waits_for_a_parent_on_a_worker(processes):
    """Workers come and go, and a rule that stays here is not expected to run twice."""
    write(
        plain("begun", "", "touch begun") | {"local_job": True},
        plain("a", "begun", "echo $WHO | cat > a"),
        plain("b", "a", """awk '{print >> "tally"}' a; cp a b""") | {"local_job": True},
        plain("c", "a", "cp a c; sleep 0.2"),
        plain("d", "c", "cp c d"),
    )
    workflow = processes.workyard("flow", "w.json", "--name", "w")
    first = gated_worker(processes, "cut")
    until(Path("c").exists)
    first.kill()
    processes.workyard("worker", "w", "--cores", "1", "--env", "WHO=whole")

    assert workflow.wait(60) == 0
    assert Path("tally").read_text() == "whole\n"


@pytest.mark.parametrize("flags", [[], ["--sandbox"]], ids=["here", "sandbox"])
def test_only_a_rule_that_can_be_undone_starts_early(flags):
    Path("raw").touch()
    write(
        plain("first", "raw", "cp raw first"),
        plain("own", "first", "sort first | uniq > own"),
        plain("source", "first raw", "cat raw first > source"),
        plain("appends", "first", f"cat first >> {os.getcwd()}/table; touch appends"),
        plain("splits", "first", "awk '{print > $1}' first; touch splits"),
        plain("computes", "first", "echo > $(cat first)x; touch computes"),
        plain("inner", "first", "echo $(sed 1d first) > inner"),
        plain("copies", "first", "cp -r first copies"),
        plain("flags", "first", "grep -q x first || touch empty; touch flags"),
        plain("second", "first", "uniq first other; cp first second"),
        plain("sorts", "first", "sort -roother first; touch sorts"),
        plain("runs", "first", "sort --compress gzip first > runs"),
        plain("path", "first", "PATH=$PATH:. cat first > path"),
        plain("d/e1", "first", "mkdir -p d; LC_ALL=C sort -k 1 first > d/e1; cp first 'd/e1'"),
        plain("deletes", "first", f"echo rm {os.getcwd()}/raw > deletes"),
    )
    flow(*flags)

    [journal] = Path(".workyard").glob("*/journal")
    records = RunDirectory(journal.parent).reader().read()
    tasks = [task for record in records if isinstance(record, Submitted) for task in record.tasks]
    early = {task.extra.label for task in tasks if task.extra.starts_early}
    assert early == {"own", "d/e1", *(("first", "source", "flags", "second") if flags else ())}
