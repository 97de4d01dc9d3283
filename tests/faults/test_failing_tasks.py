"""Real workers that fail everything, and real tasks that do."""

import glob
import os
import time
from collections import Counter
from pathlib import Path

import pytest

import workyard
from tests.faults.cluster import lines, wait_for_workers
from tests.harness import until


def sound_task():
    """A closure travels whole, so workers need not import this file."""

    def load(number):
        if os.path.exists(os.environ.get("BROKEN_IF", "")):
            raise ImportError(f"libcuda.so.1: cannot open shared object file (task {number})")
        time.sleep(0.02)
        return number

    return load


@pytest.mark.parametrize("bad", [1, 3])
def test_bad_workers_fail_no_task_and_each_is_named_once(cluster, capfd, bad):
    yard = cluster.executor()
    workers = [cluster.worker(BROKEN_IF="/" if index < bad else "") for index in range(4)]
    wait_for_workers(yard, 4)

    assert list(yard.map(sound_task(), range(200))) == list(range(200))
    yard.shutdown()
    said = [line for line in capfd.readouterr().err.splitlines() if "is quarantined" in line]
    assert len(said) == bad and all("libcuda.so.1" in line for line in said)
    assert all(any(f"-{worker.pid}-" in line for line in said) for worker in workers[:bad])


def overtaken_task():
    """The worker breaks while one slot runs a later task than the other, which is the first to fail."""
    sound = sound_task()

    def load(number):
        if number >= 100 and (broken := os.environ.get("BROKEN_IF")) and not os.path.exists(broken):
            Path(f"{broken}-{number}").touch()
            while len(both := glob.glob(f"{broken}-*")) < 2:
                time.sleep(0.001)
            if max(both) == f"{broken}-{number}":
                time.sleep(0.06)
                return number
            Path(broken).touch()
        return sound(number)

    return load


@pytest.mark.parametrize("task", [sound_task, overtaken_task])
def test_a_worker_that_turns_bad_fails_at_most_five_and_its_slots(cluster, task):
    yard, load = cluster.executor(), task()
    cluster.worker(cores=2, BROKEN_IF=os.path.abspath("broken"))
    for _ in range(3):
        cluster.worker()
    wait_for_workers(yard, 4)
    list(yard.map(load, range(60)))

    futures = [yard.submit(load, number) for number in range(100, 400)]
    if task is sound_task:
        Path("broken").touch()
    assert sum(future.exception() is not None for future in futures) <= 5 + 2
    assert yard.status().pool.quarantined == 1


def test_doomed_tasks_are_diagnosed_and_halted_and_idle_workers_released(cluster, capfd):
    # A core-hour is soon wasted on workers that claim this many cores.
    yard = cluster.executor()
    workers = [cluster.worker(cores=9000) for _ in range(3)]
    wait_for_workers(yard, 3)
    doomed = "echo started >> {log}; sleep 0.1; touch model.tmp; echo no space for {n} >&2"
    futures = [
        yard.command(doomed.format(log=Path("ran").absolute(), n=n), cores=9000, outputs={"model": f"m{n}"})
        for n in range(100)
    ]

    halted = [future for future in futures if isinstance(future.exception(), workyard.CategoryHalted)]
    # Seventy must fail, and the probes run two at a time.
    assert len(lines("ran")) == 100 - len(halted) <= 71
    until(lambda: all(worker.poll() == 0 for worker in workers))
    yard.shutdown()
    said = capfd.readouterr().err
    assert said.count("3 attempts of") == said.count("It is halted") == 1
    assert all(evidence in said for evidence in ("model", "model.tmp", "no space for"))


def test_honest_failures_cause_no_halt_no_quarantine_and_no_second_run(cluster):
    def every_other(number):
        with open("ran", "a") as log:
            log.write(f"{number}\n")
        time.sleep(0.02)
        return 1 / (number % 2)

    yard = cluster.executor()
    for _ in range(4):
        cluster.worker(cores=2000)
    wait_for_workers(yard, 4)
    futures = [yard.options(cores=2000).submit(every_other, number) for number in range(300)]

    assert Counter(type(future.exception()) for future in futures) == {
        ZeroDivisionError: 150,
        type(None): 150,
    }
    assert sorted(map(int, lines("ran"))) == list(range(300))
    assert yard.status().pool.quarantined == 0
