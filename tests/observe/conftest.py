"""Real runs for the tests of whatever watches them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import WORKYARD, until
from workyard.cli.main import main

WAIT = "until [ -e go ]; do sleep 0.05; done"
MARKUP = "<img src=x onerror=document.title='ran'></script>[bold]\x1b[31m"


@pytest.fixture(scope="session")
def _finished(tmp_path_factory):
    place = tmp_path_factory.mktemp("finished")
    (place / "markup").write_text(MARKUP + "\n")
    command = "if [ {} -le 2 ]; then seq 20000; else echo out {}; cat markup >&2; exit 3; fi"
    options = ["--name", "scan", "--local-cores", "1", "--category", "<b>fit</b>", "--retries", "1"]
    done = subprocess.run(
        [*WORKYARD, "run", *options, command, ":::", *"12345"],
        cwd=place,
        env=os.environ | {"WORKYARD_HOME": str(place / "home"), "CATALOG_HOST": ""},
        capture_output=True,
    )
    assert done.returncode == 1, done.stderr
    return place


@pytest.fixture
def finished(_finished):
    """A run called scan, in which tasks 1 and 2 succeeded, and 3 to 5 failed twice each."""
    shutil.copytree(_finished / ".workyard", ".workyard")


@pytest.fixture
def cli(capfd):
    """Runs a subcommand in this process. Gives its stdout, or with `status`, its stderr too."""

    def run(*words, status=None):
        capfd.readouterr()
        assert main(list(map(str, words))) == (status or 0), capfd.readouterr().err
        out, err = capfd.readouterr()
        return json.loads(out) if "--json" in words else out if status is None else out + err

    return run


@pytest.fixture
def live(processes, cli):
    """A run called live, whose first task runs until there is a file called go, while two more wait."""
    command = f"echo begun {{}}; touch begun; {WAIT}; echo ended {{}}"
    run = processes.workyard("run", "--name", "live", "--category", "wait", command, ":::", "a", "b", "c")
    run.worker = processes.workyard("worker", "live", "--cores", 1)
    until(Path("begun").exists)
    until(lambda: cli("status", "live", "--state", "running", "--json"))
    return run
