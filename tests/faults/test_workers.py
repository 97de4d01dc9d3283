"""Real workers that freeze, are killed, or run out of wall time."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.faults.cluster import lines, wait_for_workers
from tests.harness import is_alive, until

FULL_SIZE = bool(os.environ.get("WORKYARD_TEST_FULL_SIZE"))


def test_a_worker_frozen_while_receiving_stalls_nobody(cluster, monkeypatch):
    monkeypatch.setenv("WORKYARD_SILENCE", "1h")
    yard, link = cluster.executor(), cluster.link()
    link.stall_after = 5 << 20
    frozen = cluster.worker(through=link)
    with open("large", "wb") as large:
        large.truncate(200 << 20)
    stuck = yard.command("wc -c < in", inputs={"in": "large"})
    assert link.stalled.wait(60)
    thaw = cluster.freeze(frozen)
    link.resume()

    cluster.worker()
    Path("small").write_bytes(os.urandom(1 << 20))
    others = [yard.command("wc -c < in", inputs={"in": "small"}) for _ in range(50)]
    assert {int(future.result(60).stdout) for future in others} == {1 << 20}
    assert not stuck.done()
    thaw()
    assert int(stuck.result(60).stdout) == 200 << 20


def test_a_frozen_workers_task_runs_elsewhere_and_has_one_result_after_the_thaw(cluster, monkeypatch):
    if not FULL_SIZE:
        monkeypatch.setenv("WORKYARD_SILENCE", "4")
    yard, frozen = cluster.executor(), cluster.worker()
    here = Path.cwd()
    script = f"echo $$ >> {here}/ran; until [ -e {here}/go$WORKER ]; do sleep 0.02; done; echo $WORKER > out"
    task = yard.command(script, outputs={"out": "out"})
    (superseded,) = until(lambda: lines("ran"))
    cluster.worker()
    wait_for_workers(yard, 2)
    thaw = cluster.freeze(frozen)

    until(lambda: len(lines("ran")) == 2)
    Path("go0").touch()
    thaw()
    wait_for_workers(yard, 2)
    until(lambda: not is_alive(int(superseded)))
    assert not task.done() and not Path("out").exists()

    Path("go1").touch()
    task.result(60)
    assert (lines("out"), yard.status().tasks.succeeded) == (["1"], 1)


def test_a_killed_workers_task_runs_again_at_once_and_leaves_nothing_behind(cluster, monkeypatch):
    monkeypatch.setenv("WORKYARD_SILENCE", "1h")
    yard, killed = cluster.executor(), cluster.worker()
    detach = f"(env -i setsid sh -c 'echo $$ > {Path.cwd()}/detached; exec sleep 600' &)"
    task = yard.command(f"[ $WORKER = 1 ] || {{ touch scratch; {detach}; sleep 600; }}", outputs={})
    (detached,) = until(lambda: lines("detached"))
    assert list(cluster.workdir.rglob("scratch"))

    killed.kill()
    cluster.worker()
    assert task.result(60).exit_code == 0
    until(lambda: not is_alive(int(detached)) and not list(cluster.workdir.rglob("scratch")))


def test_a_task_that_kills_its_workers_fails_alone(cluster):
    def work(poison):
        if poison:
            os.kill(int(Path("pid").read_text()), signal.SIGKILL)
            signal.pause()

    def keep_one_worker():
        if not cluster.workers or cluster.workers[-1].poll() is not None:
            Path("pid").write_text(str(cluster.worker().pid))
        return all(future.done() for future in futures)

    yard = cluster.executor()
    futures = [yard.submit(work, number == 300) for number in range(600)]
    until(keep_one_worker, 150)

    assert [number for number, future in enumerate(futures) if future.exception()] == [300]
    assert futures[300].exception().cause == "lost"


@pytest.mark.timeout(900)
def test_work_that_outlasts_its_workers_finishes_with_no_retry_spent(cluster):
    """At full size, ten minutes of work on workers that each live one minute."""
    life_s, task_s, tasks = (60, 10, 60) if FULL_SIZE else (4, 1.1, 12)

    def keep_two_workers():
        while sum(worker.poll() is None for worker in cluster.workers) < 2:
            cluster.worker("--wall-time", life_s)
        return all(future.done() for future in futures)

    yard = cluster.executor()
    futures = [yard.command(f"sleep {task_s}") for _ in range(tasks)]
    until(keep_two_workers, 800)

    status = yard.status()
    print(status.tasks, status.pool)
    assert [future.result().exit_code for future in futures] == [0] * tasks
    assert status.pool.lost == 0 and status.pool.evicted >= 2


def test_tasks_that_state_no_memory_learn_to_share_a_small_worker(cluster):
    def fill(megabytes):
        block = b"x" * (megabytes << 20)
        time.sleep(0.6)
        return len(block) >> 20

    yard = cluster.executor()
    cluster.worker("--memory", "500MB", cores=4)
    futures = [yard.submit(fill, 170) for _ in range(6)]
    greedy = yard.options(category="greedy").submit(fill, 700)

    assert [future.result(90) for future in futures] == [170] * 6
    assert greedy.exception(90).cause == "memory"
    status = yard.status()
    assert status.pool.lost == 0 and 170 < status.categories[0].first_allocation.memory_mb <= 250
