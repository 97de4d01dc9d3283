"""A low `ulimit -u` gives results, or one message with its cause and a step that works."""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import WORKYARD, need

PROGRAM = """
import sys, workyard
try:
    with workyard.Executor() as yard:
        yard.submit(bytes, 1 << 20).add_done_callback(lambda _: print("called back"))
        assert list(yard.map(str, "ab")) == ["a", "b"]
except workyard.WorkyardError as error:
    sys.exit(str(error))
"""
COMMANDS = {
    "run": [*WORKYARD, "run", "-k", "echo", ":::", "a", "b"],
    "flow": [*WORKYARD, "flow", "rules"],
    "Executor": [sys.executable, "-c", PROGRAM],
    "worker": [*WORKYARD, "worker", "absent", "--idle-timeout", "0.1"],
}
_users = itertools.count(200_000 + os.getpid() % 10_000 * 1000)


def limited(limit, command):
    """Root has no such limit, so an unused user runs it, with leave to read the installation."""
    need(os.getuid() == 0 and shutil.which("setpriv"), "root and setpriv")
    user = next(_users)
    (place := Path(str(user)).absolute()).mkdir()
    (place / "rules").write_text("made:\n\techo a > made\n")
    os.chown(place, user, user)
    become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    become += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    return subprocess.run(
        [*become, "bash", "-c", f'ulimit -Su {limit}; exec "$@"', "bash", *command],
        cwd=place,
        env=os.environ | {"WORKYARD_HOME": f"{place}/home", "TMPDIR": str(place)},
        capture_output=True,
        text=True,
        timeout=100,
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_too_few_processes_give_one_message_whose_step_works(name):
    for limit in (1, 8):
        ended = limited(limit, COMMANDS[name])
        assert ended.returncode and len(ended.stderr.splitlines()) == 2, ended.stderr
        assert f"`ulimit -u` is {limit}" in ended.stderr
    enough = re.search(r"next: raise it with `ulimit -u (\w+)`", ended.stderr)[1]
    ended = limited(enough, COMMANDS[name])
    assert "never reached a manager" in ended.stderr if name == "worker" else ended.returncode == 0


def test_the_least_limit_that_is_accepted_is_enough():
    ended = limited(21, COMMANDS["Executor"])
    assert (ended.returncode, ended.stdout) == (0, "called back\n") and "Traceback" not in ended.stderr


def test_more_tasks_than_the_limit_allows_run_fewer_at_once():
    ended = limited(30, [*WORKYARD, "run", "-j40", "sleep", ":::", *["0.2"] * 40])
    assert ended.returncode == 0 and ended.stderr.count("fewer tasks will run at once") == 1, ended.stderr
