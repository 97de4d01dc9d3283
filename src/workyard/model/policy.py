"""Settings that steer the scheduler, for a whole run and for one category."""

from typing import Literal

from msgspec import Struct

from workyard.model.resources import Request, Resources

Sizing = Literal["auto", "fixed", "max", "min-waste", "max-throughput"]


class Policy(Struct, omit_defaults=True, kw_only=True):
    on_failures: Literal["halt", "continue"] = "halt"
    fast_abort: float = 0.0
    """Run again any attempt that takes this many times its category's mean. Zero is off."""
    max_running: int | None = None
    wait_for_workers: int = 0
    fixed_pool: bool = False
    """No other worker will come, so a task that fits none fails."""
    pool_resources: Resources = Resources()
    """The run's own, for all workers' tasks together. They are fixed for the manager's life."""
    proportional: bool = True
    whole_shares: bool = True
    """This and `proportional` adjust Work Queue's allocation rules."""
    steady_tasks: int = 25
    """How many results make a category's learned size steady."""


HaltOn = Literal["fail", "success", "done"]


class Halt(Struct, frozen=True):
    """Start no more of a category's tasks once so many have failed, succeeded or ended."""

    on: HaltOn
    tasks: int
    kills: bool = False
    """Also stop those that are running."""


class CategoryPolicy(Struct, omit_defaults=True, kw_only=True):
    sizing: Sizing = "auto"
    least: Request = Request()
    most: Request = Request()
    first_guess: Request = Request()
    timeout_s: float | None = None
    max_running: int | None = None
    fast_abort: float | None = None
    """None follows the run's policy."""
    start_gap_s: float = 0.0
    """The least time between two of its starts."""
    halt: Halt | None = None
