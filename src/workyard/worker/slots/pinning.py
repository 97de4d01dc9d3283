"""Choosing CPUs of their own for pinned tasks.

A task gets CPUs of one NUMA domain if any has enough free: that of its GPU, or else the fullest, which keeps
the others whole. Otherwise it gets them from as few domains as will do.
"""

import os
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from workyard.worker.machine import topology
from workyard.worker.slots.claims import Claims


class Cpus:
    def __init__(self, gpu_variable: str, root: Path) -> None:
        self.free = os.sched_getaffinity(0)
        self._gpu_variable, self._root = gpu_variable, root
        self._claims = Claims()

    @cached_property
    def _domains(self) -> dict[int, int]:
        return topology.cpu_domains(self._root)

    @cached_property
    def _gpu_domains(self) -> dict[str, int]:
        return topology.gpu_domains(self._gpu_variable, self._root)

    def free_near(self, gpu: str) -> int:
        domain = self._gpu_domains.get(gpu)
        return sum(self._domains.get(cpu) == domain for cpu in self.free)

    def take(self, number: int, gpus: Collection[str]) -> tuple[int, ...]:
        """Those that another worker on this host has pinned are taken only if there are no others."""
        near, unclaimed = {self._gpu_domains.get(gpu) for gpu in gpus}, set(self.free)
        while True:
            is_crowded = len(unclaimed) < number
            chosen = self._choose(self.free if is_crowded else unclaimed, number, near)
            theirs = [cpu for cpu in chosen if not self._claims.take(f"cpu-{cpu}")]
            if is_crowded or not theirs:
                self.free.difference_update(chosen)
                return tuple(sorted(chosen))
            self.give_back(chosen)
            unclaimed.difference_update(theirs)

    def give_back(self, cpus: Collection[int]) -> None:
        self.free.update(cpus)
        for cpu in cpus:
            self._claims.release(f"cpu-{cpu}")

    def _choose(self, among: set[int], number: int, near: set[int | None]) -> list[int]:
        free = defaultdict(list)
        for cpu in sorted(among):
            free[self._domains.get(cpu)].append(cpu)
        if roomy := [domain for domain, cpus in free.items() if len(cpus) >= number]:
            return free[min(roomy, key=lambda domain: (domain not in near, len(free[domain])))][:number]
        order = sorted(free, key=lambda domain: (domain not in near, -len(free[domain])))
        return [cpu for domain in order for cpu in free[domain]][:number]
