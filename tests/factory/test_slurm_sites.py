"""Slurm as sites set it up, and the directives that they ask their users for."""

import contextlib
import re
import shlex
import sys
from pathlib import Path

import pytest

import workyard
from tests import harness
from tests.factory.clusters import output, start_slurm
from tests.harness import until
from workyard.factory.backends.base import Status
from workyard.factory.planner import Planner, Workload
from workyard.factory.script import Launch
from workyard.factory.sizes import JobShape
from workyard.model.errors import BadInput
from workyard.model.resources import Resources

LAUNCH = Launch.by_ticket("scan", "ticket")
SHOW = ["sh", "-c", 'case "$*" in *--job=*) echo "$* $SLURM_CPUS_ON_NODE." ;; esac', "sh"]


def told(system, task):
    """What the worker of a job that was planned for one such task is told, and then the job's cores."""
    shape = Planner(system.settings, system.site()).request_for(Workload(task, 1), 1)
    [job] = system.submit(shape, 1, LAUNCH)
    return until(lambda: re.search(r".*\d\.$", system.log(job)))[0]


@pytest.mark.parametrize(
    ("settings", "cores"),
    [
        ({"partition": "whole"}, 8),
        ({"directives": "-p whole"}, 8),
        ({"directives": "--exclusive"}, 8),
        ({"directives": "--ntasks=4"}, 4),
        ({"directives": "--cpus-per-gpu=2"}, 1),
    ],
)
def test_a_worker_gets_all_the_cores_that_its_job_is_charged_for(slurm, backend, settings, cores):
    words = told(backend("slurm", wrapper=SHOW, **settings), Resources(1, 100))
    assert words.endswith(f" {cores}.") and set(re.findall(r"--cores=(\d+)", words)) <= {str(cores)}


def test_whole_nodes_are_filled_before_more_are_asked_for(slurm, backend):
    system = backend("slurm", partition="whole")
    [(shape, number)] = (
        Planner(system.settings, system.site()).plan([Workload(Resources(1, 100), 9)], []).submit.items()
    )
    assert (shape.size.cores, shape.size.memory_mb, number) == (8, 16000, 2)
    assert "#SBATCH --mem=0" in system.describe(shape, 1, LAUNCH)


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"partition": "whole", "cores": 2}, "whole node of 8 cores"),
        ({"directives": "-N2"}, "only the first"),
    ],
)
def test_paying_for_more_than_is_used_draws_a_warning(slurm, backend, settings, warning):
    [said] = backend("slurm", **settings).site().warnings
    assert warning in said and not backend("slurm", cores=2, directives="-N1").site().warnings


def test_a_gpu_job_can_be_sized_by_its_gpus(slurm, backend):
    assert told(backend("slurm", wrapper=SHOW, directives="--cpus-per-gpu=3"), Resources(1, gpus=2)).endswith(
        " 6."
    )


def test_a_reason_about_one_of_several_partitions_is_no_verdict(slurm, backend):
    system = backend("slurm", partition="short,standard")
    [job] = system.submit(JobShape(Resources(1), 9000), 1, LAUNCH)
    until(lambda: system.query()[job].reason)
    assert system.query() == {job: Status("queued", "PartitionTimeLimit")}
    backend("slurm", time="5h", directives="--qos=long").check()
    backend("slurm", partition="short,standard", time="1h").check()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"time": "5:00:00"}, "standard allows 2 h at most, not 5 h"),
        ({"time": "1-12", "partition": "short,standard"}, "2 h at most, not 36 h"),
        ({"directives": "-t 300"}, "2 h at most, not 5 h"),
        ({"cores": 9}, "no node with 9 cores; its largest has 8 cores"),
        ({"memory": "1TB"}, "no node with 1 core, 1 TB"),
        ({"gpus": 3}, "3 GPUs"),
    ],
)
def test_what_no_node_can_give_is_refused_before_any_job(slurm, settings, words):
    with pytest.raises(BadInput, match=words):
        workyard.Factory("slurm", **settings).check()
    assert not slurm.jobs()


def test_among_several_clusters_a_job_is_cancelled_only_on_its_own(backend, monkeypatch):
    """A real list of clusters needs an accounting server."""
    answers, commands = iter(["7;b", "8;a"]), []
    system = backend("slurm", directives="-M a,b")
    monkeypatch.setattr(
        system, "call", lambda argv, *_: next(answers) if argv[0] == "sbatch" else commands.append(argv) or ""
    )
    jobs = [job for _ in range(2) for job in system.submit(JobShape(Resources(1), 60), 2, LAUNCH)]
    system.cancel([*jobs[1:], "9_0"])
    assert sorted(" ".join(argv[2:]) for argv in commands[1:]) == ["--clusters=a 8_0 8_1", "--clusters=b 7_1"]


def test_a_site_with_no_arrays_that_does_not_schedule_memory(monkeypatch):
    def amend(text):
        return re.sub(r" RealMemory=\d+|DefMemPerCPU.*|_Memory", "", text) + "MaxArraySize=0\n"

    with contextlib.ExitStack() as stack:
        monkeypatch.setenv("SLURM_CONF", str((cluster := start_slurm(stack, amend=amend)).conf))
        with workyard.Executor(factory=workyard.Factory("slurm", min_workers=2, max_workers=2)) as yard:
            assert yard.command("echo works", memory="200MB").result().stdout == "works\n"
            until(lambda: [each.running for each in yard.status().factories] == [2])
        until(lambda: not cluster.jobs())


def test_workers_that_share_a_node_s_job_share_its_memory_and_gpus(slurm):
    worker = shlex.join(["srun", sys.executable, "-m", "workyard", "worker", "shared"])
    with workyard.Executor(name="shared", bind="127.0.0.1") as yard:
        assert output("sbatch", "-n2", "--mem=2000", "--gres=gpu:2", f"--wrap={worker}")
        total = until(lambda: (pool := yard.status().pool).connected == 2 and pool.total)
        assert (total.cores, total.memory_mb, total.gpus) == (2, 1800, 2)


@pytest.mark.parametrize(
    ("time", "said"), [("240", "seconds, so a job lasts 4 min"), ("4:30", "minutes:"), ("4h", "")]
)
def test_a_time_that_could_mean_two_things_is_explained_once(time, said):
    done = harness.workyard("factory", "scan", "--on=pbs", f"--time={time}", "--dry-run")
    assert said in done.stderr and len(done.stderr.splitlines()) == bool(said)


def test_a_task_that_outgrows_its_job_gets_a_larger_one(slurm):
    Path("big.py").write_text("import time; data = b'x' * 150_000_000; time.sleep(1.5); print('done')")
    factory = workyard.Factory("slurm", partition="lean", max_workers=1)
    slurm.run("scontrol", "create", "PartitionName=lean", "Nodes=ALL", "DefMemPerCPU=100")
    with workyard.Executor(factory=factory) as yard:
        assert yard.command(f"{sys.executable} big.py").result().stdout == "done\n"


def test_a_run_of_two_tasks_at_once_asks_for_two_cores(slurm, processes):
    processes.workyard("run", "-j2", "--on=slurm", "--partition=closed", "true", ":::", *range(40))
    assert until(lambda: slurm.jobs("%C")) == ["2"]
