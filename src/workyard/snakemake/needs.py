"""A Snakemake job's resources, as a task's options."""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from workyard.model.errors import BadInput

Options = dict[str, Any]

_LEAST_MEMORY_MB = 256
"""A job's limit also covers the Snakemake that runs it."""
_NEAR = 1.25
_GPUS_IN_GRES = re.compile(r"(?:^|,)gpu(?::(?!\d+(?:,|$))[^:,]+)?(?::(\d+))?(?=,|$)")
_FOR_SLURM_JOBS = {
    "slurm_account": "--workyard-account",
    "slurm_partition": "--workyard-partition",
    **dict.fromkeys(
        ("slurm_extra", "constraint", "qos", "gpu_model", "cluster", "clusters", "slurm_cluster"),
        "--workyard-flags=--directive=...",
    ),
}


class Needs:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._unwarned = warn, dict(_FOR_SLURM_JOBS)
        self._amounts: dict[tuple[str, str], list[int]] = defaultdict(list)
        """By category and option, those in use, in order."""

    def of(self, job: Any) -> Options:
        """Raises BadInput if the job cannot be run as its rule asks."""
        given = dict(job.resources.items())
        for name in sorted(self._unwarned.keys() & {name for name, value in given.items() if value}):
            flag = self._unwarned.pop(name)
            self._warn(f"workyard: a rule's {name} has no effect, since rules share workers. Use {flag}")
        if given.get("mpi") or any(_amount(given, name) > 1 for name in ("nodes", "tasks", "tasks_per_node")):
            raise BadInput("a job is one task on one node", hint="run MPI rules with --executor slurm")
        members, gpus = list(job.jobs) if job.is_group() else [job], _gpus(given)
        cores = max(job.threads, _amount(given, "cpus_per_task"), _amount(given, "cpus_per_gpu") * gpus, 1)
        memory = _amount(given, "mem_mb_per_cpu") * cores
        if not memory and any(_states(each, "mem") for each in members):
            memory = _amount(given, "mem_mb")
        stated_disk = sum(_amount(each.resources, "disk_mb") for each in members if _states(each, "disk"))
        return {
            "category": "+".join(sorted({each.rule.name for each in members})),
            "cores": cores,
            "memory": max(memory, _LEAST_MEMORY_MB) if memory else None,
            "disk": min(stated_disk, _amount(given, "disk_mb")) or None,
            "gpus": gpus or None,
            "timeout": 60 * _amount(given, "runtime") or None,
            "priority": job.priority,
        }

    def merge_near(self, batch: list[Options]) -> None:
        """Raise each amount to that of another job of its rule, if that is only a little more.

        Amounts that follow an input's size all differ, and a factory submits once for each shape of task.
        """
        for name in ("memory", "disk", "timeout"):
            for options in sorted((each for each in batch if each[name]), key=lambda each: -each[name]):
                in_use = self._amounts[options["category"], name]
                place = bisect.bisect_left(in_use, options[name])
                if place < len(in_use) and in_use[place] <= _NEAR * options[name]:
                    options[name] = in_use[place]
                else:
                    in_use.insert(place, options[name])


def _amount(given: Any, name: str) -> int:
    """0 if there is none. The Slurm plug-in takes a negative number to mean that."""
    if not re.fullmatch(r"-?[0-9]+", text := str(given.get(name) or 0)):
        raise BadInput(f"the resource {name} must be a whole number, not {text!r}")
    return max(0, int(text))


def _states(job: Any, size: str) -> bool:
    """False where Snakemake made the size up, as it does 50 GB of disk for a job with no input."""
    stated = job.rule.resources.get(name := f"{size}_mb")
    default = job.dag.workflow.resource_settings._parsed_default_resources.get(name)
    # Of the defaults, only the user's keep the text that they were read from.
    return bool(stated != default or stated.raw is not None)


def _gpus(given: dict[str, Any]) -> int:
    in_gres = sum(int(number or 1) for number in _GPUS_IN_GRES.findall(str(given.get("gres") or "")))
    return max(in_gres, *(_amount(given, name) for name in ("gpu", "gpus", "nvidia_gpu")))
