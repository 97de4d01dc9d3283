"""Real runs for the tests of whatever watches them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import WORKYARD, need, until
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


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = need(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        # Nothing but loopback can be reached, whatever the browser itself would like to fetch.
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def page(browser):
    """Fails the test on any script error, blocked content, or request to another server."""
    page, troubles, places = browser.new_page(), [], set()
    page.set_default_timeout(60_000)
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and troubles.append(message))
    page.on(
        "request", lambda request: request.url.startswith("http") and places.add(request.url.split("/")[2])
    )
    yield page
    page.close()
    assert not troubles
    assert len(places) <= 1


@pytest.fixture
def dashboard(processes):
    def start(*words):
        server = processes.workyard("dashboard", *words)
        return until(lambda: re.search(r"http://127\.0\.0\.1:\S+(?=\n)", server.output()))[0]

    return start


def shows(page, part, text):
    page.locator(part, has_text=text).first.wait_for()
