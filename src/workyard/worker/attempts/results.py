"""Results, and the blobs that they name, from the end of an attempt until the manager has journaled it.

A batch system ends a job by signalling its processes one by one, so a task may be hit before its worker. Its
exit status then means nothing: a tool that traps SIGTERM, say, leaves a cut file and exits with 0.
So a result that a signal could have shaped is *unconfirmed*, and is kept back for a moment. If the worker is
told to stop meanwhile, the attempt counts as evicted, and if the worker is killed, the result dies with it.
The manager hears at once that the attempt's room is free, so the wait delays a result but no other task.
It is also shown a rule's success, on which the next rules may start: see `scheduler.tasks.early_starts`.
"""

import asyncio
from collections.abc import Callable, Container, Sequence
from operator import attrgetter

from workyard.model.data import Blob
from workyard.model.reports import TERMINATED, cut_short, describe, detail_of
from workyard.model.result import Detail, Outcome, Result
from workyard.worker import background
from workyard.worker.attempts.checkup import Checkup, lost
from workyard.worker.cache.cache import Cache, Hold
from workyard.worker.engine import Listener
from workyard.worker.task.outbox import blobs_left

_WAIT_S = 0.25
_TERMINATED_WAIT_S = 1.0
"""A death by SIGTERM is most likely the end of the job, so it is worth a longer wait."""
_id_of = attrgetter("id")


class PendingResults:
    def __init__(self, cache: Cache, checkup: Checkup, listener: Callable[[], Listener]) -> None:
        self.by_id: dict[int, Result] = {}
        """Those that have been reported."""
        self._unconfirmed: dict[int, Result] = {}
        self._cache, self._checkup, self._listener = cache, checkup, listener
        self._holds: dict[int, Hold] = {}

    def __bool__(self) -> bool:
        return bool(self.by_id or self._unconfirmed)

    def attempts(self) -> dict[int, int]:
        return {task: result.attempt for task, result in (self.by_id | self._unconfirmed).items()}

    def add(self, results: list[Result], directory: bytes, *, of_rules: bool) -> None:
        """Report them, now or shortly. `directory` is that of the slot, which holds their blobs."""
        if detailed := [result for result in results if result.detail]:
            if spoiled := self._adopt_blobs(detailed, directory):
                results = [spoiled.get(result.id, result) for result in results]
                detailed = [result for result in detailed if result.id not in spoiled]
            if unconfirmed := [result for result in detailed if detail_of(result).unconfirmed]:
                self._keep_back(unconfirmed, of_rules)
                results = [result for result in results if not (result.detail and result.detail.unconfirmed)]
        self._report(results)

    def overrule(self, outcome: Outcome, summary: str) -> None:
        """Report the unconfirmed results as interrupted."""
        taken, self._unconfirmed = self._unconfirmed, {}
        self._report([cut_short(result, outcome, summary) for result in taken.values()])

    def ack(self, ids: Sequence[int], attempts: Sequence[int]) -> None:
        by_id = self.by_id
        for task, attempt in zip(ids, attempts, strict=False):
            result = by_id.pop(task, None)
            if result is not None and result.attempt > attempt:
                by_id[task] = result
        if self._holds:
            for task in self._holds.keys() & ids:
                if task not in by_id and task not in self._unconfirmed:
                    del self._holds[task]

    def drop(self, ids: Container[int]) -> None:
        self.by_id = {task: result for task, result in self.by_id.items() if task not in ids}
        self._unconfirmed = {task: result for task, result in self._unconfirmed.items() if task not in ids}
        self._holds = {task: hold for task, hold in self._holds.items() if task not in ids}

    def lose(self, digest: bytes) -> bool:
        """The blob is gone. Replace the results that name it, for the next connection. Says if any did."""
        naming = [task for task, hold in self._holds.items() if digest in hold.digests and task in self.by_id]
        for task in naming:
            self.by_id[task] = lost(self.by_id[task], "its result was deleted from the worker's directory")
            del self._holds[task]
        return bool(naming)

    def _adopt_blobs(self, results: list[Result], directory: bytes) -> dict[int, Result]:
        """Returns what to report in place of those whose blobs could not be kept."""
        if not (naming := [result for result in results if _names_blobs(detail_of(result))]):
            return {}
        try:
            left = blobs_left(directory)
            self._holds |= {result.id: self._cache.adopt(left.get(result.id, {})) for result in naming}
        except OSError as error:
            trouble = self._checkup.examine(directory) or describe(error)
            return {result.id: lost(result, trouble) for result in naming}
        return {}

    def _report(self, results: list[Result]) -> None:
        if results:
            self.by_id.update(zip(map(_id_of, results), results, strict=True))
            self._listener().done(results)

    def _keep_back(self, results: list[Result], of_rules: bool) -> None:
        self._unconfirmed.update((result.id, result) for result in results)
        self._listener().ended([it if of_rules and not it.outcome else _bare(it) for it in results])
        terminated = any(detail_of(result).exit_code in TERMINATED for result in results)
        background.start(self._confirm(results, _TERMINATED_WAIT_S if terminated else _WAIT_S))

    async def _confirm(self, results: list[Result], wait_s: float) -> None:
        await asyncio.sleep(wait_s)
        # If this process was kept waiting for a core, a signal may be due too. The loop takes one turn to
        # read it, and another to run its handler.
        for _ in range(2):
            await asyncio.sleep(0)
        confirmed = [result for result in results if self._unconfirmed.get(result.id) is result]
        for result in confirmed:
            del self._unconfirmed[result.id]
            detail_of(result).unconfirmed = False
        self._report(confirmed)


def _bare(result: Result) -> Result:
    detail = Detail(outcome=result.outcome) if result.outcome else None
    return Result(result.id, result.attempt, result.run_s, b"", detail)


def _names_blobs(detail: Detail) -> bool:
    if type(detail.stdout) is Blob or type(detail.stderr) is Blob:
        return True
    if not detail.parts and not detail.outputs:
        return False
    outputs = (entry.data for entries in detail.outputs for entry in entries)
    return any(type(data) is Blob for data in (*detail.parts, *outputs))
