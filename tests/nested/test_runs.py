"""Trees in named runs: lost workers, resumes, tickets and relays, and what status says of them."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import workyard
from tests.faults.cluster import NAME, lines
from tests.harness import WORKYARD, until
from tests.harness import workyard as command
from workyard.catalog import registry


def draw(name):
    while name == "slow" and os.environ["WORKER"] == "0":
        open("slow began", "w").close()
        time.sleep(0.05)
    with open("drawn", "a") as file:
        print(name, file=file)
    return name


def test_a_lost_parent_runs_again_and_reuses_what_finished_at_every_depth(cluster):
    def middle():
        return list(workyard.current_executor().map(draw, ["inner", "slow"]))

    def root():
        yard = workyard.current_executor()
        return yard.submit(draw, "outer").result(), yard.submit(middle).result()

    yard, first = cluster.executor(), cluster.worker()
    future = yard.submit(root)
    until(Path("slow began").exists)
    status, explained = command("status", NAME).stdout, command("explain", NAME, "c2").stdout

    first.kill()
    cluster.worker()

    assert future.result(100) == ("outer", ["inner", "slow"])
    assert lines("drawn") == ["outer", "inner", "slow"]
    assert "1 running, 2 waiting for children" in status
    assert "Child of   1\n" in explained and "waits for its children: c4" in explained


def test_a_child_keeps_its_checkpoint_when_its_parent_runs_again(cluster):
    def train():
        task = workyard.current_task()
        if (state := task.checkpoint_dir / "state").exists():
            return state.read_text()
        try:
            Path("training").touch()
            time.sleep(600)
        finally:
            time.sleep(0.2)
            state.write_text("saved within its grace")

    def parent():
        child = workyard.current_executor().options(checkpoint=True, grace=1).submit(train)
        while workyard.current_task().attempt == 1 and not child.done():
            assert not Path("training").exists()
            time.sleep(0.01)
        return child.result()

    future = cluster.executor(local_cores=1).options(retries=1).submit(parent)

    assert future.result(100) == "saved within its grace"


def test_a_resume_reuses_children_unless_a_file_that_they_read_has_changed():
    Path("program.py").write_text(
        textwrap.dedent("""
            import os, workyard

            def read(name):
                os.system(f"echo {name} >> ran")
                return open(name + ".txt").read()

            def root():
                return "".join(workyard.current_executor().map(read, "ab"))

            with workyard.Executor("tree", local_cores=1, resume=True) as yard:
                future = yard.submit(root)
                print(type(future.exception()).__name__ if future.exception() else future.result())
                assert all(earlier.category == "root" for earlier in yard.results())
        """)
    )

    def run(**files):
        for name, text in files.items():
            Path(f"{name}.txt").write_text(text)
        ended = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, timeout=100)
        assert not ended.returncode, ended.stderr
        return ended.stdout.strip(), "".join(lines("ran"))

    assert run(a="1") == ("FileNotFoundError", "ab")
    assert run(b="2") == ("12", "abb")
    assert run() == ("12", "abb")
    assert run(b="33") == ("133", "abbb")


def test_values_and_files_travel_for_a_tickets_worker_behind_a_relay_with_no_shared_disk(
    cluster, processes, hidden, tmp_path
):
    def parent(size):
        assert not os.listdir(project)
        yard, data = workyard.current_executor(), os.urandom(size)
        doubled = yard.submit(lambda given: given * 2, data)
        assert yard.submit(len, doubled).result() == 2 * size and doubled.result() == data * 2
        Path("given").write_bytes(data)
        yard.command("mkdir d; cp given d/copy", inputs=["given"], outputs={"d": "made"}).result()
        assert Path("made/copy").read_bytes() == data

    project, yard = os.getcwd(), cluster.executor()
    ticket, keyless = tmp_path / "ticket", os.environ | {"WORKYARD_HOME": str(tmp_path / "empty")}
    processes.start(*hidden, *WORKYARD, "worker", NAME, "--relay")
    until(lambda: any(run.name == f"{NAME}-relay" for run in registry.managers()))
    command("ticket", f"{NAME}-relay", "-o", ticket)
    processes.start(*hidden, *WORKYARD, "worker", "--ticket", ticket, "--cores", 1, env=keyless)

    yard.options(outputs=["made", "given"]).submit(parent, 5_000_000).result(100)

    assert Path("made/copy").stat().st_size == 5_000_000
    until(lambda: not list(Path(".workyard", NAME, "spool/0").glob("*s-[0-9]*")))


def test_a_child_does_not_wait_for_the_room_that_its_parents_arguments_take_in_the_cache(
    cluster, processes, hidden
):
    def parent(data):
        return workyard.current_executor().submit(len, data[1:]).result()

    yard = cluster.executor()
    processes.start(*hidden, *WORKYARD, "worker", NAME, "--cores", 1, "--disk", "10MB")

    assert yard.submit(parent, bytes(3_000_000)).result(60) == 2_999_999


def test_the_doctor_names_a_child_that_fits_nowhere_and_a_task_that_waits_as_a_client(cluster):
    def as_parent():
        workyard.current_executor().options(features=["rare"]).submit(int).result()

    def as_client():
        workyard.Executor.connect(NAME).submit(int).result()

    yard = cluster.executor(local_cores=1)
    yard.submit(as_parent)
    until(lambda: yard.status().tasks.with_children)
    found = command("doctor", NAME).stdout
    assert "1 task cannot go on until a child starts" in found and "needs the feature rare" in found

    yard.submit(as_client)
    until(lambda: yard.status().tasks.waiting == 2 and yard.status().tasks_as_clients)
    found = command("doctor", NAME).stdout
    assert "may be deadlocked" in found and "current_executor()" in found


def test_an_initializer_cannot_submit():
    with workyard.Executor(local_cores=1, initializer=workyard.current_executor) as yard:
        assert "an initializer cannot submit" in str(yard.submit(abs, -1).exception(60))
