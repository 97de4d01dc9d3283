"""Run each follower straight after its leader, with the leader's files. See `scheduler.placement.chains`."""

import os
import stat
from collections.abc import Callable

from workyard.blobs import archive
from workyard.blobs.digests import DigestCache
from workyard.model.data import LINK_LIMIT, TreeEntry
from workyard.model.reports import detail_of
from workyard.model.result import Outcome, Result, failure
from workyard.model.task import Task, leader_of


class Chains:
    """Those of one order."""

    def __init__(self, run: Callable[[Task], Result], tasks: list[Task]) -> None:
        self._run, self._leaders = run, set(map(leader_of, tasks))
        self._contents = DigestCache(b"")
        self._leader = 0
        """The last task, if another can follow it."""
        self._made: dict[bytes, list[TreeEntry]] = {}
        """By destination, the outputs from its sandbox."""

    def run(self, task: Task) -> Result:
        if task.extra and task.extra.follows:
            if task.extra.follows != self._leader:
                return failure(task.id, task.attempt, Outcome.RETURNED, "")
            for given in task.extra.inputs or ():
                given.entries = self._made.get(given.path, given.entries)
        result = self._run(task)
        can_lead = task.id in self._leaders and not result.outcome and self._note_outputs(task, result)
        self._leader = task.id if can_lead else 0
        return result

    def _note_outputs(self, task: Task, result: Result) -> bool:
        """False if the manager has to deal with them first: any is large, missing or unlisted."""
        detail, outputs = detail_of(result), (task.extra and task.extra.outputs) or []
        sent = zip(outputs, detail.outputs, strict=False)
        self._made = {output.path: entries for output, entries in sent if output.staged}
        if any(detail.outputs[len(outputs) :]) or any(map(archive.blobs_in, self._made.values())):
            return False
        in_place = [output.path for output in outputs if not output.staged]
        try:
            for status in map(os.lstat, in_place):
                if not stat.S_ISREG(status.st_mode) or status.st_size > LINK_LIMIT:
                    return False
            detail.stamps = list(map(self._contents.stamp, in_place))
        except OSError:
            return False
        return True
