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
from workyard.journal.run_state import RunState
from workyard.model.records import Record
from workyard.model.settings import home
from workyard.model.task import STOCK_OPTIONS, Spec

SAMPLES = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_stored_run_is_shown_and_resumed_in_another_directory(sample):
    shutil.copytree(sample, ".", dirs_exist_ok=True)
    os.renames("run", ".workyard/kept")
    assert "2 succeeded" in workyard("status", "kept").stdout
    assert "node1" in workyard("explain", "kept", 1).stdout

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


def test_the_stored_flag_of_a_work_queue_task_becomes_its_options():
    stored = {"type": "Submitted", "at": 0.0, "specs": [{"id": 1, "category": "a", "work_queue": True}]}
    state = RunState().apply_all([msgspec.convert(stored | {"tasks": []}, Record)])
    assert state.specs == {1: Spec(id=1, category="a", **STOCK_OPTIONS)}
