"""What this job was granted: the least that the kernel, the batch system and the cgroups allow."""

import math
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from workyard.model.amounts import Items
from workyard.model.resources import KINDS, Resources, show_amount, show_number
from workyard.model.units import MB
from workyard.system import batch_job
from workyard.system.batch_job import Environment
from workyard.worker.machine import ask, cgroups, gpus
from workyard.worker.machine.gpus import Gpus
from workyard.worker.options import WorkerOptions

_RESERVE_MB = 256


class Capacity(NamedTuple):
    resources: Resources
    """What to offer."""
    detected: Resources
    gpus: Gpus
    warnings: list[str]
    items: Items
    node: Resources | None = None
    dies_of_oom: bool = False
    """These two are as in `Offer`."""
    granted_gpus: tuple[str, ...] = ()
    """The ids of the devices that it found. Other workers on the host may have found them too."""


def detect(
    options: WorkerOptions, scratch: bytes, env: Environment = os.environ, root: Path = Path("/")
) -> Capacity:
    ad = _classad(env.get("_CONDOR_MACHINE_AD"))
    is_managed = bool(job_id(env)) or "_CONDOR_MACHINE_AD" in env
    found, space = gpus.granted(env, root, is_managed), os.statvfs(scratch)
    # Thousands of workers that were told their size need not each ask the batch system.
    may_ask = options.resources.cores is None
    cores = min([*_core_limits(env, ad, root), *_slot_limits(env, may_ask)])
    _, copies = batch_job.place_on_node(env)
    memory_mb = min(_memory_limits_mb(env, ad, root, may_ask)) // copies
    disk_mb = min([space.f_bavail * space.f_frsize // MB, *(kb // 1024 for kb in _numbers(ad.get("disk")))])
    if _is_in_memory(scratch, root):
        disk_mb = min(disk_mb, memory_mb // 2)
    granted = Resources.of({"cores": cores, "memory": memory_mb, "disk": disk_mb, "gpus": len(found.ids)})
    detected = granted.minus(Resources(memory_mb=min(_RESERVE_MB, memory_mb // 10)))
    warnings = [
        f"offering {show_amount(name, asked)} as asked, though this job has only {show_number(name, has)}"
        for name, asked in options.resources.amounts.items()
        if name in KINDS and asked > (has := granted.get(name))
    ]
    offered = Resources.of({**detected.amounts, **options.resources.amounts})
    devices = gpus.offered(found, int(offered.gpus), root, is_managed)
    node = Resources(memory_mb=_machine_mb(), disk_mb=space.f_bavail * space.f_frsize // MB)
    dies_of_oom = cgroups.dies_of_oom(root)
    return Capacity(offered, detected, devices, warnings, options.items, node, dies_of_oom, found.ids)


def _numbers(*texts: str | None) -> Iterator[int]:
    """The positive whole numbers with which these texts begin."""
    for text in texts:
        if (found := re.match(r"\s*(\d+)", text or "")) and int(found[1]):
            yield int(found[1])


def _classad(path: str | None) -> dict[str, str]:
    pairs = (line.partition("=") for line in cgroups.read(Path(path)).splitlines()) if path else ()
    return {name.strip().lower(): value.strip() for name, _, value in pairs}


def _is_in_memory(path: bytes, root: Path) -> bool:
    """Files on a tmpfs count against the job's memory."""
    number = os.stat(path).st_dev
    device = f"{os.major(number)}:{os.minor(number)}"
    return any(mount.device == device and mount.kind == "tmpfs" for mount in cgroups.mounts(root))


def _core_limits(env: Environment, ad: dict[str, str], root: Path) -> Iterator[int]:
    yield len(os.sched_getaffinity(0))
    yield from _numbers(ad.get("cpus"))
    yield from _slurm_cores(env)
    yield from cgroups.core_limits(root)


def _slurm_cores(env: Environment) -> Iterator[int]:
    """In the batch script, the CPUs for each task only echo the request, and the job may have more."""
    _, copies = batch_job.place_on_node(env)
    yield from (max(1, cores // copies) for cores in _numbers(env.get("SLURM_CPUS_ON_NODE")))
    if copies > 1 or "SLURM_CPUS_ON_NODE" not in env:
        yield from _numbers(env.get("SLURM_CPUS_PER_TASK"))


def _slot_limits(env: Environment, may_ask: bool) -> Iterator[int]:
    """A job's slots may be spread over several hosts."""
    here, (_, copies) = (
        sum(map(batch_job.is_this_host, batch_job.slot_hosts(env))),
        batch_job.place_on_node(env),
    )
    if "PBS_JOBID" in env:
        asked = ask.pbs_grant(env["PBS_JOBID"]).cores if may_ask else 0
        limits = [asked or max([here, *_numbers(env.get("NCPUS"), env.get("PBS_NUM_PPN"))])] * may_ask
    else:
        totals = ["NSLOTS"] * ("SGE_ROOT" in env) + ["LSB_DJOB_NUMPROC"] * ("LSB_JOBID" in env)
        limits = [here, *_numbers(*map(env.get, totals))]
    return (max(1, limit // copies) for limit in limits if limit)


def _machine_mb() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MB


def _memory_limits_mb(env: Environment, ad: dict[str, str], root: Path, may_ask: bool) -> Iterator[int]:
    """What all of the job has on this node."""
    yield _machine_mb()
    yield from _numbers(env.get("SLURM_MEM_PER_NODE"), ad.get("memory"))
    for number, each in (
        ("SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_CPU"),
        ("SLURM_GPUS_ON_NODE", "SLURM_MEM_PER_GPU"),
    ):
        yield from (times * mb for times in _numbers(env.get(number)) for mb in _numbers(env.get(each)))
    if may_ask and "PBS_JOBID" in env and (granted_mb := ask.pbs_grant(env["PBS_JOBID"]).memory_mb):
        yield granted_mb
    yield from cgroups.memory_limits_mb(root)


def time_left_s(options: WorkerOptions, env: Environment = os.environ) -> float:
    """Until the job's wall time ends; infinite if nothing says."""
    limits = [end - time.time() for end in _numbers(env.get("SLURM_JOB_END_TIME"))]
    limits += _numbers(env.get("PBS_WALLTIME"))
    if options.wall_time_s is not None:
        limits.append(options.wall_time_s)
    if not limits and "SLURM_JOB_ID" in env and not options.local:
        limits += ask.slurm_time_left_s(job_id(env))
    elif not limits and "PBS_JOBID" in env and not options.local:
        limits += ask.pbs_grant(env["PBS_JOBID"]).left_s
    return min(limits, default=math.inf)


def job_id(env: Environment = os.environ) -> str:
    if "SLURM_ARRAY_JOB_ID" in env:
        return f"{env['SLURM_ARRAY_JOB_ID']}_{env.get('SLURM_ARRAY_TASK_ID', '')}"
    if "SGE_ROOT" in env and "JOB_ID" in env:
        return env["JOB_ID"]
    if "procid" in (ad := _classad(env.get("_CONDOR_JOB_AD"))):
        return f"{ad.get('clusterid')}.{ad['procid']}"
    return env.get("SLURM_JOB_ID") or env.get("PBS_JOBID") or env.get("LSB_JOBID") or ""
