"""What this job was granted: the least that the kernel, the batch system and the cgroups allow."""

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from workyard.model.errors import BadInput
from workyard.model.resources import KINDS, Resources, show_amount, show_number
from workyard.model.units import MB, parse_duration_s
from workyard.worker.machine import cgroups
from workyard.worker.options import WorkerOptions

Environment = Mapping[str, str]
_GPU_DRIVERS = {
    "CUDA_VISIBLE_DEVICES": "dev/nvidiactl",
    "ROCR_VISIBLE_DEVICES": "dev/kfd",
    "ZE_AFFINITY_MASK": "sys/module/i915",
}
_GPU_ID = re.compile(r"\d{1,4}(\.\d+)?|(GPU|MIG)-\S+")
"""Any other entry ends the list. That includes 10000, which HTCondor gives to a job that has no GPU."""
_RESERVE_MB = 256


class Gpus(NamedTuple):
    variable: str
    ids: tuple[str, ...]


class Capacity(NamedTuple):
    resources: Resources
    """What to offer."""
    detected: Resources
    gpus: Gpus
    warnings: list[str]


def detect(
    options: WorkerOptions, scratch: bytes, env: Environment = os.environ, root: Path = Path("/")
) -> Capacity:
    ad = _classad(env.get("_CONDOR_MACHINE_AD"))
    gpus, space = _find_gpus(env, root), os.statvfs(scratch)
    cores = min(_core_limits(env, ad, root))
    memory_mb = min(_memory_limits_mb(env, ad, root, cores))
    disk_mb = min([space.f_bavail * space.f_frsize // MB, *(kb // 1024 for kb in _numbers(ad.get("disk")))])
    if _is_in_memory(scratch, root):
        disk_mb = min(disk_mb, memory_mb // 2)
    granted = Resources.of({"cores": cores, "memory": memory_mb, "disk": disk_mb, "gpus": len(gpus.ids)})
    detected = granted.minus(Resources(memory_mb=min(_RESERVE_MB, memory_mb // 10)))
    warnings = [
        f"offering {show_amount(name, asked)} as asked, though this job has only {show_number(name, has)}"
        for name, asked in options.resources.amounts.items()
        if name in KINDS and asked > (has := granted.get(name))
    ]
    offered = Resources.of({**detected.amounts, **options.resources.amounts})
    # More GPUs than there are means that tasks share them, never that they get another job's.
    ids = gpus.ids or tuple(map(str, range(int(offered.gpus))))
    offered_ids = tuple(ids[index % len(ids)] for index in range(int(offered.gpus)))
    return Capacity(offered, detected, Gpus(gpus.variable, offered_ids), warnings)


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
    yield from _numbers(env.get("SLURM_CPUS_ON_NODE"), env.get("SLURM_CPUS_PER_TASK"), ad.get("cpus"))
    if "PBS_JOBID" in env:
        yield from _numbers(env.get("NCPUS") or env.get("PBS_NUM_PPN"))
    # A job's slots may be spread over several hosts.
    if "SGE_ROOT" in env:
        hosts = cgroups.read(Path(env["PE_HOSTFILE"])) if "PE_HOSTFILE" in env else ""
        yield from _numbers(env.get("NSLOTS"), _slots_here(hosts))
    if "LSB_JOBID" in env:
        yield from _numbers(env.get("LSB_DJOB_NUMPROC"), _slots_here(env.get("LSB_MCPU_HOSTS", "")))
    yield from cgroups.core_limits(root)


def _slots_here(listing: str) -> str:
    """Both Grid Engine and LSF put a host's number of slots after its name."""
    host = re.escape(os.uname().nodename.partition(".")[0])
    return str(sum(map(int, re.findall(rf"(?<!\S){host}(?:\.\S+)? (\d+)", listing, re.IGNORECASE))))


def _memory_limits_mb(env: Environment, ad: dict[str, str], root: Path, cores: int) -> Iterator[int]:
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MB
    yield from _numbers(env.get("SLURM_MEM_PER_NODE"), ad.get("memory"))
    granted_cores = min(
        _numbers(env.get("SLURM_CPUS_ON_NODE"), env.get("SLURM_CPUS_PER_TASK")), default=cores
    )
    yield from (each * granted_cores for each in _numbers(env.get("SLURM_MEM_PER_CPU")))
    for gpus in _numbers(env.get("SLURM_GPUS_ON_NODE")):
        yield from (each * gpus for each in _numbers(env.get("SLURM_MEM_PER_GPU")))
    yield from cgroups.memory_limits_mb(root)


def _find_gpus(env: Environment, root: Path) -> Gpus:
    """Inherited entries are opaque. With none, a batch job was given no GPU, and anyone else has all."""
    # Slurm sets every maker's variable unless it is told which to set, so the driver decides.
    variables = sorted(_GPU_DRIVERS, key=lambda variable: not (root / _GPU_DRIVERS[variable]).exists())
    for variable in variables:
        entries = map(str.strip, env.get(variable, "").split(","))
        if ids := tuple(takewhile(_GPU_ID.fullmatch, entries)):
            return Gpus(variable, ids)
    managed = job_id(env) or any(name in env for name in (*variables, "_CONDOR_MACHINE_AD"))
    return Gpus("CUDA_VISIBLE_DEVICES", () if managed else _installed_gpus(root))


def _installed_gpus(root: Path) -> tuple[str, ...]:
    """Indices as CUDA gives them: it counts from zero the devices that it can open."""
    usable = 0
    for device in (root / "dev").glob("nvidia[0-9]*"):
        with contextlib.suppress(OSError):
            os.close(os.open(device, os.O_RDONLY | os.O_NONBLOCK))
            usable += 1
    return tuple(map(str, range(usable)))


def time_left_s(options: WorkerOptions, env: Environment = os.environ) -> float:
    """Until the job's wall time ends; infinite if nothing says."""
    limits = [end - time.time() for end in _numbers(env.get("SLURM_JOB_END_TIME"))]
    limits += _numbers(env.get("PBS_WALLTIME"))
    if options.wall_time_s is not None:
        limits.append(options.wall_time_s)
    if not limits and "SLURM_JOB_ID" in env and not options.local:
        limits += _ask_slurm(job_id(env))
    return min(limits, default=math.inf)


def _ask_slurm(job: str) -> list[float]:
    """Slurm before 23.02 leaves the end out of the environment. It prints [days-][hours:]minutes:seconds.

    The last job of an array has the array's own number, so only the form with an index names it alone.
    """
    import subprocess

    try:
        command = ["squeue", "--noheader", "--all", f"--jobs={job}", "--format=%L"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        left = subprocess.run(command, capture_output=True, text=True, timeout=10, env=env).stdout.split()[-1]
        return [parse_duration_s(f"0:{left:0>5}" if left.count(":") == 1 else left)]
    except (OSError, subprocess.TimeoutExpired, IndexError, BadInput):
        return []


def job_id(env: Environment = os.environ) -> str:
    if "SLURM_ARRAY_JOB_ID" in env:
        return f"{env['SLURM_ARRAY_JOB_ID']}_{env.get('SLURM_ARRAY_TASK_ID', '')}"
    if "SGE_ROOT" in env and "JOB_ID" in env:
        return env["JOB_ID"]
    if "procid" in (ad := _classad(env.get("_CONDOR_JOB_AD"))):
        return f"{ad.get('clusterid')}.{ad['procid']}"
    return env.get("SLURM_JOB_ID") or env.get("PBS_JOBID") or env.get("LSB_JOBID") or ""
