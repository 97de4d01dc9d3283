"""Short rules that go to a worker together with their parents."""

import itertools
import os
from pathlib import Path

import pytest

from tests.flow.helpers import flow, write
from workyard.journal.directory import RunDirectory
from workyard.model.records import Started

NAMES = [f"f{number}" for number in range(30)]


def write_chain(**commands):
    """Each rule copies the file before it, unless it is given another command."""
    rules = [{"command": "printf data > f0", "outputs": ["f0"]}]
    for read, made in itertools.pairwise(NAMES):
        command = commands.get(made, f"cp {read} {made}")
        rules.append({"command": command, "inputs": [read], "outputs": [made]})
    write(*rules)


def starts():
    [journal] = Path(".workyard").glob("*/journal")
    return [one for one in RunDirectory(journal.parent).reader().read() if isinstance(one, Started)]


def would_run(*flags):
    return [line.split()[1] for line in flow("--dry-run", *flags).stdout.splitlines()]


@pytest.mark.parametrize("flags", [[], ["--sandbox"]], ids=["here", "sandbox"])
def test_a_chain_is_sent_whole_and_is_then_up_to_date(flags):
    write_chain()
    flow(*flags)

    assert Path("f29").read_text() == "data"
    assert not would_run(*flags)
    assert max(len(one.ids) for one in starts()) > 1


def test_what_was_made_from_a_remade_file_stands():
    write_chain()
    flow()
    os.remove("f20")
    flow("f20")

    assert not would_run()


def test_a_rule_that_changes_its_input_does_not_change_its_parents_result():
    write_chain(f10="mv f9 f10", f20="cp f19 f20; printf more | tee -a f19")
    flow()

    assert Path("f29").read_text() == "data"
    assert "19:" in would_run()


@pytest.mark.parametrize(("flags", "command"), [(["--sandbox"], "cp f19 f20; false"), ([], "true f19")])
def test_nothing_runs_after_a_failure_and_old_outputs_stay(flags, command):
    write_chain()
    flow(*flags)
    for name in NAMES[:25]:
        os.remove(name)
    write_chain(f20=command)
    flow(*flags, status=1)

    assert [name for name in NAMES if os.path.exists(name)] == NAMES[:20] + NAMES[25:]


@pytest.mark.parametrize(
    ("flags", "command"),
    [([], "sleep 0.2; cp f19 f20"), ([], "mkdir f20"), (["--sandbox"], "seq 20000 > f20")],
    ids=["slow", "a directory", "large"],
)
def test_a_chain_goes_on_after_a_step_that_parts_it(flags, command):
    write_chain(f20=command, f21="test -e f20 && printf next > f21")
    flow(*flags)

    assert Path("f29").read_text() == "next"
    assert not would_run(*flags)
