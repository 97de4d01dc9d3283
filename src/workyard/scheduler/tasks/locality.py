"""Sending a task to the worker that keeps its parents' temporary results."""

import math
from collections import Counter

from workyard.model.data import Blob
from workyard.model.task import Parent
from workyard.scheduler.state.entities import TaskRecord
from workyard.scheduler.state.state import State

BYTES_PER_S = 200e6
MOST_WAIT_S = 2.0
"""Beyond the time that moving the data would take."""


def prefer(state: State, record: TaskRecord, parents: list[Parent]) -> float | None:
    """Choose a worker for a task that has just become ready. Gives how long it should wait for that one."""
    kept: Counter[str] = Counter()
    for parent in parents:
        if parent.result and (detail := parent.result.detail) and detail.kept_on:
            kept[detail.kept_on] += sum(part.size for part in detail.parts if isinstance(part, Blob))
    if not kept:
        return None
    # The least step up puts it ahead of its equals, so a reduction goes depth first and frees data early.
    record.priority = math.nextafter(record.task.priority, math.inf)
    name, size = kept.most_common(1)[0]
    worker = state.pool.workers.get(name)
    if worker is None or not worker.usable or len(state.pool.workers) == 1:
        return None
    record.ensure_history().near = name
    return size / BYTES_PER_S + min(2 * record.category.recent_s, MOST_WAIT_S)
