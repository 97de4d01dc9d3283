import os
import re
from pathlib import Path

import pytest

from tests.harness import workyard
from workyard import Executor, TaskFailed

PROGRAM = """
import os, workyard, helpers

def fit(data, scale, offset):
    middle = len(data) * scale + offset
    print("word:", os.environ["WORD"], os.environ["OPTION"], open("table").read())
    return helpers.divide(middle, scale - 2)

os.environ["WORD"] = "program"
with workyard.Executor("fits", local_cores=1) as yard:
    offset = yard.submit(abs, -7)
    view = yard.options(env={"OPTION": "option"}, inputs={"table": "table.txt"})
    futures = [view.submit(fit, b"x" * 100_000, scale, offset) for scale in (2, 3)]
print(*futures[0].exception().__notes__)
"""


def files_under(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path_factory.mktemp("scratch")))
    return scratch


def test_a_call_is_replayed_as_it_was_made_by_the_command_in_its_note(program, scratch):
    Path("helpers.py").write_text("def divide(top, bottom):\n    return top / bottom\n")
    Path("table.txt").write_text("input")
    note = program(PROGRAM).stdout.splitlines()[-1]
    assert note.endswith(
        f"task 2 (fit) on {os.uname().nodename}. To run it again here: workyard replay fits 2"
    )
    Path("helpers.py").unlink()
    before = files_under(".workyard")

    failed = workyard("replay", "fits", 2, "--pdb", input="p bottom\nup\np middle\nq\n")
    assert failed.returncode == 1 and "word: program option input\n" in failed.stdout, failed.stderr
    assert "(Pdb) 0\n" in failed.stdout and "(Pdb) 200007\n" in failed.stdout
    passed = workyard("replay", "fits", 3)
    assert passed.returncode == 0 and "returned 300007.0" in passed.stderr, passed.stderr
    assert files_under(".workyard") == before and not os.listdir(scratch)


def test_a_command_is_replayed_during_its_run_and_its_output_is_left_alone(tmp_path):
    Path("in").write_text("first")
    with Executor("jobs", local_cores=1) as yard:
        yard.command("cat in | tee out", inputs=["in"], outputs=["out"]).result(60)
        yard.command(f"echo > {tmp_path}/abs", outputs={"abs": "abs"}).exception(60)
        with pytest.raises(TaskFailed) as raised:
            yard.command("false | cat").result(60)
        assert raised.value.__notes__[0].endswith("workyard replay jobs 3")
        Path("in").write_text("second")
        again = workyard("replay", "jobs", 1)
    assert (again.returncode, again.stdout, Path("out").read_text()) == (0, "second", "first"), again.stderr
    assert Path(re.search("outputs are in (.*)", again.stderr)[1], "out").read_text() == "second"
    assert workyard("replay", "jobs", 3).returncode == 1
    for words, why in [([2], "by its absolute name"), ([9], "has no task 9"), ([1, "--pdb"], "is a command")]:
        refused = workyard("replay", "jobs", *words)
        assert refused.returncode == 2 and why in refused.stderr


def test_a_rule_that_runs_in_place_sees_its_directory_and_changes_nothing_there():
    Path("unlisted").write_text("first")
    Path("w.makeflow").write_text("sub/out:\n\tmkdir -p sub; cat unlisted >> sub/out\n")
    assert workyard("flow", "w.makeflow").returncode == 0
    Path("unlisted").write_text("second")
    before = files_under(".")
    again = workyard("replay", "w.makeflow", 1)
    assert again.returncode == 0 and files_under(".") == before, again.stderr
    assert Path(re.search("outputs are in (.*)", again.stderr)[1], "sub/out").read_text() == "second"
