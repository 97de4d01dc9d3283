"""What tells a task on several nodes, and the `mpirun` or `srun` in it, which nodes are its own."""

import os
import re
import shlex
import shutil
from collections import Counter

from workyard.model.task import Host

_OF_THE_WORKERS_STEP = re.compile(
    rb"SLURM_(STEP|SRUN_|CPU_BIND|CPUS_PER_TASK|TRES_PER_TASK|NTASKS|NPROCS|DISTRIBUTION|PROCID|LOCALID|GTIDS"
    rb"|NODEID|TASK_PID|LAUNCH_NODE|MPI_TYPE|MEM_PER)\w*|PMIX?_\w+|OMPI_COMM_WORLD_\w+"
)


def this_host(cores: float) -> Host:
    return Host(os.environ.get("SLURMD_NODENAME") or os.uname().nodename, max(1, int(cores)))


def with_hosts(
    variables: dict[bytes, bytes], hosts: tuple[Host, ...], workspace: bytes
) -> dict[bytes, bytes]:
    """Its files go in a folder of this slot's own, under `workspace`."""
    os.makedirs(folder := os.path.join(os.fsdecode(workspace), f"nodes-{os.getpid()}"), exist_ok=True)

    def listing(name: str, lines: list[str]) -> str:
        with open(path := os.path.join(folder, name), "w", errors="surrogateescape") as file:
            file.writelines(f"{line}\n" for line in lines)
        return path

    names = [host.name for host in hosts]
    own = {"WORKYARD_HOSTFILE": listing("hosts", names), "WORKYARD_NODES": str(len(hosts))}
    if b"SLURM_JOB_ID" in variables:
        variables = {
            name: value for name, value in variables.items() if not _OF_THE_WORKERS_STEP.fullmatch(name)
        }
        cores = ",".join(str(host.cores) for host in hosts)
        own |= dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST"), ",".join(names))
        own |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES"), str(len(hosts)))
        own |= dict.fromkeys(("SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"), cores)
        own |= {"SLURM_HOSTFILE": own["WORKYARD_HOSTFILE"], "SLURM_OVERLAP": "1"}
        # That file is the only variable that confines srun, and allows it just one process for each line.
        if srun := shutil.which("srun", path=(search := os.fsdecode(variables.get(b"PATH", b"")))):
            confined = shlex.join([srun, f"--nodelist={','.join(names)}"])
            os.chmod(listing("srun", ["#!/bin/sh", "unset SLURM_HOSTFILE", f'exec {confined} "$@"']), 0o700)
            own["PATH"] = f"{folder}:{search}"
    else:
        slots = Counter(host.name for host in hosts for _ in range(host.cores))
        open_mpi = listing("hosts.openmpi", [f"{name} slots={number}" for name, number in slots.items()])
        hydra = listing("hosts.hydra", [f"{host.name}:{host.cores}" for host in hosts])
        own |= dict.fromkeys(("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"), open_mpi)
        own |= dict.fromkeys(("HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"), hydra)
    return variables | {name.encode(): os.fsencode(value) for name, value in own.items()}
