import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

from tests.harness import is_alive, until, workyard
from tests.worker.rig import pid_in
from workyard.auth import keys
from workyard.model.result import Outcome
from workyard.wire import messages as m

WAIT = "echo $$ > {}; until [ -e go ]; do sleep 0.02; done"
DETACH = "(%s setsid sh -c 'trap \"\" TERM HUP; echo $$ > detached; exec sleep 600' &); sleep 600"


def is_stopped(pid):
    # A shell that waits for a stopped vfork child shows as asleep in the kernel.
    process = psutil.Process(pid)
    return any(each.status() == psutil.STATUS_STOPPED for each in (process, process.parent()))


def test_a_killed_worker_leaves_no_descendant_and_no_file(rig):
    rig.start(DETACH % "env -i")
    rig.run(rig.spec(lambda: (Path("warm").write_text(str(os.getpid())), sum(range(10**12)))), [b")."])
    pids = [pid_in("detached"), pid_in("warm")]
    pids += [child.pid for child in psutil.Process(rig.worker.pid).children(recursive=True)]
    os.killpg(rig.worker.pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, pids)) and not os.listdir(rig.workdir))


def test_the_next_worker_sweeps_up_after_a_dead_one_but_not_a_live_one(rig):
    rig.start(DETACH % "")
    detached, first = pid_in("detached"), rig.worker
    (fork_server,) = psutil.Process(first.pid).children()
    (abandoned,) = rig.workdir.iterdir()
    rig.start_worker()
    (alive,) = set(rig.workdir.iterdir()) - {abandoned}
    first.send_signal(signal.SIGSTOP)
    fork_server.kill()
    first.kill()
    first.wait()
    assert is_alive(detached) and abandoned.exists()
    rig.start_worker()
    until(lambda: not is_alive(detached) and not abandoned.exists())
    assert alive.exists()


def test_a_worker_whose_fork_server_dies_cleans_up_and_says_so(rig):
    task, detached = rig.start(DETACH % "env -i"), pid_in("detached")
    psutil.Process(rig.worker.pid).children()[0].kill()
    assert rig.result(task).outcome is Outcome.LOST and not is_alive(detached)
    assert rig.worker.wait(30) == 2 and "has died" in rig.worker.output()
    assert not os.listdir(rig.workdir)


def test_sigterm_hands_tasks_back_even_if_they_get_it_first(rig):
    tasks = [rig.start(WAIT.format(name)) for name in "abc"]
    pid_in("b")
    os.kill(pid_in("a"), signal.SIGTERM)
    rig.worker.terminate()
    assert [rig.result(task).outcome for task in tasks] == [
        Outcome.EVICTED,
        Outcome.EVICTED,
        Outcome.RETURNED,
    ]
    assert (rig.worker.wait(30), rig.leaving) == (0, ["evicted"])
    assert not is_alive(pid_in("b")) and not os.listdir(rig.workdir)


def test_sigusr1_lets_running_tasks_finish(rig):
    tasks = [rig.start(WAIT.format(name)) for name in "abc"]
    pid_in("a"), pid_in("b")
    rig.worker.send_signal(signal.SIGUSR1)
    assert rig.result(tasks[2]).outcome is Outcome.RETURNED
    Path("go").touch()
    assert [rig.result(task).outcome for task in tasks[:2]] == [Outcome.SUCCESS] * 2
    assert rig.worker.wait(30) == 0


def test_the_batch_jobs_deadline_is_offered_and_kept(bare_rig):
    rig = bare_rig
    rig.start_worker(env=os.environ | {"SLURM_JOB_END_TIME": str(int(time.time()) + 600)})
    assert 500 < rig.joins[0].offer.time_left_s < 600
    assert rig.command("true", expected_s=700.0).outcome is Outcome.RETURNED
    worker = rig.start_worker("--wall-time", "3s")
    assert rig.command("sleep 60").outcome is Outcome.EVICTED
    assert worker.wait(30) == 0


def test_silence_suspends_tasks_in_the_submitters_directory_only(bare_rig):
    rig = bare_rig
    rig.silence_s = 1.5
    rig.start_worker()
    shared = rig.start(WAIT.format("shared"))
    rig.start(WAIT.format(Path("private").absolute()), outputs=[])
    pids = pid_in("shared"), pid_in("private")
    rig.answers = rig.welcomes = False
    until(lambda: is_stopped(pids[0]))
    assert not is_stopped(pids[1])
    rig.answers = rig.welcomes = True
    Path("go").touch()
    assert rig.result(shared).outcome is Outcome.SUCCESS

    Path("go").unlink()
    rig.start(WAIT.format("frozen"))
    pid = pid_in("frozen")
    rig.worker.send_signal(signal.SIGSTOP)
    until(lambda: is_stopped(pid))


