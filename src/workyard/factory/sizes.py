"""The room in a worker, and the sums that the planner does with it."""

import math
from typing import NamedTuple

from workyard.model.task import Resources
from workyard.model.units import count, show_size


class Size(NamedTuple):
    """In a job request, 0 memory or disk leaves the amount to the site."""

    cores: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    gpus: int = 0

    @classmethod
    def of(cls, resources: Resources) -> "Size":
        return cls(resources.cores, resources.memory_mb, resources.disk_mb, resources.gpus)

    def holds(self, task: "Size") -> int:
        """How many such tasks fit at once."""
        return max(0, min((have // need for have, need in zip(self, task, strict=True) if need), default=1))

    def less(self, task: "Size", number: int) -> "Size":
        return Size(*(have - need * number for have, need in zip(self, task, strict=True)))

    def __str__(self) -> str:
        parts = (
            count(self.cores, "core"),
            f"{show_size(self.memory_mb)} of memory",
            f"{show_size(self.disk_mb)} of disk",
            count(self.gpus, "GPU"),
        )
        return ", ".join(part for part, amount in zip(parts, self, strict=True) if amount) or "a whole worker"


UNLIMITED = Size(*[2**50] * 4)


class JobShape(NamedTuple):
    """What one job asks of the batch system."""

    size: Size
    time_s: float = math.inf


class Site(NamedTuple):
    """What the batch system is known to be able to grant."""

    nodes: tuple[Size, ...] = (UNLIMITED,)
    time_s: float = math.inf
    timed: bool = True  # jobs must say how long they will last
    max_workers: int | None = None
    place: str = ""
