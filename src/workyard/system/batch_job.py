"""The batch job that this process is in, as far as its environment says."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

Environment = Mapping[str, str]


def system_of(env: Environment = os.environ) -> str:
    """slurm, pbs, lsf or sge; empty outside their jobs."""
    marks = {
        "slurm": {"SLURM_JOB_ID"},
        "pbs": {"PBS_JOBID"},
        "lsf": {"LSB_JOBID"},
        "sge": {"SGE_ROOT", "JOB_ID"},
    }
    return next((system for system, names in marks.items() if all(name in env for name in names)), "")


def group_name(env: Environment = os.environ) -> str:
    """The same on each node of a job, and in no other job. Empty outside one."""
    names = {
        "slurm": ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID"),
        "pbs": ("PBS_JOBID",),
        "lsf": ("LSB_JOBID", "LSB_JOBINDEX"),
        "sge": ("JOB_ID", "SGE_TASK_ID"),
    }.get(system := system_of(env), ())
    return "-".join(filter(None, [system, *(env.get(name, "").removeprefix("undefined") for name in names)]))


def slot_hosts(env: Environment = os.environ) -> list[str]:
    """The host of each slot of a PBS, LSF or Grid Engine job, in the system's order."""
    if "PBS_JOBID" in env:
        return _read(env.get("PBS_NODEFILE")).split()
    listing = env.get("LSB_MCPU_HOSTS") or _read(env.get("PE_HOSTFILE"))
    # Grid Engine's lines go on with a queue and the processors.
    pairs = re.findall(r"(\S+) +(\d{1,5})(?: +\S+@.*|(?!\S))", listing)
    return [host for host, slots in pairs for _ in range(int(slots))]


def node_count(env: Environment = os.environ) -> int:
    """Zero outside a job."""
    if not (system := system_of(env)):
        return 0
    stated = env.get("SLURM_JOB_NUM_NODES", "") if system == "slurm" else ""
    return int(stated) if stated.isdecimal() else max(1, len(set(slot_hosts(env))))


def short_name(host: str) -> str:
    """A node may be known with its domain to the worker, and without it to the batch system."""
    return re.sub(r"\.[A-Za-z].*", "", host).lower()


def is_this_host(host: str) -> bool:
    return short_name(host) == short_name(os.uname().nodename)


def place_on_node(env: Environment = os.environ) -> tuple[int, int]:
    """Which of how many copies of this program `srun` or `mpirun` has started on this node."""
    # Under --pty the other copies have no terminal, and end at once.
    steps = "" if "SLURM_PTY_PORT" in env else env.get("SLURM_STEP_TASKS_PER_NODE", "")
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", steps)
    by_node = dict(enumerate(tasks for tasks, nodes in groups for _ in range(int(nodes or 1))))
    node = env.get("SLURM_NODEID", "")
    for index, copies in (
        (env.get("OMPI_COMM_WORLD_LOCAL_RANK"), env.get("OMPI_COMM_WORLD_LOCAL_SIZE")),
        (env.get("MPI_LOCALRANKID"), env.get("MPI_LOCALNRANKS")),
        (env.get("SLURM_LOCALID"), by_node.get(int(node)) if node.isdecimal() else None),
    ):
        if index and copies and (index + copies).isdecimal() and int(index) < int(copies):
            return int(index), int(copies)
    return 0, 1


def _read(path: str | None) -> str:
    try:
        return Path(path).read_text(errors="replace") if path else ""
    except OSError:
        return ""
