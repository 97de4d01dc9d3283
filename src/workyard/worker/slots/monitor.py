"""Sample the memory, CPU and disk of tasks that last, and judge who has taken too much.

A task's memory is that of its process tree, less what the kernel can reclaim and what it shares with its
template. A task is killed for passing its own limit, or when the worker as a whole is overfull. Then the one
that is furthest over its allocation goes.

For example, on an 8 GB worker, two tasks without limits are allocated 4 GB each. One may use 6 GB while the
other uses 1 GB. When the second grows to 3 GB, it is the first that is killed.
"""

import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from workyard.model.reports import fail, over_limit
from workyard.model.resources import Allocation
from workyard.model.result import Outcome, Result
from workyard.model.units import MB, show_size
from workyard.system import threads
from workyard.worker import background
from workyard.worker.machine import cgroups, disk, process_tree
from workyard.worker.machine.detect import Capacity
from workyard.worker.machine.workspace import Workspace
from workyard.worker.slots.pool import SlotPool
from workyard.worker.slots.slot import KillReason, ObservedUsage, Slot
from workyard.worker.task import checkpoint, progress_file
from workyard.worker.task.footprint import held_mb
from workyard.worker.task.sandbox import sandbox_path

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
_LEAST_GAP_S = 0.1
_MAPPED_MB = 64
"""With more of files than this in memory, a task is measured by these samples alone."""
_SHARE_OF_TIME = 0.02
"""Sampling slows down to take no more of one core than this, however many processes and files there are."""


class _Subject(NamedTuple):
    slot: Slot
    watch: ObservedUsage
    allocation: Allocation
    enforce: bool
    sandbox: bytes
    cpu_before_s: float
    left_mb: float
    """What earlier calls have left in its process."""
    shared_mb: float
    """What its process shares with its template."""
    repeatable: bool


class _Sample(NamedTuple):
    cpu_s: float
    memory_mb: float
    mapped_mb: float


