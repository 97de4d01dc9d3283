"""The files of a rule that is sent before its parent has run. See `scheduler.placement.chains`."""

import os
from collections.abc import Iterator

from workyard.model.task import Spec, Task


def follows(task: Task, before: Task) -> bool:
    """Only in a chain is a task assigned together with its parent."""
    return bool(task.extra and before.id in [parent.id for parent in task.extra.parents])


def in_batches(tasks: list[Task], size: int) -> Iterator[list[Task]]:
    """A batch is longer where it would part a chain."""
    start = 0
    while start < len(tasks):
        end = start + size
        while end < len(tasks) and follows(tasks[end], tasks[end - 1]):
            end += 1
        yield tasks[start:end]
        start = end


def passed_on(spec: Spec, leader: Task, follower: Task) -> set[bytes] | None:
    """The paths that the one makes for the other. None if the follower has to wait. Blocks on the disk."""
    assert leader.extra and follower.extra
    staged = {}
    for output in leader.extra.outputs or ():
        # What another host writes in place may be slow to show here, and so must be waited for.
        if output.shallow or output.keep or (spec.output_grace_s and not output.staged):
            return None
        staged[output.path] = output.staged
    for given in follower.extra.inputs or ():
        # Any other input might hold the leader's outputs, or be another name for one.
        if not (given.staged == staged[given.path] if given.path in staged else os.path.isfile(given.path)):
            return None
    for output in follower.extra.outputs or ():
        # An old output must stay if the leader fails, and a sandbox gets only the directories that exist.
        if os.path.lexists(output.path) or (
            b"/" in output.name and not os.path.isdir(os.path.dirname(output.path))
        ):
            return None
    return set(staged)
