import os
import re

import pytest

from workyard.model.errors import BadInput
from workyard.model.resources import Request
from workyard.worker.machine import cgroups, gpus
from workyard.worker.machine import detect as grant
from workyard.worker.options import WorkerOptions

HOST = os.uname().nodename.partition(".")[0]
VERSION_2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
VERSION_1 = (
    "31 1 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    "32 1 0:28 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "33 1 0:29 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpuacct,cpu\n"
)
NVIDIA = {"dev/nvidia4": "", "dev/nvidia6": "", "dev/nvidiactl": ""}
SMALL = {"SLURM_MEM_PER_NODE": "500"}
STEP = {"SLURM_CPUS_ON_NODE": "8", "SLURM_STEP_TASKS_PER_NODE": "2(x2),4", "SLURM_LOCALID": "1"}
ALL_MAKERS = dict.fromkeys(["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"], "0,1")


@pytest.fixture
def detect(tmp_path, monkeypatch):
    """Detection on a pretend node of 64 cores, whose files the test gives."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))

    def detect(env=None, files=None, **flags):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return grant.detect(WorkerOptions(resources=Request(**flags)), bytes(tmp_path), env or {}, tmp_path)

    return detect


@pytest.mark.parametrize(
    ("env", "files", "cores", "memory_mb"),
    [
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "1000"}, {}, 8, 900),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_CPU": "125"}, {}, 8, 900),
        ({**STEP, "SLURM_NODEID": "1", "SLURM_MEM_PER_NODE": "2000"}, {}, 4, 900),
        ({**STEP, "SLURM_NODEID": "2", "SLURM_MEM_PER_CPU": "500"}, {}, 2, 900),
        ({**STEP, "SLURM_NODEID": "0", "SLURM_PTY_PORT": "1", **SMALL}, {}, 8, 450),
        ({"OMPI_COMM_WORLD_LOCAL_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": "5", **SMALL}, {}, 64, 90),
        ({"PBS_JOBID": "2.x", "NCPUS": "1", "PBS_NODEFILE": "n", **SMALL}, {"n": f"{HOST}\nx\n" * 3}, 3, 450),
        ({"_CONDOR_MACHINE_AD": "ad"}, {"ad": "TotalCpus = 64.0\r\nCpus = 2\r\nMemory = 1000\r\n"}, 2, 900),
        ({"PBS_JOBID": "1.x", "NCPUS": "6", "SLURM_MEM_PER_NODE": "500"}, {}, 6, 450),
        (
            {},
            {
                "proc/self/cgroup": "0::/job/step\n",
                "proc/self/mountinfo": VERSION_2,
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
                "proc/self/cgroup": "4:memory:/job\n1:cpuacct,cpu:/job\n0::/\n",
                "proc/self/mountinfo": VERSION_1.format("/"),
                "sys/fs/cgroup/memory/job/memory.limit_in_bytes": f"{1000 << 20}\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
                "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "500000\n",
                "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
            },
            5,
            900,
        ),
        (  # A container that is shown only its own part of the tree.
            {},
            {
                "proc/self/cgroup": "4:memory:/pod/box/job\n1:cpu,cpuacct:/pod/box/job\n",
                "proc/self/mountinfo": VERSION_1.format("/pod/box"),
                "sys/fs/cgroup/memory/memory.stat": f"rss 5\nhierarchical_memory_limit {1000 << 20}\n",
                "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "50000\n",
                "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
            },
            1,
            900,
        ),
        (
            SMALL,
            {
                "proc/self/cgroup": "0::/job\n",
                "proc/self/mountinfo": VERSION_2.replace("/sys/fs/cgroup", r"/my\040groups"),
                "my groups/job/cpu.max": "200000 100000\n",
            },
            2,
            450,
        ),
        (  # The cgroup that is mounted is not one of ours.
            SMALL,
            {
                "proc/self/cgroup": "0::/../other\n",
                "proc/self/mountinfo": VERSION_2,
                "sys/fs/cgroup/cpu.max": "200000 100000\n",
            },
            64,
            450,
        ),
        ({"SLURM_GPUS_ON_NODE": "2", "SLURM_MEM_PER_GPU": "500"}, {}, 64, 900),
        (
            {"LSB_JOBID": "1", "LSB_DJOB_NUMPROC": "9", "LSB_MCPU_HOSTS": f"x{HOST} 6 {HOST} 3", **SMALL},
            {},
            3,
            450,
        ),
        (
            {"SGE_ROOT": "/", "NSLOTS": "9", "PE_HOSTFILE": "hosts", **SMALL},
            {"hosts": f"{HOST}.lab.test 3 all.q@{HOST} UNDEFINED\n{HOST}0 6 all.q@x UNDEFINED\n"},
            3,
            450,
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
        (
            {"CUDA_VISIBLE_DEVICES": "MIG-d9a4,MIG-GPU-e8/1/0"},
            "CUDA_VISIBLE_DEVICES",
            ("MIG-d9a4", "MIG-GPU-e8/1/0"),
        ),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, "CUDA_VISIBLE_DEVICES", ()),
        ({"PBS_JOBID": "1.x"}, "CUDA_VISIBLE_DEVICES", ()),
        ({"LSB_JOBID": "1"}, "CUDA_VISIBLE_DEVICES", ()),
        ({"SGE_ROOT": "/", "JOB_ID": "1"}, "CUDA_VISIBLE_DEVICES", ()),
        ({"CUDA_VISIBLE_DEVICES": "10000"}, "CUDA_VISIBLE_DEVICES", ()),
        ({"SGE_ROOT": "/", "JOB_ID": "1", "SGE_HGR_gpu": "gpu2 gpu5"}, "CUDA_VISIBLE_DEVICES", ("2", "5")),
        ({"SGE_ROOT": "/", "JOB_ID": "1", "SGE_HGR_gpu_card": "3"}, "CUDA_VISIBLE_DEVICES", ("3",)),
        ({"KUBERNETES_SERVICE_HOST": "x", "NVIDIA_VISIBLE_DEVICES": "all"}, "CUDA_VISIBLE_DEVICES", ()),
        ({**STEP, "SLURM_NODEID": "0", "CUDA_VISIBLE_DEVICES": "4,5,6"}, "CUDA_VISIBLE_DEVICES", ("5",)),
        ({"ROCR_VISIBLE_DEVICES": "2,3"}, "ROCR_VISIBLE_DEVICES", ("2", "3")),
    ],
)
def test_inherited_gpus_are_never_renumbered(detect, env, variable, ids):
    assert detect(env, NVIDIA).gpus[:2] == (variable, ids)


@pytest.mark.parametrize(
    ("driver", "variable"),
    [
        ("dev/nvidiactl", "CUDA_VISIBLE_DEVICES"),
        ("dev/kfd", "ROCR_VISIBLE_DEVICES"),
        ("sys/module/i915", "ZE_AFFINITY_MASK"),
        ("sys/module/xe", "ZE_AFFINITY_MASK"),
    ],
)
def test_tasks_are_kept_apart_by_the_variable_that_the_driver_reads(detect, driver, variable):
    assert detect(ALL_MAKERS, {driver: ""}).gpus[:2] == (variable, ("0", "1"))
    assert detect({}, gpus=2).gpus[:2] == (variable, ("0", "1"))


@pytest.mark.parametrize(
    ("driver", "given", "last", "none"),
    [
        ("dev/kfd", "ROCR=4,5 HIP=0,1", "ROCR=5 HIP=0 CUDA=0", "ROCR= HIP=-1 CUDA="),
        ("dev/kfd", "ROCR=4,5,6 HIP=2,0", "ROCR=4 HIP=0 CUDA=0", "ROCR= HIP=-1 CUDA="),
        ("dev/kfd", "ROCR=2,3 CUDA=2,3 GPU=2,3", "ROCR=3 CUDA=0 GPU=0", "ROCR= CUDA= GPU=-1"),
        ("dev/kfd", "HIP=2,3", "HIP=3 CUDA=3", "HIP=-1 CUDA="),
        ("dev/kfd", "CUDA=2,3", "CUDA=3 HIP=3", "CUDA= HIP=-1"),
        ("sys/module/xe", "ZE=0.0,0.1", "ZE=0.1 CUDA=0.1", "ZE=10000 CUDA="),
        ("dev/nvidiactl", "CUDA=2,3 ROCR=2,3 ZE=2,3", "CUDA=3", "CUDA="),
    ],
)
def test_every_variable_that_a_runtime_reads_agrees_on_a_task_s_gpus(detect, driver, given, last, none):
    names = {name.partition("_")[0]: name for name in gpus.VARIABLES.split("|")}
    found = detect({names[short]: ids for short, ids in re.findall(r"(\w+)=(\S+)", given)}, {driver: ""}).gpus
    for indices, expected in ([1], last), ([], none):
        variables = found.selection(indices).items()
        assert b" ".join(name.partition(b"_")[0] + b"=" + ids for name, ids in variables).decode() == expected


@pytest.mark.parametrize(
    "node",
    [
        NVIDIA,
        {"dev/kfd": "", "dev/dri/renderD1": "", "dev/dri/renderD2": ""}
        | {f"sys/class/drm/renderD{n}/device/vendor": "0x1002\n" for n in (1, 2)},
    ],
)
def test_a_job_that_is_not_told_its_gpus_does_not_guess_among_those_of_others(detect, node):
    job = {"LSB_JOBID": "1"}
    assert detect(job, node, gpus=2).gpus.ids == ("0", "1")
    assert detect(job, gpus=3).gpus.ids == ("0", "1", "0")
    with pytest.raises(BadInput, match="sees 2, and was not told which"):
        detect(job, gpus=1)


def test_pbs_is_asked_for_the_cores_memory_and_time_that_its_variables_leave_out(
    detect, tmp_path, monkeypatch
):
    answer = (
        "Job Id: 9.x\n    resources_used.walltime = 00:02:00\n"
        f"    exec_host = {HOST}/0*8+other/0*4+{HOST}/1*4\n"
        f"    exec_vnode = ({HOST}[0]:ncpus=6:mem=512000kb+{HOST}[1]:ncpus=2)+(other:nc\n\tpus=4:mem=9gb)+"
        f"({HOST}:ncp\n\tus=4:mem=500mb)\n    Resource_List.walltime = 48:00:00\n"
    )
    (tmp_path / "qstat").write_text(f"#!/bin/sh\necho '{answer}'\n")
    (tmp_path / "qstat").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    offered = detect(env := {"PBS_JOBID": "9.x", "NCPUS": "1"}).resources
    assert (offered.cores, offered.memory_mb, grant.time_left_s(WorkerOptions(), env)) == (
        12,
        900,
        48 * 3600 - 120,
    )


def test_an_htcondor_job_knows_its_id(tmp_path):
    (tmp_path / "ad").write_text("ClusterId = 81\nProcId = 0\n")
    assert grant.job_id({"_CONDOR_JOB_AD": "ad"}) == "81.0"


@pytest.mark.parametrize(
    ("ours", "mounts", "file"),
    [
        ("0::/job/task", VERSION_2, "job/memory.events"),
        ("4:memory:/", VERSION_1, "memory/memory.oom_control"),
    ],
)
def test_the_kernel_s_kills_are_counted_in_either_version(detect, tmp_path, ours, mounts, file):
    files = {"proc/self/cgroup": ours, "proc/self/mountinfo": mounts.format("/")}
    detect(files={**files, f"sys/fs/cgroup/{file}": "oom_kill_disable 0\noom 9\noom_kill 3\n"})
    assert cgroups.oom_kills(tmp_path) == 3


def test_a_job_that_the_kernel_would_kill_whole_is_known(detect):
    files = {"proc/self/cgroup": "0::/pod/box", "proc/self/mountinfo": VERSION_2}
    assert not detect(files={**files, "sys/fs/cgroup/pod/box/memory.oom.group": "0\n"}).dies_of_oom
    assert detect(files={"sys/fs/cgroup/pod/memory.oom.group": "1\n"}).dies_of_oom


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
    assert grant.time_left_s(WorkerOptions(), {"SLURM_JOB_ID": "7"}) == seconds


def test_a_directory_in_memory_offers_no_more_disk_than_the_job_can_hold(detect, tmp_path):
    device = tmp_path.stat().st_dev
    mounts = f"30 1 {os.major(device)}:{os.minor(device)} / /tmp rw shared:2 - tmpfs tmpfs rw\n"
    assert detect({"SLURM_MEM_PER_NODE": "100"}).resources.disk_mb > 100
    assert detect({"SLURM_MEM_PER_NODE": "100"}, {"proc/self/mountinfo": mounts}).resources.disk_mb == 50
