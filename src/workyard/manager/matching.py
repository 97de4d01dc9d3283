"""Find the earlier task that a submission repeats, and say whether its result still stands.

Identical submissions pair off with their earlier twins in order, which is what an occurrence number
would do. This reads files, so it runs on a thread.
"""

import functools
import os
from collections import deque
from typing import NamedTuple

from workyard.journal.ledger import Ledger, Line, blobs_of
from workyard.manager import identity
from workyard.manager.contents import Contents, watch
from workyard.model.data import Stamp
from workyard.model.result import Outcome
from workyard.model.task import Extra, Spec, Task, When
from workyard.model.units import show_path

_PLAIN = Extra()


class Verdict(NamedTuple):
    line: Line | None
    reason: str = ""
    """Why the earlier task cannot stand for this one; empty if it can, whether or not it has ended."""
    evidence: str = ""


class Matcher:
    def __init__(self, ledger: Ledger, contents: Contents, session_start: int, session_end: int) -> None:
        """The ids between `session_start` and `session_end` are the submitting session's own."""
        self._ledger = ledger
        self._contents = contents
        self._specs: dict[int, bytes] = {}
        self._twins: dict[bytes, Line | deque[Line]] = {}
        self.confirmed: dict[bytes, bytes] = {}
        """The marks that files were found to match. Good only for one batch of submissions."""
        self._firsts: dict[int, int] = {}
        own = range(session_start, session_end)
        taken = {earlier for new, earlier in ledger.reused.items() if new in own}
        for line in sorted(ledger.lines.values(), key=lambda line: line.first):
            if line.task.id not in own and line.task.id not in taken:
                self._add(line)

    def _add(self, line: Line) -> None:
        key = self._identity(line.spec, line.task)
        twins = self._twins.setdefault(key, line)
        if isinstance(twins, deque):
            twins.append(line)
        elif twins is not line:
            self._twins[key] = deque([twins, line])

    @functools.cached_property
    def _labelled(self) -> dict[str, Line]:
        lines = sorted(self._ledger.lines.values(), key=lambda line: line.first)
        return {line.task.extra.label: line for line in lines if line.task.extra and line.task.extra.label}

    def _identity(self, spec: Spec, task: Task) -> bytes:
        if spec.id not in self._specs:
            self._specs[spec.id] = identity.of_spec(spec)
        parents = [self._first(parent.id) for parent in task.extra.parents] if task.extra else []
        return identity.of_task(spec, self._specs[spec.id], task, parents)

    def _first(self, task_id: int) -> int:
        line = self._ledger.lines.get(task_id)
        return line.first if line else self._firsts.get(task_id, task_id)

    def match(self, spec: Spec, task: Task, aliases: dict[int, int]) -> Verdict:
        """`aliases` maps the session's ids to those of the earlier tasks that stood for them."""
        extra = task.extra or _PLAIN
        for parent in extra.parents:
            parent.id = aliases.get(parent.id, parent.id)
        key = self._identity(spec, task)
        line = self._twins.pop(key, None)
        if isinstance(line, deque):
            twins, line = line, line.popleft()
            if twins:
                self._twins[key] = twins
        if line is None:
            return Verdict(None, *self._why_new(spec, task))
        self._firsts[task.id] = line.first
        return Verdict(line, *self._why_not(line, extra))

    def _why_new(self, spec: Spec, task: Task) -> tuple[str, str]:
        earlier = self._labelled.get(task.extra.label) if task.extra else None
        if earlier is None:
            return "new or changed", ""
        if earlier.task.body != task.body:
            return "command changed", ""
        if earlier.spec.env != spec.env:
            return "environment changed", ""
        return "inputs, outputs or parents changed", ""

    def _why_not(self, line: Line, extra: Extra) -> tuple[str, str]:
        result = line.result
        if result and result.outcome is not Outcome.SUCCESS:
            return "unfinished" if result.outcome in (
                Outcome.CANCELLED,
                Outcome.HALTED,
            ) else "failed before", ""
        if extra is not _PLAIN or line.files:
            earlier = (line.task.extra or _PLAIN).parents
            if [parent.id for parent in earlier] != [parent.id for parent in extra.parents]:
                return "a parent runs again", ""
            if (result or line.worker) and (name := self._changed_input(line, extra)):
                return "an input changed", show_path(name)
            if result and (why := self._changed_file(line.files or [], extra)):
                return why
        if result and result.detail and not all(_is_whole(blob.path, blob.size) for blob in blobs_of(result)):
            return "the result was not kept", ""
        return "", ""

    def _matches(self, path: bytes, stamp: Stamp, shallow: bool) -> bool:
        # One task's output is the next one's input, and many tasks share an input.
        if self.confirmed.get(path) == stamp.mark:
            return True
        if (matches := self._contents.matches(path, stamp, shallow)) and not shallow:
            self.confirmed[path] = stamp.mark
        return matches

    def _changed_input(self, line: Line, extra: Extra) -> bytes:
        stamps = iter(line.inputs or ())
        for given in extra.inputs or ():
            if given.path and not (
                (stamp := next(stamps, None)) and self._matches(given.path, stamp, given.shallow)
            ):
                return given.name or given.path
        return b""

    def _changed_file(self, files: list[Stamp], extra: Extra) -> tuple[str, str] | None:
        outputs = extra.outputs or []
        stamps = iter(files)
        for output in outputs:
            stamp = next(stamps, None)
            if output.when is not When.FAILURE and not (
                stamp and self._matches(output.path, stamp, output.shallow)
            ):
                return "an output is missing or changed", show_path(output.name)
        # Compare by the earlier list of files: one may be gone, and another may be the task's own work.
        for stamp in stamps:
            if watch(stamp.path).mark != stamp.mark:
                return "a file that an argument names changed", show_path(stamp.path)
        return None


def _is_whole(path: bytes, size: int) -> bool:
    try:
        return os.stat(path).st_size == size
    except OSError:
        return False
