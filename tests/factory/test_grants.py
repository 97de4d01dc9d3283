"""A worker offers what a real job, or a real affinity mask, gives it."""

import os
import shlex
import sys
from pathlib import Path

import workyard
from tests.factory.clusters import output, program
from tests.harness import until

WORKER = [sys.executable, "-m", "workyard", "worker", "grant"]


def offer_of(yard):
    yard.command("true").result(120)
    return yard.status().pool.total


def test_a_worker_in_a_slurm_job_offers_only_the_job(slurm):
    with workyard.Executor(name="grant", bind="127.0.0.1") as yard:
        size = ["--cpus-per-task=1", "--mem=700", "--gres=gpu:1", "--time=10"]
        assert output("sbatch", *size, f"--wrap=exec {shlex.join(WORKER)}")
        offer = offer_of(yard)
        assert (offer.cores, offer.memory_mb, offer.gpus) == (1, 630, 1)


def test_the_last_job_of_an_array_is_told_its_own_time(slurm):
    ask = "from workyard.worker.machine.detect import *; "
    ask += "print(time_left_s(WorkerOptions()), flush=True)"
    script = f"until [ -e go ]; do sleep 0.1; done; {shlex.join([sys.executable, '-c', ask])}; sleep 60"
    array = output("sbatch", "--parsable", "--array=0-1", "--time=60", "--output=%a", f"--wrap={script}")
    until(lambda: Path("0").exists() and Path("1").exists())
    slurm.run("scontrol", "update", f"jobid={array}_1", "TimeLimit=10")
    Path("go").touch()
    assert float(until(Path("1").read_text)) <= 600 < float(until(Path("0").read_text))


def test_a_worker_under_taskset_offers_only_its_cores(processes):
    with workyard.Executor(name="grant", bind="127.0.0.1") as yard:
        processes.start(program("taskset"), "-c", min(os.sched_getaffinity(0)), *WORKER)
        assert offer_of(yard).cores == 1


def test_an_unasked_worker_takes_four_cores_of_a_login_node(standin, monkeypatch, capfd):
    standin("pbs")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)))
    with workyard.Executor() as yard:
        assert offer_of(yard).cores == 4
    assert capfd.readouterr().err.count("looks like a login node") == 1
    monkeypatch.setenv("PBS_JOBID", "1")
    with workyard.Executor() as yard:
        offer_of(yard)
    assert "login node" not in capfd.readouterr().err