class UsageMonitor:
    def __init__(
        self,
        capacity: Capacity,
        workspace: Workspace,
        pool: SlotPool,
        kill_task: Callable[[Slot, KillReason], None],
    ) -> None:
        self._capacity, self._workspace, self._pool, self._kill_task = capacity, workspace, pool, kill_task
        self._due = {self._sample_memory: 0.0, self._sample_disk: 0.0}
        self._oom_kills = cgroups.oom_kills(Path("/"))

    def look(self, now: float) -> None:
        """Start whichever samples are due."""
        for sample, due in self._due.items():
            if now >= due and (subjects := self._subjects()):
                self._due[sample] = float("inf")
                background.start(sample(subjects))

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
            if slot.watch and slot.watch.lasting and slot.group and slot.pid and not slot.is_ending:
                spec = slot.group.known_spec.spec
                sandbox = sandbox_path(self._workspace, slot.directory, spec, slot.watch.task.id)
                numbers = (progress_file.CPU_BEFORE_S, progress_file.LEFT_MB, progress_file.SHARED_MB)
                before_s, left_mb, shared_mb = (
                    progress_file.read(slot.progress_fd, number) for number in numbers
                )
                if progress_file.began_at(slot.progress_fd) > time.monotonic():
                    before_s = float("inf")  # Imports and the initializer are not the call's own work.
                subjects.append(
                    _Subject(
                        slot,
                        slot.watch,
                        slot.group.allocation,
                        spec.enforce,
                        sandbox,
                        before_s,
                        left_mb,
                        shared_mb,
                        spec.retry_on_loss,
                    )
                )
        return subjects

    async def _sample_memory(self, subjects: list[_Subject]) -> None:
        idle = {
            slot.pid: progress_file.read(slot.progress_fd, progress_file.SHARED_MB)
            for slot in self._pool.idle.values()
        }
        samples, idle_mb, cost_s = await threads.shared.run(_read_memory, subjects, idle)
        self._due[self._sample_memory] = time.monotonic() + max(_LEAST_GAP_S, cost_s / _SHARE_OF_TIME)
        for subject, sample in zip(subjects, samples, strict=True):
            peak = subject.watch.peak
            peak.memory_mb = max(peak.memory_mb, sample.memory_mb - subject.left_mb)
            peak.cpu_s = max(peak.cpu_s, sample.cpu_s)
            if sample.mapped_mb > _MAPPED_MB and subject.slot.watch is subject.watch:
                progress_file.write(subject.slot.progress_fd, progress_file.MAPS_FILES, True)
        sizes = [sample.memory_mb for sample in samples]
        templates_mb = sum({subject.shared_mb for subject in subjects})
        if sum(sizes) + templates_mb + idle_mb > self._capacity.resources.memory_mb:
            self._pool.end_idle()
        self._judge(subjects, sizes, "memory", Outcome.MEMORY, templates_mb)

    async def _sample_disk(self, subjects: list[_Subject]) -> None:
        def read() -> tuple[list[float], float]:
            began = time.thread_time()
            places = ((subject.sandbox, checkpoint.path_in(subject.slot.directory)) for subject in subjects)
            return [sum(map(disk.bytes_used, paths)) / MB for paths in places], time.thread_time() - began

        sizes, cost_s = await threads.shared.run(read)
        self._due[self._sample_disk] = time.monotonic() + max(2 * _LEAST_GAP_S, cost_s / _SHARE_OF_TIME)
        for subject, size in zip(subjects, sizes, strict=True):
            subject.watch.peak.disk_mb = max(subject.watch.peak.disk_mb, size)
        self._judge(subjects, sizes, "disk", Outcome.DISK)

    def _judge(
        self,
        subjects: list[_Subject],
        sizes: list[float],
        noun: str,
        outcome: Outcome,
        common_mb: float = 0.0,
    ) -> None:
        """End those over their limits. If the rest overfill the worker, end the one most over its share."""
        within = []
        for subject, size in zip(subjects, sizes, strict=True):
            if subject.slot.watch is not subject.watch:
                continue
            own_mb = size - subject.left_mb if outcome is Outcome.MEMORY else size
            if 0 < (limit_mb := getattr(subject.allocation, f"{noun}_limit_mb")) < own_mb:
                self._kill_task(subject.slot, KillReason(outcome, *over_limit(noun, own_mb, limit_mb)))
            else:
                within.append((size - getattr(subject.allocation, f"{noun}_mb"), size, own_mb, subject))
        if not within:
            return
        _, size, own_mb, greediest = max(within, key=lambda entry: entry[0])
        room_mb = getattr(self._capacity.resources, f"{noun}_mb")
        if not greediest.enforce:
            room_mb = max(room_mb, getattr(self._capacity.detected, f"{noun}_mb"))
        if common_mb + sum(entry[1] for entry in within) <= room_mb:
            return
        if own_mb < size * 3 / 4 and greediest.repeatable:
            kill_reason = KillReason(
                Outcome.RETURNED, "earlier calls had filled its process, so it needs a new one"
            )
        else:
            evidence = f"it had taken {show_size(size + common_mb)} of the worker's {show_size(room_mb)}"
            kill_reason = KillReason(outcome, f"the worker ran out of {noun}", evidence)
        self._kill_task(greediest.slot, kill_reason)


def _read_memory(subjects: list[_Subject], idle: dict[int, float]) -> tuple[list[_Sample], float, float]:
    """The samples, the idle slots' memory, and the CPU time that this took. `idle` has what each shares."""
    began, children = time.thread_time(), process_tree.census()
    by_pid = {process.pid: process for processes in children.values() for process in processes}
    samples = []
    for subject in subjects:
        below = process_tree.descendants(subject.slot.pid, children)
        warm = by_pid.get(subject.slot.pid) if subject.slot.key else None
        samples.append(_sample(subject, [*below, warm] if warm else below))
    idle_mb = sum(
        held_mb(process_tree.read_proc(pid, "status")) - shared_mb
        for pid, shared_mb in idle.items()
        if pid in by_pid
    )
    return samples, idle_mb, time.thread_time() - began


def _sample(subject: _Subject, tree: list[process_tree.Process]) -> _Sample:
    statuses = [process_tree.read_proc(process.pid, "status") for process in tree]
    held = list(map(held_mb, statuses))
    memory_mb = sum(held) - subject.shared_mb
    if len(tree) > 1 and memory_mb - subject.left_mb > subject.watch.peak.memory_mb:
        # Forked processes share pages, which would otherwise count once for each.
        memory_mb = min(memory_mb, sum(map(_proportional_mb, tree, held)))
    cpu_s = sum(process.cpu_s for process in tree) - subject.cpu_before_s
    mapped_mb = max((process_tree.size_in(status, b"RssFile") for status in statuses), default=0.0)
    return _Sample(max(0.0, cpu_s), max(0.0, memory_mb), mapped_mb)


def _proportional_mb(process: process_tree.Process, whole_mb: float) -> float:
    report = process_tree.read_proc(process.pid, "smaps_rollup")
    return min(
        whole_mb, process_tree.size_in(report, b"Pss") - process_tree.size_in(report, b"Pss_File") or whole_mb
    )
