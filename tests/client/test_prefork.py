"""The manager and worker that `run` and `flow` fork from themselves."""

import os
import subprocess
import sys

import pytest

from tests.harness import is_alive, workyard

_PROGRAM = """
import os, sys, psutil
from workyard.client import prefork
from workyard.client.session.session import Session
from workyard.model.settings import ManagerSettings as Settings
from workyard.model.task import Spec

prefork.prepare(worker=True)
copies = {child.pid for child in psutil.Process().children()}
{change}
with Session(Settings(private=True), local_cores=1) as session:
    session.submit(session.spec(Spec(id=0, category="echo"), origin=session.origin()), b"echo $LATE")
    printed = session.results()[0].result.detail.stdout
    print(printed.decode().strip() or "unset", session.run.pid in copies)
"""


@pytest.mark.parametrize(
    ("change", "wanted"), [("", "unset True"), ("os.environ['LATE'] = 'set'", "set False")]
)
def test_a_copy_is_used_unless_the_environment_has_changed_since(tmp_path, change, wanted):
    program = _PROGRAM.replace("{change}", change)
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip() == wanted


def test_copies_that_were_not_needed_end_before_the_command(tmp_path):
    program = _PROGRAM.partition("{change}")[0] + "print(*copies)"
    pids = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).split()
    assert len(pids) == 2
    assert not any(is_alive(int(pid)) for pid in pids)


def test_no_task_inherits_the_commands_descriptors(tmp_path):
    with open(tmp_path / "held", "w") as held:
        os.set_inheritable(held.fileno(), True)
        look = "ls -l /proc/self/fd/; true {}"
        ended = workyard("run", look, ":::", "1", cwd=tmp_path, pass_fds=[held.fileno()])
    assert "pipe:" in ended.stdout
    assert "/held" not in ended.stdout


def test_ctrl_c_during_the_fork_stops_the_command(tmp_path):
    hook = "import os; os.register_at_fork(after_in_parent=lambda: os.kill(os.getpid(), 2) or sum([]))"
    program = f"{hook}\nimport signal; signal.signal(2, signal.default_int_handler)\n"
    program += "from workyard.cli.main import main; raise SystemExit(main())"
    words = [sys.executable, "-c", program, "run", "touch", ":::", "ran"]
    assert subprocess.run(words, cwd=tmp_path, timeout=60).returncode == 130
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_command_runs_with_standard_streams_closed(tmp_path, closing):
    line = f'"$0" -m workyard run "touch {{}}; echo made" ::: ran {closing}'
    subprocess.run(["sh", "-c", line, sys.executable], cwd=tmp_path, check=True, timeout=60)
    assert (tmp_path / "ran").exists()