def test_a_cut_suspends_until_the_manager_says_what_to_keep(rig):
    tasks = [rig.start(WAIT.format(name) + f"; touch {name}.done") for name in "ab"]
    pids = pid_in("a"), pid_in("b")
    rig.welcomes, rig.keep = False, tasks[:1]
    rig.cut()
    until(lambda: all(map(is_stopped, pids)))
    Path("go").touch()
    rig.welcomes = True
    assert rig.result(tasks[0]).outcome is Outcome.SUCCESS
    until(lambda: not is_alive(pids[1]))
    assert not Path("b.done").exists() and tasks[1] not in rig.results


def test_work_goes_on_while_the_manager_is_gone_and_results_wait_for_it(rig):
    rig.acks = False
    unacknowledged = rig.start("true")
    rig.result(unacknowledged)
    running = rig.start(WAIT.format("a") + "; touch done")
    pid_in("a")
    rig.cut(refuse=True)
    until(lambda: "lost the manager" in rig.worker.output())
    Path("go").touch()
    until(Path("done").exists)
    rig.results.clear()
    rig.listen()
    assert [rig.result(task).outcome for task in (unacknowledged, running)] == [Outcome.SUCCESS] * 2
    assert (rig.joins[1].run, rig.joins[1].attempts) == ("run", {unacknowledged: 1, running: 1})


def test_a_released_worker_serves_the_next_run_and_exits_when_told(rig):
    rig.start(WAIT.format("a"))
    pid = pid_in("a")
    rig.run_id = "next"
    rig.send(m.Release())
    until(lambda: len(rig.joins) == 2 and not is_alive(pid))
    assert rig.joins[1].attempts == {} and rig.command("echo hi").stdout == b"hi\n"
    rig.send(m.Release(exit=True))
    assert rig.worker.wait(30) == 0


def test_an_idle_worker_leaves_but_a_local_one_waits_for_its_program(bare_rig):
    rig = bare_rig
    local = rig.start_worker("--local", "--idle-timeout", "0.1", stdin=subprocess.PIPE)
    assert rig.start_worker("--idle-timeout", "2").wait(30) == 0
    assert rig.leaving == ["idled_out"] and local.poll() is None
    local.stdin.close()
    assert (local.wait(30), local.output()) == (0, "")


def test_a_worker_without_a_key_says_so_and_makes_none():
    ran = workyard("worker", "scan", "--idle-timeout", "1")
    assert ran.returncode == 2 and "no key" in ran.stderr and "--ticket" in ran.stderr
    assert not keys.has_secret()


def test_a_worker_without_a_key_does_not_guess_that_the_manager_is_stock(bare_rig, monkeypatch, tmp_path):
    monkeypatch.setenv("WORKYARD_HOME", str(tmp_path / "other"))
    ran = workyard("worker", f"127.0.0.1:{bare_rig.port}", "--idle-timeout", "1")
    assert ran.returncode == 2 and "--ticket" in ran.stderr and "stock" not in ran.stderr


def test_a_wrong_key_is_one_clear_message(bare_rig, monkeypatch, tmp_path):
    monkeypatch.setenv("WORKYARD_HOME", str(tmp_path / "other"))
    keys.secret()
    ran = workyard("worker", f"127.0.0.1:{bare_rig.port}")
    assert ran.returncode == 2 and ran.stderr.count("different key") == 1 and not bare_rig.joins


def test_bad_flags_are_refused():
    for flags, cause in (
        (["x", "--cores", "0"], "--cores"),
        (["x", "--memory", "lots"], "lots"),
        ([], "which run"),
    ):
        ran = workyard("worker", *flags)
        assert ran.returncode == 2 and cause in ran.stderr


def test_a_slot_that_was_suspended_can_run_a_private_task(bare_rig):
    rig = bare_rig
    rig.silence_s = 1.5
    rig.start_worker("--cores", 1)
    slot = psutil.Process(int(rig.command("echo $PPID").stdout))
    rig.answers = False
    until(lambda: rig.send(m.Recall([])) or slot.status() == psutil.STATUS_STOPPED)
    assert int(rig.command("echo $PPID", origin=None).stdout) == slot.pid


def test_a_worker_leaves_even_if_the_first_cancellation_is_lost(processes):
    program = """
import asyncio, contextlib
from workyard.worker.options import WorkerOptions
from workyard.worker.service import serve

async def attend(worker):
    worker.stop()
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Future()
    await asyncio.Future()

serve(WorkerOptions(), attend)
"""
    assert processes.python("-c", program).wait(60) == 0
