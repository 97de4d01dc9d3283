"""What goes wrong with a worker's directory or fork server is never blamed on a task."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

import workyard
from tests.faults.cluster import NAME, lines, wait_for_workers
from tests.harness import WORKYARD, need, until

HERE = "$ORIGIN"
WAIT = f"echo >> {HERE}/began; until [ -e {HERE}/go ]; do sleep 0.02; done"
NUMBERS = "".join(f"{number}\n" for number in range(1, 100_001))


def waiting(yard, script, **options):
    """A command that has reached the WAIT in its script."""
    before = len(lines("began"))
    job = yard.options(**options).command(script.replace(HERE, os.getcwd()))
    until(lambda: len(lines("began")) > before)
    return job


def delete_all(workdir):
    shutil.rmtree(workdir)


def delete_empty_directories(workdir):
    subprocess.run(["find", workdir, "-mindepth", "2", "-type", "d", "-empty", "-delete"], check=True)


def delete_files(workdir):
    subprocess.run(["find", workdir, "-type", "f", "-delete"], check=True)


def test_a_worker_mends_a_directory_that_was_deleted_or_swept(cluster):
    yard = cluster.executor()
    worker = cluster.worker(cores=4)
    large = os.urandom(300_000)
    Path("input").write_bytes(large)
    reading = yard.options(inputs=["input"], outputs=[])
    for harm in (delete_empty_directories, delete_files, delete_all):
        Path("go").unlink(missing_ok=True)
        bystander = waiting(yard, f"{WAIT}; echo >> bystander")
        printing = waiting(yard, f"seq 50000; {WAIT}; seq 50001 100000")
        writing = waiting(yard, f"{WAIT}; echo made > made", outputs=["made"])
        until(lambda: any(path.stat().st_size for path in cluster.workdir.glob("*/slot-*/stdout")))
        harm(cluster.workdir)
        assert reading.command("wc -c < input").result(60).stdout.strip() == "300000"
        assert yard.submit(bytes, large).result(60) == large
        Path("go").touch()
        assert printing.result(60).stdout == NUMBERS
        writing.result(60), bystander.result(60)
        assert lines("made") == ["made"]
        Path("made").unlink()
    assert len(lines("bystander")) == 3
    assert (
        yard.status().pool.lost == 0 and "mending" in worker.output() and "Traceback" not in worker.output()
    )
    with pytest.raises(workyard.TaskFailed, match="exit code 3"):
        yard.command("echo >> own; exit 3").result(60)
    assert len(lines("own")) == 1


def test_a_result_that_is_deleted_before_it_is_fetched_is_made_again(cluster):
    yard, link = cluster.executor(), cluster.link()
    cluster.worker(through=link)
    job = waiting(yard, f"{WAIT}; seq 100000")
    link.stall_after = 0
    yard.submit(int)
    link.stalled.wait(60)
    Path("go").touch()
    until(lambda: list(cluster.workdir.glob("*/cache/*")))
    delete_files(cluster.workdir)
    link.resume()
    assert job.result(60).stdout == NUMBERS and len(lines("began")) == 2


def test_a_task_that_deletes_its_workers_directory_fails_in_the_end():
    with workyard.Executor(local_cores=1) as yard:
        with pytest.raises(workyard.TaskFailed, match="worker's directory"):
            yard.command('rm -r "${WORKYARD_WORKSPACE:?}/cache"; exit 1').result(60)
        assert yard.command("seq 100000").result(60).stdout == NUMBERS


def test_a_local_worker_whose_keeper_is_killed_is_replaced():
    with workyard.Executor(local_cores=1) as yard:
        job = waiting(yard, f"echo $PPID > slot; {WAIT}; echo whole")
        psutil.Process(int(Path("slot").read_text())).parent().kill()
        until(lambda: len(lines("began")) == 2)
        Path("go").touch()
        assert job.result(60).stdout == "whole\n"


@pytest.mark.parametrize(
    ("harm", "cause"),
    [("cat /dev/zero > $0/filler", "No space left"), ("mount --bind -o ro $0 $0", "Read-only")],
)
def test_a_worker_leaves_a_disk_that_is_full_or_read_only(cluster, harm, cause):
    alone = ["unshare", "--map-root-user", "--mount"]
    need(subprocess.run([*alone, "true"]).returncode == 0, "user namespaces")
    yard, disk = cluster.executor(), Path("disk").absolute()
    disk.mkdir()
    script = f"""mount -t tmpfs -o size=32m none $0
        (until [ -e harm ]; do sleep 0.02; done; {harm}; touch harmed) & exec "$@" """
    worker = cluster.processes.start(
        *alone, "sh", "-c", script, disk, *WORKYARD, "worker", NAME, "--workdir", disk
    )
    wait_for_workers(yard, 1)
    with pytest.raises(workyard.TaskFailed, match=r"disk|No space"):
        yard.options(outputs=[]).command("cat /dev/zero > its-own-doing").result(60)
    job = waiting(yard, f"{WAIT}; seq 100000")
    Path("harm").touch()
    until(Path("harmed").exists)
    Path("go").touch()
    assert worker.wait(60) == 2 and cause in worker.output() and "Traceback" not in worker.output()
    cluster.worker()
    assert job.result(60).stdout == NUMBERS
