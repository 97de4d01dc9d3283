"""Ask the batch system what it leaves out of a job's environment. No answer is no limit."""

import functools
import os
import re
from typing import NamedTuple

from workyard.model.errors import BadInput
from workyard.model.units import parse_size_mb, parse_wall_time_s
from workyard.system.batch_job import is_this_host


class PbsGrant(NamedTuple):
    """On this host. Zero means unknown."""

    cores: int
    memory_mb: int
    left_s: list[float]


def slurm_time_left_s(job: str) -> list[float]:
    """Slurm before 23.02 leaves the end out of the environment.

    The last job of an array has the array's own number, so only the form with an index names it alone.
    """
    return _seconds(_output("squeue", "--noheader", "--all", f"--jobs={job}", "--format=%L").split()[-1:])


@functools.cache
def pbs_grant(job: str) -> PbsGrant:
    """PBS's own variable, NCPUS, is only the number of threads for each MPI process."""
    lines = re.findall(r"^ +(\S+) = (.*)$", _output("qstat", "-f", job).replace("\n\t", ""), re.MULTILINE)
    facts = dict(lines)
    # Both have an entry for each chunk: "n1/0*8+n2/0*8" and "(n1:ncpus=8:mem=4096kb)+(n2[0]:...+n2[1]:...)".
    pairs = zip(facts.get("exec_host", "").split("+"), facts.get("exec_vnode", "").split(")+("), strict=False)
    here = "".join(chunk for host, chunk in pairs if is_this_host(host.partition("/")[0]))
    cores = sum(map(int, re.findall(r":ncpus=(\d+)", here)))
    memory_mb = sum(map(parse_size_mb, re.findall(r":mem=(\d+[kmgt]b)", here)))
    limit, used = (
        _seconds([facts.get(f"{part}.walltime", "")]) for part in ("Resource_List", "resources_used")
    )
    return PbsGrant(cores, memory_mb, [each - sum(used) for each in limit])


def _seconds(times: list[str]) -> list[float]:
    try:
        return list(map(parse_wall_time_s, times))
    except BadInput:
        return []


def _output(*command: str) -> str:
    import subprocess

    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        return subprocess.run(command, capture_output=True, errors="replace", timeout=10, env=env).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
