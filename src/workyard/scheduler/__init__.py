"""Every decision, as a state machine: no socket, clock, disk or thread. docs/scheduler.md has the map."""

from workyard.scheduler import events
from workyard.scheduler.scheduler import Scheduler

__all__ = ["Scheduler", "events"]
