"""How a user steers a run. Each is both a client's request and an event for the scheduler.

Each docstring starts with the type of the answer.
"""

from msgspec import Struct

from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.resources import Resources


class _Steering(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class CancelTasks(_Steering, frozen=True):
    """int: how many were cancelled."""

    ids: list[int] = []
    category: str | None = None
    at_once: bool = False
    """Allow no grace, since another attempt is about to use the same files."""


class FailUnfit(_Steering, frozen=True):
    """int: how many waiting tasks of this Demand were failed. None are, if a connected worker fits them."""

    category: str
    least: Resources
    features: tuple[str, ...]
    message: str
    nodes: int = 1


class Drain(_Steering, frozen=True):
    """int: how many workers, named by id or by host, will finish their tasks and exit."""

    worker: str
    undo: bool = False


class Block(_Steering, frozen=True):
    """None. Give no new tasks to a host, or to the host of a worker. Undoing None unblocks all."""

    host: str | None
    seconds: float | None = None
    undo: bool = False


class Reopen(_Steering, frozen=True):
    """bool: whether the category was halted or probing."""

    category: str


class DismissIdle(_Steering, frozen=True):
    """int: how many idle workers were told to exit."""

    limit: int | None = None


class SetPolicy(_Steering, frozen=True):
    """None."""

    policy: Policy


class SetCategory(_Steering, frozen=True):
    """None."""

    category: str
    policy: CategoryPolicy


Steering = CancelTasks | FailUnfit | Drain | Block | Reopen | DismissIdle | SetPolicy | SetCategory
