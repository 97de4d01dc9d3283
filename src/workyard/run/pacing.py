"""`--halt` and `--delay`, which the scheduler enforces for the run's category."""

import math
from typing import NamedTuple

from workyard.model.policy import CategoryPolicy, Halt, HaltOn
from workyard.model.units import parse_duration_s


class HaltFlag(NamedTuple):
    on: HaltOn
    amount: float
    is_percent: bool
    kills: bool


def policy_for(halt: HaltFlag | None, delay: str | None, total: int | None) -> CategoryPolicy | None:
    """A percentage needs the `total`."""
    gap_s = parse_duration_s(delay, "--delay") if delay else 0.0
    if halt is None:
        return CategoryPolicy(start_gap_s=gap_s) if gap_s else None
    tasks = math.ceil(halt.amount * (total or 1) / 100 if halt.is_percent else halt.amount)
    return CategoryPolicy(start_gap_s=gap_s, halt=Halt(halt.on, tasks, halt.kills))
