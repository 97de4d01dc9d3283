import subprocess
import sys
import venv
from pathlib import Path

from tests.harness import workyard

IMPORTS = """
import work_queue, ndcctools.work_queue, workyard.work_queue
from ndcctools.cwork_queue import cctools_debug_flags_set
assert work_queue is ndcctools.work_queue is workyard.work_queue
print(work_queue.__version__, work_queue.WorkQueue(0).port > 0, work_queue.Factory.__name__)
"""


def test_modules_and_commands_are_there_only_under_dropin():
    assert workyard("dropin", sys.executable, "-c", IMPORTS).stdout == "7.16.4 True Factory\n"
    assert "workyard" in workyard("dropin", "sh", "-c", "work_queue_worker --version").stdout
    assert subprocess.run([sys.executable, "-c", "import work_queue"], capture_output=True).returncode


def test_program_keeps_its_arguments_and_exit_status():
    ended = workyard("dropin", "sh", "-c", 'echo "$@"; exit 7', "sh", "--prefix", "-h")
    assert (ended.returncode, ended.stdout) == (7, "--prefix -h\n")
    assert "cannot run 'absent'" in workyard("dropin", "absent").stderr


def test_python_without_workyard_borrows_it():
    venv.create("bare", symlinks=True)
    assert workyard("dropin", "bare/bin/python", "-c", IMPORTS).stdout == "7.16.4 True Factory\n"


def test_prefix_is_a_tree_that_never_overwrites_a_real_one():
    prefix = Path("it's $(here)").absolute()
    for _ in range(2):
        exports = workyard("dropin", "--prefix", prefix).stdout
    script = f'{exports}\nwork_queue_worker -v && "$0" -c "import work_queue"'
    assert subprocess.run(["sh", "-c", script, sys.executable]).returncode == 0
    (prefix / "bin/work_queue_worker").write_text("the real one")
    assert "not made by Workyard" in workyard("dropin", "--prefix", prefix).stderr
    assert (prefix / "bin/work_queue_worker").read_text() == "the real one"
