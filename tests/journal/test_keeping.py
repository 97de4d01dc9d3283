"""A run's work outlasts a slip, a logout and a second login node, and stops when it cannot be kept."""

import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import WORKYARD, is_alive, until, workyard
from workyard import CategoryHalted, Executor
from workyard.journal.directory import RunDirectory, runs
from workyard.system import heartbeat

JOB = "if [ $1 -gt $(cat limit) ]; then touch stuck; sleep 100; fi; echo $1 >> ran"
LOGIN2 = "import socket; socket.gethostname = lambda: 'login2'"


def words(name):
    return Path(name).read_text().split() if os.path.exists(name) else []


def start_until_stuck(processes, limit, tasks, *flags, **options):
    if not os.path.exists("job.sh"):
        Path("job.sh").write_text(JOB)
    Path("limit").write_text(str(limit))
    Path("stuck").unlink(missing_ok=True)
    run = processes.workyard("run", "-j1", *flags, "sh job.sh {}", ":::", *range(1, tasks + 1), **options)
    until(Path("stuck").exists)
    until(lambda: (last := runs(Path())[0].snapshot()) and last.tasks.succeeded == limit)
    return run


def resume(tasks, *flags):
    Path("limit").write_text("99")
    Path("ran").unlink(missing_ok=True)
    return workyard("run", "--resume", *flags, "-j1", "sh job.sh {}", ":::", *range(1, tasks + 1))


@pytest.mark.parametrize("slips", [[5, 5], [6]], ids=["twice", "with another value"])
def test_forgetting_to_resume_does_not_hide_the_longer_run(processes, slips):
    for limit, tasks in (3, 5), *((1, tasks) for tasks in slips):
        run = start_until_stuck(processes, limit, tasks)
        run.terminate()
        run.wait(60)

    resumed = resume(tasks)

    assert sorted(map(int, words("ran"))) == list(range(4, tasks + 1))
    assert "got further" in resumed.stderr
    assert "started again in place" in resumed.stderr
    assert (resume(tasks).returncode, words("ran")) == (0, [])


def test_a_resume_does_not_go_back_to_a_complete_run_or_to_other_work():
    def run(*commands, resume=False):
        with Executor(name="r", local_cores=1, resume=resume) as yard:
            return [future.exception(60) or future.result().stdout for future in map(yard.command, commands)]

    draws = [f"echo {number} $(head -c 8 /dev/urandom | od -x)" for number in range(3)]
    run("true", "true", "true", "false")
    complete = run(*draws)
    latest = run(draws[0], "exit 3")

    resumed = run(*draws, resume=True)

    assert resumed[0] == latest[0]
    assert not set(resumed) & set(complete)


def test_a_second_login_node_leaves_a_live_run_alone_and_resumes_a_dead_one(processes, tmp_path_factory):
    (site := tmp_path_factory.mktemp("login2")).joinpath("sitecustomize.py").write_text(LOGIN2)
    run = start_until_stuck(processes, 1, 2, env=os.environ | {"PYTHONPATH": str(site)})
    (directory,) = runs(Path())
    (directory.path / "lock").unlink()  # so that its lock cannot be seen

    assert "is in use, by process" in (refusal := resume(2).stderr) and "on login2" in refusal
    assert "it is running" in workyard("clean", "--all").stdout
    assert not words("ran")

    run.kill()
    os.kill(manager := directory.snapshot().run.pid, signal.SIGKILL)
    until(lambda: not is_alive(manager))
    directory.heartbeat.write_text(f'{{"host": "login2", "pid": {manager}}}')
    os.utime(directory.heartbeat, (0, 0))
    assert (resume(2).returncode, words("ran")) == (0, ["2"])
    assert not directory.heartbeat.exists()


