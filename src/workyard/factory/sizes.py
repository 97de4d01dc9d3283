"""The sizes of jobs, and of the nodes that run them."""

import math
from typing import NamedTuple

from workyard.model.resources import KINDS, Resources

UNLIMITED = Resources.of(dict.fromkeys(KINDS, 2**50))


class JobShape(NamedTuple):
    """What one job asks of the batch system."""

    size: Resources
    """Zero memory or disk leaves the amount to the site."""
    time_s: float = math.inf
    nodes: int = 1
    """Each is of that size, and has a worker."""

    def __str__(self) -> str:
        return f"{self.nodes:,} nodes of {self.size}" if self.nodes > 1 else str(self.size)


class Site(NamedTuple):
    """What the batch system is known to be able to grant."""

    nodes: tuple[Resources, ...] = (UNLIMITED,)
    time_s: float = math.inf
    timed: bool = True  # jobs must say how long they will last
    max_workers: int | None = None
    place: str = ""
    whole_nodes: bool = False  # a job is given, and charged for, all of its node
    warnings: tuple[str, ...] = ()
    most_nodes: float = 1  # in one job
    one_group: bool = False  # the workers of separate jobs can be the nodes of one task
