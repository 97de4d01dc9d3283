import os

import pytest

from workyard.worker import grant
from workyard.worker.options import Options


@pytest.fixture
def detect(tmp_path, monkeypatch):
    """Detection on a pretend node of 64 cores, whose files the test gives."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))

    def detect(env=None, files=None, **flags):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return grant.detect(Options(**flags), bytes(tmp_path), env or {}, tmp_path)

    return detect


@pytest.mark.parametrize(
    ("env", "files", "cores", "memory_mb"),
    [
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "1000"}, {}, 8, 900),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_CPU": "250"}, {}, 4, 900),
        ({"_CONDOR_MACHINE_AD": "ad"}, {"ad": "TotalCpus = 64.0\r\nCpus = 2\r\nMemory = 1000\r\n"}, 2, 900),
        ({"PBS_JOBID": "1.x", "NCPUS": "6", "SLURM_MEM_PER_NODE": "500"}, {}, 6, 450),
        (
            {},
            {
                "proc/self/cgroup": "0::/job/step\n",
                "sys/fs/cgroup/job/step/memory.max": "max\n",
                "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
                "sys/fs/cgroup/job/memory.max": f"{1000 << 20}\n",
                "sys/fs/cgroup/job/cpu.max": "350000 100000\n",
            },
            3,
            900,
        ),
        (
            {},
            {
                "proc/self/cgroup": "4:memory:/job\n1:cpu,cpuacct:/job\n",
                "sys/fs/cgroup/memory/job/memory.limit_in_bytes": f"{1000 << 20}\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
                "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "500000\n",
                "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
            },
            5,
            900,
        ),
    ],
)
def test_the_offer_is_the_least_that_was_granted(detect, env, files, cores, memory_mb):
    offered = detect(env, files).resources
    assert (offered.cores, offered.memory_mb) == (cores, memory_mb)


@pytest.mark.parametrize(
    ("env", "variable", "ids"),
    [
        ({}, "CUDA_VISIBLE_DEVICES", ("0", "1")),
        ({"SLURM_JOB_ID": "1"}, "CUDA_VISIBLE_DEVICES", ()),
        ({"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES", ()),
        ({"CUDA_VISIBLE_DEVICES": "3,GPU-1f,-1,2"}, "CUDA_VISIBLE_DEVICES", ("3", "GPU-1f")),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"}, "ROCR_VISIBLE_DEVICES", ("2", "3")),
    ],
)
def test_inherited_gpus_are_never_renumbered(detect, env, variable, ids):
    assert detect(env, {"dev/nvidia4": "", "dev/nvidia6": "", "dev/nvidiactl": ""}).gpus == (variable, ids)


def test_flags_override_the_grant_with_a_warning(detect):
    found = detect({"SLURM_CPUS_ON_NODE": "2", "CUDA_VISIBLE_DEVICES": "5"}, cores=4, gpus=2)
    assert (found.resources.cores, found.gpus.ids) == (4, ("5", "5"))
    assert found.warnings[0] == "offering 4 cores as asked, though this job has only 2"
    assert detect(cores=4).warnings == []


@pytest.mark.parametrize(
    ("printed", "seconds"), [("5:03", 303), ("1-02:00:00", 93600), ("UNLIMITED", float("inf"))]
)
def test_an_older_slurm_is_asked_for_the_time_left(tmp_path, monkeypatch, printed, seconds):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho {printed}\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert grant.time_left_s(Options(), {"SLURM_JOB_ID": "7"}) == seconds


def test_a_directory_in_memory_offers_no_more_disk_than_the_job_can_hold(detect, tmp_path):
    device = tmp_path.stat().st_dev
    mounts = f"30 1 {os.major(device)}:{os.minor(device)} / /tmp rw shared:2 - tmpfs tmpfs rw\n"
    assert detect({"SLURM_MEM_PER_NODE": "100"}).resources.disk_mb > 100
    assert detect({"SLURM_MEM_PER_NODE": "100"}, {"proc/self/mountinfo": mounts}).resources.disk_mb == 50