def test_a_heartbeat_ends_when_another_has_taken_its_file(monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_S", 0.01)
    monkeypatch.setattr(heartbeat, "SILENCE_S", 0.05)
    path, errors = Path("alive"), []
    with heartbeat.Heartbeat(path, errors.append):
        assert heartbeat.is_alive(path)
        path.write_text('{"host": "login2", "pid": 7}')
        assert "process 7 on login2 has taken over" in str(until(lambda: errors)[0])
    assert path.exists()
    assert not heartbeat.is_alive(path)


PROGRAM = """
import workyard
def wait():
    import os; os.system("touch began; until [ -e gone ]; do sleep .05; done; echo printed")
with workyard.Executor(name="r", local_cores=1) as yard:
    yard.submit(wait).result()
    workyard.model.errors.say("a notice")
    yard.command("touch ended").result()
"""
WAIT = "touch began; until [ -e gone ]; do sleep .05; done; seq 9999; seq 9 >&2"


@pytest.mark.parametrize(
    "command",
    [
        [*WORKYARD, "run", "-j1", ":::", WAIT, "sleep .3; touch ended"],
        [*WORKYARD, "flow", "w.makeflow"],
        [sys.executable, "-c", PROGRAM],
    ],
    ids=["run", "flow", "Executor"],
)
def test_a_run_outlives_its_terminal(processes, command):
    Path("w.makeflow").write_text(f"a:\n\t{WAIT}; touch a\nended: a\n\tsleep .3; touch ended\n")
    window, terminal = pty.openpty()
    run = processes.start(*command, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    until(Path("began").exists)
    os.close(window)
    Path("gone").touch()

    assert (run.wait(60), Path("ended").exists()) == (0, True)


@pytest.mark.parametrize("victim", ["", "journal"])
def test_a_run_stops_when_its_directory_or_journal_is_deleted(processes, victim):
    run = start_until_stuck(processes, 0, 2)
    path = runs(Path())[0].path / victim
    path.unlink() if victim else shutil.rmtree(path)

    assert run.wait(60) == 2
    assert "was deleted, moved or emptied" in run.output()


def test_outputs_that_keep_failing_to_be_stored_stop_the_run():
    Path("out").touch()
    command = f"echo > o; sleep .2; echo {{}} >> {os.getcwd()}/ran"
    stopped = workyard("run", "-j1", "--output", "o=out/{}", command, ":::", *range(100))
    assert (stopped.returncode, "3 times in a row" in stopped.stderr) == (2, True)
    assert len(words("ran")) < 50


def test_without_a_journal_what_had_finished_can_still_be_read():
    Path("out").touch()
    with Executor(local_cores=1) as yard:
        large = yard.submit(bytes, 100_000)
        futures = [yard.command("echo > o; sleep .2", outputs={"o": f"out/{n}"}) for n in range(100)]
        with pytest.raises(CategoryHalted, match="cannot store outputs"):
            futures[-1].result(60)
    assert large.result() == bytes(100_000)


def test_the_summary_and_the_doctor_count_the_tasks_started_again_in_place(capfd):
    once = "[ -e {0} ] || {{ touch {0}; false; }}".format
    with Executor(name="r", local_cores=1) as yard:
        yard.command(once("a"), retries=1).result(60)
        yard.command(once(os.path.abspath("b")), retries=1, outputs=[]).result(60)
    assert "1 task was started again in place, such as 1." in capfd.readouterr().err
    assert "1 task was started again in place" in workyard("doctor", "r").stdout
    assert RunDirectory(Path(".workyard/r")).snapshot().restarts.tasks == 1


ON_FULL_DISKS = """
mkdir home out && mount -t tmpfs -o size=100k tmpfs home && mount -t tmpfs tmpfs out || exit
export WORKYARD_HOME=$PWD/home
cat /dev/zero > home/filler 2> /dev/null
"$@" run echo ::: a
rm home/filler; mount -o remount,ro out
"$@" run --output 'o=out/{}' 'echo > o' ::: a
"""


def test_a_full_home_and_a_read_only_disk_each_give_one_message():
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "tmpfs", "."], capture_output=True).returncode:
        pytest.skip("needs leave to mount in a namespace")
    both = subprocess.run(
        [*private, "sh", "-c", ON_FULL_DISKS, "sh", *WORKYARD], capture_output=True, text=True
    )
    assert both.stderr.count("No space left") == both.stderr.count("export WORKYARD_HOME=") == 1
    assert both.stderr.count("Read-only file system") == both.stderr.count("make it writable") == 1
    assert both.returncode == 2
