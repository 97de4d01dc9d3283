"""Sample the memory, CPU and disk of tasks that last, and judge who has taken too much."""

import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from workyard.model.reports import fail, over_limit
from workyard.model.result import Outcome, Result, Usage
from workyard.model.task import Allocation
from workyard.model.units import MB, show_size
from workyard.protocol import threads
from workyard.worker import cgroups, chores, disk, family, ledger
from workyard.worker.grant import Grant
from workyard.worker.pool import Pool
from workyard.worker.slot.sandbox import sandbox_path
from workyard.worker.slots import Slot, Verdict, Watch
from workyard.worker.workspace import Workspace

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
_LEAST_GAP_S = 0.1
_SHARE_OF_TIME = 0.02
"""Sampling slows down to take no more of one core than this, however many processes and files there are."""


class _Subject(NamedTuple):
    slot: Slot
    watch: Watch
    allocation: Allocation
    enforce: bool
    sandbox: bytes
    cpu_before_s: float


class Monitor:
    def __init__(
        self, grant: Grant, workspace: Workspace, pool: Pool, condemn: Callable[[Slot, Verdict], None]
    ) -> None:
        self._grant, self._workspace, self._pool, self._condemn = grant, workspace, pool, condemn
        self._due = {self._sample_memory: 0.0, self._sample_disk: 0.0}
        self._oom_kills = cgroups.oom_kills(Path("/"))

    def look(self, now: float) -> None:
        """Start whichever samples are due."""
        for sample, due in self._due.items():
            if now >= due and (subjects := self._subjects()):
                self._due[sample] = float("inf")
                chores.start(sample(subjects))

    def blame_memory(self, result: Result) -> None:
        """Memory can go faster than it is sampled. Each kill that the cgroup counts explains one death."""
        detail = result.detail
        killed = detail and detail.exit_code in _KILLED and detail.outcome in (Outcome.EXIT, Outcome.CRASHED)
        if killed and cgroups.oom_kills(Path("/")) > self._oom_kills:
            self._oom_kills += 1
            fail(result, Outcome.MEMORY, "the worker ran out of memory, and the kernel killed it")

    def _subjects(self) -> list[_Subject]:
        subjects = []
        for slot in self._pool.busy.values():
            if slot.watch and slot.watch.lasting and slot.group and slot.pid and not slot.doomed:
                spec = slot.group.recipe.spec
                sandbox = sandbox_path(self._workspace, slot.directory, spec, slot.watch.task.id)
                before_s = ledger.cpu_before(slot.ledger)
                subjects.append(
                    _Subject(slot, slot.watch, slot.group.allocation, spec.enforce, sandbox, before_s)
                )
        return subjects

    async def _sample_memory(self, subjects: list[_Subject]) -> None:
        idle = [slot.pid for slot in self._pool.idle.values() if slot.pid]
        usages, idle_mb, cost_s = await threads.shared.run(self._read_memory, subjects, idle)
        self._due[self._sample_memory] = time.monotonic() + max(_LEAST_GAP_S, cost_s / _SHARE_OF_TIME)
        for subject, usage in zip(subjects, usages, strict=True):
            peak = subject.watch.peak
            peak.memory_mb, peak.cpu_s = max(peak.memory_mb, usage.memory_mb), max(peak.cpu_s, usage.cpu_s)
        sizes = [usage.memory_mb for usage in usages]
        if sum(sizes) + idle_mb > self._grant.resources.memory_mb:
            self._pool.end_idle()
        self._judge(subjects, sizes, "memory", Outcome.MEMORY)

    def _read_memory(self, subjects: list[_Subject], idle: list[int]) -> tuple[list[Usage], float, float]:
        began, children = time.thread_time(), family.census()
        by_pid = {process.pid: process for processes in children.values() for process in processes}
        usages = []
        for subject in subjects:
            below = family.descendants(subject.slot.pid, children)
            warm = by_pid.get(subject.slot.pid) if subject.slot.key else None
            tree = [*below, warm] if warm else below
            memory_mb = sum(process.resident_mb for process in tree)
            if len(tree) > 1 and memory_mb > subject.watch.peak.memory_mb:
                # Forked processes share pages, which would otherwise count once for each.
                memory_mb = sum(map(_proportional_mb, tree))
            cpu_s = sum(process.cpu_s for process in tree) - subject.cpu_before_s
            usages.append(Usage(max(0.0, cpu_s), memory_mb))
        return (
            usages,
            sum(by_pid[pid].resident_mb for pid in idle if pid in by_pid),
            time.thread_time() - began,
        )

    async def _sample_disk(self, subjects: list[_Subject]) -> None:
        def read() -> tuple[list[float], float]:
            began = time.thread_time()
            return [disk.bytes_used(subject.sandbox) / MB for subject in subjects], time.thread_time() - began

        sizes, cost_s = await threads.shared.run(read)
        self._due[self._sample_disk] = time.monotonic() + max(2 * _LEAST_GAP_S, cost_s / _SHARE_OF_TIME)
        for subject, size in zip(subjects, sizes, strict=True):
            subject.watch.peak.disk_mb = max(subject.watch.peak.disk_mb, size)
        self._judge(subjects, sizes, "disk", Outcome.DISK)

    def _judge(self, subjects: list[_Subject], sizes: list[float], noun: str, outcome: Outcome) -> None:
        """End those over their limits. If the rest overfill the worker, end the one most over its share."""
        within = []
        for subject, size in zip(subjects, sizes, strict=True):
            if subject.slot.watch is not subject.watch:
                continue
            if 0 < (limit_mb := getattr(subject.allocation, f"{noun}_limit_mb")) < size:
                self._condemn(subject.slot, Verdict(outcome, *over_limit(noun, size, limit_mb)))
            else:
                within.append((size - getattr(subject.allocation, f"{noun}_mb"), size, subject))
        if not within:
            return
        _, size, greediest = max(within, key=lambda entry: entry[0])
        room_mb = getattr(self._grant.resources, f"{noun}_mb")
        if not greediest.enforce:
            room_mb = max(room_mb, getattr(self._grant.detected, f"{noun}_mb"))
        if sum(entry[1] for entry in within) > room_mb:
            evidence = f"it had taken {show_size(size)} of the worker's {show_size(room_mb)}"
            self._condemn(greediest.slot, Verdict(outcome, f"the worker ran out of {noun}", evidence))


def _proportional_mb(process: family.Process) -> float:
    return family.size_in(family.read_proc(process.pid, "smaps_rollup"), b"Pss") or process.resident_mb
