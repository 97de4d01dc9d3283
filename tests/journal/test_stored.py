"""What an earlier release stored opens whole. Never change these samples: add one for each new format."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from tests.harness import workyard
from workyard import Executor
from workyard.auth.keys import write_private
from workyard.journal.directory import RunDirectory
from workyard.journal.format import HEADER, encode
from workyard.journal.run_state import RunState
from workyard.model.data import Blob
from workyard.model.places import home
from workyard.model.records import Record, Submitted
from workyard.model.task import STOCK_OPTIONS, Extra, Spec, Task

SAMPLES = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_stored_run_is_shown_and_resumed_in_another_directory(sample):
    shutil.copytree(sample, ".", dirs_exist_ok=True)
    os.renames("run", ".workyard/kept")
    assert "2 succeeded" in workyard("status", "kept").stdout
    assert "node1" in workyard("explain", "kept", 1).stdout
    assert workyard("logs", "kept", 2).stdout.count("long\n") == 7000

    again = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, timeout=120)

    assert again.stdout == Path("printed").read_text()
    assert "reused 2 of 2" in again.stderr


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_stored_ticket_still_joins_the_manager_of_its_secret(sample, processes, tmp_path):
    write_private(home() / "secret", f"workyard-secret-1 {'0' * 64}\n")
    with Executor(name="kept") as yard:
        elsewhere = os.environ | {"WORKYARD_HOME": str(tmp_path / "elsewhere")}
        processes.workyard("worker", f"127.0.0.1:{yard.port}", "--ticket", sample / "ticket", env=elsewhere)
        assert yard.command("echo in").result(60).stdout == "in\n"


@pytest.mark.parametrize("name", ["words.makeflow", "renamed.makeflow"])
def test_a_stored_workflow_is_up_to_date_in_another_directory_and_under_another_name(name):
    shutil.copytree(Path(__file__).parent / "workflow-1", ".", dirs_exist_ok=True)
    os.rename("runs", ".workyard")
    os.rename("words.makeflow", name)
    assert "2 up to date" in workyard("flow", name).stderr


@pytest.mark.parametrize("was", [b"/old/run", b"/var/spool/blobs", b"/blobs/a\nb/spool"])
def test_the_stored_paths_of_arguments_and_results_become_keys(was):
    names = [b"spool/0/client-1f-2", b"blobs/3-4a"]
    function, part = (Blob(b"digest", 1, b"%s/%s" % (was, name)) for name in names)
    spec, task = Spec(id=1, category="a", function=[function]), Task(1, 1, was, extra=Extra(parts=[part]))
    Path("journal").write_bytes(HEADER + encode(Submitted(0.0, [spec], [task])))

    (read,) = (run := RunDirectory(Path("."))).reader().read()

    blobs = *read.specs[0].function, *read.tasks[0].extra.parts
    assert [run.store.path(blob) for blob in blobs] == [b"./" + name for name in names]
    assert read.tasks[0].body == was


def test_the_stored_flag_of_a_work_queue_task_becomes_its_options():
    stored = {"type": "Submitted", "at": 0.0, "specs": [{"id": 1, "category": "a", "work_queue": True}]}
    state = RunState().apply_all([msgspec.convert(stored | {"tasks": []}, Record)])
    assert state.specs == {1: Spec(id=1, category="a", **STOCK_OPTIONS)}
