"""What a worker brings."""

import sys

from msgspec import Struct

from workyard.model.resources import Resources

PYTHON = f"{sys.implementation.name}-{sys.version_info[0]}.{sys.version_info[1]}"


class Offer(Struct, omit_defaults=True, kw_only=True):
    worker: str
    """Names the worker process, uniquely and across its connections: "<host>-<pid>-<random>"."""
    host: str
    resources: Resources
    largest: Resources | None = None
    """A relay's largest single worker."""
    sizes: tuple[Resources, ...] = ()
    """Those of a relay's workers that no other one of them covers."""
    indivisible: tuple[str, ...] = ()
    """The resources of which it gives only whole amounts, such as those that are lists of items."""
    pins: bool = False
    """Whether it has a CPU for each core that it offers, and can keep tasks to them."""
    workers: int = 1
    """How many workers a relay stands for."""
    features: tuple[str, ...] = ()
    exclusive: bool = False
    """Takes only tasks that ask for one of its features."""
    python: str = ""
    """Empty if it runs no functions."""
    time_left_s: float | None = None
    queues: bool = True
    """Whether it accepts prefetched tasks and hands them back on request."""
    runs_chains: bool = False
    """Whether it heeds `Extra.follows`."""
    local: bool = False
    """Started by the program itself, so never released for being idle."""
    os: str = ""
    arch: str = ""
    version: str = ""
    group: str = ""
    """Workers of one group can be the nodes of one task."""
    node_name: str = ""
    """Its host's name in the batch system, if that has its own."""
    factory: str = ""
    job: str = ""
    """Its id in the batch system."""
    node: Resources | None = None
    """The memory and disk of the whole machine, of which its job may have a part."""
    dies_of_oom: bool = False
    """If one task runs its job out of memory, the kernel kills all of the job."""
