"""What this job was granted: the least that the kernel, the batch system and the cgroups allow."""

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from workyard.model.errors import BadInput
from workyard.model.task import Resources
from workyard.model.units import MB, parse_duration_s, show_size
from workyard.worker.options import Options

Environment = Mapping[str, str]
GPU_VARIABLES = ("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
_RESERVE_MB = 256


class Gpus(NamedTuple):
    variable: str
    ids: tuple[str, ...]


class Grant(NamedTuple):
    resources: Resources
    """What to offer."""
    detected: Resources
    gpus: Gpus
    warnings: list[str]


def detect(options: Options, scratch: bytes, env: Environment = os.environ, root: Path = Path("/")) -> Grant:
    gpus, space = find_gpus(env, root), os.statvfs(scratch)
    ad = _classad(env.get("_CONDOR_MACHINE_AD"))
    cores = min(_core_limits(env, ad, root))
    memory_mb = min(_memory_limits_mb(env, ad, root, cores))
    disk_mb = min([space.f_bavail * space.f_frsize // MB, *(kb // 1024 for kb in _numbers(ad.get("disk")))])
    if _is_in_memory(scratch, root):
        disk_mb = min(disk_mb, memory_mb // 2)
    detected = Resources(cores, memory_mb - min(_RESERVE_MB, memory_mb // 10), disk_mb, len(gpus.ids))
    warnings = [
        f"offering {show(asked)} {noun} as asked, though this job has only {show(has)}"
        for asked, has, noun, show in (
            (options.cores, cores, "cores", str),
            (options.memory_mb, memory_mb, "of memory", show_size),
            (options.disk_mb, disk_mb, "of disk", show_size),
            (options.gpus, detected.gpus, "GPUs", str),
        )
        if asked is not None and asked > has
    ]
    offered = Resources(
        options.cores or cores,
        options.memory_mb or detected.memory_mb,
        options.disk_mb or disk_mb,
        detected.gpus if options.gpus is None else options.gpus,
    )
    # More GPUs than there are means that tasks share them, never that they get another job's.
    ids = gpus.ids or tuple(map(str, range(offered.gpus)))
    offered_ids = tuple(ids[index % len(ids)] for index in range(offered.gpus))
    return Grant(offered, detected, Gpus(gpus.variable, offered_ids), warnings)


def _numbers(*texts: str | None) -> Iterator[int]:
    """The positive whole numbers with which these texts begin."""
    for text in texts:
        if (found := re.match(r"\s*(\d+)", text or "")) and int(found[1]):
            yield int(found[1])


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _classad(path: str | None) -> dict[str, str]:
    pairs = (line.partition("=") for line in _read(Path(path)).splitlines()) if path else ()
    return {name.strip().lower(): value for name, _, value in pairs}


def _is_in_memory(path: bytes, root: Path) -> bool:
    """Files on a tmpfs count against the job's memory."""
    device = os.stat(path).st_dev
    mount = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - tmpfs "
    return bool(re.search(mount, _read(root / "proc/self/mountinfo"), re.MULTILINE))


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The directories of this process's cgroup and its ancestors, in version 1 and version 2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / part for part in (own, *own.parents))


def _core_limits(env: Environment, ad: dict[str, str], root: Path) -> Iterator[int]:
    yield len(os.sched_getaffinity(0))
    yield from _numbers(env.get("SLURM_CPUS_ON_NODE"), env.get("SLURM_CPUS_PER_TASK"), ad.get("cpus"))
    if "PBS_JOBID" in env:
        yield from _numbers(env.get("NCPUS") or env.get("PBS_NUM_PPN"))
    if "SGE_ROOT" in env:
        yield from _numbers(env.get("NSLOTS"))
    if "LSB_JOBID" in env:
        yield from _numbers(env.get("LSB_DJOB_NUMPROC"))
    for group in _cgroups("cpu", root):
        words = _read(group / "cpu.max").split() or [
            _read(group / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        ]
        if len(quota := list(_numbers(*words))) == 2:
            yield max(1, quota[0] // quota[1])


def _memory_limits_mb(env: Environment, ad: dict[str, str], root: Path, cores: int) -> Iterator[int]:
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MB
    yield from _numbers(env.get("SLURM_MEM_PER_NODE"), ad.get("memory"))
    granted_cores = min(
        _numbers(env.get("SLURM_CPUS_ON_NODE"), env.get("SLURM_CPUS_PER_TASK")), default=cores
    )
    yield from (each * granted_cores for each in _numbers(env.get("SLURM_MEM_PER_CPU")))
    for group in _cgroups("memory", root):
        names = ("memory.max", "memory.high", "memory.limit_in_bytes")
        yield from (size // MB for size in _numbers(*(_read(group / name) for name in names)))


def find_gpus(env: Environment, root: Path) -> Gpus:
    """Inherited entries are opaque. With none, a batch job was given no GPU, and anyone else has all."""
    for variable in GPU_VARIABLES:
        if variable in env:
            ids = []
            for entry in map(str.strip, env[variable].split(",")):
                if not re.fullmatch(r"\d+(\.\d+)?|(GPU|MIG)-\S+", entry):
                    break
                ids.append(entry)
            if ids:
                return Gpus(variable, tuple(ids))
    managed = any(name in env for name in (*GPU_VARIABLES, "SLURM_JOB_ID", "_CONDOR_MACHINE_AD"))
    return Gpus("CUDA_VISIBLE_DEVICES", () if managed else _installed_gpus(root))


def _installed_gpus(root: Path) -> tuple[str, ...]:
    """Indices as CUDA gives them: it counts from zero the devices that it can open."""
    usable = 0
    for device in (root / "dev").glob("nvidia[0-9]*"):
        with contextlib.suppress(OSError):
            os.close(os.open(device, os.O_RDONLY | os.O_NONBLOCK))
            usable += 1
    return tuple(map(str, range(usable)))


def time_left_s(options: Options, env: Environment = os.environ) -> float:
    """Until the job's wall time ends; infinite if nothing says."""
    limits = [end - time.time() for end in _numbers(env.get("SLURM_JOB_END_TIME"))]
    limits += _numbers(env.get("PBS_WALLTIME"))
    if options.wall_time_s is not None:
        limits.append(options.wall_time_s)
    if not limits and "SLURM_JOB_ID" in env and not options.local:
        limits += _ask_slurm(env["SLURM_JOB_ID"])
    return min(limits, default=math.inf)


def _ask_slurm(job: str) -> list[float]:
    """Slurm before 23.02 leaves the end out of the environment. It prints [days-][hours:]minutes:seconds."""
    import subprocess

    try:
        command = ["squeue", "--noheader", f"--jobs={job}", "--format=%L"]
        left = subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.split()[0]
        return [parse_duration_s(f"0:{left:0>5}" if left.count(":") == 1 else left)]
    except (OSError, subprocess.TimeoutExpired, IndexError, BadInput):
        return []


def job_id(env: Environment = os.environ) -> str:
    if "SLURM_ARRAY_JOB_ID" in env:
        return f"{env['SLURM_ARRAY_JOB_ID']}_{env.get('SLURM_ARRAY_TASK_ID', '')}"
    return env.get("SLURM_JOB_ID") or env.get("PBS_JOBID") or env.get("LSB_JOBID") or ""
