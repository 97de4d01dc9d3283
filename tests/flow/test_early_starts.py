"""Rules that start on a parent's result before its worker has confirmed it."""

import os
import signal
from pathlib import Path

import pytest

from tests.flow.helpers import flow, write
from tests.harness import WORKYARD
from workyard.journal.directory import RunDirectory
from workyard.model.records import Submitted

FILES = ("a", "b", "partaa", "c")


def plain(output, inputs, command):
    return {"command": command, "inputs": inputs.split(), "outputs": [output]}


def evict_under_a_chain(processes, name):
    """The last rule stops the first worker. Gives the workflow's process, once that worker has left."""
    os.mkdir(name), os.chdir(name)
    write(
        plain("a", "", "echo $WHO | cat > a"),
        plain("b", "a", "split a part; cp a b"),
        plain("c", "b", 'cp b c; [ -z "$STOP" ] || { kill $STOP; sleep 60; }'),
    )
    workflow = processes.workyard("flow", "w.json", "--name", name)
    words = [*WORKYARD, "worker", name, "--cores", "1", "--env", "WHO=first", "--env"]
    processes.start("sh", "-c", 'exec "$@" STOP=$$', "sh", *words).wait(60)
    return workflow


def test_what_was_built_on_an_evicted_rule_is_built_again(processes):
    # On a slow machine the first rule may be confirmed before the last one stops the worker.
    for name in (f"round{number}" for number in range(20)):
        workflow = evict_under_a_chain(processes, name)
        processes.workyard("worker", name, "--cores", "1", "--env", "WHO=second")
        assert workflow.wait(60) == 0
        (text,) = {Path(file).read_text() for file in FILES}
        if text == "second\n":
            return
    pytest.fail("no rule ever started early")


def test_an_interrupted_workflow_leaves_nothing_that_was_not_confirmed(processes):
    for number in range(20):
        workflow = evict_under_a_chain(processes, f"round{number}")
        workflow.send_signal(signal.SIGINT)
        workflow.wait(60)
        if not os.path.exists("a"):
            assert not os.path.exists("b") and [*Path(".workyard").rglob("interrupted-*/b")]
            return
    pytest.fail("no rule ever started early")


@pytest.mark.parametrize("flags", [[], ["--sandbox"]], ids=["here", "sandbox"])
def test_only_a_rule_that_can_be_undone_starts_early(flags):
    Path("raw").touch()
    write(
        plain("first", "raw", "cp raw first"),
        plain("own", "first", "sort first | uniq > own"),
        plain("source", "first raw", "cat raw first > source"),
        plain("appends", "first", f"cat first >> {os.getcwd()}/table; touch appends"),
        plain("deletes", "first", f"echo rm {os.getcwd()}/raw > deletes"),
    )
    flow(*flags)

    [journal] = Path(".workyard").glob("*/journal")
    records = RunDirectory(journal.parent).reader().read()
    tasks = [task for record in records if isinstance(record, Submitted) for task in record.tasks]
    early = {task.extra.label for task in tasks if task.extra.starts_early}
    assert early == ({"first", "own", "source"} if flags else {"own"})
