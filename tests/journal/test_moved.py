"""A run's directory needs nothing at the place where it was made."""

import os
import shutil

from tests.harness import until, workyard
from workyard import Executor


def move_project():
    shutil.copytree(".workyard", "elsewhere/.workyard")
    shutil.rmtree(".workyard")
    os.chdir("elsewhere")


def test_a_copied_run_gives_its_large_results_and_output(capfd):
    def run(yard):
        return yard.submit(os.urandom, 100_000).result(), yard.command("seq 20000").result().stdout

    with Executor(name="r", local_cores=1) as yard:
        value, printed = run(yard)
    move_project()

    assert workyard("logs", "r", 2).stdout.endswith(printed)
    with Executor(name="r", resume=True, local_cores=1) as yard:
        assert value in [earlier.value for earlier in yard.results()]
        assert run(yard) == (value, printed)


def test_a_copied_run_goes_on_with_a_task_whose_argument_is_large(processes):
    server = processes.workyard("serve", "r")
    until(lambda: "serving" in server.output())
    program = "import os, workyard; y = workyard.Executor.connect('r')\n"
    program += "y.submit(len, bytes(100_000)); y.status(); os._exit(0)"
    assert processes.python("-c", program).wait(60) == 0
    server.terminate()
    server.wait(60)
    move_project()

    server = processes.workyard("serve", "r", "--resume")
    until(lambda: "serving" in server.output())
    assert "cannot go on" not in server.output()
    processes.workyard("worker", "r", "--cores", "1")
    until(lambda: "1 succeeded" in workyard("status", "r").stdout)
    with Executor.connect("r", resume=True) as yard:
        assert [earlier.value for earlier in yard.results()] == [100_000]
