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


class Site(NamedTuple):
    """What the batch system is known to be able to grant."""

    nodes: tuple[Resources, ...] = (UNLIMITED,)
    time_s: float = math.inf
    timed: bool = True  # jobs must say how long they will last
    max_workers: int | None = None
    place: str = ""
    whole_nodes: bool = False  # a job is given, and charged for, all of its node
    warnings: tuple[str, ...] = ()
