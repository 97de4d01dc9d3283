import os
import signal
import socket
import textwrap
import threading
import time
from concurrent.futures import wait
from pathlib import Path

import psutil
import pytest

import workyard
from tests import harness
from tests.harness import is_alive, until
from workyard.client.session.connection import Connection, NoSuchManager
from workyard.model.errors import InUse
from workyard.model.status import Snapshot
from workyard.model.steering import Drain
from workyard.wire.requests import GetStatus


def wait_for_file(path):
    while not os.path.exists(path):
        time.sleep(0.01)
    return path


def test_results_outlive_the_executor_and_nothing_else_does():
    before = set(psutil.Process().children())
    with workyard.Executor(local_cores=1) as yard:
        large, loud = yard.submit(bytes, 40 << 20), yard.command("seq 100000")
        chained = []
        yard.submit(time.sleep, 0.1).add_done_callback(lambda _: chained.append(yard.submit(abs, -1)))
    assert (len(large.result()), loud.result().stdout[-7:], chained[0].result(0)) == (40 << 20, "100000\n", 1)
    assert set(psutil.Process().children()) <= before
    assert os.listdir() == []
    with pytest.raises(RuntimeError, match="after shutdown"):
        yard.submit(abs, 1)


def test_running_a_cell_again_replaces_its_idle_executor():
    first = workyard.Executor("nb", local_cores=1)
    earlier = first.submit(bytes, 100_000)
    wait([earlier])
    first.submit(time.sleep, 1000).cancel()
    with workyard.Executor("nb", local_cores=1) as second:
        assert second.submit(abs, -1).result() == 1 and earlier.result() == bytes(100_000)
        with pytest.raises(RuntimeError, match="after shutdown"):
            first.submit(abs, -1)


def test_bad_starts():
    with socket.create_server(("", 0)) as busy, pytest.raises(workyard.BadInput, match="is in use"):
        workyard.Executor(port=busy.getsockname()[1])
    with pytest.raises(workyard.BadInput, match="only a named run"):
        workyard.Executor(resume=True)
    with pytest.raises(NoSuchManager):
        workyard.Executor.connect("absent")
    with workyard.Executor("taken") as yard:
        waiting = yard.submit(abs, 1)
        with pytest.raises(InUse, match="'taken' still has unfinished tasks"):
            workyard.Executor("taken")
        assert waiting.cancel()
        with Connection("taken") as connection:
            assert connection.ask(GetStatus(), Snapshot).run.port == yard.port


@pytest.mark.parametrize("name", [None, "journaled"])
def test_program_carries_on_when_its_manager_is_killed(name, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path_factory.mktemp("scratch")))
    with workyard.Executor(name, local_cores=2) as yard:
        parent = yard.submit(bytes, 1 << 20)
        parent.result()
        slow = yard.submit(wait_for_file, "go")
        child = yard.submit(
            lambda path, data, more: (path, len(data), len(more)), slow, parent, bytes(99_999)
        )
        once = yard.options(retry_on_loss=False).submit(wait_for_file, "go")
        until(lambda: slow.running() and once.running())
        os.kill(old := yard.status().run.pid, signal.SIGKILL)
        until(lambda: not is_alive(old))
        assert yard.status().run.pid != old
        Path("go").touch()
        assert child.result() == ("go", 1 << 20, 99_999)
        assert once.result() == "go" if name else once.exception().cause == "lost"
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_signalled_local_worker_is_replaced(number):
    with workyard.Executor(local_cores=1) as yard:
        assert yard.submit(abs, -1).result() == 1
        os.kill(old := yard._table.session._reconnector.worker._process.pid, number)
        until(lambda: not is_alive(old))
        assert yard.submit(abs, -2).result(60) == 2


def test_drained_local_worker_is_not_replaced():
    with workyard.Executor(name="drained", local_cores=1) as yard:
        assert yard.submit(abs, -1).result() == 1
        first = (local := yard._table.session._reconnector.worker)._process
        assert harness.workyard("drain", "drained", socket.gethostname()).returncode == 0
        until(lambda: "workyard-local-worker" not in [thread.name for thread in threading.enumerate()])
        assert local._process is first


def test_connected_client_survives_a_restart_of_the_served_manager(processes):
    served = processes.workyard("serve", "shared")
    processes.workyard("worker", "shared", "--cores", "1")
    until(lambda: "shared" in served.output())
    with workyard.Executor.connect("shared") as yard:
        assert list(yard.map(len, [bytes(n) for n in (1, 1 << 20)])) == [1, 1 << 20]
        slow = yard.submit(wait_for_file, "go")
        until(slow.running)
        served.kill()
        served.wait()
        processes.workyard("serve", "shared", "--resume")
        Path("go").touch()
        assert slow.result() == "go"


def test_factory_is_started_and_stopped_and_its_failure_ends_the_wait():
    events = []

    class Source:
        def check(self):
            events.append("check")

        def start(self, run, failed):
            events.append(("start", run.private))
            self.fail = failed

        def stop(self):
            events.append("stop")

    with workyard.Executor(factory=(source := Source())) as yard:
        future = yard.submit(abs, 1)
        source.fail(RuntimeError("sbatch refused"))
        assert "sbatch refused" in str(future.exception())
        with pytest.raises(workyard.WorkyardError, match="sbatch refused"):
            yard.submit(abs, 1)
    assert events == ["check", ("start", False), "stop"]


