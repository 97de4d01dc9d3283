"""The scheduler's record of an unfinished task."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from msgspec import Struct

from workyard.model.result import Result
from workyard.model.task import Request, Spec, Task
from workyard.scheduler.needs import UNSTATED

if TYPE_CHECKING:
    from workyard.scheduler.category import Category, Standing
    from workyard.scheduler.lane import Lane
    from workyard.scheduler.worker import Grant

BLOCKED: Final = "blocked"  # on a parent, a start time or a retry's delay
WAITING: Final = "waiting"  # in its lane
SENT: Final = "sent"  # in a grant
AWAITED: Final = "awaited"  # started by an earlier manager, on a worker that has yet to return
HELD: Final = "held"  # failed on a worker that is in doubt
LOOSE: Final = "loose"  # between two of the above within one event, or settled


class Past(Struct, gc=False):
    """What earlier attempts left behind. Most tasks never have one."""

    starts: int = 0
    losses: int = 0
    retried_on: tuple[tuple[Standing, int], ...] = ()
    """Where each failure was that cost a retry, and how often that worker had been convicted by then."""
    evictions: int = 0
    aborts: int = 0
    stranded: int = 0
    """How often it was prefetched to a worker that was then lost."""
    last_worker: str = ""
    """May still hold the current attempt."""
    charged: bool = False
    """Whether losing `last_worker` counted in `losses`."""
    needs_s: float = 0.0
    grown: Request = UNSTATED
    floor: Request = UNSTATED
    unstaged_on: frozenset[str] = frozenset()
    shunned_host: str = ""
    near: str = ""
    """The worker that keeps its data. This and `shunned_host` are preferences, which lapse."""
    result: Result | None = None
    """The failure to deliver if no further attempt can be made."""
    held_by: Standing | None = None
    is_probe: bool = False
    resume_at: float = 0.0


class Job(Struct, gc=False, eq=False):
    task: Task
    spec: Spec
    lane: Lane
    since: float
    priority: float
    """The task's own, or a step above it: see `locality`."""
    state: str = LOOSE
    grant: Grant | None = None
    past: Past | None = None
    parents_left: int = 0

    @property
    def category(self) -> Category:
        return self.lane.category

    def history(self) -> Past:
        if self.past is None:
            self.past = Past()
        return self.past
