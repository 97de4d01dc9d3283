"""Keep a worker's own trouble from being blamed on its tasks.

A cleaner of /tmp, a full disk or a failing one makes tasks fail in every way there is, so the failure itself
shows nothing. Instead the worker looks at its workspace before it reports any failure, or the success of a
task whose files were there:

    all is well           the results go out as they are
    something is wrong    they go out as LOST, and the worker makes what is missing and empties its cache
    it stays wrong        the worker leaves

A lost task runs again with no retry spent, but only so often: the cause may be the task itself. Other tasks
go on through a mending, but their slots are *doubted*: they may have lost files too, which shows only later.
"""

import asyncio
import contextlib
import errno
import os
from collections.abc import Callable, Iterable

from workyard.blobs.sandbox_rules import needs_sandbox
from workyard.model.errors import WorkerFailed, WorkyardError
from workyard.model.reports import describe
from workyard.model.result import Outcome, Result, failure
from workyard.model.task import Task
from workyard.model.units import MB
from workyard.worker.attempts.groups import AttemptGroup
from workyard.worker.cache.cache import Cache
from workyard.worker.machine import disk

_FULL_BYTES = 64 * MB
"""A disk with less left counts as full, unless it had little more when the worker began."""
_SETTLE_S, _TRIES = 0.5, 10
"""Whatever is deleting files needs a moment to finish, and so do slots that are giving up their room."""
_BLAMELESS = (Outcome.SUCCESS, Outcome.RETURNED, Outcome.EVICTED)


class Checkup:
    """`on_found` is told what was wrong, `on_mended` that tasks may start again, and `on_failed` to leave."""

    def __init__(self, cache: Cache, on_found: Callable[[str], None], on_mended: Callable[[], None]) -> None:
        self.on_failed: Callable[[], None]
        self.trouble = ""
        """What is wrong now. No task starts meanwhile."""
        self.fatal: WorkyardError | None = None
        """Why the worker is leaving."""
        self._cache, self._workspace = cache, cache.workspace
        self._on_found, self._on_mended = on_found, on_mended
        self._share_bytes = self._workspace.free_bytes() // 4
        """Tasks that hold this much of a full disk have filled it themselves."""
        self._doubted: dict[bytes, str] = {}
        """What was wrong, by the slot's directory."""

    def screen(self, results: list[Result], directory: bytes, group: AttemptGroup | None) -> list[Result]:
        """Those to report in their place. `directory` is their slot's, and `group` its order."""
        failed = [r.detail for r in results if r.detail and r.detail.outcome not in _BLAMELESS]
        trouble = self.trouble or self._doubted.get(directory, "")
        if not trouble and failed:
            used_mb = max(detail.usage.disk_mb if detail.usage else 0 for detail in failed)
            held = group.hold.digests if group and group.hold else []
            trouble = self._mend(self._find_missing(directory, held) or self._find_unwritable(used_mb))
        elif not trouble and group and _sandboxed(group, group.tasks[:1]):
            trouble = self._mend(self._find_missing(directory))
        if not trouble:
            return results
        private = _sandboxed(group, group.tasks) if group else set()
        return [lost(r, trouble, bool(directory)) if r.outcome or r.id in private else r for r in results]

    def examine(self, directory: bytes = b"", held: Iterable[bytes] = ()) -> str:
        """What is wrong, if anything. It is then being mended."""
        return self.trouble or self._mend(self._find_missing(directory, held) or self._find_unwritable())

    def give_up(self, error: WorkyardError) -> None:
        if not self.fatal:
            self.trouble, self.fatal = error.args[0], error
            self.on_failed()

    def doubt(self, directories: Iterable[bytes], trouble: str) -> None:
        self._doubted |= dict.fromkeys(directories, trouble)

    def doubts(self, directory: bytes) -> bool:
        return directory in self._doubted

    def forget(self, directory: bytes) -> None:
        self._doubted.pop(directory, None)

    def _mend(self, trouble: str) -> str:
        if trouble:
            self.trouble = trouble
            self._on_found(trouble)
            asyncio.get_running_loop().call_later(_SETTLE_S, self._try_mending, _TRIES)
        return trouble

    def _try_mending(self, tries_left: int) -> None:
        if self.fatal:
            return
        with contextlib.suppress(OSError):
            self._workspace.make()
            self._cache.start_over()
        if not (trouble := self._find_missing() or self._find_unwritable()):
            self.trouble = ""
            self._on_mended()
        elif tries_left > 1:
            asyncio.get_running_loop().call_later(_SETTLE_S, self._try_mending, tries_left - 1)
        else:
            self.give_up(
                WorkerFailed(trouble, hint="mend that disk, or give the worker another with --workdir DIR")
            )

    def _find_missing(self, directory: bytes = b"", held: Iterable[bytes] = ()) -> str:
        try:
            for path in filter(None, (self._workspace.cache, directory)):
                os.lstat(path)
            for digest in filter(self._cache.__contains__, held):
                os.lstat(self._cache.path(digest))
        except OSError as error:
            return _worded(error)
        return ""

    def _find_unwritable(self, used_mb: float = 0.0) -> str:
        """`used_mb` is the size of a failed task's sandbox, which its slot may be clearing just now."""
        workspace = self._workspace
        try:
            workspace.try_writing(min(_FULL_BYTES, self._share_bytes))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                taken = disk.bytes_used(workspace.root) - disk.bytes_used(workspace.cache)
                if max(taken, used_mb * MB) > self._share_bytes:
                    return ""
            return _worded(error)
        return ""


def _worded(error: OSError) -> str:
    return f"cannot use the worker's directory: {describe(error)}"


def lost(result: Result, trouble: str, started: bool = True) -> Result:
    """What to report of an attempt that the worker's trouble may have spoiled."""
    if result.outcome is Outcome.RETURNED or (result.outcome is Outcome.STAGING and not started):
        return failure(result.id, result.attempt, Outcome.RETURNED, "")
    return failure(result.id, result.attempt, Outcome.LOST, trouble, result.run_s)


def _sandboxed(group: AttemptGroup, tasks: list[Task]) -> set[int]:
    known_spec = group.known_spec
    return {task.id for task in tasks if needs_sandbox(known_spec.spec, task, known_spec.sees_origin)}