def test_ctrl_c_stops_everything(processes):
    source = """
        import workyard
        with workyard.Executor(local_cores=1) as yard:
            yard.command("echo $$ > pid.new; mv pid.new pid; exec sleep 1000")
            for _ in yard.map(abs, range(10**12)): pass
    """
    program = processes.python("-c", textwrap.dedent(source))
    until(Path("pid").exists)
    family = psutil.Process(program.pid).children(recursive=True)
    os.killpg(program.pid, signal.SIGINT)
    assert program.wait(60) == -signal.SIGINT
    until(lambda: not any(is_alive(member.pid) for member in family))
    assert program.output().count("Traceback") == 1


def test_executor_works_on_after_an_interrupt_at_any_moment(program):
    source = """
        import random, signal, workyard
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with workyard.Executor(local_cores=1) as yard:
            for turn in range(400):
                futures = [yard.submit(abs, -1)]
                try:
                    signal.setitimer(signal.ITIMER_REAL, 1e-5 + random.Random(turn).random() / 1000)
                    for _ in range(1000):
                        futures.append(yard.submit(abs, -1))
                        if turn % 2: futures[-1].result()
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    pass
                assert {future.result() for future in futures} == {1}
    """
    program(source)


def test_program_without_a_block_waits_for_its_tasks_and_a_forked_child_is_told_off(program):
    source = """
        import os, workyard
        yard = workyard.Executor(local_cores=1)
        slow = yard.command("until test -e go; do sleep 0.01; done")
        if not os.fork():
            for use in (lambda: yard.submit(abs, 1), slow.result):
                try: use()
                except workyard.WorkyardError as error: print(error)
            raise SystemExit
        os.wait()
        open("go", "w").close()
        yard.command("sleep 0.2; touch made")
    """
    assert program(source).stdout.count("forked child") == 2
    assert Path("made").exists()


def test_modules_in_the_working_directory_shadow_none_of_ours(tmp_path):
    for name in ("select", "msgspec", "workyard"):
        Path(f"{name}.py").write_text("raise SystemExit('shadowed')")
    with workyard.Executor(local_cores=1) as yard:
        assert yard.submit(abs, -1).result() == 1


def test_own_modules_travel_and_follow_a_reload(program):
    Path("library/pkg").mkdir(parents=True)
    Path("library/pkg/__init__.py").write_text("def f():\n    from . import inner\n    return inner.V\n")
    Path("library/pkg/inner.py").write_text("import other\nV = other.V")
    Path("library/other.py").write_text("V = 1")
    source = """
        import importlib, os, sys, workyard
        sys.path.insert(0, "library")
        import pkg
        def f(): return pkg.f()
        with workyard.Executor(local_cores=1) as yard:
            gate = yard.command("until test -e go; do sleep 0.01; done")
            futures = [yard.options(after=gate).submit(f) for _ in range(3)]
            os.rename("library", "elsewhere")
            open("go", "w").close()
            print([future.result() for future in futures])
            os.rename("elsewhere", "library")
            open("library/pkg/__init__.py", "w").write("def f(): return 22")
            importlib.reload(pkg)
            print(yard.submit(f).result())
    """
    assert program(source).stdout == "[1, 1, 1]\n22\n"


RESUMED = """
    import dataclasses, pathlib, workyard

    @dataclasses.dataclass
    class Job:
        words: set
        path: pathlib.Path = pathlib.Path("nothing")

    def work(name, job=None):
        with open("ran", "a") as file: file.write(f"{name} ")
        return Job({name})

    with workyard.Executor("again", resume=True, local_cores=1) as yard:
        print(sorted(each.args[0] for each in yard.results() if each.key))
        first = yard.options(key="k").submit(work, "first")
        futures = [first, yard.submit(work, "child", first), *(yard.submit(work, "twin") for _ in "ab")]
        futures.append(yard.submit(work, "reader", Job({"a", "b", "c"}, pathlib.Path("data"))))
        assert all(type(future.result()) is Job for future in futures)
"""


def test_resume_reruns_only_what_changed(program):
    def run():
        Path("ran").write_text("")
        return program(RESUMED).stdout, sorted(Path("ran").read_text().split())

    Path("data").write_text("old")
    assert run() == ("[]\n", ["child", "first", "reader", "twin", "twin"])
    assert run() == ("['first']\n", [])
    Path("data").write_text("newer")
    assert run()[1] == ["reader"]


def test_category_policy_reaches_the_scheduler():
    with workyard.Executor(local_cores=2) as yard:
        yard.configure("mkdir", max_running=1)
        futures = [yard.command("mkdir lock && sleep 0.05 && rmdir lock") for _ in range(4)]
        assert [future.result().exit_code for future in futures] == [0] * 4
        with pytest.raises(workyard.BadInput, match="sizing must be one of"):
            yard.configure(abs, sizing="big")


def test_draining_the_only_worker_fails_only_what_had_not_started():
    with workyard.Executor(local_cores=1) as yard:
        running = yard.command("touch began; until [ -e go ]; do sleep 0.01; done")
        until(Path("began").exists)
        assert yard._table.session.ask(Drain(socket.gethostname()), int) == 1
        waiting = yard.command("true")
        Path("go").touch()
        assert "the local worker was drained" in str(waiting.exception(60))
        assert running.result().exit_code == 0
